"""Distance walked, on synthetic trajectories of a pig 100 pixels long."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.measure.distance import compute_steps


def sum_step_lengths(steps):
    return np.linalg.norm(steps["end"] - steps["start"], axis=1).sum()


def measure_walking(times_s, centres, tracklet_ids=None):
    """Return the distance in pixels and the active seconds of an unoccluded pig with a box of constant size."""
    boxes = np.hstack([centres - (50, 18), centres + (50, 18)])
    steps = compute_steps(times_s, centres, boxes, np.full(len(times_s), 2400), 100, tracklet_ids=tracklet_ids)
    return sum_step_lengths(steps), steps["active_s"].sum()


@given(rate_hz=st.sampled_from([3, 5, 25]), speed_px_s=st.floats(8, 80), seed=st.integers(0, 99))
def test_distance_is_independent_of_frame_rate(rate_hz, speed_px_s, seed):
    times_s = np.arange(0, 120, 1 / rate_hz)
    angles = speed_px_s * times_s / 150
    jitter = np.random.default_rng(seed).normal(0, 0.7, (len(angles), 2))
    centres = 150 * np.column_stack([np.cos(angles), np.sin(angles)]) + jitter
    assert measure_walking(times_s, centres) == pytest.approx((speed_px_s * 120, 120), rel=0.04)


def test_jitter_adds_no_distance():
    times_s = np.arange(0, 3600, 0.2)
    assert measure_walking(times_s, np.random.default_rng(0).normal(0, 2, (len(times_s), 2))) == (0, 0)


def test_distance_excludes_gaps():
    times_s = np.r_[0:10:0.2, 20:30:0.2]
    assert measure_walking(times_s, np.column_stack([50 * times_s, 0 * times_s]))[0] == pytest.approx(980, rel=0.02)


@given(rate_hz=st.sampled_from([3, 5, 25]), seed=st.integers(0, 99))
def test_occlusion_of_either_end_adds_no_distance(rate_hz, seed):
    times_s = np.arange(0, 60, 1 / rate_hz)
    # The occluded fraction of the body: positive on the left and negative on the right.
    occlusion = np.random.default_rng(seed).uniform(-0.7, 0.7, 60)[times_s.astype(int)] * (times_s // 1 % 3 > 0)
    left, right = 100 * np.maximum(occlusion, 0), 100 + 100 * np.minimum(occlusion, 0)
    boxes = np.column_stack([left, 0 * left, right, 0 * left + 36])
    assert len(compute_steps(times_s, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes, 24 * (right - left), 100)) == 0


@pytest.mark.parametrize("rate_hz", [5, 25])
def test_tight_circle_counts_as_distance(rate_hz):
    times_s = np.arange(0, 20, 1 / rate_hz)
    directions = np.column_stack([np.cos(times_s), np.sin(times_s)])
    centres, half_sides = 9 * directions, np.hypot(50 * directions[:, ::-1], 18 * directions)
    boxes = np.hstack([centres - half_sides, centres + half_sides])
    steps = compute_steps(times_s, centres, boxes, 0 * times_s + 2400, 100)
    assert sum_step_lengths(steps) == pytest.approx(9 * times_s[-1], rel=0.1)


def test_brief_occlusion_while_walking_adds_no_distance():
    times_s = np.arange(0, 4, 0.2)
    is_occluded = (times_s > 1.5) & (times_s < 1.9)
    boxes = np.column_stack([30 * times_s + 45 * is_occluded, 0 * times_s, 30 * times_s + 100, 0 * times_s + 36])
    steps = compute_steps(times_s, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes, np.where(is_occluded, 1200, 2400), 100)
    assert sum_step_lengths(steps) == pytest.approx(30 * times_s[-1], rel=0.04)


@pytest.mark.parametrize(("jump_px", "expected_px"), [(60, 60), (400, 0)])
def test_large_jump_between_tracklets_is_excluded(jump_px, expected_px):
    tracklet_ids = np.repeat([1, 2], 20)
    centres = np.column_stack([jump_px * tracklet_ids, 0 * tracklet_ids]).astype(float)
    assert measure_walking(np.arange(40) / 5, centres, tracklet_ids)[0] == pytest.approx(expected_px, abs=1)
