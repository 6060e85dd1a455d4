"""Finds tracklets that are part of the empty pen, such as a pale wall that the detector weakly takes for a pig.

Such a region looks the same as in the first snapshot of the camera pose. A pig that has died where it lay does not.
"""

import functools
import logging
from dataclasses import dataclass

import cv2
import numpy as np

from pigbridge.array_utils import Array, Boxes
from pigbridge.identity.tracklets import FIRST, LAST, compute_median_confidence
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID
from pigbridge.store.observations import Observations, is_external_id
from pigbridge.video.frame import Size, decode_jpeg

logger = logging.getLogger(__name__)

_GRID_SIZE = 8
"""A box is compared on a grid with this many cells per side."""
_CENTER_PATCH_FRACTION = 0.15
"""Half the side of the central patch of a box, as a fraction of its shorter side."""
_THUMBNAIL_CENTER_BOX = np.array([0.42, 0.35, 0.58, 0.65])
"""The corresponding patch of a thumbnail, in normalised coordinates."""


@dataclass(frozen=True)
class StaticFalsePositiveConfig:
    """The thresholds of `find_static_false_positives`."""

    max_confidence_ratio: float = 0.7
    """Relative to the pen's median confidence. A more confident tracklet is always a pig."""
    max_displacement_lengths: float = 0.8
    """From start to end, in the tracklet's own body lengths. A mask on a wall drifts, but does not travel."""
    min_snapshot_gap_s: float = 6 * 3600.0
    """The minimum time between the compared snapshots. No living pig keeps one pose for this long."""
    max_change_std: float = 0.16
    """The maximum standard deviation, over the cells of the box, of the change in log brightness."""
    max_thumbnail_contrast: float = 0.2
    """The maximum difference in log brightness between the tracklet's thumbnail and the snapshot, at the centre."""


_DEFAULT_CONFIG = StaticFalsePositiveConfig()


def find_static_false_positives(
    observations: Observations,
    tracklets: Array,
    reference_jpeg: bytes,
    reference_time_s: float,
    config: StaticFalsePositiveConfig = _DEFAULT_CONFIG,
) -> Array:
    """Flag stationary, low-confidence tracklets whose image region is unchanged over hours.

    Args:
        observations: Holds the detections, snapshots and thumbnails.
        tracklets: Rows of `TRACKLET_DTYPE`, all from one camera pose.
        reference_jpeg: The first snapshot of that camera pose.
        reference_time_s: Its Unix time on the camera's clock.
        config: The thresholds.

    Returns:
        A boolean for each tracklet. It is False where the tracklet has no thumbnail, or no two snapshots are far
        enough apart.
    """
    is_false_positive = np.zeros(len(tracklets), bool)
    start_s = tracklets["time_s"][:, FIRST].min(initial=np.inf)
    end_s = tracklets["time_s"][:, LAST].max(initial=-np.inf)
    snapshots = [image for image in observations.images if image.tracklet_id == SNAPSHOT_TRACK_ID]
    snapshots = [snapshot for snapshot in snapshots if start_s <= observations.times_s[snapshot.frame] <= end_s]
    if not snapshots:
        return is_false_positive
    thumbnails = {image.tracklet_id: image.jpeg for image in observations.images}
    snapshot_frames = [snapshot.frame for snapshot in snapshots]
    snapshot_times_s = observations.wall_times_s[snapshot_frames]
    displacements_px = np.linalg.norm(np.diff(tracklets["centre"], axis=1)[:, 0], axis=1)
    is_stationary = displacements_px < config.max_displacement_lengths * tracklets["length_px"]
    is_weak = tracklets["confidence"] < config.max_confidence_ratio * compute_median_confidence(tracklets)
    is_candidate = is_stationary & is_weak & ~is_external_id(tracklets["tracklet_id"])
    for row in np.flatnonzero(is_candidate & np.isin(tracklets["tracklet_id"], list(thumbnails))).tolist():
        nearest = int(np.abs(observations.times_s[snapshot_frames] - tracklets["time_s"][row].mean()).argmin())
        other_jpeg, other_time_s = reference_jpeg, reference_time_s
        if abs(snapshot_times_s[nearest] - reference_time_s) < config.min_snapshot_gap_s:
            other_jpeg, other_time_s = snapshots[-1].jpeg, snapshot_times_s[-1]
        if abs(snapshot_times_s[nearest] - other_time_s) >= config.min_snapshot_gap_s:
            index, offsets = (
                np.searchsorted(observations.tracklet_ids, tracklets["tracklet_id"][row]),
                observations.tracklet_offsets,
            )
            detections, size = observations.detections[offsets[index] : offsets[index + 1]], observations.size
            box, center = (np.median(detections[name], axis=0) for name in ("box", "centre"))
            current, other = _decode_grayscale(snapshots[nearest].jpeg), _decode_grayscale(other_jpeg)
            is_unchanged = (
                _sample_grid(current, box, size) - _sample_grid(other, box, size)
            ).std() < config.max_change_std
            radius_px = _CENTER_PATCH_FRACTION * (box[2:] - box[:2]).min()
            center_box = np.concatenate([center - radius_px, center + radius_px])
            thumbnail = _decode_grayscale(thumbnails[tracklets["tracklet_id"][row]])
            contrast = (
                _sample_grid(thumbnail, _THUMBNAIL_CENTER_BOX, (1, 1)).mean()
                - _sample_grid(current, center_box, size).mean()
            )
            is_false_positive[row] = is_unchanged and abs(contrast) < config.max_thumbnail_contrast
    logger.debug("%d of %d tracklets are static false positives", is_false_positive.sum(), len(tracklets))
    return is_false_positive


def _sample_grid(image: Array, box: Boxes, size: Size) -> Array:
    """Average the log brightness of `image` over a grid in `box`, whose coordinates refer to a frame of `size`."""
    left, top, right, bottom = (box / np.tile(size, 2) * np.tile(image.shape[::-1], 2)).clip(0).astype(int)
    left, top = min(left, image.shape[1] - 1), min(top, image.shape[0] - 1)
    patch = image[top : max(bottom, top + 1), left : max(right, left + 1)]
    return cv2.resize(np.log(patch.astype(np.float32) + 10), (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)


@functools.lru_cache(maxsize=8)
def _decode_grayscale(jpeg: bytes) -> Array:
    return cv2.cvtColor(decode_jpeg(jpeg), cv2.COLOR_BGR2GRAY)
