"""Finds the MOT file that belongs to each video."""

import logging
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from pigbridge.errors import InputError

logger = logging.getLogger(__name__)

_MOT_SUFFIXES = (".txt", ".csv")
_NAME_INFIXES = ("", ".gt", "_gt", "-gt", ".det", ".mot", ".tracks", "_tracks")
"""Text that is allowed between the video's name and the suffix."""
_SEQUENCE_FILE_PARTS = ("gt", "gt.txt")
"""MOTChallenge and CVAT store a video's tracks in NAME/gt/gt.txt."""


def find_mot_files(tracks_path: Path, video_paths: list[Path], *, is_required: bool = True) -> dict[Path, Path]:
    """Match MOT files to videos.

    Args:
        tracks_path: One video's MOT file, or a directory in which the files are named after their videos.
        video_paths: The videos.
        is_required: If false, a video without a file in the directory is omitted.

    Returns:
        The MOT file of each video.

    Raises:
        InputError: If a video has no file or several, or a file matches several videos.
    """
    if not tracks_path.is_dir():
        if len(video_paths) > 1 and tracks_path.exists():
            raise InputError(
                f"--tracks {tracks_path} belongs to one video, but {len(video_paths)} were given. Give a directory "
                "with NAME.txt for each of them."
            )
        return dict.fromkeys(video_paths, tracks_path)
    files_by_name: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(tracks_path.rglob("*")):
        if path.suffix.lower() in _MOT_SUFFIXES and path.is_file():
            files_by_name[_get_sequence_path(path).name.casefold()].append(path)
    videos_by_file: dict[Path, Path] = {}
    for video_path in video_paths:
        mot_path = _select_mot_file(video_path, files_by_name, tracks_path)
        if mot_path is None:
            if is_required:
                raise InputError(
                    f"{tracks_path} contains no tracks for {video_path}. Name its MOT file {video_path.stem}.txt."
                )
            continue
        logger.debug("Selected %s as the tracks of %s", mot_path, video_path)
        if videos_by_file.setdefault(mot_path, video_path) != video_path:
            raise InputError(
                f"{mot_path} could belong to {videos_by_file[mot_path]} or to {video_path}. Give each video its own "
                "MOT file, under the video's full name or in a directory named like the video's."
            )
    return {video_path: mot_path for mot_path, video_path in videos_by_file.items()}


def _select_mot_file(video_path: Path, files_by_name: dict[str, list[Path]], tracks_path: Path) -> Path | None:
    """Select, from the files named after the video, the one whose parent directories best match the video's."""
    names = (f"{name}{infix}".casefold() for name in {video_path.stem, video_path.name} for infix in _NAME_INFIXES)
    candidates = sorted(mot_path for name in names for mot_path in files_by_name.get(name, []))
    if not candidates:
        return None
    max_depth = max(_count_matching_parents(video_path, mot_path) for mot_path in candidates)
    best = [mot_path for mot_path in candidates if _count_matching_parents(video_path, mot_path) == max_depth]
    if len(best) > 1:
        raise InputError(
            f"The tracks for {video_path} could be {best[0]} or {best[1]}. Keep only one of them in {tracks_path}."
        )
    return best[0]


def _get_sequence_path(mot_path: Path) -> Path:
    """Return the absolute path without its suffix, or without its trailing gt/gt.txt."""
    return (
        mot_path.absolute().parents[1]
        if mot_path.parts[-2:] == _SEQUENCE_FILE_PARTS
        else mot_path.absolute().with_suffix("")
    )


def _count_matching_parents(video_path: Path, mot_path: Path) -> int:
    pairs = zip(video_path.absolute().parent.parts[::-1], _get_sequence_path(mot_path).parent.parts[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
