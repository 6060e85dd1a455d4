"""Measurement of huddling: pigs that are cold or feverish lie pressed together."""

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.posture import LYING, UNKNOWN
from pigbridge.store.observations import Observations
from pigbridge.vision import ellipses

_MAX_SAMPLE_INTERVAL_S = 60.0
_MIN_SAMPLE_COUNT = 6
_SPINE_OFFSETS = np.array([-0.25, 0, 0.25])
"""Points along the body axis, in body lengths from the centre."""
_CONTACT_DISTANCE_LENGTHS = 0.33
"""Two pigs touch if their spine points are closer than this many body lengths, about the width of a lying pig."""
_MIN_NEIGHBOR_COUNT = 2


def compute_huddling(observations: Observations, postures: Array, is_assigned: Array) -> tuple[Array, Array, Array]:
    """Measure huddling at evenly spaced sample frames.

    A pig huddles if it lies in contact with at least two other lying pigs.

    Args:
        observations: The observations of one segment.
        postures: Posture code of each detection.
        is_assigned: Whether each detection is assigned to a pig.

    Returns:
        The indices of the sample frames, the huddling pig-seconds that each represents, and the pig-seconds with a
        known posture that each represents.
    """
    video_s = observations.cumulative_video_s[-1]
    sample_count = max(int(video_s / _MAX_SAMPLE_INTERVAL_S), _MIN_SAMPLE_COUNT) if video_s else 0
    sample_times_s = (np.arange(sample_count) + 0.5) * video_s / max(sample_count, 1)
    sample_frames = np.searchsorted(observations.cumulative_video_s, sample_times_s) - 1
    samples_before_frame = np.searchsorted(sample_frames, np.arange(len(observations.frames) + 1)).astype(np.int32)
    first_sample = samples_before_frame[observations.detections["frame"]]
    end_sample = samples_before_frame[observations.detections["frame"] + observations.detections["frame_count"]]

    # A run-length encoded detection is repeated once for each sample frame that it covers.
    detection_indices = np.flatnonzero((end_sample > first_sample) & is_assigned & (postures != UNKNOWN))
    repeats = (end_sample - first_sample)[detection_indices]
    sample_indices = np.repeat(end_sample[detection_indices] - repeats.cumsum(), repeats) + np.arange(repeats.sum())
    order = np.argsort(sample_indices, kind="stable")
    detection_indices = np.repeat(detection_indices, repeats)[order]
    sample_indices = sample_indices[order]

    is_lying = postures[detection_indices] == LYING
    is_huddling = (
        _count_neighbors(observations, detection_indices[is_lying], sample_indices[is_lying]) >= _MIN_NEIGHBOR_COUNT
    )
    interval_s = video_s / max(sample_count, 1)
    return (
        sample_frames,
        interval_s * np.bincount(sample_indices[is_lying], is_huddling, sample_count),
        interval_s * np.bincount(sample_indices, minlength=sample_count),
    )


def _count_neighbors(observations: Observations, detection_indices: Array, sample_indices: Array) -> Array:
    """Count the detections of the same sample that touch each detection. `sample_indices` must be ascending."""
    detections = observations.detections[detection_indices]
    lengths_px = observations.body_lengths_px[detection_indices]
    xx, xy, yy = ellipses.compute_covariance(detections["box"], detections["xy_correlation"].astype(float))
    body_axes = np.exp(0.5j * np.arctan2(2 * xy, xx - yy)) * lengths_px  # points and vectors are complex numbers
    spines = (detections["centre"] @ (1, 1j))[:, None] + body_axes[:, None] * _SPINE_OFFSETS
    neighbor_counts = np.zeros(len(detection_indices), int)
    for lag in range(1, np.bincount(sample_indices, minlength=1).max()):
        distances_px = np.abs(spines[lag:, :, None] - spines[:-lag, None]).min(axis=(1, 2))
        is_touching = (sample_indices[lag:] == sample_indices[:-lag]) & (
            distances_px < _CONTACT_DISTANCE_LENGTHS * np.maximum(lengths_px[lag:], lengths_px[:-lag])
        )
        neighbor_counts[lag:] += is_touching
        neighbor_counts[:-lag] += is_touching
    return neighbor_counts
