"""The training objective: supervised losses for labels with masks, and box-supervised losses for the others."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.training.fit import box_losses, losses
from pigbridge.training.fit.body_targets import refine_box_targets
from pigbridge.training.fit.config import Recipe
from pigbridge.training.scenes.composer import BOX, COVARIANCE, VISIBLE_FRACTION
from pigbridge.training.scenes.photometric import apply_photometric_augmentation
from pigbridge.vision.devices import create_autocast
from pigbridge.vision.network import Network, build_crop_grid, sample_grid
from pigbridge.vision.tensor_layout import CROP_CELLS, CROP_MARGIN, EDGE_CELLS, MaskAttribute

_PROMPT_JITTER = 0.04
"""Mean standard deviation of the noise on a prompt's coordinates, as a fraction of the box size."""
_TEACHER_TOP_K = 64
_ATTRIBUTE_LOSS_WEIGHT = 0.7


class Objective(nn.Module):
    """All loss terms as one module, so that distributed training sees a single forward pass for each step.

    Args:
        student: The network to train. The layers that `recipe` excludes from training are frozen in place.
        recipe: The hyperparameters.
    """

    def __init__(self, student: Network, recipe: Recipe) -> None:
        super().__init__()
        self.student, self._recipe = student, recipe
        student.requires_grad_(not recipe.edges_only)
        if recipe.keep_start:
            for layer in student.get_early_layers():
                layer.requires_grad_(False)
        if recipe.keep_mask_head:
            student.mask_head.requires_grad_(False)
        student.edge_head.requires_grad_(recipe.edge_prompts > 0)

    def forward(
        self, images: Tensor, instance_maps: Tensor, targets: Tensor, teacher: Network | None, progress: float
    ) -> dict[str, Tensor]:
        """Compute the losses of one batch.

        Args:
            images: BGR scenes from 0 to 255 before photometric augmentation, shape (B, 3, S, S).
            instance_maps: Their instance maps, shape (B, S, S).
            targets: Their target tables, shape (B, N, 10).
            teacher: The EMA teacher if the batch has a box-only label, otherwise None.
            progress: The completed fraction of the run, for the warm-up of the box-supervised losses.

        Returns:
            Weighted scalar losses, to be summed. The keys become columns of the training curves: "traits" is the mask
            attribute loss, and "edges" is the edge head's mask loss.
        """
        indices, prompt_targets, prompts = _sample_prompts(targets, self._recipe.prompts)
        augmented = apply_photometric_augmentation(images).contiguous(memory_format=torch.channels_last)
        with create_autocast(images.device):
            cells, features = self.student(augmented)
            logits, attributes = (x.float() for x in self.student.predict_masks(features.float(), prompts))
            if teacher is not None and self._recipe.keep_start:
                targets = refine_box_targets(targets, self.student, features.float(), images.shape[-1])
        terms = losses.compute_detection_losses(cells, instance_maps, targets, binary=self._recipe.binary_detection)

        is_valid, has_mask = prompt_targets[:, 2] > prompt_targets[:, 0], prompt_targets[:, COVARIANCE.start].isfinite()
        valid_count = is_valid.sum().clamp(min=1)
        upsampled = F.interpolate(logits[:, None], scale_factor=2.0, mode="bilinear")[:, 0]
        target_masks = _crop_target_masks(instance_maps, indices, prompts, 2 * CROP_CELLS)
        mask_loss = losses.compute_mask_loss(upsampled, target_masks)
        terms["mask"] = 2 * (mask_loss * is_valid * has_mask).sum() / valid_count
        target_iou = torch.where(has_mask, losses.compute_mask_iou(upsampled, target_masks), torch.nan)
        target_attributes = torch.stack([prompt_targets[:, VISIBLE_FRACTION], target_iou], dim=1)
        attribute_loss = losses.compute_attribute_loss(attributes, target_attributes)
        terms["traits"] = _ATTRIBUTE_LOSS_WEIGHT * (attribute_loss * is_valid).sum() / valid_count
        if edge_count := self._recipe.edge_prompts:
            coarse_logits, is_supervised = (
                x.unflatten(0, indices.shape)[:, :edge_count].flatten(0, 1) for x in (logits, is_valid * has_mask)
            )
            edge_indices, edge_prompts = indices[:, :edge_count], prompts[:, :edge_count]
            crops = sample_grid(augmented, build_crop_grid(edge_prompts, EDGE_CELLS) / augmented.shape[-1] * 2 - 1)
            patches = torch.cat([crops, _degrade_masks(coarse_logits.detach())], dim=1)
            patches = patches.contiguous(memory_format=torch.channels_last)
            with create_autocast(images.device):
                refined_logits = self.student.edge_head(patches).float()
            edge_targets = _crop_target_masks(instance_maps, edge_indices, edge_prompts, EDGE_CELLS)
            edge_loss = losses.compute_mask_loss(refined_logits, edge_targets)
            terms["edges"] = 2 * (edge_loss * is_supervised).sum() / is_supervised.sum().clamp(min=1)
        if teacher is not None:
            box_terms = self._compute_box_losses(
                logits, attributes, images, targets, indices, prompts, teacher, progress
            )
            terms |= {name: (term * is_valid * ~has_mask).sum() / valid_count for name, term in box_terms.items()}
        return terms

    def _compute_box_losses(
        self,
        logits: Tensor,
        attributes: Tensor,
        images: Tensor,
        targets: Tensor,
        indices: Tensor,
        prompts: Tensor,
        teacher: Network,
        progress: float,
    ) -> dict[str, Tensor]:
        """Return the box-supervised losses for each prompt."""
        recipe = self._recipe
        grid = build_crop_grid(prompts, CROP_CELLS)
        labeled_boxes = _gather_rows(targets[..., BOX], indices).flatten(0, 1)
        box_coordinates = _to_box_coordinates(grid.flatten(0, 1), labeled_boxes)
        box_mask = (box_coordinates.abs().amax(dim=-1) <= 1).float()
        lab = box_losses.convert_bgr_to_lab(sample_grid(F.avg_pool2d(images, 2), grid / images.shape[-1] * 2 - 1))
        warmup_factor = min(progress / 0.1, 1.0)
        terms = {
            "projection": box_losses.compute_projection_loss(logits.sigmoid(), box_mask),
            "colour": warmup_factor * box_losses.compute_color_loss(logits, lab, box_mask, recipe.colour_dilations),
        }
        if not recipe.keep_start:
            terms["prior"] = box_losses.compute_prior_loss(logits, box_coordinates)
        if recipe.box_method != "boxinst":
            soft_masks, confidence = _predict_pseudo_masks(teacher, images, targets, indices, grid)
            pseudo_masks = (soft_masks > 0.5) * box_mask
            if recipe.box_method == "paper":
                teacher_loss = losses.compute_dice_loss(logits.sigmoid(), pseudo_masks)
            else:
                teacher_loss = box_losses.compute_boxteacher_loss(logits, soft_masks * box_mask, confidence)
            is_matched = confidence > 0
            terms["teacher"] = warmup_factor * teacher_loss * is_matched / is_matched.float().mean().clamp(min=0.1)
            iou = losses.compute_mask_iou(logits, pseudo_masks)
            quality_loss = losses.compute_attribute_loss(attributes[:, [MaskAttribute.MASK_QUALITY]], iou[:, None])
            terms["quality"] = _ATTRIBUTE_LOSS_WEIGHT * quality_loss * is_matched
        return terms


def _crop_target_masks(instance_maps: Tensor, indices: Tensor, prompts: Tensor, grid_size: int) -> Tensor:
    instance_ids = sample_grid(
        instance_maps[:, None].float(), build_crop_grid(prompts, grid_size) / instance_maps.shape[-1] * 2 - 1, "nearest"
    )
    return (instance_ids[:, 0] == indices.reshape(-1, 1, 1) + 1).float()


def _degrade_masks(logits: Tensor) -> Tensor:
    """Blur and perturb mask logits on the edge head's grid, since masks are worse on a new farm than in training."""
    logits = logits[:, None].clamp(-8, 8)
    blur_strength, noise_strength = torch.rand(2, len(logits), 1, 1, 1, device=logits.device) ** 2
    logits = torch.lerp(logits, F.avg_pool2d(logits, 5, 1, 2, count_include_pad=False), blur_strength)
    noise = F.interpolate(torch.randn_like(logits[..., :8, :8]), CROP_CELLS, mode="bicubic")
    return F.interpolate(logits + 2 * noise_strength * noise, EDGE_CELLS, mode="bilinear")


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def _to_box_coordinates(grid: Tensor, boxes: Tensor) -> Tensor:
    """Normalise pixel positions, shape (N, S, S, 2), so that each box spans -1 to 1."""
    min_xy, max_xy = boxes[:, None, None, :2], boxes[:, None, None, 2:]
    return (2 * grid - min_xy - max_xy) / (max_xy - min_xy).clamp(min=1)


def _sample_prompts(targets: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sample pigs from each scene, with repetition if it has too few, and jitter their boxes.

    Args:
        targets: Target tables, shape (B, N, 10).
        count: The number of prompts for each scene.

    Returns:
        The row indices, shape (B, count); those rows, shape (B * count, 10); and the prompts, shape (B, count, 4).
    """
    is_valid = targets[..., 2] > targets[..., 0]
    order = (torch.rand_like(targets[..., 0]) - is_valid.float()).argsort(dim=1)
    ranks = torch.arange(count, device=targets.device) % is_valid.sum(dim=1, keepdim=True).clamp(min=1)
    indices = order.gather(1, ranks)
    rows = _gather_rows(targets, indices)
    sizes = (rows[..., 2:4] - rows[..., 0:2]).repeat(1, 1, 2)
    jitter_std = 2 * _PROMPT_JITTER * torch.rand_like(sizes[..., :1])
    prompts = rows[..., BOX] + sizes * jitter_std * torch.randn_like(sizes).clamp(-2.5, 2.5)
    return indices, rows.flatten(0, 1), prompts


@torch.no_grad()
def _predict_pseudo_masks(
    teacher: Network, images: Tensor, targets: Tensor, indices: Tensor, grid: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the teacher's masks of the unaugmented images on the student's `grid`, and scores (0 if unmatched)."""
    with create_autocast(images.device):
        cells, features = teacher(images)
    scores = cells[:, :1].sigmoid()
    peaks = (scores * (scores == F.max_pool2d(scores, 3, 1, 1))).flatten(1)
    confidence, cell_indices = peaks.topk(min(_TEACHER_TOP_K, peaks.shape[1]), dim=1)
    boxes = _gather_rows(losses.decode_cell_boxes(cells)[1], cell_indices)
    iou = losses.compute_iou_and_giou(boxes[:, :, None], targets[:, None, :, BOX])[0]
    pairs = zip(confidence.cpu().numpy(), iou.cpu().numpy(), strict=True)
    assignment = torch.tensor(np.stack([box_losses.match_boxes(*pair) for pair in pairs]), device=images.device)
    matches = assignment.gather(1, indices)
    prompts = _gather_rows(targets[..., BOX], indices)  # the teacher's predicted boxes give worse masks
    with create_autocast(images.device):
        masks = teacher.predict_masks(features.float(), prompts)[0].float().sigmoid()
    sampling_grid = _to_box_coordinates(grid.flatten(0, 1), prompts.flatten(0, 1)) / CROP_MARGIN
    pseudo_masks = F.grid_sample(masks[:, None], sampling_grid, align_corners=False)[:, 0]
    return pseudo_masks, (confidence.gather(1, matches.clamp(min=0)) * (matches >= 0)).flatten()
