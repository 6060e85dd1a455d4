"""Torch utilities: device selection, mixed precision and input normalisation."""

import cv2
import numpy as np
import torch

from pigbridge.array_utils import Image
from pigbridge.errors import InputError


def resolve_torch_device(name: str) -> torch.device:
    """Look up a device, and check that a tensor can be allocated on it.

    Args:
        name: A torch device name, or "auto" for CUDA if it is available and the CPU otherwise.

    Returns:
        The device, with its index resolved.

    Raises:
        InputError: If the device is unknown or unavailable.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"Device {name!r} is not available. Use cpu, cuda, cuda:N or mps.") from error


def create_autocast(device: torch.device) -> torch.autocast:
    """Create a bfloat16 autocast context.

    Args:
        device: Where the computation runs.

    Returns:
        A context that is enabled only with hardware support, because emulated bfloat16 is slower than float32.
    """
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast("cpu", torch.bfloat16, device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def to_imagenet_tensor(image: Image, side_px: int) -> torch.Tensor:
    """Resize an image to a square, and normalise it with ImageNet's statistics.

    Args:
        image: BGR image.
        side_px: Output width and height.

    Returns:
        RGB float32 batch, shape (1, 3, side_px, side_px).
    """
    rgb = cv2.resize(image, (side_px, side_px))[..., ::-1] / np.float32(255)
    return torch.tensor((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float().permute(2, 0, 1)[None]
