"""Offline refinement of the beam search's assignment, using each pig's appearance over the full day."""

import logging
from bisect import bisect
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from pigbridge.array_utils import Array
from pigbridge.identity.appearance import compute_appearance_llr, compute_initial_posterior, decay_posterior
from pigbridge.identity.association_scores import compute_association_scores, compute_birth_score
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, AssignmentProblem, compute_clutter_scores
from pigbridge.identity.belief_propagation import BeliefPropagation
from pigbridge.identity.discriminant import compute_coarse_llr, compute_discriminant_llr
from pigbridge.identity.evidence import CORRECTION_LOG_ODDS
from pigbridge.identity.swap_search import compute_total_score, refine_by_swaps
from pigbridge.identity.tracklets import FIRST, LAST

logger = logging.getLogger(__name__)

_SAME_TRACKLET_LOG_ODDS = 100.0
"""Fixes the identity of a known pig's last tracklet, and of its continuation."""
_SINKHORN_ITERATIONS = 30


def refine_assignment(problem: AssignmentProblem, assignment: Array) -> Array:
    """Improve an assignment by alternating appearance fitting, belief propagation and swap search.

    Args:
        problem: The tracklets to assign.
        assignment: The identity index of each tracklet after the known rows, as from `run_beam_search`.

    Returns:
        The refined assignment, of the same shape. No identity is added, unless the problem has labelled identities.
    """
    config = problem.config.refinement
    assignment, unary_scores = _prepend_known_pigs(problem, assignment)
    graph, duration_s = BeliefPropagation(problem, assignment), problem.tracklets["visible_duration_s"]
    for round_index in range(config.max_rounds):
        previous = assignment
        log_odds = _compute_log_odds(
            problem, assignment, unary_scores, config.coarse_llr_weight, config.discriminant_llr_weight
        )
        inertia = config.inertia_log_odds * (assignment[:, None] == np.arange(problem.identity_count))
        marginals = graph.compute_marginals(log_odds + inertia, assignment)
        refined = refine_by_swaps(problem, _decode_greedily(problem, marginals, log_odds, unary_scores), log_odds)
        if len(assignment) <= config.max_near_exact_tracklets:
            compute_score = partial(compute_total_score, problem, log_odds=log_odds)
            refined = max(refine_by_swaps(problem, assignment, log_odds), refined, key=compute_score)
        assignment = _match_trajectories_to_identities(problem, refined, unary_scores)
        changed_s = duration_s @ (assignment != previous)
        logger.debug("Refinement round %d reassigned %.1f s of %.1f s", round_index + 1, changed_s, duration_s.sum())
        if changed_s <= config.converged_fraction * duration_s.sum():
            break
    return assignment[problem.known_count :]


def compute_marginal_confidence(problem: AssignmentProblem, assignment: Array) -> Array:
    """Compute the marginal probability of each tracklet's identity, from appearance and nearby evidence.

    Args:
        problem: The tracklets that were assigned.
        assignment: The identity index of each tracklet after the known rows.

    Returns:
        A probability for each element of `assignment`, or 0 for clutter.
    """
    config = problem.config.refinement
    assignment, unary_scores = _prepend_known_pigs(problem, assignment)
    log_odds = _compute_log_odds(
        problem,
        assignment,
        unary_scores,
        config.confidence_coarse_llr_weight,
        config.confidence_discriminant_llr_weight,
    )
    marginals = BeliefPropagation(problem, assignment).compute_marginals(log_odds)
    return (marginals[np.arange(len(assignment)), assignment] * (assignment != CLUTTER_ID))[problem.known_count :]


def compute_reid_confidence(problem: AssignmentProblem, assignment: Array) -> Array:
    """Compute the probability that each known pig was re-identified correctly.

    Args:
        problem: The tracklets that were assigned.
        assignment: The identity index of each tracklet after the known rows.

    Returns:
        For each known pig, the probability that the trajectory assigned to it shows that pig and not another.
    """
    log_odds = _score_trajectory_identities(problem, np.concatenate([np.arange(problem.known_count), assignment]))
    probabilities = np.exp(log_odds - log_odds.max(axis=1, keepdims=True)) + 1e-12
    for _ in range(_SINKHORN_ITERATIONS):
        probabilities /= np.maximum(probabilities.sum(axis=0), 1)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return np.diag(probabilities)[: problem.known_count]


def _prepend_known_pigs(problem: AssignmentProblem, assignment: Array) -> tuple[Array, Array]:
    """Return the assignment and the unary scores of all rows, with each known row fixed to its identity."""
    known_rows = np.arange(problem.known_count)
    unary_scores = (
        np.zeros((len(problem.tracklets), problem.identity_count))
        if problem.unary_scores is None
        else problem.unary_scores.copy()
    )
    unary_scores[known_rows, known_rows] = _SAME_TRACKLET_LOG_ODDS
    return np.concatenate([known_rows, assignment]), unary_scores


def _compute_log_odds(
    problem: AssignmentProblem, assignment: Array, unary_scores: Array, coarse_weight: float, discriminant_weight: float
) -> Array:
    """Add the appearance scores to `unary_scores`. An identity that is unused and unlabelled gets -inf."""
    log_odds = (
        unary_scores
        + coarse_weight * compute_coarse_llr(problem, assignment, unary_scores)
        + discriminant_weight * compute_discriminant_llr(problem, assignment, unary_scores)
    )
    is_allowed = np.isin(np.arange(problem.identity_count), assignment) | problem.has_labeled_identities
    return np.where(is_allowed, log_odds, -np.inf)


def _decode_greedily(problem: AssignmentProblem, marginals: Array, log_odds: Array, unary_scores: Array) -> Array:
    """Give each tracklet its likeliest free identity, longest and most certain first. Modifies `marginals`."""
    start_s, end_s = problem.tracklets["time_s"].T
    exclusive_start_s, exclusive_end_s = np.minimum(start_s + MAX_OVERLAP_S, end_s).tolist(), end_s.tolist()
    intervals_by_identity: list[list[tuple[float, float, float]]] = [[] for _ in range(problem.identity_count)]
    marginals[:, :-1] = marginals[:, :-1] * np.isfinite(log_odds) + (unary_scores >= CORRECTION_LOG_ODDS)
    clutter_scores = compute_clutter_scores(problem.tracklets, problem.config.beam_search)
    marginals[clutter_scores < problem.config.refinement.min_clutter_log_odds, -1] = 0
    preferences, assignment = np.argsort(-marginals, axis=1, kind="stable"), np.full(len(marginals), CLUTTER_ID)
    best, second_best = np.log(np.take_along_axis(marginals, preferences[:, :2], axis=1) + 1e-30).T
    priority = (best - second_best) * np.sqrt(problem.tracklets["visible_duration_s"])
    priority[(unary_scores >= CORRECTION_LOG_ODDS).any(axis=1)] = np.inf
    for row in np.argsort(-priority, kind="stable").tolist():
        interval = start_s[row], exclusive_start_s[row], exclusive_end_s[row]
        for identity in preferences[row].tolist():
            if identity == problem.identity_count or log_odds[row, identity] == -np.inf:
                break
            intervals, index = intervals_by_identity[identity], bisect(intervals_by_identity[identity], interval)
            follows_previous = index == 0 or intervals[index - 1][2] < interval[1]
            if follows_previous and (index == len(intervals) or interval[2] < intervals[index][1]):
                intervals.insert(index, interval)
                assignment[row] = identity
                break
    return assignment


def _match_trajectories_to_identities(problem: AssignmentProblem, assignment: Array, unary_scores: Array) -> Array:
    """Permute complete trajectories among the identities by linear assignment. Ties keep the current identity."""
    log_odds = _score_trajectory_identities(problem, assignment) + 1e-3 * np.eye(problem.identity_count)
    rows = np.flatnonzero(assignment != CLUTTER_ID)
    np.add.at(log_odds, assignment[rows], unary_scores[rows])
    permuted = np.append(linear_sum_assignment(-log_odds)[1], CLUTTER_ID)[assignment]
    permuted[: problem.known_count] = assignment[: problem.known_count]
    return permuted


def _score_trajectory_identities(problem: AssignmentProblem, assignment: Array) -> Array:
    """Return the log odds that identity i's trajectory belongs to identity j, from its appearance and its start."""
    log_odds = np.zeros((problem.identity_count, problem.identity_count))
    tracklets, known_count = problem.tracklets, problem.known_count
    for identity in np.unique(assignment[known_count:][assignment[known_count:] != CLUTTER_ID]).tolist():
        rows = known_count + np.flatnonzero(assignment[known_count:] == identity)
        precision = (1 / problem.within_variance[rows]).sum(axis=0)
        mean_features = (problem.features[rows] / problem.within_variance[rows]).sum(axis=0) / precision
        first_tracklet = tracklets[rows[0]]
        log_odds[identity, known_count:] = compute_birth_score(
            first_tracklet["clock_s"][FIRST], problem.config.association
        )
        log_odds[identity, max(known_count, problem.expected_count) :] += problem.surplus_log_odds
        if known_count:
            log_odds[identity, :known_count] = compute_association_scores(
                tracklets[:known_count],
                first_tracklet,
                problem.floor_area,
                problem.is_partial_view,
                problem.config.association,
            )
            log_odds[identity, :known_count] += _compute_known_pig_llr(
                problem, mean_features, 1 / precision, first_tracklet["time_s"][FIRST]
            )
            is_continued = tracklets["tracklet_id"][:known_count] == first_tracklet["tracklet_id"]
            log_odds[identity, :known_count] += _SAME_TRACKLET_LOG_ODDS * is_continued
    return log_odds


def _compute_known_pig_llr(problem: AssignmentProblem, features: Array, within_variance: Array, time_s: float) -> Array:
    """Compare `features`, first observed at `time_s`, with the appearance of each known pig."""
    config, known_rows, between_variance = (
        problem.config.refinement,
        slice(problem.known_count),
        problem.between_variance,
    )
    age_s = time_s - problem.tracklets["time_s"][known_rows, LAST]
    mean, variance = compute_initial_posterior(
        problem.features[known_rows], problem.within_variance[known_rows], between_variance
    )
    mean, variance = decay_posterior(mean, variance, between_variance, age_s, problem.config.appearance)
    overnight_variance = config.overnight_variance * np.clip(age_s / config.overnight_gap_s, 0, 1)[:, None]
    return compute_appearance_llr(
        features, within_variance + overnight_variance, mean, variance, between_variance, problem.config.appearance
    )
