"""Detection of duplicate recordings, by comparing pig positions where two spans overlap in time."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pigbridge.array_utils import Array
from pigbridge.store.observations import Observations, load_observations
from pigbridge.store.repository import Store
from pigbridge.store.span import Span
from pigbridge.vision import ellipses

_WINDOW_S = 300.0
"""The longest part of an overlap that is compared. Raising it includes more movement, and takes longer."""
_MAX_OFFSET_S = 30.0
"""The largest difference between the timestamps of two exports of one recording."""
_OFFSET_STEP_S = 0.1
_MAX_SAMPLE_COUNT = 200
_MIN_MOVING_DETECTIONS = 8
_MIN_DISPLACEMENT_LENGTHS = 0.25
"""A detection this many body lengths from its tracklet's median position counts as moving."""
_MOVING_MATCH_RADIUS_LENGTHS = 0.2
_STATIONARY_MATCH_RADIUS_LENGTHS = 0.08
"""Match radii in body lengths. Raising them classifies more distinct recordings as duplicates."""
_MIN_MATCH_FRACTION = 0.8


class SpanComparison(BaseModel):
    """The result of comparing two overlapping spans."""

    offset_s: float | None
    """The delay with which the second span shows the content of the first, or None if their content differs."""
    has_movement: bool
    """Whether the result is based on moving pigs. Without movement, different times can look the same."""


def compare_spans(store: Store, first: Span, second: Span) -> SpanComparison:
    """Search for a time offset at which sampled detections of `first` match detections of `second`.

    Args:
        store: The store with both spans' chunks.
        first: The reference span.
        second: A span that overlaps it in time.

    Returns:
        The best matching offset, if any. Without movement, only an offset of 0 is tested.
    """
    from_s, to_s = max(first.from_s, second.from_s), min(first.to_s, second.to_s)
    to_s = min(to_s, from_s + _WINDOW_S)
    reference = load_observations(store, [first.clip_to(from_s, to_s)], first.source.size)
    candidate = load_observations(
        store, [second.clip_to(from_s - _MAX_OFFSET_S, to_s + _MAX_OFFSET_S)], first.source.size
    )
    detections = reference.detections
    if not (len(detections) and len(candidate.detections)):
        are_both_empty = len(detections) == len(candidate.detections)
        return SpanComparison(offset_s=0.0 if are_both_empty else None, has_movement=False)

    centres_px = detections["centre"]
    lengths_px = ellipses.compute_major_axes(detections["box"], detections["xy_correlation"])
    median_centres_px = pd.DataFrame(centres_px).groupby(detections["tracklet_id"]).transform("median").to_numpy()
    moving_rows = np.flatnonzero(
        np.linalg.norm(centres_px - median_centres_px, axis=1) > _MIN_DISPLACEMENT_LENGTHS * lengths_px
    )
    has_movement = len(moving_rows) >= _MIN_MOVING_DETECTIONS
    rows = moving_rows if has_movement else np.arange(len(centres_px))
    rows = rows[:: len(rows) // _MAX_SAMPLE_COUNT + 1]
    max_offset_s = _MAX_OFFSET_S if has_movement else 0.0
    offsets_s = np.arange(-max_offset_s, max_offset_s + _OFFSET_STEP_S / 2, _OFFSET_STEP_S).round(3)
    times_s = reference.times_s[detections["frame"][rows] + detections["frame_count"][rows] // 2, None] + offsets_s

    radii_px = (_MOVING_MATCH_RADIUS_LENGTHS if has_movement else _STATIONARY_MATCH_RADIUS_LENGTHS) * lengths_px[rows]
    distances = np.array(  # Shape (samples, offsets).
        [
            _compute_nearest_distances(candidate, *sample)
            for sample in zip(centres_px[rows], times_s, radii_px, strict=True)
        ]
    )
    is_covered = (times_s >= second.from_s) & (times_s < second.to_s)
    covered_counts = np.maximum(is_covered.sum(axis=0), 1)
    is_match = (((distances < 1) & is_covered).sum(axis=0) >= _MIN_MATCH_FRACTION * covered_counts) & (
        covered_counts >= len(rows) / 2
    )
    if not is_match.any():
        return SpanComparison(offset_s=None, has_movement=has_movement)
    costs = np.where(is_match, (distances * is_covered).sum(axis=0) / covered_counts + 1e-3 * np.abs(offsets_s), np.inf)
    return SpanComparison(offset_s=float(offsets_s[costs.argmin()]), has_movement=has_movement)


def _compute_nearest_distances(observations: Observations, centre_px: Array, times_s: Array, radius_px: float) -> Array:
    """Return the distance from `centre_px` to the nearest pig at each time, in units of `radius_px`, capped at 1."""
    distances = np.linalg.norm(observations.detections["centre"] - centre_px, axis=1) / radius_px
    frame_distances = np.ones(len(observations.frames))
    for row in sorted(np.flatnonzero(distances < 1), key=lambda row: -distances[row]):
        first_frame = observations.detections["frame"][row]
        frame_distances[first_frame : first_frame + observations.detections["frame_count"][row]] = distances[row]
    return frame_distances[observations.find_nearest_frames(times_s)]
