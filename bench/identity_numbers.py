"""Painted numbers: on the real numbered piglets, on real unmarked pigs, and over a simulated batch.

python bench/identity_numbers.py [piglets] [unmarked] [batch] [--keep DIRECTORY]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data
from tracking import count_id_matches, export_tracks, read_mot

import pigbridge

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import record_source

MIN_TRUSTED_CONFIDENCE = 0.7
PIG_COUNT = 12
DAY_COUNT = 100
DAILY_VIDEO_S = 40
DAILY_PAINT_RETENTION = 0.8


def evaluate_piglets(directory):
    videos, rows = sorted(require_data("numbered-piglets/videos").glob("*.mp4")), []
    results = pigbridge.run(videos, directory / "piglets", painted_numbers=True, timezone="UTC")
    box_count = 0
    for video in videos:
        ground_truth, day = read_mot(video.with_suffix(".txt")), pd.Timestamp(video.stem[:8]).date()
        counts = count_id_matches(ground_truth, export_tracks(results, video.name))
        box_count += len(ground_truth)
        for pig in results.daily[results.daily["date"] == day].query("pig_id in @counts.index").itertuples():
            pig_counts = counts.loc[pig.pig_id]
            rows.append(
                {
                    "named": pd.notna(pig.name),
                    "correct_boxes": pig_counts.get(int(pig.name), 0) if pd.notna(pig.name) else 0,
                    "correct": pig.name == str(pig_counts.idxmax()),
                    "confidence": pig.identity_confidence,
                }
            )
    table = pd.DataFrame(rows)
    trusted = table.query("named and confidence >= @MIN_TRUSTED_CONFIDENCE")
    metrics = {
        "correctly_numbered_boxes_pct": 100 * table["correct_boxes"].sum() / box_count,
        "rows": len(table),
        "named": table["named"].sum(),
        "named_at_0.7": len(trusted),
        "wrong_at_0.7_pct": 100 * (1 - trusted["correct"].mean()),
    }
    print_table("Numbered piglets, with no tracks and no count given", [metrics], 1)
    print("Numbers:", sorted(results.pigs["name"].dropna().astype(int)), *results.notes, sep="\n")


def evaluate_unmarked_pigs(directory):
    rows = []
    for video in sorted(require_data("clips").glob("*.mp4")):
        pigs = pigbridge.run(video, directory / video.stem, painted_numbers=True).pigs
        rows.append({"clip": video.stem, "pigs": len(pigs), "numbered": pigs["name"].count()})
    print_table("Real unmarked pigs, with the option on", rows)


def evaluate_simulated_batch(directory):
    """Simulate identical pigs at new positions each day. Each number is repainted weekly, with a random opacity."""
    output_directory, rng, pens = directory / "batch", np.random.default_rng(0), []
    weekly_opacities = rng.uniform(0.3, 0.7, (DAY_COUNT // 7 + 1, PIG_COUNT))
    for day in range(DAY_COUNT):
        opacities = weekly_opacities[day // 7] * DAILY_PAINT_RETENTION ** (day % 7)
        pigs = [
            SyntheticPig(daily_growth=1.01, speed_px_s=25, painted_number=number, paint_opacity=opacity)
            for number, opacity in enumerate(opacities, 1)
        ]
        start_s = record_source(output_directory, SyntheticPen(pigs), DAILY_VIDEO_S, day=day, ocr_model_id="bundled")
        pens.append((SyntheticPen(pigs), start_s))
    results = pigbridge.report(output_directory, timezone="UTC", painted_numbers=True, pigs=PIG_COUNT)
    pigbridge.export(output_directory, "csv", output_directory / "frames.csv")
    frames, daily_tables = pd.read_csv(output_directory / "frames.csv"), []
    for (pen, start_s), (_, rows), (_, daily) in zip(
        pens, frames.groupby("video"), results.daily.groupby("date"), strict=True
    ):
        positions_px = {time_s: pen.get_ground_truth(start_s + time_s).centres_px for time_s in rows["time_s"].unique()}
        true_numbers = [
            np.hypot(*(positions_px[row.time_s] - (row.x_px, row.y_px)).T).argmin() + 1 for row in rows.itertuples()
        ]
        majority_numbers = (
            pd.Series(true_numbers, rows["pig_id"]).groupby("pig_id").agg(lambda numbers: str(numbers.mode()[0]))
        )
        daily = daily.set_index("pig_id").loc[majority_numbers.index]
        daily_tables.append(daily.assign(correct=daily["name"] == majority_numbers))
    table = pd.concat(daily_tables)
    trusted = table.query("identity_confidence >= @MIN_TRUSTED_CONFIDENCE")
    metrics = {
        "pig_days": PIG_COUNT * DAY_COUNT,
        "correct_name_pct": 100 * table["correct"].sum() / (PIG_COUNT * DAY_COUNT),
        "wrong_at_0.7_pct": 100 * (1 - trusted["correct"].mean()),
    }
    print_table("Simulated batch", [metrics], 1)


if __name__ == "__main__":
    benchmarks = {"piglets": evaluate_piglets, "unmarked": evaluate_unmarked_pigs, "batch": evaluate_simulated_batch}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=list(benchmarks))
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in arguments.benchmarks:
            benchmarks[name](arguments.keep or Path(temporary_directory))
