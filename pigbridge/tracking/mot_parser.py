"""Parses MOT text into a table, accepting the variants that trackers and spreadsheets write."""

import csv
import io
import logging
import re
from pathlib import Path

import pandas as pd

from pigbridge.errors import InputError
from pigbridge.file_io import read_text

logger = logging.getLogger(__name__)

FORMAT_HINT = "Each line must be: frame, ID, left, top, width, height."
BOX_COLUMNS = ["left", "top", "width", "height"]
REQUIRED_COLUMNS = ["frame", "id", *BOX_COLUMNS]
NUMERIC_COLUMNS = [*REQUIRED_COLUMNS, "confidence"]
_ALL_COLUMNS = [*NUMERIC_COLUMNS, "class", "visibility"]
_HEADING_PATTERNS = {
    "frame": r"frame(id|no|nr|num|number|idx|index)?",
    "id": r"(track|tracker|object|obj|pig|target)?id|track|identity",
    "left": r"(bb|bbox|box)?(left|x|x1|xmin|xtl)",
    "top": r"(bb|bbox|box)?(top|y|y1|ymin|ytl)",
    "width": r"(bb|bbox|box)?(width|w)",
    "height": r"(bb|bbox|box)?(height|h)",
    "confidence": r"conf|confidence|score",
    "class": r"(class|category|label)(id|name)?|cls",
    "visibility": r"vis|visibility",
    "unsupported": r"(bb|bbox|box)?(right|bottom|[xy](2|max|br|c|center|centre)|(c|center|centre)[xy])",
}
"""Far corners and centres are recognised so that they are rejected, not misread as another column."""
_SEPARATORS = ",;\t| "
_PADDING_CHARACTERS = " \t,;"
_GROUP_SEPARATOR_PATTERN = "[ '\u2019\u00a0\u202f]"
_NUMBER_PATTERN = re.compile(rf"[-+]?[.,]?\d([\d.,]|{_GROUP_SEPARATOR_PATTERN})*(e[-+]?\d+)?", re.IGNORECASE)
_MIN_DATA_LINE_NUMBERS = 4
"""A line with this many numbers is data rather than a title, as is one that starts with two."""
_MISSING_VALUES = ["", "nan", "na", "n/a", "none", "null", "-"]
_AMBIGUOUS_NUMBER_PATTERN = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
"""A number such as 1,212, whose mark may be a decimal or a thousands separator."""


def reject_invalid_lines(path: Path, checks: dict[str, pd.Series]) -> None:
    """Report the first line that fails the first failing check.

    Args:
        path: The file, for the error message.
        checks: For each message, a boolean series that is indexed by line number and true for invalid lines.

    Raises:
        InputError: If any line is invalid.
    """
    for message, is_invalid in checks.items():
        if is_invalid.any():
            raise InputError(f"{path}, line {is_invalid.idxmax()}: {message}")


def parse_mot_table(path: Path) -> pd.DataFrame:
    """Parse a MOT file, detecting its separator, header and number format.

    Args:
        path: The MOT text file.

    Returns:
        A table indexed by line number, with `NUMERIC_COLUMNS` (NaN where a cell is not a number), `class` as text
        (empty if there are no classes), and `ragged`, which flags lines with a different number of columns.

    Raises:
        InputError: If the file has no boxes, or its quoting, columns or number format are invalid or ambiguous.
    """
    lines = _read_lines(path)
    first_data_line = next((line_number for line_number, line in lines.items() if _is_data_line(line)), None)
    if first_data_line is None:
        raise InputError(f"{path} holds no boxes. {FORMAT_HINT}")
    preamble, lines = lines[lines.index < first_data_line], lines[lines.index >= first_data_line]
    separator = max(_SEPARATORS, key=lambda candidate: _count_numbers(_split_line(lines[first_data_line], candidate)))
    cells = _split_cells(path, lines, separator)
    column_counts = (cells.ne("") * (cells.columns.to_numpy() + 1)).max(axis=1)
    header = _split_line(preamble.iloc[-1], separator) if len(preamble) else []
    logger.debug("%s has data from line %d, separator %r and header %s", path, first_data_line, separator, header)
    columns = _map_columns(path, cells, header)
    table = _parse_numbers(path, columns[NUMERIC_COLUMNS], separator)
    has_confidence = ~columns["confidence"].str.lower().isin(_MISSING_VALUES)
    reject_invalid_lines(
        path, {"column 7 must be a confidence, or 0 or 1.": has_confidence & table["confidence"].isna()}
    )
    table["class"] = _parse_classes(columns, int(column_counts.max()))
    table["ragged"] = _differs_from_mode(column_counts) & _differs_from_mode(lines.str.count(re.escape(separator)))
    return table


def _read_lines(path: Path) -> pd.Series:
    """Return the non-blank lines, indexed by line number."""
    lines = pd.Series(read_text(path).splitlines(), dtype="str")
    lines.index += 1
    lines = lines.str.strip(" ").str.replace(r'^"([^"]*)"$', r"\1", regex=True)  # an entire line quoted as one cell
    return lines[lines.str.strip(_PADDING_CHARACTERS + '"|').ne("")]


def _is_data_line(line: str) -> bool:
    tokens = re.findall(r'[^\s,;|"]+', line)
    is_numbered_header = tokens == [str(column) for column in range(len(tokens))]  # as pandas writes by default
    if line.startswith("#") or is_numbered_header:
        return False
    return _count_numbers(tokens) >= _MIN_DATA_LINE_NUMBERS or _count_numbers(tokens[:2]) == 2


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMBER_PATTERN.fullmatch(cell)) for cell in cells)


def _split_line(line: str, separator: str) -> list[str]:
    line = line[: csv.field_size_limit()].lstrip("# ")
    return [
        cell.strip(_PADDING_CHARACTERS) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    ]


def _split_cells(path: Path, lines: pd.Series, separator: str) -> pd.DataFrame:
    """Split lines into text cells. Empty leading columns are dropped, and the others keep their indexes."""
    lines = lines[~lines.str.startswith("#")]
    reject_invalid_lines(path, {"a quotation mark is not closed.": ~lines.str.fullmatch(r'[^"]*("[^"]*"[^"]*)*')})
    try:
        cells = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=separator,
            names=range(lines.str.count(re.escape(separator)).max() + 1),
            dtype="str",
            na_filter=False,
            skipinitialspace=True,
        ).set_axis(lines.index)
    except ValueError as error:
        raise InputError(f"{path} has quotation marks inside its cells. {FORMAT_HINT}") from error
    cells = cells.apply(lambda column: column.str.strip(_PADDING_CHARACTERS))
    return cells.loc[:, cells.ne("").any().cummax()]


def _map_columns(path: Path, cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Select each of `_ALL_COLUMNS` by its heading, or else by its standard index."""
    header_names = [_match_heading(heading) for heading in header] if len(header) >= len(REQUIRED_COLUMNS) else []
    named_indexes = {index for index, header_name in enumerate(header_names) if header_name}
    columns = {}
    for default_index, name in enumerate(_ALL_COLUMNS, start=min(cells.columns, default=0)):
        if name in header_names:
            columns[name] = cells.get(header_names.index(name), "")
        elif default_index not in named_indexes:
            columns[name] = cells.get(default_index, "")
        elif name in REQUIRED_COLUMNS:
            raise InputError(f'{path} has the column "{header[default_index]}" where the {name} belongs. {FORMAT_HINT}')
        else:
            columns[name] = ""
    return pd.DataFrame(columns, index=cells.index, dtype="str")


def _match_heading(heading: str) -> str | None:
    normalized = re.sub(r"[\W_]", "", heading.lower()).removesuffix("px")
    return next((name for name, pattern in _HEADING_PATTERNS.items() if re.fullmatch(pattern, normalized)), None)


def _parse_numbers(path: Path, cells: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Convert cells with any decimal and thousands separators to floats, or to NaN if they are not numbers."""
    text = cells.stack()
    is_grouped = text.str.fullmatch(rf"[-+]?\d{{1,3}}({_GROUP_SEPARATOR_PATTERN}\d{{3}})+([.,]\d*)?")
    text[is_grouped] = text[is_grouped].str.replace(_GROUP_SEPARATOR_PATTERN, "", regex=True)
    is_ambiguous = text.str.fullmatch(_AMBIGUOUS_NUMBER_PATTERN)
    for thousands, decimal in (",.", ".,"):
        is_grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{decimal}\d*)?") & ~is_ambiguous
        text[is_grouped] = text[is_grouped].str.replace(thousands, "")
    if is_ambiguous.any():
        thousands = "," if _infer_decimal_mark(path, text, is_ambiguous, separator) == "." else "."
        text[is_ambiguous] = text[is_ambiguous].str.replace(thousands, "")
    return text.str.replace(",", ".").unstack()[NUMERIC_COLUMNS].apply(pd.to_numeric, errors="coerce").astype(float)


def _infer_decimal_mark(path: Path, text: pd.Series, is_ambiguous: pd.Series, separator: str) -> str:
    """Infer the decimal mark of cells such as 1,212 from the file's other cells."""
    marks = [mark for mark in ".," if text[~is_ambiguous].str.contains(mark, regex=False).any()]
    if len(marks) == 1:
        return marks[0]
    if separator in ", " and not text.str.contains(",").any():  # not written by a spreadsheet
        return "."
    if not marks and is_ambiguous.loc[:, "height"].all():  # no pig is a thousand pixels tall in every frame
        return text.loc[:, "height"].iloc[0][-4]
    (line_number, _), value = next(text[is_ambiguous].items())
    raise InputError(
        f'{path}, line {line_number}: the mark in "{value}" could be for decimals or for thousands. Save the file with '
        "decimal points and no thousands separators."
    )


def _parse_classes(columns: pd.DataFrame, column_count: int) -> pd.Series | str:
    """Return column 8 if it is a class, as in MOT16 and later. In MOT15, columns 8 to 10 are a world position or -1."""
    column_8, column_9 = (
        pd.to_numeric(columns[name].str.replace(",", "."), errors="coerce") for name in _ALL_COLUMNS[-2:]
    )
    is_position = (column_8 % 1 > 0).any() or (column_count > len(_ALL_COLUMNS) and (column_9.abs() > 1).any())
    if is_position or (column_8.eq(-1) | columns["class"].str.lower().isin(_MISSING_VALUES)).all():
        return ""
    return columns["class"].replace("", "-1").mask(column_8.notna(), column_8.map("{:.0f}".format))


def _differs_from_mode(counts: pd.Series) -> pd.Series:
    return counts != counts.mode().iloc[0]
