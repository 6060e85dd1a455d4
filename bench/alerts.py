"""False alerts on real feeder-station records, and recall on injected growth stalls. No real illness is tested.

python bench/alerts.py [growth] [log] [--half tuning]

The thresholds were tuned on every second station of `growth`. The results are for the other stations.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data

from pigbridge.measure.day_metrics import Runt
from pigbridge.measure.size_estimation import is_far_lighter

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.day_factory import make_day, make_history, make_pig_day
from tests.helpers.pen_harness import PenHarness
from tests.helpers.station_log import find_flagged_days

PIG_NOISE_SD = 0.015
"""Simulated camera noise in one pig's daily log size, added to the scale's noise."""
PEN_NOISE_SD = 0.01
"""The same for the noise that all pigs of a day have in common."""
STALL_DAYS = 10
STALL_INTERVAL_DAYS = 12
ROUND_COUNT = 3


def iter_station_records(half):
    """Yield each station's weights in kg and feeding durations in seconds, both of shape (days, pigs)."""
    records = pd.read_csv(require_data("growth/feeder_station_days.csv"), parse_dates=["date"])
    for _, rows in list(records.groupby("station"))[half == "test" :: 2]:
        wide = rows.pivot_table(
            index="date", columns="responder", values=["weight_kg_median", "feeder_s"], dropna=False
        )
        yield wide.asfreq("D")["weight_kg_median"].to_numpy(), wide.asfreq("D")["feeder_s"].to_numpy()


def detect_episodes(weights_kg, feeder_s):
    """Run the growth model and alert rules, and return each pig episode as (rule, pig ID, first day, last day)."""
    days = []
    for day in np.flatnonzero(np.isfinite(weights_kg).any(axis=1)).tolist():
        pig_ids = np.flatnonzero(np.isfinite(weights_kg[day])).tolist()
        pigs = [
            make_pig_day(day, pig_id, size=weights_kg[day, pig_id], feeder_s=feeder_s[day, pig_id] / 3600)
            for pig_id in pig_ids
        ]
        runt_mask = is_far_lighter(np.log(weights_kg[day, pig_ids])) & (len(pig_ids) >= 4)
        runts = [
            Runt(pig_id=pig.pig_id, log_ratio=-0.4, position=pig.last_seen)
            for pig, is_runt in zip(pigs, runt_mask, strict=True)
            if is_runt
        ]
        days.append(make_day(day, pigs, runts=runts[:1]))
    first_date = make_day(0, []).date
    return [
        (states[0].rule, states[0].pig_id, (states[0].date - first_date).days, (states[-1].date - first_date).days)
        for states in make_history(days).episodes
        if states[0].pig_id is not None
    ]


def inject_stalls(weights_kg, rng, offset_days):
    """Stall one pig after another by subtracting its mean gain. Return the weights, and each (pig ID, first day)."""
    stalled_kg, stalls = weights_kg.copy(), []
    pig_ids = [
        pig_id for pig_id in rng.permutation(weights_kg.shape[1]) if np.isfinite(weights_kg[:, pig_id]).sum() > 40
    ]
    start_days = range(18 + offset_days, len(weights_kg) - STALL_DAYS, STALL_INTERVAL_DAYS)
    for pig_id, start_day in zip(pig_ids, start_days, strict=False):
        weighed_days = np.flatnonzero(np.isfinite(weights_kg[:, pig_id]))
        if weighed_days[15] <= start_day <= weighed_days[-9]:
            nearby_days = weighed_days[np.abs(weighed_days - start_day) < 15]
            gain_kg_day = np.polyfit(nearby_days, weights_kg[nearby_days, pig_id], 1)[0]
            stalled_kg[start_day:, pig_id] -= gain_kg_day * np.minimum(
                np.arange(1, len(stalled_kg) - start_day + 1), STALL_DAYS
            )
            stalls.append((pig_id, start_day))
    return stalled_kg, stalls


def benchmark_growth(half):
    rng, episodes, animal_days, detections = np.random.default_rng(0), [], 0, []
    for weights_kg, feeder_s in iter_station_records(half):
        weights_kg = weights_kg * np.exp(
            rng.normal(0, PIG_NOISE_SD, weights_kg.shape) + rng.normal(0, PEN_NOISE_SD, (len(weights_kg), 1))
        )
        episodes += detect_episodes(weights_kg, feeder_s)
        animal_days += np.isfinite(weights_kg).sum()
        for offset_days in range(0, STALL_INTERVAL_DAYS, STALL_INTERVAL_DAYS // ROUND_COUNT):
            stalled_kg, stalls = inject_stalls(weights_kg, rng, offset_days)
            growth_episodes = [
                episode[1:] for episode in detect_episodes(stalled_kg, feeder_s) if episode[0] == "growth"
            ]
            for stalled_id, start_day in stalls:
                detections.append(
                    [
                        any(
                            pig_id == stalled_id and first_day < start_day + delay_days and last_day >= start_day
                            for pig_id, first_day, last_day in growth_episodes
                        )
                        for delay_days in (5, 7, 10)
                    ]
                )
    rates = (100 * pd.Series([episode[0] for episode in episodes]).value_counts() / animal_days).to_dict()
    print_table(
        "Real records: episodes in 100 animal-days", [{"animal_days": animal_days, **rates, "all": sum(rates.values())}]
    )
    recalls = dict(
        zip(("in_5_days_pct", "in_7_days_pct", "in_10_days_pct"), 100 * np.mean(detections, axis=0), strict=True)
    )
    print_table("Injected growth stalls detected", [{"stalls": len(detections), **recalls}], 1)


def benchmark_station_log(_):
    with tempfile.TemporaryDirectory() as directory, PenHarness(Path(directory)) as harness:
        flagged = find_flagged_days(harness, require_data("unmarked-pen").parent, "2020-01-01", "2021-01-01")
    animal_days, episode_count = flagged.attrs["animal_days"], flagged.attrs["episodes"]
    metrics = {
        "animal_days": animal_days,
        "episodes_in_100": 100 * episode_count / animal_days,
        "in_open_episodes_pct": 100 * len(flagged) / animal_days,
    }
    print_table("feeder_visits.xlsx, as a station's log", [metrics])
    print("Pig 4810:", *flagged.query("name == '4810'")["date"])


if __name__ == "__main__":
    benchmarks = {"growth": benchmark_growth, "log": benchmark_station_log}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--half", choices=["tuning", "test"], default="test")
    arguments = parser.parse_args()
    for part in arguments.parts:
        benchmarks[part](arguments.half)
