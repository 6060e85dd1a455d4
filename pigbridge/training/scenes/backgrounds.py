"""Procedural backgrounds and distractors for composed scenes: floors, walls, equipment, bars and people.

Throughout, `size` is the side of the square scene in pixels, and colours are BGR from 0 to 255.
"""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.simulation.compositor import Canvas, Shadow, Sprite
from pigbridge.simulation.raster import Light, apply_shading
from pigbridge.simulation.textures import blend_colour, generate_noise, sample_coat_colour
from pigbridge.training.labels.labeled_image import LabeledImage

Rng = np.random.Generator


def generate_background(rng: Rng, size: int, textures: Sequence[Image]) -> Array:
    """Return a random floor in perspective, with walls, mats, stains and distractors, as a float image."""
    canvas = Canvas(_generate_surface(rng, size, textures))
    for _ in range(rng.integers(0, 4)):
        wall_mask = np.zeros((size, size), np.uint8)
        rotated_rect = (
            rng.uniform(-0.2, 1.2, 2) * size,
            rng.uniform((0.1, 0.3), (0.7, 2.0)) * size,
            rng.uniform(0, 180),
        )
        cv2.fillPoly(wall_mask, [cv2.boxPoints(rotated_rect).astype(np.int32)], 255, cv2.LINE_AA)
        wall = Sprite(_generate_surface(rng, size, textures), wall_mask.astype(np.float32) / 255)
        canvas.paste_sprite(wall, 0, Shadow(rng.uniform(0, 0.7), rng.uniform(1, 8)))
    for _ in range(rng.choice(3, p=[0.4, 0.45, 0.15])):
        stain = generate_noise(rng, (size, size), rng.uniform(8, 120), 5) - rng.uniform(0, 1.5)
        opacity = np.clip(stain * rng.uniform(0.5, 2) ** 2, 0, 1) * rng.uniform(0.3, 0.95) ** 2
        canvas.colour = blend_colour(canvas.colour, _sample_color(rng), opacity)
    if rng.random() < 0.45:
        for _ in range(rng.integers(1, 4)):
            canvas.paste_sprite(generate_panel(rng, size), 0, Shadow(rng.uniform(0, 0.7), rng.uniform(1, 8)))
    if rng.random() < 0.12:
        _draw_straw(rng, canvas)
    if rng.random() < 0.2:
        specular = np.clip(generate_noise(rng, (size, size), rng.uniform(60, 200), 2) - rng.uniform(0.3, 1.2), 0, 1)
        specular *= 1 + float(rng.uniform(0, 0.5)) * generate_noise(rng, (size, size), rng.uniform(2, 6), 2)
        canvas.colour = blend_colour(canvas.colour, (235, 230, 230), specular.clip(0, 1) * float(rng.uniform(0.3, 0.9)))
    if rng.random() < 0.2:
        patches = np.clip((generate_noise(rng, (size, size), rng.uniform(60, 160)) - rng.uniform(0.6, 1.3)) * 12, 0, 1)
        canvas.colour = blend_colour(canvas.colour, _generate_surface(rng, size, textures), patches)
    if rng.random() < 0.35:
        canvas.paste_sprite(_generate_partitions(rng, size), 0, Shadow(rng.uniform(0, 0.7), rng.uniform(1, 8)))
    for _ in range(rng.integers(0, 6)):
        canvas.paste_sprite(generate_distractor(rng, size, textures), 0, Shadow(rng.uniform(0, 0.7), rng.uniform(1, 8)))
    if rng.random() < 0.2:
        canvas.paste_sprite(_generate_glare(rng, size), 0)
    if rng.random() < 0.4:
        canvas.paste_sprite(generate_bars(rng, size), 0)
    return canvas.colour


def generate_distractor(rng: Rng, size: int, textures: Sequence[Image]) -> Sprite:
    """Return a random trough, hopper, pipe, bucket, heap or person, often in a pig's colours."""
    extent = int(np.exp(rng.uniform(np.log(24), np.log(0.7 * size))))
    mask, interior_mask = np.zeros((2, extent, extent), np.uint8)
    center, angle_deg = (extent / 2, extent / 2), rng.uniform(0, 180)
    kind = rng.choice(["box", "round", "heap", "person"], p=[0.45, 0.27, 0.13, 0.15])
    color = np.full((extent, extent, 3), sample_coat_colour(rng) if rng.random() < 0.45 else _sample_color(rng))
    if kind == "box":
        sides = np.array([0.7, rng.uniform(0.08, 0.65)]) * extent
        cv2.fillPoly(mask, [cv2.boxPoints((center, sides, angle_deg)).astype(np.int32)], 255, cv2.LINE_AA)
        cv2.fillPoly(interior_mask, [cv2.boxPoints((center, sides * 0.8, angle_deg)).astype(np.int32)], 255)
    elif kind == "round":
        sides = np.array([0.9, rng.uniform(0.55, 0.9)]) * extent
        cv2.ellipse(mask, (center, sides, angle_deg), 255, -1, cv2.LINE_AA)
        cv2.ellipse(interior_mask, (center, sides * rng.uniform(0.3, 0.9), angle_deg), 255, -1)
    elif kind == "heap":
        paraboloid = 1.5 - 16 * ((np.indices(mask.shape) / extent - 0.5) ** 2).sum(axis=0)
        mask[paraboloid + 0.5 * generate_noise(rng, mask.shape, extent / 5, 4) > 0] = 255
    else:
        color = _draw_person(rng, mask)
    if kind == "heap" or rng.random() < 0.35:
        texture = _sample_texture(rng, extent, textures)
        color = color * texture / (texture.mean(axis=(0, 1)) + 1)
    edge_distance_px = cv2.distanceTransform(mask, cv2.DIST_L2, 3)
    bevel_px = rng.uniform(1, 4) if kind == "round" else rng.uniform(1, edge_distance_px.max() + 2)
    height_map_px = np.sqrt(np.maximum(bevel_px**2 - (bevel_px - np.minimum(edge_distance_px, bevel_px)) ** 2, 0))
    if rng.random() < 0.6:
        color[interior_mask > 0] *= rng.uniform(0.15, 0.9) * rng.uniform(0.8, 1.2, 3)
    light = Light((rng.normal(0, 0.5), rng.normal(0, 0.5), 1), rng.uniform(0.2, 0.7), rng.uniform(0, 0.3))
    shaded = apply_shading(color.astype(np.float32), cv2.blur(height_map_px.astype(np.float32), (3, 3)), light)
    left, top = rng.integers(-extent // 2, size - extent // 2, 2)
    return Sprite(shaded, mask.astype(np.float32) / 255, int(left), int(top))


def generate_bars(rng: Rng, size: int, max_count: int = 14) -> Sprite:
    """Return up to `max_count` thin lines, parallel or diverging, that simulate a gate, a feed line or a chain."""
    alpha, highlight = np.zeros((2, size, size), np.uint8)
    start, angle, angle_step = rng.uniform(0, size, 2), rng.uniform(0, np.pi), rng.normal(0, 0.03)
    thickness = int(rng.integers(1, 6))
    pitch_px, half_length_px = thickness * rng.uniform(3, 9) + 3, rng.uniform(0.15, 1.2) * size
    for index in range(rng.integers(1, max_count + 1)):
        direction = np.array([np.cos(angle + angle_step * index), np.sin(angle + angle_step * index)])
        center = start + index * pitch_px * np.array([-np.sin(angle), np.cos(angle)])
        endpoints = [np.array([center - direction * half_length_px, center + direction * half_length_px], np.int32)]
        cv2.polylines(alpha, endpoints, False, 255, thickness, cv2.LINE_AA)
        cv2.polylines(highlight, endpoints, False, 255, max(thickness // 3, 1), cv2.LINE_AA)
    color = _sample_color(rng) * (0.7 + highlight[..., None].astype(np.float32) / 600)
    return Sprite(color, alpha.astype(np.float32) / 255)


def _generate_partitions(rng: Rng, size: int) -> Sprite:
    """Return a row of pale, pig-sized panels separated by seams, as in plastic walls and feeders."""
    color, alpha = np.zeros((size, size, 3), np.float32), np.zeros((size, size), np.uint8)
    base_color = sample_coat_colour(rng) if rng.random() < 0.4 else rng.uniform(150, 250) * rng.uniform(0.9, 1.05, 3)
    angle = rng.integers(2) * np.pi / 2 + rng.normal(0, 0.2)
    tangent, normal = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    depth_px, seam_px = rng.uniform(20, 130), rng.uniform(0, 7)
    center = size / 2 + normal * rng.choice([-1, 1]) * size * (0.5 - abs(rng.normal(0, 0.2)))
    boundaries = np.cumsum(rng.uniform(20, 110, 12)) - size
    for start, end in pairwise(boundaries):
        corners = [(start, -0.5), (end - seam_px, -0.5), (end - seam_px, 0.5), (start, 0.5)]
        polygons = [
            np.array(
                [center + tangent * u + normal * depth_px * (v + rng.normal(0, 0.03)) for u, v in corners],
                np.int32,
            )
        ]
        cv2.fillPoly(color, polygons, (base_color * rng.uniform(0.75, 1.05)).tolist())
        cv2.polylines(color, polygons, True, (base_color * rng.uniform(0.35, 1.1)).tolist(), 3)
        cv2.fillPoly(alpha, polygons, 255, cv2.LINE_AA)
    if rng.random() < 0.5:
        height_map_px = np.minimum(cv2.distanceTransform(alpha // 255, cv2.DIST_L2, 3), rng.uniform(4, 25))
        light = Light((rng.normal(0, 0.5), rng.normal(0, 0.5), 1), rng.uniform(0.3, 0.7))
        color = apply_shading(color, cv2.blur(height_map_px, (7, 7)), light)
    color *= (1 + float(rng.uniform(0.02, 0.15)) * generate_noise(rng, alpha.shape, rng.uniform(30, 120), 4))[..., None]
    return Sprite(cv2.blur(color, (2, 2)), alpha.astype(np.float32) / 255)


def _generate_glare(rng: Rng, size: int) -> Sprite:
    """Return lamps, windows or patches of sunlight: saturated in the centre, with a warm halo."""
    intensity = np.zeros((size, size), np.float32)
    start, sides = rng.uniform(0, size, 2), rng.uniform((25, 12), (150, 70))
    if rng.random() < 0.6:
        start[rng.integers(2)] = rng.choice([0, size]) + rng.normal(0, 12)
    angle_deg, step = rng.uniform(0, 180), np.eye(2)[rng.integers(2)] * rng.uniform(60, 160)
    for index in range(rng.integers(1, 4)):
        corners = cv2.boxPoints((start + index * step, sides, angle_deg)) + rng.normal(0, 5, (4, 2))
        cv2.fillPoly(intensity, [corners.astype(np.int32)], 1.0)
    intensity = cv2.GaussianBlur(intensity, (0, 0), rng.uniform(0.7, 6))
    halo_color = np.array([rng.uniform(150, 240), rng.uniform(190, 240), 245], np.float32)
    color = blend_colour(np.broadcast_to(halo_color, (size, size, 3)), (255, 255, 255), intensity**3)
    return Sprite(color, np.minimum(intensity * float(rng.uniform(0.7, 2)), 1))


def generate_panel(rng: Rng, size: int, max_width_fraction: float = 0.32) -> Sprite:
    """Return a smooth, softly lit wall or pipe, curved as by lens distortion: the likeliest false positive."""
    y, x = np.indices((size, size), np.float32) - rng.uniform(0, size, (2, 1, 1)).astype(np.float32)
    angle, curvature, half_width_px, half_length_px = rng.uniform(
        (0, -0.4, 2, 0.15 * size), (np.pi, 0.4, max_width_fraction * size / 2, size)
    ).tolist()
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    u = x * cos + y * sin  # along the panel
    v = y * cos - x * sin - curvature * u**2 / size  # across it
    alpha = np.clip(np.minimum(half_width_px - np.abs(v), half_length_px - np.abs(u)), 0, 1)
    slope, roundness, falloff = rng.uniform((-0.4, 0, 0), (0.4, 0.5, 0.9)).tolist()
    v = np.clip(v / half_width_px, -1, 1)
    shading = (1 + slope * v - roundness * v**2) * (1 - falloff * np.minimum((u / half_length_px) ** 2, 1))
    shading *= 1 + float(rng.uniform(0, 0.08)) * generate_noise(rng, shading.shape, rng.uniform(5, 60), 4)
    return Sprite(shading[..., None] * (sample_coat_colour(rng) if rng.random() < 0.5 else _sample_color(rng)), alpha)


def sample_background_patches(labeled_images: Sequence[LabeledImage], count: int) -> list[Image]:
    """Sample square patches of real floor, wall and feeder, so that the network does not learn real texture as pig.

    Args:
        labeled_images: The source images. A patch contains no instance or ignore region.
        count: The number of patches to return.

    Returns:
        Up to `count` patches, biased towards high contrast. The selection is deterministic.
    """
    rng, patches = np.random.default_rng(0), []
    for _ in range(200 * count if labeled_images else 0):
        source = labeled_images[int(rng.integers(len(labeled_images)))]
        side = int(min(source.instance_map.shape) * rng.uniform(0.2, 0.45))
        top, left = rng.integers(0, np.subtract(source.instance_map.shape, side))
        patch = source.image[top : top + side, left : left + side]
        if not source.instance_map[top : top + side, left : left + side].any() and rng.uniform(0, 45) < patch.std():
            patches.append(patch)
        if len(patches) == count:
            break
    return patches


def _sample_color(rng: Rng) -> Array:
    saturation = 0.5 if rng.random() < 0.2 else 0.08
    return (rng.uniform(15, 235) * np.exp(rng.normal(0, saturation, 3))).clip(0, 255).astype(np.float32)


def _sample_texture(rng: Rng, size: int, textures: Sequence[Image]) -> Array:
    source = textures[int(rng.integers(len(textures)))]
    scale = np.exp(rng.uniform(-0.7, 1.0))
    matrix = cv2.getRotationMatrix2D(rng.uniform(0, min(source.shape[:2]), 2), rng.uniform(0, 360), scale)
    return cv2.warpAffine(source, matrix, (size, size), borderMode=cv2.BORDER_REFLECT).astype(np.float32)


def _generate_surface(rng: Rng, size: int, textures: Sequence[Image]) -> Array:
    surface = _sample_texture(rng, size, textures)
    if rng.random() < 0.65:
        normalized = surface / (np.array(cv2.mean(surface)[:3], np.float32) + 1)
        surface = _sample_color(rng) * (1 + (normalized - 1) * float(rng.uniform(0.05, 1.2)))
    if rng.random() < 0.5:
        surface *= _generate_slat_shading(rng, size)[..., None]
    return surface


def _generate_slat_shading(rng: Rng, size: int) -> Array:
    """Return the brightness factor of a slatted or mesh floor, seen in perspective through a wide-angle lens."""
    y, x = np.indices((size, size), np.float32) - rng.uniform(0, size, (2, 1, 1)).astype(np.float32)
    angle, tilt_x, tilt_y, distortion = rng.uniform((0, -0.4, -0.4, 0), (np.pi, 0.4, 0.4, 0.3)).tolist()
    scale = (1 + distortion * (x * x + y * y) / size**2) / (1 + (tilt_x * x + tilt_y * y) / size)
    cos, sin, pitch_px = float(np.cos(angle)), float(np.sin(angle)), float(np.exp(rng.uniform(1.3, 3.5)))
    across, along = (x * cos + y * sin) * scale / pitch_px, (y * cos - x * sin) * scale / pitch_px
    slot_mask = np.clip((float(rng.uniform(0.06, 0.28)) - np.abs(across - np.rint(across))) * pitch_px + 0.5, 0, 1)
    along /= float(rng.uniform(1, 12))
    slot_mask *= np.abs(along - np.rint(along)) < rng.uniform(0.3, 0.55)
    return 1 - slot_mask * float(rng.uniform(0.25, 0.95))


def _draw_straw(rng: Rng, canvas: Canvas) -> None:
    size = len(canvas.colour)
    for brightness in rng.uniform(0.3, 1.2, 5):
        starts = rng.uniform(0, size, (int(rng.integers(30, 700)), 1, 2))
        stalks = np.concatenate([starts, starts + rng.normal(0, 9, starts.shape)], axis=1).astype(np.int32)
        cv2.polylines(canvas.colour, list(stalks), False, (np.array([110, 175, 205]) * brightness).tolist())


def _draw_person(rng: Rng, mask: Array) -> Array:
    """Draw legs, arms, trunk and head into `mask`, and return the matching colour image."""
    extent = len(mask)
    color = np.zeros((extent, extent, 3), np.float32)
    shirt_color, trouser_color, foreshortening = _sample_color(rng), _sample_color(rng), rng.uniform(0.4, 1)
    limbs = [((0.05 * side, 0.05), (0.09 * side, 0.42), 0.1, trouser_color) for side in (-1, 1)]
    limbs += [((0.12 * side, -0.22), (0.22 * side, 0.05), 0.06, shirt_color) for side in (-1, 1)]
    limbs += [((0, -0.18), (0, 0), 0.24, shirt_color), ((0, -0.36), (0, -0.36), 0.14, sample_coat_colour(rng))]
    rotation = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), 1)[:, :2]
    for start, end, width, limb_color in limbs:
        endpoints = (np.array([start, end + rng.normal(0, 0.03, 2)]) * (1, foreshortening) @ rotation.T + 0.5) * extent
        for target, value, padding in ((mask, 255, 0), (color, limb_color.tolist(), 2)):
            cv2.polylines(target, [endpoints.astype(np.int32)], False, value, int(width * extent) + 1 + padding)
    return color * (1 + 0.12 * generate_noise(rng, mask.shape, extent / 10))[..., None]
