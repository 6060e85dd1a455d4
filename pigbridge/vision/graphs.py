"""Splits a model file into its three OpenVINO graphs, and compiles each in floating point or INT8."""

import hashlib
import logging
import platform
from enum import IntEnum
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.errors import InputError
from pigbridge.vision import quantization
from pigbridge.vision.compile_cache import compile_with_cache, get_openvino_core, import_openvino
from pigbridge.vision.tensor_layout import MODEL_FORMAT, PIXEL_MEAN, PIXEL_STD, RANGES_PROPERTY

logger = logging.getLogger(__name__)

_NORMALIZATION_TABLE = ((np.arange(256) - PIXEL_MEAN) / PIXEL_STD).astype(np.float32)
_X86_MACHINES = ("x86_64", "amd64")


class Subgraph(IntEnum):
    """The graphs of a model file, in the order of its inputs."""

    DETECTOR = 0
    MASK_HEAD = 1
    EDGE_HEAD = 2


_OUTPUT_SLICES = {Subgraph.DETECTOR: slice(0, 2), Subgraph.MASK_HEAD: slice(2, 4), Subgraph.EDGE_HEAD: slice(4, 5)}


class ModelGraphs:
    """A validated model file. It is kept as bytes, which take a fifth of the memory of the parsed OpenVINO model."""

    def __init__(self, path: Path) -> None:
        """Read and validate the file.

        Args:
            path: An existing file.

        Raises:
            InputError: If it is not a pigbridge model, or its format is newer than `MODEL_FORMAT`.
        """
        self._content = path.read_bytes()
        self._digest = hashlib.sha256(self._content).hexdigest()
        try:
            model = get_openvino_core().read_model(self._content)
            version = model.get_rt_info(["framework", "pigbridge_format"]).astype(int)
        except RuntimeError as error:
            raise InputError(f"{path} is not a pigbridge model. For YOLO weights, use --detector.") from error
        if version > MODEL_FORMAT:
            raise InputError(
                f"{path} was made by a newer pigbridge: its format is {version}, and this version reads up to "
                f"{MODEL_FORMAT}. Upgrade to use it."
            )
        self.supports_int8 = (
            model.has_rt_info(["framework", RANGES_PROPERTY]) and platform.machine().lower() in _X86_MACHINES
        )
        self._serialized_ranges = (
            model.get_rt_info(["framework", RANGES_PROPERTY]).astype(str) if self.supports_int8 else ""
        )
        logger.debug("%s has model format %d; INT8 supported: %s", path, version, self.supports_int8)

    def extract_subgraph(self, subgraph: Subgraph) -> Any:
        """Extract one graph as a model of its own.

        Args:
            subgraph: Which graph. The detector's input becomes the output of `normalize_image`, at any size.

        Returns:
            A new `openvino.Model` with one input.
        """
        full_model = get_openvino_core().read_model(self._content)
        model = import_openvino().Model(
            full_model.get_results()[_OUTPUT_SLICES[subgraph]], [full_model.get_parameters()[subgraph]]
        )
        if subgraph == Subgraph.DETECTOR:
            stem = next(node for node in model.get_ordered_ops() if node.get_type_name() == "Convolution")
            channels_first = import_openvino().opset13.transpose(model.get_parameters()[0], [0, 3, 1, 2])
            stem.input(0).replace_source_output(channels_first.output(0))
        return model

    def compile_subgraph(self, subgraph: Subgraph, batch_size: int, config: dict[str, Any], *, quantize: bool) -> Any:
        """Compile one graph for a fixed batch size, in INT8 if `quantize` is set."""

        def build_model() -> Any:
            model = set_batch_size(self.extract_subgraph(subgraph), batch_size)
            if quantize:
                quantization.quantize_int8(model, quantization.deserialize_ranges(self._serialized_ranges))
            return model

        return compile_with_cache(build_model, config, (self._digest, subgraph, batch_size, quantize))


def normalize_image(image: Image) -> Array:
    """Apply the network's input normalisation by table look-up, which is ten times faster than in the graph.

    Args:
        image: uint8 BGR image.

    Returns:
        float32 array of the same shape.
    """
    return cv2.LUT(image, _NORMALIZATION_TABLE)


def set_batch_size(model: Any, batch_size: int) -> Any:
    """Fix the first dimension of a single-input OpenVINO model in place, and return the model."""
    model.reshape([batch_size, *list(model.input().partial_shape)[1:]])
    return model
