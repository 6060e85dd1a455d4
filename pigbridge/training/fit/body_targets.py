"""Refinement of the detection targets of box-only labels, using the network's predicted masks.

The detector's heatmap peaks at the body's centroid and follows its orientation. The centre of a box, however, may lie
on the floor or on another pig, and a box that is clipped by the scene border is no longer tight.
"""

import torch
from torch import Tensor

from pigbridge.training.scenes.composer import BOX, CENTER, COVARIANCE
from pigbridge.vision.network import Network, build_crop_grid
from pigbridge.vision.tensor_layout import CROP_CELLS, CROP_MARGIN

_MIN_MASK_CELLS = 60
"""A smaller mask is unreliable, so its target is left unchanged."""


@torch.no_grad()
def refine_box_targets(targets: Tensor, network: Network, features: Tensor, size_px: int) -> Tensor:
    """Give box-only labels the centroid and covariance of their predicted masks, and tighten clipped boxes.

    Args:
        targets: The batch's target tables, shape (B, N, 10).
        network: The network whose mask head is prompted with the boxes.
        features: Its features for the batch.
        size_px: The side of each scene.

    Returns:
        A refined copy of `targets`.
    """
    targets = targets.clone()
    for scene_index, rows in enumerate(targets):
        box_only_indices = rows[:, COVARIANCE.start].isnan().nonzero()[:, 0]
        if len(box_only_indices):
            logits = network.predict_masks(features[scene_index, None], rows[None, box_only_indices, BOX])[0]
            rows[box_only_indices] = _measure_masks(rows[box_only_indices], logits, size_px)
    return targets


def _measure_masks(rows: Tensor, logits: Tensor, size_px: int) -> Tensor:
    boxes, refined = rows[:, BOX], rows.clone()
    positions = build_crop_grid(boxes, CROP_CELLS).flatten(1, 2)
    in_box = ((positions >= boxes[:, None, :2]) & (positions <= boxes[:, None, 2:])).all(dim=2, keepdim=True)
    in_mask = in_box & (logits.flatten(1)[..., None] > 0)
    cell_counts = in_mask.sum(dim=1)
    refined[:, CENTER] = (positions * in_mask).sum(dim=1) / cell_counts
    x, y = (positions - refined[:, None, CENTER]).unbind(2)
    refined[:, COVARIANCE] = (torch.stack([x * x, x * y, y * y], dim=2) * in_mask).sum(dim=1) / cell_counts

    half_cell = (boxes[:, 2:] - boxes[:, :2]) * CROP_MARGIN / CROP_CELLS / 2
    min_xy, max_xy = positions.where(in_mask, torch.inf).amin(dim=1), positions.where(in_mask, -torch.inf).amax(dim=1)
    is_clipped = ((boxes[:, :2] <= 0) | (boxes[:, 2:] >= size_px)).any(dim=1, keepdim=True)
    refined[:, BOX] = torch.cat([min_xy - half_cell, max_xy + half_cell], dim=1).where(is_clipped, boxes)
    return refined.where(cell_counts >= _MIN_MASK_CELLS, rows)
