"""Estimating the offset between a station's clock and the camera's."""

from types import SimpleNamespace

import numpy as np
import pytest

from pigbridge.identity.clock_offset import estimate_clock_offset
from pigbridge.identity.zone_intervals import ZoneIntervals
from pigbridge.pen.station_logs import Visit
from tests.helpers.synthetic_detections import DAY_S


@pytest.mark.parametrize("seed", range(8))
def test_offset_is_found_in_noisy_day_and_unrelated_log_is_rejected(seed):
    """The camera misses 30% of the visits and detects 2,000 false ones. Both logs are empty at night."""
    rng = np.random.default_rng(seed)
    offset_s, empty = int(rng.integers(-9000, 9000)), np.zeros(0)
    durations_s = rng.exponential(80, (2, 400)) + 3
    exits_s = 20000 + np.cumsum(durations_s + rng.exponential(50, (2, 400)), axis=1)
    true_visits_s, unrelated_visits_s = np.stack([exits_s - durations_s, exits_s], axis=-1)
    detected_s = (true_visits_s + rng.normal((-2, 2), 1.5, true_visits_s.shape))[rng.random(400) > 0.3]
    start_s, end_s = np.vstack([detected_s, rng.uniform(20000, 75000, (2000, 1)) + (0, 4)]).T
    intervals = ZoneIntervals(empty, start_s, end_s, empty, empty, empty > 0, empty > 0)
    observations = SimpleNamespace(wall_times_s=np.arange(DAY_S), frame_durations_s=np.ones(int(DAY_S)))

    def estimate_offset(visit_bounds_s):
        visits = [Visit(*bounds_s, str(index), "trough") for index, bounds_s in enumerate(visit_bounds_s)]
        return estimate_clock_offset(visits, intervals, observations, 0, 0)

    estimate = estimate_offset(true_visits_s + offset_s)
    assert estimate.status == "estimated"
    assert estimate.offset_s == pytest.approx(offset_s, abs=1)
    assert estimate_offset(unrelated_visits_s).status == "rejected"
