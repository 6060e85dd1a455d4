"""Fixtures shared by the tests of the training package."""

import functools

import pytest

from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from tests.helpers.label_files import save_image, write_and_read_labels


@pytest.fixture
def read_labels(tmp_path):
    """A function that writes label files to a directory that contains images/a.jpg, and reads it as a dataset."""
    save_image(tmp_path / "images/a.jpg")
    return functools.partial(write_and_read_labels, tmp_path)


@pytest.fixture(scope="module")
def ground_truth(coco_labels_path):
    """Three rendered images with exact masks."""
    return Dataset(read_dataset(coco_labels_path).items[:3])
