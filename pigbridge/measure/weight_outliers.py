"""Rejection of scale weights that are inconsistent with the video and with the other weighings of their batch."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.measure.weight_curve import Weighing, WeightCurve
from pigbridge.pen.weigh_sheet import ScaleWeight

_BASE_TOLERANCE = 0.33
"""In log weight, so about 40% more or 30% less. Raising it accepts typing errors; lowering it drops unusual pigs."""
_TOLERANCE_PER_ERROR = 3.0
"""The tolerance widens with a weighing's relative error, by this factor."""
_TOLERANCE_PER_SIZE_DIFFERENCE = 0.3
"""The tolerance widens with the difference in size between the pigs compared, by this factor."""
_MIN_SUPPORT_RATIO = 1.5
"""A cluster of weighings overrules another with this many times its support. Lowering it lets chance decide."""
_APPROXIMATE_KG_PER_M3 = 430.0
"""Approximate weight over top-view area to the power 1.5. It is used only to validate weights, never to report one."""
_MAX_LOG_DEVIATION = np.log(5)
"""A weight this far from the approximate one is always rejected. Lowering it relies more on the calibration."""
_TIE_BREAK_MAX_DEVIATION = np.log(1.3)
"""In a tie, a cluster wins if it is within this log ratio of the approximate weight."""
_TIE_BREAK_MIN_DEVIATION = np.log(1.8)
"""The losing cluster of a tie must be beyond this log ratio."""
_MAX_LISTED_OUTLIERS = 5


class WeightComparison(NamedTuple):
    """A scale weight and the video measurement that it is compared with."""

    scale_weight: ScaleWeight
    weighing: Weighing
    area_m2: float
    """Top-view area of the pig, or the pen's median for a mean weight. NaN without a calibrated floor."""


def reject_outliers(
    comparisons: list[WeightComparison], slope: float, prior_curve: WeightCurve | None
) -> tuple[list[Weighing], list[Diagnostic]]:
    """Remove the outliers from one batch's weighings.

    If two clusters of weighings disagree and nothing shows which is correct, both are rejected.

    Args:
        comparisons: The batch's scale weights with their video measurements.
        slope: Slope of log weight against log volume.
        prior_curve: Provides the approximate weights. Without it, they come from the area in square metres.

    Returns:
        The accepted weighings, and diagnostics on the rejected ones.
    """
    log_deviations = np.log(
        [comparison.weighing.weight_kg / _approximate_weight_kg(comparison, prior_curve) for comparison in comparisons]
    )
    rejections = {
        index: _create_rejection(
            DiagnosticCode.SCALE_WEIGHT_IMPLAUSIBLE,
            comparisons[index],
            expected_kg=comparisons[index].scale_weight.weight_kg / np.exp(log_deviations[index]),
        )
        for index in np.flatnonzero(np.abs(log_deviations) > _MAX_LOG_DEVIATION).tolist()
    }
    if plausible_indices := [index for index in range(len(comparisons)) if index not in rejections]:
        outliers = _find_consensus_outliers(
            [comparisons[index] for index in plausible_indices], slope, log_deviations[plausible_indices]
        )
        rejections |= {plausible_indices[subset_index]: rejection for subset_index, rejection in outliers.items()}
    diagnostics = [rejections[index] for index in sorted(rejections)[:_MAX_LISTED_OUTLIERS]]
    if len(rejections) > _MAX_LISTED_OUTLIERS:
        unlisted_count = len(rejections) - _MAX_LISTED_OUTLIERS
        diagnostics.append(create_diagnostic(DiagnosticCode.MORE_SCALE_WEIGHTS_REJECTED, weight_count=unlisted_count))
    return [comparison.weighing for index, comparison in enumerate(comparisons) if index not in rejections], diagnostics


def _create_rejection(code: DiagnosticCode, comparison: WeightComparison, **parameters: object) -> Diagnostic:
    scale_weight = comparison.scale_weight
    return create_diagnostic(code, location=scale_weight.location, weight_kg=scale_weight.weight_kg, **parameters)


def _approximate_weight_kg(comparison: WeightComparison, prior_curve: WeightCurve | None) -> float:
    return (
        float(prior_curve.predict_weights(comparison.weighing.features)[0].mean())
        if prior_curve
        else _APPROXIMATE_KG_PER_M3 * comparison.area_m2**1.5
    )


def _find_consensus_outliers(
    comparisons: list[WeightComparison], slope: float, log_deviations: Array
) -> dict[int, Diagnostic]:
    """Find the weighings that disagree with the best-supported cluster.

    Each weighing implies an intercept, its log weight less the size term, and correct weighings agree on it. The
    weighings of one day may share an error, so their total support is the square root of their number.

    Returns:
        The diagnostic for each rejection, by index into `comparisons`.
    """
    size_terms = slope * np.array([comparison.weighing.features[:, 0].mean() for comparison in comparisons])
    intercepts = np.log([comparison.weighing.weight_kg for comparison in comparisons]) - size_terms
    tolerances = np.hypot(
        _BASE_TOLERANCE, _TOLERANCE_PER_ERROR * np.array([comparison.weighing.error for comparison in comparisons])
    )
    agreement = np.abs(intercepts[:, None] - intercepts) <= np.hypot(
        tolerances[:, None], _TOLERANCE_PER_SIZE_DIFFERENCE * (size_terms[:, None] - size_terms)
    )
    count_by_day = Counter(comparison.scale_weight.day for comparison in comparisons)
    support = np.array([count_by_day[comparison.scale_weight.day] ** -0.5 for comparison in comparisons])

    def find_cluster(candidates: Array) -> tuple[Array, float]:
        """Return the mask and the intercept of the best-supported cluster within the mask `candidates`."""
        core = candidates & agreement[np.argmax(candidates * (agreement @ (support * candidates)))]
        intercept = np.median(intercepts[core])
        size_term = np.median(size_terms[core])
        return candidates & (
            np.abs(intercepts - intercept)
            <= np.hypot(tolerances, _TOLERANCE_PER_SIZE_DIFFERENCE * (size_terms - size_term))
        ), intercept

    cluster, intercept = find_cluster(np.ones(len(comparisons), bool))
    if cluster.all():
        return {}
    second_cluster, second_intercept = find_cluster(~cluster)
    if support[cluster].sum() < _MIN_SUPPORT_RATIO * support[second_cluster].sum():
        deviation, second_deviation = (abs(np.median(log_deviations[mask])) for mask in (cluster, second_cluster))
        if second_deviation < _TIE_BREAK_MAX_DEVIATION and deviation > _TIE_BREAK_MIN_DEVIATION:
            cluster, intercept = second_cluster, second_intercept
        elif not (deviation < _TIE_BREAK_MAX_DEVIATION and second_deviation > _TIE_BREAK_MIN_DEVIATION):
            return {
                index: _create_rejection(
                    DiagnosticCode.SCALE_WEIGHTS_INCONSISTENT,
                    comparisons[index],
                    other_location=comparisons[
                        np.argmax(second_cluster if is_in_cluster else cluster)
                    ].scale_weight.location,
                )
                for index, is_in_cluster in enumerate(cluster)
            }
    return {
        index: _create_rejection(
            DiagnosticCode.SCALE_WEIGHT_OUTLIER, comparisons[index], expected_kg=np.exp(intercept + size_terms[index])
        )
        for index in np.flatnonzero(~cluster).tolist()
    }
