"""Frame differencing that finds significant motion, and mostly ignores noise, breathing and clock overlays."""

import cv2
import numpy as np

from pigbridge.array_utils import Array, Boxes, Image, Points
from pigbridge.vision import ellipses
from pigbridge.vision.model import WORKING_LENGTH_PX

MOTION_CELL_PX = 4
"""Frames are compared in cells of this many pixels of the working scale."""
_NOISE_LEVELS = 5
"""A change of this many grey levels is noise. Raising it misses pigs in dim light."""
_MIN_CONTRAST_LEVELS = 16
_AREA_PER_SQUARED_LENGTH = 0.27
_MAX_MAHALANOBIS_DISTANCE = 2.8
"""Motion is attributed to a pig within this many standard deviations of its centre. Its ellipse ends at 2."""
_MIN_MOVED_AREA_FRACTION = 0.02
"""A pig has moved once its edges have crossed this fraction of its area. Raising it makes masks lag."""
_MIN_NEW_OBJECT_AREA_FRACTION = 0.04
"""The same for motion where no pig is known, relative to a typical pig. Raising it delays detecting one that enters."""
_NEW_OBJECT_WINDOW_CELLS = 7
"""Side of the window over which that motion is summed."""


class MotionDetector:
    """Compares frames with a reference image, in which each region is as it was at its last inference."""

    def __init__(self, gray: Image) -> None:
        self._reference = gray.copy()

    def find_changed_regions(self, gray: Image, boxes: Boxes, xy_correlations: Array) -> Boxes:
        """Find the regions that need inference.

        Args:
            gray: The current frame, with one pixel for each motion cell.
            boxes: The known pigs, in pixels of the working scale.
            xy_correlations: One for each box.

        Returns:
            The boxes of the pigs that have moved, then boxes around other motion, in pixels of the working scale.
        """
        motion_mask = self._compute_motion_mask(gray)
        rows, columns = motion_mask.nonzero()
        if not len(rows):
            return np.zeros((0, 4))
        box_indexes = _find_nearest_boxes(
            (np.column_stack([columns, rows]) + 0.5) * MOTION_CELL_PX, boxes, xy_correlations
        )
        motion_per_box = np.bincount(box_indexes, motion_mask[rows, columns], len(boxes) + 1)[:-1]
        has_moved = motion_per_box > _MIN_MOVED_AREA_FRACTION * _estimate_area_cells(
            ellipses.compute_major_axes(boxes, xy_correlations)
        )

        motion_mask[rows, columns] *= box_indexes == len(boxes)
        local_motion = cv2.boxFilter(
            motion_mask, -1, (_NEW_OBJECT_WINDOW_CELLS, _NEW_OBJECT_WINDOW_CELLS), normalize=False
        )
        is_changed = local_motion > _MIN_NEW_OBJECT_AREA_FRACTION * _estimate_area_cells(WORKING_LENGTH_PX)
        new_boxes = cv2.connectedComponentsWithStats(is_changed.view(np.uint8))[2][1:, :4]
        new_boxes[:, 2:] += new_boxes[:, :2]
        return np.vstack([boxes[has_moved], new_boxes * MOTION_CELL_PX])

    def update_reference(self, gray: Image, boxes: Boxes) -> None:
        """Copy regions of the current frame into the reference. `boxes` are in pixels of the working scale."""
        for left, top, right, bottom in _to_cell_boxes(boxes, gray):
            self._reference[top:bottom, left:right] = gray[top:bottom, left:right]

    def _compute_motion_mask(self, gray: Image) -> Array:
        """Estimate the fraction of each cell that an edge has crossed: its change divided by the local contrast."""
        difference = cv2.subtract(cv2.absdiff(self._reference, gray), _NOISE_LEVELS)
        contrast = cv2.max(cv2.morphologyEx(self._reference, cv2.MORPH_GRADIENT, None), _MIN_CONTRAST_LEVELS)
        return np.minimum(cv2.divide(difference, contrast, dtype=cv2.CV_32F), 1)


def _find_nearest_boxes(points: Points, boxes: Boxes, xy_correlations: Array) -> Array:
    """Return the index of each point's nearest ellipse by Mahalanobis distance, or `len(boxes)` if none is near."""
    xx, xy, yy = np.array(ellipses.compute_covariance(boxes, xy_correlations), np.float32)[..., None]
    dx, dy = points.T.astype(np.float32)[:, None] - ellipses.compute_centers(boxes).T.astype(np.float32)[..., None]
    squared_distances = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2)
    return np.vstack([squared_distances, np.full(len(points), _MAX_MAHALANOBIS_DISTANCE**2, np.float32)]).argmin(axis=0)


def _estimate_area_cells(length_px: Array | float) -> Array | float:
    return _AREA_PER_SQUARED_LENGTH * (length_px / MOTION_CELL_PX) ** 2


def _to_cell_boxes(boxes: Boxes, gray: Image) -> Array:
    cell_boxes = np.hstack([np.floor(boxes[:, :2] / MOTION_CELL_PX), np.ceil(boxes[:, 2:] / MOTION_CELL_PX)])
    return cell_boxes.clip(0, gray.shape[::-1] * 2).astype(int)
