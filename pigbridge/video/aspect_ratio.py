"""Decides whether an image with a different aspect ratio is the same view rescaled, or a different field of view."""

import math

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.video.frame import resize_image
from pigbridge.video.view_matching import ViewChange, compare_views

_ASPECT_RATIO_TOLERANCE = 0.015
"""Accepts 1920x1080 and 1920x1088 as equal. Raising it lets measured areas change by the same fraction."""
_ANALYSIS_SIZE = (160, 120)
_HIGH_PASS_SIGMA_CELLS = 3.0
"""Anything smoother is illumination. Raising it accepts a view that is slightly misaligned."""


def has_same_aspect_ratio(size: tuple[int, ...], other_size: tuple[int, ...]) -> bool:
    """Check whether two image sizes have the same aspect ratio.

    Args:
        size: Width and height.
        other_size: Width and height.

    Returns:
        True if the ratios differ by at most about 1.5%.
    """
    return abs(math.log(size[0] * other_size[1] / (size[1] * other_size[0]))) <= _ASPECT_RATIO_TOLERANCE


def is_same_view(first: Image, second: Image) -> bool:
    """Check whether two images cover the same field of view.

    The centre of a cropped image also matches after rescaling, so rescaling must correlate better than either crop.

    Args:
        first: BGR image.
        second: BGR image, with any aspect ratio.

    Returns:
        True if one is a rescaled version of the other's view.
    """
    crop_correlations = (
        _compute_correlation(_center_crop(first, second), second),
        _compute_correlation(first, _center_crop(second, first)),
    )
    return (
        _compute_correlation(first, second) > max(crop_correlations) and compare_views(first, second) is ViewChange.SAME
    )


def _center_crop(image: Image, reference: Image) -> Image:
    """Return the largest central crop of `image` that has the aspect ratio of `reference`."""
    height, width = image.shape[:2]
    scale = min(height / reference.shape[0], width / reference.shape[1])
    top, left = round((height - scale * reference.shape[0]) / 2), round((width - scale * reference.shape[1]) / 2)
    return image[top : height - top, left : width - left]


def _compute_correlation(first: Image, second: Image) -> float:
    return float(np.mean(_compute_high_pass_sign(first) * _compute_high_pass_sign(second)))


def _compute_high_pass_sign(image: Image) -> Array:
    # Only the sign is used, so that bright pigs carry no extra weight.
    gray = cv2.cvtColor(resize_image(image, _ANALYSIS_SIZE), cv2.COLOR_BGR2GRAY).astype(np.float32)
    return np.sign(gray - cv2.GaussianBlur(gray, (0, 0), _HIGH_PASS_SIGMA_CELLS))
