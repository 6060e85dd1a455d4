"""Rasterisation of 3D surfaces into shaded sprites."""

from dataclasses import dataclass

import cv2
import numpy as np

from pigbridge.array_utils import Array
from pigbridge.simulation.body import SurfacePatch
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.compositor import Sprite

_MARGIN_PX = 3
_SAMPLES_PER_PX = 1.5


@dataclass(frozen=True)
class Light:
    """A directional light with an ambient and a specular term."""

    direction: tuple[float, float, float] = (0.2, -0.3, 1.0)
    """Towards the light, in image coordinates with z towards the camera."""
    ambient: float = 0.45
    """The fraction of the light that is ambient."""
    gloss: float = 0.04
    """The strength of specular highlights."""


def apply_shading(colour: Array, height_map_px: Array, light: Light) -> Array:
    """Shade an image as a surface with diffuse and specular reflection.

    Args:
        colour: The float BGR albedo, shape (H, W, 3).
        height_map_px: The surface's height towards the camera, shape (H, W).
        light: The light.

    Returns:
        The shaded float image.
    """
    slope_x = cv2.Sobel(height_map_px, cv2.CV_32F, 1, 0, scale=1 / 8)
    slope_y = cv2.Sobel(height_map_px, cv2.CV_32F, 0, 1, scale=1 / 8)
    x, y, z = (np.divide(light.direction, np.linalg.norm(light.direction))).tolist()
    diffuse = np.maximum((z - slope_x * x - slope_y * y) / np.sqrt(1 + slope_x**2 + slope_y**2), 0)
    intensity = light.ambient + (1 - light.ambient) * diffuse
    return colour * intensity[..., None] + (255 * light.gloss * diffuse**16)[..., None]


def render_sprite(patches: list[SurfacePatch], texture: Array, camera: Camera, light: Light) -> Sprite:
    """Render a body by z-buffering dense surface samples. Shading uses smoothed depth, so that the joints blend.

    Args:
        patches: The surface, in world coordinates.
        texture: The float32 BGR skin, with rows from rump to snout.
        camera: The camera.
        light: The light.

    Returns:
        The sprite, at its position in the camera's image and with `distance_m` set.
    """
    samples = np.concatenate([_sample_patch_densely(patch, camera) for patch in patches])
    pixels = np.floor(samples[:, :2]).astype(np.int64)
    left, top = pixels[:, 0].min() - _MARGIN_PX, pixels[:, 1].min() - _MARGIN_PX
    width, height = pixels[:, 0].max() + _MARGIN_PX + 1 - left, pixels[:, 1].max() + _MARGIN_PX + 1 - top
    distance_m = samples[:, 2]
    # Each z-buffer entry has the depth key, largest for the nearest sample, above the sample's 32-bit index.
    depth_keys = ((distance_m.max() - distance_m) * 1e4).astype(np.int64)
    z_buffer = np.full(height * width, -1)
    pixel_indexes = (pixels[:, 1] - top) * width + pixels[:, 0] - left
    np.maximum.at(z_buffer, pixel_indexes, (depth_keys << 32) + np.arange(len(samples)))
    z_buffer = z_buffer.reshape(height, width)
    coverage = (z_buffer >= 0).astype(np.float32)
    visible = samples[np.where(z_buffer >= 0, z_buffer & 0xFFFFFFFF, 0)]

    px_per_m = float(camera.focal_px / distance_m.mean())
    height_map_px = (distance_m.max() - visible[..., 2]) * px_per_m * coverage
    sigma_px = max(0.008 * max(height, width), 0.9)
    smoothed_height_px, neighbourhood_height_px = (
        cv2.GaussianBlur(height_map_px, (0, 0), blur_px) / (cv2.GaussianBlur(coverage, (0, 0), blur_px) + 1e-6)
        for blur_px in (sigma_px, 3 * sigma_px)
    )
    colour = cv2.remap(texture, visible[..., 4] * (texture.shape[1] - 1), visible[..., 3] * (texture.shape[0] - 1), 1)
    ambient_occlusion = np.clip(1 - (neighbourhood_height_px - height_map_px) / (25 * sigma_px), 0.55, 1)
    # Each sample fills its whole pixel, which dilates the body by half a pixel. The soft edge compensates for that.
    alpha = np.clip(cv2.blur(coverage, (3, 3)) * 1.5 - 0.5, 0, 1) * coverage
    shaded = apply_shading(colour * ambient_occlusion[..., None], smoothed_height_px, light).astype(np.float32)
    return Sprite(shaded, alpha, int(left), int(top), visible[..., 2])


def _sample_patch_densely(patch: SurfacePatch, camera: Camera) -> Array:
    """Return rows of pixel x, pixel y, distance, texture row and texture column, dense enough to leave no holes."""
    projected = camera.project_points(patch.points_m)
    row_count, column_count = projected.shape[:2]
    grid = np.empty((row_count, column_count, 5), np.float32)
    grid[..., :3], grid[..., 3], grid[..., 4] = projected, patch.texture_rows[:, None], np.linspace(0, 1, column_count)
    steps_px = [np.linalg.norm(np.diff(projected[..., :2], axis=axis), axis=2).max() for axis in (1, 0)]
    size = [
        int(count * max(step_px * _SAMPLES_PER_PX, 1))
        for count, step_px in zip((column_count, row_count), steps_px, strict=True)
    ]
    return cv2.resize(grid, size).reshape(-1, 5)
