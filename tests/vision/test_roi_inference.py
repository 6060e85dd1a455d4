import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import pigbridge
from pigbridge.video.frame import Frame
from pigbridge.vision.roi_inference import plan_rois, update_rois
from pigbridge.vision.tensor_layout import SIZE_MULTIPLE_PX, STRIDE_PX
from tests.helpers.rendered_scenes import create_pen_with_walking_pig

MIN_PLANNABLE_AREA_PX = 65_000
"""In an image of this area, a 224x224 ROI is within the cost limit. That ROI fits any one box of up to 100 pixels."""


def contains_box(outer, inner):
    return (outer[..., :2] <= inner[..., :2]).all(axis=-1) & (outer[..., 2:] >= inner[..., 2:]).all(axis=-1)


def assert_valid_plan(rois, changed_boxes, image_size):
    assert contains_box(np.vstack([roi.update_boxes for roi in rois])[:, None], changed_boxes).any(axis=0).all()
    for input_box, required_box, update_boxes in rois:
        assert contains_box(np.array([0, 0, *image_size]), input_box)
        assert contains_box(input_box, required_box)
        assert contains_box(required_box, update_boxes).all()
        assert not ((input_box[2:] - input_box[:2]) % SIZE_MULTIPLE_PX).any()
        assert not (input_box % STRIDE_PX).any()


def test_roi_that_truncates_unknown_pig_is_rejected():
    image, truth = create_pen_with_walking_pig(0, 0, 1).render_frame(0)
    frame = Frame.from_image(image)
    encoded, pig_box = pigbridge.Model(device="cpu").encode_frame(frame, 2.2), truth.xyxy[3:] * 2.2
    center_box = (pig_box + pig_box[:, [2, 3, 0, 1]]) / 2 + (-16, -16, 16, 16)
    assert update_rois(encoded, frame, center_box, pig_box) is not None
    assert update_rois(encoded, frame, center_box, np.zeros((0, 4))) is None


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(2, 24))
def test_rois_lie_inside_image_and_cover_every_change(seed, column_count, row_count):
    rng, image_size = np.random.default_rng(seed), SIZE_MULTIPLE_PX * np.array([column_count, row_count])
    corners = rng.uniform(0, image_size - 1, (8, 2))
    pig_boxes = np.hstack([corners, np.minimum(corners + rng.uniform(5, 100, (8, 2)), image_size)])
    changed_boxes = pig_boxes[: rng.integers(1, 4)]
    if (rois := plan_rois(changed_boxes, pig_boxes, image_size)) is not None:
        assert_valid_plan(rois, changed_boxes, image_size)
    if image_size.prod() >= MIN_PLANNABLE_AREA_PX:
        single_pig_rois = plan_rois(pig_boxes[:1], pig_boxes[:1], image_size)
        assert single_pig_rois is not None
        assert_valid_plan(single_pig_rois, pig_boxes[:1], image_size)
