"""The schema of the pen file, the TOML configuration of one pen and its camera. Field names are its keys."""

import difflib
import os
import tomllib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from pigbridge.errors import InputError
from pigbridge.file_io import read_text
from pigbridge.pen.notification_config import NotificationConfig
from pigbridge.video.start_time import get_timezone
from pigbridge.vision.tensor_layout import MAX_PIGS

# Each range is an inclusive minimum and maximum.
CAMERA_HEIGHT_RANGE_M = (1, 20)
TAPE_DISTANCE_RANGE_M = (0.1, 100)
PIXEL_ASPECT_RANGE = (0.4, 3)
MAX_FLOOR_CORNERS = 50
MAX_POLYGON_POINTS = 500
FILE_KEYS = ("weights", "curve", "rfid", "events", "more_weights", "more_events")
"""The top-level keys whose values are paths."""
_BACKSLASH_HINT = r"A Windows path goes in single quotes, as in 'D:\pigs\weights.csv'."

Pixel = tuple[float, float]
Polygon = Annotated[list[Pixel], Field(min_length=3, max_length=MAX_POLYGON_POINTS)]
CameraHeight = Annotated[float, Field(ge=CAMERA_HEIGHT_RANGE_M[0], le=CAMERA_HEIGHT_RANGE_M[1])]
TapeDistance = Annotated[float, Field(ge=TAPE_DISTANCE_RANGE_M[0], le=TAPE_DISTANCE_RANGE_M[1])]
PixelAspect = Annotated[float, Field(ge=PIXEL_ASPECT_RANGE[0], le=PIXEL_ASPECT_RANGE[1])]
PigCount = Annotated[int, Field(ge=1, le=MAX_PIGS)]
Kilograms = Annotated[float, Field(ge=0.5, le=450)]
PixelsPerMetre = Annotated[float, Field(ge=5, le=5000)]


def _reject_control_characters(path: Path) -> Path:
    r"""Catch a Windows path in double quotes, where TOML reads the `\n` of `D:\new` as a newline."""
    if any(character < " " for character in str(path)):
        raise ValueError(f"a backslash was read as a special character. {_BACKSLASH_HINT}")
    return path


SheetPath = Annotated[Path, AfterValidator(_reject_control_characters)]


class StrictModel(BaseModel):
    """Base for user input. It rejects unknown keys, infinity and NaN, and keeps input values out of its errors."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)


class CameraSection(StrictModel):
    """The `[camera]` section: image size, lens and mounting."""

    size_px: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)]] | None = None
    """Width and height of the image to which all `_px` coordinates refer."""
    height_m: CameraHeight | None = None
    """Distance from the floor to the lens."""
    distortion: Annotated[float, Field(ge=-0.9, le=0.5)] = 0.0
    """Radial distortion coefficient: 0 for none, and negative for wide-angle lenses."""
    walls_px: list[Polygon] | None = None
    """Points along edges that are straight in the pen, to which `distortion` was fitted."""
    pixel_aspect: PixelAspect | None = None
    """A pixel's width divided by its height."""
    px_per_m: PixelsPerMetre | None = None
    """Scale at the centre of the image, at the height of the pigs' backs."""
    calibrated_at: datetime | None = None
    """A time at which the camera had the pose that was calibrated."""


class FloorSection(StrictModel):
    """The `[floor]` section: points on the floor, and measured distances between them."""

    points_px: Annotated[list[Pixel], Field(min_length=4, max_length=MAX_FLOOR_CORNERS)]
    """The vertices of a polygon on the floor, in order."""
    distances_m: list[tuple[int, int, TapeDistance]]
    """Two point numbers, counted from 1, and the measured distance between those points."""
    whole_pen: bool = False
    """Whether the points are the pen's corners, so that pigs outside them belong to neighbouring pens."""


class ColumnsSection(StrictModel):
    """The `[columns]` section: for each sheet, the headings that are not recognised automatically, by column role."""

    weights: dict[str, str] = {}
    rfid: dict[str, str] = {}
    events: dict[str, str] = {}


class Station(StrictModel):
    """A `[[stations]]` entry: a feeder's or a drinker's log of RFID reads or visits."""

    file: SheetPath
    zone: str | None = None
    """The zone in which the station stands. None if the log has a zone column."""
    columns: dict[str, str] = {}
    """The headings that are not recognised automatically, by column role."""
    clock_ahead_s: Annotated[float, Field(ge=-1e9, le=1e9)] = 0.0
    """The station's clock minus the camera's. Needed only if the offset is too large to estimate from the video."""


class PoseConfig(StrictModel):
    """The calibration and zones for one camera pose: the pose that the camera had at `camera.calibrated_at`."""

    camera: CameraSection = CameraSection()
    floor: FloorSection | None = None
    outline_px: Polygon | None = None
    """Pigs whose centre is outside this polygon belong to neighbouring pens."""
    zones_px: dict[str, Polygon] = {}
    """Polygons by name. A zone whose name begins with `feeder` or `drinker` counts as one."""

    @property
    def has_metres(self) -> bool:
        """Whether a floor calibration or a scale converts pixels to metres."""
        return bool(self.floor or self.camera.px_per_m)

    @property
    def has_marks(self) -> bool:
        """Whether floor points, an outline or a zone has been marked in the image."""
        return bool(self.floor or self.outline_px or self.zones_px)

    @model_validator(mode="after")
    def _require_image_size(self) -> Self:
        if self.has_marks and not self.camera.size_px:
            raise ValueError("camera.size_px is missing. Give the image size, such as size_px = [1920, 1080].")
        return self


class Pen(PoseConfig):
    """The configuration of one pen and its camera, as in a pen file.

    Every field is optional. `calib/` has commented examples.
    """

    format: Literal[1] = 1
    """Version of the pen-file format."""
    name: str | None = None
    """The pen's name in reports. It also selects this pen's rows in a sheet that covers several pens."""
    timezone: str | None = None
    """IANA time zone name, such as "Europe/Copenhagen"."""
    pigs: PigCount | None = None
    """The head count."""
    target_weight_kg: Kilograms | None = None
    """The weight for which ready dates are forecast."""
    painted_numbers: bool | None = None
    """Whether to read numbers painted on the pigs' backs. None leaves it to the option of the same name."""
    keep_days: Annotated[int, Field(ge=2)] | None = None
    """Observations are retained for this many days of video. Older days retain only their metrics."""
    weights: SheetPath | None = None
    """The weigh sheet: scale weights of single pigs, pen means or both."""
    curve: SheetPath | None = None
    """A weight curve from an earlier report, to use in place of scale weights."""
    rfid: SheetPath | None = None
    """A log of RFID reads. Rows that name no zone belong to the zone `feeder`."""
    events: SheetPath | None = None
    """The events file: identity corrections, arrivals, departures, batches and treatments."""
    more_weights: SheetPath | None = None
    """A second weigh sheet, with standard headings."""
    more_events: SheetPath | None = None
    """A second events file, with standard headings."""
    stations: list[Station] = []
    columns: ColumnsSection = ColumnsSection()
    day_first: bool | None = None
    """Whether 03/04/2027 is 3 April, in a sheet whose other dates do not determine the order."""
    names: dict[int, str] = {}
    """The name or ear tag of each `pig_id`."""
    positions: list[PoseConfig] = []
    """The camera's other poses."""
    notify: NotificationConfig | None = Field(default=None, exclude=True)
    """Excluded from serialisation, so that its credentials are never stored."""

    @property
    def position(self) -> PoseConfig:
        """The camera pose that the top-level keys configure."""
        return PoseConfig(**{name: getattr(self, name) for name in PoseConfig.model_fields})

    @property
    def all_positions(self) -> list[PoseConfig]:
        """Every configured camera pose: `positions`, then `position`."""
        return [*self.positions, self.position]

    @property
    def files(self) -> list[Path]:
        """The paths of all the sheets, station logs and curve files that the configuration names."""
        return [getattr(self, key) for key in FILE_KEYS if getattr(self, key)] + [
            station.file for station in self.stations
        ]

    @field_validator("timezone")
    @classmethod
    def _normalize_timezone(cls, name: str | None) -> str | None:
        return name and get_timezone(name).key

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(set(self.names.values())) < len(self.names):
            raise ValueError("names: two pigs have the same name.")
        zone_offsets = {(station.zone and station.zone.lower(), station.clock_ahead_s) for station in self.stations}
        if len(dict(zone_offsets)) < len(zone_offsets):
            raise ValueError("stations: all stations in one zone need the same clock_ahead_s.")
        calibration_times = [pose.camera.calibrated_at for pose in self.all_positions]
        if len(set(calibration_times)) < len(calibration_times):
            raise ValueError(
                "positions: each needs its own camera.calibrated_at, a time at which the camera was in that position."
            )
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Pen":
        """Read and validate a pen file.

        Args:
            path: The TOML file.

        Returns:
            The configuration, with relative paths resolved against the directory of the pen file.

        Raises:
            InputError: If the file is unreadable or is not valid TOML, or a key or value is invalid.
        """
        path = Path(path)
        return cls.from_dict(read_toml(path), str(path)).map_paths(path.parent.absolute().joinpath)

    def map_paths(self, convert: Callable[[Path], Path]) -> "Pen":
        """Return a copy in which `convert` has been applied to each path in `files`."""
        paths = {key: convert(getattr(self, key)) for key in FILE_KEYS if getattr(self, key)}
        stations = [station.model_copy(update={"file": convert(station.file)}) for station in self.stations]
        return self.model_copy(update=paths | {"stations": stations})

    @classmethod
    def from_dict(cls, values: dict[str, Any], source_name: str) -> "Pen":
        """Validate parsed pen-file values.

        Args:
            values: Keys and values, nested as in the file.
            source_name: Prefix for error messages, such as the file's path.

        Returns:
            The configuration, with its paths unresolved.

        Raises:
            InputError: If a key or value is invalid.
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{source_name}: {format_validation_error(error)}") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file that a user wrote.

    Args:
        path: The file. Its text encoding is detected.

    Returns:
        The keys and values.

    Raises:
        InputError: If the file is unreadable or is not valid TOML. The message suggests the likeliest fix.
    """
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        is_backslash_error = "Unescaped" in str(error) or "hex value" in str(error)
        hint = _BACKSLASH_HINT if is_backslash_error else "Decimals take a point, and text goes in 'single quotes'."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from error


def format_validation_error(error: ValidationError, *, show_input: bool = True) -> str:
    """Describe the first problem in a pydantic error.

    Args:
        error: The error from validating a pen file, a farm file or options.
        show_input: Whether to quote the invalid value. URLs and `notify` values are never quoted.

    Returns:
        A message that names the key and the fix. For a misspelt pen-file key, it suggests the closest valid one.
    """
    detail = error.errors()[0]
    key = ".".join(part for part in detail["loc"] if isinstance(part, str))
    show_input = show_input and not key.startswith("notify") and "://" not in str(detail["input"])
    if detail["type"] == "extra_forbidden" and key.startswith("notify."):
        return f"{key} is not a known key. Use one of: {', '.join(NotificationConfig.model_fields)}."
    if detail["type"] == "extra_forbidden" and error.title != "Pen":
        return f"{key} is not a known key."
    if detail["type"] == "extra_forbidden":
        sections = {"": Pen, "camera.": CameraSection, "floor.": FloorSection}
        sections |= {"stations.": Station} if key.startswith("stations.") else {}
        full_keys = {name: prefix + name for prefix, section in sections.items() for name in section.model_fields}  # type: ignore[attr-defined]
        matches = difflib.get_close_matches(str(detail["loc"][-1]).lower(), full_keys, 1)
        if matches and "." in key and "." not in full_keys[matches[0]]:
            return f"{key} is not a known key. Put {matches[0]} above the first [section]."
        return f"{key} is not a known key." + (f" Did you mean {full_keys[matches[0]]}?" if matches else "")
    if detail["type"] == "value_error":
        return (f"{key}: " if key else "") + detail["msg"].removeprefix("Value error, ")
    input_text = "" if detail["type"] == "missing" or not show_input else f", not {str(detail['input'])[:40]}"
    message = detail["msg"].replace("Input should", "it should").replace("Field required", "it is missing")
    return f"{key}: {message}{input_text}."
