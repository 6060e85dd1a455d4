"""Rules that assign the overlap of two boxes to one pig, given ground-truth depth and foreground (simulated)."""

import numpy as np
from common import print_table

from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.training.weak.depth import split_foreground
from pigbridge.training.weak.prompts import rasterize_boxes

CAMERAS = {
    "overhead": Camera((640, 480), (0, 0, 3.4), 480, 0),
    "tilted 50 degrees": Camera((640, 480), (0, 3.0, 2.6), 560, 50),
}


def evaluate_rules(camera):
    """Return the number of pigs, and each rule's mean mask IoU."""
    ious = {}
    for seed in range(20):
        pen = SimulatedPen(14, 30, 60, camera, (4.2, 3.0), resting_probability=0.5, seed=seed)
        truth, depth_m = pen.render_frame(20)[1], pen.render_depth_m(20)
        true_masks = truth.mask.to_dense()
        foreground = true_masks.any(axis=0)
        for rule, masks in {
            "assigned to both": rasterize_boxes(truth.xyxy, depth_m.shape) & foreground,
            "nearest centre": split_foreground(foreground, truth.xyxy, None),
            "nearest mean depth": split_foreground(foreground, truth.xyxy, depth_m),
        }.items():
            ious.setdefault(rule, []).extend(
                (masks & true_masks).sum(axis=(1, 2)) / (masks | true_masks).sum(axis=(1, 2))
            )
    return {"pigs": len(ious[rule])} | {rule: np.mean(values) for rule, values in ious.items()}


if __name__ == "__main__":
    print_table("Mean mask IoU", [{"camera": name} | evaluate_rules(camera) for name, camera in CAMERAS.items()], 3)
