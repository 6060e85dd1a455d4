import numpy as np
import torch

from pigbridge.training.fit.body_targets import refine_box_targets
from pigbridge.training.scenes.augment import build_plain_assets
from pigbridge.training.scenes.composer import BOX, CENTER, COVARIANCE, SceneComposer
from pigbridge.vision import onnx_io
from pigbridge.vision.model import BUNDLED_MODEL_PATH


def compose_batch(labeled_images):
    composer = SceneComposer(build_plain_assets(labeled_images), 256, 0)
    images, _, targets = (
        torch.tensor(np.stack(arrays)) for arrays in zip(*(composer.compose_scene() for _ in range(8)), strict=True)
    )
    return images.permute(0, 3, 1, 2).float(), targets


def test_refinement_recovers_centroid_and_orientation_and_tightens_clipped_boxes(labeled_images):
    images, expected = compose_batch(labeled_images)
    box_only = expected.clone()
    is_valid = expected[..., 2] > expected[..., 0]
    box_only[is_valid, CENTER.start :] = torch.nan
    is_clipped = is_valid & ((expected[..., :2] == 0) | (expected[..., 2:4] == 256)).any(dim=2)
    # A box that is clipped at the left or right border can be too tall for the visible part of its pig.
    is_loose = is_clipped & ((expected[..., 0] == 0) | (expected[..., 2] == 256))
    box_only[is_loose, 1] = (expected[is_loose, 1] - 6).clamp(min=0)
    box_only[is_loose, 3] = (expected[is_loose, 3] + 6).clamp(max=256)
    box_only[..., CENTER] = (box_only[..., :2] + box_only[..., 2:4]) / 2
    network = onnx_io.load_network(BUNDLED_MODEL_PATH).eval()
    refined = refine_box_targets(box_only, network, network(images)[1], 256)

    def compute_error(targets, rows, columns):
        return (targets - expected)[rows][:, columns].abs().mean()

    assert compute_error(refined, is_valid, CENTER) < 0.5 * compute_error(box_only, is_valid, CENTER)
    assert compute_error(refined, is_loose, BOX) < 0.5 * compute_error(box_only, is_loose, BOX)
    assert torch.equal(refined[~is_clipped][:, BOX], box_only[~is_clipped][:, BOX])
    assert np.corrcoef(*(targets[is_valid][:, COVARIANCE.start + 1] for targets in (refined, expected)))[0, 1] > 0.95
