import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.identity.beam_search import run_beam_search
from pigbridge.identity.config import IdentityConfig, RefinementConfig
from pigbridge.identity.swap_search import compute_total_score, refine_by_swaps
from tests.helpers.identity_problems import (
    HUDDLE_PIG_COUNT,
    HUDDLE_STEP_COUNT,
    create_huddle_problem,
    create_lane_tracklets,
    create_problem,
    create_random_tracklets,
    list_conflicts,
)


@given(seed=st.integers(0, 999), step=st.integers(0, HUDDLE_STEP_COUNT - 1))
def test_swaps_never_lower_score_and_undo_single_swap(seed, step):
    rng = np.random.default_rng(seed)
    problem, expected = create_huddle_problem(rng)
    shuffled = rng.permuted(expected.reshape(HUDDLE_STEP_COUNT, HUDDLE_PIG_COUNT), axis=1).ravel()
    log_odds = rng.normal(0, 3, (len(expected), HUDDLE_PIG_COUNT))
    refined = refine_by_swaps(problem, shuffled, log_odds)
    assert compute_total_score(problem, refined, log_odds) >= compute_total_score(problem, shuffled, log_odds)
    assert (np.sort(refined.reshape(HUDDLE_STEP_COUNT, HUDDLE_PIG_COUNT)) == np.arange(HUDDLE_PIG_COUNT)).all()

    swapped = expected.copy()
    swapped[HUDDLE_PIG_COUNT * step : HUDDLE_PIG_COUNT * step + 2] = 1, 0
    assert (refine_by_swaps(problem, swapped, 5 * np.eye(HUDDLE_PIG_COUNT)[expected]) == expected).all()


@pytest.mark.parametrize("seed", range(5))
def test_two_identity_result_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    tracklets, lanes = create_lane_tracklets([0, 0.4], 5)
    problem = create_problem(tracklets, 2, config=IdentityConfig(refinement=RefinementConfig(min_swap_gain=0)))
    log_odds = rng.normal(0, 3, (len(lanes), 2))
    assignments = (lanes ^ np.repeat(swaps, 2) for swaps in itertools.product((0, 1), repeat=5))
    expected = max(assignments, key=lambda assignment: compute_total_score(problem, assignment, log_odds))
    assert refine_by_swaps(problem, lanes, log_odds).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(8))
def test_swaps_never_give_overlapping_tracklets_same_identity(seed):
    rng = np.random.default_rng(seed)
    problem = create_problem(create_random_tracklets(rng, 30, duration_s=40), 4)
    assignment, _ = run_beam_search(problem)
    refined = refine_by_swaps(problem, assignment, rng.normal(0, 10, (30, 4)))
    assert (refined != assignment).any()
    assert list_conflicts(problem.tracklets, refined) == []


def test_known_rows_are_never_swapped():
    tracklets, lanes = create_lane_tracklets([0, 0], 3)
    refined = refine_by_swaps(create_problem(tracklets, 2, known_count=2), lanes, 20 * np.eye(2)[1 - lanes])
    assert refined.tolist() == [0, 1, 1, 0, 1, 0]


@pytest.mark.parametrize("fields", [{"min_swap_gain": 1000}, {"swap_tracklet_budget": 3}])
def test_refinement_config_can_suppress_swap(fields):
    tracklets, lanes = create_lane_tracklets([0, 4], 2)
    problem, crossed, log_odds = create_problem(tracklets, 2), np.array([0, 1, 1, 0]), np.zeros((4, 2))
    strict_problem = replace(problem, config=IdentityConfig(refinement=RefinementConfig(**fields)))
    assert refine_by_swaps(problem, crossed, log_odds).tolist() in (lanes.tolist(), (1 - lanes).tolist())
    assert refine_by_swaps(strict_problem, crossed, log_odds).tolist() == crossed.tolist()
