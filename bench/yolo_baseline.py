"""Trains YOLO26n-seg from random weights, as the baseline for the other benchmarks.

python bench/yolo_baseline.py BASELINE.pt [--minutes M] [--scenes N]

It is trained on the masks of `nursery`, and on model-labelled frames of the pen that the speed benchmarks use, so that
it detects those pigs after an hour on one core. These weights are for benchmarking only.
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import torch
from common import require_data

import pigbridge
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import LabeledImage, build_instance_map, read_image
from pigbridge.training.labels.writers import write_yolo
from pigbridge.training.scenes.augment import build_plain_assets
from pigbridge.training.scenes.composer import BOX, SceneComposer
from pigbridge.vision.model import WORKING_LENGTH_PX
from pigbridge.vision.yolo import create_segmentation_trainer

SIZE_PX = 256


def create_pseudo_labels(path):
    image = read_image(path)
    pigs = pigbridge.detect(image)
    return LabeledImage(image, pigs.xyxy, build_instance_map(image.shape, pigs.mask))


def write_composed_dataset(scene_count, directory):
    labeled_images = [*read_dataset(require_data("other-farms/nursery"))]
    labeled_images += map(create_pseudo_labels, sorted(require_data("unmarked-pen/frames").glob("*.jpg")))
    assets = replace(build_plain_assets(labeled_images), length_px=WORKING_LENGTH_PX, log_length_std=0.2)
    composer, items = SceneComposer(assets, SIZE_PX, 0), []
    for index in range(scene_count):
        image, instance_map, table = composer.compose_scene()
        items.append(DatasetItem.from_labeled_image(LabeledImage(image, table[:, BOX], instance_map), f"{index}.jpg"))
    write_yolo(Dataset(items), directory, "composed scenes")


def train_baseline(directory, output_path, minutes):
    settings = {"model": "yolo26n-seg.yaml", "data": str(directory / "data.yaml"), "save_dir": str(directory / "run")}
    settings |= {"imgsz": SIZE_PX, "batch": 6, "nbs": 6, "optimizer": "AdamW", "lr0": 2e-3, "warmup_bias_lr": 0.0}
    settings |= {"time": minutes / 60, "warmup_epochs": 0.1, "mosaic": 0.0, "scale": 0.1, "flipud": 0.5}
    settings |= {"amp": "bf16" if torch.cuda.is_available() else False, "deterministic": False, "plots": False}
    trainer = create_segmentation_trainer(settings)
    trainer.train()
    shutil.copyfile(trainer.last, output_path)
    print("Trained for", trainer.ema.updates, "steps of", settings["batch"], "scenes", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="The weights file to write.")
    parser.add_argument("--minutes", type=float, default=45, help="The training time.")
    parser.add_argument("--scenes", type=int, default=2000, help="The number of training images to compose.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_composed_dataset(arguments.scenes, Path(scratch))
        train_baseline(Path(scratch), arguments.output, arguments.minutes)
