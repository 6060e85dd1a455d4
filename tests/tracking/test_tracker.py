import json

import numpy as np
import pytest
import supervision as sv
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.tracking.tracker import Tracker
from pigbridge.vision import ellipses


def create_detections(*centers_px, confidence=0.9, xy_correlation=0.0, size_px=(100, 36)):
    centers_px = np.array(centers_px, float).reshape(-1, 2)
    boxes = np.hstack([centers_px - np.divide(size_px, 2), centers_px + np.divide(size_px, 2)])
    data = {ellipses.XY_CORRELATION_KEY: np.full(len(boxes), xy_correlation)}
    return sv.Detections(boxes, confidence=np.full(len(boxes), confidence), data=data)


@given(seed=st.integers(0, 1000), rate_hz=st.sampled_from([3, 5, 25]))
def test_separated_pigs_keep_ids_at_any_rate_and_detection_order(seed, rate_hz):
    rng, tracker, pig_and_id_pairs = np.random.default_rng(seed), Tracker(), set()
    speeds_px_s = rng.uniform(-60, 60, 6)
    for time_s in np.arange(0, 3, 1 / rate_hz):
        order = rng.permutation(6)
        centers_px = np.column_stack([speeds_px_s * time_s, np.arange(6) * 70.0]) + rng.normal(0, 1, (6, 2))
        pig_and_id_pairs |= set(zip(order, tracker.update(create_detections(*centers_px[order]), time_s), strict=True))
    assert len(pig_and_id_pairs) == 6


@given(seed=st.integers(0, 1000))
def test_ids_are_unique_per_frame_and_restored_tracker_agrees(seed):
    rng, tracker = np.random.default_rng(seed), Tracker()
    for frame_index in range(12):
        detections = create_detections(*rng.uniform(0, 200, (rng.integers(0, 7), 2)), confidence=rng.uniform(0.1, 1))
        restored_tracker = Tracker()
        restored_tracker.restore_state(json.loads(json.dumps(tracker.get_state())))
        ids = tracker.update(detections, frame_index / 5)
        assert restored_tracker.update(detections, frame_index / 5).tolist() == ids.tolist()
        assert len(set(ids[ids > 0])) == (ids > 0).sum()
        assert (ids[detections.confidence >= tracker.config.high_confidence] > 0).all()


def test_low_confidence_detection_continues_but_does_not_start_tracklet():
    tracker = Tracker()
    tracker.update(create_detections((100, 100)), 0)
    assert tracker.update(create_detections((102, 100), (400, 400), confidence=0.2), 0.2).tolist() == [1, 0]


@pytest.mark.parametrize(("gap_s", "expected_id"), [(2, 1), (8, 2)])
def test_lost_timeout_is_measured_in_seconds_not_frames(gap_s, expected_id):
    tracker = Tracker()
    tracker.update(create_detections((100, 100)), 0)
    for time_s in np.linspace(0.1, gap_s, 200):
        tracker.update(create_detections(), time_s)
    assert tracker.update(create_detections((100, 100)), gap_s).tolist() == [expected_id]


def test_ambiguous_match_starts_new_tracklet():
    tracker = Tracker()
    tracker.update(create_detections((100, 85), (100, 115)), 0)
    assert tracker.update(create_detections((100, 100)), 0.2).tolist() == [3]


def test_ellipse_similarity_separates_diagonal_neighbours_with_overlapping_boxes():
    detections = create_detections((100, 100), (116, 84), xy_correlation=0.88, size_px=(90, 90))
    assert sv.box_iou_batch(detections.xyxy, detections.xyxy)[0, 1] > 0.5
    assert ellipses.compute_similarity(detections.xyxy[0], 0.88, detections.xyxy[1], 0.88) < 0.4
