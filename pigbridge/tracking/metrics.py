"""Tracking metrics (HOTA, IDF1 and ID switches), computed with `trackers.eval`."""

import numpy as np
import supervision as sv

from pigbridge.errors import MissingExtraError
from pigbridge.tracking.mot import MotFile


def compute_tracking_metrics(ground_truth: MotFile, predictions: MotFile) -> dict[str, float]:
    """Evaluate tracks against ground truth.

    Args:
        ground_truth: The labelled tracks. If some pigs are unlabelled, only recall and switches are meaningful.
        predictions: The tracks to evaluate, with the same frame numbering.

    Returns:
        `hota`, `idf1` and `identity_recall` from 0 to 100, and the number of ID `switches`.

    Raises:
        MissingExtraError: If the `trackers` package is not installed.
    """
    try:
        from trackers.eval import compute_clear_metrics, compute_hota_metrics, compute_identity_metrics
    except ImportError as error:
        raise MissingExtraError("Scoring tracks", "torch") from error
    frames = [
        (ground_truth.get_detections(frame_number), predictions.get_detections(frame_number))
        for frame_number in np.union1d(ground_truth.frames, predictions.frames)
    ]
    metric_inputs = (
        [np.asarray(expected.tracker_id) for expected, _ in frames],
        [np.asarray(predicted.tracker_id) for _, predicted in frames],
        [sv.box_iou_batch(expected.xyxy, predicted.xyxy) for expected, predicted in frames],
    )
    identity_metrics = compute_identity_metrics(*metric_inputs)
    return {
        "hota": 100 * float(compute_hota_metrics(*metric_inputs)["HOTA"]),
        "idf1": 100 * float(identity_metrics["IDF1"]),
        "identity_recall": 100 * float(identity_metrics["IDR"]),
        "switches": int(compute_clear_metrics(*metric_inputs)["IDSW"]),
    }
