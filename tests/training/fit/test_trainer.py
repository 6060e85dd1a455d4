from dataclasses import replace

import numpy as np
import pytest
import supervision as sv
import torch

import pigbridge
from pigbridge.training.fit import trainer
from pigbridge.training.fit.config import IMAGENET_RECIPE, PAPER_RECIPE, Recipe
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.scenes.augment import build_plain_assets
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH
from pigbridge.vision.network import MaskHead
from tests.helpers.training_data import TINY_RECIPE


def test_ema_teacher_retains_initial_weights_only_when_fine_tuning():
    def compute_retained_fraction(recipe):
        return np.prod([trainer.compute_ema_decay(recipe, step) for step in range(1, 101)])

    assert compute_retained_fraction(Recipe()) == pytest.approx(0.999**100)
    assert compute_retained_fraction(IMAGENET_RECIPE) < 0.001


def test_sgd_learning_rate_follows_paper_schedule():
    learning_rates = [
        PAPER_RECIPE.learning_rate * trainer.compute_learning_rate_factor(PAPER_RECIPE, step / 36_000)
        for step in (0, 1000, 23_999, 24_001, 35_000)
    ]
    assert learning_rates == pytest.approx([4e-6, 0.04, 0.04, 0.004, 4e-5])


def test_box_supervision_trains_new_mask_head(coco_labels_path, rendered_frames, tmp_path):
    def compute_mean_iou(network, file_name):
        onnx_io.save_network(network, tmp_path / file_name)
        _, image, expected = rendered_frames[5]
        masks = pigbridge.segment(image, sv.Detections(expected.xyxy), model=tmp_path / file_name).mask
        return sv.mask_iou_batch(masks.to_dense(), expected.mask.to_dense()).diagonal().mean()

    torch.manual_seed(0)
    network = onnx_io.load_network(BUNDLED_MODEL_PATH)
    network.mask_head = MaskHead()
    initial_iou = compute_mean_iou(network, "before.onnx")
    assets = build_plain_assets(read_dataset(coco_labels_path).drop_masks())
    assert all(not labeled_image.instance_map.any() for labeled_image in assets.labeled_images)
    recipe = replace(TINY_RECIPE, steps=130, batch=4, learning_rate=3e-3, keep_start=False)
    trained_network, _ = trainer.fit_network(network, assets, recipe)
    assert compute_mean_iou(trained_network, "after.onnx") > max(initial_iou + 0.15, 0.7)
