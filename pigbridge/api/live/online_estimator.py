"""The pig IDs and metrics that a `Bridge` returns for each frame, and stores with each chunk."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.derive.online import OnlineState
from pigbridge.derive.pipeline import derive_results
from pigbridge.derive.prepared_observations import get_final_assignment
from pigbridge.derive.resume_state import PIG_VALUE_NAMES, RESUME_STATE_KEY, ResumeState
from pigbridge.identity.repository import Assignment
from pigbridge.measure import posture
from pigbridge.store.chunk import ONLINE_ASSIGNMENT_DTYPE, Chunk
from pigbridge.store.documents import Table
from pigbridge.store.observations import to_tracklet_ids
from pigbridge.store.repository import Store
from pigbridge.store.span import Span

logger = logging.getLogger(__name__)

_MAX_RECENT_CHUNKS = 60
"""How many chunks a report may lag behind and still be adopted. Raising it costs memory."""
_CLOCK_CHANGE_GAP_S = 0.2
"""The time assumed between two consecutive frames that have different clocks."""
_MISSING_VALUES = [np.nan] * len(PIG_VALUE_NAMES)


class _RecentChunk(NamedTuple):
    key: tuple[str, int]
    """As `ResumeState.last_chunk`."""
    span: Span
    chunk: Chunk
    assignment: Assignment


class OnlineEstimator:
    """Extends the last report over the chunks since. Fields are replaced, so a shallow copy is a snapshot.

    Attributes:
        state: The state after the last stored chunk. While it is None, chunks are stored without pig IDs.
        next_pig_id: No ID below it is given to a new pig, since it may have been shown.
        pig_values: The values of `PIG_VALUE_NAMES` at the last refresh of the metrics, by pig ID.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._document, self._chunk_count = store, b"", 0
        self.state: OnlineState | None = None
        self.next_pig_id, self.pig_values = 1, dict[int, list[float]]()
        self._shown, self._postures = Assignment.merge_parts([]), dict[int, int]()
        self._recent_chunks: list[_RecentChunk] = []
        self._gallery_end_s: float | None = None

    @property
    def batch_id(self) -> int | None:
        """The current batch's ID, or None without a state."""
        return self.state.population.gallery.batch_id if self.state else None

    def reload_state(self) -> bool:
        """Continue from the published state if it is new, after adding the chunks that it does not cover.

        If its video does not end with a recent chunk, as when the report has excluded them for an implausible date,
        its gallery is older than the current one, and it is adopted only until the second chunk is stored.

        Returns:
            Whether `state` was replaced.
        """
        store = self._store
        document = (store.has_sources and store.documents.read(Table.CACHE, RESUME_STATE_KEY)) or b""
        if self.state and document in (self._document, b""):
            return False
        published = store.documents.read_model(Table.CACHE, RESUME_STATE_KEY, ResumeState) if document else None
        published = published or ResumeState.from_derived(derive_results(store))
        for message in published.input_errors:
            if not (self.state and message in self.state.published.input_errors):
                logger.warning("%s", message)
        state, self._document = OnlineState.from_published(store, published), document
        keys, covered_count = [recent.key for recent in self._recent_chunks], 0
        if state.published.last_chunk in keys:
            covered_count = keys.index(state.published.last_chunk) + 1
            _, span, chunk, _ = self._recent_chunks[covered_count - 1]
            if not state.published.day:  # A report gives undated video a clock of its own.
                state = state.align_clock(span.zero_s + float(chunk.frames["time_s"][-1]))
        elif self.state and (self._chunk_count > 1 or published.last_chunk != self.state.published.last_chunk):
            return False
        elif self._gallery_end_s is not None:
            state = state.align_clock(self._gallery_end_s)
        for _, span, chunk, assignment in self._recent_chunks[covered_count:]:
            state = state.add_chunk(span, chunk, assignment, self.next_pig_id)
        self.state, self.next_pig_id = state, max(self.next_pig_id, state.next_pig_id)
        self._recent_chunks = self._recent_chunks[max(covered_count - 1, 0) :]
        return True

    def continue_at(self, time_s: float) -> None:
        """Treat the frame at `time_s` as directly following the last known frame, which had another clock."""
        self._recent_chunks, self._gallery_end_s = [], time_s - _CLOCK_CHANGE_GAP_S
        self.state = self.state and self.state.align_clock(self._gallery_end_s)

    def solve_chunk(self, span: Span, chunk: Chunk) -> OnlineState | None:
        """Refresh the pig IDs and postures from the open chunk, and return the state that would follow it."""
        state = self.state and self.state.add_chunk(span, chunk, self._shown, self.next_pig_id)
        if state:
            self._shown, self._postures, self.next_pig_id = state.assignment, state.postures, state.next_pig_id
        return state

    def commit_chunk(self, span: Span, chunk_index: int, chunk: Chunk, save_chunk: Callable[[int], None]) -> None:
        """Add the pig IDs to a finished chunk, and advance the state only once the chunk is stored.

        Args:
            span: The chunk's interval in absolute time.
            chunk_index: Its index in the source.
            chunk: Its observations.
            save_chunk: Stores the chunk, given the highest pig ID that has been allocated.
        """
        state, track_ids = self.solve_chunk(span, chunk), np.unique(chunk.detections["tracklet_id"])
        final_rows = get_final_assignment(to_tracklet_ids(span.source, track_ids), self._shown)
        rows = chunk.optional_tables["online_assignments"] = np.zeros(len(track_ids), ONLINE_ASSIGNMENT_DTYPE)
        rows["tracklet_id"], rows[list(final_rows.dtype.names or ())] = track_ids, final_rows
        save_chunk(self.next_pig_id - 1)
        self._chunk_count += 1
        recent = _RecentChunk((span.source.id, chunk_index), span, chunk, self._shown)
        self.state, self._recent_chunks = state, [*self._recent_chunks, recent][-_MAX_RECENT_CHUNKS:]

    def get_pig_ids(self, tracklet_ids: Array) -> list[int]:
        """Return the pig ID of each tracklet as of the last refresh, or `CLUTTER_ID` if it has none."""
        return get_final_assignment(tracklet_ids, self._shown)["pig_id"].tolist()

    def get_detection_data(self, tracklet_ids: Array) -> dict[str, Array]:
        """Return the columns of `Detections.data` for these tracklets. An unknown value is 0, "" or NaN."""
        pig_ids = self.get_pig_ids(tracklet_ids)
        values = np.reshape(
            [self.pig_values.get(pig_id, _MISSING_VALUES) for pig_id in pig_ids], (-1, len(PIG_VALUE_NAMES))
        )
        postures = np.array([self._postures.get(key, posture.UNKNOWN) for key in tracklet_ids.tolist()], int)
        return {
            "pig_id": np.maximum(np.array(pig_ids, int), 0),
            **dict(zip(PIG_VALUE_NAMES, values.T, strict=True)),
            "posture": posture.get_posture_names(postures),
        }
