"""Extraction of labelled frames from a video."""

import logging
import re
from pathlib import Path

from pigbridge.errors import InputError
from pigbridge.training.labels import shapes
from pigbridge.training.labels.datasets import DatasetItem
from pigbridge.training.labels.records import LabelRecord
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import VIDEO_SUFFIXES, count_frames, open_video, probe_video
from pigbridge.video.frame import encode_jpeg

logger = logging.getLogger(__name__)

_MIN_FRAME_INTERVAL_S = 1.0
_MAX_FRAMES = 3000
_JPEG_QUALITY = 92
_CVAT_FRAME_PATTERN = re.compile(r"frame_(\d+)")


def get_frame_number(record: LabelRecord) -> int | None:
    """Return the record's 1-based frame number, or None if it does not describe a video frame."""
    match = _CVAT_FRAME_PATTERN.fullmatch(Path(record.name).stem)  # CVAT's names are 0-based in every export format
    return int(match[1]) + 1 if match else record.frame_number


def find_sibling_video(label_path: Path) -> Path | None:
    """Return the video in the label file's directory that has the same stem (without ".gt"), if any."""
    stem = label_path.stem.removesuffix(".gt")
    siblings = sorted(label_path.parent.iterdir())
    return next((path for path in siblings if path.stem == stem and path.suffix.lower() in VIDEO_SUFFIXES), None)


def extract_labeled_frames(video_path: Path, label_path: Path, records: list[LabelRecord]) -> list[DatasetItem]:
    """Decode about one labelled frame per second, or fewer from a long video.

    Args:
        video_path: The labelled video.
        label_path: The label file, for error messages.
        records: Per-frame labels, in the video's coded pixels.

    Returns:
        JPEG-encoded frames, with their annotations rescaled to square pixels.

    Raises:
        InputError: If a record is not a frame, or its size or frame number does not match the video.
    """
    video, records_by_frame = probe_video(video_path), {}
    for record in records:
        frame_number = get_frame_number(record)
        if frame_number is None:
            raise InputError(
                f"{label_path} labels the image {record.name}, not a frame of {video_path}. "
                "Pass the image directory as --images."
            )
        if record.size not in (None, video.coded_size):
            raise InputError(
                f"{label_path} does not match {video_path}: "
                f"it was labelled at size {record.size}, but the video's size is {video.coded_size}."
            )
        records_by_frame[frame_number] = record
    last_frame_number, frame_count = max(records_by_frame, default=0), count_frames(video_path)
    if last_frame_number > frame_count:
        raise InputError(
            f"{label_path} does not match {video_path}: "
            f"it labels frame {last_frame_number}, but the video has {frame_count} frames."
        )
    items, next_time_s = [], 0.0
    with open_video(video_path) as container:
        for frame in Decoder(container).iter_frames():
            if frame.number > last_frame_number:
                break
            labels = records_by_frame.get(frame.number)
            if labels and labels.annotations and frame.time_s >= next_time_s:
                next_time_s = frame.time_s + max(_MIN_FRAME_INTERVAL_S, (video.header_duration_s or 0) / _MAX_FRAMES)
                name, jpeg = f"{Path(labels.name).stem}.jpg", encode_jpeg(frame.get_image(), _JPEG_QUALITY)
                annotations = [
                    shapes.rescale_annotation(annotation, video.pixel_scale, frame.size)
                    for annotation in labels.annotations
                ]
                items.append(DatasetItem(name, jpeg, frame.size, annotations))
    logger.debug("Sampled %d of %d labelled frames from %s", len(items), len(records), video_path)
    return items
