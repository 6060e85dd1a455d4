"""The per-frame API on rendered frames: `Bridge`, and the single-image functions `detect` and `segment`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import cv2
import numpy as np
import pandas as pd
import pytest
import supervision as sv
from hypothesis import given
from hypothesis import strategies as st

import pigbridge
from pigbridge.simulation.calibration import calibrate_simulated_pen

START_S = datetime(2027, 1, 2, 8, tzinfo=UTC).timestamp()
DAY_S = 86400


def compute_mask_ious(predicted, truth):
    return sv.mask_iou_batch(np.asarray(predicted.mask), np.asarray(truth.mask))


@given(order=st.permutations(range(4)))
def test_segment_preserves_row_order_ids_and_data(rendered_frames, order):
    _, image, truth = rendered_frames[0]
    truth = truth[list(order)]
    segmented = pigbridge.segment(
        image, sv.Detections(truth.xyxy, tracker_id=truth.tracker_id, data={"tag": np.array(order)})
    )
    assert segmented.tracker_id.tolist() == truth.tracker_id.tolist()
    assert segmented.data["tag"].tolist() == list(order)
    assert np.diag(compute_mask_ious(segmented, truth)).min() > 0.85


def test_segment_separates_pigs_with_overlapping_boxes(rendered_frames):
    def compute_max_box_iou(frame):
        return np.triu(sv.box_iou_batch(frame[2].xyxy, frame[2].xyxy), 1).max()

    _, image, truth = frame = max(rendered_frames, key=compute_max_box_iou)
    assert compute_max_box_iou(frame) > 0.1
    assert np.diag(compute_mask_ious(pigbridge.segment(image, sv.Detections(truth.xyxy)), truth)).min() > 0.75


def test_detect_finds_each_pig_at_any_scale(rendered_frames):
    _, image, truth = rendered_frames[0]
    assert compute_mask_ious(pigbridge.detect(image), truth).max(axis=0).min() > 0.85
    for scale in (0.5, 4):
        detections = pigbridge.detect(cv2.resize(image, None, fx=scale, fy=scale))
        assert len(detections) == 4
        assert sv.box_iou_batch(detections.xyxy / scale, truth.xyxy).max(axis=0).min() > 0.75


@pytest.mark.parametrize("size", [(480, 320), (477, 319), (333, 301)])
def test_degenerate_boxes_keep_their_rows_and_ids(rendered_frames, size):
    _, image, truth = rendered_frames[0]
    image = image[: size[1], : size[0]]
    degenerate = [(10, 10, 11, 11), (50, 50, 50, 50), (-40, -30, 30, 40), (900, 900, 990, 990), truth.xyxy[0] + 2]
    boxes = np.vstack([degenerate[:3], truth.xyxy, degenerate[3:]]).astype(np.float32)
    ids = np.array([7, 0, 9, *(truth.tracker_id + 20), 3, 4])
    pigs = pigbridge.Bridge().update(image, START_S, sv.Detections(boxes, tracker_id=ids))
    assert pigs.tracker_id.tolist() == pigs.data["pig_id"].tolist() == ids.tolist()
    assert pigs.mask.shape == (9, size[1], size[0])
    assert not pigs.mask[7].any()
    for mask, true_mask in zip(pigs.mask[3:7], truth.mask, strict=True):
        true_mask = true_mask[: size[1], : size[0]]
        assert true_mask.sum() < 300 or (mask & true_mask).sum() / (mask | true_mask).sum() > 0.7


def test_area_of_oversized_box_is_limited_to_frame(rendered_frames):
    boxes = sv.Detections(np.array([[-1e9, -1e9, 1e9, 1e9]]))
    assert pigbridge.Bridge().update(rendered_frames[0][1], START_S, boxes).data["area_px"][0] <= 480 * 320


def test_empty_detections_return_no_rows(rendered_frames):
    bridge, (_, image, truth) = pigbridge.Bridge(), rendered_frames[0]
    row_counts = [
        len(bridge.update(image, START_S + index / 5, boxes))
        for index, boxes in enumerate([sv.Detections.empty(), truth, sv.Detections.empty(), truth])
    ]
    assert row_counts == [0, 4, 0, 4]
    assert pigbridge.segment(image, sv.Detections.empty()).mask.shape == (0, 320, 480)
    assert len(pigbridge.Bridge().update(image * 0, START_S)) == 0


def test_shuffled_boxes_without_ids_are_tracked(rendered_frames):
    bridge, rng, id_pairs = pigbridge.Bridge(), np.random.default_rng(0), set()
    for time_s, image, truth in rendered_frames[:25]:
        truth = truth[rng.permutation(4)]
        pigs = bridge.update(image, START_S + time_s, sv.Detections(truth.xyxy))
        assert np.diag(compute_mask_ious(pigs, truth)).min() > 0.7
        id_pairs |= set(zip(pigs.tracker_id, truth.tracker_id, strict=True))
    assert len(id_pairs) == len({track_id for track_id, _ in id_pairs}) <= 6


def test_bridge_reports_match_run(simulated_pen, rendered_frames, run_results, tmp_path):
    with pigbridge.Bridge(
        calibrate_simulated_pen(simulated_pen, timezone="UTC"), tmp_path, mean_weight_kg=60
    ) as bridge:
        for time_s, image, _ in rendered_frames:
            pigs = bridge.update(image, datetime.fromtimestamp(START_S + time_s, UTC))
    actual, expected = (
        pd.read_csv(directory / "daily/2027-01-02.csv").sort_values("distance_m")
        for directory in (tmp_path, run_results.out)
    )
    assert list(actual) == list(expected)
    for column in ("distance_m", "weight_kg", "observed_s"):
        assert actual[column].to_numpy() == pytest.approx(expected[column].to_numpy(), rel=0.05)
    assert sorted(pigs.data["pig_id"]) == [1, 2, 3, 4]
    assert np.sort(pigs.data["weight_kg"]) == pytest.approx(np.sort(actual["weight_kg"]), rel=0.05)
    assert pigs.data["distance_m"].sum() == pytest.approx(actual["distance_m"].sum(), rel=0.2)


def test_restarted_bridge_keeps_pig_ids_and_delivers_each_day_once(rendered_frames, tmp_path):
    days, pig_ids_by_run, track_ids = [], [], []
    for offset_s, frames in ((0, rendered_frames[:40]), (DAY_S, rendered_frames[60:]), (86500, rendered_frames[:3])):
        with pigbridge.Bridge(out=tmp_path, timezone="UTC", on_day=days.append) as bridge:
            for time_s, image, _ in frames:
                pigs = bridge.update(image, START_S + offset_s + time_s)
            pig_ids_by_run.append(
                pigs.data["pig_id"][sv.box_iou_batch(frames[-1][2].xyxy, pigs.xyxy).argmax(axis=1)].tolist()
            )
            track_ids += pigs.tracker_id.tolist()
    assert pig_ids_by_run[0] == pig_ids_by_run[1]
    assert len(set(track_ids)) == len(track_ids)
    assert [(str(day["date"][0]), len(day)) for day in days] == [("2027-01-02", 4)]


def test_callbacks_work_without_output_directory(rendered_frames):
    days = []
    with pigbridge.Bridge(timezone="UTC", on_day=days.append) as bridge:
        for index, (time_s, image, _) in enumerate(rendered_frames[:12]):
            bridge.update(image, START_S + time_s + DAY_S * (index >= 10))
        assert len(days) == 1


def test_bridges_sharing_model_across_threads_are_independent(rendered_frames):
    model = pigbridge.Model()

    def track_frames(_):
        bridge = pigbridge.Bridge(model=model)
        outputs = [bridge.update(image, time_s) for time_s, image, _ in rendered_frames[:10]]
        return [(pigs.tracker_id.tolist(), pigs.mask.area.tolist()) for pigs in outputs]

    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(track_frames, range(3))) == [track_frames(0)] * 3


def test_frame_size_change_starts_new_tracks(rendered_frames):
    bridge = pigbridge.Bridge()
    first = bridge.update(rendered_frames[0][1], START_S)
    second = bridge.update(cv2.resize(rendered_frames[1][1], None, fx=2, fy=2), START_S + 0.2)
    assert second.mask.shape == (4, 640, 960)
    assert not set(first.tracker_id) & set(second.tracker_id)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"time": datetime(2027, 1, 2)}, "time zone"),
        ({"time": START_S * 1000}, "Unix seconds"),
        ({"time": START_S - 5}, "went back"),
        ({"frame_bgr": None}, "uint8"),
        ({"frame_bgr": np.zeros((64, 64, 3))}, "uint8"),
        ({"frame_bgr": np.zeros((20, 9000, 3), np.uint8)}, "8192"),
        ({"detections": sv.Detections(np.array([[50.0, 50, 10, 10]]))}, "left, top"),
        ({"detections": sv.Detections(np.ones((2, 4)), tracker_id=np.array([1, 1]))}, "different"),
        ({"detections": sv.Detections(np.ones((1, 4)), tracker_id=np.array(["a"]))}, "integer"),
        ({"detections": sv.Detections(np.ones((1, 4)), tracker_id=np.array([np.nan]))}, "integer"),
        ({"detections": sv.Detections(np.ones((1, 4)), confidence=np.array([np.nan]))}, "confidence"),
        ({"detections": sv.Detections(np.ones((1, 4)), np.ones((1, 32, 48), bool))}, "48x32"),
    ],
)
def test_invalid_argument_names_cause_and_leaves_bridge_usable(rendered_frames, overrides, cause):
    bridge = pigbridge.Bridge()
    first = bridge.update(rendered_frames[0][1], START_S)
    with pytest.raises(pigbridge.InputError, match=cause):
        bridge.update(**{"frame_bgr": rendered_frames[1][1], "time": START_S + 0.2} | overrides)
    assert set(bridge.update(rendered_frames[1][1], START_S + 0.2).tracker_id) == set(first.tracker_id)


def test_invalid_sheet_at_midnight_does_not_stop_recording(rendered_frames, tmp_path, caplog):
    sheet_path = tmp_path / "weights.csv"
    sheet_path.write_text("date,weight_kg\n")
    with pigbridge.Bridge(pigbridge.Pen(weights=sheet_path, timezone="UTC"), tmp_path / "out") as bridge:
        bridge.update(rendered_frames[0][1], START_S)
        sheet_path.write_text("date,weight_kg\nsoon,60\n")
        for time_s, image, _ in rendered_frames[1:3]:
            assert len(bridge.update(image, START_S + DAY_S + time_s)) == 4
        sheet_path.write_text("date,weight_kg\n")
    assert "row 2" in caplog.text
    assert len(bridge.results.pen) == 2
