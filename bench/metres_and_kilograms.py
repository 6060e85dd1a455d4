"""Weight and distance through the whole pipeline, on simulated video and on a real sleeping pig.

python bench/metres_and_kilograms.py [weight] [distance] [still] [real] [--seed N] [--keep DIRECTORY]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, require_data
from tracking import export_tracks, map_true_to_predicted_ids, read_mot

import pigbridge
from pigbridge.api.demo import compare_with_ground_truth
from pigbridge.api.report import load_current_results
from pigbridge.measure.distance import compute_steps_from_detections
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import SizePerspective
from pigbridge.measure.view_selection import select_views
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.store.observations import load_observations
from pigbridge.vision import ellipses

RATES_HZ = (3, 5, 25)


def build_wide_camera(tilt_deg):
    return Camera((800, 500), (0, 3.2 * np.tan(np.radians(tilt_deg)) * 0.7, 3.2), 400, tilt_deg, 0.5)


def render_video_if_missing(pen, path, rate_hz):
    return path if path.exists() else pen.write_video(path, rate_hz)


def load_last_day(output_directory):
    """Return the derived results, and the metrics and observations of their last day."""
    derived = load_current_results(output_directory)
    day = derived.days[-1]
    return derived, day, load_observations(derived.store, derived.timeline.days[day.date], derived.image_size)


def compute_corner_bias_pct(output_directory):
    """Compare each tracklet's size in the third of views furthest from the image centre with the nearest third."""
    derived, day, observations = load_last_day(output_directory)
    ground_plane = derived.calibrations[day.pose_index].ground_plane
    views, _ = select_views(observations, ground_plane)
    log_volumes = pd.Series(
        SizeEstimator.from_views(views, SizePerspective(is_floor_calibrated=ground_plane.floor is not None)).log_volumes
    )
    log_volumes -= log_volumes.groupby(views["tracklet_id"]).transform("mean")
    tercile = pd.qcut(np.linalg.norm(views["position_px"] - np.divide(observations.size, 2), axis=1), 3, labels=False)
    return 100 * (log_volumes[tercile == 2].mean() - log_volumes[tercile == 0].mean())


def benchmark_weight(directory, seed):
    rows = []
    for tilt_deg in (0, 10, 20):
        pen = SimulatedPen(8, 120, 60, build_wide_camera(tilt_deg), (5.6, 3.6), seed=seed + tilt_deg)
        video = render_video_if_missing(pen, directory / f"tilt{tilt_deg}.mp4", 4)
        for name, pen_config in (("floor measured", calibrate_simulated_pen(pen)), ("no floor", pigbridge.Pen())):
            results = pigbridge.run(video, video.with_suffix(""), pen=pen_config, mean_weight_kg=pen.mean_weight_kg)
            table = compare_with_ground_truth(pen, results)
            is_in_interval = table["true kg"].between(results.pigs["weight_low_kg"], results.pigs["weight_high_kg"])
            rows.append(
                {
                    "tilt_deg": tilt_deg,
                    "calibration": name,
                    "weighed": table["kg"].count(),
                    "error_pct": 100 * (table["kg"] / table["true kg"] - 1).abs().mean(),
                    "in_interval": is_in_interval.sum(),
                    "corner_vs_centre_pct": compute_corner_bias_pct(results.out),
                }
            )
    print_table("Simulated weight: 8 pigs, wide lens, one pen mean", rows)


def benchmark_distance(directory, seed):
    pen = SimulatedPen(5, 60, 60, build_wide_camera(10), (5.6, 3.6), resting_probability=0.05, seed=seed)
    video, rows = render_video_if_missing(pen, directory / "walking.mp4", 25), []
    for rate_hz in RATES_HZ:
        results = pigbridge.run(
            video, directory / f"walking{rate_hz}", pen=calibrate_simulated_pen(pen), rate_hz=rate_hz
        )
        table = compare_with_ground_truth(pen, results)
        errors_pct = 100 * (table["walked m"] / table["true m"] - 1)
        rows.append(
            {
                "rate_hz": rate_hz,
                "true_m": table["true m"].mean(),
                "mean_error_pct": errors_pct.mean(),
                "worst_pct": errors_pct.abs().max(),
            }
        )
    print_table("Simulated distance: 5 pigs that walk, shuffle and turn", rows)


def benchmark_stationary_pigs(directory, seed):
    pen = SimulatedPen(8, 120, 60, build_wide_camera(10), (5.6, 3.6), resting_probability=1, noise_std=5, seed=seed)
    video, rows = render_video_if_missing(pen, directory / "asleep.mp4", 25), []
    for rate_hz in RATES_HZ:
        pigs = pigbridge.run(
            video, directory / f"asleep{rate_hz}", pen=calibrate_simulated_pen(pen), rate_hz=rate_hz
        ).pigs
        rows.append(
            {
                "rate_hz": rate_hz,
                "pig_hours": pigs["observed_s"].sum() / 3600,
                "lengths_per_hour": pigs["distance_m"].sum() / 1.2 / pigs["observed_s"].sum() * 3600,
            }
        )
    print_table("Simulated sleeping pigs under sensor noise", rows)


def benchmark_real_sleeping_pig(directory, _):
    rows = []
    video = require_data("marked-pigs/train/undated_a.mp4")
    for rate_hz in (5, 0):
        results = pigbridge.run(video, directory / f"sleeper{rate_hz}", rate_hz=rate_hz)
        pig_id = map_true_to_predicted_ids(
            read_mot(video.with_suffix(".gt.txt")).query("frame <= 450"), export_tracks(results)
        )[5]
        derived, day, observations = load_last_day(results.out)
        assignment = derived.identity_repository.load_tables(day.date).assignment
        detections = observations.select_tracklets(
            assignment.tracklet_ids[assignment.corrected["pig_id"] == pig_id]
        ).detections
        detections = np.sort(detections[observations.times_s[detections["frame"]] < 30], order="frame")
        steps = compute_steps_from_detections(detections, observations.times_s)
        distance_px = np.linalg.norm(steps["end"] - steps["start"], axis=1).sum()
        body_length_px = np.median(ellipses.compute_major_axes(detections["box"], detections["xy_correlation"]))
        rows.append({"rate_hz": rate_hz, "body_lengths": distance_px / body_length_px})
    print_table("Real: the sleeping pig's first 30 s", rows)


if __name__ == "__main__":
    benchmarks = {
        "weight": benchmark_weight,
        "distance": benchmark_distance,
        "still": benchmark_stationary_pigs,
        "real": benchmark_real_sleeping_pig,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.parts:
            benchmarks[part](arguments.keep or Path(temporary_directory), arguments.seed)
