"""Encoding of several quantised tables in one Parquet file.

Each field of each table is a column named `table.field`. A row holds one set of tables, as a list of integers in each
column.
"""

import errno
import math
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pigbridge.array_utils import Array
from pigbridge.errors import CorruptFileError, StoreError

_QUANTIZATION_STEPS = {
    "time_s": 1e-3,
    "box": 0.25,
    "centre": 0.25,
    "points": 0.5,
    "point": 0.25,
    "area_px": 4,
    "heading": 0.1,
    "embedding": 0.03,
    "xy_correlation": 0.05,
    "log_odds": 0.25,
    "identity_confidence": 1 / 256,
}
"""The step of each floating-point field, by name. Both the names and the steps are part of the stored format."""
_DEFAULT_QUANTIZATION_STEP = 0.02
_INTEGER_LIST_TYPES = (pa.list_(pa.int32()), pa.list_(pa.int64()))


def encode_tables(tables: dict[str, Array], extra_columns: dict[str, pa.Array]) -> bytes:
    """Encode tables as a Parquet file of one row. Floating-point fields are quantised, so the encoding is lossy.

    Args:
        tables: Structured arrays, keyed by their stored names.
        extra_columns: Non-numeric columns to store as they are, each with one row.

    Returns:
        The content of the file.
    """
    return serialize_columns(encode_row(tables, extra_columns))


def encode_row(tables: dict[str, Array], extra_columns: dict[str, pa.Array]) -> pa.Table:
    """Convert structured arrays to one row, beside `extra_columns`. Floating-point fields are quantised."""
    columns = {}
    for table_name, rows in tables.items():
        for field_name in rows.dtype.names or ():
            values = np.moveaxis(rows[field_name], -1, 0)  # Grouping values by component keeps the deltas small.
            quantized = (
                np.rint(values.astype(np.result_type(values, "f4")) / _get_quantization_step(field_name))
                if values.dtype.kind == "f"
                else values
            )
            integer_type = np.int32 if float(np.abs(quantized).max(initial=0)) < 2**31 else np.int64  # faster to read
            columns[f"{table_name}.{field_name}"] = pa.ListArray.from_arrays(
                [0, quantized.size], quantized.astype(integer_type).ravel()
            )
    return pa.table(columns | extra_columns)


def serialize_columns(columns: pa.Table) -> bytes:
    """Return the content of a Parquet file with checksums, in which lists of integers are delta-encoded."""
    buffer = pa.BufferOutputStream()
    integer_lists = [field.name for field in columns.schema if field.type in _INTEGER_LIST_TYPES]
    pq.write_table(
        columns,
        buffer,
        compression="zstd",
        use_dictionary=False,
        write_statistics=False,
        store_schema=False,
        write_page_checksum=True,
        column_encoding={f"{name}.list.element": "DELTA_BINARY_PACKED" for name in integer_lists},
    )
    return buffer.getvalue().to_pybytes()


def read_columns(path: Path, table_names: Collection[str] | None = None) -> pa.Table:
    """Read a file with the output of `serialize_columns`, and verify its checksums.

    Args:
        path: The Parquet file.
        table_names: The tables and other columns to read, or None for all. Those that the file lacks are ignored.

    Returns:
        The encoded columns, for `decode_rows`.

    Raises:
        FileNotFoundError: The file does not exist.
        CorruptFileError: The content is invalid, or the disk reports an I/O error.
        StoreError: The file cannot be read for another reason, such as its permissions.
    """
    try:
        return decode_columns(path.read_bytes(), table_names)
    except FileNotFoundError:
        raise
    except (OSError, UnicodeError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EIO):
            raise StoreError(f"Cannot read {path}: {error}.") from error
        raise CorruptFileError(path) from error


def decode_columns(content: bytes, table_names: Collection[str] | None = None) -> pa.Table:
    """Parse the output of `serialize_columns`, as `read_columns` does for a file."""
    with pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True) as file:
        names = table_names and [name for name in file.schema_arrow.names if name.partition(".")[0] in table_names]
        return file.read(names, use_threads=False)


def decode_table(columns: pa.Table, table_name: str, dtype: np.dtype) -> Array:
    """Decode one table of `encode_tables`.

    Args:
        columns: The result of `decode_columns`.
        table_name: The table's stored name.
        dtype: The structured dtype with which the table was encoded.

    Returns:
        The dequantised rows, or none if there is no such table.
    """
    return decode_rows(columns, table_name, dtype)[0]


def decode_rows(columns: pa.Table, table_name: str, dtype: np.dtype) -> list[Array]:
    """Return the dequantised table of each row, which is empty if the row has no such table."""
    field_names = dtype.names or ()
    if columns.schema.get_field_index(f"{table_name}.{field_names[0]}") < 0:
        return [np.zeros(0, dtype)] * len(columns)
    lists = [columns.column(f"{table_name}.{name}").combine_chunks() for name in field_names]
    offsets = lists[0].offsets.to_numpy()
    bounds = list(pairwise((offsets - offsets[0]).tolist()))
    rows = np.empty(bounds[-1][1], dtype)
    for field_name, quantized in zip(field_names, (column.flatten().to_numpy() for column in lists), strict=True):
        field, width = rows[field_name], math.prod(dtype[field_name].shape)
        step = _get_quantization_step(field_name) if field.dtype.kind == "f" else 1
        for start, stop in bounds if field.ndim > 1 else [(0, len(rows))]:
            target = field[start:stop].transpose(-1, *range(field.ndim - 1))
            np.multiply(quantized[start * width : stop * width].reshape(target.shape), step, target, casting="unsafe")
    return [rows[start:stop] for start, stop in bounds]


def _get_quantization_step(field_name: str) -> float:
    return _QUANTIZATION_STEPS.get(field_name, _DEFAULT_QUANTIZATION_STEP)
