"""Procedural textures: noise, coats, dirt, spray marks and painted numbers. Colours are BGR, from 0 to 255."""

import cv2
import numpy as np

from pigbridge.array_utils import Array

PINK = np.array([178, 184, 216], np.float32)
SKIN_SIZE = (128, 96)
"""The shape of a skin texture: rows from rump to snout, and columns around the body, with the spine in the middle."""
_GIRTH_PX = 136
"""The width that a skin texture would have if its pixels were square on the body."""
_GLYPH_CANVAS_PX = 128
_SPRAY_COLOURS = [(60, 50, 200), (190, 90, 40), (80, 150, 40), (150, 50, 140), (40, 40, 40)]


def generate_noise(rng: np.random.Generator, shape: tuple[int, ...], grain_px: float, octaves: int = 3) -> Array:
    """Generate smooth fractal noise.

    Args:
        rng: The source of randomness.
        shape: The height and width. Further dimensions are ignored.
        grain_px: The approximate width of the largest features.
        octaves: The number of scales, each half the size of the previous one.

    Returns:
        A float32 array of shape (height, width), with a mean of about 0 and a standard deviation of about 1.
    """
    height, width = shape[:2]
    noise = np.zeros((2, 2), np.float32)
    for octave in range(octaves):
        cell_px = max(grain_px / 2**octave, 1.0)
        row_count, column_count = int(height / cell_px) + 2, int(width / cell_px) + 2
        noise = cv2.resize(noise, (column_count, row_count), interpolation=cv2.INTER_CUBIC)
        noise += rng.standard_normal((row_count, column_count), np.float32) * 0.6**octave
    return cv2.resize(noise, (width, height))


def blend_colour(image: Array, colour: Array | tuple[float, ...], alpha: Array) -> Array:
    """Blend a colour or a second image into an image.

    Args:
        image: A float image, shape (H, W, 3).
        colour: One colour, or an image of the same shape.
        alpha: The weight of `colour` at each pixel, from 0 to 1, shape (H, W).

    Returns:
        A new float image.
    """
    return image + (np.asarray(colour, np.float32) - image) * alpha[..., None].astype(np.float32, copy=False)


def sample_coat_colour(rng: np.random.Generator) -> Array:
    """Sample a coat colour. Most are pale, and some are red-brown or black.

    Args:
        rng: The random generator.

    Returns:
        A float32 BGR colour, shape (3,).
    """
    base_colour = [PINK, (200, 200, 208), (150, 175, 212), (62, 92, 150), (52, 50, 54)][
        rng.choice(5, p=[0.52, 0.17, 0.15, 0.08, 0.08])
    ]
    return (np.asarray(base_colour) * rng.uniform(0.75, 1.12) * rng.uniform(0.95, 1.05, 3)).astype(np.float32)


def add_blemishes(
    rng: np.random.Generator, image: Array, length_px: float, spot_probability: float, dirt_probability: float
) -> Array:
    """Randomly add dark spots and dirt.

    Args:
        rng: The source of randomness.
        image: A float image or skin texture of a pig, which is not modified.
        length_px: The pig's length in that image, which scales the blemishes.
        spot_probability: The probability of adding spots.
        dirt_probability: The probability of adding dirt.

    Returns:
        The blemished image, or `image` itself if nothing was added.
    """
    if rng.random() < spot_probability:
        spot_noise = generate_noise(rng, image.shape, length_px * rng.uniform(0.04, 0.3)) - rng.uniform(0.1, 1.3)
        opacity = np.clip(spot_noise * rng.uniform(1.5, 8), 0, 1) * rng.uniform(0.4, 0.88)
        image = image * (1 - opacity[..., None])
    if rng.random() < dirt_probability:
        dirt_noise = generate_noise(rng, image.shape, length_px * rng.uniform(0.03, 0.25), 4) + rng.uniform(-0.6, 0.6)
        opacity = np.clip(dirt_noise * 0.6, 0, 1) * rng.uniform(0.3, 1)
        image = image * (1 - opacity[..., None] * np.array([0.68, 0.6, 0.54], np.float32))
    return image


def generate_plain_skin(rng: np.random.Generator, colour: Array) -> Array:
    """Generate an unmarked, faintly mottled skin texture with a redder snout and ears.

    Args:
        rng: The source of randomness.
        colour: The base colour, shape (3,).

    Returns:
        A float32 texture of `SKIN_SIZE`.
    """
    mottling = 1 + rng.uniform(0.01, 0.04) * generate_noise(rng, SKIN_SIZE, 20, 5)
    skin = colour * mottling[..., None]
    skin[-3:] *= 1 - rng.uniform(0.2, 1) * np.array([0.2, 0.24, 0.08], np.float32)
    return skin.astype(np.float32)


def add_spray_marks(rng: np.random.Generator, skin: Array) -> Array:
    """Paint two or three random strokes of one colour on a pig's back.

    Args:
        rng: The random generator.
        skin: A BGR texture of size `SKIN_SIZE`.

    Returns:
        A painted copy of `skin`.
    """
    paint_mask = np.zeros(SKIN_SIZE, np.float32)
    for _ in range(rng.integers(2, 4)):
        start = rng.uniform((38, 12), (58, 88))
        stroke = start + np.cumsum(rng.normal(0, (6, 8), (3, 2)), axis=0)
        cv2.polylines(paint_mask, [np.vstack([start, stroke]).astype(np.int32)], False, 1.0, int(rng.integers(3, 7)))
    return blend_colour(
        skin, _SPRAY_COLOURS[rng.integers(len(_SPRAY_COLOURS))], cv2.GaussianBlur(paint_mask, (0, 0), 1.2) * 0.8
    )


def render_number(number: int, size: tuple[int, int], centre_px: Array, height_px: float, rotation_deg: float) -> Array:
    """Render a number in a typeface that the OCR model was not trained on.

    Args:
        number: The number. If it is negative, its absolute value is drawn mirrored.
        size: The width and height of the result.
        centre_px: The position of the number's centre.
        height_px: The height of the digits.
        rotation_deg: The anticlockwise rotation.

    Returns:
        A float32 coverage mask from 0 to 1.
    """
    glyphs, text = np.zeros((_GLYPH_CANVAS_PX, _GLYPH_CANVAS_PX), np.uint8), str(abs(number))
    (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 2, 1)
    origin = (_GLYPH_CANVAS_PX - width) // 2, (_GLYPH_CANVAS_PX + height) // 2
    cv2.putText(glyphs, text, origin, cv2.FONT_HERSHEY_SIMPLEX, 2, 255, 1)
    left, top, width, height = cv2.boundingRect(glyphs)
    glyphs = cv2.dilate(glyphs, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (3, 3)))
    matrix = cv2.getRotationMatrix2D((0, 0), rotation_deg, height_px / height)
    matrix[:, 0] *= np.sign(number) * (0.85 if len(text) > 1 else 1)
    matrix[:, 2] = centre_px - matrix[:, :2] @ (left + width / 2, top + height / 2)
    return cv2.warpAffine(cv2.GaussianBlur(glyphs, (0, 0), 1.5), matrix, size).astype(np.float32) / 255


def add_painted_number(rng: np.random.Generator, skin: Array, number: int) -> Array:
    """Return a copy of a skin texture with `number` painted across the back, with its top towards the head."""
    (row_count, column_count), height_px, rotation_deg = SKIN_SIZE, rng.uniform(22, 28), rng.normal(0, 6)
    paint_mask = render_number(
        number, (_GIRTH_PX, row_count), rng.normal((_GIRTH_PX / 2, 70), (1, 4)), height_px, rotation_deg
    )
    paint_mask = cv2.resize(paint_mask, (column_count, row_count), interpolation=cv2.INTER_AREA)
    return blend_colour(skin, _SPRAY_COLOURS[rng.integers(len(_SPRAY_COLOURS))], paint_mask[::-1] * 0.8)
