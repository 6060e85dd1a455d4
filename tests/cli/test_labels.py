"""Tests of the commands `annotate` and `augment`."""

import json

import numpy as np
import pytest
import supervision as sv

from pigbridge.training.labels.formats import read_dataset
from pigbridge.training.labels.labeled_image import decode_mask
from pigbridge.training.labels.writers import write_coco_with_images
from tests.helpers.training_data import build_two_part_dataset


@pytest.mark.parametrize(("format_name", "use_boxes"), [("coco", True), ("yolo", False)])
def test_annotate_writes_model_labeled_masks(run_cli, coco_labels_path, tmp_path, format_name, use_boxes):
    expected = read_dataset(coco_labels_path)
    (tmp_path / "boxes.json").write_text(json.dumps(expected.drop_masks().to_coco()))
    output_path = tmp_path / ("new.json" if format_name == "coco" else "new")
    box_options = ["--boxes", "boxes.json"] if use_boxes else []
    result = run_cli("annotate", coco_labels_path.parent, "-o", output_path, "--format", format_name, *box_options)
    assert result.exit_code == 0
    annotated_items = {item.name: item for item in read_dataset(output_path, coco_labels_path.parent).items}
    for expected_item in expected.items:
        masks = [
            np.array([decode_mask(annotation["segmentation"], (320, 480)) for annotation in item.annotations])
            for item in (expected_item, annotated_items[expected_item.name])
        ]
        assert np.median(sv.mask_iou_batch(*masks).max(axis=1)) > 0.85
    assert "Model-labelled" in (output_path if format_name == "coco" else output_path / "data.yaml").read_text()
    assert len(list((tmp_path / "new-previews").iterdir())) == len(expected)


def test_annotate_merges_cvat_groups(run_cli, tmp_path):
    write_coco_with_images(build_two_part_dataset(), tmp_path / "images/labels.json", "")
    boxes = [("head", 10, ' group_id="1"'), ("trunk", 30, ' group_id="1"'), ("trunk", 90, "")]
    shapes_xml = "".join(
        f'<box label="{label}" xtl="{left}" ytl="5" xbr="{left + 20}" ybr="15"{group}/>' for label, left, group in boxes
    )
    (tmp_path / "cvat.xml").write_text(f'<annotations><image name="a.jpg">{shapes_xml}</image></annotations>')
    run_cli("annotate", "images", "--boxes", "cvat.xml", "-o", "pigs.json", "--method", "box", "--merge-parts", "pig")
    annotations = json.loads((tmp_path / "pigs.json").read_text())["annotations"]
    boxes_and_areas = [(annotation["bbox"], annotation["area"]) for annotation in annotations]
    assert boxes_and_areas == [([10, 5, 40, 10], 400), ([90, 5, 20, 10], 200)]


@pytest.mark.parametrize(("format_name", "loader_name"), [("coco", "from_coco"), ("yolo", "from_yolo")])
def test_supervision_reads_augment_output(run_cli, coco_labels_path, format_name, loader_name):
    run_cli("augment", coco_labels_path, "-o", "set", "--count", 6, "--size", 256, "--format", format_name)
    paths = {"coco": ["set", "set/labels.json"], "yolo": ["set/images/train", "set/labels/train", "set/data.yaml"]}
    dataset = getattr(sv.DetectionDataset, loader_name)(*paths[format_name], force_masks=True)
    assert (dataset.classes, len(dataset)) == (["pig"], 6)
    assert sum(len(detections.mask) for _, _, detections in dataset if len(detections)) > 6
    assert "never replaced" in run_cli("augment", coco_labels_path, "-o", "set").output
