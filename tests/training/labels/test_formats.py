"""Tests of format detection and validation, including label variants that datumaro does not write."""

import cv2
import numpy as np
import pytest

from pigbridge import InputError
from pigbridge.training.labels.formats import read_dataset
from tests.helpers.label_files import (
    BOX,
    CVAT_BOX,
    FULL_IMAGE_RLE,
    YOLO_BOX,
    YOLO_POLYGON,
    build_coco,
    build_cvat,
    build_yolo,
)

MINIMAL_FILES = {
    "coco.json": '{"images":[{"id":7,"file_name":"a.png"}],"categories":[{"id":3,"name":"pig"}],'
    '"annotations":[{"image_id":7,"category_id":3,"bbox":[20,10,40,30]}]}',
    "voc/a.xml": "<annotation><filename>a.png</filename><object><name>pig</name>"
    "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>60</xmax><ymax>40</ymax></bndbox></object></annotation>",
    "cvat.xml": '<annotations><image name="a.png">'
    '<box label="pig" xtl="20" ytl="10" xbr="60" ybr="40"/></image></annotations>',
    "data.yaml": "train: images\nnames: [pig]",
}


@pytest.fixture
def label_directory(tmp_path):
    """A directory with one image, and the same box in each format."""
    for name, text in (MINIMAL_FILES | {"labels/a.txt": "0 0.4 0.5 0.4 0.6\n", "images/.keep": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    cv2.imwrite(str(tmp_path / "images/a.png"), np.zeros((50, 100, 3), np.uint8))
    return tmp_path


@pytest.mark.parametrize("name", ["coco.json", "voc", "cvat.xml", "data.yaml"])
def test_formats_yield_same_box(label_directory, name):
    dataset = read_dataset(label_directory / name)
    assert (dataset.categories, dataset[0].boxes.tolist()) == (["pig"], [[20, 10, 60, 40]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/a.txt", "0 40 25 40 30", "a.txt, line 1: the coordinates are in pixels"),
        ("labels/b.txt", "0 .4 .5 .4 .6", "b.txt: its image is missing"),
        ("coco.json", MINIMAL_FILES["coco.json"].replace("a.png", "b.png"), "b.png: the image is missing"),
        ("coco.json", MINIMAL_FILES["coco.json"].replace("[20,", "[220,"), "a.png.*outside the 100x50"),
        ("coco.json", MINIMAL_FILES["coco.json"].replace("20,10,40,30", "0.2,0.1,0.4,0.3"), "a.png.*fractions"),
        ("coco.json", "[1, 2", "coco.json is not valid"),
    ],
    ids=range(6),
)
def test_validation_error_names_file(label_directory, name, text, message):
    (label_directory / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_dataset(label_directory / ("coco.json" if name == "coco.json" else "data.yaml"))


@pytest.mark.parametrize(
    "files",
    [
        build_yolo(f"{YOLO_BOX} 0.93"),
        build_yolo(f"{YOLO_BOX} 17"),
        build_yolo(f"{YOLO_BOX} 0.93 1"),
        build_yolo(f"{YOLO_BOX} 0.93 17"),
        build_yolo(f"{YOLO_POLYGON} 17"),
        build_yolo(f"{YOLO_POLYGON} 0.93 1"),
        build_yolo(f"{YOLO_BOX} 0.3 0.3 2 0.5 0.5 1"),
        build_yolo(f"{YOLO_BOX} 0.3 0.3 0.5 0.5", "train: images\nnames: [pig]\nkpt_shape: [2, 2]"),
        build_yolo(YOLO_BOX.replace(".", ",").encode("utf-16")),
        build_yolo(YOLO_BOX.replace(" ", ",")),
        build_yolo(YOLO_BOX, "path: .\nTrain: Train.txt\nnames: {0: pig}") | {"Train.txt": "data/images/a.jpg\n"},
        {"labels/a.txt": YOLO_BOX, "classes.txt": "pig\n"},
        {
            "labels/a.txt": "3" + YOLO_BOX[1:],
            "classes.txt": "pig\n",
            "notes.json": '{"categories": [{"id": 3, "name": "pig"}], "info": {"contributor": "Label Studio"}}',
        },
        {
            "Annotations/a.xml": "<annotation><filename>a</filename><owner><name>Label Studio</name></owner><object>"
            "<name>pig</name><bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>40</ymax></bndbox></object>"
            "</annotation>"
        },
        build_coco({"segmentation": [], "ignore": 0}, file_name="..\\..\\media\\upload\\1\\a.jpg"),
        build_coco({"bbox": [], "segmentation": [[20, 10, 60, 10, 60, 40], [1, 1]]}),
        build_coco({"segmentation": FULL_IMAGE_RLE}, width=50, height=50),
        build_cvat(f'<box label="pig" {CVAT_BOX}/><points label="pig" points="30,20"/><tag label="night"/>'),
        build_cvat('<ellipse label="pig" cx="40" cy="25" rx="15" ry="20" rotation="90"/>'),
        build_cvat(
            '<polygon label="pig" group_id="1" points="20,10;30,10;30,40"/>'
            '<mask label="pig" group_id="1" rle="0, 300" left="50" top="10" width="10" height="30"/>'
        ),
    ],
)
def test_format_variants_yield_same_box(read_labels, files):
    dataset = read_labels(files)
    assert (dataset.categories, dataset[0].boxes.round(2).tolist()) == (["pig"], [BOX])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (build_yolo("0 40 25 40 30 7"), "line 1: the coordinates are in pixels"),
        (build_yolo(f"{YOLO_BOX} 47.5"), "line 1: the trailing value 47.5"),
        (build_yolo("pig 0.4 0.5 0.4 0.6"), "line 1: expected only numbers"),
        (build_yolo("1 0.4 0.5 0.4 0.6"), "line 1: class 1 has no name"),
        (build_yolo("0 0.4 0.5 0.4"), "line 1: expected a class ID and at least four"),
        (build_yolo(YOLO_BOX, "val: images\ntest: images\nnames: [pig]"), "no unique train subset among: val, test"),
        ({"notes.json": "{}"}, "contains no COCO, YOLO"),
        ({"project.json": '[{"annotations": []}]'}, "Label Studio's own JSON"),
        (build_coco(width=200, height=100), "the image is 100x50, but was labelled at 200x100"),
        (build_coco({"category_id": 4}), 'category 4, which is not in "categories"'),
        (build_coco({"iscrowd": 1, "segmentation": FULL_IMAGE_RLE}), "iscrowd"),
        (
            build_coco({"segmentation": FULL_IMAGE_RLE}, {"segmentation": FULL_IMAGE_RLE | {"size": [100, 50]}}),
            "mask whose size differs from the image size",
        ),
        (build_coco({"segmentation": {"size": [50, 100], "counts": [0, 7]}}), "run lengths"),
        (build_cvat(f'<box label="pig" {CVAT_BOX}/><polyline label="pig" points="1,1;9,9"/>'), "a pig is a polyline"),
        (build_cvat('<box label="pig" xtl="20"/>'), "'ytl' is missing"),
    ],
)
def test_validation_error_names_cause(read_labels, files, message):
    with pytest.raises(InputError, match=message):
        read_labels(files)
