"""Selects when to sample a pig's contour for weighing: while it moves, is fully in the frame and is not occluded."""

import numpy as np

from pigbridge.array_utils import Array, Boxes
from pigbridge.store.chunk import CHUNK_S
from pigbridge.vision import ellipses
from pigbridge.vision.masks import Masks
from pigbridge.vision.tensor_layout import MaskAttribute

_MIN_INTERVAL_S = 0.3
_DENSE_PERIOD_S = 300.0
_DENSE_INTERVAL_DIVISOR = 120
"""In the initial dense period, a pig's sampling interval is the elapsed video time divided by this."""
_SPARSE_INTERVAL_S = 30.0
_SPARSE_PERIOD_CHUNKS = 6
"""After it, samples are this far apart, in one of this many chunks. Lowering them stores more than a day can use."""
_MIN_DISPLACEMENT_FRACTION = 0.12
_MOVING_TIMEOUT_S = 4.0
"""A pig counts as moving for this long after a displacement of that fraction of its length. Whether it really walked
is decided later."""
_MIN_VISIBLE_FRACTION = 0.88
_MIN_BORDER_DISTANCE_PX = 2


class WeighingSampler:
    """Tracks when each tracklet last moved and was last sampled, within one chunk."""

    def __init__(self) -> None:
        self._reference_boxes: dict[int, Boxes] = {}
        self._last_moved_s: dict[int, float] = {}
        self._last_sampled_s: dict[int, float] = {}
        self._last_check_s = -np.inf

    def select_samples(self, detections: Array, masks: Masks, time_s: float) -> Array:
        """Record and return a mask of the detections to sample, `time_s` after the start of the contiguous video."""
        is_skipped_chunk = time_s > _DENSE_PERIOD_S and time_s // CHUNK_S % _SPARSE_PERIOD_CHUNKS
        if is_skipped_chunk or time_s - self._last_check_s < _MIN_INTERVAL_S or not len(detections):
            return np.zeros(len(detections), bool)
        self._last_check_s, ids, boxes = time_s, detections["tracklet_id"].tolist(), detections["box"]
        reference_boxes = np.array(
            [self._reference_boxes.setdefault(tracklet_id, box) for tracklet_id, box in zip(ids, boxes, strict=True)]
        )
        for row in np.flatnonzero(
            ellipses.compute_displacement(reference_boxes, boxes)
            > _MIN_DISPLACEMENT_FRACTION * ellipses.compute_major_axes(boxes, detections["xy_correlation"])
        ):
            self._reference_boxes[ids[row]], self._last_moved_s[ids[row]] = boxes[row], time_s

        interval_s = time_s / _DENSE_INTERVAL_DIVISOR if time_s <= _DENSE_PERIOD_S else _SPARSE_INTERVAL_S
        last_moved_s, last_sampled_s = (
            np.array([times_s.get(tracklet_id, -np.inf) for tracklet_id in ids])
            for times_s in (self._last_moved_s, self._last_sampled_s)
        )
        selected = (time_s - last_moved_s <= _MOVING_TIMEOUT_S) & (time_s - last_sampled_s >= interval_s)
        selected &= masks.attributes[:, MaskAttribute.VISIBLE_FRACTION] >= _MIN_VISIBLE_FRACTION
        selected &= np.minimum(boxes[:, :2], masks.frame_size - boxes[:, 2:]).min(axis=1) > _MIN_BORDER_DISTANCE_PX
        self._last_sampled_s |= {ids[row]: time_s for row in np.flatnonzero(selected)}
        return selected
