"""Matching of the farm's scale weights to video measurements, and fitting of each batch's weight curve."""

import logging
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity.gallery import find_pig_by_label
from pigbridge.measure.cohorts import SmoothedDay
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics
from pigbridge.measure.growth_model import PRIOR_DAILY_GROWTH
from pigbridge.measure.size_normalization import count_days_between
from pigbridge.measure.weight_curve import Weighing, WeightCurve, fit_weight_curve
from pigbridge.measure.weight_outliers import WeightComparison, reject_outliers
from pigbridge.pen.weigh_sheet import ScaleWeight

logger = logging.getLogger(__name__)

MAX_MATCH_DAYS = 3
"""A scale weight is compared with video from at most this many days before or after it."""
_BETWEEN_BATCH_SD = 0.2
"""Relative deviation of a batch's weights from the previous batch's curve. Lowering it discounts its own weighings."""
PigLabels = tuple[dict[int, str], ...]
"""Mappings from pig ID to the labels by which a weigh sheet may refer to a pig: names and ear tags."""


class ScaleMatch(NamedTuple):
    """A scale weight and the nearest day that it can be compared with."""

    smoothed: SmoothedDay
    pig_id: int | None
    """None for a mean weight of the pen."""
    days_apart: float
    """The date of the video less the date of the weighing."""
    comparison: WeightComparison


def match_scale_weight(
    scale_weight: ScaleWeight, smoothed_days: list[SmoothedDay], labels: PigLabels
) -> ScaleMatch | None:
    """Match a scale weight to the nearest day on which its pig, or the pen, was measured.

    Returns:
        The match, with the weight extrapolated to that day at the prior growth rate. None if there is no such day
        within `MAX_MATCH_DAYS`. A single pig must also have a confident identity on that day.
    """
    candidates = (
        (count_days_between(smoothed.normalized.day.date, scale_weight.day), smoothed) for smoothed in smoothed_days
    )
    for days_apart, smoothed in sorted(
        (pair for pair in candidates if abs(pair[0]) <= MAX_MATCH_DAYS), key=lambda pair: abs(pair[0])
    ):
        normalized = smoothed.normalized
        day = smoothed.normalized.day
        weight_kg = scale_weight.weight_kg * np.exp(PRIOR_DAILY_GROWTH * days_apart)
        error = float(
            np.linalg.norm([0.5 * PRIOR_DAILY_GROWTH * days_apart, smoothed.pen_error, normalized.model_change_error])
        )
        areas_m2 = [pig.area_m2 if day.unit == "m" else np.nan for pig in normalized.pigs]
        if scale_weight.pig_label is None:
            pen_weighing = Weighing(
                smoothed.features,
                weight_kg,
                is_mean=True,
                error=float(np.hypot(error, compute_sampling_error(smoothed))),
            )
            return ScaleMatch(
                smoothed, None, days_apart, WeightComparison(scale_weight, pen_weighing, float(np.median(areas_m2)))
            )
        pig_id = find_pig_by_label(scale_weight.pig_label, (pig.pig_id for pig in day.pigs), *labels)
        for pig, area_m2 in zip(normalized.pigs, areas_m2, strict=True):
            if pig.pig_id == pig_id and pig.identity_confidence >= MIN_IDENTITY_CONFIDENCE:
                pig_index = smoothed.pig_ids.index(pig.pig_id)
                pig_weighing = Weighing(
                    smoothed.features[[pig_index]], weight_kg, error=float(np.hypot(error, smoothed.errors[pig_index]))
                )
                return ScaleMatch(smoothed, pig_id, days_apart, WeightComparison(scale_weight, pig_weighing, area_m2))
    return None


def compute_sampling_error(smoothed: SmoothedDay) -> float:
    """Return the standard error of the pen's mean log size when the identified pigs are only a sample of the pen."""
    return float(
        smoothed.between_pig_sd
        * max(1 / len(smoothed.pig_ids) - 1 / (smoothed.normalized.day.expected_head_count or 1), 0) ** 0.5
    )


def fit_batch_curves(
    matches_by_batch: dict[int, list[ScaleMatch]],
    unit: Literal["m", "px"],
    slope: float,
    saved_curve: WeightCurve | None,
) -> tuple[list[ScaleMatch], dict[int, WeightCurve], list[Diagnostic]]:
    """Fit one weight curve per batch, each with the previous batch's curve as its prior.

    Args:
        matches_by_batch: The matched scale weights of each batch, in batch order.
        unit: Unit in which the sizes were measured.
        slope: Prior slope of log weight against log volume.
        saved_curve: The prior of the first batch.

    Returns:
        The accepted matches, the curves by batch, and diagnostics on the outliers. Batches before the first
        weighing get the first curve. There are no curves if there is neither a weighing nor a saved curve.
    """
    accepted_matches, curves, diagnostics, latest_curve = [], {}, [], None
    for batch, matches in matches_by_batch.items():
        weighings, outlier_diagnostics = reject_outliers(
            [match.comparison for match in matches], slope, latest_curve or saved_curve
        )
        logger.debug("Batch %d: %d of %d matched scale weights accepted", batch, len(weighings), len(matches))
        accepted_object_ids = set(map(id, weighings))
        accepted_matches += [match for match in matches if id(match.comparison.weighing) in accepted_object_ids]
        diagnostics += outlier_diagnostics
        if weighings and latest_curve:
            latest_curve = fit_weight_curve(
                weighings, unit, slope, latest_curve.inflate_intercept_variance(_BETWEEN_BATCH_SD)
            )
        elif weighings or (saved_curve and not latest_curve):
            latest_curve = fit_weight_curve(weighings, unit, slope, saved_curve)
        if latest_curve:
            curves[batch] = latest_curve
    curves = {batch: curves.get(batch) or next(iter(curves.values())) for batch in matches_by_batch} if curves else {}
    return accepted_matches, curves, diagnostics


def check_unused_weights(
    unmatched_weights: list[ScaleWeight], days: list[DayMetrics], labels: PigLabels, saved_curve: WeightCurve | None
) -> Iterator[Diagnostic]:
    """Yield diagnostics on the scale weights that matched no video, and on a saved curve whose unit matches no day."""
    pig_ids = {pig.pig_id for day in days for pig in day.pigs}
    unknown_pig_weights = [
        weight
        for weight in unmatched_weights
        if weight.pig_label and find_pig_by_label(weight.pig_label, pig_ids, *labels) is None
    ]
    if unknown_pig_weights:
        yield create_diagnostic(
            DiagnosticCode.SCALE_WEIGHT_PIG_UNKNOWN,
            location=unknown_pig_weights[0].location,
            pig=unknown_pig_weights[0].pig_label,
            other_count=len(unknown_pig_weights) - 1,
        )
    if unseen_weights := [weight for weight in unmatched_weights if weight not in unknown_pig_weights]:
        yield create_diagnostic(
            DiagnosticCode.SCALE_WEIGHT_WITHOUT_VIEW,
            location=unseen_weights[0].location,
            pig=unseen_weights[0].pig_label,
            max_days_apart=MAX_MATCH_DAYS,
            other_count=len(unseen_weights) - 1,
        )
    if saved_curve and all(day.unit != saved_curve.unit for day in days):
        yield create_diagnostic(DiagnosticCode.WEIGHT_CURVE_UNIT_MISMATCH, curve_unit=saved_curve.unit)
