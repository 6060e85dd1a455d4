"""Reads and validates the user's own tracks from a MOT text file."""

import hashlib
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import supervision as sv

from pigbridge.errors import InputError
from pigbridge.file_io import read_text
from pigbridge.tracking.mot_parser import (
    BOX_COLUMNS,
    FORMAT_HINT,
    NUMERIC_COLUMNS,
    REQUIRED_COLUMNS,
    parse_mot_table,
    reject_invalid_lines,
)
from pigbridge.video.frame import Size
from pigbridge.vision.model import MAX_PIGS

logger = logging.getLogger(__name__)

_CLASS_NAMES_FILE = "labels.txt"
_MAX_ID = 2**31 - 1
_MIN_INSIDE_FRACTION = 0.25
"""A box with less than this fraction of its area in the image is outside it."""
_MAX_OUTSIDE_BOX_FRACTION = 0.03
"""A file with more than this fraction of its boxes outside the image does not belong to the video."""
_MAX_LISTED_CLASSES = 12


class MotFile:
    """The pig boxes of a MOT file, sorted by frame. Boxes that are flagged as ignored are left out.

    Args:
        path: The MOT text file.
        pig_class: The number or name of the class to keep. It is required if the file has several classes.
        accept_single_class: Keep a file's only class even if it is not `pig_class`, as for a tracker's output, whose
            classes are numbered differently from the ground truth's.

    Attributes:
        fingerprint: A hash of the first seven columns, which is stored to detect changes.
        has_ids: False if all IDs are -1. The file then holds only detections, which the built-in tracker links.
        frames: The frame number of each box, counted from 1.
        ids: The track ID of each box.
        boxes: Left, top, right and bottom in pixels, shape (N, 4).

    Raises:
        InputError: If the file is invalid, or the pig's class cannot be determined.
    """

    def __init__(self, path: Path, pig_class: str | int | None = None, *, accept_single_class: bool = False) -> None:
        self.path = path
        table = read_mot_boxes(path)
        table = table[~table["ignored"]]
        if table["class"].nunique() > 1 or not (pig_class is None or accept_single_class):
            table = _select_class(path, table, pig_class)
        self.fingerprint = hashlib.sha256(table[NUMERIC_COLUMNS].to_numpy().tobytes()).hexdigest()[:12]
        self.has_ids = bool((table["id"] != -1).any())
        if self.has_ids:
            table = table[table["id"] >= 0]
        table = table.sort_values("frame", kind="stable")
        self._line_numbers = table.index.to_numpy()
        self.frames, self.ids = table["frame"].to_numpy(int), table["id"].to_numpy(int)
        self.boxes = sv.xywh_to_xyxy(table[BOX_COLUMNS].to_numpy(float))
        self._confidence = np.where(table["confidence"].between(0, 1, "right"), table["confidence"], 1.0)
        logger.debug("Using %d boxes of %s (has_ids=%s, pig_class=%s)", len(table), path, self.has_ids, pig_class)

    def validate_against_video(self, video_path: Path, size: Size, frame_count: int) -> None:
        """Check that the boxes can belong to a video.

        Args:
            video_path: The video, for error messages.
            size: Its coded width and height, before any scaling to square pixels.
            frame_count: Its number of frames.

        Raises:
            InputError: If the file has more frames than the video, or too many boxes lie outside the image.
        """
        if self.frames[-1] > frame_count:
            raise InputError(
                f"{self.path} does not fit {video_path}: it continues to frame {self.frames[-1]}, and the video has "
                f"{frame_count}. Use the tracks of this video."
            )
        corners = self.boxes.reshape(-1, 2, 2)
        inside_areas = np.ptp(corners.clip(0, size), axis=1).prod(axis=1)
        is_outside = inside_areas < _MIN_INSIDE_FRACTION * np.ptp(corners, axis=1).prod(axis=1)
        if is_outside.mean() > _MAX_OUTSIDE_BOX_FRACTION:
            raise InputError(
                f"{self.path} does not fit {video_path}: {is_outside.mean():.0%} of its boxes lie outside the "
                f"{size[0]}x{size[1]} image, such as the one on line {self._line_numbers[is_outside][0]}. Give the "
                "boxes in the pixels of this video."
            )

    def get_detections(self, frame_number: int, pixel_scale: tuple[float, float] = (1, 1)) -> sv.Detections:
        """Return the boxes of one frame.

        Args:
            frame_number: Counted from 1.
            pixel_scale: The x and y factors that convert the video's coded pixels to square pixels.

        Returns:
            Possibly empty detections, with `tracker_id` if `has_ids`. A confidence outside (0, 1] is replaced with 1.
        """
        rows = slice(*np.searchsorted(self.frames, [frame_number, frame_number + 1]))
        ids = self.ids[rows] if self.has_ids else None
        return sv.Detections(self.boxes[rows] * (pixel_scale * 2), confidence=self._confidence[rows], tracker_id=ids)


def read_mot_boxes(path: Path) -> pd.DataFrame:
    """Read and validate every box of a MOT file, of all classes.

    Args:
        path: The MOT text file. Class names are taken from a `labels.txt` beside it, if there is one.

    Returns:
        The table of `parse_mot_table`, with the columns `ignored` and `name`: the class's name, or else its number.

    Raises:
        InputError: If the file is invalid. The message names the first invalid line.
    """
    table = parse_mot_table(path)
    table["ignored"] = _find_ignored_rows(table)
    _validate_table(path, table)
    table["name"] = table["class"].replace(_read_class_names(path)) if table["class"].ne("").any() else ""
    return table


def _find_ignored_rows(table: pd.DataFrame) -> pd.Series:
    """Flag rows with 0 in column 7, unless it holds a tracker's scores. Some trackers always write 0 there."""
    confidence = table["confidence"]
    has_classes = not table["class"].isin(["", "0"]).all()
    is_flag = confidence.isin([0, 1]).all() and (confidence.eq(1).any() or has_classes)
    return confidence.eq(0) & is_flag


def _read_class_names(path: Path) -> dict[str, str]:
    names_path = path.with_name(_CLASS_NAMES_FILE)
    if names_path == path or not names_path.is_file():
        return {}
    lines = map(str.strip, read_text(names_path).splitlines())
    return {str(class_id): name for class_id, name in enumerate(lines, start=1) if name}


def _select_class(path: Path, table: pd.DataFrame, pig_class: str | int | None) -> pd.DataFrame:
    if table["class"].eq("").all():
        return table
    if pig_class is not None:
        label = str(pig_class).casefold()
        is_selected = table["class"].eq(label) | table["name"].str.casefold().eq(label)
        if is_selected.any():
            return table[is_selected]
    names = table.groupby("class")["name"].first().head(_MAX_LISTED_CLASSES)
    class_list = ", ".join(name if name == class_id else f"{class_id} ({name})" for class_id, name in names.items())
    raise InputError(f"{path} has these classes in column 8: {class_list}. Select the pig's class with --pig-class.")


def _validate_table(path: Path, table: pd.DataFrame) -> None:
    active = table[~table["ignored"]]
    checks = {
        f"it is not six numbers. {FORMAT_HINT}": ~np.isfinite(table[REQUIRED_COLUMNS]).all(axis=1),
        "frames and IDs must be integers.": (table[["frame", "id"]] % 1 != 0).any(axis=1),
        "frames count from 1. Add 1 to every frame number.": table["frame"] < 1,
        f"frame numbers must be at most {_MAX_ID}.": table["frame"] > _MAX_ID,
        f"IDs must be from 0 to {_MAX_ID}.": ~table["id"].between(-1, _MAX_ID),
        "the box has a negative width or height.": (table[["width", "height"]] < 0).any(axis=1),
        "this ID is already in this frame.": active.duplicated(["frame", "id", "class"]) & (active["id"] >= 0),
        "it has more or fewer columns than the other lines. Is it truncated, or is there a comma inside a number?": (
            table["ragged"]
        ),
        f"its frame has over {MAX_PIGS} boxes.": active.groupby(["frame", "class"]).cumcount() >= MAX_PIGS,
    }
    reject_invalid_lines(path, checks)
    if active.empty:
        raise InputError(
            f"Every box in {path} has 0 in column 7, which means that it is to be ignored. Use 1 for the pigs."
        )
    if table[["width", "height"]].max(axis=None) <= 1:
        raise InputError(f"{path} gives boxes as fractions of the image. They must be in pixels.")
