import numpy as np
import pytest

from pigbridge.identity.association_scores import compute_association_scores
from pigbridge.identity.beam_search import compute_clutter_scores, run_beam_search
from pigbridge.identity.belief_propagation import BeliefPropagation
from pigbridge.identity.config import IdentityConfig, RefinementConfig
from tests.helpers.identity_problems import (
    create_lane_tracklets,
    create_problem,
    create_random_tracklets,
    create_tracklets,
)


def compute_lane_marginals(evidence_row, **fields):
    """Return the marginals of two separate lanes of six tracklets, with evidence of identity 1 on one row."""
    tracklets, lanes = create_lane_tracklets([0, 4], 6)
    log_odds = np.zeros((len(tracklets), 2))
    log_odds[evidence_row, 1] = 9
    # Both identities are known pigs from the previous night, whose positions say nothing.
    known_tracklets = create_tracklets([(-36_000, -36_000)] * 2)
    known_tracklets["tracklet_id"], known_tracklets["clock_s"] = (100, 101), 0
    problem = create_problem(np.concatenate([known_tracklets, tracklets]), 2, known_count=2, **fields)
    graph = BeliefPropagation(problem, np.concatenate([[0, 1], lanes]))
    return graph.compute_marginals(np.vstack([100 * np.eye(2), log_odds]))[2:]


@pytest.mark.parametrize("seed", range(5))
def test_marginals_are_exact_on_tree(seed):
    """One tracklet continues one of three known pigs, or is clutter."""
    rng = np.random.default_rng(seed)
    tracklets = create_tracklets([(0, 0)] * 3 + [(1, 2)], rng.uniform(0, 1, (4, 1)), confidence=0.3)
    problem, unary_scores = create_problem(tracklets, 3, known_count=3), rng.normal(-3, 1, 3)
    config = problem.config
    pair_scores = compute_association_scores(tracklets[:3], tracklets[3], problem.floor_area, False, config.association)
    weights = np.append(
        np.exp(unary_scores) * (np.exp(pair_scores) + np.exp(config.refinement.unassociated_log_odds)),
        np.exp(compute_clutter_scores(tracklets, config.beam_search)[3]),
    )
    graph = BeliefPropagation(problem, np.array([0, 1, 2, 0]))
    marginals = graph.compute_marginals(np.vstack([100 * np.eye(3), unary_scores]))
    assert marginals[3] == pytest.approx(weights / weights.sum(), rel=1e-3)
    assert marginals[:3, :3] == pytest.approx(np.eye(3), abs=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_marginals_are_probabilities_under_extreme_scores(seed):
    rng = np.random.default_rng(seed)
    problem = create_problem(create_random_tracklets(rng, 40, duration_s=40), 4)
    marginals = BeliefPropagation(problem, run_beam_search(problem)[0]).compute_marginals(rng.normal(0, 50, (40, 4)))
    assert marginals.shape == (40, 5)
    assert (marginals >= 0).all()
    assert marginals.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("evidence_row", [0, 10], ids=["forward", "backward"])
def test_evidence_propagates_along_lane_and_excludes_other_lane(evidence_row):
    marginals = compute_lane_marginals(evidence_row)
    assert marginals[0::2, 1].min() > 0.9
    assert marginals[1::2, 0].min() > 0.9


def test_iteration_count_limits_range_of_evidence():
    marginals = compute_lane_marginals(10, config=IdentityConfig(refinement=RefinementConfig(propagation_iterations=2)))
    assert marginals[8, 1] > 0.9
    assert marginals[0, 1] == pytest.approx(0.5, abs=0.01)
