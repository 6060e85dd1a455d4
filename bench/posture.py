"""Standing against lying (real): balanced accuracy, with a missing prediction counted as an error.

python bench/posture.py [stills] [video]

The settings were tuned on the first half of `nursery`, and on frames of `marked-pigs/train`. `posture_labels.csv` is
model-labelled: pigs in evenly spaced frames of `marked-pigs/test`, without those whose posture was unclear.
"""

import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import supervision as sv
from common import print_table, require_data

import pigbridge

MAX_MATCH_DISTANCE_PX = 30


def score_predictions(name, pairs):
    """Score (true, predicted) pairs of postures."""
    truth, predicted = np.transpose(pairs)
    recalls = {posture: 100 * np.mean(predicted[truth == posture] == posture) for posture in ("standing", "lying")}
    return {
        "set": name,
        "pigs": len(truth),
        "lying_pigs": np.sum(truth == "lying"),
        **recalls,
        "balanced": np.mean([*recalls.values()]),
    }


def benchmark_images():
    directory, pairs_by_image = require_data("other-farms/nursery"), []
    labels = json.loads((directory / "labels.json").read_text())
    for image in labels["images"]:
        pigs = [pig for pig in labels["annotations"] if pig["image_id"] == image["id"]]
        boxes = sv.Detections(sv.xywh_to_xyxy(np.array([pig["bbox"] for pig in pigs], float).reshape(-1, 4)))
        predictions = pigbridge.segment(cv2.imread(str(directory / image["file_name"])), boxes).data["posture"]
        pairs_by_image.append(
            [
                (pig["posture"], predicted)
                for pig, predicted in zip(pigs, predictions, strict=True)
                if pig.get("posture")
            ]
        )
    midpoint = len(pairs_by_image) // 2
    subsets = {"first half": pairs_by_image[:midpoint], "second half": pairs_by_image[midpoint:], "all": pairs_by_image}
    rows = [score_predictions(name, [pair for pairs in subset for pair in pairs]) for name, subset in subsets.items()]
    print_table("nursery through segment", rows, 1)


def benchmark_video():
    pairs = []
    for name, labels in pd.read_csv(Path(__file__).with_name("posture_labels.csv")).groupby("video"):
        with tempfile.TemporaryDirectory() as output_directory:
            pigbridge.run(require_data(f"marked-pigs/test/{name}.mp4"), output_directory)
            pigbridge.export(output_directory, "csv", Path(output_directory, "frames.csv"))
            frames = pd.read_csv(Path(output_directory, "frames.csv"))
        for label in labels.itertuples():
            rows = frames[frames["frame"] == label.frame]
            distances_px = np.hypot(rows["x_px"] - label.x_px, rows["y_px"] - label.y_px)
            is_matched = distances_px.min() < MAX_MATCH_DISTANCE_PX
            pairs.append((label.posture, str(rows["posture"][distances_px.idxmin()]) if is_matched else ""))
    print_table("marked-pigs/test, each recording alone", [score_predictions("model-labelled", pairs)], 1)


if __name__ == "__main__":
    benchmarks = {"stills": benchmark_images, "video": benchmark_video}
    for part in sys.argv[1:] or benchmarks:
        benchmarks[part]()
