"""Classifies standing or lying from a single image. `measure.posture` does so more accurately from video.

From above, a pig that lies on its belly resembles one that stands. So two contextual cues are added: pigs lie in
contact with each other, and they rest at the same time.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logit

from pigbridge.array_utils import Array
from pigbridge.vision.embedding import embed_crops, extract_aligned_crops
from pigbridge.vision.masks import Masks
from pigbridge.vision.model import EncodedFrame
from pigbridge.vision.tensor_layout import PoseAttribute

POSTURE_KEY = "posture"
"""The key in `Detections.data`."""
_POSE_WEIGHTS = {PoseAttribute.BACK_VIEW: 0.4, PoseAttribute.STANDING: 0.1}
_CONTACT_WEIGHT = 4.0
"""The log odds of standing fall by this times the fraction of the contour that is in contact with another pig."""
_BASELINE_CONTACT_FRACTION = 0.3
_RELATIVE_CONTACT_DISTANCE = 0.1
"""Contours are in contact within this multiple of the square root of the mask's area."""
_PEER_WEIGHT = 3.0


def classify_postures(encoded: EncodedFrame, masks: Masks) -> Array:
    """Classify each pig's posture from a single frame.

    Args:
        encoded: The frame's network output.
        masks: The pigs in that frame.

    Returns:
        "standing" or "lying" for each mask, or "" for an empty one.
    """
    contours = {row: points for row in range(len(masks)) if (points := masks.extract_contour(row)) is not None}
    postures = np.full(len(masks), "", "U8")
    if not contours:
        return postures
    rows = np.array(list(contours))
    crops = extract_aligned_crops(encoded, masks[rows])[0]
    pose_log_odds = logit(embed_crops(crops, encoded.engine.cpu_allocation)[1].clip(0.01, 0.99))
    contact_fractions = _compute_contact_fractions(
        np.array([*contours.values()]), _RELATIVE_CONTACT_DISTANCE * np.sqrt(masks[rows].compute_areas_and_centers()[0])
    )
    log_odds = pose_log_odds[:, list(_POSE_WEIGHTS)] @ list(_POSE_WEIGHTS.values())
    log_odds = log_odds - _CONTACT_WEIGHT * (contact_fractions - _BASELINE_CONTACT_FRACTION)
    votes = np.tanh(log_odds / 2)
    postures[rows] = np.where(
        log_odds + _PEER_WEIGHT * (votes.sum() - votes) / (len(votes) + 1) > 0, "standing", "lying"
    )
    return postures


def _compute_contact_fractions(contours: Array, max_distances_px: Array) -> Array:
    """Return the fraction of each contour's points that are within its `max_distances_px` of another contour."""
    contour_count, point_count = contours.shape[:2]
    points, contour_indexes = contours.reshape(-1, 2), np.repeat(np.arange(contour_count), point_count)
    first, second = KDTree(points).query_pairs(max_distances_px.max(), output_type="ndarray").T
    in_contact, is_cross_pair = np.zeros(len(points), bool), contour_indexes[first] != contour_indexes[second]
    distances_px = np.linalg.norm(points[first] - points[second], axis=1)
    for endpoints in (first, second):
        in_contact[endpoints[is_cross_pair & (distances_px < max_distances_px[contour_indexes[endpoints]])]] = True
    return in_contact.reshape(contour_count, point_count).mean(axis=1)
