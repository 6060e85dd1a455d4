"""Draws contours, ID labels, location rings and heat maps on images of the pen."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from pigbridge.array_utils import Array, Image, Points
from pigbridge.measure.day_metrics import DayMetrics, PixelPosition
from pigbridge.reports.pen_summary import LocationImage
from pigbridge.video.frame import Size, decode_jpeg, encode_jpeg

Colour = tuple[int, int, int]
"""Blue, green and red."""
_SUBPIXEL_BITS = 4
_LABEL_CANDIDATE_STRIDE = 3
"""A label position is tried at every this many contour points."""
_LABEL_GAP_FRACTION = 0.022
"""Distance from a contour to its label, as a fraction of the image width."""


def get_pig_colour(pig_id: int) -> Colour:
    """Return a colour for the pig. Consecutive IDs get distant hues."""
    hsv = np.array([[[int(pig_id * 0.618 % 1 * 180), 190, 255]]], np.uint8)
    blue, green, red = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist()
    return blue, green, red


def draw_pigs(
    image: Image,
    contours: dict[int, Points],
    labels: dict[int, str],
    trails: dict[int, Points] | None = None,
) -> Image:
    """Tint, outline and label each pig.

    Args:
        image: A BGR image, which is not modified.
        contours: Each pig's contour in the image's pixels, shape (N, 2), by an ID that selects its colour.
        labels: The text for each key of `contours`.
        trails: Polylines to draw, such as recent positions, by the same IDs.

    Returns:
        The annotated copy of `image`.
    """
    scale = max(image.shape[1] / 1100, 0.6)
    tinted, thickness = image.copy(), max(round(1.6 * scale), 1)
    for pig_id, contour in contours.items():
        cv2.fillPoly(tinted, [_to_fixed_point(contour)], get_pig_colour(pig_id), shift=_SUBPIXEL_BITS)
    annotated = cv2.addWeighted(image, 0.72, tinted, 0.28, 0)
    for polylines, is_closed in ((trails or {}, False), (contours, True)):
        for pig_id, points in polylines.items():
            colour = get_pig_colour(pig_id)
            cv2.polylines(
                annotated, [_to_fixed_point(points)], is_closed, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
            )
    for pig_id, contour in contours.items():
        draw_label(annotated, labels[pig_id], contour.mean(axis=0), get_pig_colour(pig_id), 0.55 * scale)
    return annotated


def draw_label(image: Image, text: str, centre_px: Array, colour: Colour, font_scale: float) -> None:
    """Draw black text on a filled rectangle.

    Args:
        image: A BGR image, modified in place.
        text: ASCII text.
        centre_px: The label's centre (x, y). It is moved as needed to keep the label inside the image.
        colour: The rectangle's colour.
        font_scale: OpenCV's font scale.
    """
    size = np.array(cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, font_scale, 1)[0])
    left, top = np.clip(centre_px - size / 2, 3, np.maximum(image.shape[1::-1] - size - 3, 3)).astype(int).tolist()
    cv2.rectangle(image, (left - 3, top - 2), (left + size[0] + 3, top + size[1] + 3), colour, -1)
    cv2.putText(image, text, (left, top + size[1]), cv2.FONT_HERSHEY_SIMPLEX, font_scale, (0, 0, 0), 1, cv2.LINE_AA)


class LabelPlacement(NamedTuple):
    """The centre of a pig's ID label, in pixels, and its leader line."""

    x: int
    y: int
    svg_path: str
    """The leader line, from the label to `anchor_px`."""
    anchor_px: tuple[int, int]
    """The end of the leader line, on the pig."""


def layout_labels(contours: dict[int, list[PixelPosition]], image_size: Size) -> dict[int, LabelPlacement]:
    """Position each ID label where it has most clearance, so that it hides neither paint nor another label.

    Args:
        contours: Each pig's contour in pixels, by pig ID. All must have the same number of points.
        image_size: Width and height of the image.

    Returns:
        The placements by pig ID.
    """
    if not contours:
        return {}
    points, gap_px = np.array([*contours.values()])[:, ::_LABEL_CANDIDATE_STRIDE], _LABEL_GAP_FRACTION * image_size[0]
    outward = points - points.mean(axis=1, keepdims=True)
    candidates = points + gap_px * outward / (np.linalg.norm(outward, axis=2, keepdims=True) + 1e-6)
    candidates = candidates.clip(gap_px, np.subtract(image_size, gap_px))
    clearance_px = cdist(candidates.reshape(-1, 2), points.mean(axis=1)).min(axis=1).reshape(candidates.shape[:2])
    placements = {}
    for row, pig_id in enumerate(contours):
        best = clearance_px[row].argmax()
        x, y, anchor_x, anchor_y = (
            np.append(candidates[row, best], points[row, best] - 0.3 * outward[row, best]).astype(int).tolist()
        )
        placements[pig_id] = LabelPlacement(x, y, f"M{x} {y}L{anchor_x} {anchor_y}", (anchor_x, anchor_y))
        clearance_px = np.minimum(clearance_px, np.linalg.norm(candidates - (x, y), axis=2))
    return placements


def draw_preview(day: DayMetrics, image_size: Size) -> Image | None:
    """Draw each pig's contour and ID on the day's clearest snapshot, or return None if it has none."""
    if day.preview_jpeg is None:
        return None
    image = decode_jpeg(day.preview_jpeg)
    scale = np.divide(image.shape[1::-1], image_size)
    for pig_id, label in layout_labels(day.preview_overlay.contours, image_size).items():
        leader_line = np.array([(label.x, label.y), label.anchor_px]) * scale
        contour = np.array(day.preview_overlay.contours[pig_id]) * scale
        colour = get_pig_colour(pig_id)
        for points, is_closed in ((leader_line, False), (contour, True)):
            cv2.polylines(image, [_to_fixed_point(points)], is_closed, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
        draw_label(image, str(pig_id), leader_line[0], colour, max(image.shape[1] / 1200, 0.5))
    return image


def draw_location_ring(location: LocationImage) -> bytes:
    """Draw a red ring around the pig of an alert.

    Args:
        location: The snapshot and the ring's geometry.

    Returns:
        The annotated snapshot as a JPEG.
    """
    image = decode_jpeg(location.jpeg)
    scale = image.shape[1] / location.size[0]
    centre = np.rint(np.multiply(location.centre_px, image.shape[1::-1]) / location.size).astype(int).tolist()
    for colour, thickness in (((255, 255, 255), 7), ((48, 59, 255), 3)):
        cv2.circle(image, centre, round(location.radius_px * scale), colour, thickness, cv2.LINE_AA)
    return encode_jpeg(image, 85)


def draw_heat_map(day: DayMetrics) -> Image | None:
    """Overlay the day's occupancy on its snapshot, or return None if either is missing."""
    if day.preview_jpeg is None or not np.any(day.heatmap):
        return None
    background = cv2.cvtColor(cv2.cvtColor(decode_jpeg(day.preview_jpeg), cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    # On a linear scale, one sleeping pig would dominate the colour range.
    occupancy = cv2.resize(
        np.sqrt(cv2.GaussianBlur(np.array(day.heatmap), (0, 0), 1)),
        background.shape[1::-1],
        interpolation=cv2.INTER_CUBIC,
    )
    colours = cv2.applyColorMap(cv2.convertScaleAbs(occupancy, alpha=255 / occupancy.max()), cv2.COLORMAP_INFERNO)
    return cv2.addWeighted(background, 0.35, colours, 0.75, 0)


def _to_fixed_point(points: Points) -> Array:
    """Convert to OpenCV's fixed-point coordinates, in which pixel centres are at integers."""
    return np.rint((points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
