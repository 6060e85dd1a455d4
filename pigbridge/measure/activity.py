"""Classification of each quarter-hour as an active or a resting period of the pen."""

import numpy as np

from pigbridge.array_utils import Array

_MIN_DISTANCE_LENGTHS = 1.0
"""A pig is active in a quarter-hour in which it walks at least this many body lengths."""
_MIN_ACTIVE_FRACTION = 0.4
"""The pen is active when at least this fraction of its observed pigs is active."""


def is_pen_active(observed_s: Array, distance_lengths: Array) -> Array:
    """Return whether the pen is active in each quarter-hour.

    Args:
        observed_s: Time for which each pig was observed, shape (pigs, quarters).
        distance_lengths: Distance walked in body lengths, same shape.

    Returns:
        Boolean mask, shape (quarters,). False where no pig is active.
    """
    return (distance_lengths >= _MIN_DISTANCE_LENGTHS).sum(axis=0) >= np.maximum(
        _MIN_ACTIVE_FRACTION * (observed_s > 0).sum(axis=0), 1
    )
