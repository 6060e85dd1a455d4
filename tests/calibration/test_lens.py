"""The lens distortion model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.calibration.lens import Lens


@given(distortion=st.floats(-0.6, 0.3), aspect=st.floats(0.7, 1.6), x=st.floats(0, 1280), y=st.floats(0, 720))
def test_distortion_inverts_undistortion(distortion, aspect, x, y):
    lens = Lens((1280, 720), distortion, aspect)
    assert lens.distort_points(lens.undistort_points(np.array([x, y]))) == pytest.approx((x, y), abs=1e-6)
