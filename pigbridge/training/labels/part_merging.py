"""Merging of labelled parts, such as a head and a trunk, into single objects."""

from dataclasses import replace
from typing import Any

import numpy as np
import supervision as sv

from pigbridge.errors import InputError
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import decode_mask, encode_mask

ID_KEYS = ("group_id", "object_id", "track_id")
"""Keys of an annotation, or of its attributes, that identify the object to which a part belongs."""


def merge_parts_by_id(dataset: Dataset, category: str) -> Dataset:
    """Merge the parts in each image that have the same ID.

    Args:
        dataset: Annotations of parts. A part without any of `ID_KEYS` remains a separate object.
        category: The category to give every resulting annotation.

    Returns:
        A dataset with one annotation for each object. It has a mask only if all of its parts have one.

    Raises:
        InputError: If no annotation has an ID.
    """
    require_part_ids(dataset)
    items = []
    for item in dataset.items:
        parts_by_object: dict[object, list[dict[str, Any]]] = {}
        for index, part in enumerate(item.objects):
            parts_by_object.setdefault(_get_object_id(part) or index, []).append(part)
        crowds = [annotation | {"category": category} for annotation in item.annotations if annotation.get("iscrowd")]
        objects = [_merge_parts(parts, item, category) for parts in parts_by_object.values()]
        items.append(replace(item, annotations=objects + crowds))
    return replace(dataset, items=items)


def require_part_ids(dataset: Dataset) -> None:
    """Check that parts can be merged.

    Args:
        dataset: Annotations of parts.

    Raises:
        InputError: If no annotation has any of `ID_KEYS`.
    """
    if not any(_get_object_id(part) for item in dataset.items for part in item.objects):
        raise InputError(
            f"No annotation states which object it is part of. Group the parts in CVAT, or set one of {ID_KEYS}."
        )


def _get_object_id(part: dict[str, Any]) -> str | None:
    fields = part.get("attributes", {}) | part
    return next((f"{key} {fields[key]}" for key in ID_KEYS if fields.get(key) not in (None, "")), None)


def _merge_parts(parts: list[dict[str, Any]], item: DatasetItem, category: str) -> dict[str, Any]:
    corners = sv.xywh_to_xyxy(np.array([part["bbox"] for part in parts], float)).reshape(-1, 2)
    merged = {key: parts[0][key] for key in ID_KEYS if key in parts[0]}
    merged |= {"category": category, "bbox": [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).tolist()]}
    merged["attributes"] = {key: value for part in parts for key, value in part.get("attributes", {}).items()}
    if all(part.get("segmentation") for part in parts):
        mask = np.any([decode_mask(part["segmentation"], item.size[::-1]) for part in parts], axis=0)
        merged |= {"segmentation": encode_mask(mask), "area": int(mask.sum())}
    if scores := [part["score"] for part in parts if "score" in part]:
        merged["score"] = min(scores)
    return merged
