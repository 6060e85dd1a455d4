"""Placement of pigs in scenes with a tilted camera, where nearer pigs are larger and occlude those behind them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.training.scenes.cutouts import Cutout

_SPINE_OFFSETS = np.array([-0.3, 0, 0.3])[:, None]
"""Points along the spine at which separation is checked, in body lengths from the centre."""
_MIN_SEPARATION = 0.21
"""Distance between two spines, in body lengths."""
_OVERLAP_PROBABILITY = 0.1
"""Probability of accepting a placement that violates `_MIN_SEPARATION`, since pigs sometimes lie on each other."""
_ATTEMPTS_PER_PIG = 3


class Placement(NamedTuple):
    """One pig's position in the scene.

    Attributes:
        center_px: The body centre, in image coordinates.
        length_px: The body length without foreshortening.
        heading: The direction of the body on the floor, in radians.
    """

    center_px: Array
    length_px: float
    heading: float


class ObliqueLayout:
    """A random camera tilt and perspective for one scene, from which pig placements are sampled.

    Args:
        rng: The source of all random draws.
        size_px: The side of the scene.
        length_px: The body length at the centre of the scene.

    Attributes:
        tilt: The angle between the line of sight and the vertical, in radians.
        standing_probability: The probability that a pig in this scene is standing.
    """

    def __init__(self, rng: np.random.Generator, size_px: int, length_px: float) -> None:
        self._rng, self._size_px, self._length_px = rng, size_px, length_px
        self.tilt = float(np.radians(rng.uniform(30, 76)))
        self.standing_probability = float(rng.choice([0.05, 0.5, 0.95]))
        self._scale_gradient = rng.uniform(0.2, 1.5) * np.array([rng.normal(0, 0.15), 1])

    def sample_placements(self, count: int) -> list[Placement]:
        """Return up to `count` placements, sorted from farthest to nearest."""
        rng, placements, crowding = self._rng, list[Placement](), self._rng.uniform(0.5, 1)
        for _ in range(_ATTEMPTS_PER_PIG * count):
            if placements and rng.random() < crowding:
                candidate = self._sample_neighbor(placements[rng.integers(len(placements))])
            else:
                candidate = self._create_placement(rng.uniform(0, self._size_px, 2), rng.uniform(0, 2 * np.pi))
            in_bounds = (np.abs(candidate.center_px / self._size_px - 0.5) < 0.55).all()
            if in_bounds and (self._is_separated(candidate, placements) or rng.random() < _OVERLAP_PROBABILITY):
                placements.append(candidate)
            if len(placements) == count:
                break
        return sorted(placements, key=lambda placement: placement.center_px[1])

    def project_heading(self, heading: float) -> Array:
        """Return the image-plane vector of a unit step on the floor in the direction `heading`."""
        return np.array([np.cos(heading), np.sin(heading) * np.cos(self.tilt)])

    def _create_placement(self, center_px: Array, heading: float) -> Placement:
        scale = max(1 + self._scale_gradient @ (center_px / self._size_px - 0.5), 0.25)
        return Placement(center_px, max(self._length_px * scale * np.exp(self._rng.normal(0, 0.07)), 20), heading)

    def _sample_neighbor(self, other: Placement) -> Placement:
        rng = self._rng
        bearing, heading = rng.uniform(0, 2 * np.pi, 2)
        offset = self.project_heading(bearing) * rng.uniform(0.45, 0.95)
        if rng.random() < 0.65:
            offset = self.project_heading(other.heading + np.pi / 2) * rng.uniform(0.24, 0.38) * rng.choice([-1, 1])
            offset += self.project_heading(other.heading) * rng.normal(0, 0.17)
            heading = other.heading + rng.normal(0, 0.2) + np.pi * (rng.random() < 0.3)
        return self._create_placement(other.center_px + offset * other.length_px, heading)

    def _is_separated(self, candidate: Placement, others: list[Placement]) -> bool:
        if not others:
            return True
        centers_px, _, headings = (np.array(column) for column in zip(*others, strict=True))
        offsets = (centers_px - candidate.center_px) / candidate.length_px / (1, np.cos(self.tilt))
        spines = offsets[:, None] + _SPINE_OFFSETS * np.column_stack([np.cos(headings), np.sin(headings)])[:, None]
        candidate_spine = _SPINE_OFFSETS * (np.cos(candidate.heading), np.sin(candidate.heading))
        return bool(np.linalg.norm(spines[:, :, None] - candidate_spine, axis=-1).min() > _MIN_SEPARATION)


class ViewpointIndex:
    """Nearest-neighbour lookup of rendered cut-outs by camera tilt, heading and posture."""

    def __init__(self, cutouts: Sequence[Cutout]) -> None:
        self._cutouts = cutouts
        self._descriptors = np.array(
            [_encode_view(np.arcsin(cutout.view_tilt_sine), cutout.heading, cutout.standing) for cutout in cutouts],
            np.float32,
        )

    def find_nearest(self, tilt: float, heading: float, *, standing: bool) -> Cutout:
        """Return the cut-out whose viewpoint and posture are closest to those given. Angles are in radians."""
        distances = np.square(self._descriptors - _encode_view(tilt, heading, standing)).sum(axis=1)
        return self._cutouts[int(distances.argmin())]


def _encode_view(tilt: float, heading: float, standing: float) -> Array:
    return np.array([2 * tilt, np.cos(heading), np.sin(heading), standing], np.float32)
