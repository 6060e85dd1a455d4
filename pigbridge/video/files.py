"""Video files: discovery, validation, and content fingerprints that survive renaming."""

import glob
import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import av

from pigbridge.errors import InputError, VideoError
from pigbridge.video.decoder import Decoder, is_raw_stream
from pigbridge.video.filename_parser import (
    FilenameHints,
    compute_sort_key,
    get_path_tail,
    is_numbered_series,
    parse_filename_times,
)
from pigbridge.video.frame import Size, encode_jpeg, validate_frame_size
from pigbridge.video.start_time import infer_stated_start

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".dav", ".flv", ".asf", ".wmv", ".3gp", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
_NON_VIDEO_FORMATS = ("tty", "image2", "_pipe", "concat", "hls", "dash", "bin", "xbin", "idf", "adf")
"""FFmpeg opens text files, images and playlists as if they were video."""
_FINGERPRINT_BYTES = 1 << 19


@dataclass(frozen=True)
class VideoFile:
    """The result of `probe_video`."""

    path: Path
    stat_hash: str
    """See `compute_stat_hash`."""
    byte_count: int
    fingerprint: str
    """Hash of the first packets, so it survives renaming. That of a very short file changes as the file grows."""
    prefix_digests: bytes
    """Four bytes for the first complete packet, four for the first two, and so on to the end of the fingerprint."""
    is_fully_hashed: bool
    """Whether the fingerprint covers the entire file."""
    size: Size
    """Display size: upright, with square pixels."""
    pixel_scale: tuple[float, float]
    """See `Decoder.pixel_scale`."""
    header_duration_s: float | None
    """A truncated file is shorter than this."""
    creation_time: str | None
    first_frame_jpeg: bytes
    has_frame_rate: bool = True
    """False for an elementary stream that does not declare one."""
    hints: FilenameHints = field(default_factory=FilenameHints)

    @property
    def filename_times(self) -> list[datetime]:
        """Candidate start times in the path; see `parse_filename_times`."""
        return parse_filename_times(to_store_name(self.path), self.hints)

    @property
    def stated_start(self) -> datetime | None:
        """Start time from the path, else from the metadata. It may be naive."""
        return infer_stated_start(None, to_store_name(self.path), self.creation_time, hints=self.hints)

    @property
    def sampled_prefix_digests(self) -> dict[int, str]:
        """Prefix digests by packet count, at powers of two. They identify a grown or truncated copy."""
        total_count = len(self.prefix_digests) // 4
        return {
            count: self._get_prefix_digest(count)
            for count in range(1, total_count + 1)
            if count.bit_count() == 1 or (self.is_fully_hashed and count == total_count)
        }

    def matches_prefix(self, digests: dict[int, str]) -> bool:
        """Check whether this file starts with the same packets as another.

        Args:
            digests: The other file's `sampled_prefix_digests`.

        Returns:
            True if at least one prefix length is common to both, and all common ones match.
        """
        common_counts = [count for count in digests if 4 * count <= len(self.prefix_digests)]
        return bool(common_counts) and all(self._get_prefix_digest(count) == digests[count] for count in common_counts)

    def _get_prefix_digest(self, packet_count: int) -> str:
        return self.prefix_digests[4 * (packet_count - 1) : 4 * packet_count].hex()

    @property
    def coded_size(self) -> Size:
        """Size before scaling to square pixels. MOT files use these coordinates."""
        return round(self.size[0] / self.pixel_scale[0]), round(self.size[1] / self.pixel_scale[1])


def find_videos(inputs: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Expand directories and glob patterns into video paths.

    Each expansion is in natural sort order. Explicit files keep their order unless they differ only in their numbers,
    because a shell sorts 10.avi before 2.avi.

    Args:
        inputs: Files, directories (searched recursively) or patterns such as `ch01_*.mp4`.

    Returns:
        The paths, without duplicates. An input that matches nothing is returned unchanged.

    Raises:
        VideoError: If a directory contains no video files.
    """
    video_paths: list[Path] = []
    for path in map(Path, inputs):
        if path.is_dir():
            matches = [
                entry
                for entry in path.rglob("*")
                if entry.suffix.lower() in VIDEO_SUFFIXES and _is_recording(entry, path)
            ]
            if not matches:
                raise VideoError(f"The directory {path} contains no video files.")
        else:
            matches = [path] if path.exists() else [Path(name) for name in glob.glob(str(path))] or [path]  # noqa: PTH207
        video_paths += _sort_paths(matches)
    if is_numbered_series(path.as_posix() for path in video_paths):
        video_paths = _sort_paths(video_paths)
    return list(dict.fromkeys(video_paths))


def to_store_name(path: Path) -> str:
    """Convert a path to the name under which the store records it.

    Args:
        path: Relative or absolute. It need not exist.

    Returns:
        The absolute POSIX path, with "?" for characters that UTF-8 cannot encode.
    """
    return path.absolute().as_posix().encode(errors="replace").decode()


def compute_stat_hash(name: str, byte_count: int, modified_ns: int) -> str:
    """Compute a key that identifies a file without opening it.

    Args:
        name: POSIX path, of which only `get_path_tail` is hashed.
        byte_count: File size.
        modified_ns: Modification time.

    Returns:
        16 hexadecimal digits.
    """
    return hashlib.sha256(f"{get_path_tail(name)} {byte_count} {modified_ns}".encode()).hexdigest()[:16]


def read_stat_hash(path: Path) -> str:
    """Apply `compute_stat_hash` to a file on disk.

    Args:
        path: An existing file.

    Returns:
        16 hexadecimal digits.
    """
    stat = path.stat()
    return compute_stat_hash(to_store_name(path), stat.st_size, stat.st_mtime_ns)


def open_video(path: Path) -> av.container.InputContainer:
    """Open a local video file, with FFmpeg's network protocols disabled.

    Args:
        path: The file.

    Returns:
        A container with at least one video stream. The caller must close it.

    Raises:
        VideoError: If the file is missing, empty, unreadable or not a video.
    """
    if not path.is_file():
        raise VideoError(f"{path} does not exist.")
    if not path.stat().st_size:
        raise VideoError(f"{path} is empty.")
    try:
        options = {"protocol_whitelist": "file"}
        container = av.open(str(path.absolute()), "r", container_options=options)
    except PermissionError as error:
        raise VideoError(f"{path} cannot be read: permission denied.") from error
    except av.FFmpegError as error:
        raise VideoError(f"{path} is not a video, or was cut off before its index was written.") from error
    streams = container.streams.video
    if container.format.name.endswith(_NON_VIDEO_FORMATS) or not streams or streams[0].codec_context is None:
        container.close()
        raise VideoError(f"{path} is not a video.")
    return container


def probe_video(path: Path) -> VideoFile:
    """Read a video's metadata, fingerprint and first frame.

    Args:
        path: The file.

    Returns:
        Its description, with default `hints`.

    Raises:
        VideoError: If the file cannot be opened, has an unsupported frame size or has no decodable frame.
    """
    with open_video(path) as container:
        stream = container.streams.video[0]
        has_frame_rate = not is_raw_stream(container.format) or bool(stream.codec_context.framerate)
        decoder = Decoder(container)
        try:
            if stream.codec_context.width:
                validate_frame_size((stream.codec_context.width, stream.codec_context.height))
            first_frame = next(decoder.iter_frames(), None)
        except InputError as error:
            raise VideoError(f"{path}: {error}") from error
        if first_frame is None:
            raise VideoError(f"{path} contains no frame that can be decoded.")
        header_duration_s = container.duration / av.time_base if container.duration else None
        creation_time = _read_creation_time(container)
        jpeg = encode_jpeg(first_frame.get_scaled_image(min(1, 480 / max(first_frame.size))), 80)
    return VideoFile(
        path,
        read_stat_hash(path),
        path.stat().st_size,
        *_hash_packets(path),
        first_frame.size,
        decoder.pixel_scale,
        header_duration_s,
        creation_time and creation_time.encode(errors="replace").decode(),
        jpeg,
        has_frame_rate,
    )


def count_frames(path: Path) -> int:
    """Count a video's frames without decoding them.

    Args:
        path: The file.

    Returns:
        The count in the header, or the number of video packets if the header has none.

    Raises:
        VideoError: If the file cannot be opened.
    """
    with open_video(path) as container:
        return container.streams.video[0].frames or sum(bool(packet.size) for packet in container.demux(video=0))


def _sort_paths(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: compute_sort_key(path.as_posix()))


def _read_creation_time(container: av.container.InputContainer) -> str | None:
    # An AVI may have its time in the `date` tag, which more often contains only a day or a year.
    date_tag = container.metadata.get("date", "") if container.format.name == "avi" else ""
    creation_tag = container.metadata.get("creation_time") or container.streams.video[0].metadata.get("creation_time")
    return creation_tag or (date_tag if ":" in date_tag else None)


def _hash_packets(path: Path) -> tuple[str, bytes, bool]:
    """Return the `fingerprint`, `prefix_digests` and `is_fully_hashed` fields of a `VideoFile`."""
    hasher, remaining_bytes, prefix_digests = hashlib.sha256(), _FINGERPRINT_BYTES, bytearray()
    with open_video(path) as container:
        try:
            for packet_index, packet in enumerate(container.demux(video=0)):
                if packet.size and packet_index:  # only a packet with a successor is known to be complete
                    prefix_digests += hasher.digest()[:4]
                hasher.update(bytes(packet))
                remaining_bytes -= packet.size
                if remaining_bytes <= 0:
                    break
        except (av.FFmpegError, IndexError):
            pass  # the packets before the corruption identify the file
    return hasher.hexdigest()[:16], bytes(prefix_digests), remaining_bytes > 0


def _is_recording(path: Path, directory: Path) -> bool:
    """Check that a path is a file, is not hidden, and was not written by `--render`."""
    is_hidden = any(part.startswith(".") for part in path.relative_to(directory).parts)
    return path.is_file() and not is_hidden and not path.stem.endswith(".rendered")
