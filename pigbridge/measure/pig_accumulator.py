"""Accumulation of one pig's daily metrics, segment by segment."""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.day_metrics import (
    HOURS_PER_DAY,
    BodySize,
    PigDayMetrics,
    PixelPosition,
    SnapshotPosition,
    TimedPosition,
    format_zone_column,
)
from pigbridge.measure.posture import LYING, STANDING
from pigbridge.measure.trajectory import (
    HEAD_ZONE_KINDS,
    PigTrajectory,
    compute_weighted_median,
    interpolate_cumulative_sum,
)

MIN_MOTIONLESS_S = 3 * 3600.0
"""A stationary period of at least this duration is a candidate for the motionless alert."""
_MIN_DISPLACEMENT_LENGTHS = 0.3
"""A displacement of more body lengths than this between detections is movement, even if no step was detected."""
_MIN_CALIBRATED_FRACTION = 0.75
"""If this fraction of the distance is known in metres, the remainder is converted at the same scale.

Lowering it extends a calibration to more video from after the camera was moved.
"""
_MIN_ZONE_COVERAGE = 0.9
"""Fraction of the observed time for which a zone must be defined. With less, time in the zone is far underestimated."""
_MIN_POSTURE_COVERAGE = 0.8
"""Fraction of the observed time for which the posture must be known."""
_MAX_VISIT_GAP_S = 60.0
"""A pig that returns to a zone within this time continues the same visit."""
_MIN_VISIT_S = {"feeder": 10.0, "drinker": 3.0}
"""A pig that is in the zone for less time is only passing through."""
_POSTURE_COLUMNS = {"lying_s": LYING, "standing_s": STANDING}
_BASE_COLUMNS = ("observed_s", "distance_px", "active_s")
_HOURLY_ZEROS = np.zeros(HOURS_PER_DAY)
Amount = TypeVar("Amount", float, Array)


class StationaryPeriod(NamedTuple):
    """A period in which one pig ID did not move."""

    duration_s: float
    last_position: TimedPosition


class Visit(NamedTuple):
    """The end time and duration of a pig's latest visit to a feeder or a drinker."""

    until_s: float = -np.inf
    duration_s: float = 0.0


@dataclass(frozen=True)
class PigAccumulator:
    """Immutable running totals of one pig within one day."""

    hourly: dict[str, Array]
    """Totals by column, per local hour. `scaled_px` is the part of `distance_px` that `distance_m` covers."""
    quarterly: dict[str, Array]
    """`observed_s`, `distance_lengths` (in body lengths) and `feeder_s`, per quarter-hour."""
    sums: dict[str, float]
    """Time integrals for the daily means.

    `confidence_s`, `area_px_s` and `scaled_m2_s` integrate identity confidence and area. `scaled_s` is the time that
    had a metric scale, and each zone column holds the time for which that zone was defined.
    """
    stationary_period: StationaryPeriod
    """The period that was ongoing at the last detection."""
    ended_stationary_periods: tuple[StationaryPeriod, ...]
    """Earlier periods of at least `MIN_MOTIONLESS_S`."""
    last_visits: dict[str, Visit]
    """The latest visit by zone kind."""
    thumbnail: bytes | None

    def merge_with(self, later: "PigAccumulator") -> "PigAccumulator":
        """Return the sum of these totals and those of the following segment."""
        return replace(
            later,
            hourly=sum_by_key(self.hourly, later.hourly),
            quarterly=sum_by_key(self.quarterly, later.quarterly),
            sums=sum_by_key(self.sums, later.sums),
            ended_stationary_periods=self.ended_stationary_periods + later.ended_stationary_periods,
            last_visits=self.last_visits | later.last_visits,
            thumbnail=self.thumbnail or later.thumbnail,
        )

    def to_metrics(
        self, pig_id: int, size: BodySize | None, snapshot_position: SnapshotPosition | None
    ) -> PigDayMetrics:
        """Convert the totals to daily metrics. Areas are the time-weighted mean of the segments' medians."""
        sums = self.sums
        hourly = {name: self.hourly[name] for name in _BASE_COLUMNS}
        observed_s = float(hourly["observed_s"].sum())
        distance_px = hourly["distance_px"].sum()
        area_m2 = np.nan
        scaled_px = self.hourly.get("scaled_px", _HOURLY_ZEROS)
        if "scaled_s" in sums and not scaled_px.sum() < _MIN_CALIBRATED_FRACTION * distance_px:
            metres_per_px = self.hourly["distance_m"].sum() / (scaled_px.sum() or 1)
            hourly["distance_m"] = self.hourly["distance_m"] + (hourly["distance_px"] - scaled_px) * metres_per_px
            area_m2 = sums["scaled_m2_s"] / sums["scaled_s"]
        zone_columns = [name for name in self.hourly if sums.get(name, 0) >= _MIN_ZONE_COVERAGE * observed_s]
        behavior_columns = [f"{kind}_visits" for kind in HEAD_ZONE_KINDS if f"{kind}_s" in zone_columns]
        if sum(self.hourly[name].sum() for name in _POSTURE_COLUMNS) >= _MIN_POSTURE_COVERAGE * observed_s:
            behavior_columns += _POSTURE_COLUMNS
        hourly |= {name: self.hourly[name] for name in zone_columns + behavior_columns}
        totals = {name: float(values.sum()) for name, values in hourly.items()}
        return PigDayMetrics(
            pig_id=pig_id,
            identity_confidence=sums["confidence_s"] / observed_s,
            observed_s=observed_s,
            distance_px=totals["distance_px"],
            distance_m=totals.get("distance_m", np.nan),
            area_px=sums["area_px_s"] / observed_s,
            area_m2=area_m2,
            active_s=np.minimum(totals["active_s"], observed_s),
            zones_s={name: totals[name] for name in zone_columns},
            behaviour={name: totals[name] for name in behavior_columns},
            size=size,
            hourly={name: values.round(2).tolist() for name, values in hourly.items()},
            last_seen=self.stationary_period.last_position,
            snapshot_position=snapshot_position,
            thumbnail=self.thumbnail,
        )


def sum_by_key(first: dict[str, Amount], second: dict[str, Amount]) -> dict[str, Amount]:
    """Merge two dictionaries, adding the values of the keys that they share."""
    return first | {key: first[key] + value if key in first else value for key, value in second.items()}


def accumulate_trajectory(
    trajectory: PigTrajectory,
    identity_confidence: float,
    thumbnail: bytes | None,
    day_start_s: float,
    previous_period: tuple[float, PixelPosition] | None,
    previous_visits: dict[str, Visit],
) -> PigAccumulator:
    """Compute a pig's totals for one segment.

    Args:
        trajectory: The pig's trajectory in the segment.
        identity_confidence: Time-weighted mean confidence of its tracklets.
        thumbnail: JPEG crop of the pig.
        day_start_s: Unix time at which the day begins.
        previous_period: Duration in seconds and position of the stationary period ongoing at the segment's start.
        previous_visits: The latest visit by zone kind before the segment.

    Returns:
        The totals of this segment alone. Stationary periods and visits continue from the previous ones.
    """
    segment = trajectory.segment
    durations_s = trajectory.durations_s
    observed_s = float(trajectory.durations_s.sum())
    observations = segment.observations
    quarter_edges = segment.quarters[0]
    bounds_s = [observations.cumulative_video_s[frames] for frames in trajectory.frame_ranges]

    def sum_time_by_quarter(mask: Array | bool) -> Array:
        return np.diff(
            interpolate_cumulative_sum(
                bounds_s[0], bounds_s[1], durations_s * mask, observations.cumulative_video_s[quarter_edges]
            )
        )

    walking = trajectory.compute_cumulative_walking(np.append(observations.times_s[quarter_edges[:-1]], np.inf))
    by_quarter = {"observed_s": sum_time_by_quarter(True)}
    by_quarter |= {name: np.diff(walking[name]) for name in ("distance_px", "active_s")}
    by_quarter |= {
        name: sum_time_by_quarter(trajectory.postures == posture) for name, posture in _POSTURE_COLUMNS.items()
    }
    sums = {
        "confidence_s": identity_confidence * observed_s,
        "area_px_s": compute_weighted_median(trajectory.detections["area_px"], durations_s) * observed_s,
    }
    if trajectory.has_metres:
        by_quarter |= {"distance_m": np.diff(walking["distance_m"]), "scaled_px": by_quarter["distance_px"]}
        sums |= {"scaled_s": observed_s, "scaled_m2_s": trajectory.area_m2 * observed_s}

    zone_masks = {format_zone_column(name): mask for name, mask in trajectory.zone_masks.items()}
    last_visits = {}
    for kind in HEAD_ZONE_KINDS:
        if kind_masks := [mask for name, mask in trajectory.zone_masks.items() if name.lower().startswith(kind)]:
            zone_masks[f"{kind}_s"] = np.any(kind_masks, axis=0)
            visit_frames, last_visits[kind] = _detect_visits(
                trajectory, zone_masks[f"{kind}_s"], kind, previous_visits.get(kind, Visit())
            )
            by_quarter[f"{kind}_visits"] = np.diff(np.searchsorted(visit_frames, quarter_edges))
    by_quarter |= {column: sum_time_by_quarter(mask) for column, mask in zone_masks.items()}
    sums |= dict.fromkeys(zone_masks, observed_s)

    anomaly_inputs: dict[str, Array] = {
        name: by_quarter[name] for name in ("observed_s", "feeder_s") if name in by_quarter
    }
    anomaly_inputs["distance_lengths"] = (
        _sum_displacements_px(trajectory, quarter_edges) if segment.is_frame_rate_too_low else by_quarter["distance_px"]
    ) / trajectory.length_px
    return PigAccumulator(
        {name: segment.sum_by_hour(values) for name, values in by_quarter.items()},
        {name: segment.sum_by_quarter(values, day_start_s) for name, values in anomaly_inputs.items()},
        sums,
        *_find_stationary_periods(trajectory, previous_period),
        last_visits,
        thumbnail,
    )


def _sum_displacements_px(trajectory: PigTrajectory, frame_edges: Array) -> Array:
    """Sum the large displacements between `frame_edges`: an activity proxy for low frame rates, not a distance."""
    displacements_px = np.hypot(*np.diff(trajectory.centres, axis=0, prepend=trajectory.centres[:1]).T)
    return np.histogram(
        trajectory.frame_ranges[0],
        frame_edges,
        weights=displacements_px * (displacements_px > _MIN_DISPLACEMENT_LENGTHS * trajectory.length_px),
    )[0]


def _detect_visits(
    trajectory: PigTrajectory, is_in_zone: Array, kind: str, previous_visit: Visit
) -> tuple[Array, Visit]:
    """Detect visits to a feeder or a drinker. Time spent lying in the zone does not count.

    Returns:
        The frame indices at which visits reached their minimum duration, and the latest visit, however short.
    """
    indices = np.flatnonzero(is_in_zone & (trajectory.postures != LYING))
    times_s = trajectory.segment.observations.times_s
    start_frames = trajectory.frame_ranges[0][indices]
    durations_s = np.append(previous_visit.duration_s, trajectory.durations_s[indices])
    end_times_s = np.append(previous_visit.until_s, times_s[start_frames] + durations_s[1:])
    is_visit_start = np.append(True, times_s[start_frames] - end_times_s[:-1] > _MAX_VISIT_GAP_S)
    cumulative_s = durations_s.cumsum()
    elapsed_s = cumulative_s - np.maximum.accumulate((cumulative_s - durations_s) * is_visit_start)
    reaches_minimum = (elapsed_s >= _MIN_VISIT_S[kind]) & (elapsed_s - durations_s < _MIN_VISIT_S[kind])
    return start_frames[reaches_minimum[1:]], Visit(float(end_times_s[-1]), float(elapsed_s[-1]))


def _find_stationary_periods(
    trajectory: PigTrajectory, previous_period: tuple[float, PixelPosition] | None
) -> tuple[StationaryPeriod, tuple[StationaryPeriod, ...]]:
    """Return the ongoing stationary period, and the earlier ones of at least `MIN_MOTIONLESS_S`."""
    observations = trajectory.segment.observations
    last_frames = trajectory.frame_ranges[1] - 1
    previous_duration_s, previous_position_px = previous_period or (0.0, trajectory.centres[0])
    has_moved = (
        np.hypot(*np.diff(trajectory.centres, axis=0, prepend=[previous_position_px]).T)
        > _MIN_DISPLACEMENT_LENGTHS * trajectory.length_px
    )
    step_end_indices = np.searchsorted(observations.times_s[last_frames], trajectory.steps["to_s"])
    step_start_indices = np.searchsorted(
        observations.times_s[trajectory.frame_ranges[0]],
        trajectory.steps["to_s"] - trajectory.steps["active_s"],
        "right",
    )
    start_counts, end_counts = (
        np.bincount(indices, minlength=len(has_moved) + 1)
        for indices in (np.minimum(step_start_indices, step_end_indices), step_end_indices + 1)
    )
    # Every detection within a step is movement, however long and straight the step is.
    has_moved |= (start_counts - end_counts).cumsum()[:-1] > 0
    period_indices = has_moved.cumsum()
    period_durations_s = np.bincount(period_indices, trajectory.durations_s)
    period_durations_s[0] += previous_duration_s

    def build_period(period_index: int) -> StationaryPeriod:
        last_index = int(np.searchsorted(period_indices, period_index, "right")) - 1
        time_s = observations.wall_times_s[last_frames[max(last_index, 0)]]
        position_px = trajectory.centres[last_index].tolist() if last_index >= 0 else previous_position_px
        return StationaryPeriod(
            float(period_durations_s[period_index]), TimedPosition(time_s=time_s, position_px=position_px)
        )

    ended_indices = np.flatnonzero(period_durations_s[:-1] >= MIN_MOTIONLESS_S).tolist()
    return build_period(len(period_durations_s) - 1), tuple(map(build_period, ended_indices))
