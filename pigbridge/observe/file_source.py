"""Observes video files into the store. Short contiguous files are observed as one source."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import datetime, timedelta

from pigbridge.errors import CorruptFileError, VideoError
from pigbridge.observe import job_planner
from pigbridge.observe.file_reader import FileReader
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.observe.job_planner import ObservationJob, StoredVideo
from pigbridge.observe.pipeline import Pipeline, PipelineProvider
from pigbridge.store.chunk import CHUNK_S, Chunk
from pigbridge.store.chunk_files import CHUNKS_PER_FILE
from pigbridge.store.repository import Store
from pigbridge.store.source import START_TIME_RESOLUTION_S, DatedVideo, InferenceConfig, Source, Video
from pigbridge.store.writer import SourceWriter
from pigbridge.video.files import VideoFile, open_video
from pigbridge.video.timestamps import DecoderCheckpoint

logger = logging.getLogger(__name__)

_MAX_FILE_GAP_S = 5.0
"""Maximum gap between contiguous files. After a longer one, dense sampling starts again."""
_MAX_LAST_FRAME_STEPS = 10
"""The last frame lasts the file's mean frame interval, but at most this many nominal intervals."""
_MIN_RECORDED_GAP_S = 0.3
"""Dropped frames that last this long are recorded as a gap. Raising it counts more lost time as observed."""


class FileObserver:
    """Processes observation jobs. The caller must hold the store's recorder lock, and end with `commit_pending`.

    Attributes:
        unreadable: An error message for each file that could no longer be opened.
    """

    def __init__(self, store: Store, sources: list[Source], pipelines: PipelineProvider) -> None:
        """Initialise the observer.

        Args:
            store: Where the observations are written.
            sources: Its sources. A file that is contiguous with the latest one continues its sampling schedule.
            pipelines: Gives each file's pipeline.
        """
        self._store, self._pipelines = store, pipelines
        self._latest_source = max(sources, key=lambda source: source.created_ns, default=None)
        self._open_source: _OpenSource | None = None
        self._unsaved: dict[str, StoredVideo] = {}
        self._uncompacted: dict[str, Source] = {}
        self.unreadable: list[str] = []

    def process_job(
        self, job: ObservationJob, explicit_start: str | None, on_progress: Callable[[float], object]
    ) -> Video | None:
        """Observe the part of a file that the store does not have yet.

        Args:
            job: From `plan_jobs`.
            explicit_start: ISO 8601 start time from the user, if any.
            on_progress: Called after each frame with its time in the file, in seconds.

        Returns:
            The video's record, or None if the file can no longer be opened.
        """
        if job.active and not job.needs_observation():
            logger.debug("Reusing the observation of %s in source %s", job.file.path, job.active.source.id)
            video, original = job.active.video, job.active.video.model_copy()
            job_planner.update_file_references(job, video)
            video.explicit_start = explicit_start or video.explicit_start
            if video != original:
                self._unsaved[job.active.source.id] = job.active
            return video
        logger.info("Observing %s", job.file.path)
        try:
            open_video(job.file.path).close()  # a recorder may have deleted it since the scan
        except VideoError as error:
            self.unreadable.append(str(error))
            return None
        pipeline = self._pipelines.get_pipeline(job.file.path)
        open_source = self._try_resume(job, pipeline) or self._append_or_create_source(job, pipeline, explicit_start)
        video = open_source.writer.videos[-1]
        job_planner.update_file_references(job, video)
        video.explicit_start = explicit_start or video.explicit_start
        open_source.observe_file(job.file, on_progress)
        if job.active and job.active.video is not video:
            self._remove_video(job.active)
        video.replaced_source_id = None
        return video

    def commit_pending(self) -> None:
        """Save the open chunk and all changed records, and compact their sources."""
        if self._open_source:
            self._open_source.close()
            self._latest_source, self._open_source = self._open_source.writer.source, None
            self._uncompacted[self._latest_source.id] = self._latest_source
        self._save_changed_sources()
        if self._uncompacted:
            self._store.compact_observations(list(self._uncompacted.values()))
            self._uncompacted = {}

    def _remove_video(self, stored: StoredVideo) -> None:
        """Remove an observation in the transaction that saves the next chunk, which completes any replacement."""
        logger.debug("Removing the observation of %s from source %s", stored.video.name, stored.source.id)
        stored.videos[:] = [video for video in stored.videos if video is not stored.video]
        stored.source.trim_chunks(stored.videos)
        self._unsaved[stored.source.id], self._uncompacted[stored.source.id] = stored, stored.source

    def _save_changed_sources(self) -> None:
        with self._store.database.transaction():
            for stored in self._unsaved.values():
                self._store.save_source(stored.source, stored.videos)
        self._unsaved = {}

    def _try_resume(self, job: ObservationJob, pipeline: Pipeline) -> "_OpenSource | None":
        """Reopen an interrupted observation, or that of a file that has grown, after its last complete chunk."""
        stored = job.interrupted or job.active
        if not stored or stored.source.inference_config != pipeline.inference_config or not stored.is_intact:
            return None
        source, video = stored.source, stored.video
        complete_chunks = sorted(source.chunk_sizes)[: -1 if video.is_complete else None]
        if not stored.videos or video is not stored.videos[-1] or video.deleted_intervals or not complete_chunks:
            return None
        state = None
        with suppress(CorruptFileError):
            state = self._store.load_chunk(source, complete_chunks[-1]).state
        if state is None or state.get("video_index", 0) != len(stored.videos) - 1:
            return None
        logger.debug("Resuming %s after chunk %d of source %s", job.file.path, complete_chunks[-1], source.id)
        self.commit_pending()
        job_planner.update_content_metadata(video, job.file)
        source.chunk_sizes = {index: source.chunk_sizes[index] for index in complete_chunks}
        source.snapshot_indexes = [index for index in source.snapshot_indexes if index in source.chunk_sizes]
        video.is_complete = False
        video.duration_s = min(video.duration_s, (complete_chunks[-1] + 1) * CHUNK_S - video.start_s)
        video.gaps = [gap for gap in video.gaps if gap[1] <= video.duration_s]
        writer = SourceWriter(self._store, source, stored.videos, self._save_changed_sources)
        self._open_source = _OpenSource(writer, pipeline, state)
        return self._open_source

    def _append_or_create_source(
        self, job: ObservationJob, pipeline: Pipeline, explicit_start: str | None
    ) -> "_OpenSource":
        """Add the job's video to the open source if it is contiguous, and otherwise to a new source."""
        if job.interrupted:
            self._remove_video(job.interrupted)
        video, file = job_planner.create_video_record(job), job.file
        job_planner.update_file_references(job, video)
        video.explicit_start = explicit_start or video.explicit_start
        if (
            self._open_source
            and (start_s := self._open_source.find_append_time_s(video, file, pipeline.inference_config)) is not None
        ):
            logger.debug("Appending %s to source %s at %.1f s", file.path, self._open_source.writer.source.id, start_s)
            video.start_s = start_s
            self._open_source.writer.videos.append(video)
            return self._open_source
        self.commit_pending()
        config, preceding_s = pipeline.inference_config, _compute_preceding_video_s(self._latest_source, video)
        id_seed = f"{file.fingerprint} {config.model_dump_json()}"
        source = self._store.create_source(
            id_seed,
            size=file.size,
            pixel_scale=file.pixel_scale,
            inference_config=config,
            preceding_video_s=preceding_s,
        )
        logger.debug("Created source %s for %s, after %.0f s of contiguous video", source.id, file.path, preceding_s)
        self._open_source = _OpenSource(
            SourceWriter(self._store, source, [video], self._save_changed_sources), pipeline
        )
        self._open_source.writer.save_source()
        return self._open_source


def compute_next_start(video: Video) -> str | None:
    """Compute the start of the file that directly follows a video.

    Args:
        video: A completely observed video.

    Returns:
        Its end as ISO 8601 text, or None unless it has an explicit start.
    """
    start = video.explicit_start and datetime.fromisoformat(video.explicit_start)
    return (start + timedelta(seconds=round(video.duration_s, 3))).isoformat() if start else None


class _OpenSource:
    """A source that is being written, to which more files can be appended."""

    def __init__(self, writer: SourceWriter, pipeline: Pipeline, state: dict | None = None) -> None:
        self.writer, self._reader = writer, FileReader(writer.source, pipeline)
        self._processor = FrameProcessor(self._save_chunk, pipeline.segmenter, pipeline.inference_config)
        self._processor.preceding_video_s = writer.source.preceding_video_s
        self._checkpoint = (
            DecoderCheckpoint(**state["decoder_checkpoint"]) if state and state["decoder_checkpoint"] else None
        )
        if state:
            self._processor.restore_state(state)

    def find_append_time_s(self, video: Video, file: VideoFile, config: InferenceConfig) -> float | None:
        """Return the file's start on this source's clock if it is compatible, contiguous and in the same hour."""
        source, first, last = self.writer.source, self.writer.videos[0], self.writer.videos[-1]
        stated_s, end_s = first.compute_start_offset_s(video), round(last.start_s + last.duration_s, 3)
        if stated_s is None or (source.size, source.pixel_scale, source.inference_config) != (
            file.size,
            file.pixel_scale,
            config,
        ):
            return None
        if (
            _get_start_hour(first) != _get_start_hour(video)
            or not -START_TIME_RESOLUTION_S < stated_s - end_s <= _MAX_FILE_GAP_S
        ):
            return None
        return end_s if stated_s - end_s < START_TIME_RESOLUTION_S else stated_s

    def observe_file(self, file: VideoFile, on_progress: Callable[[float], object]) -> None:
        """Process the file of the source's last video, and complete that video's record."""
        video = self.writer.videos[-1]
        with closing(self._reader.iter_frames(file.path, video.start_s, self._checkpoint)) as frames:
            for analyzed, checkpoint in frames:
                self._processor.process_frame(analyzed)
                self._record_gap(video, checkpoint, checkpoint.time_s)
                self._checkpoint = checkpoint
                on_progress(checkpoint.time_s)
        end = self._reader.end_checkpoint
        step_s = (
            min(end.time_s / (end.frame_number - 1), _MAX_LAST_FRAME_STEPS * end.step_s)
            if end.frame_number > 1
            else end.step_s
        )
        video.last_frame_number, video.duration_s, video.corrupt_frame_count = (
            end.frame_number,
            end.time_s + step_s,
            end.corrupt_frame_count,
        )
        video.demuxed_duration_s, video.mismatched_frame_count, video.is_complete = (
            self._reader.demuxed_duration_s,
            end.mismatched_frame_count,
            True,
        )
        self._record_gap(video, end, video.duration_s)
        self._checkpoint = None
        logger.debug(
            "Finished %s: %d frames, %d corrupt, %d with another view",
            file.path,
            end.frame_number,
            end.corrupt_frame_count,
            end.mismatched_frame_count,
        )

    def close(self) -> None:
        self._processor.flush_chunk()
        if any(video.deleted_intervals for video in self.writer.videos):
            self.writer.source.trim_chunks(self.writer.videos)
        self.writer.save_source()

    def _record_gap(self, video: Video, current: DecoderCheckpoint, end_s: float) -> None:
        """Record the time up to `end_s` as missing video, if frames were dropped since the last processed one."""
        previous, rate_hz = self._checkpoint, self.writer.source.inference_config.rate_hz
        if previous and (previous.corrupt_frame_count, previous.mismatched_frame_count) != (
            current.corrupt_frame_count,
            current.mismatched_frame_count,
        ):
            start_s = previous.time_s + max(previous.step_s, 1 / rate_hz if rate_hz else 0)
            if end_s - start_s >= _MIN_RECORDED_GAP_S:
                video.gaps.append((round(start_s, 3), round(end_s, 3)))

    def _save_chunk(self, chunk_index: int, chunk: Chunk) -> None:
        chunk.state["video_index"] = len(self.writer.videos) - 1
        chunk.state["decoder_checkpoint"] = asdict(self._checkpoint) if self._checkpoint else None
        self.writer.add_chunk(chunk_index, chunk)
        if (chunk_index + 1) % CHUNKS_PER_FILE == 0:
            self.writer.store.compact_observations([self.writer.source])


def _get_start_hour(video: DatedVideo) -> datetime | None:
    start = video.stated_start
    return start and start.replace(minute=0, second=0, microsecond=0)


def _compute_preceding_video_s(previous_source: Source | None, video: Video) -> float:
    """Return the duration of the contiguous video that ends where `video` starts."""
    if previous_source is None or not previous_source.clips:
        return 0.0
    clip = previous_source.clips[-1]
    stated_s, end_s = clip.compute_start_offset_s(video), clip.retained_intervals[-1][1]
    is_contiguous = (
        stated_s is not None and -START_TIME_RESOLUTION_S < stated_s - (end_s - clip.start_s) <= _MAX_FILE_GAP_S
    )
    return previous_source.preceding_video_s + end_s if is_contiguous else 0.0
