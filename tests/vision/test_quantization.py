"""INT8 inference must agree with floating point."""

import platform
from pathlib import Path

import numpy as np
import pytest
import supervision as sv

import pigbridge
from pigbridge.training.fit.export import export_calibrated_model
from pigbridge.training.scenes.augment import build_plain_assets
from pigbridge.video.frame import Frame
from pigbridge.vision import onnx_io

FORMAT_1_MODEL_PATH = Path(__file__).parents[1] / "formats" / "format-1.onnx"
pytestmark = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86 CPU")


def assert_int8_matches_float(model, rendered_frames):
    for _, image, truth in rendered_frames[::40]:
        float_frame, int8_frame = (
            variant.encode_frame(Frame.from_image(image), 0.8) for variant in (model, model.with_video_engine())
        )
        assert not np.array_equal(float_frame.cells, int8_frame.cells)
        ious = sv.box_iou_batch(float_frame.detect_pigs(0.4).xyxy, int8_frame.detect_pigs(0.4).xyxy)
        assert ious.max(axis=1).min() > 0.93
        float_areas, int8_areas = (
            encoded.refine_masks(encoded.predict_masks(truth.xyxy)).compute_areas_and_centers()[0]
            for encoded in (float_frame, int8_frame)
        )
        assert int8_areas == pytest.approx(float_areas, rel=0.01)


def test_bundled_model_in_int8_matches_float(rendered_frames):
    assert_int8_matches_float(pigbridge.Model(device="cpu"), rendered_frames)


def test_model_without_ranges_runs_in_float_until_calibrated(rendered_frames, labeled_images, tmp_path):
    uncalibrated = pigbridge.Model(FORMAT_1_MODEL_PATH, "cpu")
    assert uncalibrated.with_video_engine().engine is uncalibrated.engine
    network = onnx_io.load_network(FORMAT_1_MODEL_PATH)
    export_calibrated_model(network, tmp_path / "new.onnx", "", build_plain_assets(labeled_images), scene_count=8)
    assert_int8_matches_float(pigbridge.Model(tmp_path / "new.onnx", "cpu"), rendered_frames)
