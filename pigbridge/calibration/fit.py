"""Fitting of a pen configuration to marked image points and tape measurements."""

import logging
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy.optimize import least_squares

from pigbridge.array_utils import Array, Points
from pigbridge.calibration.floor_geometry import CORNERS_FIELD, FloorGeometry, fit_camera, solve_floor_points
from pigbridge.calibration.lens import NON_SQUARE_SIZES, Lens
from pigbridge.errors import FieldError
from pigbridge.pen.config import (
    MAX_FLOOR_CORNERS,
    CameraHeight,
    Pen,
    Pixel,
    PixelAspect,
    Polygon,
    PoseConfig,
    StrictModel,
    TapeDistance,
)
from pigbridge.video.frame import Size

logger = logging.getLogger(__name__)
HEIGHT_FIELD = "camera.height_m"
WALLS_FIELD = "camera.walls_px"
_MAX_WALL_RESIDUAL_FRACTION = 0.012
"""As a fraction of the image diagonal. A wall with a larger residual was not marked along a straight line."""
_SENSOR_ASPECT_RATIOS = (4 / 3, 16 / 9)
_DECIMAL_PLACES = 4
_MIN_INTERSECTION_SINE = 0.1
"""Sine of the smallest angle between two sides for which their intersection is computed."""


class Survey(StrictModel):
    """The points and measurements that the user supplies for a calibration.

    Attributes:
        size_px: Width and height of the image that was marked.
        height_m: The camera's height above the floor.
        corners_px: Points on the floor, in order around it.
        distances_m: Tape measurements as (corner, corner, metres), with corners numbered from 1.
        whole_pen: Whether the corners enclose the whole pen.
        walls_px: Points along each edge that is straight in the pen.
        pixel_aspect: A pixel's width divided by its height, or None to estimate it.
        outline_px: The image region in which this pen's pigs appear.
        zones_px: The polygon of each named zone.
    """

    size_px: tuple[int, int]
    height_m: CameraHeight | None = None
    corners_px: Annotated[list[Pixel], Field(max_length=MAX_FLOOR_CORNERS)] = []
    distances_m: list[tuple[int, int, TapeDistance]] = []
    whole_pen: bool = False
    walls_px: list[Polygon] = []
    pixel_aspect: PixelAspect | None = None
    outline_px: Polygon | None = None
    zones_px: dict[str, Polygon] = {}

    @classmethod
    def from_config(cls, config: PoseConfig, size: Size) -> "Survey":
        """Recover the survey from which a calibration was fitted.

        Args:
            config: The calibration.
            size: The image size to which its points are rescaled.

        Returns:
            The survey. Its `pixel_aspect` is None if the calibration's value is one that the fit could have estimated.
        """
        config = _rescale_config(config, size)
        camera, floor = config.camera, config.floor
        estimable_aspects = _list_candidate_aspects(size) if floor or size not in NON_SQUARE_SIZES else []
        return cls(
            size_px=size,
            height_m=camera.height_m,
            corners_px=floor.points_px if floor else [],
            distances_m=floor.distances_m if floor else [],
            whole_pen=bool(floor and floor.whole_pen),
            walls_px=camera.walls_px or [],
            pixel_aspect=None if camera.pixel_aspect in estimable_aspects else camera.pixel_aspect,
            outline_px=config.outline_px,
            zones_px=config.zones_px,
        )


def fit_pen_config(survey: Survey, previous_pen: Pen) -> Pen:
    """Replace the geometry of a pen configuration with one fitted to a survey.

    The lens is refitted only if the inputs of the lens fit have changed.

    Args:
        survey: The new points and measurements.
        previous_pen: The configuration to update. Its other keys are preserved.

    Returns:
        The updated configuration, or `previous_pen` itself if the survey is unchanged.

    Raises:
        FieldError: The survey is incomplete or geometrically inconsistent.
        InputError: The resulting configuration is invalid.
    """
    size, previous_survey = survey.size_px, Survey.from_config(previous_pen, survey.size_px)
    if survey == previous_survey:
        return previous_pen
    camera = _rescale_config(previous_pen, size).camera.model_dump()
    camera |= {"height_m": survey.height_m, "walls_px": survey.walls_px or None}
    floor = None
    if survey.corners_px:
        if len(survey.corners_px) < 4:
            raise FieldError(CORNERS_FIELD, "mark at least four points on the floor.")
        if not survey.height_m:
            raise FieldError(HEIGHT_FIELD, "give the camera's height above the floor.")
        floor = {"points_px": survey.corners_px, "distances_m": survey.distances_m, "whole_pen": survey.whole_pen}
    if _get_lens_fit_inputs(survey) != _get_lens_fit_inputs(previous_survey):
        lens = fit_lens(survey, previous_pen)
        camera["distortion"] = round(lens.distortion, _DECIMAL_PLACES)
        is_aspect_known = (
            survey.pixel_aspect or _should_fit_aspect(survey) or camera["pixel_aspect"] == lens.pixel_aspect
        )
        camera["pixel_aspect"] = round(lens.pixel_aspect, _DECIMAL_PLACES) if is_aspect_known else None
    geometry = {"camera": camera, "floor": floor, "outline_px": survey.outline_px, "zones_px": survey.zones_px}
    pen = Pen.from_dict(previous_pen.model_dump() | geometry, "The calibration")
    if pen.floor:
        FloorGeometry(pen.camera, pen.floor).check_reprojection_error()
    return pen


def compute_hidden_corner(points_px: Points, lens: Lens) -> Pixel:
    """Locate an occluded floor corner as the intersection of the two sides that meet there.

    Args:
        points_px: Two points on the first side, then two on the second, shape (4, 2).
        lens: The lens whose distortion is removed before intersecting.

    Returns:
        The corner's image coordinates, rounded to 0.1 px.

    Raises:
        FieldError: The sides are nearly parallel.
    """
    a, b, c, d = np.column_stack([lens.undistort_points(points_px), np.ones(4)])
    first_line, second_line = np.cross(a, b), np.cross(c, d)
    intersection = np.cross(first_line, second_line)
    if abs(intersection[2]) <= _MIN_INTERSECTION_SINE * np.hypot(*first_line[:2]) * np.hypot(*second_line[:2]):
        raise FieldError(
            CORNERS_FIELD, "those two sides do not meet. Mark two points along one, then two along the other."
        )
    x, y = lens.distort_points(intersection[:2] / intersection[2]).round(1).tolist()
    return x, y


def compute_grid_lines(pen: Pen) -> list[Points]:
    """Project a one-metre grid, aligned with the floor's first side, into the image.

    Args:
        pen: The calibration to visualise.

    Returns:
        One polyline per grid line, in the pixels of `pen.camera.size_px`. Empty without a measured floor.
    """
    if not pen.floor:
        return []
    floor = FloorGeometry(pen.camera, pen.floor)
    origin_m, first_side_m = floor.corners_m[0], floor.corners_m[1] - floor.corners_m[0]
    axes = np.array([first_side_m, first_side_m[::-1] * (-1, 1)]) / np.linalg.norm(first_side_m)
    aligned_corners_m = (floor.corners_m - origin_m) @ axes.T
    lower_m, upper_m = aligned_corners_m.min(axis=0), aligned_corners_m.max(axis=0)
    lines = []
    for axis in (0, 1):
        for offset_m in range(int(np.ceil(lower_m[axis] - 0.02)), int(upper_m[axis] + 0.02) + 1):
            points_m = np.linspace(lower_m, upper_m, 40)
            points_m[:, axis] = offset_m
            lines.append(floor.project_to_image(points_m @ axes + origin_m))
    return [line[np.isfinite(line).all(axis=1)] for line in lines]


def fit_lens(survey: Survey, previous_config: PoseConfig) -> Lens:
    """Fit the lens distortion and, for frame sizes with non-square pixels, the pixel aspect ratio.

    The walls determine the distortion. The aspect ratio affects both their curvature and the floor's proportions.

    Args:
        survey: The marked walls and floor.
        previous_config: The existing calibration. A distortion that was not fitted to walls is kept until the survey
            has some.

    Returns:
        The lens with the smallest sum of squared residuals.

    Raises:
        FieldError: A wall is not straight under the fitted lens, or the floor measurements are inconsistent.
    """
    size, walls, corners = survey.size_px, [np.array(wall) for wall in survey.walls_px], np.array(survey.corners_px)
    diagonal_px, should_fit_aspect = float(np.hypot(*size)), _should_fit_aspect(survey)

    def compute_wall_residuals_px(lens: Lens) -> Array:
        return np.concatenate([np.zeros(0), *map(lens.compute_line_residuals_px, walls)])

    def fit_distortion(aspect: float) -> tuple[float, Lens]:
        distortion = 0.0 if previous_config.camera.walls_px else previous_config.camera.distortion
        if walls:
            fit = least_squares(
                lambda k: np.append(compute_wall_residuals_px(Lens(size, k[0], aspect)), k), [0.0], bounds=(-0.9, 0.5)
            )
            distortion = float(fit.x[0])
        lens = Lens(size, distortion, aspect)
        residuals_px = compute_wall_residuals_px(lens)
        if should_fit_aspect:
            undistorted_corners = lens.undistort_points(corners)
            camera = fit_camera(
                undistorted_corners, solve_floor_points(undistorted_corners, survey.distances_m), survey.height_m or 0
            )
            residuals_px = np.append(residuals_px, camera.residuals * diagonal_px / 2)
        return float((residuals_px**2).sum()), lens

    aspects = _list_candidate_aspects(size) if should_fit_aspect else [survey.pixel_aspect or 1.0]
    lens = min(map(fit_distortion, aspects), key=lambda fit: fit[0])[1]
    max_residuals_px = [np.abs(lens.compute_line_residuals_px(wall)).max() for wall in walls]
    logger.debug(
        "Fitted distortion %.4f and pixel aspect %.4f (candidates %s) to %d walls; largest residual %.1f px",
        lens.distortion,
        lens.pixel_aspect,
        aspects,
        len(walls),
        max(max_residuals_px, default=0),
    )
    if max(max_residuals_px, default=0) > _MAX_WALL_RESIDUAL_FRACTION * diagonal_px:
        cause = f"wall {np.argmax(max_residuals_px) + 1} is not straight, even allowing for the lens."
        raise FieldError(WALLS_FIELD, f"{cause} Mark each wall on its own, along one edge.")
    return lens


def _list_candidate_aspects(size: Size) -> list[float]:
    """List the pixel aspect ratios of a 4:3 and a 16:9 sensor. A free fit would confound the ratio with tilt."""
    if size not in NON_SQUARE_SIZES:
        return [1.0]
    return [round(sensor_ratio * size[1] / size[0], _DECIMAL_PLACES) for sensor_ratio in _SENSOR_ASPECT_RATIOS]


def _should_fit_aspect(survey: Survey) -> bool:
    return survey.pixel_aspect is None and survey.size_px in NON_SQUARE_SIZES and bool(survey.corners_px)


def _get_lens_fit_inputs(survey: Survey) -> object:
    floor_inputs = survey.corners_px, survey.distances_m, survey.height_m
    return survey.walls_px, survey.pixel_aspect, _should_fit_aspect(survey) and floor_inputs


def _rescale_config(config: PoseConfig, size: Size) -> PoseConfig:
    old_size = config.camera.size_px or size
    values: dict[str, Any] = config.model_dump(include=set(PoseConfig.model_fields))
    camera, scale = values["camera"], np.divide(size, old_size)
    camera["size_px"] = size
    if old_size == size:
        return PoseConfig(**values)

    def rescale_points(points: list[Pixel]) -> Any:
        return np.multiply(points, scale).round(1).tolist()

    aspect = camera["pixel_aspect"] or (None if old_size in NON_SQUARE_SIZES else 1.0)
    camera["pixel_aspect"] = aspect and round(aspect * scale[1] / scale[0], _DECIMAL_PLACES)
    camera["px_per_m"] = camera["px_per_m"] and camera["px_per_m"] * scale[1]
    camera["walls_px"] = camera["walls_px"] and [rescale_points(wall) for wall in camera["walls_px"]]
    values["outline_px"] = values["outline_px"] and rescale_points(values["outline_px"])
    values["zones_px"] = {name: rescale_points(zone) for name, zone in values["zones_px"].items()}
    if config.floor:
        values["floor"]["points_px"] = rescale_points(config.floor.points_px)
    return PoseConfig(**values)
