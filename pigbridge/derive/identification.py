"""Identity assignment for an interval of video that may contain a change of batch. Reports and `Bridge` share it."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from itertools import takewhile

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.derive.population import PenPopulation
from pigbridge.derive.prepared_observations import PreparedObservations
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity import batches
from pigbridge.identity.batches import Arrival, Batch
from pigbridge.identity.gallery import FIRST_BATCH_ID, Gallery, GalleryEntry, Occupancy
from pigbridge.identity.repository import Assignment, CommittedDay
from pigbridge.identity.solver import IdentityConstraints, solve_identities
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.identity.tracklets import FIRST, LAST, compute_count_histogram_s

logger = logging.getLogger(__name__)

_MAX_COMMITTED_FRACTION = 0.1
"""If more of the time after an arrival is committed to the old pigs, it raises a question and starts no batch."""
_PARTIAL_VIEW_MIN_EMPTY_S = 12 * 3600.0
"""If the image shows only part of the pen, it may be empty for this long without raising a question."""
_RECENT_OCCUPANCY_S = 3600.0
"""In a live pen that was occupied this recently, a batch that the events file dates to today has not started yet."""


@dataclass
class IdentificationResult:
    """The assignment of some tracklets, and the state of the pen after them."""

    assignment: Assignment
    gallery: Gallery
    batch_by_pig: dict[int, int] = field(default_factory=dict)
    new_tags: dict[int, str] = field(default_factory=dict)
    """The RFID tags and the names from corrections that were attached to pigs, by pig ID."""
    detected_batch: Batch | None = None
    """A new batch that was detected in the video."""
    questions: list[Diagnostic] = field(default_factory=list)
    """Diagnostics that ask the user whether a new batch has started."""
    last_batch_tracklets: tuple[TrackletSet, Array] | None = None
    """The tracklets of the batch in the pen at the end, and their corrected assignment."""
    is_batch_uncertain: bool = False
    """Whether the pigs changed size with no evidence for or against a new batch."""

    @property
    def opening_entries(self) -> list[GalleryEntry]:
        """Gallery entries for the pigs of the last batch, each at its first detection."""
        if not self.last_batch_tracklets:
            return []
        tracklet_set, assignment = self.last_batch_tracklets
        return tracklet_set.update_gallery_entries([], assignment, FIRST)


def identify_pigs(
    prepared: PreparedObservations,
    tracklet_set: TrackletSet,
    committed: Assignment,
    population: PenPopulation,
    constraints: IdentityConstraints,
    new_ids: Iterator[int],
    *,
    batch_by_pig: dict[int, int] | None = None,
    committed_days: Collection[CommittedDay] = (),
    next_batch_id: int,
) -> IdentificationResult:
    """Find where a new batch starts, if one does, and solve the identities of each batch separately.

    Apart from consuming `new_ids`, this has no side effects.

    Args:
        prepared: The observations.
        tracklet_set: Their tracklets, with appearance features.
        committed: The existing assignment of those tracklets, in the same order.
        population: The state of the pen before the observations.
        constraints: The solver's non-video inputs. The fields that depend on the batch are filled in here.
        new_ids: The source of IDs for new pigs.
        batch_by_pig: The batch in which each pig of `committed` got its ID.
        committed_days: The days whose pigs the observations are matched to, if they arrived after those days.
        next_batch_id: The ID for a newly detected batch.

    Returns:
        The assignment of all tracklets, and the updated gallery.
    """
    gallery, end_times_s = population.gallery, tracklet_set.tracklets["time_s"][:, LAST]
    arrivals, occupancy = batches.detect_arrivals(prepared.observations, prepared.tracklets, gallery.occupancy)
    result = IdentificationResult(committed, gallery)
    new_batch, start_s = population.starting_batch, np.inf
    if new_batch:
        start_s = _find_batch_start_s(
            new_batch, arrivals, gallery.occupancy, occupancy, prepared, is_full_day=constraints.is_full_day
        )
    elif population.day and not batches.is_batch_start_denied(population.day, population.events):
        for arrival in arrivals:
            durations_after_s = tracklet_set.tracklets["visible_duration_s"] * (end_times_s >= arrival.time_s)
            is_committed = not constraints.solve_afresh and (
                durations_after_s[np.isin(committed.after_events["pig_id"], gallery.batch_pig_ids)].sum()
                > _MAX_COMMITTED_FRACTION * durations_after_s.sum()
            )
            if arrival.was_pen_emptied and arrival.has_size_changed and not is_committed and not new_batch:
                upcoming_batch = batches.find_upcoming_batch(population.batches, population.day)
                new_batch = result.detected_batch = Batch(
                    id=upcoming_batch.id if upcoming_batch else next_batch_id,
                    day=population.day,
                    detected_on=population.day,
                )
                start_s = arrival.earliest_entry_s
                logger.debug(
                    "Day %s: detected batch %d (empty for %.0f s, body length ratio %.2f)",
                    population.day,
                    new_batch.id,
                    arrival.empty_duration_s,
                    arrival.length_ratio,
                )
            elif arrival.has_size_changed or arrival.empty_duration_s >= (
                _PARTIAL_VIEW_MIN_EMPTY_S if gallery.is_partial_view else batches.MIN_EMPTIED_DURATION_S
            ):
                result.questions.append(_create_batch_question(arrival, prepared))
                result.is_batch_uncertain |= arrival.has_size_changed

    partitions = [(end_times_s < start_s, gallery.batch_id)]
    if new_batch and start_s <= prepared.observations.times_s[-1]:
        partitions.append((end_times_s >= start_s, new_batch.id))
        if not any(arrival.time_s >= start_s for arrival in arrivals) and not (end_times_s >= start_s).any():
            occupancy = Occupancy()
    assignments, batch_by_pig = [], batch_by_pig or {}
    for rows, batch_id in partitions:
        if batch_id != gallery.batch_id:
            gallery = gallery.start_new_batch(batch_id)
        batch_tracklets = tracklet_set
        if len(partitions) > 1:
            batch_tracklets = tracklet_set.select_batch(
                rows, _compute_occupied_histogram_s(prepared, tracklet_set.tracklets[rows])
            )
        batch_constraints = replace(
            constraints,
            head_count=population.get_expected_count(batch_id),
            withdrawn_ids=constraints.withdrawn_ids | _find_withdrawn_ids(batch_by_pig, population.batches, batch_id),
            evidence=constraints.evidence and constraints.evidence.select_rows(rows),
        )
        if batch_id == partitions[-1][1]:
            batch_constraints.later_entries = _find_later_entries(
                committed_days, population, tracklet_set, batch_id, occupancy
            )
        solution = solve_identities(batch_tracklets, committed[rows], gallery, batch_constraints, new_ids)
        gallery = solution.gallery
        assignments.append(solution.assignment)
        result.last_batch_tracklets = batch_tracklets, solution.assignment.corrected
        result.new_tags |= solution.new_tags
        for pig_id in sorted({*gallery.batch_pig_ids, *solution.assignment.pig_ids}):
            result.batch_by_pig.setdefault(pig_id, batch_by_pig.get(pig_id, batch_id))
    result.assignment = Assignment.merge_parts(assignments)
    result.gallery = gallery.model_copy(update={"occupancy": occupancy})
    return result


def _find_batch_start_s(
    batch: Batch,
    arrivals: list[Arrival],
    initial_occupancy: Occupancy,
    final_occupancy: Occupancy,
    prepared: PreparedObservations,
    *,
    is_full_day: bool,
) -> float:
    """Return when a batch dated to this day starts. For part of a day, infinity means that it has not started yet."""
    start_s = batches.compute_batch_start_s(batch, arrivals, initial_occupancy, final_occupancy)
    if is_full_day:
        return min(start_s, float(prepared.observations.times_s[-1]))
    was_recently_occupied = (
        initial_occupancy.last_occupied_s is not None
        and prepared.observations.times_s[0] - initial_occupancy.last_occupied_s < _RECENT_OCCUPANCY_S
    )
    return np.inf if was_recently_occupied and batch.start_s is None else start_s


def _find_later_entries(
    committed_days: Collection[CommittedDay],
    population: PenPopulation,
    tracklet_set: TrackletSet,
    batch_id: int,
    final_occupancy: Occupancy,
) -> list[GalleryEntry]:
    """Find the batch's pigs in days that were committed before this day's video arrived.

    Returns:
        The pigs of the next committed day or, if there is none and no pig is known yet, of the most recently
        committed one. Subsequent days add their pigs up to the expected count, since one day may not show them
        all. The list is empty if the body sizes show that they are different pigs.
    """
    other_days = [entry for entry in committed_days if entry.day != population.day and entry.initial_entries]
    later_days = [entry for entry in other_days if entry.day and entry.day > (population.day or date.min)]
    later_days.sort(key=lambda entry: entry.day or date.min)
    if not later_days and not population.gallery.batch_pig_ids and not population.gallery.departed_ids:
        later_days = sorted(other_days, key=lambda entry: entry.revision)[-1:]
    later_days = list(takewhile(lambda entry: population.day is None or entry.gallery.batch_id == batch_id, later_days))
    if not later_days or not len(tracklet_set.tracklets):
        return []
    days_apart = abs((later_days[0].day - population.day).days) if later_days[0].day and population.day else 0
    if batches.is_size_inconsistent(final_occupancy.length_px, later_days[0].gallery.occupancy.length_px, days_apart):
        return []
    pigs_by_id = {pig.id: pig for pig in later_days[0].initial_entries}
    known_ids = population.gallery.pig_ids if batch_id == population.gallery.batch_id else []
    is_partial_view = tracklet_set.is_partial_view or later_days[0].gallery.is_partial_view
    max_count = population.get_expected_count(batch_id) or (np.inf if is_partial_view else tracklet_set.head_count)
    for pig in (pig for entry in later_days[1:] for pig in entry.initial_entries):
        if len({*pigs_by_id, *known_ids}) < max_count:
            pigs_by_id.setdefault(pig.id, pig)
    return list(pigs_by_id.values())


def _compute_occupied_histogram_s(prepared: PreparedObservations, tracklets: Array) -> Array:
    """Return the time for which each number of these tracklets was visible, ignoring the time with none."""
    histogram_s = compute_count_histogram_s(prepared.observations, tracklets)
    histogram_s[0] = 0
    return histogram_s


def _find_withdrawn_ids(batch_by_pig: dict[int, int], known_batches: list[Batch], current_batch_id: int) -> set[int]:
    """Return the pigs that were committed in a batch whose start has been undone, or lies in the future."""
    batch_ids = [FIRST_BATCH_ID, *(batch.id for batch in known_batches)]
    started_ids = batch_ids[: batch_ids.index(current_batch_id) + 1] if current_batch_id in batch_ids else batch_ids
    return {pig_id for pig_id, batch_id in batch_by_pig.items() if batch_id not in (*started_ids, current_batch_id)}


def _create_batch_question(arrival: Arrival, prepared: PreparedObservations) -> Diagnostic:
    return create_diagnostic(
        DiagnosticCode.POSSIBLE_NEW_BATCH,
        local_time=f"{datetime.fromtimestamp(arrival.time_s, prepared.timezone):%Y-%m-%d %H:%M:%S}",
        empty_s=arrival.empty_duration_s if arrival.was_pen_emptied else None,
        weight_change=arrival.length_ratio**3 - 1 if arrival.has_size_changed else None,
    )
