"""The tracklet table, with one row per tracklet, and head counts derived from it."""

from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array, split_into_slices
from pigbridge.store.observations import Observations

TRACKLET_DTYPE = np.dtype(
    [
        ("tracklet_id", "i8"),
        ("time_s", "f8", 2),
        ("clock_s", "f8", 2),
        ("centre", "f8", (2, 2)),
        ("box", "f8", (2, 4)),
        ("xy_correlation", "f8", 2),
        ("at_edge", "?", 2),
        ("is_ambiguous", "?"),
        ("is_fragment", "?"),
        ("length_px", "f8"),
        ("visible_duration_s", "f8"),
        ("confidence", "f8"),
    ]
)
"""Summary of a tracklet. Fields with a leading dimension of 2 hold its first and last frame (`FIRST`, `LAST`).

- `clock_s`: cumulative duration of valid video, which does not advance where video is missing.
- `centre`, `box`, `xy_correlation`: copied from the detections.
- `is_ambiguous`: it ended next to another tracklet at the same time, so an ID switch is possible.
- `is_fragment`: it is a small, mostly occluded partial detection.
- `length_px`, `confidence`: means of body length and detector confidence, weighted by duration.
"""
FIRST = 0
LAST = 1


_RELIABLE_CONFIDENCE_RATIO = 0.6
"""Relative to the pen's median confidence. Raising it leaves half-occluded pigs out of the head count."""
_MIN_COUNT_DURATION_S = 4.0
"""A head count must last this long. Raising it misses pigs that are seldom in view."""
_SHORT_CLIP_COUNT_FRACTION = 0.25
"""In a short clip, this fraction of the video is enough instead. Raising it has the same cost."""


@dataclass(frozen=True)
class TrackletConfig:
    """The thresholds that flag tracklets as at the image edge, fragmentary or ambiguous."""

    edge_margin_lengths: float = 0.06
    """A pig within this many body lengths of the image edge may be leaving the view."""
    full_area_quantile: float = 0.75
    """The quantile of tracklet areas that is taken as the area of an unoccluded pig."""
    max_fragment_fraction: float = 0.6
    """A fragment has less than this fraction of an unoccluded pig's area, and of its own body in view."""
    fragment_confidence_factor: float = 0.4
    """Multiplies the confidence of a fragment."""
    max_ambiguous_group_size: int = 4
    """The number of consecutively ending tracklets that are tested against each other for ambiguity."""
    ambiguous_end_window_s: float = 0.5
    """Adjacent tracklets that end within this time of each other are ambiguous."""


_DEFAULT_CONFIG = TrackletConfig()


def build_tracklet_table(observations: Observations, config: TrackletConfig = _DEFAULT_CONFIG) -> Array:
    """Summarise each tracklet of `observations` in one row.

    Args:
        observations: The detections to summarise.
        config: The thresholds of the flags.

    Returns:
        An array of `TRACKLET_DTYPE`, sorted by tracklet ID.
    """
    detections, offsets = observations.detections, observations.tracklet_offsets[:-1]
    tracklets = np.zeros(len(offsets), TRACKLET_DTYPE)
    if not len(tracklets):
        return tracklets
    endpoints = detections[np.column_stack([offsets, observations.tracklet_offsets[1:] - 1])]
    frames = endpoints["frame"] + (endpoints["frame_count"] - 1) * (0, 1)
    tracklets["tracklet_id"] = observations.tracklet_ids
    tracklets["time_s"], tracklets["clock_s"] = observations.times_s[frames], observations.cumulative_video_s[frames]
    for name in ("centre", "box", "xy_correlation"):
        tracklets[name] = endpoints[name]
    tracklets["visible_duration_s"] = np.add.reduceat(observations.detection_durations_s, offsets)
    has_duration = tracklets["visible_duration_s"] > 0
    for name, values in (("length_px", observations.body_lengths_px), ("confidence", detections["confidence"])):
        tracklets[name] = values[offsets]
        weighted_sums = np.add.reduceat(values * observations.detection_durations_s, offsets)
        tracklets[name][has_duration] = weighted_sums[has_duration] / tracklets["visible_duration_s"][has_duration]
    edge_distances_px = compute_edge_distance_px(endpoints["box"], observations.size)
    tracklets["at_edge"] = edge_distances_px < config.edge_margin_lengths * tracklets["length_px"][:, None]
    tracklets["is_fragment"] = _find_fragments(observations, tracklets, config)
    tracklets["confidence"] *= np.where(tracklets["is_fragment"], config.fragment_confidence_factor, 1)
    # Tracklets that end at the same time, side by side, may have switched IDs.
    end_order = np.argsort(frames[:, LAST], kind="stable")
    for lag in range(1, config.max_ambiguous_group_size):
        later, earlier = tracklets[end_order[lag:]], tracklets[end_order[:-lag]]
        is_close = np.linalg.norm(later["centre"][:, LAST] - earlier["centre"][:, LAST], axis=1) < later["length_px"]
        is_close &= later["time_s"][:, LAST] - earlier["time_s"][:, LAST] < config.ambiguous_end_window_s
        is_close &= later["time_s"][:, LAST] < observations.times_s[-1]
        tracklets["is_ambiguous"][end_order[lag:][is_close]] = True
        tracklets["is_ambiguous"][end_order[:-lag][is_close]] = True
    return tracklets


def compute_edge_distance_px(boxes: Array, size: tuple[int, int]) -> Array:
    """Compute the distance from each box to the nearest image edge.

    Args:
        boxes: Left, top, right and bottom in pixels, shape (..., 4).
        size: Image width and height.

    Returns:
        Distances in pixels, shape (...). Negative where a box extends beyond the image.
    """
    return np.minimum(boxes[..., :2], size - boxes[..., 2:]).min(axis=-1)


def compute_median_confidence(tracklets: Array) -> float:
    """Compute the median detector confidence, weighted by visible duration.

    Args:
        tracklets: Rows of `TRACKLET_DTYPE`.

    Returns:
        The median, or 0 if no tracklet has any duration.
    """
    if not tracklets["visible_duration_s"].any():
        return 0.0
    return float(
        np.quantile(tracklets["confidence"], 0.5, weights=tracklets["visible_duration_s"], method="inverted_cdf")
    )


def compute_reliability_threshold(tracklets: Array) -> float:
    """Compute the confidence below which a tracklet may continue a pig but is not evidence of one.

    Args:
        tracklets: Rows of `TRACKLET_DTYPE`.

    Returns:
        A threshold relative to the median confidence, since detection is harder in some pens.
    """
    return _RELIABLE_CONFIDENCE_RATIO * compute_median_confidence(tracklets)


def _find_fragments(observations: Observations, tracklets: Array, config: TrackletConfig) -> Array:
    """Flag small, mostly occluded tracklets away from the image edge: typically the end of a pig beyond a beam."""
    rows = np.searchsorted(observations.tracklet_ids, observations.appearances["tracklet_id"])
    sample_counts = np.maximum(np.bincount(rows, minlength=len(tracklets)), 1)
    visible_fractions = np.bincount(rows, observations.appearances["visible_fraction"], len(tracklets)) / sample_counts
    sample_areas_px = observations.detections["area_px"][observations.appearance_detection_indexes]
    areas_px = np.bincount(rows, sample_areas_px, len(tracklets)) / sample_counts
    full_area_px = np.quantile(
        areas_px, config.full_area_quantile, weights=tracklets["visible_duration_s"] + 1e-9, method="inverted_cdf"
    )
    return (
        (areas_px < config.max_fragment_fraction * full_area_px)
        & (areas_px > 0)
        & (visible_fractions < config.max_fragment_fraction)
        & ~tracklets["at_edge"].any(axis=1)
    )


def compute_count_histogram_s(observations: Observations, tracklets: Array) -> Array:
    """Compute how long each number of pigs was in view.

    Args:
        observations: The frames and detections that `tracklets` come from.
        tracklets: The rows of `TRACKLET_DTYPE` to count. Unreliable ones are ignored.

    Returns:
        A histogram whose element n is the seconds of video with exactly n pigs in view. It is never empty.
    """
    return np.bincount(count_visible_pigs(observations, tracklets), observations.frame_durations_s, 1)


def count_visible_pigs(observations: Observations, tracklets: Array) -> Array:
    """Count the reliable `tracklets` in each frame of `observations`."""
    reliable_ids = tracklets["tracklet_id"][tracklets["confidence"] >= compute_reliability_threshold(tracklets)]
    is_reliable = observations.repeat_per_detection(np.isin(observations.tracklet_ids, reliable_ids))
    count_changes = np.zeros(len(observations.frames) + 1, int)
    for rows in split_into_slices(is_reliable):
        start_frames = observations.detections["frame"][rows][is_reliable[rows]]
        frame_counts = observations.detections["frame_count"][rows][is_reliable[rows]]
        np.add.at(count_changes, start_frames, 1)
        np.subtract.at(count_changes, start_frames + frame_counts, 1)
    return count_changes.cumsum()[:-1]


def estimate_head_count(count_histogram_s: Array, min_time_fraction: float = 0.03) -> int:
    """Estimate the number of pigs, ignoring transient false positives.

    Args:
        count_histogram_s: A result of `compute_count_histogram_s`.
        min_time_fraction: The fraction of the video for which a count must be reached.

    Returns:
        The largest number of pigs that were in view together for long enough, or 0 without video.
    """
    cumulative_s, total_s = count_histogram_s[::-1].cumsum()[::-1], count_histogram_s.sum()
    required_s = min(_SHORT_CLIP_COUNT_FRACTION * total_s, max(_MIN_COUNT_DURATION_S, min_time_fraction * total_s))
    return max(int((cumulative_s >= required_s).sum()) - 1, 0) if total_s else 0


def add_histograms(first: Array, second: Array) -> Array:
    """Add two results of `compute_count_histogram_s`.

    Args:
        first: Seconds for each number of pigs.
        second: The same, possibly of another length.

    Returns:
        The elementwise sum, with the length of the longer one.
    """
    length = max(len(first), len(second))
    return np.pad(first, (0, length - len(first))) + np.pad(second, (0, length - len(second)))
