"""Metadata of the processed video. The field names of these models are part of the stored format.

A *source* is the video that one tracker followed without interruption: a file, contiguous short files, or up to an hour
of a live camera. Its clock counts seconds from its first frame. The evidence for its start time is stored unparsed, so
changing the time zone does not require the video.
"""

from datetime import datetime
from pathlib import PurePosixPath

from pydantic import BaseModel, Field

from pigbridge.store.chunk import CHUNK_S
from pigbridge.store.intervals import Interval, merge_intervals, shift_intervals, subtract_intervals
from pigbridge.video.filename_parser import FilenameHints, parse_filename_times
from pigbridge.video.start_time import infer_stated_start

START_TIME_RESOLUTION_S = 1.0
"""File names give whole seconds, so files with a smaller gap or overlap than this are contiguous."""
DEFAULT_EMBEDDING_MODEL_ID = "935bf2bf2862"
"""The embedding model of sources whose record names none."""
_HEADER_DURATION_TOLERANCE_FACTOR = 1.02
_HEADER_DURATION_TOLERANCE_S = 2.0


class InferenceConfig(BaseModel, frozen=True):
    """The models and options with which a source was processed. If they change, its files are processed again."""

    model: str
    rate_hz: float
    fps: float | None = None
    """The user's override of the file's frame rate."""
    detector: str | None = None
    segmenter: str | None = None
    mot_fingerprint: str | None = None
    """The fingerprint of the user's MOT file."""
    has_external_ids: bool = False
    """Whether the track IDs are external: supplied by the user, and used directly as pig IDs."""
    has_all_masks: bool = False
    """Whether masks are stored for every analysed frame."""
    embedding_model_id: str = DEFAULT_EMBEDDING_MODEL_ID
    ocr_model_id: str | None = None
    """The ID of the OCR model for painted numbers, if one was run."""

    @property
    def mask_model_id(self) -> str:
        """The models that produced the masks. Body sizes are comparable only between sources where this is equal."""
        return f"{self.model} {self.segmenter or ''}".strip()


class DatedVideo(BaseModel):
    """The identity of a video, and the evidence for its start time."""

    video_id: str
    """It depends on the content, and not on the inference configuration."""
    name: str
    """The file's path, with forward slashes."""
    filename_hints: FilenameHints = FilenameHints()
    explicit_start: str | None = None
    """An explicit start time in ISO format, such as that of `--start`."""
    creation_time: str | None = None
    """The creation time in the file's metadata."""
    start_s: float = 0.0
    """The start on the source's clock."""

    @property
    def file_name(self) -> str:
        """The last component of `name`."""
        return PurePosixPath(self.name).name

    @property
    def stated_start(self) -> datetime | None:
        """The start from the explicit time, the name or the metadata. It is naive unless they give a time zone."""
        return infer_stated_start(self.explicit_start, self.name, self.creation_time, hints=self.filename_hints)

    @property
    def possible_starts(self) -> list[datetime]:
        """Both interpretations of a name whose order of day and month is unresolved. Otherwise an empty list."""
        candidates = parse_filename_times(self.name, self.filename_hints)
        return candidates if len(candidates) > 1 and self.stated_start is None else []

    def compute_start_offset_s(self, other: "DatedVideo") -> float | None:
        """Compute the time between two stated starts.

        Args:
            other: Another video.

        Returns:
            The seconds by which `other` starts later, or None if a start is unknown or only one has a time zone.
        """
        start, other_start = self.stated_start, other.stated_start
        if start is None or other_start is None or (start.tzinfo is None) != (other_start.tzinfo is None):
            return None
        return (other_start - start).total_seconds()


class Video(DatedVideo):
    """One file of a source, or the whole of a live source. Its intervals are relative to its own start."""

    fingerprint: str = ""
    """As `VideoFile.fingerprint`."""
    prefix_digests: dict[int, str] = {}
    """As `VideoFile.sampled_prefix_digests`."""
    is_fully_hashed: bool = False
    """As `VideoFile.is_fully_hashed`."""
    stat_hashes: list[str] = []
    """The `VideoFile.stat_hash` of every file that was found to have this content."""
    byte_count: int = 0
    header_duration_s: float | None = None
    """The duration in the file's header."""
    demuxed_duration_s: float = 0.0
    """The demuxed duration of the video or audio, by the file's own timestamps."""
    last_frame_number: int = 0
    duration_s: float = 0.0
    corrupt_frame_count: int = 0
    mismatched_frame_count: int = 0
    """The number of frames skipped because they had another aspect ratio and showed a different view."""
    gaps: list[Interval] = []
    deleted_intervals: list[Interval] = []
    """Intervals that the user has deleted. They stay deleted if the file is processed again."""
    needs_reprocessing: bool = False
    """Whether the file is due for reprocessing. Until then, its formerly deleted intervals are among its `gaps`."""
    is_complete: bool = False
    replaced_source_id: str | None = None
    """The ID of a source with earlier observations of this video, which stays in use until this one is complete."""

    @property
    def retained_intervals(self) -> list[Interval]:
        """The intervals that are neither gaps nor deleted, on the source's clock."""
        return shift_intervals(
            subtract_intervals([(0, self.duration_s)], self.gaps + self.deleted_intervals), self.start_s
        )

    @property
    def is_truncated_or_corrupt(self) -> bool:
        """Whether the file has corrupt frames, or is clearly shorter than its header states."""
        actual_s = self.demuxed_duration_s or self.duration_s
        is_truncated = (
            self.is_complete
            and (self.header_duration_s or 0)
            > _HEADER_DURATION_TOLERANCE_FACTOR * actual_s + _HEADER_DURATION_TOLERANCE_S
        )
        return bool(self.corrupt_frame_count) or is_truncated


class Clip(DatedVideo):
    """A summary of contiguous videos, dated by the first, so that a report need not read every `Video` record."""

    retained_intervals: list[Interval]
    """The videos' retained intervals, on the source's clock."""
    file_count: int
    corrupt_file_names: list[str]
    """The names of the files that are truncated or corrupt."""
    mismatched_file_names: list[str] = []
    """The names of the files with `mismatched_frame_count`."""

    @property
    def title(self) -> str:
        """A name for the clip in messages."""
        return self.file_name + (f" and the {self.file_count - 1} after it" if self.file_count > 1 else "")


class Source(BaseModel):
    """The record of one uninterrupted tracking run."""

    id: str
    id_namespace: int
    """The namespace of its track IDs. The hourly sources of one live run share a namespace."""
    created_ns: int
    """When the source was created, by the computer's clock. It gives the order of arrival."""
    version: str
    """The version of pigbridge that created it."""
    size: tuple[int, int]
    """The frame's width and height, to which all pixel coordinates refer."""
    pixel_scale: tuple[float, float] = (1.0, 1.0)
    """The x and y factors that make the file's pixels square."""
    inference_config: InferenceConfig
    preceding_video_s: float = 0.0
    """The duration of the contiguous video directly before this source."""
    is_live: bool = False
    first_timestamp_s: float = 0.0
    """The timestamp of a live camera's first frame, whether or not its clock was set."""
    has_clock_error: bool = False
    """Whether a live camera's clock jumped forward for the duration of this source, and then returned."""
    last_tracklet_id: int = 0
    last_pig_id: int = 0
    """The highest track ID and pig ID that a live run has allocated, so that none is reused."""
    chunk_sizes: dict[int, int] = {}
    """The size in bytes with which each chunk was recorded, by index. Compaction and trimming do not change it."""
    revision: int = 0
    """The number of times that a chunk was written or that chunks were trimmed."""
    trimmed_revision: int = 0
    """The revision of the last `trim_chunks`. Older files may contain deleted frames."""
    snapshot_indexes: list[int] = []
    """The indexes of the chunks that contain a snapshot."""
    clips: list[Clip] = []
    lost_chunks: set[int] = Field(default_factory=set, exclude=True)
    """The indexes of the chunks found to be missing, corrupt or of the wrong size. This field is not stored."""

    @property
    def lost_intervals(self) -> list[Interval]:
        """The intervals of `lost_chunks`, on the source's clock."""
        return merge_intervals((index * CHUNK_S, (index + 1) * CHUNK_S) for index in self.lost_chunks)

    def find_chunk_indexes(self, from_s: float, to_s: float) -> list[int]:
        """Return the indexes of the intact chunks that overlap an interval on the source's clock."""
        return sorted((self.chunk_sizes.keys() & _get_chunk_range(from_s, to_s)) - self.lost_chunks)

    def trim_chunks(self, videos: list[Video]) -> None:
        """Exclude the observations that no video retains. Once this is saved, compaction deletes them.

        Args:
            videos: The source's remaining videos.
        """
        retained = merge_retained_intervals(videos)
        indexes = {index for interval in retained for index in _get_chunk_range(*interval)}
        self.chunk_sizes = {index: size for index, size in self.chunk_sizes.items() if index in indexes}
        self.snapshot_indexes = [index for index in self.snapshot_indexes if index in indexes]
        self.lost_chunks &= indexes
        self.revision = self.trimmed_revision = self.revision + 1


def _get_chunk_range(from_s: float, to_s: float) -> range:
    return range(int(round(from_s, 3) // CHUNK_S), -int(-round(to_s, 3) // CHUNK_S))


def merge_retained_intervals(videos: list[Video]) -> list[Interval]:
    """Return the union of the videos' retained intervals."""
    return merge_intervals(interval for video in videos for interval in video.retained_intervals)


def group_into_clips(videos: list[Video]) -> list[Clip]:
    """Group consecutive videos whose stated starts agree with their positions on the source's clock.

    Returns:
        The clips. They omit videos with no retained interval, and those that are yet to replace earlier observations.
    """
    clips: list[Clip] = []
    for video in videos:
        if video.replaced_source_id or not video.retained_intervals:
            continue
        stated_offset_s = clips[-1].compute_start_offset_s(video) if clips else None
        if (
            stated_offset_s is None
            or abs(stated_offset_s - (video.start_s - clips[-1].start_s)) >= START_TIME_RESOLUTION_S
        ):
            clips.append(
                Clip(
                    **video.model_dump(include=set(DatedVideo.model_fields)),
                    retained_intervals=[],
                    file_count=0,
                    corrupt_file_names=[],
                )
            )
        clip = clips[-1]
        clip.retained_intervals, clip.file_count = (
            merge_intervals(clip.retained_intervals + video.retained_intervals),
            clip.file_count + 1,
        )
        if video.is_truncated_or_corrupt:
            clip.corrupt_file_names.append(video.file_name)
        if video.mismatched_frame_count:
            clip.mismatched_file_names.append(video.file_name)
    return clips
