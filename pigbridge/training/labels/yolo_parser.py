"""Parser for YOLO label files. Each line has a class ID, then a box or a polygon in normalised coordinates."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.file_io import read_text
from pigbridge.training.labels import shapes
from pigbridge.training.labels.datasets import DatasetItem
from pigbridge.training.labels.shapes import Annotation
from pigbridge.video.frame import Size

_BOX_VALUE_COUNT = 4
_MAX_NORMALIZED_COORDINATE = 1.5
_NO_TRACK_ID = -1
_KEYPOINT_VISIBILITIES = (0, 1, 2)
_CORNER_TOLERANCE_PX = 0.5


@dataclass(frozen=True)
class _LabelLine:
    location: str
    """File name and line number, for error messages."""
    item: DatasetItem
    tokens: list[str]


def parse_label_files(
    files: list[tuple[Path, DatasetItem]], class_names: dict[int, str], *, has_keypoints: bool = False
) -> list[str]:
    """Parse label files, and append the annotations to their items in place.

    All files are parsed together, because only the complete set shows whether a trailing integer is a track ID and
    whether four-point polygons are oriented boxes.

    Args:
        files: Each label file with the item of its image.
        class_names: The name of each class ID. If empty, the IDs serve as names.
        has_keypoints: Whether the values after each box are known to be keypoints.

    Returns:
        An error message for each invalid line.
    """
    lines = [line for file, item in files for line in _read_lines(file, item)]
    last_tokens = [line.tokens[-1] for line in lines]
    has_track_ids = all(map(str.isdecimal, last_tokens)) or any(
        token.isdecimal() and int(token) > 1 for token in last_tokens
    )
    errors, annotations = [], []
    for line in lines:
        try:
            values = _parse_values(line.tokens)
            ends_with_id = has_track_ids and line.tokens[-1].isdecimal()
            shape = _parse_shape(values[1:], line.item.size, ends_with_id, has_keypoints)
            annotations.append(shape | {"category": _get_class_name(values[0], class_names)})
            line.item.annotations.append(annotations[-1])
        except ValueError as error:
            errors.append(f"{line.location}: {error}")
    if _are_oriented_boxes(annotations):
        for annotation in annotations:
            del annotation["segmentation"]
    return errors


def _read_lines(file: Path, item: DatasetItem) -> list[_LabelLine]:
    lines = []
    for line_number, line in enumerate(read_text(file).splitlines(), start=1):
        tokens = re.findall(r'[^\s;"]+', line.partition("#")[0].replace(", ", " "))
        if len(tokens) == 1:
            tokens = tokens[0].split(",")
        if tokens := [token.replace(",", ".") for token in tokens if token]:
            lines.append(_LabelLine(f"{file.name}, line {line_number}", item, tokens))
    return lines


def _parse_values(tokens: list[str]) -> Array:
    try:
        values = np.array(tokens, float)
    except ValueError:
        raise ValueError("expected only numbers: a class ID, then a box or a polygon.") from None
    if len(values) <= _BOX_VALUE_COUNT or not np.isfinite(values).all():
        raise ValueError("expected a class ID and at least four finite coordinates.")
    return values


def _get_class_name(class_id: float, class_names: dict[int, str]) -> str:
    if class_id % 1 or class_id < 0:
        raise ValueError(f"the class ID must be a non-negative integer, not {class_id:g}.")
    if class_names and class_id not in class_names:
        raise ValueError(f"class {class_id:g} has no name. Names are defined for {', '.join(map(str, class_names))}.")
    return class_names.get(int(class_id), str(int(class_id)))


def _parse_shape(values: Array, size: Size, ends_with_id: bool, has_keypoints: bool) -> Annotation:
    """Parse the coordinates, which may be followed by keypoints, a confidence and a track ID, in that order."""
    if has_keypoints or _are_keypoints(values[_BOX_VALUE_COUNT:]):
        values = values[:_BOX_VALUE_COUNT]
    if len(values) > _BOX_VALUE_COUNT and (ends_with_id or (values[-1] > 1 and values[-1] % 1 == 0)):
        values = values[:-1]
    confidence = 1.0
    if len(values) % 2:
        values, confidence = values[:-1], values[-1]
    if values.max() > _MAX_NORMALIZED_COORDINATE:
        raise ValueError("the coordinates are in pixels, but fractions of the image size are expected.")
    if not (0 <= confidence <= 1 or confidence == _NO_TRACK_ID):
        raise ValueError(f"the trailing value {confidence:g} is neither a confidence nor a track ID.")
    points = values.reshape(-1, 2) * size
    if len(values) > _BOX_VALUE_COUNT:
        return shapes.convert_polygon(points)
    center, extent = points
    return shapes.convert_box([center - extent / 2, center + extent / 2])


def _are_keypoints(values: Array) -> bool:
    """Detect (x, y, visibility) triples by a visibility of 2, which cannot be a normalised coordinate."""
    visibilities = values[2::3]
    return len(values) % 3 == 0 and bool(
        np.isin(visibilities, _KEYPOINT_VISIBILITIES).all() and (visibilities == 2).any()
    )


def _are_oriented_boxes(annotations: list[Annotation]) -> bool:
    """Detect oriented boxes, which are written as four-point polygons but must not be used as masks."""
    polygons = [np.reshape(annotation.get("segmentation", []), (-1, 2)) for annotation in annotations]
    if not all(map(_is_rectangle, polygons)):
        return False
    return any(np.abs(corners[1] - corners[0]).min() > _CORNER_TOLERANCE_PX for corners in polygons)


def _is_rectangle(corners: Points) -> bool:
    """Return whether there are four corners, all equidistant from their centroid."""
    if len(corners) != 4:
        return False
    return bool(np.ptp(np.linalg.norm(corners - corners.mean(axis=0), axis=1)) < _CORNER_TOLERANCE_PX)
