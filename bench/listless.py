"""Simulated days of 15 unmarked pigs through the real tracker. On each, one pig is a third as active for six hours.

python bench/listless.py [--days 14] [--first-seed 0] [--keep DIRECTORY]

A day takes about a minute. The pigs cross and occlude each other at random, which causes ID switches.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table

import pigbridge

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import record_source, to_unix_s

PIG_COUNT = 15
FIRST_HOUR = 7
VIDEO_HOURS = 12
ILLNESS_HOURS = 6
HOURLY_WALKING_FRACTIONS = np.array([1] * 6 + [6, 12, 20, 18, 12, 10, 10, 14, 20, 22, 18, 12, 6, 3] + [1] * 4) / 100
WALKING_LOG_SDS = {"even": (0.1, 0.2), "uneven": (0.2, 0.45)}
"""For each kind of pen, the standard deviation of a healthy pig's log walking time: between pigs, and between hours."""


def create_pen(seed, kind):
    """Return a pen whose first pig is ill, and the hour at which its illness starts."""
    rng, (between_sd, within_sd) = np.random.default_rng(seed), WALKING_LOG_SDS[kind]
    walking_fractions = HOURLY_WALKING_FRACTIONS * np.exp(
        rng.normal(0, between_sd, (PIG_COUNT, 1)) + rng.normal(0, within_sd, (PIG_COUNT, 24))
    )
    onset_hour = int(rng.integers(FIRST_HOUR, FIRST_HOUR + VIDEO_HOURS - ILLNESS_HOURS + 1))
    walking_fractions[0, onset_hour : onset_hour + ILLNESS_HOURS] /= 3
    sizes, resting_fractions = np.exp(rng.normal(0, 0.08, PIG_COUNT)), 1 - walking_fractions.clip(0.01, 0.8)
    pigs = [
        SyntheticPig(size=size, speed_px_s=25, resting_fraction=tuple(fractions))
        for size, fractions in zip(sizes, resting_fractions, strict=True)
    ]
    return SyntheticPen(pigs, seed), onset_hour


def evaluate_day(directory, seed, kind):
    """Simulate one day. The ill pig counts as detected if an alert's position is nearest to it."""
    (pen, onset_hour), output_directory = create_pen(seed, kind), directory / f"{kind}-{seed}"
    if not output_directory.exists():
        record_source(output_directory, pen, VIDEO_HOURS * 3600, hour=FIRST_HOUR)
    results, locates_ill_pig = pigbridge.report(output_directory, timezone="UTC", pigs=PIG_COUNT), {}
    for alert in results.alerts:
        centres_px = pen.get_ground_truth(alert.seen_at_s or to_unix_s(0, onset_hour)).centres_px
        locates_ill_pig[alert.pig_id] = (
            bool(alert.place_px) and np.hypot(*(centres_px - alert.place_px).T).argmin() == 0
        )
    is_detected = any(locates_ill_pig.values())
    return {
        "pen": kind,
        "detected": is_detected,
        "false_alerts": len(locates_ill_pig) - is_detected,
        "identity_confidence": results.pigs["identity_confidence"].mean(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(WALKING_LOG_SDS))
    parser.add_argument("--days", type=int, default=14)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.days)
        days = pd.DataFrame(
            evaluate_day(arguments.keep or Path(temporary_directory), seed, kind)
            for kind in arguments.kinds
            for seed in seeds
        )
    table = days.groupby("pen").mean().eval("detected_pct = 100 * detected\nfalse_alerts_per_week = 7 * false_alerts")
    print_table("Simulated", table[["detected_pct", "false_alerts_per_week", "identity_confidence"]].reset_index(), 2)
