"""Implementation of `pigbridge train`: from a labelled dataset to a validated model file."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import supervision as sv
import torch

from pigbridge.errors import InputError
from pigbridge.file_io import check_new_output_path, open_atomic
from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.trainer import fit_network
from pigbridge.training.fit.validation import (
    MIN_LABELED_IMAGES,
    ModelComparison,
    compute_validation_size,
    save_or_reject_model,
    validate_model,
    validate_network,
)
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.labeled_image import LabeledImage, encode_mask
from pigbridge.training.scenes.augment import build_copy_paste_assets, build_plain_assets
from pigbridge.training.weak.annotate import annotate_masks, create_mask_generator
from pigbridge.training.weak.prompts import BoxPrompts, MaskGenerator, rasterize_boxes
from pigbridge.vision import onnx_io
from pigbridge.vision.image_inference import detect
from pigbridge.vision.model import Model
from pigbridge.vision.network import Network

logger = logging.getLogger(__name__)

_MIN_IGNORE_CONFIDENCE = 0.3
"""In a partly labelled image, an unlabelled detection of this confidence becomes an ignore region."""
_MIN_PSEUDO_MASK_IOU = 0.7
"""A pseudo-mask is used if its bounding box has this IoU with the labelled box."""
_MAX_PSEUDO_MASK_FRACTION = 0.5
"""If a larger fraction of the labels has pseudo-masks, the mask head is frozen."""
_MAX_PRELOADED_PIXELS = 100e6


class TrainingResult(NamedTuple):
    """The outcome of a successful training run.

    Attributes:
        history: Losses and validation scores, by step.
        comparison: Validation scores before and after. None if there was no initial model, and in every process
            except rank 0 under `torchrun`.
    """

    history: pd.DataFrame
    comparison: ModelComparison | None


def train_model(
    dataset: Dataset,
    output_path: Path,
    recipe: Recipe,
    initial_model_path: Path | None,
    *,
    backgrounds: Sequence[LabeledImage] | None = None,
    validation: Dataset | None = None,
    on_progress: Callable[[float, dict[str, float]], None] | None = None,
) -> TrainingResult:
    """Train a model, and write it with its training curves. After an interruption, an identical call resumes.

    Args:
        dataset: Images with boxes, and optionally masks.
        output_path: The model file to write. It must not exist.
        recipe: The hyperparameters.
        initial_model_path: The model to fine-tune, or None to start from ImageNet weights.
        backgrounds: If not None, even if empty, masked pigs are pasted into the images and onto these backgrounds.
        validation: The validation set. If None, the last images of `dataset` are held out.
        on_progress: Called periodically with the completed fraction and the latest row of the history.

    Returns:
        The training history, and the comparison with the initial model.

    Raises:
        InputError: If `output_path` exists, or too few images have boxes.
        WorseModelError: If the result scores worse than the initial model on the validation set. `output_path` is
            then not written.
    """
    check_new_output_path(output_path, "A model")
    dataset.require_boxes()
    if validation is None:
        dataset, validation = _split_dataset(dataset)
    validation.require_boxes()
    checkpoint_settings = replace(recipe, minutes=None, steps=None, steps_per_image=None, device="")
    checkpoint = dataset.get_checkpoint_path(output_path, checkpoint_settings, initial_model_path, backgrounds is None)
    logger.debug("%d training and %d validation images; checkpoint %s", len(dataset), len(validation), checkpoint)
    model_labeled_metrics = ("mask_ap",) if _compute_box_only_fraction(validation) else ()
    initial_model = Model(initial_model_path, recipe.device) if initial_model_path else None
    if initial_model:
        generate_masks = create_mask_generator("model", dataset, initial_model)
        validation = annotate_masks(_fill_crowd_masks(validation), generate_masks)
        dataset = dataset if dataset.is_fully_labeled else _add_ignore_regions(dataset, initial_model)
        dataset, recipe = add_pseudo_masks(dataset, recipe, generate_masks)

    images = _preload_if_small(dataset)
    assets = build_plain_assets(images) if backgrounds is None else build_copy_paste_assets(images, backgrounds)
    torch.manual_seed(recipe.seed)
    network, progress = fit_network(
        onnx_io.load_network(initial_model_path) if initial_model_path else Network(recipe.backbone, imagenet=True),
        assets,
        recipe.resolve_steps(len(dataset)),
        checkpoint=checkpoint,
        evaluate=lambda candidate: validate_network(candidate, validation, recipe.device),
        on_progress=on_progress,
    )
    if os.environ.get("RANK", "0") != "0":
        return TrainingResult(pd.DataFrame(), None)

    final_scores, comparison = validate_network(network, validation, recipe.device), None
    rows = [*progress.history, {"step": progress.step} | final_scores]
    if initial_model:
        comparison = ModelComparison(
            len(validation), validate_model(initial_model, validation), final_scores, model_labeled_metrics
        )
        rows.insert(0, {"step": 0} | comparison.before)
    history = pd.DataFrame(rows).groupby("step", as_index=False).last()
    _write_curves(history, output_path)
    checkpoint.unlink(missing_ok=True)
    description = f"Trained for {progress.step} steps on {len(dataset)} images."
    save_or_reject_model(
        network, assets, output_path, description, comparison, advice="check the labels and add more images"
    )
    return TrainingResult(history, comparison)


def add_pseudo_masks(dataset: Dataset, recipe: Recipe, generate_masks: MaskGenerator) -> tuple[Dataset, Recipe]:
    """Give box-only labels the initial model's masks, where those match their boxes.

    Args:
        dataset: The training set.
        recipe: The hyperparameters.
        generate_masks: The initial model's mask generator.

    Returns:
        The dataset with pseudo-masks, and the recipe. If most labels received a pseudo-mask, the recipe freezes the
        mask head, which has nothing to learn from its own predictions.
    """
    masked_dataset = _add_matching_masks(dataset, generate_masks)
    pseudo_mask_fraction = _compute_box_only_fraction(dataset) - _compute_box_only_fraction(masked_dataset)
    if pseudo_mask_fraction > _MAX_PSEUDO_MASK_FRACTION:
        recipe = replace(recipe, keep_mask_head=True)
    logger.debug("Pseudo-mask fraction %.2f; mask head frozen: %s", pseudo_mask_fraction, recipe.keep_mask_head)
    return masked_dataset, recipe


def _split_dataset(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Hold out the last images that have pigs. Frames from throughout a video would be too like the training set."""
    labeled_indices = [index for index, item in enumerate(dataset.items) if item.objects]
    if len(labeled_indices) < MIN_LABELED_IMAGES:
        raise InputError("Only one image has boxes. Label at least two, since some are held out for validation.")
    validation_indices = labeled_indices[-compute_validation_size(len(labeled_indices)) :]
    training_items = [item for index, item in enumerate(dataset.items) if index not in validation_indices]
    validation_items = [dataset.items[index] for index in validation_indices]
    return replace(dataset, items=training_items), replace(dataset, items=validation_items)


def _compute_box_only_fraction(dataset: Dataset) -> float:
    return float(np.mean([not annotation.get("segmentation") for item in dataset.items for annotation in item.objects]))


def _fill_crowd_masks(dataset: Dataset) -> Dataset:
    """Give each box-only crowd region its box as a mask, since mask AP requires a mask on every annotation."""
    items = []
    for item in dataset.items:
        annotations = [dict(annotation) for annotation in item.annotations]
        for annotation in annotations:
            if annotation.get("iscrowd") and not annotation.get("segmentation"):
                box = sv.xywh_to_xyxy(np.array([annotation["bbox"]], float))
                annotation["segmentation"] = encode_mask(rasterize_boxes(box, item.size[::-1])[0])
        items.append(replace(item, annotations=annotations))
    return replace(dataset, items=items)


def _add_matching_masks(dataset: Dataset, generate_masks: MaskGenerator) -> Dataset:
    # With a mask, the box can be kept tight when the scene border clips the pig. Labels whose pseudo-mask does not
    # match remain box-only, and are trained with the box losses.
    items = []
    for item in dataset.items:
        annotations = [dict(annotation) for annotation in item.annotations]
        item = replace(item, annotations=annotations)
        if not all(annotation.get("segmentation") for annotation in item.objects):
            masks, _ = generate_masks(BoxPrompts.from_item(item))
            mask_boxes = sv.mask_to_xyxy(masks) + np.array([0, 0, 1, 1])
            ious = sv.box_iou_batch(mask_boxes, item.boxes.clip(0, item.size * 2)).diagonal()
            for annotation, mask, iou in zip(item.objects, masks, ious, strict=True):
                if iou >= _MIN_PSEUDO_MASK_IOU and not annotation.get("segmentation"):
                    annotation["segmentation"] = encode_mask(mask)
        items.append(item)
    return replace(dataset, items=items)


def _preload_if_small(dataset: Dataset) -> Sequence[LabeledImage]:
    """Decode a small dataset once, instead of decoding an image and its masks for every scene."""
    pixel_count = sum(item.size[0] * item.size[1] for item in dataset.items)
    return list(dataset) if pixel_count <= _MAX_PRELOADED_PIXELS else dataset


def _add_ignore_regions(dataset: Dataset, model: Model) -> Dataset:
    """Mark the model's detections that match no label as ignore regions. Everything else becomes background."""
    items = []
    for item in dataset.items:
        detections = detect(item.load_image(), _MIN_IGNORE_CONFIDENCE, model=model)
        unlabeled = detections.select(sv.box_iou_batch(detections.xyxy, item.boxes).max(axis=1, initial=0) < 0.5)
        ignore_mask = np.asarray(unlabeled.mask).sum(axis=0) > 0
        crowds = (
            [{"category": dataset.categories[0], "iscrowd": 1, "segmentation": encode_mask(ignore_mask)}]
            if len(unlabeled)
            else []
        )
        items.append(replace(item, annotations=item.annotations + crowds))
    return Dataset(items)


def _write_curves(history: pd.DataFrame, model_path: Path) -> None:
    from matplotlib.figure import Figure

    with open_atomic(model_path.with_suffix(".curves.csv")) as temporary_path:
        history.round(4).to_csv(temporary_path, index=False)
    figure = Figure(figsize=(10, 4), layout="constrained")
    loss_axes, score_axes = figure.subplots(1, 2)
    for column in history.columns.drop("step"):
        values = history.set_index("step")[column].dropna()
        is_score = "_ap" in column
        (score_axes if is_score else loss_axes).plot(
            values if is_score else values.ewm(span=5).mean(), "o-" if is_score else "-", label=column
        )
    for axes, title in ((loss_axes, "Losses"), (score_axes, "Average precision on held-out images")):
        axes.set(title=title, xlabel="step")
        if axes.lines:
            axes.legend()
    with open_atomic(model_path.with_suffix(".curves.png")) as temporary_path:
        figure.savefig(temporary_path)
