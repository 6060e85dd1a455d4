"""Rotation-aligned crops of single pigs, and the network that gives their re-ID embedding and pose."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.video.frame import Size
from pigbridge.vision.engines import CpuAllocation, InferenceRunner, create_runner
from pigbridge.vision.masks import Masks

if TYPE_CHECKING:
    from pigbridge.vision.model import EncodedFrame

EMBEDDING_MODEL_PATH = Path(__file__).with_name("portraits.onnx")
ALIGNED_CROP_SIZE = (96, 48)
EMBEDDING_SIZE = 32
_BODY_LENGTH_PX = 92
_HIGH_RES_CROP_SIZE = (176, 88)
_HIGH_RES_BODY_LENGTH_PX = 168


def extract_aligned_crop(
    image: Image, mask: Array, region: Array, size: Size = ALIGNED_CROP_SIZE, length_px: float = _BODY_LENGTH_PX
) -> tuple[Array, float]:
    """Crop a pig, rotated so that its major axis is horizontal, and scaled to a fixed length.

    Args:
        image: BGR image.
        mask: Soft mask from 0 to 1.
        region: The box of `image` that `mask` covers.
        size: Output size.
        length_px: Body length in the output.

    Returns:
        The BGRA crop, with the mask as alpha, and the angle in `image` (radians) that became the +x direction.
        The head may be at either end.
    """
    cell_px = (region[2:] - region[:2]) / mask.shape[::-1]
    moments = cv2.moments(mask)
    area = moments["m00"] + 1e-6
    centroid = np.array([moments["m10"], moments["m01"]]) / area
    xx, xy, yy = (
        np.array([moments["mu20"], moments["mu11"], moments["mu02"]]) / area * cell_px[[0, 0, 1]] * cell_px[[0, 1, 1]]
    )
    angle = np.arctan2(2 * xy, xx - yy) / 2
    scale = (4 * np.sqrt((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy)) + 1) / length_px
    linear = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    origin_px = (centroid + 0.5) * cell_px - linear @ (np.subtract(size, 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    color = cv2.warpAffine(image, np.column_stack([linear, region[:2] + origin_px - 0.5]), size, flags=flags)
    crop_to_mask = np.column_stack([linear / cell_px[:, None], origin_px / cell_px - 0.5])
    alpha = cv2.warpAffine(mask, crop_to_mask, size, flags=flags)
    return np.dstack([color, (alpha * 255).astype(np.uint8)]), float(angle)


def extract_high_res_crop(image: Image, mask: Array, region: Array) -> tuple[Array, float]:
    """Extract a larger aligned crop, for display.

    Args:
        image: BGR image.
        mask: Soft mask from 0 to 1.
        region: The box of `image` that `mask` covers.

    Returns:
        The BGRA crop and its angle, as from `extract_aligned_crop`.
    """
    return extract_aligned_crop(image, mask, region, _HIGH_RES_CROP_SIZE, _HIGH_RES_BODY_LENGTH_PX)


def extract_aligned_crops(encoded: "EncodedFrame", masks: Masks) -> tuple[Array, Array]:
    """Apply `extract_aligned_crop` to each mask, at the working scale.

    Args:
        encoded: The frame.
        masks: At least one of its masks.

    Returns:
        BGRA crops, shape (N, 48, 96, 4), and their angles in radians, shape (N,).
    """
    regions = masks.regions * np.tile(encoded.scale_xy, 2)
    crops_with_angles = [
        extract_aligned_crop(encoded.image, soft_mask, region)
        for soft_mask, region in zip(masks.compute_soft_masks(), regions, strict=True)
    ]
    return np.stack([crop for crop, _ in crops_with_angles]), np.array([angle for _, angle in crops_with_angles])


def embed_crops(crops: Array, cpu_allocation: CpuAllocation) -> tuple[Array, Array]:
    """Run the embedding network, always on the CPU.

    Args:
        crops: Aligned BGRA crops, shape (N, 48, 96, 4).
        cpu_allocation: How the cores are divided.

    Returns:
        Unit-length embeddings of the markings, shape (N, EMBEDDING_SIZE), which do not depend on which end the head
        is at; and probabilities with the columns of `PoseAttribute`.
    """
    embeddings, pose_probabilities = _get_runner(cpu_allocation).run_inference(crops)
    return embeddings, pose_probabilities


@functools.cache
def _get_runner(cpu_allocation: CpuAllocation) -> InferenceRunner:
    return create_runner(EMBEDDING_MODEL_PATH, cpu_allocation)
