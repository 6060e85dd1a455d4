"""Reads and writes the model file: one ONNX file that OpenVINO runs, and whose named weights torch can fine-tune.

It contains three unconnected graphs: `image` to `cells` and `features`; `crops` of those features to `masks` and
`traits` (the logits of `MaskAttribute`); and `patches` of the image with a mask to `edges`. Inputs and features have
channels last. Weight matrices are float16. These names and the torch parameter names are part of the file format.
"""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from torch import Tensor, nn

from pigbridge.errors import InputError
from pigbridge.file_io import open_atomic
from pigbridge.vision.network import MASK_CHANNELS, Network
from pigbridge.vision.quantization import ActivationRanges, serialize_ranges
from pigbridge.vision.tensor_layout import CROP_CELLS, EDGE_CELLS, MODEL_FORMAT, RANGES_PROPERTY

_FLOAT16_SUFFIX = ".half"


class _ExportWrapper(nn.Module):
    """Gives the network the inputs and outputs of the file format."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor, crops: Tensor, patches: Tensor) -> tuple[Tensor, ...]:
        cells, features = self.network(image.permute(0, 3, 1, 2))
        masks, attributes = self.network.mask_head(crops.permute(0, 3, 1, 2))
        return (
            cells,
            features.permute(0, 2, 3, 1),
            masks,
            attributes,
            self.network.edge_head(patches.permute(0, 3, 1, 2)),
        )


def save_network(network: Network, path: Path, notes: str = "", ranges: ActivationRanges | None = None) -> None:
    """Write a model file atomically.

    Args:
        network: On any device. It is not modified.
        path: Output file.
        notes: Free text, stored as an ONNX property.
        ranges: Activation ranges. Without them, the model does not run in INT8.
    """
    cpu_network = Network(network.backbone_name)
    cpu_network.load_state_dict(network.state_dict())
    shapes = (1, 64, 64, 3), (3, CROP_CELLS, CROP_CELLS, MASK_CHANNELS), (2, EDGE_CELLS, EDGE_CELLS, 4)
    example_inputs = tuple(map(torch.zeros, shapes))
    dynamic_axes = {"image": [1, 2], "crops": [0], "patches": [0]}
    output_names = ["cells", "features", "masks", "traits", "edges"]
    properties = {"pigbridge_format": str(MODEL_FORMAT), "backbone": network.backbone_name, "notes": notes}
    properties |= {RANGES_PROPERTY: serialize_ranges(ranges)} if ranges else {}
    export_onnx(_ExportWrapper(cpu_network), example_inputs, dynamic_axes, output_names, properties, path)


def export_onnx(
    module: nn.Module,
    example_inputs: tuple[Tensor, ...],
    dynamic_axes: dict[str, list[int]],
    output_names: list[str],
    properties: dict[str, str],
    path: Path,
) -> None:
    """Export a module atomically, with its weights under their torch names and its matrices in float16.

    Args:
        module: It is put into evaluation mode.
        example_inputs: Arguments for tracing `forward`.
        dynamic_axes: For each input in order, its name and its axes of variable length.
        output_names: In the order in which `forward` returns them.
        properties: ONNX metadata.
        path: Output file.
    """
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # only the tracing exporter preserves every weight's name
        torch.onnx.export(
            module.eval(),
            example_inputs,
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=19,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
            input_names=list(dynamic_axes),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
        )
    model = onnx.load_from_string(buffer.getvalue())
    del model.graph.input[len(dynamic_axes) :]
    for weight in model.graph.initializer:
        if len(weight.dims) > 1:
            name, values = weight.name, numpy_helper.to_array(weight).astype(np.float16)
            weight.CopyFrom(numpy_helper.from_array(values, name + _FLOAT16_SUFFIX))
            model.graph.node.insert(
                0, helper.make_node("Cast", [name + _FLOAT16_SUFFIX], [name], to=onnx.TensorProto.FLOAT)
            )
    for node in model.graph.node:
        node.doc_string = ""
    helper.set_model_props(model, properties)
    with open_atomic(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def load_network(path: Path) -> Network:
    """Load a model file into torch.

    Args:
        path: A file from `save_network`.

    Returns:
        The network, on the CPU and in training mode.

    Raises:
        InputError: If the file is not a pigbridge model.
    """
    try:
        model = onnx.load_from_string(path.read_bytes())
        network = Network({entry.key: entry.value for entry in model.metadata_props}["backbone"])
    except (DecodeError, KeyError) as error:
        raise InputError(f"{path} is not a pigbridge model.") from error
    weights = {
        weight.name.removeprefix("network.").removesuffix(_FLOAT16_SUFFIX): torch.tensor(numpy_helper.to_array(weight))
        for weight in model.graph.initializer
    }
    batch_counters = {name: value for name, value in network.state_dict().items() if name.endswith("batches_tracked")}
    network.load_state_dict(batch_counters | weights)
    return network
