"""Writers for datasets in COCO and YOLO format, and for preview images."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml
from scipy.spatial.distance import cdist

from pigbridge.array_utils import Image, Points
from pigbridge.file_io import write_atomic
from pigbridge.reports.annotators import draw_pigs
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import LabeledImage, decode_mask
from pigbridge.video.frame import encode_jpeg

_MAX_PREVIEWS = 200


def write_coco(dataset: Dataset, path: Path, description: str) -> None:
    """Write a COCO file with masks as polygons, which CVAT imports for editing. Images are not copied.

    Args:
        dataset: The labels to write.
        path: The JSON file to write.
        description: Text for the file's "info" section.
    """
    items = [
        replace(item, annotations=[a | {"segmentation": _extract_polygons(a, item)} for a in item.annotations])
        for item in dataset.items
    ]
    _write_coco_file(replace(dataset, items=items), path, description)


def write_coco_with_images(dataset: Dataset, path: Path, description: str) -> None:
    """Write a COCO file with exact masks to `path`, and the images to its directory."""
    for item in dataset.items:
        write_atomic(path.parent / item.name, _get_image_bytes(item))
    _write_coco_file(dataset, path, description)


def write_coco_directory(dataset: Dataset, directory: Path, description: str) -> None:
    """Write images and exact masks in the COCO layout that CVAT and datumaro import.

    Args:
        dataset: The images and labels to write.
        directory: The output directory. It also gets a `labels.json` for tools that take a single file.
        description: Text for the "info" section of both JSON files.
    """
    items = [replace(item, name=f"images/default/{item.name}") for item in dataset.items]
    write_coco_with_images(replace(dataset, items=items), directory / "labels.json", description)
    _write_coco_file(dataset, directory / "annotations/instances_default.json", description)


def write_labeled_images(labeled_images: Iterable[LabeledImage], path: Path, description: str) -> None:
    """Write in-memory images as sequentially numbered JPEG files next to the COCO file `path`."""
    items = [
        DatasetItem.from_labeled_image(labeled_image, f"{image_id:06}.jpg")
        for image_id, labeled_image in enumerate(labeled_images, start=1)
    ]
    write_coco_with_images(Dataset(items), path, description)


def write_yolo(dataset: Dataset, directory: Path, description: str) -> Path:
    """Write images and polygon labels in Ultralytics' segmentation layout.

    Args:
        dataset: The images and labels to write. Crowd regions and objects without a mask are omitted.
        directory: The output directory.
        description: Text for a comment at the top of `data.yaml`.

    Returns:
        The path of `data.yaml`. It is written last, so its presence marks a complete dataset.
    """
    categories, used_stems = dataset.categories, set()
    for item in dataset.items:
        image_path = _sanitize_relative_path(item.name)
        while image_path.with_suffix("") in used_stems:  # a.jpg and a.png would map to the same label file
            image_path = image_path.with_stem(f"{image_path.stem}_")
        used_stems.add(image_path.with_suffix(""))
        lines = [
            f"{categories.index(item.annotations[index]['category'])} "
            + " ".join(f"{value:.5f}" for value in (contour / item.size).clip(0, 1).ravel().tolist())
            for index, contour in _build_contours(item).items()
        ]
        write_atomic(directory / "labels/train" / image_path.with_suffix(".txt"), "\n".join(lines).encode())
        write_atomic(directory / "images/train" / image_path, _get_image_bytes(item))
    config = {"train": "images/train", "val": "images/train", "names": dict(enumerate(categories))}
    write_atomic(directory / "data.yaml", f"# {description}\n{yaml.safe_dump(config)}".encode())
    return directory / "data.yaml"


def write_previews(dataset: Dataset, directory: Path) -> None:
    """Write preview images of the first 200 items, numbered in dataset order.

    Args:
        dataset: The labels to draw.
        directory: The output directory. Earlier previews in it are deleted.
    """
    for stale_preview in directory.glob("[0-9][0-9][0-9]_*.preview.jpg"):
        stale_preview.unlink()
    for rank, item in enumerate(dataset.items[:_MAX_PREVIEWS], start=1):
        write_atomic(directory / f"{rank:03}_{Path(item.name).stem}.preview.jpg", encode_jpeg(render_preview(item), 85))


def render_preview(item: DatasetItem) -> Image:
    """Return the item's image with the contour and confidence of each mask drawn on it."""
    contours = _build_contours(item)
    return draw_pigs(
        item.load_image(), contours, {index: f"{item.annotations[index].get('score', 1):.2f}" for index in contours}
    )


def _build_contours(item: DatasetItem) -> dict[int, Points]:
    """Return one closed contour per mask, by annotation index. Separate polygons are joined by zero-width bridges."""
    contours: dict[int, Points] = {}
    for index, annotation in enumerate(item.annotations):
        if annotation.get("iscrowd"):
            continue
        for polygon in _extract_polygons(annotation, item):
            points = np.reshape(polygon, (-1, 2))
            if index in contours:
                contour = contours[index]
                i, j = divmod(int(cdist(contour, points).argmin()), len(points))  # the closest pair of vertices
                points = np.vstack([contour[: i + 1], points[j:], points[: j + 1], contour[i:]])
            contours[index] = points
    return contours


def _extract_polygons(annotation: dict[str, Any], item: DatasetItem) -> list[list[float]]:
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, list):
        return segmentation
    # pycocotools returns column-major masks, so the transpose is contiguous and needs no copy.
    transposed_mask = decode_mask(segmentation, item.size[::-1]).view(np.uint8).T
    top, left, height, width = cv2.boundingRect(transposed_mask)
    crop = np.pad(transposed_mask[left : left + width, top : top + height].T, ((0, 1), (0, 1)))
    # Dilating by one pixel to the right and down moves the contour from pixel centres to pixel corners.
    dilated = cv2.dilate(np.ascontiguousarray(crop), np.ones((2, 2), np.uint8))
    contours = cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))[0]
    polygons = (cv2.approxPolyDP(contour, 0.7, True) for contour in contours)
    return [polygon.ravel().tolist() for polygon in polygons if len(polygon) >= 3]


def _write_coco_file(dataset: Dataset, path: Path, description: str) -> None:
    coco = {"info": {"description": description}, "licenses": []} | dataset.to_coco()
    write_atomic(path, json.dumps(coco).encode())


def _sanitize_relative_path(name: str) -> Path:
    """Remove the anchor and ".." components, so that the path cannot escape the output directory."""
    path = Path(name)
    return Path(*(part for part in path.parts if part not in (path.anchor, "..")))


def _get_image_bytes(item: DatasetItem) -> bytes:
    """Return the encoded image without an EXIF orientation tag, since tools handle that tag inconsistently."""
    if item.exif:
        return cv2.imencode(Path(item.name).suffix, item.load_image())[1].tobytes()
    return item.source.read_bytes() if isinstance(item.source, Path) else item.source
