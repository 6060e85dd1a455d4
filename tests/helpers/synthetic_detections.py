"""Synthetic detections and contours, for passing hours or days through a `FrameProcessor` without video or a network.

The output is a pure function of Unix time. Overlapping intervals therefore show the same scene, consecutive intervals
are continuous, and any time can be evaluated directly.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Boxes, Points
from pigbridge.observe.frame_analyzer import AnalyzedFrame
from pigbridge.video.frame import Frame, Size
from pigbridge.vision import ellipses
from pigbridge.vision.tensor_layout import MaskAttribute
from tests.helpers.synthetic_scene import BODY_CONTOUR, POSE_DTYPE, UNMARKED, SyntheticPredictor, render_floor_image
from tests.helpers.synthetic_trajectories import PathFunction, RandomWaypointModel, TrajectorySamples, sample_path

FIRST_DAY_S = datetime(2027, 1, 2, tzinfo=UTC).timestamp()
DAY_S = 86400.0
Intervals = Sequence[tuple[float, float]]
"""Half-open (start, end) intervals in Unix seconds."""
FRAME_CHANGE = 50
"""The maximum pixel change reported for each frame, high enough that no interval is classified as frozen."""

_FRAMES_PER_BATCH = 300
_HALF_LENGTH_PX, _HALF_WIDTH_PX = BODY_CONTOUR.max(axis=0)
_MIN_OCCLUDING_SIMILARITY = 0.25
"""Occlusion grows from 0 at this `ellipses.compute_similarity` to 1 at a similarity of 1."""
_UNOCCLUDED_SCORE = 0.96
"""The visible fraction and mask quality of a pig that is not occluded."""
_OCCLUSION_PENALTY = 0.4
"""The fraction by which full occlusion lowers a pig's confidence, visible fraction and mask quality."""
_SIZE_NOISE_INTERVAL_S = 4.0


@dataclass(frozen=True)
class SyntheticPig:
    """The appearance, size and motion of one pig."""

    mark: int | None = None
    """An appearance class, from 0. Pigs with the same mark, or with none, have the same mean embedding."""
    size: float = 1.0
    """The volume at `size_reference_s`, relative to that of a pig 100 pixels long."""
    daily_growth: float = 1.0
    """The factor by which the volume grows each day."""
    size_reference_s: float = FIRST_DAY_S
    speed_px_s: float = 40.0
    """The speed while walking."""
    resting_fraction: float | tuple[float, ...] = 0.25
    """The fraction of each hour spent lying, or one for each of the 24 hours. On a farm it is about 0.8."""
    path: PathFunction | None = None
    """A scripted path, which replaces the random walk and so overrides `speed_px_s` and `resting_fraction`."""
    from_s: float = -math.inf
    to_s: float = math.inf
    """The pig is in the pen from `from_s` to `to_s`."""
    hidden_intervals: Intervals = ()
    """Intervals in which the pig is in the pen but is not detected."""
    confidence: float = 0.9
    seed: int | None = None
    """The seed of the random walk. The default is the pig's index in the pen."""
    painted_number: int = 0
    """The number painted across the back. 0 is none, and a negative number is mirrored."""
    paint_opacity: float = 0.5
    """The fraction by which the paint darkens the skin."""


class GroundTruth(NamedTuple):
    """The noise-free positions of the pigs in the pen, including hidden ones."""

    indexes: Array
    centres_px: Points
    boxes: Boxes


class _PigStates(NamedTuple):
    """Noise-free states, as arrays with leading shape (times, pigs)."""

    poses: Array
    boxes: Array
    xy_correlations: Array
    is_present: Array


@dataclass(frozen=True)
class SyntheticPen:
    """Pigs, a camera and a detector noise model."""

    pigs: Sequence[SyntheticPig]
    seed: int = 0
    size: Size = (1280, 720)
    miss_probability: float = 0.02
    """The probability that an unoccluded pig is not detected in a frame."""
    occluded_miss_probability: float = 0.5
    """The additional probability at full occlusion. It is proportional to the occlusion."""
    noise_px: float = 0.5
    """The standard deviation of each side of a box, of a mask's centre and of its length."""
    perspective_gradient: float = 0.0
    """The fraction by which a pig is longer at the bottom of the image than at the centre, as with a tilted camera."""
    size_noise: float = 0.0
    """The relative standard deviation of apparent volume. It is resampled every few seconds, as a pose changes."""
    shift_px: tuple[float, float] = (0, 0)
    """The displacement of the floor and the pigs by a camera move, from `shifted_from_s` on."""
    shifted_from_s: float = -math.inf
    dark_intervals: Intervals = ()

    def iter_frames(self, start_s: float, duration_s: float, rate_hz: float) -> Iterator[AnalyzedFrame]:
        """Yield frames as a `FrameAnalyzer` would for a file that starts at Unix time `start_s`."""
        frame_count = math.ceil(round(duration_s * rate_hz, 6))
        for batch_start in range(0, frame_count, _FRAMES_PER_BATCH):
            indexes = np.arange(batch_start, min(batch_start + _FRAMES_PER_BATCH, frame_count))
            yield from self._generate_frames(indexes + 1, indexes / rate_hz, np.round(start_s + indexes / rate_hz, 3))

    def get_ground_truth(self, unix_s: float) -> GroundTruth:
        """Return the true positions at one time."""
        poses, boxes, _, is_present = (values[0] for values in self._compute_states(np.array([unix_s], float)))
        return GroundTruth(np.flatnonzero(is_present), poses["centre"][is_present], boxes[is_present])

    def _generate_frames(self, frame_numbers: Array, times_s: Array, unix_s: Array) -> Iterator[AnalyzedFrame]:
        poses, boxes, xy_correlations, is_present = self._compute_states(unix_s)
        occlusion = _compute_occlusion(boxes, xy_correlations, is_present)
        visibility = 1 - _OCCLUSION_PENALTY * occlusion
        confidences = (visibility * [pig.confidence for pig in self.pigs]).astype(np.float32)
        poses["attributes"][..., [MaskAttribute.VISIBLE_FRACTION, MaskAttribute.MASK_QUALITY]] = (
            _UNOCCLUDED_SCORE * visibility[..., None]
        )

        uniform, box_noise, centre_noise, length_noise = self._sample_noise(unix_s)
        is_detected = is_present & (uniform >= self.miss_probability + self.occluded_miss_probability * occlusion)
        is_detected &= ((poses["centre"] >= 0) & (poses["centre"] <= self.size)).all(axis=-1)
        for pig_index, pig in enumerate(self.pigs):
            is_detected[:, pig_index] &= ~_is_within_intervals(pig.hidden_intervals, unix_s)
        boxes = np.clip(boxes + self.noise_px * box_noise, 0, self.size * 2).astype(np.float32)
        poses["centre"] += self.noise_px * centre_noise
        poses["scale"] += self.noise_px * length_noise / (2 * _HALF_LENGTH_PX)
        poses["seed"] = uniform * 2**52

        is_dark = _is_within_intervals(self.dark_intervals, unix_s)
        for row, (frame_number, time_s) in enumerate(zip(frame_numbers.tolist(), times_s.tolist(), strict=True)):
            if is_dark[row]:
                frame = Frame(self.size, lambda size: np.zeros((*size[::-1], 3), np.uint8), frame_number, time_s)
                yield AnalyzedFrame(frame, 0, None, sv.Detections.empty(), has_external_detections=False)
                continue
            shift_px = self.shift_px if unix_s[row] >= self.shifted_from_s else (0, 0)
            frame = Frame(self.size, functools.partial(render_floor_image, self.size, shift_px), frame_number, time_s)
            pig_indexes = is_detected[row].nonzero()[0]
            predictor = SyntheticPredictor(frame, boxes[row, pig_indexes], poses[row].take(pig_indexes))
            detections = sv.Detections(
                predictor.boxes,
                confidence=confidences[row, pig_indexes],
                data={ellipses.XY_CORRELATION_KEY: xy_correlations[row, pig_indexes]},
            )
            yield AnalyzedFrame(frame, FRAME_CHANGE, predictor, detections, has_external_detections=False)

    def _compute_states(self, unix_s: Array) -> _PigStates:
        poses = np.zeros((len(unix_s), len(self.pigs)), POSE_DTYPE)
        is_present = np.zeros(poses.shape, bool)
        for pig_index, pig in enumerate(self.pigs):
            pig_poses = poses[:, pig_index]
            pig_poses["mark"] = UNMARKED if pig.mark is None else pig.mark
            pig_poses["painted_number"], pig_poses["paint_opacity"] = pig.painted_number, pig.paint_opacity
            pig_poses["centre"], pig_poses["heading"], pig_poses["walking"] = self._sample_trajectory(pig_index, unix_s)
            pig_poses["scale"] = np.cbrt(pig.size * pig.daily_growth ** ((unix_s - pig.size_reference_s) / DAY_S))
            pig_poses["scale"] *= (1 + self.perspective_gradient) ** (2 * pig_poses["centre"][:, 1] / self.size[1] - 1)
            is_present[:, pig_index] = _is_within_intervals([(pig.from_s, pig.to_s)], unix_s)
        if self.size_noise:
            time_bins, bin_indexes = np.unique(unix_s // _SIZE_NOISE_INTERVAL_S, return_inverse=True)
            noise = [
                np.random.default_rng([self.seed, int(time_bin), 1]).standard_normal(len(self.pigs))
                for time_bin in time_bins
            ]
            poses["scale"] *= np.exp(self.size_noise * np.array(noise)[bin_indexes] / 3)
        poses["centre"][unix_s >= self.shifted_from_s] += self.shift_px
        boxes, xy_correlations = _compute_body_ellipses(poses)
        return _PigStates(poses, boxes, xy_correlations, is_present)

    def _sample_trajectory(self, pig_index: int, unix_s: Array) -> TrajectorySamples:
        pig = self.pigs[pig_index]
        if pig.path:
            return sample_path(pig.path, unix_s)
        seed = self.seed, pig_index if pig.seed is None else pig.seed
        return RandomWaypointModel(seed, self.size, pig.speed_px_s, pig.resting_fraction).sample_trajectory(unix_s)

    def _sample_noise(self, unix_s: Array) -> tuple[Array, Array, Array, Array]:
        """Draw, for each time and pig, a uniform value in [0, 1) and Gaussian noise for the box, centre and length."""
        uniform, normal = np.empty((len(unix_s), len(self.pigs))), np.empty((len(unix_s), len(self.pigs), 7))
        for row, time_ms in enumerate(np.rint(unix_s * 1000).astype(np.int64).tolist()):
            rng = np.random.default_rng([self.seed, time_ms])
            rng.random(out=uniform[row])
            rng.standard_normal(out=normal[row])
        return uniform, normal[..., :4], normal[..., 4:6], normal[..., 6]


def _compute_body_ellipses(poses: Array) -> tuple[Array, Array]:
    """Return the bounding box and x-y correlation of the ellipse with each body's length and width."""
    cos, sin = np.cos(poses["heading"]), np.sin(poses["heading"])
    half_x = np.hypot(_HALF_LENGTH_PX * cos, _HALF_WIDTH_PX * sin)
    half_y = np.hypot(_HALF_LENGTH_PX * sin, _HALF_WIDTH_PX * cos)
    xy_correlations = (_HALF_LENGTH_PX**2 - _HALF_WIDTH_PX**2) * cos * sin / (half_x * half_y)
    half_size_px = np.stack([half_x, half_y], axis=-1) * poses["scale"][..., None]
    return np.concatenate([poses["centre"] - half_size_px, poses["centre"] + half_size_px], axis=-1), xy_correlations


def _compute_occlusion(boxes: Array, xy_correlations: Array, is_present: Array) -> Array:
    """Return, for each time and pig, its greatest overlap with another pig, from 0 to 1."""
    left, top, right, bottom = np.moveaxis(boxes, -1, 0)
    starts_before_end = (left[:, :, None] < right[:, None]) & (top[:, :, None] < bottom[:, None]) & is_present[:, None]
    rows, pigs, neighbours = np.nonzero(
        starts_before_end & starts_before_end.transpose(0, 2, 1) & ~np.eye(is_present.shape[1], dtype=bool)
    )
    similarity = ellipses.compute_similarity(
        boxes[rows, pigs], xy_correlations[rows, pigs], boxes[rows, neighbours], xy_correlations[rows, neighbours]
    )
    occlusion = np.zeros(is_present.shape)
    np.maximum.at(occlusion, (rows, pigs), (similarity - _MIN_OCCLUDING_SIMILARITY) / (1 - _MIN_OCCLUDING_SIMILARITY))
    return occlusion


def _is_within_intervals(intervals: Intervals, unix_s: Array) -> Array:
    is_inside = np.zeros(len(unix_s), bool)
    for start_s, end_s in intervals:
        is_inside |= (unix_s >= start_s) & (unix_s < end_s)
    return is_inside
