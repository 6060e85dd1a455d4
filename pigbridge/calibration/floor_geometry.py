"""Floor coordinates from tape measurements, the image-to-floor homography, and the camera's pose above the floor."""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares

from pigbridge.array_utils import Array, Points
from pigbridge.calibration.lens import NON_SQUARE_SIZES, Lens
from pigbridge.errors import FieldError, InputError
from pigbridge.pen.config import CameraSection, FloorSection

_MAX_DISTANCE_RESIDUAL_FRACTION = 0.03
"""The largest accepted residual of a tape measurement, as a fraction of its length."""
_MAX_REPROJECTION_ERROR = 0.04
"""The largest residual of a real camera's fit to the corners, as a fraction of their extent in the image."""
CORNERS_FIELD = "floor.points_px"
DISTANCES_FIELD = "floor.distances_m"


class PinholeCamera(NamedTuple):
    """The pinhole camera that best explains the image positions of the floor's corners.

    Attributes:
        nadir_m: Floor coordinates of the point directly below the camera.
        tilt_deg: The angle between the optical axis and the vertical.
        focal_length: In units of half the image diagonal.
        residuals: Flattened reprojection residuals of the corners, in the same unit.
    """

    nadir_m: Points
    tilt_deg: float
    focal_length: float
    residuals: Array


class FloorGeometry:
    """The mapping between image pixels and a measured floor.

    Args:
        camera: The pen file's `camera` table.
        floor: The pen file's `floor` table.

    Raises:
        InputError: The camera's height, or a required pixel aspect ratio, is missing.
        FieldError: The corners or distances do not define a floor.
    """

    def __init__(self, camera: CameraSection, floor: FloorSection) -> None:
        if not camera.height_m or not camera.size_px:
            raise InputError("camera.height_m is missing. Measure from the floor up to the lens.")
        if camera.pixel_aspect is None and camera.size_px in NON_SQUARE_SIZES:
            raise InputError(
                "camera.pixel_aspect is missing, and this frame size has non-square pixels. Run `pigbridge "
                "calibrate` to fit it."
            )
        self.height_m = camera.height_m
        self.lens = Lens(camera.size_px, camera.distortion, camera.pixel_aspect or 1.0)
        self._undistorted_corners = self.lens.undistort_points(np.array(floor.points_px))
        self.corners_m = solve_floor_points(self._undistorted_corners, floor.distances_m)
        homography = cv2.findHomography(self._undistorted_corners, self.corners_m)[0]
        if homography is None:
            raise FieldError(CORNERS_FIELD, "these points do not span a floor. Pick four corners far apart.")
        self._homography = homography * np.sign(homography[2] @ (*self._undistorted_corners.mean(axis=0), 1))

    def project_to_floor(self, points_px: Points) -> Points:
        """Intersect the rays through image points with the floor.

        Args:
            points_px: Coordinates in the calibration image, shape (..., 2).

        Returns:
            Floor coordinates in metres, of the same shape. NaN above the horizon.
        """
        return _apply_homography(self._homography, self.lens.undistort_points(points_px))

    def project_to_image(self, points_m: Points) -> Points:
        """Project floor points into the image.

        Args:
            points_m: Floor coordinates in metres, shape (..., 2).

        Returns:
            Coordinates in the calibration image, of the same shape. NaN behind the camera.
        """
        return self.lens.distort_points(_apply_homography(np.linalg.inv(self._homography), points_m))

    @cached_property
    def pinhole_camera(self) -> PinholeCamera:
        """The camera fitted to the corners at the measured height."""
        return fit_camera(self._undistorted_corners, self.corners_m, self.height_m)

    @property
    def nadir_m(self) -> Points:
        """Floor coordinates of the point directly below the camera."""
        return self.pinhole_camera.nadir_m

    @property
    def reprojection_error(self) -> float:
        """The fitted camera's largest residual, as a fraction of the corners' extent in the image."""
        return float(np.abs(self.pinhole_camera.residuals).max() / np.ptp(self._undistorted_corners, axis=0).max())

    def check_reprojection_error(self) -> None:
        """Check that a camera at the measured height could see the measured floor at the marked points.

        Raises:
            FieldError: The reprojection error exceeds 4%.
        """
        if self.reprojection_error > _MAX_REPROJECTION_ERROR:
            raise FieldError(
                DISTANCES_FIELD,
                "the lengths and the camera's height do not fit the points in the image. Check that each length "
                "belongs to its two points, and mark the walls if the lens bends them.",
            )


def fit_camera(undistorted_corners: Points, corners_m: Points, height_m: float) -> PinholeCamera:
    """Fit the position, rotation and focal length of a pinhole camera at a known height.

    Args:
        undistorted_corners: The corners in normalised image coordinates, shape (N, 2).
        corners_m: Their floor coordinates, shape (N, 2).
        height_m: The camera's height above the floor.

    Returns:
        The camera with the least squared reprojection error.
    """

    def compute_residuals(parameters: Array) -> Array:
        # The parameters are the nadir (2), the rotation vector (3) and the log focal length (1).
        rays = (
            np.column_stack([corners_m - parameters[:2], np.full(len(undistorted_corners), height_m)])
            @ cv2.Rodrigues(parameters[2:5])[0].T
        )
        return (np.exp(parameters[5]) * rays[:, :2] / np.maximum(rays[:, 2:], 0.05) - undistorted_corners).ravel()

    # Initialise from the similarity transform between the two point sets, as complex numbers.
    floor_points, image_points = (
        (points - points.mean(axis=0)) @ (1, 1j) for points in (corners_m, undistorted_corners)
    )
    similarity = np.vdot(floor_points, image_points) / np.vdot(floor_points, floor_points)
    initial_parameters = [*corners_m.mean(axis=0), 0, 0, np.angle(similarity), np.log(abs(similarity) * height_m)]
    fit = least_squares(compute_residuals, initial_parameters)
    tilt_deg = np.degrees(np.arccos(cv2.Rodrigues(fit.x[2:5])[0][2, 2].clip(-1, 1)))
    return PinholeCamera(fit.x[:2], float(tilt_deg), float(np.exp(fit.x[5])), fit.fun)


def solve_floor_points(undistorted_corners: Points, distances_m: list[tuple[int, int, float]]) -> Points:
    """Solve for the corners' floor coordinates from the distances between them.

    Four corners with no measured diagonal are made as nearly rectangular as their sides allow.

    Args:
        undistorted_corners: The corners in normalised image coordinates, in order around the floor, shape (N, 2).
        distances_m: Tape measurements as (corner, corner, metres), with corners numbered from 1.

    Returns:
        Floor coordinates in metres, shape (N, 2), oriented approximately as in the image.

    Raises:
        FieldError: The polygon is degenerate, or the distances are invalid, insufficient or contradictory.
    """
    corner_count = len(undistorted_corners)
    _validate_polygon(undistorted_corners)
    distance_by_pair = {tuple(sorted((a - 1, b - 1))): distance_m for a, b, distance_m in distances_m}
    if any(a == b or a < 0 or b >= corner_count for a, b in distance_by_pair):
        raise FieldError(DISTANCES_FIELD, f"each entry must join two different points from 1 to {corner_count}.")
    measured_count = len(distance_by_pair)
    if corner_count == 4:
        for side, opposite in (((0, 1), (2, 3)), ((2, 3), (0, 1)), ((1, 2), (0, 3)), ((0, 3), (1, 2))):
            if side not in distance_by_pair and opposite in distance_by_pair and measured_count < 5:
                distance_by_pair[side] = distance_by_pair[opposite]
    pairs, lengths_m = np.array(list(distance_by_pair), int).reshape(-1, 2), np.array(list(distance_by_pair.values()))
    is_rectangle = corner_count == 4 and set(distance_by_pair) == {(0, 1), (1, 2), (2, 3), (0, 3)}
    if not is_rectangle and len(distance_by_pair) < 2 * corner_count - 3:
        required = "two sides that meet, or else " * (corner_count == 4) + "every side and the diagonals from one point"
        raise FieldError(DISTANCES_FIELD, f"there are too few lengths to fix {corner_count} points. Give {required}.")

    def compute_distances(points: Points, index_pairs: Array) -> Array:
        return np.linalg.norm(points[index_pairs[:, 0]] - points[index_pairs[:, 1]], axis=1)

    def compute_residuals(coordinates: Array) -> Array:
        points = coordinates.reshape(-1, 2)
        diagonal_difference = np.diff(compute_distances(points, np.array([[0, 2], [1, 3]]))) * is_rectangle
        return np.concatenate([compute_distances(points, pairs) - lengths_m, diagonal_difference])

    fit = least_squares(
        compute_residuals,
        (undistorted_corners * lengths_m.sum() / compute_distances(undistorted_corners, pairs).sum()).ravel(),
    )
    worst_index = np.abs(fit.fun[:-1] / lengths_m).argmax()
    if abs(fit.fun[worst_index]) > _MAX_DISTANCE_RESIDUAL_FRACTION * lengths_m[worst_index]:
        a, b = pairs[worst_index] + 1
        raise FieldError(DISTANCES_FIELD, f"the lengths contradict each other, most of all between points {a} and {b}.")
    if np.linalg.matrix_rank(fit.jac, 1e-4) < 2 * corner_count - 3:
        raise FieldError(DISTANCES_FIELD, "these lengths leave a point free to move. Add a diagonal.")
    return fit.x.reshape(-1, 2)


def _validate_polygon(points: Points) -> None:
    """Reject a polygon that intersects itself, or that has no four vertices in general position."""

    def compute_signed_sine(a: int, b: int, c: int) -> float:
        (x1, y1), (x2, y2) = points[b] - points[a], points[c] - points[a]
        return float((x1 * y2 - x2 * y1) / (np.hypot(x1, y1) * np.hypot(x2, y2) + 1e-12))

    count = len(points)
    if not any(
        min(abs(compute_signed_sine(*triple)) for triple in combinations(quadruple, 3)) > 0.05
        for quadruple in combinations(range(count), 4)
    ):
        raise FieldError(CORNERS_FIELD, "three of the points lie on one line. Pick four corners far apart.")
    for (a, b), (c, d) in combinations([(i, (i + 1) % count) for i in range(count)], 2):
        if (
            compute_signed_sine(a, b, c) * compute_signed_sine(a, b, d) < -1e-9
            and compute_signed_sine(c, d, a) * compute_signed_sine(c, d, b) < -1e-9
        ):
            raise FieldError(CORNERS_FIELD, "the sides cross. The points must go in order around the floor.")


def _apply_homography(homography: Array, points: Points) -> Points:
    homogeneous = points @ homography[:, :2].T + homography[:, 2]
    return homogeneous[..., :2] / np.where(homogeneous[..., 2:] > 0, homogeneous[..., 2:], np.nan)
