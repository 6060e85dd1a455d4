"""Code common to all label readers: the per-image record, subset selection and parse error handling."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from defusedxml import ElementTree

from pigbridge.errors import InputError
from pigbridge.training.labels.shapes import Annotation
from pigbridge.video.frame import Size

logger = logging.getLogger(__name__)

_SPLIT_KEYWORDS = {"train": ("train",), "val": ("val", "test")}
Subset = TypeVar("Subset")


@dataclass(frozen=True)
class LabelRecord:
    """The labels of one image as read from a label file, before the image has been located.

    Attributes:
        name: The image name as the label file states it.
        annotations: COCO-style dicts, as in `DatasetItem`.
        size: Width and height of the image that was labelled, if stated.
        subset: The subset's name, which may also be the image's directory.
        frame_number: The 1-based frame number, if the image is a video frame.
        exif: As in `DatasetItem`, if stated.
    """

    name: str
    annotations: list[Annotation]
    size: Size | None = None
    subset: str = ""
    frame_number: int | None = None
    exif: str | None = None


def parse_image_size(width: Any, height: Any) -> Size | None:
    """Return (width, height), or None if either is 0 or missing, which is how tools record an unknown size."""
    size = round(float(width or 0)), round(float(height or 0))
    return size if min(size) > 0 else None


def select_subset(path: Path, subsets: Mapping[str, Subset], split: str) -> Subset:
    """Select the subset for a split.

    Args:
        path: The dataset's path, for the error message.
        subsets: The available subsets by name.
        split: "train" or "val". For "val", a test subset is the fallback.

    Returns:
        The only subset, or else the one whose name matches `split`.

    Raises:
        InputError: If there is no unique match.
    """
    if len(subsets) == 1:
        return next(iter(subsets.values()))
    for keyword in _SPLIT_KEYWORDS[split]:
        matches = [name for name in subsets if re.search(rf"(?<![a-z]){keyword}", name.lower())]
        if len(matches) == 1:
            logger.debug("Selected subset %s of %s for split %s", matches[0], path, split)
            return subsets[matches[0]]
    raise InputError(
        f"{path} has no unique {split} subset among: {', '.join(subsets) or 'none'}. Pass the path of one subset."
    )


@contextmanager
def wrap_parse_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert the exceptions that a malformed file causes into an `InputError` that names the file and format."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} is not valid {format_name}: {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, OverflowError, yaml.YAMLError, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not valid {format_name}: {' '.join(str(error).split())}.") from error
