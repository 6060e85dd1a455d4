"""Selects the inference stages: the bundled ones, or the user's detector, tracks or segmenter."""

import logging
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pigbridge.errors import InputError
from pigbridge.observe.frame_analyzer import Detector, run_bundled_detector
from pigbridge.observe.frame_processor import Segmenter
from pigbridge.store.source import InferenceConfig
from pigbridge.tracking.mot import MotFile
from pigbridge.vision.embedding import EMBEDDING_MODEL_PATH
from pigbridge.vision.image_inference import ModelLike
from pigbridge.vision.model import EncodedFrame, Model, compute_file_fingerprint, resolve_model
from pigbridge.vision.number_ocr import OCR_MODEL_PATH

logger = logging.getLogger(__name__)

DEFAULT_RATE_HZ = 5.0
_MAX_FPS = 1000.0
"""Times are stored to a millisecond, so raising it gives two frames the same time."""
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Pipeline:
    """The stages with which a video is observed.

    Attributes:
        model: Encodes each frame.
        detector: Gives its boxes.
        segmenter: Gives a mask for each box.
        inference_config: The description of these stages that the store records.
        tracks: The user's MOT file, whose boxes replace the detector's.
    """

    model: Model
    detector: Detector
    segmenter: Segmenter
    inference_config: InferenceConfig
    tracks: MotFile | None = None


class PipelineProvider:
    """Gives the pipeline for each video. Its MOT file is read on demand.

    Args:
        shared: The pipeline of a video that has no MOT file and no overrides.
        mot_files: From `find_mot_files`.
        pig_class: Name or number of the pig class, for MOT files that have several classes.

    Attributes:
        overrides: For a video that keeps its own timing, the values of those `InferenceConfig` fields.
    """

    def __init__(self, shared: Pipeline, mot_files: dict[Path, Path], pig_class: str | int | None = None) -> None:
        self.shared, self.mot_files, self._pig_class = shared, mot_files, pig_class
        self.overrides: dict[Path, dict[str, Any]] = {}
        self._mot_fields: dict[Path, dict[str, Any]] = {}

    def get_pipeline(self, video_path: Path) -> Pipeline:
        """Return a video's pipeline. Each call reads its MOT file, and raises `InputError` if that is invalid."""
        tracks = self._read_tracks(video_path)
        return replace(self.shared, inference_config=self.get_inference_config(video_path), tracks=tracks)

    def get_inference_config(self, video_path: Path) -> InferenceConfig:
        """Return the `inference_config` of a video's pipeline, without reading its MOT file a second time."""
        if video_path not in self._mot_fields:
            self._read_tracks(video_path)
        fields = self._mot_fields.get(video_path, {}) | self.overrides.get(video_path, {})
        return self.shared.inference_config.model_copy(update=fields)

    def _read_tracks(self, video_path: Path) -> MotFile | None:
        if video_path not in self.mot_files:
            return None
        tracks = MotFile(self.mot_files[video_path], self._pig_class)
        self._mot_fields[video_path] = {"mot_fingerprint": tracks.fingerprint, "has_external_ids": tracks.has_ids}
        return tracks


def build_pipeline(
    model: ModelLike = None,
    device: str = "auto",
    rate_hz: float = DEFAULT_RATE_HZ,
    detector: PathLike | None = None,
    pig_class: str | int | None = None,
    segmenter: str | None = None,
    masks: str = "sampled",
    fps: float | None = None,
    painted_numbers: bool = False,
) -> Pipeline:
    """Validate the inference options, and load the models.

    Args:
        model: A `Model`, the path of a model file, or None for the bundled model.
        device: As for `Model`.
        rate_hz: Frames analysed per second, or 0 for every frame.
        detector: YOLO weights that replace the model's detector.
        pig_class: Name or index of the pig class, if those weights have several.
        segmenter: "sam2", the directory of a SAM 2 model, or "bundled" or None for the model's own mask head.
        masks: "sampled", or "all" to store a mask for every analysed frame.
        fps: Frame rate that overrides the files' timestamps.
        painted_numbers: Run OCR on the pigs' backs.

    Returns:
        A pipeline without tracks.

    Raises:
        InputError: If an option is invalid, or a model cannot be loaded.
        MissingExtraError: If a stage needs a package that is not installed.
    """
    validate_rate(rate_hz)
    if masks not in ("sampled", "all"):
        raise InputError(f'masks must be "sampled" or "all", not {masks!r}.')
    if fps is not None and not 0 < fps <= _MAX_FPS:
        raise InputError(f"--fps is {fps:g}. It must be greater than 0 and at most {_MAX_FPS:g} frames per second.")
    if segmenter not in (None, "bundled", "sam2") and not Path(segmenter or "").is_dir():
        raise InputError(f"Unknown segmenter {segmenter!r}. Use sam2, or the directory of a SAM 2 model.")
    loaded_model, yolo, sam = resolve_model(model, device), None, None
    if detector:
        from pigbridge.vision.yolo import YoloDetector

        yolo = YoloDetector(Path(detector), pig_class, device)
    if segmenter and segmenter != "bundled":
        from pigbridge.vision.sam import SAM2_HUB_NAME, SamSegmenter

        sam = SamSegmenter(SAM2_HUB_NAME if segmenter == "sam2" else segmenter, device)
    inference_config = InferenceConfig(
        model=loaded_model.fingerprint,
        rate_hz=rate_hz,
        fps=fps,
        detector=yolo.name if yolo else None,
        segmenter=Path(sam.name).name if sam else None,
        has_all_masks=masks == "all",
        embedding_model_id=compute_file_fingerprint(EMBEDDING_MODEL_PATH),
        ocr_model_id=compute_file_fingerprint(OCR_MODEL_PATH) if painted_numbers else None,
    )
    logger.debug("Inference configuration: %s", inference_config)
    return Pipeline(loaded_model, yolo or run_bundled_detector, sam or EncodedFrame.predict_masks, inference_config)


def validate_rate(rate_hz: float) -> None:
    """Validate an analysis rate.

    Args:
        rate_hz: Frames analysed per second.

    Raises:
        InputError: Unless it is 0, or finite and at least 1.
    """
    if not (math.isfinite(rate_hz) and (rate_hz == 0 or rate_hz >= 1)):
        raise InputError(f"The rate is {rate_hz:g}. It must be at least 1 frame per second, or 0 for every frame.")
