"""Box-supervised mask losses, and the mean teacher that goes with them.

Equation and algorithm numbers throughout this package refer to the paper "Weakly supervised learning through box
annotations for pig instance segmentation". This module has its Eqs. 1 and 5 to 8 and Algorithm 1, and alternatives.

Masks are crops of shape (N, S, S) around each prompt, and `box_mask` is 1 in the cells inside the labelled box. Each
loss has shape (N,).
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.array_utils import Array
from pigbridge.training.fit.losses import compute_dice_loss

MIN_MATCH_CONFIDENCE = 0.5
MIN_MATCH_IOU = 0.5
MIN_COLOR_SIMILARITY = 0.3
_PRIOR_RADIUS = 0.3
"""Radius of the central ellipse that is assumed to be foreground, where the box spans -1 to 1."""


@torch.no_grad()
def update_ema_teacher(teacher: nn.Module, student: nn.Module, decay: float) -> None:
    """Apply Eq. 1 to weights and batch statistics: teacher = decay * teacher + (1 - decay) * student."""
    teacher_tensors, student_tensors = (
        [tensor for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]
        for network in (teacher, student)
    )
    torch._foreach_lerp_(teacher_tensors, student_tensors, 1 - decay)


def match_boxes(confidence: Array, iou: Array) -> Array:
    """Match predictions to labelled boxes greedily, in order of confidence (Algorithm 1).

    Args:
        confidence: The confidence of each prediction, shape (P,).
        iou: The IoU of each prediction with each labelled box, shape (P, N).

    Returns:
        For each labelled box, the index of its prediction or -1.
    """
    assignment = np.full(iou.shape[1], -1)
    for prediction_index in np.argsort(-confidence, kind="stable"):
        if confidence[prediction_index] < MIN_MATCH_CONFIDENCE:
            break
        unmatched_iou = np.where(assignment < 0, iou[prediction_index], -1)
        if unmatched_iou.max(initial=-1) > MIN_MATCH_IOU:
            assignment[unmatched_iou.argmax()] = prediction_index
    return assignment


def compute_projection_loss(masks: Tensor, box_mask: Tensor) -> Tensor:
    """Return Eq. 5: the Dice loss between the projections of the mask and of the box onto each axis."""
    return compute_dice_loss(masks.amax(dim=1), box_mask.amax(dim=1)) + compute_dice_loss(
        masks.amax(dim=2), box_mask.amax(dim=2)
    )


def compute_color_loss(logits: Tensor, lab: Tensor, box_mask: Tensor, dilations: tuple[int, ...] = (1,)) -> Tensor:
    """Compute the pairwise colour affinity loss of Eqs. 6 and 7 on a 3x3 kernel.

    As in BoxInst, neighbours of similar colour are positive pairs, and all other pairs are ignored.

    Args:
        logits: Mask logits.
        lab: The CIE Lab colour of each cell, shape (N, 3, S, S).
        box_mask: The labelled box. A pair counts if either of its cells is inside.
        dilations: Kernel dilations. Several give the multi-scale kernel that the paper proposes for crowded pigs.

    Returns:
        The mean loss over each mask's positive pairs.
    """
    loss = pair_count = torch.zeros(len(logits), device=logits.device)
    for first, second in _iter_neighbor_slices(dilations):
        color_distance = (lab[first] - lab[second]).norm(dim=1)
        is_similar = torch.exp(-color_distance / 2) >= MIN_COLOR_SIMILARITY
        weights = is_similar * torch.maximum(box_mask[first], box_mask[second])
        loss = loss + (_compute_pairwise_loss(logits[first], logits[second]) * weights).sum(dim=(1, 2))
        pair_count = pair_count + weights.sum(dim=(1, 2))
    return loss / pair_count.clamp(min=1)


def compute_prior_loss(logits: Tensor, box_coordinates: Tensor) -> Tensor:
    """Penalise foreground outside the box, and background in its central ellipse.

    This term is not in the paper. Without it an untrained mask head saturates, but it makes the masks of a trained
    head too large. It is therefore used only when `Recipe.keep_start` is False.

    Args:
        logits: Mask logits.
        box_coordinates: Each cell's position, where the box spans -1 to 1, shape (N, S, S, 2).

    Returns:
        The sum of the mean cross-entropies of the two regions.
    """
    is_outside, is_central = box_coordinates.abs().amax(dim=-1) > 1, box_coordinates.norm(dim=-1) < _PRIOR_RADIUS
    return _compute_masked_mean(F.softplus(logits), is_outside) + _compute_masked_mean(F.softplus(-logits), is_central)


def compute_boxteacher_loss(logits: Tensor, pseudo_masks: Tensor, confidence: Tensor) -> Tensor:
    """Return BoxTeacher's mask loss: Dice and pairwise affinity terms, weighted by the pseudo-mask's score."""
    foreground = pseudo_masks > 0.5
    score = (confidence * _compute_masked_mean(pseudo_masks, foreground)).sqrt()
    smoothed = (pseudo_masks + F.avg_pool2d(pseudo_masks[:, None], 3, 1, 1, count_include_pad=False)[:, 0]) / 2
    affinity_loss = torch.zeros_like(score)
    for first, second in _iter_neighbor_slices((1,)):
        affinity = smoothed[first] * smoothed[second] + (1 - smoothed[first]) * (1 - smoothed[second])
        pair_loss = _compute_pairwise_loss(logits[first], logits[second])
        affinity_loss = affinity_loss + _compute_masked_mean(pair_loss, affinity > 0.7) / 4
    return score * (0.4 * compute_dice_loss(logits.sigmoid(), foreground.float()) + 0.1 * affinity_loss)


def convert_bgr_to_lab(bgr: Tensor) -> Tensor:
    """Convert sRGB images in BGR order, from 0 to 255 and of shape (N, 3, H, W), to CIE Lab."""
    x = bgr / 255
    linear = torch.where(x > 0.04045, ((x + 0.055) / 1.055) ** 2.4, x / 12.92)
    bgr_to_xyz = x.new_tensor([[0.1898, 0.3762, 0.4340], [0.0722, 0.7152, 0.2127], [0.8728, 0.1095, 0.0178]])
    xyz = torch.einsum("ij,njhw->nihw", bgr_to_xyz, linear)
    fx, fy, fz = torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 16 / 116).unbind(1)
    return torch.stack([116 * fy - 16, 500 * (fx - fy), 200 * (fy - fz)], dim=1)


def _compute_pairwise_loss(a: Tensor, b: Tensor) -> Tensor:
    """Return the negative log of Eq. 6, the probability that two cells have the same label, from their logits."""
    return -torch.logaddexp(F.logsigmoid(a) + F.logsigmoid(b), F.logsigmoid(-a) + F.logsigmoid(-b))


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(dim=(1, 2)) / mask.sum(dim=(1, 2)).clamp(min=1)


def _iter_neighbor_slices(dilations: tuple[int, ...]) -> Iterator[tuple[tuple, tuple]]:
    """Yield pairs of index expressions that together cover each neighbouring pair of a 3x3 kernel once."""
    for dilation in dilations:
        full, head, tail = slice(None), slice(None, -dilation), slice(dilation, None)
        yield (..., full, head), (..., full, tail)
        yield (..., head, full), (..., tail, full)
        yield (..., head, head), (..., tail, tail)
        yield (..., head, tail), (..., tail, head)
