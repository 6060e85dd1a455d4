"""Maps a table's columns to roles such as "date" and "pig", by standard headings or by those in the pen file.

An ambiguous heading is an error that tells the user what to put in the pen file. It is never resolved by guessing.
"""

import logging
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TypeVar
from zoneinfo import ZoneInfo

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError
from pigbridge.pen.datetime_parser import PartialDateTime, infer_day_first, parse_datetime
from pigbridge.pen.table_reader import HEADER_SEARCH_ROWS, Table, read_tables

logger = logging.getLogger(__name__)

T = TypeVar("T")
ID_SUFFIX_PATTERN = "( ?(id|no|nr|num|number|code))?"
PIG_HEADINGS = ("pig( ?id)?", f"(pig|animal){ID_SUFFIX_PATTERN}|(pig |animal )?name|ear (no|nr|number)")
TAG_HEADINGS = (
    f"(pig |animal )?((rfid |eid |ear ?)?tag|rfid|eid|vid|(trans|re)s?ponder|chip|electronic id){ID_SUFFIX_PATTERN}",
)
DATE_HEADINGS = ("date", r"(?!.*\b(birth|born)\b)(.* )?date( .*)?")
PEN_HEADINGS = (f"pen{ID_SUFFIX_PATTERN}|pen name",)
_TIME_FORMAT_SUFFIX_PATTERN = re.compile(r"( (local|utc|gmt|dd|mm|yy|yyyy|hh|ss))+$")
_UTC_OFFSET_PATTERN = re.compile(r"(UTC|GMT) ?[-+]\d[\d:]*", re.IGNORECASE)
_FOOTER_PATTERN = re.compile(
    r"((grand|sub) ?)?(totals?|sum|average|avg|mean|median|min|max|count|std ?dev|sd)\W*", re.I
)
# A spreadsheet saves the tag 208000123456789 as 2.08E+14, and later as 208000000000000, which merges distinct tags.
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d[.,]\d+E\+?\d\d?|\dE\+\d\d?", re.IGNORECASE)
_ROUNDED_TAG_PATTERN = re.compile(r"\d{3,}0{9}")
_ERROR_CELL_PATTERN = re.compile(r"#[A-Z/0]+[!?]|#?N/A|NaN|#{3,}", re.IGNORECASE)
_GROUPED_NUMBER_PATTERN = re.compile(
    r"\d{1,3}([ '])\d{3}(\1\d{3})*([.,]\d+)?|\d{1,3}([.,])\d{3}(\4\d{3})*(?!\4)[.,]\d+"
)
"""A number with an unambiguous thousands separator, which is group 1 or group 4."""
_MAX_LISTED_NAMES = 20
"""Limit on the headings or pen names that one error message lists."""


@dataclass(frozen=True)
class SheetSchema:
    """The column roles of one kind of sheet."""

    heading_patterns: Mapping[str, tuple[str, ...]]
    """For each role, patterns that match a full normalised heading. Each is a fallback for those before it."""
    required_roles: Mapping[str, tuple[str, ...]]
    """For each required item, the roles of which any one supplies it."""
    alternative_example: str = ""
    """A further example of column keys for error messages, for sheets that do not have the simplest layout."""


@dataclass(frozen=True)
class ReadOptions:
    """The pen-file settings that affect how a sheet is read."""

    zone: ZoneInfo = field(default_factory=lambda: ZoneInfo("UTC"))
    """The time zone of times that state none."""
    explicit_headings: Mapping[str, str] = field(default_factory=dict)
    """Headings by role. An empty heading means that the sheet has no column with that role."""
    config_section: str = "the sheet's columns"
    """Where the pen file sets `explicit_headings`, for error messages."""
    day_first: bool | None = None
    """Whether 03/04/2027 is 3 April, if neither the column's dates nor its heading determines the order."""
    pen_name: str | None = None
    """Selects the rows to keep in a sheet that covers several pens."""


@dataclass(frozen=True)
class Sheet:
    """A table whose columns have been mapped to roles. Row numbers count from 1, as in a spreadsheet."""

    name: str
    options: ReadOptions
    preamble: str
    """The text above the header row."""
    headings: list[str]
    columns: dict[str, int]
    """Column index by role."""
    rows: dict[int, list[str]]
    """The cells of the data rows that have not been rejected, by row number."""
    row_errors: list[Diagnostic]
    """One diagnostic for each rejected row. All the worksheets of a file share this list."""
    separator: str
    """The CSV delimiter. Empty for a worksheet."""

    def format_location(self, row: int) -> str:
        """Return a row's location for messages, such as "weights.csv, row 7"."""
        return f"{self.name}, row {row}"

    def get_heading(self, role: str) -> str:
        """Return the heading of the column with this role."""
        return self.headings[self.columns[role]]

    def get_cell(self, row: int, role: str) -> str:
        """Return a cell's text, or "" if no column has this role."""
        return self.rows[row][self.columns[role]] if role in self.columns else ""

    def reject_row(self, row: int, message: str) -> None:
        """Remove a row from `rows` and record the error. `message` gives the cause, and ends with a full stop."""
        self.rows.pop(row, None)
        self.row_errors.append(
            create_diagnostic(DiagnosticCode.SHEET_ROW_SKIPPED, location=self.format_location(row), reason=message)
        )

    def parse_rows(self, parse_row: Callable[[int], T]) -> dict[int, T]:
        """Return the result of `parse_row` by row number, rejecting each row for which it raises ValueError."""
        values = {}
        for row in list(self.rows):
            try:
                values[row] = parse_row(row)
            except ValueError as error:
                self.reject_row(row, str(error))
        return values

    def create_datetime_parser(self, role: str, *, is_date: bool = False) -> Callable[[int], PartialDateTime]:
        """Create a parser for a column of dates or times.

        The order of day and month comes from the column's values (one date such as 25/03/2027 is enough), or else
        from its heading, or else from `options.day_first`. A time zone in the heading applies to cells without one.

        Args:
            role: The column's role. If the sheet has no such column, every row parses as an empty value.
            is_date: Whether text such as 02.01.27 is a date rather than a time of day.

        Returns:
            A function that parses the cell in a given row, and raises ValueError if it is invalid.
        """
        if role not in self.columns:
            return lambda _: PartialDateTime()
        column, heading, zone = self.columns[role], self.get_heading(role), self.options.zone
        heading_format = re.search("dd mm|mm dd y", normalize_heading(heading))
        day_first_candidates = (
            infer_day_first({cells[column] for cells in self.rows.values()}),
            heading_format[0] == "dd mm" if heading_format else None,
            self.options.day_first,
        )
        day_first = next((candidate for candidate in day_first_candidates if candidate is not None), None)
        heading_zone = _parse_heading_timezone(heading, zone)

        def parse_cell(row: int) -> PartialDateTime:
            value = parse_datetime(self.rows[row][column], day_first, zone, is_date=is_date)
            if heading_zone and value.time_of_day and not value.time_of_day.tzinfo:
                return value._replace(time_of_day=value.time_of_day.replace(tzinfo=heading_zone))
            return value

        return parse_cell

    def build_ambiguity_error(self, problem: str, *examples: str) -> InputError:
        """Build an error that states `problem`, lists the headings, and offers `examples` for the pen file."""
        return _build_ambiguity_error(self.name, problem, self.headings, self.options, *examples)


def read_sheet(path: Path, schema: SheetSchema, options: ReadOptions) -> list[Sheet]:
    """Read a CSV or xlsx file, find each table's header row and map its columns.

    Args:
        path: The file.
        schema: The roles to look for.
        options: Explicit headings and other settings from the pen file.

    Returns:
        One sheet for each table that has the required columns, and at least one. A worksheet that has only some of
        them is reported in `row_errors`.

    Raises:
        InputError: If the file is unreadable or empty, no table has a usable header, `options` names an unknown
            role, or the file covers several pens and none matches `options.pen_name`.
    """
    for role in options.explicit_headings.keys() - schema.heading_patterns.keys():
        raise InputError(
            f"{role} is not a known key in {options.config_section}. Use: {', '.join(schema.heading_patterns)}."
        )

    def score_header(cells: list[str]) -> tuple[int, int, int]:
        """Count the requirements met, the roles matched and the non-empty cells."""
        candidates = _find_candidate_columns(cells, schema, options)
        met_count = len(schema.required_roles) - len(_find_unmet_requirements(candidates, schema))
        return met_count, len(candidates), sum(map(bool, cells))

    row_errors: list[Diagnostic] = []
    sheets, header_errors = [], []
    tables = read_tables(path, score_header)
    data_tables = [table for table in tables if sum(sum(map(bool, row)) > 1 for row in table.rows.values()) > 1]
    if not any(table.rows for table in tables):
        raise InputError(f"{path.name} is empty.")
    for table in data_tables or tables[:1]:
        header_scores = {row: score_header(table.rows[row]) for row in islice(table.rows, HEADER_SEARCH_ROWS)}
        header_row = max(header_scores, key=header_scores.__getitem__)
        try:
            sheets.append(_build_sheet(table, header_row, schema, options, row_errors))
        except InputError as error:
            header_errors.append((header_scores[header_row][0], str(error)))
    if not sheets:
        raise InputError(max(header_errors, key=lambda error: error[0])[1])
    row_errors[:0] = [
        create_diagnostic(DiagnosticCode.WORKSHEET_SKIPPED, error=message)
        for met_count, message in header_errors
        if met_count
    ]
    _filter_rows_by_pen(sheets, options)
    return sheets


def normalize_heading(heading: str) -> str:
    """Case-fold a heading, and replace each run of punctuation and whitespace with one space."""
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", heading).casefold()).strip()


def parse_number(text: str) -> float:
    """Parse a number with a decimal point or a decimal comma.

    Args:
        text: The number. A thousands separator is recognised only where it cannot be a decimal separator.

    Returns:
        The value, which is finite.

    Raises:
        ValueError: If the text is not a number, or overflows a float.
    """
    text = unicodedata.normalize("NFKC", text)
    grouped_match = _GROUPED_NUMBER_PATTERN.fullmatch(text)
    ungrouped = text.replace(grouped_match[1] or grouped_match[4], "") if grouped_match else text
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", ungrouped):
        raise ValueError(f'"{text}" is not a number.')
    value = float(ungrouped.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(f'"{text}" is too large a number.')
    return value


def parse_pig_label(text: str) -> str:
    """Return a pig's label from a cell such as `7.0`, `'007` or `="007"`. Raise ValueError if it has lost digits."""
    if _ERROR_CELL_PATTERN.fullmatch(text):
        raise ValueError(f'"{text}" names no pig.')
    if (
        _SCIENTIFIC_NOTATION_PATTERN.fullmatch(text)
        and (value := Decimal(text.replace(",", "."))).as_tuple().exponent == 0
    ):
        return str(value)
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(text) or _ROUNDED_TAG_PATTERN.fullmatch(text):
        raise ValueError(f'a spreadsheet has rounded the tag to "{text}". Use the original file, or format it as text.')
    match = re.fullmatch(r"""(\d+)[.,]0{1,2}|'(\d+)|="(.*)\"""", text)
    return match[match.lastindex or 0] if match else text


def _find_candidate_columns(headings: list[str], schema: SheetSchema, options: ReadOptions) -> dict[str, list[int]]:
    """Return the matching columns by role. A column takes its explicit role, or else the first role that matches."""
    normalized = {column: normalize_heading(heading) or heading for column, heading in enumerate(headings) if heading}
    candidates = {
        role: [column for column, text in normalized.items() if text == (normalize_heading(heading) or heading)]
        for role, heading in options.explicit_headings.items()
    }
    for role, patterns in schema.heading_patterns.items():
        assigned_columns = {column for columns in candidates.values() for column in columns}
        for pattern in patterns:
            if role not in options.explicit_headings and not candidates.get(role):
                candidates[role] = [
                    column
                    for column in normalized
                    if column not in assigned_columns and _matches_pattern(headings[column], pattern)
                ]
    return {role: columns for role, columns in candidates.items() if columns}


def _matches_pattern(heading: str, pattern: str) -> bool:
    """Try the heading both split at camel case, as for WeighDate, and unsplit, as for eID."""
    split_heading = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return any(re.fullmatch(pattern, _strip_time_format(variant)) for variant in {heading, split_heading})


def _strip_time_format(heading: str) -> str:
    """Normalise a heading, and remove a time zone or a format such as "(dd/mm/yyyy)" from it."""
    return _TIME_FORMAT_SUFFIX_PATTERN.sub("", normalize_heading(_UTC_OFFSET_PATTERN.sub("", heading)))


def _parse_heading_timezone(heading: str, zone: ZoneInfo) -> tzinfo | None:
    """Return the time zone in a heading such as "Time (UTC)" or "Time GMT+1", if there is one."""
    if offset_match := _UTC_OFFSET_PATTERN.search(heading):
        try:
            midnight = parse_datetime(f"00:00 {offset_match[0]}", None, zone).time_of_day
        except ValueError as error:
            raise InputError(f'The heading "{heading}" has no such time zone.') from error
        return midnight.tzinfo if midnight else None
    return UTC if {"utc", "gmt"} & set(normalize_heading(heading).split()) else None


def _find_unmet_requirements(candidates: Mapping[str, object], schema: SheetSchema) -> list[str]:
    return [requirement for requirement, roles in schema.required_roles.items() if not candidates.keys() & roles]


def _build_ambiguity_error(
    sheet_name: str, problem: str, headings: list[str], options: ReadOptions, *examples: str
) -> InputError:
    headings_text = ", ".join([f'"{heading[:40]}"' for heading in headings if heading][:_MAX_LISTED_NAMES]) or "none"
    return InputError(
        f"{sheet_name}: {problem}. Its columns are: {headings_text}. Say which is which in {options.config_section} "
        f"in the pen file, as in {' or '.join(examples)}."
    )


def _build_sheet(
    table: Table, header_row: int, schema: SheetSchema, options: ReadOptions, row_errors: list[Diagnostic]
) -> Sheet:
    """Map the columns of one table, raising InputError if a required role is missing or any role is ambiguous."""
    headings = table.rows[header_row]
    candidates = _find_candidate_columns(headings, schema, options)
    for role, heading in options.explicit_headings.items():
        if heading and role not in candidates:
            raise _build_ambiguity_error(
                table.name, f'it has no column "{heading}"', headings, options, f'{role} = "..."'
            )
    if unmet := _find_unmet_requirements(candidates, schema):
        example = ", ".join(f'{schema.required_roles[requirement][0]} = "..."' for requirement in unmet)
        problem = f"no header row has a recognised heading for the {' or the '.join(unmet)}"
        raise _build_ambiguity_error(
            table.name, problem, headings, options, *filter(None, [example, schema.alternative_example])
        )
    for role, (first_column, *other_columns) in candidates.items():
        if other_columns:
            problem = f'both "{headings[first_column]}" and "{headings[other_columns[0]]}" could be the {role}'
            raise _build_ambiguity_error(table.name, problem, headings, options, f'{role} = "{headings[first_column]}"')
    preamble = " ".join(
        cell for row in islice(table.rows, HEADER_SEARCH_ROWS) if row < header_row for cell in table.rows[row]
    )
    columns = {role: column for role, (column,) in candidates.items()}
    logger.debug(
        "%s: header in row %d, separator %r, headings by role %s",
        table.name,
        header_row,
        table.separator,
        {role: headings[column] for role, column in columns.items()},
    )
    sheet = Sheet(table.name, options, preamble, headings, columns, {}, row_errors, table.separator)
    _add_data_rows(sheet, {row: cells for row, cells in table.rows.items() if row > header_row})
    return sheet


def _add_data_rows(sheet: Sheet, rows: dict[int, list[str]]) -> None:
    """Add the rows, padded to the header's width, skipping comments, repeated headers and summary rows."""
    column_count = len(sheet.headings)
    is_pig_column_first = 0 in (sheet.columns.get("pig"), sheet.columns.get("tag"))
    time_columns = [column for role, column in sheet.columns.items() if role in ("date", "time", "entry")]
    for row, cells in rows.items():
        # A leading "#" starts a comment, except in a tag such as "#22" and in the overflow marker "###".
        is_tag = is_pig_column_first and any(cells[1:]) and not cells[0].startswith("# ")
        if cells == sheet.headings or (cells[0].startswith("#") and not is_tag and not cells[0].startswith("###")):
            continue
        cells = cells + [""] * (column_count - len(cells))
        is_dated = any(re.search(r"\d", cells[column]) for column in time_columns)
        if not is_dated and any(_FOOTER_PATTERN.fullmatch(cell) for cell in cells):
            continue
        if sheet.separator and any(cells[column_count:]):
            sheet.reject_row(row, "it has more cells than the header. Is a decimal comma splitting a number?")
        else:
            sheet.rows[row] = cells


def _filter_rows_by_pen(sheets: list[Sheet], options: ReadOptions) -> None:
    """In a file that covers several pens, keep only the rows whose pen matches `options.pen_name`."""

    def normalize_pen_name(text: str) -> str:
        return normalize_heading(re.sub(r"[.,]0+$", "", text)).removeprefix("pen").lstrip(" 0")

    pens_by_cell = {
        text: normalize_pen_name(text)
        for text in {sheet.get_cell(row, "pen") for sheet in sheets for row in sheet.rows}
        if text
    }
    if len(set(pens_by_cell.values())) < 2:
        return
    selected_pen = normalize_pen_name(options.pen_name) if options.pen_name else None
    if selected_pen not in pens_by_cell.values():
        raise InputError(
            f"{sheets[0].name} has rows of several pens: {', '.join(sorted(pens_by_cell)[:_MAX_LISTED_NAMES])}. Give "
            f'one of these as the name in the pen file, or put pen = "" in {options.config_section} to use every row.'
        )
    logger.debug("%s covers several pens: keeping the rows of %r", sheets[0].name, options.pen_name)
    for sheet in (sheet for sheet in sheets if "pen" in sheet.columns):
        for row in list(sheet.rows):
            if not sheet.get_cell(row, "pen"):
                sheet.reject_row(row, "it does not say which of the pens it is about.")
            elif pens_by_cell[sheet.get_cell(row, "pen")] != selected_pen:
                del sheet.rows[row]
