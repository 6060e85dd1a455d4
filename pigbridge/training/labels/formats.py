"""Label format detection and dataset loading. Validation errors are reported per file before any work starts."""

import logging
from pathlib import Path

from defusedxml import ElementTree

from pigbridge.errors import InputError
from pigbridge.file_io import read_text
from pigbridge.training.labels.coco import find_coco_files, read_coco
from pigbridge.training.labels.cvat import read_cvat
from pigbridge.training.labels.datasets import Dataset, raise_validation_errors, validate_boxes
from pigbridge.training.labels.image_resolver import ImageResolver, find_images
from pigbridge.training.labels.mot_labels import read_mot
from pigbridge.training.labels.records import LabelRecord, select_subset, wrap_parse_errors
from pigbridge.training.labels.video_frames import extract_labeled_frames, find_sibling_video, get_frame_number
from pigbridge.training.labels.voc import read_voc
from pigbridge.training.labels.yolo import read_yolo_directory, read_yolo_yaml

logger = logging.getLogger(__name__)

_YAML_FILES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_MOT_FILES = ("gt/gt.txt", "gt.txt")


def read_dataset(path: Path, images: Path | None = None, split: str = "train", exif: str | None = None) -> Dataset:
    """Read and validate labels in COCO, YOLO, Pascal VOC, CVAT or MOT format.

    Args:
        path: A label file, or a directory that contains the labels. The format is detected.
        images: The image directory or the labelled video. If None, both are searched for near the labels.
        split: The subset to read if there are several: "train" or "val".
        exif: Whether the labelling tool "applied" or "ignored" EXIF orientation. If None, it is inferred from the
            labels where possible.

    Returns:
        A dataset with at least one image.

    Raises:
        InputError: If a path is missing, or the labels are malformed, empty or do not match their images.
    """
    for input_path in (path, images):
        if input_path and not input_path.exists():
            raise InputError(f"{input_path} does not exist.")
    label_path = _find_label_path(path, split) if path.is_dir() else path
    video_path = images if images and images.is_file() else None
    resolver = ImageResolver(label_path, None if video_path else images, exif)
    if label_path.suffix.lower() in (".yaml", ".yml"):
        items = read_yolo_yaml(label_path, split, resolver)
    elif label_path.is_dir() and not _find_xml_files(label_path):
        items = read_yolo_directory(label_path, split, resolver)
    else:
        records = _read_records(label_path)
        if records and not images and get_frame_number(records[0]):
            video_path = _resolve_video(label_path, records[0], resolver)
        items = (
            extract_labeled_frames(video_path, label_path, records) if video_path else resolver.resolve_records(records)
        )
    raise_validation_errors(path, resolver.errors + [error for item in items for error in validate_boxes(item)])
    if not items:
        raise InputError(f"{path} contains no labelled images.")
    logger.debug("Read %d images from %s (split %s, video %s)", len(items), label_path, split, video_path)
    return Dataset(items)


def read_images(path: Path) -> Dataset:
    """Read unlabelled images as a dataset.

    Args:
        path: An image file, or a directory that is searched recursively.

    Returns:
        A dataset without annotations. EXIF orientation is applied.

    Raises:
        InputError: If `path` is missing, contains no images, or contains an unreadable one.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    resolver = ImageResolver(path, exif="applied")
    directory, files = (path, find_images(path)) if path.is_dir() else (path.parent, [path])
    items = [
        resolver.build_item(file, file.relative_to(directory).as_posix(), LabelRecord(file.name, [])) for file in files
    ]
    raise_validation_errors(path, resolver.errors)
    if not items:
        raise InputError(f"The directory {path} contains no images.")
    return Dataset([item for item in items if item])


def _find_label_path(directory: Path, split: str) -> Path:
    """Return the file that contains or lists the labels, or `directory` itself if each image has a label file."""
    for name in (*_YAML_FILES, *_MOT_FILES):
        if (directory / name).is_file():
            return directory / name
    label_files = find_coco_files(directory)
    xml_files = _find_xml_files(directory)
    if not label_files and xml_files and "<annotations" in read_text(xml_files[0]):  # CVAT
        label_files = xml_files
    if not label_files:
        return directory
    return select_subset(directory, {file.relative_to(directory).as_posix(): file for file in label_files}, split)


def _find_xml_files(directory: Path) -> list[Path]:
    """List XML files recursively, except hidden ones such as editor settings or macOS resource forks."""
    files = sorted(file for file in directory.rglob("*") if file.suffix.lower() == ".xml")
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(directory).parts)]


def _read_records(label_path: Path) -> list[LabelRecord]:
    suffix = label_path.suffix.lower()
    if label_path.is_dir():
        return [record for file in _find_xml_files(label_path) for record in _read_xml(file)]
    if suffix == ".xml":
        return _read_xml(label_path)
    if suffix in (".txt", ".csv", ".tsv"):
        return read_mot(label_path)
    if suffix == ".zip":
        raise InputError(f"{label_path} is a zip archive. Extract it and pass the directory.")
    return read_coco(label_path)


def _read_xml(file: Path) -> list[LabelRecord]:
    with wrap_parse_errors(file, "VOC or CVAT XML"):
        root = ElementTree.fromstring(read_text(file).lstrip())
        if root.tag == "annotation":
            return [read_voc(file, root)]
        if root.tag == "annotations":
            return read_cvat(file, root)
        raise ValueError(f"its root element is <{root.tag}>, not <annotation> or <annotations>")


def _resolve_video(label_path: Path, first_record: LabelRecord, resolver: ImageResolver) -> Path | None:
    """Return the video to take labelled frames from, or None to use image files."""
    # Images that the labels name take precedence. MOT files name no images, so for them the video does.
    video_path = find_sibling_video(label_path)
    image_path = resolver.find_image(first_record.name, first_record.subset)
    if image_path and first_record.frame_number is None:
        return None
    if video_path is None and image_path is None:
        raise InputError(f"Neither the video nor its frames were found next to {label_path}. Pass either as --images.")
    return video_path
