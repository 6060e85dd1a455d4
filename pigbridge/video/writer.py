"""H.264 video encoding."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import cv2

from pigbridge.array_utils import Image
from pigbridge.file_io import open_atomic

_TIME_BASE_S = Fraction(1, 1000)


def write_video(path: Path, frames: Iterable[tuple[float, Image]], rate_hz: float, crf: int = 23) -> None:
    """Encode frames as H.264, and write the file atomically.

    Args:
        path: Output file. Its suffix selects the container format.
        frames: Pairs of a time in seconds and a BGR image. Odd sides are padded by a pixel, as the encoder requires.
        rate_hz: Nominal frame rate.
        crf: x264 constant rate factor. Lower values give higher quality.
    """
    with open_atomic(path) as temporary_path, av.open(str(temporary_path), "w") as container:
        options = {"crf": str(crf), "preset": "veryfast"}
        stream = container.add_stream("libx264", Fraction(rate_hz).limit_denominator(1000), options)
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, codec.thread_type = "yuv420p", _TIME_BASE_S, "AUTO"
        for index, (time_s, image) in enumerate(frames):
            image = cv2.copyMakeBorder(image, 0, len(image) % 2, 0, image.shape[1] % 2, cv2.BORDER_REPLICATE)
            if not index:
                codec.height, codec.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = round(time_s / _TIME_BASE_S), _TIME_BASE_S
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
