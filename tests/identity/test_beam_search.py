import itertools
from dataclasses import replace

import numpy as np
import pytest

from pigbridge.identity.association_scores import compute_association_scores, compute_birth_score
from pigbridge.identity.beam_search import CLUTTER_ID, compute_clutter_scores, run_beam_search
from pigbridge.identity.config import AppearanceConfig, AssociationConfig, BeamSearchConfig, IdentityConfig
from pigbridge.identity.swap_search import compute_total_score
from pigbridge.identity.tracklets import FIRST
from tests.helpers.identity_problems import (
    create_huddle_problem,
    create_lane_tracklets,
    create_problem,
    create_random_tracklets,
    create_tracklets,
    list_conflicts,
)


def search_exhaustively(problem):
    """Return the best feasible assignment and its score, for a problem without appearance or known pigs."""
    tracklets, config = problem.tracklets, problem.config
    birth_scores = compute_birth_score(tracklets["clock_s"][:, FIRST], config.association)
    clutter_scores = compute_clutter_scores(tracklets, config.beam_search)
    pair_scores = compute_association_scores(
        tracklets, tracklets[:, None], problem.floor_area, False, config.association
    )

    def compute_score(assignment):
        score, last_rows = 0.0, {}
        for row, identity in enumerate(assignment):
            if identity == CLUTTER_ID:
                score += clutter_scores[row]
            else:
                score += pair_scores[row, last_rows[identity]] if identity in last_rows else birth_scores[row]
                score += problem.unary_scores[row, identity]
                last_rows[identity] = row
        return score

    assignments = itertools.product([CLUTTER_ID, *range(problem.identity_count)], repeat=len(tracklets))
    best = max((rows for rows in assignments if not list_conflicts(tracklets, rows)), key=compute_score)
    return list(best), compute_score(best)


def create_non_greedy_problem(**fields):
    """Create a problem whose best first association, to the nearer pig, makes the next tracklet a long jump."""
    tracklets = create_tracklets([(0, 8), (0, 8), (8.5, 16), (8.6, 16)], [[0], [0.5], [0.2], [-0.4]])
    return create_problem(tracklets, 2, **fields)


@pytest.mark.parametrize("seed", range(12))
def test_best_assignment_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    unary_scores = rng.normal(0, 2, (6, 3))
    problem = create_problem(
        create_random_tracklets(rng, 6, duration_s=8),
        3,
        has_labeled_identities=True,
        unary_scores=unary_scores,
        lookahead_scores=np.zeros_like(unary_scores),
    )
    expected, expected_score = search_exhaustively(problem)
    assignment, _ = run_beam_search(problem)
    assert assignment.tolist() == expected
    assert compute_total_score(problem, assignment, unary_scores) == pytest.approx(expected_score)


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_tracklets_never_share_identity_in_any_sample(seed):
    rng = np.random.default_rng(seed)
    tracklets = create_random_tracklets(rng, 30, duration_s=30)
    assignment, samples = run_beam_search(create_problem(tracklets, 4, perturbed_sample_count=4))
    assert samples.shape == (4, 30)
    for identities in (assignment, *samples):
        assert (identities != CLUTTER_ID).mean() > 0.5
        assert list_conflicts(tracklets, identities) == []


def test_position_separates_pigs_that_look_alike():
    tracklets, expected = create_lane_tracklets([0, 2, 4], 5)
    assignment, samples = run_beam_search(create_problem(tracklets, 3, perturbed_sample_count=8))
    assert assignment.tolist() == expected.tolist()
    assert (samples == expected).all()


def test_appearance_separates_pigs_at_same_position():
    problem, expected = create_huddle_problem(np.random.default_rng(0))
    assert run_beam_search(problem)[0].tolist() == expected.tolist()


def test_perturbed_samples_split_on_symmetric_crossing_and_are_deterministic():
    problem = create_problem(create_lane_tracklets([0, 0], 2)[0], 2, perturbed_sample_count=64)
    _, samples = run_beam_search(problem)
    assert 0.3 < (samples[:, 0] == samples[:, 2]).mean() < 0.7
    assert (run_beam_search(problem)[1] == samples).all()


def test_weakest_tracklet_beyond_identity_count_is_clutter():
    tracklets = create_tracklets([(0, 8)] * 3, [[0], [2], [4]], confidence=[0.9, 0.4, 0.9])
    assert run_beam_search(create_problem(tracklets, 2))[0].tolist() == [0, CLUTTER_ID, 1]


def test_continued_tracklet_keeps_known_identity_regardless_of_position():
    tracklets = create_tracklets([(0, 0), (0, 0), (0.2, 8), (0.2, 8)], [[0], [3], [0], [3]])
    assert run_beam_search(create_problem(tracklets, 2, known_count=2))[0].tolist() == [0, 1]
    tracklets["tracklet_id"][2] = tracklets["tracklet_id"][1]
    assert run_beam_search(create_problem(tracklets, 2, known_count=2))[0].tolist() == [1, 0]


def test_uncertain_known_pigs_are_permuted_in_matching_fraction_of_samples():
    tracklets = create_tracklets([(0, 0), (0, 0), (0.2, 8), (0.2, 8)], [[0], [3], [0], [3]])
    problem = create_problem(tracklets, 2, known_count=2, known_confidence=np.full(2, 0.75), perturbed_sample_count=16)
    assignment, samples = run_beam_search(problem)
    assert assignment.tolist() == [0, 1]
    assert (samples == assignment).mean() == 0.75


def test_beam_width_of_one_misses_optimum():
    greedy_config = IdentityConfig(beam_search=BeamSearchConfig(beam_width=1))
    assert run_beam_search(create_non_greedy_problem())[0].tolist() == [0, 1, 1, 0]
    assert run_beam_search(create_non_greedy_problem(config=greedy_config))[0].tolist() == [0, 1, 0, 1]


def test_association_config_controls_overlap_penalty():
    problem = create_problem(create_tracklets([(0, 8), (7.5, 16)]), 2)
    strict_config = IdentityConfig(association=AssociationConfig(overlap_log_odds=-20))
    assert run_beam_search(problem)[0].tolist() == [0, 0]
    assert run_beam_search(replace(problem, config=strict_config))[0].tolist() == [0, 1]


def test_appearance_config_controls_whether_appearance_overrules_position():
    tracklets, _ = create_lane_tracklets([0, 0.5], 2)
    problem = create_problem(tracklets, 2, 6 * np.eye(2)[[0, 1, 1, 0]])
    position_only_config = IdentityConfig(appearance=AppearanceConfig(llr_limits=(0, 0)))
    assert run_beam_search(problem)[0].tolist() == [0, 1, 1, 0]
    assert run_beam_search(replace(problem, config=position_only_config))[0].tolist() == [0, 1, 0, 1]
