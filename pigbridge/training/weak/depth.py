"""Depth maps, and their use in assigning the overlap of two boxes to one instance."""

import logging
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from pigbridge.array_utils import Array, Boxes
from pigbridge.errors import InputError, MissingExtraError
from pigbridge.training.labels.datasets import Dataset, raise_validation_errors
from pigbridge.training.weak.prompts import BoxPrompts, rasterize_boxes
from pigbridge.vision.ellipses import compute_centers
from pigbridge.vision.hub import load_pretrained

logger = logging.getLogger(__name__)

DepthProvider = Callable[[BoxPrompts], Array]
"""Returns a depth map of the image's size, in any unit, increasing or decreasing with distance. NaN is missing."""
_DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")


def split_foreground(foreground: Array, boxes: Boxes, depth: Array | None) -> Array:
    """Split one class's semantic mask into instance masks.

    Args:
        foreground: Boolean mask, shape (H, W).
        boxes: xyxy boxes in pixels, shape (N, 4).
        depth: Depth map, shape (H, W). A region where boxes overlap goes to the box whose mean depth is closest to
            the region's. Where depth is None or missing, each pixel goes to the box with the nearest centre, with
            distance relative to that box's size.

    Returns:
        Disjoint boolean masks, shape (N, H, W).
    """
    masks = rasterize_boxes(boxes, foreground.shape) & foreground
    y, x = np.nonzero(masks.sum(axis=0, dtype=np.uint8) > 1)
    if not len(y):
        return masks
    membership = masks[:, y, x].T
    offsets = (np.column_stack([x, y])[:, None] + 0.5 - compute_centers(boxes)) / (boxes[:, 2:] - boxes[:, :2])
    assignment = np.where(membership, (offsets**2).sum(axis=2), np.inf).argmin(axis=1)
    if depth is not None:
        mean_depths = np.array([_compute_finite_mean(depth[mask]) for mask in masks])
        region_ids = np.unique(np.packbits(membership, axis=1), axis=0, return_inverse=True)[1]
        for region in (region_ids == region_id for region_id in range(region_ids.max() + 1)):
            candidates = np.flatnonzero(membership[region.argmax()])
            differences = np.abs(mean_depths[candidates] - _compute_finite_mean(depth[y[region], x[region]]))
            if np.isfinite(differences).all():
                assignment[region] = candidates[differences.argmin()]
    masks[:, y, x] = np.arange(len(boxes))[:, None] == assignment
    return masks


def create_depth_provider(source: str, dataset: Dataset, device: str = "auto") -> DepthProvider:
    """Create a provider that reads depth maps from files or estimates them with a model.

    Args:
        source: A directory of depth files named after the images, or the directory or hub name of a MiDaS-family
            model.
        dataset: The images that need depth maps.
        device: The torch device for a model.

    Returns:
        The depth provider.

    Raises:
        InputError: If an image has no depth file.
    """
    directory = Path(source)
    if not directory.is_dir() or (directory / "config.json").exists():
        logger.debug("Estimating depth with the model %s", source)
        return _load_depth_estimator(source, device)
    files = {}
    for item in dataset.items:
        candidates = (directory / name for name in (Path(item.name), Path(item.name).name))
        matches = (
            file for path in candidates for suffix in _DEPTH_SUFFIXES if (file := path.with_suffix(suffix)).is_file()
        )
        files[item.name] = next(matches, None)
    raise_validation_errors(
        directory,
        [f"{name}: no depth file ({', '.join(_DEPTH_SUFFIXES)}) has its name." for name in files if not files[name]],
    )
    return lambda prompts: _read_depth_map(files[prompts.name] or directory, prompts.image.shape)


def _read_depth_map(file: Path, image_shape: tuple[int, ...]) -> Array:
    try:
        raw = (
            np.load(file) if file.suffix == ".npy" else cv2.imdecode(np.fromfile(file, np.uint8), cv2.IMREAD_UNCHANGED)
        )
        depth = np.squeeze(raw).astype(np.float32)
    except (ValueError, EOFError, cv2.error) as error:
        raise InputError(f"{file} is not a readable depth map.") from error
    if depth.ndim == 3 and (depth[..., :3] == depth[..., :1]).all():
        depth = depth[..., 0]
    if depth.ndim != 2:
        raise InputError(f"{file} is not a depth map: expected a single channel, but its shape is {depth.shape}.")
    if abs(np.log(depth.shape[1] / depth.shape[0] * image_shape[0] / image_shape[1])) > 0.02:
        raise InputError(
            f"{file} is {depth.shape[1]}x{depth.shape[0]}, but its image is {image_shape[1]}x{image_shape[0]}, "
            "a different aspect ratio. Align the depth map with the image."
        )
    return cv2.resize(np.where(depth == 0, np.nan, depth), image_shape[1::-1], interpolation=cv2.INTER_NEAREST)


def _load_depth_estimator(source: str, device: str) -> DepthProvider:
    try:
        import torch
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation

        from pigbridge.vision.devices import resolve_torch_device
    except ImportError as error:
        raise MissingExtraError("A depth model", "sam") from error
    model = load_pretrained(AutoModelForDepthEstimation, source).to(resolve_torch_device(device)).eval()
    processor = load_pretrained(AutoImageProcessor, source)

    def estimate_depth(prompts: BoxPrompts) -> Array:
        inputs = processor(images=cv2.cvtColor(prompts.image, cv2.COLOR_BGR2RGB), return_tensors="pt")
        with torch.inference_mode():
            depth = model(**inputs.to(model.device)).predicted_depth[0]
        return cv2.resize(depth.float().cpu().numpy(), prompts.image.shape[1::-1])

    return estimate_depth


def _compute_finite_mean(values: Array) -> float:
    finite_values = values[np.isfinite(values)]
    return float(finite_values.mean()) if len(finite_values) else np.nan
