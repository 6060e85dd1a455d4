"""The image-to-ground mapping for any level of calibration: a measured floor, a single scale, or none."""

import cv2
import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.calibration.floor_geometry import FloorGeometry
from pigbridge.calibration.lens import NON_SQUARE_SIZES, Lens
from pigbridge.errors import InputError
from pigbridge.pen.config import PoseConfig
from pigbridge.video.frame import Size

_TRUNK_HEIGHT_RATIO = 0.72
"""The height of a standing pig's widest part, divided by the square root of its top-view area."""
_DEPTH_TO_WIDTH_RATIO = 1.2
_DEPTH_TO_LENGTH_RATIO = 0.4
_DEFAULT_FOCAL_LENGTH_RATIO = 0.55
"""Focal length divided by the image's longer side, for a field of view of 85 degrees."""
_WALL_MARGIN_M = 0.1
_POLYGON_RASTER_SIZE = 512


class GroundPlaneTransform:
    """Projects image points, areas and contours onto the ground plane, and tests them against the pen's polygons.

    Plane units are metres if the floor is measured. Otherwise they are undistorted pixels of the calibration image,
    which perspective still affects.

    Args:
        config: The calibration of one camera pose.
        size: The frame size that all pixel arguments refer to. It may differ from the calibration image's.

    Attributes:
        floor: The measured floor, or None.
        is_pixel_aspect_known: False if the frame size has non-square pixels of unknown ratio.
        metres_per_unit: The length of one plane unit. NaN without a metric scale.

    Raises:
        InputError: The floor measurements are inconsistent, or `px_per_m` is given for an unknown pixel aspect ratio.
    """

    def __init__(self, config: PoseConfig, size: Size) -> None:
        camera = config.camera
        self.size, self._config = size, config
        self._config_size = camera.size_px or size
        self._frame_to_config_scale = np.divide(self._config_size, size)
        self.floor = FloorGeometry(camera, config.floor) if config.floor else None
        self._lens = Lens(self._config_size, camera.distortion, camera.pixel_aspect or 1.0)
        self.is_pixel_aspect_known = camera.pixel_aspect is not None or self._config_size not in NON_SQUARE_SIZES
        if self.floor:
            self.floor.check_reprojection_error()
        elif camera.px_per_m and not self.is_pixel_aspect_known:
            width, height = self._config_size
            raise InputError(
                f"Pixels at {width}x{height} are not square, so --px-per-m alone does not define the scale. "
                f"Add --pixel-aspect ({16 / 9 * height / width:.2f} for a 16:9 camera, "
                f"{4 / 3 * height / width:.2f} for 4:3), or run `pigbridge calibrate`."
            )
        self.metres_per_unit = 1.0 if self.floor else 1 / camera.px_per_m if camera.px_per_m else np.nan

    def project_points(self, points_px: Points) -> Points:
        """Project image points onto the ground plane.

        Args:
            points_px: Frame coordinates, shape (..., 2).

        Returns:
            Coordinates in plane units, of the same shape. NaN above the horizon of a measured floor.
        """
        if self.floor:
            return self.floor.project_to_floor(points_px * self._frame_to_config_scale)
        half_diagonal_px = np.hypot(self._config_size[0] * self._lens.pixel_aspect, self._config_size[1]) / 2
        return self._lens.undistort_points(points_px * self._frame_to_config_scale) * half_diagonal_px

    def project_areas(self, centres_px: Points, areas_px: Array) -> Array:
        """Project areas onto the ground plane, using the projection's Jacobian at their centres.

        Args:
            centres_px: Frame coordinates, shape (N, 2).
            areas_px: Areas in pixels, shape (N,).

        Returns:
            Areas in squared plane units, shape (N,), without the height correction.
        """
        centres = self.project_points(centres_px)
        x_steps, y_steps = (self.project_points(centres_px + step) - centres for step in np.eye(2))
        return areas_px * np.abs(x_steps[:, 0] * y_steps[:, 1] - x_steps[:, 1] * y_steps[:, 0])

    def compute_height_correction(self, plane_areas: Array) -> Array:
        """Compute the factor that removes the magnification of a pig's back, which is nearer than the floor.

        Args:
            plane_areas: Projected body areas in m², from which the height of each back is estimated.

        Returns:
            A linear scale factor of at most 1 for each area. 1 without a measured floor.
        """
        if not self.floor:
            return np.ones_like(plane_areas)
        return self.floor.height_m / (self.floor.height_m + _TRUNK_HEIGHT_RATIO * np.sqrt(plane_areas))

    def compute_view_tangents(self, centres_px: Points) -> Points:
        """Compute the obliqueness of the line of sight.

        Args:
            centres_px: Frame coordinates, shape (..., 2).

        Returns:
            Floor vectors that point away from the nadir, whose length is the tangent of the angle from the vertical.
            0 without a measured floor.
        """
        if not self.floor:
            return np.zeros_like(centres_px)
        return (self.project_points(centres_px) - self.floor.nadir_m) / self.floor.height_m

    def rectify_contour(self, contour_px: Points) -> Points:
        """Estimate a standing pig's contour as seen from directly above.

        An oblique view also shows the trunk's depth. Modelling the trunk as an ellipsoid gives the elongation of its
        projection along each body axis, which is removed.

        Args:
            contour_px: Frame coordinates, shape (N, 2).

        Returns:
            The contour in metres, centred, with the body's long axis along x. Without a measured floor, or if a point
            is above the horizon, the result of `project_points`.
        """
        points = self.project_points(contour_px)
        if not self.floor or not np.isfinite(points).all():
            return points
        moments = cv2.moments(points.astype(np.float32))
        angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        depth_terms = (
            axes @ self.compute_view_tangents(contour_px.mean(axis=0)) * (_DEPTH_TO_LENGTH_RATIO, _DEPTH_TO_WIDTH_RATIO)
        )
        axis_scales = 1 / np.sqrt(1 + depth_terms**2)
        return (
            (points - points.mean(axis=0))
            @ axes.T
            * axis_scales
            * self.compute_height_correction(np.array(moments["m00"] * axis_scales.prod()))
        )

    def compute_floor_positions_m(self, centres_px: Points, areas_px: Array) -> Points:
        """Locate the floor point below each pig, correcting for the parallax of its back.

        Args:
            centres_px: Body centres in frame coordinates, shape (N, 2).
            areas_px: Body areas in pixels, shape (N,).

        Returns:
            Floor coordinates in metres, shape (N, 2). NaN without a measured floor.
        """
        if not self.floor:
            return np.full_like(centres_px, np.nan)
        nadir_m, corrections = (
            self.floor.nadir_m,
            self.compute_height_correction(self.project_areas(centres_px, areas_px)),
        )
        return nadir_m + (self.project_points(centres_px) - nadir_m) * corrections[:, None]

    def is_in_pen(self, centres_px: Points, areas_px: Array) -> Array:
        """Test pigs against the pen's outline, or else against the measured floor if it is marked as the whole pen.

        Args:
            centres_px: Body centres in frame coordinates, shape (N, 2).
            areas_px: Body areas in pixels, shape (N,).

        Returns:
            Booleans, shape (N,). All true if the pen has no boundary.
        """
        if self._config.outline_px:
            return self._is_in_polygons([self._config.outline_px], centres_px)
        if not (self.floor and self._config.floor and self._config.floor.whole_pen):
            return np.ones(len(centres_px), bool)
        positions_m = np.nan_to_num(self.compute_floor_positions_m(centres_px, areas_px), nan=1e6)
        boundary_m = self.floor.corners_m.astype(np.float32)
        return np.array(
            [
                cv2.pointPolygonTest(boundary_m, position_m, True) > -_WALL_MARGIN_M
                for position_m in positions_m.tolist()
            ],
            bool,
        )

    @property
    def zone_names(self) -> list[str]:
        """The names of all zones, in the pen file's order."""
        return list(self._config.zones_px)

    def get_zone_polygons(self, name_prefix: str) -> list[list[tuple[float, float]]]:
        """Look up the zones of one kind.

        Args:
            name_prefix: The start of the zones' names, such as `"feeder"`. Case is ignored.

        Returns:
            Their polygons, in the pixels of the calibration image.
        """
        return [
            polygon for name, polygon in self._config.zones_px.items() if name.lower().startswith(name_prefix.lower())
        ]

    def is_in_zone(self, name_prefix: str, points_px: Points) -> Array:
        """Test points against all zones of one kind.

        Args:
            name_prefix: The start of the zones' names, such as `"feeder"`. Case is ignored.
            points_px: Frame coordinates, shape (..., 2).

        Returns:
            For each point, whether it is in any of those zones.
        """
        return self._is_in_polygons(self.get_zone_polygons(name_prefix), points_px)

    def is_in_named_zone(self, name: str, points_px: Points) -> Array:
        """Test points against one zone.

        Args:
            name: The zone's full name. Case is ignored.
            points_px: Frame coordinates, shape (..., 2).

        Returns:
            For each point, whether it is in the zone. All false if there is no such zone.
        """
        return self._is_in_polygons(
            [polygon for zone_name, polygon in self._config.zones_px.items() if zone_name.lower() == name.lower()],
            points_px,
        )

    @property
    def has_boundary(self) -> bool:
        """Whether the pen has an outline, or a floor that is marked as the whole pen."""
        return bool(self._config.outline_px or (self._config.floor and self._config.floor.whole_pen))

    def rescale_config_points(self, points_px: Points) -> Points:
        """Convert points of the pen file to the frame's resolution.

        Args:
            points_px: Coordinates in the calibration image, shape (..., 2).

        Returns:
            Frame coordinates of the same shape.
        """
        return points_px / self._frame_to_config_scale

    def _is_in_polygons(self, polygons: list[list[tuple[float, float]]], points_px: Points) -> Array:
        if not polygons:
            return np.zeros(points_px.shape[:-1], bool)
        raster = np.zeros((_POLYGON_RASTER_SIZE, _POLYGON_RASTER_SIZE), np.uint8)
        for polygon in polygons:
            cv2.fillPoly(raster, [(np.divide(polygon, self._config_size) * _POLYGON_RASTER_SIZE).astype(np.int32)], 1)
        cells = (points_px / self.size * _POLYGON_RASTER_SIZE).astype(int).clip(0, _POLYGON_RASTER_SIZE - 1)
        return raster[cells[..., 1], cells[..., 0]] > 0


def compute_log_volume_slope(area_px: float, size: Size) -> float:
    """Estimate how true volume scales with volume in pixels, for a camera with no measured floor.

    As a pig grows, its back comes nearer the camera, so its apparent volume grows faster than its true volume. The
    effect increases with the fraction of the image that the pig fills.

    Args:
        area_px: A typical body area in pixels.
        size: Frame width and height in pixels.

    Returns:
        The slope of log true volume against log volume in pixels, between 0 and 1.
    """
    return float(1 / (1 + _TRUNK_HEIGHT_RATIO * np.sqrt(area_px) / (_DEFAULT_FOCAL_LENGTH_RATIO * max(size))))
