"""A ByteTrack-style tracker that ends a tracklet on any ambiguity rather than risk an ID switch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import supervision as sv
from scipy.optimize import linear_sum_assignment

from pigbridge.array_utils import Array
from pigbridge.tracking import kalman_filter
from pigbridge.vision import ellipses

_AMBIGUOUS_SIMILARITY = 0.6
"""A tracklet becomes ambiguous when its ellipse is more similar than this to another's."""
_SEPARATED_SIMILARITY = 0.4
"""It stays ambiguous until the similarity falls to this."""
_MIN_STATIONARY_S = 4.0
"""A pig that has kept the same box for this long is stationary."""
_STATIONARY_TIMEOUT_S = 12.0
"""A stationary pig is expected in its box for this long after it was last detected there, whatever occludes it."""
_STATIONARY_BOX_TOLERANCE = 0.04
"""A detection matches a stationary box if each side is within this many body lengths."""
_STATIONARY_CORRELATION_TOLERANCE = 0.2
"""Its xy correlation must also be within this."""
_STATIONARY_EXIT_LENGTHS = 1.0
"""A pig this many body lengths from its stationary box has left it."""
_STATIONARY_MATCH_COST = -4.0
"""The cost of matching a stationary pig to a detection in its box."""
_STATIONARY_EXIT_COST = 2.0
"""Added to the cost of any other detection, for a stationary pig that was last detected in its box."""
_MIN_STATIONARY_SIMILARITY = 0.15
"""A detection with this ellipse similarity to a stationary box overlaps it."""
_STATE_DTYPE = np.dtype(
    [
        ("id", "i8"),
        ("last_seen_s", "f8"),
        ("box", "f8", 4),
        ("xy_correlation", "f8"),
        ("is_ambiguous", "?"),
        ("state", "f8", (2, 2)),
        ("covariance", "f8", (2, 2)),
        ("stationary_box", "f8", 4),
        ("stationary_xy_correlation", "f8"),
        ("stationary_interval_s", "f8", 2),
    ]
)
"""An active tracklet. The field names are stored in each chunk's state.

- `last_seen_s`, `box`, `xy_correlation`: the time, box and xy correlation of its last detection.
- `is_ambiguous`: whether it is ambiguous, because it overlaps another tracklet.
- `state`, `covariance`: its Kalman filter.
- `stationary_box`, `stationary_xy_correlation`: the box and xy correlation at which it is, or may become, stationary.
- `stationary_interval_s`: the first and last time at which it was detected in that box.
"""


@dataclass(frozen=True)
class TrackerConfig:
    """The thresholds of `Tracker`."""

    high_confidence: float = 0.4
    """Detections at or above this are matched first and may start a tracklet. Raising it loses pigs in huddles."""
    low_confidence: float = 0.12
    """Detections down to this may only continue a tracklet. Lowering it lets tracklets linger on shadows."""
    lost_timeout_s: float = 3.0
    """How long an undetected tracklet stays active. Raising it gives fewer tracklets with more ID switches."""
    max_match_cost: float = 7.0
    """The gate of a match. Raising it follows faster pigs, and makes more wrong matches."""
    max_weak_match_cost: float = 2.5
    """The gate for low-confidence detections, and for tracklets that were not detected in the previous frame."""
    min_match_margin: float = 1.0
    """A match must cost this much less than the best alternative, or the tracklet ends. Raising it ends more."""


class Tracker:
    """Assigns tracklet IDs to the detections of consecutive frames. IDs count up from 1 and are never reused.

    Args:
        config: The thresholds, or None for the defaults.

    Attributes:
        next_id: The ID of the next new tracklet.
    """

    def __init__(self, config: TrackerConfig | None = None) -> None:
        self.config = config or TrackerConfig()
        self._tracklets = np.zeros(0, _STATE_DTYPE)
        self._time_s, self.next_id = 0.0, 1

    def update(self, detections: sv.Detections, time_s: float) -> Array:
        """Process one frame.

        Args:
            detections: Boxes in pixels. Without confidences, all count as 1.
            time_s: The frame's time in seconds, from any fixed origin.

        Returns:
            The tracklet ID of each detection, in order, or 0 for a low-confidence detection that continues none.
        """
        config, detection_count = self.config, len(detections)
        confidence = np.ones(detection_count) if detections.confidence is None else detections.confidence
        boxes, correlations = detections.xyxy.astype(float), ellipses.get_xy_correlations(detections)
        was_detected = self._tracklets["last_seen_s"] == self._time_s
        is_active = time_s - self._tracklets["last_seen_s"] <= config.lost_timeout_s * np.where(was_detected, 2, 1)
        is_stationary = _is_stationary(self._tracklets, time_s)
        is_active |= is_stationary
        tracklets, was_detected, is_stationary = (
            self._tracklets.compress(is_active),
            was_detected[is_active],
            is_stationary[is_active],
        )
        tracklets["state"], tracklets["covariance"] = kalman_filter.predict_states(
            tracklets["state"], tracklets["covariance"], max(time_s - self._time_s, 0)
        )
        self._time_s = time_s

        is_high = confidence >= config.high_confidence
        is_low = ~is_high & (confidence >= config.low_confidence)
        lost_penalty = config.max_match_cost - config.max_weak_match_cost
        costs = _compute_costs(tracklets, boxes, correlations) + np.where(was_detected, 0, lost_penalty)[:, None]
        in_stationary_box = _match_stationary_boxes(tracklets, boxes, correlations)
        was_in_box = is_stationary & (tracklets["stationary_interval_s"][:, 1] == tracklets["last_seen_s"])
        exit_costs = np.clip(
            costs + _STATIONARY_EXIT_COST * was_in_box[:, None], None, np.maximum(costs, 0.99 * config.max_match_cost)
        )
        costs = np.where(in_stationary_box & is_stationary[:, None], _STATIONARY_MATCH_COST, exit_costs)
        high_costs = np.where(is_high, costs, np.inf)
        rows, columns = _solve_matching(high_costs, config.max_match_cost)
        if is_low.any():
            low_costs = np.where(is_low, costs - np.where(was_detected, 0, lost_penalty - 1)[:, None], np.inf)
            low_costs[rows] = np.inf
            low_rows, low_columns = _solve_matching(low_costs, config.max_weak_match_cost)
            rows, columns = np.concatenate([rows, low_rows]), np.concatenate([columns, low_columns])
        needs_new_id = _compute_match_margins(high_costs, costs, rows, columns) < config.min_match_margin

        # Two overlapping bodies may have switched IDs undetected, so their tracklets end when they separate.
        matched_boxes, matched_correlations = boxes[columns], correlations[columns]
        similarities = ellipses.compute_similarity(
            matched_boxes[:, None], matched_correlations[:, None], matched_boxes, matched_correlations
        )
        max_similarities = (similarities - np.eye(len(rows))).max(axis=1, initial=0)
        is_ambiguous = max_similarities > np.where(
            tracklets["is_ambiguous"][rows], _SEPARATED_SIMILARITY, _AMBIGUOUS_SIMILARITY
        )
        is_at_rest = in_stationary_box[rows, columns] & is_stationary[rows]
        has_separated = tracklets["is_ambiguous"][rows] & ~is_ambiguous
        if has_separated.any():  # unless one of them has stayed in its stationary box
            stationary = tracklets[is_stationary]
            stationary_similarities = ellipses.compute_similarity(
                matched_boxes[:, None],
                matched_correlations[:, None],
                stationary["stationary_box"],
                stationary["stationary_xy_correlation"],
            )
            needs_new_id |= has_separated & (
                stationary_similarities.max(axis=1, initial=0) < _MIN_STATIONARY_SIMILARITY
            )
        tracklets["is_ambiguous"][rows] = is_ambiguous

        ids = np.zeros(detection_count, int)
        if needs_new_id.any():
            tracklets["id"][rows[needs_new_id]] = self._allocate_ids(needs_new_id.sum())
        ids[columns] = tracklets["id"][rows]
        tracklets["state"][rows], tracklets["covariance"][rows] = kalman_filter.update_states(
            tracklets["state"][rows], tracklets["covariance"][rows], ellipses.compute_centers(matched_boxes)
        )
        tracklets["box"][rows], tracklets["xy_correlation"][rows] = matched_boxes, matched_correlations
        tracklets["last_seen_s"][rows] = time_s
        tracklets["state"][rows[is_at_rest], 0] = ellipses.compute_centers(matched_boxes[is_at_rest])
        tracklets["state"][rows[is_at_rest], 1] = 0
        _update_stationary_boxes(
            tracklets, rows, in_stationary_box[rows, columns], is_stationary[rows] & ~needs_new_id, time_s
        )

        is_unmatched = is_high & (ids == 0)
        if is_unmatched.any():
            created = np.zeros(is_unmatched.sum(), _STATE_DTYPE)
            created["id"] = ids[is_unmatched] = self._allocate_ids(len(created))
            created["box"], created["xy_correlation"], created["last_seen_s"] = (
                boxes[is_unmatched],
                correlations[is_unmatched],
                time_s,
            )
            created["stationary_box"], created["stationary_xy_correlation"], created["stationary_interval_s"] = (
                created["box"],
                created["xy_correlation"],
                time_s,
            )
            created["state"][:, 0] = ellipses.compute_centers(boxes[is_unmatched])
            created["covariance"] = kalman_filter.INITIAL_COVARIANCE
            tracklets = np.concatenate([tracklets, created])
        self._tracklets = tracklets
        return ids

    def remove_tracklets(self, tracklet_ids: Array) -> None:
        """End tracklets, so that no later detection continues them.

        Args:
            tracklet_ids: The IDs to remove. Unknown IDs are ignored.
        """
        self._tracklets = self._tracklets[~np.isin(self._tracklets["id"], tracklet_ids)]

    def get_state(self) -> dict[str, Any]:
        """Export the tracker's state.

        Returns:
            JSON-serialisable data from which `restore_state` resumes exactly.
        """
        columns = {name: self._tracklets[name].tolist() for name in _STATE_DTYPE.names or ()}
        return {"time_s": self._time_s, "next_id": self.next_id, "tracklets": columns}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Replace the tracker's state.

        Args:
            state: A result of `get_state`. Tracklet fields that it lacks are set to zero.
        """
        self._time_s, self.next_id = state["time_s"], state["next_id"]
        self._tracklets = np.zeros(len(state["tracklets"]["id"]), _STATE_DTYPE)
        for name, values in state["tracklets"].items() if len(self._tracklets) else ():
            self._tracklets[name] = values

    def _allocate_ids(self, count: int) -> Array:
        self.next_id += int(count)
        return np.arange(self.next_id - count, self.next_id)


def _is_stationary(tracklets: Array, time_s: float) -> Array:
    start_s, end_s = tracklets["stationary_interval_s"].T
    return (end_s - start_s >= _MIN_STATIONARY_S) & (time_s - end_s <= _STATIONARY_TIMEOUT_S)


def _match_stationary_boxes(tracklets: Array, boxes: Array, correlations: Array) -> Array:
    """Flag each detection that lies in each tracklet's stationary box, shape (tracklets, detections)."""
    tolerance_px = (
        _STATIONARY_BOX_TOLERANCE
        * ellipses.compute_major_axes(tracklets["stationary_box"], tracklets["stationary_xy_correlation"])[:, None]
    )
    is_same_box = np.abs(tracklets["stationary_box"][:, None] - boxes).max(axis=2, initial=0) <= tolerance_px
    return is_same_box & (
        np.abs(tracklets["stationary_xy_correlation"][:, None] - correlations) <= _STATIONARY_CORRELATION_TOLERANCE
    )


def _update_stationary_boxes(
    tracklets: Array, rows: Array, is_in_box: Array, is_stationary: Array, time_s: float
) -> None:
    """Extend the stationary box of each matched row, or restart it unless the pig is stationary and still near it."""
    tracklets["stationary_interval_s"][rows[is_in_box], 1] = time_s
    matched = tracklets[rows]
    distances_px = np.linalg.norm(
        ellipses.compute_centers(matched["box"]) - ellipses.compute_centers(matched["stationary_box"]), axis=1
    )
    has_moved = ~is_in_box & ~(
        is_stationary
        & (
            distances_px
            < _STATIONARY_EXIT_LENGTHS
            * ellipses.compute_major_axes(matched["stationary_box"], matched["stationary_xy_correlation"])
        )
    )
    rows, matched = rows[has_moved], matched[has_moved]
    (
        tracklets["stationary_box"][rows],
        tracklets["stationary_xy_correlation"][rows],
        tracklets["stationary_interval_s"][rows],
    ) = (
        matched["box"],
        matched["xy_correlation"],
        time_s,
    )


def _compute_costs(tracklets: Array, boxes: Array, correlations: Array) -> Array:
    """Compute matching costs: a heavy-tailed Mahalanobis distance from the prediction, plus shape dissimilarity.

    A pig moves more readily along its body than across it, so the covariance is shaped like its ellipse.

    Args:
        tracklets: N rows of `_STATE_DTYPE`, after prediction.
        boxes: The M detections.
        correlations: Their xy correlations.

    Returns:
        Shape (N, M).
    """
    last_boxes, last_correlations = tracklets["box"][:, None], tracklets["xy_correlation"][:, None]
    offsets_px = ellipses.compute_centers(boxes) - tracklets["state"][:, None, 0]
    xx, xy, yy = ellipses.compute_covariance(last_boxes, last_correlations)
    variance = tracklets["covariance"][:, None, 0, 0].clip(max=0.05)
    ellipse_scale, isotropic_variance = (
        0.04 + 12 * variance,
        (0.0008 + 0.25 * variance) * ellipses.compute_major_axes(last_boxes, last_correlations) ** 2,
    )
    xx, xy, yy = xx * ellipse_scale + isotropic_variance, xy * ellipse_scale, yy * ellipse_scale + isotropic_variance
    dx, dy = offsets_px[..., 0], offsets_px[..., 1]
    squared_distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2)
    return 2.5 * np.log1p(squared_distance / 3) - 6 * np.log(
        ellipses.compute_shape_similarity(last_boxes, last_correlations, boxes, correlations)
    )


def _solve_matching(costs: Array, max_cost: float) -> tuple[Array, Array]:
    """Return the rows and columns of the minimum-cost matching, without pairs that cost `max_cost` or more."""
    rows, columns = linear_sum_assignment(np.minimum(costs, max_cost))
    is_accepted = costs[rows, columns] < max_cost
    return rows[is_accepted], columns[is_accepted]


def _compute_match_margins(high_costs: Array, costs: Array, rows: Array, columns: Array) -> Array:
    """Return each match's cost gap to its best alternative: a swap, or an unmatched tracklet or confident detection."""
    match_costs = costs[rows, columns]
    cross_costs = costs[rows[:, None], columns]
    swap_margins = cross_costs + cross_costs.T - match_costs - match_costs[:, None]
    np.fill_diagonal(swap_margins, np.inf)
    other_tracklet_costs, other_detection_costs = costs[:, columns], high_costs[rows]
    other_tracklet_costs[rows], other_detection_costs[:, columns] = np.inf, np.inf
    tracklet_margins = other_tracklet_costs.min(axis=0, initial=np.inf) - match_costs
    detection_margins = other_detection_costs.min(axis=1, initial=np.inf) - match_costs
    return np.minimum.reduce([swap_margins.min(axis=1, initial=np.inf), tracklet_margins, detection_margins])
