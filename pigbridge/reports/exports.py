"""Exports tracks, masks and weights in the formats of other tools."""

import json
import logging
import tempfile
import zipfile
from pathlib import Path
from typing import IO

import pandas as pd

from pigbridge.derive.pipeline import DerivedResults
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError
from pigbridge.file_io import open_atomic
from pigbridge.reports.coco import ImageDestination, write_coco
from pigbridge.reports.csv_writer import encode_large_csv_header, encode_large_csv_rows
from pigbridge.reports.frame_export import FRAME_COLUMNS, iter_frame_tables
from pigbridge.reports.icar import build_weight_events
from pigbridge.reports.track_reader import (
    BOX_COLUMNS,
    TrackReader,
    UsedVideo,
    iter_interpolated_boxes,
    list_used_videos,
)

logger = logging.getLogger(__name__)

EXPORT_FORMATS = ("mot", "csv", "coco", "icar", "entries")
_ARCHIVE_ANNOTATION_PATHS = {"mot": "gt/gt.txt", "coco": "annotations/instances_default.json"}
_ARCHIVE_IMAGE_DIRECTORY = "images/default"
"""These paths inside a ZIP archive are the ones that CVAT expects."""
_MIN_MOT_CONFIDENCE = 0.01
"""In a MOT file, a confidence of 0 marks a box to be ignored."""
_MOT_PIG_CLASS = 1
_MOT_FULL_VISIBILITY = 1
_MOT_UNUSED_FIELD = -1


def write_export(
    derived: DerivedResults, export_format: str, path: Path, video: str | None, *, images: bool
) -> list[Diagnostic]:
    """Write an export file atomically.

    Args:
        derived: The pen's results.
        export_format: One of `EXPORT_FORMATS`, other than "entries", which needs no results.
        path: The file to write. For "mot" and "coco", the suffix ".zip" selects an archive that CVAT imports.
        video: The name of the only video to export. None exports all, and the frame numbers of "mot" and "coco" then
            continue from one video to the next.
        images: Whether "coco" also writes the annotated frames.

    Returns:
        Diagnostics on what the export omits.

    Raises:
        InputError: If `export_format` is unknown, or the results use no video named `video`.
    """
    if export_format not in EXPORT_FORMATS:
        raise InputError(f"Unknown export format {export_format!r}. Use one of: {', '.join(EXPORT_FORMATS)}.")
    videos = list_used_videos(derived)
    if video:
        videos = [used_video for used_video in videos if used_video.video.file_name == Path(video).name]
        if not videos:
            raise InputError(f"{derived.store.output_directory} holds no video named {Path(video).name}.")
    logger.debug("Exporting %d videos as %s to %s", len(videos), export_format, path)
    with open_atomic(path) as temporary_path:
        if path.suffix.lower() == ".zip" and export_format in _ARCHIVE_ANNOTATION_PATHS:
            missing_videos = _write_archive(derived, videos, export_format, temporary_path, images=images)
        else:
            directory = path.with_name(f"{path.stem}-images")
            destination = ImageDestination(directory, f"{directory.name}/") if images else None
            missing_videos = _write_file(derived, videos, export_format, temporary_path, destination)
    diagnostics = []
    if missing_videos:
        diagnostics.append(
            create_diagnostic(
                DiagnosticCode.EXPORT_IMAGES_MISSING, file_name=missing_videos[0], other_count=len(missing_videos) - 1
            )
        )
    if derived.archived_days and export_format != "icar" and not video:
        diagnostics.append(
            create_diagnostic(DiagnosticCode.EXPORT_OMITS_ARCHIVED_DAYS, last_day=max(derived.archived_days))
        )
    return diagnostics


def _write_file(
    derived: DerivedResults,
    videos: list[UsedVideo],
    export_format: str,
    path: Path,
    image_destination: ImageDestination | None,
) -> list[str]:
    """Write a plain export file, and return the names of the videos whose images are missing."""
    with path.open("wb") as file:
        if export_format == "coco":
            return write_coco(derived, videos, file, image_destination)
        if export_format == "icar":
            file.write(json.dumps(build_weight_events(derived), indent=1).encode())
        elif export_format == "csv":
            _write_frame_csv(derived, videos, file)
        else:
            _write_mot(derived, videos, file)
    return []


def _write_archive(
    derived: DerivedResults, videos: list[UsedVideo], export_format: str, path: Path, *, images: bool
) -> list[str]:
    """Write a ZIP archive, and return the names of the videos whose images are missing."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".packing-") as staging_directory:
        annotation_path = Path(staging_directory, _ARCHIVE_ANNOTATION_PATHS[export_format])
        annotation_path.parent.mkdir()
        destination = ImageDestination(Path(staging_directory, _ARCHIVE_IMAGE_DIRECTORY), "") if images else None
        missing_videos = _write_file(derived, videos, export_format, annotation_path, destination)
        if export_format == "mot":
            annotation_path.with_name("labels.txt").write_text("pig")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for member in sorted(Path(staging_directory).rglob("*")):
                archive.write(member, member.relative_to(staging_directory))
    return missing_videos


def _write_mot(derived: DerivedResults, videos: list[UsedVideo], file: IO[bytes]) -> None:
    frame_offset, reader = 0, TrackReader(derived)
    for used_video in videos:
        for boxes in iter_interpolated_boxes(reader, used_video):
            left, top, right, bottom = (boxes[BOX_COLUMNS].to_numpy() / (used_video.source.pixel_scale * 2)).T
            columns = [boxes["frame"] + frame_offset, boxes["pig_id"], left, top, right - left, bottom - top]
            columns += [
                boxes["confidence"].clip(lower=_MIN_MOT_CONFIDENCE),
                _MOT_PIG_CLASS,
                _MOT_FULL_VISIBILITY,
                _MOT_UNUSED_FIELD,
            ]
            table = pd.DataFrame(dict(enumerate(columns)))
            file.write(table.to_csv(header=False, index=False, float_format="%.2f", lineterminator="\n").encode())
        frame_offset += used_video.video.last_frame_number


def _write_frame_csv(derived: DerivedResults, videos: list[UsedVideo], file: IO[bytes]) -> None:
    decimal_comma = derived.settings.decimal_comma
    zone_names = [name for pose in derived.settings.pen.all_positions for name in pose.zones_px]
    video_names = [used_video.video.file_name for used_video in videos]
    file.write(encode_large_csv_header(FRAME_COLUMNS, decimal_comma, zone_names + video_names))
    for table in iter_frame_tables(derived, videos):
        file.write(encode_large_csv_rows(table, decimal_comma))
