"""Loopy belief propagation over the likely associations between tracklets, forward and backward in time.

Each tracklet has one identity, which arrives by one association and leaves by one. So a late RFID read reaches the
tracklets before it, and any number of identities can be permuted at once, which a search in time order cannot do.
"""

import numpy as np
from scipy.sparse import csr_array

from pigbridge.array_utils import Array
from pigbridge.identity.association_scores import compute_association_scores, compute_birth_score
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, AssignmentProblem, compute_clutter_scores
from pigbridge.identity.tracklets import FIRST, LAST

_MAX_LOG_ODDS = 22.0
"""Keeps products of messages within single precision."""
_SCORE_BATCH_SIZE = 32_768
"""The number of tracklet pairs that are scored together. Affects only speed and memory."""


class BeliefPropagation:
    """The graph of candidate associations of a problem, on which marginals can be computed for any unary scores.

    Args:
        problem: The T tracklets, with the known pigs' last ones first.
        assignment: An identity index for each of them. Its associations are always edges of the graph.
    """

    def __init__(self, problem: AssignmentProblem, assignment: Array) -> None:
        tracklet_count = len(problem.tracklets)
        self._sources, self._targets, scores = _build_edges(problem, assignment)
        self._edge_weights = np.exp(scores.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS), dtype=np.float32)[:, None]
        edges, ones = np.arange(len(scores)), np.ones(len(scores), np.float32)
        self._incoming_edges, self._outgoing_edges = (
            csr_array((ones, (rows, edges)), (tracklet_count, len(edges))) for rows in (self._targets, self._sources)
        )
        self._clutter_scores = compute_clutter_scores(problem.tracklets, problem.config.beam_search)
        self._birth_weights = _compute_birth_weights(problem, assignment)
        self._iteration_count = problem.config.refinement.propagation_iterations

    def compute_marginals(self, log_odds: Array, initial_assignment: Array | None = None) -> Array:
        """Compute the probability of each identity for each tracklet.

        Args:
            log_odds: Unary scores, shape (T, identities).
            initial_assignment: Initialises the messages, and so prevails where no evidence reaches. If None, they
                start uniform.

        Returns:
            Shape (T, identities + 1), with clutter in the last column. Each row sums to 1.
        """
        log_odds = np.column_stack([log_odds, self._clutter_scores])
        potentials = np.exp((log_odds - log_odds.max(axis=1, keepdims=True)).clip(-_MAX_LOG_ODDS), dtype=np.float32)
        unary, clutter = potentials[:, :-1], potentials[:, -1]
        sources, targets, weights, births = self._sources, self._targets, self._edge_weights, self._birth_weights
        initial = np.full(unary.shape, 1 / unary.shape[1], np.float32)
        if initial_assignment is not None:
            initial = (initial_assignment[:, None] == np.arange(unary.shape[1])) + np.float32(0.01) * initial
        forward, backward = weights * initial[sources], weights * initial[targets]
        incoming, outgoing = self._incoming_edges @ forward + births, self._outgoing_edges @ backward + 1
        for _ in range(self._iteration_count):
            forward = _compute_messages(unary * incoming, outgoing, backward, 1, clutter, sources) * weights
            incoming = self._incoming_edges @ forward + births
            backward = (
                _compute_messages(unary * outgoing, incoming, forward, births[targets], clutter, targets) * weights
            )
            outgoing = self._outgoing_edges @ backward + 1
        marginals = np.column_stack([unary.astype(float) * incoming * outgoing, clutter])
        return marginals / marginals.sum(axis=1, keepdims=True)


def _compute_messages(
    upstream: Array, downstream: Array, reverse_messages: Array, min_sum: Array | int, clutter: Array, senders: Array
) -> Array:
    """Compute the odds that each identity takes each edge, against all alternatives of the sending tracklet.

    Args:
        upstream: For each tracklet and identity, the unary potential times the message sum from the opposite side.
        downstream: For each tracklet and identity, the message sum on the side that is being sent to.
        reverse_messages: Each edge's own part of `downstream`, which is excluded.
        min_sum: The weight of taking no edge on that side, which bounds the difference against rounding errors.
        clutter: Each tracklet's clutter potential.
        senders: Each edge's sending tracklet.

    Returns:
        Shape (edges, identities).
    """
    messages = upstream.take(senders, axis=0)
    alternatives = np.maximum(downstream.take(senders, axis=0) - reverse_messages, min_sum)
    messages /= (np.einsum("jp,jp->j", messages, alternatives) + clutter[senders])[:, None]
    return np.minimum(messages, np.float32(np.exp(_MAX_LOG_ODDS)), out=messages)


def _compute_birth_weights(problem: AssignmentProblem, assignment: Array) -> Array:
    """Compute the odds that a tracklet has no predecessor.

    Args:
        problem: The T tracklets.
        assignment: A new identity may start at its first tracklet in this, or at one that ends before that starts.

    Returns:
        Shape (T, identities).
    """
    tracklets, rows = problem.tracklets, np.arange(len(assignment))[:, None]
    first_rows = np.argmax(assignment[:, None] == np.arange(problem.identity_count), axis=0)
    can_start = (tracklets["time_s"][:, None, LAST] < tracklets["time_s"][first_rows, FIRST]) | (rows == first_rows)
    can_start[:, : problem.known_count] = False
    birth_scores = compute_birth_score(np.maximum(tracklets["clock_s"][:, None, FIRST], 0), problem.config.association)
    min_log_odds = problem.config.refinement.unassociated_log_odds
    log_odds = np.where(can_start, np.maximum(birth_scores, min_log_odds), min_log_odds)
    return np.exp(np.where(rows < problem.known_count, 0, log_odds), dtype=np.float32)


def _build_edges(problem: AssignmentProblem, assignment: Array) -> tuple[Array, Array, Array]:
    """Return the earlier row, the later row and the score of each likely association, and of those in `assignment`."""
    config, tracklets, tracklet_count = problem.config.refinement, problem.tracklets, len(problem.tracklets)
    start_s, end_s = tracklets["time_s"].T
    end_order, latest_end_s = np.argsort(end_s, kind="stable"), np.minimum(start_s + MAX_OVERLAP_S, end_s)
    new_rows = np.arange(problem.known_count, tracklet_count)
    ended_counts = np.searchsorted(end_s[end_order], latest_end_s[new_rows])
    ranks = ended_counts[:, None] - 1 - np.arange(config.candidate_predecessor_count)
    sources, targets = end_order[ranks[ranks >= 0]], np.broadcast_to(new_rows[:, None], ranks.shape)[ranks >= 0]
    sources, targets = sources[sources < targets], targets[sources < targets]
    scores = score_tracklet_pairs(problem, sources, targets)
    is_sparse = tracklet_count > config.max_dense_graph_tracklets
    max_edges = config.max_edges_per_tracklet if is_sparse else config.candidate_predecessor_count
    is_likely = _select_best_edges(sources, scores, max_edges, config.edge_pruning_margin)
    is_likely |= _select_best_edges(targets, scores, max_edges, config.edge_pruning_margin)

    identity_order = np.argsort(assignment, kind="stable")
    is_associated = (np.diff(assignment[identity_order]) == 0) & (assignment[identity_order[1:]] != CLUTTER_ID)
    pairs = np.union1d(
        (sources * tracklet_count + targets)[is_likely],
        (identity_order[:-1] * tracklet_count + identity_order[1:])[is_associated],
    )
    sources, targets = np.divmod(pairs, tracklet_count)
    return sources, targets, score_tracklet_pairs(problem, sources, targets)


def score_tracklet_pairs(problem: AssignmentProblem, earlier_rows: Array, later_rows: Array) -> Array:
    """Compute the association score of each pair of rows, or the maximum where a known pig's tracklet continues."""
    tracklets, batch_count = problem.tracklets, len(earlier_rows) // _SCORE_BATCH_SIZE + 1
    batches = zip(np.array_split(earlier_rows, batch_count), np.array_split(later_rows, batch_count), strict=True)
    scores = [
        compute_association_scores(
            tracklets.take(earlier),
            tracklets.take(later),
            problem.floor_area,
            problem.is_partial_view,
            problem.config.association,
        )
        for earlier, later in batches
    ]
    is_continued = (tracklets["tracklet_id"][earlier_rows] == tracklets["tracklet_id"][later_rows]) & (
        earlier_rows < problem.known_count
    )
    return np.where(is_continued, _MAX_LOG_ODDS, np.concatenate(scores))


def _select_best_edges(rows: Array, scores: Array, max_count: int, margin: float) -> Array:
    """Flag the edges that are among the `max_count` best of their row, and within `margin` of its best."""
    order, is_selected = np.lexsort((-scores, rows)), np.zeros(len(scores), bool)
    best = np.searchsorted(rows[order], rows[order])
    is_selected[order] = (np.arange(len(order)) - best < max_count) & (scores[order] > scores[order][best] - margin)
    return is_selected
