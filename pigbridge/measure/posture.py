"""Classification of each detection as standing or lying, from motion, appearance and location.

A standing pig shifts its weight every few seconds, and a lying pig does not. The time bins that motion classifies
confidently serve as pseudo-labels, which adapt the appearance model to this camera and give a location prior for this
pen. All scores are log odds of standing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import logit

from pigbridge.array_utils import Array, Boxes, apply_in_slices
from pigbridge.store.observations import Observations
from pigbridge.video.frame import Size
from pigbridge.vision import ellipses

LYING, STANDING, UNKNOWN = -1, 1, 0
_BIN_S = 2.0
_MAX_FRAME_INTERVAL_S = 6.0
"""With a longer interval between analysed frames, weight shifts cannot be detected and the posture is unknown."""
_EDGE_MARGIN_FRACTION = 0.01
"""A box within this fraction of the longer frame side from the border is truncated."""

_MOTION_RADIUS_BINS = 9
_MIN_MOTION_BINS = 2
"""Minimum number of displacements in the window for motion to contribute."""
_NOISE_DISPLACEMENT = 0.004
"""Displacement per bin, in body lengths, that results from detection noise."""
_NEUTRAL_DISPLACEMENT = 0.013
"""Displacement per bin at which standing and lying are equally likely."""
_MAX_DISPLACEMENT = 0.08
"""Displacement per bin that counts as a step. Larger ones are clipped to it."""
_MOTION_WEIGHT = 1.8
_STATIONARY_DOUBLING_S = 15.0
"""Being stationary for this long doubles the odds of lying."""

_APPEARANCE_RADIUS_BINS = 3
_MIN_VISIBLE_FRACTION = 0.3
_PRIOR_STANDING_MEAN = np.array([0.6, 2.2])
"""Prior mean for standing pigs of two outputs of the embedding network: the logits of standing and of a dorsal view."""
_PRIOR_LYING_MEAN = np.array([-1.6, 0.0])
_PRIOR_SD = np.array([1.55, 3.5])
_PRIOR_SAMPLE_COUNT = 150
_PSEUDO_LABEL_LOG_ODDS = 2.0
"""A bin whose motion score exceeds this magnitude is a pseudo-label for the appearance model."""
_MAX_APPEARANCE_LOG_ODDS = 1.6
_TRUNCATED_WEIGHT = 0.5
"""Weight of the appearance score of a pig truncated by the frame border, whose legs may be out of view."""

_LOCATION_GRID_SIZE = 16
_LOCATION_WEIGHT = 0.5
_LOCATION_PRIOR_COUNT = 0.5


@dataclass(frozen=True)
class _TimeBins:
    """Each tracklet's duration divided into bins of `_BIN_S`, concatenated over all tracklets."""

    offsets: Array
    """Index of each tracklet's first bin, followed by the total bin count."""
    start_s: Array
    """Cumulative video time at which each tracklet starts."""
    tracklet_indices: Array
    """The tracklet of each bin."""
    detection_indices: Array
    """The latest detection at the start of each bin."""

    @classmethod
    def from_observations(cls, observations: Observations) -> "_TimeBins":
        start_frames, end_frames = observations.tracklet_frame_bounds
        start_s = observations.cumulative_video_s[start_frames]
        last_s = observations.cumulative_video_s[end_frames - 1]
        bin_counts = ((last_s - start_s) // _BIN_S).astype(int) + 1
        offsets = np.append(0, bin_counts.cumsum())
        tracklet_indices = np.repeat(np.arange(len(bin_counts), dtype=np.int32), bin_counts)

        def find_detections(bin_indices: Array) -> Array:
            video_times_s = (
                start_s[tracklet_indices[bin_indices]] + (bin_indices - offsets[tracklet_indices[bin_indices]]) * _BIN_S
            )
            frames = np.minimum(
                np.searchsorted(observations.cumulative_video_s, video_times_s + 1e-6) - 1, len(observations.frames) - 1
            )
            return observations.find_last_detections(
                observations.tracklet_ids[tracklet_indices[bin_indices]], frames
            ).astype(np.int32)

        return cls(
            offsets, start_s, tracklet_indices, apply_in_slices(find_detections, np.arange(len(tracklet_indices)))
        )

    def map_bins(self, function: Callable[[Array], Array]) -> Array:
        """Apply `function` to all bin indices, in slices to bound memory, since a day has about a million bins."""
        return apply_in_slices(
            lambda bin_indices: function(bin_indices).astype(np.float32),
            np.arange(len(self.tracklet_indices), dtype=np.int32),
        )

    def find_bins(self, tracklet_indices: Array, video_times_s: Array) -> Array:
        """Return the index of the bin nearest to each cumulative video time, within the given tracklet."""
        local_indices = np.rint((video_times_s - self.start_s[tracklet_indices]) / _BIN_S).astype(int)
        return np.minimum(self.offsets[tracklet_indices] + local_indices, self.offsets[tracklet_indices + 1] - 1)

    def sum_windows(self, values: Array, radius: int) -> Array:
        """Return, for each bin, the sum of `values` over the bins of the same tracklet within `radius`."""
        cumulative = np.append(0, values).cumsum(dtype=float)
        offsets = self.offsets

        def sum_slice(bin_indices: Array) -> Array:
            first_bins = offsets[self.tracklet_indices[bin_indices]]
            end_bins = offsets[self.tracklet_indices[bin_indices] + 1]
            return (
                cumulative[np.minimum(bin_indices + radius + 1, end_bins)]
                - cumulative[np.maximum(bin_indices - radius, first_bins)]
            )

        return self.map_bins(sum_slice)


def classify_postures(observations: Observations) -> Array:
    """Classify postures from the pigs' motion, appearance and location.

    Args:
        observations: The video to classify. The appearance and location models are fitted to it.

    Returns:
        LYING, STANDING or UNKNOWN for each detection. All are UNKNOWN if the frame rate is too low.
    """
    frame_intervals_s = observations.frame_durations_s[observations.frame_durations_s > 0]
    if (
        not (len(observations.detections) and len(frame_intervals_s))
        or np.median(frame_intervals_s) > _MAX_FRAME_INTERVAL_S
    ):
        return np.full(len(observations.detections), UNKNOWN, np.int8)
    bins = _TimeBins.from_observations(observations)
    motion_log_odds = _score_motion(observations, bins)
    appearance_log_odds = _score_appearance(observations, bins, motion_log_odds)
    log_odds = motion_log_odds + appearance_log_odds
    bin_postures = np.sign(log_odds + _score_location(observations, bins, log_odds)).astype(np.int8) * (log_odds != 0)

    def get_postures(detections: Array) -> Array:
        midpoints_s = observations.cumulative_video_s[detections["frame"] + detections["frame_count"] // 2]
        return bin_postures[
            bins.find_bins(np.searchsorted(observations.tracklet_ids, detections["tracklet_id"]), midpoints_s)
        ]

    return apply_in_slices(get_postures, observations.detections)


def get_posture_names(codes: Array) -> Array:
    """Convert posture codes to their output strings.

    Args:
        codes: Integer array of LYING, STANDING and UNKNOWN.

    Returns:
        "lying", "standing" or "" for each code.
    """
    return np.array(["", "standing", "lying"])[codes]


def _score_motion(observations: Observations, bins: _TimeBins) -> Array:
    """Return each bin's log odds of standing, from the mean box displacement around it."""
    boxes = observations.detections["box"]
    detection_indices = bins.detection_indices
    has_predecessor = np.diff(bins.tracklet_indices, prepend=np.int32(-1)) == 0
    displacements = bins.map_bins(
        lambda i: (
            _compute_displacement_px(boxes[detection_indices[i - 1]], boxes[detection_indices[i]], observations.size)
            / np.maximum(observations.body_lengths_px[detection_indices[i]], 1)
        )
    )
    counts = bins.sum_windows(has_predecessor, _MOTION_RADIUS_BINS)
    mean_displacements = bins.sum_windows(
        np.minimum(displacements, _MAX_DISPLACEMENT) * has_predecessor, _MOTION_RADIUS_BINS
    ) / np.maximum(counts, 1)
    log_odds = _MOTION_WEIGHT * np.log(
        (mean_displacements + _NOISE_DISPLACEMENT) / (_NEUTRAL_DISPLACEMENT + _NOISE_DISPLACEMENT)
    )
    log_odds -= bins.map_bins(
        lambda i: (
            np.log1p(observations.detection_durations_s[detection_indices[i]] / _STATIONARY_DOUBLING_S)
            * (observations.detections["frame_count"][detection_indices[i]] > 1)
        )
    )
    return log_odds * (counts >= _MIN_MOTION_BINS)


def _compute_displacement_px(previous_boxes: Boxes, boxes: Boxes, frame_size: Size) -> Array:
    """Return box displacements. A truncated box shows motion on one axis, so as much is assumed on the other."""
    return ellipses.compute_displacement(previous_boxes, boxes) * np.where(
        _is_truncated(boxes, frame_size), np.sqrt(2), 1
    )


def _is_truncated(boxes: Boxes, frame_size: Size) -> Array:
    return np.abs(boxes - (0, 0, *frame_size)).min(axis=-1) < _EDGE_MARGIN_FRACTION * max(frame_size)


def _score_appearance(observations: Observations, bins: _TimeBins, motion_log_odds: Array) -> Array:
    """Score appearance with a linear discriminant fitted to the motion pseudo-labels.

    Returns:
        Each bin's log odds of standing. A resting pig is seldom sampled, so a bin without samples keeps the previous
        score of its tracklet.
    """
    sample_indices = np.flatnonzero(observations.appearances["visible_fraction"] >= _MIN_VISIBLE_FRACTION)
    tracklet_ids, frames, *probabilities = (
        observations.appearances[name][sample_indices]
        for name in ("tracklet_id", "frame", "standing_probability", "top_view_probability")
    )
    sample_bins = bins.find_bins(
        np.searchsorted(observations.tracklet_ids, tracklet_ids), observations.cumulative_video_s[frames]
    )
    bin_count = len(motion_log_odds)
    logits = logit(np.column_stack(probabilities).clip(0.01, 0.99))

    def fit_gaussian(mask: Array, prior_mean: Array) -> tuple[Array, Array]:
        mean = (logits[mask].sum(axis=0) + _PRIOR_SAMPLE_COUNT * prior_mean) / (mask.sum() + _PRIOR_SAMPLE_COUNT)
        scatter = (logits[mask] - mean).T @ (logits[mask] - mean) + _PRIOR_SAMPLE_COUNT * np.diag(_PRIOR_SD**2)
        return mean, scatter / (mask.sum() + _PRIOR_SAMPLE_COUNT)

    standing_mean, standing_covariance = fit_gaussian(
        motion_log_odds[sample_bins] > _PSEUDO_LABEL_LOG_ODDS, _PRIOR_STANDING_MEAN
    )
    lying_mean, lying_covariance = fit_gaussian(
        motion_log_odds[sample_bins] < -_PSEUDO_LABEL_LOG_ODDS, _PRIOR_LYING_MEAN
    )
    log_odds = (logits - (standing_mean + lying_mean) / 2) @ np.linalg.solve(
        (standing_covariance + lying_covariance) / 2, standing_mean - lying_mean
    )
    sample_counts = bins.sum_windows(np.bincount(sample_bins, minlength=bin_count), _APPEARANCE_RADIUS_BINS)
    mean_log_odds = bins.sum_windows(
        np.bincount(sample_bins, log_odds, bin_count), _APPEARANCE_RADIUS_BINS
    ) / np.maximum(sample_counts, 1)
    has_new_score = (sample_counts > 0) | (np.diff(bins.tracklet_indices, prepend=np.int32(-1)) != 0)
    latest_scored_bins = np.maximum.accumulate(np.arange(bin_count, dtype=np.int32) * has_new_score)
    weights = bins.map_bins(
        lambda i: np.where(
            _is_truncated(observations.detections["box"][bins.detection_indices[i]], observations.size),
            _TRUNCATED_WEIGHT,
            1,
        )
    )
    return weights * mean_log_odds[latest_scored_bins].clip(-_MAX_APPEARANCE_LOG_ODDS, _MAX_APPEARANCE_LOG_ODDS)


def _score_location(observations: Observations, bins: _TimeBins, log_odds: Array) -> Array:
    """Return each bin's log odds ratio of standing at its location (such as the feeder) against the whole pen."""

    def find_grid_cells(detection_indices: Array) -> Array:
        grid_positions = observations.detections["centre"][detection_indices] * _LOCATION_GRID_SIZE / observations.size
        x, y = grid_positions.astype(np.int16).clip(0, _LOCATION_GRID_SIZE - 1).T
        return y * _LOCATION_GRID_SIZE + x

    grid_cells = apply_in_slices(find_grid_cells, bins.detection_indices)
    standing_counts, lying_counts = (
        gaussian_filter(
            np.bincount(grid_cells, sign * log_odds > 1, _LOCATION_GRID_SIZE**2).reshape(_LOCATION_GRID_SIZE, -1), 0.7
        ).ravel()
        for sign in (1, -1)
    )
    pen_fraction = (standing_counts.sum() + 1) / (standing_counts.sum() + lying_counts.sum() + 2)
    prior_counts = _LOCATION_PRIOR_COUNT + 0.1 * (standing_counts + lying_counts)
    cell_fractions = (standing_counts + pen_fraction * prior_counts) / (standing_counts + lying_counts + prior_counts)
    return _LOCATION_WEIGHT * (logit(cell_fractions) - logit(pen_fraction)).astype(np.float32)[grid_cells]
