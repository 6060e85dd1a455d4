"""A video frame that is converted lazily to each requested size, and basic image utilities."""

from collections.abc import Callable

import cv2
import numpy as np

from pigbridge.array_utils import Image
from pigbridge.errors import InputError

MAX_SIDE_PX = 8192
MIN_SIDE_PX = 16
Size = tuple[int, int]
"""Width and height."""


class Frame:
    """An upright image with square pixels, and its position in the video."""

    def __init__(self, size: Size, convert: Callable[[Size], Image], number: int = 0, time_s: float = 0.0) -> None:
        """Initialise the frame.

        Args:
            size: The resolution that all pixel coordinates refer to.
            convert: Returns the BGR image at a requested size. It is called once for each size.
            number: Frame number in the video, from 1 as in MOT files.
            time_s: Timestamp.

        Raises:
            InputError: If `size` is outside the supported range.
        """
        validate_frame_size(size)
        self.size, self.number, self.time_s = size, number, time_s
        self._convert = convert
        self._images: dict[Size, Image] = {}

    @classmethod
    def from_image(cls, image: Image, number: int = 0, time_s: float = 0.0) -> "Frame":
        """Wrap an OpenCV image.

        Args:
            image: uint8 array: greyscale, BGR or BGRA.
            number: Frame number in the video.
            time_s: Timestamp.

        Returns:
            A frame of the image's size. A BGR image is not copied.

        Raises:
            InputError: If the type, shape or size of `image` is unsupported.
        """
        if not isinstance(image, np.ndarray) or image.dtype != np.uint8:
            actual_type = image.dtype if isinstance(image, np.ndarray) else type(image).__name__
            raise InputError(f"An image must be a uint8 NumPy array in BGR order, not {actual_type}.")
        if image.ndim not in (2, 3) or image.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"An image must be height x width x 3 (BGR), not {image.shape}.")
        validate_frame_size((image.shape[1], image.shape[0]))
        if image.shape[2:] != (3,):
            image = cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)
        return cls((image.shape[1], image.shape[0]), lambda size: resize_image(image, size), number, time_s)

    def get_image(self, size: Size | None = None) -> Image:
        """Return the frame's pixels.

        Args:
            size: Output size, or None for the frame's size.

        Returns:
            The BGR image. It is cached, so callers must not modify it.
        """
        size = size or self.size
        if size not in self._images:
            self._images[size] = self._convert(size)
        return self._images[size]

    def get_scaled_image(self, scale: float) -> Image:
        """Return the frame's pixels at a relative size.

        Args:
            scale: Factor applied to both sides.

        Returns:
            The BGR image. It is cached, so callers must not modify it.
        """
        return self.get_image(self.compute_scaled_size(scale))

    def compute_scaled_size(self, scale: float) -> Size:
        """Return `size` times `scale`, rounded, with at least one pixel on each side."""
        return max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)


def validate_frame_size(size: Size) -> None:
    """Raise `InputError` unless both sides are from `MIN_SIDE_PX` to `MAX_SIDE_PX`."""
    if min(size) < MIN_SIDE_PX or max(size) > MAX_SIDE_PX:
        raise InputError(
            f"The image size is {size[0]}x{size[1]}. Its sides must be from {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels."
        )


def encode_jpeg(image: Image, quality: int = 65) -> bytes:
    """Encode an image as JPEG.

    Args:
        image: BGR image.
        quality: From 0 to 100.

    Returns:
        The content of a JPEG file.
    """
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1])[1].tobytes()


def decode_jpeg(jpeg: bytes) -> Image:
    """Decode a JPEG image.

    Args:
        jpeg: The content of a valid JPEG file.

    Returns:
        The BGR image.
    """
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def resize_image(image: Image, size: Size) -> Image:
    """Resize by repeated halving, which is as smooth as area interpolation and several times faster.

    Args:
        image: The input image.
        size: Output size.

    Returns:
        The resized image, or `image` itself if it already has that size.
    """
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[1::-1] == size else cv2.resize(image, size)
