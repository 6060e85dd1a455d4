"""Detection losses, and supervised mask losses. Equation numbers refer to the paper cited in `box_losses`.

In shapes, B is the batch size, L the number of detector cells, and N the number of targets or prompts.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from pigbridge.training.labels.labeled_image import IGNORE_ID
from pigbridge.training.scenes.composer import BOX, CENTER, COVARIANCE
from pigbridge.vision.tensor_layout import STRIDE_PX

FOCAL_ALPHA = 0.25
FOCAL_GAMMA = 2.0
_HEATMAP_SIGMA_SCALE = 0.55
"""Standard deviation of a target heatmap, relative to that of the mask."""


def compute_iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return the element-wise IoU and generalised IoU of xyxy boxes, with broadcasting."""
    intersection_size = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    hull_size = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    intersection, hull = _compute_area(intersection_size), _compute_area(hull_size) + 1e-6
    union = _compute_area(a[..., 2:] - a[..., :2]) + _compute_area(b[..., 2:] - b[..., :2]) - intersection + 1e-6
    return intersection / union, intersection / union - (hull - union) / hull


def decode_cell_boxes(cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return each detector cell's centre, shape (L, 2), and predicted xyxy box, shape (B, L, 4), in pixels."""
    rows, columns = (torch.arange(size, device=cells.device) for size in cells.shape[2:])
    centers = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * STRIDE_PX
    distances = cells[:, 1:5].flatten(2).transpose(1, 2)
    return centers, torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], dim=-1)


def compute_focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the focal term of Eq. 4 for each cell, given binary labels."""
    error = (logits.sigmoid() - labels).abs()
    alpha = FOCAL_ALPHA * labels + (1 - FOCAL_ALPHA) * (1 - labels)
    return alpha * error**FOCAL_GAMMA * F.binary_cross_entropy_with_logits(logits, labels, reduction="none")


def compute_detection_losses(
    cells: Tensor, instance_maps: Tensor, targets: Tensor, *, binary: bool
) -> dict[str, Tensor]:
    """Compute the detector's losses against a Gaussian heatmap for each pig.

    The Gaussian is shaped by the mask's moments, or by the box if there is no mask.

    Args:
        cells: The detector's output, shape (B, 6, H, W): a score logit, four box distances and the xy correlation.
        instance_maps: The scenes' instance maps. Cells in ignore regions get no score loss unless they are near a pig.
        targets: The scenes' target tables, shape (B, N, 10).
        binary: If True, use Eq. 4: cells near a peak are positive, with focal and IoU losses. Otherwise the score
            regresses the heatmap (quality focal loss), so that its peak marks the pig, and boxes use GIoU.

    Returns:
        The scalar losses "score", "box" and "lean" (xy correlation). These keys become columns of the training curves.
    """
    centers, boxes = decode_cell_boxes(cells)
    heatmap, target_indices = _compute_heatmaps(centers, targets).max(dim=1)
    cell_targets = targets.gather(1, target_indices[..., None].expand(-1, -1, targets.shape[2]))
    offset = STRIDE_PX // 2
    is_valid = (instance_maps[:, offset::STRIDE_PX, offset::STRIDE_PX].flatten(1) != IGNORE_ID) | (heatmap > 0.3)
    logits = cells[:, 0].flatten(1)
    iou, giou = compute_iou_and_giou(boxes, cell_targets[..., BOX])
    if binary:
        weight = (heatmap > 0.5).float()
        score_loss, box_loss = compute_focal_loss(logits, weight), 1 - iou
    else:
        weight = heatmap * (heatmap > 0.2)
        cross_entropy = F.binary_cross_entropy_with_logits(logits, heatmap, reduction="none")
        score_loss, box_loss = 2 * cross_entropy * (logits.sigmoid() - heatmap) ** 2, 3 * (1 - giou)
    total_weight = weight.sum().clamp(min=1)
    instance_weight = torch.zeros_like(targets[..., 0]).scatter_add(1, target_indices, weight).gather(1, target_indices)
    regression_weight = weight if binary else weight / instance_weight.clamp(min=1).sqrt()
    regression_weight = regression_weight / regression_weight.sum().clamp(min=1)
    xx, xy, yy = cell_targets[..., COVARIANCE].unbind(-1)
    xy_correlation = xy / (xx * yy + 1e-6).sqrt()
    correlation_loss = (cells[:, 5].flatten(1) - xy_correlation.nan_to_num()).abs() * xy_correlation.isfinite()
    return {
        "score": (score_loss * is_valid).sum() / total_weight,
        "box": (box_loss * regression_weight).sum(),
        "lean": (correlation_loss * regression_weight).sum(),
    }


def compute_dice_loss(a: Tensor, b: Tensor) -> Tensor:
    """Return the Dice loss between each pair of maps along the first dimension. Values are from 0 to 1."""
    a, b = a.flatten(1), b.flatten(1)
    return 1 - (2 * (a * b).sum(dim=1) + 1e-5) / ((a * a).sum(dim=1) + (b * b).sum(dim=1) + 1e-5)


def compute_mask_loss(logits: Tensor, target_masks: Tensor) -> Tensor:
    """Return Dice plus weighted cross-entropy for each prompt."""
    # Legs and ears cover few pixels, so pixels that differ from most of their neighbourhood get a higher weight.
    weight = 1 + 3 * (target_masks - F.avg_pool2d(target_masks[:, None], 9, 1, 4)[:, 0]).abs()
    cross_entropy = F.binary_cross_entropy_with_logits(logits, target_masks, weight, reduction="none").mean(dim=(1, 2))
    return compute_dice_loss(logits.sigmoid(), target_masks) + 1.5 * cross_entropy


def compute_mask_iou(logits: Tensor, target_masks: Tensor) -> Tensor:
    """Return the IoU of each thresholded prediction with its target mask."""
    masks = (logits > 0).float()
    return (masks * target_masks).sum(dim=(1, 2)) / torch.maximum(masks, target_masks).sum(dim=(1, 2)).clamp(min=1)


def compute_attribute_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each prompt's cross-entropy, summed over the mask attributes whose target is not NaN."""
    cross_entropy = F.binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none")
    return (cross_entropy * targets.isfinite()).sum(dim=1)


def _compute_area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _compute_heatmaps(centers: Tensor, targets: Tensor) -> Tensor:
    """Return a Gaussian for each target, shape (B, N, L), that is exactly 1 in the cell nearest to its centroid."""
    sizes = targets[..., 2:4] - targets[..., 0:2]
    box_covariance = torch.stack([sizes[..., 0] ** 2, 0 * sizes[..., 0], sizes[..., 1] ** 2], dim=-1) / 25
    mask_covariance = targets[..., COVARIANCE]
    covariance = torch.where(mask_covariance.isnan(), box_covariance, mask_covariance) * _HEATMAP_SIGMA_SCALE**2
    xx, xy, yy = covariance[..., None].unbind(2)
    xx, yy = xx + STRIDE_PX**2 / 8, yy + STRIDE_PX**2 / 8
    dx, dy = (centers - targets[..., None, CENTER]).unbind(-1)
    squared_distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2)
    return torch.exp(-0.5 * (squared_distance - squared_distance.amin(dim=2, keepdim=True))) * (sizes[..., :1] > 0)
