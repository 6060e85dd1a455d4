"""Selects the inference engine for a device."""

import importlib.util
import logging
import shutil
from pathlib import Path

from pigbridge.errors import MissingExtraError
from pigbridge.vision.engines import CpuAllocation, Engine, OpenVinoEngine

logger = logging.getLogger(__name__)


def create_engine(path: Path, device: str, cpu_allocation: CpuAllocation) -> Engine:
    """Create the engine for a device.

    Args:
        path: The model file.
        device: "cpu", a torch device name, or "auto". That selects CUDA only if its driver is installed, so that a
            computer without a GPU never imports torch.
        cpu_allocation: Used only on the CPU.

    Returns:
        An OpenVINO engine for the CPU, and a torch engine otherwise.

    Raises:
        MissingExtraError: If the device needs torch, and that is not installed.
    """
    if device == "auto":
        device = "cuda" if _has_cuda() else "cpu"
    logger.debug("Loading %s on device %s", path, device)
    if device == "cpu":
        return OpenVinoEngine(path, cpu_allocation)
    try:  # torch is an optional dependency
        from pigbridge.vision.torch_engine import TorchEngine
    except ImportError as error:
        raise MissingExtraError(f"Device {device!r}", "torch") from error
    return TorchEngine(path, device)


def _has_cuda() -> bool:
    if not (shutil.which("nvidia-smi") and all(map(importlib.util.find_spec, ("torch", "timm", "onnx")))):
        return False
    return bool(importlib.import_module("torch").cuda.is_available())
