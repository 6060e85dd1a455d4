import numpy as np
import pytest

from pigbridge.identity.association_scores import compute_association_scores, compute_birth_score
from pigbridge.identity.config import AssociationConfig
from pigbridge.identity.tracklets import TRACKLET_DTYPE

LENGTH_PX = 100
FLOOR_AREA = 40.0
HORIZONTAL_HALF_BOX_PX = (50, 15)
VERTICAL_HALF_BOX_PX = (15, 50)
CONFIG = AssociationConfig()


def create_tracklet(
    time_s, x=0.0, *, clock_s=None, at_edge=False, is_ambiguous=False, half_box_px=HORIZONTAL_HALF_BOX_PX
):
    """Create a tracklet of zero duration at `time_s`, `x` body lengths to the right of the origin."""
    tracklet = np.zeros(1, TRACKLET_DTYPE)
    center_px = np.array([200 + x * LENGTH_PX, 200])
    tracklet["time_s"], tracklet["clock_s"] = time_s, time_s if clock_s is None else clock_s
    tracklet["centre"], tracklet["box"] = center_px, np.concatenate([center_px - half_box_px, center_px + half_box_px])
    tracklet["at_edge"], tracklet["is_ambiguous"], tracklet["length_px"] = at_edge, is_ambiguous, LENGTH_PX
    return tracklet


def score_pair(earlier, later, is_partial_view=False):
    return compute_association_scores(earlier, later[0], FLOOR_AREA, is_partial_view, CONFIG).item()


@pytest.mark.parametrize("gap_s", [0.2, 5, 300])
def test_score_decreases_with_distance(gap_s):
    distances = np.sort(np.random.default_rng(0).uniform(0, 6, 20))
    earlier = np.concatenate([create_tracklet(0, x) for x in distances])
    assert (
        np.diff(compute_association_scores(earlier, create_tracklet(gap_s)[0], FLOOR_AREA, False, CONFIG)) < 0
    ).all()


def test_recent_tracklet_outscores_old_tracklet_and_birth():
    assert (
        score_pair(create_tracklet(99), create_tracklet(100))
        > score_pair(create_tracklet(10), create_tracklet(100))
        > compute_birth_score(100, CONFIG)
    )


def test_long_video_gap_makes_position_uninformative():
    next_morning = create_tracklet(36_000, clock_s=1)
    for x in (0, 5):
        assert score_pair(create_tracklet(0, x), next_morning) == pytest.approx(compute_birth_score(1, CONFIG))


def test_long_occlusion_keeps_position_informative():
    assert (
        score_pair(create_tracklet(0), create_tracklet(36_000))
        > score_pair(create_tracklet(0, 5), create_tracklet(36_000)) + 3
    )


def test_pig_that_exited_reenters_at_any_edge():
    exited, at_far_edge, far_inside = (
        create_tracklet(0, at_edge=True),
        create_tracklet(20, 6, at_edge=True),
        create_tracklet(20, 6),
    )
    assert (
        score_pair(exited, at_far_edge, is_partial_view=True) > score_pair(exited, far_inside, is_partial_view=True) + 1
    )
    assert (
        score_pair(exited, at_far_edge, is_partial_view=True)
        > score_pair(create_tracklet(0), at_far_edge, is_partial_view=True) + 1
    )


def test_edge_has_no_effect_in_full_view():
    assert score_pair(create_tracklet(0, at_edge=True), create_tracklet(20, 6, at_edge=True)) == score_pair(
        create_tracklet(0), create_tracklet(20, 6)
    )


def test_ambiguity_raises_score_only_near_neighbour():
    def compute_ambiguity_gain(x):
        return score_pair(create_tracklet(0, is_ambiguous=True), create_tracklet(0.2, x)) - score_pair(
            create_tracklet(0), create_tracklet(0.2, x)
        )

    assert compute_ambiguity_gain(0.7) > 0.5
    assert compute_ambiguity_gain(8) < 0.2


def test_time_overlap_is_penalized_but_allowed():
    overlapping_score = score_pair(create_tracklet(100.2), create_tracklet(100))
    assert (
        compute_birth_score(100, CONFIG)
        < overlapping_score
        < score_pair(create_tracklet(99.8), create_tracklet(100)) - 2
    )


def test_orientation_matters_only_over_short_gap():
    def compute_turn_cost(gap_s):
        return score_pair(create_tracklet(0), create_tracklet(gap_s)) - score_pair(
            create_tracklet(0), create_tracklet(gap_s, half_box_px=VERTICAL_HALF_BOX_PX)
        )

    assert compute_turn_cost(0.2) > 2
    assert compute_turn_cost(60) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("is_partial_view", [False, True])
def test_scores_are_finite_and_independent_of_batch(is_partial_view):
    rng = np.random.default_rng(1)
    earlier = [
        create_tracklet(
            1 - 10 ** rng.uniform(-2, 9), rng.uniform(0, 9), at_edge=rng.random() < 0.5, is_ambiguous=rng.random() < 0.5
        )
        for _ in range(50)
    ]
    batch_scores = compute_association_scores(
        np.concatenate(earlier), create_tracklet(0)[0], FLOOR_AREA, is_partial_view, CONFIG
    )
    assert np.isfinite(batch_scores).all()
    assert batch_scores == pytest.approx(
        [score_pair(tracklet, create_tracklet(0), is_partial_view) for tracklet in earlier]
    )
