"""Detects the pigs in each frame, with inference limited to the regions that have changed."""

import logging
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.observe.motion_detection import MOTION_CELL_PX, MotionDetector
from pigbridge.observe.sampler import FramePredictor
from pigbridge.store.chunk import CHUNK_S
from pigbridge.tracking.tracker import TrackerConfig
from pigbridge.video.dark_detection import is_dark
from pigbridge.video.frame import Frame, resize_image
from pigbridge.video.freeze_detection import FreezeDetector
from pigbridge.vision import ellipses
from pigbridge.vision.model import (
    WORKING_LENGTH_PX,
    EncodedFrame,
    Model,
    compute_median_length_px,
    compute_probe_scale,
    estimate_body_length_px,
    select_working_scale,
)
from pigbridge.vision.roi_inference import update_rois

logger = logging.getLogger(__name__)

_KEYFRAME_INTERVAL_S = 3.0
"""Full-frame inference runs at least this often."""
_MAX_BODY_LENGTH_PX = 1.8 * WORKING_LENGTH_PX
_MIN_MOTION_BOX_CONFIDENCE = 0.25
"""Motion around a less confident box is treated as motion where no pig is known."""
_SCALE_SEARCH_INTERVAL_S = 10.0


class Detector(Protocol):
    """The interface of a pig detector."""

    def __call__(self, encoded: EncodedFrame) -> sv.Detections:
        """Return boxes in the frame's pixels, including those of low confidence."""


def run_bundled_detector(encoded: EncodedFrame) -> sv.Detections:
    """Return the pig model's own detections, down to the tracker's low-confidence threshold."""
    return encoded.detect_pigs(TrackerConfig.low_confidence)


def compute_chunk_index(time_s: float) -> int:
    """Return the index of the chunk that contains a time on a source's clock."""
    return int(round(time_s, 3) // CHUNK_S)


@dataclass(frozen=True)
class AnalyzedFrame:
    """A frame with its detections, before tracking.

    Attributes:
        frame: The input.
        max_pixel_change: Largest change of any pixel since the previous frame: 0 if the video is frozen, and 255 if
            there is no comparable frame.
        encoded: None for a dark frame. While nothing moves, consecutive frames share one object.
        detections: Boxes in the frame's pixels.
        has_external_detections: Whether the user supplied `detections`.
    """

    frame: Frame
    max_pixel_change: int
    encoded: EncodedFrame | FramePredictor | None
    detections: sv.Detections
    has_external_detections: bool


@dataclass
class _FeatureCache:
    """The network's latest outputs, which ROI inference updates between keyframes."""

    keyframe_time_s: float
    encoded: EncodedFrame
    motion_detector: MotionDetector
    detections: sv.Detections | None = None


class FrameAnalyzer:
    """The per-frame work that does not depend on tracking, and so can run ahead in another thread.

    Its state is reset at the start of each chunk.
    """

    def __init__(
        self, model: Model, detector: Detector = run_bundled_detector, *, skip_stationary: bool = True
    ) -> None:
        """Initialise the analyser.

        Args:
            model: Encodes the frames, with its video engine.
            detector: Gives the boxes of an encoded frame.
            skip_stationary: Reuse the network's outputs where nothing has moved. If False, every frame is a keyframe.
        """
        self._model, self._detector, self._skip_stationary = model.with_video_engine(), detector, skip_stationary
        self._chunk_index: int | None = None
        self._scale: float | None = None
        self._last_scale_search_s = -np.inf
        self._previous_image: Image | None = None
        self._freeze_detector = FreezeDetector()
        self._cache: _FeatureCache | None = None

    def analyze_frame(self, frame: Frame, external_detections: sv.Detections | None = None) -> AnalyzedFrame:
        """Analyse the next frame, timed on the source's clock. `external_detections` replace the detector's boxes."""
        if compute_chunk_index(frame.time_s) != self._chunk_index:
            self._chunk_index, self._scale, self._last_scale_search_s = compute_chunk_index(frame.time_s), None, -np.inf
            self._previous_image = self._cache = None
        if self._scale is None:
            self._select_scale(frame, external_detections)
        scale = self._scale or compute_probe_scale(frame)
        image = frame.get_scaled_image(scale)
        thumbnail = resize_image(
            image, (max(image.shape[1] // MOTION_CELL_PX, 1), max(image.shape[0] // MOTION_CELL_PX, 1))
        )
        is_frozen = self._freeze_detector.is_frozen(frame, image, compute_chunk_index(frame.time_s))
        max_change = 0 if is_frozen else _compute_max_pixel_change(self._previous_image, image)
        self._previous_image = image.copy()
        if is_dark(thumbnail) and not external_detections:
            return AnalyzedFrame(frame, max_change, None, sv.Detections.empty(), external_detections is not None)

        gray, cache = cv2.cvtColor(thumbnail, cv2.COLOR_BGR2GRAY), self._cache
        if (
            cache is None
            or cache.encoded.image.shape != image.shape
            or not self._try_update_cache(cache, frame, gray, external_detections)
        ):
            cache = self._cache = _FeatureCache(
                frame.time_s, self._model.encode_frame(frame, scale), MotionDetector(gray)
            )
            self._reduce_excessive_scale(cache, external_detections)
        detections = self._get_detections(cache) if external_detections is None else external_detections
        return AnalyzedFrame(frame, max_change, cache.encoded, detections, external_detections is not None)

    def _get_detections(self, cache: _FeatureCache) -> sv.Detections:
        if cache.detections is None:
            cache.detections = self._detector(cache.encoded)
        return cache.detections

    def _get_confident_boxes(self, cache: _FeatureCache, external: sv.Detections | None) -> tuple[Boxes, Array]:
        """Return the confident boxes at the working scale, and their xy correlations."""
        detections = self._get_detections(cache) if external is None else external
        keep = (
            np.asarray(detections.confidence) >= _MIN_MOTION_BOX_CONFIDENCE
            if external is None
            else np.ones(len(detections), bool)
        )
        boxes = detections.xyxy[keep] * np.tile(cache.encoded.scale_xy, 2)
        return boxes, ellipses.get_xy_correlations(detections)[keep]

    def _reduce_excessive_scale(self, cache: _FeatureCache, external: sv.Detections | None) -> None:
        """Correct a scale that was selected from a partly visible pig, and would slow down the rest of the chunk."""
        boxes, correlations = self._get_confident_boxes(cache, external)
        if (
            self._scale
            and len(boxes)
            and (length_px := compute_median_length_px(boxes, correlations)) > _MAX_BODY_LENGTH_PX
        ):
            logger.debug("Pigs are %.0f px long at scale %.3f; reducing the scale", length_px, self._scale)
            self._scale = min(self._scale, select_working_scale(cache.encoded.frame, length_px / self._scale))

    def _try_update_cache(
        self, cache: _FeatureCache, frame: Frame, gray: Image, external: sv.Detections | None
    ) -> bool:
        """Update `cache` to this frame by ROI inference. Return False if the frame must be a keyframe."""
        if not self._skip_stationary or frame.time_s - cache.keyframe_time_s >= _KEYFRAME_INTERVAL_S:
            return False
        boxes, correlations = self._get_confident_boxes(cache, external)
        changed_boxes = cache.motion_detector.find_changed_regions(gray, boxes, correlations)
        if not len(changed_boxes):
            return True
        if (encoded := update_rois(cache.encoded, frame, changed_boxes, boxes)) is None:
            return False
        cache.encoded, cache.detections = encoded, None
        cache.motion_detector.update_reference(gray, changed_boxes)
        return True

    def _select_scale(self, frame: Frame, external: sv.Detections | None) -> None:
        if external:
            self._scale = select_working_scale(frame, estimate_body_length_px(frame, external))
            logger.debug("Chunk %s: working scale %s, from the external boxes", self._chunk_index, self._scale)
        elif external is None and frame.time_s - self._last_scale_search_s >= _SCALE_SEARCH_INTERVAL_S:
            self._scale, self._last_scale_search_s = self._model.estimate_working_scale(frame), frame.time_s
            logger.debug("Chunk %s: working scale %s, from a search", self._chunk_index, self._scale)


def _compute_max_pixel_change(before: Image | None, after: Image) -> int:
    return int(cv2.norm(before, after, cv2.NORM_INF)) if before is not None and before.shape == after.shape else 255
