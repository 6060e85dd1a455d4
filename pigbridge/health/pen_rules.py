"""Alert rules for the whole pen and its camera. None of them needs identities.

Rule names and reasons are written to the CSV files.
"""

from collections.abc import Iterator

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.health import baselines
from pigbridge.health.baselines import BaselineWindow, RatioThresholds
from pigbridge.health.rule_context import HOUR_S, MIN_VIDEO_S, RuleContext, RuleResult, format_duration

CAMERA_RULES = ("frozen", "dark", "dirty lens")
_DECREASE_THRESHOLDS = RatioThresholds(0.65, 0, 0.8)
_INCREASE_THRESHOLDS = RatioThresholds(1 / 1.7, 0, 1 / 1.35)
_BEHAVIOR_RULES = (
    ("pen walking", "distance_px", "the whole pen walked {:.0%} less than usual", None),
    ("pen feeder", "feeder_s", "the whole pen fed {:.0%} less than usual", None),
    (
        "pen drinking",
        "drinker_s",
        "the whole pen spent {:.0%} less time at the drinker than usual",
        "the whole pen spent {:.0%} more time at the drinker than usual",
    ),
    (
        "pen lying",
        "standing_s",
        "the whole pen lay more, and stood {:.0%} less than usual",
        "the whole pen was restless, and stood {:.0%} more than usual",
    ),
)
"""Rule name, hourly column, reason for a decrease, and reason for an increase if that is also anomalous."""
_MIN_DAY_FRACTION = 0.5
_BASELINE_DAYS = 3
_EMPTY_PEN_S = 3 * HOUR_S
_EMPTY_PARTIAL_VIEW_S = 12 * HOUR_S
"""Replaces `_EMPTY_PEN_S` if the camera covers only part of the pen."""
_HUDDLING_WINDOW_HOURS = 3
_MIN_HUDDLING_FRACTION = 0.5
"""Minimum fraction of the pigs' time spent huddling within the window."""
_MIN_HUDDLING_INCREASE = 0.3
"""Minimum increase of that fraction over the same hours of the baseline days."""
_MIN_KNOWN_POSTURE_S = 1800.0
"""Time per pig for which the posture must be known for an hour to count."""
_FROZEN_THRESHOLD_S = 600.0
_DARK_THRESHOLD_S = 1200.0
_UNCLEAR_SNAPSHOT_THRESHOLD = 3
_DAYLIGHT_HOURS = slice(9, 16)
"""The hours that are expected to be lit until there is a baseline."""


def check_head_count(context: RuleContext) -> Iterator[RuleResult]:
    """Check that the expected number of pigs was visible at once. Applies only if the whole pen is in view."""
    today = context.today
    if today.video_s < MIN_VIDEO_S or today.is_partial_view or not today.pigs:
        return
    previous_counts = [
        day.head_count + today.head_count_change - day.head_count_change
        for day in context.previous_days
        if day.video_s >= MIN_VIDEO_S
    ]
    baseline_count = (
        max(previous_counts, default=0)
        if context.get_open_pig_ids("count")
        else int(np.median(previous_counts[-_BASELINE_DAYS:] or [0]))
    )
    expected_count = today.expected_head_count or baseline_count
    if today.max_visible_count >= expected_count:
        yield RuleResult("count", None)
    elif context.day_fraction >= _MIN_DAY_FRACTION:  # at night, a pig may be occluded by the others for hours
        longest_unseen = max(today.present_pigs, key=lambda pig: pig.unseen_s, default=None)
        position = (
            (context.locate_pig(longest_unseen.pig_id) or longest_unseen.last_seen)
            if longest_unseen and longest_unseen.unseen_s >= HOUR_S
            else None
        )
        yield RuleResult(
            "count", None, f"at most {today.max_visible_count} of {expected_count} pigs were seen at once", position
        )


def check_empty_pen(context: RuleContext) -> Iterator[RuleResult]:
    """Check whether the most recent hours of video contain no pig."""
    empty_s = 0.0
    for day in (context.today, *context.previous_days[::-1]):
        occupied_hours = np.flatnonzero(day.get_pig_hourly("observed_s").sum(axis=0))
        empty_s += sum(day.hourly_video_s[occupied_hours[-1] + 1 if len(occupied_hours) else 0 :])
        if len(occupied_hours):
            break
    if empty_s >= (_EMPTY_PARTIAL_VIEW_S if context.today.is_partial_view else _EMPTY_PEN_S) - 1:
        yield RuleResult("no pigs", None, f"no pig was seen in the last {format_duration(empty_s)} of video")
    elif context.today.pigs:
        yield RuleResult("no pigs", None)


def check_pen_behavior(context: RuleContext) -> Iterator[RuleResult]:
    """Compare the pen's mean walking, feeding, drinking and standing with its baseline."""
    today = context.today
    if context.day_fraction < _MIN_DAY_FRACTION or not today.pigs:
        return
    for rule, column, decrease_reason, increase_reason in _BEHAVIOR_RULES:
        has_metric = np.isfinite(today.get_pig_hourly(column)).all(axis=1)
        if has_metric.mean() < 0.5:
            continue
        amounts, observed_s = (
            today.get_pig_hourly(name)[has_metric].mean(axis=0)[None] for name in (column, "observed_s")
        )
        baseline_key = f"{rule} {today.pose_index}"
        was_anomalous = np.array([bool(context.get_open_pig_ids(rule))])
        window = context.baselines.get(baseline_key, BaselineWindow())
        comparison, context.baselines[baseline_key] = baselines.compare_with_baseline(
            window,
            context.date,
            [0],
            amounts,
            observed_s,
            was_anomalous,
            _DECREASE_THRESHOLDS,
            _INCREASE_THRESHOLDS if increase_reason else None,
        )
        if comparison.is_anomalous[0]:
            ratio = float(comparison.ratios[0])
            yield RuleResult(
                rule,
                None,
                decrease_reason.format(1 - ratio)
                if ratio < 1 or not increase_reason
                else increase_reason.format(ratio - 1),
            )
        elif np.isfinite(comparison.ratios[0]):
            yield RuleResult(rule, None)


def check_huddling(context: RuleContext) -> Iterator[RuleResult]:
    """Compare huddling with the same hours of recent days, since pigs huddle more at night and when young."""
    known_s = context.today.get_pen_hourly("huddling_known_s")
    pig_count = max(len(context.today.pigs), 1)
    if not (known_s >= _MIN_KNOWN_POSTURE_S * pig_count).any():
        return
    with baselines.suppress_nan_warnings():
        fractions = np.where(
            known_s >= _MIN_KNOWN_POSTURE_S * pig_count, context.today.get_pen_hourly("huddling_s") / known_s, np.nan
        )
        window = context.baselines.get("huddling", BaselineWindow()).append_day(
            context.date, [0], fractions[None], _BASELINE_DAYS + 2
        )
        baseline_fractions = np.nanmean(window.values[:-1, 0], axis=0)
    context.baselines["huddling"] = window
    hours = np.flatnonzero(np.isfinite(fractions + baseline_fractions))
    if len(hours) < _HUDDLING_WINDOW_HOURS:
        return
    actual, expected = (
        np.convolve(values[hours], np.ones(_HUDDLING_WINDOW_HOURS) / _HUDDLING_WINDOW_HOURS, "valid")
        for values in (fractions, baseline_fractions)
    )
    min_increase = _MIN_HUDDLING_INCREASE / (2 if context.get_open_pig_ids("huddling") else 1)
    is_anomalous = (actual >= _MIN_HUDDLING_FRACTION) & (actual - expected >= min_increase)
    if is_anomalous.any():
        window.values[-1, 0] = baseline_fractions  # an anomalous day must not enter the baseline
        peak_index = np.argmax((actual - expected) * is_anomalous)
        reason = (
            f"the pigs lay huddled for {actual[peak_index]:.0%} of the time, against {expected[peak_index]:.0%} usually"
        )
        yield RuleResult("huddling", None, reason)
    elif context.day_fraction >= _MIN_DAY_FRACTION:
        yield RuleResult("huddling", None)


def check_frozen_video(context: RuleContext) -> Iterator[RuleResult]:
    """Check for video in which the frames do not change."""
    frozen_s = context.today.get_pen_hourly("frozen_s")
    valid_s = np.array(context.today.hourly_video_s)
    reason = f"the picture was frozen for {format_duration(frozen_s.sum())}"
    yield from _evaluate_camera_fault(context, "frozen", frozen_s, valid_s, _FROZEN_THRESHOLD_S, reason)


def check_dark_video(context: RuleContext) -> Iterator[RuleResult]:
    """Check for dark video in normally lit hours. Hours next to dark ones are skipped, as dusk and the clocks shift."""
    dark_s = context.today.get_pen_hourly("dark_s")
    valid_s = np.array(context.today.hourly_video_s)
    baseline_fractions = _update_fault_baseline(context, "dark", dark_s, valid_s)
    expect_lit = np.zeros(len(dark_s), bool)
    expect_lit[_DAYLIGHT_HOURS] = True
    is_near_dark = np.convolve(baseline_fractions > 0.1, np.ones(3), "same") > 0
    expect_lit = np.where(np.isnan(baseline_fractions), expect_lit, True) & ~is_near_dark
    reason = f"the picture was dark for {format_duration(dark_s[expect_lit].sum())} when it is usually lit"
    yield from _evaluate_camera_fault(
        context, "dark", dark_s * expect_lit, valid_s * expect_lit, _DARK_THRESHOLD_S, reason
    )


def check_dirty_lens(context: RuleContext) -> Iterator[RuleResult]:
    """Check for unclear snapshots, only in hours in which this camera has been clear, since some cameras never are."""
    unclear_counts = context.today.get_pen_hourly("unclear")
    clear_counts = context.today.get_pen_hourly("clear")
    baseline_fractions = _update_fault_baseline(context, "dirty lens", unclear_counts, clear_counts)
    expect_clear = np.where(
        np.isnan(baseline_fractions), clear_counts.cumsum() >= _UNCLEAR_SNAPSHOT_THRESHOLD, baseline_fractions < 0.1
    )
    if not context.previous_days:
        expect_clear[_DAYLIGHT_HOURS.stop :] = False
    reason = "the picture was not clear: look for dirt, mist or a cobweb on the lens"
    yield from _evaluate_camera_fault(
        context,
        "dirty lens",
        unclear_counts * expect_clear,
        clear_counts * expect_clear,
        _UNCLEAR_SNAPSHOT_THRESHOLD,
        reason,
    )


def _update_fault_baseline(context: RuleContext, rule: str, faulty: Array, valid: Array) -> Array:
    """Add today's hourly amounts to the rule's baseline, which is held constant while an episode is open.

    Returns:
        For each hour, the lowest faulty fraction of the previous days, or NaN if they had no video in it.
    """
    window = context.baselines.get(rule, BaselineWindow())
    with baselines.suppress_nan_warnings():
        fractions = np.where(faulty + valid > 0, faulty / (faulty + valid), np.nan)
        window = window.append_day(context.date, [0], fractions[None], _BASELINE_DAYS + 1)
        baseline_fractions = np.nanmin(window.values[:-1, 0], axis=0)
    if context.get_open_pig_ids(rule):
        window.values[-1, 0] = baseline_fractions
    context.baselines[rule] = window
    return baseline_fractions


def _evaluate_camera_fault(
    context: RuleContext, rule: str, faulty: Array, valid: Array, threshold: float, reason: str
) -> Iterator[RuleResult]:
    """Yield the result of a camera rule, given the faulty and the valid amount of each hour."""
    was_open = bool(context.get_open_pig_ids(rule))
    if faulty.sum() >= threshold or (was_open and faulty.any()):
        yield RuleResult(rule, None, reason, is_resolved=_has_recovered(faulty, valid, threshold, was_open=was_open))
    elif valid.any():
        yield RuleResult(rule, None)


def _has_recovered(faulty: Array, valid: Array, threshold: float, *, was_open: bool) -> bool:
    """Apply hysteresis to the hourly amounts of a camera fault.

    A fault ends once consecutive fault-free hours have a valid amount of `threshold`. The next one starts once the
    faulty amount reaches `threshold` again.

    Returns:
        Whether there is no fault at the end of the day.
    """
    faulty_total = threshold * was_open
    valid_streak = 0.0
    for faulty_amount, valid_amount in zip(faulty.tolist(), valid.tolist(), strict=True):
        faulty_total = faulty_total + faulty_amount
        valid_streak = 0.0 if faulty_amount else valid_streak + valid_amount
        if valid_streak >= threshold:
            faulty_total = 0.0
    return faulty_total < threshold


RULES = (
    check_head_count,
    check_empty_pen,
    check_pen_behavior,
    check_huddling,
    check_frozen_video,
    check_dark_video,
    check_dirty_lens,
)
