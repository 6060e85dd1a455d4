"""Detection of pigs that behave differently from their pen mates for some hours of one day.

No persistent identity is needed. Arrays have the shape (pigs, quarter-hours). The rules consider only times when the
pen is active, so rest at night raises no alert.
"""

import logging
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.health.baselines import suppress_nan_warnings
from pigbridge.health.motionless import detect_motionless_intervals, is_explained_by_motionless
from pigbridge.measure.activity import is_pen_active
from pigbridge.measure.daily_accumulator import DailyAccumulator, DayAnomalies
from pigbridge.measure.day_metrics import QUARTER_S, AnomalyInterval, TimedPosition
from pigbridge.measure.snapshots import find_latest_position

logger = logging.getLogger(__name__)

LISTLESS, NOT_FEEDING = "listless", "not feeding"
_MIN_PIG_COUNT = 5
_MIN_OBSERVED_RATIO = 0.75
"""A pig must be observed for this fraction of the median observed time of its pen mates."""

_MIN_ACTIVE_QUARTERS = 8
"""Minimum number of quarter-hours of a window in which the pen must be active."""
_WINDOW_QUARTERS = (8, 12, 16, 24)
"""Window lengths. The short ones detect similar-looking pigs between ID switches."""
_MAX_DISTANCE_RATIO = 0.55
"""A listless pig walks less than this fraction of the pen's median distance."""
_MIN_Z_SCORE = 3.0
"""The square root of that ratio must also be this many of the pen's standard deviations below 1."""
_MIN_SD = 0.06
_MEAN_DEVIATION_TO_SD = 1.25
_UNCERTAIN_END_QUARTERS = 3
"""In the last quarter-hours of an interval, its pig ID may already have switched to another animal."""
_MIN_CONTINUATION_SCORE_RATIO = 0.8
"""Fraction of an interval's score that its continuation must reach for the alert to move to the new pig ID."""
_MIN_RECOVERY_QUARTERS = 8
_RECOVERY_DISTANCE_RATIO = 0.7

_MIN_FEEDING_S = 20.0
"""A quarter-hour with this much time at the feeder is a feeding quarter."""
_MIN_MATE_FEEDING_QUARTERS = 8
"""A pig is not feeding if the median pig has had this many feeding quarters since the pig's last one."""
_MIN_FASTING_S = 6 * 3600.0
"""The pig must also have been observed for this long since then."""


class _ListlessCandidate(NamedTuple):
    """A listless interval with its range of quarter-hours and its z-score."""

    first_quarter: int
    end_quarter: int
    score: float
    interval: AnomalyInterval


def detect_anomalies(accumulator: DailyAccumulator) -> DayAnomalies:
    """Detect the day's motionless, listless and not-feeding intervals.

    Args:
        accumulator: The day's totals so far.

    Returns:
        The intervals, and which of LISTLESS and NOT_FEEDING had enough data to be evaluated. Both lists are empty for
        undated video.
    """
    if accumulator.date is None or not accumulator.pigs:
        return [], []
    pig_ids = sorted(accumulator.pigs)
    observed_s, distance_lengths, feeder_s = (
        _stack_quarterly(accumulator, pig_ids, name) for name in ("observed_s", "distance_lengths", "feeder_s")
    )
    motionless_intervals = detect_motionless_intervals(accumulator, pig_ids, observed_s, distance_lengths)
    intervals = list(motionless_intervals)
    evaluated_rules = list[str]()
    if len(pig_ids) < _MIN_PIG_COUNT:
        logger.debug("Day %s: peer comparison skipped: %d of %d pigs", accumulator.date, len(pig_ids), _MIN_PIG_COUNT)
        return intervals, evaluated_rules
    is_active = is_pen_active(observed_s, distance_lengths)
    if _compute_rolling_sum(is_active, max(_WINDOW_QUARTERS)).max() >= _MIN_ACTIVE_QUARTERS:
        evaluated_rules.append(LISTLESS)
        candidates = _detect_listless(accumulator, pig_ids, observed_s, distance_lengths, is_active)
        intervals += _merge_across_id_switches(
            accumulator,
            [
                candidate
                for candidate in candidates
                if not is_explained_by_motionless(candidate.interval, motionless_intervals)
            ],
        )
    is_feeding = np.nan_to_num(feeder_s) >= _MIN_FEEDING_S
    if np.median(is_feeding.sum(axis=1)) >= _MIN_MATE_FEEDING_QUARTERS:
        evaluated_rules.append(NOT_FEEDING)
        fasting_intervals = _detect_not_feeding(accumulator, pig_ids, observed_s * np.isfinite(feeder_s), is_feeding)
        intervals += [
            interval for interval in fasting_intervals if not is_explained_by_motionless(interval, motionless_intervals)
        ]
    logger.debug("Day %s: %d anomaly intervals; peer rules: %s", accumulator.date, len(intervals), evaluated_rules)
    return intervals, evaluated_rules


def _stack_quarterly(accumulator: DailyAccumulator, pig_ids: list[int], name: str) -> Array:
    """Return one quarter-hourly metric of all pigs, with NaN for a pig that lacks it."""
    tables = [accumulator.pigs[pig_id].quarterly for pig_id in pig_ids]
    return np.array([table.get(name, np.nan * table["observed_s"]) for table in tables])


def _compute_rolling_sum(values: Array, window: int) -> Array:
    """Return the sum over a trailing window along the last axis."""
    totals = np.cumsum(values, axis=-1, dtype=float)
    totals[..., window:] -= totals[..., :-window].copy()
    return totals


def _detect_listless(
    accumulator: DailyAccumulator, pig_ids: list[int], observed_s: Array, distance_lengths: Array, is_active: Array
) -> list[_ListlessCandidate]:
    """Find pigs that walk far less than their pen mates, relative to the variation within this pen on this day."""
    expected_lengths = observed_s * distance_lengths.sum(axis=0) / np.maximum(observed_s.sum(axis=0), 1)
    scores, ratios = np.zeros((2, len(_WINDOW_QUARTERS), *distance_lengths.shape))
    with suppress_nan_warnings():
        for window_index, window in enumerate(_WINDOW_QUARTERS):
            window_observed_s = _compute_rolling_sum(observed_s, window)
            is_comparable = (_compute_rolling_sum(is_active, window) >= _MIN_ACTIVE_QUARTERS) & (
                window_observed_s >= _MIN_OBSERVED_RATIO * np.median(window_observed_s, axis=0)
            )
            sqrt_ratios = np.sqrt(
                np.where(
                    is_comparable,
                    _compute_rolling_sum(distance_lengths, window) / _compute_rolling_sum(expected_lengths, window),
                    np.nan,
                )
            )
            sqrt_ratios /= np.nanmedian(sqrt_ratios, axis=0)
            pen_sd = np.fmax(_MEAN_DEVIATION_TO_SD * np.nanmean(np.abs(sqrt_ratios - 1)), _MIN_SD)
            ratios[window_index] = sqrt_ratios**2
            scores[window_index] = np.where(sqrt_ratios**2 < _MAX_DISTANCE_RATIO, (1 - sqrt_ratios) / pen_sd, 0)
    last_quarter = int(np.flatnonzero(observed_s.any(axis=0))[-1])
    candidates = []
    for pig_index in np.flatnonzero(scores.max(axis=(0, 2)) > _MIN_Z_SCORE).tolist():
        window_index, peak_quarter = divmod(int(scores[:, pig_index].argmax()), distance_lengths.shape[1])
        first_quarter, end_quarter = _find_interval_bounds(
            distance_lengths[pig_index, : last_quarter + 1],
            expected_lengths[pig_index, : last_quarter + 1],
            peak_quarter - _WINDOW_QUARTERS[window_index] // 2,
        )
        later_quarters = slice(end_quarter, last_quarter + 1)
        has_resumed = (
            distance_lengths[pig_index, later_quarters].sum()
            >= _RECOVERY_DISTANCE_RATIO * expected_lengths[pig_index, later_quarters].sum()
        )
        is_resolved = bool(has_resumed and is_active[later_quarters].sum() >= _MIN_RECOVERY_QUARTERS)
        reliable_end_quarter = (
            end_quarter if end_quarter > last_quarter else max(end_quarter - _UNCERTAIN_END_QUARTERS, first_quarter + 1)
        )
        position = _locate_pig(accumulator, pig_ids[pig_index], first_quarter, reliable_end_quarter)
        duration_s = observed_s[pig_index, first_quarter:end_quarter].sum()
        ratio = ratios[window_index, pig_index, peak_quarter]
        interval = AnomalyInterval(
            rule=LISTLESS,
            pig_id=pig_ids[pig_index],
            duration_s=duration_s,
            activity_ratio=ratio,
            is_resolved=is_resolved,
            position=position,
        )
        candidates.append(
            _ListlessCandidate(first_quarter, end_quarter, scores[window_index, pig_index, peak_quarter], interval)
        )
    return candidates


def _merge_across_id_switches(
    accumulator: DailyAccumulator, candidates: list[_ListlessCandidate]
) -> list[AnomalyInterval]:
    """Merge consecutive intervals of pig IDs with low identity confidence, which are taken to be one animal."""
    merged: list[_ListlessCandidate] = []
    for later in sorted(candidates, key=lambda candidate: candidate.first_quarter + candidate.end_quarter):
        if merged and _is_continuation(accumulator, merged[-1], later):
            later = later._replace(
                score=max(later.score, merged[-1].score), interval=_merge_intervals(merged.pop(), later)
            )
        merged.append(later)
    return [candidate.interval for candidate in merged]


def _is_continuation(accumulator: DailyAccumulator, earlier: _ListlessCandidate, later: _ListlessCandidate) -> bool:
    """Return whether the intervals overlap by less than half of the shorter, and neither identity is confident."""
    is_consecutive = (
        earlier.end_quarter - later.first_quarter
        < min(candidate.end_quarter - candidate.first_quarter for candidate in (earlier, later)) / 2
    )
    return is_consecutive and not any(
        accumulator.has_confident_identity(candidate.interval.pig_id) for candidate in (earlier, later)
    )


def _merge_intervals(earlier: _ListlessCandidate, later: _ListlessCandidate) -> AnomalyInterval:
    """Merge two intervals. A much weaker later one may be a less active pen mate, so the alert does not move to it."""
    earlier_interval, later_interval = earlier.interval, later.interval
    if later.score < _MIN_CONTINUATION_SCORE_RATIO * earlier.score:
        return earlier_interval.model_copy(
            update={"is_resolved": earlier_interval.is_resolved and later_interval.is_resolved}
        )
    duration_s = min(
        earlier_interval.duration_s + later_interval.duration_s, (later.end_quarter - earlier.first_quarter) * QUARTER_S
    )
    return later_interval.model_copy(
        update={
            "previous_pig_ids": [*earlier_interval.previous_pig_ids, earlier_interval.pig_id],
            "duration_s": duration_s,
        }
    )


def _find_interval_bounds(distance_lengths: Array, expected_lengths: Array, centre_quarter: int) -> tuple[int, int]:
    """Return the first and exclusive end quarter around `centre_quarter` that maximise the pig's distance deficit."""
    deficits = _RECOVERY_DISTANCE_RATIO * expected_lengths - distance_lengths
    centre_quarter = min(max(centre_quarter, 0), len(distance_lengths) - 1)
    backward_sums = np.append(0, deficits[:centre_quarter][::-1].cumsum())
    forward_sums = deficits[centre_quarter:].cumsum()
    return centre_quarter - int(backward_sums.argmax()), centre_quarter + 1 + int(forward_sums.argmax())


def _detect_not_feeding(
    accumulator: DailyAccumulator, pig_ids: list[int], observed_s: Array, is_feeding: Array
) -> Iterator[AnomalyInterval]:
    """Yield each pig's latest long interval without feeding during which its pen mates fed."""
    median_observed_s = np.median(observed_s, axis=0)
    last_quarter = int(np.flatnonzero(observed_s.any(axis=0))[-1])
    for pig_index, pig_id in enumerate(pig_ids):
        boundaries = np.concatenate([[-1], np.flatnonzero(is_feeding[pig_index]), [last_quarter + 1]]).tolist()
        for fed_quarter, end_quarter in reversed(list(pairwise(boundaries))):
            fasting_quarters = slice(fed_quarter + 1, end_quarter)
            fasting_s = observed_s[pig_index, fed_quarter + 1 : end_quarter].sum()
            is_long = fasting_s >= max(_MIN_FASTING_S, _MIN_OBSERVED_RATIO * median_observed_s[fasting_quarters].sum())
            if is_long and np.median(is_feeding[:, fasting_quarters].sum(axis=1)) >= _MIN_MATE_FEEDING_QUARTERS:
                position = _locate_pig(accumulator, pig_id, fed_quarter + 1, end_quarter)
                yield AnomalyInterval(
                    rule=NOT_FEEDING,
                    pig_id=pig_id,
                    duration_s=fasting_s,
                    is_resolved=end_quarter <= last_quarter,
                    position=position,
                )
                break


def _locate_pig(accumulator: DailyAccumulator, pig_id: int, first_quarter: int, end_quarter: int) -> TimedPosition:
    """Locate the pig in the last snapshot of these quarter-hours, else in any snapshot, else at its last detection."""
    start_s, end_s = (accumulator.start_s + quarter * QUARTER_S for quarter in (first_quarter, end_quarter))
    position = find_latest_position(accumulator.snapshots, pig_id, start_s, end_s) or find_latest_position(
        accumulator.snapshots, pig_id
    )
    return position or accumulator.pigs[pig_id].stationary_period.last_position
