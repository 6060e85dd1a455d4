"""Image degradations that occur on farms. Each function is deterministic, and returns a new BGR image."""

import io
import zlib

import av
import cv2
import numpy as np

from pigbridge.video.frame import decode_jpeg, encode_jpeg

WHITE = (255, 255, 255)


def simulate_lights_off(image, noise=8.0, grain_px=3, seed=0):
    """Return sensor noise over an invisibly faint copy of the image. `noise` is in grey levels."""
    return _to_bgr(18 + 0.025 * _to_gray(image) + noise * _generate_noise(image, grain_px, seed))


def simulate_no_signal(image, text="2027-01-02 00:00:00"):
    """Return a black frame with a clock, as a recorder writes without light or signal."""
    return add_caption(np.full_like(image, 12), text)


def add_caption(image, text="2027-01-02 00:00:00", position=(0.02, 0.07)):
    """Draw white text. `position` is its origin, as fractions of the width and height."""
    height, width = image.shape[:2]
    origin = (round(position[0] * width), round(position[1] * height))
    return cv2.putText(image.copy(), text, origin, cv2.FONT_HERSHEY_SIMPLEX, width / 900, WHITE, max(width // 300, 1))


def dim_image(image, gain, noise=1.5, seed=0):
    """Simulate dusk: multiply by `gain`, and add noise."""
    return _to_bgr(gain * image + noise * _generate_noise(image, 1, seed)[..., None])


def simulate_infrared(image, seed=0):
    """Return a noisy monochrome image, lit by an on-camera lamp that barely reaches the corners."""
    illumination = 0.2 + 1.05 * np.exp(-((_compute_distance_map(image, (0.5, 0.5)) / 0.33) ** 2))
    return _to_bgr(illumination * _to_gray(image) + 6 * _generate_noise(image, 1, seed))


def add_cobweb(image, thread_count=40, seed=0):
    """Draw bright, defocused strands across the image."""
    rng, (height, width) = np.random.default_rng(seed), image.shape[:2]
    strands = np.zeros((height, width), np.uint8)
    for _ in range(thread_count):
        endpoints = (rng.random((2, 2)) * (width, height)).astype(np.int32)
        cv2.polylines(strands, [endpoints], False, 215, max(round(width * rng.uniform(0.004, 0.013)), 1))
    return _blend_with_level(image, cv2.GaussianBlur(strands / 255, (0, 0), width / 250), 255)


def add_condensation(image, blur=0.012):
    """Simulate a fogged lens. `blur` is the Gaussian's sigma, as a fraction of the width."""
    blurred = cv2.GaussianBlur(image, (0, 0), blur * image.shape[1])
    return _to_bgr(0.65 * blurred + 70 + 3 * _generate_noise(image, 1, 0)[..., None])


def add_lens_occlusion(image, position=(0.5, 0.5), radius=0.22):
    """Draw a dark disc with a soft edge, like a fly on the lens. `radius` is a fraction of the width."""
    return _blend_with_level(
        image, 0.92 * np.clip((radius - _compute_distance_map(image, position)) / 0.05 + 0.5, 0, 1), 5
    )


def add_puddles(image, seed=0):
    """Cover about half of the image with dark puddles that have specular highlights."""
    puddles = np.clip(8 * _generate_noise(image, image.shape[1] // 9, seed), 0, 1)
    highlights = np.clip(3 * (_generate_noise(image, image.shape[1] // 60, seed + 1) - 1.6), 0, 1)
    return _blend_with_level(image * (1 - 0.5 * puddles[..., None]), puddles * highlights, 240)


def move_camera(image, shift_fraction, zoom=1, rotation_deg=0):
    """Rotate and zoom about the centre, then shift right by `shift_fraction` of the width."""
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), rotation_deg, zoom) + np.array(
        [(0, 0, shift_fraction * width), (0, 0, 0)]
    )
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT_101)


def apply_compression(image, crf=23):
    """Apply H.264 compression as a recorder does, then JPEG compression as the store does."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="h264") as container:
        stream = container.add_stream("libx264", 5, {"crf": str(crf), "preset": "veryfast", "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = (side // 2 * 2 for side in image.shape[:2])
        container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="bgr24")) + stream.encode())
    buffer.seek(0)
    with av.open(buffer, format="h264") as container:
        return decode_jpeg(encode_jpeg(next(container.decode(video=0)).to_ndarray(format="bgr24")))


def _to_gray(image):
    return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def _generate_noise(image, grain_px, seed):
    """Return noise of about unit variance. It is seeded by the image too, because shared noise makes images match."""
    height, width = image.shape[:2]
    rng = np.random.default_rng([seed, zlib.crc32(image.tobytes())])
    coarse_noise = rng.standard_normal((height // grain_px, width // grain_px), np.float32)
    return cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC)


def _compute_distance_map(image, position):
    """Return each pixel's distance from `position`, as a fraction of the width."""
    height, width = image.shape[:2]
    rows, columns = np.ogrid[:height, :width]
    return np.hypot(columns - position[0] * width, rows - position[1] * height) / width


def _blend_with_level(image, opacity, level):
    return _to_bgr(image + opacity[..., None] * (float(level) - image))


def _to_bgr(levels):
    image = np.clip(levels, 0, 255).round().astype(np.uint8)
    return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
