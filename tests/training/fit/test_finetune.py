from dataclasses import replace

import pytest
import torch

import pigbridge
from pigbridge.training.fit import finetune, trainer
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.metrics import score_model
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH
from tests.helpers.training_data import TINY_RECIPE, write_zero_recall_model


@pytest.fixture(scope="module")
def zero_recall_model(tmp_path_factory):
    return write_zero_recall_model(tmp_path_factory.mktemp("model") / "zero_recall.onnx")


def test_training_on_boxes_restores_recall_and_keeps_frozen_layers(coco_labels_path, zero_recall_model, tmp_path):
    dataset, output_path = read_dataset(coco_labels_path), tmp_path / "farm.onnx"
    recipe = replace(TINY_RECIPE, steps=20, size_px=160)
    result = finetune.train_model(dataset.drop_masks(), output_path, recipe, zero_recall_model)
    assert result.comparison.before["mask_ap"] < 5
    assert result.comparison.model_labeled_metrics == ("mask_ap",)
    assert score_model(pigbridge.Model(output_path), Dataset(dataset.items[-2:]))["mask_ap"] > 60
    before, after = (onnx_io.load_network(path).state_dict() for path in (zero_recall_model, output_path))
    frozen_keys = [key for key in before if "running_" in key or key.startswith(("mask_head", "backbone.conv_stem"))]
    assert all(torch.equal(before[key], after[key]) for key in frozen_keys)


def test_training_rejects_single_labeled_image(coco_labels_path, tmp_path):
    dataset = Dataset(read_dataset(coco_labels_path).items[:1])
    with pytest.raises(pigbridge.InputError, match="at least two"):
        finetune.train_model(dataset, tmp_path / "farm.onnx", TINY_RECIPE, BUNDLED_MODEL_PATH)


def test_validation_scores_masks_despite_box_only_crowd(coco_labels_path, tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "fit_network", lambda network, *_, **__: (network, trainer.TrainingProgress(step=1)))
    crowd = {"category": "pig", "iscrowd": 1, "bbox": [0, 0, 30, 20]}
    items = [replace(item, annotations=[*item.annotations, crowd]) for item in read_dataset(coco_labels_path).items[:2]]
    result = finetune.train_model(Dataset(items), tmp_path / "farm.onnx", TINY_RECIPE, BUNDLED_MODEL_PATH)
    assert result.comparison.after["mask_ap"] == result.comparison.before["mask_ap"] > 60


def test_training_resumes_after_interruption(coco_labels_path, zero_recall_model, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "_REPORT_INTERVAL_STEPS", 1)
    dataset, recipe, steps = read_dataset(coco_labels_path), replace(TINY_RECIPE, steps=4), []

    def interrupt_once(_, row):
        steps.append(row["step"])
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune.train_model(dataset, tmp_path / "farm.onnx", recipe, zero_recall_model, on_progress=interrupt_once)
    finetune.train_model(dataset, tmp_path / "farm.onnx", recipe, zero_recall_model, on_progress=interrupt_once)
    assert steps == [1, 2, 3, 3, 4]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["farm.curves.csv", "farm.curves.png", "farm.onnx"]
