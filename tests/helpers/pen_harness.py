"""A harness that runs weeks of synthetic video through the public API in seconds.

Its video files are small JSON stubs that name a time interval of a `SyntheticPen`. Only probing and decoding them is
patched: the commands, the tracker, the sampler and the store are the real ones.
"""

import hashlib
import json
import os
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pandas as pd

import pigbridge
from pigbridge.observe import file_source, job_planner, live_source
from pigbridge.observe.file_reader import FileReader
from pigbridge.store.repository import Store
from pigbridge.video.files import VideoFile, read_stat_hash
from pigbridge.video.frame import encode_jpeg
from pigbridge.video.timestamps import DecoderCheckpoint
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import BODY_AREA_PX
from tests.helpers.synthetic_store import FRAME_SIZE, format_video_name, to_unix_s

PIG_SIZES = (0.8, 0.9, 1.0, 1.1, 1.2)
OLD_FILE_TIMES = (1e9, 1e9)
"""Access and modification times old enough that a run does not treat the file as still being written."""
BLANK_FRAME = np.zeros((*FRAME_SIZE[::-1], 3), np.uint8)


def create_marked_pigs(sizes=PIG_SIZES, first_mark=1, **pig_fields):
    """Create randomly walking pigs with distinct marks. Tests use each pig's size as its ground-truth identity."""
    return [
        SyntheticPig(first_mark + index, size, seed=first_mark + index, speed_px_s=25, **pig_fields)
        for index, size in enumerate(sizes)
    ]


def format_floor_config(width_m=12.8, calibrated_at_s=None, section=""):
    """Return the pen file's calibration tables for a top-down camera whose image covers `width_m` of floor."""
    return f"""
[{section}camera]
size_px = [1280, 720]
height_m = 20
{f"calibrated_at = {datetime.fromtimestamp(calibrated_at_s, UTC):%Y-%m-%dT%H:%M:%S}" if calibrated_at_s else ""}
[{section}floor]
points_px = [[0, 0], [1280, 0], [1280, 720], [0, 720]]
distances_m = [[1, 2, {width_m}], [2, 3, {width_m * 9 / 16}]]
"""


def get_mean_weights(results):
    """Return the pen's mean weight in kilograms, keyed by day index."""
    return dict(zip(get_day_indexes(results), results.pen["mean_weight_kg"], strict=True))


def get_day_indexes(results):
    """Return the reported dates as day indexes, counted as in `to_unix_s`."""
    return [(day - datetime.fromtimestamp(to_unix_s(), UTC).date()).days for day in results.pen["date"]]


def get_sizes_by_pig_id(results, day=-1):
    """Return the ground-truth size of each pig ID that was observed on the date in row `day` of `results.pen`."""
    rows = results.daily[results.daily["date"] == results.pen["date"].iloc[day]].dropna(subset="area_px")
    return dict(zip(rows["pig_id"], map(_find_nearest_size, rows["area_px"]), strict=True))


def _find_nearest_size(area_px):
    return min(PIG_SIZES, key=lambda size: abs(size - (area_px / BODY_AREA_PX) ** 1.5))


def find_pig_id_by_size(results, size, day=-1):
    """Return the ID that the pig with this ground-truth size has on the date in row `day` of `results.pen`."""
    return next(pig_id for pig_id, pig_size in get_sizes_by_pig_id(results, day).items() if pig_size == size)


def assert_same_days(actual, expected):
    """Assert that two daily tables are equal, except that later days may refine a weight well within its interval."""
    refined_columns = [name for name in expected if name.startswith(("weight_", "gain_")) and name != "weight_samples"]
    refined_columns += ["length_m", "width_m"]
    pd.testing.assert_frame_equal(actual.drop(columns=refined_columns), expected.drop(columns=refined_columns))
    change_kg, margin_kg = (
        column - expected["weight_kg"] for column in (actual["weight_kg"], expected["weight_high_kg"])
    )
    assert change_kg.isna().tolist() == margin_kg.isna().tolist()
    assert not (change_kg.abs() > margin_kg / 3).any()


class PenHarness:
    """A video directory, a pen file and an output directory. As a context manager, it patches video decoding."""

    def __init__(self, directory):
        self.directory = directory
        self.video_directory = directory / "videos"
        self.output_directory = directory / "out"
        self.pen_file = directory / "pen.toml"
        self.opened_files = []
        """The names of the files that runs have probed."""
        self.decoded_files = []
        """The names of the files that runs have decoded."""
        self.current_frame = None
        """The synthetic frame that replaces the image in the next `Bridge.update`."""
        self._pens = []
        self._sheet_paths = {}
        self.video_directory.mkdir(parents=True, exist_ok=True)
        self.write_pen_file()

    def __enter__(self):
        self._patches = ExitStack()
        for target, attribute, replacement in (
            (job_planner, "probe_video", self._probe_video),
            (file_source, "open_video", lambda path: path.open()),
            (FileReader, "iter_frames", lambda *arguments: self._iter_frames(*arguments)),
            (live_source.FrameAnalyzer, "analyze_frame", lambda _, frame, detections: self._analyze_frame(frame)),
        ):
            self._patches.enter_context(patch.object(target, attribute, replacement))
        return self

    def __exit__(self, *_):
        self._patches.close()

    def add_video(self, pen=None, duration_s=60, *, day=0, hour=8.0, name=None, fps=1.0, created=None):
        """Write a stub video of `pen` from `day` and `hour`, and return its path. Its default name is its start."""
        pen = SyntheticPen(create_marked_pigs()) if pen is None else pen
        if pen not in self._pens:
            self._pens.append(pen)
        stub = {"pen": self._pens.index(pen), "start_s": to_unix_s(day, hour), "fps": fps, "created": created}
        path = self.video_directory / (name or format_video_name(stub["start_s"]))
        path.write_text(json.dumps(stub | {"seconds": duration_s}) + " " * round(duration_s))
        os.utime(path, OLD_FILE_TIMES)
        return path

    def add_daily_videos(self, days, pen=None, duration_s=60):
        """Write one stub video for each day index."""
        for day in days:
            self.add_video(pen, duration_s, day=day)

    def write_pen_file(self, top_level="", sections=""):
        """Write a pen file in UTC with the sheets written so far, more top-level keys and more TOML tables."""
        self._pen_file_parts = top_level, sections
        sheet_keys = "".join(f'{kind} = "{kind}.csv"\n' for kind in self._sheet_paths)
        self.pen_file.write_text(f'timezone = "UTC"\n{sheet_keys}{top_level}\n{sections}')

    def write_sheet(self, kind, *rows):
        """Write the "weights", "events" or "rfid" sheet from CSV lines, and add it to the pen file."""
        header = {"weights": "date,pig,weight_kg", "events": "time,event,pig,x_px,y_px", "rfid": "time,tag,zone"}[kind]
        self._sheet_paths[kind] = self.directory / f"{kind}.csv"
        self._sheet_paths[kind].write_text("\n".join([header, *rows]) + "\n")
        self.write_pen_file(*self._pen_file_parts)

    def run(self, videos=None, **options):
        """Call `pigbridge.run`, by default on the video directory and with the pen file."""
        return pigbridge.run(videos or self.video_directory, self.output_directory, **{"pen": self.pen_file} | options)

    def report(self, **options):
        """Call `pigbridge.report`, by default with the pen file."""
        return pigbridge.report(self.output_directory, **{"pen": self.pen_file} | options)

    def move_to(self, directory):
        """Move the videos, the pen file, the sheets and the output directory together."""
        self.directory = self.directory.rename(directory)
        self.video_directory, self.output_directory = directory / "videos", directory / "out"
        self.pen_file = directory / "pen.toml"
        self._sheet_paths = {kind: directory / path.name for kind, path in self._sheet_paths.items()}

    def clear_cache(self):
        """Delete everything in the database that can be recomputed."""
        Store(self.output_directory).database.execute("DELETE FROM cache")

    def create_bridge(self, **options):
        """Create a `Bridge` on the pen file and the output directory."""
        return pigbridge.Bridge(self.pen_file, self.output_directory, **options)

    def feed_bridge(self, bridge, pen=None, duration_s=20, *, day=0, hour=8.0, clock_s=None):
        """Pass `bridge` one frame a second, and return the ground-truth size of each pig ID that it last assigned.

        Timestamps start at `clock_s`, or by default at the true time given by `day` and `hour`.
        """
        pen = pen or SyntheticPen(create_marked_pigs(), miss_probability=0)
        start_s = to_unix_s(day, hour)
        pig_ids_by_size = {}
        for self.current_frame in pen.iter_frames(start_s, duration_s, 1):
            detections = bridge.update(
                BLANK_FRAME, (start_s if clock_s is None else clock_s) + self.current_frame.frame.time_s
            )
            sizes = [_find_nearest_size(area_px) for area_px in detections.data["area_px"]]
            pig_ids_by_size |= {
                size: pig_id for size, pig_id in zip(sizes, detections.data["pig_id"].tolist(), strict=True) if pig_id
            }
        return {pig_id: size for size, pig_id in pig_ids_by_size.items()}

    def export_pig_ids_by_box(self):
        """Return the pig ID of every exported box, keyed by its time and position."""
        pigbridge.export(self.output_directory, "csv", self.directory / "boxes.csv")
        return pd.read_csv(self.directory / "boxes.csv").set_index(["time", "x_px", "y_px"])["pig_id"].to_dict()

    def _read_stub(self, path):
        stub = json.loads(path.read_text())
        return stub, self._pens[stub["pen"]]

    def _probe_video(self, path):
        self.opened_files.append(path.name)
        stub, pen = self._read_stub(path)
        digest = hashlib.sha256(repr((stub["pen"], stub["start_s"], stub["fps"])).encode()).digest()
        first_frame = next(pen.iter_frames(stub["start_s"], 1, 1)).frame
        return VideoFile(
            path=path,
            stat_hash=read_stat_hash(path),
            byte_count=path.stat().st_size,
            fingerprint=digest[:8].hex(),
            prefix_digests=digest,
            is_fully_hashed=False,
            size=pen.size,
            pixel_scale=(1.0, 1.0),
            header_duration_s=stub["seconds"],
            creation_time=stub["created"],
            first_frame_jpeg=encode_jpeg(first_frame.get_scaled_image(0.375)),
        )

    def _iter_frames(self, reader, path, start_s, resume_checkpoint):
        self.decoded_files.append(path.name)
        stub, pen = self._read_stub(path)
        for analyzed in pen.iter_frames(stub["start_s"], stub["seconds"], stub["fps"]):
            frame = analyzed.frame
            reader.end_checkpoint = DecoderCheckpoint(frame.number, frame.time_s, step_s=1 / stub["fps"])
            frame.time_s += start_s
            if resume_checkpoint is None or frame.number > resume_checkpoint.frame_number:
                yield analyzed, reader.end_checkpoint

    def _analyze_frame(self, frame):
        synthetic_frame = self.current_frame.frame
        synthetic_frame.number, synthetic_frame.time_s = frame.number, frame.time_s
        return replace(self.current_frame, frame=synthetic_frame)
