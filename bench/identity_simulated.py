"""Identity over a simulated hour: pigs that follow real trajectories, with huddles and an occluding board.

python bench/identity_simulated.py [unmarked] [marked] [numbered] [--walks 9] [--minutes M] [--keep DIRECTORY]

The real trajectories last ten minutes, so the rendered video is played forward and backward in turn.
"""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data
from tracking import (
    compute_confidence_errors,
    evaluate_tracks,
    export_tracks,
    read_mot,
    run_baseline_trackers,
    to_mot_rows,
)

import pigbridge
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.motion_model import replay_trajectories
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.video.frame import decode_jpeg, encode_jpeg
from pigbridge.video.writer import write_video

RATE_HZ = 3
START_TIME = pd.Timestamp("2027-01-02T08:00:00")
LARGE_PEN_PX_PER_M = 165
SMALL_PEN_PX_PER_M = 500
FEEDERS_M = {
    15: np.array([(-1.0, -2.2), (0.3, -2.2), (0.3, -1.45), (-1.0, -1.45)]),
    9: np.array([(1.7, -0.8), (2.6, -0.8), (2.6, -0.1), (1.7, -0.1)]),
}


def load_trajectories_m(dataset):
    """Return the times, and the positions in metres from the pen's centre, shape (times, pigs, 2)."""
    if dataset == "15":
        table = pd.read_csv(require_data("tracks/walks_15_pigs.csv"))
        center_px, px_per_m = (640, 360), LARGE_PEN_PX_PER_M
    else:
        table = pd.read_csv(require_data("tracks/boxes_9_pigs.csv")).query("frame <= 15000")
        table = table.eval("time_s = frame / 25\nx_px = left + width / 2\ny_px = top + height / 2")
        center_px, px_per_m = (1280, 720), SMALL_PEN_PX_PER_M
    table = table.pivot_table(index="time_s", columns="pig").interpolate("index", limit_direction="both")
    return table.index.to_numpy(), (np.dstack([table["x_px"], table["y_px"]]) - center_px) / px_per_m


def create_pen(kind, dataset, seed):
    return SimulatedPen(
        pig_count=int(dataset),
        duration_s=595,
        mean_weight_kg=45,
        camera=Camera((768, 448), (0, 0, 4.5), focal_px=385, fisheye=0.2),
        floor_m=(8.2, 4.7),
        marked=kind == "marked",
        numbered=kind == "numbered",
        seed=seed,
        scripted_trajectories=replay_trajectories(*load_trajectories_m(dataset)),
        occluder_m=(0.6, -0.6, 1.7, 0.5),
    )


def write_recording(pen, minutes, directory):
    """Write the video, its ground truth, and an RFID read every 5 s of each pig that has its head in the feeder."""
    rendered_count = min(int(pen.duration_s * RATE_HZ), minutes * 60 * RATE_HZ)
    frames = [
        (time_s, encode_jpeg(image, 95), detections)
        for time_s, image, detections in itertools.islice(pen.iter_frames(RATE_HZ), rendered_count)
    ]
    frames = list(itertools.islice(itertools.cycle(frames + frames[-2:0:-1]), minutes * 60 * RATE_HZ))
    write_video(
        directory / f"{START_TIME:%Y%m%d_%H%M%S}.mp4",
        ((index / RATE_HZ, decode_jpeg(jpeg)) for index, (_, jpeg, _) in enumerate(frames)),
        RATE_HZ,
        20,
    )
    mot_rows = (row for number, (_, _, detections) in enumerate(frames, 1) for row in to_mot_rows(number, detections))
    pd.DataFrame(mot_rows).to_csv(directory / "truth.txt", header=False, index=False)
    reads, feeder_m = [], FEEDERS_M[pen.pig_count]
    for index, pig_index in itertools.product(range(0, len(frames), 5 * RATE_HZ), range(pen.pig_count)):
        pose = pen.trajectories.get_pose(frames[index][0], pig_index)
        head_m = np.add(pose[:2], 0.4 * np.array([np.cos(pose.heading), np.sin(pose.heading)]))
        if (head_m > feeder_m[0]).all() and (head_m < feeder_m[2]).all():
            reads.append({"time": START_TIME + pd.Timedelta(seconds=index / RATE_HZ), "tag": f"T{pig_index + 1}"})
    pd.DataFrame(reads).to_csv(directory / "rfid.csv", index=False)


def evaluate_run(name, ground_truth, predictions):
    totals, id_statistics = evaluate_tracks(ground_truth, predictions)
    idf1 = 200 * totals["correct"] / (len(ground_truth) + len(predictions))
    return {"run": name, "idf1": idf1, "ids": totals["ids"], "switches": totals["switches"]}, id_statistics


def main(kinds, dataset, minutes, seed, root_directory, include_baselines):
    rows = []
    for kind in kinds:
        pen, directory = create_pen(kind, dataset, seed), root_directory / dataset / kind
        if not (directory / "rfid.csv").exists():
            write_recording(pen, minutes, directory)
        video, ground_truth = next(directory.glob("*.mp4")), read_mot(directory / "truth.txt")
        config = pigbridge.Pen(timezone="UTC", camera={"size_px": pen.camera.size_px}, painted_numbers=pen.numbered)
        zones_px = {"feeder": [tuple(point) for point in pen.project_floor_points(FEEDERS_M[pen.pig_count], 0.35)]}
        rfid_config = config.model_copy(update={"rfid": directory / "rfid.csv", "zones_px": zones_px})
        runs = {directory.name: (config, "out")}
        if kind == "unmarked":
            runs |= {"unmarked, RFID added later": (rfid_config, "out"), "unmarked, RFID": (rfid_config, "uncommitted")}
        for name, (run_config, output_name) in runs.items():
            output_directory = directory / output_name
            if output_name == "uncommitted":  # the same observations, without committed identities
                shutil.rmtree(output_directory, ignore_errors=True)
                shutil.copytree(directory / "out", output_directory, ignore=shutil.ignore_patterns("register", "cache"))
            results = pigbridge.run(video, output_directory, pen=run_config)
            predictions = export_tracks(results)
            metrics, id_statistics = evaluate_run(f"pigbridge, {name}", ground_truth, predictions)
            errors = compute_confidence_errors(results, predictions, id_statistics)
            rows.append(metrics | {"confidence_gap": errors.abs().mean(), "overconfidence": errors.mean()})
        if include_baselines and kind == "unmarked":
            rows += [
                evaluate_run(name, ground_truth, tracks)[0] for name, tracks in run_baseline_trackers(video).items()
            ]
    print_table(f"Simulated, {minutes} minutes", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["unmarked", "marked", "numbered"])
    parser.add_argument("--walks", choices=["15", "9"], default="15", help="The real trajectories, by their pig count.")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--no-peers", action="store_true", help="Skip the baseline trackers.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(
            arguments.kinds,
            arguments.walks,
            arguments.minutes,
            arguments.seed,
            arguments.keep or Path(temporary_directory),
            not arguments.no_peers,
        )
