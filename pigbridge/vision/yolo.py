"""YOLO weights as the detector, and a trainer for them. This is the only module that imports ultralytics."""

import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import cv2
import numpy as np
import supervision as sv

from pigbridge.errors import InputError, MissingExtraError
from pigbridge.vision.model import EncodedFrame
from pigbridge.vision.tensor_layout import MAX_PIGS

_MIN_CONFIDENCE = 0.1


@cache
def import_ultralytics() -> ModuleType:
    """Import ultralytics in offline mode: no analytics, no run-time installs and only restricted unpickling.

    The thread counts of torch and OpenCV, which the import would change, are preserved.

    Returns:
        The module.

    Raises:
        MissingExtraError: If the `yolo` extra is not installed.
    """
    home_hash = hashlib.sha256(bytes(Path.home())).hexdigest()[:8]
    config_directory = Path(tempfile.gettempdir()) / f"pigbridge-yolo-{home_hash}"
    config_directory.mkdir(mode=0o700, exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", ULTRALYTICS_SAFE_LOAD="1")
    os.environ.setdefault("YOLO_CONFIG_DIR", str(config_directory))
    thread_count = cv2.getNumThreads()
    try:
        import torch  # noqa: F401  (imported first, or ultralytics would limit it to one thread)
        import ultralytics
    except ImportError as error:
        raise MissingExtraError("YOLO", "yolo") from error
    cv2.setNumThreads(thread_count)
    return ultralytics


def load_yolo(path: Path) -> Any:
    """Load YOLO weights with restricted unpickling.

    Args:
        path: A local weights file. Nothing is downloaded.

    Returns:
        An `ultralytics.YOLO`.

    Raises:
        InputError: If the file is missing or cannot be loaded safely.
        MissingExtraError: If the `yolo` extra is not installed.
    """
    if not path.is_file():
        raise InputError(f"The YOLO weights file {path} does not exist.")
    ultralytics = import_ultralytics()
    try:
        yolo = ultralytics.YOLO(str(path.absolute()))
        assert yolo.names
    except Exception as error:  # ultralytics propagates any exception from the loader
        raise InputError(f"{path} is not a YOLO weights file that can be loaded safely.") from error
    return yolo


def create_segmentation_trainer(settings: dict[str, Any]) -> Any:
    """Create a trainer that downloads no font, reports to no experiment tracker, and skips validation.

    Args:
        settings: Ultralytics training arguments.

    Returns:
        A `SegmentationTrainer`. Its validation is disabled because it would use the training images.
    """
    import_ultralytics()
    from ultralytics.models.yolo.segment import SegmentationTrainer
    from ultralytics.utils.torch_utils import strip_optimizer

    font_patch = patch("ultralytics.data.utils.check_font", create=True)  # later releases need it only for plots
    with font_patch, patch("ultralytics.utils.callbacks.add_integration_callbacks"):
        trainer = SegmentationTrainer(overrides=settings)
    trainer.validate, trainer.read_results_csv = lambda: ({}, 0.0), dict
    trainer.final_eval = lambda: strip_optimizer(trainer.last)
    return trainer


class YoloDetector:
    """A `Detector` that runs YOLO weights on the full-resolution frame."""

    def __init__(self, path: Path, pig_class: str | int | None = None, device: str = "auto") -> None:
        """Load the weights.

        Args:
            path: A detection, segmentation or oriented-box weights file.
            pig_class: Name or index of the pig class. It is required only if the weights have several classes.
            device: An ultralytics device name, or "auto".

        Raises:
            InputError: If the weights cannot be loaded, or `pig_class` does not select exactly one class.
        """
        self._yolo = load_yolo(path)
        names: dict[int, str] = self._yolo.names
        class_ids = [
            index
            for index, name in names.items()
            if pig_class is None or str(pig_class).lower() in (str(index), name.lower())
        ]
        if len(class_ids) != 1:
            class_list = ", ".join(list(names.values())[:12]) + (", ..." if len(names) > 12 else "")
            raise InputError(f"{path} has these classes: {class_list}. Select the pig class with --pig-class.")
        self._predict_options = {
            "classes": class_ids,
            "device": None if device == "auto" else device,
            "max_det": MAX_PIGS,
        }
        self.name = f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()[:12]} class {class_ids[0]}"

    def __call__(self, encoded: EncodedFrame) -> sv.Detections:
        """Detect pigs.

        Args:
            encoded: Only its frame is used.

        Returns:
            Boxes in the frame's pixels. Low-confidence boxes are included, for the tracker's second stage.

        Raises:
            InputError: If the weights are for a task without boxes.
        """
        result = self._yolo.predict(
            encoded.frame.get_image(), conf=_MIN_CONFIDENCE, verbose=False, **self._predict_options
        )[0]
        boxes = result.obb if result.boxes is None else result.boxes
        if boxes is None:
            raise InputError("These YOLO weights predict no boxes. Use a detection or segmentation model.")
        xyxy, confidence = boxes.xyxy.cpu().numpy(), boxes.conf.cpu().numpy()
        return sv.Detections(xyxy, confidence=confidence, class_id=np.zeros(len(xyxy), int))
