"""Tests of the commands `train`, `adapt` and `evaluate`."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import supervision as sv

import pigbridge
from pigbridge.training.adapt import self_training
from pigbridge.training.fit import finetune
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.metrics import score_model
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH
from tests.helpers.training_data import corrupt_edge_head, write_zero_recall_model

MASK_BIAS_REDUCTION = 9


@pytest.fixture
def fake_sam(monkeypatch, rendered_frames):
    """Replace SAM, which takes seconds for each image, with a lookup of the ground-truth masks."""

    def predict_masks(image, boxes):
        expected = min(rendered_frames, key=lambda frame: cv2.norm(frame[1], image, cv2.NORM_L1))[2]
        return expected.mask.to_dense()[sv.box_iou_batch(boxes, expected.xyxy).argmax(axis=1)], np.ones(len(boxes))

    monkeypatch.setattr(self_training, "SamSegmenter", lambda device: SimpleNamespace(predict_masks=predict_masks))


def test_train_rejects_model_if_only_mask_ap_drops(run_cli, coco_labels_path, tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "fit_network", corrupt_edge_head)
    dataset = Dataset(read_dataset(coco_labels_path).items[:3]).drop_masks()
    (tmp_path / "boxes.json").write_text(json.dumps(dataset.to_coco()))
    result = run_cli("train", "boxes.json", "--images", coco_labels_path.parent, "-o", "farm.onnx")
    assert result.exit_code == 1
    assert "On 1 held-out image" in result.output
    assert "mask AP (model-labelled) went from" in result.output
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["farm.rejected.onnx"]


def test_distributed_training_writes_one_model_usable_by_run(run_cli, coco_labels_path, video_path, tmp_path):
    initial_model = write_zero_recall_model(tmp_path / "zero_recall.onnx")
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun += ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    arguments = ["train", coco_labels_path, "-o", "farm.onnx", "--model", initial_model]
    arguments += ["--steps", "20", "--batch", "2", "--device", "cpu", "--partly-labelled"]
    subprocess.run(
        [*torchrun, "-m", "pigbridge_cli", *arguments],
        check=True,
        capture_output=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert not len(pigbridge.run(video_path, tmp_path / "before", model=initial_model, rate_hz=1).pigs)
    assert len(pigbridge.run(video_path, tmp_path / "out", model="farm.onnx", rate_hz=2).pigs) == 4
    assert "never replaced" in run_cli(*arguments).output


def test_train_with_backgrounds_restores_recall(run_cli, coco_labels_path, tmp_path):
    (tmp_path / "floors").mkdir()
    cv2.imwrite(str(tmp_path / "floors/a.png"), np.full((300, 400, 3), 60, np.uint8))
    initial_model = write_zero_recall_model(tmp_path / "zero_recall.onnx")
    held_out_image = read_dataset(coco_labels_path)[-1].image
    options = ["--model", initial_model, "--backgrounds", "floors", "--steps", 20, "--batch", 2]
    run_cli("train", coco_labels_path, "-o", "farm.onnx", *options)
    assert [len(pigbridge.detect(held_out_image, model=model)) for model in (initial_model, "farm.onnx")] == [0, 4]


def test_adapt_corrects_undersized_masks_and_never_overwrites_model(
    run_cli, video_path, coco_labels_path, tmp_path, monkeypatch
):
    network = onnx_io.load_network(BUNDLED_MODEL_PATH)
    network.mask_head.controller.bias.data[-1] -= MASK_BIAS_REDUCTION
    onnx_io.save_network(network, tmp_path / "thin.onnx")
    recipe = replace(self_training.ADAPT_RECIPE, steps=20, batch=2, size_px=160)
    monkeypatch.setattr(self_training, "ADAPT_RECIPE", recipe)
    result = run_cli("adapt", video_path, "-o", "farm.onnx", "--model", "thin.onnx", "--minutes", 1)
    if "Cannot load the model" in result.output:
        pytest.skip("needs SAM 2.1 from Hugging Face")
    assert "mask AP (model-labelled) went from" in result.output
    before, after = (
        score_model(pigbridge.Model(name), read_dataset(coco_labels_path)) for name in ("thin.onnx", "farm.onnx")
    )
    assert after["mask_ap"] > before["mask_ap"] + 10
    assert cv2.imread(str(tmp_path / "farm.before-after.jpg")).shape[1] == 1600
    assert "never replaced" in run_cli("adapt", video_path, "-o", "farm.onnx").output


@pytest.mark.usefixtures("fake_sam")
def test_adapt_rejects_worse_model(run_cli, video_path, tmp_path, monkeypatch):
    monkeypatch.setattr(self_training, "fit_network", corrupt_edge_head)
    result = run_cli("adapt", video_path, "-o", "farm.onnx", "--minutes", 1)
    assert result.exit_code == 1
    assert "worse than the initial model" in result.output
    assert [path.name for path in tmp_path.glob("farm*")] == ["farm.rejected.onnx"]


def test_adapt_rejects_input_without_pigs(run_cli, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((200, 300, 3), 90, np.uint8))
    assert "detects only 0 pigs" in run_cli("adapt", tmp_path, "-o", "farm.onnx").output
    assert not (tmp_path / "farm.onnx").exists()


def test_evaluate_reports_average_precision(run_cli, coco_labels_path):
    scores = json.loads(run_cli("evaluate", coco_labels_path, "--json").output)
    assert scores["mask_ap50"] > 90
    assert scores["box_ap"] <= scores["box_ap50"]


def test_evaluate_reports_tracking_metrics(run_cli, tmp_path):
    frames = range(1, 11)
    (tmp_path / "truth.txt").write_text("".join(f"{frame},1,10,10,50,50\n" for frame in frames))
    (tmp_path / "predicted.txt").write_text("".join(f"{frame},{1 + (frame > 8)},10,10,50,50\n" for frame in frames))
    scores = json.loads(run_cli("evaluate", "truth.txt", "--tracks", "predicted.txt", "--json").output)
    assert scores == {
        "hota": pytest.approx(100 * 0.68**0.5, abs=0.01),
        "idf1": 80,
        "identity_recall": 80,
        "switches": 1,
    }
