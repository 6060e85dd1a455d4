"""Automatic annotation: masks from boxes, and boxes from unlabelled images. Masks are flagged as model-labelled."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import supervision as sv

from pigbridge.array_utils import Array
from pigbridge.errors import InputError
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import encode_mask
from pigbridge.training.weak.prompts import BoxPrompts, MaskGenerator, rasterize_boxes
from pigbridge.video.frame import Frame
from pigbridge.vision.image_inference import detect, encode_for_boxes
from pigbridge.vision.model import Model
from pigbridge.vision.tensor_layout import MaskAttribute

_MIN_BOX_CONFIDENCE = 0.5
ProgressCallback = Callable[[int], object]
"""Called with the number of images processed so far."""


def create_mask_generator(
    method: str, dataset: Dataset, model: Model, device: str = "auto", depth_source: str | None = None
) -> MaskGenerator:
    """Create the function that converts boxes to masks.

    Args:
        method: "model" (the pig model), "box" (filled boxes), "sam", "cam" (class activation maps) or "meta" (a
            classifier over "sam" and "cam").
        dataset: The labels on which "cam" and "meta" are trained first. The other methods do not use it.
        model: The pig model. Only "model" uses it.
        device: The torch device for "sam", "cam" and "meta".
        depth_source: For "cam" and "meta", a source of depth maps as in `depth.create_depth_provider`.

    Returns:
        The mask generator.

    Raises:
        InputError: If `method` is unknown, or does not support `depth_source`.
    """

    def predict_with_model(prompts: BoxPrompts) -> tuple[Array, Array]:
        encoded = encode_for_boxes(model, Frame.from_image(prompts.image), sv.Detections(prompts.boxes))
        masks = encoded.refine_masks(encoded.predict_masks(prompts.boxes))
        return masks.to_compact_mask().to_dense(), masks.attributes[:, MaskAttribute.MASK_QUALITY]

    if method not in ("model", "box", "sam", "cam", "meta"):
        raise InputError(f"Unknown method {method!r}. Use model, box, sam, cam or meta.")
    if depth_source and method not in ("cam", "meta"):
        raise InputError(f"--depth requires --method cam or meta, not {method}.")
    if method in ("model", "box"):
        return predict_with_model if method == "model" else fill_boxes
    if method == "sam":
        return create_sam_generator(device)
    from pigbridge.training.weak import cam, metamodel
    from pigbridge.training.weak.depth import create_depth_provider

    training_items = metamodel.select_training_items(dataset) if method == "meta" else []
    depth_provider = create_depth_provider(depth_source, dataset, device) if depth_source else None
    segmenter = cam.CamSegmenter(dataset, depth_provider, device)
    return metamodel.MetaModel(training_items, create_sam_generator(device), segmenter) if training_items else segmenter


def fill_boxes(prompts: BoxPrompts) -> tuple[Array, Array]:
    """Return each filled box as its mask, with confidence 1. This is the baseline `MaskGenerator`."""
    return rasterize_boxes(prompts.boxes, prompts.image.shape), np.ones(len(prompts.boxes))


def create_sam_generator(device: str = "auto") -> MaskGenerator:
    """Load SAM on `device`, and return a mask generator that prompts it with the boxes."""
    from pigbridge.vision.sam import SamSegmenter

    sam = SamSegmenter(device=device)
    return lambda prompts: sam.predict_masks(prompts.image, prompts.boxes)


def annotate_boxes(dataset: Dataset, model: Model, on_progress: ProgressCallback = lambda _: None) -> Dataset:
    """Label each image with the pigs that a model detects.

    Args:
        dataset: The images. Existing annotations are replaced.
        model: The detector.
        on_progress: Called after each image with the number processed.

    Returns:
        A dataset whose annotations have a box and a `score`, but no mask.
    """
    items = []
    for item in dataset.items:
        detections = detect(item.load_image(), _MIN_BOX_CONFIDENCE, model=model)
        boxes = sv.xyxy_to_xywh(detections.xyxy).astype(float).round(1).tolist()
        scores = np.asarray(detections.confidence).tolist()
        annotations = [
            {"category": "pig", "bbox": box, "score": score} for box, score in zip(boxes, scores, strict=True)
        ]
        items.append(replace(item, annotations=annotations))
        on_progress(len(items))
    return Dataset(items)


def annotate_masks(
    dataset: Dataset, generate_masks: MaskGenerator, on_progress: ProgressCallback = lambda _: None
) -> Dataset:
    """Add a mask to each object that has none.

    Args:
        dataset: Images with boxes. Existing masks are kept.
        generate_masks: A generator from `create_mask_generator`.
        on_progress: Called after each image with the number processed.

    Returns:
        A dataset sorted by each image's lowest confidence, ascending. New masks have the attribute `model_labelled`.
    """
    items = []
    for item in dataset.items:
        annotations = [dict(annotation) for annotation in item.annotations]
        objects = [annotation for annotation in annotations if not annotation.get("iscrowd")]
        if not all(annotation.get("segmentation") for annotation in objects):
            masks, confidences = generate_masks(BoxPrompts.from_item(item))
            for annotation, mask, confidence in zip(objects, masks, confidences, strict=True):
                if not annotation.get("segmentation"):
                    annotation |= _build_mask_fields(annotation, mask, float(confidence))
        items.append(replace(item, annotations=annotations))
        on_progress(len(items))
    return replace(dataset, items=sorted(items, key=_get_min_confidence))


def _build_mask_fields(annotation: dict[str, Any], mask: Array, confidence: float) -> dict[str, Any]:
    if not mask.any():  # an object without a mask would be learnt as background, so fall back to its box
        mask, confidence = rasterize_boxes(sv.xywh_to_xyxy(np.array([annotation["bbox"]], float)), mask.shape)[0], 0.0
    return {
        "segmentation": encode_mask(mask),
        "area": int(np.count_nonzero(mask)),
        "score": round(min(annotation.get("score", 1), confidence), 3),
        "attributes": annotation.get("attributes", {}) | {"model_labelled": True},
    }


def _get_min_confidence(item: DatasetItem) -> float:
    return min((annotation.get("score", 1.0) for annotation in item.annotations), default=0.0)
