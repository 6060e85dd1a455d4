"""Alert rules for individual pigs.

To add a rule, write a function that takes a `RuleContext` and yields `RuleResult`s, and list it in `RULES`. Rule names
and reasons are written to the CSV files.
"""

import logging
from collections.abc import Iterator

import numpy as np

from pigbridge.health import baselines
from pigbridge.health.baselines import BaselineComparison, BaselineWindow, RatioThresholds
from pigbridge.health.motionless import MOTIONLESS
from pigbridge.health.peer_anomalies import LISTLESS, NOT_FEEDING
from pigbridge.health.rule_context import HOUR_S, RuleContext, RuleResult, format_duration
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, AnomalyInterval
from pigbridge.measure.pig_accumulator import MIN_MOTIONLESS_S

logger = logging.getLogger(__name__)

FAR_LIGHTER = "far lighter"
IDENTITY_FREE_RULES = (MOTIONLESS, LISTLESS, NOT_FEEDING, FAR_LIGHTER)
"""The rules that work without a persistent identity."""
_WALKING_THRESHOLDS = RatioThresholds(0.5, 0.72, 0.8)
_FEEDER_THRESHOLDS = RatioThresholds(0.3, 0.5, 0.7)
MIN_DAY_FRACTION = 0.75
"""Minimum `RuleContext.day_fraction` for comparing a pig with its baseline."""
_MISSING_THRESHOLD_S = 6 * HOUR_S
_MIN_STATION_LOG_RATIO = 0.4
"""If the median feeding time falls to this fraction of the previous day's, the station log is taken as incomplete."""
_MIN_VIDEO_TO_CLOSE_S = 600.0
"""Video duration after which a motionless episode closes even if its pig was not observed."""


def check_anomaly_intervals(context: RuleContext) -> Iterator[RuleResult]:
    """Continue or close the open motionless, listless and not-feeding episodes, and report the day's intervals."""
    today = context.today
    for pig_id in context.get_open_pig_ids(MOTIONLESS):
        stationary_s = today.end_state.stationary_periods.get(pig_id or 0, (0.0,))[0]
        if region := next((region for region in today.end_state.stationary_regions if pig_id in region.pig_ids), None):
            position = (last_position := context.locate_pig(region.pig_id)) and last_position.model_copy(
                update={"position_px": region.position_px}
            )
            reason = f"has not moved for {format_duration(region.duration_s)}"
            previous_pig_ids = region.pig_ids * (len(region.pig_ids) > 1)
            yield RuleResult(MOTIONLESS, region.pig_id, reason, position, previous_pig_ids=previous_pig_ids)
        elif pig_id is not None and stationary_s >= MIN_MOTIONLESS_S:
            yield RuleResult(
                MOTIONLESS, pig_id, f"has not moved for {format_duration(stationary_s)}", context.locate_pig(pig_id)
            )
        elif pig_id in today.end_state.stationary_periods or today.video_s >= _MIN_VIDEO_TO_CLOSE_S:
            yield RuleResult(MOTIONLESS, pig_id)
    for rule in today.evaluated_rules:
        yield from (RuleResult(rule, pig_id) for pig_id in context.get_open_pig_ids(rule))
    # These come last, so that they replace the results above for the same rule and pig.
    for interval in today.anomaly_intervals:
        yield RuleResult(
            interval.rule,
            interval.pig_id,
            _format_interval_reason(interval),
            interval.position,
            interval.is_resolved,
            interval.previous_pig_ids,
        )


def _format_interval_reason(interval: AnomalyInterval) -> str:
    duration = format_duration(interval.duration_s)
    if interval.rule == MOTIONLESS:
        return (
            f"did not move for {duration}, but has moved since"
            if interval.is_resolved
            else f"has not moved for {duration}"
        )
    if interval.rule == NOT_FEEDING:
        return (
            f"{'was not' if interval.is_resolved else 'has not been'} at the feeder for {duration} while its mates fed"
        )
    return (
        f"walked {1 - interval.activity_ratio:.0%} less than its mates for {duration}"
        + ", and then picked up" * interval.is_resolved
    )


def check_missing_pigs(context: RuleContext) -> Iterator[RuleResult]:
    """Check for confidently identified pigs that have not been detected for hours of video."""
    today = context.today
    latest_confidence = {
        pig.pig_id: pig.identity_confidence for day in [*context.previous_days, today] for pig in day.pigs
    }
    for pig in today.present_pigs if today.pigs else ():
        is_identified = (
            latest_confidence.get(pig.pig_id, 0) >= MIN_IDENTITY_CONFIDENCE
            or ("not seen", pig.pig_id) in context.open_episodes
        )
        if pig.unseen_s >= _MISSING_THRESHOLD_S and is_identified:
            reason = f"not seen in the last {format_duration(pig.unseen_s)} of video"
            yield RuleResult("not seen", pig.pig_id, reason, context.locate_pig(pig.pig_id) or pig.last_seen)
        else:
            yield RuleResult("not seen", pig.pig_id)


def check_runts(context: RuleContext) -> Iterator[RuleResult]:
    """Report runts. Episodes expire instead of being closed, since a pig at the threshold would oscillate."""
    for runt in context.today.runts:
        reason = f"about {100 * (1 - np.exp(runt.log_ratio)):.0f}% smaller than its pen mates"
        yield RuleResult(FAR_LIGHTER, runt.pig_id, reason, runt.position)


def check_pig_behavior(context: RuleContext) -> Iterator[RuleResult]:
    """Compare each pig's walking and feeder time with its baseline. A station log takes precedence for feeding."""
    today = context.today
    pig_ids = [pig.pig_id for pig in context.today.pigs]
    if context.day_fraction < MIN_DAY_FRACTION or not pig_ids:
        return
    behaviors = (
        ("walking", "walked", "distance_px", _WALKING_THRESHOLDS),
        ("feeder", "fed", "feeder_s", _FEEDER_THRESHOLDS),
    )
    for rule, verb, column, thresholds in behaviors:
        baseline_key = f"{rule} {today.pose_index}"
        window, is_confident = context.get_confident_baseline(baseline_key, rule)
        amounts = np.where(is_confident[:, None], today.get_pig_hourly(column), np.nan)
        was_anomalous = context.get_open_mask(rule, pig_ids)
        if np.isfinite(amounts).any():
            comparison, window = baselines.compare_with_baseline(
                window, context.date, pig_ids, amounts, today.get_pig_hourly("observed_s"), was_anomalous, thresholds
            )
            results = _build_results(
                context, rule, pig_ids, comparison, f"{verb} {{:.0%}} less than usual, against its pen mates"
            )
            yield from (
                result for result in results if rule != "feeder" or result.pig_id not in today.station_feeding_s
            )
        context.baselines[baseline_key] = window


def check_station_feeding(context: RuleContext) -> Iterator[RuleResult]:
    """Compare each pig's logged feeding time with its baseline. Ear tags make this independent of ID switches."""
    feeding_s = context.today.station_feeding_s
    previous_feeding_s = next(
        (day.station_feeding_s for day in reversed(context.previous_days) if day.station_feeding_s), {}
    )
    if not feeding_s:
        return
    if np.median([*feeding_s.values()]) <= _MIN_STATION_LOG_RATIO * np.median([*previous_feeding_s.values()] or [0]):
        logger.debug("Day %s: station log skipped as incomplete (%d pigs logged)", context.date, len(feeding_s))
        return
    if context.day_fraction >= MIN_DAY_FRACTION:
        pig_ids = list(feeding_s)
        # The comparison needs at least two hourly columns, so the daily total is repeated.
        amounts = np.tile(np.array([*feeding_s.values()])[:, None], 2)
        window = context.baselines.get("station", BaselineWindow())
        was_anomalous = context.get_open_mask("feeder", pig_ids)
        comparison, context.baselines["station"] = baselines.compare_with_baseline(
            window, context.date, pig_ids, amounts, np.full(amounts.shape, HOUR_S), was_anomalous, _FEEDER_THRESHOLDS
        )
        yield from _build_results(
            context, "feeder", pig_ids, comparison, "fed {:.0%} less than usual, by the station's log"
        )


def check_stalled_growth(context: RuleContext) -> Iterator[RuleResult]:
    """Check for pigs that have stopped growing within the current growth segment."""
    if not context.weights or context.day_fraction < MIN_DAY_FRACTION:
        return
    growth_segment = max(weight.growth_segment for weight in context.weights.values())
    pig_ids = [pig.pig_id for pig in context.today.pigs]
    window, is_confident = context.get_confident_baseline(f"growth {growth_segment}", "growth")
    log_sizes = [context.weights[pig_id].log_size if pig_id in context.weights else np.nan for pig_id in pig_ids]
    comparison, context.baselines[f"growth {growth_segment}"] = baselines.detect_growth_stalls(
        window,
        context.date,
        pig_ids,
        np.where(is_confident, log_sizes, np.nan),
        context.get_open_mask("growth", pig_ids),
    )
    yield from _build_results(
        context, "growth", pig_ids, comparison, "has fallen behind its own growth in the last days"
    )


def _build_results(
    context: RuleContext, rule: str, pig_ids: list[int], comparison: BaselineComparison, reason_template: str
) -> Iterator[RuleResult]:
    """Convert a baseline comparison to rule results.

    Yields:
        One result per evaluated pig, with `reason_template` formatted with the relative decrease if it is anomalous.
        A pig that only a station identifies gets no position.
    """
    confident_ids = {pig.pig_id for pig in context.today.pigs if pig.identity_confidence >= MIN_IDENTITY_CONFIDENCE}
    for pig_id, ratio, is_anomalous in zip(
        pig_ids, comparison.ratios.tolist(), comparison.is_anomalous.tolist(), strict=True
    ):
        if is_anomalous:
            yield RuleResult(
                rule,
                pig_id,
                reason_template.format(1 - ratio),
                context.locate_pig(pig_id) if pig_id in confident_ids else None,
            )
        elif not np.isnan(ratio):
            yield RuleResult(rule, pig_id)


RULES = (
    check_anomaly_intervals,
    check_missing_pigs,
    check_pig_behavior,
    check_station_feeding,
    check_stalled_growth,
    check_runts,
)
