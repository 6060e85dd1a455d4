"""Solves the identities of one batch in one interval of video, keeping the pig IDs that are already committed."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.assignment import UNASSIGNED_ID, assign_identities, compute_min_support_s, create_unassigned
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.constrained_assignment import (
    apply_evidence,
    apply_overnight_uncertainty,
    assign_new_tags,
    find_disputed_tracklets,
)
from pigbridge.identity.evidence import CORRECTION_LOG_ODDS, IdentityEvidence
from pigbridge.identity.gallery import Gallery, GalleryEntry, find_pig_by_label
from pigbridge.identity.id_matching import (
    FIRST_PLACEHOLDER_ID,
    compute_matching_weights_s,
    match_pig_ids,
    select_published_ids,
)
from pigbridge.identity.number_assignment import (
    NumberCandidates,
    assign_painted_numbers,
    filter_confirmed_numbers,
    find_verified_pigs,
    update_gallery_numbers,
)
from pigbridge.identity.repository import Assignment
from pigbridge.identity.tracklet_set import TrackletSet

logger = logging.getLogger(__name__)

_MAX_PAINTED_NUMBER_COUNT = 99


@dataclass
class IdentityConstraints:
    """The inputs of the solver other than the video."""

    head_count: int | None = None
    """The number of pigs in the pen, if it is known."""
    has_count_changed: bool = False
    """Whether the head count has changed since this video was committed."""
    is_full_day: bool = False
    """Whether the video is all that there is of a day, rather than the latest part of a live stream."""
    solve_afresh: bool = False
    """Whether the committed assignment supplies only the pig IDs, and not which tracklets belong together."""
    anchored_tracklet_ids: list[int] = field(default_factory=list)
    """With `solve_afresh`, the tracklets that keep their committed pig IDs, since a person has read a tag on them."""
    withdrawn_ids: set[int] = field(default_factory=set)
    """The pigs that exist only because of an event that has been removed, such as the start of a batch."""
    later_entries: list[GalleryEntry] = field(default_factory=list)
    """The pigs as they first appeared in later video that is already committed."""
    names: dict[int, str] = field(default_factory=dict)
    """The pigs' names, by pig ID."""
    tags: dict[int, str] = field(default_factory=dict)
    """The pigs' RFID tags, by pig ID."""
    evidence: IdentityEvidence | None = None
    """From corrections and RFID reads, with a row for each tracklet."""
    has_evidence_changed: bool = False
    """Whether that evidence has changed since this video was committed."""
    returned_ids: list[int] = field(default_factory=list)
    """The pigs that returned on this day, according to the events file."""
    painted_numbers: dict[int, int] = field(default_factory=dict)
    """Each pig's painted number when this video was committed."""


@dataclass
class IdentitySolution:
    """The result of `solve_identities`."""

    assignment: Assignment
    gallery: Gallery
    """The gallery at the end of the video."""
    new_tags: dict[int, str]
    """The tags and names that were matched to a pig for the first time, by pig ID."""


def solve_identities(
    tracklet_set: TrackletSet,
    committed: Assignment,
    gallery: Gallery,
    constraints: IdentityConstraints,
    new_ids: Iterator[int],
) -> IdentitySolution:
    """Assign every tracklet to a pig or to clutter: first from the video and the events, then with the evidence.

    Args:
        tracklet_set: The tracklets of one batch. Its `config` holds the parameters of every stage.
        committed: A row for each tracklet, unassigned where nothing has been committed.
        gallery: The pigs before this video.
        constraints: The inputs other than the video.
        new_ids: Allocates the IDs of new pigs.

    Returns:
        The assignment in the order of the tracklets, the updated gallery, and the newly matched tags.
    """
    labels = _get_evidence(constraints, len(committed.tracklet_ids))[1]
    gallery = gallery.reactivate_pigs(
        _resolve_labels(labels, gallery.batch_pig_ids, constraints, gallery.painted_numbers).values()
    )
    excluded_ids = {*gallery.departed_ids, *constraints.withdrawn_ids} - set(gallery.pig_ids)
    excluded_ids |= _find_superseded_pigs(committed, gallery)
    gallery = gallery.reactivate_pigs(committed.pig_ids - excluded_ids)
    fixed = committed
    if constraints.solve_afresh:
        fixed = Assignment.from_single_layer(committed.tracklet_ids, create_unassigned(len(committed.tracklet_ids)))
    gallery = gallery.reactivate_pigs(
        _recognize_inactive_pigs(tracklet_set, fixed, gallery, excluded_ids, constraints.head_count)
    )

    solver_ids = itertools.count(FIRST_PLACEHOLDER_ID) if constraints.solve_afresh else new_ids
    after_events = _assign_from_video(tracklet_set, fixed, gallery, excluded_ids, constraints, solver_ids)
    if constraints.solve_afresh:
        published_ids = select_published_ids(committed, excluded_ids, set(constraints.painted_numbers))
        weights_s = compute_matching_weights_s(tracklet_set.tracklets, constraints.anchored_tracklet_ids)
        after_events["pig_id"] = match_pig_ids(
            after_events["pig_id"], published_ids, weights_s, gallery.pig_ids, new_ids
        )
    if surplus_ids := _find_surplus_pigs(tracklet_set, fixed, after_events, gallery, constraints):
        logger.debug("Deactivating pigs %s, which exceed the head count of %s", surplus_ids, constraints.head_count)
        gallery = gallery.deactivate_pigs(surplus_ids)
        if np.isin(after_events["pig_id"], surplus_ids).any():
            remaining = _unassign_pigs(surplus_ids, after_events, fixed)
            after_events = _assign_from_video(
                tracklet_set, fixed, gallery, excluded_ids | set(surplus_ids), constraints, iter(()), remaining
            )
    # Only one displaced pig can be stored. One that an event removed takes precedence over one of a cancelled batch.
    initial = committed.overlay_pigs(after_events, excluded_ids)
    removed_ids = excluded_ids.intersection(gallery.departed_ids).union([] if constraints.solve_afresh else surplus_ids)
    initial = committed.overlay_pigs(initial, removed_ids)

    assignment = _relabel_returned_pigs(after_events, gallery, constraints.returned_ids)
    current_numbers = {
        pig_id: number for pig_id, number in gallery.painted_numbers.items() if pig_id in gallery.pig_ids
    }
    previous_numbers = {
        pig_id: number
        for pig_id, number in (constraints.painted_numbers | gallery.painted_numbers).items()
        if pig_id not in current_numbers and pig_id not in excluded_ids
    }
    is_unchanged = not constraints.has_evidence_changed and np.array_equal(
        after_events["pig_id"], fixed.after_events["pig_id"]
    )
    reusable = fixed.corrected if is_unchanged else None

    scores, numbers = tracklet_set.number_scores if len(assignment) else None, dict[int, int]()
    number_config = tracklet_set.config.painted_numbers
    candidates = _list_number_candidates(tracklet_set, assignment["pig_id"], gallery, constraints)
    if scores:
        numbers = assign_painted_numbers(
            scores, assignment["pig_id"], candidates, current_numbers, previous_numbers, new_ids, number_config
        )
    corrected, ids_by_label, new_tags = _correct_assignment(
        tracklet_set, assignment, reusable, gallery, constraints, numbers
    )
    if (
        scores
        and (
            confirmed := filter_confirmed_numbers(scores, corrected["pig_id"], numbers, current_numbers, number_config)
        )
        != numbers
    ):
        logger.debug("Reassigning painted numbers, since only %s of %s are confirmed", confirmed, numbers)
        previous_numbers = {pig_id: number for pig_id, number in confirmed.items() if pig_id not in current_numbers}
        candidates = replace(candidates, allow_unconfirmed=False)
        numbers = assign_painted_numbers(
            scores, assignment["pig_id"], candidates, current_numbers, previous_numbers, new_ids, number_config
        )
        corrected, ids_by_label, new_tags = _correct_assignment(
            tracklet_set, assignment, reusable, gallery, constraints, numbers
        )
        numbers = filter_confirmed_numbers(scores, corrected["pig_id"], numbers, current_numbers, number_config)

    gallery = gallery.reactivate_pigs(numbers)
    if constraints.is_full_day:
        verified_ids = {*ids_by_label.values()} - {*new_tags}
        verified_ids |= find_verified_pigs(scores, corrected["pig_id"], numbers, current_numbers, number_config)
        corrected = apply_overnight_uncertainty(tracklet_set, corrected, gallery.pigs, verified_ids)
    gallery = _update_gallery(tracklet_set, gallery, corrected, constraints)
    if scores and numbers:
        gallery = update_gallery_numbers(
            gallery, scores, corrected["pig_id"], numbers, number_config, infer_missing_number=constraints.is_full_day
        )
    if constraints.is_full_day:
        logger.debug(
            "Solved %d tracklets (%d new, %d clutter) for %d pigs; head count %s given and %d in view; partial view %s",
            len(corrected),
            (committed.initial["pig_id"] == UNASSIGNED_ID).sum(),
            (corrected["pig_id"] == CLUTTER_ID).sum(),
            len(gallery.pigs),
            constraints.head_count,
            tracklet_set.head_count,
            tracklet_set.is_partial_view,
        )
    return IdentitySolution(Assignment(committed.tracklet_ids, initial, after_events, corrected), gallery, new_tags)


def _find_superseded_pigs(committed: Assignment, gallery: Gallery) -> set[int]:
    """Return the displaced pigs that `gallery` lacks although it has their replacements, as after a batch is moved."""
    displaced_ids = committed.initial["pig_id"][np.isin(committed.after_events["pig_id"], gallery.pig_ids)]
    return set(displaced_ids[displaced_ids > 0].tolist()) - {*gallery.batch_pig_ids, *committed.after_events["pig_id"]}


def _correct_assignment(
    tracklet_set: TrackletSet,
    assignment: Array,
    reusable: Array | None,
    gallery: Gallery,
    constraints: IdentityConstraints,
    painted_numbers: dict[int, int],
) -> tuple[Array, dict[str, int], dict[int, str]]:
    """Apply RFID reads, corrections and painted numbers.

    Args:
        tracklet_set: The tracklets.
        assignment: Their pigs from the video and the events alone.
        reusable: The previous result, if no input has changed since.
        gallery: The pigs before this video.
        constraints: Holds the evidence, names and tags.
        painted_numbers: The painted number of each pig that has one.

    Returns:
        The corrected assignment, the pig of each label that has evidence, and the newly matched tags.
    """
    evidence, labels = _get_evidence(constraints, len(assignment))
    gallery = gallery.reactivate_pigs(painted_numbers)
    pig_ids = sorted({*gallery.pig_ids, *assignment["pig_id"][assignment["pig_id"] > 0].tolist(), *painted_numbers})
    ids_by_label = _resolve_labels(labels, pig_ids, constraints, painted_numbers)
    if painted_numbers and set(labels) - set(ids_by_label):
        # Apply the numbers first, so that a new tag goes to the pig whose number its tracklets show.
        assignment = apply_evidence(tracklet_set, assignment, gallery.pigs, evidence, ids_by_label, painted_numbers)
    untagged_ids = [
        pig_id for pig_id in pig_ids if pig_id not in ids_by_label.values() and pig_id not in constraints.tags
    ]
    new_tags = assign_new_tags(evidence, ids_by_label, assignment["pig_id"], untagged_ids)
    ids_by_label |= {label: pig_id for pig_id, label in new_tags.items()}

    if not (labels or painted_numbers):
        return assignment, ids_by_label, new_tags
    if (
        reusable is None
        or painted_numbers
        or find_disputed_tracklets(evidence, ids_by_label, reusable["pig_id"], CORRECTION_LOG_ODDS).any()
    ):
        corrected = apply_evidence(tracklet_set, assignment, gallery.pigs, evidence, ids_by_label, painted_numbers)
        return corrected, ids_by_label, new_tags
    logger.debug("Reusing the committed corrections, since the evidence for %d labels is unchanged", len(labels))
    return reusable, ids_by_label, new_tags


def _get_evidence(constraints: IdentityConstraints, tracklet_count: int) -> tuple[IdentityEvidence, list[str]]:
    """Return the evidence, empty if there is none, and the labels that have any."""
    evidence = constraints.evidence or IdentityEvidence([], np.zeros((tracklet_count, 0)))
    return evidence, [
        label for label, log_odds in zip(evidence.names, evidence.log_odds.T, strict=True) if log_odds.any()
    ]


def _resolve_labels(
    labels: list[str], pig_ids: list[int], constraints: IdentityConstraints, painted_numbers: dict[int, int]
) -> dict[str, int]:
    """Return the pig ID of each label that refers to one of `pig_ids`."""
    number_labels = {pig_id: str(number) for pig_id, number in painted_numbers.items()}
    matches = {
        label: find_pig_by_label(label, pig_ids, constraints.names, constraints.tags, number_labels) for label in labels
    }
    return {label: pig_id for label, pig_id in matches.items() if pig_id is not None}


def _list_number_candidates(
    tracklet_set: TrackletSet, assigned_ids: Array, gallery: Gallery, constraints: IdentityConstraints
) -> NumberCandidates:
    """Return the pigs that can receive a painted number. Only a full day may add a pig for one."""
    pig_ids = sorted({*gallery.pig_ids, *assigned_ids[assigned_ids > 0].tolist()})
    capacity = constraints.head_count or (
        _MAX_PAINTED_NUMBER_COUNT if tracklet_set.is_partial_view else tracklet_set.head_count
    )
    new_pig_ids = [pig_id for pig_id in pig_ids if pig_id not in gallery.pig_ids]
    return NumberCandidates(pig_ids, new_pig_ids, max(capacity - len(pig_ids), 0) * constraints.is_full_day)


def _recognize_inactive_pigs(
    tracklet_set: TrackletSet, committed: Assignment, gallery: Gallery, excluded_ids: set[int], head_count: int | None
) -> list[int]:
    """Return the inactive pigs whose appearance shows that they have returned, as far as `head_count` allows."""
    inactive = [entry for entry in gallery.inactive_pigs if entry.id not in excluded_ids]
    if not inactive or not len(committed.tracklet_ids) or (head_count is not None and head_count <= len(gallery.pigs)):
        return []
    llr = tracklet_set.compute_gallery_llr(inactive + gallery.pigs)
    config = tracklet_set.config.population
    is_match = (llr.max(axis=1) >= config.min_reactivation_llr) & (committed.after_events["pig_id"] < 0)
    support_s = np.bincount(llr.argmax(axis=1), tracklet_set.support_s * is_match, len(inactive))[: len(inactive)]
    min_support_s = compute_min_support_s(tracklet_set.counted_duration_s, config)
    returned_ids = [inactive[index].id for index in np.argsort(-support_s) if support_s[index] > min_support_s]
    return returned_ids[: None if head_count is None else head_count - len(gallery.pigs)]


def _assign_from_video(
    tracklet_set: TrackletSet,
    committed: Assignment,
    gallery: Gallery,
    excluded_ids: set[int],
    constraints: IdentityConstraints,
    new_ids: Iterator[int],
    partial_assignment: Array | None = None,
) -> Array:
    """Keep each tracklet's initial pig unless it is excluded, and solve the rest without evidence."""
    assignment = create_unassigned(len(committed.tracklet_ids)) if partial_assignment is None else partial_assignment
    assignment = committed.overlay_pigs(assignment, committed.pig_ids - excluded_ids)
    if not constraints.has_count_changed:
        assignment = np.where(
            (committed.after_events["pig_id"] == CLUTTER_ID) & (assignment["pig_id"] == UNASSIGNED_ID),
            committed.after_events,
            assignment,
        )
    later_entries = [entry for entry in constraints.later_entries if entry.id not in excluded_ids]
    head_count = constraints.head_count
    if partial_assignment is not None:  # no pig ID is added while others are being retired
        head_count = len({*gallery.pig_ids, *assignment["pig_id"][assignment["pig_id"] > 0].tolist()})
    return assign_identities(tracklet_set, assignment, gallery.pigs, head_count, new_ids, later_entries)


def _unassign_pigs(pig_ids: list[int], assignment: Array, committed: Assignment) -> Array:
    """Unassign these pigs' tracklets. Those first committed as theirs become clutter, and go to no other pig."""
    assignment = np.where(np.isin(assignment["pig_id"], pig_ids), create_unassigned(len(assignment)), assignment)
    assignment["pig_id"][np.isin(committed.initial["pig_id"], pig_ids)] = CLUTTER_ID
    return assignment


def _find_surplus_pigs(
    tracklet_set: TrackletSet,
    committed: Assignment,
    assignment: Array,
    gallery: Gallery,
    constraints: IdentityConstraints,
) -> list[int]:
    """Return the least visible pigs beyond the head count. Committed pigs stay, except on a batch's first day."""
    pig_ids = sorted({*gallery.pig_ids, *assignment["pig_id"][assignment["pig_id"] > 0].tolist()})
    if not constraints.is_full_day or constraints.head_count is None or not len(assignment):
        return []
    is_first_day_recount = constraints.has_count_changed and not gallery.batch_pig_ids
    protected_ids = set() if is_first_day_recount else set(committed.after_events["pig_id"].tolist())
    durations_s = {
        pig_id: tracklet_set.tracklets["visible_duration_s"][assignment["pig_id"] == pig_id].sum()
        for pig_id in pig_ids
        if pig_id not in protected_ids
    }
    surplus_count = max(len(pig_ids) - max(constraints.head_count, tracklet_set.head_count), 0)
    return sorted(durations_s, key=durations_s.__getitem__)[:surplus_count]


def _relabel_returned_pigs(assignment: Array, gallery: Gallery, returned_ids: list[int]) -> Array:
    """Restore the ID of a returned pig that was committed as a new one before the events file recorded its return."""
    assignment = assignment.copy()
    new_pig_ids = [
        pig_id
        for pig_id in dict.fromkeys(assignment["pig_id"].tolist())
        if pig_id > 0 and pig_id not in gallery.pig_ids
    ]
    unseen_ids = [pig_id for pig_id in returned_ids if pig_id in gallery.pig_ids and pig_id not in assignment["pig_id"]]
    for pig_id, new_pig_id in zip(unseen_ids, new_pig_ids, strict=False):
        assignment["pig_id"][assignment["pig_id"] == new_pig_id] = pig_id
    return assignment


def _update_gallery(
    tracklet_set: TrackletSet, gallery: Gallery, assignment: Array, constraints: IdentityConstraints
) -> Gallery:
    """Advance the gallery to the end of the video, deactivating pigs that timed out or exceed the head count."""
    visible_ids = set(assignment["pig_id"].tolist())
    entries = [
        entry.model_copy(
            update={
                "unseen_s": entry.unseen_s + tracklet_set.video_duration_s,
                "last_seen_s": entry.last_seen_s - tracklet_set.delay_s * (entry.id in visible_ids),
            }
        )
        for entry in tracklet_set.update_gallery_entries(gallery.pigs, assignment)
    ]
    gallery = gallery.model_copy(
        update={
            "pigs": entries,
            "is_partial_view": tracklet_set.is_partial_view,
            "count_histogram_s": tracklet_set.count_histogram_s.round(1).tolist(),
            "end_s": tracklet_set.end_s,
        }
    )
    timeout_s = tracklet_set.config.population.deactivation_timeout_s
    absent_ids = {entry.id for entry in entries if entry.unseen_s >= timeout_s and entry.id not in constraints.tags}
    if constraints.is_full_day and constraints.head_count is not None and len(assignment):
        most_recent_first = sorted(entries, key=lambda entry: entry.unseen_s)
        absent_ids |= {entry.id for entry in most_recent_first[max(constraints.head_count, tracklet_set.head_count) :]}
    return gallery.deactivate_pigs(absent_ids)
