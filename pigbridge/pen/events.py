"""Reads the events file: identity corrections, arrivals and departures, batches, treatments and seen alerts."""

import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from pigbridge.diagnostics import Diagnostic
from pigbridge.pen.column_mapping import (
    DATE_HEADINGS,
    PEN_HEADINGS,
    PIG_HEADINGS,
    TAG_HEADINGS,
    ReadOptions,
    Sheet,
    SheetSchema,
    normalize_heading,
    parse_number,
    parse_pig_label,
    read_sheet,
)
from pigbridge.video.start_time import to_local_date

PIG_ID_PREFIX = "pig "
"""Marks the number after it as a `pig_id`, rather than a name or a painted number."""
EVENTS_SCHEMA = SheetSchema(
    heading_patterns={
        "time": ("time", "(.* )?(time|timestamp|datetime)( .*)?"),
        "date": DATE_HEADINGS,
        "event": ("event", "event (type|name|kind)"),
        "pig": (PIG_HEADINGS[0], f"{PIG_HEADINGS[1]}|{TAG_HEADINGS[0]}"),
        "x_px": ("x ?(px|pixels?)?",),
        "y_px": ("y ?(px|pixels?)?",),
        "count": ("(pig |head ?)?count",),
        "note": ("note", "notes"),
        "pen": PEN_HEADINGS,
    },
    required_roles={"time": ("time", "date"), "event": ("event",)},
)
_EVENT_KINDS = ("is", "left", "joined", "new batch", "same batch", "treated", "seen")
_MAX_HEAD_COUNT = 300


class IdentityCorrection(NamedTuple):
    """An `is` row, which states the identity of the pig at a time and position."""

    unix_s: float
    pig_label: str
    """A name, a tag, a number, or a `pig_id` after `PIG_ID_PREFIX`."""
    position_px: tuple[float, float]
    """The pig's position in the image."""
    location: str
    """The row's location, such as "events.csv, row 3"."""


class Event(NamedTuple):
    """Any row other than a correction.

    `left` takes effect on the day after its date, and the other kinds on the date itself.
    """

    unix_s: float
    day: date
    """The date of `unix_s` in the pen's time zone."""
    kind: str
    pig_label: str
    """As in `IdentityCorrection`, or empty if the row names no pig."""
    head_count: int | None
    """The head count in the row's `count` cell, or None if that is empty."""
    location: str
    """The row's location, such as "events.csv, row 3"."""
    note: str = ""
    """Free text. For `seen`, the name of the alert's rule."""
    position_px: tuple[float, float] | None = None
    """For `seen`, the position in the image of the pig that the alert concerns."""
    statement_index: int = 0
    """The order in which the events were stated: the sheets' rows, and then the entries. `load_sheets` sets it."""


def read_events(path: Path, options: ReadOptions) -> tuple[list[IdentityCorrection], list[Event], list[Diagnostic]]:
    """Return the corrections and the other events in row order, and a diagnostic for each rejected row."""
    sheets = read_sheet(path, EVENTS_SCHEMA, options)
    records = [record for sheet in sheets for record in _parse_records(sheet)]
    corrections = [record for record in records if isinstance(record, IdentityCorrection)]
    return corrections, [record for record in records if isinstance(record, Event)], sheets[0].row_errors


def normalize_pig_title(text: str) -> str:
    """Convert a title from the reports, such as "Pig 8" or "Pig 8 (Bella)", to "pig 8". Return other text unchanged."""
    match = re.fullmatch(r"(?i)pig\s*#?(\d+)(\s*\(.*\))?", text)
    return f"{PIG_ID_PREFIX}{match[1]}" if match else text


def _parse_records(sheet: Sheet) -> list[IdentityCorrection | Event]:
    zone, parse_date = sheet.options.zone, sheet.create_datetime_parser("date", is_date=True)
    parse_time = sheet.create_datetime_parser("time", is_date="date" not in sheet.columns)

    def parse_record(row: int) -> IdentityCorrection | Event:
        timestamp, kind = (
            parse_time(row).with_date_from(parse_date(row)),
            normalize_heading(sheet.get_cell(row, "event")),
        )
        unix_s, pig_label = timestamp.to_unix_s(zone), normalize_pig_title(parse_pig_label(sheet.get_cell(row, "pig")))
        if kind not in _EVENT_KINDS:
            raise ValueError(f'"{kind}" is not an event. Use one of: {", ".join(_EVENT_KINDS)}.')
        if kind in ("is", "left", "treated") and not pig_label.strip("?"):
            raise ValueError("say which pig, by its number or name.")
        x_text, y_text = sheet.get_cell(row, "x_px"), sheet.get_cell(row, "y_px")
        position_px = (
            (parse_number(x_text), parse_number(y_text)) if x_text and y_text and kind in ("is", "seen") else None
        )
        if kind != "is":
            head_count = _parse_head_count(sheet.get_cell(row, "count"))
            note = sheet.get_cell(row, "note").removeprefix("'")  # the quote escapes a spreadsheet formula
            day = to_local_date(unix_s, zone)
            return Event(unix_s, day, kind, pig_label, head_count, sheet.format_location(row), note, position_px)
        if not position_px:
            raise ValueError("a correction needs x_px and y_px, the position of the pig in the image.")
        return IdentityCorrection(timestamp.to_exact_unix_s(zone), pig_label, position_px, sheet.format_location(row))

    return list(sheet.parse_rows(parse_record).values())


def _parse_head_count(text: str) -> int | None:
    if not text:
        return None
    count = parse_number(text)
    if not count.is_integer() or not 0 <= count <= _MAX_HEAD_COUNT:
        raise ValueError(f'the count "{text}" must be a whole number from 0 to {_MAX_HEAD_COUNT}.')
    return int(count)
