"""Reader for COCO instance annotations, including the variants that CVAT and Label Studio export."""

import json
from pathlib import Path
from typing import Any

from pigbridge.errors import InputError
from pigbridge.file_io import read_text
from pigbridge.training.labels import shapes
from pigbridge.training.labels.labeled_image import group_annotations_by_image
from pigbridge.training.labels.records import LabelRecord, parse_image_size, wrap_parse_errors
from pigbridge.training.labels.shapes import Annotation
from pigbridge.video.frame import Size

_FILE_PATTERNS = ("[!.]*.json", "annotations/instances_*.json", "annotations/[!.]*.json", "*/_annotations.coco.json")
_CROWD_ATTRIBUTES = ("is_crowd", "iscrowd", "crowd")


def find_coco_files(directory: Path) -> list[Path]:
    """Return the COCO files in `directory`, skipping other JSON such as Label Studio's notes.json."""
    for pattern in _FILE_PATTERNS:
        files = [file for file in sorted(directory.glob(pattern)) if '"annotations"' in read_text(file)]
        if files:
            return files
    return []


def read_coco(path: Path) -> list[LabelRecord]:
    """Read a COCO instances file.

    Args:
        path: The JSON file.

    Returns:
        One record for each listed image, in file order.

    Raises:
        InputError: If the file is malformed, or if every annotation is an ignore region.
    """
    with wrap_parse_errors(path, "COCO"):
        coco = json.loads(read_text(path))
        if isinstance(coco, list):
            raise InputError(f"{path} is a JSON list, such as Label Studio's own JSON. Export the labels as COCO.")
        category_names = {category["id"]: str(category["name"]).strip() for category in coco["categories"]}
        _validate_references(path, coco, category_names)
        annotations_by_image = group_annotations_by_image(coco)
        is_label_studio = "Label Studio" in str(coco.get("info"))
        records = []
        for image in coco["images"]:
            image_annotations = [
                _normalize_annotation(raw, image) | {"category": category_names[raw["category_id"]]}
                for raw in annotations_by_image[image["id"]]
            ]
            size, exif = _get_labeled_size(image, image_annotations), image.get("exif")
            if is_label_studio:  # it annotates the EXIF-rotated image, but may record the unrotated size
                exif = "applied"
            records.append(
                LabelRecord(
                    image["file_name"].strip(), image_annotations, size, path.stem.removeprefix("instances_"), exif=exif
                )
            )
    annotations = [annotation for record in records for annotation in record.annotations]
    if annotations and all(annotation["iscrowd"] for annotation in annotations):
        raise InputError(
            f'Every annotation in {path} is an ignore region. Set "iscrowd" and "ignore" to 0 for each pig.'
        )
    return records


def _validate_references(path: Path, coco: dict[str, Any], category_names: dict[int, str]) -> None:
    image_ids = {image["id"] for image in coco["images"]}
    if len(image_ids) < len(coco["images"]):
        raise InputError(f'{path} has duplicate image IDs. Give each entry of "images" a unique "id".')
    for annotation in coco["annotations"]:
        if annotation["image_id"] not in image_ids:
            raise InputError(f'{path} has annotations for image {annotation["image_id"]!r}, which is not in "images".')
        if annotation["category_id"] not in category_names:
            raise InputError(
                f'{path} has annotations of category {annotation["category_id"]!r}, which is not in "categories".'
            )


def _get_labeled_size(image: dict[str, Any], annotations: list[Annotation]) -> Size | None:
    """Prefer an RLE mask's size to the image entry's, which converters may fill with one size for all images."""
    for annotation in annotations:
        if isinstance(annotation["segmentation"], dict):
            return parse_image_size(*annotation["segmentation"]["size"][::-1])
    return parse_image_size(image.get("width"), image.get("height"))


def _normalize_annotation(raw: Annotation, image: dict[str, Any]) -> Annotation:
    attributes = dict(raw.get("attributes") or {})
    rotation_deg = float(attributes.pop("rotation", 0) or 0)  # applied here, so it must not be exported again
    segmentation, is_cvat_mask = _normalize_segmentation(raw.get("segmentation")), _is_cvat_mask(raw, image)
    is_crowd = (int(raw.get("iscrowd") or 0) and not is_cvat_mask) or int(raw.get("ignore") or 0)
    annotation = raw | {"segmentation": segmentation, "iscrowd": int(bool(is_crowd))}
    if "attributes" in raw:
        annotation["attributes"] = attributes
    if segmentation and (rotation_deg or is_cvat_mask or not raw.get("bbox")):
        return annotation | shapes.convert_segmentation(segmentation)
    left, top, width, height = map(float, raw["bbox"])
    if rotation_deg:
        return annotation | shapes.convert_box([left, top, left + width, top + height], rotation_deg) | {"area": None}
    return annotation | {"bbox": [left, top, width, height]}


def _normalize_segmentation(raw: Any) -> Any:
    """Reject input that would crash pycocotools, and drop degenerate polygons, which it would parse as boxes."""
    if isinstance(raw, dict):
        (height, width), counts = map(int, raw["size"]), raw["counts"]
        if not isinstance(counts, str):
            counts = list(map(int, counts))
            if sum(counts) != height * width or min(counts) < 0:
                raise ValueError(f"a mask's run lengths are negative or do not sum to its size, {width}x{height}")
        return {"size": [height, width], "counts": counts}
    polygons = [raw] if raw and not isinstance(raw[0], list) else raw or []
    if any(len(polygon) % 2 for polygon in polygons):
        raise ValueError("a polygon has an odd number of coordinates")
    return [list(map(float, polygon)) for polygon in polygons if len(polygon) >= 2 * shapes.MIN_POLYGON_POINTS]


def _is_cvat_mask(raw: Annotation, image: dict[str, Any]) -> bool:
    """Detect a single-object mask from CVAT, whose exporter (datumaro) sets `iscrowd` on every RLE mask."""
    is_datumaro = "attributes" in raw or (image.get("flickr_url"), str(image.get("date_captured"))) == ("", "0")
    attributes = raw.get("attributes") or {}
    has_crowd_attribute = any(str(attributes.get(name)).lower() in ("true", "1") for name in _CROWD_ATTRIBUTES)
    is_rle = isinstance(raw.get("segmentation"), dict)
    return bool(raw.get("iscrowd")) and is_rle and is_datumaro and not has_crowd_attribute
