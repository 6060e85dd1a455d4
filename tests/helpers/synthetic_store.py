"""Stores of hours or days, written from a `SyntheticPen` by the real tracker and sampler."""

from datetime import UTC, datetime

import numpy as np

from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.store.repository import Store
from pigbridge.store.source import InferenceConfig, Video
from tests.helpers.synthetic_detections import DAY_S, FIRST_DAY_S

FRAME_SIZE = (1280, 720)
MIN_TRACKING_RATE_HZ = 0.2
"""About the lowest frame rate at which the tracker still associates a pig between frames."""
TIME_LAPSE_HZ = 1 / 900
"""A frame rate for intervals in which only the timestamps matter. Each frame starts new tracklets."""


def to_unix_s(day=0, hour=8.0):
    """Convert a day index and an hour in UTC to Unix seconds. Day 0 is 2 January 2027."""
    return FIRST_DAY_S + day * DAY_S + round(hour * 3600)


def create_pacing_path(row, speed_px_s=20.0, phase_s=0.0, walking_fraction=1.0):
    """Create a path function that goes back and forth along one horizontal lane, identically on every day.

    The pig walks for the first `walking_fraction` of every ten minutes. Lanes are 60 pixels apart.
    """

    def compute_positions_px(unix_s):
        bout_indexes, within_bout_s = np.divmod(unix_s % DAY_S - 8 * 3600, 600)
        walked_s = bout_indexes * 600 * walking_fraction + np.minimum(within_bout_s, 600 * walking_fraction) + phase_s
        return np.column_stack([240 + np.abs(speed_px_s * walked_s % 1600 - 800), np.full(len(unix_s), 60 + 60 * row)])

    return compute_positions_px


def format_video_name(start_s):
    """Return a file name that states the start time `start_s`, in UTC."""
    return f"{datetime.fromtimestamp(start_s, UTC):%Y%m%d_%H%M%SZ}.mp4"


def record_source(output_directory, pen, duration_s, *, day=0, hour=8.0, rate_hz=1.0, model="first", **config_fields):
    """Add one source to the store, and return its start in Unix seconds. `config_fields` go to `InferenceConfig`."""
    start_s = to_unix_s(day, hour)
    with Store(output_directory).lock_for_recording() as store:
        source = store.create_source(
            f"{start_s} {model}",
            size=pen.size,
            inference_config=InferenceConfig(model=model, rate_hz=rate_hz, **config_fields),
        )
        video = Video(video_id=source.id, name=format_video_name(start_s), duration_s=duration_s, is_complete=True)
        processor = FrameProcessor(
            lambda index, chunk: store.add_chunk(source, index, chunk), inference_config=source.inference_config
        )
        for analyzed in pen.iter_frames(start_s, duration_s, rate_hz):
            processor.process_frame(analyzed)
        processor.flush_chunk()
        video.last_frame_number = analyzed.frame.number
        store.save_source(source, [video])
    return start_s
