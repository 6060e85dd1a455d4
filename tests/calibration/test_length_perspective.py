"""Estimation of the image scale from the apparent lengths of pigs."""

import numpy as np
import pytest

from pigbridge.calibration.length_perspective import LengthPerspective


def test_samples_determine_scale_and_reduce_standard_error():
    rng, size = np.random.default_rng(0), (1280, 720)
    positions_px, pig_ids = rng.uniform((0, 0), size, (300, 2)), np.arange(300) % 6
    log_lengths = 0.0005 * (positions_px[:, 1] - 360) + rng.normal(0, 0.05, 6)[pig_ids] + rng.normal(0, 0.02, 300)
    prior = LengthPerspective(is_floor_calibrated=False)
    fitted = prior.with_samples(size, positions_px, log_lengths, pig_ids)
    query_px = np.array([[640.0, 700]])
    assert fitted.compute_log_scale(size, query_px) == pytest.approx(0.17, abs=0.02)
    assert fitted.compute_standard_error(size, query_px) < 0.03 < 0.1 < prior.compute_standard_error(size, query_px)
