"""Builders for small label files, all of which describe one 100x50 image named a.jpg."""

import json

import numpy as np
from PIL import ExifTags, Image

from pigbridge.training.labels.formats import read_dataset

BOX = [20, 10, 60, 40]
"""The pig's xyxy box, which each of the following three constants also describes."""
YOLO_BOX = "0 0.4 0.5 0.4 0.6"
YOLO_POLYGON = "0 0.2 0.2 0.6 0.2 0.6 0.8 0.4 0.7"
CVAT_BOX = 'xtl="20" ytl="10" xbr="60" ybr="40"'
FULL_IMAGE_RLE = {"size": [50, 100], "counts": [0, 5000]}


def save_image(path, orientation=1):
    """Write a black image that is 100x50 before its EXIF `orientation` is applied, and white inside `BOX`."""
    pixels, exif = np.zeros((50, 100, 3), np.uint8), Image.Exif()
    pixels[10:40, 20:60], exif[ExifTags.Base.Orientation] = 255, orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)


def write_and_read_labels(directory, files, **options):
    """Write `files`, a mapping of relative paths to text or bytes, and read `directory` as a dataset."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(directory, **options)


def build_coco(*overrides, info=None, **image_fields):
    """Return a COCO file with one annotation of `BOX` for each dict of `overrides`, or with one if there is none."""
    annotations = [{"image_id": 0, "category_id": 0, "bbox": [20, 10, 40, 30]} | fields for fields in overrides or [{}]]
    images, categories = [{"id": 0, "file_name": "a.jpg"} | image_fields], [{"id": 0, "name": "pig"}]
    coco = {"images": images, "categories": categories, "annotations": annotations, "info": info}
    return {"result.json": json.dumps(coco)}


def build_cvat(shapes_xml):
    """Return a "CVAT for images" file with the given shape elements."""
    image_xml = f'<image name="a.jpg" width="100" height="50">{shapes_xml}</image>'
    return {"annotations.xml": f"<annotations>{image_xml}</annotations>"}


def build_yolo(text, config="train: images\nnames: [pig]"):
    """Return a YOLO label file with the content `text`, and its data.yaml."""
    return {"labels/a.txt": text, "data.yaml": config}
