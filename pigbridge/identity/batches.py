"""Finds when one batch of pigs is replaced by the next, from the events file or from the video."""

import logging
from dataclasses import dataclass
from datetime import date, datetime, time
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from pigbridge.array_utils import Array
from pigbridge.identity.gallery import Occupancy
from pigbridge.identity.tracklets import compute_edge_distance_px, count_visible_pigs
from pigbridge.pen.events import Event
from pigbridge.store.observations import Observations

logger = logging.getLogger(__name__)

MIN_EMPTIED_DURATION_S = 2 * 3600.0
"""A pen observed to be empty for this long has been emptied. Raising it misses a quick change of batch."""
_MIN_BREAK_S = 3600.0
"""Occupied periods that are at least this far apart are separate, and the later one starts with an arrival."""
_OCCUPANCY_BIN_S = 60.0
_ENTRY_DURATION_S = 900.0
"""The first pigs may enter this long before the pen counts as occupied."""
_MAX_LENGTH_SAMPLES = 50_000
_MAX_CONFIRMATION_DAYS = 3
"""An event within this many days of a detected batch start refers to that start."""
_MAX_CORRECTION_DAYS = 14
"""An event within this many days of a deleted event is a correction of that event."""


@dataclass(frozen=True)
class BatchDetectionConfig:
    """The thresholds for detecting an empty pen, and pigs of another size."""

    min_occupied_fraction: float = 0.25
    """With less than this fraction of the typical number of pigs in view, the pen counts as empty, so that a person who
    washes it does not count as a pig."""
    min_occupied_count: float = 0.5
    """The pen also counts as empty with a lower mean number of pigs in view."""
    occupancy_memory_s: float = 3600.0
    """The time constant with which earlier body lengths and counts are forgotten while the pen stays occupied."""
    min_length_ratio: float = 0.85
    """Pigs shorter by this factor, which is 40% lighter, are other pigs. Raising it takes a sale of the heaviest pigs
    for a new batch."""
    max_daily_length_growth: float = 0.013
    """The relative growth in length of a weaner, per day."""
    length_quantile: float = 0.75
    """The quantile of body lengths that is compared. Lowering it lets curled or occluded pigs pass for smaller ones."""
    min_edge_distance_lengths: float = 0.03
    """Boxes within this many body lengths of the image edge may be truncated, and are not measured."""
    min_measured_duration_s: float = 10.0
    """The total duration of detections that is required for a body length."""


_DEFAULT_CONFIG = BatchDetectionConfig()


class Batch(BaseModel):
    """The start of a batch of pigs."""

    id: int
    day: date
    start_s: float | None = None
    """Unix time of the start, if the event gives a time of day."""
    head_count: int | None = None
    """The head count, if the event gives one."""
    is_declared: bool = False
    """Whether the events file declares this batch."""
    detected_on: date | None = None
    """The day on which the start was detected in the video, if it was."""


@dataclass(frozen=True)
class Arrival:
    """The appearance of pigs after a break in occupancy or in the video."""

    time_s: float
    """When the pen first counts as occupied."""
    empty_duration_s: float
    """How long the pen was observed to be empty before."""
    length_ratio: float
    """Body length after the break, divided by that before."""
    has_size_changed: bool
    """Whether that ratio is implausible for the same pigs."""

    @property
    def earliest_entry_s(self) -> float:
        """The earliest time of the first pigs, which enter before the pen counts as occupied."""
        return self.time_s - _ENTRY_DURATION_S

    @property
    def was_pen_emptied(self) -> bool:
        """Whether the pen was empty for long enough to suggest a change of batch."""
        return self.empty_duration_s >= MIN_EMPTIED_DURATION_S


def apply_batch_events(batches: list[Batch], events: list[Event], timezone: ZoneInfo, next_id: int) -> list[Batch]:
    """Reconcile the stored batches with the events file.

    A batch keeps its ID, and so its pigs keep theirs, when an event confirms its start or moves it by a few days.

    Args:
        batches: The stored batches.
        events: All events. Of the "new batch" and "same batch" events of one date, the one stated last applies.
        timezone: The pen's time zone. An event at local midnight has no time of day.
        next_id: The lowest unused batch ID.

    Returns:
        The declared batches, and the detected ones that no event confirms or denies, in order of day.
    """
    statements = [event for event in events if event.kind in ("new batch", "same batch")]
    last_statements = {event.day: event for event in sorted(statements, key=lambda event: event.statement_index)}
    start_events = [event for event in last_statements.values() if event.kind == "new batch"]
    pairs = sorted(
        (abs((batch.day - event.day).days), batch_index, event_index)
        for batch_index, batch in enumerate(batches)
        for event_index, event in enumerate(start_events)
    )
    matched_batches: dict[int, Batch] = {}
    for days_apart, batch_index, event_index in pairs:
        is_near = days_apart <= (_MAX_CORRECTION_DAYS if batches[batch_index].is_declared else _MAX_CONFIRMATION_DAYS)
        if is_near and event_index not in matched_batches and batches[batch_index] not in matched_batches.values():
            matched_batches[event_index] = batches[batch_index]
    updated_batches = []
    for event_index, event in enumerate(start_events):
        has_time = datetime.fromtimestamp(event.unix_s, timezone).time() != time.min
        changes = {
            "day": event.day,
            "start_s": event.unix_s if has_time else None,
            "head_count": event.head_count,
            "is_declared": True,
        }
        updated_batches.append(
            matched_batches.get(event_index, Batch(id=next_id + event_index, day=event.day)).model_copy(update=changes)
        )
    for batch in batches:
        if (
            batch.detected_on
            and batch not in matched_batches.values()
            and not is_batch_start_denied(batch.detected_on, events)
        ):
            updated_batches.append(Batch(id=batch.id, day=batch.detected_on, detected_on=batch.detected_on))
    return sorted(updated_batches, key=lambda batch: batch.day)


def is_batch_start_denied(day: date, events: list[Event]) -> bool:
    """Check whether the events file rules out a new batch.

    Args:
        day: The day of a possible batch start.
        events: All events.

    Returns:
        Whether there is a "same batch" event within one day of `day`, or one that retracts the event that confirmed it.
    """
    declared_days = {event.day for event in events if event.kind == "new batch"}
    return any(
        abs((event.day - day).days) <= (_MAX_CONFIRMATION_DAYS if event.day in declared_days else 1)
        for event in events
        if event.kind == "same batch"
    )


def find_upcoming_batch(batches: list[Batch], day: date) -> Batch | None:
    """Find a batch that was detected shortly after `day`, because its first video had not yet arrived.

    Args:
        batches: The stored batches.
        day: The day on which a batch start has now been detected.

    Returns:
        The first such batch that no event declares, or None.
    """
    upcoming = (
        batch for batch in batches if not batch.is_declared and 0 < (batch.day - day).days <= _MAX_CONFIRMATION_DAYS
    )
    return next(upcoming, None)


def is_size_inconsistent(
    earlier_length_px: float | None,
    later_length_px: float | None,
    days_apart: float,
    config: BatchDetectionConfig = _DEFAULT_CONFIG,
) -> bool:
    """Check whether two body lengths are too different to belong to the same pigs.

    Args:
        earlier_length_px: The typical body length at one time, or None if unknown.
        later_length_px: The same at a later time.
        days_apart: The time between the two, which bounds the plausible growth.
        config: Holds the limits of shrinkage and growth.

    Returns:
        Whether the pigs shrank or grew implausibly. False if either length is unknown.
    """
    if not (earlier_length_px and later_length_px):
        return False
    ratio = later_length_px / earlier_length_px
    max_growth = (1 + config.max_daily_length_growth) ** min(days_apart, 365)
    return ratio < config.min_length_ratio or ratio > max_growth / config.min_length_ratio


def estimate_body_length_px(
    observations: Observations,
    start_s: float = -np.inf,
    end_s: float = np.inf,
    config: BatchDetectionConfig = _DEFAULT_CONFIG,
) -> float | None:
    """Estimate the length of fully visible, outstretched pigs in a time range.

    Args:
        observations: The detections to measure.
        start_s: The start of the range, on the clock of `observations.times_s`.
        end_s: The end of the range, inclusive.
        config: Holds the border margin and the minimum measured duration.

    Returns:
        The length in pixels, or None if there is too little data.
    """
    stride = len(observations.detections) // _MAX_LENGTH_SAMPLES + 1
    detections, lengths_px = observations.detections[::stride], observations.body_lengths_px[::stride]
    durations_s, times_s = observations.detection_durations_s[::stride], observations.times_s[detections["frame"]]
    edge_distances_px = compute_edge_distance_px(detections["box"], observations.size)
    is_usable = (times_s >= start_s) & (times_s <= end_s)
    is_usable &= edge_distances_px > config.min_edge_distance_lengths * lengths_px
    if stride * durations_s[is_usable].sum() < config.min_measured_duration_s:
        return None
    return float(
        np.quantile(
            lengths_px[is_usable], config.length_quantile, weights=durations_s[is_usable], method="inverted_cdf"
        )
    )


def detect_arrivals(
    observations: Observations,
    tracklets: Array,
    initial_occupancy: Occupancy,
    config: BatchDetectionConfig = _DEFAULT_CONFIG,
) -> tuple[list[Arrival], Occupancy]:
    """Find each time at which pigs appear after a break.

    Args:
        observations: The frames and detections. Dark and frozen frames are ignored.
        tracklets: The rows of `TRACKLET_DTYPE` that count as pigs.
        initial_occupancy: The state before the first frame. It is not modified.
        config: The thresholds of occupancy and size.

    Returns:
        The arrivals in time order, and the state after the last frame.
    """
    valid_frames = np.flatnonzero(observations.frame_durations_s > 0)
    state = initial_occupancy.model_copy()
    arrivals: list[Arrival] = []
    if not len(valid_frames):
        return arrivals, state
    times_s = observations.times_s[valid_frames]
    _, bin_offsets, frame_bins = np.unique(times_s // _OCCUPANCY_BIN_S, return_index=True, return_inverse=True)
    visible_counts = count_visible_pigs(observations, tracklets)[valid_frames]
    mean_counts = np.bincount(frame_bins, visible_counts) / np.bincount(frame_bins)
    bin_start_s, bin_end_s = times_s[bin_offsets], times_s[np.append(bin_offsets[1:], len(valid_frames)) - 1]
    is_occupied = mean_counts >= max(config.min_occupied_fraction * state.visible_count, config.min_occupied_count)

    def extend_empty_interval(after_s: float, before_s: float) -> None:
        is_empty = ~is_occupied & (bin_start_s > after_s) & (bin_start_s < before_s)
        if is_empty.any():
            empty_since_s = state.empty_interval_s[0] if state.empty_interval_s else float(bin_start_s[is_empty][0])
            state.empty_interval_s = empty_since_s, float(bin_end_s[is_empty][-1])

    occupied_bins, end_s = np.flatnonzero(is_occupied), -np.inf
    breaks = np.flatnonzero(np.diff(bin_start_s[occupied_bins]) >= _MIN_BREAK_S) + 1
    for period_bins in np.split(occupied_bins, breaks) if len(occupied_bins) else []:
        start_s = float(bin_start_s[period_bins[0]])
        extend_empty_interval(end_s, start_s)
        end_s = float(bin_end_s[period_bins[-1]])
        length_px = estimate_body_length_px(observations, start_s, end_s, config) or state.length_px
        break_s = np.inf if state.last_occupied_s is None else start_s - state.last_occupied_s
        retention = float(np.exp((start_s - end_s) / config.occupancy_memory_s)) if break_s < _MIN_BREAK_S else 0.0
        if length_px and state.length_px:
            if break_s >= _MIN_BREAK_S:
                empty_duration_s = (
                    state.empty_interval_s[1] - state.empty_interval_s[0] if state.empty_interval_s else 0.0
                )
                has_size_changed = is_size_inconsistent(state.length_px, length_px, break_s / 86400, config)
                arrivals.append(Arrival(start_s, empty_duration_s, length_px / state.length_px, has_size_changed))
            length_px += retention * (state.length_px - length_px)
        state.length_px, state.last_occupied_s, state.empty_interval_s = length_px, end_s, None
        state.visible_count = max(round(float(np.median(mean_counts[period_bins])), 1), retention * state.visible_count)
    extend_empty_interval(end_s, np.inf)
    if arrivals:
        logger.debug("Pigs appeared after a break: %s", arrivals)
    return arrivals, state


def compute_batch_start_s(
    batch: Batch, arrivals: list[Arrival], initial_occupancy: Occupancy, final_occupancy: Occupancy
) -> float:
    """Find the time from which tracklets belong to a new batch, since the old pigs may be present in the morning.

    Args:
        batch: The batch that starts on this day.
        arrivals: The day's arrivals.
        initial_occupancy: The state before the day's video.
        final_occupancy: The state after it.

    Returns:
        The first that applies of: the event's time, the arrival of pigs of another size, the time at which the pen
        was emptied, and -inf.
    """
    if batch.start_s is not None:
        return batch.start_s
    if size_changes := [arrival for arrival in arrivals if arrival.has_size_changed]:
        return max(size_changes, key=lambda arrival: arrival.empty_duration_s).earliest_entry_s
    empty_interval_s = final_occupancy.empty_interval_s
    was_left_empty = empty_interval_s and empty_interval_s[1] - empty_interval_s[0] >= _MIN_BREAK_S
    return empty_interval_s[0] if empty_interval_s and was_left_empty and initial_occupancy.length_px else -np.inf
