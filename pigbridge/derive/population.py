"""The pen's population from day to day: its gallery, its batch and its expected head count."""

from dataclasses import dataclass, field
from datetime import date, timedelta

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity.batches import Batch
from pigbridge.identity.gallery import Gallery, Occupancy, find_pig_by_label
from pigbridge.identity.repository import Assignment
from pigbridge.measure.day_metrics import DayMetrics, Presence, TimedPosition
from pigbridge.pen.events import PIG_ID_PREFIX, Event
from pigbridge.pen.settings import HeadCount

_PRESENCE_KINDS = ("left", "joined")


@dataclass
class PenPopulation:
    """The state of the pen on `day`.

    Except for `diagnostics`, fields are replaced and never modified in place, so a shallow copy is a snapshot.
    """

    events: list[Event]
    batches: list[Batch]
    head_counts: list[HeadCount]
    names: dict[int, str]
    """The pen file's names, by pig ID."""
    gallery: Gallery = field(default_factory=Gallery)
    tags: dict[int, str] = field(default_factory=dict)
    """RFID tags and names from corrections, by pig ID."""
    day: date | None = None
    returned_ids: list[int] = field(default_factory=list)
    """The pigs that have rejoined the pen since the previous day with video."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """A diagnostic for each event that could not be applied."""
    count_changes: list[tuple[date, int]] = field(default_factory=list)
    """The date and the signed size of each change of the head count by an event."""

    def begin_day(self, day: date | None) -> None:
        """Advance to `day`, applying the events and batch starts since the previous day, except `starting_batch`."""
        self.gallery, self.returned_ids = self.gallery.start_next_day(), []
        if day is not None:
            previous_day = self.day or date.min
            # On one date, pigs leave (0), then a batch starts (0.5), and then pigs join (1).
            events = (event for event in self.events if event.kind in _PRESENCE_KINDS)
            schedule = [(_get_effective_date(event), event.kind == "joined", event) for event in events]
            schedule += [(batch.day, 0.5, batch) for batch in self.batches if batch.day != day]  # type: ignore[misc]
            due = (item for item in schedule if previous_day < item[0] <= day)
            for _, _, change in sorted(due, key=lambda item: item[:2]):
                if isinstance(change, Batch):
                    self.gallery = self.gallery.start_new_batch(change.id).model_copy(update={"occupancy": Occupancy()})
                elif not self._is_same_day_absence(change):
                    self._apply_event(change)
        self.day = day

    @property
    def starting_batch(self) -> Batch | None:
        """The batch that starts at some time on `day`, unless the gallery has already switched to it."""
        return next(
            (batch for batch in self.batches if batch.day == self.day and batch.id != self.gallery.batch_id), None
        )

    def get_expected_count(self, batch_id: int) -> int | None:
        """Compute the expected head count on `day`.

        Args:
            batch_id: The current batch, or the one that is starting.

        Returns:
            The last count that the user gave, adjusted for the pigs that have joined or left since, or None if it is
            unknown. A count that was lowered, as after a sale, expires with its batch.
        """
        batch = next((batch for batch in self.batches if batch.id == batch_id), None)
        batch_start = batch.day if batch else date.min
        effective_counts = [
            count for count in self.head_counts if (count.effective_from or date.min) <= (self.day or date.min)
        ]
        latest = effective_counts[-1] if effective_counts else HeadCount(pig_count=None, effective_from=None)
        was_lowered = len(effective_counts) > 1 and (latest.pig_count or 0) < (effective_counts[-2].pig_count or 0)
        if batch and batch.head_count and (latest.effective_from or date.min) <= batch_start:
            base_count, since = batch.head_count, batch_start
        elif latest.pig_count is None or (was_lowered and (latest.effective_from or date.min) < batch_start):
            return None
        else:
            base_count, since = (
                latest.pig_count,
                max(batch_start, latest.effective_from + timedelta(1) if latest.effective_from else date.min),
            )
        return max(base_count + self._sum_count_changes(since), 0)

    def attach_population(self, metrics: DayMetrics, earlier_days: list[DayMetrics]) -> DayMetrics:
        """Set the batch, the expected count and the present pigs of `metrics` in place, and return it."""
        gallery = self.gallery
        previous = next((day for day in reversed(earlier_days) if day.date and (day.pigs or day.present_pigs)), None)
        if previous and metrics.date:
            metrics.batch_number = previous.batch_number + (previous.batch_id != gallery.batch_id)
        else:  # A batch may have ended during the first day.
            metrics.batch_number = 1 + any(pig.pig_id in gallery.departed_ids for pig in metrics.pigs)
        metrics.batch_id = gallery.batch_id
        batch_start = next((batch.day for batch in self.batches if batch.id == gallery.batch_id), date.min)
        metrics.expected_head_count = self.get_expected_count(gallery.batch_id)
        metrics.head_count_change = self._sum_count_changes(batch_start)
        metrics.is_partial_view = gallery.is_partial_view
        metrics.present_pigs = [
            Presence(
                pig_id=pig.id,
                unseen_s=pig.unseen_s,
                last_seen=TimedPosition(time_s=pig.last_seen_s, position_px=pig.centre),
            )
            for pig in gallery.pigs
        ]
        return metrics

    def find_substitute_pigs(self, committed_gallery: Gallery, committed: Assignment) -> set[int]:
        """Find the pigs that `day` added while a departure was in effect that has since been removed.

        Args:
            committed_gallery: The gallery at the end of `day`, as it was committed.
            committed: The day's committed assignment.

        Returns:
            The day's new pigs, which must be solved again, if a restored pig has no tracklet. Otherwise none.
        """
        restored_ids = set(committed_gallery.departed_ids).intersection(self.gallery.pig_ids) - set(self.returned_ids)
        has_unseen_pig = not self.starting_batch and not restored_ids <= committed.pig_ids
        return committed.pig_ids - set(self.gallery.batch_pig_ids) if has_unseen_pig else set()

    def find_pig(self, label: str) -> int | None:
        """Return the ID of the current batch's pig with this name, tag, painted number or ID, or None."""
        return find_pig_by_label(
            label, self.gallery.batch_pig_ids, self.names, self.tags, self.gallery.painted_number_labels
        )

    def _sum_count_changes(self, since: date) -> int:
        return sum(change for day, change in self.count_changes if day >= since)

    def _is_same_day_absence(self, event: Event) -> bool:
        """Return whether `event` is the departure or the return of a pig that was back on the day that it left."""

        def normalize_label(label: str) -> str:  # On a batch's first day, its pigs are not yet in the gallery.
            pig_id = self.find_pig(label) or find_pig_by_label(label, self.names, self.names)
            return str(pig_id or label.casefold().removeprefix(PIG_ID_PREFIX))

        label = normalize_label(event.pig_label)
        events = [
            other for other in self.events if other.day == event.day and normalize_label(other.pig_label) == label
        ]
        kinds, index = [other.kind for other in events], events.index(event)
        if event.kind == "left":
            return "joined" in kinds[index:]
        return "left" in kinds[:index] and self.find_pig(event.pig_label) in (None, *self.gallery.pig_ids)

    def _apply_event(self, event: Event) -> None:
        pig_id = self.find_pig(event.pig_label) if event.pig_label else None
        if event.kind == "joined" and pig_id is not None:
            if pig_id not in self.gallery.pig_ids:
                self.count_changes = [*self.count_changes, (event.day, 1)]
            self.gallery = self.gallery.reactivate_pigs([pig_id])
            self.returned_ids = [*self.returned_ids, pig_id]
        elif event.kind == "joined":
            self.count_changes = [*self.count_changes, (event.day, event.head_count or 1)]
        elif pig_id is not None and pig_id not in self.gallery.departed_ids:
            self.count_changes = [*self.count_changes, (event.day, -1)]
            self.gallery = self.gallery.deactivate_pigs([pig_id], permanently=True)
        else:
            self.diagnostics.append(
                create_diagnostic(
                    DiagnosticCode.EVENT_PIG_ABSENT, location=event.location, pig=event.pig_label, day=event.day
                )
            )


def is_pig_gone(events: list[Event], *, is_present: bool, last_day: date | None) -> bool:
    """Return whether a pig is out of the pen after all of its events, including those after the last video.

    Args:
        events: That pig's events, in order. Only "left" and "joined" are used.
        is_present: Whether the pig is among the present pigs of `last_day`.
        last_day: The date of the last video.
    """
    last = next((event for event in reversed(events) if event.kind in _PRESENCE_KINDS), None)
    if last and (last.kind == "left" or last.day > (last_day or date.min)):
        return last.kind == "left"
    return not is_present


def _get_effective_date(event: Event) -> date:
    """Return the first day that an event affects. A pig that left is still present on the day of the event."""
    return event.day + timedelta(1) if event.kind == "left" else event.day
