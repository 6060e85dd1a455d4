"""Tracking and segmentation of analysed frames. Files, streams and `Bridge` all share this code."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.observe.frame_analyzer import AnalyzedFrame, compute_chunk_index
from pigbridge.observe.sampler import AppearanceBatch, ChunkSampler, FramePredictor
from pigbridge.store.chunk import DETECTION_DTYPE, Chunk
from pigbridge.store.source import InferenceConfig
from pigbridge.tracking.tracker import Tracker
from pigbridge.video.frame import Frame
from pigbridge.vision.embedding import embed_crops, extract_aligned_crops, extract_high_res_crop
from pigbridge.vision.image_inference import find_duplicate_masks
from pigbridge.vision.masks import Masks
from pigbridge.vision.model import EncodedFrame
from pigbridge.vision.number_ocr import extract_back_crop, read_painted_numbers

_STATIONARY_TOLERANCE_FRACTION = 0.015
"""A box whose edges move by at most this fraction of its longer side reuses its mask. Raising it makes masks lag."""
_MASK_CACHE_TTL_S = 2.0
"""Maximum age of a reused mask. Raising it misses movement inside a stationary box."""
_HIGH_RES_MAGNIFICATION = 2.0
"""Multiple of the working scale. It gives more pixels than refinement or OCR can use, so raising it only costs time."""
_SNAPSHOT_INTERVAL_CHUNKS = 10
"""Raising it saves disk space, and delays the detection of a camera move."""


class Segmenter(Protocol):
    """The interface of a box-prompted segmenter."""

    def __call__(self, encoded: EncodedFrame, boxes: Boxes, /) -> Masks:
        """Return one mask for each box, in the same order."""


@dataclass(frozen=True)
class NetworkPredictor:
    """The `FramePredictor` for a frame of real video.

    Attributes:
        encoded: The frame.
        segmenter: Predicts its masks.
        has_external_masks: Whether the user supplied the masks.
    """

    encoded: EncodedFrame
    segmenter: Segmenter
    has_external_masks: bool

    @property
    def frame(self) -> Frame:
        """The frame of the latest inference."""
        return self.encoded.frame

    def predict_masks(self, boxes: Boxes) -> Masks:
        """Run the segmenter."""
        return self.segmenter(self.encoded, boxes)

    def refine_masks(self, masks: Masks) -> Masks:
        """Run the edge head on the pig model's masks. Masks from the user or another segmenter are left unchanged."""
        is_refinable = self.segmenter is EncodedFrame.predict_masks and not self.has_external_masks
        return self.encoded.refine_masks(masks, _HIGH_RES_MAGNIFICATION) if is_refinable else masks

    def read_numbers(self, masks: Masks) -> Array:
        """Run the OCR network on each pig's back."""
        return read_painted_numbers(self._extract_crops(masks, extract_back_crop), self.encoded.engine.cpu_allocation)

    def extract_high_res_crops(self, masks: Masks) -> Array:
        """Extract a large aligned crop of each pig."""
        return self._extract_crops(masks, extract_high_res_crop)

    def compute_appearance(self, masks: Masks) -> AppearanceBatch:
        """Run the embedding network on each pig's aligned crop."""
        crops, angles_rad = extract_aligned_crops(self.encoded, masks)
        embeddings, pose_probabilities = embed_crops(crops, self.encoded.engine.cpu_allocation)
        return AppearanceBatch(embeddings, pose_probabilities, angles_rad, crops)

    def _extract_crops(self, masks: Masks, extract_crop: Callable[[Image, Array, Array], tuple[Array, float]]) -> Array:
        image = self.encoded.get_high_res_image(_HIGH_RES_MAGNIFICATION)
        regions = masks.regions * np.tile(np.divide(image.shape[1::-1], self.frame.size), 2)
        return np.stack(
            [
                extract_crop(image, soft_mask, region)[0]
                for soft_mask, region in zip(masks.compute_soft_masks(), regions, strict=True)
            ]
        )


class _MaskCache(NamedTuple):
    """The masks of the last frame that was not dark, with the time and the prompt box of each prediction."""

    rows_by_tracklet: dict[int, int]
    times_s: Array
    boxes: Boxes
    masks: Masks


class FrameProcessor:
    """Tracks detections, and prompts the segmenter with each tracked box, so that mask `i` has the ID of box `i`.

    Attributes:
        tracker: The current tracker. `reset_tracker` replaces it.
        preceding_video_s: Duration of the contiguous video before this source. It counts towards the initial period
            of dense sampling.
    """

    def __init__(
        self,
        on_chunk: Callable[[int, Chunk], None],
        segmenter: Segmenter = EncodedFrame.predict_masks,
        inference_config: InferenceConfig | None = None,
        *,
        skip_stationary: bool = True,
    ) -> None:
        """Initialise the processor.

        Args:
            on_chunk: Called with the index and content of each finished chunk.
            segmenter: Predicts the masks.
            inference_config: Selects whether all masks are stored, and whether painted numbers are read.
            skip_stationary: Reuse the mask of a box that has not moved.
        """
        self.tracker = Tracker()
        self.preceding_video_s = 0.0
        self._on_chunk, self._segmenter = on_chunk, segmenter
        self._all_masks = bool(inference_config and inference_config.has_all_masks)
        self._read_numbers = bool(inference_config and inference_config.ocr_model_id)
        self._sampler: ChunkSampler | None = None
        self._last_chunk_index: int | None = None
        self._last_snapshot_chunk_index: int | None = None
        self._mask_cache: _MaskCache | None = None
        self._last_encoded: EncodedFrame | FramePredictor | None = None
        self._mask_ttl_s = _MASK_CACHE_TTL_S * skip_stationary

    def process_frame(self, analyzed: AnalyzedFrame) -> tuple[sv.Detections, Masks | None, Array]:
        """Track and segment the next frame, and add it to its chunk. The first frame of a chunk flushes the last.

        Args:
            analyzed: From `FrameAnalyzer`. External detections that have a `tracker_id` bypass the tracker.

        Returns:
            The tracked detections in their input order, their masks (None if the frame is dark), and their rows of
            `DETECTION_DTYPE`.
        """
        chunk_index, detections = compute_chunk_index(analyzed.frame.time_s), analyzed.detections
        has_external_ids = detections.tracker_id is not None and analyzed.has_external_detections
        if self._sampler and self._sampler.chunk_index != chunk_index:
            self.flush_chunk()
        if not self._sampler:
            self._sampler = self._create_sampler(chunk_index, analyzed.has_external_detections)
        self._sampler.add_frame(analyzed.frame, analyzed.max_pixel_change, analyzed.encoded is None)

        first_new_id = self.tracker.next_id
        ids = (
            np.asarray(detections.tracker_id)
            if has_external_ids
            else self.tracker.update(detections, analyzed.frame.time_s)
        )
        rows = np.flatnonzero(ids >= (0 if has_external_ids else 1))
        if analyzed.encoded is None:
            return _select_with_ids(detections, ids, rows), None, np.zeros(0, DETECTION_DTYPE)
        if analyzed.has_external_detections and analyzed.encoded is not self._last_encoded:
            self._mask_cache = None  # external boxes may be stationary while the pigs move
        self._last_encoded = analyzed.encoded
        predictor = analyzed.encoded
        if isinstance(predictor, EncodedFrame):
            predictor = NetworkPredictor(
                predictor, self._segmenter, analyzed.has_external_detections and detections.mask is not None
            )
        masks = self._predict_or_reuse_masks(predictor, detections.xyxy[rows], ids[rows])
        if not analyzed.has_external_detections and self.tracker.next_id > first_new_id:
            # A new tracklet whose mask duplicates that of an older tracklet is a fragment of that pig.
            oldest_first = np.argsort(ids[rows], kind="stable")
            is_duplicate = np.zeros(len(rows), bool)
            is_duplicate[oldest_first] = find_duplicate_masks(masks[oldest_first]) & (
                ids[rows][oldest_first] >= first_new_id
            )
            if is_duplicate.any():
                self.tracker.remove_tracklets(ids[rows[is_duplicate]])
                rows, masks = rows[~is_duplicate], masks[~is_duplicate]
        tracked = _select_with_ids(detections, ids, rows)
        if analyzed.has_external_detections and tracked.mask is not None:
            masks = masks.with_external_masks(tracked.mask)
        return tracked, masks, self._sampler.add_detections(predictor, tracked, masks)

    def build_open_chunk(self) -> Chunk | None:
        """Return the observations since the last flush, or None if there are no frames."""
        return self._sampler.build_chunk() if self._sampler else None

    def flush_chunk(self) -> None:
        """Pass the open chunk, if there is one, to `on_chunk`, with the state from which to resume."""
        chunk = self.build_open_chunk()
        if self._sampler and chunk:
            self._last_chunk_index = self._sampler.chunk_index
            if self._sampler.has_snapshot:
                self._last_snapshot_chunk_index = self._sampler.chunk_index
            chunk.state["tracker"] = self.tracker.get_state()
            chunk.state["last_chunk_index"] = self._last_chunk_index
            chunk.state["last_snapshot_chunk_index"] = self._last_snapshot_chunk_index
            self._on_chunk(self._sampler.chunk_index, chunk)
            self._sampler, self._mask_cache = None, None

    def reset_tracker(self, min_next_id: int) -> None:
        """End every tracklet. New IDs are at least `min_next_id`, and no ID is reused."""
        min_next_id = max(min_next_id, self.tracker.next_id)
        self.tracker = Tracker()
        self.tracker.next_id = min_next_id
        self._last_snapshot_chunk_index = None

    def restore_state(self, state: dict[str, Any]) -> None:
        """Resume after the chunk that has this `state`."""
        self.tracker.restore_state(state["tracker"])
        self._last_chunk_index, self._last_snapshot_chunk_index = (
            state.get("last_chunk_index"),
            state.get("last_snapshot_chunk_index"),
        )

    def _create_sampler(self, chunk_index: int, keep_exact_boxes: bool) -> ChunkSampler:
        """Start a chunk. A source gets a snapshot in its first chunk that is not dark, and then periodically."""
        if self._last_chunk_index is not None and chunk_index <= self._last_chunk_index:
            self._last_snapshot_chunk_index = None  # the clock has restarted, so this is a new source
        with_snapshot = (
            self._last_snapshot_chunk_index is None
            or chunk_index - self._last_snapshot_chunk_index >= _SNAPSHOT_INTERVAL_CHUNKS
        )
        return ChunkSampler(
            chunk_index,
            keep_exact_boxes=keep_exact_boxes,
            with_snapshot=with_snapshot,
            all_masks=self._all_masks,
            read_numbers=self._read_numbers,
            preceding_video_s=self.preceding_video_s,
            first_new_tracklet_id=self.tracker.next_id,
        )

    def _predict_or_reuse_masks(self, predictor: FramePredictor, boxes: Boxes, ids: Array) -> Masks:
        """Predict masks, but reuse recent ones for stationary boxes: pigs rest for most of the day."""
        time_s, tracklet_ids, cache = predictor.frame.time_s, ids.tolist(), self._mask_cache
        reuse = np.zeros(len(tracklet_ids), bool)
        if cache and cache.rows_by_tracklet:
            rows = np.array([cache.rows_by_tracklet.get(tracklet_id, -1) for tracklet_id in tracklet_ids], int)
            reuse = (rows >= 0) & (time_s - cache.times_s[rows] < self._mask_ttl_s)
        if cache and reuse.any():
            tolerances_px = _STATIONARY_TOLERANCE_FRACTION * (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
            reuse &= np.abs(cache.boxes[rows] - boxes).max(axis=1) <= tolerances_px

        masks, times_s = predictor.predict_masks(boxes[~reuse]), np.full(len(tracklet_ids), time_s, float)
        if cache and reuse.any():
            times_s[reuse], boxes = cache.times_s[rows[reuse]], np.where(reuse[:, None], cache.boxes[rows], boxes)
            rows[~reuse] = len(cache.masks) + np.arange(len(masks))
            masks = (masks.concatenate([cache.masks, masks]) if len(masks) else cache.masks)[rows]
        self._mask_cache = _MaskCache(
            {tracklet_id: row for row, tracklet_id in enumerate(tracklet_ids)}, times_s, boxes, masks
        )
        return masks


def _select_with_ids(detections: sv.Detections, ids: Array, rows: Array) -> sv.Detections:
    selected = detections.select(rows)
    selected.tracker_id = ids[rows].astype(int)
    return selected
