"""Inference engines: their common interface, and the OpenVINO implementation for CPUs."""

import functools
import hashlib
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.vision.compile_cache import compile_with_cache, get_openvino_core
from pigbridge.vision.graphs import ModelGraphs, Subgraph, normalize_image, set_batch_size
from pigbridge.vision.masks import sample_crops
from pigbridge.vision.tensor_layout import CROP_CELLS, FEATURE_STRIDE_PX

INT8_PRECISION = "int8"
_MASK_HEAD_BATCH_SIZE = 4
_FIRST_INFERENCE_LOCK = threading.Lock()
"""OpenVINO initialises its type tables lazily, and deadlocks if two threads do so at once."""


class CpuAllocation(NamedTuple):
    """How CPU cores are divided among concurrent inferences.

    Attributes:
        threads: Cores for each inference, or None to divide all the cores among them.
        parallel: Number of inferences that run at once.
    """

    threads: int | None = None
    parallel: int = 1

    @property
    def openvino_config(self) -> dict[str, Any]:
        """The equivalent OpenVINO compilation properties."""
        thread_limit = {"INFERENCE_NUM_THREADS": self.threads * self.parallel} if self.threads else {}
        return {"ENABLE_CPU_PINNING": False, "NUM_STREAMS": str(self.parallel)} | thread_limit


DEFAULT_CPU_ALLOCATION = CpuAllocation()


class Engine(Protocol):
    """Runs the three graphs of a model file. All methods are thread-safe."""

    cpu_allocation: CpuAllocation

    @property
    def video_engine(self) -> "Engine":
        """The engine to use for video: the same network, in INT8 where that is faster."""

    def encode_image(self, image: Image) -> tuple[Array, Any]:
        """Return the detector's output, shape (6, rows, columns), and the features for `predict_masks`."""

    def predict_masks(self, features: Any, regions: Boxes) -> tuple[Array, Array]:
        """Return mask logits and attribute logits for each region, which is in the encoded image's pixels."""

    def refine_masks(self, patches: Array) -> Array:
        """Return higher-resolution logits from image patches whose fourth channel is the coarse mask."""


class OpenVinoEngine:
    """The `Engine` for CPUs."""

    def __init__(
        self,
        path: Path,
        cpu_allocation: CpuAllocation = DEFAULT_CPU_ALLOCATION,
        precision: str | None = None,
        *,
        graphs: ModelGraphs | None = None,
    ) -> None:
        """Read the model. Each graph is compiled on first use.

        Args:
            path: The model file.
            cpu_allocation: How the cores are divided.
            precision: "f32" or `INT8_PRECISION`. The default is bfloat16 on a CPU that supports it.
            graphs: The file's graphs, if they are already loaded.
        """
        self.cpu_allocation, graphs = cpu_allocation, graphs or ModelGraphs(path)
        is_int8 = precision == INT8_PRECISION
        config = cpu_allocation.openvino_config | (
            {"INFERENCE_PRECISION_HINT": "f32" if is_int8 else precision} if precision else {}
        )
        self._detector, self._mask_head, self._edge_head = (
            InferenceRunner(
                partial(graphs.compile_subgraph, subgraph, batch_size, config, quantize=is_int8), batch_size
            )
            for subgraph, batch_size in (
                (Subgraph.DETECTOR, 1),
                (Subgraph.MASK_HEAD, _MASK_HEAD_BATCH_SIZE),
                (Subgraph.EDGE_HEAD, 1),
            )
        )
        self.video_engine: Engine = self
        if graphs.supports_int8 and not is_int8:
            self.video_engine = OpenVinoEngine(path, cpu_allocation, INT8_PRECISION, graphs=graphs)

    def encode_image(self, image: Image) -> tuple[Array, Any]:
        """Implement `Engine.encode_image`. The features are a NumPy array with channels last."""
        cells, features = self._detector.run_inference(normalize_image(image)[None])
        return cells[0], features[0]

    def predict_masks(self, features: Any, regions: Boxes) -> tuple[Array, Array]:
        """Implement `Engine.predict_masks`."""
        logits, attribute_logits = self._mask_head.run_inference(
            sample_crops(features, regions / FEATURE_STRIDE_PX, CROP_CELLS)
        )
        return logits, attribute_logits

    def refine_masks(self, patches: Array) -> Array:
        """Implement `Engine.refine_masks`."""
        return self._edge_head.run_inference(patches)[0]


class InferenceRunner:
    """Runs a single-input OpenVINO model on any number of samples, from any thread. It is compiled on first use.

    Samples are padded into batches of a fixed size, because a change of shape costs OpenVINO more than the padding.
    """

    def __init__(self, compile_model: Callable[[], Any], batch_size: int) -> None:
        self._get_compiled_model = functools.cache(compile_model)
        self._batch_size, self._thread_state = batch_size, threading.local()

    def run_inference(self, samples: Array) -> list[Array]:
        """Return each of the model's outputs, with one row for each sample."""
        if hasattr(self._thread_state, "request"):
            return self._run_batches(samples)
        with _FIRST_INFERENCE_LOCK:
            self._thread_state.request = self._get_compiled_model().create_infer_request()
            return self._run_batches(samples)

    def _run_batches(self, samples: Array) -> list[Array]:
        batch_outputs = []
        for start in range(0, len(samples), self._batch_size):
            batch = samples[start : start + self._batch_size]
            batch = batch if len(batch) == self._batch_size else batch[np.arange(self._batch_size) % len(batch)]
            batch_outputs.append(self._thread_state.request.infer({0: batch}, share_inputs=True).to_tuple())
        return [
            (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[: len(samples)]
            for arrays in zip(*batch_outputs, strict=True)
        ]


def create_runner(path: Path, cpu_allocation: CpuAllocation, batch_size: int = 2) -> InferenceRunner:
    """Create a runner for an ONNX file with one graph and one input."""
    content = path.read_bytes()

    def build_model() -> Any:
        return set_batch_size(get_openvino_core().read_model(content), batch_size)

    model_key = (hashlib.sha256(content).hexdigest(), batch_size)
    return InferenceRunner(
        partial(compile_with_cache, build_model, cpu_allocation.openvino_config, model_key), batch_size
    )
