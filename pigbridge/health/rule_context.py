"""The input and output types of an alert rule."""

import datetime as dt
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.health.baselines import BaselineWindow
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics, TimedPosition
from pigbridge.measure.weights import PigWeight

HOUR_S = 3600.0
MIN_VIDEO_S = 2 * HOUR_S
"""Minimum observed time for a pig's daily status, and minimum video for the head count."""
_MIN_COMPLETE_FRACTION = 0.9
"""In a pen that is not recorded until midnight, a day with this fraction of the previous day's video is finished."""
_END_TIME_TOLERANCE_S = HOUR_S
_REFERENCE_DAYS = 3


class RuleResult(NamedTuple):
    """The result of one rule for one pig, or for the pen. A rule yields none for a pig that it cannot evaluate."""

    rule: str
    pig_id: int | None
    """None for the pen."""
    reason: str = ""
    """The alert text, which is written to the CSV files. Empty if the rule found nothing."""
    position: TimedPosition | None = None
    is_resolved: bool = False
    """Whether the condition ended before the day's video did."""
    previous_pig_ids: Sequence[int] = ()
    """Pig IDs that the animal had earlier, if there were ID switches."""


@dataclass
class RuleContext:
    """The day to evaluate, with the history that the rules need."""

    date: dt.date
    today: DayMetrics
    previous_days: list[DayMetrics]
    """The most recent earlier days of the same batch, oldest first."""
    weights: dict[int, PigWeight]
    open_episodes: Collection[tuple[str, int | None]]
    """The rule and pig ID of each episode that was open when the day began."""
    baselines: dict[str, BaselineWindow]
    """State that persists between days. Each rule replaces the entries under its own keys."""

    @property
    def day_fraction(self) -> float:
        """Today's video duration over the longest of the recent days. A few hours are too few to assess behaviour."""
        reference_s = max((day.video_s for day in self.previous_days[-_REFERENCE_DAYS:]), default=0)
        return self.today.video_s / reference_s if reference_s else 1.0

    def get_open_mask(self, rule: str, pig_ids: list[int]) -> Array:
        """Return whether each pig has an open episode of `rule`."""
        return np.array([(rule, pig_id) in self.open_episodes for pig_id in pig_ids], bool)

    def get_open_pig_ids(self, rule: str) -> list[int | None]:
        """Return the pigs that have an open episode of `rule`, with None for the pen."""
        return [pig_id for episode_rule, pig_id in self.open_episodes if episode_rule == rule]

    def get_confident_baseline(self, key: str, rule: str) -> tuple[BaselineWindow, Array]:
        """Return a baseline window without the pigs whose identity confidence is low today.

        Args:
            key: Key into `baselines`.
            rule: A pig with an open episode of this rule keeps its baseline regardless of its confidence.

        Returns:
            The window, and whether each of `today.pigs` has a confident identity.
        """
        window = self.baselines.get(key, BaselineWindow())
        pigs = self.today.pigs
        is_confident = np.array([pig.identity_confidence >= MIN_IDENTITY_CONFIDENCE for pig in pigs], bool)
        dropped_ids = {pig.pig_id for pig, confident in zip(pigs, is_confident, strict=True) if not confident} - {
            *self.get_open_pig_ids(rule)
        }
        columns = [column for column, pig_id in enumerate(window.pig_ids) if pig_id not in dropped_ids]
        return BaselineWindow(
            window.last_date, tuple(window.pig_ids[column] for column in columns), window.values[:, columns]
        ), is_confident

    def locate_pig(self, pig_id: int) -> TimedPosition | None:
        """Return the pig's position in its last snapshot, else at its last detection. None if not observed today."""
        pig = next((pig for pig in self.today.pigs if pig.pig_id == pig_id), None)
        return (pig.snapshot_position or pig.last_seen) if pig else None


def is_day_finished(day: DayMetrics, previous_days: list[DayMetrics]) -> bool:
    """Return whether the last day's video runs to midnight, or as late or as long as on the previous days."""
    remaining_s, *previous_remaining_s = (
        metrics.duration_s - metrics.video_end_offset_s for metrics in (day, *previous_days[-_REFERENCE_DAYS:])
    )
    expected_remaining_s = max(min(previous_remaining_s, default=0), 0)
    has_full_duration = (
        expected_remaining_s > _END_TIME_TOLERANCE_S
        and day.video_s >= _MIN_COMPLETE_FRACTION * previous_days[-1].video_s > 0
    )
    return remaining_s <= expected_remaining_s + _END_TIME_TOLERANCE_S or has_full_duration


def format_duration(duration_s: float) -> str:
    """Format a duration for an alert reason.

    Args:
        duration_s: A non-negative duration.

    Returns:
        Text such as "3 hours": in minutes below about 90 minutes, in hours below 3 days, and otherwise in days.
    """
    hours = round(duration_s / HOUR_S)
    if hours < 2:
        return f"{duration_s / 60:.0f} minutes"
    return f"{hours} hours" if hours < 72 else f"{hours / 24:.0f} days"
