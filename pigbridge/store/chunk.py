"""One minute of observations, and its Parquet schema.

Table names and dtype field names are part of the stored format. In every table, `tracklet_id` is unique within the
source, and `frame` is an index into the chunk's `frames`. Coordinates are pixels at the source's frame size.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from pigbridge.array_utils import Array
from pigbridge.store.intervals import Interval
from pigbridge.store.parquet_codec import decode_rows, encode_row
from pigbridge.store.table_builder import select_rows

CHUNK_S = 60.0
SNAPSHOT_TRACK_ID = -1
"""The `tracklet_id` of a `StoredImage` that is a full-frame snapshot."""

_KEY_FIELDS = [("tracklet_id", "i8"), ("frame", "i4")]
_POSE_FIELDS = [
    (name, "f4")
    for name in ("top_view_probability", "standing_probability", "heading", "visible_fraction", "mask_quality")
]
"""The probabilities of a top view and of standing, the heading in radians, the visible fraction and mask quality."""
FRAME_DTYPE = np.dtype([("frame_number", "i8"), ("time_s", "f8"), ("max_pixel_change", "u1"), ("is_dark", "?")])
"""An analysed frame. `max_pixel_change` is the largest pixel difference from the previous one."""
DETECTION_DTYPE = np.dtype(
    [
        *_KEY_FIELDS,
        ("frame_count", "i4"),
        ("box", "f4", 4),
        ("centre", "f4", 2),
        ("area_px", "f4"),
        ("confidence", "f2"),
        ("xy_correlation", "f2"),
    ]
)
"""A tracked box, run-length encoded while stationary: it covers `frame_count` frames from index `frame`.

`xy_correlation` is the correlation of x and y over the body ellipse.
"""
APPEARANCE_DTYPE = np.dtype([*_KEY_FIELDS, *_POSE_FIELDS, ("embedding", "f2", 32)])
"""A sample of a pig's pose and re-ID embedding."""
CONTOUR_DTYPE = np.dtype([*_KEY_FIELDS, *_POSE_FIELDS, ("points", "f4", (48, 2))])
"""A sampled mask contour. Weighing samples, which are refined contours of walking pigs, have the same dtype."""
ONLINE_ASSIGNMENT_DTYPE = np.dtype(
    [("tracklet_id", "i8"), ("pig_id", "i8"), ("identity_confidence", "f4"), ("association_confidence", "f4")]
)
"""The pig ID that a `Bridge` gave a tracklet."""
POLYGON_DTYPE = np.dtype([*_KEY_FIELDS, ("polygon_index", "i4"), ("point", "f4", 2)])
"""A vertex of a mask's polygon with index `polygon_index`.

With `--masks all`, every new mask is stored. Otherwise, only sampled masks whose contour omits a polygon are.
"""
EMPTY_POLYGON_INDEX = -1
"""The `polygon_index` of the single row that represents an empty mask."""
NUMBER_READ_DTYPE = np.dtype(
    [*_KEY_FIELDS, ("heading", "f4"), ("orientation", "u1"), ("painted_number", "u1"), ("log_odds", "f2")]
)
"""One of the likeliest painted numbers on a crop of a back, from `number_ocr.read_painted_numbers`.

`orientation` is that of the number, given that the head points along `heading`.
"""
MIN_READ_LOG_ODDS = -2.0
"""Less likely numbers are not stored, except as the first row of a crop."""
_REQUIRED_TABLES = {
    "frames": FRAME_DTYPE,
    "detections": DETECTION_DTYPE,
    "appearances": APPEARANCE_DTYPE,
    "contours": CONTOUR_DTYPE,
}
"""Dtypes by stored table name."""
OPTIONAL_TABLES = {
    "online_assignments": ONLINE_ASSIGNMENT_DTYPE,
    "polygons": POLYGON_DTYPE,
    "weighing_samples": CONTOUR_DTYPE,
    "number_reads": NUMBER_READ_DTYPE,
}
"""The same for tables that a chunk may lack. Adding one does not need a new store format."""


class StoredImage(NamedTuple):
    """A thumbnail of one tracklet, or a snapshot if `tracklet_id` is `SNAPSHOT_TRACK_ID`."""

    tracklet_id: int
    frame: int
    jpeg: bytes


@dataclass
class Chunk:
    """The observations of one minute of a source. Each table has the dtype of the same name."""

    frames: Array
    detections: Array
    appearances: Array
    contours: Array
    images: list[StoredImage]
    state: dict[str, Any] = field(default_factory=dict)
    """The JSON-serialisable state from which processing resumes at the end of this chunk."""
    optional_tables: dict[str, Array] = field(default_factory=dict)
    """Keyed as in `OPTIONAL_TABLES`."""

    @property
    def weighing_samples(self) -> Array:
        """The refined contours of walking pigs, as `CONTOUR_DTYPE`."""
        return self.optional_tables.get("weighing_samples", np.zeros(0, CONTOUR_DTYPE))

    @property
    def number_reads(self) -> Array:
        """The OCR results for painted numbers, as `NUMBER_READ_DTYPE`."""
        return self.optional_tables.get("number_reads", np.zeros(0, NUMBER_READ_DTYPE))

    @property
    def median_step_s(self) -> float:
        """The median time between frames. It is at least 0.01 s, which is also the value for a single frame."""
        return max(float(np.median(np.diff(self.frames["time_s"]))) if len(self.frames) > 1 else 0, 0.01)

    def select_intervals(self, intervals: list[Interval]) -> "Chunk":
        """Return a copy with only the frames in the disjoint, ascending `intervals`, and with all tables reindexed."""
        frame_mask = np.searchsorted(np.ravel(intervals), self.frames["time_s"] + 1e-3) % 2 == 1
        new_indexes = np.concatenate([[0], frame_mask.cumsum()])
        return replace(
            self,
            frames=self.frames[frame_mask],
            detections=select_rows(self.detections, new_indexes.take),
            appearances=select_rows(self.appearances, new_indexes.take),
            contours=select_rows(self.contours, new_indexes.take),
            images=[
                image._replace(frame=int(new_indexes[image.frame])) for image in self.images if frame_mask[image.frame]
            ],
            optional_tables={name: select_rows(rows, new_indexes.take) for name, rows in self.optional_tables.items()},
        )


def encode_chunk(chunk: Chunk) -> pa.Table:
    """Convert a chunk to one row of a Parquet file. Floating-point fields are quantised."""
    tables = {name: getattr(chunk, name) for name in _REQUIRED_TABLES} | chunk.optional_tables
    image_columns = {
        f"images.{name}": pa.array([[getattr(image, name) for image in chunk.images]], pa.list_(arrow_type))
        for name, arrow_type in zip(StoredImage._fields, (pa.int64(), pa.int64(), pa.binary()), strict=True)
    }
    return encode_row(tables, image_columns | {"state": pa.array([json.dumps(chunk.state)])})


def decode_chunks(rows: pa.Table) -> list[Chunk]:
    """Invert `encode_chunk` for each of `rows`. A table, `images` or `state` is empty if its columns were not read."""
    required_tables = zip(*(decode_rows(rows, name, dtype) for name, dtype in _REQUIRED_TABLES.items()), strict=True)
    chunks = [
        Chunk(frames, detections, appearances, contours, [])
        for frames, detections, appearances, contours in required_tables
    ]
    for name, dtype in OPTIONAL_TABLES.items():
        for chunk, table in zip(chunks, decode_rows(rows, name, dtype), strict=True):
            chunk.optional_tables |= {name: table} if len(table) else {}
    if "images.jpeg" in rows.column_names:
        image_columns = (rows[f"images.{name}"].to_pylist() for name in StoredImage._fields)
        for chunk, *values in zip(chunks, *image_columns, strict=True):
            chunk.images = list(map(StoredImage, *values))
    for chunk, state in zip(chunks, rows["state"].to_pylist() if "state" in rows.column_names else (), strict=False):
        chunk.state = from_json(state)
    return chunks
