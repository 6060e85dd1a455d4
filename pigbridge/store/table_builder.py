"""Concatenation and selection of the rows of chunk tables."""

import math
from collections.abc import Callable

import numpy as np

from pigbridge.array_utils import Array

_MAX_SORT_COLUMN_BYTES = 16
"""Raising it makes sorting slightly faster, and its temporary array larger."""


class TableBuilder:
    """A structured array that grows in place, whereas `np.concatenate` would hold a day's rows in memory twice."""

    def __init__(self, dtype: np.dtype) -> None:
        self._dtype, self._buffer = dtype, bytearray()

    def append_rows(self, rows: Array, scale: Array, **offsets: float) -> None:
        """Append a copy of `rows`, with coordinates multiplied by the x and y `scale`, and `offsets` added by field."""
        start = len(self._buffer)
        self._buffer.extend(np.ascontiguousarray(rows).view(np.uint8).data)
        rows, field_names = np.frombuffer(self._buffer, self._dtype, offset=start), self._dtype.names or ()
        for name, offset in offsets.items():
            rows[name] += offset
        if (scale != 1).any():
            factors = {"box": np.tile(scale, 2), "centre": scale, "points": scale, "area_px": scale.prod()}
            for name in factors.keys() & field_names:
                rows[name] *= factors[name]

    def build_table(self) -> Array:
        """Return a view of the rows, in order of appending. No rows can be appended while it exists."""
        return np.frombuffer(self._buffer, self._dtype)

    def build_sorted_table(self) -> Array:
        """Return the rows in stable order of tracklet ID. They are sorted in place, a few bytes of each at a time."""
        rows, column_bytes = self.build_table(), math.gcd(self._dtype.itemsize, _MAX_SORT_COLUMN_BYTES)
        order = np.argsort(rows["tracklet_id"], kind="stable")
        for column in rows.view(f"V{column_bytes}").reshape(len(rows), rows.itemsize // column_bytes).T:
            column[:] = column[order]
        return rows


def select_rows(rows: Array, count_selected_before: Callable[[Array], Array]) -> Array:
    """Return a copy of the rows that cover selected frames, with indexes into those frames.

    Args:
        rows: A table of a chunk. If it has no field `frame`, it is returned as it is.
        count_selected_before: Maps frame indexes to the number of selected frames before each.
    """
    field_names = rows.dtype.names or ()
    if "frame" not in field_names:
        return rows
    starts = count_selected_before(rows["frame"])
    stops = count_selected_before(rows["frame"] + (rows["frame_count"] if "frame_count" in field_names else 1))
    is_selected = stops > starts
    rows = rows[is_selected]
    rows["frame"] = starts[is_selected]
    if "frame_count" in field_names:
        rows["frame_count"] = (stops - starts)[is_selected]
    return rows


def clip_rows(rows: Array, start: int, stop: int) -> Array:
    """Return a copy of the rows clipped to frames [start, stop), with frame indexes relative to `start`."""
    return select_rows(rows, lambda frame_indexes: frame_indexes.clip(start, stop) - start)
