"""The first paper's protocol: fine-tune a model trained on masks of other data, with only the new dataset's boxes.

python bench/box_supervision.py --keep DIRECTORY [--steps N] [--seeds N] [--validation]

Every run starts from the bundled model. `box-losses` has no teacher, `paper` has the averaged teacher, and in `train`
the initial model first predicts pseudo-masks in the boxes, as in `pigbridge train`. No pen or plant is in both the
training and the test set. `--validation` scores one of the training pens or plants instead of the test set: use it to
try a change. Finished runs are cached in DIRECTORY, so the command can be stopped and resumed.
"""

import argparse
import itertools
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from common import print_table
from paper_utils import load_leaves, load_nursery, run_cached, summarize_runs, use_single_thread

from pigbridge.training.fit.config import Recipe
from pigbridge.training.fit.finetune import add_pseudo_masks
from pigbridge.training.fit.trainer import fit_network
from pigbridge.training.labels.metrics import score_model
from pigbridge.training.scenes.augment import build_plain_assets
from pigbridge.training.weak.annotate import create_mask_generator
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH, Model

DATASET_LOADERS = {"nursery": load_nursery, "leaves": load_leaves}
RECIPE = Recipe(minutes=None, size_px=192, device="cpu")
METHODS = ("true-masks", "box-losses", "paper", "train")


@cache
def prepare_training(data, method, validation):
    """Return the training images and the recipe of one method."""
    train_set, recipe = DATASET_LOADERS[data](validation=validation)[0], RECIPE
    if method != "true-masks":
        train_set = train_set.drop_masks()
    if method == "box-losses":
        recipe = replace(recipe, box_method="boxinst")
    if method == "train":
        train_set, recipe = add_pseudo_masks(
            train_set, recipe, create_mask_generator("model", train_set, Model(threads=1))
        )
    return list(train_set), recipe


def evaluate_model(model_path, data, validation):
    scores = score_model(Model(model_path, threads=1), DATASET_LOADERS[data](validation=validation)[1])
    return {name: scores[name] for name in ("box_ap", "mask_ap")}


def run_experiment(data, method, seed, steps, validation):
    if method == "start":
        return evaluate_model(BUNDLED_MODEL_PATH, data, validation)
    images, recipe = prepare_training(data, method, validation)
    student, _ = fit_network(
        onnx_io.load_network(BUNDLED_MODEL_PATH), build_plain_assets(images), replace(recipe, steps=steps, seed=seed)
    )
    with tempfile.TemporaryDirectory() as directory:
        onnx_io.save_network(student, Path(directory, "student.onnx"))
        return evaluate_model(Path(directory, "student.onnx"), data, validation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    use_single_thread()
    jobs = [("start", 0), *itertools.product(METHODS, range(arguments.seeds))]
    common_settings = {"steps": arguments.steps, "validation": arguments.validation}
    runs = pd.DataFrame(
        run_cached(arguments.keep, run_experiment, data=data, method=method, seed=seed, **common_settings)
        for data, (method, seed) in itertools.product(DATASET_LOADERS, jobs)
    )
    table = summarize_runs(runs, ["data", "method"], ["box_ap", "mask_ap"])
    print_table(f"The student after {arguments.steps} steps, over {arguments.seeds} seeds", table, 1)
