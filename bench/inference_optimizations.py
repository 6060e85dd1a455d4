"""The accuracy cost of the default optimisations: INT8, inference only where there is motion, and reuse of masks.

python bench/inference_optimizations.py
"""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import print_table, require_data
from identity_real import evaluate_run
from masks import FARMS, score_at_video_scale
from metres_and_kilograms import build_wide_camera

import pigbridge
from pigbridge.api.demo import compare_with_ground_truth
from pigbridge.observe import file_reader, file_source
from pigbridge.observe.frame_analyzer import FrameAnalyzer
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.labeled_image import LabeledImage, build_instance_map
from pigbridge.training.labels.metrics import compute_average_precision
from pigbridge.video.frame import Frame
from pigbridge.video.writer import write_video


def compute_mask_ap(frames, is_optimized):
    analyzer = FrameAnalyzer(pigbridge.Model(), skip_stationary=is_optimized)
    processor, items, predictions = FrameProcessor(lambda *_: None, skip_stationary=is_optimized), [], []
    for index, (time_s, image, truth) in enumerate(frames):
        pigs, masks, _ = processor.process_frame(analyzer.analyze_frame(Frame.from_image(image, index, time_s)))
        if index % 7 == 6:
            pigs.mask = masks.to_compact_mask()
            predictions.append(pigs)
            items.append(
                DatasetItem.from_labeled_image(
                    LabeledImage(image, truth.xyxy, build_instance_map(image.shape, truth.mask)), str(index)
                )
            )
    return compute_average_precision(Dataset(items).to_coco(), enumerate(predictions, start=1))["mask_ap"]


def disable_optimizations():
    """Patch `run` to use float32 on every full frame, and return the `ExitStack` that undoes the patches."""
    stack = ExitStack()
    stack.enter_context(patch.object(file_reader, "FrameAnalyzer", partial(FrameAnalyzer, skip_stationary=False)))
    stack.enter_context(patch.object(file_source, "FrameProcessor", partial(FrameProcessor, skip_stationary=False)))
    stack.enter_context(patch.object(pigbridge.Model, "with_video_engine", lambda model: model))
    return stack


def main():
    with tempfile.TemporaryDirectory() as scratch:
        pen = SimulatedPen(8, 120, 60, build_wide_camera(10), (5.6, 3.6), resting_probability=0.8, seed=5)
        frames, rows, tables = list(pen.iter_frames(5)), [], []
        write_video(simulated_video := Path(scratch, "pen.mp4"), (frame[:2] for frame in frames), 5, crf=20)
        for is_optimized in (False, True):
            directory = Path(scratch, str(is_optimized))
            with ExitStack() if is_optimized else disable_optimizations():
                totals = pd.DataFrame(
                    evaluate_run([video], directory / video.stem, 5)
                    for video in require_data("marked-pigs/test").glob("*.mp4")
                ).sum()
                results = pigbridge.run(
                    simulated_video, directory / "pen", pen=calibrate_simulated_pen(pen), mean_weight_kg=60
                )
                tables.append(compare_with_ground_truth(pen, results).set_index("true kg"))
                row = {"optimised": is_optimized, "identity recall (real)": 100 * totals["correct"] / totals["boxes"]}
                row["mask AP (simulated)"] = compute_mask_ap(frames, is_optimized)
                rows.append(
                    row | {f"mask AP ({farm})": score_at_video_scale(farm, pigbridge.Model()) for farm in FARMS}
                )
    print_table("Without and with the optimisations", rows)
    changes_pct = {
        column: 100 * np.abs(tables[1][column] - tables[0][column]).mean() / tables[0][column].mean()
        for column in ("kg", "walked m")
    }
    print_table("Mean change for each pig in percent (simulated)", [changes_pct])


if __name__ == "__main__":
    main()
