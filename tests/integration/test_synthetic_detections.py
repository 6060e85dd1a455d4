"""The synthetic pen that other tests rely on, and the chunks that a `FrameProcessor` makes from it."""

import json
from itertools import chain

import numpy as np
import pytest

from pigbridge.measure.silhouette import measure_silhouette
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID
from pigbridge.video.frame import decode_jpeg
from pigbridge.video.view_matching import ViewChange, compare_views
from tests.helpers.synthetic_detections import DAY_S, SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import create_pacing_path, to_unix_s

START_S = to_unix_s()
CROWDED_PEN = SyntheticPen([SyntheticPig(mark) for mark in range(12)])
STATIONARY_PIGS = [SyntheticPig(resting_fraction=1)]


def process_frames(frames, state=None, preceding_video_s=0.0):
    """Return the chunks by index, optionally resuming from a chunk's `state`."""
    chunks = {}
    processor = FrameProcessor(chunks.__setitem__)
    processor.preceding_video_s = preceding_video_s
    if state:
        processor.restore_state(json.loads(json.dumps(state)))
    for analyzed in frames:
        processor.process_frame(analyzed)
    processor.flush_chunk()
    return chunks


def get_chunk_contents(chunk):
    """Return a value that is equal for identical chunks."""
    tables = chunk.frames, chunk.detections, chunk.appearances, chunk.contours
    return [table.tobytes() for table in tables], chunk.images, chunk.state


def collect_boxes(frames):
    return [analyzed.detections.xyxy.tolist() for analyzed in frames]


def decode_snapshots(chunks):
    """Return the snapshots by chunk index."""
    return {
        index: decode_jpeg(image.jpeg)
        for index, chunk in chunks.items()
        for image in chunk.images
        if image.tracklet_id == SNAPSHOT_TRACK_ID
    }


def sample_minutes(pen, minutes):
    """Return one frame from each of these minutes."""
    frames = list(pen.iter_frames(START_S, 60 * (max(minutes) + 1), 1 / 60))
    return [frames[minute] for minute in minutes]


def test_seed_determines_chunks():
    first, same_seed, other_seed = (
        process_frames(SyntheticPen(CROWDED_PEN.pigs, seed).iter_frames(START_S, 20, 5))[0] for seed in (1, 1, 2)
    )
    assert get_chunk_contents(first) == get_chunk_contents(same_seed) != get_chunk_contents(other_seed)


def test_overlapping_and_consecutive_intervals_show_same_scene():
    start_s = to_unix_s(day=90, hour=24) - 70
    expected = collect_boxes(CROWDED_PEN.iter_frames(start_s, 100, 5))
    consecutive = chain(CROWDED_PEN.iter_frames(start_s, 33, 5), CROWDED_PEN.iter_frames(start_s + 33, 67, 5))
    assert collect_boxes(consecutive) == expected
    assert collect_boxes(CROWDED_PEN.iter_frames(start_s + 60, 20, 1)) == expected[300:400:5]


def test_frames_count_from_start_and_match_ground_truth_after_retiming():
    frames = list(CROWDED_PEN.iter_frames(START_S, 1, 2))
    assert [(analyzed.frame.number, analyzed.frame.time_s) for analyzed in frames] == [(1, 0), (2, 0.5)]
    frames[0].frame.number, frames[0].frame.time_s = 900, 1234.0
    tracked, masks, detection_rows = FrameProcessor(lambda *_: None).process_frame(frames[0])
    true_centres_px = CROWDED_PEN.get_ground_truth(START_S).centres_px
    errors_px = np.linalg.norm(detection_rows["centre"][:, None] - true_centres_px, axis=2)
    assert len(tracked) > 8
    assert errors_px.min(axis=1).max() < 3
    assert masks.to_compact_mask().area == pytest.approx(detection_rows["area_px"], rel=0.1)


def test_random_walk_covers_floor_at_configured_speed_and_resting_fraction():
    pen = SyntheticPen([SyntheticPig(resting_fraction=0.8, speed_px_s=40)], miss_probability=0, noise_px=0)
    boxes = np.array(collect_boxes(pen.iter_frames(START_S + 1800, 2 * 3600, 0.5)))[:, 0]
    centres_px = boxes.reshape(-1, 2, 2).mean(axis=1)
    speeds_px_s = np.linalg.norm(np.diff(centres_px, axis=0), axis=1) / 2
    assert (speeds_px_s == 0).mean() == pytest.approx(0.8, abs=0.06)
    assert speeds_px_s.max() == pytest.approx(40, rel=0.06)
    assert (np.ptp(centres_px, axis=0) > 0.75 * np.array(pen.size)).all()


def test_presence_and_hidden_intervals_control_detections():
    pig = SyntheticPig(from_s=START_S + 1, to_s=START_S + 5, hidden_intervals=[(START_S + 2, START_S + 4)])
    pen = SyntheticPen([pig], miss_probability=0)
    assert [len(boxes) for boxes in collect_boxes(pen.iter_frames(START_S, 6, 1))] == [0, 1, 0, 0, 1, 0]
    assert [len(pen.get_ground_truth(START_S + second).indexes) for second in range(6)] == [0, 1, 1, 1, 1, 0]


def test_chunks_contain_misses_occlusions_and_stationary_runs():
    chunks = process_frames(CROWDED_PEN.iter_frames(START_S, 120, 5)).values()
    detections = np.concatenate([chunk.detections for chunk in chunks])
    assert 0.9 < detections["frame_count"].sum() / (600 * len(CROWDED_PEN.pigs)) < 1 - CROWDED_PEN.miss_probability
    assert len(set(detections["tracklet_id"])) > len(CROWDED_PEN.pigs)
    assert min(chunk.appearances["visible_fraction"].min() for chunk in chunks) < 0.8
    assert detections["frame_count"].max() > 10


def test_contour_volume_is_proportional_to_size_and_growth():
    pigs = [
        SyntheticPig(size=0.6, path=create_pacing_path(0)),
        SyntheticPig(),
        SyntheticPig(daily_growth=1.02, size_reference_s=START_S - 10 * DAY_S),
    ]
    pens = [SyntheticPen([pig]) for pig in pigs]
    contours_by_pig = [process_frames(pen.iter_frames(START_S, 60, 2))[0].contours["points"] for pen in pens]
    volumes = np.array(
        [np.median([measure_silhouette(contour).volume for contour in contours]) for contours in contours_by_pig]
    )
    assert volumes / volumes[1] == pytest.approx([0.6, 1, 1.02**10], rel=0.02)


def test_camera_shift_appears_in_snapshots_and_ground_truth():
    pen = SyntheticPen(STATIONARY_PIGS, shift_px=(30, 12), shifted_from_s=START_S + 900)
    first, second, third = decode_snapshots(process_frames(sample_minutes(pen, range(21)))).values()
    assert (compare_views(first, second), compare_views(second, third)) == (ViewChange.SAME, ViewChange.MOVED)
    box_shift_px = pen.get_ground_truth(START_S + 900).boxes - pen.get_ground_truth(START_S).boxes
    assert box_shift_px == pytest.approx(np.array([[30, 12, 30, 12]]))


def test_sparse_video_has_snapshots_in_first_lit_minute_and_ten_minutes_apart():
    pen = SyntheticPen(STATIONARY_PIGS, dark_intervals=[(START_S, START_S + 120)])
    chunks = process_frames(sample_minutes(pen, [0, 1, 3, 10, 12, 14, 23, 24, 41]))
    assert list(decode_snapshots(chunks)) == [3, 14, 24, 41]


def test_resumed_run_keeps_snapshot_schedule_and_next_source_restarts_it():
    expected = process_frames(sample_minutes(CROWDED_PEN, range(3, 15)))
    resumed = process_frames(sample_minutes(CROWDED_PEN, range(6, 15)), expected[5].state)
    assert [get_chunk_contents(chunk) for chunk in resumed.values()] == [
        get_chunk_contents(expected[index]) for index in range(6, 15)
    ]
    assert list(decode_snapshots(process_frames(sample_minutes(CROWDED_PEN, [3, 4]), expected[5].state))) == [3]


def test_contiguous_source_skips_initial_dense_sampling():
    pen = SyntheticPen([SyntheticPig(path=create_pacing_path(0))], miss_probability=0)
    initial, contiguous = (
        process_frames(pen.iter_frames(START_S, 60, 2), preceding_video_s=preceding_s)[0] for preceding_s in (0, 600)
    )
    assert len(contiguous.contours) == 5
    assert len(initial.contours) > 30
