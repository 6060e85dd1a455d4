"""Plausibility checks on the camera and pig sizes that a calibration implies, which reveal measurement errors."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from pigbridge.array_utils import Points
from pigbridge.calibration.fit import HEIGHT_FIELD
from pigbridge.calibration.floor_geometry import DISTANCES_FIELD, FloorGeometry
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.errors import FieldError
from pigbridge.pen.config import CameraSection, FloorSection, PoseConfig

_CAMERA_HEIGHT_RANGE_M = (1.6, 6.0)
_PIG_LENGTH_RANGE_M = (0.25, 2.2)
"""From a newborn piglet to a sow."""
_MIN_FIELD_OF_VIEW_DEG = 40
_MAX_RECTILINEAR_FIELD_OF_VIEW_DEG = 130
_FISHEYE_DISTORTION_THRESHOLD = -0.05
"""A lens whose distortion is above this counts as rectilinear."""
_MAX_TYPICAL_TILT_DEG = 30
_MAX_TILT_DEG = 62
_MIN_SWAP_SIDE_RATIO = 1.08
"""Two sides are tested for being swapped only if their lengths differ by more than this ratio."""
_MIN_SWAP_ERROR_RATIO = 1.25
"""Swapping the sides must divide the reprojection error by this, without making the tilt less plausible."""


class CalibrationAssessment(NamedTuple):
    """The physical quantities that a calibration implies.

    Attributes:
        tilt_deg: The angle between the optical axis and the vertical.
        field_of_view_deg: The horizontal field of view.
        floor_area_m2: The area enclosed by the floor's corners.
        pig_length_m: The median body length, or None if the image has no pigs.
        warnings: Values that are physically possible, but far more often a mistake.
    """

    tilt_deg: float
    field_of_view_deg: float
    floor_area_m2: float
    pig_length_m: float | None
    warnings: list[FieldError]

    @property
    def summary_lines(self) -> list[str]:
        """Sentences with which the user can check the calibration."""
        direction = "straight down" if self.tilt_deg < 2.5 else f"{self.tilt_deg:.0f}\N{DEGREE SIGN} off straight down"
        return [
            f"The camera looks {direction}, and takes in {self.field_of_view_deg:.0f}\N{DEGREE SIGN} from side to "
            "side.",
            f"The marked floor is {self.floor_area_m2:.1f} m\N{SUPERSCRIPT TWO}.",
            f"A pig here is {self.pig_length_m:.2f} m long. One of 30 kg is about 0.9 m, and one of 110 kg 1.4 m."
            if self.pig_length_m
            else "No pig was found in this image, so their length cannot be checked.",
        ]


def assess_calibration(config: PoseConfig, contours_px: list[Points]) -> CalibrationAssessment | None:
    """Compute what a calibration implies about the camera and the pigs, and flag implausible values.

    Args:
        config: The calibration.
        contours_px: Contours of the pigs in view, in the pixels of `config.camera.size_px`. May be empty.

    Returns:
        The assessment, or None if the calibration has no measured floor.

    Raises:
        InputError: The floor measurements are inconsistent.
    """
    size = config.camera.size_px
    if not (size and config.floor and (floor := (ground_plane := GroundPlaneTransform(config, size)).floor)):
        return None
    half_width = floor.lens.undistort_points(np.array([size[0], size[1] / 2]))[0]
    field_of_view_deg = float(2 * np.degrees(np.arctan(half_width / floor.pinhole_camera.focal_length)))
    contours_m = [contour for contour in map(ground_plane.rectify_contour, contours_px) if np.isfinite(contour).all()]
    lengths_m = [max(cv2.minAreaRect(contour.astype(np.float32))[1]) for contour in contours_m]
    median_length_m = float(np.median(lengths_m)) if lengths_m else None
    warnings = [
        *_check_swapped_sides(config.camera, config.floor),
        *_check_pig_length(median_length_m),
        *_check_camera(floor, field_of_view_deg),
    ]
    area_m2 = cv2.contourArea(floor.corners_m.astype(np.float32))
    return CalibrationAssessment(floor.pinhole_camera.tilt_deg, field_of_view_deg, area_m2, median_length_m, warnings)


def _check_swapped_sides(camera: CameraSection, floor_section: FloorSection) -> Iterator[FieldError]:
    floor = FloorGeometry(camera, floor_section)
    sides_m = np.linalg.norm(floor.corners_m - np.roll(floor.corners_m, -1, axis=0), axis=1)
    first_side_m, second_side_m = sides_m[::2].mean(), sides_m[1::2].mean()
    if len(sides_m) == 4 and max(first_side_m, second_side_m) > _MIN_SWAP_SIDE_RATIO * min(first_side_m, second_side_m):
        swapped_floor = FloorGeometry(
            camera, floor_section.model_copy(update={"distances_m": [(1, 2, second_side_m), (2, 3, first_side_m)]})
        )
        if (
            floor.reprojection_error > _MIN_SWAP_ERROR_RATIO * swapped_floor.reprojection_error
            and swapped_floor.pinhole_camera.tilt_deg <= max(floor.pinhole_camera.tilt_deg, _MAX_TYPICAL_TILT_DEG)
        ):
            yield FieldError(
                DISTANCES_FIELD, "the two sides seem to be swapped: the image fits better the other way round."
            )


def _check_pig_length(length_m: float | None) -> Iterator[FieldError]:
    if length_m and not _PIG_LENGTH_RANGE_M[0] <= length_m <= _PIG_LENGTH_RANGE_M[1]:
        yield FieldError(DISTANCES_FIELD, f"these lengths make a pig {length_m:.1f} m long. Are they in metres?")


def _check_camera(floor: FloorGeometry, field_of_view_deg: float) -> Iterator[FieldError]:
    advice = "Check the height, and that the lengths are in metres."
    if not _CAMERA_HEIGHT_RANGE_M[0] <= floor.height_m <= _CAMERA_HEIGHT_RANGE_M[1]:
        yield FieldError(
            HEIGHT_FIELD, f"{floor.height_m:g} m is an unusual height for a camera. Measure from floor to lens."
        )
    elif field_of_view_deg < _MIN_FIELD_OF_VIEW_DEG:
        yield FieldError(
            HEIGHT_FIELD, f"only a zoom lens sees so little ({field_of_view_deg:.0f}\N{DEGREE SIGN}). {advice}"
        )
    elif (
        field_of_view_deg > _MAX_RECTILINEAR_FIELD_OF_VIEW_DEG and floor.lens.distortion > _FISHEYE_DISTORTION_THRESHOLD
    ):
        cause = f"only a fisheye sees so much ({field_of_view_deg:.0f}\N{DEGREE SIGN})."
        yield FieldError(HEIGHT_FIELD, f"{cause} {advice} If the walls look bent, mark them.")
    elif floor.pinhole_camera.tilt_deg > _MAX_TILT_DEG:
        yield FieldError(
            DISTANCES_FIELD, "by these lengths the camera looks at the pen from the side. Check each of them."
        )
