"""The per-frame table: one row per pig and analysed frame, from which every daily metric can be recomputed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from pigbridge.array_utils import Array
from pigbridge.derive.pipeline import DerivedResults, create_accumulator
from pigbridge.derive.prepared_observations import PreparedObservations, get_final_assignment
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.repository import Assignment
from pigbridge.measure import posture
from pigbridge.measure.daily_accumulator import compute_identity_confidence
from pigbridge.measure.day_metrics import DayEndState, DayMetrics
from pigbridge.measure.segment import Segment
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import POSITION_TERMS
from pigbridge.measure.trajectory import PigTrajectory
from pigbridge.measure.weights import PigWeight
from pigbridge.reports.track_reader import BOX_COLUMNS, UsedVideo
from pigbridge.store.observations import ID_NAMESPACE_SIZE, load_observations

_PIXEL_COLUMNS = [*(f"{side}_px" for side in BOX_COLUMNS), "x_px", "y_px"]
_WEIGHT_COLUMNS = ["weight_kg", "weight_vs_pen_pct", "length_m", "width_m"]
_DECIMALS = {
    "time_s": 3,
    **dict.fromkeys([*_PIXEL_COLUMNS, "x_m", "y_m", "area_px", "confidence"], 3),
    **dict.fromkeys(["duration_s", "step_px", "step_m", "active_s", "area_m2"], 5),
    **dict.fromkeys(["identity_confidence", "speed_px_s", "speed_m_s", *_WEIGHT_COLUMNS], 3),
    "heading_deg": 0,
}
FRAME_COLUMNS = [
    *("video", "frame", "time_s", "time", "pig_id", "track_id", *_PIXEL_COLUMNS, "x_m", "y_m", "area_px", "confidence"),
    *("duration_s", "identity_confidence", "area_m2", "heading_deg", "step_px", "step_m", "active_s"),
    *("speed_px_s", "speed_m_s", "moving", "zone", "weighed", *_WEIGHT_COLUMNS, "posture"),
]
_FRAMES_PER_TABLE = 9000
_MIN_MOVING_FRACTION = 0.5
"""A row counts as moving if the pig was active for this fraction of the time since its previous row."""
_ZONE_SEPARATOR = "|"


@dataclass(frozen=True)
class _VideoRanges:
    """The exported videos within one segment. Each field has one entry per video."""

    start_frames: Array
    end_frames: Array
    """Half-open range of frame indices in the segment."""
    names: pd.Categorical
    start_times_s: Array
    pixel_scales: Array
    """Factors (x, y) from the video's pixels to the store's."""


def iter_frame_tables(derived: DerivedResults, videos: list[UsedVideo]) -> Iterator[pd.DataFrame]:
    """Yield the per-frame table of `videos` in chronological parts of bounded size."""
    exported_dates = {date for used_video in videos for date, _, _ in used_video.parts}
    previous_state = DayEndState()
    for day, weights in zip(derived.days, derived.weights.by_day, strict=True):
        if day.date in exported_dates:
            yield from _iter_day_tables(derived, day, weights, previous_state, videos)
        previous_state = day.end_state if day.date else previous_state


def _iter_day_tables(
    derived: DerivedResults,
    day: DayMetrics,
    weights: dict[int, PigWeight],
    previous_state: DayEndState,
    videos: list[UsedVideo],
) -> Iterator[pd.DataFrame]:
    spans, pose_indices = zip(*derived.posed_spans[day.date], strict=True)
    observations, timezone = load_observations(derived.store, list(spans), derived.image_size), derived.settings.zone
    prepared = PreparedObservations.from_observations(observations, list(pose_indices), derived.calibrations, timezone)
    identity_tables = derived.identity_repository.load_tables(day.date)
    assignment = identity_tables.assignment if identity_tables else Assignment.merge_parts([])
    accumulator = prepared.accumulate_metrics(
        create_accumulator(day.date, derived.settings, derived.image_size, previous_state), assignment
    )
    departed_ids = set(derived.day_states[day.date].population.gallery.departed_ids)
    view_weights = _compute_view_weights(day, weights, accumulator.estimate_day_sizes(departed_ids))
    for segment in prepared.segments:
        tracklet_ids = segment.observations.tracklet_ids
        assigned = get_final_assignment(tracklet_ids, assignment)
        video_ranges = _find_video_ranges(segment, day, videos, derived)
        has_valid_video = np.isin(
            tracklet_ids, segment.observations.detections["tracklet_id"][segment.observations.detection_durations_s > 0]
        )
        length_perspectives = accumulator.length_perspectives
        trajectories = {
            pig_id: PigTrajectory.from_tracklets(
                segment, np.flatnonzero(assigned["pig_id"] == pig_id), length_perspectives[segment.camera_pose_index]
            )
            for pig_id in np.unique(assigned["pig_id"][has_valid_video & (assigned["pig_id"] != CLUTTER_ID)]).tolist()
        }
        confidence = pd.Series(compute_identity_confidence(tracklet_ids, assigned), tracklet_ids)
        frame_count = len(segment.observations.frames) if trajectories and len(video_ranges.names) else 0
        for start_frame in range(0, frame_count, _FRAMES_PER_TABLE):
            pig_tables = (
                _build_pig_rows(trajectory, start_frame, start_frame + _FRAMES_PER_TABLE).assign(pig_id=pig_id)
                for pig_id, trajectory in trajectories.items()
            )
            table = _convert_to_video_coordinates(pd.concat(pig_tables).sort_values(["index", "pig_id"]), video_ranges)
            table = table.merge(view_weights, "left", ["tracklet_id", "wall_s"])
            unix_times_s = table["wall_s"].round(3).astype("category")
            yield table.assign(
                time=unix_times_s.map(partial(_format_timestamp, timezone=timezone)) if day.date else None,
                track_id=table["tracklet_id"] % ID_NAMESPACE_SIZE,
                identity_confidence=confidence[table["tracklet_id"]].to_numpy(),
                weighed=table["weighed"].notna().astype(int),
            )[FRAME_COLUMNS].round(_DECIMALS)


def _format_timestamp(unix_s: float, timezone: ZoneInfo) -> str:
    return datetime.fromtimestamp(unix_s, timezone).isoformat(" ", "milliseconds")


def _build_pig_rows(trajectory: PigTrajectory, start_frame: int, end_frame: int) -> pd.DataFrame:
    """Build one pig's rows for a half-open range of frame indices. Steps are measured from the pig's previous row."""
    observations, (run_starts, run_ends) = trajectory.segment.observations, trajectory.frame_ranges
    # Expand the run-length encoded detections to one entry per frame.
    first_run, end_run = np.searchsorted(run_ends, start_frame, "right"), np.searchsorted(run_starts, end_frame)
    counts = np.minimum(run_ends[first_run:end_run], end_frame) - np.maximum(run_starts[first_run:end_run], start_frame)
    runs = np.repeat(np.arange(first_run, end_run), counts)
    frames = (
        np.maximum(run_starts[runs], start_frame) + np.arange(len(runs)) - np.repeat(counts.cumsum() - counts, counts)
    )
    if first_run < len(run_starts) and run_starts[first_run] < start_frame:
        previous_frame = start_frame - 1
    else:
        previous_frame = run_ends[first_run - 1] - 1 if first_run else -1
    is_valid_video = observations.frame_durations_s[frames] > 0
    runs, frames = runs[is_valid_video], frames[is_valid_video]

    times_s = np.append(
        observations.times_s[previous_frame] if previous_frame >= 0 else -np.inf, observations.times_s[frames]
    )
    steps = {name: np.diff(totals) for name, totals in trajectory.compute_cumulative_walking(times_s).items()}
    elapsed_s, detections = np.maximum(np.diff(times_s), 1e-3), trajectory.detections.take(runs)
    elapsed_s = np.where(elapsed_s <= trajectory.segment.max_gap_s, elapsed_s, np.nan)
    zones = np.full(len(runs), "", object)
    for name, is_inside in trajectory.zone_masks.items():
        zones[is_inside[runs]] += np.where(zones[is_inside[runs]] == "", name, _ZONE_SEPARATOR + name)
    floor_positions_m = trajectory.segment.ground.compute_floor_positions_m(
        trajectory.centres[runs], detections["area_px"].astype(float)
    )
    return pd.DataFrame(np.column_stack([detections["box"], trajectory.centres[runs]]), columns=_PIXEL_COLUMNS).assign(
        index=frames,
        frame=observations.frames["frame_number"][frames],
        wall_s=observations.wall_times_s[frames],
        tracklet_id=detections["tracklet_id"],
        posture=posture.get_posture_names(trajectory.postures[runs]),
        x_m=floor_positions_m[:, 0],
        y_m=floor_positions_m[:, 1],
        area_px=detections["area_px"].astype(float),
        confidence=detections["confidence"].astype(float),
        duration_s=observations.frame_durations_s[frames],
        area_m2=trajectory.compute_areas_m2(runs) if trajectory.has_metres else np.nan,
        heading_deg=np.degrees(observations.get_headings(trajectory.detection_indices[runs]).astype(float)).round()
        % 360,
        step_px=steps["distance_px"],
        step_m=steps["distance_m"],
        active_s=steps["active_s"],
        speed_px_s=steps["distance_px"] / elapsed_s,
        speed_m_s=steps["distance_m"] / elapsed_s,
        moving=np.where(np.isnan(steps["active_s"]), np.nan, steps["active_s"] >= _MIN_MOVING_FRACTION * elapsed_s),
        zone=zones.astype(str),
    )


def _find_video_ranges(
    segment: Segment, day: DayMetrics, videos: list[UsedVideo], derived: DerivedResults
) -> _VideoRanges:
    parts = [(used_video, span) for used_video in videos for date, span, _ in used_video.parts if date == day.date]
    parts.sort(key=lambda part: part[1].from_s + part[1].delay_s)
    intervals_s = np.reshape([np.add(span.interval, span.delay_s) for _, span in parts], (-1, 2))
    start_frames, end_frames = np.searchsorted(segment.observations.times_s, intervals_s - 1e-3).T
    return _VideoRanges(
        start_frames,
        end_frames,
        pd.Categorical([used_video.video.file_name for used_video, _ in parts]),
        np.array([span.zero_s + used_video.video.start_s for used_video, span in parts]),
        np.divide(derived.image_size, [used_video.source.size for used_video, _ in parts]),
    )


def _convert_to_video_coordinates(table: pd.DataFrame, ranges: _VideoRanges) -> pd.DataFrame:
    """Keep the rows of the exported videos, with times and pixels relative to each row's video."""
    video_indices = np.searchsorted(ranges.start_frames, table["index"], "right") - 1
    is_exported = (video_indices >= 0) & (table["index"].to_numpy() < ranges.end_frames[video_indices])
    table, video_indices = table[is_exported], video_indices[is_exported]
    table[_PIXEL_COLUMNS] = table[_PIXEL_COLUMNS] / np.tile(ranges.pixel_scales[video_indices], 3)
    return table.assign(
        video=ranges.names[video_indices],
        time_s=table["wall_s"] - ranges.start_times_s[video_indices],
        area_px=table["area_px"] / ranges.pixel_scales[video_indices].prod(axis=1),
    )


def _compute_view_weights(day: DayMetrics, weights: dict[int, PigWeight], sizes: SizeEstimator) -> pd.DataFrame:
    """Give each weighing view its pig's daily values, scaled by the view's ratio to the pig's median view."""
    has_weight = np.isin(sizes.views["pig_id"], list(weights))
    views = sizes.views[has_weight]
    magnification = np.exp(views["terms"][:, POSITION_TERMS] @ sizes.perspective.effects[POSITION_TERMS] / 3)
    relative_weights = np.exp(day.prior_slope * sizes.log_volumes[has_weight])
    ratios = pd.DataFrame(
        {"kg": relative_weights, "length": views["length"] / magnification, "width": views["width"] / magnification}
    )
    ratios /= ratios.groupby(views["pig_id"]).transform("median")
    daily = pd.DataFrame(
        [weights[pig_id] for pig_id in views["pig_id"].tolist()], columns=PigWeight._fields, dtype=float
    )
    return pd.DataFrame(
        {
            "tracklet_id": views["tracklet_id"],
            "wall_s": views["time_s"],
            "weighed": 1.0,
            "weight_kg": daily["kg"] * ratios["kg"],
            "weight_vs_pen_pct": (100 + daily["vs_pen_pct"]) * ratios["kg"] - 100,
            "length_m": daily["length_m"] * ratios["length"],
            "width_m": daily["width_m"] * ratios["width"],
        }
    ).drop_duplicates(["tracklet_id", "wall_s"])
