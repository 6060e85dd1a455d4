"""Reader for the XML formats "CVAT for images" and "CVAT for video"."""

from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.errors import InputError
from pigbridge.training.labels import shapes
from pigbridge.training.labels.labeled_image import decode_mask
from pigbridge.training.labels.records import LabelRecord, parse_image_size
from pigbridge.training.labels.shapes import Annotation
from pigbridge.video.frame import Size

_REGION_TAGS = ("box", "polygon", "ellipse", "mask")
_NO_GROUP = "0"
LabeledShape = tuple[Element, Element]
"""A shape element, and the element that carries its label and group: the shape itself, or its track."""


def read_cvat(path: Path, root: Element) -> list[LabelRecord]:
    """Return one record for each image or video frame of the CVAT document `root`, which was read from `path`."""
    if root.find("track") is not None:
        return _read_tracks(path, root)
    records = []
    for image in root.findall("image"):
        name, size = image.attrib["name"], parse_image_size(image.get("width"), image.get("height"))
        annotations = _build_annotations(f"{path}, {name}", [(shape, shape) for shape in image], size)
        records.append(LabelRecord(name, annotations, size, image.get("subset", path.stem)))
    return records


def _read_tracks(path: Path, root: Element) -> list[LabelRecord]:
    # CVAT exports every frame of a track. In a file with keyframes only, a frame between two keyframes of a track
    # lacks that pig's label, so it is skipped.
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(f"{path} contains tracks of several videos. Export one task at a time.")
    size = parse_image_size(root.findtext(".//original_size/width"), root.findtext(".//original_size/height"))
    shapes_by_frame: dict[int, list[LabeledShape]] = defaultdict(list)
    gaps = []
    for track in tracks:
        keyframes = sorted(((int(shape.attrib["frame"]), shape) for shape in track), key=lambda keyframe: keyframe[0])
        for frame_index, shape in keyframes:
            shapes_by_frame[frame_index].append((shape, track))
        gaps += [
            (start, stop)
            for (start, shape), (stop, _) in pairwise(keyframes)
            if _is_visible(shape) and stop > start + 1
        ]
    frame_indices = np.array(sorted(shapes_by_frame))
    is_complete = np.ones(len(frame_indices), bool)
    for start, stop in gaps:
        is_complete[np.searchsorted(frame_indices, start, "right") : np.searchsorted(frame_indices, stop)] = False
    records = []
    for frame_index in frame_indices[is_complete].tolist():
        if annotations := _build_annotations(f"{path}, frame {frame_index}", shapes_by_frame[frame_index], size):
            records.append(
                LabelRecord(f"frame_{frame_index:06}", annotations, size, tracks[0].get("subset", path.stem))
            )
    return records


def _is_visible(shape: Element) -> bool:
    return shape.get("outside") != "1"


def _build_annotations(location: str, labeled_shapes: list[LabeledShape], size: Size | None) -> list[Annotation]:
    """Convert one image's shapes. Those of equal label and group form one object, as in CVAT's COCO export."""
    labeled_shapes = [(shape, parent) for shape, parent in labeled_shapes if _is_visible(shape)]
    parts_by_object: dict[object, list[Annotation]] = defaultdict(list)
    for index, (shape, parent) in enumerate(labeled_shapes):
        if shape.tag in _REGION_TAGS:
            label, group_id = parent.attrib["label"], parent.get("group_id", _NO_GROUP)
            annotation = _convert_shape(shape, size) | {"category": label}
            if group_id == _NO_GROUP:
                parts_by_object[index].append(annotation)
            else:
                parts_by_object[label, group_id].append(annotation | {"group_id": group_id})
    annotations = [_merge_group(parts) for parts in parts_by_object.values()]
    for shape, parent in labeled_shapes:
        if shape.tag in ("polyline", "cuboid") and any(a["category"] == parent.get("label") for a in annotations):
            raise InputError(
                f"{location}: a {parent.get('label')} is a {shape.tag}, which is not supported. "
                "Draw it as a box, polygon or mask."
            )
    return annotations


def _convert_shape(shape: Element, size: Size | None) -> Annotation:
    def read_floats(*keys: str) -> Array:
        return np.array([shape.attrib[key] for key in keys], float)

    rotation_deg = float(shape.get("rotation") or shape.findtext("attribute[@name='rotation']") or 0)
    if shape.tag == "box":
        return shapes.convert_box(read_floats("xtl", "ytl", "xbr", "ybr"), rotation_deg)
    if shape.tag == "ellipse":
        return shapes.convert_ellipse(read_floats("cx", "cy"), read_floats("rx", "ry"), rotation_deg)
    if shape.tag == "polygon":
        return shapes.convert_polygon(shape.attrib["points"].replace(";", ",").split(","))
    left, top, width, height = read_floats("left", "top", "width", "height").astype(int).tolist()
    run_lengths = np.array(shape.attrib["rle"].split(","), int)
    if run_lengths.sum() != width * height:
        raise ValueError(f"a mask's run lengths do not sum to its size, {width}x{height}")
    rows, columns = np.nonzero(np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(height, width))
    mask = np.zeros((size or (left + width, top + height))[::-1], bool)
    rows, columns = rows + top, columns + left
    in_bounds = (rows >= 0) & (rows < mask.shape[0]) & (columns >= 0) & (columns < mask.shape[1])
    mask[rows[in_bounds], columns[in_bounds]] = True
    return shapes.convert_mask(mask)


def _merge_group(parts: list[Annotation]) -> Annotation:
    if len(parts) == 1:
        return parts[0]
    corners = np.array([part["bbox"] for part in parts]).reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 2)
    merged = {key: parts[0][key] for key in ("category", "group_id")}
    segmentations = [part["segmentation"] for part in parts if "segmentation" in part]
    if rle_masks := [segmentation for segmentation in segmentations if isinstance(segmentation, dict)]:
        merged |= shapes.convert_mask(
            np.any([decode_mask(segmentation, rle_masks[0]["size"]) for segmentation in segmentations], axis=0)
        )
    else:
        merged["segmentation"] = [polygon for polygons in segmentations for polygon in polygons]
    return merged | shapes.compute_bounding_box(corners)
