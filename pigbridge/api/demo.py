"""The demo: the real pipeline on a rendered pen, compared with the simulation's ground truth."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import supervision as sv

from pigbridge.api.progress import Progress
from pigbridge.api.report import load_current_results
from pigbridge.api.run import run
from pigbridge.pen.config_editor import write_pen
from pigbridge.reports.results import Results
from pigbridge.reports.track_reader import BOX_COLUMNS, TrackReader, list_used_videos
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen


def run_demo(
    output_directory: Path, on_progress: Callable[[Progress], object] = lambda _: None
) -> tuple[Results, pd.DataFrame]:
    """Render 30 s of a simulated pen with seven pigs, and measure that video.

    Args:
        output_directory: Receives the video, its pen file and the reports. An existing demo video is reused.
        on_progress: Called with each `Progress` update.

    Returns:
        The results, and the table of `compare_with_ground_truth` rounded to one decimal place.

    Raises:
        StoreError: `output_directory` cannot be written.
    """
    pen = SimulatedPen(
        pig_count=7,
        duration_s=30,
        camera=Camera(position_m=(0, 0.3, 3.6), focal_px=600, tilt_deg=5, fisheye=0.3),
        floor_m=(5.8, 3.3),
        resting_probability=0.15,
        marked=True,
        seed=3,
    )
    on_progress(Progress("Simulating", 0, None))
    video_path = output_directory / "simulated_20270102_080000.mp4"
    if not video_path.exists():
        pen.write_video(video_path, 8)
    write_pen(calibrate_simulated_pen(pen, name="Simulated pen", timezone="UTC"), output_directory / "pen.toml")
    results = run(
        video_path,
        output_directory,
        pen=output_directory / "pen.toml",
        mean_weight_kg=pen.mean_weight_kg,
        rate_hz=0,
        render=True,
        on_progress=on_progress,
    )
    return results, compare_with_ground_truth(pen, results).round(1)


def compare_with_ground_truth(pen: SimulatedPen, results: Results) -> pd.DataFrame:
    """Pair each measured pig with the simulated pig that its boxes overlap most often.

    Args:
        pen: The simulation.
        results: The results of a run on its video.

    Returns:
        One row per measured pig, with the columns `pig`, `kg`, `true kg`, `walked m` and `true m`.
    """
    derived = load_current_results(results.out)
    boxes = pd.concat(
        window.build_box_table()
        for used_video in list_used_videos(derived)
        for window in TrackReader(derived).iter_windows(used_video)
    )
    matches = []
    for time_s in np.unique(boxes["time_s"])[:: max(boxes["time_s"].nunique() // 12, 1)]:
        predicted, truth = boxes[boxes["time_s"] == time_s], pen.render_frame(time_s)[1]
        best_indices = sv.box_iou_batch(predicted[BOX_COLUMNS].to_numpy(), truth.xyxy).argmax(axis=1)
        matches += list(zip(predicted["pig_id"], np.asarray(truth.tracker_id)[best_indices] - 1, strict=True))
    true_index_by_pig = pd.DataFrame(matches).groupby(0)[1].agg(lambda true_indices: true_indices.mode()[0])
    table = results.pigs.set_index("pig_id").loc[true_index_by_pig.index]
    return pd.DataFrame(
        {
            "pig": true_index_by_pig.index,
            "kg": table["weight_kg"].to_numpy(),
            "true kg": pen.weights_kg[true_index_by_pig],
            "walked m": table["distance_m"].to_numpy(),
            "true m": pen.trajectories.get_distance_walked_m(boxes["time_s"].max())[true_index_by_pig],
        }
    )
