"""Compares two snapshots to decide whether the camera is unchanged, has moved, or is a different camera.

Edge orientations are registered by phase correlation, with a search over zoom and rotation. The score of an alignment
is its correlation peak, in standard deviations of the correlation over all shifts. Pigs, dirt and noise match at no
shift, so they lower the score of the true alignment but do not displace it.
"""

import math
from dataclasses import dataclass
from enum import Enum
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.video.dark_detection import is_dark
from pigbridge.video.image_quality import (
    ANALYSIS_SIZE,
    CAPTION_FRACTION,
    compute_gradients,
    is_clear,
    may_have_cobweb,
    to_smoothed_gray,
)

_WEAK_GRADIENT = 0.6
"""Edges of fewer grey levels per cell are down-weighted. Raising it ignores the floor at dusk."""
_NORMALIZATION_WINDOW_CELLS = 15
_NORMALIZATION_WEIGHT = 0.3
"""Edges are down-weighted near stronger ones. Raising either lets pigs and cobwebs suppress the adjacent floor."""
_MASK_MAX_LEVEL = 4
"""A darker region is a privacy mask or lens border. Raising it classifies shadows as masks."""
_MASK_MIN_WIDTH_CELLS = 5
"""Raising it misses thin masks."""
_MASK_DILATION_CELLS = 15
"""Width of the strip that is ignored along a mask's edge. Raising it hides more of the pen."""
_MIN_COMMON_MASK_FRACTION = 0.25
"""Snapshots with this much mask in common are never UNRELATED. Raising it rejects a masked camera at night."""
_TAPER_FRACTION = 0.04
"""Width of the window's taper, which stops the image borders from matching. Raising it hides more of the walls."""
_EDGE_TOLERANCE_CELLS = 0.8
"""Misalignment at which an edge still matches. Raising it lowers every score; lowering it lets noise match."""

_MAX_JITTER_FRACTION = 0.006
"""Displacement, as a fraction of the width, that is not a move. Raising it misses moves that invalidate calibration."""
_MAX_UNRELATED_STATIC_SCORE = 3.5
_MAX_UNRELATED_BEST_SCORE = 6.5
"""UNRELATED needs lower scores, at zero shift and at any. Raising them reports more dirty lenses as other cameras."""
_MIN_SAME_SCORE = 5.5
"""Raising it turns SAME into UNKNOWN on a dirty lens."""
_MIN_SIDE_SCORE = 5.0
"""This score at both sides of the image shows that the camera has not moved. Raising it costs time in searches."""
_SIDE_OVERRIDE_RATIO = 2.0
"""A shift that scores this many times higher overrides the sides. Raising it lets dirt on the lens hide a move;
lowering it reports a swaying cobweb as one."""
_MIN_MOVED_SCORE = 7.5
"""Chance peaks reach about 6 in the search. Raising it misses moves in crowded pens and in infrared."""
_CONFIDENT_SCORE = 12.0
"""Below this, the wide search may find a better alignment. Raising it only costs time."""
_MIN_MOVED_MARGIN = 2.5
"""Margin by which a move must exceed the score at zero shift. Raising it misses the smallest moves."""

_ZOOM_STEP = 1.015
_ROTATION_STEP_DEG = 1.0
"""Raising either step is faster, but can skip the true alignment."""
_MAX_REFINEMENT_STEPS = 6
"""Raising it costs time where nothing matches."""
_COARSE_SIZE = (ANALYSIS_SIZE[0] // 2, ANALYSIS_SIZE[1] // 2)
"""Grid of the wide search, which tests every second step. Raising it costs time."""
_WIDE_ZOOM_STEPS = 18
_WIDE_ROTATION_STEPS = 16
_WIDE_COMBINED_STEPS = 4
"""Range of the wide search: 30% of zoom, 16 degrees, or 6% with 4 degrees. Raising them costs time."""
_COARSE_CANDIDATE_COUNT = 4
"""This many coarse alignments are re-scored at full resolution. Raising it costs time."""
_FIXED_CANDIDATES = ((-3, 0), (3, 0), (0, -2), (0, 2))
"""Zoom and rotation steps that are always scored at full resolution: a crowded pen defeats the coarse search."""


class ViewChange(Enum):
    """The result of comparing two snapshots."""

    SAME = "same"
    MOVED = "moved"
    UNRELATED = "unrelated"
    UNKNOWN = "unknown"
    """One of the snapshots has too little content to decide, as in the dark."""


class _EdgeMap(NamedTuple):
    orientations: Array
    """Shape (height, width, 2): the real and imaginary part of each cell's edge orientation."""
    spectrum: Array
    aspect: float
    """The snapshot's height divided by its width."""


@dataclass(frozen=True)
class ViewDescriptor:
    """A snapshot preprocessed for comparison. It takes about 1 MB."""

    is_dark: bool
    is_clear: bool
    may_have_cobweb: bool
    masked_cells: Array
    """True in and beside a black lens border or privacy mask."""
    edges: _EdgeMap
    coarse_edges: _EdgeMap


class _Alignment(NamedTuple):
    """A candidate transform. Instances sort by score."""

    score: float
    shift_fraction: float
    """Length of the translation, as a fraction of the width."""
    zoom_steps: int = 0
    rotation_steps: int = 0


def compare_views(before: Image, after: Image) -> ViewChange:
    """Compare two snapshots. For repeated comparisons, use `compare_view_descriptors`.

    Args:
        before: The reference BGR image.
        after: The later BGR image. The sizes may differ.

    Returns:
        How the camera's view has changed.
    """
    return compare_view_descriptors(compute_view_descriptor(before), compute_view_descriptor(after))


def compute_view_descriptor(image: Image) -> ViewDescriptor:
    """Preprocess a snapshot for `compare_view_descriptors`.

    Args:
        image: BGR image of any size.

    Returns:
        Its quality flags and edge maps.
    """
    gray = to_smoothed_gray(image)
    masked_cells = _find_masked_cells(gray)
    edges, aspect = _whiten_spectrum(_compute_edge_orientations(gray, masked_cells)), image.shape[0] / image.shape[1]
    coarse_edges = cv2.resize(edges, _COARSE_SIZE, interpolation=cv2.INTER_AREA)
    return ViewDescriptor(
        is_dark=is_dark(image),
        is_clear=is_clear(image),
        may_have_cobweb=may_have_cobweb(image),
        masked_cells=masked_cells,
        edges=_EdgeMap(edges, cv2.dft(edges), aspect),
        coarse_edges=_EdgeMap(coarse_edges, cv2.dft(coarse_edges), aspect),
    )


def compare_view_descriptors(before: ViewDescriptor, after: ViewDescriptor) -> ViewChange:
    """Compare two preprocessed snapshots.

    Args:
        before: The reference snapshot.
        after: The later snapshot.

    Returns:
        How the camera's view has changed. UNRELATED needs two clear snapshots. MOVED needs one, because between two
        unclear snapshots it may be a cobweb that moved.
    """
    if before.is_dark or after.is_dark:
        return ViewChange.UNKNOWN
    are_both_clear = before.is_clear and after.is_clear
    scores = _compute_shift_scores(before.edges.spectrum, after.edges.spectrum)
    static_score = float(scores[np.ix_((-1, 0, 1), (-1, 0, 1))].max())
    best = _find_best_shift(scores, before.edges.aspect)
    if best.score < _SIDE_OVERRIDE_RATIO * scores[0, 0] and _matches_both_sides(before.edges, after.edges):
        return ViewChange.SAME

    # On a dirty lens, the weaker of two peaks may be the pen and the stronger a cobweb.
    if are_both_clear or ((before.is_clear or after.is_clear) and static_score < _MIN_SAME_SCORE):
        best = _refine_alignment(before.edges, after.edges, best)
        if are_both_clear and best.score < _CONFIDENT_SCORE:
            best = max(best, _search_wide_range(before, after))
        if best.score >= max(_MIN_MOVED_SCORE, static_score + _MIN_MOVED_MARGIN):
            return ViewChange.MOVED if _exceeds_jitter(best, before.edges.aspect) else ViewChange.SAME
    if static_score >= _MIN_SAME_SCORE:
        return ViewChange.SAME
    if not are_both_clear or before.may_have_cobweb or after.may_have_cobweb or _has_common_mask(before, after):
        return ViewChange.UNKNOWN
    return (
        ViewChange.UNRELATED
        if static_score < _MAX_UNRELATED_STATIC_SCORE and best.score < _MAX_UNRELATED_BEST_SCORE
        else ViewChange.UNKNOWN
    )


def _compute_edge_orientations(gray: Array, masked_cells: Array) -> Array:
    """Return complex numbers at twice the gradient's angle, which are invariant to contrast reversal in infrared."""
    squared_gradients = compute_gradients(gray) ** 2 * ~masked_cells
    energy = np.abs(squared_gradients)
    local_energy = cv2.blur(energy, (_NORMALIZATION_WINDOW_CELLS, _NORMALIZATION_WINDOW_CELLS))
    orientations = squared_gradients / (energy + _NORMALIZATION_WEIGHT * local_energy + _WEAK_GRADIENT**2)
    window = np.outer(_build_taper(ANALYSIS_SIZE[1], CAPTION_FRACTION), _build_taper(ANALYSIS_SIZE[0], 0))
    return (orientations - orientations.mean()) * window


def _find_masked_cells(gray: Array) -> Array:
    """Find fisheye borders and privacy masks. They do not move with the scene, so their edges must be ignored."""
    black_regions = cv2.erode(
        (gray < _MASK_MAX_LEVEL).astype(np.uint8), np.ones((_MASK_MIN_WIDTH_CELLS, _MASK_MIN_WIDTH_CELLS), np.uint8)
    )
    return cv2.dilate(black_regions, np.ones((_MASK_DILATION_CELLS, _MASK_DILATION_CELLS), np.uint8)) > 0


def _has_common_mask(first: ViewDescriptor, second: ViewDescriptor) -> bool:
    # A mask may leave only pigs in view, and is itself evidence of the same camera.
    return bool(np.mean(first.masked_cells & second.masked_cells) > _MIN_COMMON_MASK_FRACTION)


def _build_taper(cell_count: int, margin_fraction: float) -> Array:
    """Return a trapezoidal window that is zero within `margin_fraction` of each end."""
    positions = np.linspace(0, 1, cell_count, dtype=np.float32)
    return np.clip((np.minimum(positions, 1 - positions) - margin_fraction) / _TAPER_FRACTION, 0, 1)


def _whiten_spectrum(orientations: Array) -> Array:
    """Give all spatial frequencies equal weight, which suppresses periodic slats that match at many shifts."""
    spectrum = cv2.dft(np.dstack([orientations.real, orientations.imag]))
    magnitude = np.maximum(np.hypot(spectrum[..., 0], spectrum[..., 1]), np.finfo(np.float32).tiny)
    return cv2.GaussianBlur(cv2.idft(spectrum / magnitude[..., None]), (0, 0), _EDGE_TOLERANCE_CELLS)


def _compute_shift_scores(before_spectrum: Array, after_spectrum: Array) -> Array:
    """Return the normalised circular cross-correlation. Element [0, 0] is zero shift; negative shifts wrap around."""
    correlation = cv2.extractChannel(cv2.idft(cv2.mulSpectrums(before_spectrum, after_spectrum, 0, conjB=True)), 0)
    std = cv2.meanStdDev(correlation)[1].item()
    return correlation / std if std else correlation


def _find_best_shift(scores: Array, aspect: float) -> _Alignment:
    _, score, _, (column, row) = cv2.minMaxLoc(scores)
    shift_x, shift_y = column / scores.shape[1], row / scores.shape[0]
    return _Alignment(score, math.hypot(min(shift_x, 1 - shift_x), min(shift_y, 1 - shift_y) * aspect))


def _exceeds_jitter(alignment: _Alignment, aspect: float) -> bool:
    """Check whether the RMS displacement of the image's points exceeds `_MAX_JITTER_FRACTION`."""
    rms_radius = math.sqrt((1 + aspect**2) / 12)
    log_zoom, rotation_rad = (
        alignment.zoom_steps * math.log(_ZOOM_STEP),
        math.radians(alignment.rotation_steps * _ROTATION_STEP_DEG),
    )
    return math.hypot(alignment.shift_fraction, log_zoom * rms_radius, rotation_rad * rms_radius) > _MAX_JITTER_FRACTION


def _matches_both_sides(before: _EdgeMap, after: _EdgeMap) -> bool:
    """Check the left and right quarters at zero shift. A zoom or rotation has one fixed point, so it fails this."""
    quarter_width = ANALYSIS_SIZE[0] // 4
    for columns in (slice(None, quarter_width), slice(-quarter_width, None)):
        products = before.orientations[:, columns] * after.orientations[:, columns]
        # The blur correlates neighbouring cells, which increases the standard deviation of their sum under chance.
        null_std = math.sqrt(2 * math.pi) * _EDGE_TOLERANCE_CELLS * cv2.norm(products)
        if products.sum() <= _MIN_SIDE_SCORE * null_std:
            return False
    return True


def _score_transform(before: _EdgeMap, after: _EdgeMap, zoom_steps: int, rotation_steps: int) -> _Alignment:
    """Zoom and rotate `before`, then find the best shift."""
    height, width = before.orientations.shape[:2]
    zoom, rotation_rad = _ZOOM_STEP**zoom_steps, math.radians(rotation_steps * _ROTATION_STEP_DEG)
    cell_aspect = before.aspect * width / height
    cosine, sine = zoom * math.cos(rotation_rad), zoom * math.sin(rotation_rad)
    linear = np.array([(cosine, sine * cell_aspect), (-sine / cell_aspect, cosine)])
    center = np.array([width - 1, height - 1]) / 2
    warped = cv2.warpAffine(before.orientations, np.column_stack([linear, center - linear @ center]), (width, height))
    alignment = _find_best_shift(_compute_shift_scores(cv2.dft(warped), after.spectrum), before.aspect)
    return alignment._replace(zoom_steps=zoom_steps, rotation_steps=rotation_steps)


def _refine_alignment(before: _EdgeMap, after: _EdgeMap, best: _Alignment) -> _Alignment:
    """Hill-climb over zoom and rotation, one step at a time."""
    evaluated = {(best.zoom_steps, best.rotation_steps): best}
    for _ in range(_MAX_REFINEMENT_STEPS):
        zoom, rotation = best.zoom_steps, best.rotation_steps
        for steps in ((zoom - 1, rotation), (zoom + 1, rotation), (zoom, rotation - 1), (zoom, rotation + 1)):
            if steps not in evaluated:
                evaluated[steps] = _score_transform(before, after, *steps)
        best = max(evaluated.values())
    return best


def _search_wide_range(before: ViewDescriptor, after: ViewDescriptor) -> _Alignment:
    """Search coarse to fine for a zoom or rotation that is too large for hill climbing."""
    zooms, rotations, combined = (
        range(-limit, limit + 1, 2) for limit in (_WIDE_ZOOM_STEPS, _WIDE_ROTATION_STEPS, _WIDE_COMBINED_STEPS)
    )
    grid = {*product(zooms, [0]), *product([0], rotations), *product(combined, combined)}
    coarse_alignments = sorted(_score_transform(before.coarse_edges, after.coarse_edges, *steps) for steps in grid)
    candidates = {
        *_FIXED_CANDIDATES,
        *((coarse.zoom_steps, coarse.rotation_steps) for coarse in coarse_alignments[-_COARSE_CANDIDATE_COUNT:]),
    }
    best = max(_score_transform(before.edges, after.edges, *steps) for steps in candidates)
    return _refine_alignment(before.edges, after.edges, best)
