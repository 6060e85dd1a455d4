"""Reader for YOLO datasets in the directory layouts of Ultralytics, Darknet, CVAT and Label Studio."""

import json
import os
from pathlib import Path

import yaml

from pigbridge.errors import InputError
from pigbridge.file_io import read_text
from pigbridge.training.labels.datasets import DatasetItem
from pigbridge.training.labels.image_resolver import ImageResolver, find_images
from pigbridge.training.labels.records import LabelRecord, select_subset, wrap_parse_errors
from pigbridge.training.labels.yolo_parser import parse_label_files

_SUBSET_KEYS = ("train", "val", "test", "default")
_NON_LABEL_STEMS = ("classes", "labels", "train", "val", "valid", "validation", "test", "default", "readme", "")
"""Names, up to the first dot, of the text files in a YOLO dataset that are not label files."""
ImageLabelPair = tuple[Path, Path | None]
"""An image path, which may not exist or may lack its suffix, and its label file if it has one."""


def read_yolo_yaml(path: Path, split: str, resolver: ImageResolver) -> list[DatasetItem]:
    """Read the subset `split` of the dataset that a `data.yaml` describes. Label errors go to `resolver.errors`."""
    with wrap_parse_errors(path, "YOLO"):
        config = yaml.safe_load(read_text(path)) or {}
        raw_names = config["names"]
        if not isinstance(raw_names, list | dict):
            raise ValueError("names must be a list or a mapping")
        indexed_names = raw_names.items() if isinstance(raw_names, dict) else enumerate(raw_names)
        class_names = {int(class_id): str(name) for class_id, name in indexed_names}
        subsets = {key: value for key, value in config.items() if value and _is_subset(str(key), value)}
        entries = select_subset(path, subsets, split)
        root = str(config.get("path") or "")
        sources = [
            _resolve_subset_path(path, root, entry) for entry in (entries if isinstance(entries, list) else [entries])
        ]
    pairs = [
        pair
        for source in sources
        for pair in (_read_image_list(source) if source.is_file() else _scan_directory(source))
    ]
    return _build_items(pairs, class_names, resolver, has_keypoints="kpt_shape" in config)


def read_yolo_directory(directory: Path, split: str, resolver: ImageResolver) -> list[DatasetItem]:
    """Read the subset `split` of a dataset that has no `data.yaml`. Label errors go to `resolver.errors`."""
    directory = directory.absolute()
    darknet_subsets = {subset.name: subset for subset in sorted(directory.glob("obj_*_data"))}
    source = select_subset(directory, darknet_subsets, split) if darknet_subsets else directory
    pairs = _scan_directory(source.with_name("images") if source.name == "labels" else source)
    if not any(label_path for _, label_path in pairs):
        raise InputError(f"{directory} contains no COCO, YOLO, VOC, CVAT or MOT labels.")
    return _build_items(pairs, _load_class_names(directory), resolver)


def _is_subset(key: str, value: object) -> bool:
    """Recognise the standard subset keys, and CVAT's: arbitrary subset names whose value is an image list file."""
    return key.lower().startswith(_SUBSET_KEYS) or str(value).endswith(".txt")


def _resolve_subset_path(config_path: Path, root: str, entry: str) -> Path:
    entry, directory = entry.replace("\\", "/"), config_path.absolute().parent
    for base in (directory / root, directory):
        for candidate in (base / entry, base / entry.removeprefix("../")):
            if candidate.exists() or _to_label_path(candidate).exists():
                return candidate
    raise InputError(f"{config_path}: {entry} does not exist.")


def _replace_path_component(path: Path, old: str, new: str) -> Path:
    """Replace the last component of `path` that equals `old`."""
    head, separator, tail = f"{path.as_posix()}/".rpartition(f"/{old}/")
    return Path(f"{head}/{new}/{tail}") if separator else path


def _to_label_path(image_path: Path) -> Path:
    return _replace_path_component(image_path, "images", "labels")


def _pair_with_label_file(image_path: Path) -> ImageLabelPair:
    sibling = image_path.with_suffix(".txt")
    return image_path, next((path for path in (_to_label_path(sibling), sibling) if path.is_file()), None)


def _read_image_list(list_path: Path) -> list[ImageLabelPair]:
    """Read a list of image paths. Darknet and CVAT prefix each with a `data` directory that does not exist."""
    pairs = []
    for line in filter(None, map(str.strip, read_text(list_path).replace("\\", "/").splitlines())):
        image_path = list_path.parent / line
        pairs.append(
            _pair_with_label_file(image_path if image_path.exists() else list_path.parent / line.removeprefix("data/"))
        )
    return pairs


def _scan_directory(directory: Path) -> list[ImageLabelPair]:
    """Pair the images under `directory` with label files, and include label files that have no image there."""
    pairs = [_pair_with_label_file(image_path) for image_path in find_images(directory)]
    unpaired = {*directory.rglob("*.txt"), *_to_label_path(directory).rglob("*.txt")} - {path for _, path in pairs}
    orphans = [path for path in sorted(unpaired) if path.name.lower().partition(".")[0] not in _NON_LABEL_STEMS]
    return pairs + [(_replace_path_component(path, "labels", "images").with_suffix(""), path) for path in orphans]


def _load_class_names(directory: Path) -> dict[int, str]:
    """Load class names, preferring Label Studio's notes.json, since its classes.txt lacks user-defined class IDs."""
    for search_directory in (directory, directory / "labels", directory.parent):
        if (notes_path := search_directory / "notes.json").is_file():
            with wrap_parse_errors(notes_path, "Label Studio notes"):
                categories = json.loads(read_text(notes_path))["categories"]
                return {int(category["id"]): str(category["name"]) for category in categories}
        for names_path in (search_directory / "classes.txt", search_directory / "obj.names"):
            if names_path.is_file():
                return dict(enumerate(map(str.strip, read_text(names_path).rstrip().splitlines())))
    return {}


def _build_items(
    pairs: list[ImageLabelPair], class_names: dict[int, str], resolver: ImageResolver, *, has_keypoints: bool = False
) -> list[DatasetItem]:
    if not pairs:
        return []
    common_directory = os.path.commonpath([image_path.parent for image_path, _ in pairs])
    items, label_files = [], []
    for image_path, label_path in pairs:
        name = image_path.relative_to(common_directory)
        file = image_path if image_path.is_file() else resolver.find_image(name.as_posix())
        if file is None:
            resolver.errors.append(
                f"{(label_path or name).name}: its image is missing. If the images are elsewhere, pass --images."
            )
        elif item := resolver.build_item(file, name.with_name(file.name).as_posix(), LabelRecord(file.name, [])):
            items.append(item)
            if label_path:
                label_files.append((label_path, item))
    resolver.errors += parse_label_files(label_files, class_names, has_keypoints=has_keypoints)
    return items
