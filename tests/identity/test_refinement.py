from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.identity.beam_search import CLUTTER_ID, run_beam_search
from pigbridge.identity.config import IdentityConfig, RefinementConfig
from pigbridge.identity.refinement import compute_marginal_confidence, compute_reid_confidence, refine_assignment
from tests.helpers.identity_problems import (
    HUDDLE_PIG_COUNT,
    HUDDLE_STEP_COUNT,
    create_huddle_problem,
    create_problem,
    create_random_tracklets,
    create_tracklets,
    list_conflicts,
)


@given(
    seed=st.integers(0, 99),
    first_step=st.integers(1, 8),
    step_count=st.integers(1, 3),
    permutation=st.permutations(range(HUDDLE_PIG_COUNT)),
)
def test_refinement_undoes_any_temporary_permutation(seed, first_step, step_count, permutation):
    problem, expected = create_huddle_problem(np.random.default_rng(seed))
    permuted = expected.copy()
    rows = slice(HUDDLE_PIG_COUNT * first_step, HUDDLE_PIG_COUNT * (first_step + step_count))
    permuted[rows] = np.array(permutation)[expected[rows]]
    refined = refine_assignment(problem, permuted).reshape(HUDDLE_STEP_COUNT, HUDDLE_PIG_COUNT)
    assert sorted(refined[0]) == list(range(HUDDLE_PIG_COUNT))
    assert (refined == refined[0]).all()


@pytest.mark.parametrize("seed", range(8))
def test_refinement_adds_no_identity_and_no_conflict(seed):
    rng = np.random.default_rng(seed)
    problem = create_problem(
        create_random_tracklets(rng, 30, duration_s=40), 8, rng.normal(0, 3, (30, 4)), expected_count=3
    )
    assignment, _ = run_beam_search(problem)
    refined = refine_assignment(problem, assignment)
    assert (refined != CLUTTER_ID).mean() > 0.5
    assert len(set(refined) - {CLUTTER_ID}) <= len(set(assignment) - {CLUTTER_ID})
    assert list_conflicts(problem.tracklets, refined) == []


def test_zero_appearance_weights_disable_correction_by_appearance():
    problem, expected = create_huddle_problem(np.random.default_rng(0))
    swapped = expected.copy()
    swapped[20:22] = 1, 0
    config = IdentityConfig(refinement=RefinementConfig(coarse_llr_weight=0, discriminant_llr_weight=0))
    assert refine_assignment(problem, swapped).tolist() == expected.tolist()
    assert refine_assignment(replace(problem, config=config), swapped).tolist() == swapped.tolist()


@pytest.mark.parametrize(("separation", "expected_confidence"), [(4, 1.0), (0, 0.5)])
def test_confidence_reflects_ambiguity_of_known_positions(separation, expected_confidence):
    tracklets = create_tracklets([(0, 0), (0, 0), (0.5, 8), (0.5, 8)], [[0], [separation]] * 2)
    problem, assignment = create_problem(tracklets, 2, known_count=2), np.array([0, 1])
    assert compute_marginal_confidence(problem, assignment) == pytest.approx(expected_confidence, abs=0.01)
    assert compute_reid_confidence(problem, assignment) == pytest.approx(expected_confidence, abs=0.01)
