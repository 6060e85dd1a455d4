"""Exports the stored masks, and their video frames, in COCO format."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.errors import VideoError
from pigbridge.file_io import write_atomic
from pigbridge.reports.track_reader import BOX_COLUMNS, TrackReader, TrackWindow, UsedVideo
from pigbridge.store.chunk import EMPTY_POLYGON_INDEX
from pigbridge.store.mask_polygons import load_mask_polygons
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video, probe_video
from pigbridge.video.frame import encode_jpeg

logger = logging.getLogger(__name__)

_HEADER = {"info": {"description": "Model-labelled by pigbridge"}, "categories": [{"id": 1, "name": "pig"}]}
_JPEG_QUALITY = 92
JsonObject = dict[str, Any]


class ImageDestination(NamedTuple):
    """Where the exported frames are written."""

    directory: Path
    prefix: str
    """Prepended to each `file_name` in the COCO file."""


def write_coco(
    derived: DerivedResults, videos: list[UsedVideo], file: BinaryIO, image_destination: ImageDestination | None
) -> list[str]:
    """Stream a COCO file, and write the annotated frames as JPEG files.

    Args:
        derived: The pen's results.
        videos: The videos to export. Image IDs are frame numbers that continue from one video to the next.
        file: Receives the JSON.
        image_destination: None writes no images.

    Returns:
        The names of the videos whose images could not be written, because they are no longer at their stored path.
    """
    images: list[JsonObject] = []
    frame_offset, annotation_id, reader, missing_videos = 0, 0, TrackReader(derived), []
    prefix = image_destination.prefix if image_destination else ""
    file.write(json.dumps(_HEADER).removesuffix("}").encode() + b', "annotations": [')
    for used_video in videos:
        width, height = np.rint(np.divide(used_video.source.size, used_video.source.pixel_scale)).astype(int).tolist()
        video_images = []
        for window in reader.iter_windows(used_video):
            for frame_number, annotations in _iter_annotated_frames(derived, used_video, window):
                image_id = frame_offset + frame_number
                video_images.append(
                    {
                        "id": image_id,
                        "file_name": f"{prefix}{image_id:06}.jpg",
                        "width": width,
                        "height": height,
                        "video": used_video.video.file_name,
                        "frame": frame_number,
                    }
                )
                for annotation in annotations:
                    annotation_id += 1
                    entry = {"id": annotation_id, "image_id": image_id, "category_id": 1, "iscrowd": 0} | annotation
                    file.write((b", " if annotation_id > 1 else b"") + json.dumps(entry).encode())
        if (
            image_destination
            and video_images
            and not _write_images(
                used_video,
                derived.settings.find_video_file(used_video.video.name),
                video_images,
                image_destination.directory,
            )
        ):
            logger.debug("Skipped images of %s: the video file is unavailable", used_video.video.file_name)
            missing_videos.append(used_video.video.file_name)
        images, frame_offset = images + video_images, frame_offset + used_video.video.last_frame_number
    file.write(b'], "images": ' + json.dumps(images).encode() + b"}")
    return missing_videos


def _iter_annotated_frames(
    derived: DerivedResults, used_video: UsedVideo, window: TrackWindow
) -> Iterator[tuple[int, list[JsonObject]]]:
    """Yield the number and annotations of each frame with stored masks. A stationary pig keeps its last mask."""
    observations, pixel_scale = window.observations, used_video.source.pixel_scale
    if not len(observations.frames):
        return
    masks_by_frame: dict[int, dict[int, list[Points]]] = {}
    if not used_video.source.inference_config.has_all_masks:
        for contour in observations.contours:
            masks_by_frame.setdefault(int(contour["frame"]), {})[int(contour["tracklet_id"])] = [contour["points"]]
    for frame_index, tracklet_id, polygons in _iter_mask_polygons(load_mask_polygons(derived.store, observations)):
        masks_by_frame.setdefault(frame_index, {})[tracklet_id] = polygons

    boxes_by_frame = window.build_box_table().groupby("index")
    latest_masks: dict[int, list[Points]] = {}
    for frame_index in (
        range(-1, len(observations.frames))
        if used_video.source.inference_config.has_all_masks
        else sorted(masks_by_frame)
    ):
        latest_masks |= masks_by_frame.get(frame_index, {})
        if frame_index in boxes_by_frame.groups:
            boxes = boxes_by_frame.get_group(frame_index)
            xyxy = (boxes[BOX_COLUMNS].to_numpy() / (pixel_scale * 2)).round(2)
            rows = zip(boxes["tracklet_id"], boxes["pig_id"], boxes["confidence"], xyxy.tolist(), strict=True)
            yield (
                int(observations.frames["frame_number"][frame_index]),
                [
                    _build_annotation(
                        pig_id, confidence, box, [polygon / pixel_scale for polygon in latest_masks[tracklet_id]]
                    )
                    for tracklet_id, pig_id, confidence, box in rows
                    if latest_masks.get(tracklet_id)
                ],
            )


def _iter_mask_polygons(vertices: Array) -> Iterator[tuple[int, int, list[Points]]]:
    """Yield the frame index, tracklet ID and polygons of each mask in a table of polygon vertices."""
    for mask in np.split(vertices, np.flatnonzero(np.diff(vertices["frame"]) | np.diff(vertices["tracklet_id"])) + 1):
        if len(mask):
            polygons = np.split(mask["point"], np.flatnonzero(np.diff(mask["polygon_index"])) + 1)
            yield (
                int(mask["frame"][0]),
                int(mask["tracklet_id"][0]),
                [] if mask["polygon_index"][0] == EMPTY_POLYGON_INDEX else polygons,
            )


def _build_annotation(pig_id: int, confidence: float, box: list[float], polygons: list[Points]) -> JsonObject:
    left, top, right, bottom = box
    return {
        "track_id": int(pig_id),
        "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
        "segmentation": [polygon.round(1).ravel().tolist() for polygon in polygons],
        "area": round(sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons), 1),
        "score": round(confidence, 2),
    }


def _write_images(used_video: UsedVideo, path: Path, images: list[JsonObject], directory: Path) -> bool:
    """Write the frames of `images` from the video at `path`, and return whether all of them were written."""
    pending_images = {image["frame"]: image for image in images}
    try:
        if used_video.source.is_live or probe_video(path).fingerprint != used_video.video.fingerprint:
            return False
    except VideoError:
        return False
    with open_video(path) as container:
        for frame in Decoder(container).iter_frames():
            if image := pending_images.pop(frame.number, None):
                pixels = frame.get_image((image["width"], image["height"]))
                write_atomic(directory / Path(image["file_name"]).name, encode_jpeg(pixels, _JPEG_QUALITY))
            if not pending_images:
                break
    return not pending_images
