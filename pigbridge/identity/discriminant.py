"""Appearance scores learnt from a day's own assignment: marks, body shape and size.

A tracklet is compared with the mean of its identity's other tracklets (leave-one-out), so it cannot support itself.
"""

import numpy as np
from scipy.linalg import eigh

from pigbridge.array_utils import Array
from pigbridge.identity.appearance import compute_appearance_llr
from pigbridge.identity.beam_search import CLUTTER_ID, AssignmentProblem
from pigbridge.identity.config import RefinementConfig


def compute_coarse_llr(problem: AssignmentProblem, assignment: Array, unary_scores: Array) -> Array:
    """Score each tracklet against each identity in the appearance space, whose features are stable as a pig moves.

    Args:
        problem: The T tracklets. A known pig's gallery entry counts as one, with overnight noise added.
        assignment: The current identity index of each.
        unary_scores: Shape (T, identities). Tracklets that these verify have more weight.

    Returns:
        Log-likelihood ratios, shape (T, identities).
    """
    config = problem.config.refinement
    features, within_variance, between_variance = problem.features, problem.within_variance, problem.between_variance
    weights = _compute_tracklet_weights(assignment, unary_scores, config)[:, None] / within_variance
    weights[: problem.known_count] = 1 / (within_variance[: problem.known_count] + config.overnight_variance)
    llr = np.zeros(unary_scores.shape)
    for identity in range(problem.identity_count):
        member_weights = weights * (assignment == identity)[:, None]
        mean, variance = _compute_leave_one_out_posterior(features, member_weights, between_variance)
        llr[:, identity] = compute_appearance_llr(
            features,
            within_variance,
            mean,
            variance + config.daily_drift_variance,
            between_variance,
            problem.config.appearance,
        )
    return llr


def compute_discriminant_llr(problem: AssignmentProblem, assignment: Array, unary_scores: Array) -> Array:
    """Score each tracklet against each identity by linear discriminant analysis, which uses even slight differences.

    Args:
        problem: The T tracklets.
        assignment: The current identity index of each, which serves as its class label.
        unary_scores: Shape (T, identities). Tracklets that these verify have more weight.

    Returns:
        Log-likelihood ratios, shape (T, identities). All are 0 if fewer than two identities have enough samples.
    """
    config = problem.config.refinement
    shared_fraction = config.discriminant_shared_noise_fraction
    noise_variance = shared_fraction + (1 - shared_fraction) / np.maximum(problem.whitened_sample_counts, 1e-6)
    weights = _compute_tracklet_weights(assignment, unary_scores, config) / noise_variance
    llr = np.zeros(unary_scores.shape)
    if len(np.unique(assignment[weights > 1])) < 2:
        return llr
    features, between_variance, weights = _fit_discriminants(problem, assignment, weights, noise_variance)
    degrees = config.discriminant_degrees_of_freedom
    background = _compute_t_log_density(features, noise_variance[:, None] + between_variance, degrees)
    for identity in range(problem.identity_count):
        member_weights = (weights * (assignment == identity))[:, None]
        mean, variance = _compute_leave_one_out_posterior(features, member_weights, between_variance)
        log_density = _compute_t_log_density(features - mean, noise_variance[:, None] + variance, degrees)
        llr[:, identity] = log_density - background
    training_count = np.count_nonzero(weights > 1)
    llr = llr.clip(-config.max_discriminant_llr, config.max_discriminant_llr)
    return llr * training_count / (training_count + config.discriminant_shrinkage_tracklets)


def _compute_tracklet_weights(assignment: Array, unary_scores: Array, config: RefinementConfig) -> Array:
    is_verified = unary_scores[np.arange(len(assignment)), assignment] >= config.min_verified_log_odds
    return np.where(is_verified, config.verified_weight, 1) * (assignment != CLUTTER_ID)


def _compute_leave_one_out_posterior(features: Array, weights: Array, between_variance: Array) -> tuple[Array, Array]:
    """Return, for each tracklet, the posterior mean and variance given all other tracklets."""
    precision = 1 / between_variance + weights.sum(axis=0) - weights
    return ((weights * features).sum(axis=0) - weights * features) / precision, 1 / precision


def _fit_discriminants(
    problem: AssignmentProblem, assignment: Array, initial_weights: Array, noise_variance: Array
) -> tuple[Array, Array, Array]:
    """Return the tracklets' discriminant coordinates, their between-identity variance, and outlier-robust weights."""
    config, features, weights = problem.config.refinement, problem.whitened_features, initial_weights
    feature_count, membership = features.shape[1], assignment == np.arange(problem.identity_count)[:, None]
    prior_count, degrees = config.discriminant_prior_tracklets, config.discriminant_degrees_of_freedom
    for _ in range(2):
        class_weights = membership @ weights
        class_means = (membership * weights) @ features / (class_weights[:, None] + 1e-9)
        residuals, effective_counts = (
            features - class_means[assignment],
            weights * noise_variance * (noise_variance < 10),
        )
        residual_degrees = max(effective_counts.sum() - (class_weights > 0).sum(), 0)
        within_scatter = (residuals.T * weights) @ residuals + prior_count * np.eye(feature_count)
        within_covariance = within_scatter / (residual_degrees + prior_count)
        squared_distances = (residuals @ np.linalg.inv(within_covariance) * residuals).sum(axis=1) / noise_variance
        weights = initial_weights * np.minimum((feature_count + degrees) / (squared_distances + degrees), 1)
    is_present, mean = class_weights > 0.5, np.average(features, axis=0, weights=weights)
    class_count = is_present.sum()
    between_scatter = (class_means[is_present] - mean).T @ (class_means[is_present] - mean)
    variance_ratios, axes = eigh(between_scatter / max(class_count - 1, 1), within_covariance)
    kept = slice(-max(min(feature_count, class_count - 1), 1), None)
    chance_variance = np.mean(1 / class_weights[is_present]) * max(feature_count / class_count, 1)
    return (features - mean) @ axes[:, kept], np.maximum(variance_ratios[kept] - chance_variance, 1e-3), weights


def _compute_t_log_density(offsets: Array, variances: Array, degrees: float) -> Array:
    """Compute the log density of a multivariate Student's t distribution, up to a constant."""
    kernel = (degrees + offsets.shape[1]) * np.log1p((offsets**2 / variances).sum(axis=1) / degrees)
    return -0.5 * (kernel + np.log(variances).sum(axis=1))
