"""Reads the cells of an xlsx workbook or a delimited text file as strings, within size limits."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pigbridge.errors import InputError
from pigbridge.file_io import read_text

# Limits on a file, and on a workbook's uncompressed content. Raising them lets one file cost more time and memory.
MAX_BYTES = 200_000_000
MAX_ROWS = 500_000
MAX_CELLS = 5_000_000
HEADER_SEARCH_ROWS = 30
"""The header must be among this many non-empty rows. Raising it allows a longer preamble, and costs a little time."""
# Content beyond these three limits is ignored.
_MAX_COLUMNS = 256
_MAX_CELL_LENGTH = 200
_EXCEL_MAX_ROW = 1_048_576
_BLOCK_BYTES = 1 << 22
"""A workbook is scanned in blocks of this size. openpyxl loads a full row at once, so a row must start in each."""
_PARSED_PART_PREFIXES = ("xl/worksheets/", "xl/sharedStrings", "xl/styles", "xl/workbook")
_ROW_TAG, _CELL_TAG, _STRING_TAG = (re.compile(rb"<(?:\w+:)?%b[\s/>]" % tag) for tag in (b"row", b"c", b"si"))
_SEPARATORS = ";\t,|"
_FORMAT_HINT = "Save it as xlsx or CSV."


class Table(NamedTuple):
    """The cells of one worksheet or text file."""

    name: str
    """The name in messages: the file's, followed by the worksheet's if there are several."""
    rows: dict[int, list[str]]
    """The non-empty rows, by row number. Rows count from 1, as in a spreadsheet."""
    separator: str = ""
    """The CSV delimiter. Empty for a worksheet."""


def read_tables(path: Path, score_header: Callable[[list[str]], tuple[int, ...]]) -> list[Table]:
    """Read every table in a file.

    Args:
        path: An xlsx or xlsm workbook, or a delimited text file.
        score_header: Scores a row's cells as a header. The delimiter that gives the highest score is chosen.

    Returns:
        One table for each non-empty worksheet, or one for a text file.

    Raises:
        InputError: If the file is unreadable, has an unsupported format or exceeds a size limit.
    """
    try:
        _check_size(path, path.stat().st_size, MAX_BYTES, "bytes")
        if path.suffix.lower() in (".xls", ".ods", ".xlsb", ".numbers"):
            raise InputError(f"{path.name} is a kind of workbook that cannot be read. {_FORMAT_HINT}")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_worksheets(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    text = unicodedata.normalize("NFC", read_text(path))
    _check_size(path, max(map(text.count, "\r\n")), MAX_ROWS, "rows")
    _check_size(path, max(map(text.count, _SEPARATORS)), MAX_CELLS, "cells")
    lines = io.StringIO(text, newline="").readlines()
    first_lines = [line for line in lines if line.strip()][:HEADER_SEARCH_ROWS]
    try:
        separator = max(
            _SEPARATORS,
            key=lambda candidate: max(map(score_header, _parse_csv(first_lines, candidate).values()), default=()),
        )
        return [Table(path.name, _parse_csv(lines, separator), separator)]
    except csv.Error as error:
        raise InputError(f"{path.name} is not a table: {error}. {_FORMAT_HINT}") from error


def _check_size(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{path.name} is too large: it comes to more than {limit:,} {unit}. Split it.")


def _parse_csv(lines: list[str], separator: str) -> dict[int, list[str]]:
    try:
        return _index_rows(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        # An unclosed quote would consume all the following rows, so parse each line separately.
        return _index_rows(next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)


def _index_rows(rows: Iterable[list[str]]) -> dict[int, list[str]]:
    """Truncate the cells and collapse their whitespace. Return the non-empty rows by row number."""
    normalized_rows = ([" ".join(cell[:_MAX_CELL_LENGTH].split()) for cell in row[:_MAX_COLUMNS]] for row in rows)
    return {row_number: cells for row_number, cells in enumerate(normalized_rows, start=1) if any(cells)}


def _read_worksheets(path: Path, content: bytes) -> list[Table]:
    import openpyxl

    try:
        _check_uncompressed_size(path, content)
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of formatting that saving would lose
            workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            tables, cell_count = [], 0
            for worksheet in workbook.worksheets:
                rows = {}
                # A worksheet's declared dimensions may be too small, or include a million empty rows.
                row_values = worksheet.iter_rows(max_row=_EXCEL_MAX_ROW, max_col=_MAX_COLUMNS, values_only=True)
                for row_number, values in enumerate(row_values, start=1):
                    if cells := _convert_row(values):
                        rows[row_number], cell_count = cells, cell_count + len(cells)
                        _check_size(path, cell_count, MAX_CELLS, "cells")
                tables.append(Table(f'{path.name}, worksheet "{worksheet.title}"', rows))
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates whatever its zip and XML readers raise
        raise InputError(f"{path.name} is not an xlsx workbook, or it is damaged or locked. {_FORMAT_HINT}") from error
    tables = [table for table in tables if table.rows]
    return [Table(path.name, tables[0].rows)] if len(tables) == 1 else tables


def _check_uncompressed_size(path: Path, content: bytes) -> None:
    """Check the size limits before openpyxl parses the workbook.

    The sizes that the archive declares are reliable, because zipfile never decompresses more than those.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _check_size(path, sum(part.file_size for part in archive.infolist()), MAX_BYTES, "bytes when unpacked")
        row_count = cell_count = string_count = 0
        for name in (name for name in archive.namelist() if name.startswith(_PARSED_PART_PREFIXES)):
            with archive.open(name) as part:
                while block := part.read(_BLOCK_BYTES):
                    block_row_count, block_string_count = len(_ROW_TAG.findall(block)), len(_STRING_TAG.findall(block))
                    row_count += block_row_count
                    string_count += block_string_count
                    cell_count += len(_CELL_TAG.findall(block))
                    _check_size(path, row_count, MAX_ROWS, "rows, counting those that are only formatted")
                    _check_size(path, max(cell_count, string_count), MAX_CELLS, "cells")
                    if not block_row_count and not block_string_count:
                        _check_size(path, len(block), _BLOCK_BYTES - 1, "bytes of formatting, or in one row")


def _convert_row(values: tuple[object, ...]) -> list[str]:
    """Convert a worksheet row to strings, up to its last value. Return [] if the row is blank."""
    remaining_count, cells = len(values) - values.count(None), []
    for value in values:
        if not remaining_count:
            break
        remaining_count -= value is not None
        cells.append("" if value is None else " ".join(str(value)[:_MAX_CELL_LENGTH].split()))
    return cells if any(cells) else []
