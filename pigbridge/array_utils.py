"""Array type aliases and helpers shared by all stages."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Image: TypeAlias = NDArray[Any]
"""Shape (height, width, 3), uint8, in OpenCV's BGR channel order."""
Boxes: TypeAlias = NDArray[Any]
"""Shape (N, 4): left, top, right, bottom. Pixel `i` spans the coordinates `i` to `i + 1`."""
Points: TypeAlias = NDArray[Any]
"""Shape (..., 2): x and y."""
T = TypeVar("T")
_SLICE_ROW_COUNT = 1 << 14


def split_into_slices(rows: Array) -> list[slice]:
    """Split an array's first axis into slices, to process a whole day without day-sized temporary arrays.

    Args:
        rows: The array to split. Only its length is used.

    Returns:
        Consecutive slices of at most 16,384 rows. There is at least one, even for an empty array.
    """
    return [slice(start, start + _SLICE_ROW_COUNT) for start in range(0, len(rows) or 1, _SLICE_ROW_COUNT)]


def apply_in_slices(function: Callable[[Array], Array], rows: Array) -> Array:
    """Compute `function(rows)` one slice at a time, to limit peak memory.

    Args:
        function: Returns one output row per input row, and treats each row independently.
        rows: The input array.

    Returns:
        The concatenated outputs, with the dtype of the first slice's output.
    """
    first_slice, *remaining_slices = split_into_slices(rows)
    first_values = function(rows[first_slice])
    values = np.empty((len(rows), *first_values.shape[1:]), first_values.dtype)
    values[first_slice] = first_values
    for row_slice in remaining_slices:
        values[row_slice] = function(rows[row_slice])
    return values


def map_in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return `function` of each of `items`, half of them computed in a second thread. More threads cost memory."""
    middle = (len(items) + 1) // 2
    with ThreadPoolExecutor(1) as executor:
        second_half = executor.submit(lambda: list(map(function, items[middle:])))
        return [*map(function, items[:middle]), *second_half.result()]


def compute_group_means(table: Array, groups: Array) -> Array:
    """Average the rows of a table by group.

    Args:
        table: Values, shape (N, columns).
        groups: Group index of each row, shape (N,). Indices start at 0, and no group may be empty.

    Returns:
        The mean row of each group, shape (group count, columns).
    """
    counts = np.bincount(groups)
    return np.add.reduceat(table[np.argsort(groups, kind="stable")], counts.cumsum() - counts) / counts[:, None]
