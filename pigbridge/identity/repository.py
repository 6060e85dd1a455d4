"""Persistent storage of the pig ID of every committed tracklet. Only a provisional day is solved afresh."""

import hashlib
import logging
from dataclasses import dataclass, field
from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from pigbridge.array_utils import Array
from pigbridge.diagnostics import Diagnostic
from pigbridge.identity.assignment import ASSIGNMENT_DTYPE
from pigbridge.identity.batches import Batch, apply_batch_events
from pigbridge.identity.clock_offset import ClockOffset
from pigbridge.identity.gallery import Gallery, GalleryEntry
from pigbridge.pen.events import Event
from pigbridge.pen.station_logs import Visit
from pigbridge.store.documents import Documents, Table
from pigbridge.store.observations import ID_NAMESPACE_SIZE
from pigbridge.store.parquet_codec import decode_columns, decode_table, encode_tables

logger = logging.getLogger(__name__)

REFERENCE_BOX_DTYPE = np.dtype([("tracklet_id", "i8"), ("time_s", "f8"), ("box", "f4", 4)])
"""Sampled boxes of a tracklet, by which it is matched when its video is processed again."""
_METADATA_KEY = "identity"
_UNDATED_NAME = "undated"
_TRACKLET_ID_DTYPE = np.dtype([("tracklet_id", "i8")])
_VISIT_ENTRY_DTYPE = np.dtype([("time_s", "f8"), ("label_index", "i8")])
"""A visit's entry time, and its index in `CommittedDay.visit_labels`."""
_VISIT_DURATION_DTYPE = np.dtype([("time_s", "f8")])
_LAYER_TABLE_NAMES = ("initial", "after_events", "corrected")
"""The stored names of `Assignment.layers`."""
_MAX_RECORDED_CHANGES = 100
_MAX_TRACKLET_ID = 2**63 - 1


@dataclass
class Assignment:
    """Each tracklet's pig in three layers of `ASSIGNMENT_DTYPE`, so that events and corrections can be undone."""

    tracklet_ids: Array
    initial: Array
    """The pig that an event has displaced, to be restored if the event is removed. Otherwise as `after_events`."""
    after_events: Array
    """After applying the events: pigs that left, and batches."""
    corrected: Array
    """After also applying corrections, RFID reads and painted numbers."""

    @classmethod
    def from_single_layer(cls, tracklet_ids: Array, layer: Array) -> "Assignment":
        """Create an assignment whose layers are all equal.

        Args:
            tracklet_ids: Shape (N,).
            layer: N rows of `ASSIGNMENT_DTYPE`.

        Returns:
            An assignment with three separate copies of `layer`.
        """
        return cls(tracklet_ids, layer.copy(), layer.copy(), layer.copy())

    @classmethod
    def merge_parts(cls, parts: list["Assignment"]) -> "Assignment":
        """Merge assignments into one.

        Args:
            parts: Any number of assignments, including none. Of two rows for one tracklet, the later is kept.

        Returns:
            One row per tracklet, sorted by tracklet ID.
        """
        parts = [cls.from_single_layer(np.zeros(0, int), np.zeros(0, ASSIGNMENT_DTYPE)), *parts]
        columns = zip(*((part.tracklet_ids, *part.layers) for part in parts), strict=True)
        latest_first = cls(*(np.concatenate(column)[::-1] for column in columns))
        return latest_first[np.unique(latest_first.tracklet_ids, return_index=True)[1]]

    @property
    def layers(self) -> tuple[Array, Array, Array]:
        """The layers, from initial to corrected."""
        return self.initial, self.after_events, self.corrected

    @property
    def pig_ids(self) -> set[int]:
        """The pigs that have a tracklet in any layer."""
        return {pig_id for pig_id in np.unique([layer["pig_id"] for layer in self.layers]).tolist() if pig_id > 0}

    def overlay_pigs(self, rows: Array, pig_ids: set[int]) -> Array:
        """Return a copy of `rows` with the rows that `initial`, or else `after_events`, assigns to one of `pig_ids`."""
        for layer in (self.after_events, self.initial):
            rows = np.where(np.isin(layer["pig_id"], list(pig_ids)), layer, rows)
        return rows

    def relabel_tracklet(self, tracklet_id: int, pig_id: int) -> None:
        """Give a tracklet `pig_id`, in place, in each layer that agrees with `corrected`."""
        for layer in self.layers:
            layer["pig_id"][(self.tracklet_ids == tracklet_id) & (layer["pig_id"] == self.corrected["pig_id"])] = pig_id

    def permute_pig_ids(self, permutation: dict[int, int]) -> None:
        """Replace pig IDs in every layer, simultaneously and in place.

        Args:
            permutation: The new ID for each old ID. Other IDs are unchanged.
        """
        for layer in self.layers:
            old_ids = layer["pig_id"].copy()
            for old_id, new_id in permutation.items():
                layer["pig_id"][old_ids == old_id] = new_id

    def __getitem__(self, rows: Array) -> "Assignment":
        return Assignment(self.tracklet_ids[rows], *(layer[rows] for layer in self.layers))


class CommittedDay(BaseModel):
    """The header of one day's stored assignment."""

    day: date | None
    """None for undated video."""
    revision: int = 0
    """Increases with every commit, across all days."""
    input_hash: str = ""
    """A hash of all inputs. While it is unchanged, the observations need not be read."""
    video_hash: str = ""
    """A hash that identifies the day's observations."""
    evidence_hash: str | None = None
    """A hash of the corrections and RFID reads that were applied, or None if unknown."""
    assignment_hash: str = ""
    """A hash of the corrected assignment."""
    head_count: int | None = None
    """The head count that the solver was given."""
    id_namespaces: list[int] = []
    """The ID namespaces of its tracklets."""
    tracklet_id_range: tuple[int, int] = (0, _MAX_TRACKLET_ID)
    """Inclusive bounds of its tracklet IDs, which separate the days of a source that runs for months."""
    previous_tracklet_ids: dict[int, int] = {}
    """The ID of each pig's last tracklet before this day."""
    initial_entries: list[GalleryEntry] = []
    """Each pig's state when it was first visible, for matching earlier video that arrives late."""
    gallery: Gallery = Gallery()
    """The gallery at the end of the day."""
    batch_id_by_pig: dict[int, int] = {}
    """The batch in which each pig of the assignment got its ID."""
    tags: dict[int, str] = {}
    """The RFID tags that were first read on this day, by pig ID."""
    assigned_names: dict[int, str] = {}
    """The names that this day's corrections introduced, by pig ID."""
    visit_labels: list[tuple[str, str]] = []
    """The distinct pairs of tag and zone among its visits."""
    visit_hashes: dict[str, str] = {}
    """For each zone, a hash of the visits that its log files last contained."""
    clock_offsets: dict[str, ClockOffset] = {}
    """The clock offset of each zone's station."""
    station_feeding_s: dict[str, float] = {}
    """Each tag's time in the feeder stations over the full day, with or without video."""
    confirmed_correction_hashes: list[str] = []
    """A hash of each correction that has been reported as applied."""
    diagnostics: list[Diagnostic] = []
    """The questions on whether a new batch has started, and the corrections that were not used."""
    is_batch_uncertain: bool = False
    """Whether the pigs changed size and nothing confirms or denies a new batch."""
    dropped_tracklet_ids: dict[int, int] = {}
    """A tracklet of each pig that only an earlier solution had, by which a later solution can restore its ID."""


@dataclass
class DayTables:
    """The tables that are stored with a `CommittedDay`."""

    assignment: Assignment
    reference_boxes: Array = field(default_factory=lambda: np.zeros(0, REFERENCE_BOX_DTYPE))
    visits: list[Visit] = field(default_factory=list)
    """Stored because a station's log file may cover only the last few days."""


class IdentityMetadata(BaseModel):
    """The counters and lists that belong to no single day."""

    next_pig_id: int = 1
    """The lowest unused pig ID."""
    batches: list[Batch] = []
    cancelled_batches: list[Batch] = []
    """Those that were removed or denied. If one is restored, so are the IDs of its pigs."""
    next_batch_id: int = 1
    """The lowest unused batch ID."""
    withdrawn_days: list[date] = []
    """Days that were committed, and whose video now has other dates."""
    changes: list[str] = []
    """Descriptions of the latest changes to committed assignments."""

    def update_batches(self, events: list[Event], timezone: ZoneInfo) -> None:
        """Apply the "new batch" and "same batch" events among `events`, whose dates are in `timezone`."""
        known_batches = self.batches + self.cancelled_batches
        self.batches = apply_batch_events(known_batches, events, timezone, self.next_batch_id)
        batch_ids = {batch.id for batch in self.batches}
        self.cancelled_batches = [batch for batch in known_batches if batch.id not in batch_ids]
        self.next_batch_id = max(self.next_batch_id, max(batch_ids, default=0) + 1)


class IdentityRepository:
    """The committed days of one pen. As an iterator, it allocates pig IDs that have never been used.

    Args:
        documents: Where the days are stored.

    Attributes:
        metadata: Changes to it are stored by `save_metadata`, `commit_day` and `withdraw_day`.
        days: The header of each committed day.
    """

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self.metadata = documents.read_model(Table.STATE, _METADATA_KEY, IdentityMetadata) or IdentityMetadata()
        headers = map(CommittedDay.model_validate_json, documents.read_all(Table.IDENTITY_DAYS).values())
        self.days = {header.day: header for header in headers}

    def __next__(self) -> int:
        self.metadata.next_pig_id += 1
        return self.metadata.next_pig_id - 1

    def __iter__(self) -> "IdentityRepository":
        return self

    def is_provisional(self, day: date | None) -> bool:
        """Return whether `day` is undated, or no later day has committed pigs."""
        return not any(day and other and other > day and entry.initial_entries for other, entry in self.days.items())

    def load_tables(self, day: date | None) -> DayTables | None:
        """Read the tables of a committed day.

        Args:
            day: The date, or None for undated video.

        Returns:
            The tables, or None if the day is not committed.
        """
        content = self._documents.read(Table.ASSIGNMENTS, format_day_name(day))
        return _decode_tables(content, self.days[day].visit_labels) if content and day in self.days else None

    def commit_day(self, header: CommittedDay, tables: DayTables) -> None:
        """Store a day, replacing any earlier version.

        Args:
            header: Its `revision`, and the fields that summarise `tables`, are set here.
            tables: The day's tables.
        """
        assignment = tables.assignment
        header.revision = max([0, *(day.revision for day in self.days.values())]) + 1
        header.id_namespaces = np.unique(assignment.tracklet_ids // ID_NAMESPACE_SIZE).tolist()
        if len(assignment.tracklet_ids):
            header.tracklet_id_range = int(assignment.tracklet_ids.min()), int(assignment.tracklet_ids.max())
        content = assignment.tracklet_ids.tobytes() + assignment.corrected.tobytes()
        header.assignment_hash = hashlib.sha256(content).hexdigest()[:16]
        header.visit_labels = list(dict.fromkeys((visit.tag, visit.zone) for visit in tables.visits))
        label_indexes = {label: index for index, label in enumerate(header.visit_labels)}
        visit_entries = [(visit.entry_s, label_indexes[visit.tag, visit.zone]) for visit in tables.visits]
        visit_durations = [(visit.exit_s - visit.entry_s,) for visit in tables.visits]
        stored_tables = dict(zip(_LAYER_TABLE_NAMES, assignment.layers, strict=True))
        stored_tables |= {
            "tracklets": assignment.tracklet_ids.astype(_TRACKLET_ID_DTYPE),
            "reference_boxes": tables.reference_boxes,
            "visit_entries": np.array(visit_entries, _VISIT_ENTRY_DTYPE),
            "visit_durations": np.array(visit_durations, _VISIT_DURATION_DTYPE),
        }
        self.days[header.day] = header
        self.save_metadata()
        self._documents.write_model(Table.IDENTITY_DAYS, format_day_name(header.day), header)
        self._documents.write(Table.ASSIGNMENTS, format_day_name(header.day), encode_tables(stored_tables, {}))
        logger.debug(
            "Committed %d tracklets of %s as revision %d",
            len(assignment.tracklet_ids),
            format_day_name(header.day),
            header.revision,
        )

    def withdraw_day(self, day: date | None) -> None:
        """Delete a committed day whose video now has other dates, and list it in `metadata.withdrawn_days`.

        Args:
            day: The date, or None for undated video, which is not listed.
        """
        logger.debug("Withdrawing the committed identities of %s", format_day_name(day))
        self.metadata.withdrawn_days += [day] if day and day not in self.metadata.withdrawn_days else []
        self.save_metadata()
        self.days.pop(day, None)
        for table in (Table.IDENTITY_DAYS, Table.ASSIGNMENTS):
            self._documents.write(table, format_day_name(day), None)

    def detach_day(self, day: date | None) -> None:
        """Stop other video from being matched to a day's pigs. Their IDs stay allocated.

        Args:
            day: The date, or None for undated video. A day without stored tables is ignored.
        """
        if tables := self.load_tables(day):
            self.commit_day(self.days[day].model_copy(update={"initial_entries": [], "input_hash": ""}), tables)

    def record_changes(self, changes: list[str]) -> None:
        """Append to `metadata.changes` in memory, dropping the oldest entries beyond its limit.

        Args:
            changes: Descriptions of changes to committed assignments.
        """
        self.metadata.changes = [*self.metadata.changes, *changes][-_MAX_RECORDED_CHANGES:]

    def save_metadata(self) -> None:
        """Store `metadata`."""
        self._documents.write_model(Table.STATE, _METADATA_KEY, self.metadata)


def format_day_name(day: date | None) -> str:
    """Format a day as a document key.

    Args:
        day: The date, or None for undated video.

    Returns:
        The ISO date, or "undated".
    """
    return str(day or _UNDATED_NAME)


def _decode_tables(content: bytes, labels: list[tuple[str, str]]) -> DayTables:
    columns = decode_columns(content)
    entries = decode_table(columns, "visit_entries", _VISIT_ENTRY_DTYPE).tolist()
    durations_s = decode_table(columns, "visit_durations", _VISIT_DURATION_DTYPE)["time_s"].tolist()
    return DayTables(
        Assignment(
            decode_table(columns, "tracklets", _TRACKLET_ID_DTYPE)["tracklet_id"],
            *(decode_table(columns, name, ASSIGNMENT_DTYPE) for name in _LAYER_TABLE_NAMES),
        ),
        decode_table(columns, "reference_boxes", REFERENCE_BOX_DTYPE),
        [
            Visit(round(entry_s, 3), round(entry_s + duration_s, 3), *labels[label_index])
            for (entry_s, label_index), duration_s in zip(entries, durations_s, strict=True)
        ],
    )
