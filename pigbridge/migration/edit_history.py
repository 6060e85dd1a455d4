"""Imports format 2's log of browser edits, so that each can still be undone without rewriting a sheet."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple, fields
from pathlib import PureWindowsPath
from typing import Any
from zoneinfo import ZoneInfo

from pigbridge.errors import InputError
from pigbridge.pen.column_mapping import read_sheet
from pigbridge.pen.edit_log import Edit, EntryChange, save_edit, save_effects
from pigbridge.pen.entries import BATCH_KINDS, Entry, SheetRow, format_timestamp
from pigbridge.pen.events import EVENTS_SCHEMA, IdentityCorrection, read_events
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import get_read_options
from pigbridge.pen.weigh_sheet import WEIGHTS_SCHEMA, ScaleWeight, read_weights
from pigbridge.store.repository import Store

_ParsedRow = tuple[str, str, list[str], SheetRow]
"""A sheet's file name and delimiter, and the non-empty cells and the parsed value of one of its rows."""


def import_edit_history(store: Store, log: dict[str, Any]) -> None:
    """Log each edit of `edits/log.json`. The rows that it appended become entries, if they are still unchanged."""
    settings = Settings.load(store)
    sheet_rows = list(_iter_sheet_rows(settings)) if log["changes"] else []
    with store.database.transaction():
        for change in log["changes"]:
            entries = [
                _convert_row(row, settings.zone)
                for appended in ([] if change["undone"] else change["rows"])
                for line in appended["lines"]
                if (row := _pop_matching_row(sheet_rows, PureWindowsPath(appended["path"]).name, line))
            ]
            edit = Edit(
                state="undone" if change["undone"] else "saved",
                saved_at_s=change["at_s"],
                title=change["title"],
                reassigns_pigs=any(entry.kind in ("is", *BATCH_KINDS) for entry in entries),
                entry_changes=[EntryChange(None, entry) for entry in entries],
                key_changes=change["keys"],
            )
            save_effects(store, [save_edit(store, edit)], change["effects"] or [])
            placeholders = ", ".join("?" * len(fields(Entry)))
            store.database.execute(f"INSERT INTO imported_rows VALUES ({placeholders})", map(astuple, entries))


def _iter_sheet_rows(settings: Settings) -> Iterator[_ParsedRow]:
    """Yield the valid rows of each readable weigh sheet and events file."""
    for key in ("weights", "more_weights", "events", "more_events"):
        if not (path := getattr(settings.pen, key)):
            continue
        options, is_weights = get_read_options(settings.pen, settings.zone, key), key.endswith("weights")
        with suppress(InputError):
            sheet = read_sheet(path, WEIGHTS_SCHEMA if is_weights else EVENTS_SCHEMA, options)[0]
            cells_by_location = {sheet.format_location(row): cells for row, cells in sheet.rows.items()}
            groups = (read_weights if is_weights else read_events)(path, options)[:-1]
            for row in (row for group in groups for row in group if sheet.separator):
                yield path.name, sheet.separator, list(filter(None, cells_by_location[row.location])), row


def _pop_matching_row(sheet_rows: list[_ParsedRow], file_name: str, line: str) -> SheetRow | None:
    """Remove and return the last row of a sheet that has the non-empty cells of `line`, if there is one."""
    for index, (name, separator, cells, row) in reversed(list(enumerate(sheet_rows))):
        if name == file_name and cells == list(filter(None, next(csv.reader([line], delimiter=separator)))):
            del sheet_rows[index]
            return row
    return None


def _convert_row(row: SheetRow, zone: ZoneInfo) -> Entry:
    if isinstance(row, ScaleWeight):
        return Entry("weight", str(row.day), row.pig_label or "", weight_kg=row.weight_kg)
    time, (x_px, y_px) = format_timestamp(row.unix_s, zone), row.position_px or (None, None)
    if isinstance(row, IdentityCorrection):
        return Entry("is", time, row.pig_label, x_px, y_px)
    return Entry(row.kind, time.removesuffix(" 00:00:00"), row.pig_label, x_px, y_px, row.head_count, note=row.note)
