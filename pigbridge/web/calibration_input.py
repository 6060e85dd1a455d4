"""The unvalidated points and text fields of the calibration page, and their conversion to and from a `Survey`."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from pigbridge.calibration.fit import HEIGHT_FIELD, Survey
from pigbridge.calibration.floor_geometry import CORNERS_FIELD
from pigbridge.errors import FieldError
from pigbridge.pen.config import (
    CAMERA_HEIGHT_RANGE_M,
    MAX_FLOOR_CORNERS,
    MAX_POLYGON_POINTS,
    PIXEL_ASPECT_RANGE,
    TAPE_DISTANCE_RANGE_M,
    StrictModel,
)
from pigbridge.video.frame import Size
from pigbridge.web import form_fields

PIXEL_ASPECT_FIELD = "camera.pixel_aspect"
_MAX_COORDINATE_PX = 1e5
_MAX_SHAPES = 100
Coordinate = Annotated[float, Field(ge=-_MAX_COORDINATE_PX, le=_MAX_COORDINATE_PX)]
PointList = Annotated[list[tuple[Coordinate, Coordinate]], Field(max_length=MAX_POLYGON_POINTS)]


class ZoneInput(StrictModel):
    """A named zone, whose polygon may be incomplete."""

    name: str
    points: PointList


class CalibrationInput(StrictModel):
    """The `marks` object of `calibrate.js`. Points are in image pixels, and numbers are the text that was typed."""

    height: str
    aspect: str
    corners: PointList
    lengths: list[tuple[int, int, str]]
    """Two corner numbers, counted from 1, and the distance between those corners."""
    whole_pen: bool
    walls: Annotated[list[PointList], Field(max_length=_MAX_SHAPES)]
    outline: PointList
    zones: Annotated[list[ZoneInput], Field(max_length=_MAX_SHAPES)]

    @classmethod
    def from_survey(cls, survey: Survey) -> "CalibrationInput":
        """Build the page's initial input from a survey."""
        return cls(
            height=_format_number(survey.height_m),
            aspect=_format_number(survey.pixel_aspect),
            corners=survey.corners_px,
            lengths=[
                (start, end, _format_number(distance_m))
                for start, end, distance_m in survey.distances_m
                if survey.corners_px
            ],
            whole_pen=survey.whole_pen,
            walls=survey.walls_px,
            outline=survey.outline_px or [],
            zones=[ZoneInput(name=name, points=points) for name, points in survey.zones_px.items()],
        )

    def to_survey(self, size: Size) -> tuple[Survey | None, list[FieldError]]:
        """Return the survey for an image of `size`, or None and all errors. An incomplete shape is an error."""
        errors = list(self._iter_shape_errors())

        def parse_field(field: str, text: str, units: dict[str, float], limits: tuple[float, float]) -> float | None:
            try:
                return form_fields.parse_quantity(field, text, units, *limits)
            except FieldError as error:
                errors.append(error)
                return None

        height_m = parse_field(HEIGHT_FIELD, self.height, form_fields.LENGTH_UNITS, CAMERA_HEIGHT_RANGE_M)
        pixel_aspect = parse_field(PIXEL_ASPECT_FIELD, self.aspect, {}, PIXEL_ASPECT_RANGE)
        distances_m = [
            (start, end, parse_field(f"length-{start}-{end}", text, form_fields.LENGTH_UNITS, TAPE_DISTANCE_RANGE_M))
            for start, end, text in self.lengths
        ]
        if errors:
            return None, errors
        return Survey(
            size_px=size,
            height_m=height_m,
            corners_px=self.corners,
            distances_m=[
                (start, end, distance_m) for start, end, distance_m in distances_m if distance_m and self.corners
            ],
            whole_pen=self.whole_pen and bool(self.corners),
            walls_px=self.walls,
            pixel_aspect=pixel_aspect,
            outline_px=self.outline or None,
            zones_px={zone.name.strip(): zone.points for zone in self.zones},
        ), []

    def _iter_shape_errors(self) -> Iterator[FieldError]:
        """Yield an error for each shape with an invalid number of points, and each zone without a unique name."""
        if self.corners and not 4 <= len(self.corners) <= MAX_FLOOR_CORNERS:
            yield FieldError(CORNERS_FIELD, f"mark four points on the floor, or up to {MAX_FLOOR_CORNERS}.")
        shapes = {"outline": self.outline} if self.outline else {}
        shapes |= {f"wall-{index}": wall for index, wall in enumerate(self.walls)}
        shapes |= {f"zone-{index}": zone.points for index, zone in enumerate(self.zones)}
        for field, points in shapes.items():
            if len(set(points)) < 3:
                yield FieldError(field, "it needs more points. Finish it, or delete it.")
        names = [zone.name.strip().casefold() for zone in self.zones]
        for index, name in enumerate(names):
            if not (name and name.isprintable()) or name in names[:index]:
                yield FieldError(f"zone-{index}", "give it a name that no other zone has.")


def _format_number(value: float | None) -> str:
    return "" if value is None else str(value).removesuffix(".0")
