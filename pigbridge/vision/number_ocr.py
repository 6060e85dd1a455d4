"""OCR of the number painted on a pig's back, in any orientation and any colour."""

import functools
from pathlib import Path

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.vision.embedding import extract_aligned_crop
from pigbridge.vision.engines import CpuAllocation, InferenceRunner, create_runner

OCR_MODEL_PATH = Path(__file__).with_name("reader.onnx")
BACK_CROP_SIZE = (96, 48)
BACK_CROP_BODY_LENGTH_PX = 116
"""Body length at the scale of a back crop. It exceeds the crop's width, so the snout and tail are excluded."""
NUMBER_CLASS_COUNT = 100
"""Classes 1 to 99 are numbers. Class 0 is anything that is not an upright number."""
ROTATION_COUNT = 4
ORIENTATION_COUNT = 2 * ROTATION_COUNT
"""The top of the number points to the pig's left, head, right or tail; then the same four, mirrored."""
_SKIN_BLUR_SIGMA_PX = 7.0
_CONTRAST_OFFSET = 0.02
"""Added to the RMS contrast before normalising, so that noise on unpainted skin is not amplified."""
_EROSION_KERNEL = np.ones((3, 3), np.uint8)
_CLOSING_SIZE_PX = 21
_CLOSING_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_CLOSING_SIZE_PX, _CLOSING_SIZE_PX))


def extract_back_crop(image: Image, mask: Array, region: Array) -> tuple[Array, float]:
    """Extract an aligned crop of the back, without the snout and tail.

    Args:
        image: BGR image.
        mask: Soft mask from 0 to 1.
        region: The box of `image` that `mask` covers.

    Returns:
        The BGRA crop of `BACK_CROP_SIZE` and its angle, as from `extract_aligned_crop`.
    """
    return extract_aligned_crop(image, mask, region, BACK_CROP_SIZE, BACK_CROP_BODY_LENGTH_PX)


def compute_paint_contrast(color: Array, alpha: Array) -> Array:
    """Compute the OCR network's input: how much darker each pixel is than the surrounding skin.

    Args:
        color: BGR or greyscale crop. Each pixel uses the channel in which it is most darkened.
        alpha: uint8 body mask of the same size.

    Returns:
        Log contrast normalised by its RMS, from -5 to 5, shape (height, width). It is 0 outside the body.
    """
    interior = cv2.erode((alpha > 127).view(np.uint8), _EROSION_KERNEL).astype(np.float32)[..., None]
    log_intensity = np.log(np.atleast_3d(color).astype(np.float32) + 6)
    skin_sum, skin_weight = (np.atleast_3d(_blur_image(values)) for values in (log_intensity * interior, interior))
    darkness = ((skin_sum / (skin_weight + 1e-4) - log_intensity) * interior).max(axis=2)
    rms_contrast = np.sqrt((darkness**2).sum() / (interior.sum() + 1)) + _CONTRAST_OFFSET
    return np.clip(darkness / rms_contrast, -5, 5).astype(np.float32)


def read_painted_numbers(back_crops: Array, cpu_allocation: CpuAllocation) -> Array:
    """Run the OCR network, always on the CPU.

    Args:
        back_crops: BGRA crops from `extract_back_crop`. Orientations assume that the head is to the right.
        cpu_allocation: How the cores are divided.

    Returns:
        Log odds of each number against no number, shape (N, ORIENTATION_COUNT, NUMBER_CLASS_COUNT).
    """
    contrast_maps = np.stack([compute_paint_contrast(crop[..., :3], _close_mask(crop[..., 3])) for crop in back_crops])
    return _get_runner(cpu_allocation).run_inference(contrast_maps)[0]


def _close_mask(alpha: Array) -> Array:
    """Apply morphological closing, because a mask often excludes dark paint at the body's edge."""
    closed = cv2.morphologyEx(np.pad(alpha, _CLOSING_SIZE_PX), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    return closed[_CLOSING_SIZE_PX:-_CLOSING_SIZE_PX, _CLOSING_SIZE_PX:-_CLOSING_SIZE_PX]


def _blur_image(values: Array) -> Array:
    half_size = cv2.GaussianBlur(cv2.pyrDown(values), (0, 0), _SKIN_BLUR_SIGMA_PX / 2)
    return cv2.pyrUp(half_size)


@functools.cache
def _get_runner(cpu_allocation: CpuAllocation) -> InferenceRunner:
    return create_runner(OCR_MODEL_PATH, cpu_allocation, batch_size=1)
