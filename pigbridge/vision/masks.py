"""Instance masks, stored as a small grid of logits over each prompt box instead of one full frame for each pig."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pigbridge.array_utils import Array, Boxes, Points
from pigbridge.video.frame import Size
from pigbridge.vision.tensor_layout import CROP_CELLS, CROP_MARGIN, EDGE_CELLS, MaskAttribute

if TYPE_CHECKING:
    import supervision as sv

CONTOUR_POINT_COUNT = 48
_CONTOUR_GRID_CELLS = 160
_POLYGON_TOLERANCE_CELLS = 0.8
"""Maximum distance of a polygon from the mask's edge. Raising it saves disk space, and loses detail."""
_MIN_COMPONENT_AREA_FRACTION = 0.01
_COVERAGE_PER_LOGIT = 0.3
_SATURATED_LOGIT = 8.0


def compute_mask_regions(boxes: Boxes) -> Boxes:
    """Enlarge prompt boxes by `CROP_MARGIN`.

    Args:
        boxes: Shape (N, 4).

    Returns:
        The regions over which masks are predicted, shape (N, 4). They may extend beyond the frame.
    """
    margin = np.maximum(boxes[:, 2:] - boxes[:, :2], 1) * (CROP_MARGIN - 1) / 2
    return np.hstack([boxes[:, :2] - margin, boxes[:, 2:] + margin])


def compute_cell_centers(regions: Boxes, cell_count: int) -> tuple[Array, Array]:
    """Return the x of each column and the y of each row of a grid over each region, both of shape (N, cell_count)."""
    fractions = (np.arange(cell_count, dtype=np.float32) + 0.5) / cell_count
    x, y = (regions[:, [axis]] + (regions[:, [axis + 2]] - regions[:, [axis]]) * fractions for axis in (0, 1))
    return x, y


def sample_crops(image: Array, regions: Boxes, cell_count: int) -> Array:
    """Sample regions of an image or feature map bilinearly, with zero padding.

    Args:
        image: Shape (height, width, channels).
        regions: Shape (N, 4), in the pixels of `image`.
        cell_count: Output width and height.

    Returns:
        Shape (N, cell_count, cell_count, channels).
    """
    x, y = compute_cell_centers(regions - 0.5, cell_count)
    grid = np.empty((len(regions), cell_count, cell_count, 2), np.float32)
    grid[..., 0], grid[..., 1] = x[:, None, :], y[:, :, None]
    return cv2.remap(image, grid.reshape(-1, cell_count, 2), None, cv2.INTER_LINEAR).reshape(*grid.shape[:3], -1)


@dataclass(frozen=True)
class Masks:
    """The masks of one frame. Row `i` belongs to prompt box `i`.

    Attributes:
        frame_size: Size of the frame, whose pixels are the unit of all coordinates.
        regions: The box that each grid of logits covers, shape (N, 4).
        logits: Shape (N, cells, cells). Positive values are foreground.
        attributes: Shape (N, 2), with the columns of `MaskAttribute`.
    """

    frame_size: Size
    regions: Boxes
    logits: Array
    attributes: Array

    @classmethod
    def create_empty(cls, frame_size: Size) -> "Masks":
        """Create an instance with no rows.

        Args:
            frame_size: The frame's width and height in pixels.

        Returns:
            Masks of length 0, which can be concatenated with others of that frame.
        """
        shapes = ((0, 4), (0, CROP_CELLS, CROP_CELLS), (0, len(MaskAttribute)))
        return cls(frame_size, *(np.zeros(shape, np.float32) for shape in shapes))

    @classmethod
    def concatenate(cls, parts: list["Masks"]) -> "Masks":
        """Concatenate masks.

        Args:
            parts: At least one instance. All must have the same frame size and grid size.

        Returns:
            All their rows, in order.
        """
        arrays = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("regions", "logits", "attributes")
        )
        return cls(parts[0].frame_size, *arrays)

    def with_external_masks(self, external_masks: "Array | sv.CompactMask") -> "Masks":
        """Replace the predicted masks with the caller's.

        Args:
            external_masks: One binary mask for each row, at the frame's size.

        Returns:
            A copy with new regions and logits, and the same attributes.
        """
        regions, logits = (
            self.regions.copy(),
            np.full((len(self), EDGE_CELLS, EDGE_CELLS), -_SATURATED_LOGIT, np.float32),
        )
        for row in range(len(self)):
            mask = np.asarray(external_masks[row], bool).view(np.uint8)
            left, top, width, height = cv2.boundingRect(np.ascontiguousarray(mask))
            if width:
                regions[row] = left - 1, top - 1, left + width + 1, top + height + 1
                crop = np.pad(mask[top : top + height, left : left + width], 1).astype(np.float32)
                coverage = cv2.resize(crop, (EDGE_CELLS, EDGE_CELLS), interpolation=cv2.INTER_AREA)
                logits[row] = (coverage - 0.5) / _COVERAGE_PER_LOGIT
        return Masks(self.frame_size, regions, logits, self.attributes)

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, rows: Array | slice) -> "Masks":
        return Masks(self.frame_size, self.regions[rows], self.logits[rows], self.attributes[rows])

    def compute_soft_masks(self) -> Array:
        """Convert logits to coverage.

        Returns:
            The foreground fraction of each cell, from 0 to 1, in the shape of `logits`.
        """
        return np.clip(self.logits * _COVERAGE_PER_LOGIT + 0.5, 0, 1)

    def compute_areas_and_centers(self) -> tuple[Array, Points]:
        """Measure the soft masks, which jitter less than thresholded ones. Cells outside the frame are excluded.

        Returns:
            Areas in pixels, shape (N,), and centroids, shape (N, 2).
        """
        cell_count = self.logits.shape[1]
        x, y = compute_cell_centers(self.regions, cell_count)
        width, height = self.frame_size
        coverage = self.compute_soft_masks()
        coverage *= ((y >= 0) & (y <= height))[:, :, None] & ((x >= 0) & (x <= width))[:, None, :]
        column_sums, row_sums = coverage.sum(axis=1) + 1e-9, coverage.sum(axis=2) + 1e-9
        totals = column_sums.sum(axis=1)
        centers = np.column_stack([(column_sums * x).sum(axis=1), (row_sums * y).sum(axis=1)]) / totals[:, None]
        cell_areas = (self.regions[:, 2:] - self.regions[:, :2]).prod(axis=1) / cell_count**2
        return np.minimum(coverage.sum(axis=(1, 2)) * cell_areas, width * height), centers

    def compute_boxes(self) -> Boxes:
        """Compute the bounding box of each mask.

        Returns:
            Shape (N, 4), clipped to the frame. An empty mask gets its prompt box.
        """
        cell_count, foreground = self.logits.shape[1], self.logits > 0
        projections = np.stack([foreground.any(axis=1), foreground.any(axis=2)], axis=1)
        relative_boxes = (
            np.hstack([projections.argmax(axis=2), cell_count - projections[..., ::-1].argmax(axis=2)]) / cell_count
        )
        relative_boxes[~projections[:, 0].any(axis=1)] = 0.5 + np.array([-0.5, -0.5, 0.5, 0.5]) / CROP_MARGIN
        origins, sizes = np.tile(self.regions[:, :2], 2), np.tile(self.regions[:, 2:] - self.regions[:, :2], 2)
        return np.clip(origins + relative_boxes * sizes, 0, self.frame_size * 2).astype(np.float32)

    def to_compact_mask(self) -> "sv.CompactMask":
        """Rasterise the masks.

        Returns:
            Binary masks at the frame's resolution.
        """
        import supervision as sv  # Reports import this module, and are faster without it.

        width, height = self.frame_size
        top_left = np.clip(np.floor(self.regions[:, :2]), 0, (width - 1, height - 1)).astype(np.int32)
        bottom_right = np.clip(np.ceil(self.regions[:, 2:]), top_left + 1, (width, height)).astype(np.int32)
        cells_per_px = self.logits.shape[1] / (self.regions[:, 2:] - self.regions[:, :2])
        # Each mask is rendered transposed, because supervision encodes masks in column-major order.
        matrices = np.zeros((len(self), 2, 3))
        matrices[:, 0, 1], matrices[:, 1, 0] = cells_per_px.T
        matrices[..., 2] = (top_left + 0.5 - self.regions[:, :2]) * cells_per_px - 0.5
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crops = [
            (cv2.warpAffine(logits, matrix, size[::-1], flags=flags, borderValue=-8) > 0).T
            for logits, matrix, size in zip(self.logits, matrices, (bottom_right - top_left).tolist(), strict=True)
        ]
        return sv.CompactMask.from_crops(crops, top_left, (height, width), cache_crops=True)

    def extract_contour(self, row: int) -> Points | None:
        """Extract the longest outer contour of a mask.

        Args:
            row: Index of the mask.

        Returns:
            `CONTOUR_POINT_COUNT` evenly spaced points in the frame's pixels, or None for an empty mask.
        """
        contours = self._find_contours(row)
        return self._to_frame_coordinates(row, max(contours, key=len), resample=True) if contours else None

    def extract_polygons(self, row: int) -> list[Points]:
        """Approximate each connected component of a mask by a polygon.

        Args:
            row: Index of the mask.

        Returns:
            Polygons in the frame's pixels, the largest first. Holes and very small components are omitted.
        """
        contours = sorted(self._find_contours(row), key=cv2.contourArea, reverse=True)
        min_area = _MIN_COMPONENT_AREA_FRACTION * cv2.contourArea(contours[0]) if contours else 0
        polygons = (
            cv2.approxPolyDP(contour, _POLYGON_TOLERANCE_CELLS, True)
            for contour in contours
            if cv2.contourArea(contour) >= min_area
        )
        return [self._to_frame_coordinates(row, polygon) for polygon in polygons if len(polygon) >= 3]

    def is_split(self, row: int) -> bool:
        """Check whether a mask has several connected components. This is faster than `extract_polygons`.

        Args:
            row: Index of the mask.

        Returns:
            True if it may yield more than one polygon.
        """
        return (
            self.logits[row].size > 0 and cv2.connectedComponents((self.logits[row] > 0).view(np.uint8), None, 4)[0] > 2
        )

    def _find_contours(self, row: int) -> list[Array]:
        upsampled = cv2.resize(self.logits[row], (_CONTOUR_GRID_CELLS, _CONTOUR_GRID_CELLS)) > 0
        # Contours pass through the centres of the boundary cells; dilating by half a cell moves them to the edge.
        dilated = cv2.dilate(np.pad(upsampled, ((0, 1), (0, 1))).view(np.uint8), np.ones((2, 2), np.uint8))
        return list(cv2.findContours(dilated, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0])

    def _to_frame_coordinates(self, row: int, contour: Array, *, resample: bool = False) -> Points:
        region = self.regions[row]
        points = contour[:, 0] / _CONTOUR_GRID_CELLS * (region[2:] - region[:2]) + region[:2]
        return np.clip(resample_contour(points, CONTOUR_POINT_COUNT) if resample else points, 0, self.frame_size)

    def compute_containment(self, inner: int, outer: int) -> float:
        """Return the fraction of the mask in row `inner` that lies within the mask in row `outer`."""
        cell_count = self.logits.shape[1]
        inner_region, outer_region = self.regions[inner], self.regions[outer]
        outer_size = outer_region[2:] - outer_region[:2]
        scale = (inner_region[2:] - inner_region[:2]) / outer_size
        offset = (inner_region[:2] - outer_region[:2]) / outer_size * cell_count
        matrix = np.column_stack([np.diag(scale), offset + 0.5 * scale - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        outer_logits = cv2.warpAffine(self.logits[outer], matrix, (cell_count, cell_count), flags=flags, borderValue=-8)
        inner_mask = self.logits[inner] > 0
        return float((inner_mask & (outer_logits > 0)).sum() / (inner_mask.sum() or 1))


def resample_contour(contour: Points, point_count: int) -> Points:
    """Resample a closed contour at equal arc lengths.

    Args:
        contour: Shape (N, 2). The first point is not repeated at the end.
        point_count: Number of output points.

    Returns:
        Shape (point_count, 2), starting at the same point.
    """
    closed = np.vstack([contour, contour[:1]])
    arc_lengths = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    targets = np.linspace(0, arc_lengths[-1], point_count, endpoint=False)
    return np.column_stack(
        [np.interp(targets, arc_lengths, closed[:, 0]), np.interp(targets, arc_lengths, closed[:, 1])]
    )
