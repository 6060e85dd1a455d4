"""Detection of pigs that have not moved for hours, from the stationary periods of pig IDs and from image regions."""

import math

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.activity import is_pen_active
from pigbridge.measure.daily_accumulator import DailyAccumulator
from pigbridge.measure.day_metrics import (
    QUARTER_S,
    AnomalyInterval,
    PixelPosition,
    SnapshotPosition,
    StationaryRegion,
    TimedPosition,
)
from pigbridge.measure.pig_accumulator import MIN_MOTIONLESS_S, StationaryPeriod
from pigbridge.measure.snapshots import find_latest_position

MOTIONLESS = "motionless"
SAME_POSITION_LENGTHS = 0.3
"""Two records of a motionless pig refer to the same animal if their positions are within this many body lengths."""
_MIN_ACTIVE_QUARTERS = 4
"""Minimum number of quarter-hours of the interval in which the pig's pen mates must be active."""
_UNCONDITIONAL_DURATION_S = 14 * 3600.0
"""From this duration, a pig is motionless whether or not its pen mates were active."""
_DURATION_TOLERANCE_S = 3600.0
_SAME_BODY_LENGTHS = 0.25
"""Two centres within this many body lengths of each other belong to one animal."""


def detect_motionless_intervals(
    accumulator: DailyAccumulator, pig_ids: list[int], observed_s: Array, distance_lengths: Array
) -> list[AnomalyInterval]:
    """Detect the day's motionless intervals.

    Args:
        accumulator: The day's totals so far.
        pig_ids: The pig of each row.
        observed_s: Time for which each pig was observed, shape (pigs, quarters).
        distance_lengths: Distance walked in body lengths, same shape.

    Returns:
        At most one interval per pig ID and per stationary region. An ongoing interval takes precedence over a
        resolved one.
    """

    def is_anomalous(pig_id: int, duration_s: float, end_s: float) -> bool:
        is_pen_mate = np.array(pig_ids) != pig_id
        first_quarter, last_quarter = (
            max(int((time_s - accumulator.start_s) // QUARTER_S), 0) for time_s in (end_s - duration_s, end_s)
        )
        is_active = is_pen_active(observed_s[is_pen_mate], distance_lengths[is_pen_mate])
        active_quarters = is_active[first_quarter : last_quarter + 1].sum()
        active_quarters += sum(
            start_s > end_s - duration_s - QUARTER_S for start_s in accumulator.previous_state.active_period_starts_s
        )
        return bool(active_quarters >= _MIN_ACTIVE_QUARTERS or duration_s >= _UNCONDITIONAL_DURATION_S)

    pig_periods = [
        (pig_id, period, period is not pig.stationary_period)
        for pig_id, pig in accumulator.pigs.items()
        for period in (pig.stationary_period, *pig.ended_stationary_periods[::-1])
        if period.duration_s >= MIN_MOTIONLESS_S
    ]
    regions = [(region, False) for region in accumulator.stationary_regions] + [
        (region, True) for region in accumulator.ended_stationary_regions[::-1]
    ]
    intervals = []
    for region, is_resolved in regions:
        if (
            region.duration_s >= MIN_MOTIONLESS_S
            and region.pig_id in pig_ids
            and is_anomalous(region.pig_id, region.duration_s, region.last_seen_s)
        ):
            overlapping = [
                (pig_id, period, has_ended)
                for pig_id, period, has_ended in pig_periods
                if _is_period_in_region(region, period)
            ]
            if not is_resolved or all(has_ended for _, _, has_ended in overlapping):
                pig_periods = [entry for entry in pig_periods if entry not in overlapping]
                intervals.append(
                    _build_region_interval(
                        accumulator, region, [pig_id for pig_id, _, _ in overlapping], is_resolved=is_resolved
                    )
                )
    intervals += [
        _build_period_interval(accumulator, pig_id, period, is_resolved=is_resolved)
        for pig_id, period, is_resolved in pig_periods
        if is_anomalous(pig_id, period.duration_s, period.last_position.time_s)
    ]
    interval_by_pig: dict[int, AnomalyInterval] = {}
    for interval in sorted(intervals, key=lambda interval: (interval.pig_id, interval.is_resolved)):
        interval_by_pig.setdefault(interval.pig_id, interval)

    # An episode is keyed by its first pig ID, so no two intervals may start with the same one.
    used_ids = set(interval_by_pig)
    for interval in interval_by_pig.values():
        interval.previous_pig_ids = [
            pig_id for pig_id in interval.previous_pig_ids if pig_id == interval.pig_id or pig_id not in used_ids
        ]
        used_ids.update(interval.previous_pig_ids[:1])
    return list(interval_by_pig.values())


def is_explained_by_motionless(interval: AnomalyInterval, motionless_intervals: list[AnomalyInterval]) -> bool:
    """Test whether another rule's interval is a consequence of the pig being motionless.

    Returns:
        True if a motionless interval of the same pig ID is nearly as long, or one of another ID marks the same body.
    """
    return any(
        motionless.duration_s >= interval.duration_s - _DURATION_TOLERANCE_S
        if motionless.pig_id == interval.pig_id
        else _marks_same_body(interval, motionless)
        for motionless in motionless_intervals
    )


def _marks_same_body(interval: AnomalyInterval, motionless: AnomalyInterval) -> bool:
    position = motionless.position
    is_concurrent = 0 <= motionless.position.time_s - interval.position.time_s <= motionless.duration_s
    return (
        is_concurrent
        and isinstance(position, SnapshotPosition)
        and _is_same_body(position.position_px, interval.position.position_px, position.length_px)
    )


def _is_same_body(position_px: PixelPosition, other_position_px: PixelPosition, length_px: float) -> bool:
    return math.dist(position_px, other_position_px) < _SAME_BODY_LENGTHS * length_px


def _is_period_in_region(region: StationaryRegion, period: StationaryPeriod) -> bool:
    is_concurrent = (
        period.last_position.time_s > region.last_seen_s - region.duration_s
        and region.last_seen_s > period.last_position.time_s - period.duration_s
    )
    return is_concurrent and _is_same_body(period.last_position.position_px, region.position_px, region.length_px)


def _build_region_interval(
    accumulator: DailyAccumulator, region: StationaryRegion, pig_ids: list[int], *, is_resolved: bool
) -> AnomalyInterval:
    """Convert a region to an interval. `pig_ids` are those with a long stationary period of their own in it."""
    position = TimedPosition(time_s=region.last_seen_s, position_px=region.position_px)
    end_s = region.last_seen_s if is_resolved else np.inf
    if snapshot_times_s := [
        snapshot.time_s
        for snapshot in accumulator.snapshots
        if region.last_seen_s - region.duration_s <= snapshot.time_s <= end_s
    ]:
        position = SnapshotPosition(
            time_s=snapshot_times_s[-1], position_px=region.position_px, length_px=region.length_px
        )
    pig_ids = list(dict.fromkeys([*pig_ids, *region.pig_ids]))
    previous_pig_ids = pig_ids if pig_ids != [region.pig_id] else []
    return AnomalyInterval(
        rule=MOTIONLESS,
        pig_id=region.pig_id,
        duration_s=region.duration_s,
        is_resolved=is_resolved,
        position=position,
        previous_pig_ids=previous_pig_ids,
    )


def _build_period_interval(
    accumulator: DailyAccumulator, pig_id: int, period: StationaryPeriod, *, is_resolved: bool
) -> AnomalyInterval:
    position = (
        find_latest_position(
            accumulator.snapshots, pig_id, period.last_position.time_s - period.duration_s, period.last_position.time_s
        )
        or period.last_position
    )
    return AnomalyInterval(
        rule=MOTIONLESS, pig_id=pig_id, duration_s=period.duration_s, is_resolved=is_resolved, position=position
    )
