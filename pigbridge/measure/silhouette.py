"""Body measurements from a top-view contour, in the units of the contour."""

import functools
from operator import itemgetter
from typing import NamedTuple

import cv2
import numpy as np

from pigbridge.array_utils import Array, Points, map_in_threads

_RASTER_AREA_PX = 5000
"""The contour is scaled to this area before it is rasterised."""
_TRUNK_OPENING_RATIO = 0.75
"""The trunk is the morphological opening by a disc of this fraction of the body width: no head, ears, legs or tail."""
_BODY_OPENING_RATIO = 0.55
"""The body is the opening by a disc of this fraction: it includes the head in any pose, but no ears, legs or tail."""
_BAND_EDGES = np.linspace(0.1, 1, 7)
"""Fractions of the body length from the rump, between which mean widths are measured."""
_TORSO_BANDS = slice(0, 4)
"""The bands behind the neck."""
_BATCH_SIZE = 256
"""Contours that are measured together. Raising it costs memory."""
SHAPE_TERM_COUNT = 5
PRIOR_POSE_EFFECTS = np.array([0.75, 0.25] + [0.0] * (len(_BAND_EDGES) + SHAPE_TERM_COUNT))
"""Prior effect of each of `Silhouette.pose_terms` on one pig's log volume, which the pen's own data then updates."""


class Silhouette(NamedTuple):
    """Measurements of contours. Each field has their leading dimensions, and is NaN for a degenerate contour."""

    area: Array
    trunk_area: Array
    length: Array
    """Length of the entire contour along the body axis."""
    trunk_length: Array
    width: Array
    """Maximum width of the trunk."""
    volume: Array
    """Volume of the trunk, assuming circular cross-sections."""
    end_widths: Array
    """Widths across the hams and the shoulders, the larger first, shape (..., 2)."""
    bend: Array
    """Maximum deflection of the trunk's centre line, as a fraction of its length."""
    body_length: Array
    """Length of the body including the head, without ears or tail."""
    band_widths: Array
    """Mean body width in each band, from rump to snout, shape (..., bands)."""

    @property
    def features(self) -> Array:
        """The inputs of the weight curve: log volume, followed by `SHAPE_TERM_COUNT` scale-invariant terms."""
        mean_width = self.trunk_area / self.trunk_length
        dimensions = [self.width, *self.end_widths.T, self.trunk_length / 3.3, np.sqrt(self.area) / 2]
        return np.log([self.volume, *np.divide(dimensions, mean_width)]).T

    @property
    def pose_terms(self) -> Array:
        """Scale-invariant terms that change as a pig moves its head or turns."""
        torso_width = self.band_widths[..., _TORSO_BANDS].mean(axis=-1)
        ratios = [
            self.volume / (torso_width**2 * self.body_length),
            self.body_length / torso_width,
            *self.band_widths.T / torso_width,
        ]
        return np.array([*np.log(ratios), 30 * self.bend**2, *self.features.T[1:]]).T


def measure_silhouette(contours: Points, snout_indices: Array | int = 0) -> Silhouette:
    """Measure one contour of a pig, or many at once.

    Args:
        contours: Polygons seen from above, in any unit, shape (points, 2) or (N, points, 2).
        snout_indices: For each polygon, the index of a point at the head end.

    Returns:
        The measurements, which are NaN for a contour that has non-finite points or encloses no area.
    """
    polygons = np.asarray(contours, float).reshape(-1, *contours.shape[-2:])
    polygons = np.where(np.isfinite(polygons).all(axis=(1, 2), keepdims=True), polygons, 0)
    polygons -= polygons.mean(axis=1, keepdims=True)
    moments = map(cv2.moments, polygons.astype(np.float32))
    areas, xy, xx, yy = np.reshape([itemgetter("m00", "mu11", "mu20", "mu02")(row) for row in moments], (-1, 4)).T
    indices = np.flatnonzero(areas > 1e-3 * np.ptp(polygons, axis=1).max(axis=1) ** 2)

    # Scale to a fixed area, with the body axis horizontal and the snout on the right.
    rotations = np.exp(-0.5j * np.arctan2(2 * xy, xx - yy)[indices]) * np.sqrt(_RASTER_AREA_PX / areas[indices])
    points = polygons[indices].view(complex) * rotations[:, None, None]
    snouts = points[np.arange(len(points)), np.broadcast_to(snout_indices, len(polygons))[indices]]
    points = (points * np.where(snouts.real >= 0, 1, -1)[:, None]).view(float)
    points += 3 - points.min(axis=1, keepdims=True)

    table = np.full((len(polygons), 10 + len(_BAND_EDGES) - 1), np.nan)
    for start in range(0, len(indices), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        table[indices[batch]] = _measure_polygons(points[batch], areas[indices[batch]])
    columns = table.reshape(*contours.shape[:-2], table.shape[1]).T
    return Silhouette(*columns[:6], columns[6:8].T, *columns[8:10], columns[10:].T)  # type: ignore[call-arg]


def _measure_polygons(points: Points, areas: Array) -> Array:
    """Return the flattened fields of `Silhouette` for each aligned polygon, given its area in the original unit."""
    rasters = map_in_threads(_rasterize_polygon, list(map(bytes, np.rint(points * 16).astype(np.int32))))
    profiles = np.zeros((4, len(points), int(points[..., 0].max()) + 6))
    for index, profile in enumerate(rasters):
        profiles[:, index, : profile.shape[1]] = profile
    mask_heights, radii, heights, row_sums = profiles
    pixel_sizes = np.sqrt(areas / mask_heights.sum(axis=1))[:, None]
    half_widths = _compute_half_width(radii.astype(np.float32)).astype(float)

    # Fit a parabola to the trunk's centre line, and measure widths perpendicular to it.
    is_trunk, xs = heights > 0, np.arange(heights.shape[1])
    column_counts = is_trunk.sum(axis=1)
    xs = xs - (is_trunk @ xs / column_counts)[:, None]
    design = np.stack([heights * xs**2, heights * xs, heights], axis=1)
    curvatures, slopes, _ = (np.linalg.pinv(design @ design.transpose(0, 2, 1)) @ design @ row_sums[..., None]).T[0]
    arc_lengths = np.hypot(1, 2 * curvatures[:, None] * xs + slopes[:, None])
    widths, arc_lengths = heights / arc_lengths * pixel_sizes, arc_lengths * is_trunk * pixel_sizes
    trunk_lengths = arc_lengths.sum(axis=1)
    ranks, thirds = is_trunk.cumsum(axis=1), np.maximum(column_counts // 3, 1)[:, None]
    end_widths = [
        np.sort(widths * is_in_end)[:, -8:].sum(axis=1, keepdims=True) / np.minimum(thirds, 8)
        for is_in_end in (ranks <= thirds, ranks > column_counts[:, None] - thirds)
    ]
    body_lengths, band_widths = _measure_bands(radii.astype(np.float32), half_widths)
    return np.column_stack(
        [
            areas,
            (heights * pixel_sizes**2).sum(axis=1),
            np.ptp(points[..., 0], axis=1)
            * np.sqrt(areas / _RASTER_AREA_PX)
            * trunk_lengths
            / column_counts
            / pixel_sizes[:, 0],
            trunk_lengths,
            (2 * half_widths - 1) * pixel_sizes[:, 0],
            np.pi / 4 * (widths**2 * arc_lengths).sum(axis=1),
            np.maximum(*end_widths),
            np.minimum(*end_widths),
            np.abs(curvatures) * column_counts / 4,
            body_lengths * trunk_lengths / column_counts,
            band_widths * pixel_sizes,
        ]
    )


@functools.lru_cache(maxsize=1024)
def _rasterize_polygon(vertex_bytes: bytes) -> Array:
    """Rasterise vertices in sixteenths of a pixel. Cached, because `Bridge` measures its current minute repeatedly.

    Returns:
        For each column: the mask's height, its largest inscribed radius, the trunk's height, and the sum of the trunk's
        row indices. Shape (4, columns).
    """
    vertices = np.frombuffer(vertex_bytes, np.int32).reshape(-1, 2)
    mask = np.zeros(vertices.max(axis=0)[::-1] // 16 + 5, np.uint8)
    cv2.fillPoly(mask, [vertices], 1, shift=4)

    # Extract the trunk by morphological opening, computed with two distance transforms.
    distance_map = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radii = distance_map.max(axis=0)
    radius = _TRUNK_OPENING_RATIO * float(_compute_half_width(radii))
    trunk = mask * (
        cv2.distanceTransform((distance_map < radius).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= radius
    )
    row_indices = np.arange(len(mask), dtype=np.float32)
    return np.array([mask.sum(axis=0), radii, trunk.sum(axis=0), row_indices @ trunk], np.float32)


def _compute_half_width(radii: Array) -> Array:
    return np.sort(radii)[..., -8:].sum(axis=-1) / 8


def _measure_bands(radii: Array, half_widths: Array) -> tuple[Array, Array]:
    """Return the body lengths and the mean width of each band, from the largest inscribed radius in each column."""
    is_body, rows = radii >= (_BODY_OPENING_RATIO * half_widths[:, None]).astype(np.float32), np.arange(len(radii))
    first_xs, last_xs = is_body.argmax(axis=1), radii.shape[1] - 1 - is_body[:, ::-1].argmax(axis=1)
    rump_xs = first_xs - radii[rows, first_xs]
    lengths = last_xs + radii[rows, last_xs] - rump_xs
    edge_xs = rump_xs[:, None] + _BAND_EDGES * lengths[:, None]
    xs = np.arange(radii.shape[1]) + 0.5
    cumulative_radii = [np.interp(edges, xs, sums) for edges, sums in zip(edge_xs, radii.cumsum(axis=1), strict=True)]
    return lengths, 2 * np.diff(cumulative_radii) / np.diff(edge_xs)
