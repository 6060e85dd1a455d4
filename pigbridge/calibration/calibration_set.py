"""Assignment of calibrations to camera poses."""

import logging
from dataclasses import dataclass
from functools import cached_property

from pigbridge.calibration.camera_poses import CameraPoseInterval, CameraPoses
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.pen.config import CameraSection, PoseConfig
from pigbridge.pen.settings import Settings, get_calibration_time_s
from pigbridge.video.frame import Size

logger = logging.getLogger(__name__)
_CLOCK_TOLERANCE_S = 1.0


@dataclass(frozen=True)
class Calibration:
    """The calibration that applies to one camera pose.

    Attributes:
        config: This pose's calibration. If the pose has none, it contains only the lens parameters.
        nearest_config: Equal to `config` if the pose is calibrated, otherwise the calibration of the nearest
            calibrated pose. Its outline still separates this pen from its neighbours after the camera has moved.
        size: The frame size, in pixels, that coordinates refer to.
    """

    config: PoseConfig
    nearest_config: PoseConfig
    size: Size

    @cached_property
    def ground_plane(self) -> GroundPlaneTransform:
        """The transform for measurements."""
        return GroundPlaneTransform(self.config, self.size)

    @cached_property
    def boundary_plane(self) -> GroundPlaneTransform:
        """The transform for deciding whether a pig is inside the pen."""
        return (
            self.ground_plane
            if self.nearest_config == self.config
            else GroundPlaneTransform(self.nearest_config, self.size)
        )

    @cached_property
    def cache_key(self) -> str:
        """A string that changes with every calibration value that affects a metric."""
        excluded_fields = {"camera": {"calibrated_at", "walls_px"}}
        return " ".join(
            config.model_dump_json(exclude=excluded_fields) for config in (self.config, self.nearest_config)
        )


class CalibrationSet:
    """The `Calibration` of each camera pose, indexed by pose.

    A calibration belongs to the pose that the camera had at its `calibrated_at`. If a pose has several, the pen file's
    main calibration takes priority, and then the latest.

    Args:
        settings: Provides the current and superseded calibrations, and the `px_per_m` options.
        pose_intervals: The camera's pose over time, in chronological order.
        size: The frame size, in pixels, that coordinates refer to.
        poses: The known poses, which provide `first_snapshots`.
    """

    def __init__(
        self, settings: Settings, pose_intervals: list[CameraPoseInterval], size: Size, poses: CameraPoses
    ) -> None:
        self.first_snapshots = poses.get_first_snapshots()
        self._settings, self._pose_intervals, self.size = settings, pose_intervals, size
        self._cache: dict[int, Calibration] = {}
        self._config_by_pose: dict[int, PoseConfig] = {}
        configs = [
            config
            for config in settings.previous_poses + settings.pen.all_positions
            if config.has_metres or config.has_marks
        ]
        main_config = settings.pen.position
        timed_configs = sorted(
            ((get_calibration_time_s(config, settings.zone), config) for config in configs),
            key=lambda entry: (entry[1] == main_config, entry[0] or 0),
        )
        for time_s, config in timed_configs:
            if (pose_index := self._find_observed_pose(time_s)) is not None:
                self._config_by_pose[pose_index] = config
                logger.debug("The calibration made at Unix time %s applies to camera pose %d", time_s, pose_index)
        # A calibration made from video that is not in the store goes only to an adjacent pose that has no other.
        calibrated_poses = set(self._config_by_pose)
        for time_s, config in timed_configs:
            if time_s is not None and self._find_observed_pose(time_s) is None:
                for free_index in [
                    index for index in self._find_adjacent_poses(time_s) if index not in calibrated_poses
                ][:1]:
                    self._config_by_pose[free_index] = config
                    logger.debug(
                        "No video covers the calibration made at Unix time %s; applying it to adjacent camera pose %d",
                        time_s,
                        free_index,
                    )
        self._px_per_m_by_pose = {self.get_pose_index_at(scale.time_s): scale.px_per_m for scale in settings.scales}

    def get_pose_index_at(self, time_s: float | None) -> int:
        """Look up the camera's pose at a given time.

        Args:
            time_s: Unix time, or None for the first pose.

        Returns:
            The pose index. If no video covers `time_s`, that of the nearest interval.
        """
        pose_index = self._find_observed_pose(time_s)
        return self._find_adjacent_poses(time_s or 0)[0] if pose_index is None else pose_index

    def __getitem__(self, pose_index: int) -> Calibration:
        if pose_index not in self._cache:
            earlier_indices = [index for index in self._config_by_pose if index <= pose_index]
            nearest_config = self._config_by_pose.get(
                max(earlier_indices) if earlier_indices else min(self._config_by_pose, default=0),
                self._settings.pen.position,
            )
            lens_fields = nearest_config.camera.model_dump(include={"size_px", "distortion", "pixel_aspect"})
            pose_config = self._config_by_pose.get(pose_index, PoseConfig(camera=CameraSection(**lens_fields)))
            completed_configs = (
                self._settings.apply_option_defaults(config, self._px_per_m_by_pose.get(pose_index))
                for config in (pose_config, nearest_config)
            )
            self._cache[pose_index] = Calibration(next(completed_configs), next(completed_configs), self.size)
        return self._cache[pose_index]

    @property
    def has_metres(self) -> bool:
        """Whether at least one pose has a metric scale."""
        return bool(self._px_per_m_by_pose) or any(config.has_metres for config in self._config_by_pose.values())

    def _find_observed_pose(self, time_s: float | None) -> int | None:
        """Return the pose index at `time_s`, or None if the video does not determine it."""
        if time_s is None or not self._pose_intervals:
            return 0
        covering_intervals = (
            candidate
            for candidate in reversed(self._pose_intervals)
            if candidate.start_s - _CLOCK_TOLERANCE_S <= time_s < candidate.end_s
        )
        if interval := next(covering_intervals, None):
            return interval.pose_index
        adjacent = self._find_adjacent_poses(time_s)
        return adjacent[0] if len(adjacent) == 2 and adjacent[0] == adjacent[1] else None

    def _find_adjacent_poses(self, time_s: float) -> list[int]:
        """Return the pose indices just before and just after `time_s`, the nearer first."""
        before = [
            (time_s - interval.end_s, interval.pose_index)
            for interval in self._pose_intervals
            if interval.end_s <= time_s
        ][-1:]
        after = [
            (interval.start_s - time_s, interval.pose_index)
            for interval in self._pose_intervals
            if interval.end_s > time_s
        ][:1]
        return [pose_index for _, pose_index in sorted(before + after)]
