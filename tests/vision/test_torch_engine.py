from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import pigbridge
from pigbridge.video.frame import Frame
from pigbridge.vision.engines import OpenVinoEngine
from pigbridge.vision.masks import compute_mask_regions, sample_crops
from pigbridge.vision.model import BUNDLED_MODEL_PATH
from pigbridge.vision.tensor_layout import EDGE_CELLS
from pigbridge.vision.torch_engine import TorchEngine
from tests.helpers.network import wait_until


def test_torch_outputs_match_openvino_elementwise(rendered_frames):
    openvino_engine = OpenVinoEngine(BUNDLED_MODEL_PATH, precision="f32")
    torch_engine = TorchEngine(BUNDLED_MODEL_PATH, "cpu")
    _, image, ground_truth = rendered_frames[0]
    # OpenCV rounds sampling positions to 1/32 of a cell. Corners at multiples of 8 px need no rounding.
    regions = (compute_mask_regions(ground_truth.xyxy) / 8).round() * 8
    cells, features = openvino_engine.encode_image(image)
    torch_cells, torch_features = torch_engine.encode_image(image)
    assert cells == pytest.approx(torch_cells, rel=0.01, abs=0.01)
    logits, attributes = openvino_engine.predict_masks(features, regions)
    torch_logits, torch_attributes = torch_engine.predict_masks(torch_features, regions)
    assert logits == pytest.approx(torch_logits, abs=0.02)
    assert attributes == pytest.approx(torch_attributes, abs=0.02)
    coarse_logits = np.stack([cv2.resize(mask, (EDGE_CELLS, EDGE_CELLS)) for mask in logits])
    patches = np.concatenate([sample_crops(image, regions, EDGE_CELLS), coarse_logits[..., None]], axis=3)
    assert openvino_engine.refine_masks(patches) == pytest.approx(torch_engine.refine_masks(patches), abs=0.02)


def test_torch_masks_match_openvino_for_unaligned_boxes(rendered_frames):
    model, coarse_logits, refined_logits = pigbridge.Model(), [], []
    for model.engine in (OpenVinoEngine(BUNDLED_MODEL_PATH, precision="f32"), TorchEngine(BUNDLED_MODEL_PATH, "cpu")):
        encoded = model.encode_frame(Frame.from_image(rendered_frames[0][1]), 1.0)
        masks = encoded.predict_masks(rendered_frames[0][2].xyxy)
        coarse_logits.append(masks.logits)
        refined_logits.append(encoded.refine_masks(masks).logits)
    assert np.abs(coarse_logits[0] - coarse_logits[1]).mean() < 0.1
    assert ((coarse_logits[0] > 0) == (coarse_logits[1] > 0)).mean() > 0.997
    assert ((refined_logits[0] > 0) == (refined_logits[1] > 0)).mean() > 0.997


def test_concurrent_requests_are_batched_by_size_and_get_correct_results(rendered_frames):
    engine = TorchEngine(BUNDLED_MODEL_PATH, "cpu")
    images = [image[: 128 + 32 * (index % 2)] for index, (_, image, _) in enumerate(rendered_frames[::10])]
    expected_cells, batch_sizes = [engine.encode_image(image)[0] for image in images], []
    engine._network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    with ThreadPoolExecutor(len(images)) as pool:
        with engine._inference_lock:
            results = pool.map(engine.encode_image, images)
            wait_until(lambda: len(engine._pending) == len(images))
        for (cells, _), expected in zip(results, expected_cells, strict=True):
            assert cells == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert batch_sizes == [5, 5]
