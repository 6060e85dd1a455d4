import numpy as np
import pytest
import supervision as sv

import pigbridge


def test_detect_returns_boxes_that_fit_masks(rendered_frames):
    detections = pigbridge.detect(rendered_frames[0][1])
    assert len(detections) == 4
    mask_boxes = sv.mask_to_xyxy(detections.mask.to_dense()) + np.array([0, 0, 1, 1])
    assert detections.xyxy == pytest.approx(mask_boxes, abs=2)
