"""Scene assets built from a user's own labels, with or without copy-paste augmentation."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pigbridge.errors import InputError
from pigbridge.training.labels.labeled_image import LabeledImage
from pigbridge.training.scenes.composer import SceneAssets, compute_median_diagonal_px
from pigbridge.training.scenes.cutouts import extract_cutouts

logger = logging.getLogger(__name__)

NO_CUTOUTS_MESSAGE = (
    "There is nothing to paste: no mask covers a complete object away from the image border. "
    "If the labels are boxes, generate masks with `pigbridge annotate` first."
)
_LOG_LENGTH_STD = 0.25
_MAX_CUTOUT_SOURCE_IMAGES = 500
_REAL_IMAGE_PROBABILITY = 0.5


def build_plain_assets(labeled_images: Sequence[LabeledImage]) -> SceneAssets:
    """Return assets whose scenes are the labelled images flipped, rotated and resized, with nothing pasted in."""
    return SceneAssets(labeled_images, real_image_probability=1.0, log_length_std=_LOG_LENGTH_STD)


def build_copy_paste_assets(
    labeled_images: Sequence[LabeledImage], backgrounds: Sequence[LabeledImage] = ()
) -> SceneAssets:
    """Build assets that paste the labelled objects into the labelled images and onto backgrounds.

    Args:
        labeled_images: Images with masks, from which the objects are cut.
        backgrounds: Images without objects, at the same scale.

    Returns:
        Assets whose objects keep their colours, and their sizes relative to each other and to the backgrounds.

    Raises:
        InputError: If no mask yields a usable cut-out.
    """
    cutouts, boxes = [], []
    for labeled_image in select_cutout_sources(labeled_images):
        cutouts += extract_cutouts(labeled_image)
        boxes.append(labeled_image.boxes)
    logger.debug("Extracted %d cut-outs from %d images; %d backgrounds", len(cutouts), len(boxes), len(backgrounds))
    if not cutouts:
        raise InputError(NO_CUTOUTS_MESSAGE)
    return replace(
        build_plain_assets(labeled_images),
        real_cutouts=[cutouts],
        backgrounds=backgrounds,
        real_image_probability=_REAL_IMAGE_PROBABILITY if backgrounds else 1.0,
        source_length_px=compute_median_diagonal_px(np.vstack(boxes)),
    )


def select_cutout_sources(labeled_images: Sequence[LabeledImage]) -> Iterator[LabeledImage]:
    """Yield evenly spaced images, since all the cut-outs of a large dataset would not fit in memory."""
    for index in range(0, len(labeled_images), -(-len(labeled_images) // _MAX_CUTOUT_SOURCE_IMAGES)):
        yield labeled_images[index]
