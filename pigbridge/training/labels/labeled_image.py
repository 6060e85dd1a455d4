"""Decoded images with boxes and instance maps, and their conversion from COCO annotations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from pigbridge.array_utils import Array, Boxes, Image

IGNORE_ID = 255
"""Instance map value of an ignore region, which may contain an unlabelled pig."""


@dataclass(frozen=True)
class LabeledImage:
    """A decoded image with its instance labels.

    Attributes:
        image: BGR pixels, shape (H, W, 3).
        boxes: xyxy boxes in pixels, shape (N, 4).
        instance_map: uint8 array of shape (H, W). 0 is background, `i + 1` is the mask of box `i` (if it has one),
            and `IGNORE_ID` is an ignore region.
        class_ids: The class of each box. May be empty if there is only one class.
    """

    image: Image
    boxes: Boxes
    instance_map: Array
    class_ids: Sequence[int] = ()

    def get_class_id(self, index: int) -> int:
        """Return the class ID of box `index`."""
        return self.class_ids[index] if self.class_ids else 0


def build_instance_map(
    shape: tuple[int, ...], masks: Iterable[Array | None], ignore_mask: Array | bool = False
) -> Array:
    """Combine binary masks into an instance map.

    Args:
        shape: The image shape. Only height and width are used.
        masks: A boolean mask for each instance, or None for one without a mask. Later masks overwrite earlier ones.
        ignore_mask: Background pixels to mark as `IGNORE_ID`.

    Returns:
        A uint8 array of shape (H, W), in which mask `i` has the value `i + 1`.
    """
    instance_map = np.where(np.broadcast_to(ignore_mask, shape[:2]), IGNORE_ID, 0).astype(np.uint8)
    for instance_id, mask in enumerate(masks, start=1):
        if mask is not None:
            instance_map[mask] = instance_id
    return instance_map


def build_labeled_image(
    image: Image, annotations: list[dict[str, Any]], *, is_fully_labeled: bool = True
) -> LabeledImage:
    """Rasterise an image's COCO annotations.

    Args:
        image: The BGR image.
        annotations: Its annotations. Crowd annotations become ignore regions.
        is_fully_labeled: If False, everything outside the boxes is an ignore region too.

    Returns:
        The labelled image, without class IDs.
    """
    objects = [annotation for annotation in annotations if not annotation.get("iscrowd")]
    ignore_mask = np.full(image.shape[:2], not is_fully_labeled)
    for crowd in (annotation for annotation in annotations if annotation.get("iscrowd")):
        x, y, w, h = np.array(crowd.get("bbox", (0, 0, 0, 0)), int).clip(0)
        if crowd.get("segmentation"):
            ignore_mask |= decode_mask(crowd["segmentation"], image.shape)
        else:
            ignore_mask[y : y + h, x : x + w] = True
    masks = [
        decode_mask(annotation["segmentation"], image.shape) if annotation.get("segmentation") else None
        for annotation in objects
    ]
    boxes = np.array([annotation["bbox"] for annotation in objects], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    for left, top, right, bottom in boxes.clip(0).astype(int):
        ignore_mask[top:bottom, left:right] &= is_fully_labeled
    return LabeledImage(image, boxes, build_instance_map(image.shape, masks, ignore_mask))


def group_annotations_by_image(coco: dict[str, Any]) -> dict[int, list[dict[str, Any]]]:
    """Return the annotations of a COCO dict by image ID, with an empty list for an image that has none."""
    annotations_by_image: dict[int, list[dict[str, Any]]] = {image["id"]: [] for image in coco["images"]}
    for annotation in coco["annotations"]:
        annotations_by_image[annotation["image_id"]].append(annotation)
    return annotations_by_image


def read_image(path: Path, *, ignore_exif: bool = False) -> Image:
    """Read an image as BGR, applying its EXIF orientation unless `ignore_exif` is set."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION if ignore_exif else cv2.IMREAD_COLOR
    return cv2.imdecode(np.fromfile(path, np.uint8), flags)


def encode_mask(mask: Array) -> dict[str, Any]:
    """Encode a binary mask as JSON-serialisable COCO RLE."""
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def decode_mask(segmentation: Any, shape: tuple[int, ...]) -> Array:
    """Decode COCO polygons or RLE to a boolean mask, for an image whose shape starts with (height, width)."""
    if isinstance(segmentation, list):
        segmentation = coco_mask.merge(coco_mask.frPyObjects(segmentation, *shape[:2]))
    elif isinstance(segmentation["counts"], list):
        segmentation = coco_mask.frPyObjects(segmentation, *shape[:2])
    return coco_mask.decode(segmentation).astype(bool)
