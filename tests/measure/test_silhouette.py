"""Body measurements from a contour."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.measure.silhouette import measure_silhouette
from tests.helpers.synthetic_scene import BODY_CONTOUR


@given(angle=st.floats(0, 6.3), scale=st.floats(0.005, 20))
def test_measurements_are_rotation_invariant_and_scale_with_contour(angle, scale):
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    original, transformed = measure_silhouette(BODY_CONTOUR), measure_silhouette(BODY_CONTOUR @ rotation * scale + 77)
    assert transformed.volume == pytest.approx(original.volume * scale**3, rel=0.03)
    assert (transformed.width, transformed.length) == pytest.approx((28 * scale, 100 * scale), rel=0.04)


def test_trunk_excludes_legs():
    index = int(np.argmin(np.linalg.norm(BODY_CONTOUR - (0, 14), axis=1)))
    leg_points = [BODY_CONTOUR[index] + (0, 25), BODY_CONTOUR[index + 1] + (0, 25)]
    with_leg = measure_silhouette(np.insert(BODY_CONTOUR, index + 1, leg_points, axis=0))
    without_leg = measure_silhouette(BODY_CONTOUR)
    assert with_leg.area > 1.04 * without_leg.area
    assert with_leg.trunk_area == pytest.approx(without_leg.trunk_area, rel=0.02)


def test_bend_separates_straight_and_curved_bodies():
    curved_contour = BODY_CONTOUR + BODY_CONTOUR[:, :1] ** 2 * (0, 0.006)
    assert measure_silhouette(BODY_CONTOUR).bend < 0.01 < 0.07 < measure_silhouette(curved_contour).bend


def test_batch_matches_single_contours_and_gives_nan_for_degenerate_ones():
    contours = np.array([BODY_CONTOUR * (1, 0), BODY_CONTOUR, BODY_CONTOUR * np.nan, BODY_CONTOUR * (2, 1.5)])
    snout_indices = np.array([0, 0, 0, len(BODY_CONTOUR) // 2])
    pose_terms = measure_silhouette(contours, snout_indices).pose_terms
    assert np.isnan(pose_terms[::2]).all()
    for index in (1, 3):
        assert pose_terms[index] == pytest.approx(measure_silhouette(contours[index], snout_indices[index]).pose_terms)
    assert measure_silhouette(contours[:0]).features.shape == (0, 6)
