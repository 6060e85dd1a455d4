"""The second paper's YOLO students, from a few box-labelled images of seedlings (real), with and without copy-paste.

python bench/yolo_students.py --keep DIRECTORY [--levels NAME...] [--students NAME...] [--images N] [--steps N]
    [--seeds N] [--validation]

All start from random weights, and have the same steps, schedule and ultralytics augmentation. `sam-rotated` adds
ultralytics' free rotation, to separate the effect of rotation from that of pasting. `--validation` scores one of the
training plants instead of the test set: use it to try a change. Finished runs are cached in DIRECTORY, so the command
can be stopped and resumed.
"""

import argparse
import itertools
import tempfile
from functools import cache
from pathlib import Path

import pandas as pd
import supervision as sv
from common import print_table
from paper_utils import LEVEL_TRANSFORMS, load_leaves, run_cached, summarize_runs, use_single_thread

from pigbridge.training.labels.datasets import Dataset
from pigbridge.training.labels.metrics import compute_average_precision
from pigbridge.training.weak import annotate
from pigbridge.training.weak.student import StudentRecipe, add_augmented_images, train_student
from pigbridge.vision.yolo import load_yolo

SIZE_PX = 128
IMAGES_PER_EPOCH = 384
"""The size of the set from `add_augmented_images`. Other sets are repeated to match, as the schedule is in epochs."""
ULTRALYTICS_OPTIONS = {"workers": 0, "mask_ratio": 2, "deterministic": False, "save": False}
STUDENTS = {
    "box": {"masks": "box"},
    "sam": {"masks": "sam"},
    "sam-rotated": {"masks": "sam", "degrees": 180},
    "sam-pasted": {"masks": "sam", "pasted": True},
}


@cache
def build_weakly_labelled_set(level, mask_source, image_count, validation):
    """Select images evenly from the smallest plant to the largest, and generate masks from their boxes."""
    items = LEVEL_TRANSFORMS[level](load_leaves(validation=validation)[0]).drop_masks().items
    items = sorted(items, key=lambda item: sv.Detections(item.boxes).box_area.sum())
    box_set = Dataset([items[int((index + 0.5) * len(items) / image_count)] for index in range(image_count)])
    return annotate.annotate_masks(box_set, annotate.create_mask_generator(mask_source, box_set, None))


def run_experiment(level, student, seed, images, steps, validation):
    config = STUDENTS[student]
    labelled_set = build_weakly_labelled_set(level, config["masks"], images, validation)
    test_set = LEVEL_TRANSFORMS[level](load_leaves(validation=validation)[1])
    train_set = (
        add_augmented_images(labelled_set, [], seed)
        if config.get("pasted")
        else Dataset(labelled_set.items * (IMAGES_PER_EPOCH // len(labelled_set)))
    )
    assert len(train_set) == IMAGES_PER_EPOCH
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "student.pt")
        recipe = StudentRecipe(steps=steps, size_px=SIZE_PX, seed=seed, device="cpu")
        train_student(train_set, model_path, recipe, degrees=config.get("degrees", 0), **ULTRALYTICS_OPTIONS)
        results = load_yolo(model_path).predict(
            [item.load_image() for item in test_set.items], conf=0.05, max_det=12, retina_masks=True
        )
    predictions = enumerate(map(sv.Detections.from_ultralytics, results), start=1)
    scores = compute_average_precision(test_set.to_coco(), predictions)
    return {"map50": scores["mask_ap50"], "map": scores["mask_ap"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, required=True)
    parser.add_argument("--levels", nargs="+", choices=LEVEL_TRANSFORMS, default=list(LEVEL_TRANSFORMS))
    parser.add_argument("--students", nargs="+", choices=STUDENTS, default=list(STUDENTS))
    parser.add_argument("--images", type=int, choices=(2, 4, 6, 12, 24, 48), default=4)
    parser.add_argument("--steps", type=int, default=960)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    use_single_thread()
    common_settings = {"images": arguments.images, "steps": arguments.steps, "validation": arguments.validation}
    runs = pd.DataFrame(
        run_cached(arguments.keep, run_experiment, level=level, student=student, seed=seed, **common_settings)
        for level, seed, student in itertools.product(arguments.levels, range(arguments.seeds), arguments.students)
    )
    print_table(
        f"Mask AP after {arguments.steps} steps, over {arguments.seeds} seeds",
        summarize_runs(runs, ["level", "student"], ["map50", "map"]),
        1,
    )
