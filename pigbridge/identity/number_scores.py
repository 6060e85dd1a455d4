"""Aggregates OCR reads of painted numbers into scores per tracklet, and detects which numbers the pen contains."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.config import PaintedNumberConfig
from pigbridge.store.chunk import MIN_READ_LOG_ODDS
from pigbridge.store.observations import Observations
from pigbridge.vision.number_ocr import NUMBER_CLASS_COUNT, ROTATION_COUNT

_ROTATABLE_DIGITS = set("01689")
"""These are also digits when upside down, so numbers made of them give no evidence of orientation."""


@dataclass(frozen=True)
class NumberScores:
    """Painted-number evidence for T tracklets. Number 0 stands for no number."""

    log_odds: Array
    """That each tracklet has each number rather than none, shape (T, `NUMBER_CLASS_COUNT`)."""
    read_counts: Array
    """The effective number of independent reads, shape (T,)."""
    legible_counts: Array
    """How many of those clearly showed each number, shape (T, `NUMBER_CLASS_COUNT`)."""
    is_mirrored: Array
    """Whether each number is painted mirrored, shape (`NUMBER_CLASS_COUNT`,)."""

    def select_rows(self, rows: Array) -> "NumberScores":
        """Return the scores of the tracklets that `rows` selects."""
        return NumberScores(self.log_odds[rows], self.read_counts[rows], self.legible_counts[rows], self.is_mirrored)

    def detect_new_numbers(
        self, known_numbers: Collection[int], pig_count: int, config: PaintedNumberConfig
    ) -> list[int]:
        """Greedily select numbers that explain reads which the known numbers cannot.

        Args:
            known_numbers: The numbers that pigs already have.
            pig_count: The approximate number of pigs in the pen.
            config: The gains that a new number must reach.

        Returns:
            The new numbers, clearest first. Empty if none is known yet and too few are clear.
        """
        log_odds, numbers, accepted = np.maximum(self.log_odds, 0), np.arange(NUMBER_CLASS_COUNT), [*known_numbers]
        explained = log_odds[:, accepted].max(axis=1, initial=0)
        gains = [float(log_odds[log_odds.argmax(axis=1) == number, number].sum()) for number in known_numbers]
        min_gain = (
            config.min_gain_per_read * np.sqrt(self.read_counts).sum() / max(pig_count, config.min_assumed_pig_count)
        )
        while True:
            distances = np.maximum(min(accepted, default=0) - numbers, numbers - max(accepted, default=0)).clip(1)
            is_sequential = (distances == 1) & bool(accepted)
            baseline = explained[:, None] * np.where(is_sequential, 1, config.misread_factor)
            candidate_gains = np.maximum(log_odds - baseline, 0).sum(axis=0)
            distant_costs = config.new_number_cost + np.log(distances) * np.sqrt(1 + len(accepted))
            costs = np.where(is_sequential, config.sequential_number_cost, distant_costs)
            best = int((candidate_gains - costs).argmax())
            if candidate_gains[best] <= max(costs[best], min_gain, config.min_gain_fraction * np.median(gains or [0])):
                break
            accepted.append(best)
            gains.append(float(candidate_gains[best]))
            explained = np.maximum(explained, log_odds[:, best])
        clear_count = sum(gain >= max(config.clear_gain_factor * min_gain, config.min_clear_gain) for gain in gains)
        return accepted[len(known_numbers) :] if known_numbers or clear_count >= config.min_clear_number_count else []


def compute_number_scores(
    observations: Observations, tracklet_ids: Array, config: PaintedNumberConfig
) -> NumberScores | None:
    """Aggregate the OCR reads of each tracklet.

    A *read* is one OCR result for one pig in one frame. It is stored as several *candidates*, each a number in one
    orientation.

    Args:
        observations: Holds the candidates, in `number_reads`.
        tracklet_ids: The tracklets to score.
        config: The priors and the caps.

    Returns:
        Scores in the order of `tracklet_ids`, or None if there are no reads.
    """
    candidates = observations.number_reads
    if not len(candidates):
        return None
    starts_read = (np.diff(candidates["tracklet_id"], prepend=-1) != 0) | (
        np.diff(candidates["frame"], prepend=-1) != 0
    )
    reads, read_indexes = candidates[starts_read], starts_read.cumsum() - 1
    detection_rows = observations.find_sample_detections(reads)
    read_weights = _compute_read_weights(observations, reads, detection_rows, config)
    is_reversed, is_walking = _compare_heading_with_motion(observations, reads, detection_rows, config)
    likelihoods, is_mirrored = _fit_orientations(
        candidates, read_indexes, read_weights, is_reversed[read_indexes], is_walking[read_indexes], config
    )

    # Sum over orientations, for each distinct pair of read and number.
    pairs, pair_indexes = np.unique(
        read_indexes * NUMBER_CLASS_COUNT + candidates["painted_number"], return_inverse=True
    )
    read_indexes, numbers = np.divmod(pairs, NUMBER_CLASS_COUNT)
    ratios = np.bincount(pair_indexes, likelihoods)
    max_ratios = np.zeros(len(reads))
    np.maximum.at(max_ratios, read_indexes, ratios)
    ratios *= np.minimum(np.exp(config.max_read_log_odds) / np.maximum(max_ratios, 1), 1)[read_indexes]

    rows = np.searchsorted(observations.tracklet_ids, reads["tracklet_id"])
    shape = len(observations.tracklet_ids), NUMBER_CLASS_COUNT
    read_counts, cells = np.bincount(rows, read_weights, shape[0]), rows[read_indexes] * NUMBER_CLASS_COUNT + numbers
    read_log_odds = np.log1p(ratios * config.legible_probability / (1 - config.legible_probability))
    log_odds, legible_counts = (
        np.bincount(cells, values * read_weights[read_indexes], np.prod(shape)).reshape(shape)
        for values in (read_log_odds, ratios > np.exp(config.min_legible_log_odds))
    )
    log_odds = log_odds + np.log(1 - config.legible_probability) * read_counts[:, None]
    log_odds /= np.sqrt(np.maximum(read_counts, 1))[:, None]
    log_odds *= config.max_tracklet_log_odds / np.maximum(
        log_odds.max(axis=1, keepdims=True), config.max_tracklet_log_odds
    )
    log_odds[:, 0] = 0
    scores = NumberScores(log_odds, read_counts, legible_counts, is_mirrored)
    return scores.select_rows(np.searchsorted(observations.tracklet_ids, tracklet_ids))


def _compute_read_weights(
    observations: Observations, reads: Array, detection_rows: Array, config: PaintedNumberConfig
) -> Array:
    """Weight each read by the distance moved since the previous one, since a stationary pig repeats its misreads."""
    distances_px = np.linalg.norm(np.diff(observations.detections["centre"][detection_rows], axis=0, prepend=0), axis=1)
    distances = distances_px / observations.body_lengths_px[detection_rows]
    weights = np.clip(distances / config.independent_read_lengths, config.min_read_weight, 1)
    return np.where(np.diff(reads["tracklet_id"], prepend=-1) != 0, 1, weights)


def _compare_heading_with_motion(
    observations: Observations, reads: Array, detection_rows: Array, config: PaintedNumberConfig
) -> tuple[Array, Array]:
    """Return, for each read, whether the pig moved against its estimated heading, and whether it walked at all."""
    first_detections = observations.tracklet_offsets[np.searchsorted(observations.tracklet_ids, reads["tracklet_id"])]
    times_s, last_frame = observations.times_s[reads["frame"]], len(observations.frames) - 1
    window_frames = (
        np.searchsorted(observations.times_s, times_s + sign * config.walk_window_s).clip(0, last_frame)
        for sign in (-1, 1)
    )
    start_px, end_px = (
        observations.detections["centre"][
            np.maximum(observations.find_last_detections(reads["tracklet_id"], frames), first_detections)
        ]
        for frames in window_frames
    )
    directions = np.column_stack([np.cos(reads["heading"]), np.sin(reads["heading"])])
    forward_distances = ((end_px - start_px) * directions).sum(axis=1)
    forward_distances /= observations.body_lengths_px[detection_rows]
    return forward_distances < -config.min_walk_lengths, np.abs(forward_distances) > config.min_walk_lengths


def _fit_orientations(
    candidates: Array,
    read_indexes: Array,
    read_weights: Array,
    is_reversed: Array,
    is_walking: Array,
    config: PaintedNumberConfig,
) -> tuple[Array, Array]:
    """Estimate by expectation-maximisation how the pen's numbers are oriented.

    A farm paints all its numbers in the same orientation, which distinguishes a 6 from a 9.

    Args:
        candidates: Rows of `NUMBER_READ_DTYPE`.
        read_indexes: The read of each candidate.
        read_weights: The weight of each read.
        is_reversed: For each candidate, whether the pig moved against its estimated heading.
        is_walking: For each candidate, whether the pig walked in either direction.
        config: The priors.

    Returns:
        Each candidate's likelihood ratio against there being no number, and whether each number is mirrored.
    """
    ratios = np.exp(np.minimum(candidates["log_odds"].astype(float), 30)) * (candidates["log_odds"] > MIN_READ_LOG_ODDS)
    is_mirrored, numbers = candidates["orientation"] >= ROTATION_COUNT, candidates["painted_number"]
    shows_rotation = np.array([not set(str(number)) <= _ROTATABLE_DIGITS for number in range(NUMBER_CLASS_COUNT)])[
        numbers
    ]
    rotations = (candidates["orientation"] + ROTATION_COUNT // 2 * is_reversed) % ROTATION_COUNT
    rotation_prior, backing_probability = np.array(config.rotation_prior), config.backing_prior
    rotation_probabilities, mirror_probabilities = rotation_prior, np.full(NUMBER_CLASS_COUNT, config.mirrored_prior)
    frequencies = np.full(NUMBER_CLASS_COUNT, 1 / NUMBER_CLASS_COUNT)
    for _ in range(config.em_iterations):
        flip_probabilities = np.select(
            [is_reversed, is_walking],
            [backing_probability, config.min_rotation_probability],
            config.heading_error_probability,
        )
        flipped = flip_probabilities * rotation_probabilities[(rotations + ROTATION_COUNT // 2) % ROTATION_COUNT]
        rotation_likelihoods = (1 - flip_probabilities) * rotation_probabilities[rotations] + flipped
        mirror_likelihoods = np.where(is_mirrored, mirror_probabilities[numbers], 1 - mirror_probabilities[numbers])
        likelihoods = ratios * rotation_likelihoods * mirror_likelihoods
        joint = likelihoods * frequencies[numbers]
        responsibilities = joint / (np.bincount(read_indexes, joint) + 1)[read_indexes] * read_weights[read_indexes]

        forward_weights = responsibilities * shows_rotation * ~is_reversed
        reversed_weights = responsibilities * shows_rotation * is_reversed
        backing_count = (
            reversed_weights @ (flipped / rotation_likelihoods) + config.backing_prior * config.backing_prior_reads
        )
        backing_probability = backing_count / (reversed_weights.sum() + config.backing_prior_reads)
        rotation_probabilities = (
            np.bincount(rotations, forward_weights, ROTATION_COUNT)
            + config.min_rotation_probability * forward_weights.sum()
            + rotation_prior
        )
        rotation_probabilities /= rotation_probabilities.sum()
        counts = np.bincount(numbers, responsibilities, NUMBER_CLASS_COUNT)
        mirrored_counts = (
            np.bincount(numbers, responsibilities * is_mirrored, NUMBER_CLASS_COUNT)
            + config.mirrored_prior * config.mirrored_prior_reads
        )
        mirror_probabilities = np.clip(
            mirrored_counts / (counts + config.mirrored_prior_reads), config.mirrored_prior, 1 - config.mirrored_prior
        )
        frequencies = (counts + 1 / NUMBER_CLASS_COUNT) / (counts.sum() + 1)
    return likelihoods, mirror_probabilities > 0.5
