"""Estimates the offset of an RFID station's clock, as the shift that aligns its visits with the video.

No identities are needed. The *evidence* for a shift is the negative log of a Chernoff bound on the probability of so
good a fit by chance.
"""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.ndimage import distance_transform_edt, uniform_filter1d
from scipy.special import rel_entr

from pigbridge.array_utils import Array
from pigbridge.identity.zone_intervals import ZoneIntervals
from pigbridge.pen.station_logs import Visit
from pigbridge.store.observations import Observations

logger = logging.getLogger(__name__)

MAX_CLOCK_SHIFT_S = 3 * 3600
"""The search range in each direction, which covers summer time, a station on UTC, and drift. Raising it costs time,
and allows more chance fits."""
_EPSILON = 1e-9


@dataclass(frozen=True)
class ClockOffsetConfig:
    """The thresholds of `estimate_clock_offset`."""

    detection_lag_s: float = 3.0
    """The standard deviation of the time from a head reaching the zone to its read. Raising it blurs the estimate."""
    min_estimate_evidence: float = 12.0
    """The evidence required of the best of all shifts. Lowering it accepts chance fits."""
    min_confirmation_evidence: float = 5.0
    """The evidence that confirms the expected shift. Lowering it accepts chance fits."""
    peak_evidence_fraction: float = 0.65
    """Shifts with this fraction of the best evidence must lie within `max_peak_width_s`. Raising it trusts a periodic
    pattern."""
    max_peak_width_s: int = 180
    """Raising it also trusts a periodic pattern."""
    plateau_evidence_margin: float = 1.0
    """Shifts within this much of the best evidence are equally good, and must lie within `max_plateau_width_s`."""
    max_plateau_width_s: int = 30
    """Raising it accepts a less precise estimate."""
    min_visit_count: int = 10
    """Fewer visits cannot give evidence, and are used if they reach `min_plausible_score`. Raising it trusts a wrong
    clock."""
    min_plausible_score: float = 0.5
    """The mean score at which the expected shift is assumed without evidence."""
    baseline_window_s: int = 1800
    """The chance score is the mean over this range of shifts. Raising it takes the pigs' daily rhythm for evidence."""
    read_merge_gap_s: float = 30.0
    """Reads of one tag that follow each other within this time count as one."""


_DEFAULT_CONFIG = ClockOffsetConfig()


class ClockOffset(BaseModel):
    """The clock offset of one station on one day."""

    offset_s: float
    """Station time minus camera time."""
    status: Literal["estimated", "assumed", "rejected"]
    """Unless it is "estimated", `offset_s` is the expected offset. That is "rejected" if the visits
    do not match the video at that offset."""
    visit_count: int
    """The number of visits that fall on video."""


@dataclass(frozen=True)
class _ShiftScores:
    """For each shift: the number of station events that fall on video, their mean score, and its evidence."""

    event_counts: Array
    mean_scores: Array
    evidence: Array


def estimate_clock_offset(
    visits: list[Visit],
    intervals: ZoneIntervals,
    observations: Observations,
    configured_offset_s: float,
    expected_offset_s: float,
    config: ClockOffsetConfig = _DEFAULT_CONFIG,
) -> ClockOffset:
    """Estimate how far a station's clock is ahead of the camera's, to the second.

    Entry and exit times are tried first, then the zone's occupancy at the middle of each visit.

    Args:
        visits: The station's visits in time order, on its own clock.
        intervals: What the camera observed at the station's zone.
        observations: The frames, of which there must be at least one.
        configured_offset_s: The offset in the pen file. The search covers `MAX_CLOCK_SHIFT_S` on each side of it.
        expected_offset_s: The configured offset, or the estimate of an earlier day.
        config: The thresholds for accepting a shift.

    Returns:
        The estimate, or the expected offset if no shift stands out.
    """
    wall_times_s, frame_durations_s = observations.wall_times_s, observations.frame_durations_s
    origin_s = np.floor(wall_times_s.min())
    duration_s = int(wall_times_s.max() + frame_durations_s.max() - origin_s) + 1
    has_video = _rasterize_intervals(wall_times_s - origin_s, wall_times_s + frame_durations_s - origin_s, duration_s)
    visit_bounds_s = np.reshape([visit[:2] for visit in visits if visit.exit_s > visit.entry_s], (-1, 2))
    visit_bounds_s = visit_bounds_s - configured_offset_s - origin_s
    arrival_scores, departure_scores = (
        _compute_proximity(times_s - origin_s, duration_s, config.detection_lag_s)
        for times_s in (intervals.arrivals_s, intervals.departures_s)
    )
    is_occupied = _rasterize_intervals(intervals.start_s - origin_s, intervals.end_s - origin_s, duration_s)
    midpoints_s = _compute_visit_midpoints_s(visits, config.read_merge_gap_s) - configured_offset_s - origin_s
    boundary_events = [(visit_bounds_s[:, 0], arrival_scores), (visit_bounds_s[:, 1], departure_scores)]
    boundary_fit = _score_shifts(boundary_events, has_video, config.baseline_window_s)
    occupancy_fit = _score_shifts([(midpoints_s, is_occupied)], has_video, config.baseline_window_s)

    expected_shift_s = np.clip(round(expected_offset_s - configured_offset_s), -MAX_CLOCK_SHIFT_S, MAX_CLOCK_SHIFT_S)
    expected_index = int(expected_shift_s) + MAX_CLOCK_SHIFT_S
    for fit in (boundary_fit, occupancy_fit):
        if (index := _find_best_shift(fit.evidence, expected_index, config)) is not None:
            offset_s = configured_offset_s + index - MAX_CLOCK_SHIFT_S
            logger.debug("Estimated a station clock offset of %s s with evidence %.1f", offset_s, fit.evidence[index])
            return ClockOffset(offset_s=offset_s, status="estimated", visit_count=occupancy_fit.event_counts[index])
    visit_count = occupancy_fit.event_counts[expected_index]
    evidence = max(boundary_fit.evidence[expected_index], occupancy_fit.evidence[expected_index])
    if len(visit_bounds_s):
        is_plausible = visit_count < config.min_visit_count and (
            boundary_fit.mean_scores[expected_index] >= config.min_plausible_score
            or occupancy_fit.mean_scores[expected_index] == 1
        )
    else:
        is_plausible = occupancy_fit.mean_scores[expected_index] >= config.min_plausible_score
    is_consistent = not visit_count or evidence >= config.min_confirmation_evidence or is_plausible
    logger.debug(
        "No station clock offset stands out; the expected %s s is %s (evidence %.1f, %d visits on video)",
        expected_offset_s,
        "assumed" if is_consistent else "rejected",
        evidence,
        visit_count,
    )
    return ClockOffset(
        offset_s=expected_offset_s, status="assumed" if is_consistent else "rejected", visit_count=visit_count
    )


def _compute_visit_midpoints_s(visits: list[Visit], merge_gap_s: float) -> Array:
    """Return the middle of each visit that starts more than `merge_gap_s` after its tag's previous one."""
    midpoints_s, last_exit_s = [], dict[str, float]()
    for visit in visits:
        if visit.entry_s - last_exit_s.get(visit.tag, -np.inf) > merge_gap_s:
            midpoints_s.append((visit.entry_s + visit.exit_s) / 2)
        last_exit_s[visit.tag] = visit.exit_s
    return np.array(midpoints_s)


def _rasterize_intervals(start_s: Array, end_s: Array, duration_s: int) -> Array:
    """Flag each second from 0 to `duration_s` that lies in one of the intervals."""
    start_counts, end_counts = (
        np.bincount(np.rint(times_s).astype(int).clip(0, duration_s), minlength=duration_s + 1)
        for times_s in (start_s, end_s)
    )
    return (start_counts - end_counts).cumsum()[:duration_s] > 0


def _compute_proximity(times_s: Array, duration_s: int, std_s: float) -> Array:
    """Score each second by a Gaussian of its distance to the nearest of `times_s`, from 1 down to 0."""
    is_background = np.ones(duration_s, bool)
    is_background[np.rint(times_s).astype(int).clip(0, duration_s - 1)] = False
    return np.exp(-0.5 * (distance_transform_edt(is_background) / std_s) ** 2) if len(times_s) else np.zeros(duration_s)


def _score_shifts(series: list[tuple[Array, Array]], has_video: Array, baseline_window_s: int) -> _ShiftScores:
    """Cross-correlate each pair of `series`: station event times, and a score from 0 to 1 per second of video."""
    event_counts, score_sums = np.zeros((2, 2 * MAX_CLOCK_SHIFT_S + 1))
    padded_has_video = np.pad(has_video, 2 * MAX_CLOCK_SHIFT_S)
    for event_times_s, scores in series:
        padded_scores = np.pad(scores * has_video, 2 * MAX_CLOCK_SHIFT_S)
        for start in np.rint(event_times_s).astype(int) + MAX_CLOCK_SHIFT_S:
            if 0 <= start <= len(padded_scores) - len(event_counts):
                event_counts += padded_has_video[start : start + len(event_counts)][::-1]
                score_sums += padded_scores[start : start + len(event_counts)][::-1]
    mean_scores = score_sums / np.maximum(event_counts, 1)
    smoothed_sums, smoothed_counts = uniform_filter1d([score_sums, event_counts], baseline_window_s)
    baseline = (smoothed_sums / np.maximum(smoothed_counts, _EPSILON)).clip(_EPSILON, 1)
    clipped_scores = np.maximum(mean_scores, baseline).clip(max=1)
    divergence = rel_entr(clipped_scores, baseline) + rel_entr(1 - clipped_scores, 1 - baseline)
    return _ShiftScores(event_counts.astype(int), mean_scores, event_counts * divergence)


def _find_best_shift(evidence: Array, expected_index: int, config: ClockOffsetConfig) -> int | None:
    """Return the index of a single clear peak, or None. On a plateau, prefer `expected_index`, then the middle."""
    max_evidence = evidence.max()
    peak = np.flatnonzero(evidence >= config.peak_evidence_fraction * max_evidence)
    plateau = np.flatnonzero(evidence >= max_evidence - config.plateau_evidence_margin)
    if (
        max_evidence < config.min_estimate_evidence
        or np.ptp(peak) > config.max_peak_width_s
        or np.ptp(plateau) > config.max_plateau_width_s
    ):
        return None
    return expected_index if expected_index in plateau else int(np.median(plateau))
