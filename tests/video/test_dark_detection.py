import cv2
import numpy as np

from pigbridge.video.dark_detection import is_dark


def test_single_lit_pig_is_not_treated_as_caption():
    background = np.full((320, 480, 3), 10, np.uint8)
    assert not is_dark(cv2.ellipse(background, (200, 150), (45, 15), 40, 0, 360, (150, 150, 150), -1))


def test_low_texture_floor_is_not_dark():
    texture = np.random.default_rng(0).normal(140, 6, (40, 60, 3)).astype(np.uint8)
    assert not is_dark(cv2.resize(texture, (480, 320)))
