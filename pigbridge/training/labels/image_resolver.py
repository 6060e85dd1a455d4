"""Resolution of the image names in label files to files on disk, and of their EXIF orientation."""

from functools import cache
from pathlib import Path

from PIL import ExifTags, Image

from pigbridge.training.labels.datasets import IMAGE_SUFFIXES, DatasetItem
from pigbridge.training.labels.records import LabelRecord
from pigbridge.video.frame import Size

EXIF_CHOICES = ("applied", "ignored")
_IMAGE_SUBDIRECTORIES = ("", "images", "images/{subset}", "images/default", "{subset}", "JPEGImages", "img1")
_NON_IDENTITY_ORIENTATIONS = range(2, 9)
"""EXIF orientation values that rotate or flip the image."""
_TRANSPOSED_ORIENTATIONS = range(5, 9)
"""EXIF orientation values that swap width and height."""


def is_image(path: Path) -> bool:
    """Return whether `path` has an image suffix and is not a hidden file."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def find_images(directory: Path) -> list[Path]:
    """Return the sorted image files under `directory`, searched recursively."""
    return sorted(filter(is_image, directory.rglob("*")))


class ImageResolver:
    """Matches label records to image files, and collects validation errors instead of raising them.

    Args:
        label_path: The label file or directory.
        image_directory: Where to search. If None, the conventional locations are searched: next to the labels, in
            their subdirectories, and in sibling directories.
        exif: The user's statement of whether the labelling tool "applied" or "ignored" EXIF orientation.

    Attributes:
        errors: One message for each problem so far.
    """

    def __init__(self, label_path: Path, image_directory: Path | None = None, exif: str | None = None) -> None:
        label_directory = label_path.absolute() if label_path.is_dir() else label_path.absolute().parent
        self._search_roots = [image_directory] if image_directory else [label_directory, label_directory.parent]
        self._exif = exif
        self._get_stem_index = cache(_index_images_by_stem)
        self._names_by_file: dict[Path, str] = {}
        self.errors: list[str] = []

    def resolve_records(self, records: list[LabelRecord]) -> list[DatasetItem]:
        """Return an item for each record whose image is found and valid. The others are added to `errors`."""
        items = []
        for record in records:
            name = record.name.replace("\\", "/")
            file = self.find_image(name, record.subset)
            if file is None:
                self.errors.append(f"{name}: the image is missing. If the images are elsewhere, pass --images.")
            elif file in self._names_by_file:
                self.errors.append(f"{name}: {file} is already labelled under the name {self._names_by_file[file]}.")
            else:
                self._names_by_file[file] = name
                if item := self.build_item(file, Path(name).with_name(file.name).as_posix(), record):
                    items.append(item)
        return items

    def find_image(self, name: str, subset: str = "") -> Path | None:
        """Find the file for an image name.

        Labelling tools may record directories of another machine, drop or change the suffix, and zero-pad numbers
        differently. If there is no exact match, a unique match of the stem is therefore accepted.

        Args:
            name: The image name as the labels state it, with forward slashes.
            subset: The record's subset, which may be a directory name.

        Returns:
            The file, or None if there is no match or it is ambiguous.
        """
        directories = [
            root / template.format(subset=subset) for root in self._search_roots for template in _IMAGE_SUBDIRECTORIES
        ]
        candidates = [directory / path for path in (name, Path(name).name) for directory in directories]
        if exact_match := next((candidate for candidate in candidates if candidate.is_file()), None):
            return exact_match
        for candidate in candidates:
            stem = candidate.stem if is_image(candidate) else candidate.name
            matches = self._get_stem_index(candidate.parent).get(stem.lstrip("0"), [])
            if len(matches) == 1:
                return matches[0]
        return None

    def build_item(self, file: Path, name: str, record: LabelRecord) -> DatasetItem | None:
        """Check the size and orientation of `file` against `record`. On failure, add to `errors` and return None."""
        try:
            stored_size, orientation = _read_size_and_orientation(file)
        except (OSError, Image.DecompressionBombError):
            self.errors.append(f"{name}: not a readable image.")
            return None
        display_size = stored_size[::-1] if orientation in _TRANSPOSED_ORIENTATIONS else stored_size
        exif = None
        if orientation in _NON_IDENTITY_ORIENTATIONS:
            exif = self._exif or record.exif or _infer_exif_mode(record.size, stored_size, display_size)
            if exif not in EXIF_CHOICES:
                self.errors.append(
                    f"{name}: an EXIF tag rotates or flips it, and the labels do not show whether the labelling tool "
                    "applied it. Pass --exif applied if the tool displayed the image as a photo viewer does, "
                    "otherwise --exif ignored."
                )
                return None
        size = stored_size if exif == "ignored" else display_size
        accepted_sizes = (stored_size, display_size) if record.exif else (size,)
        if record.size and record.size not in accepted_sizes:
            self.errors.append(
                f"{name}: the image is {_format_size(size)}, but was labelled at {_format_size(record.size)}."
            )
            return None
        return DatasetItem(name, file, size, record.annotations, exif)


def _read_size_and_orientation(file: Path) -> tuple[Size, int]:
    with Image.open(file) as image:
        if image.format == "TIFF":  # every decoder applies a TIFF's orientation
            return image.size, 1
        return image.size, image.getexif().get(ExifTags.Base.Orientation, 1)


def _infer_exif_mode(labeled_size: Size | None, stored_size: Size, display_size: Size) -> str | None:
    if labeled_size is None or stored_size == display_size:
        return None
    return "ignored" if labeled_size == stored_size else "applied"


def _index_images_by_stem(directory: Path) -> dict[str, list[Path]]:
    files_by_stem: dict[str, list[Path]] = {}
    for file in filter(is_image, directory.glob("*")):
        files_by_stem.setdefault(file.stem.lstrip("0"), []).append(file)
    return files_by_stem


def _format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
