"""Daily weights of each pig and of the pen, from the growth model's sizes and the farm's scale weights."""

import logging
from dataclasses import dataclass, field
from itertools import combinations
from statistics import median
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.diagnostics import Diagnostic
from pigbridge.measure.cohorts import SmoothedDay, smooth_series
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics
from pigbridge.measure.growth_model import PRIOR_DAILY_GROWTH
from pigbridge.measure.scale_matching import (
    PigLabels,
    ScaleMatch,
    check_unused_weights,
    compute_sampling_error,
    fit_batch_curves,
    match_scale_weight,
)
from pigbridge.measure.size_normalization import build_size_series
from pigbridge.measure.weight_curve import Z90, WeightCurve
from pigbridge.pen.weigh_sheet import ScaleWeight, deduplicate_weights

logger = logging.getLogger(__name__)

_UNMIXED_CONFIDENCE = 0.9
"""Below this identity confidence, a pig ID may mix several animals, and its weight interval is widened."""
_MAX_PERSPECTIVE_ERROR = 0.1
"""If the size perspective has a larger standard error at a pig's positions, its single-day measurements are NaN."""
_SCALE_ERROR = 0.012
"""Relative error of one pig's scale weight, mostly from gut fill."""
_GAIN_WINDOW_DAYS = 7
_MIN_GAIN_DAYS = 3


class PigWeight(NamedTuple):
    """One pig's weight estimate for one day. An unknown value is NaN."""

    vs_pen_pct: float = np.nan
    """Difference from the pen's mean weight, which needs no scale weight."""
    kg: float = np.nan
    """Smoothed weight. `low_kg` and `high_kg` bound its 90% interval."""
    low_kg: float = np.nan
    high_kg: float = np.nan
    measured_kg: float = np.nan
    """Weight from that day's views only."""
    log_size: float = np.nan
    """Log size from that day's views only. Comparable within one `growth_segment`, with or without a weight curve."""
    length_m: float = np.nan
    width_m: float = np.nan
    vs_pen_margin_pct: float = np.nan
    """Half-width of the 90% interval of `vs_pen_pct`."""
    growth_segment: int = 0
    gain_kg_day: float = np.nan


class PenWeight(NamedTuple):
    """The pen's weight statistics for one day. An unknown value is NaN."""

    mean_kg: float = np.nan
    """Mean weight. `low_kg` and `high_kg` bound its 90% interval."""
    low_kg: float = np.nan
    high_kg: float = np.nan
    sd_kg: float = np.nan
    ranked_kg: tuple[float, ...] = ()
    """Weights of all the pen's pigs in ascending order, independent of identity."""
    cumulative_growth: float = np.nan
    """Log mean weight without the jumps at sales. Only differences within one `cohort_id` are meaningful."""
    cumulative_growth_error: float = np.nan
    cohort_id: int = -1
    growth_segment: int = 0
    gain_kg_day: float = np.nan


@dataclass
class WeightEstimates:
    """The weight estimates for a list of days."""

    by_day: list[dict[int, PigWeight]] = field(default_factory=list)
    """For each day, the weights by pig ID. A pig without a size on that day is absent."""
    pen: list[PenWeight] = field(default_factory=list)
    """One entry per day."""
    curve: WeightCurve | None = None
    """The most recent batch's curve."""
    fit_points: list[tuple[float, float, bool]] = field(default_factory=list)
    """For each weighing used: the scale weight, the predicted weight, and whether it is a pen mean."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """On the scale weights, and the saved curve, that were not used."""


def estimate_weights(
    days: list[DayMetrics], scale_weights: list[ScaleWeight], labels: PigLabels, saved_curve: WeightCurve | None
) -> WeightEstimates:
    """Estimate the weights of all pigs on all days.

    The days of one size series and batch share a weight curve. A batch's weighings do not alter the curve of an earlier
    batch that has weighings of its own.

    Args:
        days: All days, in order.
        scale_weights: The farm's weights of single pigs and pen means.
        labels: Names and ear tags by pig ID, by which `scale_weights` may refer to pigs.
        saved_curve: A prior curve. One in pixels applies only to the first size series.

    Returns:
        One entry per day. Without a scale weight or a saved curve, all values in kilograms are NaN.
    """
    estimates = WeightEstimates([{} for _ in days], [PenWeight()] * len(days))
    all_series = [smooth_series(series, days) for series in build_size_series(days)]
    smoothed_days = sorted(
        (smoothed for series in all_series for smoothed in series), key=lambda smoothed: smoothed.normalized.day_index
    )
    all_matches = {weight: match_scale_weight(weight, smoothed_days, labels) for weight in scale_weights}
    pig_ids = {weight: match.pig_id for weight, match in all_matches.items() if match and match.pig_id}
    scale_weights, estimates.diagnostics = deduplicate_weights(scale_weights, pig_ids)
    matches = [all_matches[weight] for weight in scale_weights]
    for series in all_series:
        unit = series[0].normalized.day.unit
        day_indices = {smoothed.normalized.day_index for smoothed in series}
        slope = series[0].normalized.day.prior_slope
        use_saved_curve = saved_curve and saved_curve.unit == unit and (unit == "m" or series[0] is smoothed_days[0])
        logger.debug("Size series of %d days in %s: saved curve used: %s", len(series), unit, bool(use_saved_curve))
        matches_by_batch: dict[int, list[ScaleMatch]] = {
            smoothed.normalized.day.batch_number: [] for smoothed in series
        }
        for match in (match for match in matches if match and match.smoothed.normalized.day_index in day_indices):
            matches_by_batch[match.smoothed.normalized.day.batch_number].append(match)
        accepted_matches, curves, outlier_diagnostics = fit_batch_curves(
            matches_by_batch, unit, slope, saved_curve if use_saved_curve else None
        )
        estimates.diagnostics += outlier_diagnostics
        residual_model = _PigResidualModel(accepted_matches, curves)
        for smoothed in series:
            day_index = smoothed.normalized.day_index
            curve = curves.get(smoothed.normalized.day.batch_number)
            estimates.by_day[day_index], estimates.pen[day_index] = _estimate_day_weights(
                smoothed, curve, slope, residual_model
            )
        if curves:
            estimates.curve = curves[series[-1].normalized.day.batch_number]
            estimates.fit_points = [
                (match.comparison.weighing.weight_kg, _predict_match(match, curves)[0], match.pig_id is None)
                for match in accepted_matches
            ]
    if smoothed_days:
        unmatched_weights = [
            scale_weight for scale_weight, match in zip(scale_weights, matches, strict=True) if not match
        ]
        estimates.diagnostics += check_unused_weights(unmatched_weights, days, labels, saved_curve)
        _add_daily_gains(days, estimates)
    return estimates


class _PigResidualModel:
    """A Gaussian process over each weighed pig's residual from the weight curve.

    A pig that was heavier on the scale than predicted keeps that residual for as long as its identity is reliable.
    """

    def __init__(self, matches: list[ScaleMatch], curves: dict[int, WeightCurve]) -> None:
        samples_by_pig: dict[tuple[int, int], list[tuple[float, ...]]] = {}
        for match in matches:
            if match.pig_id is None:
                continue
            pig_index = match.smoothed.pig_ids.index(match.pig_id)
            predicted_kg, error = _predict_match(match, curves)
            residual = np.log(match.comparison.weighing.weight_kg / predicted_kg)
            noise_sd = np.hypot(_SCALE_ERROR, 0.5 * PRIOR_DAILY_GROWTH * match.days_apart)
            key = match.smoothed.cohort_id, match.pig_id
            samples_by_pig.setdefault(key, []).append(
                (match.smoothed.drift_times[pig_index], residual, error, noise_sd)
            )
        self._processes = {}
        for key, samples in samples_by_pig.items():
            drift_times, residuals, errors, noise_sds = np.array(samples).T
            variance = errors.min() ** 2
            covariance = _compute_correlation(drift_times[:, None], drift_times) * variance + np.diag(noise_sds**2)
            self._processes[key] = drift_times, residuals, variance, np.linalg.inv(covariance)

    def compute_factors(self, smoothed: SmoothedDay, errors: Array) -> tuple[Array, Array]:
        """Return, for each pig, the factors by which to multiply the curve's predicted weight and its error."""
        expected_residuals, explained_fractions = np.zeros((2, len(smoothed.pig_ids)))
        for pig_index, pig_id in enumerate(smoothed.pig_ids if self._processes else ()):
            if process := self._processes.get((smoothed.cohort_id, pig_id)):
                drift_times, residuals, variance, precision = process
                covariance = _compute_correlation(smoothed.drift_times[pig_index], drift_times) * variance
                expected_residuals[pig_index] = covariance @ precision @ residuals
                explained_fractions[pig_index] = (
                    covariance @ precision @ covariance / max(variance, errors[pig_index] ** 2)
                )
        return np.exp(expected_residuals), np.sqrt(1 - explained_fractions)


def _compute_correlation(drift_times: Array, other_drift_times: Array) -> Array:
    return np.exp(-np.abs(drift_times - other_drift_times))


def _predict_match(match: ScaleMatch, curves: dict[int, WeightCurve]) -> tuple[float, float]:
    """Return the curve's prediction for a matched scale weight, and its relative error."""
    weighing = match.comparison.weighing
    weights_kg, errors = curves[match.smoothed.normalized.day.batch_number].predict_weights(
        weighing.features, weighing.error
    )
    return float(weights_kg.mean()), float(errors.mean())


def _estimate_day_weights(
    smoothed: SmoothedDay, curve: WeightCurve | None, slope: float, residual_model: _PigResidualModel
) -> tuple[dict[int, PigWeight], PenWeight]:
    """Return the weights of the pigs that have a size on this day, by pig ID, and the pen's statistics."""
    normalized = smoothed.normalized
    measured_indices = np.searchsorted(smoothed.pig_ids, [pig.pig_id for pig in normalized.pigs])

    # Without a curve, the weights are in arbitrary units, and `kg_per_unit` turns every kilogram value into NaN.
    smoothed_weights = np.exp(slope * smoothed.features[:, 0])
    measured_weights = np.exp(slope * normalized.features[:, 0])
    errors = np.full(len(smoothed_weights), np.nan)
    kg_per_unit = np.nan
    pen_weight = PenWeight()
    if curve:
        shared_error = np.hypot(smoothed.pen_error, normalized.model_change_error)
        smoothed_weights, errors = curve.predict_weights(smoothed.features, np.hypot(smoothed.errors, shared_error))
        weight_factors, error_factors = residual_model.compute_factors(smoothed, errors)
        smoothed_weights = smoothed_weights * weight_factors
        errors = errors * error_factors
        measured_weights = curve.predict_weights(normalized.features)[0]
        kg_per_unit = 1.0
        pen_weight = _estimate_pen_weight(smoothed, curve, smoothed_weights, error_factors)

    mixed_fractions = np.maximum(
        _UNMIXED_CONFIDENCE - np.array([pig.identity_confidence for pig in normalized.pigs]), 0
    )
    weights_kg = kg_per_unit * smoothed_weights[measured_indices]
    interval_factors = np.exp(Z90 * np.hypot(errors[measured_indices], mixed_fractions * smoothed.between_pig_sd))
    has_pen_mates = len(measured_indices) > 1 or smoothed.ranked_size_offsets is not None
    vs_pen_pct = (
        100 * (smoothed_weights[measured_indices] / smoothed_weights.mean() - 1)
        if has_pen_mates
        else np.full(1, np.nan)
    )
    one_if_reliable = np.where(
        np.linalg.norm(normalized.perspective_error_factors, axis=1) <= _MAX_PERSPECTIVE_ERROR, 1, np.nan
    )
    dimensions_m = (
        np.array([(pig.size.length_m, pig.size.width_m) for pig in normalized.pigs if pig.size]).T
        / normalized.magnifications
    )
    single_day_columns = [
        kg_per_unit * measured_weights * one_if_reliable,
        np.log(measured_weights),
        *dimensions_m * one_if_reliable,
    ]
    vs_pen_margin_pct = (
        Z90
        * np.hypot(slope * smoothed.errors[measured_indices], mixed_fractions * smoothed.between_pig_sd)
        * (100 + vs_pen_pct)
    )
    table = np.column_stack(
        [
            vs_pen_pct,
            weights_kg,
            weights_kg / interval_factors,
            weights_kg * interval_factors,
            *single_day_columns,
            vs_pen_margin_pct,
        ]
    ).tolist()
    return {
        pig.pig_id: PigWeight(*row)._replace(growth_segment=normalized.growth_segment)
        for pig, row in zip(normalized.pigs, table, strict=True)
    }, pen_weight


def _estimate_pen_weight(
    smoothed: SmoothedDay, curve: WeightCurve, weights_kg: Array, error_factors: Array
) -> PenWeight:
    """Summarise the pen: from its pigs' weights if all are identified, or else from the identity-free distribution."""
    slope = curve.coefficients[1]
    mean_kg = float(weights_kg.mean())
    measurement_error = slope * np.linalg.norm(
        [smoothed.pen_error, smoothed.normalized.model_change_error, compute_sampling_error(smoothed)]
    )
    interval_factor = np.exp(
        Z90 * np.hypot(curve.compute_fit_error(smoothed.features.mean(axis=0)[None])[0], measurement_error)
    )
    ranked_kg, sd_kg = np.zeros(0), np.nan
    if smoothed.is_fully_identified:
        ranked_kg = np.sort(weights_kg)
        if len(weights_kg) > 1:
            sd_kg = np.sqrt(
                weights_kg.var(ddof=1) + np.mean((weights_kg * slope * smoothed.errors * error_factors) ** 2)
            )
    elif smoothed.ranked_size_offsets is not None:
        ranked_kg = np.exp(slope * smoothed.ranked_size_offsets)
        ranked_kg *= mean_kg / ranked_kg.mean()
        sd_kg = ranked_kg.std(ddof=1) if len(ranked_kg) > 1 else np.nan
    return PenWeight(
        mean_kg=mean_kg,
        low_kg=mean_kg / interval_factor,
        high_kg=mean_kg * interval_factor,
        sd_kg=float(sd_kg),
        ranked_kg=tuple(ranked_kg.tolist()),
        cumulative_growth=slope * smoothed.cumulative_growth,
        cumulative_growth_error=slope * smoothed.pen_error,
        cohort_id=smoothed.cohort_id,
        growth_segment=smoothed.normalized.growth_segment,
    )


def _add_daily_gains(days: list[DayMetrics], estimates: WeightEstimates) -> None:
    """Fill in `gain_kg_day` in place. A day of low identity confidence has no gain, and restarts the pig's history."""
    pig_histories: dict[tuple[int, int], list[tuple[int, float]]] = {}
    pen_histories: dict[tuple[int, int], list[tuple[int, float]]] = {}
    for day_index, (day, pig_weights, pen_weight) in enumerate(zip(days, estimates.by_day, estimates.pen, strict=True)):
        if day.date is None:
            continue
        for pig in day.pigs:
            weight = pig_weights.get(pig.pig_id, PigWeight())
            points = pig_histories.setdefault((pig.pig_id, weight.growth_segment), [])
            if pig.identity_confidence < MIN_IDENTITY_CONFIDENCE:
                points.clear()
            elif np.isfinite(weight.kg):
                points.append((day.date.toordinal(), weight.kg))
                pig_weights[pig.pig_id] = weight._replace(gain_kg_day=_compute_recent_slope(points))
        if np.isfinite(pen_weight.mean_kg):
            points = pen_histories.setdefault((pen_weight.cohort_id, pen_weight.growth_segment), [])
            points.append((day.date.toordinal(), np.exp(pen_weight.cumulative_growth)))
            estimates.pen[day_index] = pen_weight._replace(
                gain_kg_day=_compute_recent_slope(points) * pen_weight.mean_kg / points[-1][1]
            )


def _compute_recent_slope(points: list[tuple[int, float]]) -> float:
    """Return the Theil-Sen slope of the last week of (day number, value) points, or NaN if there are too few."""
    recent_points = [point for point in points[-_GAIN_WINDOW_DAYS:] if points[-1][0] - point[0] < _GAIN_WINDOW_DAYS]
    slopes = [(end[1] - start[1]) / (end[0] - start[0]) for start, end in combinations(recent_points, 2)]
    return median(slopes) if len(recent_points) >= _MIN_GAIN_DAYS else np.nan
