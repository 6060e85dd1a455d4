"""Synthetic pigs with scripted behaviour, and a driver that feeds them to a live `Bridge`."""

import numpy as np

from pigbridge.video.frame import Frame
from tests.helpers.pen_harness import BLANK_FRAME
from tests.helpers.synthetic_detections import SyntheticPig
from tests.helpers.synthetic_store import MIN_TRACKING_RATE_HZ, create_pacing_path, to_unix_s


def create_walking_pig(row, walking_fraction=0.3, until_hour=24):
    """Create a pig that paces along `row` and stays motionless from `until_hour` of day 0."""
    pacing_path = create_pacing_path(row, 10, walking_fraction=walking_fraction)
    return SyntheticPig(path=lambda unix_s: pacing_path(np.minimum(unix_s, to_unix_s(0, until_hour))))


def create_lying_pig(x_px, y_px):
    """Create a pig that never moves from the given image position."""
    return SyntheticPig(path=lambda unix_s: np.tile((x_px, y_px), (len(unix_s), 1)))


def feed_frames(pen_harness, bridge, pen, start_hour, duration_hours, day=0):
    """Feed the synthetic pen's frames to `bridge`, and yield the Unix time of each."""
    start_s = to_unix_s(day, start_hour)
    for pen_harness.current_frame in pen.iter_frames(start_s, round(duration_hours * 3600), MIN_TRACKING_RATE_HZ):
        now_s = start_s + pen_harness.current_frame.frame.time_s
        bridge.record_frame(Frame.from_image(BLANK_FRAME, time_s=now_s))
        yield now_s
