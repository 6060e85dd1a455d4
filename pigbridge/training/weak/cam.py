"""Masks from class activation maps (CAM), refined by transformer attention as in TransCAM.

Two frozen networks replace the two branches of TransCAM's Conformer: a timm classifier provides the activation maps,
and DINOv2 the attention. Only the classifier's final layer is trained.
"""

import cv2
import numpy as np
import supervision as sv
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pigbridge.array_utils import Array, Boxes
from pigbridge.errors import MissingExtraError
from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.weak.depth import DepthProvider, split_foreground
from pigbridge.training.weak.prompts import BoxPrompts
from pigbridge.vision.devices import create_autocast, resolve_torch_device, to_imagenet_tensor
from pigbridge.vision.hub import fetch_timm_weights, load_pretrained

CLASSIFIER_NAME = "resnet18.a1_in1k"
TRANSFORMER_NAME = "facebook/dinov2-small"
_INPUT_SIZE_PX = 448
_ROI_MARGIN_FRACTION = 0.15
_MAX_TRAINING_IMAGES = 100
_WINDOWS_PER_IMAGE = 60


class CamSegmenter:
    """A `MaskGenerator` that thresholds class activation maps. The constructor trains its classifier.

    Args:
        dataset: Boxes from which each class is learnt.
        depth_provider: Depth maps for assigning the overlap of two boxes. If None, each pixel goes to the box with
            the nearest centre.
        device: The torch device.

    Raises:
        MissingExtraError: If `transformers` is not installed.
        InputError: If `dataset` has no boxes.
    """

    def __init__(self, dataset: Dataset, depth_provider: DepthProvider | None = None, device: str = "auto") -> None:
        try:
            from transformers import Dinov2Model
        except ImportError as error:
            raise MissingExtraError("Activation maps", "sam") from error
        dataset.require_boxes()
        self._depth_provider = depth_provider
        self._device = resolve_torch_device(device)
        self._categories = dataset.categories
        self._cnn = timm.create_model(
            CLASSIFIER_NAME, features_only=True, out_indices=(2, 3), **fetch_timm_weights(CLASSIFIER_NAME)
        )
        self._transformer = load_pretrained(Dinov2Model, TRANSFORMER_NAME, attn_implementation="eager")
        for network in (self._cnn, self._transformer):
            network.to(self._device).eval().requires_grad_(False)
        labeled_items = [item for item in dataset.items if item.objects]
        rng, stride = np.random.default_rng(0), -(-len(labeled_items) // _MAX_TRAINING_IMAGES)
        samples = [self._sample_windows(BoxPrompts.from_item(item), rng) for item in labeled_items[::stride]]
        self._classifier = _train_classifier(*map(torch.cat, zip(*samples, strict=True)))

    def __call__(self, prompts: BoxPrompts) -> tuple[Array, Array]:
        """Return a mask for each box, and its mean activation as the confidence."""
        masks, heatmaps = self.predict_masks_and_heatmaps(prompts)
        pairs = zip(masks, prompts.categories, strict=True)
        return masks, np.array([heatmaps[category][mask].mean() if mask.any() else 0 for mask, category in pairs])

    def predict_masks_and_heatmaps(self, prompts: BoxPrompts) -> tuple[Array, dict[str, Array]]:
        """Return a mask for each box, shape (N, H, W), and a heatmap from 0 to 1 for each category, shape (H, W)."""
        roi = _compute_roi(prompts)
        depth = self._depth_provider(prompts) if self._depth_provider else None
        masks = np.zeros((len(prompts.boxes), *prompts.image.shape[:2]), bool)
        heatmaps = {}
        activations = self._compute_refined_activations(self._preprocess_image(prompts))
        for category, activation in zip(self._categories, activations, strict=True):
            in_category, heatmap = prompts.categories == category, np.zeros(masks.shape[1:], np.uint8)
            heatmap[roi] = cv2.convertScaleAbs(cv2.resize(activation, heatmap[roi].shape[::-1]), alpha=255)
            threshold = cv2.threshold(heatmap[roi], 0, 1, cv2.THRESH_OTSU)[0]
            masks[in_category] = split_foreground(heatmap > threshold, prompts.boxes[in_category], depth)
            heatmaps[category] = heatmap / np.float32(255)
        return masks, heatmaps

    def _preprocess_image(self, prompts: BoxPrompts) -> Tensor:
        return to_imagenet_tensor(prompts.image[_compute_roi(prompts)], _INPUT_SIZE_PX).to(self._device)

    def _extract_features(self, pixels: Tensor) -> Tensor:
        with create_autocast(self._device):
            fine, coarse = self._cnn(pixels)
        return torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], dim=1)[0].float()

    def _compute_refined_activations(self, pixels: Tensor) -> Array:
        """Give each patch the attention-weighted mean activation of all patches, and scale each map to [0, 1]."""
        activations = self._classifier(self._extract_features(pixels).permute(1, 2, 0).cpu()).permute(2, 0, 1).relu()
        with create_autocast(self._device):
            layers = self._transformer(pixels, output_attentions=True).attentions
        attention = torch.stack([layer[0, :, 1:, 1:].float().mean(dim=0) for layer in layers]).mean(dim=0).cpu()
        grid_size = round(len(attention) ** 0.5)
        refined = F.adaptive_avg_pool2d(activations, grid_size).flatten(1) @ F.normalize(attention, p=1).T
        refined = F.interpolate(refined.reshape(1, -1, grid_size, grid_size), activations.shape[1:], mode="bicubic")[0]
        refined = refined - refined.amin(dim=(1, 2), keepdim=True)
        return (refined / (refined.amax(dim=(1, 2), keepdim=True) + 1e-6)).numpy()

    def _sample_windows(self, prompts: BoxPrompts, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return pooled features and multi-hot labels for the boxes, and for random windows that overlap no box."""
        # Image-level labels carry no information if every image has the same class, so windows are the samples.
        features = self._extract_features(self._preprocess_image(prompts)).cpu()
        rows, columns = _compute_roi(prompts)
        origin, size = (columns.start, rows.start), (columns.stop - columns.start, rows.stop - rows.start)
        boxes = (prompts.boxes - origin * 2) / (size * 2)
        corners = rng.uniform(0, 0.95, (_WINDOWS_PER_IMAGE, 2))
        negatives = np.hstack([corners, corners + rng.uniform(0.03, 0.15, corners.shape)])
        windows = np.vstack([boxes, negatives[sv.box_iou_batch(negatives, boxes).max(axis=1) == 0]])
        contains_box = sv.box_iou_batch(windows, boxes, sv.OverlapMetric.IOS) > 0.9
        contains_box &= _compute_areas(windows)[:, None] >= _compute_areas(boxes)
        labels = np.column_stack(
            [contains_box[:, prompts.categories == category].any(axis=1) for category in self._categories]
        )
        cells = (windows * features.shape[-1]).clip(0, features.shape[-1] - 1).astype(int)
        pooled = [
            features[:, top : bottom + 1, left : right + 1].mean(dim=(1, 2)) for left, top, right, bottom in cells
        ]
        return torch.stack(pooled), torch.tensor(labels).float()


def _train_classifier(features: Tensor, labels: Tensor) -> nn.Linear:
    """Fit a linear layer with the multi-label soft margin loss, Eq. 3 of the paper cited in `metamodel`."""
    layer = nn.Linear(features.shape[1], labels.shape[1])
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.Adam(layer.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(300):
        optimizer.zero_grad()
        F.multilabel_soft_margin_loss(layer(features), labels).backward()
        optimizer.step()
    return layer.requires_grad_(False)


def _compute_areas(boxes: Boxes) -> Array:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def _compute_roi(prompts: BoxPrompts) -> tuple[slice, slice]:
    """Return the image region around all boxes, so that small objects get the networks' full input resolution."""
    min_xy, max_xy = prompts.boxes[:, :2].min(axis=0), prompts.boxes[:, 2:].max(axis=0)
    margin = _ROI_MARGIN_FRACTION * (max_xy - min_xy).max() + 2
    image_size = prompts.image.shape[1::-1]
    (left, top), (right, bottom) = np.clip([min_xy - margin, max_xy + margin], 0, image_size).astype(int)
    return slice(top, bottom), slice(left, right)
