"""Label exchange with datumaro, the library through which CVAT imports and exports."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from pigbridge_cli.main import main

from pigbridge import InputError
from pigbridge.tracking.mot import MotFile
from pigbridge.training.labels.datasets import Dataset, DatasetItem
from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import IGNORE_ID, LabeledImage, decode_mask
from pigbridge.training.labels.writers import write_coco_with_images

# The expected xyxy box of each shape that the script exports.
BOX = [20, 10, 60, 40]
ROTATED_BOX = [90, 10, 110, 70]
POLYGON = [5, 50, 35, 75]
MASK = [40, 50, 70, 70]
ELLIPSE = [120, 20, 150, 40]
PIGBRIDGE_EXPORTS = ["annotations/instances_default.json", "pasted"]
"""COCO only: pigbridge's YOLO files contain polygons, and datumaro reads only YOLO boxes."""
DATUMARO_SCRIPT = """
import json, shutil, sys
import datumaro as dm, numpy as np
from datumaro.components.annotation import RotatedBbox

def export_dataset(directory, format_name, *frames, subsets=("default",), **options):
    image = dm.Image.from_numpy(np.zeros((80, 160, 3), np.uint8), ext=".png")
    items = [
        dm.DatasetItem(f"frame_{n:06}", subset=subset, media=image, annotations=shapes, attributes={"frame": n})
        for subset, subset_frames in zip(subsets, [frames] if len(subsets) == 1 else [[frame] for frame in frames])
        for n, shapes in enumerate(subset_frames)
    ]
    dataset = dm.Dataset.from_iterable(items, categories=["feeder", "pig"])
    dataset.export(directory, format_name, save_media=True, **options)

def make_box(left=20, label=1, **attributes):
    return dm.Bbox(left, 10, 40, 30, label=label, attributes=attributes)

mask = np.zeros((80, 160), bool)
mask[50:70, 40:50] = mask[60:70, 50:70] = True
feeder = make_box(100, label=0)
shapes = [make_box(), dm.Polygon([5, 50, 35, 50, 5, 75], label=1), dm.Mask(mask, label=1), feeder]
rotated_box = dm.Bbox(70, 30, 60, 20, label=1, attributes={"rotation": 90.0})
export_dataset("coco", "coco_instances", [*shapes, rotated_box, dm.Ellipse(120, 20, 150, 40, label=1)])
export_dataset("cvat", "cvat", [*shapes, RotatedBbox(100, 40, 60, 20, 90, label=1)])
export_dataset("voc", "voc", [make_box(), rotated_box, feeder], label_map="source")
export_dataset("voc-masks", "voc", shapes, label_map="source")
for name in ("yolo", "yolo_ultralytics", "coco_instances"):
    export_dataset(f"{name}-subsets", name, [make_box(), feeder], [make_box(30)], subsets=("train", "val"))
export_dataset(
    "cvat-video",
    "cvat",
    [make_box(track_id=0), dm.Mask(mask, label=1, attributes={"track_id": 1})],
    [make_box(30, track_id=0), dm.Mask(mask, label=1, attributes={"track_id": 1, "outside": True})],
    use_track=True,
)
for n in (0, 1):  # datumaro saves no images with tracks
    shutil.copy("cvat/images/frame_000000.png", f"cvat-video/images/frame_{n:06}.PNG")
export_dataset(
    "mot",
    "mot_seq_gt",
    [make_box(track_id=5), make_box(100, label=0, track_id=6), make_box(60, track_id=7, ignored=True)],
)

imported = {}
for path in sys.argv[1:]:
    dataset = dm.Dataset.import_from(path, "coco_instances")
    names = dataset.categories()[dm.AnnotationType.label]
    imported[path] = {
        item.id: [[names[a.label].name, *map(float, a.get_bbox())] for a in item.annotations] for item in dataset
    }
print(json.dumps(imported))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with the output of `annotate` and `augment`."""
    directory = tmp_path_factory.mktemp("exchange")
    instance_map = cv2.ellipse(np.zeros((120, 160), np.uint8), (60, 60), (35, 18), 30, 0, 360, 1, -1)
    labeled_image = LabeledImage(np.dstack([90 + 100 * instance_map] * 3), np.zeros((1, 4)), instance_map)
    dataset, mask_labels = Dataset([DatasetItem.from_labeled_image(labeled_image, "a.jpg")]), directory / "masks.json"
    write_coco_with_images(dataset, mask_labels, "")
    write_coco_with_images(dataset.drop_masks(), directory / "images/boxes.json", "")
    annotate = ["annotate", directory / "images", "--boxes", directory / "images/boxes.json", "--method", "box"]
    augment = ["augment", mask_labels, "--count", 2, "--size", 256]
    for arguments in (
        [*annotate, "-o", directory / "annotations/instances_default.json"],
        [*augment, "-o", directory / "pasted"],
    ):
        assert CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    return directory


@pytest.fixture(scope="module", autouse=True)
def datumaro_imports(run_peer_code, directory):
    """What datumaro reads from each of `PIGBRIDGE_EXPORTS`. The same script writes its exports to `directory`."""
    return run_peer_code(DATUMARO_SCRIPT, *PIGBRIDGE_EXPORTS, cwd=directory)


def read_pig_boxes(path, **options):
    return [sorted(item.boxes.round(2).tolist()) for item in read_dataset(path, **options).select_category("pig").items]


@pytest.mark.parametrize(
    ("name", "expected_boxes"),
    [
        ("coco", [BOX, ROTATED_BOX, POLYGON, MASK, ELLIPSE]),
        ("coco/annotations/instances_default.json", [BOX, ROTATED_BOX, POLYGON, MASK, ELLIPSE]),
        ("cvat", [BOX, ROTATED_BOX, POLYGON, MASK]),
        ("voc", [BOX, ROTATED_BOX]),
        ("mot", [BOX]),
        ("mot/gt/gt.txt", [BOX]),
    ],
)
def test_exported_shapes_are_read_with_expected_boxes(directory, name, expected_boxes):
    assert read_pig_boxes(directory / name) == [sorted(expected_boxes)]


@pytest.mark.parametrize("name", ["coco", "cvat", "cvat-video"])
def test_exported_mask_is_read_exactly(directory, name):
    segmentations = [annotation.get("segmentation") for annotation in read_dataset(directory / name).items[0].objects]
    (mask,) = [decode_mask(segmentation, (80, 160)) for segmentation in segmentations if isinstance(segmentation, dict)]
    assert (mask.sum(), mask[50:70, 40:50].all(), mask[60:70, 50:70].all()) == (400, True, True)


@pytest.mark.parametrize("format_name", ["yolo", "yolo_ultralytics", "coco_instances"])
def test_split_selects_matching_subset(directory, format_name):
    assert read_pig_boxes(directory / f"{format_name}-subsets") == [[BOX]]
    assert read_pig_boxes(directory / f"{format_name}-subsets", split="val") == [[[30, 10, 70, 40]]]


def test_track_shape_marked_outside_is_skipped(directory):
    assert read_pig_boxes(directory / "cvat-video") == [[BOX, MASK], [[30, 10, 70, 40]]]


def test_ignored_mot_box_becomes_ignore_region(directory):
    assert MotFile(directory / "mot/gt/gt.txt", "pig").boxes.tolist() == [BOX]
    instance_map = read_dataset(directory / "mot").select_category("pig")[0].instance_map
    assert (instance_map[10:40, 60:100] == IGNORE_ID).all()
    assert np.count_nonzero(instance_map) == 40 * 30


def test_voc_export_that_omits_masks_is_rejected(directory):
    with pytest.raises(InputError, match="omits the objects that are masks"):
        read_dataset(directory / "voc-masks")


@pytest.mark.parametrize("name", PIGBRIDGE_EXPORTS)
def test_datumaro_reads_annotate_and_augment_output(directory, datumaro_imports, name):
    items = read_dataset(directory / name).items
    assert sum(len(item.objects) for item in items) > 0
    assert sorted(datumaro_imports[name]) == sorted(Path(item.name).stem for item in items)
    for item in items:
        imported = datumaro_imports[name][Path(item.name).stem]
        assert {label for label, *_ in imported} <= {"pig"}
        for annotation in item.objects:
            assert np.abs(np.array([box for _, *box in imported]) - annotation["bbox"]).max(axis=1).min() <= 1
