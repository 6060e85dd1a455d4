"""Small datasets, modified models and test doubles for the training tests."""

from dataclasses import replace

import cv2
import numpy as np

from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.trainer import TrainingProgress
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import LabeledImage, decode_mask
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH

TINY_RECIPE = Recipe(minutes=None, steps=2, batch=2, size_px=128, prompts=4, device="cpu")
RED = (0, 0, 255)
BLUE = (255, 0, 0)
SCORE_BIAS_REDUCTION = 7


def write_zero_recall_model(path):
    """Write the bundled model with its score bias lowered so far that it detects no pig, and return `path`."""
    network = onnx_io.load_network(BUNDLED_MODEL_PATH)
    network.cells.bias.data[0] -= SCORE_BIAS_REDUCTION
    onnx_io.save_network(network, path)
    return path


def corrupt_edge_head(network, *_, **__):
    """Make the network's masks worse. This is a fake for `fit_network`."""
    network.edge_head.change.weight.data.fill_(1)
    return network, TrainingProgress(step=1)


def decode_masks(item):
    """Return the masks of a dataset item's objects, shape (N, H, W)."""
    return np.array([decode_mask(annotation["segmentation"], item.size[::-1]) for annotation in item.objects])


def build_two_part_dataset():
    """Return one image with a red trunk and a blue head, which do not touch and have the same group ID."""
    image, instance_map = np.full((120, 160, 3), 90, np.uint8), np.zeros((120, 160), np.uint8)
    for instance_id, (center, axes, color) in enumerate([((60, 60), (35, 18), RED), ((112, 60), (12, 10), BLUE)], 1):
        cv2.ellipse(image, center, axes, 0, 0, 360, color, -1)
        cv2.ellipse(instance_map, center, axes, 0, 0, 360, instance_id, -1)
    item = DatasetItem.from_labeled_image(
        LabeledImage(image, np.zeros((2, 4)), instance_map, [0, 1]), "a.jpg", ["trunk", "head"]
    )
    return Dataset([replace(item, annotations=[annotation | {"group_id": 7} for annotation in item.annotations])])


def build_leaf_dataset():
    """Return one green image with overlapping red leaves of very different sizes, one clipped by the border."""
    image, instance_map = np.full((120, 160, 3), (0, 200, 0), np.uint8), np.zeros((120, 160), np.uint8)
    leaves = [
        ((60, 60), (34, 20)),
        ((100, 66), (28, 16)),
        ((80, 48), (12, 8)),
        ((84, 72), (6, 4)),
        ((152, 20), (16, 9)),
    ]
    for instance_id, (center, axes) in enumerate(leaves, start=1):
        cv2.ellipse(image, center, axes, 0, 0, 360, RED, -1)
        cv2.ellipse(instance_map, center, axes, 0, 0, 360, instance_id, -1)
    return Dataset([DatasetItem.from_labeled_image(LabeledImage(image, np.zeros((5, 4)), instance_map), "a.jpg")])
