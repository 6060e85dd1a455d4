"""A calibration in progress: an image of the pen, and the pen file that is being calibrated from it."""

import hashlib
import logging
import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from pydantic import ValidationError

from pigbridge.array_utils import Points
from pigbridge.calibration.calibration_set import CalibrationSet
from pigbridge.calibration.camera_poses import CameraPoses
from pigbridge.calibration.fit import Survey, compute_grid_lines, fit_pen_config
from pigbridge.calibration.floor_geometry import CORNERS_FIELD
from pigbridge.calibration.validation import CalibrationAssessment, assess_calibration
from pigbridge.errors import FieldError, InputError
from pigbridge.file_io import write_atomic
from pigbridge.pen.config import Pen, PoseConfig, format_validation_error
from pigbridge.pen.config_editor import KeyChange, apply_key_changes, diff_pens, load_unresolved_pen
from pigbridge.pen.settings import Settings, get_calibration_time_s
from pigbridge.reports.overview import Overview
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video, probe_video, to_store_name
from pigbridge.video.frame import Frame, Size, decode_jpeg, encode_jpeg
from pigbridge.video.start_time import get_timezone, resolve_start_time
from pigbridge.vision.model import compute_probe_scale, resolve_model

logger = logging.getLogger(__name__)

_ASPECT_RATIO_TOLERANCE = 0.01
_MIN_DETECTION_CONFIDENCE = 0.5
_JPEG_QUALITY = 92


class CalibrationProposal(NamedTuple):
    """The result that saving a survey would have."""

    pen: Pen
    """The pen configuration after saving."""
    changes: list[KeyChange]
    """The differences between the current pen file and `pen`."""
    plausibility: CalibrationAssessment | None
    """The camera geometry and pig size that the calibration implies, if it can be assessed."""
    warnings: list[FieldError]
    """Reasons to ask for confirmation. There are none unless the floor or the camera has changed."""


@dataclass
class CalibrationDraft:
    """An image to calibrate on, and the pen file to update.

    Every method rereads the pen file, since another user or process may change it.
    """

    path: Path
    """The pen file. It need not exist."""
    jpeg: bytes
    image_size: Size
    recorded_at: datetime | None
    """When the image was recorded, if that is known."""
    contours_px: list[Points]
    """Contours of the pigs in the image, for checking that the calibration gives them a plausible size."""
    camera_moved: bool | None = None
    """Whether the camera has moved since the pen file's calibration. None if that is not known."""
    extra_keys: dict[str, Any] = field(default_factory=dict)
    """Other top-level keys to write to the pen file, such as `name`."""
    survey_overrides: dict[str, Any] = field(default_factory=dict)
    """`Survey` fields that were given as command-line options."""

    @classmethod
    def from_video(
        cls, video_path: Path, pen_path: Path, extra_keys: dict[str, Any], survey_overrides: dict[str, Any]
    ) -> "CalibrationDraft":
        """Create a draft from the first frame of a video, and detect the pigs in it.

        Args:
            video_path: The video file.
            pen_path: The pen file to create or update.
            extra_keys: Other top-level keys to write to the pen file.
            survey_overrides: `Survey` fields that replace those from the pen file.

        Returns:
            A draft for which it is not known whether the camera has moved.

        Raises:
            InputError: If the video is unreadable, or the pen file or `extra_keys` is invalid.
        """
        video_file = probe_video(video_path)
        pen = Pen.from_dict(load_unresolved_pen(pen_path).model_dump() | extra_keys, "The pen")
        start_time = resolve_start_time(
            None, to_store_name(video_path), video_file.creation_time, get_timezone(pen.timezone)
        )
        recorded_at = datetime.fromtimestamp(round(start_time.unix_s), UTC) if start_time else None
        with open_video(video_path) as container:
            image = next(Decoder(container).iter_frames()).get_image()
        contours_px = _detect_pig_contours(Frame.from_image(image))
        logger.debug("Calibrating on %s: recorded_at=%s, %d pigs", video_path.name, recorded_at, len(contours_px))
        jpeg = encode_jpeg(image, _JPEG_QUALITY)
        return cls(pen_path, jpeg, video_file.size, recorded_at, contours_px, None, extra_keys, survey_overrides)

    @classmethod
    def from_overview(cls, pen_path: Path, overview: Overview, settings: Settings) -> "CalibrationDraft":
        """Create a draft from the clearest snapshot, or from the latest if the camera has moved between the two."""
        calibrations = CalibrationSet(settings, sorted(overview.pose_intervals), overview.size, CameraPoses())
        clearest, latest = overview.snapshots["clearest"], overview.snapshots["latest"]
        current_pose_index = calibrations.get_pose_index_at(latest.layout.time_s)
        snapshot = clearest if calibrations.get_pose_index_at(clearest.layout.time_s) == current_pose_index else latest
        recorded_at = datetime.fromtimestamp(math.ceil(snapshot.layout.time_s), UTC) if snapshot.is_dated else None
        calibration_time_s = get_calibration_time_s(load_unresolved_pen(pen_path), settings.zone)
        camera_moved = calibrations.get_pose_index_at(calibration_time_s) != current_pose_index
        contours_px = list(map(np.array, snapshot.layout.contours.values()))
        return cls(pen_path, snapshot.jpeg, overview.size, recorded_at, contours_px, camera_moved)

    @property
    def size(self) -> Size:
        """The image size to which the marks refer.

        It is the pen file's `camera.size_px` if that has the image's aspect ratio, because the coordinates in the
        events file refer to it too. Otherwise it is `image_size`.
        """
        configured_size = load_unresolved_pen(self.path).camera.size_px or self.image_size
        scale = np.divide(configured_size, self.image_size)
        return configured_size if abs(scale[0] / scale[1] - 1) < _ASPECT_RATIO_TOLERANCE else self.image_size

    @property
    def version(self) -> str:
        """A hash of the pen file's current pose configuration, for detecting concurrent edits."""
        return hashlib.sha256(load_unresolved_pen(self.path).position.model_dump_json().encode()).hexdigest()[:16]

    def build_survey(self) -> Survey:
        """Combine the pen file's marks with `survey_overrides`.

        Returns:
            The survey. Overriding the corners discards the pen file's distances and `whole_pen`.

        Raises:
            InputError: If the pen file or an override is invalid.
        """
        saved_pen = load_unresolved_pen(self.path)
        size = self.image_size if any(key.endswith("_px") for key in self.survey_overrides) else self.size
        saved_fields = Survey.from_config(saved_pen, size).model_dump()
        floor_reset = {"distances_m": [], "whole_pen": False} if "corners_px" in self.survey_overrides else {}
        merged_zones = {"zones_px": saved_fields["zones_px"] | self.survey_overrides.get("zones_px", {})}
        try:
            return Survey.model_validate(saved_fields | floor_reset | self.survey_overrides | merged_zones)
        except ValidationError as error:
            raise InputError(format_validation_error(error)) from error

    def build_proposal(self, survey: Survey) -> CalibrationProposal:
        """Fit a calibration to a survey, without writing it.

        Args:
            survey: The marked points and measured lengths.

        Returns:
            The resulting pen configuration, the key changes that produce it, and any warnings.

        Raises:
            InputError: If no valid calibration fits the survey.
        """
        saved_pen = load_unresolved_pen(self.path)
        saved_survey, pen = Survey.from_config(saved_pen, survey.size_px), fit_pen_config(survey, saved_pen)
        if survey != saved_survey or "corners_px" in self.survey_overrides:
            pen = self._set_calibration_time(pen, saved_pen, self._is_new_pose(survey, saved_survey))
        pen = Pen.from_dict(pen.model_dump() | self.extra_keys, "The pen")
        scale = np.divide(pen.camera.size_px or self.image_size, self.image_size)
        assessment = assess_calibration(pen, [contour * scale for contour in self.contours_px])
        measured_fields = {"corners_px", "distances_m", "height_m"}
        warnings = (
            assessment.warnings
            if assessment
            and survey.model_dump(include=measured_fields) != saved_survey.model_dump(include=measured_fields)
            else []
        )
        if (
            self.camera_moved
            and survey != saved_survey
            and survey.corners_px
            and survey.corners_px == saved_survey.corners_px
        ):
            warnings = [
                FieldError(CORNERS_FIELD, "the camera has moved, but the corners are where they were."),
                *warnings,
            ]
        return CalibrationProposal(pen, diff_pens(saved_pen, pen), assessment, warnings)

    def write_changes(self, changes: list[KeyChange]) -> None:
        """Apply a proposal's changes to the pen file.

        Args:
            changes: The `changes` of a `CalibrationProposal`.

        Raises:
            InputError: If one of the keys has changed in the file since the proposal was built.
        """
        apply_key_changes(self.path, changes)

    def save_grid_image(self, pen: Pen, path: Path) -> None:
        """Write the image with a one-metre floor grid drawn on it.

        Args:
            pen: The configuration whose calibration defines the grid.
            path: The JPEG file to write.
        """
        scale = np.divide(self.image_size, pen.camera.size_px or self.image_size)
        lines = [(line * scale).astype(np.int32) for line in compute_grid_lines(pen)]
        image = cv2.polylines(decode_jpeg(self.jpeg), lines, False, (255, 255, 255), 1, cv2.LINE_AA)
        write_atomic(path, encode_jpeg(image, _JPEG_QUALITY))

    def _is_new_pose(self, survey: Survey, saved_survey: Survey) -> bool:
        """Decide whether the survey is of a different camera pose than the saved calibration.

        Returns:
            `camera_moved` if it is known. Otherwise, whether the corners are new or, in a survey without corners,
            whether every zone and the outline are new.
        """
        if self.camera_moved is not None:
            return self.camera_moved
        if survey.corners_px:
            return "corners_px" in self.survey_overrides or survey.corners_px != saved_survey.corners_px
        old_shapes, new_shapes = (
            [*source.zones_px.values(), *filter(None, [source.outline_px])] for source in (saved_survey, survey)
        )
        return bool(old_shapes and new_shapes) and not any(shape in new_shapes for shape in old_shapes)

    def _set_calibration_time(self, pen: Pen, saved_pen: Pen, is_new_pose: bool) -> Pen:
        """Date a first or new pose at `recorded_at`, and move the replaced pose to `positions` for earlier days."""
        was_calibrated = saved_pen.has_marks or saved_pen.has_metres
        if self.recorded_at is None or (was_calibrated and not is_new_pose):
            return pen
        zone, recorded_s = get_timezone(self.extra_keys.get("timezone", pen.timezone)), self.recorded_at.timestamp()
        saved_poses: list[PoseConfig] = (
            [*saved_pen.positions, saved_pen.position] if was_calibrated else saved_pen.positions
        )
        is_same_time = get_calibration_time_s(saved_pen, zone) == recorded_s
        camera = pen.camera if is_same_time else pen.camera.model_copy(update={"calibrated_at": self.recorded_at})
        other_poses = [pose for pose in saved_poses if get_calibration_time_s(pose, zone) != recorded_s]
        return pen.model_copy(update={"camera": camera, "positions": other_poses})


def _detect_pig_contours(frame: Frame) -> list[Points]:
    model = resolve_model(None, "cpu")
    encoded_frame = model.encode_frame(frame, model.estimate_working_scale(frame) or compute_probe_scale(frame))
    masks = encoded_frame.predict_masks(encoded_frame.detect_pigs(_MIN_DETECTION_CONFIDENCE).xyxy)
    return [contour for index in range(len(masks)) if (contour := masks.extract_contour(index)) is not None]
