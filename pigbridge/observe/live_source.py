"""Observes the frames of a live camera, whose clock may stop, jump or be reset."""

import logging
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

import supervision as sv

from pigbridge.array_utils import Array
from pigbridge.observe.frame_analyzer import FrameAnalyzer, compute_chunk_index
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.observe.pipeline import Pipeline
from pigbridge.store.chunk import Chunk
from pigbridge.store.repository import Store
from pigbridge.store.source import Clip, InferenceConfig, Source, Video
from pigbridge.store.span import Span
from pigbridge.store.writer import SourceWriter
from pigbridge.video.frame import Frame
from pigbridge.vision.masks import Masks

logger = logging.getLogger(__name__)

MIN_UNIX_TIME_S = 1e8
"""Smaller times are interpreted as seconds from an unknown start."""
_MAX_SOURCE_DURATION_S = 3600.0
"""A source's metadata is rewritten after every chunk, so a live run starts a new source this often."""
_CONTIGUITY_TOLERANCE_S = 5.0


def is_unix_time(time_s: float) -> bool:
    """Check whether a timestamp is absolute.

    Args:
        time_s: A live frame's timestamp.

    Returns:
        True for Unix time, and False for seconds from an unknown start.
    """
    return time_s >= MIN_UNIX_TIME_S


class LiveSource:
    """Turns live frames into a sequence of sources and their chunks.

    Attributes:
        source: The open source, or else the latest live source in the store, if there is one.
    """

    def __init__(self, store: Store, pipeline: Pipeline, on_chunk: Callable[[int, Chunk], None]) -> None:
        """Initialise the source. Tracklet IDs continue from the store's earlier live sources.

        Args:
            store: Where chunks are saved.
            pipeline: The models to run.
            on_chunk: Called with the index and content of each finished chunk, for `save_chunk`. If it raises, it is
                called again for the same chunk.
        """
        self._store, self._pipeline = store, pipeline
        self._processor = FrameProcessor(on_chunk, pipeline.segmenter, pipeline.inference_config)
        self._analyzer = FrameAnalyzer(pipeline.model, pipeline.detector)
        earlier_sources = [source for source in store.load_sources() if source.is_live]
        self._source_count, self._frame_count = len(earlier_sources), 0
        self._processor.reset_tracker(max([0, *(source.last_tracklet_id for source in earlier_sources)]) + 1)
        self.source: Source | None = max(earlier_sources, key=lambda source: source.created_ns, default=None)
        self._video: Video | None = None
        self._clock_origin_s = 0.0

    def is_compatible(self, frame: Frame, inference_config: InferenceConfig) -> bool:
        """Check whether a frame can be added to the open source.

        Args:
            frame: The next frame.
            inference_config: How it is to be observed.

        Returns:
            True if a source is open, and has the same frame size and configuration.
        """
        source = self.source
        return bool(self._video and source and (source.size, source.inference_config) == (frame.size, inference_config))

    def is_contiguous(self, time_s: float) -> bool:
        """Check whether a time continues the latest source, which may be from an earlier run.

        Args:
            time_s: On the camera's clock.

        Returns:
            True if it is within a few seconds of the end of that source's saved video.
        """
        source = self.source
        if not (source and source.clips):
            return False
        duration_s = source.clips[-1].retained_intervals[-1][1] - source.clips[0].start_s
        return abs(time_s - source.first_timestamp_s - duration_s) <= _CONTIGUITY_TOLERANCE_S

    def start_source(self, frame: Frame, inference_config: InferenceConfig) -> None:
        """Finish the open source, end every tracklet, and start a source with a new clock.

        Args:
            frame: The first frame of the new source, timed on the camera's clock.
            inference_config: Recorded in the new source.
        """
        self.finish_source()
        self._processor.reset_tracker(1)
        self._processor.preceding_video_s = self._compute_preceding_video_s(frame.time_s)
        self._analyzer = FrameAnalyzer(self._pipeline.model, self._pipeline.detector)
        self._clock_origin_s = frame.time_s
        self._open_source(frame, inference_config=inference_config)

    def is_new_chunk(self, previous_s: float, current_s: float) -> bool:
        """Check whether there is a chunk boundary between two frames.

        Args:
            previous_s: Time of the earlier frame, on the camera's clock.
            current_s: Time of the later frame.

        Returns:
            True if they are in different chunks.
        """
        origin_s = self._clock_origin_s
        return compute_chunk_index(current_s - origin_s) != compute_chunk_index(previous_s - origin_s)

    def end_chunk(self, frame: Frame) -> None:
        """Flush the open chunk. After an hour, also continue in a new source, without ending any tracklet.

        Args:
            frame: The first frame of the next chunk, which has not been processed yet.
        """
        self._processor.flush_chunk()
        assert self.source is not None
        if frame.time_s - self.source.first_timestamp_s >= _MAX_SOURCE_DURATION_S:
            self.finish_source()
            self._open_source(
                frame, inference_config=self.source.inference_config, id_namespace=self.source.id_namespace
            )

    def process_frame(
        self, frame: Frame, detections: sv.Detections | None
    ) -> tuple[sv.Detections, Masks | None, Array]:
        """Detect, track and segment the pigs in a frame.

        Args:
            frame: Timed on the camera's clock. Its number and time are changed in place to those of the source.
            detections: The user's boxes, or None to run the detector.

        Returns:
            As for `FrameProcessor.process_frame`.
        """
        self._frame_count += 1
        frame.number, frame.time_s = self._frame_count, frame.time_s - self._clock_origin_s
        return self._processor.process_frame(self._analyzer.analyze_frame(frame, detections))

    def build_open_chunk(self) -> Chunk | None:
        """Build the unfinished chunk, and leave it open.

        Returns:
            The observations since the last flush, or None if there are no frames.
        """
        return self._processor.build_open_chunk()

    def build_span(self, chunk: Chunk) -> Span:
        """Locate a chunk in time.

        Args:
            chunk: A chunk of the open source.

        Returns:
            The span from its first frame to the end of its last, on the camera's clock.
        """
        assert self.source is not None and self._video is not None
        start_s, end_s = float(chunk.frames["time_s"][0]), float(chunk.frames["time_s"][-1]) + chunk.median_step_s
        clip = Clip(**vars(self._video), retained_intervals=[], file_count=1, corrupt_file_names=[])
        origin_s = self._clock_origin_s
        return Span(self.source, clip, origin_s, origin_s + start_s, origin_s + end_s)

    def save_chunk(self, chunk_index: int, chunk: Chunk, last_pig_id: int) -> None:
        """Add a finished chunk to the open source, and write it.

        Args:
            chunk_index: As passed to `on_chunk`.
            chunk: Its content.
            last_pig_id: The highest pig ID assigned so far.
        """
        assert self.source is not None and self._video is not None
        self.source.last_tracklet_id, self.source.last_pig_id = self._processor.tracker.next_id - 1, last_pig_id
        SourceWriter(self._store, self.source, [self._video]).add_chunk(chunk_index, chunk)

    def finish_source(self, *, has_clock_error: bool = False) -> None:
        """Flush the open chunk, and mark the open source as complete.

        Args:
            has_clock_error: Record that the source's timestamps were wrong.
        """
        self._processor.flush_chunk()
        if self.source and self._video and self.source.chunk_sizes:
            self._video.is_complete, self.source.has_clock_error = True, has_clock_error
            self._store.save_source(self.source, [self._video])
        self._video = None

    def _compute_preceding_video_s(self, time_s: float) -> float:
        source = self.source
        return (
            source.preceding_video_s + time_s - source.first_timestamp_s
            if source and self.is_contiguous(time_s)
            else 0.0
        )

    def _open_source(self, frame: Frame, **fields: object) -> None:
        video_id, is_dated = uuid.uuid4().hex[:16], is_unix_time(frame.time_s)
        self._source_count, self._frame_count = self._source_count + 1, 0
        self.source = self._store.create_source(
            video_id,
            size=frame.size,
            is_live=True,
            first_timestamp_s=frame.time_s,
            preceding_video_s=self._compute_preceding_video_s(frame.time_s),
            **fields,
        )
        self._video = Video(
            video_id=video_id,
            name=f"live-{self._source_count:06}",
            explicit_start=datetime.fromtimestamp(frame.time_s, UTC).isoformat() if is_dated else None,
            start_s=round(frame.time_s - self._clock_origin_s, 3),
        )
        logger.debug("Opened source %s at %.1f s, with frame size %s", self._video.name, frame.time_s, frame.size)
