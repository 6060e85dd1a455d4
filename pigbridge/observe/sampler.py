"""Builds one chunk: every box, and samples of the data that is too large to store for every frame."""

from typing import NamedTuple, Protocol

import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Boxes, Image, Points
from pigbridge.observe.number_reads import build_read_rows
from pigbridge.observe.weighing_sampler import WeighingSampler
from pigbridge.store.chunk import (
    APPEARANCE_DTYPE,
    CONTOUR_DTYPE,
    DETECTION_DTYPE,
    EMPTY_POLYGON_INDEX,
    FRAME_DTYPE,
    NUMBER_READ_DTYPE,
    POLYGON_DTYPE,
    SNAPSHOT_TRACK_ID,
    Chunk,
    StoredImage,
)
from pigbridge.video.frame import Frame, encode_jpeg
from pigbridge.vision import ellipses
from pigbridge.vision.masks import Masks
from pigbridge.vision.tensor_layout import MaskAttribute, PoseAttribute

_INTERVAL_DIVISOR = 20
"""The sampling interval is the elapsed video time divided by this. Raising it costs time and disk space early on."""
_MIN_INTERVAL_S = 0.35
"""Raising it leaves a short clip with fewer masks to export."""
_MAX_INTERVAL_S = 12.0
"""Raising it leaves a day with fewer masks to export."""
_MAX_APPEARANCE_INTERVAL_S = 2.5
"""Raising it leaves short tracklets with too few embeddings to be identified."""
_APPEARANCE_INTERVAL_FACTOR = 0.6
"""A moving pig's embedding is sampled at this multiple of the interval. Raising it has the same cost."""
_OCR_INTERVAL_DIVISOR = 120
_MAX_OCR_INTERVAL_S = 4.0
"""The same two parameters for OCR of a moving pig. A longer interval leaves short tracklets without a read."""
_STATIONARY_INTERVAL_FACTOR = 5
"""A stationary pig is sampled at this multiple of the interval. Raising it delays detecting a change of posture."""
_MIN_MOVEMENT_FRACTION = 0.06
"""A pig is moving once a box edge has moved by this fraction of its length. Raising it samples slow pigs less."""
_STATIONARY_JITTER_FRACTION = 0.02
"""A stationary box's edges stay within plus or minus this fraction of its length. Raising it loses small steps."""
_MIN_STATIONARY_RUN_S = 2.0
"""Shorter runs keep a row for each frame. Raising it costs disk space."""
_MAX_NEW_THUMBNAILS = 20
"""For a chunk without a snapshot. Raising it costs disk space in pens where tracklets are often interrupted."""
_MIN_THUMBNAIL_SCORE_RATIO = 1.05
"""A thumbnail is replaced by one that scores this many times higher. Lowering it costs time."""
_THUMBNAIL_JPEG_QUALITY = 55
_SNAPSHOT_WIDTH_PX = 800
"""Raising either costs disk space."""
_NEVER_SAMPLED = (-np.inf, np.zeros(4))


class AppearanceBatch(NamedTuple):
    """Appearance features, with one row for each mask.

    Attributes:
        embeddings: Unit-length re-ID embeddings.
        pose_probabilities: With the columns of `PoseAttribute`.
        angles_rad: The direction in the frame that points to the right in each crop.
        aligned_crops: The crops from which the features were computed.
    """

    embeddings: Array
    pose_probabilities: Array
    angles_rad: Array
    aligned_crops: Array


class FramePredictor(Protocol):
    """The per-pig predictions for one frame that is not dark. The networks implement it, and so does a simulation."""

    @property
    def frame(self) -> Frame:
        """The frame from which the predictions are made."""

    def predict_masks(self, boxes: Boxes) -> Masks:
        """Return one mask for each box, in the same order."""

    def refine_masks(self, masks: Masks) -> Masks:
        """Return the same masks with the most accurate boundaries available."""

    def read_numbers(self, masks: Masks) -> Array:
        """Return log odds as `read_painted_numbers` does, with each back oriented as in its aligned crop."""

    def compute_appearance(self, masks: Masks) -> AppearanceBatch:
        """Return the embedding and pose of each pig."""

    def extract_high_res_crops(self, masks: Masks) -> Array:
        """Return aligned crops that are large enough for a person to read a painted number."""


class ChunkSampler:
    """Accumulates one chunk. Sampling is dense at first, so that a short clip gives enough data, and sparse later."""

    def __init__(
        self,
        chunk_index: int,
        *,
        keep_exact_boxes: bool = False,
        with_snapshot: bool = True,
        all_masks: bool = False,
        read_numbers: bool = False,
        preceding_video_s: float = 0.0,
        first_new_tracklet_id: int = 0,
    ) -> None:
        """Start an empty chunk.

        Args:
            chunk_index: Its index in the source.
            keep_exact_boxes: Store every box as it is, without run-length encoding stationary ones.
            with_snapshot: Store a snapshot of the pen, and a thumbnail of every tracklet.
            all_masks: Store the polygons of every mask that differs from the tracklet's previous one.
            read_numbers: Run OCR for painted numbers.
            preceding_video_s: As for `FrameProcessor`.
            first_new_tracklet_id: Tracklets from this ID on get a high-resolution thumbnail, even without a snapshot.
        """
        self.chunk_index = chunk_index
        self._keep_exact_boxes = keep_exact_boxes
        self._with_snapshot = with_snapshot
        self._all_masks = all_masks
        self._read_numbers = read_numbers
        self._preceding_video_s = preceding_video_s
        self._first_new_tracklet_id = first_new_tracklet_id
        self._frames: list[tuple[int, float, int, bool]] = []
        self._tables: dict[np.dtype, list[Array]] = {
            dtype: [np.zeros(0, dtype)]
            for dtype in (DETECTION_DTYPE, APPEARANCE_DTYPE, CONTOUR_DTYPE, POLYGON_DTYPE, NUMBER_READ_DTYPE)
        }
        self._last_mask_bytes: dict[int, bytes] = {}
        self._last_samples: dict[np.dtype, dict[int, tuple[float, Array]]] = {
            APPEARANCE_DTYPE: {},
            CONTOUR_DTYPE: {},
            NUMBER_READ_DTYPE: {},
        }
        """Time and box, by table and tracklet ID."""
        self._thumbnails: dict[int, tuple[float, int, bytes]] = {}
        """Score, frame index and JPEG, by tracklet ID."""
        self._snapshot: tuple[int, int, Image] | None = None
        """Detection count, frame index and image."""
        self._next_contour_time_s = -np.inf
        self._weighing_sampler, self._weighing_samples = WeighingSampler(), [np.zeros(0, CONTOUR_DTYPE)]

    @property
    def has_snapshot(self) -> bool:
        """Whether a snapshot has been taken."""
        return self._snapshot is not None

    def add_frame(self, frame: Frame, max_pixel_change: int, is_dark: bool) -> None:
        """Append a row to the frame table."""
        self._frames.append((frame.number, frame.time_s, max_pixel_change, is_dark))

    def add_detections(self, predictor: FramePredictor, detections: sv.Detections, masks: Masks) -> Array:
        """Add the latest frame's tracked detections, take the samples that are due, and return the new rows."""
        frame_index, time_s = len(self._frames) - 1, self._frames[-1][1]
        rows = np.zeros(len(detections), DETECTION_DTYPE)
        rows["frame"], rows["frame_count"] = frame_index, 1
        rows["box"], rows["xy_correlation"] = detections.xyxy, ellipses.get_xy_correlations(detections)
        if len(detections):
            rows["tracklet_id"] = detections.tracker_id
            rows["confidence"] = 1 if detections.confidence is None else detections.confidence
            rows["area_px"], rows["centre"] = masks.compute_areas_and_centers()
        self._tables[DETECTION_DTYPE].append(rows)
        if self._all_masks:
            self._add_changed_masks(rows, masks)

        elapsed_s = time_s + self._preceding_video_s
        interval_s = min(max(elapsed_s / _INTERVAL_DIVISOR, _MIN_INTERVAL_S), _MAX_INTERVAL_S)
        stationary_interval_s = _STATIONARY_INTERVAL_FACTOR * interval_s
        contour_due = np.zeros(len(detections), bool)
        if time_s >= self._next_contour_time_s:
            self._next_contour_time_s = time_s + interval_s
            contour_due = self._select_due(CONTOUR_DTYPE, rows, time_s, 0, stationary_interval_s)
            if self._with_snapshot and (self._snapshot is None or len(detections) > self._snapshot[0]):
                self._snapshot = (
                    len(detections),
                    frame_index,
                    predictor.frame.get_scaled_image(min(1, _SNAPSHOT_WIDTH_PX / max(predictor.frame.size))).copy(),
                )
        moving_interval_s = min(interval_s, _MAX_APPEARANCE_INTERVAL_S) * _APPEARANCE_INTERVAL_FACTOR
        appearance_due = self._select_due(APPEARANCE_DTYPE, rows, time_s, moving_interval_s, stationary_interval_s)
        weighing_due = self._weighing_sampler.select_samples(rows, masks, elapsed_s)
        ocr_due = np.zeros(len(detections), bool)
        if self._read_numbers:
            moving_interval_s = np.clip(elapsed_s / _OCR_INTERVAL_DIVISOR, _MIN_INTERVAL_S, _MAX_OCR_INTERVAL_S)
            ocr_due = self._select_due(NUMBER_READ_DTYPE, rows, time_s, moving_interval_s, stationary_interval_s)
        due = np.array([appearance_due, contour_due, weighing_due, ocr_due])
        if len(indexes := np.flatnonzero(due.any(axis=0))):
            self._add_samples(predictor, rows.take(indexes), masks[indexes], due[:, indexes])
        return rows

    def build_chunk(self) -> Chunk:
        """Build a chunk from the data so far. More can be added afterwards."""
        frames = np.array(self._frames, FRAME_DTYPE)
        detections, appearances, contours = (
            _concatenate_by_tracklet(self._tables[dtype])
            for dtype in (DETECTION_DTYPE, APPEARANCE_DTYPE, CONTOUR_DTYPE)
        )
        unique_ids, counts = np.unique(detections["tracklet_id"], return_counts=True)
        ids_by_length = unique_ids[np.argsort(-counts, kind="stable")].tolist()
        if not self._with_snapshot:
            new_ids = [tracklet_id for tracklet_id in ids_by_length if tracklet_id >= self._first_new_tracklet_id]
            ids_by_length = new_ids[:_MAX_NEW_THUMBNAILS]
        thumbnails = {
            tracklet_id: self._thumbnails[tracklet_id]
            for tracklet_id in ids_by_length
            if tracklet_id in self._thumbnails
        }
        images = [
            StoredImage(tracklet_id, frame_index, jpeg) for tracklet_id, (_, frame_index, jpeg) in thumbnails.items()
        ]
        if self._snapshot:
            images.append(StoredImage(SNAPSHOT_TRACK_ID, self._snapshot[1], encode_jpeg(self._snapshot[2])))
        detections = detections if self._keep_exact_boxes else _merge_stationary_runs(detections, frames)
        optional_tables = {
            "polygons": _concatenate_by_tracklet(self._tables[POLYGON_DTYPE]),
            "weighing_samples": _concatenate_by_tracklet(self._weighing_samples),
            "number_reads": _concatenate_by_tracklet(self._tables[NUMBER_READ_DTYPE]),
        }
        optional_tables = {name: rows for name, rows in optional_tables.items() if len(rows)}
        return Chunk(frames, detections, appearances, contours, images, optional_tables=optional_tables)

    def _add_changed_masks(self, detections: Array, masks: Masks) -> None:
        for row, tracklet_id in enumerate(detections["tracklet_id"].tolist()):
            mask_bytes = masks.regions[row].tobytes() + masks.logits[row].tobytes()
            if self._last_mask_bytes.get(tracklet_id) != mask_bytes:
                self._last_mask_bytes[tracklet_id] = mask_bytes
                self._add_polygons(detections[row], masks.extract_polygons(row))

    def _add_polygons(self, detection: np.void, polygons: list[Points]) -> None:
        rows = np.zeros(max(sum(map(len, polygons)), 1), POLYGON_DTYPE)
        rows["tracklet_id"], rows["frame"], rows["polygon_index"] = (
            detection["tracklet_id"],
            detection["frame"],
            EMPTY_POLYGON_INDEX,
        )
        if polygons:
            rows["polygon_index"] = np.repeat(np.arange(len(polygons)), [len(polygon) for polygon in polygons])
            rows["point"] = np.concatenate(polygons)
        self._tables[POLYGON_DTYPE].append(rows)

    def _select_due(
        self, dtype: np.dtype, detections: Array, time_s: float, moving_interval_s: float, stationary_interval_s: float
    ) -> Array:
        """Return which detections are due for a sample in the table of `dtype`, and record them as sampled."""
        last_samples, ids, boxes = self._last_samples[dtype], detections["tracklet_id"].tolist(), detections["box"]
        previous = [last_samples.get(tracklet_id, _NEVER_SAMPLED) for tracklet_id in ids]
        ages_s = time_s - np.array([sampled_s for sampled_s, _ in previous])
        due = ages_s >= stationary_interval_s
        if (~due & (ages_s >= moving_interval_s)).any():
            shifts_px = np.abs(boxes - np.array([box for _, box in previous])).max(axis=1)
            due |= (ages_s >= moving_interval_s) & (
                shifts_px > _MIN_MOVEMENT_FRACTION * ellipses.compute_major_axes(boxes, detections["xy_correlation"])
            )
        last_samples.update({ids[row]: (time_s, boxes[row]) for row in due.nonzero()[0].tolist()})
        return due

    def _add_samples(self, predictor: FramePredictor, detections: Array, masks: Masks, due: Array) -> None:
        appearance_due, contour_due, weighing_due, ocr_due = due
        batch = predictor.compute_appearance(masks)
        appearances = build_appearance_rows(masks, batch)
        appearances["tracklet_id"], appearances["frame"] = detections["tracklet_id"], detections["frame"]
        self._tables[APPEARANCE_DTYPE].append(appearances.compress(appearance_due))

        if contour_due.any():
            self._tables[CONTOUR_DTYPE].append(build_contour_rows(appearances[contour_due], masks[contour_due]))
        if weighing_due.any():
            self._weighing_samples.append(
                build_contour_rows(appearances[weighing_due], predictor.refine_masks(masks[weighing_due]))
            )
        if ocr_due.any():
            is_head_right = batch.pose_probabilities[ocr_due, PoseAttribute.HEAD_RIGHT] >= 0.5
            self._tables[NUMBER_READ_DTYPE].append(
                build_read_rows(appearances[ocr_due], predictor.read_numbers(masks[ocr_due]), is_head_right)
            )
        for row in () if self._all_masks else np.flatnonzero(contour_due).tolist():
            if masks.is_split(row) and len(polygons := masks.extract_polygons(row)) > 1:
                self._add_polygons(detections[row], polygons)

        scores = (
            appearances["visible_fraction"] * appearances["mask_quality"] * (1 + appearances["top_view_probability"])
        )
        self._update_thumbnails(predictor, detections, masks, batch.aligned_crops, scores.tolist())

    def _update_thumbnails(
        self, predictor: FramePredictor, detections: Array, masks: Masks, aligned_crops: Array, scores: list[float]
    ) -> None:
        for row, (tracklet_id, frame_index) in enumerate(detections[["tracklet_id", "frame"]].tolist()):
            is_new = tracklet_id >= self._first_new_tracklet_id
            best_score = self._thumbnails.get(tracklet_id, (0,))[0]
            if (is_new or self._with_snapshot) and scores[row] > _MIN_THUMBNAIL_SCORE_RATIO * best_score:
                crop = predictor.extract_high_res_crops(masks[np.array([row])])[0] if is_new else aligned_crops[row]
                jpeg = encode_jpeg(crop[..., :3], _THUMBNAIL_JPEG_QUALITY)
                self._thumbnails[tracklet_id] = scores[row], frame_index, jpeg


def build_appearance_rows(masks: Masks, batch: AppearanceBatch) -> Array:
    """Return one row of `APPEARANCE_DTYPE` for each mask. The caller fills in `tracklet_id` and `frame`."""
    rows, pose = np.zeros(len(masks), APPEARANCE_DTYPE), batch.pose_probabilities
    rows["embedding"] = batch.embeddings
    rows["top_view_probability"], rows["standing_probability"] = (
        pose[:, PoseAttribute.BACK_VIEW],
        pose[:, PoseAttribute.STANDING],
    )
    rows["heading"] = batch.angles_rad + np.pi * (pose[:, PoseAttribute.HEAD_RIGHT] < 0.5)
    rows["visible_fraction"] = masks.attributes[:, MaskAttribute.VISIBLE_FRACTION]
    rows["mask_quality"] = masks.attributes[:, MaskAttribute.MASK_QUALITY]
    return rows


def build_contour_rows(appearances: Array, masks: Masks) -> Array:
    """Return one row of `CONTOUR_DTYPE` for each mask that is not empty, with the other fields from `appearances`."""
    contours = {row: points for row in range(len(masks)) if (points := masks.extract_contour(row)) is not None}
    rows, selected_appearances = np.zeros(len(contours), CONTOUR_DTYPE), appearances.take(np.array(list(contours), int))
    for name in (CONTOUR_DTYPE.names or ())[:-1]:
        rows[name] = selected_appearances[name]
    rows["points"] = np.reshape(list(contours.values()), rows["points"].shape)
    return rows


def _concatenate_by_tracklet(arrays: list[Array]) -> Array:
    """Return all rows sorted by tracklet. The list is collapsed to one array in place, to speed up the next call."""
    arrays[:] = [np.frombuffer(b"".join(array.tobytes() for array in arrays), arrays[0].dtype)]
    return arrays[0].take(np.argsort(arrays[0]["tracklet_id"], kind="stable"))


def _merge_stationary_runs(detections: Array, frames: Array) -> Array:
    """Run-length encode detections that are sorted by tracklet and frame: each stationary run becomes one row."""
    boxes, frame_indexes, times_s = detections["box"], detections["frame"], frames["time_s"][detections["frame"]]
    tolerances_px = _STATIONARY_JITTER_FRACTION * ellipses.compute_major_axes(boxes, detections["xy_correlation"])
    is_consecutive = (np.diff(detections["tracklet_id"]) == 0) & (np.diff(frame_indexes) == 1)
    is_small_step = is_consecutive & (np.abs(np.diff(boxes, axis=0)).max(axis=1, initial=0) <= 2 * tolerances_px[1:])
    boundaries = np.concatenate([[0], np.flatnonzero(~is_small_step) + 1, [len(detections)]])
    merged, keep = detections.copy(), np.ones(len(detections), bool)
    for start, limit in zip(boundaries[:-1].tolist(), boundaries[1:].tolist(), strict=True):
        while start < limit and times_s[limit - 1] - times_s[start] >= _MIN_STATIONARY_RUN_S:
            run = boxes[start:limit]
            in_range = (np.maximum.accumulate(run) - np.minimum.accumulate(run)).max(axis=1) <= 2 * tolerances_px[start]
            end = start + int(in_range.sum())
            if times_s[end - 1] - times_s[start] >= _MIN_STATIONARY_RUN_S:
                for name in ("box", "centre", "area_px", "confidence", "xy_correlation"):
                    merged[name][start] = detections[name][start:end].mean(axis=0)
                merged["frame_count"][start], keep[start + 1 : end] = end - start, False
            start = end
    return merged.compress(keep)
