"""COCO average precision (AP), computed with pycocotools."""

import contextlib
import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import supervision as sv
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from pigbridge.training.labels.datasets import Dataset
from pigbridge.vision.image_inference import detect
from pigbridge.vision.model import Model

_MIN_CONFIDENCE = 0.05
_MIN_LABEL_IOU = 0.3
"""In a partly labelled dataset, a prediction is scored only if its IoU with some labelled box exceeds this."""
_STAT_INDICES = {"ap": 0, "ap50": 1, "ap75": 2, "ap_large": 5}
"""Index of each metric in `COCOeval.stats`."""


def score_model(model: Model, dataset: Dataset) -> dict[str, float]:
    """Run a model on a dataset and compute its COCO AP.

    Args:
        model: The model to evaluate.
        dataset: The ground truth. If it is only partly labelled, predictions that overlap no labelled pig are
            discarded instead of counting as false positives.

    Returns:
        The metrics of `compute_average_precision`.
    """

    def generate_predictions() -> Iterator[tuple[int, sv.Detections]]:
        for image_id, item in enumerate(dataset.items, start=1):
            detections = detect(item.load_image(), _MIN_CONFIDENCE, model=model)
            if not dataset.is_fully_labeled:
                detections = detections.select(
                    sv.box_iou_batch(detections.xyxy, item.boxes).max(axis=1, initial=0) > _MIN_LABEL_IOU
                )
            yield image_id, detections

    return compute_average_precision(dataset.to_coco(), generate_predictions())


def compute_average_precision(
    ground_truth: dict[str, Any], predictions: Iterable[tuple[int, sv.Detections]]
) -> dict[str, float]:
    """Compute COCO AP for boxes and masks.

    Args:
        ground_truth: A COCO dict.
        predictions: Pairs of image ID and detections with confidences. A class ID is an index into the ground
            truth's "categories".

    Returns:
        `box_ap`, `box_ap50`, `box_ap75` and `box_ap_large` from 0 to 100, and the same four for `mask` if every label
        and prediction has a mask. A metric is NaN if no label qualifies for it.
    """
    results = []
    for image_id, detections in predictions:
        assert detections.confidence is not None
        for index, box in enumerate(sv.xyxy_to_xywh(detections.xyxy)):
            class_id = 0 if detections.class_id is None else detections.class_id[index]
            category_id = ground_truth["categories"][class_id]["id"]
            result = {"image_id": image_id, "category_id": category_id, "score": float(detections.confidence[index])}
            mask = None if detections.mask is None else coco_mask.encode(np.asfortranarray(detections.mask[index]))
            results.append((result, {"bbox": box.tolist(), "segmentation": mask}))
    tasks = {"box": ("bbox", "bbox")}
    labels_have_masks = all(annotation.get("segmentation") for annotation in ground_truth["annotations"])
    if labels_have_masks and all(geometry["segmentation"] for _, geometry in results):
        tasks["mask"] = ("segm", "segmentation")
    scores: dict[str, float] = {}
    for task, (iou_type, key) in tasks.items():
        stats = _run_coco_eval(ground_truth, [result | {key: geometry[key]} for result, geometry in results], iou_type)
        scores |= {f"{task}_{name}": 100 * stats[i] if stats[i] >= 0 else np.nan for name, i in _STAT_INDICES.items()}
    return scores


def _run_coco_eval(ground_truth: dict[str, Any], results: list[dict[str, Any]], iou_type: str) -> list[float]:
    if not results:
        return [0.0] * 12
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {"info": {}} | ground_truth
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(results), iou_type)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation.stats.tolist()
