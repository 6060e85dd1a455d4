"""Weight on real pigs: accuracy against a scale, and repeatability for one pig.

python bench/weight_real.py [piglets] [marked] [week] [unmarked] [--split train] [--keep DIRECTORY]

Repeatability is measured on volume, which varies a little more than weight would. `marked-pigs/train` and
`unmarked-pen` were used for development. `--split train` restricts `marked-pigs` to the first of these.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from common import print_table, require_data
from tracking import export_tracks, map_true_to_predicted_ids, read_mot

import pigbridge
from pigbridge.api.report import load_current_results
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.identity.tracklets import compute_edge_distance_px
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import SizePerspective, build_view_terms
from pigbridge.measure.view_selection import MIN_VISIBLE_FRACTION, VIEW_DTYPE, measure_weighable
from pigbridge.observe.frame_processor import NetworkPredictor
from pigbridge.observe.sampler import build_appearance_rows, build_contour_rows
from pigbridge.video.frame import Frame
from pigbridge.vision import ellipses
from pigbridge.vision.model import EncodedFrame

UNMARKED_FPS = 25
LAST_EARLY_FRAME = 2100
MIN_WALKING_DISPLACEMENT_PX = 20
"""Over the 4 s before or after a frame."""
MAX_MATCH_DISTANCE_PX = 40


def benchmark_piglets(directory, _):
    data_directory = require_data("numbered-piglets")
    scale_weights = pd.read_csv(data_directory / "weights.csv").rename(
        columns={"pig": "pig_id", "weight_kg": "true_kg"}
    )
    scale_weights["date"] = pd.to_datetime(scale_weights["date"]).dt.date
    videos = sorted((data_directory / "videos").glob("*.mp4"))
    true_means_kg = scale_weights.groupby("date")["true_kg"].mean()
    first_date = pd.Timestamp(videos[0].stem[:8]).date()
    results = pigbridge.run(
        videos,
        directory / "piglets",
        tracks=data_directory / "videos",
        mean_weight_kg=true_means_kg[first_date],
        timezone="UTC",
    )
    later = results.daily[results.daily["date"] > first_date].merge(scale_weights).dropna(subset="weight_kg")
    pen = results.pen.set_index("date").iloc[1:]
    estimates = {
        "weight_kg": later["weight_kg"],
        "weight_measured_kg": later["weight_measured_kg"],
        "baseline: the pen's true mean": later["date"].map(true_means_kg),
    }
    rows = [
        {"estimate": name, "pig_days": kg.count(), "error_pct": 100 * (kg / later["true_kg"] - 1).abs().mean()}
        for name, kg in estimates.items()
    ]
    print_table("Numbered piglets: each pig on later days, from the first day's mean", rows, 1)
    is_mean_in_interval = true_means_kg[pen.index].between(pen["mean_weight_low_kg"], pen["mean_weight_high_kg"])
    fractions = {
        "pigs_in_interval_pct": later["true_kg"].between(later["weight_low_kg"], later["weight_high_kg"]).mean(),
        "mean_error_pct": (pen["mean_weight_kg"] / true_means_kg - 1).abs().mean(),
        "means_in_interval_pct": is_mean_in_interval.mean(),
    }
    percentages = {name: 100 * fraction for name, fraction in fractions.items()}
    print_table("The same: intervals, and the pen's mean", [percentages], 1)


def list_dated_videos(split):
    return sorted(require_data("marked-pigs").glob(f"{split or '*'}/2023*.mp4"), key=lambda video: video.name)


def benchmark_marked(directory, split):
    """Run each recording alone, and correct it with the perspective estimated from all the other days."""
    videos, rows = list_dated_videos(split), []
    for day, day_videos in itertools.groupby(videos, key=lambda video: video.stem[:8]):
        if len(day_videos := list(day_videos)) < 2:
            continue
        other_videos = [video for video in videos if video not in day_videos]
        output_directory = pigbridge.run(other_videos, directory / f"without {day}", timezone="UTC").out
        last_day = load_current_results(output_directory).days[-1]
        effects = last_day.end_state.size_perspectives[last_day.pose_index].effects
        for video, track_source in itertools.product(day_videos, ("pigbridge", "the labels")):
            truth_path = video.with_suffix(".gt.txt")
            tracks = None if track_source == "pigbridge" else truth_path
            results = pigbridge.run(video, directory / f"{video.stem} {track_source}", tracks=tracks, timezone="UTC")
            sizes = {pig.pig_id: pig.size for pig in load_current_results(results.out).days[-1].pigs}
            for true_id, pig_id in map_true_to_predicted_ids(read_mot(truth_path), export_tracks(results)).items():
                size = sizes[pig_id]
                rows.append(
                    (track_source, day, true_id, size.features[0] - effects @ size.regression_terms if size else np.nan)
                )
    metrics = []
    for track_source, table in pd.DataFrame(rows, columns=["tracks", "day", "pig", "log_volume"]).groupby("tracks"):
        by_pig = table.dropna().groupby(["day", "pig"])["log_volume"]
        differences = [
            abs(first - second) for _, log_volumes in by_pig for first, second in itertools.combinations(log_volumes, 2)
        ]
        metrics.append(
            {
                "tracks": track_source,
                "pig_recordings": len(table),
                "weighed": table["log_volume"].count(),
                "pairs": len(differences),
                "median_difference_pct": 100 * np.median(differences),
                "between_pigs_sd_pct": 100 * by_pig.mean().groupby("day").std().mean(),
            }
        )
    print_table("Marked pigs: one pig across recordings of one day, before smoothing", metrics, 1)


def benchmark_week(directory, split):
    pen = pigbridge.run(list_dated_videos(split), directory / "week", mean_weight_kg=10, timezone="UTC").pen
    pen["growth_pct"] = 100 * (pen["mean_weight_kg"] / pen["mean_weight_kg"].iloc[0] - 1)
    columns = ["date", "pigs_seen", "pigs_weighed", "growth_pct"]
    print_table("Marked pigs: the week in one output directory", pen[columns], 1)


def extract_unmarked_views():
    """Extract views from single frames. Without video, identity and walking come from the publisher's tracks."""
    data_directory, model, views = require_data("unmarked-pen"), pigbridge.Model(), []
    tracks = pd.read_csv(data_directory / "boxes.csv").eval("x = left + width / 2\ny = top + height / 2").groupby("pig")

    def interpolate_positions(frame_number):
        return np.array(
            [[np.interp(frame_number, track["frame"], track[axis]) for axis in "xy"] for _, track in tracks]
        )

    for path in sorted((data_directory / "frames").glob("*.jpg")):
        frame_number, frame = int(path.stem), Frame.from_image(cv2.imread(str(path)))
        predictor = NetworkPredictor(
            model.encode_frame(frame, model.estimate_working_scale(frame)),
            EncodedFrame.predict_masks,
            has_external_masks=False,
        )
        boxes, positions_px = predictor.encoded.detect_pigs(0.4).xyxy, interpolate_positions(frame_number)
        distances_px = np.linalg.norm(positions_px[:, None] - ellipses.compute_centers(boxes), axis=2)
        displacements_px = np.max(
            [
                np.linalg.norm(interpolate_positions(frame_number + offset_s * UNMARKED_FPS) - positions_px, axis=1)
                for offset_s in (-4, 4)
            ],
            axis=0,
        )
        for pig_index, row in enumerate(distances_px.argmin(axis=1)):
            is_matched = (
                distances_px[pig_index, row] < MAX_MATCH_DISTANCE_PX and distances_px[:, row].argmin() == pig_index
            )
            is_walking = displacements_px[pig_index] > MIN_WALKING_DISPLACEMENT_PX
            if not (is_matched and is_walking and compute_edge_distance_px(boxes[[row]], frame.size)[0] > 2):
                continue
            masks = predictor.predict_masks(boxes[[row]])
            contours = build_contour_rows(
                build_appearance_rows(masks, predictor.compute_appearance(masks)), predictor.refine_masks(masks)
            )
            is_visible = (
                contours["visible_fraction"][0] >= MIN_VISIBLE_FRACTION and contours["top_view_probability"][0] >= 0.5
            )
            is_weighable, silhouette = measure_weighable(
                contours[:1], GroundPlaneTransform(pigbridge.Pen(), frame.size)
            )
            if is_visible and is_weighable[0]:
                view = np.zeros(1, VIEW_DTYPE)
                view["tracklet_id"], view["pig_id"], view["time_s"] = (
                    pig_index + 1,
                    pig_index + 1,
                    frame_number / UNMARKED_FPS,
                )
                view["features"], view["refinement_offset"] = silhouette.features, np.nan
                centres = masks.compute_areas_and_centers()[1]
                view["terms"] = build_view_terms(frame.size, centres, contours, silhouette.pose_terms, is_refined=True)
                views.append(view)
    return np.concatenate(views)


def benchmark_unmarked(*_):
    """Correct each pig with the perspective estimated from the other pigs."""
    views, rows = extract_unmarked_views(), []
    for pig_id in np.unique(views["pig_id"]):
        other_views, pig_views = views[views["pig_id"] != pig_id], views[views["pig_id"] == pig_id]
        perspective = SizeEstimator.from_views(other_views, SizePerspective(is_floor_calibrated=False)).perspective
        is_early = pig_views["time_s"] <= LAST_EARLY_FRAME / UNMARKED_FPS
        sizes = [
            SizeEstimator.from_views(pig_views[selection], perspective).estimate_body_size(pig_id, 1)
            for selection in (is_early, ~is_early)
            if selection.any()
        ]
        if len(sizes) == 2 and all(sizes):
            centred_terms = [size.regression_terms - views["terms"].mean(axis=0) for size in sizes]
            for name, effects in (("none", 0 * perspective.effects), ("from the other pigs", perspective.effects)):
                early, late = (
                    size.features[0] - effects @ terms for size, terms in zip(sizes, centred_terms, strict=True)
                )
                rows.append({"perspective": name, "difference": 100 * abs(early - late), "size": 50 * (early + late)})
    by_perspective = pd.DataFrame(rows).groupby("perspective", as_index=False)
    print_table(
        "Unmarked pen: one pig, early against late frames, before smoothing",
        by_perspective.agg(
            pigs=("size", "count"), median_difference_pct=("difference", "median"), between_pigs_sd_pct=("size", "std")
        ),
        1,
    )


if __name__ == "__main__":
    benchmarks = {
        "piglets": benchmark_piglets,
        "marked": benchmark_marked,
        "week": benchmark_week,
        "unmarked": benchmark_unmarked,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--split")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in arguments.parts:
            benchmarks[part](arguments.keep or Path(temporary_directory), arguments.split)
