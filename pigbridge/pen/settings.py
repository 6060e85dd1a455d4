"""The settings that a store saves between runs: the pen file, the options, and the dates from which values apply."""

import logging
import os
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from pigbridge.errors import InputError
from pigbridge.pen.config import Kilograms, Pen, PigCount, PixelsPerMetre, PoseConfig, format_validation_error
from pigbridge.pen.relative_paths import resolve_directory, to_absolute_path, to_relative_path
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.video.start_time import get_timezone, to_unix_seconds

logger = logging.getLogger(__name__)

PenLike = Pen | str | os.PathLike[str] | None
SETTINGS_KEY = "settings"


@with_config(ConfigDict(allow_inf_nan=False))
class Options(TypedDict, total=False):
    """The keyword options that `run`, `report` and `Bridge` accept in place of a pen file. None means unspecified."""

    pigs: PigCount | None
    mean_weight_kg: Kilograms | None
    weighed_on: date | str | None
    px_per_m: PixelsPerMetre | None
    pixel_aspect: Annotated[float, Field(ge=0.4, le=3)] | None
    timezone: str | None
    decimal_comma: bool | None
    painted_numbers: bool | None


class InferenceOptions(BaseModel):
    """The options of `run` that shape observations. None means the default."""

    rate_hz: float | None = None
    fps: float | None = None
    tracks: Path | None = None
    detector: Path | None = None
    pig_class: str | int | None = None
    segmenter: Literal["bundled", "sam2"] | Path | None = Field(default=None, union_mode="left_to_right")
    masks: str | None = None
    model: Path | None = None
    tracks_video_fingerprint: str | None = None
    """The only video to which `tracks` applies, if that is a file instead of a directory."""

    def with_updates(self, explicit: "InferenceOptions") -> "InferenceOptions":
        """Apply the fields set in `explicit`. Other tracks or another detector discard both, and `pig_class`."""
        has_new_boxes = explicit.tracks not in (None, self.tracks) or explicit.detector not in (None, self.detector)
        discarded = dict.fromkeys(["tracks", "detector", "pig_class"] if has_new_boxes else [])
        return self.model_copy(update=discarded | explicit.model_dump(exclude_unset=True))

    def map_paths(self, convert: Callable[[Path], Path]) -> "InferenceOptions":
        """Return a copy in which `convert` has been applied to each path."""
        return self.model_copy(update={name: convert(value) for name, value in self if isinstance(value, Path)})


_OPTIONS_ADAPTER = TypeAdapter(Options)
OPTION_FLAGS = {
    name: "--" + name.removesuffix("_kg").removesuffix("_hz").replace("_", "-")
    for name in ("pen", *Options.__annotations__, *InferenceOptions.model_fields)
    if name != "tracks_video_fingerprint"
}
"""The command-line flag of each option that is saved."""


class HeadCount(BaseModel):
    """A value of `pigs`, and the date from which it applies."""

    pig_count: int | None
    effective_from: date | None
    """None means from the start of the video."""


class MeanWeight(BaseModel):
    """A value of `mean_weight_kg`, tied to a time in a video so that it moves when that video's date is corrected."""

    weight_kg: float
    video_id: str = ""
    """The video's content ID."""
    offset_s: float = 0.0
    """Offset from the start of that video."""
    day: date | None
    """The date to use if that video has been deleted."""
    is_dated: bool = False
    """Whether `day` is the user's `weighed_on`, and so is tied to no video."""


class Scale(BaseModel):
    """A value of `px_per_m`, and the camera pose to which it applies."""

    px_per_m: float
    time_s: float | None
    """A Unix time at which the camera had that pose. None means the camera's first pose."""


class Settings(BaseModel):
    """Everything that the user has configured for one store. Paths are absolute in memory, and stored relative."""

    pen: Pen = Pen()
    """The pen configuration as last read, which remains in use if the pen file is deleted."""
    pen_path: Path | None = None
    """None if there is no pen file, or if `pen` was passed as an object."""
    options: Options = {}
    """The latest value of each option. A mean weight with a date is only in `mean_weights`."""
    inference_options: InferenceOptions = InferenceOptions()
    pending_options: Options = {}
    """Pending options: values that have changed, but have no effective date until there is video to date them by."""
    head_counts: list[HeadCount] = []
    mean_weights: list[MeanWeight] = []
    scales: list[Scale] = []
    previous_poses: list[PoseConfig] = []
    """Calibrations that a later one has replaced in the pen file. The days before the camera moved need them."""
    reference_size: tuple[int, int] | None = None
    """The image size to which metrics in pixels refer, which is that of the first video."""
    output_directories: list[str] = []
    """Every location at which the output directory has saved its settings, the latest last."""

    @classmethod
    def load(cls, store: Store | None) -> "Settings":
        """Load a store's settings.

        Args:
            store: The store, or None when running without an output directory.

        Returns:
            The saved settings, or the defaults if there are none.
        """
        settings = store.documents.read_model(Table.STATE, SETTINGS_KEY, cls) if store else None
        if not (store and settings):
            return cls()
        directory = store.output_directory.resolve()
        previous_directory = Path(settings.output_directories[-1] if settings.output_directories else directory)
        settings = settings._map_paths(lambda path: to_absolute_path(path, directory, previous_directory))
        return settings._with_output_directory(directory)

    def save(self, store: Store) -> None:
        """Write the settings to a store.

        Args:
            store: The store whose settings are replaced.
        """
        directory = store.output_directory.resolve()
        stored = self._map_paths(partial(to_relative_path, output_directory=directory))
        store.documents.write_model(Table.STATE, SETTINGS_KEY, stored._with_output_directory(directory))

    def with_updates(
        self,
        pen: PenLike = None,
        options: Mapping[str, Any] | None = None,
        inference_options: InferenceOptions | None = None,
    ) -> "Settings":
        """Merge a pen file and options into a copy of the settings.

        Args:
            pen: A pen file or a `Pen`. If None, the saved pen file is reread if it is still readable.
            options: Values of `Options`. One that is None or equals the saved value has no effect.
            inference_options: The fields that are set replace the saved ones.

        Returns:
            The updated copy. A changed head count, undated mean weight or scale is added to `pending_options`.

        Raises:
            InputError: If the pen file or an option is invalid, or a path cannot be encoded as UTF-8.
            TypeError: If an option's name is unknown.
        """
        settings = self.model_copy(deep=True)
        if isinstance(pen, Pen):
            settings.pen, settings.pen_path = pen, None
        elif pen is not None or (self.pen_path and not self.missing_pen_path):
            settings.pen_path = Path(pen or self.pen_path or "").absolute()
            settings.pen = Pen.load(settings.pen_path)
        if inference_options:
            settings.inference_options = self.inference_options.with_updates(inference_options.map_paths(_resolve_path))
        settings = settings._map_paths(_resolve_path)
        if settings.pen.pigs != self.pen.pigs:
            settings.pending_options["pigs"] = settings.pen.pigs or self.options.get("pigs")
        explicit: Any = validate_options(options or {})
        if day := explicit.pop("weighed_on", None):
            settings._set_dated_mean_weight(explicit.pop("mean_weight_kg"), day)
        changed: Any = {name: value for name, value in explicit.items() if value != self.options.get(name)}
        settings.options.update(changed)
        if any(weight.weight_kg == changed.get("mean_weight_kg") for weight in self.mean_weights):
            del changed["mean_weight_kg"]  # A scheduled job may still pass an earlier batch's weight.
        pending: Any = {name: changed[name] for name in ("pigs", "mean_weight_kg", "px_per_m") if name in changed}
        settings.pending_options.update(pending)
        settings.previous_poses += _find_superseded_poses(self.pen, settings.pen, settings.zone)
        logger.debug(
            "Settings: pen file %s, changed %s, pending %s", settings.pen_path, changed, settings.pending_options
        )
        return settings

    def without_option(self, option: str) -> "Settings":
        """Remove a saved option from a copy of the settings.

        Args:
            option: A key of `saved_options`.

        Returns:
            The settings as they would be if the option had never been given, without its dated values.
        """
        settings = self.model_copy(deep=True)
        for option_values in (settings.options, settings.pending_options):
            option_values.pop(option, None)  # type: ignore[misc]
        if option == "pen":
            settings.pen, settings.pen_path, settings.previous_poses = Pen(), None, []
        if option == "pen" and self.pen.pigs:
            settings.pending_options["pigs"] = self.options.get("pigs")
        if option == "pigs":
            settings.head_counts = [HeadCount(pig_count=self.pen.pigs, effective_from=None)]
        if option == "mean_weight_kg":
            settings.mean_weights = []
        if option == "weighed_on":
            settings.mean_weights.pop()
            if not (settings.mean_weights or "mean_weight_kg" in settings.pending_options):
                settings.options.pop("mean_weight_kg", None)  # Otherwise that value could never be given again.
        if option == "px_per_m":
            settings.scales = []
        if option in InferenceOptions.model_fields:
            setattr(settings.inference_options, option, None)
        return settings

    @property
    def saved_options(self) -> dict[str, Any]:
        """The saved options as JSON values for display, including "pen" if a pen file or a `Pen` was given."""
        options = {"pen": str(self.pen_path or "(given by a program)")} if self.pen_path or self.pen != Pen() else {}
        values: dict[str, Any] = options | dict(self.options)
        if self.mean_weights and (weight := self.mean_weights[-1]).is_dated:
            values |= {"mean_weight_kg": weight.weight_kg, "weighed_on": str(weight.day)}
        return values | self.inference_options.model_dump(mode="json", include=set(OPTION_FLAGS), exclude_none=True)

    @property
    def missing_pen_path(self) -> Path | None:
        """The saved pen file, if it does not exist or this user may not read it."""
        return self.pen_path if self.pen_path and not os.access(self.pen_path, os.R_OK) else None

    def find_video_file(self, name: str) -> Path:
        """Locate a video file, following a move or a copy of the whole farm.

        Args:
            name: The stored `Video.name`.

        Returns:
            The path of an existing file or, if there is none, `name`.
        """
        path, directories = Path(name), list(map(Path, self.output_directories))
        moved_paths = (to_absolute_path(to_relative_path(path, old), directories[-1], old) for old in directories)
        return next(filter(os.path.isfile, moved_paths), path)

    @property
    def zone(self) -> ZoneInfo:
        """The time zone from the pen file, or else from the option, or else the system's."""
        return get_timezone(self.pen.timezone or self.options.get("timezone"))

    @property
    def decimal_comma(self) -> bool:
        """Whether CSV files are written with a decimal comma."""
        return bool(self.options.get("decimal_comma"))

    @property
    def painted_numbers(self) -> bool:
        """Whether painted numbers are read. The pen file takes precedence over the option."""
        pen_file_value = self.pen.painted_numbers
        return bool(self.options.get("painted_numbers")) if pen_file_value is None else pen_file_value

    def apply_option_defaults(self, pose: PoseConfig, px_per_m: float | None) -> PoseConfig:
        """Fill in the scale and pixel aspect from the options, where the pen file leaves them unset.

        Args:
            pose: The pen file's configuration for one camera pose.
            px_per_m: The value of the `px_per_m` option that applies to this pose, if any.

        Returns:
            An updated copy, or `pose` itself if it has a floor calibration.
        """
        if pose.floor:
            return pose
        camera = pose.camera
        camera_updates = {
            "px_per_m": camera.px_per_m or px_per_m,
            "pixel_aspect": camera.pixel_aspect or self.options.get("pixel_aspect"),
        }
        return pose.model_copy(update={"camera": camera.model_copy(update=camera_updates)})

    def _set_dated_mean_weight(self, weight_kg: float, day: date) -> None:
        weight = MeanWeight(weight_kg=weight_kg, day=day, is_dated=True)
        if weight not in self.mean_weights:
            self.mean_weights = [*(other for other in self.mean_weights if other.day != day), weight]
        if self.pending_options.get("mean_weight_kg") == weight_kg:
            del self.pending_options["mean_weight_kg"]

    def _map_paths(self, convert: Callable[[Path], Path]) -> "Settings":
        pen, inference_options = self.pen.map_paths(convert), self.inference_options.map_paths(convert)
        pen_path = self.pen_path and convert(self.pen_path)
        return self.model_copy(update={"pen": pen, "pen_path": pen_path, "inference_options": inference_options})

    def _with_output_directory(self, directory: Path) -> "Settings":
        name = str(directory).encode(errors="replace").decode()
        names = [*(other for other in self.output_directories if other != name), name]
        return self.model_copy(update={"output_directories": names})


def validate_options(raw_options: Mapping[str, Any]) -> Options:
    """Validate keyword options.

    Args:
        raw_options: Values by option name.

    Returns:
        The options that are not None, converted to their types.

    Raises:
        TypeError: If a name is not a key of `Options`.
        InputError: If a value is invalid, or `weighed_on` comes without `mean_weight_kg`.
    """
    for name in raw_options.keys() - Options.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {name!r}")
    try:
        options = _OPTIONS_ADAPTER.validate_python(
            {name: value for name, value in raw_options.items() if value is not None}
        )
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from error
    get_timezone(options.get("timezone"))  # raises for an unknown name
    if (day := options.get("weighed_on")) is not None:
        if "mean_weight_kg" not in options:
            raise InputError("--weighed-on is the date of a mean weight. Give --mean-weight too.")
        try:
            options["weighed_on"] = date.fromisoformat(str(day))
        except ValueError as error:
            raise InputError(f"Cannot read --weighed-on {day!r}. Write it as 2027-01-02.") from error
    return options


def get_calibration_time_s(pose: PoseConfig, zone: ZoneInfo) -> float | None:
    """Convert a pose's `camera.calibrated_at` to Unix time.

    Args:
        pose: The configuration for one camera pose.
        zone: The time zone to assume if `calibrated_at` has no offset.

    Returns:
        Seconds since the epoch, or None if `calibrated_at` is unset.
    """
    return to_unix_seconds(pose.camera.calibrated_at, zone) if pose.camera.calibrated_at else None


def _resolve_path(path: Path) -> Path:
    """Apply `resolve_directory`, and reject a path that is not valid Unicode, since the settings are saved as JSON."""
    path = resolve_directory(path)
    sanitized = str(path).encode(errors="replace").decode()
    if sanitized != str(path):
        raise InputError(
            f"The path {sanitized!r} is not UTF-8, so it cannot be saved. Rename the part that has a ? in it."
        )
    return path


def _find_superseded_poses(old_pen: Pen, new_pen: Pen, zone: ZoneInfo) -> list[PoseConfig]:
    """Return `[old_pen.position]` if a later, different calibration replaced it. A new time alone does not count."""
    old_pose, new_pose = old_pen.position, new_pen.position
    old_time_s, new_time_s = get_calibration_time_s(old_pose, zone), get_calibration_time_s(new_pose, zone)
    is_later = new_time_s is not None and (old_time_s is None or old_time_s < new_time_s)
    is_different = (old_pose.floor, old_pose.camera.px_per_m) != (new_pose.floor, new_pose.camera.px_per_m)
    return [old_pose] if old_pose.has_metres and is_later and is_different and old_pose not in new_pen.positions else []
