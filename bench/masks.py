"""Detection and mask quality on farms that are not in the model's training data (real images).

python bench/masks.py [--model FILE] [--peer PEER.pt] [FARM...]

With a YOLO baseline as `--peer`, both models are also scored at the smaller scale at which pigbridge analyses video,
without mask refinement.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import supervision as sv
from common import print_table, require_data

import pigbridge
from pigbridge.training.labels import labeled_image
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.metrics import compute_average_precision
from pigbridge.video.frame import Frame
from pigbridge.vision.model import compute_probe_scale
from pigbridge.vision.yolo import load_yolo

FARMS = ["fisheye", "nursery", "alleys"]


def score_farm(farm, model):
    """Compute the AP of `detect`, and the mean IoU of `segment` on ground-truth boxes."""
    directory = require_data(f"other-farms/{farm}")
    truth = json.loads((directory / "labels.json").read_bytes())
    annotations_by_image = labeled_image.group_annotations_by_image(truth)
    predictions, ious = [], []
    for entry in truth["images"]:
        image, pigs = labeled_image.read_image(directory / entry["file_name"]), annotations_by_image[entry["id"]]
        predictions.append((entry["id"], pigbridge.detect(image, 0.05, model=model)))
        boxes = sv.xywh_to_xyxy(np.array([pig["bbox"] for pig in pigs]).reshape(-1, 4))
        for pig, mask in zip(pigs, pigbridge.segment(image, sv.Detections(boxes), model=model).mask, strict=True):
            true_mask = labeled_image.decode_mask(pig["segmentation"], image.shape)
            ious.append(np.count_nonzero(mask & true_mask) / np.count_nonzero(mask | true_mask))
    scores = compute_average_precision(truth, predictions)
    ap_scores = {name: scores[name] for name in ("box_ap", "mask_ap", "mask_ap50")}
    return {"farm": farm, **ap_scores, "iou_from_true_boxes": np.mean(ious)}


def score_at_video_scale(farm, model, baseline=None):
    """Compute the mask AP of `model`, or else of a YOLO `baseline`, at the scale at which `model` analyses video."""
    dataset, model, predictions = read_dataset(require_data(f"other-farms/{farm}")), model.with_video_engine(), []
    for item in dataset.items:
        frame = Frame.from_image(item.load_image())
        encoded = model.encode_frame(frame, model.estimate_working_scale(frame) or compute_probe_scale(frame))
        if baseline:
            options = {"imgsz": max(encoded.image.shape), "conf": 0.01, "max_det": 60, "retina_masks": True}
            result = baseline.predict(frame.get_image(), verbose=False, **options)[0]
            detections = sv.Detections.from_ultralytics(result).to_compact_masks()
        else:
            detections = encoded.detect_pigs(0.05)
            detections.mask = encoded.predict_masks(detections.xyxy).to_compact_mask()
        predictions.append(detections)
    return compute_average_precision(dataset.to_coco(), enumerate(predictions, start=1))["mask_ap"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("farms", nargs="*", default=FARMS)
    parser.add_argument("--model")
    parser.add_argument("--peer", type=Path)
    arguments = parser.parse_args()
    print_table("Unseen farms", [score_farm(farm, arguments.model) for farm in arguments.farms], 3)
    if arguments.peer:
        model, baseline = pigbridge.Model(arguments.model), load_yolo(arguments.peer)
        rows = [
            {
                "farm": farm,
                "pigbridge": score_at_video_scale(farm, model),
                "baseline": score_at_video_scale(farm, model, baseline),
            }
            for farm in arguments.farms
        ]
        print_table("Mask AP at video scale", rows, 1)


if __name__ == "__main__":
    main()
