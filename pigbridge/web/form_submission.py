"""A posted form, and the checks that make saving it idempotent and safe from a stale page."""

import datetime as dt
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pigbridge.derive.cache_keys import compute_digest
from pigbridge.errors import FieldError, InputError
from pigbridge.measure.day_metrics import TimedPosition
from pigbridge.pen.config import Pen
from pigbridge.pen.edit_log import Edit, EntryChange, load_edits, save_edit, undo_edit
from pigbridge.pen.entries import BATCH_KINDS, PRESENCE_KINDS, Entry, SheetRow, load_entries, merge_names
from pigbridge.pen.sheet_loader import load_sheet_rows
from pigbridge.reports.pen_summary import format_pig_title
from pigbridge.video.start_time import to_local_date
from pigbridge.web import form_fields
from pigbridge.web.pen_registry import PenView, hash_identity_rows

STALE_PAGE_MESSAGE = "The pen has changed since that page was opened. Look at it again."
_MAX_COORDINATE_PX = 1e6


@dataclass
class SubmittedForm:
    """The fields of a posted form, and the pen to which they refer. Indexing gives "" for a missing field.

    Three hidden fields are optional: `page-key` is random for each rendered page, and `version` and `sheet-version`
    are those of `PenView`.
    """

    pen: PenView
    fields: Mapping[str, str]

    def __getitem__(self, field: str) -> str:
        return self.fields.get(field, "")

    @cached_property
    def own_edits(self) -> list[Edit]:
        """The edits that were posted earlier from the same rendering of the page."""
        return (
            load_edits(self.pen.store, "idempotency_key GLOB ?", f"{compute_digest(self['page-key'])}-*")
            if self["page-key"]
            else []
        )

    @cached_property
    def current_config(self) -> Pen:
        """The pen file as it is now or, if it is missing or invalid, as it was last saved."""
        path = self.pen.editor.find_pen_file()
        with suppress(InputError):
            return self.pen.settings.with_updates(path if path and path.exists() else None).pen
        return self.pen.settings.pen

    @cached_property
    def sheet_rows(self) -> list[SheetRow]:
        """The rows of the sheets as they are now, including those that no report shows yet."""
        return load_sheet_rows(self.pen.store, self.pen.settings.zone, self.current_config)

    def save(self, handler: Callable[["SubmittedForm"], Edit]) -> int | None:
        """Validate and save the form in one transaction, unless it repeats the latest one from its page.

        Args:
            handler: Builds the edit that the form requests.

        Returns:
            The ID of the edit, or None if equal entries already exist.

        Raises:
            InputError: If a field is invalid or the page is stale. Nothing is saved.
        """
        key = f"{compute_digest(self['page-key'])}-{compute_digest(sorted(self.fields.items()))}"
        version = int(self["version"]) if self["version"].isdecimal() and len(self["version"]) < 10 else None
        store, _ = self.pen.store, self.pen.required_overview  # Loading it first keeps the transaction short.
        have_sheets_moved_ids = self["sheet-version"] not in ("", hash_identity_rows(self.sheet_rows))
        with store.database.transaction():
            if (last := self.own_edits[-1:]) and (last[0].idempotency_key, last[0].state) == (key, "saved"):
                return last[0].id
            edit = handler(self).model_copy(update={"idempotency_key": key, "form_version": version})
            if not edit.entry_changes:
                return None
            later_edits = [] if version is None else load_edits(store, "revision > ?", version)
            if (have_sheets_moved_ids and edit.depends_on_pig_ids) or any(
                self._is_outdated_by(edit, later) for later in later_edits
            ):
                raise InputError(STALE_PAGE_MESSAGE)
            edit = save_edit(store, edit)
            self._check_unique_tags(edit)
        self.pen.editor.schedule_report_update()
        return edit.id

    def undo(self) -> int | None:
        """Undo the edit whose ID is in the field `change`, unless it is already undone, and return that ID."""
        store, _ = self.pen.store, self.pen.overview
        with store.database.transaction():
            if not (edits := load_edits(store, "id = ?", self["change"])):
                raise InputError("That change is no longer in the list of changes.")
            if (edit := edits[0]).state == "saved" and not edit.key_changes:
                self._check_unique_tags(undo_edit(store, edit))
        if edit.key_changes:
            self.pen.editor.edit_pen_file(edit)
        elif edit.state == "saved":
            self.pen.editor.schedule_report_update()
        return edit.id

    def build_edit(self, title: str, *entries: Entry, is_confirmation: bool = False) -> Edit:
        """Build the edit that adds entries.

        Args:
            title: The description that the pages show.
            *entries: One that equals the latest entry on its subject is dropped. Otherwise it replaces that entry,
                except that a pig's departures and returns accumulate.
            is_confirmation: Whether the entries only confirm the pig IDs that are shown.

        Returns:
            The edit, which may have no changes.
        """
        changes = [
            EntryChange(None if entry.kind in PRESENCE_KINDS else existing, entry)
            for entry in entries
            if (existing := self.pen.find_entry(entry.subject)) != entry
        ]
        reassigns_pigs = not is_confirmation and any(entry.kind in ("is", *BATCH_KINDS) for entry in entries)
        return Edit(title=title, entry_changes=changes, reassigns_pigs=reassigns_pigs)

    def parse_pig_id(self, field: str) -> int:
        """Parse a field that must hold the ID of a pig in the current batch."""
        if self[field] not in map(str, self.pen.required_overview.batch_ids):
            raise InputError(STALE_PAGE_MESSAGE) if self[field] else FieldError(field, "choose a pig.")
        return int(self[field])

    def format_pig(self, pig_id: int) -> str:
        """Return the pig's title, as in "Pig 8 (Bella)"."""
        return format_pig_title(pig_id, self.pen.required_overview.names)

    def parse_past_date(self, field: str) -> dt.date:
        """Parse a date that is no later than today or the last day with video, whichever is later."""
        return form_fields.parse_date(
            field, self[field], max(self.pen.today, self.pen.required_overview.last_day or dt.date.min)
        )

    def parse_position(self, field: str) -> TimedPosition:
        """Parse a hidden field that holds, as JSON, the time and position at which the page showed a pig."""
        try:
            position = TimedPosition.model_validate_json(self[field])
            to_local_date(position.time_s, self.pen.settings.zone)  # raises if the time is out of range
        except (ValueError, OverflowError, OSError):
            raise InputError(STALE_PAGE_MESSAGE) from None
        if not all(abs(value_px) < _MAX_COORDINATE_PX for value_px in position.position_px):
            raise InputError(STALE_PAGE_MESSAGE)
        return position

    def _is_outdated_by(self, edit: Edit, later: Edit) -> bool:
        """Decide whether `later`, which the form's page did not show, makes the form's `edit` unsafe.

        Returns:
            True if it can move pig IDs and `edit` depends on them, or if it came from another page and concerns the
            same subjects or the ear tags of the same pigs. A page may always revise its own entries.
        """
        subjects, later_subjects = ({entry.subject for entry in each.entries} for each in (edit, later))
        tag_subjects = {("tag", entry.pig_label) for entry in edit.entries if entry.pig_label}
        has_moved_ids = later.reassigns_pigs and edit.depends_on_pig_ids
        if later in self.own_edits:
            return has_moved_ids and not subjects & later_subjects
        return has_moved_ids or bool((subjects | tag_subjects) & later_subjects)

    def _check_unique_tags(self, edit: Edit) -> None:
        """Reject an uncommitted undo or deletion that restores an ear tag which another pig now has."""
        names = merge_names(self.pen.settings.pen.names, load_entries(self.pen.store))
        batch_ids = self.pen.overview.batch_ids if self.pen.overview else []
        tags = [names[pig_id].casefold() for pig_id in batch_ids if pig_id in names]
        for tag in (names.get(entry.pig_id or 0) for entry in edit.entries if entry.kind == "tag"):
            if tag and tags.count(tag.casefold()) > 1:
                raise InputError(f"Two pigs would have the ear tag {tag}. Change the other pig's tag first.")
