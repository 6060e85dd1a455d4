"""Rendered scenes for tests of motion detection and snapshot quality."""

import numpy as np

from pigbridge.simulation.camera import Camera
from pigbridge.simulation.motion_model import STEP_S, Trajectories
from pigbridge.simulation.rendered_pen import SimulatedPen


def create_pen_with_walking_pig(start_x_m, end_x_m, duration_s):
    """Return a pen in which three pigs lie along the top, and a fourth walks along the bottom."""
    step_count = round(duration_s / STEP_S) + 1
    positions_m = np.tile([(-2.0, -1.0), (0.0, -1.0), (2.0, -1.0), (0.0, 0.9)], (step_count, 1, 1))
    positions_m[:, 3, 0] = np.linspace(start_x_m, end_x_m, step_count)
    trajectories = Trajectories(positions_m, np.zeros((step_count, 4)), np.tile([1, 2, 1, 0], (step_count, 1)))
    camera = Camera((640, 400), (0, 0, 4), 330, 0, 0)
    return SimulatedPen(4, duration_s, 60, camera, (9, 4), scripted_trajectories=trajectories)


def render_empty_floor(pen):
    return pen.background_image.astype(np.uint8)
