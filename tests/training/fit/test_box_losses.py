"""Tests of the box-supervised losses. Equation numbers refer to the paper cited in the module under test."""

import cv2
import numpy as np
import pytest
import torch

from pigbridge.training.fit import box_losses


def test_ema_update_moves_teacher_towards_student():  # Eq. 1
    teacher, student = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    teacher.weight.data.fill_(1)
    student.weight.data.fill_(3)
    box_losses.update_ema_teacher(teacher, student, 0.999)
    assert (teacher.weight.item(), student.weight.item()) == pytest.approx((1.002, 3))


def test_box_matching_assigns_confident_predictions_first():  # Algorithm 1
    iou = np.array([[0.9, 0.6, 0, 0], [0.7, 0, 0, 0], [0, 0, 0.9, 0], [0, 0, 0, 0.5]])
    assert box_losses.match_boxes(np.array([0.6, 0.9, 0.4, 0.8]), iou).tolist() == [1, 0, -1, -1]


def test_projection_loss_depends_only_on_axis_projections():  # Eq. 5
    box_mask, corner_mask = torch.ones(1, 2, 2), torch.tensor([[[1.0, 0], [0, 0]]])
    assert box_losses.compute_projection_loss(torch.eye(2)[None], box_mask).item() == pytest.approx(0, abs=1e-5)
    assert box_losses.compute_projection_loss(corner_mask, box_mask).item() == pytest.approx(2 * (1 - 2 / 3), abs=1e-4)


def test_color_loss_applies_only_to_neighbors_of_similar_color():  # Eqs. 6 and 7
    logits, box_mask = torch.logit(torch.tensor([[[0.9, 0.2]]])), torch.ones(1, 1, 2)
    uniform_lab = torch.zeros(1, 3, 1, 2)
    assert box_losses.compute_color_loss(logits, uniform_lab, box_mask).item() == pytest.approx(
        -np.log(0.9 * 0.2 + 0.1 * 0.8), rel=1e-5
    )
    assert box_losses.compute_color_loss(logits, uniform_lab + torch.tensor([0, 30.0]), box_mask).item() == 0


def test_lab_conversion_matches_opencv():
    pink = np.array([[[178, 184, 216]]], np.float32)
    lab = box_losses.convert_bgr_to_lab(torch.tensor(pink).permute(2, 0, 1)[None]).flatten().numpy()
    assert lab == pytest.approx(cv2.cvtColor(pink / 255, cv2.COLOR_BGR2Lab).ravel(), abs=0.3)


def test_boxteacher_loss_scales_with_square_root_of_confidence():
    pseudo_masks = torch.tensor([[[1.0, 1], [0, 0]]])
    high_confidence_loss, low_confidence_loss = (
        box_losses.compute_boxteacher_loss(0 * pseudo_masks, pseudo_masks, torch.tensor([confidence])).item()
        for confidence in (1.0, 0.25)
    )
    assert high_confidence_loss == pytest.approx(2 * low_confidence_loss)
