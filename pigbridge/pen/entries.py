"""Entries: the weights, events, corrections and ear tags that were entered in the browser, as rows of the database."""

from dataclasses import dataclass, field
from datetime import date, datetime
from zoneinfo import ZoneInfo

from pigbridge.pen.events import PIG_ID_PREFIX, Event, IdentityCorrection
from pigbridge.pen.weigh_sheet import ScaleWeight
from pigbridge.store.repository import Store
from pigbridge.video.start_time import to_unix_seconds

SheetRow = ScaleWeight | IdentityCorrection | Event
BATCH_KINDS = ("new batch", "same batch")
PRESENCE_KINDS = ("left", "joined")


@dataclass(frozen=True)
class Entry:
    """A row of the table `entries`. Entries compare by value, without their IDs."""

    kind: str
    """`weight`, `tag`, or an event of the events file."""
    time: str
    """An ISO date or the result of `format_timestamp`. Empty for a tag that was not entered at a dated snapshot."""
    pig_label: str = ""
    """As in `Event`. Empty for the whole pen."""
    x_px: float | None = None
    y_px: float | None = None
    head_count: int | None = None
    weight_kg: float | None = None
    note: str = ""
    tag: str = ""
    """The pig's ear tag. Empty if the entry removes it."""
    pen_file_tag: str = ""
    """The pig's name in the pen file when `tag` was entered. If that name changes, it takes precedence."""
    id: int | None = field(default=None, compare=False)

    @property
    def day(self) -> date:
        """The local date."""
        return datetime.fromisoformat(self.time).date()

    @property
    def location(self) -> str:
        """The entry's name in messages, corresponding to a sheet's "events.csv, row 3"."""
        return f"Entry {self.id}"

    @property
    def pig_id(self) -> int | None:
        """The pig's ID, or None if `pig_label` is not one."""
        digits = self.pig_label.removeprefix(PIG_ID_PREFIX)
        return int(digits) if digits != self.pig_label and digits.isdecimal() else None

    @property
    def subject(self) -> tuple[object, ...]:
        """What the entry makes a statement about. Two entries with one subject repeat or contradict each other."""
        if self.kind == "tag":
            return "tag", self.pig_label
        if self.kind == "is":
            return "is", self.time, self.x_px, self.y_px
        group = next((kinds for kinds in (BATCH_KINDS, PRESENCE_KINDS) if self.kind in kinds), None)
        details = self.kind, self.time, self.x_px, self.y_px, self.note
        return self.pig_label, *((group, self.day) if group else details)

    def to_sheet_row(self, zone: ZoneInfo) -> SheetRow:
        """Return the equivalent row of a sheet. For a tag, it is the correction that gives the position its pig ID."""
        location = self.location
        if self.weight_kg is not None:
            return ScaleWeight(self.day, self.pig_label or None, self.weight_kg, location)
        unix_s = to_unix_seconds(datetime.fromisoformat(self.time), zone)
        position_px = None if self.x_px is None or self.y_px is None else (self.x_px, self.y_px)
        if position_px and self.kind in ("is", "tag"):
            return IdentityCorrection(unix_s, self.pig_label, position_px, location)
        return Event(unix_s, self.day, self.kind, self.pig_label, self.head_count, location, self.note, position_px)


def load_entries(store: Store) -> list[Entry]:
    """Load a store's entries, in the order in which they were first entered."""
    return [Entry(*row) for row in store.database.query("SELECT * FROM entries ORDER BY id")]


def read_entries_revision(store: Store) -> int:
    """Read a number that increases whenever an edit is saved or undone."""
    return store.database.query("SELECT coalesce(max(revision), 0) FROM edits")[0][0]


def merge_names(pen_file_names: dict[int, str], entries: list[Entry]) -> dict[int, str]:
    """Overlay the pen file's names with the entered ear tags.

    Args:
        pen_file_names: The current names by pig ID.
        entries: A tag entry applies until its pig's name in the pen file changes. Other kinds are ignored.

    Returns:
        The non-empty names by pig ID.
    """
    entered_tags = {
        entry.pig_id: entry.tag
        for entry in entries
        if entry.kind == "tag" and entry.pig_id and entry.pen_file_tag == pen_file_names.get(entry.pig_id, "")
    }
    return {pig_id: name for pig_id, name in (pen_file_names | entered_tags).items() if name}


def format_timestamp(unix_s: float, zone: ZoneInfo) -> str:
    """Format a time for an entry or the events file, in the shortest unambiguous form.

    Args:
        unix_s: Seconds since the epoch, which are rounded to milliseconds.
        zone: The pen's time zone.

    Returns:
        ISO text such as "2027-01-02 08:30:00". It has a UTC offset only in the hour that repeats when DST ends.
    """
    local_time = datetime.fromtimestamp(round(unix_s, 3), zone)
    is_repeated_hour = local_time.replace(fold=0).utcoffset() != local_time.replace(fold=1).utcoffset()
    iso_text = local_time.isoformat(" ", "milliseconds" if local_time.microsecond else "seconds")
    return iso_text if is_repeated_hour else iso_text[: -len("+00:00")]
