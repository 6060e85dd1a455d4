import numpy as np
import pytest

from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.config import IdentityConfig, PaintedNumberConfig
from pigbridge.identity.constrained_assignment import (
    apply_evidence,
    assign_new_tags,
    compute_id_permutation,
    find_disputed_tracklets,
)
from pigbridge.identity.evidence import CORRECTION_LOG_ODDS, IdentityEvidence
from pigbridge.identity.number_scores import NumberScores
from pigbridge.vision.number_ocr import NUMBER_CLASS_COUNT
from tests.helpers.identity_problems import (
    create_assignment,
    create_lane_tracklets,
    create_tracklet_set,
    create_tracklets,
    list_conflicts,
)

IDS_BY_LABEL = {"A": 1, "B": 2}
READ_LOG_ODDS = 9.0
CROSSING_IDS = [1, 2, 3] * 3
"""The pig IDs of `create_crossing_tracklets` if pigs 1 and 2 do not exchange lanes."""


def create_evidence(tracklet_count, log_odds, *pairs):
    """Create evidence of `log_odds` for each pair of tracklet row and label."""
    evidence = IdentityEvidence(list(IDS_BY_LABEL), np.zeros((tracklet_count, len(IDS_BY_LABEL))))
    for row, label in pairs:
        evidence.log_odds[row, evidence.names.index(label)] = log_odds
    return evidence


def create_crossing_tracklets():
    """Create three steps of three pigs. Pigs 1 and 2 are adjacent only between the first step and the second."""
    times_s = np.repeat([(0, 8), (8.5, 16), (16.5, 24)], 3, axis=0)
    positions = [(-2, 0), (2, 0.1), (8, 8), (0, -2), (0.1, 2), (8, 8), (-2, -2), (2, 2), (8, 8)]
    return create_tracklets(times_s, positions)


@pytest.mark.parametrize("is_full_day", [False, True])
@pytest.mark.parametrize("log_odds", [READ_LOG_ODDS, CORRECTION_LOG_ODDS])
def test_late_evidence_switches_identities_at_ambiguous_crossing(log_odds, is_full_day):
    tracklet_set, assignment = create_tracklet_set(create_crossing_tracklets(), 3), create_assignment(CROSSING_IDS)
    if is_full_day:
        tracklet_set = tracklet_set.with_offline_settings()
    evidence = create_evidence(9, log_odds, (0, "A"), (7, "A"))
    corrected = apply_evidence(tracklet_set, assignment, [], evidence, IDS_BY_LABEL, {})
    assert corrected["pig_id"].tolist() == [1, 2, 3, 2, 1, 3, 2, 1, 3]
    assert corrected["identity_confidence"].min() > 0.8
    assert assignment["pig_id"].tolist() == CROSSING_IDS


def test_consistent_evidence_moves_no_tracklet():
    tracklet_set, assignment = create_tracklet_set(create_crossing_tracklets(), 3), create_assignment(CROSSING_IDS)
    evidence = create_evidence(9, READ_LOG_ODDS, (0, "A"), (7, "B"))
    assert apply_evidence(tracklet_set, assignment, [], evidence, IDS_BY_LABEL, {})["pig_id"].tolist() == CROSSING_IDS


def test_pigs_outside_dispute_keep_their_tracklets():
    """Pigs 3 and 4 were committed with a switch that a new search would undo."""
    tracklets, _ = create_lane_tracklets([0, 0, 4, 8], 2)
    assignment = create_assignment([1, 2, 3, 4, 1, 2, 4, 3])
    evidence = create_evidence(8, READ_LOG_ODDS, (0, "A"), (5, "A"))
    corrected = apply_evidence(create_tracklet_set(tracklets, 4), assignment, [], evidence, IDS_BY_LABEL, {})
    assert corrected["pig_id"].tolist() == [1, 2, 3, 4, 2, 1, 4, 3]


@pytest.mark.parametrize("seed", range(8))
def test_compatible_corrections_always_hold_without_conflicts(seed):
    rng = np.random.default_rng(seed)
    tracklets, lanes = create_lane_tracklets([0, 2, 4], 6)
    rows = 3 * rng.choice(6, 4, replace=False) + rng.integers(0, 3, 4)
    labels = rng.choice(list(IDS_BY_LABEL), 4).tolist()
    evidence = create_evidence(len(lanes), CORRECTION_LOG_ODDS, *zip(rows, labels, strict=True))
    tracklet_set = create_tracklet_set(tracklets, 3)
    corrected = apply_evidence(tracklet_set, create_assignment(lanes + 1), [], evidence, IDS_BY_LABEL, {})
    assert corrected["pig_id"][rows].tolist() == [IDS_BY_LABEL[label] for label in labels]
    assert (corrected["identity_confidence"][rows] == 1).all()
    assert CLUTTER_ID not in corrected["pig_id"]
    assert list_conflicts(tracklets, corrected["pig_id"]) == []


def test_contradictory_corrections_do_not_put_pig_in_two_positions():
    tracklets, lanes = create_lane_tracklets([0, 4], 2)
    evidence = create_evidence(4, CORRECTION_LOG_ODDS, (2, "A"), (3, "A"))
    tracklet_set = create_tracklet_set(tracklets, 2)
    corrected = apply_evidence(tracklet_set, create_assignment(lanes + 1), [], evidence, IDS_BY_LABEL, {})
    assert sorted(corrected["pig_id"][2:]) == [1, 2]


@pytest.mark.parametrize(
    ("score_weight", "expected_ids"), [(2.0, [1, 2, 3, 2, 1, 3, 2, 1, 3]), (0.0, CROSSING_IDS)], ids=["default", "zero"]
)
def test_painted_numbers_resolve_crossing_unless_weight_is_zero(score_weight, expected_ids):
    log_odds = np.zeros((9, NUMBER_CLASS_COUNT))
    log_odds[[0, 7], 4] = log_odds[[1, 6], 7] = 5
    scores = NumberScores(log_odds, np.ones(9), log_odds / 5, np.zeros(NUMBER_CLASS_COUNT, bool))
    config = IdentityConfig(painted_numbers=PaintedNumberConfig(score_weight=score_weight))
    tracklet_set = create_tracklet_set(create_crossing_tracklets(), 3, config, scores)
    no_evidence = create_evidence(9, 0)
    corrected = apply_evidence(tracklet_set, create_assignment(CROSSING_IDS), [], no_evidence, {}, {1: 4, 2: 7})
    assert corrected["pig_id"].tolist() == expected_ids


def test_tracklet_is_disputed_only_by_stronger_evidence_for_another_pig():
    evidence = IdentityEvidence(["A", "B", "unknown"], np.array([[9, 0, 0], [0, 9, 0], [9, 9, 0], [0, 0, 9.0]]))
    pig_ids = np.ones(4, int)
    assert find_disputed_tracklets(evidence, IDS_BY_LABEL, pig_ids).tolist() == [False, True, False, False]
    assert not find_disputed_tracklets(evidence, IDS_BY_LABEL, pig_ids, min_log_odds=10).any()


def test_new_tag_goes_to_pig_with_its_earliest_read():
    evidence = create_evidence(4, READ_LOG_ODDS, (0, "A"), (1, "A"), (2, "A"), (3, "B"))
    assert assign_new_tags(evidence, {"B": 3}, np.array([2, 1, 1, 3]), [1, 2]) == {2: "A"}


def test_id_permutation_follows_last_tracklets_and_closes_cycles():
    tracklets, lanes = create_lane_tracklets([0, 2, 4], 1)
    known = create_tracklet_set(tracklets, 3).update_gallery_entries([], create_assignment(lanes + 1))
    assert compute_id_permutation({1: 0, 2: 1, 3: 2}, known) == {}
    assert compute_id_permutation({1: 1, 2: 2, 3: 99}, known) == {1: 2, 2: 3, 3: 1}
