"""Log odds that one tracklet continues another, from time, position and pose alone.

Distances are in body lengths, so variances and `floor_area` are in squared body lengths. A *density* is relative: the
likelihood that a pig reappears at a position, divided by that under a uniform distribution over the floor in view.
"""

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.config import AssociationConfig
from pigbridge.identity.tracklets import FIRST, LAST
from pigbridge.vision import ellipses

_MAX_GAP_S = 1e6
"""Longer gaps are clipped to this, to keep the scores finite. Raising it has almost no effect."""


def compute_birth_score(video_duration_s: Array, config: AssociationConfig) -> Array:
    """Compute the log odds that a pig first appears after `video_duration_s` seconds of video."""
    return np.log(config.reappearance_rate / (video_duration_s + config.reappearance_offset_s))


def compute_entry_score(tracklet: Array, config: AssociationConfig) -> float:
    """Compute the log density of the start of `tracklet` for a pig that enters the view, as it does at an edge."""
    return float(np.log(_compute_entry_density(1.0, tracklet, config)))


def compute_association_scores(
    earlier: Array, later: Array, floor_area: float, is_partial_view: bool, config: AssociationConfig
) -> Array:
    """Compute the log odds that the pig of each earlier tracklet reappears at the start of a later one.

    Args:
        earlier: Rows of `TRACKLET_DTYPE`, shape (N,).
        later: One tracklet, N tracklets to score pairwise, or a column of shape (M, 1).
        floor_area: The floor in view, in squared body lengths.
        is_partial_view: Whether pigs can leave the view.
        config: The motion model.

    Returns:
        Log odds against a uniformly distributed position, shape (N,), or (M, N) for a column.
    """
    signed_gap_s = later["time_s"][..., FIRST] - earlier["time_s"][:, LAST]
    is_overlapping = signed_gap_s <= 0
    gap_s = np.minimum(np.abs(signed_gap_s) + config.overlap_extra_gap_s * is_overlapping, _MAX_GAP_S)
    video_gap_s = np.minimum(np.maximum(later["clock_s"][..., FIRST] - earlier["clock_s"][:, LAST], 0), gap_s)
    squared_distance = _compute_squared_distance(earlier, later)

    exit_probability = _compute_exit_probability(earlier, gap_s, config) if is_partial_view else 0.0
    uniform_weight = _compute_uniform_weight(exit_probability, gap_s - video_gap_s, config)
    entry_density = _compute_entry_density(exit_probability, later, config)
    motion_density = _compute_motion_density(squared_distance, gap_s, floor_area, config)
    density = uniform_weight * entry_density + (1 - uniform_weight) * motion_density
    density *= np.exp(_compute_pose_log_odds(earlier, later, gap_s, config))
    if earlier["is_ambiguous"].any():
        switch_density = _compute_t_density(squared_distance, config.switch_variance, floor_area, config)
        density += earlier["is_ambiguous"] * config.switch_probability * switch_density
    scores = np.log(density * config.reappearance_rate / (video_gap_s + config.reappearance_offset_s))
    return scores + config.overlap_log_odds * is_overlapping


def _compute_squared_distance(earlier: Array, later: Array) -> Array:
    """Measure from the end of each earlier tracklet to the start of the later, in lengths of the longer pig."""
    length_px = np.maximum(earlier["length_px"], later["length_px"])
    return ((earlier["centre"][:, LAST] - later["centre"][..., FIRST, :]) ** 2).sum(axis=-1) / length_px**2


def _compute_exit_probability(earlier: Array, gap_s: Array, config: AssociationConfig) -> Array:
    """Compute the probability that each pig could leave the view, having been at the edge for long enough."""
    return earlier["at_edge"][:, LAST] * (1 - np.exp(-gap_s / config.exit_time_s))


def _compute_uniform_weight(
    exit_probability: Array | float, missing_video_s: Array, config: AssociationConfig
) -> Array:
    """Compute the probability that a pig may reappear anywhere, because it left the view or video is missing."""
    after_exit = config.uniform_fraction + config.exit_fraction * exit_probability
    return np.maximum(after_exit, 1 - np.exp(-missing_video_s / config.position_memory_s))


def _compute_entry_density(exit_probability: Array | float, later: Array, config: AssociationConfig) -> Array:
    """Compute the density for a pig that could be anywhere. One that left the view returns at an edge."""
    after_exit = np.where(later["at_edge"][..., FIRST], config.edge_entry_density, config.interior_entry_density)
    return np.where(exit_probability > 0, after_exit, 1)


def _compute_motion_density(
    squared_distance: Array, gap_s: Array, floor_area: float, config: AssociationConfig
) -> Array:
    """Compute the mixture density for a pig that lay still, walked or ran from where it disappeared."""
    max_variance = config.max_variance_fraction * floor_area
    motion_variance = config.walking_variance_per_s2 * gap_s**2 / (1 + gap_s / config.heading_persistence_s)
    walking_variance = np.minimum(config.jitter_variance + motion_variance, max_variance)
    running_variance = np.minimum(config.running_variance_factor * walking_variance, max_variance)
    walking_density = _compute_t_density(squared_distance, walking_variance, floor_area, config)
    running_density = _compute_t_density(squared_distance, running_variance, floor_area, config)
    moving_density = (1 - config.running_fraction) * walking_density + config.running_fraction * running_density
    stationary_weight = config.stationary_fraction * (1 - np.exp(-gap_s / config.stationary_onset_s))
    stationary_density = _compute_t_density(squared_distance, config.stationary_variance, floor_area, config)
    return stationary_weight * stationary_density + (1 - stationary_weight) * moving_density


def _compute_t_density(
    squared_distance: Array, variance: Array | float, floor_area: float, config: AssociationConfig
) -> Array:
    """Compute the relative density of a bivariate Student's t distribution."""
    degrees = config.degrees_of_freedom
    kernel = (1 + squared_distance / (degrees * variance)) ** (-degrees / 2 - 1)
    return floor_area / (2 * np.pi) / variance * kernel


def _compute_pose_log_odds(earlier: Array, later: Array, gap_s: Array, config: AssociationConfig) -> Array:
    """Score the similarity of size and orientation, with a weight that decays over the gap."""
    similarity = ellipses.compute_shape_similarity(
        earlier["box"][:, LAST],
        earlier["xy_correlation"][:, LAST],
        later["box"][..., FIRST, :],
        later["xy_correlation"][..., FIRST],
    )
    log_odds = np.maximum(config.pose_weight * np.log(similarity) + config.same_pose_log_odds, config.min_pose_log_odds)
    return log_odds * np.exp(-gap_s / config.pose_memory_s)
