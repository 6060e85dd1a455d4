"""Merges a pen's sheets with its entries. An unreadable sheet is reported, and its last contents are used."""

import logging
import math
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import cast
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError
from pigbridge.pen.column_mapping import ReadOptions
from pigbridge.pen.config import Pen, Station
from pigbridge.pen.entries import Entry, SheetRow, load_entries, merge_names
from pigbridge.pen.events import Event, IdentityCorrection, read_events
from pigbridge.pen.station_logs import VisitIndex, load_station_log
from pigbridge.pen.weigh_sheet import ScaleWeight, deduplicate_weights, read_weights
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.video.start_time import to_local_date

logger = logging.getLogger(__name__)

_CONTENTS_KEYS = {"": "sheets", "more_": "more_sheets"}
"""Where the last contents of each pair of sheets are stored, by the prefix of their keys in the pen file."""
_MAX_LISTED_ROW_ERRORS = 5
"""For each sheet. Further errors are only counted."""
_DEFAULT_RFID_ZONE = "feeder"


class _SheetContents(BaseModel):
    """The parsed rows of one weigh sheet and one events file.

    Station visits are too numerous to store here. Each committed day keeps those that it used.
    """

    weights: list[ScaleWeight] = []
    corrections: list[IdentityCorrection] = []
    events: list[Event] = []

    @property
    def rows(self) -> list[SheetRow]:
        return [*self.weights, *self.corrections, *self.events]

    @classmethod
    def load(cls, store: Store | None, key: str) -> "_SheetContents":
        return (store.documents.read_model(Table.STATE, key, cls) if store else None) or cls()


@dataclass
class PenSheets:
    """The combined contents of a pen's sheets and entries, and the errors from reading them."""

    weights: list[ScaleWeight] = field(default_factory=list)
    """At most one for each pig and day."""
    events: list[Event] = field(default_factory=list)
    """By time, and then in order of entry. An entry without a time of day follows the sheets' events of its date."""
    corrections: dict[date | None, list[IdentityCorrection]] = field(default_factory=dict)
    """By local date."""
    names: dict[int, str] = field(default_factory=dict)
    """The pen file's names, overlaid with the entered ear tags. Pigs of different batches may have the same name."""
    name_anchors: list[IdentityCorrection] = field(default_factory=list)
    """The ID, time and position of each pig in the snapshot at which its ear tag was entered."""
    visits: VisitIndex = field(default_factory=VisitIndex)
    row_errors: list[Diagnostic] = field(default_factory=list)
    """Why individual rows were rejected."""
    read_errors: list[str] = field(default_factory=list)
    """Why entire sheets could not be read."""

    def add_row_errors(self, path: Path, diagnostics: list[Diagnostic]) -> None:
        """Record the first few row errors of one sheet, and a count of the rest."""
        self.row_errors += diagnostics[:_MAX_LISTED_ROW_ERRORS]
        if len(diagnostics) > _MAX_LISTED_ROW_ERRORS:
            unlisted_count = len(diagnostics) - _MAX_LISTED_ROW_ERRORS
            self.row_errors.append(
                create_diagnostic(DiagnosticCode.MORE_SHEET_ROWS_SKIPPED, file_name=path.name, row_count=unlisted_count)
            )


def load_sheets(pen: Pen, zone: ZoneInfo, store: Store | None = None) -> PenSheets:
    """Read a pen's weigh sheets, events files, station logs and entries.

    Args:
        pen: The configuration, with its paths resolved.
        zone: The time zone of times that state none.
        store: Provides the entries, saves each sheet's contents as a fallback, and caches the station logs. If None,
            there are no entries, and an unreadable sheet contributes no rows.

    Returns:
        The combined contents. Errors in the sheets are returned in `row_errors` and `read_errors`, not raised.
    """
    entries = load_entries(store) if store else []
    sheets, sheet_rows = PenSheets(names=merge_names(pen.names, entries)), list[SheetRow]()
    for prefix, contents_key in _CONTENTS_KEYS.items():
        contents = _read_weights_and_events(pen, zone, prefix, _SheetContents.load(store, contents_key), sheets)
        sheet_rows += contents.rows
        if store:
            store.documents.write_model(Table.STATE, contents_key, contents)
    entry_rows = [entry.to_sheet_row(zone) for entry in entries if entry.kind != "tag"]
    for row in [*(_drop_imported_rows(store, zone, sheet_rows) if store else sheet_rows), *entry_rows]:
        if isinstance(row, ScaleWeight):
            sheets.weights.append(row)
        elif isinstance(row, Event):
            sheets.events.append(row._replace(statement_index=len(sheets.events)))
        else:
            sheets.corrections.setdefault(to_local_date(row.unix_s, zone), []).append(row)
    all_day_locations = {entry.location for entry in entries if " " not in entry.time}
    sheets.events.sort(key=lambda event: (event.day, math.inf if event.location in all_day_locations else event.unix_s))
    for corrections in sheets.corrections.values():
        corrections.sort(key=lambda correction: correction.unix_s)
    sheets.weights, conflicts = deduplicate_weights(sheets.weights)
    sheets.row_errors += conflicts
    sheets.name_anchors = _list_name_anchors(entries, sheets.names, zone)
    _load_station_visits(pen, zone, store, sheets)
    return sheets


def load_sheet_rows(store: Store, zone: ZoneInfo, pen: Pen | None = None) -> list[SheetRow]:
    """Load the rows of the weigh sheets and events files, without the entries. Nothing is written.

    Args:
        store: Provides the contents that the latest report read.
        zone: The time zone of times that state none.
        pen: Names the files to read again. If None, no file is opened.

    Returns:
        The valid rows.
    """
    rows = list[SheetRow]()
    for prefix, contents_key in _CONTENTS_KEYS.items():
        contents = _SheetContents.load(store, contents_key)
        rows += (_read_weights_and_events(pen, zone, prefix, contents, PenSheets()) if pen else contents).rows
    return _drop_imported_rows(store, zone, rows)


def get_read_options(pen: Pen, zone: ZoneInfo, sheet_key: str) -> ReadOptions:
    """Return the options for the sheet that a pen-file key, such as "weights", names."""
    return ReadOptions(zone, getattr(pen.columns, sheet_key, {}), f"[columns.{sheet_key}]", pen.day_first, pen.name)


def _drop_imported_rows(store: Store, zone: ZoneInfo, rows: list[SheetRow]) -> list[SheetRow]:
    """Drop the rows that version 0.2.0 appended to the sheets, since they have become entries."""
    entries = (Entry(*values) for values in store.database.query("SELECT * FROM imported_rows"))
    imported_rows = {entry.to_sheet_row(zone)._replace(location="") for entry in entries}
    return [row for row in rows if row._replace(location="") not in imported_rows]


def _list_name_anchors(entries: list[Entry], names: dict[int, str], zone: ZoneInfo) -> list[IdentityCorrection]:
    """Return an anchor for each entered tag that is in effect, unless a correction states who is at its position."""
    corrected_positions = {(entry.time, entry.x_px, entry.y_px) for entry in entries if entry.kind == "is"}
    return [
        cast(IdentityCorrection, entry.to_sheet_row(zone))
        for entry in entries
        if entry.time
        and entry.tag == names.get(entry.pig_id or 0)
        and (entry.time, entry.x_px, entry.y_px) not in corrected_positions
    ]


def _read_weights_and_events(
    pen: Pen, zone: ZoneInfo, prefix: str, fallback: _SheetContents, sheets: PenSheets
) -> _SheetContents:
    """Read one weigh sheet and one events file, using `fallback` for an unreadable one. Add errors to `sheets`."""
    contents = _SheetContents()
    if path := getattr(pen, f"{prefix}weights"):
        try:
            contents.weights, row_errors = read_weights(path, get_read_options(pen, zone, f"{prefix}weights"))
            sheets.add_row_errors(path, row_errors)
        except InputError as error:
            logger.debug("%s is unreadable: using its %d saved weights", path.name, len(fallback.weights))
            contents.weights = fallback.weights
            sheets.read_errors.append(str(error))
    if path := getattr(pen, f"{prefix}events"):
        try:
            contents.corrections, contents.events, row_errors = read_events(
                path, get_read_options(pen, zone, f"{prefix}events")
            )
            sheets.add_row_errors(path, row_errors)
        except InputError as error:
            logger.debug(
                "%s is unreadable: using its %d saved rows", path.name, len(fallback.corrections) + len(fallback.events)
            )
            contents.corrections, contents.events = fallback.corrections, fallback.events
            sheets.read_errors.append(str(error))
    return contents


def _load_station_visits(pen: Pen, zone: ZoneInfo, store: Store | None, sheets: PenSheets) -> None:
    """Set `sheets.visits` from the station logs and the `rfid` file, and add their errors to `sheets`."""
    zone_names = list(dict.fromkeys(name.lower() for pose in pen.all_positions for name in pose.zones_px))
    stations: list[tuple[Station, ReadOptions, str | None]] = [
        (station, ReadOptions(zone, station.columns, "its station's columns", pen.day_first, pen.name), None)
        for station in pen.stations
    ]
    if pen.rfid:
        stations.append((Station(file=pen.rfid), get_read_options(pen, zone, "rfid"), _DEFAULT_RFID_ZONE))
    logs, unreadable_zones, offsets_s = [], [], dict[str, float]()
    for station_index, (station, options, default_zone) in enumerate(stations):
        station_zones = [station.zone.lower()] if station.zone else zone_names
        offsets_s |= dict.fromkeys(station_zones if station.clock_ahead_s else [], station.clock_ahead_s)
        try:
            logs.append(load_station_log(station, options, zone_names, default_zone, store, station_index))
            sheets.add_row_errors(station.file, logs[-1].row_errors)
        except InputError as error:
            logger.debug("%s is unreadable: keeping the stored visits of zones %s", station.file.name, station_zones)
            unreadable_zones += station_zones
            sheets.read_errors.append(str(error))
    sheets.visits = VisitIndex.from_logs(logs, unreadable_zones, offsets_s)
