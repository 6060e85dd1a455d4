"""Implementation of `pigbridge adapt`: self-training of a model on its pseudo-labels from one camera."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch

from pigbridge.array_utils import Array, Image
from pigbridge.errors import InputError
from pigbridge.file_io import check_new_output_path, open_atomic
from pigbridge.reports.annotators import draw_label
from pigbridge.training.adapt.background_model import compute_foreground_mask, estimate_background, group_by_lighting
from pigbridge.training.adapt.proposals import (
    Proposals,
    find_sources,
    generate_proposals,
    suppress_static_false_positives,
)
from pigbridge.training.adapt.pseudo_labels import add_pseudo_labels
from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.trainer import fit_network
from pigbridge.training.fit.validation import (
    METRIC_NAMES,
    MIN_LABELED_IMAGES,
    ModelComparison,
    compute_validation_size,
    save_or_reject_model,
    validate_model,
    validate_network,
)
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import IGNORE_ID, LabeledImage, build_labeled_image
from pigbridge.training.labels.writers import render_preview
from pigbridge.training.scenes.augment import build_copy_paste_assets
from pigbridge.training.scenes.composer import compute_median_diagonal_px
from pigbridge.training.weak.annotate import annotate_boxes, annotate_masks, create_mask_generator
from pigbridge.video.frame import encode_jpeg
from pigbridge.vision import onnx_io
from pigbridge.vision.model import Model
from pigbridge.vision.sam import SamSegmenter

logger = logging.getLogger(__name__)

ADAPT_RECIPE = Recipe(minutes=15, steps_per_image=None, keep_start=False, batch=8, edge_prompts=1, keep="teacher")
_SAMPLES_PER_MINUTE = 4
"""Images sampled for each minute of the time budget."""
_MAX_SAMPLES = 200
_LABELING_TIME_FRACTION = 0.4
_EXPORT_TIME_FRACTION = 0.02
_MIN_LABEL_CONFIDENCE = 0.35
_MIN_PIG_COUNT = 10
_PREVIEW_IMAGE_COUNT = 4
_PREVIEW_WIDTH_PX = 800
ProgressCallback = Callable[[tuple[str, float, float]], object]
"""Called with a tuple of the stage's name, the amount completed and the total."""


class AdaptationResult(NamedTuple):
    """The outcome of a successful adaptation.

    Attributes:
        image_count: The number of training images.
        pig_count: The number of pseudo-labelled pigs in them.
        step_count: The number of training steps.
        comparison: Both models' scores on the held-out images.
        preview_path: An image that shows the detections of the initial and the adapted model side by side.
    """

    image_count: int
    pig_count: int
    step_count: int
    comparison: ModelComparison
    preview_path: Path


def adapt_model(
    inputs: list[Path],
    output_path: Path,
    recipe: Recipe = ADAPT_RECIPE,
    initial_model_path: Path | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> AdaptationResult:
    """Adapt a model to one camera without labels.

    Args:
        inputs: Videos, images, or directories of either, all from one camera.
        output_path: The model file to write. It must not exist.
        recipe: The training settings. `minutes` is the time budget of the entire job, including labelling. If `steps`
            is set, there is no time limit, and `minutes` only determines the number of sampled images.
        initial_model_path: The model to start from, or None for the bundled one.
        on_progress: Called with the stage's name, the amount completed and the total, as one tuple.

    Returns:
        A summary of the run.

    Raises:
        InputError: If `output_path` exists, or too few pigs are detected with confidence.
        WorseModelError: If the result scores worse than the initial model on the held-out images. `output_path` is
            then not written.
    """
    start_time_s, budget_minutes = time.monotonic(), recipe.minutes or 15
    check_new_output_path(output_path, "A model")
    sources, model = find_sources(inputs), Model(initial_model_path, recipe.device)
    sample_count = int(np.clip(budget_minutes * _SAMPLES_PER_MINUTE, 4, _MAX_SAMPLES))
    proposals = []
    for sample in generate_proposals(sources, sample_count, model):
        proposals.append(sample)
        on_progress(("Detecting pigs", len(proposals), sample_count))
    proposals = suppress_static_false_positives(proposals)
    _validate_pig_count(sum(int(_is_confident(sample).sum()) for sample in proposals))
    deadline_s = np.inf if recipe.steps else start_time_s + 60 * budget_minutes * _LABELING_TIME_FRACTION
    labeled_images = _label_samples(proposals, SamSegmenter(device=recipe.device), deadline_s, on_progress)
    _validate_pig_count(sum(len(labeled_image.boxes) for labeled_image in labeled_images.values()))
    backgrounds = _estimate_backgrounds(proposals, labeled_images)
    training_images, validation_set = _split_images(labeled_images)
    pig_count = sum(len(labeled_image.boxes) for labeled_image in training_images)
    scores_before = validate_model(model, validation_set)

    elapsed_minutes = (time.monotonic() - start_time_s) / 60
    training_minutes = max(budget_minutes * (1 - _EXPORT_TIME_FRACTION) - elapsed_minutes, 0.1 * budget_minutes)
    logger.debug("Labelled %d of %d samples in %.1f minutes", len(labeled_images), len(proposals), elapsed_minutes)
    assets = build_copy_paste_assets(training_images, backgrounds)
    torch.manual_seed(recipe.seed)
    network, progress = fit_network(
        onnx_io.load_network(model.path),
        assets,
        replace(recipe, minutes=None if recipe.steps else training_minutes),
        on_progress=lambda fraction, _: on_progress(("Training", fraction, 1)),
    )
    scores_after = validate_network(network, validation_set, recipe.device)
    comparison = ModelComparison(
        len(validation_set), scores_before, scores_after, model_labeled_metrics=tuple(METRIC_NAMES)
    )
    description = f"Adapted for {progress.step} steps on {pig_count} model-labelled pigs."
    save_or_reject_model(
        network, assets, output_path, description, comparison, advice="label some boxes and use `pigbridge train`"
    )
    preview_path = output_path.with_suffix(".before-after.jpg")
    images = [sample.image for sample in proposals[:: -(-len(proposals) // _PREVIEW_IMAGE_COUNT)]]
    columns = [
        _render_preview_column(images, model, "before"),
        _render_preview_column(images, Model(output_path, recipe.device), "after"),
    ]
    with open_atomic(preview_path) as temporary_path:
        temporary_path.write_bytes(encode_jpeg(np.hstack(columns), 85))
    return AdaptationResult(len(training_images), pig_count, progress.step, comparison, preview_path)


def _is_confident(sample: Proposals) -> Array:
    return np.asarray(sample.detections.confidence) >= _MIN_LABEL_CONFIDENCE


def _validate_pig_count(pig_count: int) -> None:
    if pig_count < _MIN_PIG_COUNT:
        raise InputError(
            f"The model detects only {pig_count} pigs with confidence in this input, but adaptation needs "
            f"{_MIN_PIG_COUNT}. Provide more video or images, or label some boxes and use `pigbridge train`."
        )


def _label_samples(
    proposals: list[Proposals], sam: SamSegmenter, deadline_s: float, on_progress: ProgressCallback
) -> dict[int, LabeledImage]:
    """Pseudo-label samples by index, in shuffled order so that stopping at the deadline still covers all hours."""
    labeled_images: dict[int, LabeledImage] = {}
    for index in np.random.default_rng(0).permutation(len(proposals)).tolist():
        sample = proposals[index]
        labeled_images[index] = add_pseudo_labels(
            build_labeled_image(sample.image, []), sample.detections, _is_confident(sample), sam
        )
        on_progress(("Refining masks", len(labeled_images), len(proposals)))
        pig_counts = [len(labeled_image.boxes) for labeled_image in labeled_images.values()]
        if (
            time.monotonic() > deadline_s
            and sum(pig_counts) >= _MIN_PIG_COUNT
            and np.count_nonzero(pig_counts) >= MIN_LABELED_IMAGES
        ):
            break
    return labeled_images


def _split_images(labeled_images: dict[int, LabeledImage]) -> tuple[list[LabeledImage], Dataset]:
    """Return the training images and the validation set. The input is shuffled, so both cover all hours."""
    indices_with_pigs = [index for index, labeled_image in labeled_images.items() if len(labeled_image.boxes)]
    if len(indices_with_pigs) < MIN_LABELED_IMAGES:
        raise InputError(
            "Only one sampled image has confidently detected pigs. "
            "Provide more video or images, since some are held out for validation."
        )
    validation_indices = indices_with_pigs[-compute_validation_size(len(indices_with_pigs)) :]
    training_images = [image for index, image in labeled_images.items() if index not in validation_indices]
    return training_images, Dataset(
        [DatasetItem.from_labeled_image(labeled_images[index], f"{index}.jpg") for index in validation_indices]
    )


def _estimate_backgrounds(proposals: list[Proposals], labeled_images: dict[int, LabeledImage]) -> list[LabeledImage]:
    """Estimate each sample's background, and use it to add ignore regions to the labels.

    Args:
        proposals: All samples.
        labeled_images: The labelled samples by index, modified in place. Unlabelled foreground may be an undetected
            pig, so it becomes an ignore region.

    Returns:
        One background for each sample.
    """
    all_boxes = np.vstack([labeled_image.boxes for labeled_image in labeled_images.values()])
    min_width_px = 0.15 * compute_median_diagonal_px(all_boxes)
    kernel, backgrounds = np.ones((int(min_width_px) | 1,) * 2, np.uint8), dict[int, LabeledImage]()
    for indices in group_by_lighting([sample.image for sample in proposals]):
        occlusion_masks = [cv2.dilate(_merge_masks(proposals[index]).view(np.uint8), kernel) > 0 for index in indices]
        background = estimate_background([proposals[index].image for index in indices], occlusion_masks)
        backgrounds |= dict.fromkeys(indices, build_labeled_image(background, []))
    for index, labeled_image in labeled_images.items():
        foreground = compute_foreground_mask(labeled_image.image, backgrounds[index].image, min_width_px)
        labeled_image.instance_map[foreground & (labeled_image.instance_map == 0)] = IGNORE_ID
    return list(backgrounds.values())


def _merge_masks(sample: Proposals) -> Array:
    union = np.zeros(sample.image.shape[:2], bool)
    for mask in sample.detections.mask if sample.detections.mask is not None else ():
        union |= mask
    return union


def _render_preview_column(images: list[Image], model: Model, title: str) -> Image:
    items = [DatasetItem(str(index), encode_jpeg(image, 92), image.shape[1::-1]) for index, image in enumerate(images)]
    dataset = annotate_boxes(Dataset(items), model)
    dataset = annotate_masks(dataset, create_mask_generator("model", dataset, model))
    column = np.vstack(
        [
            cv2.resize(
                render_preview(item), (_PREVIEW_WIDTH_PX, round(_PREVIEW_WIDTH_PX * item.size[1] / item.size[0]))
            )
            for item in sorted(dataset.items, key=lambda item: item.name)
        ]
    )
    draw_label(column, title, np.array([60, 20]), (255, 255, 255), 0.9)
    return column
