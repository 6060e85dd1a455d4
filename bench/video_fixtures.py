"""Videos for timing benchmarks, generated from the real 15-pig clip or from a simulated pen of 15 pigs."""

import av
import cv2
import numpy as np
from common import require_data

from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.video.writer import write_video

RESTING_PROBABILITIES = {"half": 0.2, "day": 0.8}
"""By video name, for `SimulatedPen`. They leave 50% and 15% of the pigs standing."""
BURN_IN_S = 120
SIMULATED_DURATION_S = 30


def load_clip_frames():
    """Return the real clip's images, forward and then backward, so that they loop without a jump."""
    with open_video(require_data("clips/overhead_15_pigs.mp4")) as container:
        images = [frame.get_image() for frame in Decoder(container).iter_frames()]
    return images + images[-2:0:-1]


def render_simulated_frames(name):
    """Render five images a second, forward and then backward."""
    camera = Camera((1280, 720), (0, 0, 4), 680, 0, 0.2)
    pen = SimulatedPen(
        15, BURN_IN_S + SIMULATED_DURATION_S, 60, camera, (7, 4), RESTING_PROBABILITIES[name], noise_std=0
    )
    images = [pen.render_frame(BURN_IN_S + index / 5)[0] for index in range(5 * SIMULATED_DURATION_S)]
    return images + images[-2:0:-1]


def generate_noisy_frames(images, size):
    """Generate (time, image) at 25 frames a second with sensor noise, repeating each input image five times."""
    rng = np.random.default_rng(0)
    noise_images = [rng.normal(0, 3, (*size[::-1], 3)).astype(np.int8) for _ in range(7)]
    frames = (resized for image in images for resized in [cv2.resize(image, size)] * 5)
    return (
        (index / 25, cv2.add(frame, noise_images[index % 7], dtype=cv2.CV_8U)) for index, frame in enumerate(frames)
    )


def loop_packets(source_path, output_container):
    """Yield a video's packets repeatedly with increasing timestamps, ready to be muxed into `output_container`."""
    with av.open(str(source_path)) as source:
        stream = output_container.add_stream_from_template(source.streams.video[0])
        duration_s = source.duration / av.time_base
    for loop_index in range(10**6):
        with av.open(str(source_path)) as source:
            for packet in (packet for packet in source.demux(video=0) if packet.size):
                offset = round(loop_index * duration_s / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + offset, packet.dts + offset, stream
                yield packet


def write_looped_video(source_path, path, duration_s):
    """Repeat a video for `duration_s` without re-encoding, unless `path` exists, and return `path`."""
    if not path.exists():
        with av.open(str(path), "w") as container:
            for packet in loop_packets(source_path, container):
                if packet.dts * packet.time_base >= duration_s:
                    break
                container.mux(packet)
    return path


def make_benchmark_video(directory, name, size, duration_s):
    """Create or reuse a video in `directory`, and return its path.

    `name` is "moving" for the real clip, "asleep" for its first frame with the same noise, or a key of
    `RESTING_PROBABILITIES` for a simulated pen.
    """
    loop_path = directory / f"{name}-{size[1]}.mp4"
    if not loop_path.exists():
        images = render_simulated_frames(name) if name in RESTING_PROBABILITIES else load_clip_frames()
        write_video(
            loop_path, generate_noisy_frames(images[:1] * len(images) if name == "asleep" else images, size), 25, crf=22
        )
    return write_looped_video(loop_path, loop_path.with_stem(f"{loop_path.stem}-{duration_s}s"), duration_s)
