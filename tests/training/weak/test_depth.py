import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pigbridge
from pigbridge.training.weak.depth import create_depth_provider, split_foreground
from pigbridge.training.weak.prompts import BoxPrompts, rasterize_boxes
from tests.helpers.training_data import build_two_part_dataset


def test_overlap_is_assigned_to_box_with_closest_mean_depth():
    boxes, foreground = np.array([[0, 0, 6, 1], [4, 0, 10, 1]], float), np.ones((1, 10), bool)
    for depth, expected_areas in (
        ([1] * 6 + [3] * 4, [6, 4]),
        ([1] * 4 + [3] * 6, [4, 6]),
        ([1] * 4 + [np.nan] * 2 + [3] * 4, [5, 5]),
    ):
        masks = split_foreground(foreground, boxes, np.array([depth], float))
        assert masks.sum(axis=(1, 2)).tolist() == expected_areas


@given(st.integers(0, 10_000), st.integers(0, 12), st.booleans())
def test_foreground_pixels_in_boxes_belong_to_exactly_one_instance(seed, box_count, use_depth):
    rng = np.random.default_rng(seed)
    corners, foreground = rng.uniform(-5, 25, (box_count, 2)), rng.random((30, 30)) < 0.7
    boxes = np.hstack([corners, corners + rng.uniform(1, 15, (box_count, 2))])
    masks = split_foreground(foreground, boxes, rng.random((30, 30)) if use_depth else None)
    box_masks = rasterize_boxes(boxes, (30, 30))
    assert (masks.sum(axis=0) == (foreground & box_masks.any(axis=0))).all()
    assert not (masks & ~box_masks).any()


def test_depth_files_are_matched_by_name_and_validated(tmp_path):
    dataset = build_two_part_dataset()
    prompts = BoxPrompts.from_item(dataset.items[0])
    with pytest.raises(pigbridge.InputError, match=r"a.jpg: no depth file"):
        create_depth_provider(str(tmp_path), dataset)
    cv2.imwrite(str(tmp_path / "a.png"), np.array([[0, 1500, 2000, 40_000]] * 3, np.uint16))
    get_depth = create_depth_provider(str(tmp_path), dataset)
    assert get_depth(prompts)[0, ::40] == pytest.approx([np.nan, 1500, 2000, 40_000], nan_ok=True)
    for invalid_map, message in ((np.ones((4, 4), np.uint16), "Align"), (prompts.image, "single channel")):
        cv2.imwrite(str(tmp_path / "a.png"), invalid_map)
        with pytest.raises(pigbridge.InputError, match=message):
            get_depth(prompts)
    (tmp_path / "a.png").write_text("not an image")
    with pytest.raises(pigbridge.InputError, match=r"a.png is not a"):
        get_depth(prompts)


def test_depth_model_loads_from_directory(tmp_path):
    from transformers import DPTConfig, DPTForDepthEstimation, DPTImageProcessor

    dataset = build_two_part_dataset()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "fusion_hidden_size": 16, "neck_hidden_sizes": [8] * 4}
    layers = {"num_hidden_layers": 4, "num_attention_heads": 2, "backbone_out_indices": [0, 1, 2, 3]}
    model = DPTForDepthEstimation(DPTConfig(image_size=64, **sizes, **layers))
    model.head.head[-2].bias.data.fill_(3)
    model.save_pretrained(tmp_path)
    DPTImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    depth = create_depth_provider(str(tmp_path), dataset, "cpu")(BoxPrompts.from_item(dataset.items[0]))
    assert depth == pytest.approx(np.full((120, 160), 3), abs=0.1)
