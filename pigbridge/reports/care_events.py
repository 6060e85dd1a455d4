"""Matches treatments, departures and alert acknowledgements in the events file to pigs and episodes."""

import datetime as dt
import math

import numpy as np

from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.episodes import Episode
from pigbridge.health.motionless import MOTIONLESS, SAME_POSITION_LENGTHS
from pigbridge.identity.gallery import find_pig_by_label
from pigbridge.measure.day_metrics import DayMetrics, SnapshotPosition
from pigbridge.pen.events import Event

CARE_EVENT_LABELS = {"treated": "Treated", "left": "Gone", "joined": "Back"}
"""Display label of each event kind that concerns one pig's care."""


def group_care_events(history: PenHistory, day: DayMetrics) -> dict[int, list[Event]]:
    """Return the care events of each pig in the batch of `day`, in chronological order."""
    events = [event for event in history.events if event.kind in CARE_EVENT_LABELS and event.pig_label]
    if not events:
        return {}
    batch_days = [other for other in history.days if other.batch_number == day.batch_number]
    pig_ids, names = {pig.pig_id for other in batch_days for pig in other.pigs}, history.names
    previous_batch_end = max(
        (other.date for other in history.days if other.date and other.batch_number < day.batch_number),
        default=dt.date.min,
    )
    events_by_pig: dict[int, list[Event]] = {}
    for event in events:
        if (
            event.day > previous_batch_end
            and (pig_id := find_pig_by_label(event.pig_label, pig_ids, names)) is not None
        ):
            events_by_pig.setdefault(pig_id, []).append(event)
    return events_by_pig


def is_acknowledged(history: PenHistory, episode: Episode) -> bool:
    """Return whether a `seen` event that is dated within the episode acknowledges it."""
    pig_ids = [pig_id for pig_id in (*episode.previous_pig_ids, episode.pig_id) if pig_id is not None]

    def matches_episode(event: Event) -> bool:
        if event.note not in ("", episode.rule) or (
            find_pig_by_label(event.pig_label, pig_ids, history.names) is None if pig_ids else event.pig_label
        ):
            return False
        if episode.since_s is not None:
            return abs(event.unix_s - episode.since_s) <= 1
        # Two motionless pigs may have shared one ID, so the position in the event selects between them.
        if episode.rule == MOTIONLESS and event.position_px and isinstance(episode.position, SnapshotPosition):
            position_px = np.multiply(event.position_px, history.image_size) / history.get_reference_size(
                history.days[-1]
            )
            if (
                math.dist(position_px, episode.position.position_px)
                >= SAME_POSITION_LENGTHS * episode.position.length_px
            ):
                return False
        return episode.opened <= event.day <= episode.date

    return any(matches_episode(event) for event in history.events if event.kind == "seen")
