"""Alpha compositing of sprites, with a map of the instance that is visible at each pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image


@dataclass(frozen=True)
class Sprite:
    """A float32 BGR image with an opacity from 0 to 1, and the canvas position of its top left corner."""

    colour: Array
    alpha: Array
    left: int = 0
    top: int = 0
    distance_m: Array | None = None
    """Each pixel's distance from the camera, if the sprite was rendered from a 3D model."""


@dataclass(frozen=True)
class Shadow:
    """A soft shadow that a sprite casts on everything pasted before it."""

    strength: float = 0.4
    blur_px: float = 5.0
    offset_px: tuple[int, int] = (0, 0)


class Canvas:
    """An image being composited.

    Args:
        background: The initial BGR image, shape (H, W, 3), which is copied.
        instance_map: The initial instance map, which is modified in place. By default it is all background.

    Attributes:
        colour: The float32 BGR image.
        instance_map: The ID of the instance visible at each pixel, or 0 for the background, shape (H, W).
    """

    def __init__(self, background: Array, instance_map: Array | None = None) -> None:
        self.colour = background.astype(np.float32)
        self.instance_map = np.zeros(background.shape[:2], np.uint8) if instance_map is None else instance_map

    def paste_sprite(self, sprite: Sprite, instance_id: int | None, shadow: Shadow | None = None) -> None:
        """Composite a sprite over the canvas, clipping it at the edges.

        Args:
            sprite: The sprite.
            instance_id: The ID for pixels where the sprite is at least half opaque. With None they keep their IDs, as
                under a thin bar that a mask annotation would span.
            shadow: The shadow to cast, if any.
        """
        if shadow is not None:
            padding = int(2 * shadow.blur_px) + 1
            shadow_alpha = cv2.copyMakeBorder(sprite.alpha, padding, padding, padding, padding, cv2.BORDER_CONSTANT)
            shadow_alpha = cv2.blur(cv2.blur(shadow_alpha, (padding, padding)), (padding, padding))
            left, top = sprite.left - padding + shadow.offset_px[0], sprite.top - padding + shadow.offset_px[1]
            canvas_slices, patch_slices = self._compute_overlap_slices(shadow_alpha, left, top)
            self.colour[canvas_slices] *= (1 - shadow.strength * shadow_alpha[patch_slices])[..., None]
        canvas_slices, patch_slices = self._compute_overlap_slices(sprite.alpha, sprite.left, sprite.top)
        alpha = sprite.alpha[patch_slices]
        if alpha.size == 0:
            return
        self.colour[canvas_slices] = cv2.blendLinear(
            sprite.colour[patch_slices], self.colour[canvas_slices], alpha, 1 - alpha
        )
        if instance_id is not None:
            self.instance_map[canvas_slices][alpha >= 0.5] = instance_id

    def count_occluded_pixels(self, sprite: Sprite) -> Array:
        """Count the pixels of each instance that a sprite would cover, without pasting it.

        Args:
            sprite: The sprite, at its intended position.

        Returns:
            Pixel counts indexed by instance ID, shape (256,).
        """
        canvas_slices, patch_slices = self._compute_overlap_slices(sprite.alpha, sprite.left, sprite.top)
        return np.bincount(self.instance_map[canvas_slices][sprite.alpha[patch_slices] >= 0.5], minlength=256)

    def to_image(self) -> Image:
        """Return the canvas as a uint8 BGR image, clipped to the range 0 to 255."""
        return cv2.convertScaleAbs(np.maximum(self.colour, 0))

    def _compute_overlap_slices(self, patch: Array, left: int, top: int) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
        """Return the slices of the canvas and of the patch that select their intersection."""
        canvas_slices, patch_slices = [], []
        for offset, length, canvas_length in zip((top, left), patch.shape, self.instance_map.shape, strict=True):
            start = min(max(offset, 0), canvas_length)
            stop = max(min(offset + length, canvas_length), start)
            canvas_slices.append(slice(start, stop))
            patch_slices.append(slice(max(start - offset, 0), max(start - offset, 0) + stop - start))
        return tuple(canvas_slices), tuple(patch_slices)
