"""Comparison of each pig with its own recent days and with its pen mates. Arrays have one row per calendar day."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array

_BASELINE_DAYS = 7
_MIN_BASELINE_DAYS = 2
_MIN_OBSERVED_PER_HOUR_S = 600.0
_MIN_COMPARED_HOURS = 2
_MIN_PIG_COUNT = 3
"""Minimum number of pigs from which a pen-wide change is estimated."""
_MAX_PEN_LOG_INCREASE = 0.15
"""Cap on a pen-wide increase, so that a pig that does not share a larger one is not reported as declining."""

_GROWTH_WINDOW_DAYS = 20
_MIN_GROWTH_DAYS = 8
_STALL_DURATIONS_DAYS = np.arange(3, 9)
_MIN_STALL_LOG_ODDS = 5.0
"""Log likelihood ratio of a growth stall against normal variation that opens an episode."""
_MIN_PREVIOUS_STALL_LOG_ODDS = 1.0
"""The same without the last day, so that a single day's size cannot open an episode."""
_PERSISTENT_GAIN_SD = 0.04
"""Persistent relative deviation of a healthy pig's gain from the pen's."""
_DAILY_GAIN_SD = 0.42
"""Day-to-day relative deviation of a healthy pig's gain from the pen's."""
_MIN_SIZE_NOISE_SD = 0.004
_MIN_DAILY_GROWTH = 0.003
_GAIN_SIZE_EXPONENT = 0.5
"""At 0, all pigs are expected to gain the same fraction of their weight, and at 1 the same number of kilograms."""
_RECOVERY_DAYS = 5
_RECOVERY_GAIN_RATIO = 0.6

_WARNING_FILTER_LOCK = threading.RLock()
"""Warning filters are shared by all threads."""


@contextmanager
def suppress_nan_warnings() -> Iterator[None]:
    """Suppress NumPy's warnings on division by zero, invalid values and all-NaN slices.

    Yields:
        Nothing. Other threads that use this context wait until it exits.
    """
    with _WARNING_FILTER_LOCK, warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


@dataclass(frozen=True)
class BaselineWindow:
    """A sliding window of daily values for each pig."""

    last_date: date = date.min
    pig_ids: tuple[int, ...] = ()
    values: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """Shape (days, pigs, ...), ending on `last_date`. Missing values are NaN."""

    def append_day(self, day: date, pig_ids: Sequence[int], values: Array, window_days: int) -> "BaselineWindow":
        """Advance the window to a later day.

        Args:
            day: The new last day. Skipped days are filled with NaN.
            pig_ids: The pigs that have values on that day.
            values: Their values, shape (pigs, ...).
            window_days: Length of the window, which must be the same on every call.

        Returns:
            A new window whose columns are `pig_ids`, followed by the pigs that have no values on `day`.
        """
        old_column_by_id = {pig_id: column for column, pig_id in enumerate(self.pig_ids)}
        all_ids = (*pig_ids, *sorted(old_column_by_id.keys() - set(pig_ids)))
        table = np.full((window_days, len(all_ids), *values.shape[1:]), np.nan)
        table[-1, : len(pig_ids)] = values
        elapsed_days = (day - self.last_date).days
        if elapsed_days < window_days:
            columns = [column for column, pig_id in enumerate(all_ids) if pig_id in old_column_by_id]
            table[:-elapsed_days, columns] = self.values[
                elapsed_days:, [old_column_by_id[all_ids[column]] for column in columns]
            ]
        return BaselineWindow(day, all_ids, table)


class RatioThresholds(NamedTuple):
    """Thresholds on the ratio of a metric to its baseline."""

    one_day: float
    """One day below this ratio opens an episode."""
    two_days: float
    """Two days that are together below this ratio open an episode."""
    recovery: float
    """An open episode continues until the ratio reaches this."""


class BaselineComparison(NamedTuple):
    """The result of a baseline comparison, with one element per pig."""

    ratios: Array
    """Ratio to the pig's baseline, corrected for the pen-wide change. NaN where there is too little data."""
    is_anomalous: Array


def compare_with_baseline(
    window: BaselineWindow,
    day: date,
    pig_ids: Sequence[int],
    amounts: Array,
    observed_s: Array,
    was_anomalous: Array,
    decrease_thresholds: RatioThresholds,
    increase_thresholds: RatioThresholds | None = None,
) -> tuple[BaselineComparison, BaselineWindow]:
    """Compare a day's behaviour with the same hours of each pig's previous days.

    An anomalous day is recorded with its expected values, so that an illness never becomes the baseline.

    Args:
        window: The window that the previous call returned.
        day: The day to evaluate.
        pig_ids: The pig of each row.
        amounts: The metric per hour, shape (pigs, hours).
        observed_s: Time for which each pig was observed, same shape.
        was_anomalous: Whether each pig has an open episode.
        decrease_thresholds: Thresholds on the ratio to the baseline.
        increase_thresholds: Thresholds on the inverse ratio, if an increase is also anomalous.

    Returns:
        The comparison, and the window advanced to `day`.
    """
    with suppress_nan_warnings():
        rates = np.where(observed_s >= _MIN_OBSERVED_PER_HOUR_S, amounts / observed_s, np.nan)
        window = window.append_day(day, pig_ids, np.stack([rates, observed_s], axis=1), _BASELINE_DAYS + 2)
        rates, observed_s = np.moveaxis(window.values[:, : len(pig_ids)], 2, 0)  # views into the window
        (log_ratios, baseline_rates), (two_day_log_ratios, _) = (
            _compute_log_ratios(rates, observed_s, day_count) for day_count in (1, 2)
        )
        ratios, two_day_ratios = (
            np.exp(changes - _compute_pen_change(changes)) for changes in (log_ratios, two_day_log_ratios)
        )
        is_gradual = (
            ~was_anomalous
            & (two_day_ratios < decrease_thresholds.two_days)
            & (ratios < (1 + decrease_thresholds.two_days) / 2)
        )
        is_gradual &= ratios >= decrease_thresholds.one_day
        is_anomalous = is_gradual | (
            ratios < np.where(was_anomalous, decrease_thresholds.recovery, decrease_thresholds.one_day)
        )
        if increase_thresholds:
            is_anomalous |= 1 / ratios < np.where(
                was_anomalous, increase_thresholds.recovery, increase_thresholds.one_day
            )
        is_imputed = is_anomalous | (was_anomalous & np.isnan(ratios))
        rates[-1, is_imputed] = baseline_rates[is_imputed] * np.exp(_compute_pen_change(log_ratios))
    return BaselineComparison(np.where(is_gradual, two_day_ratios, ratios), is_anomalous), window


def _compute_log_ratios(rates: Array, observed_s: Array, day_count: int) -> tuple[Array, Array]:
    """Return each pig's log ratio of its last `day_count` days to its baseline, and its hourly baseline rates."""
    recent_rates = rates[-day_count:]
    earlier_rates = rates[-day_count - _BASELINE_DAYS : -day_count]
    sample_counts = np.isfinite(earlier_rates).sum(axis=0)
    baseline_rates = np.where(
        sample_counts >= _MIN_BASELINE_DAYS, np.nansum(earlier_rates, axis=0) / sample_counts, np.nan
    )
    is_comparable = np.isfinite(recent_rates + baseline_rates)
    actual, expected = (
        np.where(is_comparable, hourly_rates * observed_s[-day_count:], 0).sum(axis=(0, 2))
        for hourly_rates in (recent_rates, baseline_rates)
    )
    has_enough_data = (is_comparable.sum(axis=2) >= _MIN_COMPARED_HOURS).all(axis=0) & (expected > 0)
    return np.where(has_enough_data, np.log(np.maximum(actual / expected, 0.01)), np.nan), baseline_rates


def _compute_pen_change(log_ratios: Array) -> float:
    """Return the capped median log ratio, or 0 if too few pigs have one."""
    finite_ratios = log_ratios[np.isfinite(log_ratios)]
    return min(float(np.median(finite_ratios)), _MAX_PEN_LOG_INCREASE) if len(finite_ratios) >= _MIN_PIG_COUNT else 0.0


def detect_growth_stalls(
    window: BaselineWindow, day: date, pig_ids: Sequence[int], log_sizes: Array, was_anomalous: Array
) -> tuple[BaselineComparison, BaselineWindow]:
    """Detect pigs that have stopped growing, or have not resumed.

    Args:
        window: The window that the previous call returned.
        day: The day to evaluate.
        pig_ids: The pig of each element.
        log_sizes: Each pig's log size on that day, or NaN.
        was_anomalous: Whether each pig has an open episode.

    Returns:
        The comparison, whose ratios are of recent gain to the gain expected from the pen, and the window advanced to
        `day`.
    """
    window = window.append_day(day, pig_ids, log_sizes, _GROWTH_WINDOW_DAYS)
    size_history = window.values[:, : len(pig_ids)]
    not_evaluated = BaselineComparison(np.full(len(pig_ids), np.nan), np.zeros(len(pig_ids), bool))
    is_evaluated = (np.isfinite(size_history).sum(axis=0) >= _MIN_GROWTH_DAYS) & np.isfinite(log_sizes)
    if not is_evaluated.any():
        return not_evaluated, window
    with suppress_nan_warnings():
        residuals, expected_gains = _detrend_sizes(size_history)
        if not np.median(expected_gains) > _MIN_DAILY_GROWTH:
            return not_evaluated, window
        noise_sds = _estimate_noise_sds(residuals)
        log_odds, previous_log_odds = _compute_stall_log_odds(residuals, noise_sds, expected_gains)
        ratios = np.where(is_evaluated, 1 + _compute_slopes(residuals[-_RECOVERY_DAYS:]) / expected_gains, np.nan)
    is_stalled = is_evaluated & (log_odds > _MIN_STALL_LOG_ODDS) & (previous_log_odds > _MIN_PREVIOUS_STALL_LOG_ODDS)
    is_anomalous = np.where(was_anomalous, ratios < _RECOVERY_GAIN_RATIO, is_stalled)
    # A recovered pig's earlier sizes are removed from the window, or the same stall would be detected again.
    size_history[:-_RECOVERY_DAYS, was_anomalous & (ratios >= _RECOVERY_GAIN_RATIO)] = np.nan
    return BaselineComparison(np.where(is_anomalous, np.nan_to_num(ratios), ratios), is_anomalous), window


def _detrend_sizes(log_sizes: Array) -> tuple[Array, Array]:
    """Return the log sizes less expected growth and each day's pen-wide deviation, and each pig's expected gain."""
    pen_gain = _compute_column_medians(_compute_slopes(log_sizes)[:, None])
    days = np.arange(len(log_sizes))[:, None]
    intercepts = _compute_column_medians(log_sizes - pen_gain * days)
    expected_gains = pen_gain * np.exp(
        _GAIN_SIZE_EXPONENT * np.nan_to_num(_compute_column_medians(intercepts[:, None]) - intercepts)
    )
    residuals = log_sizes - expected_gains * days
    residuals -= _compute_column_medians(residuals)
    if np.isfinite(log_sizes[-1]).sum() >= _MIN_PIG_COUNT:
        residuals -= _compute_column_medians(residuals.T)[:, None]
    return residuals, expected_gains


def _compute_slopes(values: Array) -> Array:
    """Return each column's Theil-Sen slope, over pairs of rows at least two apart."""
    start_rows, end_rows = np.triu_indices(len(values), 2)
    return _compute_column_medians((values[end_rows] - values[start_rows]) / (end_rows - start_rows)[:, None])


def _estimate_noise_sds(residuals: Array) -> Array:
    """Return each pig's noise in one day's log size, from second differences, shrunk towards the pen's median."""
    pig_sds = 1.48 / np.sqrt(6) * _compute_column_medians(np.abs(np.diff(residuals, 2, axis=0)))
    pen_sd = np.nan_to_num(_compute_column_medians(pig_sds[:, None])[0], nan=3 * _MIN_SIZE_NOISE_SD)
    return np.maximum((np.where(np.isnan(pig_sds), pen_sd, pig_sds) + 2 * pen_sd) / 3, _MIN_SIZE_NOISE_SD)


def _compute_stall_log_odds(residuals: Array, noise_sds: Array, expected_gains: Array) -> tuple[Array, Array]:
    """Test zero gain in the last days against a random walk about the pig's growth line.

    Returns:
        Each pig's log likelihood ratio for the most likely stall duration, and the same without the last day.
    """
    days = np.arange(len(residuals), dtype=float)
    gains = expected_gains[:, None, None]
    healthy_covariance = 1 + gains**2 * (
        _PERSISTENT_GAIN_SD**2 * np.outer(days, days) + _DAILY_GAIN_SD**2 * np.minimum.outer(days, days)
    )
    noise_variances = np.where(np.isnan(residuals), 1e3, noise_sds**2).T
    stall_templates = -gains * np.maximum(days[:, None] - days[-1] + _STALL_DURATIONS_DAYS, 0)
    whitening = np.linalg.inv(np.linalg.cholesky(healthy_covariance + noise_variances[:, :, None] * np.eye(len(days))))
    expected = whitening @ stall_templates
    observed = whitening @ np.nan_to_num(residuals).T[:, :, None]
    log_odds = (expected * (observed - expected / 2)).cumsum(axis=1)
    best_durations = log_odds[:, -1].argmax(axis=1)
    return (
        log_odds[np.arange(len(log_odds)), -1, best_durations],
        log_odds[np.arange(len(log_odds)), -2, best_durations],
    )


def _compute_column_medians(values: Array) -> Array:
    """Return each column's median, ignoring NaN. On small tables this is ten times as fast as `np.nanmedian`."""
    sorted_values = np.sort(values, axis=0)
    counts = np.isfinite(values).sum(axis=0)
    columns = np.arange(values.shape[1])
    return (sorted_values[np.maximum(counts - 1, 0) // 2, columns] + sorted_values[counts // 2, columns]) / 2
