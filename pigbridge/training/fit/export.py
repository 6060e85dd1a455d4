"""Export of a trained network with the activation ranges that INT8 inference on video requires."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from pigbridge.array_utils import Boxes, Image
from pigbridge.training.scenes.composer import BOX, SceneAssets, SceneComposer
from pigbridge.training.scenes.photometric import apply_photometric_augmentation
from pigbridge.video.frame import Frame
from pigbridge.vision import onnx_io
from pigbridge.vision.graphs import ModelGraphs, Subgraph, normalize_image
from pigbridge.vision.masks import sample_crops
from pigbridge.vision.model import Model
from pigbridge.vision.network import Network
from pigbridge.vision.quantization import ActivationRanges, measure_activation_ranges
from pigbridge.vision.tensor_layout import CROP_CELLS, FEATURE_STRIDE_PX

CALIBRATION_SCENE_COUNT = 24
_SCENE_SIZE_PX = 320
_MAX_PROMPTS_PER_SCENE = 3


def export_calibrated_model(
    network: Network, path: Path, description: str, assets: SceneAssets, scene_count: int = CALIBRATION_SCENE_COUNT
) -> None:
    """Calibrate a network's activation ranges, and write both to an ONNX file.

    Args:
        network: The trained network.
        path: The model file to write.
        description: Text to store in the file.
        assets: The training assets. Calibration uses scenes composed from them, with photometric augmentation.
        scene_count: The number of calibration scenes.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        onnx_io.save_network(network, float_model_path := Path(temporary_directory, "model.onnx"))
        ranges = _calibrate_model(float_model_path, list(_generate_calibration_scenes(assets, scene_count)))
    onnx_io.save_network(network, path, description, ranges)


def _generate_calibration_scenes(assets: SceneAssets, count: int) -> Iterator[tuple[Image, Boxes]]:
    composer = SceneComposer(assets, _SCENE_SIZE_PX, seed=0)
    torch.manual_seed(0)
    for _ in range(count):
        image, _, targets = composer.compose_scene()
        batch = torch.tensor(image[None]).permute(0, 3, 1, 2).float()
        augmented = apply_photometric_augmentation(batch)[0].permute(1, 2, 0)
        yield (
            augmented.byte().contiguous().numpy(),
            targets[targets[:, 2] > targets[:, 0], BOX][:_MAX_PROMPTS_PER_SCENE],
        )


def _calibrate_model(path: Path, scenes: list[tuple[Image, Boxes]]) -> ActivationRanges:
    model, graphs, feature_crops, edge_patches = Model(path, "cpu"), ModelGraphs(path), [], []
    for image, boxes in scenes:
        if len(boxes):
            encoded = model.encode_frame(Frame.from_image(image), 1)
            masks = encoded.predict_masks(boxes)
            feature_crops.append(sample_crops(encoded.features, masks.regions / FEATURE_STRIDE_PX, CROP_CELLS))
            edge_patches.append(encoded.build_edge_patches(masks))
    inputs_by_subgraph = {
        Subgraph.DETECTOR: [normalize_image(image)[None] for image, _ in scenes],
        Subgraph.MASK_HEAD: feature_crops,
        Subgraph.EDGE_HEAD: edge_patches,
    }
    ranges: ActivationRanges = {}
    for subgraph, inputs in inputs_by_subgraph.items():
        ranges |= measure_activation_ranges(graphs.extract_subgraph(subgraph), inputs) if inputs else {}
    return ranges
