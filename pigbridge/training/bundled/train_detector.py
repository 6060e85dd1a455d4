"""Train the bundled model from redistributable data.

    python -m pigbridge.training.bundled DATA WORK

A first-stage model is trained on the provided masks. It and SAM then pseudo-label the pigs that the data leaves
unlabelled, and a second-stage model is trained on all labels. Its edge head is trained last. Each stage saves its
result in WORK, so running the command again resumes it.
"""

import json
import logging
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from pigbridge.training.bundled.train_embedding import train_embedding_network
from pigbridge.training.fit.config import IMAGENET_RECIPE, Recipe
from pigbridge.training.fit.export import export_calibrated_model
from pigbridge.training.fit.trainer import fit_network
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import (
    IGNORE_ID,
    LabeledImage,
    build_labeled_image,
    group_annotations_by_image,
    read_image,
)
from pigbridge.training.labels.writers import write_labeled_images
from pigbridge.training.scenes import cutouts
from pigbridge.training.scenes.backgrounds import sample_background_patches
from pigbridge.training.scenes.composer import SceneAssets
from pigbridge.vision import onnx_io
from pigbridge.vision.network import Network

logger = logging.getLogger(__name__)

FIRST_STAGE_RECIPE = replace(IMAGENET_RECIPE, minutes=None, steps=2_000, batch=64, learning_rate=3e-3)
SECOND_STAGE_RECIPE = replace(FIRST_STAGE_RECIPE, steps=14_000, batch=112, seed=1)
EDGE_HEAD_RECIPE = replace(SECOND_STAGE_RECIPE, steps=7_000, seed=2, edge_prompts=3, edges_only=True)
_SOURCE_WEIGHTS = {"marked-pigs": 1, "green-slats": 3}
"""The relative sampling weight of each source's images."""
_RENDERED_CUTOUT_COUNT = 8_000
_EMBEDDING_STEPS = 8_000
_CALIBRATION_SCENE_COUNT = 128
_MODEL_DESCRIPTION = "The bundled pig model. See MODEL_CARD.md for the credits of its data."
_FLOOR_REGIONS = {"marked-pigs": (0.15, 0, 0.87, 1), "green-slats": (0.15, 0.08, 1, 1)}
"""Normalised xyxy boxes that contain every pig's centre. Both cameras are fixed, and the rest is walls and feeders."""
_LOW_RECALL_REGIONS = {"marked-pigs": (0.68, 0.62, 0.97, 1), "green-slats": (0.75, 0, 1, 0.42)}
"""Normalised xyxy boxes in which pigs sleep in glare or shade, and the first-stage model misses them."""
_FRAME_INTERVAL_S = 2
_MIN_PROPOSAL_CONFIDENCE = 0.42
_MIN_LABEL_CONFIDENCE = 0.68


@click.command(help=__doc__)
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("work_directory", metavar="WORK", type=click.Path(path_type=Path))
@click.option("--share", "step_fraction", default=1.0, help="Train for this fraction of the steps; 0.02 suits a CPU.")
def main(data_directory: Path, work_directory: Path, step_fraction: float) -> None:
    """Run each training stage whose result is not yet in the work directory."""
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    first_model_path = work_directory / "first.onnx"
    if not first_model_path.exists():
        _train_stage(
            Network(imagenet=True),
            _build_assets({"marked-pigs": list(_load_marked_pigs(data_directory))}, data_directory),
            FIRST_STAGE_RECIPE,
            step_fraction,
            first_model_path,
        )
    for source, load_images in (("green-slats", _load_green_slats), ("marked-pigs", _load_marked_pigs)):
        label_path = work_directory / source / "labels.json"
        if not label_path.exists():
            labeled_images = _complete_labels(load_images(data_directory), source, first_model_path)
            write_labeled_images(labeled_images, label_path, "model-labelled")
    assets = load_final_assets(data_directory, work_directory)
    embedding_model_path = work_directory / "portraits.onnx"
    if not embedding_model_path.exists():
        train_embedding_network(assets, round(_EMBEDDING_STEPS * step_fraction), embedding_model_path)
    second_model_path = work_directory / "second.onnx"
    if not second_model_path.exists():
        network = onnx_io.load_network(first_model_path)
        _train_stage(network, assets, SECOND_STAGE_RECIPE, step_fraction, second_model_path)
    network = onnx_io.load_network(second_model_path)
    _train_stage(network, assets, EDGE_HEAD_RECIPE, step_fraction, work_directory / "pig.onnx")


def load_final_assets(data_directory: Path, work_directory: Path) -> SceneAssets:
    """Build the second-stage assets from the pseudo-labelled datasets in `work_directory`."""
    return _build_assets(
        {source: list(read_dataset(work_directory / source / "labels.json")) for source in _SOURCE_WEIGHTS},
        data_directory,
    )


def _build_assets(images_by_source: dict[str, list[LabeledImage]], data_directory: Path) -> SceneAssets:
    with ProcessPoolExecutor() as pool:
        rendered_cutouts = list(pool.map(cutouts.render_cutout, range(_RENDERED_CUTOUT_COUNT), chunksize=20))
        real_cutouts = [
            [cutout for image_cutouts in pool.map(cutouts.extract_cutouts, images) for cutout in image_cutouts]
            for images in images_by_source.values()
        ]
    labeled_images = [image for name, images in images_by_source.items() for image in images * _SOURCE_WEIGHTS[name]]
    textures = [read_image(path) for path in sorted((data_directory / "textures").glob("*.jpg"))]
    textures += [patch for images in images_by_source.values() for patch in sample_background_patches(images, 14)]
    logger.info("%d images; cut-outs by source: %s", len(labeled_images), [len(source) for source in real_cutouts])
    return SceneAssets(labeled_images, real_cutouts, rendered_cutouts, textures, real_image_probability=0.17)


def _train_stage(
    network: Network, assets: SceneAssets, recipe: Recipe, step_fraction: float, output_path: Path
) -> None:
    def log_progress(fraction: float, row: dict[str, float]) -> None:
        if row["step"] % 500 == 0:
            logger.info("%.0f%% %s", 100 * fraction, {name: round(value, 3) for name, value in row.items()})

    recipe = replace(recipe, steps=round((recipe.steps or 0) * step_fraction))
    trained_network, _ = fit_network(
        network, assets, recipe, checkpoint=output_path.with_suffix(".checkpoint"), on_progress=log_progress
    )
    export_calibrated_model(trained_network, output_path, _MODEL_DESCRIPTION, assets, _CALIBRATION_SCENE_COUNT)


def _load_marked_pigs(data_directory: Path) -> Iterator[LabeledImage]:
    """Yield frames of `marked-pigs`. Only its marked pigs are labelled, so the rest is an ignore region."""
    import av

    for video_path in sorted((data_directory / "marked-pigs" / "train").glob("*.mp4")):
        annotations = group_annotations_by_image(json.loads(video_path.with_suffix(".json").read_bytes()))
        with av.open(video_path) as container:
            stride = round(_FRAME_INTERVAL_S * float(container.streams.video[0].average_rate or 1))
            for frame_number, frame in enumerate(container.decode(video=0), start=1):
                if frame_number % stride == 0 and annotations.get(frame_number):
                    yield build_labeled_image(
                        frame.to_ndarray(format="bgr24"), annotations[frame_number], is_fully_labeled=False
                    )


def _load_green_slats(data_directory: Path) -> Iterator[LabeledImage]:
    yield from read_dataset(data_directory / "green-slats" / "labels.json")
    for path in sorted((data_directory / "green-slats" / "unlabelled").glob("*.jpg")):
        yield build_labeled_image(read_image(path), [], is_fully_labeled=False)


def _complete_labels(labeled_images: Iterator[LabeledImage], source: str, model_path: Path) -> Iterator[LabeledImage]:
    """Refine every image's masks with SAM, and add pseudo-labels to those that are only partly labelled."""
    from pigbridge.training.adapt.pseudo_labels import add_pseudo_labels
    from pigbridge.vision.ellipses import compute_centers
    from pigbridge.vision.image_inference import detect
    from pigbridge.vision.sam import SamSegmenter

    sam = SamSegmenter()
    for labeled_image in labeled_images:
        size = np.tile(labeled_image.instance_map.shape[::-1], 2)
        floor_box = size * _FLOOR_REGIONS[source]
        left, top, right, bottom = (size * _LOW_RECALL_REGIONS[source]).astype(int)
        is_partial = (labeled_image.instance_map == IGNORE_ID).any()
        proposals = detect(labeled_image.image, _MIN_PROPOSAL_CONFIDENCE, model=model_path)
        centers = compute_centers(proposals.xyxy)
        proposals = proposals.select(((centers > floor_box[:2]) & (centers < floor_box[2:])).all(axis=1) & is_partial)
        is_confident = np.asarray(proposals.confidence) >= _MIN_LABEL_CONFIDENCE
        completed = add_pseudo_labels(labeled_image, proposals, is_confident, sam)
        low_recall_region = completed.instance_map[top:bottom, left:right]
        low_recall_region[(low_recall_region == 0) & is_partial] = IGNORE_ID
        yield completed
