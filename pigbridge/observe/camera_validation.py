"""Prevents files from different cameras from being merged into one pen."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from pigbridge.array_utils import Image
from pigbridge.errors import CorruptFileError, InputError
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID
from pigbridge.store.repository import Store
from pigbridge.store.source import Source
from pigbridge.video.aspect_ratio import has_same_aspect_ratio, is_same_view
from pigbridge.video.filename_parser import build_camera_glob, parse_camera_ids
from pigbridge.video.files import VideoFile, to_store_name
from pigbridge.video.frame import decode_jpeg
from pigbridge.video.image_quality import is_clear
from pigbridge.video.view_matching import (
    ViewChange,
    ViewDescriptor,
    compare_view_descriptors,
    compare_views,
    compute_view_descriptor,
)

logger = logging.getLogger(__name__)

_REFERENCE_COUNT = 6


def validate_single_camera(videos: list[VideoFile], sources: list[Source], store: Store) -> None:
    """Check that new files come from the same camera as each other and as the stored video.

    Pens in one barn look alike, so file names and recording times are checked as well as images.

    Args:
        videos: The files that are not in the store yet.
        sources: The store's sources.
        store: Provides their snapshots.

    Raises:
        InputError: If a file appears to come from a different camera.
    """
    if videos:
        sources = sorted((source for source in sources if source.clips), key=lambda source: source.created_ns)
        _check_camera_ids(videos, sources)
        _check_time_overlaps(videos)
        snapshots = list(_iter_reference_snapshots(sources, store))
        logger.debug("Comparing %d new files with %d stored snapshots", len(videos), len(snapshots))
        _check_aspect_ratios(videos, snapshots)
        _check_views(videos, snapshots)


def _check_camera_ids(videos: list[VideoFile], sources: list[Source]) -> None:
    first_by_scheme: dict[str, tuple[str, str]] = {}
    for source in sources:
        for scheme, camera_id in parse_camera_ids(source.clips[0].name).items():
            first_by_scheme.setdefault(scheme, (camera_id, source.clips[0].file_name))
    for video in videos:
        for scheme, camera_id in parse_camera_ids(to_store_name(video.path)).items():
            expected_id, reference_name = first_by_scheme.setdefault(scheme, (camera_id, video.path.name))
            if camera_id != expected_id:
                _raise_camera_mismatch(video, reference_name, f" ({camera_id} and {expected_id})")


def _check_time_overlaps(videos: list[VideoFile]) -> None:
    """Reject files that overlap in time but show different views."""
    dated_videos = [(times[0].timestamp(), video) for video in videos if len(times := video.filename_times) == 1]
    for (first_s, first), (second_s, second) in pairwise(sorted(dated_videos, key=lambda pair: pair[0])):
        if second_s - first_s < (first.header_duration_s or 0) / 2:
            change = compare_views(decode_jpeg(first.first_frame_jpeg), decode_jpeg(second.first_frame_jpeg))
            if change in (ViewChange.MOVED, ViewChange.UNRELATED):
                _raise_camera_mismatch(second, first.path.name)


def _iter_reference_snapshots(sources: list[Source], store: Store) -> Iterator[tuple[str, Image]]:
    """Yield the file name and clear snapshot of a few evenly spaced sources."""
    for source in sources[:: -max(len(sources) // _REFERENCE_COUNT, 1)][::-1]:
        with suppress(CorruptFileError):
            chunks = [
                store.load_chunk(source, index)
                for index in source.snapshot_indexes[:1]
                if index not in source.lost_chunks
            ]
            images = [
                decode_jpeg(stored.jpeg)
                for chunk in chunks
                for stored in chunk.images
                if stored.tracklet_id == SNAPSHOT_TRACK_ID
            ]
            yield from ((source.clips[0].file_name, image) for image in images if is_clear(image))


def _check_aspect_ratios(videos: list[VideoFile], snapshots: list[tuple[str, Image]]) -> None:
    """Reject a new aspect ratio unless it shows the same view, because all of a pen's video is scaled to one size."""
    references = list(snapshots)
    for video in videos:
        if any(has_same_aspect_ratio(video.size, reference.shape[1::-1]) for _, reference in references):
            continue
        image = decode_jpeg(video.first_frame_jpeg)
        if not is_clear(image):
            continue
        if references and not any(is_same_view(reference, image) for _, reference in references):
            width, height = video.size
            detail = f": the {width}x{height} video has a different aspect ratio and shows a different view"
            _raise_camera_mismatch(video, references[-1][0], detail)
        references.append((video.path.name, image))


def _check_views(pending: list[VideoFile], snapshots: list[tuple[str, Image]]) -> None:
    """Reject a file that matches no reference. Accepted files become references, so dusk links night to day."""
    references = [(name, compute_view_descriptor(image)) for name, image in snapshots]
    while pending:
        unmatched = []
        for video in pending:
            image = decode_jpeg(video.first_frame_jpeg)
            descriptor = compute_view_descriptor(image)
            if _is_unrelated(descriptor, [reference for _, reference in reversed(references)]):
                unmatched.append(video)
            elif is_clear(image):
                references = [
                    *references[:_REFERENCE_COUNT],
                    *references[_REFERENCE_COUNT:][-_REFERENCE_COUNT:],
                    (video.path.name, descriptor),
                ]
        if len(unmatched) == len(pending):
            _raise_camera_mismatch(unmatched[0], references[0][0])
        pending = unmatched


def _is_unrelated(descriptor: ViewDescriptor, references: list[ViewDescriptor]) -> bool:
    """Check that a view matches no reference, and is UNRELATED to at least one."""
    is_unrelated = False
    for reference in references:
        change = compare_view_descriptors(reference, descriptor)
        if change in (ViewChange.SAME, ViewChange.MOVED):
            return False
        is_unrelated |= change is ViewChange.UNRELATED
    return is_unrelated


def _raise_camera_mismatch(video: VideoFile, reference_name: str, detail: str = "") -> NoReturn:
    raise InputError(
        f"{video.path.name} and {reference_name} look like different cameras{detail}. Give each camera its own output "
        f'directory and a file pattern, such as "{build_camera_glob(video.path.as_posix())}". If it is one camera, add '
        "--same-camera."
    )
