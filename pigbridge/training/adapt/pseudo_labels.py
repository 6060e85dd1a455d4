"""Pseudo-labelling: the model proposes pigs, SAM segments them again, and only masks on which both agree are kept."""

import cv2
import numpy as np
import supervision as sv
from scipy.ndimage import binary_fill_holes

from pigbridge.array_utils import Array
from pigbridge.training.labels.labeled_image import LabeledImage, build_instance_map
from pigbridge.vision.sam import SamSegmenter

_MIN_AGREEMENT_IOU = 0.75
_MAX_OVERLAP_FRACTION = 0.4
"""A proposal is a duplicate if existing masks cover this fraction of it or more."""


def add_pseudo_labels(
    labeled_image: LabeledImage, proposals: sv.Detections, is_confident: Array, sam: SamSegmenter
) -> LabeledImage:
    """Refine the existing masks with SAM, and add the confident proposals that SAM confirms.

    Args:
        labeled_image: The image and its existing labels, if any.
        proposals: The model's detections, with masks.
        is_confident: For each proposal, whether it may become a label.
        sam: The segmenter.

    Returns:
        The relabelled image. The area around every other proposal may contain a pig, so it is an ignore region.
    """
    shape = labeled_image.instance_map.shape
    existing_masks = [labeled_image.instance_map == index + 1 for index in range(len(labeled_image.boxes))]
    proposal_masks = [] if proposals.mask is None else list(proposals.mask)
    prompts = np.vstack([labeled_image.boxes, proposals.xyxy[is_confident]])
    sam_masks = [_clean_mask(mask) for mask in sam.predict_masks(labeled_image.image, prompts)[0]]
    masks = [
        sam_mask if not existing.any() or _compute_iou(existing, sam_mask) > _MIN_AGREEMENT_IOU else existing
        for existing, sam_mask in zip(existing_masks, sam_masks, strict=False)
    ]
    is_labeled = np.any([np.zeros(shape, bool), *masks], axis=0)
    for index, sam_mask in zip(np.flatnonzero(is_confident), sam_masks[len(existing_masks) :], strict=True):
        is_confirmed = _compute_iou(proposal_masks[index], sam_mask) > _MIN_AGREEMENT_IOU
        if is_confirmed and is_labeled[sam_mask].mean() < _MAX_OVERLAP_FRACTION:
            masks.append(sam_mask & ~is_labeled)
            is_labeled |= sam_mask
    unconfirmed_masks = [mask for mask in proposal_masks if mask.any() and is_labeled[mask].mean() < 0.7]
    ignore_mask = np.any([np.zeros(shape, bool), *unconfirmed_masks], axis=0)
    kernel = np.ones((max(shape) // 30,) * 2, np.uint8)
    masks = [mask for mask in masks if mask.any()]
    boxes = sv.mask_to_xyxy(np.array(masks).reshape(-1, *shape)) + np.array([0, 0, 1, 1])
    instance_map = build_instance_map(shape, masks, cv2.dilate(ignore_mask.view(np.uint8), kernel) > 0)
    return LabeledImage(labeled_image.image, boxes.astype(np.float32), instance_map)


def _compute_iou(a: Array, b: Array) -> float:
    return float((a & b).sum() / ((a | b).sum() or 1))


def _clean_mask(mask: Array) -> Array:
    """Remove small components, and fill the holes that SAM leaves at paint marks."""
    _, component_ids, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    return binary_fill_holes(mask & (areas > 0.08 * areas[1:].max(initial=0))[component_ids])
