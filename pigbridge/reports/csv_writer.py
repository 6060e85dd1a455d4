"""Encodes tables as CSV that Excel opens correctly.

Text that a spreadsheet would evaluate as a formula gets a leading apostrophe, and a file with non-ASCII text gets a
byte order mark. With `decimal_comma`, the separator is a semicolon.
"""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

_FORMULA_PATTERN = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def encode_csv(table: pd.DataFrame, decimal_comma: bool = False) -> bytes:
    """Encode a table, with its header, after escaping formulas."""
    return encode_escaped_csv(escape_formulas(table), decimal_comma)


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of the table with an apostrophe before each text that looks like a formula."""
    text_columns = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    return table.assign(**{name: _escape_column(table[name]) for name in text_columns})


def encode_escaped_csv(table: pd.DataFrame, decimal_comma: bool) -> bytes:
    """Encode a table that `escape_formulas` has already processed."""
    separator, decimal = (";", ",") if decimal_comma else (",", ".")
    text = table.to_csv(index=False, sep=separator, decimal=decimal, lineterminator="\r\n")
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def encode_large_csv_rows(table: pd.DataFrame, decimal_comma: bool) -> bytes:
    """Encode rows without a header, using Arrow, which is ten times as fast as pandas and quotes all text."""
    columns = pa.Table.from_pandas(escape_formulas(table), preserve_index=False).columns
    if decimal_comma:
        columns = [
            pc.replace_substring(column.cast(pa.string()), ".", ",") if pa.types.is_floating(column.type) else column
            for column in columns
        ]
    stream = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, delimiter=";" if decimal_comma else ",")
    csv.write_csv(pa.table(columns, names=list(table)), stream, options)
    return stream.getvalue().to_pybytes()


def encode_large_csv_header(columns: list[str], decimal_comma: bool, row_texts: list[str]) -> bytes:
    """Encode the header for `encode_large_csv_rows`, with a byte order mark if it or `row_texts` is not ASCII."""
    header = encode_csv(pd.DataFrame(columns=columns), decimal_comma).decode("utf-8-sig").rstrip() + "\n"
    return header.encode("utf-8" if "".join([header, *row_texts]).isascii() else "utf-8-sig")


def _escape_column(column: pd.Series) -> pd.Series:
    formulas = [text for text in column.dropna().unique() if isinstance(text, str) and _FORMULA_PATTERN.match(text)]
    return column.astype(object).replace({text: f"'{text}" for text in formulas}) if formulas else column
