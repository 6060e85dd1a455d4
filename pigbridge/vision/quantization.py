"""INT8 post-training quantisation of convolutions, which a CPU runs twice as fast as floating point.

It needs the range of each convolution's input channels. The ranges are measured once, and stored in the model file.
"""

import base64
import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.vision.compile_cache import get_openvino_core, import_openvino

ActivationRanges = dict[str, Array]
"""By the tensor name of a convolution's input: each channel's minimum, mean and maximum, shape (3, channels)."""
_MAX_ACTIVATION_LEVEL = 255
_MAX_WEIGHT_LEVEL = 80
"""AVX2 sums pairs of products in 16 bits, which would often overflow with weights up to 127."""
_HEADROOM = 1.2
"""Ranges are widened by this factor, for images unlike the calibration set. Raising it makes the steps coarser."""
_MIN_SPAN_FRACTION = 0.1
"""Of the layer's median span. A channel that was inactive during calibration may be active on another farm."""
_MIN_CHANNELS = 8
"""A layer with fewer input or output channels is a first or last layer. It is cheap, and stays in floating point."""


def measure_activation_ranges(model: Any, batches: Iterable[Array]) -> ActivationRanges:
    """Run calibration data through a model, and record the input range of each quantisable convolution.

    Args:
        model: An `openvino.Model` with one input.
        batches: Values of that input.

    Returns:
        The ranges over all batches.
    """
    ov = import_openvino()
    inputs = {_get_input_name(conv): conv.input_value(0) for conv in _iter_quantizable_convolutions(model)}
    probe_model = ov.Model(list(inputs.values()), model.get_parameters())
    compiled_model = get_openvino_core().compile_model(probe_model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    batch_statistics: dict[str, list[list[Array]]] = {name: [] for name in inputs}
    for batch in batches:
        for name, values in zip(inputs, compiled_model(batch).to_tuple(), strict=True):
            batch_statistics[name].append([reduce(values, axis=(0, 2, 3)) for reduce in (np.min, np.mean, np.max)])
    stacked: ActivationRanges = {name: np.array(rows) for name, rows in batch_statistics.items()}
    return {
        name: np.stack([statistics[:, 0].min(0), statistics[:, 1].mean(0), statistics[:, 2].max(0)])
        for name, statistics in stacked.items()
    }


def serialize_ranges(ranges: ActivationRanges) -> str:
    """Encode ranges as a base64 NPZ archive, for an ONNX property."""
    np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **ranges)
    return base64.b64encode(buffer.getvalue()).decode()


def deserialize_ranges(text: str) -> ActivationRanges:
    """Decode the output of `serialize_ranges`."""
    return dict(np.load(io.BytesIO(base64.b64decode(text))))


def quantize_int8(model: Any, ranges: ActivationRanges) -> None:
    """Quantise an OpenVINO model in place. Convolutions without a range stay in floating point."""
    for conv, name in [(conv, _get_input_name(conv)) for conv in _iter_quantizable_convolutions(model)]:
        if name in ranges:
            _quantize_convolution(conv, *ranges[name])
    model.validate_nodes_and_infer_types()


def _iter_quantizable_convolutions(model: Any) -> Iterator[Any]:
    """Yield the convolutions that have a spatial output. One with a 1x1 output is too cheap to matter."""
    for node in model.get_ordered_ops():
        if node.get_type_name() in ("Convolution", "GroupConvolution"):
            input_shape, output_shape = node.get_input_partial_shape(0), node.get_output_partial_shape(0)
            if min(input_shape[1].get_length(), output_shape[1].get_length()) >= _MIN_CHANNELS and output_shape[2] != 1:
                yield node


def _get_input_name(conv: Any) -> str:
    return min(conv.input_value(0).get_names())


def _quantize_convolution(conv: Any, low: Array, mean: Array, high: Array) -> None:
    """Quantise activations per channel, fold their scales into the weights, and apply bias correction."""
    if any(conv.get_attributes()["pads_begin"]):
        if low.min() < 0:
            return  # padding uses the integer 0, so that must represent the value 0
        low = np.zeros_like(low)
    ops, is_depthwise = import_openvino().opset13, conv.get_type_name() == "GroupConvolution"
    span = np.maximum(_HEADROOM * (high - low), _MIN_SPAN_FRACTION * np.median(high - low) + 1e-6)
    offset = low - (span - (high - low)) * np.clip(-low / (high - low + 1e-6), 0, 1)
    step, limits = span / _MAX_ACTIVATION_LEVEL, [limit[None, :, None, None] for limit in (offset, offset + span)]
    quantized_input = ops.fake_quantize(
        conv.input_value(0), *map(np.float32, [*limits, 0, _MAX_ACTIVATION_LEVEL]), _MAX_ACTIVATION_LEVEL + 1
    )

    weights = _read_constant(conv.input_value(1))
    channel_shape = (-1, 1, 1, 1, 1) if is_depthwise else (1, -1, 1, 1)
    axes = tuple(range(1, weights.ndim))
    folded_weights = weights * step.reshape(channel_shape)
    weight_scale = np.abs(folded_weights).max(axis=axes, keepdims=True) / _MAX_WEIGHT_LEVEL + 1e-20
    quantized_weights = np.round(folded_weights / weight_scale)
    bias = (
        weights * mean.reshape(channel_shape)
        - quantized_weights * weight_scale * ((mean - offset) / step).reshape(channel_shape)
    ).sum(axis=axes)

    consumers = conv.output(0).get_target_inputs()
    conv.input(0).replace_source_output(quantized_input.output(0))
    conv.input(1).replace_source_output(
        ops.multiply(ops.convert(quantized_weights.astype(np.int8), "f32"), np.float32(weight_scale)).output(0)
    )
    corrected = ops.add(conv, bias.astype(np.float32)[None, :, None, None])
    corrected.output(0).set_names(conv.output(0).get_names())
    for consumer in consumers:
        consumer.replace_source_output(corrected.output(0))


def _read_constant(output: Any) -> Array:
    """Return weights as float32. The file may store them in half precision or in another shape."""
    node = output.get_node()
    while node.get_type_name() != "Constant":
        node = node.input_value(0).get_node()
    return node.data.astype(np.float32).reshape(output.get_partial_shape().to_shape())
