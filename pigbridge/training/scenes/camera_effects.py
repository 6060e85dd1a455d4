"""Per-scene lighting and camera artefacts. `photometric` also varies brightness, blur and noise per batch."""

import cv2
import numpy as np

from pigbridge.array_utils import Array, Image
from pigbridge.simulation.textures import generate_noise

Rng = np.random.Generator


def generate_shadow_map(rng: Rng, size: int) -> Array:
    """Return a square map of the fraction of light that passes a gate, window bars or a wall."""
    if rng.random() < 0.35:
        y, x = np.indices((size, size), np.float32) / float(rng.uniform(2, 14))
        angle = float(rng.uniform(0, np.pi))
        pattern = np.sin(x * float(np.cos(angle)) + y * float(np.sin(angle)) + generate_noise(rng, x.shape, 60, 1))
        pattern = np.minimum(pattern, generate_noise(rng, x.shape, 200, 1))
    else:
        pattern = generate_noise(rng, (size, size), rng.uniform(90, 300), 2) + float(rng.normal(0, 0.4))
    return 1 - float(rng.uniform(0.3, 0.8)) * np.clip(pattern * float(np.exp(rng.uniform(0, 3))), 0, 1)


def apply_camera_effects(rng: Rng, image: Image) -> Image:
    """Randomly apply a colour cast, high contrast, motion blur, sharpening, a timestamp overlay and JPEG artefacts."""
    if rng.random() < 0.12:
        image = cv2.transform(image, _sample_color_matrix(rng))
    if rng.random() < 0.25:
        tone_curve = (np.linspace(0, 1, 256) * rng.uniform(0.8, 1.5)) ** rng.uniform(1.1, 2.1)
        image = cv2.LUT(image, (255 * tone_curve.clip(0, 1)).astype(np.uint8))
    if rng.random() < 0.08:
        image = cv2.blur(image, (int(rng.integers(1, 6)) * 2 + 1, 1)[:: rng.choice([-1, 1])])
    if rng.random() < 0.2:
        amount = rng.uniform(0.4, 1.8)
        image = cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.7, 2.5)), -amount, 0)
    if rng.random() < 0.08:
        timestamp, origin = str(rng.integers(10**12)), rng.integers(0, len(image), 2).tolist()
        cv2.putText(image, timestamp, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.7), (255, 255, 255))
    if rng.random() < 0.5:
        jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 90))])[1]
        image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    return image


def _sample_color_matrix(rng: Rng) -> Array:
    """Return a BGR colour cast: the pink of a missing infrared filter, the red of a heat lamp, or a random one."""
    gains = np.array([(1.1, 0.7, 1.2), (0.45, 0.65, 1.3), (1, 1, 1)])[rng.choice(3, p=[0.5, 0.2, 0.3])]
    saturation = rng.uniform(0, 0.7)
    return (gains * np.exp(rng.normal(0, 0.12, 3)))[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
