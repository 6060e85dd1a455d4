import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.training.labels.labeled_image import decode_mask
from tests.helpers.label_files import build_cvat


@given(angle=st.integers(0, 359), width=st.integers(8, 40), height=st.integers(8, 24))
def test_rotated_shapes_match_opencv(read_labels, angle, width, height):
    corners = f'xtl="{50 - width / 2}" ytl="{25 - height / 2}" xbr="{50 + width / 2}" ybr="{25 + height / 2}"'
    radii = f'cx="50" cy="25" rx="{width / 2}" ry="{height / 2}"'
    shapes_xml = f'<box label="pig" {corners} rotation="{angle}"/><ellipse label="pig" {radii} rotation="{angle}"/>'
    item = read_labels(build_cvat(shapes_xml)).items[0]
    points = cv2.boxPoints(((50, 25), (width, height), angle))
    assert item.boxes[0] == pytest.approx([*points.min(axis=0), *points.max(axis=0)], abs=0.02)
    assert "segmentation" not in item.objects[0]
    mask = decode_mask(item.objects[1]["segmentation"], (50, 100))
    opencv_mask = cv2.ellipse(np.zeros((50, 100), np.uint8), ((49.5, 24.5), (width + 1, height + 1), angle), 1, -1)
    assert opencv_mask[mask].all()
    assert mask.sum() == pytest.approx(np.pi * width * height / 4, rel=0.1)


@given(seed=st.integers(0, 1000))
def test_rle_mask_is_decoded_exactly(read_labels, seed):
    rng = np.random.default_rng(seed)
    left, top, width, height = rng.integers(3, 25, 4)
    patch, expected = rng.random((height, width)) < 0.6, np.zeros((50, 100), bool)
    expected[top : top + height, left : left + width] = patch
    run_ends = np.flatnonzero(np.diff([0, *patch.ravel(), 2]))
    rle = ", ".join(map(str, np.diff([0, *run_ends])))
    mask_xml = f'<mask label="pig" rle="{rle}" left="{left}" top="{top}" width="{width}" height="{height}"/>'
    assert (read_labels(build_cvat(mask_xml))[0].instance_map == expected).all()
