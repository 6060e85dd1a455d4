"""Pen weight metrics and forecasts over simulated batches, whose pigs follow real growth records of feeder stations.

python bench/weight_batch.py [--half tuning] [--pens N] [--marked] [--keep DIRECTORY]

The settings were tuned on every second station. The results are for the other stations. The only scale weight is the
first day's mean. Each day is evaluated with only the data up to that day.
"""

import argparse
import itertools
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from alerts import iter_station_records
from common import print_table

import pigbridge
from pigbridge.api.report import load_current_results
from pigbridge.derive.effective_dates import collect_scale_weights
from pigbridge.measure.forecast import forecast_ready_dates
from pigbridge.measure.weights import estimate_weights

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import BODY_AREA_PX
from tests.helpers.synthetic_store import FRAME_SIZE, record_source

UNIT_SIZE_KG = 70
"""The weight of a synthetic pig whose `size` is 1."""
VIDEO_PER_DAY_S = 300
FORECAST_HORIZON_DAYS = 28
FIRST_FORECAST_DAY = 14
CAMERA_HEIGHT_M = 20
PX_PER_M = 1280 / 14.4
BACK_HEIGHT_RATIO = 0.72
"""The height of a pig's back over the square root of its area from above."""
FLOOR = {"points_px": [(0, 0), (1280, 0), (1280, 720), (0, 720)], "distances_m": [(1, 2, 14.4), (2, 3, 8.1)]}


def smooth_recorded_weights(recorded_kg):
    """Return the weights, shape (days, pigs), of the pigs that stayed to the end, without outliers or daily noise."""
    kg = pd.DataFrame(recorded_kg)
    kg = kg.where(np.log(kg / kg.rolling(9, center=True, min_periods=3).median()).abs() < 0.06)
    kg = kg.loc[:, kg.count() > 0.7 * kg.count().max()].interpolate(limit_area="inside").dropna()
    return kg.rolling(5, center=True).mean().dropna().to_numpy()


def compute_apparent_size(weight_kg):
    """Return the size of a flat synthetic pig that looks like a real one, whose back nears the camera as it grows."""
    size = weight_kg / UNIT_SIZE_KG
    back_height_m = BACK_HEIGHT_RATIO * BODY_AREA_PX**0.5 / PX_PER_M * np.cbrt(size)
    return size * (CAMERA_HEIGHT_M / (CAMERA_HEIGHT_M - back_height_m)) ** 3


def simulate_batch(output_directory, true_weights_kg, is_marked):
    """Record one synthetic video per day, unless `output_directory` exists, and return the derived results."""
    for day, weights_kg in enumerate(() if output_directory.exists() else true_weights_kg):
        pigs = [
            SyntheticPig(index if is_marked else None, compute_apparent_size(weight_kg), speed_px_s=25)
            for index, weight_kg in enumerate(weights_kg)
        ]
        pen = SyntheticPen(pigs, perspective_gradient=0.03, size_noise=0.05)
        record_source(output_directory, pen, VIDEO_PER_DAY_S, day=day, rate_hz=2)
    pen_config = pigbridge.Pen(
        timezone="UTC",
        pigs=true_weights_kg.shape[1],
        camera={"size_px": FRAME_SIZE, "height_m": CAMERA_HEIGHT_M},
        floor=FLOOR,
    )
    pigbridge.report(output_directory, pen=pen_config, mean_weight_kg=true_weights_kg[0].mean())
    return load_current_results(output_directory)


def evaluate_batch(derived, true_weights_kg):
    """Return the mean daily errors, and the mean errors of the forecasts for 25%, 50% and 75% of the pen."""
    day_rows, forecast_rows = [], []
    for day_index, true_kg in enumerate(true_weights_kg):
        days = derived.days[: day_index + 1]
        weights = estimate_weights(days, collect_scale_weights(derived.settings, derived.sheets, days), (), None)
        pen, per_pig_kg = weights.pen[-1], np.array([weight.measured_kg for weight in weights.by_day[-1].values()])
        targets_kg = true_kg.mean() + true_kg.std() * np.array([-1, -0.5, 0, 0.5, 1])
        true_counts, pen_counts, per_pig_counts = (
            (np.array(kg)[:, None] >= targets_kg).sum(axis=0) for kg in (true_kg, pen.ranked_kg, per_pig_kg)
        )
        day_rows.append(
            {
                "identity": np.mean([pig.identity_confidence for pig in days[-1].pigs]),
                "mean_error_pct": 100 * abs(pen.mean_kg / true_kg.mean() - 1),
                "mean_in_interval_pct": 100 * (pen.low_kg <= true_kg.mean() <= pen.high_kg),
                "spread_error_pct": 100 * abs(pen.sd_kg / true_kg.std(ddof=1) - 1),
                "count_error": np.abs(pen_counts - true_counts).mean(),
                "rows_spread_error_pct": 100 * abs(np.nanstd(per_pig_kg, ddof=1) / true_kg.std(ddof=1) - 1),
                "rows_count_error": np.abs(per_pig_counts - true_counts).mean(),
            }
        )
        if FIRST_FORECAST_DAY <= day_index < len(true_weights_kg) - FORECAST_HORIZON_DAYS:
            true_date = days[-1].date + timedelta(FORECAST_HORIZON_DAYS)
            for count in np.rint(len(true_kg) * np.array([0.25, 0.5, 0.75])).astype(int):
                target_kg = np.sort(true_weights_kg[day_index + FORECAST_HORIZON_DAYS])[-count]
                ready = forecast_ready_dates(days, weights, target_kg).by_pig_count[count - 1]
                forecast_rows.append(
                    {
                        "available_pct": 100 * bool(ready.day),
                        "error_days": abs((ready.day - true_date).days) if ready.day else np.nan,
                        "late_by_days": (ready.day - true_date).days if ready.day else np.nan,
                        "in_range_pct": 100 * (ready.earliest <= true_date <= ready.latest) if ready.latest else np.nan,
                    }
                )
    return pd.DataFrame(day_rows).mean(), pd.DataFrame(forecast_rows).mean()


def benchmark_batches(directory, half, pen_count, is_marked):
    metrics = []
    for index, (recorded_kg, _) in enumerate(itertools.islice(iter_station_records(half), pen_count)):
        true_weights_kg = smooth_recorded_weights(recorded_kg)
        derived = simulate_batch(directory / f"{half}-{index}-{is_marked}", true_weights_kg, is_marked)
        metrics.append(evaluate_batch(derived, true_weights_kg))
    titles = ("The pen, each day", "Forecasts four weeks ahead")
    for title, rows in zip(titles, zip(*metrics, strict=True), strict=True):
        print_table(f"{title}: each batch, then their mean", [*rows, pd.DataFrame(rows).mean()], 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=["tuning", "test"], default="test")
    parser.add_argument("--pens", type=int)
    parser.add_argument("--marked", action="store_true")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_batches(arguments.keep or Path(temporary_directory), arguments.half, arguments.pens, arguments.marked)
