"""Converts the OCR network's output to rows of the store."""

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.store.chunk import MIN_READ_LOG_ODDS, NUMBER_READ_DTYPE
from pigbridge.vision.number_ocr import NUMBER_CLASS_COUNT, ROTATION_COUNT

_MAX_CANDIDATES = 12
"""Pairs of orientation and number that are stored for each crop. Raising it costs disk space."""


def build_read_rows(appearances: Array, log_odds: Array, is_head_right: Array) -> Array:
    """Select the most likely orientations and numbers of each crop.

    Args:
        appearances: The row of `APPEARANCE_DTYPE` that belongs to each crop.
        log_odds: From `read_painted_numbers`.
        is_head_right: Whether the head is at the right of each crop. If not, its orientations are rotated by 180°.

    Returns:
        Rows of `NUMBER_READ_DTYPE`: each crop's best candidate, and the next best that exceed `MIN_READ_LOG_ODDS`.
    """
    by_rotation = log_odds.reshape(len(log_odds), -1, ROTATION_COUNT, NUMBER_CLASS_COUNT)
    rotated = np.roll(by_rotation, ROTATION_COUNT // 2, axis=2)
    log_odds = np.where(is_head_right[:, None, None, None], by_rotation, rotated).reshape(log_odds.shape)
    candidate_log_odds = log_odds[..., 1:].reshape(len(log_odds), -1)
    top_indexes = np.argsort(-candidate_log_odds, axis=1)[:, :_MAX_CANDIDATES]
    rows = np.zeros(top_indexes.shape, NUMBER_READ_DTYPE)
    for name in ("tracklet_id", "frame", "heading"):
        rows[name] = appearances[name][:, None]
    rows["orientation"], rows["painted_number"] = np.divmod(top_indexes, NUMBER_CLASS_COUNT - 1)
    rows["painted_number"] += 1
    rows["log_odds"] = np.take_along_axis(candidate_log_odds, top_indexes, axis=1)
    keep = rows["log_odds"] > MIN_READ_LOG_ODDS
    keep[:, 0] = True
    return rows[keep]
