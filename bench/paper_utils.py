"""The dataset splits and the result cache that the benchmarks of the two papers share."""

import json
from dataclasses import replace

import cv2
import torch
from common import require_data

from pigbridge.training.labels import part_merging
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset

NURSERY_TEST_RANGES = [(11, 11), (13, 13), (15, 15), (18, 18), (20, 28), (39, 42), (57, 66), (73, 86), (98, 100)]
"""Inclusive ranges of image numbers. They hold every image of some pens, and none of the other three pens."""
NURSERY_VALIDATION_RANGES = [(29, 38), (43, 47), (54, 56), (92, 97)]
"""The training pen with the wide-angle camera."""
LEAVES_VALIDATION_RANGES = [(41, 60), (101, 120), (161, 180)]
"""The third plant. The training images show three plants, each from three cameras."""


def load_nursery(*, validation=False):
    """Return the training and test sets. With `validation`, both are parts of the training set."""
    train_set, test_set = _split_by_ranges(read_dataset(require_data("other-farms/nursery")), NURSERY_TEST_RANGES)
    return _split_by_ranges(train_set, NURSERY_VALIDATION_RANGES) if validation else (train_set, test_set)


def load_leaves(*, validation=False):
    """Return the training and test sets. With `validation`, both are parts of the training set."""
    train_set = read_dataset(require_data("leaves/train"))
    if validation:
        return _split_by_ranges(train_set, LEAVES_VALIDATION_RANGES)
    return train_set, read_dataset(require_data("leaves/test"))


def merge_leaves(dataset):
    """Merge the leaves of each image into one plant."""
    grouped_items = [
        replace(item, annotations=[annotation | {"group_id": 1} for annotation in item.annotations])
        for item in dataset.items
    ]
    return part_merging.merge_parts_by_id(Dataset(grouped_items), "plant")


LEVEL_TRANSFORMS = {"leaves": lambda dataset: dataset, "plants": merge_leaves}
"""Converts the leaf dataset to each annotation level."""


def _split_by_ranges(dataset, held_out_ranges):
    held_out_names = {f"{number:03}.jpg" for first, last in held_out_ranges for number in range(first, last + 1)}
    items = sorted(dataset.items, key=lambda item: item.name)
    return (
        Dataset([item for item in items if item.name not in held_out_names]),
        Dataset([item for item in items if item.name in held_out_names]),
    )


def use_single_thread():
    cv2.setNumThreads(0)
    torch.set_num_threads(1)


def run_cached(cache_directory, run_experiment, **settings):
    """Return the settings with the metrics of `run_experiment`, which runs only if they are not yet cached."""
    path = cache_directory / ("-".join(map(str, settings.values())) + ".json")
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings | run_experiment(**settings)))
        print(path.read_text(), flush=True)
    return json.loads(path.read_text())


def summarize_runs(runs, group_columns, metric_columns):
    """Compute the mean, standard deviation and range of each metric over the seeds."""
    table = runs.groupby(group_columns, sort=False)[metric_columns].agg(["mean", "std", "min", "max"])
    table.columns = table.columns.map(" ".join)
    return table.reset_index()
