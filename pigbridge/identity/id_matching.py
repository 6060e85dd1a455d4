"""Gives the identities of a new solution the pig IDs under which their tracklets have been published."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from pigbridge.array_utils import Array
from pigbridge.identity.assignment import create_unassigned
from pigbridge.identity.repository import Assignment

FIRST_PLACEHOLDER_ID = 2**62
"""Until they are matched, the new pigs of a solution are numbered from here."""
_ANCHOR_WEIGHT_S = 1e10
"""The weight of a tracklet that must keep its ID. It outweighs all other terms of the matching."""
_KNOWN_PIG_WEIGHT_S = 1e7
"""Outweighs any shared time, so that a pig of earlier video is not replaced by an additional one."""
_TIE_BREAK_WEIGHT_S = 1e-3


def select_published_ids(committed: Assignment, excluded_ids: set[int], numbered_ids: set[int]) -> Array:
    """Return each tracklet's ID before evidence was applied, so that a correction can still be undone after matching.

    A pig that was added for its painted number has tracklets only in the corrected layer, so it is taken from there.
    """
    rows = committed.overlay_pigs(create_unassigned(len(committed.tracklet_ids)), committed.pig_ids - excluded_ids)
    added_ids = numbered_ids - {*rows["pig_id"].tolist(), *excluded_ids}
    return np.where(np.isin(committed.corrected["pig_id"], list(added_ids)), committed.corrected, rows)["pig_id"]


def compute_matching_weights_s(tracklets: Array, anchored_tracklet_ids: list[int]) -> Array:
    """Return each tracklet's visible duration, or a weight that dominates the matching if it is anchored."""
    is_anchored = np.isin(tracklets["tracklet_id"], anchored_tracklet_ids)
    return np.where(is_anchored, _ANCHOR_WEIGHT_S, tracklets["visible_duration_s"])


def match_pig_ids(
    solved_ids: Array, published_ids: Array, weights_s: Array, known_ids: Collection[int], new_ids: Iterator[int]
) -> Array:
    """Relabel a solution so that as much tracklet time as possible keeps its ID. The partition is unchanged.

    Args:
        solved_ids: Each tracklet's identity: the ID of a pig of other video, a placeholder for a new pig, or clutter.
        published_ids: Each tracklet's published pig ID, or a negative number if it has none.
        weights_s: From `compute_matching_weights_s`.
        known_ids: The active pigs, visible or not. They can exchange IDs with each other and with new pigs.
        new_ids: Allocates an ID for each identity that matches no published or known pig, in order of appearance.

    Returns:
        The pig ID of each tracklet. A new pig gets an existing ID only if it shares a tracklet with that pig.
    """
    visible_identities = dict.fromkeys(solved_ids[solved_ids > 0].tolist())
    known = sorted({*known_ids, *(identity for identity in visible_identities if identity < FIRST_PLACEHOLDER_ID)})
    identities = np.array([*dict.fromkeys([*known, *visible_identities])], int)
    candidates = np.array([*dict.fromkeys([*known, *published_ids[published_ids > 0].tolist()])], int)
    shared_s = ((solved_ids == identities[:, None]) * weights_s) @ (published_ids[:, None] == candidates)
    is_allowed = shared_s > 0
    is_allowed[: len(known), : len(known)] = True
    scores = shared_s + _TIE_BREAK_WEIGHT_S * (identities[:, None] == candidates)
    scores[:, : len(known)] += _KNOWN_PIG_WEIGHT_S
    matches = {
        identities[row]: candidates[column]
        for row, column in zip(*linear_sum_assignment(scores * is_allowed, maximize=True), strict=True)
        if is_allowed[row, column]
    }
    pig_ids = solved_ids.copy()
    for identity in visible_identities:
        pig_ids[solved_ids == identity] = matches.get(identity) or next(new_ids)
    return pig_ids
