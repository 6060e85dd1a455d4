"""Concatenation of chunks onto one time axis and one frame size, with tracklet IDs that are unique across sources."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pigbridge.array_utils import Array, apply_in_slices, split_into_slices
from pigbridge.store.chunk import (
    APPEARANCE_DTYPE,
    CONTOUR_DTYPE,
    DETECTION_DTYPE,
    FRAME_DTYPE,
    NUMBER_READ_DTYPE,
    ONLINE_ASSIGNMENT_DTYPE,
    SNAPSHOT_TRACK_ID,
    Chunk,
    StoredImage,
)
from pigbridge.store.repository import Store
from pigbridge.store.source import Source
from pigbridge.store.span import Span
from pigbridge.store.table_builder import TableBuilder, clip_rows
from pigbridge.video.frame import Size
from pigbridge.vision import ellipses

MAX_FRAME_GAP_S = 2.0
"""A longer step between two frames counts as missing video, unless the frame rate is that low."""
ID_NAMESPACE_SIZE = 1 << 32
"""A tracklet ID is the track ID within its source, plus the source's namespace times this."""
_MAX_FRAME_GAP_STEPS = 3
_HEAD_OFFSET_LENGTHS = 0.38
"""The distance from the centre of the body to the head, in body lengths."""
_MIN_FROZEN_S = 10.0
_MAX_FROZEN_PIXEL_CHANGE = 4
_TRACKLET_TABLES = {
    "detections": DETECTION_DTYPE,
    "appearances": APPEARANCE_DTYPE,
    "contours": CONTOUR_DTYPE,
    "weighing_samples": CONTOUR_DTYPE,
    "number_reads": NUMBER_READ_DTYPE,
}
"""Tables with `tracklet_id` and `frame` fields, keyed by their attribute name on both `Chunk` and `Observations`."""
_LOADED_TABLES = ("frames", *_TRACKLET_TABLES, "images", "online_assignments")


def to_tracklet_ids(source: Source, track_ids: Array) -> Array:
    """Convert a source's track IDs to tracklet IDs that are unique in the store.

    Args:
        source: The source whose ID namespace applies.
        track_ids: The IDs that its tracker gave.

    Returns:
        IDs of the same shape. External IDs are unchanged.
    """
    return track_ids + (0 if source.inference_config.has_external_ids else source.id_namespace * ID_NAMESPACE_SIZE)


def is_external_id(tracklet_ids: Array) -> Array:
    """Find the tracklet IDs that the user supplied, which are also pig IDs.

    Args:
        tracklet_ids: IDs as `to_tracklet_ids` returns them.

    Returns:
        A Boolean mask of the same shape.
    """
    return tracklet_ids < ID_NAMESPACE_SIZE


def compute_max_step_s(median_step_s: float) -> float:
    """Compute the longest step between two frames that does not count as missing video.

    Args:
        median_step_s: The median interval between analysed frames.

    Returns:
        A duration of at least `MAX_FRAME_GAP_S`.
    """
    return max(MAX_FRAME_GAP_S, _MAX_FRAME_GAP_STEPS * median_step_s)


@dataclass(frozen=True)
class Observations:
    """The tables of many chunks, with the dtypes of `store.chunk`.

    Rows are sorted by tracklet and frame. `tracklet_id` is globally unique. `frame` indexes `frames`, whose timestamps
    never decrease.
    """

    size: Size
    """The frame's width and height, to which all coordinates are scaled."""
    spans: list[Span]
    frames: Array
    frame_durations_s: Array
    """The duration of valid video that each frame represents, which is 0 if it is dark or frozen."""
    span_indexes: Array
    """The index into `spans` of each frame."""
    detections: Array
    appearances: Array
    contours: Array
    weighing_samples: Array
    number_reads: Array
    images: list[StoredImage]
    online_assignments: Array
    """The pig IDs that a `Bridge` assigned, in order of time."""

    @cached_property
    def cumulative_video_s(self) -> Array:
        """The duration of valid video before each frame, followed by the total. Missing video adds nothing."""
        return np.concatenate([[0], self.frame_durations_s.cumsum()])

    @cached_property
    def times_s(self) -> Array:
        """Each frame's timestamp, including its span's `delay_s`, as a contiguous array."""
        return np.ascontiguousarray(self.frames["time_s"])

    @cached_property
    def wall_times_s(self) -> Array:
        """Each frame's timestamp by the camera's clock, which decreases if that clock was set back."""
        return self.times_s - np.array([span.delay_s for span in self.spans])[self.span_indexes]

    @cached_property
    def detection_durations_s(self) -> Array:
        """The duration of valid video that each detection covers."""
        cumulative_s = self.cumulative_video_s
        return apply_in_slices(
            lambda rows: cumulative_s[rows["frame"] + rows["frame_count"]] - cumulative_s[rows["frame"]],
            self.detections,
        )

    @cached_property
    def body_lengths_px(self) -> Array:
        """The major axis of each detection's body ellipse."""
        return apply_in_slices(
            lambda rows: ellipses.compute_major_axes(rows["box"], rows["xy_correlation"]), self.detections
        )

    @cached_property
    def tracklet_offsets(self) -> Array:
        """The index of each tracklet's first detection, followed by the number of detections."""
        tracklet_ids = self.detections["tracklet_id"]
        if not len(tracklet_ids):
            return np.zeros(1, int)
        return np.concatenate([[0], np.flatnonzero(tracklet_ids[1:] != tracklet_ids[:-1]) + 1, [len(tracklet_ids)]])

    @cached_property
    def tracklet_ids(self) -> Array:
        """The distinct tracklet IDs, in ascending order."""
        return self.detections["tracklet_id"][self.tracklet_offsets[:-1]]

    @cached_property
    def tracklet_frame_bounds(self) -> tuple[Array, Array]:
        """Each tracklet's first frame index, and its exclusive end index."""
        last_detections = self.detections[self.tracklet_offsets[1:] - 1]
        return self.detections["frame"][self.tracklet_offsets[:-1]], last_detections["frame"] + last_detections[
            "frame_count"
        ]

    def repeat_per_detection(self, values: Array) -> Array:
        """Expand one value per tracklet to one value per detection.

        Args:
            values: One value for each of `tracklet_ids`, in that order.

        Returns:
            One value for each row of `detections`.
        """
        return np.repeat(values, np.diff(self.tracklet_offsets))

    @cached_property
    def appearance_detection_indexes(self) -> Array:
        """The index of each appearance sample's detection. The indexes never decrease."""
        return self.find_sample_detections(self.appearances)

    def get_headings(self, detection_indexes: Array) -> Array:
        """Look up the direction of the head.

        Args:
            detection_indexes: Indexes into `detections`, shape (N,).

        Returns:
            The heading of the latest appearance sample at each detection, in radians in image coordinates. All are 0
            if there are no samples.
        """
        sample_indexes = np.searchsorted(self.appearance_detection_indexes, detection_indexes, "right") - 1
        return (
            self.appearances["heading"][np.maximum(sample_indexes, 0)]
            if len(self.appearances)
            else np.zeros(len(detection_indexes))
        )

    def compute_head_points(self, detection_indexes: Array) -> Array:
        """Estimate the position of the head from the centre, the heading and the body length.

        Args:
            detection_indexes: Indexes into `detections`, shape (N,).

        Returns:
            Pixel coordinates, shape (N, 2).
        """
        headings = self.get_headings(detection_indexes)
        offsets_px = _HEAD_OFFSET_LENGTHS * self.body_lengths_px[detection_indexes]
        directions = np.column_stack([np.cos(headings), np.sin(headings)])
        return self.detections["centre"][detection_indexes] + offsets_px[:, None] * directions

    def find_nearest_frames(self, wall_times_s: Array) -> Array:
        """Find the frame nearest to each timestamp.

        Args:
            wall_times_s: Unix times on the camera's clock.

        Returns:
            A frame index for each timestamp, however far away that frame is.
        """
        order = self._wall_time_order
        sorted_times_s = self.wall_times_s[order]
        return order[np.searchsorted((sorted_times_s[1:] + sorted_times_s[:-1]) / 2, wall_times_s)]

    def find_sample_detections(self, samples: Array) -> Array:
        """Find the detection that each sample belongs to.

        Args:
            samples: Rows with the fields `tracklet_id` and `frame`, such as appearances or contours.

        Returns:
            An index into `detections` for each sample.
        """
        return self.find_last_detections(samples["tracklet_id"], samples["frame"])

    def find_last_detections(self, tracklet_ids: Array, frame_indexes: Array) -> Array:
        """Find detections by tracklet and frame.

        Args:
            tracklet_ids: IDs that occur in these observations, shape (N,).
            frame_indexes: For each tracklet, a frame at or after its first.

        Returns:
            The index of each tracklet's last detection that starts at or before that frame.
        """
        query_keys = np.searchsorted(self.tracklet_ids, tracklet_ids) * len(self.frames) + frame_indexes
        return np.searchsorted(self._detection_sort_keys, query_keys, "right") - 1

    def select_tracklets(self, tracklet_ids: Array) -> "Observations":
        """Select the detections and samples of some tracklets.

        Args:
            tracklet_ids: The tracklets to keep. Unknown IDs are ignored.

        Returns:
            A copy with the same frames and images.
        """
        tables = {name: getattr(self, name) for name in _TRACKLET_TABLES}
        return replace(self, **{key: rows[np.isin(rows["tracklet_id"], tracklet_ids)] for key, rows in tables.items()})

    def select_tracklets_in_place(self, tracklet_ids: Array) -> "Observations":
        """Filter as `select_tracklets` does, but without copying, since a day's tables are too large to hold twice.

        Args:
            tracklet_ids: The tracklets to keep.

        Returns:
            Observations that reuse this object's memory. This object is invalid afterwards.
        """
        tables: dict[str, Any] = {}
        for name in _TRACKLET_TABLES:
            rows, row_count = getattr(self, name), 0
            for row_slice in split_into_slices(rows):
                selected = rows[row_slice].compress(np.isin(rows["tracklet_id"][row_slice], tracklet_ids))
                rows[row_count : row_count + len(selected)], row_count = selected, row_count + len(selected)
            tables[name] = rows[:row_count]
        return replace(self, **tables)

    def slice_frames(self, start: int, stop: int) -> "Observations":
        """Select a range of frames.

        Args:
            start: The index of the first frame.
            stop: The exclusive end index.

        Returns:
            Observations whose frame indexes are relative to `start`, or this object if the range covers all frames.
        """
        if (start, stop) == (0, len(self.frames)):
            return self
        tables: dict[str, Any] = {name: clip_rows(getattr(self, name), start, stop) for name in _TRACKLET_TABLES}
        return replace(
            self,
            frames=self.frames[start:stop],
            frame_durations_s=self.frame_durations_s[start:stop],
            span_indexes=self.span_indexes[start:stop],
            images=[image._replace(frame=image.frame - start) for image in self.images if start <= image.frame < stop],
            **tables,
        )

    @cached_property
    def _detection_sort_keys(self) -> Array:
        """One ascending integer per detection that combines its tracklet index and frame index."""
        sort_keys = self.repeat_per_detection(np.arange(len(self.tracklet_ids)) * len(self.frames))
        sort_keys += self.detections["frame"]
        return sort_keys

    @cached_property
    def _wall_time_order(self) -> Array:
        return np.argsort(self.wall_times_s, kind="stable")


def load_observations(store: Store, spans: list[Span], frame_size: Size) -> Observations:
    """Read and concatenate the chunks of several spans.

    Args:
        store: The store with the spans' sources.
        spans: Spans in order of time, as in `Timeline.days`.
        frame_size: The width and height to scale coordinates to.

    Returns:
        The observations within the spans.

    Raises:
        CorruptChunkError: A chunk is missing or corrupt. It is then marked as lost.
    """

    def iter_span_chunks() -> Iterator[tuple[Span, Iterable[Chunk]]]:
        yield from ((span, store.load_chunks(span.source, span.chunk_indexes, _LOADED_TABLES)) for span in spans)
        pa.default_memory_pool().release_unused()  # About 60 MB after a full day, before sorting needs as much.

    return concatenate_chunks(iter_span_chunks(), frame_size)


def concatenate_chunks(span_chunks: Iterable[tuple[Span, Iterable[Chunk]]], frame_size: Size) -> Observations:
    """Concatenate chunks, without modifying them.

    Args:
        span_chunks: Each span with its chunks, in order of time. Frames outside the span are dropped.
        frame_size: The width and height to scale coordinates to.

    Returns:
        The observations within the spans.
    """
    frames, online_assignments = TableBuilder(FRAME_DTYPE), TableBuilder(ONLINE_ASSIGNMENT_DTYPE)
    tables = {name: TableBuilder(dtype) for name, dtype in _TRACKLET_TABLES.items()}
    spans, durations_s, images, frame_offset = [], [np.zeros(0)], [], 0
    for span, chunks in span_chunks:
        scale, first_frame = np.divide(frame_size, span.source.size), frame_offset
        id_offset = int(to_tracklet_ids(span.source, np.zeros(1, int))[0])
        for chunk in chunks:
            start, stop = np.searchsorted(chunk.frames["time_s"] + span.zero_s, [span.from_s - 1e-3, span.to_s - 1e-3])
            frames.append_rows(chunk.frames[start:stop], scale, time_s=span.zero_s + span.delay_s)
            for name, table in tables.items():
                if len(rows := getattr(chunk, name)):
                    rows = rows if stop - start == len(chunk.frames) else clip_rows(rows, start, stop)
                    table.append_rows(rows, scale, tracklet_id=id_offset, frame=frame_offset)
            for track_id, frame_index, jpeg in (image for image in chunk.images if start <= image.frame < stop):
                tracklet_id = SNAPSHOT_TRACK_ID if track_id == SNAPSHOT_TRACK_ID else track_id + id_offset
                images.append(StoredImage(tracklet_id, int(frame_index + frame_offset - start), jpeg))
            if "online_assignments" in chunk.optional_tables:
                online_assignments.append_rows(
                    chunk.optional_tables["online_assignments"], scale, tracklet_id=id_offset
                )
            frame_offset += int(stop - start)
        spans.append(span)
        durations_s.append(_compute_frame_durations_s(frames.build_table()[first_frame:], span.to_s + span.delay_s))
    return Observations(
        frame_size,
        spans,
        frames.build_table(),
        np.concatenate(durations_s),
        np.repeat(np.arange(len(spans)), [len(span_durations_s) for span_durations_s in durations_s[1:]]),
        images=images,
        online_assignments=online_assignments.build_table(),
        **{name: table.build_sorted_table() for name, table in tables.items()},
    )


def _compute_frame_durations_s(frames: Array, end_s: float) -> Array:
    """Return the time to each next frame, with the median step before a gap, and 0 for dark or frozen frames."""
    if not len(frames):
        return np.zeros(0)
    times_s = frames["time_s"]
    steps_s = np.diff(times_s, append=end_s)
    median_step_s = float(np.median(steps_s[:-1])) if len(frames) > 1 else min(steps_s[0], 1.0)
    steps_s = np.where(steps_s > compute_max_step_s(median_step_s), median_step_s, steps_s)

    # Frozen video changes only at keyframes, where it is re-encoded, so an isolated change does not end a frozen run.
    has_changed = frames["max_pixel_change"] > _MAX_FROZEN_PIXEL_CHANGE
    padded_changes = np.pad(has_changed, 1)
    has_motion = has_changed & (padded_changes[:-2] | padded_changes[2:])
    run_indexes = has_motion.cumsum()
    run_durations_s = np.bincount(run_indexes, steps_s)[run_indexes]
    isolated_change_counts = np.bincount(run_indexes, has_changed & ~has_motion)[run_indexes]
    is_frozen = ~has_motion & (run_durations_s >= _MIN_FROZEN_S) & (isolated_change_counts <= run_durations_s * 1.1)
    return np.where(frames["is_dark"] | is_frozen, 0, steps_s)
