import itertools
from dataclasses import replace

import numpy as np
import pytest

from pigbridge.identity.assignment import UNASSIGNED_ID, create_unassigned
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.config import BeamSearchConfig, IdentityConfig, PopulationConfig
from pigbridge.identity.gallery import Gallery
from pigbridge.identity.repository import Assignment
from pigbridge.identity.solver import IdentityConstraints, solve_identities
from tests.helpers.identity_problems import (
    create_assignment,
    create_lane_tracklets,
    create_random_tracklets,
    create_tracklet_set,
    create_tracklets,
    list_conflicts,
)


def solve_tracklets(tracklet_set, committed_ids=None, **constraint_fields):
    """Solve a full day with an empty gallery."""
    layer = (
        create_unassigned(len(tracklet_set.tracklets)) if committed_ids is None else create_assignment(committed_ids)
    )
    committed = Assignment.from_single_layer(tracklet_set.tracklets["tracklet_id"], layer)
    constraints = IdentityConstraints(is_full_day=True, **constraint_fields)
    return solve_identities(tracklet_set.with_offline_settings(), committed, Gallery(), constraints, itertools.count(1))


def test_new_pigs_get_consecutive_ids_and_gallery_entries():
    tracklets, lanes = create_lane_tracklets([0, 2, 4], 4)
    solution = solve_tracklets(create_tracklet_set(tracklets, 3))
    assert solution.assignment.corrected["pig_id"].tolist() == (lanes + 1).tolist()
    assert {entry.id: entry.tracklet_id for entry in solution.gallery.pigs} == {1: 9, 2: 10, 3: 11}


def test_committed_ids_are_kept_and_extended_to_new_tracklets():
    tracklets, _ = create_lane_tracklets([0, 4], 3)
    solution = solve_tracklets(create_tracklet_set(tracklets, 2), [UNASSIGNED_ID] * 2 + [8, 7] + [UNASSIGNED_ID] * 2)
    assert solution.assignment.corrected["pig_id"].tolist() == [8, 7] * 3


@pytest.mark.parametrize("seed", range(5))
def test_solution_respects_head_count_without_conflicts(seed):
    tracklets = create_random_tracklets(np.random.default_rng(seed), 30, duration_s=30)
    pig_ids = solve_tracklets(create_tracklet_set(tracklets, 4), head_count=3).assignment.corrected["pig_id"]
    assert set(pig_ids) - {CLUTTER_ID} == {1, 2, 3}
    assert list_conflicts(tracklets, pig_ids) == []


def test_population_config_controls_support_required_of_new_pig():
    tracklet_set = create_tracklet_set(create_tracklets([(0, 100), (0, 6)], [[0], [4]]), 2)
    strict_set = replace(tracklet_set, config=IdentityConfig(population=PopulationConfig(min_support_s=10)))
    assert solve_tracklets(tracklet_set).gallery.pig_ids == [1, 2]
    assert solve_tracklets(strict_set).gallery.pig_ids == [1]


def test_beam_search_config_controls_confidence_at_crossing():
    tracklet_set = create_tracklet_set(create_lane_tracklets([0, 0.1], 2)[0], 2)
    noiseless_set = replace(tracklet_set, config=IdentityConfig(beam_search=BeamSearchConfig(gumbel_scale=0)))
    assert solve_tracklets(tracklet_set).assignment.corrected["association_confidence"][2:].max() < 0.9
    assert solve_tracklets(noiseless_set).assignment.corrected["association_confidence"][2:].min() == 1
