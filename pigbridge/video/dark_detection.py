"""Distinguishes a frame with no content (lights off, signal lost) from a dim or low-texture one."""

import math

import cv2
import numpy as np

from pigbridge.array_utils import Image
from pigbridge.video.frame import resize_image

_THUMBNAIL_SIZE = (64, 48)
"""In cells. Raising it costs time and averages out less noise."""
_CAPTION_CONTRAST_LEVELS = 40
"""A caption is this much brighter than the image mean. Raising it treats small or grey captions as content."""
_MAX_CAPTION_ROWS = 7
"""Height of the tallest caption. Raising it treats a single lit pig in a black pen as a caption."""
_MIN_REMAINING_ROWS = 20
"""Captions leave at least this many rows free. Raising it treats a screen with several captions as content."""
_LIT_MEAN_LEVEL = 80
"""Above this mean, fine texture is floor and not noise. Raising it classifies plain pens as dark."""
_MIN_LIT_STD = 1.5
"""In grey levels. Raising it classifies plain pens as blank screens."""
_NOISE_LAG_CELLS = 2
"""Noise is assumed to be uncorrelated at this lag. Raising it misses small pigs."""
_STRUCTURE_LAG_CELLS = 10
"""About the length of a pig. Raising it treats the glow of an unlit sensor as content."""
_MIN_STRUCTURE_STD = 1.0
"""In grey levels. Raising it discards dusk frames in which pigs can still be detected."""
_MIN_SIGNAL_TO_NOISE = 0.7
"""Minimum ratio of structure to noise standard deviation. Raising it discards noisy dusk frames."""
_STRONG_STRUCTURE_STD = 4.0
"""Structure of this many grey levels counts at any noise level. Raising it discards dim, empty, slatted pens."""


def is_dark(image: Image) -> bool:
    """Check whether an image contains only sensor noise, a blank screen or a recorder's captions.

    Args:
        image: BGR image of any size.

    Returns:
        True if there is no content to analyse. A dim or empty pen gives False.
    """
    gray = _remove_caption_rows(cv2.cvtColor(resize_image(image, _THUMBNAIL_SIZE), cv2.COLOR_BGR2GRAY))
    mean, std = cv2.meanStdDev(gray)
    if mean.item() > _LIT_MEAN_LEVEL:
        return bool(std.item() < _MIN_LIT_STD)
    # Noise adds the same semivariance at every lag, so the difference between the two lags is due to structure.
    noise_variance = _compute_semivariance(gray, _NOISE_LAG_CELLS)
    structure_std = math.sqrt(max(_compute_semivariance(gray, _STRUCTURE_LAG_CELLS) - noise_variance, 0))
    if structure_std >= _STRONG_STRUCTURE_STD:
        return False
    return structure_std < max(_MIN_STRUCTURE_STD, _MIN_SIGNAL_TO_NOISE * math.sqrt(noise_variance))


def _remove_caption_rows(gray: Image) -> Image:
    """Drop rows with bright pixels, and their neighbours, unless there are too many for them to be captions."""
    is_bright_row = gray.max(axis=1) > cv2.mean(gray)[0] + _CAPTION_CONTRAST_LEVELS
    longest_run = np.convolve(is_bright_row, np.ones(_MAX_CAPTION_ROWS + 1)).max()
    keep = np.convolve(is_bright_row, np.ones(3), mode="same") == 0
    if longest_run > _MAX_CAPTION_ROWS or np.count_nonzero(keep) < _MIN_REMAINING_ROWS:
        return gray
    return gray[keep]


def _compute_semivariance(gray: Image, lag_cells: int) -> float:
    """Return half the mean squared difference between cells that are `lag_cells` apart in a row."""
    left, right = gray[:, :-lag_cells], gray[:, lag_cells:]
    return float(cv2.norm(left, right, cv2.NORM_L2SQR)) / left.size / 2
