"""Reassigns tracklets to agree with corrections, RFID reads and painted numbers.

Only such evidence may move a tracklet between pigs. `pig_ids` holds the pig ID of each tracklet, and `identity_ids`
that of each identity index, with the known pigs first.
"""

import logging
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from pigbridge.array_utils import Array
from pigbridge.identity.assignment import add_association_confidence
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, AssignmentProblem, run_beam_search
from pigbridge.identity.evidence import CORRECTION_LOG_ODDS, IdentityEvidence, compute_lookahead_scores
from pigbridge.identity.gallery import GalleryEntry
from pigbridge.identity.refinement import compute_marginal_confidence, compute_reid_confidence, refine_assignment
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.pen.events import PIG_ID_PREFIX

logger = logging.getLogger(__name__)


def assign_new_tags(
    evidence: IdentityEvidence, ids_by_label: dict[str, int], pig_ids: Array, untagged_ids: list[int]
) -> dict[int, str]:
    """Match each label that has no pig yet to the pig whose tracklets carry its earliest evidence.

    Args:
        evidence: The log odds of each label on each tracklet.
        ids_by_label: The labels that already have a pig.
        pig_ids: The pig of each tracklet.
        untagged_ids: The pigs that can receive a label.

    Returns:
        The new label of each matched pig.
    """
    new_columns = [
        column
        for column, label in enumerate(evidence.names)
        if label not in ids_by_label and evidence.log_odds[:, column].any() and not label.startswith(PIG_ID_PREFIX)
    ]
    discounted_log_odds = evidence.log_odds / np.maximum((evidence.log_odds > 0).cumsum(axis=0), 1) ** 2
    scores = discounted_log_odds[:, new_columns].T @ (pig_ids[:, None] == np.array(untagged_ids, int))
    return {
        untagged_ids[pig_index]: evidence.names[new_columns[label_index]]
        for label_index, pig_index in zip(*linear_sum_assignment(-scores), strict=True)
    }


def find_disputed_tracklets(
    evidence: IdentityEvidence, ids_by_label: dict[str, int], pig_ids: Array, min_log_odds: float = 0.0
) -> Array:
    """Flag the tracklets whose evidence for another pig exceeds that for their own, and reaches `min_log_odds`."""
    is_assigned = np.array([ids_by_label.get(label, 0) for label in evidence.names], int) == pig_ids[:, None]
    log_odds = evidence.log_odds * np.array([label in ids_by_label for label in evidence.names], bool)
    max_log_odds = log_odds.max(axis=1, initial=0)
    return (max_log_odds > (log_odds * is_assigned).sum(axis=1)) & (max_log_odds >= min_log_odds)


def apply_evidence(
    tracklet_set: TrackletSet,
    assignment: Array,
    known: list[GalleryEntry],
    evidence: IdentityEvidence,
    ids_by_label: dict[str, int],
    painted_numbers: dict[int, int],
) -> Array:
    """Solve again with the evidence as unary scores.

    Only the pigs involved in a dispute exchange tracklets, unless a correction requires more or a full day has
    painted numbers. The confidence of every tracklet benefits from the evidence.

    Args:
        tracklet_set: The tracklets.
        assignment: A row of `ASSIGNMENT_DTYPE` for each, from the video alone. It is not modified.
        known: The active pigs before this video.
        evidence: The log odds of each label on each tracklet.
        ids_by_label: The pig of each label. Other labels are ignored.
        painted_numbers: The painted number of each pig that has one. Some of these may have no tracklet yet.

    Returns:
        The corrected assignment.
    """
    config, known_ids, pig_ids = tracklet_set.config, [entry.id for entry in known], assignment["pig_id"]
    identity_ids = np.array(list(dict.fromkeys([*known_ids, *pig_ids[pig_ids > 0].tolist(), *painted_numbers])), int)
    unary_scores, number_scores = np.zeros((2, len(assignment), len(identity_ids)))
    for label, log_odds in zip(evidence.names, evidence.log_odds.T, strict=True):
        unary_scores[:, identity_ids == ids_by_label.get(label)] += log_odds[:, None]
    if tracklet_set.number_scores:
        numbers = [painted_numbers.get(pig_id, 0) for pig_id in identity_ids.tolist()]
        number_scores = config.painted_numbers.score_weight * tracklet_set.number_scores.log_odds[:, numbers]
    shows_number = number_scores >= np.maximum(
        number_scores.max(axis=1, keepdims=True, initial=0), config.painted_numbers.min_dispute_log_odds
    )
    shows_other_number = shows_number.any(axis=1) & ~(shows_number & (identity_ids == pig_ids[:, None])).any(axis=1)
    is_numbered_day = bool(painted_numbers) and tracklet_set.is_full_day
    if not (unary_scores.any() or shows_other_number.any() or is_numbered_day):
        return assignment

    is_disputed = find_disputed_tracklets(evidence, ids_by_label, pig_ids) | shows_other_number
    is_involved = np.isin(identity_ids, pig_ids[is_disputed])
    is_involved |= ((unary_scores > 0) | shows_number)[is_disputed].any(axis=0)
    first_tracklet_scores = _score_first_tracklets(
        pig_ids, identity_ids, len(known), config.evidence.first_tracklet_log_odds
    )
    first_tracklet_scores *= ~np.isin(identity_ids, list(painted_numbers))
    lookahead_scores = np.zeros_like(unary_scores)
    if unary_scores.any():
        initial_samples = _sample_identities(tracklet_set, known, identity_ids, number_scores + first_tracklet_scores)
        lookahead_scores = compute_lookahead_scores(unary_scores, initial_samples, config.evidence)
    anonymous_ids = (
        np.setdiff1d(identity_ids[~unary_scores.any(axis=0)], [*known_ids, *painted_numbers])
        if painted_numbers
        else identity_ids[:0]
    )
    is_required = unary_scores >= CORRECTION_LOG_ODDS
    unary_scores += (
        number_scores
        + (0 if painted_numbers else first_tracklet_scores)
        - CORRECTION_LOG_ODDS * _find_conflicting_tracklets(is_required, tracklet_set.tracklets)
    )

    def count_violations(ids: Array) -> int:
        return (is_required & (identity_ids != ids[:, None])).sum()

    # Prefer a solution that moves only the involved pigs' tracklets, unless it violates more corrections.
    rows = np.flatnonzero(np.isin(pig_ids, identity_ids[is_involved]) | is_disputed)
    solved_ids, is_partial = pig_ids.copy(), not (is_involved.all() or is_numbered_day)
    if is_partial and len(rows):
        involved_known = [entry for entry, involved in zip(known, is_involved, strict=False) if involved]
        scores = unary_scores[rows][:, is_involved], lookahead_scores[rows][:, is_involved]
        solved_ids[rows], _ = _search_pig_ids(
            tracklet_set.select_rows(rows), involved_known, identity_ids[is_involved], *scores
        )
    if is_partial and not count_violations(solved_ids):
        samples = _sample_identities(tracklet_set, known, identity_ids, unary_scores, lookahead_scores)
    else:
        full_ids, samples = _search_pig_ids(tracklet_set, known, identity_ids, unary_scores, lookahead_scores)
        solved_ids = min(solved_ids, full_ids, key=count_violations) if is_partial else full_ids
    solved_ids = _enforce_corrections(solved_ids, identity_ids, is_required, tracklet_set.tracklets)
    corrected, duration_s = assignment.copy(), tracklet_set.tracklets["visible_duration_s"]
    corrected["pig_id"] = _align_anonymous_ids(pig_ids, solved_ids, anonymous_ids, duration_s)

    sampled_ids = [
        _align_anonymous_ids(corrected["pig_id"], sample, anonymous_ids, duration_s)
        for sample in np.append(identity_ids, CLUTTER_ID)[samples]
    ]
    corrected["identity_confidence"] = (np.array(sampled_ids) == corrected["pig_id"]).mean(axis=0)
    if tracklet_set.is_full_day:
        marginal_confidence = compute_marginal_confidence(
            _build_labeled_problem(tracklet_set, known, identity_ids, unary_scores),
            _convert_to_identity_indexes(corrected["pig_id"], identity_ids.tolist()),
        )
        corrected["identity_confidence"] = np.maximum(corrected["identity_confidence"], marginal_confidence)
    is_assigned = identity_ids == corrected["pig_id"][:, None]
    assigned_scores = (unary_scores * is_assigned).sum(axis=1)
    if painted_numbers and tracklet_set.is_partial_view:
        margins = assigned_scores - np.where(is_assigned, 0, unary_scores).max(axis=1)
        max_confidence = expit(
            config.painted_numbers.confidence_intercept + config.painted_numbers.confidence_slope * margins
        )
        corrected["identity_confidence"] = np.minimum(corrected["identity_confidence"], max_confidence)
    corrected["identity_confidence"][assigned_scores >= CORRECTION_LOG_ODDS] = 1
    return add_association_confidence(corrected, samples, tracklet_set.tracklets)


def apply_overnight_uncertainty(
    tracklet_set: TrackletSet, assignment: Array, known: list[GalleryEntry], verified_ids: set[int]
) -> Array:
    """Cap each tracklet's confidence at the probability that its pig was re-identified correctly.

    Args:
        tracklet_set: The tracklets of a full day.
        assignment: A row of `ASSIGNMENT_DTYPE` for each. It is not modified.
        known: The active pigs before this day. Each is compared with its trajectory's appearance and first position.
        verified_ids: The pigs that a tag, a correction or a painted number identifies. They are not capped.

    Returns:
        The assignment with the capped confidences.
    """
    if not known or not len(assignment):
        return assignment
    identity_ids = list(
        dict.fromkeys([*(entry.id for entry in known), *assignment["pig_id"][assignment["pig_id"] > 0].tolist()])
    )
    problem = tracklet_set.build_problem(
        known, len(identity_ids) + len(known) * tracklet_set.is_partial_view, len(identity_ids)
    )
    confidences = compute_reid_confidence(problem, _convert_to_identity_indexes(assignment["pig_id"], identity_ids))
    assignment = assignment.copy()
    for entry, confidence in zip(known, confidences, strict=True):
        if entry.id not in verified_ids:
            rows = assignment["pig_id"] == entry.id
            assignment["identity_confidence"][rows] = np.minimum(assignment["identity_confidence"][rows], confidence)
    return assignment


def compute_id_permutation(last_tracklet_ids: dict[int, int], known: list[GalleryEntry]) -> dict[int, int]:
    """Find the pig IDs that have moved to other animals since a day was committed.

    Args:
        last_tracklet_ids: Each pig's last tracklet before that day, as it was at the time of the commit.
        known: The pigs before that day, as they are now.

    Returns:
        A permutation from old to new pig IDs, without the unchanged ones.
    """
    owner_ids = {entry.tracklet_id: entry.id for entry in known}
    permutation = {
        old_id: owner_ids[tracklet_id]
        for old_id, tracklet_id in last_tracklet_ids.items()
        if owner_ids.get(tracklet_id, old_id) != old_id
    }
    # Close each open chain into a cycle.
    for chain_start in [old_id for old_id in permutation if old_id not in permutation.values()]:
        chain_end = chain_start
        while chain_end in permutation:
            chain_end = permutation[chain_end]
        permutation[chain_end] = chain_start
    return permutation


def is_permutation_refuted(
    tracklet_set: TrackletSet, pig_ids: Array, known: list[GalleryEntry], permutation: dict[int, int]
) -> bool:
    """Check whether a day's committed IDs are correct despite an ID switch that was corrected on the previous day.

    Args:
        tracklet_set: The day's tracklets.
        pig_ids: The committed pig of each.
        known: The pigs before the day, after the correction.
        permutation: From `compute_id_permutation`.

    Returns:
        Whether the permuted pigs already match their gallery entries, so that the permutation must not be applied.
    """
    config = tracklet_set.config
    involved = [entry for entry in known if entry.id in permutation]
    rows = np.flatnonzero(np.isin(pig_ids, list(permutation)))[: config.evidence.max_refutation_tracklets]
    if len(involved) < len(permutation) or not len(rows):
        return False
    identity_ids = np.array([entry.id for entry in involved])
    samples = _sample_identities(tracklet_set.select_rows(rows), involved, identity_ids)
    agreement = (np.append(identity_ids, CLUTTER_ID)[samples] == pig_ids[rows]).mean(axis=0)
    mean_agreement = np.average(agreement, weights=tracklet_set.tracklets["visible_duration_s"][rows])
    logger.debug(
        "Without the permutation %s, committed IDs agree with the gallery by %.2f", permutation, mean_agreement
    )
    return bool(mean_agreement >= config.evidence.min_refutation_agreement)


def _align_anonymous_ids(reference_ids: Array, pig_ids: Array, anonymous_ids: Array, duration_s: Array) -> Array:
    """Permute `anonymous_ids` in `pig_ids` to match `reference_ids`. The search orders such IDs at random."""
    membership, reference_membership = pig_ids == anonymous_ids[:, None], reference_ids == anonymous_ids[:, None]
    pig_ids = pig_ids.copy()
    for row, column in zip(
        *linear_sum_assignment((membership * duration_s) @ reference_membership.T, maximize=True), strict=True
    ):
        pig_ids[membership[row]] = anonymous_ids[column]
    return pig_ids


def _find_conflicting_tracklets(is_required: Array, tracklets: Array) -> Array:
    """Flag the pairs of tracklet and identity that a correction rules out, so that the search avoids them in advance.

    Args:
        is_required: The pairs that corrections require, shape (tracklets, identities).
        tracklets: Rows of `TRACKLET_DTYPE`.

    Returns:
        The same shape, true where the identity is required for another tracklet at the same time.
    """
    start_s, end_s = tracklets["time_s"].T
    is_conflicting = np.zeros(is_required.shape, bool)
    for row, identity in np.argwhere(is_required):
        overlap_end_s, overlap_start_s = np.minimum(end_s, end_s[row]), np.maximum(start_s, start_s[row])
        is_nested = np.where(start_s < start_s[row], end_s >= end_s[row], end_s <= end_s[row])
        is_conflicting[:, identity] |= (overlap_end_s - overlap_start_s >= MAX_OVERLAP_S) | is_nested
    return is_conflicting & ~is_required


def _enforce_corrections(pig_ids: Array, identity_ids: Array, is_required: Array, tracklets: Array) -> Array:
    """Apply the corrections that the search violated, making conflicting tracklets clutter. Skip contradictory ones."""
    pig_ids = pig_ids.copy()
    for row, identity in np.argwhere(is_required & (identity_ids != pig_ids[:, None])):
        single_correction = np.zeros_like(is_required)
        single_correction[row, identity] = True
        is_conflicting = _find_conflicting_tracklets(single_correction, tracklets)[:, identity]
        if is_required[row].sum() == 1 and not is_required[is_conflicting, identity].any():
            pig_ids[is_conflicting & (pig_ids == identity_ids[identity])] = CLUTTER_ID
            pig_ids[row] = identity_ids[identity]
    return pig_ids


def _score_first_tracklets(pig_ids: Array, identity_ids: Array, known_count: int, log_odds: float) -> Array:
    """Return unary scores that give each new pig `log_odds` on its first tracklet."""
    scores = np.zeros((len(pig_ids), len(identity_ids)))
    for identity in range(known_count, len(identity_ids)):
        scores[np.argmax(pig_ids == identity_ids[identity]), identity] = log_odds
    return scores


def _search_pig_ids(
    tracklet_set: TrackletSet,
    known: list[GalleryEntry],
    identity_ids: Array,
    unary_scores: Array,
    lookahead_scores: Array,
) -> tuple[Array, Array]:
    """Return each tracklet's best pig ID among `identity_ids`, and the perturbed samples as identity indexes."""
    problem = _build_labeled_problem(tracklet_set, known, identity_ids, unary_scores, lookahead_scores)
    identities, samples = run_beam_search(problem)
    if tracklet_set.is_full_day:
        identities = refine_assignment(problem, identities)
    return np.append(identity_ids, CLUTTER_ID)[identities], samples


def _sample_identities(
    tracklet_set: TrackletSet, known: list[GalleryEntry], identity_ids: Array, *scores: Array
) -> Array:
    """Return only the samples of `_search_pig_ids`. They do not depend on the width of the unperturbed search."""
    problem = _build_labeled_problem(tracklet_set, known, identity_ids, *scores)
    config = replace(problem.config, beam_search=replace(problem.config.beam_search, beam_width=1))
    return run_beam_search(replace(problem, config=config))[1]


def _build_labeled_problem(
    tracklet_set: TrackletSet,
    known: list[GalleryEntry],
    identity_ids: Array,
    unary_scores: Array | None = None,
    lookahead_scores: Array | None = None,
) -> AssignmentProblem:
    start_s, end_s = np.sort(tracklet_set.tracklets["time_s"], axis=0).T
    max_concurrent = int((np.arange(1, len(start_s) + 1) - np.searchsorted(end_s, start_s)).max())
    problem = replace(
        tracklet_set.build_problem(known, len(identity_ids), min(max_concurrent, len(identity_ids))),
        has_labeled_identities=True,
    )
    if unary_scores is None:
        return problem
    if tracklet_set.number_scores:
        variance_factor = problem.config.painted_numbers.appearance_variance_factor
        problem = replace(problem, within_variance=problem.within_variance * variance_factor)
    if lookahead_scores is None:
        lookahead_scores = np.zeros_like(unary_scores)
    known_padding = np.zeros((len(known), len(identity_ids)))
    return replace(
        problem,
        unary_scores=np.vstack([known_padding, unary_scores]),
        lookahead_scores=np.vstack([known_padding, lookahead_scores]),
    )


def _convert_to_identity_indexes(pig_ids: Array, identity_ids: list[int]) -> Array:
    indexes = {pig_id: index for index, pig_id in enumerate(identity_ids)}
    return np.array([indexes.get(pig_id, CLUTTER_ID) for pig_id in pig_ids.tolist()], int)
