"""`pigbridge adapt` with its defaults on two farms (real images). It sees no labels, and none of the test images."""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from common import print_table, require_data

from pigbridge import Model
from pigbridge.training.adapt.self_training import ADAPT_RECIPE, adapt_model
from pigbridge.training.fit.validation import WorseModelError
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.metrics import score_model


def load_fisheye():
    items = sorted(read_dataset(require_data("other-farms/fisheye")).items, key=lambda item: item.name)
    return items[: len(items) // 2], Dataset(items[len(items) // 2 :]), "mask_ap"


def load_crowded_boxes():
    labels_path = require_data("crowded-boxes/data.yaml")
    return read_dataset(labels_path).items, read_dataset(labels_path, split="val"), "box_ap50"


FARM_LOADERS = {"fisheye": load_fisheye, "crowded-boxes": load_crowded_boxes}
"""Each returns the images to adapt on, the test set and the name of the metric."""


def benchmark_farm(farm, model_directory, step_count):
    train_items, test_set, metric = FARM_LOADERS[farm]()
    with tempfile.TemporaryDirectory() as image_directory:
        for item in train_items:
            shutil.copy(item.source, image_directory)
        model_path, start_s = (model_directory or Path(image_directory)) / f"{farm}.onnx", time.monotonic()
        try:
            result = adapt_model([Path(image_directory)], model_path, replace(ADAPT_RECIPE, steps=step_count))
            outcome = f"accepted after {result.step_count} steps on {result.pig_count} pigs. {result.comparison}"
        except WorseModelError as error:
            model_path, outcome = model_path.with_suffix(".rejected.onnx"), f"REJECTED. {error}"
        row = {"minutes": (time.monotonic() - start_s) / 60}
        before, after = (score_model(model, test_set)[metric] for model in (Model(), Model(model_path)))
    row |= {"before": before, "after": after, "error removed %": 100 * (after - before) / (100 - before)}
    print_table(f"{farm}, {metric}: {outcome}", [row], 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("farms", nargs="*", default=list(FARM_LOADERS))
    parser.add_argument("--keep", type=Path, help="a directory for the models and their preview images")
    parser.add_argument(
        "--steps", type=int, help="stop after this many steps instead of a time limit, for repeatability"
    )
    arguments = parser.parse_args()
    for farm in arguments.farms:
        benchmark_farm(farm, arguments.keep, arguments.steps)


if __name__ == "__main__":
    main()
