"""Distance walked, robust to detection jitter and nearly independent of the frame rate."""

from itertools import compress, pairwise

import numpy as np
from scipy.ndimage import maximum_filter1d

from pigbridge.array_utils import Array, Boxes, Points
from pigbridge.vision import ellipses

STEP_DTYPE = np.dtype([("from_s", "f8"), ("to_s", "f8"), ("start", "f8", 2), ("end", "f8", 2), ("active_s", "f8")])
"""A straight step: its start and end time, its start and end position in pixels, and the time spent walking."""
_SMOOTHING_SIGMA_S = 0.12
_TURN_WINDOW_S = 3.0
"""Vertices within this time of either end of a stride are part of the walk."""
_MAX_SPAN_POINTS = 64
"""Simplification keeps at least one point in this many."""
_SIMPLIFICATION_TOLERANCE_LENGTHS = 0.025
_MIN_STRIDE_LENGTHS = 0.2
_MIN_BOX_SHIFT_LENGTHS = 0.09
_MIN_PIVOT_LENGTHS = 0.15
_MIN_WALKING_SPEED = 0.04
"""In body lengths per second. A slower step is mostly rest."""
_MAX_TRACKLET_JUMP_LENGTHS = 1.5
"""A larger displacement from one tracklet to the next is more likely an ID switch than running."""
_FULL_AREA_RADIUS_S = 5.0
"""The largest mask within this time is taken as the unoccluded area."""
_MIN_UNOCCLUDED_AREA_RATIO = 0.85
"""A mask with a smaller fraction of the unoccluded area is partly occluded."""
_CENTRE_SHIFT_PER_OCCLUSION = 0.6
"""Maximum shift of the mask centre, in body lengths, per unit of occluded area fraction."""
_MAX_TURN_MARGIN_LENGTHS = 0.12
"""The margin of a pig that is just over one third occluded. Lowering it discards real turns."""


def compute_steps(
    times_s: Array,
    centres: Points,
    boxes: Boxes,
    areas_px: Array,
    length_px: float,
    max_gap_s: float = 2.0,
    tracklet_ids: Array | None = None,
) -> Array:
    """Reduce one pig's trajectory to straight steps.

    The trajectory is smoothed and simplified. A stride counts once the pig is a fifth of its length from the end of
    the previous stride and both ends of its body have moved, so a turned head or a neighbour's shadow adds nothing. A
    pig that pivots without moving away is on its feet, so that movement counts too. A partly occluded pig must move
    further, so a pig that others step over adds nothing.

    Args:
        times_s: Timestamp of each position, ascending, shape (N,). Two equal consecutive positions are rest, however
            far apart in time.
        centres: Body centres in pixels, shape (N, 2).
        boxes: Boxes in pixels, shape (N, 4).
        areas_px: Mask areas, shape (N,).
        length_px: The pig's body length.
        max_gap_s: Movement across a longer gap is excluded, so the total is a lower bound.
        tracklet_ids: Tracklet of each position. Large jumps between tracklets are excluded.

    Returns:
        Rows of `STEP_DTYPE` in time order.
    """
    displacements = np.hypot(*np.diff(centres, axis=0).T) / length_px
    is_break = (np.diff(times_s) > max_gap_s) & (displacements > 0)
    if tracklet_ids is not None:
        is_break |= (np.diff(tracklet_ids) != 0) & (displacements > _MAX_TRACKLET_JUMP_LENGTHS)
    path_starts = np.append(0, np.flatnonzero(is_break) + 1)
    # One second is inserted at each break, so that smoothing does not cross it.
    positions = _smooth_points(times_s + np.append(0, is_break.cumsum()), centres) / length_px
    margins = _compute_occlusion_margins(times_s, areas_px)
    extents = np.maximum.reduceat(positions, path_starts) - np.minimum.reduceat(positions, path_starts)
    vertices = _simplify_paths(times_s, positions, path_starts)
    vertex_table = np.column_stack(
        [times_s[vertices], margins[vertices], positions[vertices], boxes[vertices] / length_px]
    )
    vertex_offsets = np.searchsorted(vertices, np.append(path_starts, len(times_s))).tolist()
    step_records: list[int] = []
    for start, end in compress(pairwise(vertex_offsets), extents.sum(axis=1) >= _MIN_STRIDE_LENGTHS):
        step_records += _find_steps(vertices[start:end], vertex_table[start:end])
    start_indices, end_indices, is_remainder = np.array(step_records, np.int64).reshape(-1, 3).T
    steps = np.zeros(len(start_indices), STEP_DTYPE)
    steps["from_s"], steps["to_s"] = times_s[start_indices], times_s[end_indices]
    steps["start"], steps["end"] = positions[start_indices] * length_px, positions[end_indices] * length_px
    elapsed_s = times_s[end_indices] - times_s[start_indices]
    step_lengths = np.linalg.norm(positions[end_indices] - positions[start_indices], axis=1)
    steps["active_s"] = np.where(
        step_lengths >= _MIN_WALKING_SPEED * elapsed_s,
        elapsed_s,
        np.minimum(step_lengths / (5 * _MIN_WALKING_SPEED), elapsed_s),
    )
    steps["to_s"] = np.where(
        is_remainder, np.minimum(steps["from_s"] + steps["active_s"], steps["to_s"]), steps["to_s"]
    )
    return steps


def compute_steps_from_detections(
    detections: Array, times_s: Array, max_gap_s: float = 2.0, length_px: float | None = None
) -> Array:
    """Apply `compute_steps` to run-length encoded detections.

    Args:
        detections: One pig's rows of `DETECTION_DTYPE`, in time order.
        times_s: Timestamp of every frame, indexed by the detections' `frame`.
        max_gap_s: Movement across a longer gap is excluded.
        length_px: The pig's body length. Defaults to the median over `detections`.

    Returns:
        Rows of `STEP_DTYPE` in time order.
    """
    indices = np.repeat(np.arange(len(detections)), np.minimum(detections["frame_count"], 2))
    is_run_end = np.diff(indices, prepend=-1) == 0
    frames = detections["frame"][indices] + is_run_end * (detections["frame_count"][indices] - 1)
    length_px = length_px or float(
        np.median(ellipses.compute_major_axes(detections["box"], detections["xy_correlation"]))
    )
    centres, boxes, areas_px, tracklet_ids = (
        detections[name][indices] for name in ("centre", "box", "area_px", "tracklet_id")
    )
    return compute_steps(times_s[frames], centres.astype(float), boxes, areas_px, length_px, max_gap_s, tracklet_ids)


def _compute_occlusion_margins(times_s: Array, areas_px: Array) -> Array:
    """Return how far occlusion may have shifted each mask centre, in body lengths, from the loss of mask area."""
    median_interval_s = float(np.median(np.diff(times_s))) if len(times_s) > 1 else _FULL_AREA_RADIUS_S
    full_areas_px = maximum_filter1d(areas_px, 2 * int(np.ceil(_FULL_AREA_RADIUS_S / max(median_interval_s, 0.01))) + 1)
    return _CENTRE_SHIFT_PER_OCCLUSION * np.maximum(
        _MIN_UNOCCLUDED_AREA_RATIO - areas_px / np.maximum(full_areas_px, 1), 0
    )


def _smooth_points(times_s: Array, points: Points) -> Points:
    """Apply a Gaussian kernel in time to irregularly sampled points."""
    weighted_sums = points.copy()
    weight_sums = np.ones(len(points))
    for lag in range(1, len(points)):
        weights = np.exp(-0.5 * (np.minimum(times_s[lag:] - times_s[:-lag], 1) / _SMOOTHING_SIGMA_S) ** 2)
        if weights.max() < 0.05:
            break
        weighted_sums[lag:] += weights[:, None] * points[:-lag]
        weighted_sums[:-lag] += weights[:, None] * points[lag:]
        weight_sums[lag:] += weights
        weight_sums[:-lag] += weights
    return weighted_sums / weight_sums[:, None]


def _simplify_paths(times_s: Array, points: Points, path_starts: Array) -> Array:
    """Apply Douglas-Peucker simplification in space and time, which preserves stops and pivots.

    All spans of all paths are split in the same iteration, so a day takes about ten iterations.

    Returns:
        The indices of the vertices to keep, which include the first and the last point of each path.
    """
    pending = np.arange(len(points))
    is_vertex = (pending - np.repeat(path_starts, np.diff(path_starts, append=len(points)))) % _MAX_SPAN_POINTS == 0
    is_vertex[path_starts - 1] = True
    complex_points, is_start = points.view(complex).ravel(), is_vertex.copy()
    while True:
        span_starts = np.flatnonzero(is_start)
        errors = np.abs(complex_points - np.interp(times_s, times_s[span_starts], complex_points[span_starts]))
        max_errors = np.repeat(np.maximum.reduceat(errors, span_starts), np.diff(span_starts, append=len(errors)))
        needs_split = max_errors > _SIMPLIFICATION_TOLERANCE_LENGTHS
        is_new_vertex = needs_split & (errors == max_errors) & ~is_start
        if not is_new_vertex.any():
            return np.flatnonzero(is_vertex)
        is_vertex[pending[is_new_vertex]] = True
        kept = np.flatnonzero(needs_split | np.roll(needs_split, 1))
        pending, times_s, complex_points = pending[kept], times_s[kept], complex_points[kept]
        is_start = is_vertex[pending]


def _find_steps(vertices: Array, vertex_table: Array) -> list[int]:
    """Find the pairs of vertices between which the pig walked.

    Args:
        vertices: The indices of one path's vertices.
        vertex_table: For each, the time, and in body lengths the occlusion margin, the position and the box.

    Returns:
        The start index, the end index and a remainder flag of each step, flattened. A remainder is the movement left
        after the last stride. It is timed directly after that stride, however late the path ends.
    """
    point_indices = vertices.tolist()
    vertex_times_s, vertex_margins, xs, ys, lefts, tops, rights, bottoms = vertex_table.T.tolist()
    steps: list[int] = []
    origin, last_index = 0, len(point_indices) - 1
    for index in range(1, len(point_indices)):
        min_stride = _MIN_STRIDE_LENGTHS + vertex_margins[origin] + vertex_margins[index]
        is_path_end = origin > 0 and index == last_index
        is_stride = (xs[index] - xs[origin]) ** 2 + (ys[index] - ys[origin]) ** 2 >= min_stride**2
        left, right = lefts[index] - lefts[origin], rights[index] - rights[origin]
        top, bottom = tops[index] - tops[origin], bottoms[index] - bottoms[origin]
        if is_stride:
            is_stride = (
                _compute_common_shift(left, right) ** 2 + _compute_common_shift(top, bottom) ** 2
                >= _MIN_BOX_SHIFT_LENGTHS**2
            )
        if not is_stride and min_stride == _MIN_STRIDE_LENGTHS:
            # A pivot shrinks the box from both sides on one axis, and expands it to both sides on the other.
            is_stride = max(min(left, -right, -top, bottom), min(-left, right, top, -bottom)) >= _MIN_PIVOT_LENGTHS
        if not (is_stride or is_path_end):
            continue
        # Vertices just after the previous stride or just before this one are part of the walk. Those in between are
        # small movements at rest, and are skipped, as are vertices at which much of the pig is occluded.
        rest_start_s = vertex_times_s[origin] + _TURN_WINDOW_S
        rest_end_s = np.inf if is_path_end else vertex_times_s[index] - _TURN_WINDOW_S
        step_start = origin
        for turn in range(origin + 1, index + 1):
            if turn == index or not (
                rest_start_s < vertex_times_s[turn] < rest_end_s or vertex_margins[turn] > _MAX_TURN_MARGIN_LENGTHS
            ):
                steps += point_indices[step_start], point_indices[turn], not is_stride
                step_start = turn
        origin = index
    return steps


def _compute_common_shift(first_shift: float, second_shift: float) -> float:
    """Return how far two opposite sides of a box have both moved in the same direction."""
    if first_shift * second_shift <= 0:
        return 0.0
    return first_shift if abs(first_shift) < abs(second_shift) else second_shift
