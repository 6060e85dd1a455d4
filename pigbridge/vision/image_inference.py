"""Detection and segmentation of single images."""

import copy
import os

import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Image
from pigbridge.errors import InputError
from pigbridge.video.frame import Frame
from pigbridge.vision import ellipses
from pigbridge.vision.masks import Masks
from pigbridge.vision.model import (
    EncodedFrame,
    Model,
    compute_median_length_px,
    compute_probe_scale,
    resolve_model,
    select_working_scale,
)
from pigbridge.vision.posture import POSTURE_KEY, classify_postures
from pigbridge.vision.tensor_layout import MAX_PIGS, MaskAttribute

ModelLike = Model | str | os.PathLike[str] | None
_DUPLICATE_CONTAINMENT = 0.7
_IMAGE_MAGNIFICATION = 1.4
"""A single image is analysed at this multiple of the working scale of video, where speed matters more."""


def detect(image_bgr: Image, min_confidence: float = 0.4, *, model: ModelLike = None) -> sv.Detections:
    """Detect and segment the pigs in an image.

    Args:
        image_bgr: uint8 array as OpenCV loads it: BGR, BGRA or greyscale. Each side must be 16 to 8192 pixels.
        min_confidence: Detections below this confidence, from 0 to 1, are dropped.
        model: A `Model`, the path of a model file, or None for the bundled model.

    Returns:
        Boxes, confidences, masks (a `CompactMask`) and `data["posture"]`, the most confident first.

    Raises:
        InputError: If the image or the model is invalid.
    """
    loaded_model, frame = resolve_model(model), Frame.from_image(image_bgr)
    return detect_instances(loaded_model.encode_frame(frame, select_image_scale(loaded_model, frame)), min_confidence)


def select_image_scale(model: Model, frame: Frame) -> float:
    """Select the scale at which to analyse a single image.

    Args:
        model: Detects pigs to estimate their size.
        frame: The image.

    Returns:
        The factor by which to resize it; the probe scale if no pig is detected.
    """
    return model.estimate_working_scale(frame, _IMAGE_MAGNIFICATION) or compute_probe_scale(frame)


def detect_instances(encoded: EncodedFrame, min_confidence: float) -> sv.Detections:
    """Detect and segment the pigs in an encoded frame.

    Args:
        encoded: The frame.
        min_confidence: Threshold on the confidence: the square root of the detector's score, times the predicted IoU
            of the mask.

    Returns:
        Detections as from `detect`, with duplicates removed and masks refined.
    """
    detections = encoded.detect_pigs(max(min_confidence**2, 0.03))
    masks = encoded.predict_masks(detections.xyxy)
    detections.confidence = np.sqrt(np.asarray(detections.confidence)) * masks.attributes[:, MaskAttribute.MASK_QUALITY]
    order = np.argsort(-detections.confidence, kind="stable")
    order = order[detections.confidence[order] >= min_confidence]
    order = order[~find_duplicate_masks(masks[order])]
    detections, masks = detections.select(order), encoded.refine_masks(masks[order])
    detections.xyxy, detections.mask = masks.compute_boxes(), masks.to_compact_mask()
    detections.data[POSTURE_KEY] = classify_postures(encoded, masks)
    return detections


def segment(image_bgr: Image, detections: sv.Detections, *, model: ModelLike = None) -> sv.Detections:
    """Segment the pig in each of the given boxes.

    Args:
        image_bgr: uint8 array as OpenCV loads it: BGR, BGRA or greyscale. Each side must be 16 to 8192 pixels.
        detections: Up to 300 boxes in the image's pixels, from any detector.
        model: A `Model`, the path of a model file, or None for the bundled model.

    Returns:
        A copy of `detections` with the same rows in the same order, with masks (a `CompactMask`), and with
        `data["posture"]` unless it already has that key.

    Raises:
        InputError: If the image, a box or the model is invalid.
    """
    frame = Frame.from_image(image_bgr)
    validate_detections(detections)
    result = copy.deepcopy(detections)
    encoded = encode_for_boxes(resolve_model(model), frame, detections)
    masks = encoded.refine_masks(encoded.predict_masks(detections.xyxy))
    result.mask = masks.to_compact_mask()
    result.data.setdefault(POSTURE_KEY, classify_postures(encoded, masks))
    return result


def encode_for_boxes(model: Model, frame: Frame, detections: sv.Detections) -> EncodedFrame:
    """Encode a single image at the scale that suits known boxes.

    Args:
        model: The model to run.
        frame: The image.
        detections: Their median body length selects the scale. If there are none, the probe scale is used.

    Returns:
        The encoded frame.
    """
    if not len(detections):
        return model.encode_frame(frame, compute_probe_scale(frame))
    length_px = compute_median_length_px(detections.xyxy, ellipses.get_xy_correlations(detections))
    return model.encode_frame(frame, select_working_scale(frame, length_px / _IMAGE_MAGNIFICATION))


def validate_detections(detections: sv.Detections) -> None:
    """Validate detections from the user.

    Args:
        detections: The value to check.

    Raises:
        InputError: If it has the wrong type, more than `MAX_PIGS` rows, or a box that is inverted or not finite.
    """
    if not isinstance(detections, sv.Detections):
        raise InputError(f"detections must be supervision.Detections, not {type(detections).__name__}.")
    if len(detections) > MAX_PIGS:
        raise InputError(f"There are {len(detections)} boxes in one frame. The limit is {MAX_PIGS}.")
    boxes = detections.xyxy
    is_invalid = ~np.isfinite(boxes).all(axis=1) | (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    if is_invalid.any():
        raise InputError(
            f"Box {is_invalid.argmax()} is {boxes[is_invalid][0].tolist()}. It must be four finite numbers in the "
            "order left, top, right, bottom."
        )


def find_duplicate_masks(masks: Masks) -> Array:
    """Find second detections of the same pig.

    Args:
        masks: In descending order of priority.

    Returns:
        Boolean array: True where a mask lies mostly within an earlier one that is kept, or mostly covers it.
    """
    regions = masks.regions
    is_duplicate = np.zeros(len(masks), bool)
    regions_overlap = sv.box_iou_batch(regions, regions, sv.OverlapMetric.IOS) > 0.6
    for later, earlier in np.argwhere(np.tril(regions_overlap, k=-1)):
        if not (is_duplicate[later] or is_duplicate[earlier]):
            containment = max(masks.compute_containment(later, earlier), masks.compute_containment(earlier, later))
            is_duplicate[later] = containment > _DUPLICATE_CONTAINMENT
    return is_duplicate
