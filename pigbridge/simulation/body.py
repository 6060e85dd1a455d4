"""A 3D pig model made of tubes. Its weight is its volume times the density of a pig.

In the body frame, x points to the snout, y to the side and z up, and lengths are fractions of the body length.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from pigbridge.array_utils import Array

DENSITY_KG_M3 = 1040.0
Posture = Literal["standing", "belly", "side", "sitting"]

# Positions along the spine from the rump (0) to the snout (1), with the relative half width and half depth at each.
_KNOT_POSITIONS = [0, 0.012, 0.045, 0.1, 0.17, 0.29, 0.43, 0.56, 0.66, 0.74, 0.8, 0.86, 0.91, 0.95, 0.992, 1]
_KNOT_WIDTHS = [0, 0.38, 0.72, 0.94, 1, 0.92, 0.98, 0.94, 0.98, 0.84, 0.71, 0.63, 0.44, 0.29, 0.24, 0]
_KNOT_DEPTHS = [0, 0.36, 0.68, 0.88, 0.97, 0.97, 1, 0.98, 0.95, 0.84, 0.74, 0.62, 0.42, 0.25, 0.19, 0]
_SECTION_POSITIONS = np.interp(np.linspace(0, 15, 31), np.arange(16), _KNOT_POSITIONS)
"""The positions of the trunk's cross-sections."""
_SECTION_RADII = PchipInterpolator(_KNOT_POSITIONS, np.column_stack([_KNOT_WIDTHS, _KNOT_DEPTHS]))(_SECTION_POSITIONS)
_SECTION_VOLUMES = _SECTION_RADII.prod(axis=1) * np.gradient(_SECTION_POSITIONS)
"""Weights for the trunk's centre of mass. That is a pose's position, so its path is the ground-truth distance."""
_HIP_SECTION = 7
_SHOULDER_SECTION = 16
_EAR_SECTION = 21
_FORWARD = np.array([1.0, 0, 0])
_LATERAL = np.array([0, 1.0, 0])
_UP = np.array([0, 0, 1.0])


class SurfacePatch(NamedTuple):
    """A textured grid of surface points."""

    points_m: Array
    """Shape (rows, columns, 3)."""
    texture_rows: Array
    """The texture coordinate of each row, from 0 at the rump to 1 at the snout."""


@dataclass(frozen=True)
class BodyShape:
    """A body's length from rump to snout, and its proportions."""

    length_m: float = 1.2
    half_width: float = 0.125
    half_depth: float = 0.15
    """`half_width` and `half_depth` are the trunk's largest radii, as fractions of the length."""
    ham: float = 0.0
    belly: float = 0.0
    shoulder: float = 0.0
    """`ham`, `belly` and `shoulder` are relative increases of the trunk's radii at those parts."""
    leg: float = 0.17
    ear: float = 0.12
    """`leg` and `ear` are lengths, as fractions of the body length."""
    ear_droop: float = 0.0
    """Negative for erect ears, and positive for lop ears."""

    @classmethod
    def sample_random(cls, rng: np.random.Generator, spread: float = 1.0) -> "BodyShape":
        """Draw random proportions.

        Args:
            rng: The source of randomness.
            spread: A factor on the variation. At 1, as within one pen, width and depth each vary by about 3%.

        Returns:
            A shape of the default length.
        """
        z_scores = np.clip(rng.normal(size=7), -2, 2) * spread
        return cls(
            half_width=0.125 * np.exp(0.03 * z_scores[0]),
            half_depth=0.15 * np.exp(0.02 * z_scores[0] + 0.02 * z_scores[1]),
            ham=0.02 * z_scores[2],
            belly=0.025 * z_scores[3],
            shoulder=0.02 * z_scores[4],
            leg=0.17 * np.exp(0.04 * z_scores[5]),
            ear=0.12 * np.exp(0.06 * z_scores[6]),
            ear_droop=rng.uniform(-0.7, 0.5),
        )

    @cached_property
    def radii(self) -> Array:
        """The half width and half depth of each cross-section, as fractions of the length."""
        bulges = [(self.ham, 0.14), (self.belly, 0.42), (self.shoulder, 0.66)]
        factors = 1 + sum(
            amplitude * np.exp(-(((_SECTION_POSITIONS - centre) / 0.12) ** 2)) for amplitude, centre in bulges
        )
        return _SECTION_RADII * (self.half_width, self.half_depth) * np.asarray(factors)[:, None]

    @property
    def weight_kg(self) -> float:
        """The volume of the trunk, the head and four cylindrical legs, times the density."""
        trunk_volume = np.trapezoid(np.pi * self.radii.prod(axis=1), _SECTION_POSITIONS)
        leg_volume = 4 * np.pi * (0.25 * self.half_width) ** 2 * self.leg
        return float((trunk_volume + leg_volume) * self.length_m**3 * DENSITY_KG_M3)

    def scale_to_weight(self, weight_kg: float) -> "BodyShape":
        """Return a shape with the same proportions and the length that gives `weight_kg`."""
        return replace(self, length_m=self.length_m * (weight_kg / self.weight_kg) ** (1 / 3))


class Pose(NamedTuple):
    """The floor position of the trunk's centre of mass, and the articulation of the body. Angles are in radians."""

    x_m: float = 0.0
    y_m: float = 0.0
    heading: float = 0.0
    posture: Posture = "standing"
    bend: float = 0.0
    """The curvature of the spine, as its change of direction from rump to snout."""
    head_turn: float = 0.0
    head_down: float = 0.3
    stride: float = 0.0
    """The phase of the gait. For a lying pig, it selects the position of the legs and the side on which it lies."""


def build_tube(path: Array, radii: Array, lateral: Array = _LATERAL, vertex_count: int = 9) -> Array:
    """Sweep an ellipse along a path.

    Args:
        path: The centre of each ring, shape (N, 3).
        radii: Each ring's two radii, shape (N, 2), or shape (N, 1) for circles.
        lateral: The direction of the first radius, shape (3,) or (N, 3).
        vertex_count: The number of vertices per ring. The first and last coincide, at a seam underneath.

    Returns:
        The vertices, shape (N, vertex_count, 3).
    """
    tangent = np.gradient(path, axis=0)
    tangent /= np.linalg.norm(tangent, axis=1, keepdims=True) + 1e-12
    normal = lateral - tangent * (tangent * lateral).sum(axis=1, keepdims=True)
    normal /= np.linalg.norm(normal, axis=1, keepdims=True) + 1e-12
    binormal = np.cross(tangent, normal)
    angle = np.linspace(-np.pi, np.pi, vertex_count)[None, :, None]
    return (
        path[:, None]
        + (normal * radii[:, :1])[:, None] * np.sin(angle)
        + (binormal * radii[:, -1:])[:, None] * np.cos(angle)
    )


def build_body_surface(shape: BodyShape, pose: Pose) -> list[SurfacePatch]:
    """Build the surface of a posed body that rests on the floor.

    Args:
        shape: The body's length and proportions.
        pose: Its position and articulation.

    Returns:
        The trunk, followed by the legs, ears and tail, in world coordinates in metres.
    """
    spine, lateral = _build_spine(pose)
    patches = [SurfacePatch(build_tube(spine, shape.radii, lateral, vertex_count=21), _SECTION_POSITIONS)]
    for side in (-1, 1):
        patches += [
            _build_leg(shape, pose, spine[section], lateral[section] * side, section, side)
            for section in (_HIP_SECTION, _SHOULDER_SECTION)
        ]
        patches.append(_build_ear(shape, spine, lateral[_EAR_SECTION] * side))
    tail_fraction = np.linspace(0, 1, 6)[:, None]
    tail_path = (
        spine[0]
        + _UP * 0.05
        - _FORWARD * 0.06 * (tail_fraction - 0.3)
        + _LATERAL * 0.03 * np.sin(pose.stride) * tail_fraction**2
    )
    patches.append(
        SurfacePatch(build_tube(tail_path, 0.011 - 0.006 * tail_fraction, _UP, vertex_count=5), np.full(6, 0.02))
    )

    body_to_world = _build_rotation(pose.heading, 0, 1) @ _build_posture_transform(pose) * shape.length_m
    grids_m = [patch.points_m @ body_to_world.T for patch in patches]
    is_standing = pose.posture == "standing"
    height_m = -min(grid_m[..., 2].min() for grid_m in (grids_m if is_standing else grids_m[:1]))
    return [
        SurfacePatch(
            np.maximum(grid_m + np.array([pose.x_m, pose.y_m, height_m]), (-np.inf, -np.inf, 0)), patch.texture_rows
        )
        for grid_m, patch in zip(grids_m, patches, strict=True)
    ]


def _build_spine(pose: Pose) -> tuple[Array, Array]:
    """Return the centre of each cross-section relative to the centre of mass, and its lateral direction."""
    head_weight = np.clip((_SECTION_POSITIONS - 0.68) / 0.16, 0, 1)
    bend_angle = pose.bend * (_SECTION_POSITIONS - 0.4)
    is_on_side = pose.posture == "side"
    yaw = (0.0 if is_on_side else 1.0) * (bend_angle + pose.head_turn * head_weight)
    pitch = -pose.head_down * head_weight - (np.abs(pose.bend) * (_SECTION_POSITIONS - 0.4) if is_on_side else 0)
    direction = np.column_stack([np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), np.sin(pitch)])
    spine = np.cumsum(direction * np.diff(_SECTION_POSITIONS, prepend=0)[:, None], axis=0)
    return (
        spine - np.average(spine, axis=0, weights=_SECTION_VOLUMES),
        np.column_stack([-np.sin(yaw), np.cos(yaw), 0 * yaw]),
    )


def _build_leg(shape: BodyShape, pose: Pose, root: Array, outward: Array, section: int, side: int) -> SurfacePatch:
    is_hind = section == _HIP_SECTION
    swing = np.sin(pose.stride + (np.pi if is_hind == (side > 0) else 0) * (1 if pose.posture != "side" else 0.6))
    # The rings' levels run from 0 at the spine, through 1 at the belly, to 2 at the hoof.
    levels = np.array([-0.45, -0.25, 0.1, 0.5, 0.85, 1.2, 1.55, 1.9, 2.0])[:, None]
    base_radii = np.array([0, 0.4, 0.56, 0.52, 0.36, 0.22, 0.17, 0.17, 0.02])[:, None] * shape.half_width
    depths = np.where(levels < 1, levels * shape.half_depth, shape.half_depth + (levels - 1) * shape.leg)
    path = root + outward * shape.half_width * 0.5 - _UP * depths
    below_joint = np.maximum(depths - 0.5 * shape.half_depth, 0)
    if pose.posture == "belly" or (pose.posture == "sitting" and is_hind):
        path = path + below_joint * (_UP * 0.72 + _FORWARD * 0.75 + outward * (0.3 + 0.15 * swing))
    elif pose.posture == "side":
        path = path + below_joint * _FORWARD * (0.45 * swing - (0.3 if is_hind else 0))
    else:
        path = path + below_joint * _FORWARD * 0.3 * swing
    if is_hind:
        path = path - _FORWARD * 0.03 * np.exp(-((levels - 1.2) ** 2) / 0.1)
    radii = base_radii * (0.95, 1.55 if is_hind else 1.2)
    return SurfacePatch(build_tube(path, radii, outward), np.full(len(path), _SECTION_POSITIONS[section]))


def _build_ear(shape: BodyShape, spine: Array, outward: Array) -> SurfacePatch:
    forward = spine[_EAR_SECTION + 1] - spine[_EAR_SECTION - 1]
    forward /= np.linalg.norm(forward)
    root = (
        spine[_EAR_SECTION] + outward * shape.radii[_EAR_SECTION, 0] * 0.55 + _UP * shape.radii[_EAR_SECTION, 1] * 0.65
    )
    direction = outward * 0.75 + forward * (0.55 + 0.5 * shape.ear_droop) - _UP * (shape.ear_droop - 0.2)
    path = root + np.linspace(0, shape.ear, 6)[:, None] * direction / np.linalg.norm(direction)
    widths = np.array([0.5, 0.9, 1, 0.8, 0.45, 0.02])[:, None] * shape.ear
    return SurfacePatch(build_tube(path, widths * (0.33, 0.08), forward - outward * 0.5), np.full(6, 0.995))


def _build_posture_transform(pose: Pose) -> Array:
    """Return the matrix from the standing body to the posture. A lying body flattens, and keeps its volume."""
    if pose.posture == "side":
        return np.diag([1, 1.1, 1 / 1.1]) @ _build_rotation(np.copysign(1.45, np.cos(pose.stride)), 1, 2)
    if pose.posture == "belly":
        return np.diag([1, 1.14, 1 / 1.14]) @ _build_rotation(0.25 * np.sin(pose.stride), 1, 2)
    return _build_rotation(0.45 if pose.posture == "sitting" else 0.0, 0, 2)


def _build_rotation(angle: float, from_axis: int, to_axis: int) -> Array:
    matrix = np.eye(3)
    matrix[[from_axis, to_axis], [from_axis, to_axis]] = np.cos(angle)
    matrix[to_axis, from_axis], matrix[from_axis, to_axis] = np.sin(angle), -np.sin(angle)
    return matrix
