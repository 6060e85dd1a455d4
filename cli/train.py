"""The commands that train and evaluate models: `train`, `adapt` and `evaluate`."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pigbridge

from .options import PATH, backgrounds_option, device_option, exif_option, images_option, model_options, require_extra
from .output import open_progress_display

if TYPE_CHECKING:
    from pigbridge.training.labels.datasets import Dataset
    from pigbridge.training.labels.labeled_image import LabeledImage

Backgrounds = Sequence["LabeledImage"] | None
"""Images for copy-paste augmentation. If empty, only the dataset's images are used. None disables the augmentation."""
output_option = click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="MODEL",
    help="The new model file, such as farm.onnx. An existing file is never replaced.",
)
pig_class_option = click.option(
    "--pig-class", metavar="NAME", help="The pig class, if the labels have several classes."
)
partly_labelled_option = click.option(
    "--partly-labelled",
    is_flag=True,
    help="Some pigs in the images have no label, so an unlabelled region is not assumed to be background.",
)


@click.command()
@click.argument("labels", type=PATH)
@output_option
@images_option
@pig_class_option
@exif_option
@partly_labelled_option
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    help="The training time. Default: 10 minutes or 20 steps per image, whichever is less; 80 epochs for the yolo "
    "preset.",
)
@click.option(
    "--steps", type=click.IntRange(1), help="The number of training steps. Unlike --minutes, this is reproducible."
)
@click.option(
    "--preset",
    type=click.Choice(["finetune", "paper", "yolo"]),
    default="finetune",
    show_default=True,
    help="finetune: continue from --model. paper: ResNet-50 from ImageNet weights, with SGD for 36,000 steps. yolo: a "
    "yolov8n-seg model for `pigbridge run --detector`.",
)
@click.option(
    "--backbone",
    type=click.Choice(["mobilenet", "resnet50", "resnet101", "resnet101-dcn"]),
    help="Train a new model with this backbone from ImageNet weights, which are downloaded once.",
)
@click.option(
    "--model", "initial_model", type=PATH, metavar="FILE", help="The model to fine-tune. Default: the bundled model."
)
@click.option("--augment", is_flag=True, help="Use copy-paste augmentation of the objects that have masks.")
@backgrounds_option
@click.option("--batch", type=click.IntRange(2), help="The batch size per process. Default: that of the preset.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The random seed.")
@device_option
def train(
    labels: Path,
    output: Path,
    images: Path | None,
    pig_class: str | None,
    exif: str | None,
    partly_labelled: bool,
    preset: str,
    initial_model: Path | None,
    augment: bool,
    backgrounds: Path | None,
    **overrides: Any,
) -> None:
    """Train a model on labelled images.

    LABELS is in COCO, YOLO, Pascal VOC or CVAT XML format, or a MOT file with its video. Boxes are enough, and masks
    are used where they exist. Requires the torch extra.

    If training is interrupted, the same command resumes it. The command fails if the new model is worse than the
    starting model on held-out images.
    """
    require_extra("Training")
    from pigbridge.training.labels import formats

    dataset = replace(formats.read_dataset(labels, images, exif=exif), is_fully_labeled=not partly_labelled)
    dataset = dataset if preset == "yolo" and not pig_class else dataset.select_category(pig_class)
    background_images: Backgrounds = formats.read_images(backgrounds) if backgrounds else [] if augment else None
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if preset == "yolo":
        _train_yolo_model(dataset, output, initial_model, background_images, overrides)
    else:
        _train_pigbridge_model(dataset, output, initial_model, background_images, overrides, preset)


def _train_yolo_model(
    dataset: "Dataset", output: Path, initial_model: Path | None, backgrounds: Backgrounds, overrides: dict[str, Any]
) -> None:
    from pigbridge.training.weak.student import StudentRecipe, train_student

    if "backbone" in overrides:
        raise click.UsageError("--backbone cannot be combined with --preset yolo.")
    with open_progress_display() as update_progress:
        recipe = StudentRecipe(**overrides)
        train_student(
            dataset,
            output,
            recipe,
            initial_model,
            backgrounds=backgrounds,
            on_progress=lambda fraction: update_progress(("Training", fraction, 1)),
        )
    click.echo(f"Written to {output}. Use it with `pigbridge run --detector`.")


def _train_pigbridge_model(
    dataset: "Dataset",
    output: Path,
    initial_model: Path | None,
    backgrounds: Backgrounds,
    overrides: dict[str, Any],
    preset: str,
) -> None:
    from pigbridge.training.fit import finetune
    from pigbridge.training.fit.config import IMAGENET_RECIPE, PAPER_RECIPE, Recipe
    from pigbridge.vision.model import BUNDLED_MODEL_PATH

    from_imagenet = preset == "paper" or "backbone" in overrides
    if from_imagenet and initial_model:
        raise click.UsageError(
            "--model fine-tunes an existing model, but --backbone and --preset paper start from ImageNet weights. "
            "Give only one."
        )
    recipe = PAPER_RECIPE if preset == "paper" else IMAGENET_RECIPE if from_imagenet else Recipe()
    if "minutes" in overrides or "steps" in overrides:
        recipe = replace(recipe, minutes=None, steps=None, steps_per_image=None)
    recipe, initial_model = replace(recipe, **overrides), None if from_imagenet else initial_model or BUNDLED_MODEL_PATH
    with open_progress_display() as update_progress:

        def report_progress(fraction: float, metrics: dict[str, float]) -> None:
            update_progress(("Training", fraction, 1.0))
            if "box_ap" in metrics:
                click.echo(
                    f"Step {metrics['step']}, held-out images: "
                    + ", ".join(f"{name} {value:.1f}" for name, value in metrics.items() if "_ap" in name)
                )

        result = finetune.train_model(
            dataset, output, recipe, initial_model, backgrounds=backgrounds, on_progress=report_progress
        )
    if result.comparison:
        click.echo(result.comparison)
    click.echo(f"Written to {output}, with its curves beside it. Use it with `pigbridge run --model`.")


@click.command()
@click.argument("videos", nargs=-1, required=True, type=PATH, metavar="VIDEO...")
@output_option
@click.option(
    "--minutes",
    type=click.FloatRange(0, min_open=True),
    default=15,
    show_default=True,
    help="The time budget for labelling and training together.",
)
@model_options
def adapt(videos: tuple[Path, ...], output: Path, minutes: float, model: Path | None, device: str) -> None:
    """Adapt the model to one camera, without labels.

    VIDEO is a video file, or a directory of videos or images, from that camera. Include both day and night. The model
    is trained on its own consistent detections, so use the result only for that camera. The command fails if the new
    model is worse than the starting model on held-out images. Requires the sam extra.
    """
    require_extra("Adapting", "sam")
    from pigbridge.training.adapt import self_training

    with open_progress_display() as update_progress:
        recipe = replace(self_training.ADAPT_RECIPE, minutes=minutes, device=device)
        result = self_training.adapt_model(list(videos), output, recipe, model, update_progress)
    click.echo(
        f"Written to {output}, after {result.step_count} steps on {result.pig_count} model-labelled pigs in "
        f"{result.image_count} images.\n"
        f"{result.comparison}\n"
        f"Check {result.preview_path}, then use it with `pigbridge run --model`."
    )


@click.command()
@click.argument("labels", type=PATH)
@click.option(
    "--tracks",
    type=PATH,
    metavar="MOT.txt",
    help="Score these tracks instead of a model. LABELS must then be a MOT file with the ground truth.",
)
@images_option
@pig_class_option
@exif_option
@partly_labelled_option
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print the scores as one JSON object.")
def evaluate(
    labels: Path,
    tracks: Path | None,
    images: Path | None,
    pig_class: str | None,
    exif: str | None,
    partly_labelled: bool,
    model: Path | None,
    device: str,
    as_json: bool,
) -> None:
    """Score a model or tracks against LABELS.

    A model is scored by COCO average precision for boxes and masks, which requires the torch extra. If LABELS has
    several subsets, as a YOLO data.yaml does, the val subset is used. With --tracks, the scores are HOTA, IDF1,
    identity recall and ID switches.
    """
    if tracks:
        from pigbridge.tracking.metrics import compute_tracking_metrics
        from pigbridge.tracking.mot import MotFile

        scores = compute_tracking_metrics(
            MotFile(labels, pig_class), MotFile(tracks, pig_class, accept_single_class=True)
        )
        scores = {name: score for name, score in scores.items() if not (partly_labelled and name in ("hota", "idf1"))}
    else:
        require_extra("Evaluating")
        from pigbridge.training.labels.formats import read_dataset
        from pigbridge.training.labels.metrics import score_model

        dataset = replace(
            read_dataset(labels, images, split="val", exif=exif).select_category(pig_class),
            is_fully_labeled=not partly_labelled,
        )
        scores = score_model(pigbridge.Model(model, device), dataset)
    rounded_scores = {name: None if math.isnan(score) else round(score, 2) for name, score in scores.items()}
    click.echo(
        json.dumps(rounded_scores)
        if as_json
        else "\n".join(f"{name:16}{'-' if score is None else score:>7}" for name, score in rounded_scores.items())
    )
