"""Listless and motionless intervals when pig IDs switch between animals."""

from types import SimpleNamespace

import numpy as np
import pytest

from pigbridge.health.peer_anomalies import detect_anomalies
from pigbridge.measure.day_metrics import QUARTER_S, DayEndState, StationaryRegion, TimedPosition
from pigbridge.measure.pig_accumulator import StationaryPeriod


def make_accumulator(distance_lengths, last_positions, snapshots=(), stationary_regions=()):
    """Create a stub accumulator with one fully observed, uncertainly identified pig per row of `distance_lengths`."""
    pigs = {
        pig_id: SimpleNamespace(
            quarterly={"observed_s": np.full(len(distances), float(QUARTER_S)), "distance_lengths": distances},
            stationary_period=StationaryPeriod(0, position),
            ended_stationary_periods=[],
        )
        for pig_id, (distances, position) in enumerate(zip(distance_lengths, last_positions, strict=True))
    }
    return SimpleNamespace(
        date="any",
        start_s=0,
        pigs=pigs,
        snapshots=snapshots,
        stationary_regions=stationary_regions,
        ended_stationary_regions=[],
        previous_state=DayEndState(),
        has_confident_identity=lambda _: False,
    )


def list_anomalies(accumulator):
    return [(interval.rule, interval.pig_id) for interval in detect_anomalies(accumulator)[0]]


@pytest.mark.parametrize(("later_ratio", "expected_pig_id"), [(0.15, 2), (0.5, 1)])
def test_listless_alert_moves_to_new_id_only_with_similar_score(later_ratio, expected_pig_id):
    distance_lengths = np.full((12, 96), 20.0)
    distance_lengths[1, 30:50], distance_lengths[2, 50:70] = 20 * 0.15, 20 * later_ratio
    accumulator = make_accumulator(distance_lengths, [TimedPosition(time_s=0, position_px=(0, 0))] * 12)
    assert list_anomalies(accumulator) == [("listless", expected_pig_id)]


def test_motionless_pig_does_not_suppress_listless_alert_of_another():
    distance_lengths = np.full((15, 48), 20.0)
    distance_lengths[1, 20:30], distance_lengths[2, 29:39] = 0, 5
    last_positions = [TimedPosition(time_s=30 * QUARTER_S, position_px=(100 * pig_id, 0)) for pig_id in range(15)]
    region = StationaryRegion(
        box=(50, -20, 150, 20),
        length_px=100,
        pig_id=7,
        pig_ids=(7,),
        last_seen_s=48 * QUARTER_S,
        duration_s=28 * QUARTER_S,
        unseen_s=0,
        missed_s=0,
    )
    snapshots = [SimpleNamespace(time_s=47 * QUARTER_S, pigs={})]
    accumulator = make_accumulator(distance_lengths, last_positions, snapshots, [region])
    assert list_anomalies(accumulator) == [("motionless", 7), ("listless", 2)]
