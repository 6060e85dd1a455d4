"""Conversion of labelling tools' shapes to COCO's `bbox` and `segmentation`.

Coordinates are continuous: pixel `i` spans `i` to `i + 1`.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as coco_mask

from pigbridge.array_utils import Array, Points
from pigbridge.training.labels.labeled_image import decode_mask, encode_mask
from pigbridge.video.frame import Size

Annotation = dict[str, Any]
MIN_POLYGON_POINTS = 3
_ELLIPSE_POINT_COUNT = 72


def convert_box(corners: ArrayLike, rotation_deg: float = 0) -> Annotation:
    """Convert an xyxy box. A rotated box yields its axis-aligned bounding box, and no mask."""
    left, top, right, bottom = np.array(corners, float).ravel().tolist()
    if not rotation_deg:
        return {"bbox": [left, top, right - left, bottom - top]}
    return compute_bounding_box(
        _rotate_points(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]), rotation_deg)
    )


def compute_bounding_box(points: Points) -> Annotation:
    """Return an annotation with the axis-aligned `bbox` of `points`."""
    return {"bbox": [*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist()]}


def convert_polygon(coordinates: ArrayLike) -> Annotation:
    """Convert a polygon given as x, y pairs. Raise `ValueError` if it has too few points."""
    points = np.array(coordinates, float).reshape(-1, 2)
    if len(points) < MIN_POLYGON_POINTS:
        raise ValueError(f"a polygon has {len(points)} points, but at least {MIN_POLYGON_POINTS} are required")
    return compute_bounding_box(points) | {"segmentation": [points.ravel().tolist()]}


def convert_ellipse(center: Points, radii: Points, rotation_deg: float) -> Annotation:
    """Convert an ellipse by approximating it with a polygon."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINT_COUNT, endpoint=False)
    return convert_polygon(
        _rotate_points(center + radii * np.column_stack([np.cos(angles), np.sin(angles)]), rotation_deg)
    )


def convert_mask(mask: Array) -> Annotation:
    """Convert a binary mask to RLE, with its box and area."""
    segmentation = encode_mask(mask)
    return {"bbox": coco_mask.toBbox(segmentation).tolist(), "segmentation": segmentation, "area": int(mask.sum())}


def convert_segmentation(segmentation: Any) -> Annotation:
    """Return an annotation with the given COCO polygons or RLE, and their tight box."""
    if isinstance(segmentation, list):
        return compute_bounding_box(np.concatenate(segmentation).reshape(-1, 2)) | {"segmentation": segmentation}
    return convert_mask(decode_mask(segmentation, segmentation["size"]))


def rescale_annotation(annotation: Annotation, pixel_scale: tuple[float, float], frame_size: Size) -> Annotation:
    """Map an annotation from a video's coded pixels to the square pixels of its decoded frames."""
    if pixel_scale == (1, 1):
        return annotation
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        mask = decode_mask(segmentation, segmentation["size"]).astype(np.uint8)
        return annotation | convert_mask(cv2.resize(mask, frame_size, interpolation=cv2.INTER_NEAREST_EXACT))
    return annotation | {
        "bbox": np.multiply(annotation["bbox"], pixel_scale * 2).tolist(),
        "segmentation": [(np.reshape(polygon, (-1, 2)) * pixel_scale).ravel().tolist() for polygon in segmentation],
        "area": None,
    }


def _rotate_points(points: Points, angle_deg: float) -> Points:
    """Rotate clockwise on screen about the centroid, which is CVAT's convention."""
    cos, sin, centroid = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg)), points.mean(axis=0)
    return ((points - centroid) @ np.array([[cos, sin], [-sin, cos]]) + centroid).round(2)
