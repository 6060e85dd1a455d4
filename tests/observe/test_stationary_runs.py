"""Run-length encoding of stationary detections by the sampler."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.observe.sampler import _merge_stationary_runs
from pigbridge.store.chunk import DETECTION_DTYPE, FRAME_DTYPE


@given(seed=st.integers(0, 999))
def test_stationary_detections_merge_without_losing_frames(seed):
    rng, frames, detections = np.random.default_rng(seed), np.zeros(200, FRAME_DTYPE), np.zeros(200, DETECTION_DTYPE)
    frames["time_s"], detections["frame"], detections["frame_count"] = np.arange(200) / 5, np.arange(200), 1
    x_px = np.cumsum(np.repeat([0, *rng.choice([0, 0.3, 8], 3)], 50)) + rng.normal(0, 0.3, 200)
    detections["box"] = x_px[:, None] + (0, 0, 100, 40)
    merged = _merge_stationary_runs(detections, frames)
    assert len(merged) < 160
    assert np.repeat(merged["box"], merged["frame_count"], axis=0) == pytest.approx(detections["box"], abs=4)
