"""Training of a YOLO instance segmentation student on weak masks, with ultralytics.

This is the student of "Enabling Multi-Part Plant Segmentation with Instance-Level Augmentation Using Weak Annotations".
"""

import logging
import math
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import torch

from pigbridge.errors import InputError
from pigbridge.file_io import check_new_output_path, open_atomic
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.labeled_image import LabeledImage
from pigbridge.training.labels.writers import write_yolo
from pigbridge.training.scenes.object_replacement import generate_augmented_dataset
from pigbridge.vision.devices import resolve_torch_device
from pigbridge.vision.yolo import create_segmentation_trainer, load_yolo

logger = logging.getLogger(__name__)

_AUGMENTED_PER_REAL_IMAGE = 3
_MAX_AUGMENTED_IMAGES = 10_000
_MIN_REAL_IMAGES = 96
_MAX_AUGMENTED_SIZE_PX = 1280


@dataclass(frozen=True)
class StudentRecipe:
    """Hyperparameters of the student. The defaults are the paper's Table 3.

    The `repr` is hashed into the checkpoint's name, so renaming the class or a field prevents runs from resuming.

    Attributes:
        minutes: Time limit. If neither this nor `steps` is set, training runs for the paper's 80 epochs.
        steps: Step limit, rounded up to complete epochs.
        architecture: The ultralytics model definition, used when there are no initial weights.
        batch: Batch size.
        size_px: Input size.
        learning_rate: Adam's initial learning rate.
        seed: Seed for augmentation and training.
        device: The torch device, or "auto".
    """

    minutes: float | None = None
    steps: int | None = None
    architecture: str = "yolov8n-seg.yaml"
    batch: int = 6
    size_px: int = 640
    learning_rate: float = 4e-3
    seed: int = 0
    device: str = "auto"


def add_augmented_images(dataset: Dataset, backgrounds: Sequence[LabeledImage], seed: int) -> Dataset:
    """Extend a dataset with copy-paste images.

    A small dataset is repeated first, so that it gets enough augmented images at the same ratio of real to augmented.
    Augmented images have the size of the real ones, so that the trainer downscales both equally.

    Args:
        dataset: Real images in which every object has a mask.
        backgrounds: Images without objects to paste onto. May be empty.
        seed: The random seed.

    Returns:
        The real images followed by the augmented ones.
    """
    real_items = dataset.items * math.ceil(_MIN_REAL_IMAGES / len(dataset))
    count = min(_AUGMENTED_PER_REAL_IMAGE * len(real_items), _MAX_AUGMENTED_IMAGES)
    size_px = min(median_low(max(item.size) for item in real_items), _MAX_AUGMENTED_SIZE_PX)
    logger.debug("Adding %d augmented images of %d px to %d real ones", count, size_px, len(real_items))
    return Dataset(real_items + generate_augmented_dataset(dataset, backgrounds, count, size_px, seed).items)


def train_student(
    dataset: Dataset,
    output_path: Path,
    recipe: StudentRecipe,
    initial_weights: Path | None = None,
    *,
    backgrounds: Sequence[LabeledImage] | None = None,
    on_progress: Callable[[float], object] = lambda _: None,
    **overrides: Any,
) -> None:
    """Train a YOLO segmentation model. After an interruption, an identical call resumes from the last epoch.

    Args:
        dataset: Fully labelled images in which every object has a mask.
        output_path: The `.pt` file to write. It must not exist.
        recipe: The hyperparameters.
        initial_weights: YOLO segmentation weights to start from, or None for random initialisation.
        backgrounds: If not None, even if empty, copy-paste images are added as by `add_augmented_images`.
        on_progress: Called after each batch with the completed fraction.
        **overrides: Training settings to pass to ultralytics.

    Raises:
        InputError: If `output_path`, `dataset` or `initial_weights` does not meet the conditions above.
    """
    check_new_output_path(output_path, "A model")
    if output_path.suffix != ".pt":
        raise InputError(f"The output name {output_path.name} must end in .pt for YOLO weights.")
    if not dataset.is_fully_labeled:
        raise InputError(
            "--preset yolo does not support --partly-labelled, since YOLO cannot ignore unlabelled pigs. "
            "Label every pig, or use the default preset."
        )
    dataset.require_masks()
    if initial_weights and load_yolo(initial_weights).task != "segment":
        raise InputError(
            f"{initial_weights} is not a segmentation model. Start from segmentation weights, such as yolov8n-seg.pt."
        )
    device = resolve_torch_device(recipe.device)
    work_directory = dataset.get_checkpoint_path(
        output_path.absolute(), replace(recipe, device=""), initial_weights, backgrounds is None
    )
    if not (work_directory / "data.yaml").exists():
        training_set = dataset if backgrounds is None else add_augmented_images(dataset, backgrounds, recipe.seed)
        write_yolo(training_set, work_directory, "The student's training set")
    batches_per_epoch = math.ceil(sum(1 for _ in (work_directory / "labels").rglob("*.txt")) / recipe.batch)
    last_weights = work_directory / "run/weights/last.pt"
    settings = {
        "model": str(initial_weights.absolute()) if initial_weights else recipe.architecture,
        "data": str(work_directory / "data.yaml"),
        "resume": str(last_weights) if last_weights.exists() else False,
        "save_dir": str(work_directory / "run"),
        "epochs": math.ceil(recipe.steps / batches_per_epoch) if recipe.steps else 80,
        "time": recipe.minutes and recipe.minutes / 60,
        "batch": recipe.batch,
        "nbs": recipe.batch,
        "imgsz": recipe.size_px,
        "optimizer": "Adam",
        "lr0": recipe.learning_rate,
        "warmup_bias_lr": 0.0,
        "seed": recipe.seed,
        "device": str(device),
        "amp": "bf16" if device.type == "cuda" else False,  # ultralytics' float16 check would download a model
        "patience": 0,
        "plots": False,
    }
    logger.debug("Training the YOLO student with %s", settings | overrides)
    thread_count = torch.get_num_threads()
    trainer, start_time_s = create_segmentation_trainer(settings | overrides), time.monotonic()
    torch.set_num_threads(thread_count)  # ultralytics leaves one core idle

    def report_progress(_: object) -> None:
        time_fraction = recipe.minutes and (time.monotonic() - start_time_s) / 60 / recipe.minutes
        on_progress(min(time_fraction or trainer.epoch / trainer.epochs, 1))

    trainer.add_callback("on_train_batch_end", report_progress)
    trainer.train()
    with open_atomic(output_path) as temporary_path:
        shutil.copyfile(last_weights, temporary_path)
    shutil.rmtree(work_directory)
