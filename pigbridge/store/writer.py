"""Incremental writing of a source's chunks."""

from collections.abc import Callable

import numpy as np

from pigbridge.errors import StoreError
from pigbridge.store.chunk import Chunk
from pigbridge.store.observations import compute_max_step_s
from pigbridge.store.repository import Store
from pigbridge.store.source import Source, Video

_MIN_RECORDED_GAP_S = 5.0
"""A longer gap in a video is recorded, so that other video can fill it. Lowering it makes the records longer."""


class SourceWriter:
    """A writer that saves the source's record after every chunk, so that a crash loses only the current minute.

    Args:
        store: The store, whose recorder lock the caller must hold.
        source: The source to append to.
        videos: The source's videos. The writer updates their gaps, frame counts and durations in place.
        on_save: Called in each transaction that saves the record, to commit other changes with it.
    """

    def __init__(
        self, store: Store, source: Source, videos: list[Video], on_save: Callable[[], None] = lambda: None
    ) -> None:
        self.store, self.source, self.videos, self._on_save = store, source, videos, on_save

    def add_chunk(self, index: int, chunk: Chunk) -> None:
        """Write a chunk, update the videos that it covers, and save the record.

        Args:
            index: The minute on the source's clock.
            chunk: The observations.

        Raises:
            StoreError: A write failed. The store, the source and its videos are unchanged, so the call can be repeated.
        """
        path, original_fields = None, [(record, vars(record).copy()) for record in (self.source, *self.videos)]
        try:
            for video in self.videos:
                _update_video(video, chunk)
            path = self.store.add_chunk(self.source, index, chunk, self.videos)
            self.save_source()
        except StoreError:
            for record, fields in original_fields:
                vars(record).update(fields)
            if path:
                path.unlink(missing_ok=True)
            raise

    def save_source(self) -> None:
        """Write the record of the source and its videos, as `Store.save_source` does."""
        with self.store.database.transaction():
            self.store.save_source(self.source, self.videos)
            self._on_save()


def _update_video(video: Video, chunk: Chunk) -> None:
    """Record the gaps between the chunk's frames in a video, and extend an incomplete video to the last of them."""
    times_s = chunk.frames["time_s"] - video.start_s
    is_in_video = (times_s > -1e-3) & (times_s < (video.duration_s if video.is_complete else np.inf))
    if not is_in_video.any():
        return
    frame_numbers, times_s = chunk.frames["frame_number"][is_in_video], times_s[is_in_video]
    median_step_s = chunk.median_step_s
    if not video.is_complete and video.last_frame_number:
        times_s = np.insert(times_s, 0, video.duration_s - median_step_s)
    steps_s = np.diff(times_s)
    if len(frame_numbers) > 2:  # Fewer frames do not determine the frame rate.
        for index in np.flatnonzero(steps_s > max(_MIN_RECORDED_GAP_S, compute_max_step_s(median_step_s))):
            video.gaps = [*video.gaps, (round(times_s[index] + median_step_s, 3), round(times_s[index + 1], 3))]
    if not video.is_complete:
        video.last_frame_number, video.duration_s = int(frame_numbers[-1]), float(times_s[-1] + median_step_s)
