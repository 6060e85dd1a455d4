"""Snapshot quality checks: darkness, condensation, cobwebs and objects on the lens."""

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.video.dark_detection import is_dark
from pigbridge.video.frame import resize_image

ANALYSIS_SIZE = (256, 192)
"""Snapshots are analysed and compared on this grid. Raising it costs time, and every `_CELLS` length must scale too."""
CAPTION_FRACTION = 0.1
"""Fraction of the height, at the top and bottom, where recorders print captions. Raising it hides more of the walls."""
_DENOISE_SIGMA_CELLS = 0.8
"""The blur that removes sensor noise. Raising it removes floor slats too."""
_COARSE_SIGMA_CELLS = 3.0
"""A blur about as strong as heavy condensation. Raising it accepts more fogged images as sharp."""
_EDGE_PERCENTILE = 99
"""Gradient percentile that measures sharpness. Raising it lets a few specks make a fogged lens look sharp."""
_MIN_SHARPNESS = 1.55
"""Ratio of edge gradients before and after the coarse blur. Raising it rejects cameras with a soft lens."""
_MIN_CONTRAST = 3.0
"""Standard deviation of grey levels after the coarse blur. Raising it rejects usable dusk images."""
_STRAND_KERNEL_CELLS = 9
"""Cobweb strands are thinner than this. Raising it classifies small pigs as strands."""
_STRAND_CONTRAST_LEVELS = 40
"""A strand is this much brighter than its surroundings. Raising it misses faint cobwebs."""
_MAX_STRAND_FRACTION_INFRARED = 0.10
"""Fraction of the image. Raising it accepts cobwebs; lowering it rejects pens with many bright rails."""
_MAX_STRAND_FRACTION_COLOR = 0.20
"""The same limit for colour images."""
_FAINT_STRAND_CONTRAST_LEVELS = 20
_MAX_FAINT_STRAND_FRACTION = 0.17
"""The two thresholds for a suspected cobweb. Raising them lets a faint cobweb be reported as a different camera."""
_MAX_INFRARED_CHANNEL_DIFFERENCE = 3.0
"""Mean red-green difference of a monochrome image. Raising it classifies pens with little colour as infrared."""
_TEXTURE_WINDOW_CELLS = 17
"""Window in which texture is measured. Raising it misses smaller lens occlusions."""
_MIN_TEXTURE_GRADIENT = 0.025
"""Mean gradient of a textured window, per grey level of contrast. Raising it classifies plain floors as occluded."""
_MIN_TEXTURED_FRACTION = 0.5
"""Raising it rejects pens with a plain floor, and cameras with a wide black border."""


def is_clear(image: Image) -> bool:
    """Check whether a snapshot shows enough of the pen to be the reference for a camera pose.

    Args:
        image: BGR image of any size.

    Returns:
        False if the image is dark, low in contrast, blurred, mostly occluded or covered by a cobweb.
    """
    if is_dark(image):
        return False
    thumbnail = resize_image(image, ANALYSIS_SIZE)
    gray = _crop_caption_bands(to_smoothed_gray(thumbnail))
    if cv2.GaussianBlur(gray, (0, 0), _COARSE_SIGMA_CELLS).std() < _MIN_CONTRAST:
        return False
    max_strand_fraction = _MAX_STRAND_FRACTION_INFRARED if _is_infrared(thumbnail) else _MAX_STRAND_FRACTION_COLOR
    return (
        _compute_sharpness(gray) >= _MIN_SHARPNESS
        and _compute_textured_fraction(gray) >= _MIN_TEXTURED_FRACTION
        and _compute_strand_fraction(gray, _STRAND_CONTRAST_LEVELS) <= max_strand_fraction
    )


def may_have_cobweb(image: Image) -> bool:
    """Check for a faint cobweb, which is visible only in infrared. A pen with many rails also gives True."""
    thumbnail = resize_image(image, ANALYSIS_SIZE)
    if not _is_infrared(thumbnail):
        return False
    return (
        _compute_strand_fraction(_crop_caption_bands(to_smoothed_gray(thumbnail)), _FAINT_STRAND_CONTRAST_LEVELS)
        > _MAX_FAINT_STRAND_FRACTION
    )


def to_smoothed_gray(image: Image) -> Array:
    """Convert a BGR image to denoised float32 grey levels at `ANALYSIS_SIZE`."""
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), ANALYSIS_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(gray.astype(np.float32), (0, 0), _DENOISE_SIGMA_CELLS)


def compute_gradients(gray: Array) -> Array:
    """Return Sobel gradients in grey levels per cell, as complex numbers `dx + i dy`."""
    dx, dy = cv2.Sobel(gray, cv2.CV_32F, 1, 0, scale=1 / 8), cv2.Sobel(gray, cv2.CV_32F, 0, 1, scale=1 / 8)
    return dx + 1j * dy


def _crop_caption_bands(gray: Array) -> Array:
    caption_rows = round(CAPTION_FRACTION * len(gray))
    return gray[caption_rows:-caption_rows]


def _is_infrared(image: Image) -> bool:
    return bool(cv2.absdiff(image[..., 1], image[..., 2]).mean() < _MAX_INFRARED_CHANNEL_DIFFERENCE)


def _compute_sharpness(gray: Array) -> float:
    """Return the ratio of edge gradients before and after blurring, which is near 1 for an already blurred image."""
    blurred = cv2.GaussianBlur(gray, (0, 0), _COARSE_SIGMA_CELLS)
    edge_gradient, blurred_edge_gradient = (
        np.percentile(np.abs(compute_gradients(levels)), _EDGE_PERCENTILE) for levels in (gray, blurred)
    )
    return float(edge_gradient / blurred_edge_gradient) if blurred_edge_gradient else 0.0


def _compute_textured_fraction(gray: Array) -> float:
    mean_gradient = cv2.blur(np.abs(compute_gradients(gray)), (_TEXTURE_WINDOW_CELLS, _TEXTURE_WINDOW_CELLS))
    return float(np.mean(mean_gradient > _MIN_TEXTURE_GRADIENT * gray.std()))


def _compute_strand_fraction(gray: Array, min_contrast_levels: float) -> float:
    """Return the image fraction under thin bright lines, discounted where they are parallel, as slats and bars are."""
    top_hat = cv2.morphologyEx(gray, cv2.MORPH_TOPHAT, np.ones((_STRAND_KERNEL_CELLS, _STRAND_KERNEL_CELLS), np.uint8))
    strand_mask = top_hat > min_contrast_levels
    if not strand_mask.any():
        return 0.0
    doubled_angles = 2 * np.angle(compute_gradients(gray)[strand_mask])
    alignment = np.abs(np.exp(1j * doubled_angles).mean())
    return float(strand_mask.mean() * (1 - alignment))
