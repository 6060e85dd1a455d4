"""Compares the input files with the store's content, to find the videos that still need to be observed."""

import logging
import time
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache
from pathlib import Path

from pigbridge.errors import VideoError
from pigbridge.store.intervals import subtract_intervals
from pigbridge.store.repository import Store
from pigbridge.store.source import Source, Video
from pigbridge.video.filename_parser import DirectoryContext, parse_filename_times
from pigbridge.video.files import VIDEO_SUFFIXES, VideoFile, probe_video, read_stat_hash, to_store_name

logger = logging.getLogger(__name__)

_GROWTH_CHECK_DELAY_S = 1.0
_RECENT_WRITE_S = 3.0
_DURATION_TOLERANCE_S = 0.5
_MAX_STAT_HASHES = 8


@dataclass
class ScanResult:
    """The result of `scan_files`.

    Attributes:
        videos: The files that can be observed.
        unreadable: An error message for each file that cannot.
        growing: The files that are still being written.
    """

    videos: list[VideoFile] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    growing: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class StoredVideo:
    """A video in the store, with its source and all of that source's videos."""

    source: Source
    videos: list[Video]
    video: Video

    @property
    def is_intact(self) -> bool:
        """Whether none of its chunks is lost, and it is not marked to be observed again."""
        has_all_chunks = (
            not self.source.lost_chunks
            or subtract_intervals(self.video.retained_intervals, self.source.lost_intervals)
            == self.video.retained_intervals
        )
        return has_all_chunks and not self.video.needs_reprocessing

    @property
    def is_done(self) -> bool:
        """Whether the video is completely observed, with any configuration, or was entirely deleted."""
        video = self.video
        if video.deleted_intervals and not video.retained_intervals:
            return True
        return video.is_complete and not video.replaced_source_id and self.is_intact


@dataclass
class ObservationJob:
    """One recording, and what the store has of it.

    Attributes:
        files: The input files that are copies of the recording, the largest first.
        active: The stored observation that the reports use.
        interrupted: An unfinished observation that is to replace `active`.
    """

    files: list[VideoFile]
    active: StoredVideo | None = None
    interrupted: StoredVideo | None = None

    @property
    def file(self) -> VideoFile:
        """The copy to observe."""
        return self.files[0]

    def needs_observation(self) -> bool:
        """Check whether the file is new, has grown, or has an unfinished observation."""
        if self.active is None:
            return True
        length_difference = _compare_lengths(self.file, self.active.video)
        if length_difference < 0:
            return False  # a truncated copy never replaces the complete recording
        return length_difference > 0 or self.interrupted is not None or not self.active.is_done


def scan_files(paths: list[Path], fps: float | None, known_day: date | None = None) -> ScanResult:
    """Probe the input files. If there are several, those that are still being written are skipped.

    Args:
        paths: The files.
        fps: The user's frame rate. Without it, a file with neither timestamps nor a frame rate is unreadable.
        known_day: The date of one of the files, if the user gave it.

    Returns:
        The usable files, with their file name hints, and the others.
    """
    result, get_context = ScanResult(), cache(lambda directory: _build_directory_context(directory, known_day))
    recent_sizes = {
        path: path.stat().st_size
        for path in paths
        if path.is_file() and 0 <= time.time() - path.stat().st_mtime < _RECENT_WRITE_S
    }
    if recent_sizes and len(paths) > 1:
        time.sleep(_GROWTH_CHECK_DELAY_S)
        result.growing = [path for path, size in recent_sizes.items() if path.exists() and path.stat().st_size != size]
    for path in (path for path in paths if path not in result.growing):
        try:
            file = probe_video(path)
        except VideoError as error:
            result.unreadable.append(str(error))
            continue
        if file.has_frame_rate or fps:
            result.videos.append(replace(file, hints=get_context(path.parent).infer_hints(to_store_name(path))))
        else:
            result.unreadable.append(f"{path} has no timestamps and no frame rate. Give its rate with --fps.")
    logger.debug(
        "Scanned %d files: %d unreadable, %d still being written",
        len(paths),
        len(result.unreadable),
        len(result.growing),
    )
    return result


def find_observed_videos(paths: list[Path], store: Store, sources: list[Source]) -> dict[Path, StoredVideo]:
    """Find finished files by name, size and modification time, so that a nightly run need not open old files.

    Files with an ambiguous date are not included, because the name of a later file may resolve it.

    Args:
        paths: The input files.
        store: The store.
        sources: Its sources.

    Returns:
        The stored video of each file that has no unfinished observation.
    """
    paths_by_hash = {read_stat_hash(path): path for path in paths if path.is_file()}
    matches: dict[Path, list[StoredVideo]] = {}
    videos_by_source = store.load_all_videos()
    for source in sources:
        if not (source.is_live or any(clip.possible_starts for clip in source.clips)):
            for video in (videos := videos_by_source.get(source.id, [])):
                for stat_hash in paths_by_hash.keys() & video.stat_hashes:
                    matches.setdefault(paths_by_hash[stat_hash], []).append(StoredVideo(source, videos, video))
    observed = {
        path: matches[path][0] for path in paths if path in matches and all(stored.is_done for stored in matches[path])
    }
    logger.debug("%d of %d files are unchanged since they were observed", len(observed), len(paths))
    return observed


def plan_jobs(files: list[VideoFile], store: Store, sources: list[Source]) -> list[ObservationJob]:
    """Group copies of the same recording, and match each group with the store by content. Nothing is modified.

    Args:
        files: From `scan_files`.
        store: The store.
        sources: Its sources.

    Returns:
        One job for each recording, in the order of `files`.
    """
    jobs: list[ObservationJob] = []
    jobs_by_first_packet: dict[str, list[ObservationJob]] = {}
    for file in files:
        candidates = jobs_by_first_packet.setdefault(_get_first_packet_digest(file), [])
        if job := next((job for job in candidates if _is_same_recording(file, _to_video_record(job.file))), None):
            logger.debug("%s is the same recording as %s", file.path, job.file.path)
            job.files = sorted([*job.files, file], key=lambda copy: -copy.byte_count)
        else:
            jobs.append(ObservationJob([file]))
            candidates.append(jobs[-1])
    jobs_by_fingerprint = {file.fingerprint: job for job in jobs for file in job.files}
    videos_by_source = store.load_all_videos() if jobs else {}
    for source in (source for source in sources if not source.is_live):
        videos = videos_by_source.get(source.id, [])
        for video in videos:
            candidates = jobs_by_first_packet.get(video.prefix_digests.get(1, ""), [])
            job = jobs_by_fingerprint.get(video.fingerprint) or next(
                (job for job in candidates if _is_same_recording(job.file, video)), None
            )
            if job and not video.replaced_source_id:
                job.active = StoredVideo(source, videos, video)
            elif job:
                job.interrupted = StoredVideo(source, videos, video)
    return jobs


def create_video_record(job: ObservationJob) -> Video:
    """Create the record for a new observation. It inherits the ID, name, start and deletions of the active one."""
    video = _to_video_record(job.file)
    video.stat_hashes = [file.stat_hash for file in job.files]
    if job.active:
        previous = job.active.video
        video.video_id, video.name, video.explicit_start = previous.video_id, previous.name, previous.explicit_start
        video.filename_hints, video.deleted_intervals = previous.filename_hints, previous.deleted_intervals
        video.replaced_source_id = job.active.source.id
    return video


def update_file_references(job: ObservationJob, video: Video) -> None:
    """Record the job's files in `video`. A file that was renamed, not copied, gives it a new name and any new date."""
    stat_hashes = dict.fromkeys([*video.stat_hashes, *(file.stat_hash for file in job.files)])
    video.stat_hashes = list(stat_hashes)[-_MAX_STAT_HASHES:]
    names = [to_store_name(file.path) for file in job.files]
    if any(name.endswith(video.name) for name in names) or Path(video.name).exists():
        if video.possible_starts:
            video.filename_hints = job.file.hints
        return
    new_times, old_times = job.file.filename_times, parse_filename_times(video.name, video.filename_hints)
    if len(new_times) == 1 or len(old_times) != 1:
        logger.debug("%s was renamed to %s", video.name, names[0])
        video.name, video.filename_hints = names[0], job.file.hints
    if len(new_times) == 1 and new_times != old_times:
        video.explicit_start = None


def update_content_metadata(video: Video, file: VideoFile) -> None:
    """Make a record describe `file`, which may have grown since the record was created."""
    content_fields = {"fingerprint", "prefix_digests", "is_fully_hashed", "byte_count", "header_duration_s"}
    for name, value in _to_video_record(file).model_dump(include=content_fields).items():
        setattr(video, name, value)


def _build_directory_context(directory: Path, known_day: date | None) -> DirectoryContext:
    return DirectoryContext(
        (to_store_name(path) for path in directory.glob("*") if path.suffix.lower() in VIDEO_SUFFIXES), known_day
    )


def _to_video_record(file: VideoFile) -> Video:
    return Video(
        video_id=file.fingerprint,
        fingerprint=file.fingerprint,
        prefix_digests=file.sampled_prefix_digests,
        is_fully_hashed=file.is_fully_hashed,
        name=to_store_name(file.path),
        filename_hints=file.hints,
        creation_time=file.creation_time,
        byte_count=file.byte_count,
        header_duration_s=file.header_duration_s,
    )


def _get_first_packet_digest(file: VideoFile) -> str:
    return file.prefix_digests[:4].hex() or file.fingerprint


def _is_same_recording(file: VideoFile, video: Video) -> bool:
    return file.fingerprint == video.fingerprint or (
        (file.is_fully_hashed or video.is_fully_hashed) and file.matches_prefix(video.prefix_digests)
    )


def _compare_lengths(file: VideoFile, video: Video) -> float:
    """Return a positive number if `file` is longer than `video`, a negative one if it is shorter, and otherwise 0."""
    difference_s = (
        file.header_duration_s - video.header_duration_s if file.header_duration_s and video.header_duration_s else None
    )
    if difference_s is not None and abs(difference_s) > _DURATION_TOLERANCE_S:
        return difference_s
    # Byte counts are comparable only within one container format, so across formats they are the last resort.
    if difference_s is None or video.name.lower().endswith(file.path.suffix.lower()):
        return file.byte_count - video.byte_count
    return 0
