"""The bundled OCR model, on rendered crops of a pig's back."""

import cv2
import numpy as np
import pytest

from pigbridge.simulation import textures
from pigbridge.vision.engines import CpuAllocation
from pigbridge.vision.number_ocr import BACK_CROP_SIZE, ROTATION_COUNT, read_painted_numbers

CENTER_PX = np.divide(BACK_CROP_SIZE, 2)
PLAIN_SKIN = np.broadcast_to(textures.PINK, (*BACK_CROP_SIZE[::-1], 3))


def draw_body_mask():
    return cv2.ellipse(np.zeros(BACK_CROP_SIZE[::-1], np.uint8), (CENTER_PX, (125, 36), 0), 255, -1)


@pytest.mark.parametrize("paint_bgr", [(60, 50, 200), (190, 90, 40), (80, 150, 40), (110, 110, 110)])
@pytest.mark.parametrize("rotation", range(ROTATION_COUNT))
def test_numbers_are_read_in_any_colour_and_rotation(paint_bgr, rotation):
    numbers, mask = [3, 4, 7, 23, 45], draw_body_mask()
    painted_skins = [
        textures.blend_colour(
            PLAIN_SKIN, paint_bgr, textures.render_number(number, BACK_CROP_SIZE, CENTER_PX, 20, -90 * rotation)
        )
        for number in numbers
    ]
    crops = np.stack([np.dstack([skin.astype(np.uint8), mask]) for skin in [*painted_skins, PLAIN_SKIN]])
    log_odds = read_painted_numbers(crops, CpuAllocation(1))
    best, second_best = np.argsort(-log_odds[:-1, rotation])[:, :2].T
    assert (best == numbers).sum() >= 4
    assert ((best == numbers) | (second_best == numbers)).all()
    assert log_odds[:-1, rotation].max(axis=1).min() > 2 > log_odds[-1].max()


def test_paint_excluded_from_mask_is_read():
    mask, paint = draw_body_mask(), textures.render_number(4, BACK_CROP_SIZE, CENTER_PX, 24, -90)
    skin = textures.blend_colour(PLAIN_SKIN, (60, 60, 60), paint).astype(np.uint8)
    mask[cv2.dilate(paint, None) > 0.1] = 0
    log_odds = read_painted_numbers(np.dstack([skin, mask])[None], CpuAllocation(1))[0, 1]
    assert log_odds.argmax() == 4
    assert log_odds.max() > 2
