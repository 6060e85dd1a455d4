"""Labelled datasets. Annotations of every input format are held as COCO dicts, and images are loaded lazily."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import supervision as sv

from pigbridge.array_utils import Boxes, Image
from pigbridge.errors import InputError
from pigbridge.training.labels.labeled_image import (
    IGNORE_ID,
    LabeledImage,
    build_labeled_image,
    encode_mask,
    read_image,
)
from pigbridge.video.frame import decode_jpeg, encode_jpeg

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
_MAX_ERRORS_SHOWN = 10
_MAX_OUTSIDE_FRACTION = 0.5
"""A box may extend past the image border by this fraction of its size."""
_MAX_BOXES_PER_IMAGE = 250


@dataclass(frozen=True)
class DatasetItem:
    """One image and its annotations.

    Attributes:
        name: The image's file name, possibly with a relative directory.
        source: The image file, or a video frame encoded as JPEG.
        size: Width and height in pixels, in the orientation that the annotations use.
        annotations: COCO-style dicts. Each has `bbox` and `category`, and may have `segmentation` and `iscrowd`.
        exif: Whether the file's EXIF orientation is "applied" or "ignored" for these annotations. None if the file
            has no tag that rotates or flips it.
    """

    name: str
    source: Path | bytes
    size: tuple[int, int]
    annotations: list[dict[str, Any]] = field(default_factory=list)
    exif: str | None = None

    @classmethod
    def from_labeled_image(
        cls, labeled_image: LabeledImage, name: str, categories: Sequence[str] = ("pig",)
    ) -> "DatasetItem":
        """Convert an in-memory image and its instance map to an item.

        Args:
            labeled_image: The image to convert. Instances without mask pixels are dropped.
            name: The item's file name.
            categories: The category name of each class ID.

        Returns:
            An item with a JPEG source, an RLE mask for each instance, and the ignore region as a crowd annotation.
        """
        annotations = []
        for index in np.flatnonzero(np.bincount(labeled_image.instance_map.ravel())[1:]).tolist():
            mask, is_crowd = labeled_image.instance_map == index + 1, index + 1 == IGNORE_ID
            annotations.append(
                {
                    "category": categories[0 if is_crowd else labeled_image.get_class_id(index)],
                    "bbox": list(cv2.boundingRect(mask.view(np.uint8))),
                    "area": int(np.count_nonzero(mask)),
                    "iscrowd": int(is_crowd),
                    "segmentation": encode_mask(mask),
                }
            )
        return cls(name, encode_jpeg(labeled_image.image, 90), labeled_image.image.shape[1::-1], annotations)

    @property
    def objects(self) -> list[dict[str, Any]]:
        """The annotations that are not crowd regions."""
        return [annotation for annotation in self.annotations if not annotation.get("iscrowd")]

    @property
    def boxes(self) -> Boxes:
        """The xyxy boxes of `objects` in pixels, shape (N, 4)."""
        return sv.xywh_to_xyxy(np.array([annotation["bbox"] for annotation in self.objects], float).reshape(-1, 4))

    def load_image(self) -> Image:
        """Decode the image.

        Returns:
            The BGR image, in the orientation that the annotations use.

        Raises:
            InputError: If the source cannot be decoded.
        """
        if isinstance(self.source, Path):
            image = read_image(self.source, ignore_exif=self.exif == "ignored")
        else:
            image = decode_jpeg(self.source)
        if image is None:
            raise InputError(f"{self.name} is not a readable image.")
        return image


@dataclass(frozen=True)
class Dataset(Sequence[LabeledImage]):
    """A sequence of labelled images. Indexing decodes the image and rasterises its masks.

    Attributes:
        items: The images and their annotations.
        is_fully_labeled: Whether every pig in every image is labelled. If not, unlabelled areas are ignore regions.
    """

    items: list[DatasetItem]
    is_fully_labeled: bool = True

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> LabeledImage:  # type: ignore[override]
        item = self.items[index]
        labeled_image = build_labeled_image(item.load_image(), item.annotations, is_fully_labeled=self.is_fully_labeled)
        return replace(
            labeled_image, class_ids=[self.categories.index(annotation["category"]) for annotation in item.objects]
        )

    @cached_property
    def categories(self) -> list[str]:
        """The sorted category names, indexed by class ID. `["pig"]` if there are no annotations."""
        return sorted({annotation["category"] for item in self.items for annotation in item.annotations}) or ["pig"]

    def select_category(self, category: str | None) -> "Dataset":
        """Keep the annotations of a single category.

        Args:
            category: Its name, matched case-insensitively. May be None if the dataset has only one category.

        Returns:
            A dataset with the same images.

        Raises:
            InputError: If `category` does not identify exactly one category.
        """
        matches = [name for name in self.categories if category is None or name.casefold() == category.casefold()]
        if len(matches) != 1:
            raise InputError(
                f"The labels have these classes: {', '.join(self.categories)}. Select the pig class with --pig-class."
            )
        items = [
            replace(item, annotations=[a for a in item.annotations if a["category"] == matches[0]])
            for item in self.items
        ]
        return replace(self, items=items)

    def get_checkpoint_path(self, model_path: Path, *settings: object) -> Path:
        """Return the checkpoint path for training on this dataset, so that only an identical job resumes from it.

        Args:
            model_path: The model to be written. The checkpoint goes in the same directory.
            *settings: Everything else that identifies the job. Their `repr` is hashed, so renaming the class or a
                field of one makes existing checkpoints unreachable.

        Returns:
            A path whose name contains a hash of `settings` and of the image names and annotations.
        """
        job_key = repr((settings, [(item.name, item.annotations) for item in self.items]))
        return model_path.with_name(f"{model_path.stem}.{hashlib.sha256(job_key.encode()).hexdigest()[:8]}.checkpoint")

    def require_boxes(self) -> None:
        """Raise `InputError` unless at least one object is labelled."""
        if not any(item.objects for item in self.items):
            raise InputError("The labels contain no boxes.")

    def require_masks(self) -> None:
        """Raise `InputError` unless there are labelled objects and each has a mask."""
        self.require_boxes()
        if incomplete := next(
            (item for item in self.items if not all(a.get("segmentation") for a in item.objects)), None
        ):
            raise InputError(
                f"{incomplete.name} has a box without a mask. Generate masks with `pigbridge annotate` first."
            )

    def drop_masks(self) -> "Dataset":
        """Return a copy whose objects have boxes only. Crowd regions keep their masks."""

        def drop_mask(annotation: dict[str, Any]) -> dict[str, Any]:
            return annotation if annotation.get("iscrowd") else annotation | {"segmentation": None}

        return replace(
            self, items=[replace(item, annotations=list(map(drop_mask, item.annotations))) for item in self.items]
        )

    def to_coco(self) -> dict[str, Any]:
        """Return the dataset as a COCO dict. Image IDs start at 1 and follow the order of `items`."""
        category_ids = {name: category_id for category_id, name in enumerate(self.categories, start=1)}
        annotations = [
            {
                "image_id": image_id,
                "category_id": category_ids[annotation["category"]],
                "iscrowd": 0,
                "area": annotation["bbox"][2] * annotation["bbox"][3],
            }
            | {
                key: value
                for key, value in annotation.items()
                if key not in ("category", "category_id", "image_id") and value is not None
            }
            for image_id, item in enumerate(self.items, start=1)
            for annotation in item.annotations
        ]
        return {
            "images": [_build_coco_image(item, image_id) for image_id, item in enumerate(self.items, start=1)],
            "categories": [{"id": category_id, "name": name} for name, category_id in category_ids.items()],
            "annotations": [
                annotation | {"id": annotation_id} for annotation_id, annotation in enumerate(annotations, start=1)
            ],
        }


def _build_coco_image(item: DatasetItem, image_id: int) -> dict[str, Any]:
    image = {"id": image_id, "file_name": item.name, "width": item.size[0], "height": item.size[1]}
    if item.exif:
        image["exif"] = item.exif
    return image


def validate_boxes(item: DatasetItem) -> list[str]:
    """Return an error message for each annotation of `item` whose box or mask does not fit the image."""
    width, height = item.size
    errors = []
    if len(item.annotations) > _MAX_BOXES_PER_IMAGE:
        errors.append(f"{item.name}: {len(item.annotations)} boxes exceed the limit of {_MAX_BOXES_PER_IMAGE}.")
    for annotation in item.annotations:
        x, y, w, h = annotation["bbox"]
        prefix = f"{item.name}: the box at {x:g}, {y:g}, of size {w:g} x {h:g}"
        margin_x, margin_y = _MAX_OUTSIDE_FRACTION * w, _MAX_OUTSIDE_FRACTION * h
        # The conditions are negated so that NaN fails them.
        if not (w > 0 and h > 0):
            errors.append(f"{prefix}, is empty.")
        elif max(x + w, y + h) <= 1.01:
            errors.append(f"{prefix}, is in fractions of the image size, but pixels are expected.")
        elif not min(x + margin_x, y + margin_y, width - x - margin_x, height - y - margin_y) >= 0:
            errors.append(f"{prefix}, lies outside the {width}x{height} image.")
        elif isinstance(mask := annotation.get("segmentation"), dict) and list(mask["size"]) != [height, width]:
            errors.append(f"{prefix}, has a mask whose size differs from the image size, {width}x{height}.")
    return errors


def raise_validation_errors(path: Path, errors: list[str]) -> None:
    """Raise one `InputError` that lists the `errors` of the labels at `path`. Do nothing if there are none."""
    if not errors:
        return
    lines = [f"The labels in {path} have errors:", *errors[:_MAX_ERRORS_SHOWN]]
    if len(errors) > _MAX_ERRORS_SHOWN:
        lines.append(f"... and {len(errors) - _MAX_ERRORS_SHOWN} more.")
    raise InputError("\n  ".join(lines))
