"""Shared code of the identity benchmarks: baseline trackers on pigbridge's detections, and `trackers.eval` metrics."""

import numpy as np
import pandas as pd
import supervision as sv
from scipy.optimize import linear_sum_assignment
from trackers import BoTSORTTracker, ByteTrackTracker, OCSORTTracker
from trackers.eval import compute_clear_metrics, compute_identity_metrics

import pigbridge
from pigbridge.observe.frame_analyzer import FrameAnalyzer
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video

MOT_COLUMNS = ["frame", "id", "left", "top", "width", "height"]


def read_mot(path):
    return pd.read_csv(path, header=None, usecols=range(6), names=MOT_COLUMNS)


def export_tracks(results, video=None):
    pigbridge.export(results.out, "mot", results.out / "tracks.txt", video=video)
    return read_mot(results.out / "tracks.txt")


def to_mot_rows(frame_number, detections):
    tracked = detections[detections.tracker_id >= 0]
    return [
        (frame_number, track_id, *box)
        for track_id, box in zip(tracked.tracker_id, sv.xyxy_to_xywh(tracked.xyxy), strict=True)
    ]


def create_baseline_trackers(rate_hz):
    """Create the baselines with the built-in tracker's thresholds, since their defaults suit other detectors."""
    options = {"frame_rate": rate_hz, "high_conf_det_threshold": 0.4, "minimum_consecutive_frames": 1}
    return {
        "ByteTrack": ByteTrackTracker(track_activation_threshold=0.4, **options),
        "OC-SORT": OCSORTTracker(**options),
        "BoT-SORT": BoTSORTTracker(track_activation_threshold=0.4, enable_cmc=False, **options),
    }


def run_baseline_trackers(video_path):
    """Return each baseline's tracks as a MOT table, by tracker name."""
    analyzer = FrameAnalyzer(pigbridge.Model())
    with open_video(video_path) as container:
        trackers = create_baseline_trackers(float(container.streams.video[0].average_rate))
        rows = {name: [] for name in trackers}
        for frame in Decoder(container).iter_frames():
            detections = analyzer.analyze_frame(frame).detections
            for name, tracker in trackers.items():
                rows[name] += to_mot_rows(frame.number, tracker.update(detections))
    return {name: pd.DataFrame(boxes, columns=MOT_COLUMNS) for name, boxes in rows.items()}


def _build_metric_inputs(ground_truth, predictions):
    """Return three lists with an element per frame: the true IDs, the predicted IDs, and the IoU of their boxes."""
    frames = sorted(set(ground_truth["frame"]) | set(predictions["frame"]))
    grouped = [
        {frame: rows.to_numpy() for frame, rows in table.groupby("frame")} for table in (ground_truth, predictions)
    ]
    tables = [[rows_by_frame.get(frame, np.zeros((0, 6))) for frame in frames] for rows_by_frame in grouped]
    ious = [
        sv.box_iou_batch(sv.xywh_to_xyxy(true_rows[:, 2:]), sv.xywh_to_xyxy(predicted_rows[:, 2:]))
        for true_rows, predicted_rows in zip(*tables, strict=True)
    ]
    return *([rows[:, 1].astype(int) for rows in table] for table in tables), ious


def _tabulate_matches(metric_inputs):
    pairs = [
        (predicted_ids[column], true_ids[row])
        for true_ids, predicted_ids, iou in zip(*metric_inputs, strict=True)
        for row, column in zip(*linear_sum_assignment(-iou), strict=True)
        if iou[row, column] >= 0.5
    ]
    return pd.crosstab(*np.transpose(pairs))


def count_id_matches(ground_truth, predictions):
    """Count the boxes of each predicted ID (rows) that match each true ID (columns)."""
    return _tabulate_matches(_build_metric_inputs(ground_truth, predictions))


def map_true_to_predicted_ids(ground_truth, predictions):
    """Return the predicted ID with the most matches for each true ID."""
    return count_id_matches(ground_truth, predictions).idxmax().to_dict()


def evaluate_tracks(ground_truth, predictions):
    """Return counts that can be summed over recordings, and each predicted ID's purity and matched box count."""
    metric_inputs = _build_metric_inputs(ground_truth, predictions)
    identity_metrics = compute_identity_metrics(*metric_inputs)
    clear_metrics = compute_clear_metrics(*metric_inputs)
    counts = _tabulate_matches(metric_inputs)
    id_statistics = pd.DataFrame({"purity": counts.max(axis=1) / counts.sum(axis=1), "matched": counts.sum(axis=1)})
    totals = {
        "boxes": len(ground_truth),
        "correct": identity_metrics["IDTP"],
        "switches": clear_metrics["IDSW"],
        "ids": predictions["id"].nunique(),
        "unmatched": clear_metrics["CLR_FP"],
        "detected": clear_metrics["CLR_TP"],
    }
    return totals, id_statistics


def compute_confidence_errors(results, predictions, id_statistics):
    """Return reported confidence minus purity, for the pig IDs whose boxes mostly match labelled pigs."""
    box_counts = predictions["id"].value_counts().reindex(id_statistics.index)
    labeled = id_statistics[id_statistics["matched"] >= 0.5 * box_counts]
    return (results.pigs.set_index("pig_id")["identity_confidence"] - labeled["purity"]).dropna()
