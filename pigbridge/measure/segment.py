"""A homogeneous interval of observations: one camera pose, and masks from one model."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.measure.day_metrics import HOURS_PER_DAY, MAX_QUARTERS_PER_DAY, QUARTER_S
from pigbridge.measure.posture import classify_postures
from pigbridge.measure.view_selection import select_views
from pigbridge.store.observations import Observations, compute_max_step_s

_MAX_SAFE_FRAME_INTERVAL_S = 0.35
"""With a longer interval between analysed frames, distances are reported only if the pigs move slowly."""
_JUMP_THRESHOLD_LENGTHS = 0.52
"""A larger displacement between frames, in body lengths, is a jump. Raising it reports more wrong distances."""
_MAX_JUMP_FRACTION = 0.02
"""Maximum fraction of the total displacement that may be jumps. Raising it reports more wrong distances."""


@dataclass(frozen=True)
class Segment:
    """Observations that share a camera pose and a model, with lazily computed measurements.

    Args:
        observations: At least one frame, all within one day.
        ground: Image-to-floor mapping of the camera pose.
        camera_pose_index: Index of the camera pose.
        model_label: Label of the model that produced the masks.
        timezone: The pen's time zone, which defines the hours of the day.
    """

    observations: Observations
    ground: GroundPlaneTransform
    camera_pose_index: int
    model_label: str
    timezone: ZoneInfo

    @cached_property
    def _view_selection(self) -> tuple[Array, bool]:
        return select_views(self.observations, self.ground)

    @property
    def views(self) -> Array:
        """The views that are usable for weighing, as `VIEW_DTYPE`, not yet assigned to pigs."""
        return self._view_selection[0]

    @property
    def is_too_oblique(self) -> bool:
        """Whether the camera angle is too oblique for weighing."""
        return self._view_selection[1]

    @property
    def has_metres(self) -> bool:
        """Whether the floor is calibrated, or a scale is known and the camera is not too oblique."""
        return self.ground.floor is not None or not (np.isnan(self.ground.metres_per_unit) or self.is_too_oblique)

    @cached_property
    def postures(self) -> Array:
        """The posture code of each detection."""
        return classify_postures(self.observations)

    @cached_property
    def quarters(self) -> tuple[Array, Array, Array]:
        """The segment's Q quarter-hours: Q + 1 frame edges, Q indices since the Unix epoch, and Q local hours."""
        epoch_quarters = (self.observations.wall_times_s // QUARTER_S).astype(int)
        start_frames = np.append(0, np.flatnonzero(np.diff(epoch_quarters)) + 1)
        hours = [
            datetime.fromtimestamp(quarter * QUARTER_S, self.timezone).hour
            for quarter in epoch_quarters[start_frames].tolist()
        ]
        return np.append(start_frames, len(epoch_quarters)), epoch_quarters[start_frames], np.array(hours)

    def sum_by_hour(self, values: Array) -> Array:
        """Sum one value for each of `quarters` into the 24 local hours."""
        return np.bincount(self.quarters[2], values, HOURS_PER_DAY)

    def sum_by_quarter(self, values: Array, day_start_s: float) -> Array:
        """Sum one value for each of `quarters` into the quarter-hours of the day that begins at `day_start_s`."""
        return np.bincount(
            (self.quarters[1] - int(day_start_s // QUARTER_S)).clip(0, MAX_QUARTERS_PER_DAY - 1),
            values,
            MAX_QUARTERS_PER_DAY,
        )

    @cached_property
    def is_frame_rate_too_low(self) -> bool:
        """Whether the frame rate is too low for the pigs' speed.

        Tracklets then cut corners and switch pigs, so distances would be far off.
        """
        observations = self.observations
        detections = self.observations.detections
        if np.median(observations.frame_durations_s) <= _MAX_SAFE_FRAME_INTERVAL_S:
            return False
        displacements = np.linalg.norm(np.diff(detections["centre"], axis=0), axis=1) / observations.body_lengths_px[1:]
        is_same_tracklet = np.diff(detections["tracklet_id"]) == 0
        displacements = displacements[
            is_same_tracklet & (np.diff(detections["frame"]) == detections["frame_count"][:-1])
        ]
        return bool(
            displacements[displacements > _JUMP_THRESHOLD_LENGTHS].sum() > _MAX_JUMP_FRACTION * displacements.sum()
        )

    @cached_property
    def max_gap_s(self) -> float:
        """The longest interval between frames that is not missing video."""
        return compute_max_step_s(float(np.median(self.observations.frame_durations_s)))
