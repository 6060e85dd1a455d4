"""Extracts short clips from real recordings."""

from itertools import takewhile

from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.video.writer import write_video


def extract_clip(path, start_s, end_s, output_path, transform=lambda image: image):
    """Re-encode an interval of a video, with `transform` applied to each frame, and return `output_path`."""
    with open_video(path) as container:
        frames = takewhile(lambda frame: frame.time_s < end_s, Decoder(container).iter_frames())
        timed_images = [
            (frame.time_s - start_s, transform(frame.get_image().copy())) for frame in frames if frame.time_s >= start_s
        ]
        write_video(output_path, timed_images, float(container.streams.video[0].average_rate), crf=12)
    return output_path
