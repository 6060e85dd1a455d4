"""Coat augmentation for cut-outs, so that training data from two pens generalises to other breeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.simulation.compositor import Sprite
from pigbridge.simulation.raster import Light, apply_shading
from pigbridge.simulation.textures import add_blemishes, blend_colour, generate_noise, sample_coat_colour

Rng = np.random.Generator


@dataclass(frozen=True)
class CoatStyle:
    """Appearance parameters common to all pigs in one scene.

    Attributes:
        base_color: The BGR coat colour, or None to sample one for each pig.
        spot_probability: The probability that a pig is spotted.
        dirt_probability: The probability that a pig is dirty.
        flatness: The fraction of shading that is removed, as under diffuse light or in glare.
        mud_texture: A texture that partly covers the pigs, or None.
    """

    base_color: Array | None
    spot_probability: float
    dirt_probability: float
    flatness: float
    mud_texture: Image | None

    @classmethod
    def sample_random(cls, rng: Rng, textures: Sequence[Image]) -> "CoatStyle":
        """Sample a style, taking its mud texture, if any, from `textures`."""
        return cls(
            sample_coat_colour(rng) if rng.random() < 0.75 else None,
            rng.choice([0.02, 0.3, 1], p=[0.76, 0.16, 0.08]),
            rng.choice([0.05, 1], p=[0.7, 0.3]),
            float(rng.uniform(0.2, 0.6)) if rng.random() < 0.25 else 0.0,
            textures[int(rng.integers(len(textures)))] if rng.random() < 0.25 else None,
        )

    def apply_to_sprite(
        self, rng: Rng, sprite: Sprite, mean_color: Array, length_px: float, *, is_rendered: bool
    ) -> None:
        """Recolour `sprite` in place, given its current mean colour and its body length."""
        color = (sample_coat_colour(rng) if self.base_color is None else self.base_color) * np.exp(rng.normal(0, 0.06))
        if is_rendered or rng.random() < 0.8:
            sprite.colour[:] *= (0.88 * color / mean_color).astype(np.float32)
        if not is_rendered and rng.random() < 0.4:
            sprite.colour[:] = _relight_sprite(rng, sprite, length_px)
        if self.flatness:
            sprite.colour[:] = sprite.colour * (1 - self.flatness) + color * self.flatness
        sprite.colour[:] = add_blemishes(rng, sprite.colour, length_px, self.spot_probability, self.dirt_probability)
        if self.mud_texture is not None:
            sprite.colour[:] = _add_mud(rng, sprite.colour, self.mud_texture, length_px)


def _add_mud(rng: Rng, color: Array, texture: Image, length_px: float) -> Array:
    matrix = cv2.getRotationMatrix2D(rng.uniform(0, 200, 2), rng.uniform(0, 360), length_px / rng.uniform(120, 400))
    mud = cv2.warpAffine(texture, matrix, color.shape[1::-1], borderMode=cv2.BORDER_REFLECT)[..., 1].astype(np.float32)
    opacity = np.clip(
        0.5 * generate_noise(rng, color.shape, length_px * rng.uniform(0.15, 0.5)) + rng.uniform(0, 1), 0, 1
    )
    tint = np.array([0.8, 0.95, 1], np.float32) * float(rng.uniform(0.3, 0.9))
    return blend_colour(color, color * (mud / (mud.mean() + 1)).clip(0.3, 1.7)[..., None] * tint, opacity)


def _relight_sprite(rng: Rng, sprite: Sprite, length_px: float) -> Array:
    """Shade a real cut-out from a random light direction, with its blurred alpha as the height map."""
    kernel_px = max(int(length_px * 0.12), 1) | 1
    height_map_px = cv2.blur(sprite.alpha, (kernel_px, kernel_px), borderType=cv2.BORDER_CONSTANT)
    height_map_px = cv2.blur(height_map_px, (kernel_px, kernel_px), borderType=cv2.BORDER_CONSTANT) * kernel_px * 2
    return apply_shading(
        sprite.colour, height_map_px, Light((rng.normal(0, 0.6), rng.normal(0, 0.6), 1), rng.uniform(0.2, 0.7))
    )
