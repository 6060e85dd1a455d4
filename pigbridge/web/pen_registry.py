"""The pens that are served, from one output directory or from all those of a farm."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from pigbridge.api.farm import FarmConfig
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.derive.population import is_pig_gone
from pigbridge.diagnostics import BATCH_QUESTION_CODES, Diagnostic
from pigbridge.errors import CorruptFileError, InputError, PigbridgeError
from pigbridge.health.episodes import NOT_ENOUGH_DATA, OK
from pigbridge.identity.repository import IdentityRepository
from pigbridge.measure.day_metrics import PixelPosition, TimedPosition
from pigbridge.migration.store_access import migrate_farm_state, needs_migration, open_store
from pigbridge.pen.edit_log import IS_UNPUBLISHED, load_edits
from pigbridge.pen.entries import BATCH_KINDS, Entry, SheetRow, format_timestamp, load_entries, read_entries_revision
from pigbridge.pen.events import Event, IdentityCorrection
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import load_sheet_rows
from pigbridge.reports.care_events import CARE_EVENT_LABELS
from pigbridge.reports.farm_summary import FARM_STATE_DIRECTORY, JobOutcome, load_job_outcomes, load_pen_summary
from pigbridge.reports.overview import Overview
from pigbridge.reports.pen_summary import PenSummary, format_day, format_pig_title
from pigbridge.reports.status import is_video_stale
from pigbridge.store.repository import Store
from pigbridge.web.pen_editor import PenEditor

logger = logging.getLogger(__name__)

_KIND_LABELS = CARE_EVENT_LABELS | {"is": "Identified in a picture", "seen": "Alert seen"}
_SINGLE_PEN_KEY = "pen"
"""The pen's key in URLs when a single output directory is served."""


def hash_identity_rows(rows: list[SheetRow]) -> str:
    """Hash those rows that can give an animal another pig ID: the corrections and the batch events."""
    corrections = [(row.unix_s, row.pig_label, row.position_px) for row in rows if isinstance(row, IdentityCorrection)]
    batch_events = [(row.unix_s, row.kind) for row in rows if isinstance(row, Event) and row.kind in BATCH_KINDS]
    return compute_digest(corrections, batch_events)


class PenRegistry:
    """The served pens, each with an editor that lasts as long as the server.

    Attributes:
        output_directory: The farm's output directory, or that of the single pen.
        editors: Each pen's editor, by the key that identifies the pen in URLs.
    """

    def __init__(self, target: Path) -> None:
        """Find the pens, and migrate or restore each store that has an older format or is corrupt.

        Args:
            target: A pen's output directory, a farm file, or a farm's output directory.

        Raises:
            PigbridgeError: If the farm file is invalid, `target` contains no store, or a store cannot be opened.
        """
        self.output_directory = target.absolute()
        if target.is_file():
            farm = FarmConfig.load(target)
            self.output_directory = farm.out
            pen_paths = {key: (farm.out / key, job.pen) for key, job in farm.pens.items()}
        else:
            candidates = [] if Store(target).exists else sorted(self.output_directory.glob("[!.]*"))
            pen_paths = {path.name: (path, None) for path in candidates if Store(path).exists} or {
                _SINGLE_PEN_KEY: (Store(self.output_directory).require_exists().output_directory, None)
            }
        logger.debug("Serving pens %s from %s", list(pen_paths), self.output_directory)
        migrate_farm_state(Store(self.output_directory / FARM_STATE_DIRECTORY))
        for store in (Store(directory) for directory, _ in pen_paths.values()):
            # An intact, current store is served without write permission, and without waiting for a job's lock.
            with suppress(CorruptFileError):  # The pen's pages show this error.
                if needs_migration(store) or store.database.copy_to_memory().was_restored:
                    open_store(store.output_directory)
        self.editors = {key: PenEditor(directory, pen_file) for key, (directory, pen_file) in pen_paths.items()}
        for editor in self.editors.values():
            editor.peers = [peer for peer in self.editors.values() if peer is not editor]

    def get_pen(self, key: str) -> "PenView":
        """Return a new view of the pen with this key."""
        return PenView(key, self.editors[key], load_job_outcomes(self.output_directory).get(key, JobOutcome()))

    def iter_pens(self) -> Iterator["PenView"]:
        """Iterate over new views of all the pens."""
        return map(self.get_pen, self.editors)


@dataclass
class PenView:
    """One pen's most recently written results, loaded lazily and cached for one request."""

    key: str
    editor: PenEditor
    outcome: JobOutcome
    """The outcome of the farm's last job for this pen, or the error from loading `overview`."""
    version: int = 0
    """The latest revision of the entries up to which the pig IDs in `overview` are valid. Loading that sets it."""
    sheet_version: str = ""
    """`hash_identity_rows` of the sheets as the latest report read them. Loading `overview` sets it."""

    @cached_property
    def store(self) -> Store:
        """The pen's store. A transaction covers only the calls on one handle."""
        return self.editor.store

    @cached_property
    def settings(self) -> Settings:
        """The pen's saved settings."""
        return Settings.load(self.store)

    @cached_property
    def entries(self) -> list[Entry]:
        """The pen's current entries, including those that no report shows yet."""
        return load_entries(self.store)

    @cached_property
    def overview(self) -> Overview | None:
        """The cached overview, or None if there is no report yet or the store is unreadable.

        Accessing it schedules a report update if the reports are stale. An error is recorded in `outcome` instead of
        being raised, so that one unreadable pen does not break the barn page.
        """
        try:
            self.editor.refresh_stale_reports()
            with self.store.database.transaction(is_read_only=True):
                unpublished = load_edits(self.store, f"reassigns_pigs AND {IS_UNPUBLISHED}")
                self.version = min([read_entries_revision(self.store), *(edit.revision - 1 for edit in unpublished)])
                self.sheet_version = hash_identity_rows(load_sheet_rows(self.store, self.settings.zone))
                return Overview.load(self.store)
        except PigbridgeError as error:
            self.outcome = JobOutcome(str(error), failed=True)
            return None

    @property
    def required_overview(self) -> Overview:
        """The overview, for pages that cannot be shown without it.

        Raises:
            InputError: If the pen has no report.
        """
        if not self.overview:
            raise InputError("This pen has no report yet.")
        return self.overview

    @cached_property
    def gone_ids(self) -> list[int]:
        """The pigs of the current batch that are out of the pen, also by events after the last video."""
        overview = self.required_overview
        events, present_ids, last_day = overview.care_events, overview.present_ids, overview.last_day
        return [
            pig_id
            for pig_id in overview.batch_ids
            if is_pig_gone(events.get(pig_id, []), is_present=pig_id in present_ids, last_day=last_day)
        ]

    @property
    def batch_questions(self) -> list[Diagnostic]:
        """The open questions on whether a batch has begun."""
        return [item for item in self.required_overview.diagnostics if item.code in BATCH_QUESTION_CODES]

    @cached_property
    def batch_start_dates(self) -> list[date]:
        """The first days of the batches that are declared, detected or in question, in ascending order."""
        days = [batch.day for batch in IdentityRepository(self.store.documents).metadata.batches]
        days += [entry.day for entry in self.entries if entry.kind == "new batch"]
        # A question from an older store has its date only in its text.
        matches = (re.search(r"\d{4}-\d\d-\d\d", question.message) for question in self.batch_questions)
        return sorted([*days, *(date.fromisoformat(match[0]) for match in matches if match)])

    @property
    def today(self) -> date:
        """The current date in the pen's time zone."""
        return datetime.now(self.settings.zone).date()

    @property
    def is_stale(self) -> bool:
        """Whether the pen's dated video ended too long ago for its status to be valid."""
        end_s = self.overview.video_until_s if self.overview else 0
        return end_s > 0 and is_video_stale(datetime.fromtimestamp(end_s, UTC))

    @cached_property
    def summary(self) -> PenSummary:
        """The pen's summary. If the video is stale, it says so and its status is never OK."""
        is_stale, summary = self.is_stale, load_pen_summary(self.editor.output_directory, self.outcome, date.today())
        if is_stale:
            stale_message = f"No video since {self.format_time(self.required_overview.video_until_s)}"
            if summary.status == OK:
                summary.status = NOT_ENOUGH_DATA
                summary.headline, summary.detail = stale_message, "Until then, all was well."
            else:
                summary.detail = f"{stale_message}. {summary.detail}"
        return summary

    def format_time(self, unix_s: float) -> str:
        """Format a Unix time in the pen's time zone, as in "08:30 on 2 Jan"."""
        local_time = datetime.fromtimestamp(unix_s, self.settings.zone)
        return f"{local_time:%H:%M} on {format_day(local_time)}"

    def find_entry(self, subject: tuple[object, ...]) -> Entry | None:
        """Return the latest entry with this `Entry.subject`, if there is one."""
        return next((entry for entry in reversed(self.entries) if entry.subject == subject), None)

    def scale_position(self, position_px: PixelPosition) -> tuple[int, int]:
        """Scale a position from the reports' image size to the image size that entries and the events file use."""
        overview = self.required_overview
        x_px, y_px = map(round, np.multiply(position_px, overview.reference_size) / overview.size)
        return x_px, y_px

    def build_correction(self, position: TimedPosition, pig_label: str = "") -> Entry:
        """Build the entry which states that the pig at `position` in the reports' images is `pig_label`."""
        time_text = format_timestamp(position.time_s, self.settings.zone)
        return Entry("is", time_text, pig_label, *self.scale_position(position.position_px))

    def describe_entry(self, entry: Entry) -> str:
        """Describe an entry, as in "Pig 8 (Bella), 2027-01-06: Treated, penicillin"."""
        names = self.required_overview.names
        pig_title = format_pig_title(entry.pig_id, names) if entry.pig_id else entry.pig_label or "The pen"
        if entry.kind == "tag":
            return f"Pig {entry.pig_id}: " + (f"Ear tag {entry.tag}" if entry.tag else "No ear tag")
        label = f"{entry.weight_kg:g} kg" if entry.weight_kg else _KIND_LABELS.get(entry.kind, entry.kind.capitalize())
        details = [label, f"{entry.head_count} pigs" if entry.head_count else "", entry.note]
        return f"{pig_title}, {entry.time[: len('2027-01-06 08:30')]}: {', '.join(filter(None, details))}"
