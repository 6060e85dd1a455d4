"""Encodes, corrupts and decodes small video files, in the formats that recorders write."""

import os
from fractions import Fraction

import av
import cv2
import numpy as np

from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from tests.helpers.pen_harness import OLD_FILE_TIMES

RAMP_FRAME_COUNT = 40
X264_OPTIONS = {"preset": "veryfast", "g": "10", "sc_threshold": "0"}
X265_OPTIONS = {"preset": "ultrafast", "x265-params": "log-level=none:keyint=10:open-gop=0:pools=2"}
TS_PACKET_BYTES = 188


def encode_ramp(
    path,
    codec="libx264",
    container_format=None,
    times_s=None,
    size=(96, 64),
    pixel_aspect=None,
    audio=False,
    x264_params=None,
):
    """Write a video whose frame `i` has brightness 5 i, a noisy strip, and a white block in its top left corner."""
    rng = np.random.default_rng(0)
    with av.open(str(path), "w", container_format) as container:
        options = {"g": "10"} | ({} if codec in ("libx265", "mjpeg") else {"sc_threshold": "0"})
        options |= {"x265-params": "log-level=none:keyint=10"} if codec == "libx265" else {}
        options |= {"x264-params": x264_params} if x264_params else {}
        stream = container.add_stream(codec, 10, options, width=size[0], height=size[1])
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if times_s is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        if audio:
            audio_stream = container.add_stream("mp2", 16000)
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 64000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 16000, 0
            container.mux(audio_stream.encode(silence))
        for index in range(RAMP_FRAME_COUNT):
            image = np.full((size[1], size[0], 3), 5 * index, np.uint8)
            image[:16, :16], image[-16:] = 255, rng.integers(0, 255, (16, size[0], 3))
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = (
                (index, Fraction(1, 10)) if times_s is None else (round(1000 * times_s[index]), Fraction(1, 1000))
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_ramp(path, checkpoint=None):
    """Return each frame's number, its time, and the index that its brightness encodes."""
    with open_video(path) as container:
        return [
            (frame.number, frame.time_s, round(frame.get_image()[24:40, 40:56].mean() / 5))
            for frame in Decoder(container, checkpoint).iter_frames()
        ]


def encode_images(path, images, fps=5, codec="libx264", options=X264_OPTIONS, start_s=0, audio_s=0):
    """Write images as a video with an old modification time, and `audio_s` seconds of silence."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, options, width=images[0].shape[1], height=len(images[0]))
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        packets = []
        if audio_s:
            audio_stream = container.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_s), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            packets = audio_stream.encode(silence) + audio_stream.encode()
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = start_s * fps + index, Fraction(1, fps)
            packets += stream.encode(frame)
        container.mux(packets + stream.encode())
    os.utime(path, OLD_FILE_TIMES)
    return path


def decode_by_time(path, checkpoint=None, rate_hz=None, **decoder_options):
    """Return each frame's pixels as bytes, keyed by its time rounded to 0.01 s."""
    with open_video(path) as container:
        frames = Decoder(container, checkpoint, **decoder_options).iter_frames(rate_hz)
        return {round(frame.time_s, 2): frame.get_image().tobytes() for frame in frames}


def get_images(rendered_frames):
    return [image for _, image, _ in rendered_frames]


def create_thumbnails(rendered_frames):
    """Return the first 50 frames at 96x64."""
    return [cv2.resize(image, (96, 64)) for image in get_images(rendered_frames)[:50]]


def concatenate_files(output_path, *input_paths):
    output_path.write_bytes(b"".join(path.read_bytes() for path in input_paths))
    return output_path


def truncate_keyframe(input_path, output_path):
    """Copy a video, without the second half of packet 10, which is its second keyframe."""
    with av.open(str(input_path)) as source, av.open(str(output_path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            copy = av.Packet(bytes(packet)[: packet.size // 2 if index == 10 else None])
            copy.pts, copy.dts, copy.time_base, copy.stream = packet.pts, packet.dts, packet.time_base, stream
            copy.is_keyframe = packet.is_keyframe
            output.mux(copy)
    return output_path


def drop_transport_packet(input_path, output_path):
    """Copy an MPEG-TS file, without one transport packet of its second keyframe."""
    with av.open(str(input_path)) as source:
        offset = list(source.demux())[10].pos + 3 * TS_PACKET_BYTES
    content = input_path.read_bytes()
    output_path.write_bytes(content[:offset] + content[offset + TS_PACKET_BYTES :])
    return output_path
