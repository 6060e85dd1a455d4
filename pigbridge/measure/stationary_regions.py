"""Tracking of image regions in which a body lies without moving, regardless of the pig IDs assigned to it.

Similar-looking pigs that step over a motionless pig swap IDs with it, which adds their steps to its ID. The stationary
period of one pig ID therefore seldom lasts for hours.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial.distance import cdist

from pigbridge.array_utils import Array
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.measure.day_metrics import StationaryRegion
from pigbridge.measure.pig_accumulator import MIN_MOTIONLESS_S
from pigbridge.store.observations import Observations

_SAMPLE_INTERVAL_S = 20.0
_BOX_TOLERANCE_LENGTHS = 0.1
"""How far any side of the box may move, in body lengths. Raising it merges pigs that take turns in one corner."""
_CONFIRMED_BOX_TOLERANCE_LENGTHS = 0.3
"""The same tolerance once the region has lasted for `MIN_MOTIONLESS_S`."""
_MAX_MISSED_S = 300.0
"""A region ends once its body has been undetected for this long."""
_MISSED_DECAY_RATE = 0.25
"""Seconds by which the undetected time decreases for each second in which the body is detected."""
_REGION_DTYPE = np.dtype(
    [("box", "f8", 4), ("pig_id", "i8"), ("pig_ids", "O")]
    + [(name, "f8") for name in ("length_px", "last_seen_s", "duration_s", "unseen_s", "missed_s")]
)
"""The fields of `StationaryRegion`."""


def track_stationary_regions(
    previous_regions: Sequence[StationaryRegion], observations: Observations, pig_ids: Array
) -> tuple[list[StationaryRegion], list[StationaryRegion]]:
    """Advance the stationary regions through a segment.

    Args:
        previous_regions: The regions ongoing at the segment's start.
        observations: The segment's observations.
        pig_ids: Pig ID of each tracklet.

    Returns:
        The regions ongoing at the segment's end, and those of at least `MIN_MOTIONLESS_S` that ended within it.
    """
    regions = np.array(
        [tuple(getattr(region, name) for name in _REGION_DTYPE.names or ()) for region in previous_regions],
        _REGION_DTYPE,
    )
    ended_regions: list[StationaryRegion] = []
    for bodies, interval_s in _sample_bodies(observations, pig_ids):
        is_matched = _update_regions(regions, bodies, interval_s)
        has_ended = regions["missed_s"] >= np.minimum(regions["duration_s"], _MAX_MISSED_S)
        ended_regions += _to_models(regions.compress(has_ended & (regions["duration_s"] >= MIN_MOTIONLESS_S)))
        regions = np.concatenate([regions.compress(~has_ended), bodies.compress(~is_matched)], dtype=_REGION_DTYPE)
    return _to_models(regions), ended_regions


def _update_regions(regions: Array, bodies: Array, interval_s: float) -> Array:
    """Update `regions` in place with one sample. A region keeps its initial box.

    Returns:
        Whether each body matches a region.
    """
    is_confirmed = regions["duration_s"] >= MIN_MOTIONLESS_S
    tolerances_px = (
        np.where(is_confirmed, _CONFIRMED_BOX_TOLERANCE_LENGTHS, _BOX_TOLERANCE_LENGTHS) * regions["length_px"]
    )
    distances_px = cdist(regions["box"], bodies["box"], "chebyshev")
    matches = distances_px <= tolerances_px[:, None]
    is_occupied = matches.any(axis=1)
    regions["missed_s"] = np.maximum(
        regions["missed_s"] + interval_s * np.where(is_occupied, -_MISSED_DECAY_RATE, 1), 0
    )
    regions["duration_s"] += (regions["unseen_s"] + interval_s) * is_occupied
    regions["unseen_s"] = (regions["unseen_s"] + interval_s) * ~is_occupied
    if is_occupied.any():
        nearest_indices = distances_px[is_occupied].argmin(axis=1)
        regions["pig_id"][is_occupied] = bodies["pig_id"][nearest_indices]
        regions["last_seen_s"][is_occupied] = bodies["last_seen_s"][nearest_indices]
    for index in np.flatnonzero(regions["duration_s"] >= MIN_MOTIONLESS_S):
        regions["pig_ids"][index] = tuple(dict.fromkeys([*regions["pig_ids"][index], int(regions["pig_id"][index])]))
    return np.asarray(matches.any(axis=0))


def _sample_bodies(observations: Observations, pig_ids: Array) -> Iterator[tuple[Array, float]]:
    """Return, for each sample frame, a new region for each visible pig, and the video duration to the next sample."""
    cumulative_video_s = observations.cumulative_video_s
    sample_frames = np.unique(
        np.searchsorted(cumulative_video_s, np.arange(0, cumulative_video_s[-1], _SAMPLE_INTERVAL_S), "right") - 1
    )
    samples_before_frame = np.searchsorted(sample_frames, np.arange(len(observations.frames) + 1)).astype(np.int32)
    first_sample = samples_before_frame[observations.detections["frame"]]
    repeats = (
        samples_before_frame[observations.detections["frame"] + observations.detections["frame_count"]] - first_sample
    )
    indices = np.flatnonzero(repeats)
    indices = np.repeat(indices, repeats[indices])
    sample_indices = first_sample[indices] + np.arange(len(indices)) - np.searchsorted(indices, indices)

    body_ids = pig_ids[np.searchsorted(observations.tracklet_ids, observations.detections["tracklet_id"][indices])]
    order = np.argsort(sample_indices, kind="stable")
    order = order[body_ids[order] != CLUTTER_ID]
    indices, sample_indices = indices[order], sample_indices[order]
    intervals_s = np.diff(cumulative_video_s[sample_frames], append=cumulative_video_s[-1])

    bodies = np.zeros(len(indices), _REGION_DTYPE)
    bodies["box"], bodies["length_px"] = observations.detections["box"][indices], observations.body_lengths_px[indices]
    bodies["pig_id"], bodies["duration_s"] = body_ids[order], intervals_s[sample_indices]
    bodies["last_seen_s"] = observations.wall_times_s[sample_frames[sample_indices]]
    bodies["pig_ids"].fill(())
    bodies_by_sample = np.split(bodies, np.searchsorted(sample_indices, np.arange(1, len(sample_frames))))
    return zip(bodies_by_sample, intervals_s.tolist(), strict=False)


def _to_models(regions: Array) -> list[StationaryRegion]:
    return [
        StationaryRegion(**{name: regions[name][index] for name in _REGION_DTYPE.names or ()})
        for index in range(len(regions))
    ]
