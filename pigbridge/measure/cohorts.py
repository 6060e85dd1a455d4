"""Application of the growth model to each cohort, and estimation of its size distribution without identities.

A *cohort* is the same group of pigs over consecutive days of one size series.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.measure.growth_model import CohortMeasurements, fit_growth_model
from pigbridge.measure.size_estimation import PRIOR_BETWEEN_PIG_SD
from pigbridge.measure.size_normalization import NormalizedDay

_FULLY_IDENTIFIED_CONFIDENCE = 0.85
"""If every pig has this identity confidence, the pen's size distribution is that of its pig IDs."""
_ABSENCE_TIMEOUT_S = 6 * 3600.0
"""A pig that is not observed within this duration of video is excluded from the pen's mean."""
_MAX_MINUTE_ERROR = 0.035
"""Upper bound on the error shared by all pigs within one minute, from lighting and from their activity."""
_DAY_ERROR = 0.005
"""Error shared by all pigs over a whole day."""
_COUNT_CHANGE_JUMP_FACTOR = 2.0
"""Prior jump of the pen's mean, in between-pig standard deviations times the fraction of pigs that arrived or left."""
_SEGMENT_JUMP_SD = 0.05
"""Prior jump of the pen's mean at a new growth segment."""
_SPREAD_SMOOTHING_SIGMA_DAYS = 2.5
"""Width of the kernel that averages the size distribution. Raising it hides a pen that is becoming uneven."""
_MIN_SPREAD_SAMPLE_SIZE = 1.5
_PRIOR_SPREAD_SAMPLE_SIZE = 3.0
_MIN_BETWEEN_PIG_SD = 0.05


@dataclass(frozen=True)
class SmoothedDay:
    """The growth model's estimate for each pig that was in the pen on one day, whether or not it was measured."""

    normalized: NormalizedDay
    cohort_id: int
    """Index of the cohort's first day."""
    pig_ids: list[int]
    """Ascending. `features`, `errors` and `drift_times` hold this day's values of `GrowthFit` in the same order."""
    features: Array
    errors: Array
    drift_times: Array
    pen_error: float
    """Standard error of the pen's mean log size."""
    cumulative_growth: float
    """The pen's mean log size without its jumps, up to a constant."""
    between_pig_sd: float
    """Standard deviation of log size between pen mates, shrunk towards the prior."""
    ranked_size_offsets: Array | None
    """Each pig's log size less the mean, ascending and independent of identity. None if too few were measured."""
    is_fully_identified: bool
    """Whether `pig_ids` are exactly the pen's pigs, and each is confidently identified and has been measured."""


def smooth_series(series: list[NormalizedDay], all_days: list[DayMetrics]) -> list[SmoothedDay]:
    """Split a size series into cohorts, and fit the growth model to each.

    Args:
        series: Days with comparable sizes.
        all_days: All days of the output directory, which `NormalizedDay.day_index` indexes.

    Returns:
        One estimate for each day of `series`.
    """
    cohort_ids: list[int] = []
    for previous, current in zip([None, *series], series, strict=False):
        is_same_cohort = (
            previous
            and previous.day.date
            and previous.day.batch_number == current.day.batch_number
            and not current.day.is_batch_uncertain
        )
        cohort_ids.append(cohort_ids[-1] if is_same_cohort else current.day_index)
    cohorts = groupby(zip(cohort_ids, series, strict=True), key=lambda pair: pair[0])
    return [
        smoothed for _, pairs in cohorts for smoothed in _smooth_cohort([current for _, current in pairs], all_days)
    ]


def _smooth_cohort(cohort: list[NormalizedDay], all_days: list[DayMetrics]) -> list[SmoothedDay]:
    pig_ids = np.unique([pig.pig_id for normalized in cohort for pig in normalized.day.remaining_pigs])
    shape = len(cohort), len(pig_ids)
    features = np.full((*shape, cohort[0].features.shape[1]), np.nan)
    errors, confidence = np.full((2, *shape), np.nan)
    error_factors = np.zeros((*shape, cohort[0].perspective_error_factors.shape[1]))
    for row, normalized in enumerate(cohort):
        columns = np.searchsorted(pig_ids, [pig.pig_id for pig in normalized.pigs])
        features[row, columns] = normalized.features
        errors[row, columns] = normalized.errors
        error_factors[row, columns] = normalized.perspective_error_factors
        columns = np.searchsorted(pig_ids, [pig.pig_id for pig in normalized.day.remaining_pigs])
        confidence[row, columns] = [pig.identity_confidence for pig in normalized.day.remaining_pigs]

    count_changes = _compute_count_changes([normalized.day for normalized in cohort])
    cumulative_video_s = np.cumsum([day.video_s for day in all_days])[[normalized.day_index for normalized in cohort]]
    in_pen = _infer_presence(np.isfinite(confidence), cumulative_video_s, count_changes)
    count_changes = np.maximum(count_changes, np.abs(np.diff(in_pen.sum(axis=1), prepend=in_pen[0].sum())))
    spreads = [normalized.day.size_spread for normalized in cohort]
    variances, sample_sizes = np.array(
        [(spread.variance, spread.effective_sample_size) if spread else (0, 0) for spread in spreads]
    ).T
    pooled_variance = (sample_sizes @ variances + _PRIOR_SPREAD_SAMPLE_SIZE * PRIOR_BETWEEN_PIG_SD**2) / (
        sample_sizes.sum() + _PRIOR_SPREAD_SAMPLE_SIZE
    )
    between_pig_sd = float(max(pooled_variance, _MIN_BETWEEN_PIG_SD**2) ** 0.5)
    is_new_segment = (
        np.diff([normalized.growth_segment for normalized in cohort], prepend=cohort[0].growth_segment) != 0
    )
    jump_sds = np.hypot(
        _COUNT_CHANGE_JUMP_FACTOR * between_pig_sd * count_changes / in_pen.sum(axis=1),
        _SEGMENT_JUMP_SD * is_new_segment,
    )
    day_numbers = np.array([normalized.day_number for normalized in cohort])
    fit = fit_growth_model(
        CohortMeasurements(
            day_numbers,
            features,
            errors,
            error_factors,
            confidence,
            in_pen,
            _compute_shared_error_covariance(cohort),
            jump_sds,
            between_pig_sd,
        )
    )

    # The size distribution is averaged over nearby days, but never across an arrival or a departure.
    cumulative_changes = _compute_count_changes([normalized.day for normalized in cohort]).cumsum()
    kernel = (
        np.exp(-0.5 * ((day_numbers[:, None] - day_numbers) / _SPREAD_SMOOTHING_SIGMA_DAYS) ** 2)
        * (cumulative_changes[:, None] == cumulative_changes)
        * sample_sizes
    )
    quantiles = np.array([spread.quantiles for spread in spreads if spread])
    is_identified = np.isfinite(errors).any(axis=0) & ~(confidence < _FULLY_IDENTIFIED_CONFIDENCE)
    smoothed_days = []
    for row, normalized in enumerate(cohort):
        is_present = in_pen[row]
        is_fully_identified = bool(is_identified[row, is_present].all()) and normalized.day.expected_head_count in (
            None,
            is_present.sum(),
        )
        ranked_offsets = None
        if kernel[row].sum() >= _MIN_SPREAD_SAMPLE_SIZE:
            weights = kernel[row] / kernel[row].sum()
            ranked_offsets = _compute_ranked_offsets(
                weights[sample_sizes > 0] @ quantiles,
                weights @ variances,
                _get_pig_count(normalized.day, int(is_present.sum())),
            )
        smoothed_days.append(
            SmoothedDay(
                normalized=normalized,
                cohort_id=cohort[0].day_index,
                pig_ids=pig_ids[is_present].tolist(),
                features=fit.features[row, is_present],
                errors=fit.errors[row, is_present],
                drift_times=fit.drift_times[row, is_present],
                pen_error=float(fit.pen_errors[row]),
                cumulative_growth=float(fit.cumulative_growth[row]),
                between_pig_sd=between_pig_sd,
                ranked_size_offsets=ranked_offsets,
                is_fully_identified=is_fully_identified,
            )
        )
    return smoothed_days


def _compute_count_changes(days: list[DayMetrics]) -> Array:
    """Return, for each day, the absolute change in the farm's recorded head count since the previous day."""
    counts = np.array([(day.expected_head_count or np.nan, day.head_count_change) for day in days], float)
    return np.nanmax(np.abs(np.diff(counts, axis=0, prepend=counts[:1])), axis=1)


def _infer_presence(is_observed: Array, cumulative_video_s: Array, count_changes: Array) -> Array:
    """Infer on which days each pig was in the pen.

    Returns:
        Mask of shape (days, pigs). It is True from a pig's first observed day to its last, and for
        `_ABSENCE_TIMEOUT_S` of video on either side unless the head count has changed.
    """
    first_days = is_observed.argmax(axis=0)
    last_days = len(is_observed) - 1 - is_observed[::-1].argmax(axis=0)
    nearest_days = np.clip(np.arange(len(is_observed))[:, None], first_days, last_days)
    cumulative_changes = count_changes.cumsum()
    return (np.abs(cumulative_video_s[:, None] - cumulative_video_s[nearest_days]) < _ABSENCE_TIMEOUT_S) & (
        cumulative_changes[:, None] == cumulative_changes[nearest_days]
    )


def _compute_shared_error_covariance(cohort: list[NormalizedDay]) -> Array:
    """Compute the covariance of the errors that all pigs of a day share.

    Returns:
        Shape (days, days). It includes the perspective error that arises when the pigs use different parts of the pen
        on different days.
    """
    mean_terms = np.array([normalized.terms.mean(axis=0) for normalized in cohort])
    error_factors = np.array(
        [
            normalized.perspective.compute_error_factors(centred_terms)
            for normalized, centred_terms in zip(cohort, mean_terms - mean_terms.mean(axis=0), strict=True)
        ]
    )
    minute_variances = [
        min(normalized.perspective.pass_sd, _MAX_MINUTE_ERROR) ** 2 / normalized.day.weighing_minutes
        for normalized in cohort
    ]
    return error_factors @ error_factors.T + np.diag(np.add(minute_variances, _DAY_ERROR**2))


def _get_pig_count(day: DayMetrics, id_count: int) -> int:
    """Return the farm's head count, or else an estimate from the video and the number of pig IDs present."""
    return day.expected_head_count or (id_count if day.is_partial_view else min(day.head_count, id_count) or id_count)


def _compute_ranked_offsets(quantiles: Array, variance: float, pig_count: int) -> Array:
    """Resample the measured distribution to `pig_count` values, rescaled to the noise-free `variance`."""
    source_probabilities, target_probabilities = (
        (np.arange(count) + 0.5) / count for count in (len(quantiles), pig_count)
    )
    offsets = np.interp(target_probabilities, source_probabilities, quantiles)
    offsets -= offsets.mean()
    return offsets * np.sqrt(max(variance, 0)) / offsets.std(ddof=1) if offsets.any() else offsets
