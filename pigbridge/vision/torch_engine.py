"""The torch inference engine, for GPUs. Frames that several threads submit at once run as one batch."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.vision import onnx_io
from pigbridge.vision.devices import resolve_torch_device
from pigbridge.vision.engines import CpuAllocation


@dataclass(eq=False)
class _EncodeRequest:
    image: Image
    result: tuple[Array, Any] | None = None


class TorchEngine:
    """The `Engine` for torch devices."""

    cpu_allocation = CpuAllocation(1, 4)
    """For the embedding and OCR networks, which stay on the CPU."""

    def __init__(self, path: Path, device: str) -> None:
        self._device = resolve_torch_device(device)
        self._network = onnx_io.load_network(path).eval().requires_grad_(False).to(self._device)
        self._pending: list[_EncodeRequest] = []
        self._inference_lock = threading.Lock()

    @property
    def video_engine(self) -> "TorchEngine":
        """This engine: there is no INT8 variant."""
        return self

    def encode_image(self, image: Image) -> tuple[Array, Any]:
        """Implement `Engine.encode_image`. The thread that takes the lock runs all pending images of the same size."""
        self._pending.append(request := _EncodeRequest(image))
        try:
            with self._inference_lock:
                if request.result is None:
                    batch = [
                        pending
                        for pending in self._pending.copy()
                        if pending.result is None and pending.image.shape == image.shape
                    ]
                    images = self._to_tensor(np.stack([batched.image for batched in batch]))
                    cells, features = self._network(images.permute(0, 3, 1, 2))
                    for batched, *outputs in zip(batch, cells.cpu().numpy(), features.split(1), strict=True):
                        batched.result = tuple(outputs)
        finally:
            self._pending.remove(request)
        assert request.result is not None
        return request.result

    def predict_masks(self, features: Any, regions: Boxes) -> tuple[Array, Array]:
        """Implement `Engine.predict_masks`."""
        logits, attribute_logits = self._network.predict_masks(features, self._to_tensor(regions[None]), 1.0)
        return logits.cpu().numpy(), attribute_logits.cpu().numpy()

    def refine_masks(self, patches: Array) -> Array:
        """Implement `Engine.refine_masks`."""
        return self._network.edge_head(self._to_tensor(patches).permute(0, 3, 1, 2)).cpu().numpy()

    def _to_tensor(self, values: Array) -> torch.Tensor:
        return torch.tensor(values, device=self._device).float()
