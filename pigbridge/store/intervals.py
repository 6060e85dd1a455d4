"""Set operations on half-open time intervals, given as (start, end) in seconds."""

from collections.abc import Iterable

Interval = tuple[float, float]
_TOLERANCE_S = 1e-3


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    """Compute the union of intervals.

    Args:
        intervals: Intervals in any order.

    Returns:
        Disjoint intervals in ascending order. Those that overlap or are within a millisecond are merged.
    """
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + _TOLERANCE_S:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def subtract_intervals(intervals: Iterable[Interval], excluded: Iterable[Interval]) -> list[Interval]:
    """Compute the set difference of two collections of intervals.

    Args:
        intervals: The intervals to subtract from.
        excluded: The intervals to subtract, in any order. They may overlap.

    Returns:
        The remaining parts that are longer than a millisecond, in the order of `intervals`.
    """
    remaining, excluded = [], merge_intervals(excluded)
    for start, end in intervals:
        for excluded_start, excluded_end in excluded:
            if excluded_start < end and excluded_end > start:
                remaining.append((start, excluded_start))
                start = excluded_end
        remaining.append((start, end))
    return [(start, end) for start, end in remaining if end - start > _TOLERANCE_S]


def shift_intervals(intervals: Iterable[Interval], offset_s: float) -> list[Interval]:
    """Shift intervals in time.

    Args:
        intervals: Pairs of start and end, in seconds.
        offset_s: Added to each start and end.

    Returns:
        The shifted intervals, in the same order.
    """
    return [(start + offset_s, end + offset_s) for start, end in intervals]


def sum_durations_s(intervals: Iterable[Interval]) -> float:
    """Sum the durations of intervals.

    Args:
        intervals: Pairs of start and end, in seconds.

    Returns:
        The total. Overlapping time is counted more than once.
    """
    return sum(end - start for start, end in intervals)
