"""Lens distortion, as the one-parameter division model."""

from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.video.frame import Size

NON_SQUARE_SIZES = {
    (width, height) for width in (352, 360, 528, 704, 720, 944, 960) for height in (240, 288, 480, 576)
} - {(360, 240)} | {(960, 1080), (944, 1080), (640, 720), (1280, 1440), (1280, 1944), (1920, 2160)}
"""Frame sizes at which video recorders store non-square pixels."""


@dataclass(frozen=True)
class Lens:
    """Conversion between pixels and normalised, undistorted coordinates.

    Normalised coordinates have their origin at the image centre, and half of the image diagonal as their unit.

    Attributes:
        size: Image width and height in pixels.
        distortion: The division model's coefficient. It is negative for barrel distortion.
        pixel_aspect: A pixel's width divided by its height.
    """

    size: Size
    distortion: float = 0.0
    pixel_aspect: float = 1.0

    @property
    def _units_per_pixel(self) -> Array:
        pixel_scale = np.array([self.pixel_aspect, 1.0])
        return 2 * pixel_scale / np.linalg.norm(pixel_scale * self.size)

    def undistort_points(self, points_px: Points) -> Points:
        """Convert pixels to normalised, undistorted coordinates.

        Args:
            points_px: Image coordinates, shape (..., 2).

        Returns:
            Normalised coordinates of the same shape.
        """
        points = (points_px - np.divide(self.size, 2)) * self._units_per_pixel
        return points / np.maximum(1 + self.distortion * (points**2).sum(axis=-1, keepdims=True), 0.02)

    def distort_points(self, undistorted_points: Points) -> Points:
        """Convert normalised, undistorted coordinates to pixels: the inverse of `undistort_points`."""
        squared_radii = (undistorted_points**2).sum(axis=-1, keepdims=True)
        points = 2 * undistorted_points / (1 + np.sqrt(np.maximum(1 - 4 * self.distortion * squared_radii, 0)))
        return points / self._units_per_pixel + np.divide(self.size, 2)

    def compute_line_residuals_px(self, line_px: Points) -> Array:
        """Measure how far points lie from the image of the straight line that fits them best.

        Args:
            line_px: Image coordinates along an edge that is straight in the pen, shape (N, 2).

        Returns:
            The x and y residual of each point, flattened to shape (2 * N,).
        """
        undistorted = self.undistort_points(line_px)
        centroid = undistorted.mean(axis=0)
        direction = np.linalg.svd(undistorted - centroid)[2][0]
        return (
            self.distort_points(centroid + np.outer((undistorted - centroid) @ direction, direction)) - line_px
        ).ravel()
