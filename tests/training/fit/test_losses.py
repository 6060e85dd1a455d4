"""Tests of the detection and mask losses. Equation numbers refer to the paper cited in `box_losses`."""

import numpy as np
import pytest
import torch

from pigbridge.training.fit import losses


def test_focal_loss_and_iou_match_known_values():  # Eq. 4
    focal_loss = losses.compute_focal_loss(torch.zeros(2), torch.tensor([1.0, 0]))
    assert focal_loss.tolist() == pytest.approx([0.25 * 0.25 * np.log(2), 0.75 * 0.25 * np.log(2)])
    iou, _ = losses.compute_iou_and_giou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 0, 3, 2]))
    assert iou.item() == pytest.approx(1 / 3)


def test_dice_loss_matches_known_value():  # Eq. 8
    masks, pseudo_masks = torch.tensor([[[1.0, 0], [0, 0]]]), torch.tensor([[[1.0, 1], [0, 0]]])
    assert losses.compute_dice_loss(masks, pseudo_masks).item() == pytest.approx(1 / 3, abs=1e-4)
