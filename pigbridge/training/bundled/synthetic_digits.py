"""Synthetic spray-painted numbers, and their projection onto the curved back of a pig."""

import functools

import cv2
import numpy as np
from scipy.interpolate import make_interp_spline

from pigbridge.array_utils import Array, Points
from pigbridge.simulation.textures import generate_noise
from pigbridge.vision.number_ocr import BACK_CROP_BODY_LENGTH_PX, BACK_CROP_SIZE, ROTATION_COUNT

_GLYPHS = {
    0: ["50 11 15 28 59 88 95 81 50", "50 21 04 07 39 79 97 94 71 40"],
    1: ["50 59", "50 59", "60 49", "23 50, 50 59", "04 60, 60 69", "03 80, 80 79", "22 50, 50 59, 19 99"],
    2: ["12 30 70 82 55 09, 09 99", "02 40 82 74 27 09, 09 48 99", "00 90, 90 09, 09 99", "12 50 83 47 19 08 37 99"],
    3: ["11 50 82 44, 44 86 78 49 08", "00 80, 80 34, 34 86 78 49 08", "10 70 82 35, 35 85 97 69 19"],
    4: [
        "10 05, 05 95, 70 79",
        "70 06, 06 96, 70 79",
        "10 13 35 84, 80 89",
        "40 05, 05 95, 63 69",
        "00 04, 04 94, 90 99",
    ],
    5: ["90 20, 20 14, 14 53 95 88 49 08", "90 30 12 44 86 78 39 08", "90 10, 10 14, 14 74 96 89 09"],
    6: ["70 31 05 18 59 88 85 54 16", "80 40 13 07 39 79 96 75 36 28", "60 23 07 39 88 86 55 16"],
    7: ["00 90, 90 39", "00 90, 90 49, 25 95", "02 00, 00 90, 90 64 49", "00 80, 80 89, 45 95", "01 50 90, 90 59"],
    8: ["50 11 23 76 88 59 18 26 73 81 50", "50 11 23 54 83 81 50, 54 15 18 59 98 95 54", "81 40 12 55 87 59 17 54 91"],
    9: ["82 50 11 13 45 83, 81 89", "82 50 11 13 45 82, 82 86 59 18", "91 50 02 24 64 91, 91 49"],
}
"""Handwriting variants of each digit. A two-character token is a control point's x and y. Commas separate strokes."""
_POINTS_PER_STROKE = 24
_MAX_VISIBLE_ANGLE_RAD = 1.5
"""Paint that is further around the body from the spine is hidden."""
_ROTATION_MATRICES = [
    np.array(matrix) for matrix in ([[1, 0], [0, 1]], [[0, -1], [1, 0]], [[-1, 0], [0, -1]], [[0, 1], [-1, 0]])
]
_NOISE_VARIANTS = 64
"""The number of cached noise textures for each scale, and of crop offsets along each axis of one."""


def generate_number_strokes(rng: np.random.Generator, number: int) -> list[Points]:
    """Return the strokes of a randomly handwritten number: upright, about 1 unit high and centred on the origin."""
    digits, strokes = [int(digit) for digit in str(number)], []
    base_width, gap = rng.uniform(0.42, 0.85 if len(digits) == 1 else 0.65), rng.uniform(0.1, 0.32)
    widths = [base_width * (rng.uniform(0.3, 0.8) if digit == 1 else rng.uniform(0.9, 1.1)) for digit in digits]
    left = -(sum(widths) + gap * (len(digits) - 1)) / 2
    for digit, width in zip(digits, widths, strict=True):
        grid_jitter = rng.normal(0, rng.uniform(0.015, 0.06), (10, 10, 2))
        height, y_offset, shear = rng.normal((1, 0, 0), (0.07, 0.06, 0.07))
        for stroke_text in _GLYPHS[digit][rng.integers(len(_GLYPHS[digit]))].split(","):
            x, y = np.array([[int(character) for character in token] for token in stroke_text.split()]).T
            control_points = np.column_stack([x, y]) / 9 + grid_jitter[x, y] + rng.normal(0, 0.012, (len(x), 2))
            points = _build_spline_matrix(len(x)) @ control_points
            y = (points[:, 1] - 0.5) * height + y_offset
            strokes.append(np.column_stack([left + width * points[:, 0] + shear * y, y]))
        left += width + gap
    return strokes


def generate_scribble_strokes(rng: np.random.Generator) -> list[Points]:
    """Return the strokes of a random mark that is not a number: crosses, zigzags, dots or stripes."""
    strokes = []
    for _ in range(rng.integers(1, 4)):
        point_count = int(rng.integers(2, 6))
        points = np.cumsum(rng.normal(0, rng.choice([0.04, 0.4, 0.4]), (point_count, 2)), axis=0)
        strokes.append(_build_spline_matrix(point_count) @ (points - points.mean(axis=0) + rng.normal(0, 0.25, 2)))
    return strokes


def render_strokes(rng: np.random.Generator, strokes: list[Points], rotation: int, alpha: Array) -> tuple[Array, float]:
    """Project strokes onto a back, modelled as a cylinder, at a random size and position.

    Args:
        rng: The source of all random draws.
        strokes: Upright strokes of about unit height.
        rotation: The number of quarter turns, in the order of the OCR network's orientations.
        alpha: The body mask of a back crop, from 0 to 255.

    Returns:
        The paint coverage from 0 to 1, with the shape of `alpha`, and the fraction of the strokes that is visible.
    """
    body_widths = np.maximum((alpha > 127).sum(axis=0), 1)
    centerline = np.arange(len(alpha)) @ (alpha > 127) / body_widths
    radius_px = float(np.median(body_widths)) / 2
    height_px = (
        BACK_CROP_BODY_LENGTH_PX * rng.uniform(0.13, 0.32) if rotation % 2 else radius_px * rng.uniform(1.0, 2.1)
    )
    angle, shear, log_aspect = rng.normal(0, (0.17, 0.13, 0.13))
    if rotation % 2 == 0:
        log_aspect += rng.uniform(0, 0.4)
    cos, sin = np.cos(angle), np.sin(angle)
    quarter_turns = _ROTATION_MATRICES[rotation % ROTATION_COUNT]
    matrix = height_px * quarter_turns @ [[cos, -sin], [sin, cos]] @ [[np.exp(log_aspect), shear], [0, 1]]
    points = np.stack(strokes) @ matrix.T
    points[..., 1] *= min(rng.uniform(1.7, 2.5) * radius_px / (np.ptp(points[..., 1]) + 1), 1)
    x = points[..., 0] + BACK_CROP_SIZE[0] / 2 + rng.normal(0, 13)
    angle_from_spine = points[..., 1] / radius_px + rng.normal(0, rng.choice([0.2, 0.55]))
    columns = np.arange(len(centerline))
    half_width_px = np.interp(x, columns, cv2.blur(body_widths[None].astype(np.float32), (15, 1))[0]) / 2
    spine_y = np.interp(x, columns, cv2.blur(centerline[None], (15, 1))[0])
    y = spine_y + half_width_px * np.sin(angle_from_spine.clip(-1.6, 1.6)) * 1.05
    canvas = np.zeros((2 * BACK_CROP_SIZE[1], 2 * BACK_CROP_SIZE[0]), np.uint8)  # supersampled by 2
    thickness = max(round(2 * min(rng.uniform(1.4, 5), 0.2 * height_px)), 2)
    cv2.polylines(canvas, list(np.rint(2 * np.stack([x, y], axis=-1)).astype(np.int32)), False, 255, thickness)
    is_visible = (np.abs(angle_from_spine) < _MAX_VISIBLE_ANGLE_RAD) & (x > 0) & (x < BACK_CROP_SIZE[0])
    return cv2.pyrDown(canvas).astype(np.float32) / 255, float(is_visible.mean())


def sample_noise(rng: np.random.Generator, scale_px: int) -> Array:
    """Return smooth noise with the size of a back crop, cropped at random from a cached texture."""
    top, left = rng.integers(_NOISE_VARIANTS, size=2)
    texture = _build_noise_texture(scale_px, int(rng.integers(_NOISE_VARIANTS)))
    return texture[top : top + BACK_CROP_SIZE[1], left : left + BACK_CROP_SIZE[0]]


@functools.cache
def _build_noise_texture(scale_px: int, seed: int) -> Array:
    shape = (BACK_CROP_SIZE[1] + _NOISE_VARIANTS, BACK_CROP_SIZE[0] + _NOISE_VARIANTS)
    return generate_noise(np.random.default_rng(seed), shape, scale_px)


@functools.cache
def _build_spline_matrix(point_count: int) -> Array:
    """Return the matrix that maps `point_count` control points to samples of the spline through them."""
    return make_interp_spline(np.arange(point_count), np.eye(point_count), min(point_count - 1, 2))(
        np.linspace(0, point_count - 1, _POINTS_PER_STROKE)
    )
