"""Identity on real video of paint-marked pigs, compared with baseline trackers on the same detections.

python bench/identity_real.py [--split train] [--rate HZ] [--keep DIRECTORY]

These are the same pen and pigs as in the model's training data. Only the five marked pigs are labelled, so
unmatched boxes are mostly the unmarked ones.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from common import print_table, require_data
from tracking import (
    compute_confidence_errors,
    count_id_matches,
    evaluate_tracks,
    export_tracks,
    read_mot,
    run_baseline_trackers,
)

import pigbridge
from pigbridge.observe.pipeline import DEFAULT_RATE_HZ

MIN_PURITY = 0.9
CONFIDENCE_BIN_EDGES = [0, 0.3, 0.7, 0.9, 1.01]


def read_ground_truth(video):
    return read_mot(video.with_suffix(".gt.txt"))


def concatenate_tracks(results, videos):
    """Return the ground truth and the predictions of all videos, with frame numbers that do not overlap."""
    return (
        pd.concat(read_tracks(video).eval(f"frame = frame + {10_000 * index}") for index, video in enumerate(videos))
        for read_tracks in (read_ground_truth, lambda video: export_tracks(results, video.name))
    )


def evaluate_run(videos, output_directory, rate_hz):
    results = pigbridge.run(videos, output_directory, rate_hz=rate_hz, timezone="UTC")
    ground_truth, predictions = concatenate_tracks(results, videos)
    totals, id_statistics = evaluate_tracks(ground_truth, predictions)
    errors = compute_confidence_errors(results, predictions, id_statistics)
    return totals | {"confidence_gap": errors.abs().mean(), "overconfidence": errors.mean()}


def evaluate_daily_rows(videos, output_directory):
    """Rate each daily row that mostly matches labelled pigs.

    A row is correct if `MIN_PURITY` of it is one animal, which is the same as on the pig ID's previous day.
    """
    results, previous_true_ids, rows = pigbridge.report(output_directory), {}, []
    for day, daily in results.daily.groupby("date") if len(results.daily) else [(None, results.pigs)]:
        day_videos = [video for video in videos if day is None or video.stem.startswith(f"{day:%Y%m%d}")]
        ground_truth, predictions = concatenate_tracks(results, day_videos)
        counts, box_counts = count_id_matches(ground_truth, predictions), predictions["id"].value_counts()
        for pig_id, matches in counts[counts.sum(axis=1) >= 0.5 * box_counts[counts.index]].iterrows():
            true_id, confidence = matches.idxmax(), daily.set_index("pig_id").loc[pig_id, "identity_confidence"]
            is_pure = matches.max() >= MIN_PURITY * matches.sum()
            rows.append(
                {"correct": is_pure and previous_true_ids.get(pig_id, true_id) == true_id, "confidence": confidence}
            )
            previous_true_ids[pig_id] = true_id
    return rows


def convert_counts_to_recall(table):
    return table.assign(
        identity_recall=100 * table["correct"] / table["boxes"], detected=100 * table["detected"] / table["boxes"]
    ).drop(columns="correct")


def main(split, rate_hz, directory, include_baselines):
    videos, rows = sorted(require_data(f"marked-pigs/{split}").glob("*.mp4")), []
    for video in videos:
        totals = evaluate_run([video], directory / video.stem, rate_hz)
        rows.append({"recording": video.stem, "tracker": "pigbridge"} | totals)
        for name, predictions in run_baseline_trackers(video).items() if include_baselines else ():
            totals, _ = evaluate_tracks(read_ground_truth(video), predictions)
            rows.append({"recording": video.stem, "tracker": name} | totals)
    table = pd.DataFrame(rows)
    print_table("Each recording alone", convert_counts_to_recall(table[table["tracker"] == "pigbridge"]))
    aggregations = dict.fromkeys(["boxes", "correct", "switches", "ids", "unmatched", "detected"], "sum")
    aggregations["confidence_gap"] = "mean"
    print_table("Pooled", convert_counts_to_recall(table.groupby("tracker", as_index=False).agg(aggregations)))

    day = "20230601" if split == "test" else "20230526"
    dated_videos = [
        *require_data("marked-pigs/train").glob("2023*.mp4"),
        *(video for video in videos if split == "test" and video.stem[0] == "2"),
    ]
    multi_video_runs = {
        day: [video for video in videos if video.stem.startswith(day)],
        "the week": sorted(dated_videos, key=lambda video: video.name),
    }
    run_table = pd.DataFrame(
        {"run": name} | evaluate_run(run_videos, directory / name, rate_hz)
        for name, run_videos in multi_video_runs.items()
    )
    print_table("As one run, IDs matched once", convert_counts_to_recall(run_table))

    all_runs = {video.stem: [video] for video in videos} | multi_video_runs
    daily_table = pd.DataFrame(
        row for name, run_videos in all_runs.items() for row in evaluate_daily_rows(run_videos, directory / name)
    )
    bins = daily_table.groupby(pd.cut(daily_table["confidence"], CONFIDENCE_BIN_EDGES, right=False))["correct"]
    print_table("Daily rows of all these runs, by confidence", bins.agg(rows="size", correct="mean").reset_index())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--rate", type=float, default=DEFAULT_RATE_HZ)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="Skip the baseline trackers.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(arguments.split, arguments.rate, arguments.keep or Path(temporary_directory), not arguments.no_peers)
