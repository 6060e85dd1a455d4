import itertools

import numpy as np
import pytest

from pigbridge.identity.assignment import UNASSIGNED_ID
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.id_matching import FIRST_PLACEHOLDER_ID, compute_matching_weights_s, match_pig_ids
from tests.helpers.identity_problems import create_tracklets

NEW_A, NEW_B, NEW_C = range(FIRST_PLACEHOLDER_ID, FIRST_PLACEHOLDER_ID + 3)
NEXT_ID = 20


def match_ids(solved_ids, published_ids, weights_s, known_ids=()):
    arrays = np.array(solved_ids, int), np.array(published_ids, int), np.array(weights_s, float)
    return match_pig_ids(*arrays, known_ids, itertools.count(NEXT_ID)).tolist()


def sample_problem(seed):
    """Return a solution, an unrelated published assignment, durations, and the known pigs."""
    rng = np.random.default_rng(seed)
    known_ids, tracklet_count = [1, 2][: rng.integers(3)], rng.integers(12)
    solved_ids = rng.choice([CLUTTER_ID, *known_ids, NEW_A, NEW_B, NEW_C], tracklet_count)
    published_ids = rng.choice([UNASSIGNED_ID, CLUTTER_ID, *known_ids, 7, 8], tracklet_count)
    return solved_ids, published_ids, rng.uniform(1, 100, tracklet_count), known_ids


def test_matching_keeps_partition_and_neither_reuses_nor_skips_ids():
    for seed in range(300):
        solved_ids, published_ids, durations_s, known_ids = sample_problem(seed)
        pig_ids = np.array(match_ids(solved_ids, published_ids, durations_s, known_ids), int)
        assert ((pig_ids[:, None] == pig_ids) == (solved_ids[:, None] == solved_ids)).all(), seed
        assert ((pig_ids == CLUTTER_ID) == (solved_ids == CLUTTER_ID)).all(), seed
        allocated_ids = list(dict.fromkeys(pig_ids[pig_ids >= NEXT_ID].tolist()))
        assert allocated_ids == list(range(NEXT_ID, NEXT_ID + len(allocated_ids))), seed
        for pig_id in {*pig_ids.tolist()} - {CLUTTER_ID, *known_ids, *allocated_ids}:
            assert pig_id in published_ids[pig_ids == pig_id], seed
        assert len({*pig_ids.tolist(), *known_ids}) <= len({*solved_ids.tolist(), *known_ids}), seed
        assert match_ids(solved_ids, pig_ids, durations_s, known_ids) == pig_ids.tolist(), seed


def test_matching_of_new_pigs_retains_as_much_time_as_exhaustive_search():
    for seed in range(100):
        solved_ids, published_ids, durations_s, known_ids = sample_problem(seed)
        if not known_ids:
            pig_ids = np.array(match_ids(solved_ids, published_ids, durations_s), int)
            best_s = max(
                durations_s
                @ ((solved_ids == first) & (published_ids == 7) | (solved_ids == second) & (published_ids == 8))
                for first, second in itertools.permutations([NEW_A, NEW_B, NEW_C], 2)
            )
            assert durations_s @ ((pig_ids == published_ids) & (pig_ids > 0)) == pytest.approx(best_s), seed


@pytest.mark.parametrize(
    ("solved_ids", "published_ids", "expected_ids"),
    [
        pytest.param([2, 1], [UNASSIGNED_ID] * 2, [2, 1], id="nothing published"),
        pytest.param([2, 1], [1, UNASSIGNED_ID], [1, 2], id="known pigs exchange IDs"),
        pytest.param([1, NEW_A], [7, 1], [7, 1], id="known and new pig exchange IDs"),
        pytest.param([1, NEW_A], [1, 2], [1, 2], id="new pig was published as known"),
        pytest.param([1, NEW_A], [1, UNASSIGNED_ID], [1, NEXT_ID], id="invisible pig keeps its ID"),
        pytest.param([1, 2], [1, 7], [1, 2], id="additional pig is recognised as known"),
    ],
)
def test_known_pigs_are_matched(solved_ids, published_ids, expected_ids):
    assert match_ids(solved_ids, published_ids, [10, 10], known_ids=[1, 2]) == expected_ids


@pytest.mark.parametrize(("anchored_tracklet_ids", "expected_ids"), [([], [8, 7, 8, 7]), ([0], [7, 8, 7, 8])])
def test_anchor_outweighs_shared_time(anchored_tracklet_ids, expected_ids):
    tracklets = create_tracklets([(0, 5), (0, 5), (5, 80000), (5, 80000)], [[0], [4], [0], [4]])
    weights_s = compute_matching_weights_s(tracklets, anchored_tracklet_ids)
    assert match_ids([NEW_A, NEW_B] * 2, [7, 8, 8, 7], weights_s) == expected_ids
