"""The default fine-tuning, from box labels only (real images).

python bench/fine_tune.py [nursery] [alleys] [fisheye] [alleys-spread] [crowded-boxes] [--seed N] [--steps N]

All but the last train on the boxes of 20 images, and are scored on ground-truth masks. The defaults were tuned on
`nursery`. Runs stop after a number of steps instead of a time limit, so that they are repeatable.
"""

import argparse
import tempfile
from pathlib import Path

from common import print_table, require_data
from paper_utils import NURSERY_TEST_RANGES

from pigbridge import Model
from pigbridge.training.fit import finetune
from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.validation import WorseModelError
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.metrics import score_model
from pigbridge.vision.model import BUNDLED_MODEL_PATH

TRAIN_IMAGE_COUNT = 20
METRICS = ("mask_ap", "box_ap", "box_ap50")


def load_sorted_items(farm):
    return sorted(read_dataset(require_data(f"other-farms/{farm}")).items, key=lambda item: item.name)


def split_evenly(items):
    """Train on evenly spaced images, so that the test images show the same scenes."""
    train_items = [items[index * len(items) // TRAIN_IMAGE_COUNT] for index in range(TRAIN_IMAGE_COUNT)]
    return Dataset(train_items), {"the same scenes": Dataset([item for item in items if item not in train_items])}


def split_nursery():
    items = load_sorted_items("nursery")
    test_items = [item for first, last in NURSERY_TEST_RANGES for item in items[first - 1 : last]]
    train_set, test_sets = split_evenly([item for item in items if item not in test_items])
    return train_set, test_sets | {"other pens": Dataset(test_items)}


def split_sequentially(farm):
    """Train on the first images. Neighbouring images are similar, so interleaving would leak into the test set."""
    items = load_sorted_items(farm)
    return Dataset(items[:TRAIN_IMAGE_COUNT]), {"the rest": Dataset(items[TRAIN_IMAGE_COUNT:])}


def split_crowded_boxes():
    labels_path = require_data("crowded-boxes/data.yaml")
    return read_dataset(labels_path), {"val": read_dataset(labels_path, split="val")}


FARM_SPLITS = {
    "nursery": split_nursery,
    "alleys": lambda: split_sequentially("alleys"),
    "fisheye": lambda: split_sequentially("fisheye"),
    "alleys-spread": lambda: split_evenly(load_sorted_items("alleys")),
    "crowded-boxes": split_crowded_boxes,
}
"""Each returns the training set, and the test sets by name."""


def benchmark_farm(farm, train_set, test_sets, recipe):
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "farm.onnx")
        try:
            result = finetune.train_model(train_set.drop_masks(), model_path, recipe, BUNDLED_MODEL_PATH)
            outcome = f"accepted after {result.history['step'].max()} steps. {result.comparison}"
        except WorseModelError as error:
            model_path, outcome = model_path.with_suffix(".rejected.onnx"), f"REJECTED. {error}"
        rows = []
        for model_name, model in (("bundled", Model()), ("trained", Model(model_path))):
            for test_name, test_set in test_sets.items():
                scores = score_model(model, test_set)
                row = {"scored on": test_name, "images": len(test_set), "model": model_name}
                rows.append(row | {metric: scores[metric] for metric in METRICS if metric in scores})
    print_table(f"{farm}: {outcome}", sorted(rows, key=lambda row: row["scored on"]), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("farms", nargs="*", default=list(FARM_SPLITS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="default: 20 for each image that is not held out")
    arguments = parser.parse_args()
    for farm in arguments.farms:
        recipe = Recipe(minutes=None, steps=arguments.steps, seed=arguments.seed, device="cpu")
        benchmark_farm(farm, *FARM_SPLITS[farm](), recipe)


if __name__ == "__main__":
    main()
