"""Synthetic pens for tests of identity over whole runs."""

import numpy as np

from tests.helpers.pen_harness import PIG_SIZES, create_marked_pigs
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import create_pacing_path, to_unix_s

WEANERS = SyntheticPen(create_marked_pigs([0.3 * size for size in PIG_SIZES], first_mark=11))


def create_lane_pen(pig_indexes, marks=(1, 2, 3, 4, 5)):
    """Create a pen with one pig per lane, so that pigs never meet. New pigs get their IDs in lane order."""
    pigs = [
        SyntheticPig(marks[index], PIG_SIZES[index], path=create_pacing_path(2 * lane))
        for lane, index in enumerate(pig_indexes)
    ]
    return SyntheticPen(pigs, miss_probability=0)


def create_lane_change_path(interval_s, start_lane, end_lane):
    """Create a pacing path that moves from `start_lane` to `end_lane` during `interval_s`."""
    pacing_path = create_pacing_path(0)
    return lambda unix_s: pacing_path(unix_s) + np.interp(unix_s, interval_s, (start_lane, end_lane))[:, None] * (0, 60)


def format_correction(pen, pig_index, label, day, offset_s=10):
    """Return the events row that gives `label` to a pig of `pen`, `offset_s` after 08:00 on day index `day`."""
    x, y = pen.get_ground_truth(to_unix_s(day) + offset_s).centres_px[pig_index]
    return f"2027-01-{2 + day:02} 08:00:{offset_s:02},is,{label},{x:.0f},{y:.0f}"
