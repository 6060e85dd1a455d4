"""Local search that swaps runs of tracklets between two identities, by the score of their complete trajectories.

`assignment` holds the identity index of every tracklet, with the known pigs' last tracklets first. `log_odds` holds the
unary scores, shape (tracklets, identities).
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.association_scores import compute_birth_score
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, AssignmentProblem, compute_clutter_scores
from pigbridge.identity.belief_propagation import score_tracklet_pairs
from pigbridge.identity.tracklets import FIRST

_NO_TRACKLET = -1
_MAX_TABULATED_TRACKLETS = 1000
_MAX_TABULATED_TRACKLETS_PER_IDENTITY = 20
"""Within both limits, scoring all tracklet pairs once is faster than scoring for each pair of identities."""
_PairScorer = Callable[[Array, Array], Array]
"""Maps earlier and later tracklet rows to the score of each pair."""


def refine_by_swaps(problem: AssignmentProblem, assignment: Array, log_odds: Array) -> Array:
    """Return a copy of `assignment` with the best swaps of each identity pair applied. Its score is never lower."""
    config, assignment, score_pairs = problem.config.refinement, assignment.copy(), _create_pair_scorer(problem)
    for first, second in _rank_identity_pairs(assignment, log_odds, config.swap_tracklet_budget):
        rows = np.flatnonzero((assignment == first) | (assignment == second))
        if not len(rows):
            continue
        current, opposite = assignment[rows], first + second - assignment[rows]
        is_swapped = _find_swapped_tracklets(problem, score_pairs, rows, current, opposite, log_odds)
        if is_swapped.any():
            proposed = np.where(is_swapped, opposite, current)
            proposed_score = _score_trajectories(score_pairs, rows, proposed, log_odds)
            if proposed_score - _score_trajectories(score_pairs, rows, current, log_odds) > config.min_swap_gain:
                assignment[rows] = proposed
    return assignment


def compute_total_score(problem: AssignmentProblem, assignment: Array, log_odds: Array) -> float:
    """Sum the birth, association, unary and clutter scores of `assignment`."""
    rows = np.flatnonzero(assignment != CLUTTER_ID)
    trajectory_score = _score_trajectories(partial(_score_transitions, problem), rows, assignment[rows], log_odds)
    clutter_scores = compute_clutter_scores(problem.tracklets[assignment == CLUTTER_ID], problem.config.beam_search)
    return trajectory_score + clutter_scores.sum()


def _rank_identity_pairs(assignment: Array, log_odds: Array, tracklet_budget: int) -> Iterator[tuple[int, int]]:
    """Return identity pairs in descending order of potential unary gain, as far as `tracklet_budget` allows."""
    rows = np.flatnonzero(assignment != CLUTTER_ID)
    counts, swap_gain = np.bincount(assignment[rows], minlength=log_odds.shape[1]), np.zeros((log_odds.shape[1],) * 2)
    np.add.at(swap_gain, assignment[rows], np.maximum(log_odds[rows] - log_odds[rows, assignment[rows], None], 0))
    first, second = np.nonzero(np.triu(np.outer(counts, counts), 1))
    order = np.argsort(-(swap_gain + swap_gain.T)[first, second], kind="stable")
    order = order[(counts[first] + counts[second])[order].cumsum() <= tracklet_budget]
    return zip(first[order].tolist(), second[order].tolist(), strict=True)


def _find_swapped_tracklets(
    problem: AssignmentProblem, score_pairs: _PairScorer, rows: Array, current: Array, opposite: Array, log_odds: Array
) -> Array:
    """Flag the `rows` to move from `current` to `opposite`. A swap starts and ends only where both have a gap."""
    start_s, end_s = problem.tracklets["time_s"][rows].T
    starts_block = np.append(True, np.maximum.accumulate(end_s)[:-1] < np.minimum(start_s + MAX_OVERLAP_S, end_s)[1:])
    blocks, predecessors, successors = starts_block.cumsum() - 1, [], []
    block_gains = np.bincount(
        blocks, np.where(rows < problem.known_count, -np.inf, log_odds[rows, opposite] - log_odds[rows, current])
    )
    for identity in (current[0], opposite[0]):
        padded_rows = np.concatenate([[_NO_TRACKLET], rows[current == identity], [_NO_TRACKLET]])
        boundaries = np.searchsorted(padded_rows[1:-1], rows[starts_block])
        predecessors.append(padded_rows[boundaries])
        successors.append(padded_rows[boundaries + 1])
    direct_scores, crossed_scores = score_pairs(
        np.concatenate(predecessors * 2), np.concatenate(successors + successors[::-1])
    ).reshape(2, 2, -1)
    return _decode_swap_states(block_gains, (crossed_scores - direct_scores).sum(axis=0))[blocks]


def _decode_swap_states(block_gains: Array, transition_gains: Array) -> Array:
    """Decide by Viterbi which blocks to swap, from the gain of swapping each and of changing state before it."""
    kept_score, swapped_score, backpointers = 0.0, -np.inf, []
    for block_gain, transition_gain in zip(block_gains.tolist(), transition_gains.tolist(), strict=True):
        backpointers.append(
            (swapped_score + transition_gain > kept_score, kept_score + transition_gain > swapped_score)
        )
        kept_score, swapped_score = (
            max(kept_score, swapped_score + transition_gain),
            max(swapped_score, kept_score + transition_gain) + block_gain,
        )
    is_swapped, states = swapped_score > kept_score, []
    for has_transition in reversed(backpointers):
        states.append(is_swapped)
        is_swapped ^= has_transition[is_swapped]
    return np.array(states[::-1], bool)


def _score_trajectories(score_pairs: _PairScorer, rows: Array, identities: Array, log_odds: Array) -> float:
    order = np.argsort(identities, kind="stable")
    rows, identities = rows[order], identities[order]
    predecessors = np.where(np.diff(identities, prepend=CLUTTER_ID) == 0, np.roll(rows, 1), _NO_TRACKLET)
    return float(score_pairs(predecessors, rows).sum() + log_odds[rows, identities].sum())


def _create_pair_scorer(problem: AssignmentProblem) -> _PairScorer:
    """Return `_score_transitions` for `problem`, backed by a lookup table if the problem is small."""
    max_tabulated = min(_MAX_TABULATED_TRACKLETS, _MAX_TABULATED_TRACKLETS_PER_IDENTITY * problem.identity_count)
    if len(problem.tracklets) > max_tabulated:
        return partial(_score_transitions, problem)
    rows = np.append(np.arange(len(problem.tracklets)), _NO_TRACKLET)
    table = _score_transitions(problem, rows.repeat(len(rows)), np.tile(rows, len(rows))).reshape(len(rows), -1)
    return lambda earlier_rows, later_rows: table[earlier_rows, later_rows]


def _score_transitions(problem: AssignmentProblem, earlier_rows: Array, later_rows: Array) -> Array:
    """Score pairs of rows: a birth without an earlier tracklet, and 0 if the later is absent or a known pig's."""
    birth_scores = compute_birth_score(
        np.maximum(problem.tracklets["clock_s"][later_rows, FIRST], 0), problem.config.association
    )
    scores = np.where(
        earlier_rows == _NO_TRACKLET, birth_scores, score_tracklet_pairs(problem, earlier_rows, later_rows)
    )
    return np.where(later_rows >= problem.known_count, scores, 0)
