"""Re-runs the network on regions of interest (ROIs) around changes, and reuses its outputs for the rest of a frame."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array, Boxes
from pigbridge.video.frame import Frame
from pigbridge.vision import ellipses
from pigbridge.vision.model import EncodedFrame, pad_image
from pigbridge.vision.tensor_layout import FEATURE_STRIDE_PX, STRIDE_PX

_ROI_SIDES_PX = (160, 224, 288)
"""Each input shape costs about 4 MB."""
_UPDATE_MARGIN_PX = 8
"""Outputs are updated this far beyond each change."""
_CONTEXT_PX = 24
"""The input extends this far beyond the updated area, and beyond each pig in it. Raising it costs time."""
_CALL_OVERHEAD_PX = 12_000
"""The fixed cost of one inference, as an equivalent number of pixels."""
_MAX_COST_FRACTION = 0.85
"""If the ROIs cost more than this fraction of full-frame inference, that is used instead."""
_TRUNCATION_MARGIN_PX = 4
"""A pig this close to the border of an ROI may extend beyond it."""
_MIN_CONFIDENCE = 0.3


class Roi(NamedTuple):
    """One inference on part of a frame. All boxes are in the padded image, aligned to the detector's cells.

    Attributes:
        input_box: The crop that the network runs on.
        required_box: The area that the crop must include.
        update_boxes: The areas whose outputs are replaced.
    """

    input_box: Array
    required_box: Array
    update_boxes: Boxes

    @property
    def cost(self) -> int:
        """Inference cost, in pixels."""
        return int((self.input_box[2:] - self.input_box[:2]).prod()) + _CALL_OVERHEAD_PX


def update_rois(encoded: EncodedFrame, frame: Frame, changed_boxes: Boxes, pig_boxes: Boxes) -> EncodedFrame | None:
    """Update an encoded frame to a later frame, by inference on the changed regions only.

    Args:
        encoded: The outputs for an earlier frame. They are not modified.
        frame: The later frame.
        changed_boxes: The regions to update, in the pixels of `encoded.image`.
        pig_boxes: The pigs detected so far, in the same pixels.

    Returns:
        The outputs for `frame`, or None if it needs full-frame inference.
    """
    if not isinstance(encoded.features, np.ndarray):
        return None  # ROIs save no time on a GPU
    image = frame.get_image(encoded.image.shape[1::-1])
    padded = pad_image(image)
    rois = plan_rois(changed_boxes, pig_boxes, np.array(padded.shape[1::-1]))
    if rois is None:
        return None
    cells, features = encoded.cells.copy(), encoded.features.copy()
    for roi in rois:
        roi_cells, roi_features = encoded.engine.encode_image(padded[_to_slices(roi.input_box, 1)])
        for box, local_box in zip(roi.update_boxes, roi.update_boxes - np.tile(roi.input_box[:2], 2), strict=True):
            cells[:, *_to_slices(box, STRIDE_PX)] = roi_cells[:, *_to_slices(local_box, STRIDE_PX)]
            features[_to_slices(box, FEATURE_STRIDE_PX)] = roi_features[_to_slices(local_box, FEATURE_STRIDE_PX)]
    updated = replace(encoded, frame=frame, image=image, cells=cells, features=features)
    detected_boxes = updated.detect_pigs(_MIN_CONFIDENCE).xyxy * np.tile(updated.scale_xy, 2)
    return None if any(_has_truncated_pig(roi, detected_boxes, image.shape[1::-1]) for roi in rois) else updated


def plan_rois(changed_boxes: Boxes, pig_boxes: Boxes, image_size: Array) -> list[Roi] | None:
    """Cover the changed regions with ROIs, and merge ROIs greedily where that is cheaper.

    Args:
        changed_boxes: The regions to update.
        pig_boxes: A pig whose centre is in an updated region must lie entirely inside that ROI.
        image_size: Width and height of the padded image.

    Returns:
        The ROIs, or None if a region exceeds the largest ROI, or the total cost is too high.
    """
    context_boxes = _expand_to_grid(changed_boxes, _UPDATE_MARGIN_PX + _CONTEXT_PX, image_size)
    max_cost = _MAX_COST_FRACTION * (image_size.prod() + _CALL_OVERHEAD_PX)
    if (context_boxes[:, 2:] - context_boxes[:, :2]).prod(axis=1).sum() > max_cost:
        return None  # with this much motion, planning is not worth its time
    rois: list[Roi] = []
    for box in _expand_to_grid(changed_boxes, _UPDATE_MARGIN_PX, image_size):
        box_with_pigs = _compute_enclosing_box(np.vstack([box, _select_centered_in(box[None], pig_boxes)]))
        required_box = _expand_to_grid(box_with_pigs[None], _CONTEXT_PX, image_size)[0]
        if (new_roi := _fit_roi(required_box, box[None], image_size)) is None:
            return None
        for index, existing in enumerate(rois):
            merged = _fit_roi(
                _compute_enclosing_box(np.stack([new_roi.required_box, existing.required_box])),
                np.vstack([box, existing.update_boxes]),
                image_size,
            )
            if merged and merged.cost <= new_roi.cost + existing.cost:
                rois[index] = merged
                break
        else:
            rois.append(new_roi)
        if sum(roi.cost for roi in rois) > max_cost:
            return None
    return rois


def _fit_roi(required_box: Array, update_boxes: Boxes, image_size: Array) -> Roi | None:
    """Return the smallest ROI that contains `required_box`, or None if none is large enough."""
    side_indexes = np.searchsorted(_ROI_SIDES_PX, required_box[2:] - required_box[:2])
    if side_indexes.max() == len(_ROI_SIDES_PX):
        return None
    sides = np.minimum(np.take(_ROI_SIDES_PX, side_indexes), image_size)
    origin = np.clip(
        (required_box[:2] + required_box[2:] - sides) // (2 * STRIDE_PX) * STRIDE_PX, 0, image_size - sides
    )
    return Roi(np.concatenate([origin, origin + sides]), required_box, update_boxes)


def _expand_to_grid(boxes: Boxes, margin_px: int, image_size: Array) -> Boxes:
    cell_boxes = np.hstack(
        [np.floor((boxes[:, :2] - margin_px) / STRIDE_PX), np.ceil((boxes[:, 2:] + margin_px) / STRIDE_PX)]
    )
    return (STRIDE_PX * cell_boxes).clip(0, np.tile(image_size, 2)).astype(int)


def _compute_enclosing_box(boxes: Boxes) -> Array:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _select_centered_in(regions: Boxes, boxes: Boxes) -> Boxes:
    centers = ellipses.compute_centers(boxes)[:, None]
    return boxes[np.any(np.all((centers >= regions[:, :2]) & (centers <= regions[:, 2:]), axis=2), axis=1)]


def _has_truncated_pig(roi: Roi, boxes: Boxes, image_size: tuple[int, ...]) -> bool:
    """Check whether a pig in the updated area reaches a border of the ROI that is not a border of the image."""
    input_box, updated_boxes = roi.input_box, _select_centered_in(roi.update_boxes, boxes)
    at_top_left = (updated_boxes[:, :2] < input_box[:2] + _TRUNCATION_MARGIN_PX) & (input_box[:2] > 0)
    at_bottom_right = (updated_boxes[:, 2:] > input_box[2:] - _TRUNCATION_MARGIN_PX) & (input_box[2:] < image_size)
    return bool((at_top_left | at_bottom_right).any())


def _to_slices(box: Array, stride_px: int) -> tuple[slice, slice]:
    left, top, right, bottom = box // stride_px
    return slice(top, bottom), slice(left, right)
