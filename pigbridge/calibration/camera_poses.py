"""Detection of camera movement. Poses are matched by snapshot, so a return to an earlier pose is recognised."""

import functools
import logging
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from pigbridge.array_utils import map_in_threads
from pigbridge.store.chunk import CHUNK_S, SNAPSHOT_TRACK_ID, Chunk
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.store.span import Span
from pigbridge.video.frame import decode_jpeg
from pigbridge.video.view_matching import ViewChange, ViewDescriptor, compare_view_descriptors, compute_view_descriptor

logger = logging.getLogger(__name__)
_STATE_KEY = "camera_poses"
_DESCRIPTOR_CACHE_SIZE = 12
_MAX_RECENT_CANDIDATES = 8
"""A snapshot is compared with pose 0 and this many of the latest. Raising it is slow if the camera moves often."""
_MAX_OCCLUSION_S = 20 * 3600.0
"""An unmatched view between two intervals of one pose counts as an obscured lens if it lasts no longer than this."""


class CameraPoseInterval(NamedTuple):
    """A time interval during which the camera had one pose.

    Attributes:
        start_s: The start, in Unix seconds for dated video.
        end_s: The end.
        pose_index: The pose index.
    """

    start_s: float
    end_s: float
    pose_index: int


class _PoseReference(BaseModel):
    """The snapshots by which one pose is recognised.

    Attributes:
        first_jpeg: The first snapshot, as JPEG. It is never replaced, so that slow drift accumulates and is detected.
        first_time_s: The time of `first_jpeg`.
        latest_jpeg: The latest clear snapshot, as JPEG.
        is_confirmed_move: True if the view is a shifted version of an earlier pose's, false if it merely matches none.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    first_jpeg: bytes
    first_time_s: float | None = None
    latest_jpeg: bytes
    is_confirmed_move: bool


class CameraPoses(BaseModel):
    """The known camera poses, and when each applied.

    Attributes:
        references: The reference snapshots, by pose index.
        last_pose_index: The index of the most recently matched pose.
        last_processed_chunks: The index of the last processed chunk, by source ID.
        pose_changes: By source ID, the pose index that applies from each listed chunk index onwards.
    """

    references: list[_PoseReference] = []
    last_pose_index: int = 0
    last_processed_chunks: dict[str, int] = {}
    pose_changes: dict[str, dict[int, int]] = {}

    @classmethod
    def load(cls, store: Store) -> "CameraPoses":
        """Return the saved poses of `store`, or an empty instance if there are none."""
        return store.documents.read_model(Table.STATE, _STATE_KEY, cls) or cls()

    def save(self, store: Store) -> None:
        """Write the poses to `store`."""
        store.documents.write_model(Table.STATE, _STATE_KEY, self)

    def process_snapshots(self, store: Store, span: Span) -> None:
        """Match the unprocessed snapshots of a source, and record each change of pose.

        Args:
            store: The store from which chunks are read.
            span: Provides the source and its time offset. All of the source's snapshots are processed.

        Raises:
            CorruptFileError: A chunk is unreadable.
        """
        source, last_index = span.source, self.last_processed_chunks.get(span.source.id, -1)
        indexes = [index for index in source.snapshot_indexes if index > last_index and index not in source.lost_chunks]
        chunks = _prefetch_descriptors(store.load_chunks(source, indexes, ["images"]))
        for chunk_index, chunk in zip(indexes, chunks, strict=False):
            changes, pose_index = self.pose_changes.setdefault(source.id, {}), self.match_pose(chunk)
            if pose_index is not None and self.references[pose_index].first_time_s is None:
                self.references[pose_index].first_time_s = span.zero_s + chunk_index * CHUNK_S
            if pose_index is not None and pose_index not in list(changes.values())[-1:]:
                changes[chunk_index] = pose_index
                logger.debug("Source %s has camera pose %d from chunk %d", source.id, pose_index, chunk_index)
            self.last_processed_chunks[source.id] = chunk_index

    def match_pose(self, chunk: Chunk) -> int | None:
        """Match a chunk's snapshot against the known poses, and add a new pose if none matches.

        Args:
            chunk: One minute of observations.

        Returns:
            The pose index, or None if the chunk has no snapshot with enough detail.
        """
        jpeg = _get_snapshot(chunk)
        if jpeg is None:
            return None
        known_indices = range(len(self.references))
        comparisons = []
        for pose_index in dict.fromkeys(
            [self.last_pose_index, *known_indices[: -_MAX_RECENT_CANDIDATES - 1 : -1], 0] if known_indices else []
        ):
            comparisons.append(_compare_with_reference(self.references[pose_index], jpeg))
            if comparisons[-1] is ViewChange.SAME:
                if _compute_descriptor(jpeg).is_clear:
                    self.references[pose_index].latest_jpeg = jpeg
                self.last_pose_index = pose_index
                return pose_index
        has_moved = ViewChange.MOVED in comparisons
        if not has_moved and (comparisons[:1] == [ViewChange.UNKNOWN] or not _compute_descriptor(jpeg).is_clear):
            logger.debug("Skipping a snapshot with too little detail to determine the camera pose")
            return None
        self.references.append(_PoseReference(first_jpeg=jpeg, latest_jpeg=jpeg, is_confirmed_move=has_moved))
        self.last_pose_index = len(self.references) - 1
        logger.debug("Added camera pose %d (shifted view of an earlier pose: %s)", self.last_pose_index, has_moved)
        return self.last_pose_index

    def get_first_snapshots(self) -> dict[int, tuple[bytes, float]]:
        """Look up the first snapshot of each pose.

        Returns:
            The JPEG and its time in seconds, by pose index. Poses whose time is not yet known are omitted.
        """
        return {
            pose_index: (reference.first_jpeg, reference.first_time_s)
            for pose_index, reference in enumerate(self.references)
            if reference.first_time_s is not None
        }

    def split_spans_by_pose(self, spans: list[Span], pose_index: int = 0) -> list[tuple[Span, int]]:
        """Split spans where the camera moved. While the view is too dark to match, the previous pose applies.

        Args:
            spans: The spans, in chronological order.
            pose_index: The pose before the first span.

        Returns:
            Each resulting span with its pose index.
        """
        posed_spans = []
        for span in spans:
            from_s = span.from_s
            for chunk_index, next_pose_index in self.pose_changes.get(span.source.id, {}).items():
                change_s = span.zero_s + chunk_index * CHUNK_S
                if change_s < span.to_s and next_pose_index != pose_index:
                    if change_s > from_s:
                        posed_spans.append((span.clip_to(from_s, change_s), pose_index))
                    from_s, pose_index = max(from_s, change_s), next_pose_index
            posed_spans.append((span if from_s == span.from_s else span.clip_to(from_s, span.to_s), pose_index))
        return self._merge_occluded_intervals(posed_spans)

    def _merge_occluded_intervals(self, posed_spans: list[tuple[Span, int]]) -> list[tuple[Span, int]]:
        """Give a short unmatched view the pose that precedes and follows it."""
        groups = [
            (pose_index, [span for span, _ in group])
            for pose_index, group in groupby(posed_spans, key=lambda posed_span: posed_span[1])
        ]
        merged: list[tuple[Span, int]] = []
        for group_index, (pose_index, spans) in enumerate(groups):
            is_enclosed = 0 < group_index < len(groups) - 1 and merged[-1][1] == groups[group_index + 1][0]
            is_short = spans[-1].to_s - spans[0].from_s <= _MAX_OCCLUSION_S
            if (
                is_enclosed
                and is_short
                and pose_index > merged[-1][1]
                and not self.references[pose_index].is_confirmed_move
            ):
                logger.debug("Treating camera pose %d as an obscured view of pose %d", pose_index, merged[-1][1])
                pose_index = merged[-1][1]
            merged += [(span, pose_index) for span in spans]
        return merged


def build_pose_intervals(posed_spans: list[tuple[Span, int]]) -> list[CameraPoseInterval]:
    """Merge consecutive spans that have the same pose.

    Args:
        posed_spans: The result of `CameraPoses.split_spans_by_pose`.

    Returns:
        One interval for each sequence of spans with the same pose, including any gaps between them.
    """
    groups = (
        (pose_index, [span for span, _ in group])
        for pose_index, group in groupby(posed_spans, key=lambda posed_span: posed_span[1])
    )
    return [CameraPoseInterval(spans[0].from_s, spans[-1].to_s, pose_index) for pose_index, spans in groups]


def _get_snapshot(chunk: Chunk) -> bytes | None:
    return next((image.jpeg for image in chunk.images if image.tracklet_id == SNAPSHOT_TRACK_ID), None)


def _prefetch_descriptors(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Yield `chunks`, with the descriptors of each few computed concurrently into the cache."""
    while batch := list(islice(chunks, _DESCRIPTOR_CACHE_SIZE // 2)):
        map_in_threads(_compute_descriptor, list(filter(None, map(_get_snapshot, batch))))
        yield from batch


def _compare_with_reference(reference: _PoseReference, jpeg: bytes) -> ViewChange:
    if jpeg in (reference.first_jpeg, reference.latest_jpeg):
        return ViewChange.SAME
    change = compare_view_descriptors(_compute_descriptor(reference.first_jpeg), _compute_descriptor(jpeg))
    if change in (ViewChange.SAME, ViewChange.MOVED) or reference.latest_jpeg == reference.first_jpeg:
        return change
    return compare_view_descriptors(_compute_descriptor(reference.latest_jpeg), _compute_descriptor(jpeg))


@functools.lru_cache(maxsize=_DESCRIPTOR_CACHE_SIZE)
def _compute_descriptor(jpeg: bytes) -> ViewDescriptor:
    return compute_view_descriptor(decode_jpeg(jpeg))
