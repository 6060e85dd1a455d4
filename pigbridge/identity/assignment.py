"""Assigns a pig ID to each unassigned tracklet. Assigned tracklets keep theirs, and serve as references."""

from collections.abc import Iterator

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, run_beam_search
from pigbridge.identity.config import PopulationConfig
from pigbridge.identity.gallery import GalleryEntry
from pigbridge.identity.refinement import compute_marginal_confidence, refine_assignment
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.identity.tracklets import FIRST, LAST

ASSIGNMENT_DTYPE = np.dtype([("pig_id", "i8"), ("identity_confidence", "f4"), ("association_confidence", "f4")])
"""A tracklet's pig ID, the confidence of that ID, and the confidence of the association: the probability that the
tracklet shows the same animal as the pig's previous one."""
UNASSIGNED_ID = -2
"""In place of a pig ID: the tracklet has not been solved yet."""
MIN_LONG_TRACKLET_S = 1.0
"""Association confidence is computed between tracklets of at least this duration."""


def create_unassigned(count: int) -> Array:
    """Create assignment rows for tracklets that have not been solved.

    Args:
        count: The number of rows.

    Returns:
        Rows of `ASSIGNMENT_DTYPE` with `UNASSIGNED_ID`, confidence 0 and association confidence 1.
    """
    assignment = np.zeros(count, ASSIGNMENT_DTYPE)
    assignment["pig_id"], assignment["association_confidence"] = UNASSIGNED_ID, 1
    return assignment


def assign_identities(
    tracklet_set: TrackletSet,
    assignment: Array,
    known: list[GalleryEntry],
    head_count: int | None,
    new_ids: Iterator[int],
    later_entries: list[GalleryEntry],
) -> Array:
    """Give every unassigned tracklet a pig ID or `CLUTTER_ID`.

    Args:
        tracklet_set: The tracklets.
        assignment: A row of `ASSIGNMENT_DTYPE` for each. Only rows with `UNASSIGNED_ID` are replaced.
        known: The active pigs before this video.
        head_count: The maximum number of pig IDs, or None if it is unknown.
        new_ids: Allocates the IDs of new pigs.
        later_entries: The pigs as they first appeared after this video, if later video has been solved.

    Returns:
        The completed assignment.
    """
    unassigned_rows = np.flatnonzero(assignment["pig_id"] == UNASSIGNED_ID)
    if not len(unassigned_rows):
        return assignment
    prefix_rows, remaining_rows = np.arange(unassigned_rows[0]), np.arange(unassigned_rows[0], len(assignment))
    known = tracklet_set.select_rows(prefix_rows).update_gallery_entries(known, assignment[prefix_rows])
    later_assignment = create_unassigned(len(later_entries))
    later_assignment["pig_id"] = [entry.id for entry in later_entries]
    remaining_assignment = np.concatenate([assignment[remaining_rows], later_assignment])
    remaining_set = tracklet_set.select_rows(remaining_rows).append_later_entries(later_entries)
    solved = _solve_unassigned(remaining_set, remaining_assignment, known, head_count, new_ids)
    return np.concatenate([assignment[prefix_rows], solved[: len(remaining_rows)]])


def compute_min_support_s(video_duration_s: float, config: PopulationConfig) -> float:
    """Compute how long a pig must be visible, in `video_duration_s` seconds of video, to count as present."""
    return min(
        config.short_video_support_fraction * video_duration_s,
        max(config.min_support_s, config.long_video_support_fraction * video_duration_s),
    )


def add_association_confidence(assignment: Array, perturbed_samples: Array, tracklets: Array) -> Array:
    """Return a copy whose `association_confidence` is the fraction of samples that make the same association."""
    assignment = assignment.copy()
    rows = np.flatnonzero((tracklets["visible_duration_s"] >= MIN_LONG_TRACKLET_S) & (assignment["pig_id"] > 0))
    rows = rows[np.argsort(assignment["pig_id"][rows], kind="stable")]
    is_same_pig = np.diff(assignment["pig_id"][rows]) == 0
    earlier_rows, later_rows = rows[:-1][is_same_pig], rows[1:][is_same_pig]
    assignment["association_confidence"][later_rows] = (
        perturbed_samples[:, earlier_rows] == perturbed_samples[:, later_rows]
    ).mean(axis=0)
    return assignment


def _solve_unassigned(
    tracklet_set: TrackletSet,
    assignment: Array,
    known: list[GalleryEntry],
    head_count: int | None,
    new_ids: Iterator[int],
) -> Array:
    """Solve as if nothing were assigned, then copy pig IDs along each trajectory from its nearest assigned tracklet.

    Animals beyond `head_count` get an identity in the search, so that they take no pig's ID, but no ID of their own.

    Args:
        tracklet_set: The tracklets.
        assignment: A row for each, of which at least the first is unassigned.
        known: The active pigs before the first tracklet.
        head_count: The maximum number of pig IDs, or None if it is unknown.
        new_ids: Allocates the IDs of new pigs.

    Returns:
        The completed assignment.
    """
    tracklets, is_unassigned = tracklet_set.tracklets, assignment["pig_id"] == UNASSIGNED_ID
    pig_ids = sorted({*(entry.id for entry in known), *assignment["pig_id"][assignment["pig_id"] > 0].tolist()})
    expected_count = max(tracklet_set.head_count, head_count or 0)
    capacity = expected_count + expected_count // 2 + 2 if head_count is None else expected_count
    problem = tracklet_set.build_problem(known, max(capacity, len(pig_ids)), expected_count)
    beam_identities, samples = run_beam_search(problem)
    identities = refine_assignment(problem, beam_identities) if tracklet_set.is_full_day else beam_identities

    proposed, new_trajectories = create_unassigned(len(assignment)), []
    proposed["pig_id"] = CLUTTER_ID
    marginal_confidence = (
        compute_marginal_confidence(problem, identities) if tracklet_set.is_full_day else np.zeros(len(identities))
    )
    for identity in dict.fromkeys(identities[identities != CLUTTER_ID].tolist()):
        rows = np.flatnonzero(identities == identity)
        reference_rows = rows[assignment["pig_id"][rows] > 0]
        reference_ids, reference_times_s, reference_samples = (
            assignment["pig_id"][reference_rows],
            tracklets["time_s"][reference_rows],
            samples[:, reference_rows],
        )
        if identity < len(known):
            reference_ids = np.insert(reference_ids, 0, known[identity].id)
            reference_times_s = np.insert(
                reference_times_s, 0, min(known[identity].last_seen_s, tracklets["time_s"][0, FIRST]), axis=0
            )
            reference_samples = np.insert(reference_samples, 0, beam_identities[rows[0]], axis=1)
        if len(reference_ids):
            nearest = _find_nearest_intervals(reference_times_s, tracklets["time_s"][rows])
            proposed["pig_id"][rows] = reference_ids[nearest]
            agreement = _compute_agreement(samples[:, rows], reference_samples[:, nearest])
            proposed["identity_confidence"][rows] = np.maximum(agreement, marginal_confidence[rows])
        elif is_unassigned[rows].any():
            new_trajectories.append(rows)
    for rows in _select_new_pigs(
        tracklet_set, new_trajectories, None if head_count is None else max(head_count - len(pig_ids), 0)
    ):
        pig_ids.append(next(new_ids))
        proposed["pig_id"][rows] = pig_ids[-1]
        duration_s = tracklets["visible_duration_s"][rows]
        agreement = _compute_agreement(
            samples[:, rows], _find_majority_identities(samples[:, rows], duration_s)[:, None]
        )
        # The two estimates may take different animals for the new pig, so one is chosen for the entire trajectory.
        proposed["identity_confidence"][rows] = max(agreement, marginal_confidence[rows], key=duration_s.dot)

    solved = np.where(is_unassigned, proposed, assignment)
    if (assignment["pig_id"] > 0).any():
        _resolve_conflicts(solved, is_unassigned, tracklets, pig_ids)
    return np.where(is_unassigned, add_association_confidence(solved, samples, tracklets), assignment)


def _select_new_pigs(tracklet_set: TrackletSet, trajectories: list[Array], vacancy_count: int | None) -> list[Array]:
    """Return the trajectories that were visible for long enough, limited to the `vacancy_count` longest."""
    support_s = tracklet_set.support_s if vacancy_count is None else tracklet_set.tracklets["visible_duration_s"]
    durations_s = np.array([support_s[rows].sum() for rows in trajectories])
    longest = np.argsort(-durations_s, kind="stable")[:vacancy_count]
    min_support_s = compute_min_support_s(tracklet_set.counted_duration_s, tracklet_set.config.population)
    return [trajectories[index] for index in sorted(longest) if durations_s[index] >= min_support_s]


def _compute_agreement(samples: Array, identities: Array) -> Array:
    """Return, for each tracklet, the fraction of `samples` that equal `identities` and are not clutter."""
    return ((samples == identities) & (samples != CLUTTER_ID)).mean(axis=0)


def _find_majority_identities(samples: Array, duration_s: Array) -> Array:
    """Return, for each sample, the identity that has the greatest total duration."""
    return np.array([np.bincount(sample + 1, duration_s * (sample != CLUTTER_ID)).argmax() - 1 for sample in samples])


def _find_nearest_intervals(references_s: Array, queries_s: Array) -> Array:
    """Return the index of the reference nearest to each query. Both are sorted start and end times, shape (N, 2)."""
    following = np.searchsorted(references_s[:, FIRST], queries_s[:, FIRST], "right")
    preceding, following = np.maximum(following - 1, 0), np.minimum(following, len(references_s) - 1)
    gap_before_s, gap_after_s = (
        queries_s[:, FIRST] - references_s[preceding, LAST],
        references_s[following, FIRST] - queries_s[:, LAST],
    )
    return np.where(gap_before_s <= gap_after_s, preceding, following)


def _resolve_conflicts(assignment: Array, is_movable: Array, tracklets: Array, pig_ids: list[int]) -> None:
    """Move each movable tracklet whose pig is elsewhere at the time to a free pig, or else to clutter, in place."""
    start_s, end_s = tracklets["time_s"].T
    fixed_rows = {pig_id: np.flatnonzero(~is_movable & (assignment["pig_id"] == pig_id)) for pig_id in pig_ids}
    fixed_times_s = {pig_id: (start_s[rows], np.maximum.accumulate(end_s[rows])) for pig_id, rows in fixed_rows.items()}
    occupied_until_s = dict.fromkeys(pig_ids, -np.inf)
    substitute_ids: dict[int, int] = {}

    def is_free(pig_id: int, row: int) -> bool:
        exclusive_start_s, exclusive_end_s = (
            min(start_s[row] + MAX_OVERLAP_S, end_s[row]),
            max(end_s[row] - MAX_OVERLAP_S, start_s[row]),
        )
        fixed_start_s, fixed_end_s = fixed_times_s[pig_id]
        started_count = np.searchsorted(fixed_start_s, exclusive_end_s, "right")
        return occupied_until_s[pig_id] < exclusive_start_s and not (
            started_count and fixed_end_s[started_count - 1] >= exclusive_start_s
        )

    for row in np.flatnonzero(is_movable & (assignment["pig_id"] > 0)).tolist():
        pig_id = proposed_id = int(assignment["pig_id"][row])
        if not is_free(pig_id, row):
            candidate_ids = [
                substitute_ids.get(proposed_id, proposed_id),
                *sorted(pig_ids, key=occupied_until_s.__getitem__),
            ]
            pig_id = next((candidate_id for candidate_id in candidate_ids if is_free(candidate_id, row)), CLUTTER_ID)
            assignment["pig_id"][row], assignment["identity_confidence"][row] = pig_id, 0
        if pig_id != CLUTTER_ID:
            occupied_until_s[pig_id], substitute_ids[proposed_id] = end_s[row], pig_id
