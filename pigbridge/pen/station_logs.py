"""Reads, caches and indexes the logs of feeder and drinker stations.

A log lists either single RFID reads or visits with an entry and an exit. Both are represented as `Visit`.
"""

import functools
import hashlib
import logging
import math
import re
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError
from pigbridge.pen.column_mapping import (
    DATE_HEADINGS,
    ID_SUFFIX_PATTERN,
    PEN_HEADINGS,
    PIG_HEADINGS,
    TAG_HEADINGS,
    ReadOptions,
    Sheet,
    SheetSchema,
    parse_number,
    parse_pig_label,
    read_sheet,
)
from pigbridge.pen.config import Station
from pigbridge.pen.datetime_parser import PartialDateTime
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)

MAX_VISIT_DURATION_S = 3 * 3600
"""A longer visit is an error of the station or the sheet. Raising it accepts more visits whose exit was missed."""
_MIN_TIMES_TO_DETECT_TRUNCATION = 20
"""A log with this many distinct entry times, all on the minute, has lost its seconds. Raising it lets longer truncated
logs pass."""
_ENTRY = "(entry|enter|entered|start|begin|arrival|in)"
_EXIT = "(exit|leave|end|stop|departure|out)"
_TIME = "(date ?time|time|timestamp)"
_STATION_SCHEMA = SheetSchema(
    heading_patterns={
        "entry": (f"(visit )?{_ENTRY}( ?{_TIME})?|{_TIME} (of )?{_ENTRY}|from",),
        "exit": (f"(visit )?{_EXIT}( ?{_TIME})?|{_TIME} (of )?{_EXIT}|to",),
        "exit_date": (f"{_EXIT} ?date|date (of )?{_EXIT}",),
        "duration_s": ("(visit )?duration (in )?(s|secs?|seconds)",),
        "time": (_TIME, f"(read|reading|scan|visit|event|log|local|utc|date and) {_TIME}|{_TIME} (stamp|of .*|read)"),
        "date": DATE_HEADINGS,
        "tag": ("tag", *TAG_HEADINGS, *PIG_HEADINGS),
        "zone": (f"(zone|reader){ID_SUFFIX_PATTERN}|(zone|reader) name",),
        "pen": PEN_HEADINGS,
    },
    required_roles={"time": ("time", "entry", "date"), "tag": ("tag",)},
    alternative_example='entry = "...", exit = "...", with date or exit_date if the date has its own column',
)
_PLACEHOLDER_TAG_PATTERN = re.compile(
    r"[0 .-]+|filling|ghost ?visit|unknown|no ?(tag|read)|none|null|nan|#?n/?a", re.IGNORECASE
)
"""What stations log in place of a tag when they are refilled, or read no tag."""


class Visit(NamedTuple):
    """An interval in which a pig was in a zone, in Unix time by the station's clock. A single read has no duration."""

    entry_s: float
    exit_s: float
    tag: str
    zone: str
    """The zone's name in lower case."""


class StationLog(BaseModel):
    """The parsed contents of one log file."""

    visits: list[Visit] = []
    """Sorted by entry time."""
    zones: list[str] = []
    """The zones that the log may cover: its station's zone, or every zone if it has a zone column."""
    row_errors: list[Diagnostic] = []


class _CacheEntry(BaseModel):
    key: str
    log: StationLog


@dataclass
class VisitIndex:
    """The visits that are currently in all of a pen's station logs.

    A log may hold only its most recent days, so each committed day keeps its own copy of the visits that it used.
    """

    visits_by_zone: dict[str, list[Visit]] = field(default_factory=dict)
    """Each zone's visits, sorted by entry time."""
    log_start_s: dict[str, float] = field(default_factory=dict)
    """For each zone with a station, when its logs begin. A later visit that is missing from them has been deleted."""
    configured_offsets_s: dict[str, float] = field(default_factory=dict)
    """The pen file's `clock_ahead_s` by zone, where it is not zero."""

    @classmethod
    def from_logs(
        cls, logs: list[StationLog], unreadable_zones: list[str], configured_offsets_s: dict[str, float]
    ) -> "VisitIndex":
        """Merge the logs, dropping duplicate visits.

        Args:
            logs: The logs that were read.
            unreadable_zones: Zones with an unreadable log. Their start time is infinite, so no visit counts as deleted.
            configured_offsets_s: The pen file's clock offsets, by zone.

        Returns:
            The index. A zone starts with the earliest log that has a visit to it, or else with the latest log that
            may cover it.
        """
        start_times_s = [log.visits[0].entry_s if log.visits else math.inf for log in logs]
        visited_zones = [{visit.zone for visit in log.visits} for log in logs]
        log_start_s = {}
        for zone in {zone for log in logs for zone in log.zones}:
            latest_start_s = max(start_s for start_s, log in zip(start_times_s, logs, strict=True) if zone in log.zones)
            visited_starts_s = (
                start_s for start_s, zones in zip(start_times_s, visited_zones, strict=True) if zone in zones
            )
            log_start_s[zone] = min(visited_starts_s, default=latest_start_s)
        visits_by_zone: dict[str, list[Visit]] = {}
        for visit in sorted(dict.fromkeys(visit for log in logs for visit in log.visits)):
            visits_by_zone.setdefault(visit.zone, []).append(visit)
        return cls(visits_by_zone, log_start_s | dict.fromkeys(unreadable_zones, math.inf), configured_offsets_s)

    def get_visits_between(self, zone: str, start_s: float, end_s: float) -> list[Visit]:
        """Select a zone's visits by entry time.

        Args:
            zone: The zone's name in lower case.
            start_s: Inclusive lower bound, in Unix time by the station's clock.
            end_s: Exclusive upper bound.

        Returns:
            The visits, sorted by entry time.
        """
        visits = self.visits_by_zone.get(zone, [])
        return visits[bisect_left(visits, (start_s,)) : bisect_left(visits, (end_s,))]

    def is_before_log_start(self, zone: str, unix_s: float) -> bool:
        """Check whether a time precedes a zone's logs, so that a stored visit at that time remains valid.

        Args:
            zone: The zone's name in lower case.
            unix_s: A time by the station's clock.

        Returns:
            Always False for a zone without a station, and always True for one whose log is unreadable.
        """
        return unix_s < self.log_start_s.get(zone, -math.inf)


def load_station_log(
    station: Station,
    options: ReadOptions,
    zones: list[str],
    default_zone: str | None,
    store: Store | None,
    station_index: int,
) -> StationLog:
    """Read a station's log through the store's cache, since parsing a long log takes seconds.

    Args:
        station: The station's entry in the pen file.
        options: The pen's time zone, and how to interpret the columns.
        zones: The names of the pen file's zones, in lower case.
        default_zone: The zone to use if neither the station nor a row names one.
        store: The store that holds the cache, or None for no caching.
        station_index: Distinguishes the cache files of one pen's stations.

    Returns:
        The parsed log.

    Raises:
        InputError: If the file cannot be used; see `read_station_log`.
    """
    cache_key = repr((_hash_parser_code(), _hash_file(station.file), station, options, zones, default_zone))
    document_key = f"stations/{station_index}"
    cached = store.documents.read_model(Table.CACHE, document_key, _CacheEntry) if store else None
    if cached and cached.key == cache_key:
        logger.debug("%s: reusing %d cached visits", station.file.name, len(cached.log.visits))
        return cached.log
    log = read_station_log(station.file, options, zones, station.zone, default_zone)
    logger.debug("%s: parsed %d visits, with %d errors", station.file.name, len(log.visits), len(log.row_errors))
    if store:
        store.documents.write_model(Table.CACHE, document_key, _CacheEntry(key=cache_key, log=log))
    return log


def read_station_log(
    path: Path, options: ReadOptions, zones: Collection[str], zone: str | None = None, default_zone: str | None = None
) -> StationLog:
    """Parse a station's log.

    Args:
        path: A CSV or xlsx file.
        options: The pen's time zone, and how to interpret the columns.
        zones: The names of the pen file's zones, in lower case.
        zone: The station's zone. It overrides a zone column, unless `options` names that column explicitly.
        default_zone: The zone to use if neither `zone` nor a row names one.

    Returns:
        The distinct visits, and a message for each rejected row.

    Raises:
        InputError: If the file is unreadable, its columns cannot be identified, no zone is given, or its times have
            been truncated to minutes.
    """
    sheets = read_sheet(path, _STATION_SCHEMA, options)
    for sheet in sheets:
        if zone and not options.explicit_headings.get("zone"):
            sheet.columns.pop("zone", None)
    has_zone_column = any("zone" in sheet.columns for sheet in sheets)
    station_zone = (zone or default_zone or "").lower()
    if not has_zone_column and not station_zone:
        raise InputError(f'{path.name} does not say where it was read. Give its station a zone, as in zone = "feeder".')
    if not has_zone_column and station_zone not in zones:
        diagnostic = create_diagnostic(
            DiagnosticCode.STATION_ZONE_UNKNOWN, file_name=path.name, zone=station_zone, known_zones=list(zones)
        )
        return StationLog(zones=[station_zone], row_errors=[diagnostic])
    visits = sorted({visit for sheet in sheets for visit in _parse_visits(sheet, zones, station_zone)})
    entry_times_s = {visit.entry_s for visit in visits}
    if len(entry_times_s) >= _MIN_TIMES_TO_DETECT_TRUNCATION and not any(entry_s % 60 for entry_s in entry_times_s):
        raise InputError(
            f"{path.name}: every time is a whole minute, so it has lost its seconds. Use the original file."
        )
    return StationLog(
        visits=visits, zones=list(zones) if has_zone_column else [station_zone], row_errors=sheets[0].row_errors
    )


def _parse_visits(sheet: Sheet, zones: Collection[str], station_zone: str) -> list[Visit]:
    for row in [row for row in sheet.rows if _PLACEHOLDER_TAG_PATTERN.fullmatch(sheet.get_cell(row, "tag"))]:
        del sheet.rows[row]
    parse_interval = _create_interval_parser(sheet)

    def parse_visit(row: int) -> Visit:
        tag, zone = parse_pig_label(sheet.get_cell(row, "tag")), sheet.get_cell(row, "zone").lower() or station_zone
        if not tag:
            raise ValueError("the tag is missing.")
        if zone not in zones:
            raise ValueError(f'the pen file has no zone "{zone}". It has: {", ".join(zones) or "none"}.')
        entry_s, exit_s = parse_interval(row)
        if not 0 <= exit_s - entry_s <= MAX_VISIT_DURATION_S:
            raise ValueError(f"its exit is before its entry, or over {MAX_VISIT_DURATION_S // 3600} hours after it.")
        return Visit(round(entry_s, 3), round(exit_s, 3), tag, zone)

    return list(sheet.parse_rows(parse_visit).values())


def _create_interval_parser(sheet: Sheet) -> Callable[[int], tuple[float, float]]:
    """Return a function that parses a row's entry and exit times. With one date for both, they may span midnight."""
    zone, explicit_headings = sheet.options.zone, sheet.options.explicit_headings
    entry_role = "entry" if "entry" in sheet.columns and not explicit_headings.get("time") else "time"
    parse_entry, parse_exit = sheet.create_datetime_parser(entry_role), sheet.create_datetime_parser("exit")
    parse_date = sheet.create_datetime_parser("date", is_date=True)
    parse_exit_date = sheet.create_datetime_parser("exit_date", is_date=True)
    has_duration = "duration_s" in sheet.columns and (entry_role == "entry" or "duration_s" in explicit_headings)
    if (
        entry_role not in sheet.columns
        and not any(":" in sheet.get_cell(row, "date") for row in sheet.rows)
        and sheet.rows
    ):
        raise sheet.build_ambiguity_error(
            "no recognised heading gives the time of day", 'time = "..."', 'entry = "...", exit = "..."'
        )

    def parse_interval(row: int) -> tuple[float, float]:
        start, end = parse_entry(row).with_date_from(parse_date(row)), parse_exit(row)
        if end == PartialDateTime():
            entry_s = start.with_date_from(parse_exit_date(row)).to_exact_unix_s(zone)
            duration_text = sheet.get_cell(row, "duration_s")
            return entry_s, entry_s + (parse_number(duration_text) if has_duration and duration_text else 0)
        end = end.with_date_from(parse_exit_date(row))
        if start.time_of_day and end.time_of_day:
            day_offset = timedelta(days=end.time_of_day.replace(tzinfo=None) < start.time_of_day.replace(tzinfo=None))
            if start.day and not end.day:
                end = end._replace(day=start.day + day_offset)
            elif end.day and not start.day:
                start = start._replace(day=end.day - day_offset)
        return start.to_exact_unix_s(zone), end.to_exact_unix_s(zone)

    return parse_interval


def _hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


@functools.cache
def _hash_parser_code() -> str:
    """Hash the source files that parse a log, so that a change to them invalidates the cache."""
    package_directory = Path(__file__).parent
    source_paths = [*sorted(package_directory.glob("*.py")), package_directory.parent / "file_io.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in source_paths)).hexdigest()
