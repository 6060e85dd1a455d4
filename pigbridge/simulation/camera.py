"""The simulated camera. Its lens model deliberately differs from the one that calibration fits."""

from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array, Points


@dataclass(frozen=True)
class Camera:
    """A camera above the floor. World x points right in the image, y points down in it, and z is the height."""

    size_px: tuple[int, int] = (960, 540)
    position_m: tuple[float, float, float] = (0.0, 0.0, 3.0)
    focal_px: float = 520.0
    tilt_deg: float = 0.0
    """0 is straight down, and positive angles tilt the view towards the top of the image."""
    fisheye: float = 0.0
    """0 is a pinhole and 0.5 a stereographic fisheye: radius = f tan(k angle) / k, with k = 1 - fisheye."""

    @property
    def _world_to_camera(self) -> Array:
        sin, cos = np.sin(np.radians(self.tilt_deg)), np.cos(np.radians(self.tilt_deg))
        return np.array([[1, 0, 0], [0, cos, -sin], [0, -sin, -cos]])

    def project_points(self, points_m: Array) -> Array:
        """Project world points into the image.

        Args:
            points_m: World coordinates, shape (..., 3).

        Returns:
            Pixel x, pixel y and the distance from the lens in metres, shape (..., 3).
        """
        camera_points_m = (points_m - self.position_m) @ self._world_to_camera.T
        off_axis_m = np.hypot(camera_points_m[..., 0], camera_points_m[..., 1]) + 1e-12
        k = 1 - self.fisheye
        radius_px = self.focal_px * np.tan(k * np.arctan2(off_axis_m, camera_points_m[..., 2])) / k
        points_px = camera_points_m[..., :2] * (radius_px / off_axis_m)[..., None] + np.divide(self.size_px, 2)
        return np.concatenate([points_px, np.hypot(off_axis_m, camera_points_m[..., 2])[..., None]], axis=-1)

    def unproject_to_floor(self, points_px: Points) -> Points:
        """Intersect the rays through some pixels with the floor.

        Args:
            points_px: Pixel coordinates, shape (..., 2).

        Returns:
            Floor coordinates in metres, shape (..., 2). A ray at or above the horizon gives a very distant point.
        """
        offsets_px = points_px - np.divide(self.size_px, 2)
        radius_px = np.linalg.norm(offsets_px, axis=-1, keepdims=True) + 1e-12
        k = 1 - self.fisheye
        angle = np.arctan(k * radius_px / self.focal_px) / k
        rays = np.concatenate([offsets_px / radius_px * np.sin(angle), np.cos(angle)], axis=-1) @ self._world_to_camera
        ray_lengths_m = self.position_m[2] / np.maximum(-rays[..., 2:], 1e-3)
        return rays[..., :2] * ray_lengths_m + self.position_m[:2]
