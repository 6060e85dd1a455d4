"""Tests of mask generation from boxes, with the CAM and meta-model generators."""

import numpy as np
import pytest
import supervision as sv

import pigbridge
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.weak.annotate import annotate_masks, create_mask_generator, fill_boxes
from pigbridge.training.weak.metamodel import MetaModel, select_training_items
from tests.helpers.requirements import skip_or_fail
from tests.helpers.training_data import build_two_part_dataset, decode_masks


def compute_mean_iou(predicted, expected):
    masks_by_name = {item.name: decode_masks(item) for item in predicted.items}
    return np.mean(
        [sv.mask_iou_batch(masks_by_name[item.name], decode_masks(item)).diagonal().mean() for item in expected.items]
    )


@pytest.fixture(scope="module")
def cam_segmenter(ground_truth):
    try:
        return create_mask_generator("cam", ground_truth.drop_masks(), None, "cpu")
    except pigbridge.InputError as error:
        skip_or_fail(f"needs models from Hugging Face: {error}")


def test_cam_masks_have_higher_iou_than_filled_boxes(ground_truth, cam_segmenter):
    box_masks, cam_masks = (
        annotate_masks(ground_truth.drop_masks(), generator) for generator in (fill_boxes, cam_segmenter)
    )
    assert compute_mean_iou(cam_masks, ground_truth) > compute_mean_iou(box_masks, ground_truth) + 0.1


def test_meta_model_learns_which_input_is_reliable(ground_truth, cam_segmenter):
    masks_by_name = {item.name: decode_masks(item) for item in ground_truth.items}
    training_items, test_set = ground_truth.items[:2], Dataset(ground_truth.items[2:])
    for fake_sam, min_iou in ((lambda prompts: (masks_by_name[prompts.name], None), 0.97), (fill_boxes, 0.7)):
        meta_model = MetaModel(training_items, fake_sam, cam_segmenter)
        assert compute_mean_iou(annotate_masks(test_set.drop_masks(), meta_model), test_set) > min_iou


def test_meta_model_rejects_model_labeled_training_masks(ground_truth):
    with pytest.raises(pigbridge.InputError, match="ground-truth masks"):
        select_training_items(annotate_masks(ground_truth.drop_masks(), fill_boxes))


def test_empty_mask_falls_back_to_box_with_zero_confidence():
    dataset = build_two_part_dataset().drop_masks()
    (item,) = annotate_masks(dataset, lambda _: (np.zeros((2, 120, 160), bool), np.ones(2))).items
    assert [(annotation["area"], annotation["score"]) for annotation in item.objects] == [(71 * 37, 0), (25 * 21, 0)]
