"""The growth model: the pen's mean size follows a smooth curve, and each pig's offset from it drifts slowly.

Both are Gaussian processes over days, in log size. Each day is estimated from all days, earlier and later. The first
feature is the log size, and the other features are smoothed with the same weights.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import median_filter

from pigbridge.array_utils import Array

PRIOR_DAILY_GROWTH = 0.015
"""Prior mean of the daily increase in log size."""
_PRIOR_DAILY_GROWTH_SD = 0.02
_RATE_PROCESS_SD = 0.002
"""Daily random-walk step of the pen's growth rate. Raising it tracks noise as well as real growth setbacks."""
_LEVEL_PROCESS_SD = 0.004
"""Daily random-walk step of the pen's log size, with the same trade-off."""
_PROCESS_NOISE_SCALES = (1, 4, 16)
"""Candidate multipliers of both steps, selected by marginal likelihood."""
_NOISE_SCALE_PENALTY = 3.0
"""Log likelihood that each larger multiplier must gain over the previous one."""
_OFFSET_DRIFT_VARIANCE = 0.008
"""Variance that a pig's offset gains per unit increase of the pen's log size, as measured on feeder station scales."""
_DAILY_GROWTH_RANGE = (0.01, 0.05)
_UNMIXED_CONFIDENCE = 0.93
"""From this identity confidence, a pig ID is treated as a single animal."""
_MIN_DAY_CORRELATION = 0.05
"""Lower bound on the factor by which low identity confidence reduces the correlation between days."""
_OUTLIER_Z_SCORE = 3.0
"""A day that is more standard errors than this from the pig's rolling median is downweighted."""
_OUTLIER_WINDOW_DAYS = 5
_ANOMALY_Z_SCORE = 4.0
"""A change in the pen's mean of more standard errors than this is not growth."""
_DIFFUSE_PRIOR_SD = 3.0


@dataclass(frozen=True)
class CohortMeasurements:
    """The daily measurements of one cohort, with NaN where a pig has no size."""

    day_numbers: Array
    """Shape (days,), ascending."""
    features: Array
    """Shape (days, pigs, features)."""
    errors: Array
    """Standard error of the log size, shape (days, pigs)."""
    perspective_error_factors: Array
    """Shape (days, pigs, terms). This error repeats each day for a pig that keeps to the same part of the pen."""
    identity_confidence: Array
    """Shape (days, pigs)."""
    in_pen: Array
    """Whether each pig was in the pen, shape (days, pigs)."""
    shared_error_covariance: Array
    """Covariance of the errors that all pigs of a day share, shape (days, days)."""
    jump_sds: Array
    """Prior standard deviation of a jump in the pen's mean since the previous day, as at a sale, shape (days,)."""
    between_pig_sd: float
    """Standard deviation of log size between pen mates."""


@dataclass(frozen=True)
class GrowthFit:
    """The posterior of the growth model."""

    features: Array
    """Smoothed features, shape (days, pigs, features)."""
    errors: Array
    """Standard error of each pig's offset from the pen's mean, shape (days, pigs)."""
    pen_errors: Array
    """Standard error of the pen's mean, shape (days,)."""
    cumulative_growth: Array
    """The pen's mean log size without its jumps, up to a constant, shape (days,)."""
    drift_times: Array
    """Shape (days, pigs). A pig's offsets on two days have the correlation exp(-|difference of drift times|)."""


@dataclass(frozen=True)
class _OffsetPosterior:
    """The posterior of one pig's offset, conditional on the level of each day."""

    present_days: Array
    """Indices of the days on which the pig was in the pen."""
    measured_days: Array
    """Indices of the days on which it has a size."""
    precision: Array
    """Precision matrix of its residuals: the measured sizes less the levels."""
    gain: Array
    """Maps those residuals to its offset on each of `present_days`."""
    covariance: Array


def fit_growth_model(measurements: CohortMeasurements) -> GrowthFit:
    """Estimate the pen's daily mean whichever pigs were measured, smooth it, and add each pig's smoothed offset."""
    feature_means = np.nanmean(measurements.features, axis=(0, 1))
    features = measurements.features - feature_means
    day_count = len(measurements.day_numbers)
    drift_times = _compute_drift_times(measurements)
    errors = _inflate_outlier_errors(features[..., 0], measurements.errors)
    posteriors = [
        _compute_offset_posterior(measurements, pig_index, drift_times[:, pig_index], errors[:, pig_index])
        for pig_index in range(features.shape[1])
    ]

    # Generalised least squares for the level of each day.
    level_precision = np.eye(day_count) / _DIFFUSE_PRIOR_SD**2
    information_vector = np.zeros((day_count, features.shape[2]))
    for pig_index, posterior in enumerate(posteriors):
        level_precision[np.ix_(posterior.measured_days, posterior.measured_days)] += posterior.precision
        information_vector[posterior.measured_days] += (
            posterior.precision @ features[posterior.measured_days, pig_index]
        )
    level_covariance = _invert_matrix(level_precision)
    levels = level_covariance @ information_vector

    # The pen's mean is the level plus the mean offset of the pigs that are present.
    pig_weights = measurements.in_pen / measurements.in_pen.sum(axis=1, keepdims=True)
    offsets = np.zeros(features.shape)
    variances = np.full(pig_weights.shape, measurements.between_pig_sd**2)
    level_jacobian = np.eye(day_count)
    offset_covariance = np.zeros((day_count, day_count))
    for pig_index, posterior in enumerate(posteriors):
        offsets[posterior.present_days, pig_index] = posterior.gain @ (
            features[posterior.measured_days, pig_index] - levels[posterior.measured_days]
        )
        error_factors = posterior.gain @ measurements.perspective_error_factors[posterior.measured_days, pig_index]
        variances[posterior.present_days, pig_index] = np.diag(posterior.covariance) + (error_factors**2).sum(axis=1)
        weights = pig_weights[posterior.present_days, pig_index]
        level_jacobian[np.ix_(posterior.present_days, posterior.measured_days)] -= weights[:, None] * posterior.gain
        offset_covariance[np.ix_(posterior.present_days, posterior.present_days)] += (
            np.outer(weights, weights) * posterior.covariance
        )
    mean_offsets = np.einsum("dp,dpf->df", pig_weights, offsets)
    noise_covariance = (
        level_jacobian @ level_covariance @ level_jacobian.T + offset_covariance + measurements.shared_error_covariance
    )
    pen_means, pen_errors, cumulative_growth = _smooth_pen_means(
        measurements.day_numbers, levels + mean_offsets, noise_covariance, measurements.jump_sds
    )
    return GrowthFit(
        feature_means + offsets + (pen_means - mean_offsets)[:, None],
        np.sqrt(variances),
        pen_errors,
        cumulative_growth,
        drift_times,
    )


def _compute_drift_times(measurements: CohortMeasurements) -> Array:
    """Compute the time axis of each pig's offset process.

    Offsets drift in proportion to the pen's growth rate. A day on which a pig ID may mix several animals advances the
    drift time further, which reduces its correlation with other days.

    Returns:
        Shape (days, pigs).
    """
    elapsed_days = measurements.day_numbers - measurements.day_numbers[0]
    daily_growth = (
        np.polyfit(elapsed_days, np.nanmean(measurements.features[..., 0], axis=1), 1)[0]
        if elapsed_days[-1]
        else PRIOR_DAILY_GROWTH
    )
    drift_rate = (
        _OFFSET_DRIFT_VARIANCE * np.clip(daily_growth, *_DAILY_GROWTH_RANGE) / (2 * measurements.between_pig_sd**2)
    )
    mixing_penalties = -np.log(
        np.clip(np.nan_to_num(measurements.identity_confidence, nan=1) / _UNMIXED_CONFIDENCE, _MIN_DAY_CORRELATION, 1)
    )
    return drift_rate * elapsed_days[:, None] + mixing_penalties.cumsum(axis=0)


def _inflate_outlier_errors(log_sizes: Array, errors: Array) -> Array:
    """Return `errors`, increased on days when a pig's offset is far from its rolling median."""
    offsets = pd.DataFrame(log_sizes - np.nanmedian(log_sizes, axis=1, keepdims=True))
    rolling_medians = offsets.rolling(_OUTLIER_WINDOW_DAYS, min_periods=3, center=True).median()
    inflation = (offsets - rolling_medians).abs().to_numpy() / errors / _OUTLIER_Z_SCORE
    return errors * np.fmax(inflation, 1)


def _compute_offset_posterior(
    measurements: CohortMeasurements, pig_index: int, drift_times: Array, errors: Array
) -> _OffsetPosterior:
    present_days = np.flatnonzero(measurements.in_pen[:, pig_index])
    has_size = np.isfinite(errors[present_days])
    prior_covariance = measurements.between_pig_sd**2 * np.exp(
        -np.abs(drift_times[present_days, None] - drift_times[present_days])
    )
    precision = _invert_matrix(prior_covariance[has_size][:, has_size] + np.diag(errors[present_days[has_size]] ** 2))
    gain = prior_covariance[:, has_size] @ precision
    return _OffsetPosterior(
        present_days, present_days[has_size], precision, gain, prior_covariance - gain @ prior_covariance[has_size]
    )


def _smooth_pen_means(
    days: Array, means: Array, noise_covariance: Array, jump_sds: Array
) -> tuple[Array, Array, Array]:
    """Return the smoothed daily means, their standard errors, and the smoothed log size without its jumps."""
    days = (days - days[0]).astype(float)
    outliers, level_shifts = _detect_anomalies(days, means[:, 0], np.diag(noise_covariance))
    noise_covariance = noise_covariance + np.diag(outliers**2)
    jump_sds = np.hypot(jump_sds, level_shifts)
    earlier, later = np.minimum.outer(days, days), np.maximum.outer(days, days)
    jump_covariance = np.minimum.outer((jump_sds**2).cumsum(), (jump_sds**2).cumsum())
    process_covariance = _RATE_PROCESS_SD**2 * earlier**2 * (later / 2 - earlier / 6) + _LEVEL_PROCESS_SD**2 * earlier
    prior_means = np.zeros(means.shape)
    prior_means[:, 0] = PRIOR_DAILY_GROWTH * (days - days.mean())

    candidates = []
    for scale_index, noise_scale in enumerate(_PROCESS_NOISE_SCALES):
        kernel = (
            _DIFFUSE_PRIOR_SD**2
            + _PRIOR_DAILY_GROWTH_SD**2 * np.outer(days, days)
            + noise_scale**2 * process_covariance
        )
        cholesky = cho_factor(kernel + jump_covariance + noise_covariance)
        dual_weights = cho_solve(cholesky, means - prior_means)
        negative_log_likelihood = (means - prior_means)[:, 0] @ dual_weights[:, 0] / 2 + np.log(
            np.diag(cholesky[0])
        ).sum()
        candidates.append(
            (negative_log_likelihood + scale_index * _NOISE_SCALE_PENALTY, kernel, cholesky, dual_weights)
        )
    _, kernel, cholesky, dual_weights = min(candidates, key=lambda candidate: candidate[0])
    variances = np.diag(noise_covariance - noise_covariance @ cho_solve(cholesky, noise_covariance))
    return (
        means - noise_covariance @ dual_weights,
        np.sqrt(np.maximum(variances, 0)),
        prior_means[:, 0] + kernel @ dual_weights[:, 0],
    )


def _detect_anomalies(days: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Detect changes in the pen's mean that growth cannot explain, so a wrong calibration affects only its own days.

    Returns:
        The size of the single-day outlier and of the persistent level shift on each day, or 0 where there is none.
    """
    gap_days = np.diff(days, prepend=0)
    daily_growth = np.clip(np.median(np.diff(means) / gap_days[1:]), 0, _DAILY_GROWTH_RANGE[1]) if len(days) > 1 else 0
    detrended = means - daily_growth * days
    filtered = median_filter(detrended, 3, mode="nearest")
    outliers = detrended - filtered
    level_shifts = np.diff(filtered, prepend=filtered[0])
    change_sds = np.sqrt(variances + np.roll(variances, 1) + (_PRIOR_DAILY_GROWTH_SD / 2 * gap_days) ** 2)
    return (
        outliers * (np.abs(outliers) > _ANOMALY_Z_SCORE * change_sds),
        level_shifts * (np.abs(level_shifts) > _ANOMALY_Z_SCORE * change_sds),
    )


def _invert_matrix(matrix: Array) -> Array:
    """Invert a positive definite matrix, which may be empty."""
    return cho_solve(cho_factor(matrix), np.eye(len(matrix))) if len(matrix) else matrix
