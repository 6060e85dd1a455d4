"""The interface common to all methods that generate masks from boxes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.training.labels.datasets import DatasetItem


class BoxPrompts(NamedTuple):
    """One image with the boxes to segment.

    Attributes:
        name: The image's name in its dataset.
        image: BGR pixels.
        boxes: xyxy boxes in pixels, shape (N, 4).
        categories: The category name of each box, shape (N,).
    """

    name: str
    image: Image
    boxes: Boxes
    categories: Array

    @classmethod
    def from_item(cls, item: DatasetItem) -> "BoxPrompts":
        """Load the item's image, and use its objects' boxes as prompts."""
        return cls(
            item.name, item.load_image(), item.boxes, np.array([annotation["category"] for annotation in item.objects])
        )


MaskGenerator = Callable[[BoxPrompts], tuple[Array, Array]]
"""Returns boolean masks, shape (N, H, W), and a confidence from 0 to 1 for each box."""


def rasterize_boxes(boxes: Boxes, shape: tuple[int, ...]) -> Array:
    """Return boolean masks, shape (N, H, W), of the pixels whose centres lie in each xyxy box."""
    y, x = np.arange(shape[0])[:, None], np.arange(shape[1])
    left, top, right, bottom = (side[:, None, None] - 0.5 for side in boxes.T)
    return ((x >= left) & (x < right)) & ((y >= top) & (y < bottom))
