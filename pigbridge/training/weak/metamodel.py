"""A passive-aggressive pixel classifier that combines SAM's masks with class activation maps.

This is the meta-model of "Enabling Multi-Part Plant Segmentation with Instance-Level Augmentation Using Weak
Annotations".
"""

from collections.abc import Iterator

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.errors import InputError, MissingExtraError
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import decode_mask
from pigbridge.training.weak.cam import CamSegmenter
from pigbridge.training.weak.prompts import BoxPrompts, MaskGenerator, rasterize_boxes

MAX_TRAINING_IMAGES = 50
_PIXELS_PER_MASK = 1000
_AGGRESSIVENESS = 0.003


def select_training_items(dataset: Dataset) -> list[DatasetItem]:
    """Select the images on which to train the meta-model.

    Args:
        dataset: Labels, some of which have ground-truth (not model-labelled) masks.

    Returns:
        Up to `MAX_TRAINING_IMAGES` evenly spaced images that have such masks.

    Raises:
        InputError: If there are none.
    """
    items = [item for item in dataset.items if any(map(_has_ground_truth_mask, item.objects))]
    if not items:
        raise InputError(
            "The meta-model requires ground-truth masks, and the labels have none. "
            f"Draw masks in a few images; up to {MAX_TRAINING_IMAGES} are used."
        )
    return items[:: -(-len(items) // MAX_TRAINING_IMAGES)]


class MetaModel:
    """A `MaskGenerator` that classifies each pixel of a box. The constructor trains the classifier.

    Args:
        training_items: Images with ground-truth masks.
        sam: The generator of SAM's masks.
        cam: The source of CAM masks and heatmaps.

    Raises:
        MissingExtraError: If scikit-learn is not installed.
        InputError: If the training pixels are all foreground or all background.
    """

    def __init__(self, training_items: list[DatasetItem], sam: MaskGenerator, cam: CamSegmenter) -> None:
        try:
            from sklearn.linear_model import SGDClassifier
        except ImportError as error:
            raise MissingExtraError("The meta-model", "sam") from error
        self._sam, self._cam = sam, cam
        rng, inputs, targets = np.random.default_rng(0), [], []
        for item in training_items:
            for annotation, (box_mask, features) in zip(
                item.objects, self._extract_features(BoxPrompts.from_item(item)), strict=True
            ):
                if _has_ground_truth_mask(annotation) and len(features):
                    indices = rng.integers(len(features), size=_PIXELS_PER_MASK)
                    inputs.append(features[indices])
                    targets.append(decode_mask(annotation["segmentation"], box_mask.shape)[box_mask][indices])
        if len(np.unique(targets)) < 2:
            raise InputError(
                "The ground-truth masks are all filled boxes or all empty, so the meta-model cannot be trained on them."
            )
        self._classifier = SGDClassifier(
            "hinge", penalty=None, learning_rate="pa1", eta0=_AGGRESSIVENESS, average=True, random_state=0
        ).fit(np.vstack(inputs), np.concatenate(targets))

    def __call__(self, prompts: BoxPrompts) -> tuple[Array, Array]:
        """Return a mask for each box, and as its confidence the fraction of the box on which SAM and CAM agree."""
        masks = np.zeros((len(prompts.boxes), *prompts.image.shape[:2]), bool)
        confidences = np.zeros(len(prompts.boxes))
        for index, (box_mask, features) in enumerate(self._extract_features(prompts)):
            if len(features):
                masks[index][box_mask] = self._classifier.predict(features)
                confidences[index] = (features[:, 0] == features[:, 1]).mean()
        return masks, confidences

    def _extract_features(self, prompts: BoxPrompts) -> Iterator[tuple[Array, Array]]:
        """Yield each box as a mask, with a feature row for each of its pixels."""
        cam_masks, heatmaps = self._cam.predict_masks_and_heatmaps(prompts)
        box_masks = rasterize_boxes(prompts.boxes, prompts.image.shape)
        for box_mask, sam_mask, cam_mask, category in zip(
            box_masks, self._sam(prompts)[0], cam_masks, prompts.categories, strict=True
        ):
            sam_values, activations = sam_mask[box_mask], heatmaps[category][box_mask]
            yield box_mask, np.column_stack([sam_values, cam_mask[box_mask], activations, sam_values * activations])


def _has_ground_truth_mask(annotation: dict) -> bool:
    return bool(annotation.get("segmentation")) and not annotation.get("attributes", {}).get("model_labelled")
