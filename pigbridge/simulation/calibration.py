"""Calibration of a simulated pen from simulated user input."""

from typing import Any

import numpy as np

from pigbridge.calibration.fit import Survey, fit_pen_config
from pigbridge.pen.config import Pen
from pigbridge.simulation.rendered_pen import SimulatedPen


def calibrate_simulated_pen(pen: SimulatedPen, click_error_px: float = 0.7, **pen_fields: Any) -> Pen:
    """Fit a calibration to what a careful user would enter: four corners, two lengths, wall points and the height.

    Args:
        pen: The simulated pen. Its seed determines the click errors.
        click_error_px: The standard deviation of each clicked coordinate.
        **pen_fields: Other fields of the returned `Pen`, such as `timezone`.

    Returns:
        The pen configuration, with the fitted camera and floor.
    """
    rng = np.random.default_rng(pen.seed)
    corners_m = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * np.divide(pen.floor_m, 2)

    def simulate_clicks(points_m: Any) -> Any:
        return (pen.project_floor_points(points_m) + rng.normal(0, click_error_px, points_m.shape)).round(1).tolist()

    survey = Survey(
        size_px=pen.camera.size_px,
        height_m=pen.camera.position_m[2],
        corners_px=simulate_clicks(corners_m),
        distances_m=[(1, 2, pen.floor_m[0]), (2, 3, pen.floor_m[1])],
        walls_px=[
            simulate_clicks(np.linspace(start_m, end_m, 5))
            for start_m, end_m in zip(corners_m, np.roll(corners_m, 1, axis=0), strict=True)
        ],
        whole_pen=True,
    )
    return fit_pen_config(survey, Pen(**pen_fields))
