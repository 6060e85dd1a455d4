"""The view model of a pen's status, shared by the HTML report, the terminal, the farm summary and notifications."""

import datetime as dt
from collections.abc import Iterable

from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.episodes import CHECK, NOT_ENOUGH_DATA, OK, Episode
from pigbridge.health.motionless import MOTIONLESS
from pigbridge.health.pig_rules import IDENTITY_FREE_RULES
from pigbridge.health.rule_context import MIN_VIDEO_S
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics, SerializableModel, SnapshotPosition
from pigbridge.pen.events import Event
from pigbridge.reports.care_events import CARE_EVENT_LABELS, group_care_events, is_acknowledged
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store

_CACHE_KEY = "pen_summary"
_MAX_HEADLINE_TITLES = 4
_UNCERTAIN_IDENTITY_ADVICE = "The pigs may be mixed up, so go by its position and not by its number or name."
_RING_RADIUS_LENGTHS = 0.68
"""Radius of the ring drawn around a pig, in body lengths."""


class AlertReason(SerializableModel):
    """One alert episode. Fields other than `text` and `is_acknowledged` are those of `DeliveredAlert`."""

    rule: str
    text: str
    opened_on: dt.date
    date: dt.date
    """The episode's latest day."""
    is_resolved: bool = False
    pig_ids: list[int] = []
    """Every ID that the pig has had during the episode. Empty for an alert on the whole pen."""
    opened_at_s: float | None = None
    """Unix time at which a system alert opened."""
    position: SnapshotPosition | None = None
    """Position of a motionless pig."""
    is_acknowledged: bool = False
    """Whether a `seen` event acknowledges the episode."""


class LocationImage(SerializableModel):
    """A snapshot, and the ring that marks the pig on it."""

    jpeg: bytes
    size: tuple[int, int]
    """Width and height of the frame that `centre_px` and `radius_px` refer to. The JPEG may be smaller."""
    centre_px: tuple[float, float]
    radius_px: float
    time_text: str


class AlertGroup(SerializableModel):
    """All alerts of one pig, or of the whole pen if `pig_id` is None."""

    pig_id: int | None
    title: str
    reasons: list[AlertReason]
    location_image: LocationImage | None = None
    advice: str = ""
    last_care_text: str = ""
    """The pig's latest care event, such as a treatment."""

    @property
    def seen(self) -> bool:
        """Whether every alert is acknowledged."""
        return all(reason.is_acknowledged for reason in self.reasons)

    @property
    def urgency(self) -> int:
        """2 for a motionless pig, 1 for any other open alert, and 0 if all are resolved."""
        return max(0 if reason.is_resolved else 2 if reason.rule == MOTIONLESS else 1 for reason in self.reasons)

    @property
    def text(self) -> str:
        """The title and all reasons as one sentence."""
        return f"{self.title}: {'; '.join(reason.text for reason in self.reasons)}."


class PenSummary(SerializableModel):
    """A pen's status, headline and alerts."""

    pen: str
    """The pen's name. Empty if it has none."""
    date: dt.date | None = None
    """The report day. None without dated video."""
    finished: bool = False
    video_end_time: str = ""
    """Local time, as HH:MM, at which the video of an unfinished day ends: the report day's or the next day's."""
    status: str = NOT_ENOUGH_DATA
    headline: str
    detail: str = ""
    alert_groups: list[AlertGroup] = []
    """Most urgent first."""
    pen_row: dict[str, object] = {}
    """The report day's row of `pen.csv`."""

    @classmethod
    def load(cls, store: Store) -> "PenSummary | None":
        """Load the summary that was cached with the latest reports.

        Args:
            store: The pen's store. No lock is needed.

        Returns:
            The summary, or None if the cache has no valid one.
        """
        return store.documents.read_model(Table.CACHE, _CACHE_KEY, cls)

    def save(self, store: Store) -> None:
        """Write the summary to the store's cache."""
        store.documents.write_model(Table.CACHE, _CACHE_KEY, self)


def build_pen_summary(history: PenHistory, day_index: int | None = None) -> PenSummary:
    """Summarise a pen's status and alerts.

    Args:
        history: The pen's assessed days.
        day_index: Index in `history.days` of a day to summarise alone. None summarises the report day together with
            every alert since.

    Returns:
        The summary, with an empty `pen_row`.
    """
    name = history.settings.pen.name or ""
    if not history.days:
        groups = _build_alert_groups(history, history.current_episodes, None)
        return PenSummary(
            pen=name,
            status=CHECK if groups else NOT_ENOUGH_DATA,
            headline=_format_headline(groups),
            alert_groups=groups,
        )
    index = history.report_day_index if day_index is None else day_index
    day, assessment = history.days[index], history.assessments[index]
    last_day = history.days[-1 if day_index is None else index]
    episodes = history.current_episodes if day_index is None else assessment.episodes
    groups = _build_alert_groups(history, episodes, last_day)
    status = CHECK if groups else assessment.pen_status
    video_end_time = ""
    if not history.assessments[-1].is_finished and last_day is history.days[-1] and last_day.date:
        end_s = max(interval.end_s for interval in last_day.pose_intervals)
        video_end_time = f"{dt.datetime.fromtimestamp(end_s, history.settings.zone):%H:%M}"
    pig_statuses = [pig_status for pig_status, _ in assessment.statuses.values()]
    return PenSummary(
        pen=name,
        date=day.date,
        finished=assessment.is_finished and day.date is not None,
        video_end_time=video_end_time,
        status=status,
        headline="Nothing to report" if status == OK else _format_headline(groups),
        detail=_describe_missing_data(day, assessment.is_evaluated, pig_statuses),
        alert_groups=groups,
    )


def build_alert_reason(episode: Episode) -> AlertReason:
    """Convert an episode to its view model.

    Args:
        episode: The episode as it stood on one day.

    Returns:
        The reason, not marked as seen.
    """
    pig_ids = [*episode.previous_pig_ids, *([] if episode.pig_id is None else [episode.pig_id])]
    position = episode.position
    return AlertReason(
        rule=episode.rule,
        text=episode.reason,
        opened_on=episode.opened,
        date=episode.date,
        is_resolved=episode.is_resolved,
        pig_ids=pig_ids,
        opened_at_s=episode.since_s,
        position=position if episode.rule == MOTIONLESS and isinstance(position, SnapshotPosition) else None,
    )


def format_pig_title(pig_id: int, names: dict[int, str]) -> str:
    """Format a pig's ID and name for display.

    Args:
        pig_id: The pig's ID.
        names: Names or ear tags by pig ID.

    Returns:
        Text such as "Pig 8 (Bella)", or "Pig 8" for a pig without a name.
    """
    return f"Pig {pig_id} ({names[pig_id]})" if pig_id in names else f"Pig {pig_id}"


def format_care_event(event: Event) -> str:
    """Format a care event for display.

    Args:
        event: An event whose kind is in `CARE_EVENT_LABELS`.

    Returns:
        Text such as "Treated on 6 Jan: penicillin".
    """
    return f"{CARE_EVENT_LABELS[event.kind]} on {format_day(event.day)}{f': {event.note}' if event.note else ''}"


def format_day(day: dt.date) -> str:
    """Format a date without its year.

    Args:
        day: A date or datetime.

    Returns:
        Text such as "6 Jan".
    """
    return f"{day.day} {day:%b}"


def _format_headline(groups: list[AlertGroup]) -> str:
    if not groups:
        return "Nothing could be judged"
    titles = [group.title[0].lower() + group.title[1:] for group in groups]
    if len(titles) > _MAX_HEADLINE_TITLES:
        pig_count = sum(group.pig_id is not None for group in groups)
        titles = [f"{pig_count} pigs", *(["the pen"] if pig_count < len(groups) else [])]
    return "Check " + " and ".join(filter(None, [", ".join(titles[:-1]), titles[-1]]))


def _describe_missing_data(day: DayMetrics, is_evaluated: bool, pig_statuses: list[str]) -> str:
    """Explain what the alert rules could not evaluate. The text is empty if they evaluated everything."""
    if day.date is None:
        return "The video has no date."
    if not day.pigs:
        return "No pig was seen."
    if not is_evaluated:
        is_short = day.video_s < MIN_VIDEO_S
        return "There are under 2 hours of video." if is_short else "There is too little yet to compare the pigs with."
    skipped_count = pig_statuses.count(NOT_ENOUGH_DATA)
    if not skipped_count:
        return ""
    return f"{skipped_count} of {len(pig_statuses)} pigs could not be compared with their own past."


def _build_alert_groups(history: PenHistory, episodes: Iterable[Episode], day: DayMetrics | None) -> list[AlertGroup]:
    """Group episodes by pig, most urgent first, with the names and care events as of `day`."""
    episodes_by_pig: dict[int | None, list[Episode]] = {}
    for episode in episodes:
        episodes_by_pig.setdefault(episode.pig_id, []).append(episode)
    names = history.get_names_on(day.date) if day and episodes_by_pig else {}
    care_texts = _format_latest_care(history, day) if day and episodes_by_pig else {}
    groups = []
    for pig_id, pig_episodes in episodes_by_pig.items():
        image = _find_location_image(history, pig_episodes)
        needs_advice = image and any(_is_identity_uncertain(history, episode) for episode in pig_episodes)
        groups.append(
            AlertGroup(
                pig_id=pig_id,
                title="The pen" if pig_id is None else format_pig_title(pig_id, names),
                reasons=[
                    build_alert_reason(episode).model_copy(
                        update={"is_acknowledged": is_acknowledged(history, episode)}
                    )
                    for episode in pig_episodes
                ],
                location_image=image,
                advice=_UNCERTAIN_IDENTITY_ADVICE if needs_advice else "",
                last_care_text=care_texts.get(pig_id, ""),
            )
        )
    return sorted(groups, key=lambda group: (-group.urgency, group.pig_id or 0))


def _format_latest_care(history: PenHistory, day: DayMetrics) -> dict[int | None, str]:
    """Format each pig's latest care event up to `day`. For the last day with video, later events count too."""
    last_date = day.date if day.date and day is not history.days[-1] else dt.date.max
    events_by_pig = group_care_events(history, day).items()
    return {
        pig_id: format_care_event(event)
        for pig_id, events in events_by_pig
        for event in events
        if event.day <= last_date
    }


def _is_identity_uncertain(history: PenHistory, episode: Episode) -> bool:
    """Return whether the episode locates a pig reliably, but may give it the wrong ID."""
    if episode.rule not in IDENTITY_FREE_RULES:
        return False
    pigs = (pig for day in history.days if day.date == episode.date for pig in day.pigs)
    return any(pig.pig_id == episode.pig_id and pig.identity_confidence < MIN_IDENTITY_CONFIDENCE for pig in pigs)


def _find_location_image(history: PenHistory, episodes: list[Episode]) -> LocationImage | None:
    """Return the latest snapshot on which any of the episodes locates its pig."""
    position = max(
        (episode.position for episode in episodes if isinstance(episode.position, SnapshotPosition)),
        key=lambda position: position.time_s,
        default=None,
    )
    jpeg = position and next(
        (day.snapshots[position.time_s] for day in reversed(history.days) if position.time_s in day.snapshots), None
    )
    if not (position and jpeg):
        return None
    local_time = dt.datetime.fromtimestamp(position.time_s, history.settings.zone)
    return LocationImage(
        jpeg=jpeg,
        size=history.image_size,
        centre_px=position.position_px,
        radius_px=_RING_RADIUS_LENGTHS * position.length_px,
        time_text=f"{local_time:%H:%M} on {format_day(local_time)}",
    )
