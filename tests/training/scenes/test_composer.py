import cv2
import numpy as np

from pigbridge.training.scenes import cutouts
from pigbridge.training.scenes.composer import BOX, SceneAssets, SceneComposer


def test_target_boxes_are_tight_around_masks(rendered_frames, labeled_images):
    assets = SceneAssets(
        [labeled_images[0]],
        [cutouts.extract_cutouts(labeled_images[0])],
        [cutouts.render_cutout(0)],
        [rendered_frames[0][1][:40, :40]],
    )
    composer, checked_count = SceneComposer(assets, 192, 0), 0
    for _, instance_map, targets in (composer.compose_scene() for _ in range(25)):
        for row in np.flatnonzero(targets[:, 2]):
            x, y, width, height = cv2.boundingRect((instance_map == row + 1).view(np.uint8))
            assert targets[row, BOX].tolist() == [x, y, x + width, y + height]
            checked_count += 1
    assert checked_count > 40
