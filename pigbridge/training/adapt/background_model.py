"""Background modelling for a fixed camera: an estimate of the empty pen, and comparisons with it."""

from collections.abc import Iterable

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image

_MIN_UNOCCLUDED_FRACTION = 0.15
"""A pixel that is unoccluded in a smaller fraction of the images may show an undetected pig in those."""
_FOREGROUND_THRESHOLD = 28
"""Difference from the background, in 8-bit intensity levels."""


def group_by_lighting(images: list[Image]) -> list[list[int]]:
    """Group the indices of images that can have one background: equal size, and all infrared or all colour."""
    groups: dict[object, list[int]] = {}
    for index, image in enumerate(images):
        groups.setdefault((image.shape, np.ptp(image[::16, ::16], axis=2).mean() < 4), []).append(index)
    return list(groups.values())


def estimate_background(images: list[Image], occlusion_masks: list[Array]) -> Image:
    """Estimate the image without foreground objects.

    Args:
        images: Equally sized images from one camera.
        occlusion_masks: For each image, a boolean mask of the pixels that objects may cover.

    Returns:
        Each pixel's median over the images in which it is unoccluded. Rarely unoccluded pixels are inpainted.
    """
    sample_counts = len(images) - np.sum(occlusion_masks, axis=0, dtype=np.int32)
    stack = np.stack(images, axis=-1)
    for index, mask in enumerate(occlusion_masks):
        stack[..., index][mask] = 255  # sorts after the unoccluded samples
    stack.sort(axis=-1, kind="stable")
    background = np.take_along_axis(stack, (np.maximum(sample_counts - 1, 0) // 2)[..., None, None], axis=-1)[..., 0]
    is_unknown = sample_counts < max(_MIN_UNOCCLUDED_FRACTION * len(images), 1)
    small_image, small_mask = (
        cv2.resize(x, None, fx=0.25, fy=0.25)
        for x in (background, cv2.dilate(is_unknown.view(np.uint8), None, iterations=6))
    )
    inpainted = cv2.resize(cv2.inpaint(small_image, small_mask, 3, cv2.INPAINT_TELEA), background.shape[1::-1])
    background[is_unknown] = inpainted[is_unknown]
    return background


def compute_edge_correlation(image: Image, reference: Image, masks: Iterable[Array]) -> Array:
    """Return the normalised correlation between the edges of `image` and `reference`, in and around each mask."""
    grays = (cv2.cvtColor(x, cv2.COLOR_BGR2GRAY).astype(np.float32) for x in (image, reference))
    a, b = (cv2.GaussianBlur(gray, (0, 0), 1) - cv2.GaussianBlur(gray, (0, 0), 4) for gray in grays)
    regions = (cv2.dilate(mask.view(np.uint8), None, iterations=3) > 0 for mask in masks)
    return np.array([a[roi] @ b[roi] / (np.linalg.norm(a[roi]) * np.linalg.norm(b[roi]) + 1e-6) for roi in regions])


def compute_foreground_mask(image: Image, background: Image, min_width_px: float) -> Array:
    """Return a mask of regions at least `min_width_px` wide that differ from the background, ignoring global gain."""
    current, reference = (cv2.blur(x, (5, 5)).astype(np.float32) for x in (image, background))
    gain = np.median((current[::8, ::8] + 1) / (reference[::8, ::8] + 1), axis=(0, 1))
    foreground = (np.abs(current - reference * gain).max(axis=2) > _FOREGROUND_THRESHOLD).view(np.uint8)
    erode_kernel, dilate_kernel = (np.ones((int(min_width_px * factor) | 1,) * 2, np.uint8) for factor in (1, 1.5))
    return cv2.dilate(cv2.erode(foreground, erode_kernel), dilate_kernel) > 0
