"""Alert episodes. An episode opens when a rule fires, stays open from day to day, and closes on recovery."""

import datetime as dt
import logging
from dataclasses import dataclass, field, replace

from pigbridge.health import pen_rules, pig_rules
from pigbridge.health.alert import Alert
from pigbridge.health.baselines import BaselineWindow
from pigbridge.health.motionless import MOTIONLESS
from pigbridge.health.peer_anomalies import LISTLESS, NOT_FEEDING
from pigbridge.health.rule_context import MIN_VIDEO_S, RuleContext, RuleResult, is_day_finished
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics, TimedPosition
from pigbridge.measure.weights import PigWeight

logger = logging.getLogger(__name__)

OK, CHECK, NOT_ENOUGH_DATA = "ok", "check", "not enough data"
REOPENING_RULES = (MOTIONLESS, NOT_FEEDING, *pen_rules.CAMERA_RULES)
"""Once resolved, these reopen only by meeting their full condition again. Others may oscillate at their threshold."""
_RULES = (*pig_rules.RULES, *pen_rules.RULES)
_MAX_UNEVALUATED_DAYS = 3
"""An episode whose rule cannot be evaluated stays open for this many days of video."""
_HISTORY_DAYS = 7


@dataclass(frozen=True)
class Episode:
    """The state of an episode on one of its days."""

    rule: str
    pig_id: int | None
    """None for the pen."""
    opened: dt.date
    date: dt.date
    reason: str
    position: TimedPosition | None = None
    is_resolved: bool = False
    """Whether the condition ended before the day's video did."""
    unevaluated_days: int = 0
    """Consecutive days, up to this one, on which the rule could not be evaluated."""
    previous_pig_ids: tuple[int, ...] = ()
    """The animal's pig IDs so far, which differ if there were ID switches."""
    since_s: float | None = None
    """Unix start time of a system alert, which distinguishes several episodes on one day."""

    @property
    def alert(self) -> Alert:
        """This day of the episode as a public `Alert`."""
        time_s, position_px = (self.position.time_s, self.position.position_px) if self.position else (None, None)
        return Alert(self.date, self.rule, self.pig_id, self.reason, time_s, position_px)

    @property
    def key(self) -> tuple[object, ...]:
        """An identifier that is the same on all days of the episode."""
        return self.rule, (*self.previous_pig_ids, self.pig_id)[0], self.opened, self.since_s


@dataclass(frozen=True)
class Assessment:
    """The results of all rules for one day."""

    is_finished: bool = True
    """Whether the day's video is complete."""
    episodes: tuple[Episode, ...] = ()
    """All episodes that were open at any time of the day."""
    statuses: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Status and reason by pig ID."""
    is_evaluated: bool = False
    """Whether the pigs were compared with each other or with their own baselines."""

    @property
    def pen_status(self) -> str:
        """CHECK, OK or NOT_ENOUGH_DATA."""
        return CHECK if self.episodes else OK if self.is_evaluated else NOT_ENOUGH_DATA


def assess_days(days: list[DayMetrics], weights: list[dict[int, PigWeight]]) -> list[Assessment]:
    """Evaluate the alert rules on each day in turn.

    Args:
        days: All days, in order.
        weights: For each day, the weights by pig ID.

    Returns:
        One assessment per day. That of undated video is empty.
    """
    assessments: list[Assessment] = []
    baselines: dict[str, BaselineWindow] = {}
    for index in range(len(days)):
        previous = assessments[-1] if assessments else Assessment()
        assessments.append(_assess_day(days[: index + 1], weights[index], previous, baselines, index == len(days) - 1))
    return assessments


def _assess_day(
    days: list[DayMetrics],
    weights: dict[int, PigWeight],
    previous: Assessment,
    baselines: dict[str, BaselineWindow],
    is_last_day: bool,
) -> Assessment:
    """Evaluate the last of `days`, which may be unfinished if `is_last_day`, and advance `baselines` to it in place."""
    today = days[-1]
    dated_days = [day for day in days[-_HISTORY_DAYS - 1 : -1] if day.date]
    if today.date is None:
        return Assessment()
    batch_days = [day for day in dated_days if day.batch_number == today.batch_number]
    present_ids = {pig.pig_id for pig in today.pigs} | {pig.pig_id for pig in today.present_pigs}
    open_episodes = {
        (episode.rule, episode.pig_id): episode
        for episode in previous.episodes
        if not episode.is_resolved
        and (episode.pig_id in present_ids or episode.pig_id is None)
        and (batch_days or episode.rule in pen_rules.CAMERA_RULES)
    }
    is_finished = not is_last_day or is_day_finished(today, dated_days)
    if not batch_days:
        baselines.clear()
    context = RuleContext(today.date, today, batch_days, weights, open_episodes, baselines)
    results = {(result.rule, result.pig_id): result for rule in _RULES for result in rule(context)}
    episodes = _update_episodes(context, results, open_episodes)
    compared_ids = {pig_id for rule, pig_id in results if rule in ("walking", "feeder")}
    is_evaluated = bool(compared_ids) or LISTLESS in today.evaluated_rules or ("pen walking", None) in results
    logger.debug(
        "Day %s: %d pigs compared with their baselines, finished: %s, episodes: %s",
        today.date,
        len(compared_ids),
        is_finished,
        [(episode.rule, episode.pig_id) for episode in episodes],
    )
    return Assessment(is_finished, episodes, _build_statuses(context, compared_ids, episodes), is_evaluated)


def _update_episodes(
    context: RuleContext,
    results: dict[tuple[str, int | None], RuleResult],
    open_episodes: dict[tuple[str, int | None], Episode],
) -> tuple[Episode, ...]:
    """Continue or open an episode for each rule that fired, and carry over those that could not be evaluated."""
    episodes = []
    unmatched = dict(open_episodes)
    uncertain_ids = {pig.pig_id for pig in context.today.pigs if pig.identity_confidence < MIN_IDENTITY_CONFIDENCE}
    fired = {key: result for key, result in results.items() if result.reason}
    for (rule, pig_id), result in fired.items():
        matched_id = next(
            (candidate for candidate in (pig_id, *result.previous_pig_ids) if (rule, candidate) in unmatched), pig_id
        )
        previous = unmatched.pop((rule, matched_id), None)
        if previous is None and rule == pig_rules.FAR_LIGHTER and pig_id in uncertain_ids:
            # The same runt may have had another pig ID on the previous day.
            runt_key = next(
                (key for key in unmatched if key[0] == rule and key[1] in uncertain_ids and key not in fired), None
            )
            previous = unmatched.pop(runt_key) if runt_key else None
        known_ids = [*previous.previous_pig_ids, previous.pig_id] if previous else []
        previous_pig_ids = tuple(
            known_id for known_id in dict.fromkeys([*known_ids, *result.previous_pig_ids]) if known_id is not None
        )
        opened = previous.opened if previous else context.date
        episodes.append(
            Episode(
                rule,
                pig_id,
                opened,
                context.date,
                result.reason,
                result.position,
                result.is_resolved,
                previous_pig_ids=previous_pig_ids,
            )
        )
    for key, episode in unmatched.items():
        if key not in results and episode.unevaluated_days < _MAX_UNEVALUATED_DAYS:
            reason = (
                episode.reason
                if episode.unevaluated_days
                else f"{episode.reason} (as of {episode.date.day} {episode.date:%B})"
            )
            episodes.append(
                replace(episode, date=context.date, reason=reason, unevaluated_days=episode.unevaluated_days + 1)
            )
    return tuple(episodes)


def _build_statuses(
    context: RuleContext, compared_ids: set[int | None], episodes: tuple[Episode, ...]
) -> dict[int, tuple[str, str]]:
    """Return the status and reason of each pig, as written to the daily CSV file."""
    statuses = {}
    for pig in context.today.pigs:
        if pig.observed_s < MIN_VIDEO_S:
            statuses[pig.pig_id] = NOT_ENOUGH_DATA, "seen for under 2 hours"
        elif pig.identity_confidence < MIN_IDENTITY_CONFIDENCE:
            statuses[pig.pig_id] = NOT_ENOUGH_DATA, "cannot be told from its pen mates all day"
        elif pig.pig_id in compared_ids:
            statuses[pig.pig_id] = OK, ""
        else:
            is_partial_day = context.day_fraction < pig_rules.MIN_DAY_FRACTION
            statuses[pig.pig_id] = (
                NOT_ENOUGH_DATA,
                "too little of the day" if is_partial_day else "too few earlier days to compare with",
            )
    for pig_id in {episode.pig_id for episode in episodes if episode.pig_id is not None}:
        statuses[pig_id] = CHECK, "; ".join(episode.reason for episode in episodes if episode.pig_id == pig_id)
    return statuses
