"""The stored metrics of one day, from which all reports are built.

They contain no kilograms, so a new scale weight does not invalidate them. The field names are the storage schema of
`Table.ARCHIVED_DAYS`: renaming one without a migration loses archived days.
"""

import datetime as dt
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from pigbridge.array_utils import Array
from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.calibration.length_perspective import LengthPerspective
from pigbridge.measure.size_perspective import SizePerspective

PixelPosition = tuple[float, float]
HOURS_PER_DAY = 24
QUARTER_S = 900
"""Duration of a quarter-hour. Every UTC offset is a multiple of it."""
MAX_QUARTERS_PER_DAY = 100
"""Quarter-hours in a 25-hour day, at the end of daylight saving time."""
MIN_IDENTITY_CONFIDENCE = 0.7
"""Below this identity confidence, a pig's metrics may mix several animals and are not compared across days."""


def format_zone_column(zone_name: str) -> str:
    """Return the name of the column for the time spent in a zone."""
    return f"zone_{zone_name}_s"


class SerializableModel(BaseModel):
    """Base model whose bytes, NaN and infinity survive a JSON round trip."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class TimedPosition(SerializableModel):
    """An image position at a point in time."""

    time_s: float
    """Unix time by the camera's clock."""
    position_px: PixelPosition
    """Image coordinates of the body centre."""


class SnapshotPosition(TimedPosition):
    """A pig's position in the snapshot that `DayMetrics.snapshots` holds under `time_s`."""

    length_px: float
    """Body length."""


class AnomalyInterval(SerializableModel):
    """Some hours in which a pig behaved differently from its pen mates. Detection needs no persistent identity."""

    rule: str
    pig_id: int
    duration_s: float
    activity_ratio: float = 0.0
    """Ratio of the pig's activity to that of its pen mates."""
    is_resolved: bool
    """Whether the anomaly was resolved before the day's video ended."""
    position: SnapshotPosition | TimedPosition
    """Position of the pig during the interval."""
    previous_pig_ids: list[int] = []
    """Pig IDs that the animal had earlier in the interval, if there were ID switches."""


class StationaryRegion(SerializableModel):
    """A box in which one body has lain without moving."""

    box: tuple[float, float, float, float]
    """Left, top, right and bottom at the first detection, in pixels."""
    length_px: float
    """Body length."""
    pig_id: int
    """Pig ID at the latest detection."""
    last_seen_s: float
    """Unix time of the latest detection."""
    duration_s: float
    """Duration up to the latest detection."""
    unseen_s: float
    """Video duration since the latest detection."""
    missed_s: float
    """Accumulated time without a detection, which decays while the body is detected."""
    pig_ids: tuple[int, ...]
    """All pig IDs assigned to the body since its duration reached `MIN_MOTIONLESS_S`."""

    @property
    def position_px(self) -> PixelPosition:
        """The centre of the box."""
        left, top, right, bottom = self.box
        return (left + right) / 2, (top + bottom) / 2


class BodySize(SerializableModel):
    """The weighted mean of a pig's selected views, before perspective correction."""

    features: list[float]
    """Mean `Silhouette.features`: log volume, then shape terms."""
    regression_terms: list[float]
    """Mean regression terms, with which any `SizePerspective` can correct the log volume."""
    standard_error: float
    """Standard error of the log volume, given the perspective model."""
    view_count: int
    length_m: float
    """Body length. NaN if the day has no metric scale."""
    width_m: float
    """Trunk width. NaN if the day has no metric scale."""


class SizeSpread(SerializableModel):
    """The distribution of log volume across pen mates."""

    variance: float
    """Variance less the measurement noise, so it may be negative."""
    effective_sample_size: float
    """Effective sample size: the equivalent number of precisely measured pigs."""
    quantiles: list[float]
    """Evenly spaced quantiles about the mean, including the measurement noise."""


class PigDayMetrics(SerializableModel):
    """One pig's metrics for one day. A metric that could not be measured is NaN."""

    pig_id: int
    identity_confidence: float
    observed_s: float
    distance_px: float
    distance_m: float
    area_px: float
    area_m2: float
    active_s: float
    zones_s: dict[str, float]
    """Time in each zone by column name: `feeder_s`, `drinker_s` and those of `format_zone_column`, where known."""
    behaviour: dict[str, float] = {}
    """Behaviour metrics by column name: time in each posture, and feeder and drinker visit counts, where known."""
    size: BodySize | None
    """None if the pig had too few usable views."""
    hourly: dict[str, list[float]]
    """Times, distances and visit counts by column name, for each hour of the pen's local time."""
    last_seen: TimedPosition
    snapshot_position: SnapshotPosition | None = None
    """Position in the last snapshot that contains the pig."""
    thumbnail: bytes | None
    """JPEG crop of the pig."""


class UncertainAssociation(SerializableModel):
    """Two consecutive tracklets that were assigned to one pig but may belong to two."""

    pig_id: int
    probability: float
    """Probability that both tracklets are the same animal."""
    expected_error_s: float = 0.0
    """Expected misassigned duration, which ranks the associations for review."""
    earlier_position: TimedPosition | None = None
    """Time and position by which an identity correction refers to the earlier tracklet."""
    later_position: TimedPosition
    """The same for the later tracklet."""
    thumbnails: tuple[bytes | None, bytes | None]
    """JPEG crops of the earlier and the later tracklet."""


class SnapshotOverlay(SerializableModel):
    """The positions and contours of the pigs in a snapshot."""

    time_s: float = 0.0
    positions_px: dict[int, PixelPosition] = {}
    """Body centre by pig ID."""
    contours: dict[int, list[PixelPosition]] = {}
    """Mask contour by pig ID."""


class Runt(SerializableModel):
    """A pig far smaller than its pen mates. It is detected per tracklet, so it needs no persistent identity."""

    pig_id: int
    log_ratio: float
    """Log of its volume over the pen's median volume."""
    position: SnapshotPosition | TimedPosition
    """Position at which it was last measured, or in a snapshot."""


class Presence(SerializableModel):
    """A pig that was in the pen at the end of the day, whether or not it was observed."""

    pig_id: int
    unseen_s: float
    """Video duration since its last detection."""
    last_seen: TimedPosition


class DayEndState(SerializableModel):
    """The state that the measurement of one day passes to the next."""

    size_perspectives: dict[int, SizePerspective] = {}
    """Size perspective model by camera pose index."""
    length_perspectives: dict[int, LengthPerspective] = {}
    """Length perspective model by camera pose index."""
    stationary_periods: dict[int, tuple[float, PixelPosition]] = {}
    """Duration in seconds and position of the ongoing stationary period, by pig ID."""
    stationary_regions: list[StationaryRegion] = []
    active_period_starts_s: list[float] = []
    """Unix start times of the quarter-hours in which the pen was active."""


class DayMetrics(SerializableModel):
    """The metrics of one calendar day, or of all undated video."""

    version: str
    """The pigbridge version that computed them."""
    date: dt.date | None
    """None for undated video."""
    duration_s: float
    """Duration of the calendar day, or of the video if it is undated."""
    first_video_offset: tuple[str, float]
    """Video ID of the day's first clip, and the offset in seconds at which the day begins in it."""
    video_s: float
    """Duration of valid video."""
    blank_s: float
    """Duration of dark or frozen video."""
    hourly_video_s: list[float]
    pigs: list[PigDayMetrics]
    head_count: int
    max_visible_count: int
    """Maximum number of pigs visible at once, ignoring very brief peaks."""
    unassigned_s: float
    """Total duration of long tracklets for which no identity was available."""
    confidence: float = 1.0
    """Median confidence of the bundled detector. Detections from other sources count as 1."""
    is_too_oblique: bool
    """Whether the camera angle is too oblique for weighing."""
    is_frame_rate_too_low: bool
    """Whether the frame rate is too low for distances."""
    pose_intervals: list[CameraPoseInterval]
    pose_index: int
    """Index of the camera pose in which the sizes were measured."""
    model_label: str
    """Label of the model with which the sizes were measured."""
    unit: Literal["m", "px"]
    """Unit in which the sizes were measured."""
    prior_slope: float
    """Prior slope of log weight against log volume, derived without scale weights."""
    uncertain_associations: list[UncertainAssociation]
    """Uncertain associations, in descending order of `expected_error_s`."""
    runts: list[Runt]
    size_spread: SizeSpread | None
    weighing_minutes: int
    """Number of video minutes that contain a selected view."""
    heatmap: list[list[float]]
    """Occupancy heatmap in pig-seconds, indexed by row and column."""
    preview_jpeg: bytes | None
    """JPEG of the preview snapshot, which shows the most pigs."""
    preview_overlay: SnapshotOverlay = SnapshotOverlay()
    latest_overlay: SnapshotOverlay | None = None
    end_state: DayEndState
    snapshots: dict[float, bytes] = {}
    """JPEG snapshots by Unix time: the latest, and each that a `SnapshotPosition` refers to."""
    anomaly_intervals: list[AnomalyInterval] = []
    evaluated_rules: list[str] = []
    """Names of the anomaly rules for which the day had enough data."""
    pen_hourly: dict[str, list[float]] = {}
    """Hourly `huddling_s`, its denominator `huddling_known_s`, and the keys of `compute_hourly_image_quality`."""
    video_end_offset_s: float = 0.0
    """Time from midnight to the end of the day's video."""

    # The fields below are filled from the identity repository and the farm's records on each run, and are not cached.
    batch_number: int = 1
    """One-based batch number, counting only batches that have had pigs."""
    batch_id: int = 0
    expected_head_count: int | None = None
    """Head count according to the farm's records."""
    head_count_change: int = 0
    """Arrivals less departures since the batch began."""
    present_pigs: list[Presence] = []
    is_partial_view: bool = False
    """Whether the camera covers only part of the pen, so that pigs leave its field of view."""
    is_batch_uncertain: bool = False
    """Whether the pigs may be a new batch, in which case their change in size is not treated as growth."""
    station_feeding_s: dict[int, float] = {}
    """Feeding time by pig ID, from the feeder stations' logs."""

    @property
    def remaining_pigs(self) -> list[PigDayMetrics]:
        """The day's pigs, excluding those that had left by its end and therefore have no size."""
        present_ids = {pig.pig_id for pig in self.present_pigs}
        return [pig for pig in self.pigs if pig.size or pig.pig_id in present_ids or not present_ids]

    @cached_property
    def _hourly_cache(self) -> dict[str, Array]:
        return {}

    def get_pen_hourly(self, name: str) -> Array:
        """Return an hourly metric of the pen.

        Args:
            name: Key of `pen_hourly`.

        Returns:
            One value per local hour, shape (24,). Zeros if the day lacks the metric.
        """
        return np.array(self.pen_hourly.get(name, [0.0] * HOURS_PER_DAY))

    def get_pig_hourly(self, column: str) -> Array:
        """Return an hourly metric of all pigs.

        Args:
            column: Key of `PigDayMetrics.hourly`.

        Returns:
            Shape (pigs, 24), in the order of `pigs`, with NaN for a pig that lacks the metric. The array is cached
            and must not be modified.
        """
        if column not in self._hourly_cache:
            missing_row = [np.nan] * HOURS_PER_DAY
            self._hourly_cache[column] = np.reshape(
                [pig.hourly.get(column, missing_row) for pig in self.pigs], (-1, HOURS_PER_DAY)
            )
        return self._hourly_cache[column]
