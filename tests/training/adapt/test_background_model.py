import cv2

import pigbridge
from pigbridge.training.adapt.background_model import compute_foreground_mask, estimate_background


def test_background_excludes_pigs_and_foreground_mask_covers_them(labeled_images):
    occlusion_masks = [cv2.dilate(labeled.instance_map, None, iterations=4) > 0 for labeled in labeled_images]
    background = estimate_background([labeled.image for labeled in labeled_images], occlusion_masks)
    assert not len(pigbridge.detect(background))
    foreground = compute_foreground_mask(labeled_images[0].image, background, 8)
    assert foreground[labeled_images[0].instance_map > 0].mean() > 0.8
    assert foreground[~occlusion_masks[0]].mean() < 0.02
