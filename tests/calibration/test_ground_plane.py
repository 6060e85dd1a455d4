"""Floor calibration against a simulated camera with known geometry."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge import InputError, Pen
from pigbridge.calibration.fit import Survey, fit_pen_config
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.measure.silhouette import measure_silhouette
from pigbridge.simulation import textures
from pigbridge.simulation.body import BodyShape, Pose, build_body_surface
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.raster import Light, render_sprite
from pigbridge.simulation.rendered_pen import SimulatedPen

CORNERS_PX = [(100, 100), (500, 100), (500, 400), (100, 400)]
SIDE_LENGTHS_M = [(1, 2, 4.0), (2, 3, 3.0)]


def create_calibrated_pen(tilt_deg, fisheye, size=(1280, 720)):
    """Return a simulated pen and the pen configuration fitted to it."""
    pen = SimulatedPen(camera=Camera(size, (0, 2 * np.tan(np.radians(tilt_deg)), 3), 0.45 * size[0], tilt_deg, fisheye))
    return pen, calibrate_simulated_pen(pen, click_error_px=0.3)


@given(tilt_deg=st.floats(0, 25), fisheye=st.floats(0, 0.6), scale=st.sampled_from([0.5, 1, 1.5]))
def test_floor_distances_are_in_metres_at_any_resolution(tilt_deg, fisheye, scale):
    pen, pen_config = create_calibrated_pen(tilt_deg, fisheye)
    ground = GroundPlaneTransform(pen_config, (round(1280 * scale), round(720 * scale)))
    points_m = np.array([(0, 0), (1, 0), (-2, 1.2), (-2, 0.2)])
    projected_m = ground.project_points(pen.project_floor_points(points_m) * scale)
    assert np.linalg.norm(projected_m[::2] - projected_m[1::2], axis=1) == pytest.approx(1, rel=0.02)


@pytest.mark.parametrize("weight_kg", [25, 110])
def test_rectified_volume_is_independent_of_position_and_camera_height(weight_kg):
    body_shape = BodyShape().scale_to_weight(weight_kg)
    volumes = []
    for height_m, x_m, y_m in ((2.6, 0, 0), (4, 0, 0), (3, 1.4, 0), (3, 0.3, 1.3)):
        pen = SimulatedPen(camera=Camera((1920, 1080), (0, 0, height_m), 800, 0, 0.4))
        sprite = render_sprite(
            build_body_surface(body_shape, Pose(x_m, y_m)),
            np.zeros((*textures.SKIN_SIZE, 3), np.float32),
            pen.camera,
            Light(),
        )
        contour = max(cv2.findContours((sprite.alpha > 0).view(np.uint8), cv2.RETR_EXTERNAL, 1)[0], key=len)[:, 0]
        ground = GroundPlaneTransform(calibrate_simulated_pen(pen, 0), (1920, 1080))
        volumes.append(measure_silhouette(ground.rectify_contour(contour + (sprite.left, sprite.top) + 0.5)).volume)
    assert volumes == pytest.approx([np.mean(volumes)] * 4, rel=0.07)


def test_pixel_aspect_is_fitted_for_anamorphic_frame_size():
    pen, _ = create_calibrated_pen(10, 0.4, (1024, 576))
    corners_m = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (2.5, 1.5)
    walls_px = [
        (pen.project_floor_points(np.linspace(start_m, end_m, 5)) * (704 / 1024, 1)).tolist()
        for start_m, end_m in zip(corners_m, np.roll(corners_m, -1, 0), strict=True)
    ]
    survey = Survey(
        size_px=(704, 576),
        height_m=3,
        corners_px=[wall_px[0] for wall_px in walls_px],
        distances_m=[(1, 2, 5), (2, 3, 3)],
        walls_px=walls_px,
    )
    assert fit_pen_config(survey, Pen()).camera.pixel_aspect == pytest.approx(1024 / 704, abs=0.01)


@pytest.mark.parametrize(
    ("corners_px", "distances_m", "expected_message"),
    [
        ([CORNERS_PX[i] for i in (0, 1, 3, 2)], SIDE_LENGTHS_M, "cross"),
        ([(100, 100), (300, 100), (500, 100), (100, 400)], SIDE_LENGTHS_M, "one line"),
        (CORNERS_PX, SIDE_LENGTHS_M[:1], "too few"),
        (CORNERS_PX, [*SIDE_LENGTHS_M, (3, 4, 4), (4, 1, 3), (1, 3, 5), (2, 4, 6.5)], "contradict"),
        (CORNERS_PX, [(1, 2, 2.0), (2, 3, 6.0)], "do not fit"),
        (CORNERS_PX, [(1, 9, 2.0)], "from 1 to 4"),
    ],
)
def test_impossible_floor_geometry_is_rejected(corners_px, distances_m, expected_message):
    with pytest.raises(InputError, match=expected_message):
        fit_pen_config(Survey(size_px=(640, 480), height_m=3, corners_px=corners_px, distances_m=distances_m), Pen())
