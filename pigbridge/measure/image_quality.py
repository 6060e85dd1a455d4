"""Hourly totals of dark, frozen and unclear video."""

import functools

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.segment import Segment
from pigbridge.measure.snapshots import AnnotatedSnapshot
from pigbridge.video.frame import decode_jpeg
from pigbridge.video.image_quality import is_clear

_SNAPSHOT_INTERVAL_S = 600.0
_CLARITY_CHECK_INTERVAL_S = 1800.0
"""Raising it saves time and delays the detection of a dirty lens."""
_MAX_FRAME_INTERVAL_S = 10.0
"""A longer interval between frames is missing video, and counts as neither dark nor frozen."""


def compute_hourly_image_quality(segment: Segment, snapshots: list[AnnotatedSnapshot]) -> dict[str, Array]:
    """Return, per hour, the durations `dark_s` and `frozen_s` and the counts of `clear` and `unclear` snapshots."""
    observations = segment.observations
    quarter_edges, _, _ = segment.quarters
    intervals_s = np.diff(observations.times_s, append=observations.times_s[-1])
    blank_s = np.where((observations.frame_durations_s == 0) & (intervals_s <= _MAX_FRAME_INTERVAL_S), intervals_s, 0)
    dark_s = np.add.reduceat(blank_s * observations.frames["is_dark"], quarter_edges[:-1])
    frozen_s = np.add.reduceat(blank_s, quarter_edges[:-1]) - dark_s
    clear_counts, unclear_counts = np.zeros((2, len(dark_s)))
    for snapshot in snapshots:
        if snapshot.time_s % _CLARITY_CHECK_INTERVAL_S < _SNAPSHOT_INTERVAL_S:
            frame_index = observations.find_nearest_frames(np.array([snapshot.time_s]))[0]
            quarter = np.searchsorted(quarter_edges, frame_index, "right") - 1
            (clear_counts if _is_jpeg_clear(snapshot.jpeg) else unclear_counts)[quarter] += 1
    by_quarter = {"dark_s": dark_s, "frozen_s": frozen_s, "clear": clear_counts, "unclear": unclear_counts}
    return {name: segment.sum_by_hour(values) for name, values in by_quarter.items()}


@functools.lru_cache(maxsize=16)
def _is_jpeg_clear(jpeg: bytes) -> bool:
    """Return whether the image is clear. Cached, because `Bridge` measures its current minute repeatedly."""
    return is_clear(decode_jpeg(jpeg))
