"""Models a pig as the ellipse inscribed in its box. Unlike boxes, ellipses separate adjacent diagonal pigs.

The box and one more number define the ellipse: the correlation of x and y over the body. It is 0 for an axis-aligned
pig, and near +1 or -1 for a diagonal one. Boxes are (left, top, right, bottom), and leading dimensions broadcast.
"""

from typing import TYPE_CHECKING

import numpy as np

from pigbridge.array_utils import Array, Boxes, Points

if TYPE_CHECKING:
    import supervision as sv

XY_CORRELATION_KEY = "lean"
"""The key of the xy correlation in `Detections.data`."""


def get_xy_correlations(detections: "sv.Detections") -> Array:
    """Return the xy correlation of each detection.

    Args:
        detections: From any detector.

    Returns:
        Shape (N,). All zeros for a detector that does not predict it.
    """
    return np.asarray(detections.data.get(XY_CORRELATION_KEY, np.zeros(len(detections))), float)


def compute_centers(boxes: Boxes) -> Points:
    """Return the centre of each box.

    Args:
        boxes: Shape (..., 4).

    Returns:
        x and y, shape (..., 2).
    """
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_major_axes(boxes: Boxes, xy_correlations: Array) -> Array:
    """Return the major axis of each ellipse, which estimates body length.

    Args:
        boxes: Shape (..., 4).
        xy_correlations: Shape (...).

    Returns:
        Full axis lengths in the units of `boxes`, shape (...).
    """
    xx, xy, yy = compute_covariance(boxes, xy_correlations)
    return 4 * np.sqrt((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy))


def compute_displacement(before: Boxes, after: Boxes) -> Array:
    """Return the distance by which opposite box edges have moved together.

    A head turn or a partial occlusion moves only one edge, and so gives 0.

    Args:
        before: Earlier boxes, shape (..., 4).
        after: Later boxes of the same pigs.

    Returns:
        Distances in the units of the boxes, shape (...).
    """
    delta = after - before
    top_left_delta, bottom_right_delta = delta[..., :2], delta[..., 2:]
    common = np.minimum(np.abs(top_left_delta), np.abs(bottom_right_delta)) * (top_left_delta * bottom_right_delta > 0)
    return np.hypot(common[..., 0], common[..., 1])


def compute_similarity(boxes_a: Boxes, correlations_a: Array, boxes_b: Boxes, correlations_b: Array) -> Array:
    """Return the Bhattacharyya coefficient of ellipses, treated as Gaussians.

    Args:
        boxes_a: Shape (..., 4).
        correlations_a: xy correlations of `boxes_a`.
        boxes_b: Broadcast against `boxes_a`.
        correlations_b: xy correlations of `boxes_b`.

    Returns:
        Values from 0 (disjoint) to 1 (identical).
    """
    a, b = compute_covariance(boxes_a, correlations_a), compute_covariance(boxes_b, correlations_b)
    xx, xy, yy = ((term_a + term_b) / 2 for term_a, term_b in zip(a, b, strict=True))
    offset = compute_centers(boxes_a) - compute_centers(boxes_b)
    dx, dy = offset[..., 0], offset[..., 1]
    pooled_det = xx * yy - xy**2
    geometric_mean_det = np.sqrt((a[0] * a[2] - a[1] ** 2) * (b[0] * b[2] - b[1] ** 2))
    return np.exp(-(yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (8 * pooled_det)) * np.sqrt(
        geometric_mean_det / pooled_det
    )


def compute_shape_similarity(boxes_a: Boxes, correlations_a: Array, boxes_b: Boxes, correlations_b: Array) -> Array:
    """Return `compute_similarity` of size and orientation only, ignoring position.

    Args:
        boxes_a: Shape (..., 4).
        correlations_a: xy correlations of `boxes_a`.
        boxes_b: Broadcast against `boxes_a`.
        correlations_b: xy correlations of `boxes_b`.

    Returns:
        Values from 0 to 1 (identical).
    """
    centered_a, centered_b = (boxes - np.tile(compute_centers(boxes), 2) for boxes in (boxes_a, boxes_b))
    return compute_similarity(centered_a, correlations_a, centered_b, correlations_b)


def compute_covariance(boxes: Boxes, xy_correlations: Array) -> tuple[Array, Array, Array]:
    """Return the covariance of the Gaussian whose two-sigma ellipse is inscribed in each box.

    Args:
        boxes: Shape (..., 4).
        xy_correlations: Shape (...). They are clipped to ±0.95, so that the matrix is invertible.

    Returns:
        The xx, xy and yy terms, each of shape (...).
    """
    std = np.maximum(boxes[..., 2:] - boxes[..., :2], 1e-3) / 4
    return std[..., 0] ** 2, std[..., 0] * std[..., 1] * np.clip(xy_correlations, -0.95, 0.95), std[..., 1] ** 2
