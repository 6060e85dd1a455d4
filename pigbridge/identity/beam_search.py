"""Beam search that assigns tracklets to identities in time order.

The cost is linear in the number of tracklets. Scores are log odds. An *assignment* holds an identity index, or
`CLUTTER_ID`, for each tracklet.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pigbridge.array_utils import Array
from pigbridge.identity.appearance import compute_appearance_llr, compute_initial_posterior, decay_posterior
from pigbridge.identity.association_scores import compute_association_scores, compute_birth_score, compute_entry_score
from pigbridge.identity.config import DEFAULT_IDENTITY_CONFIG, BeamSearchConfig, IdentityConfig
from pigbridge.identity.tracklets import FIRST, LAST

CLUTTER_ID = -1
"""The tracklet is a shadow, a part of a pig or a person, or it is a pig beyond the pen's head count."""
MAX_OVERLAP_S = 1.0
"""Consecutive tracklets of one pig may overlap by less than this, since a pig can briefly be detected twice."""
_NO_PREDECESSOR = -1
"""In place of a previous tracklet: the identity has none yet."""
_CLUTTER_PREDECESSOR = -2
"""In place of a previous tracklet: the candidate is clutter."""
_NOISE_TABLE_SIZE = 8191
_NOISE_TABLE_STRIDES = (31, 977)
"""These and the table size are primes, which spread pairs of tracklets over the table of Gumbel noise."""
_POSTERIOR_POOL_ROWS = 2048
"""Spare rows in the pool of appearance posteriors. Affects only speed."""
_SCORE_BATCH_SIZE = 48
"""The number of upcoming tracklets whose association scores are computed together. Affects only speed."""


@dataclass(frozen=True)
class AssignmentProblem:
    """The input of the identity solver, for T tracklets and D appearance dimensions."""

    tracklets: Array
    """Rows of `TRACKLET_DTYPE` in order of start time, after `known_count` fixed rows: the known pigs' last ones."""
    known_count: int
    """The number of known pigs. Known pig i has identity index i and tracklet row i."""
    identity_count: int
    """The maximum number of pigs, including the known ones."""
    features: Array
    """Coordinates in the appearance space, shape (T, D)."""
    within_variance: Array
    """Noise variance of `features`, shape (T, D)."""
    between_variance: Array
    """Variance of `features` between identities, shape (D,)."""
    whitened_features: Array
    """The full embedding and shape features of each tracklet, scaled so that one sample has about unit variance."""
    whitened_sample_counts: Array
    """The number of samples in `whitened_features`, shape (T,)."""
    floor_area: float
    """The floor in view, in squared body lengths."""
    is_partial_view: bool
    """Whether pigs can leave the view."""
    expected_count: int
    """The number of identities that can be used without a penalty."""
    surplus_log_odds: float
    """The penalty for each identity beyond `expected_count`."""
    known_confidence: Array
    """For each known pig, the probability that its last tracklet really shows that pig."""
    perturbed_sample_count: int
    """The number of additional solutions to find under Gumbel-perturbed scores."""
    has_labeled_identities: bool = False
    """Whether the identities after the known ones also stand for particular pigs, and may be used in any order."""
    unary_scores: Array | None = None
    """Log odds from RFID reads, corrections and painted numbers, shape (T, `identity_count`)."""
    lookahead_scores: Array | None = None
    """A heuristic for future unary scores, of the same shape. It guides the search, and is subtracted again at the
    identity's next tracklet. The search uses `unary_scores` only if this is also given."""
    config: IdentityConfig = DEFAULT_IDENTITY_CONFIG
    """The parameters of every stage that solves this problem."""


def run_beam_search(problem: AssignmentProblem) -> tuple[Array, Array]:
    """Find the best assignment, and samples that measure its uncertainty (perturb-and-MAP).

    All searches advance together in one array of hypotheses. The first search is wide and unperturbed. The result is
    deterministic.

    Args:
        problem: The tracklets to assign.

    Returns:
        The best assignment of the N tracklets after the known rows, shape (N,), and the perturbed samples, shape
        (`problem.perturbed_sample_count`, N). Where the samples disagree, the identity is uncertain.
    """
    config, search_count = problem.config.beam_search, problem.perturbed_sample_count + 1
    widths, noise_scales = np.array(
        [(config.beam_width, 0), *[(config.perturbed_beam_width, config.gumbel_scale)] * problem.perturbed_sample_count]
    ).T
    beam, rng = _Beam(problem, search_count), np.random.default_rng(0)
    noise_table = noise_scales[:, None] * rng.gumbel(size=(search_count, _NOISE_TABLE_SIZE))
    all_searches = np.arange(search_count)
    # `searches` holds the index of the search that each hypothesis or candidate belongs to, in ascending order.
    searches, total_scores, backpointers = all_searches, np.zeros(search_count), []
    for row in range(problem.known_count, len(problem.tracklets)):
        parents, identities, predecessors, scores = beam.list_candidates(row)
        searches = searches[parents]
        # One draw per search and pair of tracklets, so that all hypotheses of a search are perturbed alike.
        noise_columns = (predecessors * _NOISE_TABLE_STRIDES[0] + row * _NOISE_TABLE_STRIDES[1]) % _NOISE_TABLE_SIZE
        scores += total_scores[parents] + noise_table[searches, noise_columns]
        best_scores = np.maximum.reduceat(scores, searches.searchsorted(all_searches))
        kept = (scores > (best_scores - config.pruning_margin)[searches]).nonzero()[0]
        kept = kept[np.lexsort((-scores[kept], searches[kept]))]
        # Merge hypotheses in which every identity has the same last tracklet, keeping the best.
        hashes = beam.compute_state_hashes(parents[kept], identities[kept], predecessors[kept], row) + searches[kept]
        kept = kept[np.sort(np.unique(hashes, return_index=True)[1])]
        searches = searches[kept]
        is_within_width = np.arange(len(kept)) - searches.searchsorted(all_searches)[searches] < widths[searches]
        kept, searches = kept[is_within_width], searches[is_within_width]
        parents, identities, total_scores = parents[kept], identities[kept], scores[kept]
        beam.extend_hypotheses(row, parents, identities)
        backpointers.append((parents.astype(np.int16), identities.astype(np.int16)))
    assignments, hypotheses = np.empty((search_count, len(backpointers)), int), np.searchsorted(searches, all_searches)
    for step, (parents, identities) in reversed(list(enumerate(backpointers))):
        assignments[:, step], hypotheses = identities[hypotheses], parents[hypotheses]
    assignments[assignments == problem.identity_count] = CLUTTER_ID
    return assignments[0], assignments[1:]


class _PosteriorPool:
    """Appearance posteriors, one per row. Hypotheses that agree on an identity's tracklets share its row.

    Attributes:
        tracklet_rows: The last tracklet of each posterior's identity, or `_NO_PREDECESSOR`.
    """

    def __init__(self, means: Array, variances: Array, tracklet_rows: Array) -> None:
        self.means, self.variances, self.tracklet_rows, self.row_count = means, variances, tracklet_rows, len(means)

    def append_rows(self, means: Array, variances: Array, tracklet_row: int) -> int:
        """Store posteriors that end with one tracklet, and return the index of the first."""
        rows = slice(self.row_count, self.row_count + len(means))
        self.means[rows], self.variances[rows], self.tracklet_rows[rows] = means, variances, tracklet_row
        self.row_count = rows.stop
        return rows.start

    def reserve_rows(self, used_rows: Array, extra_count: int) -> Array:
        """Make space for `extra_count` rows, dropping unused ones if necessary, and return `used_rows` reindexed."""
        if self.row_count + extra_count <= len(self.means):
            return used_rows
        rows, reindexed_rows = _find_unique_indexes(used_rows, self.row_count)
        self.row_count, rows = len(rows), np.resize(rows, len(rows) + extra_count + _POSTERIOR_POOL_ROWS)
        self.means, self.variances, self.tracklet_rows = (
            self.means[rows],
            self.variances[rows],
            self.tracklet_rows[rows],
        )
        return reindexed_rows


def _find_unique_indexes(indexes: Array, limit: int) -> tuple[Array, Array]:
    """Return `np.unique(indexes, return_inverse=True)` for indexes below `limit`, without sorting."""
    is_used, positions = np.zeros(limit, bool), np.empty(limit, int)
    is_used[indexes] = True
    unique = is_used.nonzero()[0]
    positions[unique] = np.arange(len(unique))
    return unique, positions[indexes]


class _Beam:
    """The state of all hypotheses: for each identity, its last tracklet and the row of its appearance posterior."""

    def __init__(self, problem: AssignmentProblem, search_count: int) -> None:
        self._problem, tracklets, known_count = problem, problem.tracklets, problem.known_count
        identities = np.arange(problem.identity_count)
        # The appended element is the one that `_NO_PREDECESSOR` indexes.
        self._end_times_s = np.append(tracklets["time_s"][:, LAST], -np.inf)
        self._last_rows = np.tile(np.where(identities < known_count, identities, _NO_PREDECESSOR), (search_count, 1))
        self._last_rows[1:, :known_count] = _permute_uncertain_pigs(problem.known_confidence, search_count - 1)
        self._clutter_scores = compute_clutter_scores(tracklets, problem.config.beam_search)
        means, variances = compute_initial_posterior(
            problem.features[:known_count], problem.within_variance[:known_count], problem.between_variance
        )
        # The appended row is the prior, for the identities that have no tracklet yet.
        means, variances = (
            np.vstack([means, np.zeros(means.shape[1])]),
            np.vstack([variances, problem.between_variance]),
        )
        pairs = np.minimum(identities, known_count) * (known_count + 1) + self._last_rows + 1
        pairs, self._posterior_rows = _find_unique_indexes(pairs, (known_count + 1) ** 2)
        rows, shifted_last_rows = np.divmod(pairs, known_count + 1)
        self._posteriors = _PosteriorPool(means[rows], variances[rows], shifted_last_rows - 1)
        # A tracklet that continues from the previous video keeps its pig, unless there is evidence about it.
        ids_without_evidence = (
            tracklets["tracklet_id"][known_count:]
            if problem.unary_scores is None
            else tracklets["tracklet_id"][~problem.unary_scores.any(axis=1)][known_count:]
        )
        is_continued = np.isin(tracklets["tracklet_id"][:known_count], ids_without_evidence)
        self._continued_rows = {int(tracklets["tracklet_id"][row]): row for row in np.flatnonzero(is_continued)}
        self._occupied_until_s = self._end_times_s.copy()
        self._occupied_until_s[np.flatnonzero(is_continued)] = np.inf
        self._hash_weights = np.append(np.random.default_rng(0).integers(1, 2**40, problem.identity_count), 0)
        # Association scores between a batch of upcoming tracklets and all that they could continue.
        self._batch_rows, self._batch_predecessors, self._batch_scores = range(0), np.zeros(0, int), np.zeros((0, 0))

    def list_candidates(self, row: int) -> tuple[Array, Array, Array, Array]:
        """List every feasible way to extend a hypothesis with a tracklet.

        Args:
            row: The tracklet's row in the problem.

        Returns:
            For each candidate: its hypothesis, its identity index (`identity_count` for clutter), the row of the
            tracklet that it continues (or `_NO_PREDECESSOR` or `_CLUTTER_PREDECESSOR`), and its score.
        """
        problem, last_rows = self._problem, self._last_rows
        tracklet = problem.tracklets[row]
        if (continued_row := self._continued_rows.get(int(tracklet["tracklet_id"]))) is not None:
            hypotheses, identities = np.nonzero(last_rows == continued_row)
            self._compare_appearance(row, self._posterior_rows[hypotheses, identities])
            return hypotheses, identities, last_rows[hypotheses, identities], np.zeros(len(hypotheses))
        start_s, end_s = tracklet["time_s"].tolist()
        is_feasible = np.ones((len(last_rows), problem.identity_count + 1), bool)
        is_feasible[:, :-1] = self._occupied_until_s.take(last_rows) < min(start_s + MAX_OVERLAP_S, end_s)
        is_unused = last_rows < 0
        has_unused = is_unused.any()
        if has_unused and not problem.has_labeled_identities:
            # Unused identities are interchangeable, so only the first is a candidate.
            is_feasible[:, :-1] &= ~is_unused | (is_unused.cumsum(axis=1) == 1)
        hypotheses, identities = np.divmod(is_feasible.ravel().nonzero()[0], problem.identity_count + 1)
        pig_indexes = (identities < problem.identity_count).nonzero()[0]
        columns = identities[pig_indexes]
        cells = hypotheses[pig_indexes] * problem.identity_count + columns
        predecessors, previous_rows = np.full(len(hypotheses), _CLUTTER_PREDECESSOR), last_rows.take(cells)
        predecessors[pig_indexes] = previous_rows

        scores = np.full(len(hypotheses), self._clutter_scores[row])
        scores[pig_indexes] = self._score_associations(row, self._posterior_rows.take(cells))
        if has_unused and len(births := np.flatnonzero(predecessors == _NO_PREDECESSOR)):
            is_surplus = problem.identity_count - is_unused.sum(axis=1)[hypotheses[births]] >= problem.expected_count
            entry_score = compute_entry_score(tracklet, problem.config.association) if problem.is_partial_view else 0
            birth_score = compute_birth_score(tracklet["clock_s"][FIRST], problem.config.association)
            scores[births] = birth_score + (problem.surplus_log_odds + entry_score) * is_surplus
        if problem.unary_scores is not None and problem.lookahead_scores is not None:
            previous_lookahead = problem.lookahead_scores[previous_rows, columns] * (previous_rows >= 0)
            scores[pig_indexes] += (
                problem.unary_scores[row, columns] + problem.lookahead_scores[row, columns] - previous_lookahead
            )
        return hypotheses, identities, predecessors, scores

    def extend_hypotheses(self, row: int, parents: Array, identities: Array) -> None:
        """Replace the hypotheses with `parents`, each extended by its element of `identities` for tracklet `row`."""
        problem, config = self._problem, self._problem.config.beam_search
        self._last_rows, posterior_rows = self._last_rows[parents], self._posterior_rows[parents]
        hypotheses = (identities < problem.identity_count).nonzero()[0]
        cells = hypotheses, identities[hypotheses]
        compared_rows, *comparison = self._comparison
        chosen, indexes = _find_unique_indexes(compared_rows.searchsorted(posterior_rows[cells]), len(compared_rows))
        means, variances, llr = (values.take(chosen, axis=0) for values in comparison)
        # A tracklet that looks very unlike its identity is probably misassigned, and must not shift the posterior.
        gain = variances / (variances + problem.within_variance[row]) * expit(llr - config.half_gain_llr)[:, None]
        means += gain * (problem.features[row] - means)
        variances = np.maximum(
            (1 - gain) * variances, np.minimum(config.min_posterior_variance, problem.between_variance)
        )
        self._posterior_rows = self._posteriors.reserve_rows(posterior_rows, len(chosen))
        self._posterior_rows[cells] = self._posteriors.append_rows(means, variances, row) + indexes
        self._last_rows[cells] = row

    def compute_state_hashes(self, hypotheses: Array, identities: Array, predecessors: Array, row: int) -> Array:
        """Hash the candidates, so that those which leave every identity with the same last tracklet are equal."""
        parent_hashes = (self._last_rows @ self._hash_weights[:-1])[hypotheses]
        return parent_hashes + (row - predecessors) * self._hash_weights[identities]

    def _score_associations(self, row: int, posterior_rows: Array) -> Array:
        """Return the motion plus appearance score of tracklet `row` for each posterior. It is invalid for the prior."""
        if row not in self._batch_rows:
            problem = self._problem
            self._batch_rows = range(row, min(row + _SCORE_BATCH_SIZE, len(problem.tracklets)))
            self._batch_predecessors = np.union1d(self._last_rows[self._last_rows >= 0], self._batch_rows)
            upcoming = problem.tracklets[self._batch_rows][:, None]
            self._batch_scores = compute_association_scores(
                problem.tracklets[self._batch_predecessors],
                upcoming,
                problem.floor_area,
                problem.is_partial_view,
                problem.config.association,
            )
        indexes, predecessors, llr = self._compare_appearance(row, posterior_rows)
        columns = self._batch_predecessors.searchsorted(predecessors)
        return (self._batch_scores[row - self._batch_rows.start, columns] + llr)[indexes]

    def _compare_appearance(self, row: int, posterior_rows: Array) -> tuple[Array, Array, Array]:
        """Compare a tracklet with each distinct posterior, and keep the comparison for `extend_hypotheses`.

        Args:
            row: The tracklet's row in the problem.
            posterior_rows: The appearance posterior of each candidate's identity.

        Returns:
            Each candidate's index among the distinct posteriors, and their last tracklets and log-likelihood ratios.
        """
        problem, pool = self._problem, self._posteriors
        pool_rows, indexes = _find_unique_indexes(posterior_rows, pool.row_count)
        predecessors = pool.tracklet_rows[pool_rows]
        means, variances = decay_posterior(
            pool.means.take(pool_rows, axis=0),
            pool.variances.take(pool_rows, axis=0),
            problem.between_variance,
            problem.tracklets["time_s"][row, FIRST] - self._end_times_s[predecessors],
            problem.config.appearance,
        )
        llr = compute_appearance_llr(
            problem.features[row],
            problem.within_variance[row],
            means,
            variances,
            problem.between_variance,
            problem.config.appearance,
        )
        self._comparison = pool_rows, means, variances, llr
        return indexes, predecessors, llr


def compute_clutter_scores(tracklets: Array, config: BeamSearchConfig) -> Array:
    """Compute the log odds that each tracklet is clutter, which fall with its duration and detector confidence."""
    end_s = tracklets["time_s"][:, LAST]
    is_ongoing = end_s >= end_s.max(initial=-np.inf)
    duration_s = np.maximum(tracklets["visible_duration_s"], config.min_ongoing_duration_s * is_ongoing)
    excess_confidence = np.maximum(tracklets["confidence"] - config.clutter_confidence, 0)
    log_odds_per_s = config.clutter_log_odds_per_s + config.clutter_log_odds_per_confident_s * excess_confidence
    return config.clutter_log_odds + duration_s * log_odds_per_s


def _permute_uncertain_pigs(confidence: Array, search_count: int) -> Array:
    """Choose the last tracklet from which each known pig starts in each perturbed search.

    Args:
        confidence: For each of K known pigs, the probability that its last tracklet is correct.
        search_count: The number of perturbed searches.

    Returns:
        Tracklet rows, shape (`search_count`, K). A pig is permuted in a fraction 1 - `confidence` of the searches.
    """
    start_rows = np.tile(np.arange(len(confidence)), (search_count, 1))
    for search in range(search_count):
        uncertain_pigs = np.flatnonzero(confidence < (search + 0.5) / search_count)
        start_rows[search, uncertain_pigs] = np.roll(uncertain_pigs, 1 + search % max(len(uncertain_pigs) - 1, 1))
    return start_rows
