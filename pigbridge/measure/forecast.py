"""Forecast of the dates on which each pig, and each number of the pen's pigs, will reach the target weight.

Pigs are assumed to follow a Gompertz curve, on which the *maturity* -log(log(mature weight / weight)) increases
linearly with time. Its rate is estimated from the pen's most recent days.
"""

import logging
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics
from pigbridge.measure.weight_curve import Z90
from pigbridge.measure.weights import WeightEstimates

logger = logging.getLogger(__name__)

_MATURE_WEIGHT_KG = 260.0
"""Asymptote of the growth curve. Raising it predicts that daily gains keep rising for longer."""
_MIN_MATURE_TO_TARGET_RATIO = 1.5
_RATE_WINDOW_DAYS = 14
MIN_FORECAST_DAYS = 6
"""The growth rate is unknown until the weights span this many days."""
_PEN_RATE_SD = 0.15
"""Relative standard deviation of the pen's future growth rate about its recent one."""
_RANK_RATE_SD = 0.05
"""Additional relative standard deviation of the rate for one rank in the pen's weight distribution."""
_PIG_RATE_SD = 0.11
"""Additional relative standard deviation of the rate for one pig."""
_MAX_RATE_ERROR = 0.4
_RANK_WEIGHT_ERROR = 0.02
_HORIZON_DAYS = 240


class ReadyDate(NamedTuple):
    """The most likely date of reaching the target weight, with its 90% interval.

    A date that is unknown or beyond the forecast horizon is None. A date in the past is replaced by the forecast date.
    """

    day: date | None = None
    earliest: date | None = None
    latest: date | None = None


@dataclass(frozen=True)
class Forecast:
    """The ready dates of the pigs that are now in the pen."""

    made_on: date
    """The last day with weights in kilograms."""
    by_pig_count: list[ReadyDate]
    """Element `i` is the date by which `i + 1` pigs are ready, whichever pigs they are."""
    by_pig_id: dict[int, ReadyDate]
    has_growth_rate: bool
    """If False, only pigs that have already reached the target have a date."""


@dataclass(frozen=True)
class _GrowthProjection:
    forecast_date: date
    target_kg: float
    rate: float
    """Daily increase in maturity, or NaN."""
    rate_error: float
    """Relative standard error of `rate`."""

    def predict_ready_date(
        self, weight_kg: float, weight_error: float, rate_sd: float, weight_age_days: int = 0
    ) -> ReadyDate:
        """Project a weight with the relative error `weight_error`, adding `rate_sd` to the error of the rate."""
        dates = []
        for sign in (0, -1, 1):
            remaining = _compute_maturity(self.target_kg, self.target_kg) - _compute_maturity(weight_kg, self.target_kg)
            weight_margin = _compute_maturity(
                weight_kg * np.exp(Z90 * weight_error), self.target_kg
            ) - _compute_maturity(weight_kg, self.target_kg)
            rate_margin = max(remaining, 0) * np.expm1(sign * Z90 * np.hypot(self.rate_error, rate_sd))
            remaining += sign * np.hypot(weight_margin, np.nan_to_num(rate_margin))
            day_count = max(remaining / self.rate - weight_age_days, 0) if remaining > 0 else 0
            dates.append(
                self.forecast_date + timedelta(int(np.ceil(day_count))) if day_count <= _HORIZON_DAYS else None
            )
        return ReadyDate(*dates)


def forecast_ready_dates(days: list[DayMetrics], weights: WeightEstimates, target_kg: float) -> Forecast | None:
    """Forecast when the current batch will reach the target weight.

    Args:
        days: All days, in order.
        weights: The weight estimates for `days`.
        target_kg: The target live weight.

    Returns:
        The forecast, or None if the current batch has no dated day with weights in kilograms. A pig with low identity
        confidence or without a recent weight has an empty `ReadyDate`.
    """
    dated_indices = [index for index, day in enumerate(days) if day.date]
    weighed_indices = [
        index
        for index in dated_indices
        if np.isfinite(weights.pen[index].mean_kg) and days[index].batch_number == days[dated_indices[-1]].batch_number
    ]
    if not weighed_indices or (forecast_date := days[weighed_indices[-1]].date) is None:
        return None
    pen_weight = weights.pen[weighed_indices[-1]]
    age_days_by_index = {
        index: (forecast_date - (days[index].date or forecast_date)).days
        for index in weighed_indices
        if weights.pen[index].cohort_id == pen_weight.cohort_id
    }
    projection = _GrowthProjection(forecast_date, target_kg, *_estimate_rate(weights, age_days_by_index, target_kg))
    rank_error = np.hypot(np.log(pen_weight.high_kg / pen_weight.mean_kg) / Z90, _RANK_WEIGHT_ERROR)
    by_pig_count = [
        projection.predict_ready_date(weight_kg, rank_error, _RANK_RATE_SD)
        for weight_kg in reversed(pen_weight.ranked_kg)
    ]

    by_pig_id = {}
    for index in (index for index in age_days_by_index if age_days_by_index[index] < _RATE_WINDOW_DAYS):
        for pig in days[index].pigs:
            weight = weights.by_day[index].get(pig.pig_id)
            if pig.identity_confidence < MIN_IDENTITY_CONFIDENCE:
                by_pig_id[pig.pig_id] = ReadyDate()
            elif weight:
                weight_error = np.log(weight.high_kg / weight.kg) / Z90
                by_pig_id[pig.pig_id] = projection.predict_ready_date(
                    weight.kg, weight_error, _PIG_RATE_SD, age_days_by_index[index]
                )
    last_day = days[dated_indices[-1]]
    present_ids = sorted(
        {pig.pig_id for pig in last_day.remaining_pigs} | {pig.pig_id for pig in last_day.present_pigs}
    )
    return Forecast(
        forecast_date,
        by_pig_count,
        {pig_id: by_pig_id.get(pig_id, ReadyDate()) for pig_id in present_ids},
        bool(np.isfinite(projection.rate)),
    )


def _estimate_rate(
    weights: WeightEstimates, age_days_by_index: dict[int, int], target_kg: float
) -> tuple[float, float]:
    """Return the daily increase in maturity and its relative error, or NaNs if the pen has not clearly grown."""
    last_index = max(age_days_by_index)
    first_index = max(
        (index for index in age_days_by_index if age_days_by_index[index] >= _RATE_WINDOW_DAYS),
        default=min(age_days_by_index),
    )
    last, first = weights.pen[last_index], weights.pen[first_index]
    log_gain = last.cumulative_growth - first.cumulative_growth
    log_gain_error = np.hypot(last.cumulative_growth_error, first.cumulative_growth_error)
    if age_days_by_index[first_index] < MIN_FORECAST_DAYS or log_gain_error >= _MAX_RATE_ERROR * log_gain:
        logger.debug(
            "No growth rate for the forecast: log gain %.3f with error %.3f over %d days",
            log_gain,
            log_gain_error,
            age_days_by_index[first_index],
        )
        return np.nan, np.nan
    maturity_gain = _compute_maturity(last.mean_kg, target_kg) - _compute_maturity(
        last.mean_kg / np.exp(log_gain), target_kg
    )
    return (
        (maturity_gain / age_days_by_index[first_index], float(np.hypot(log_gain_error / log_gain, _PEN_RATE_SD)))
        if maturity_gain > 0
        else (np.nan, np.nan)
    )


def _compute_maturity(weight_kg: float, target_kg: float) -> float:
    mature_kg = max(_MATURE_WEIGHT_KG, _MIN_MATURE_TO_TARGET_RATIO * target_kg)
    return float(-np.log(np.log(mature_kg / min(weight_kg, 0.99 * mature_kg))))
