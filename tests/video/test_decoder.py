"""Decoding of files as recorders write them: in any format, with bad timestamps, or with corrupt data."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video, probe_video
from pigbridge.video.timestamps import DecoderCheckpoint
from tests.helpers.video_encoding import (
    RAMP_FRAME_COUNT,
    X264_OPTIONS,
    X265_OPTIONS,
    concatenate_files,
    create_thumbnails,
    decode_by_time,
    decode_ramp,
    drop_transport_packet,
    encode_images,
    encode_ramp,
    get_images,
    truncate_keyframe,
)


@pytest.mark.parametrize(
    ("name", "codec", "container_format"),
    [
        ("a.mp4", "libx264", None),
        ("a.mkv", "libx265", None),
        ("a.avi", "mjpeg", None),
        ("b.avi", "libx264", None),
        ("a.ts", "libx264", None),
        ("a.dav", "libx264", "mpegts"),
        ("a.h264", "libx264", None),
        ("grisesti ø 猪.mp4", "libx264", None),
    ],
)
def test_common_formats_decode_every_frame_with_its_time(tmp_path, name, codec, container_format):
    path = encode_ramp(tmp_path / name, codec, container_format)
    frame_numbers, times_s, ramp_indexes = np.transpose(decode_ramp(path))
    assert probe_video(path).size == (96, 64)
    assert frame_numbers.tolist() == list(range(1, RAMP_FRAME_COUNT + 1))
    assert times_s == pytest.approx(np.arange(RAMP_FRAME_COUNT) / 10, abs=0.002)
    assert ramp_indexes == pytest.approx(np.arange(RAMP_FRAME_COUNT), abs=1)


@pytest.mark.parametrize("start_s", [0, 5000, 2**33 / 90000 - 3], ids=["zero", "offset", "wrapping"])
def test_variable_rate_times_are_relative_to_first_frame(tmp_path, start_s):
    times_s = np.cumsum([0, *np.random.default_rng(0).choice([0.04, 0.1, 0.3], RAMP_FRAME_COUNT - 1)])
    frames = decode_ramp(encode_ramp(tmp_path / "a.ts", times_s=times_s + start_s))
    assert [frame[1] for frame in frames] == pytest.approx(times_s, abs=0.002)


def test_time_is_continuous_across_timestamp_reset_and_resolution_change(tmp_path):
    first = encode_ramp(tmp_path / "a.ts", times_s=np.arange(RAMP_FRAME_COUNT) / 10 + 500)
    second = encode_ramp(tmp_path / "b.ts", size=(192, 128))
    _, times_s, ramp_indexes = np.transpose(decode_ramp(concatenate_files(tmp_path / "joined.ts", first, second)))
    assert times_s[-1] == pytest.approx(7.9, abs=0.11)
    assert ramp_indexes[-RAMP_FRAME_COUNT:] == pytest.approx(np.arange(RAMP_FRAME_COUNT), abs=1)


@pytest.mark.parametrize(
    ("name", "codec", "options", "start_s"),
    [
        ("a.mpg", "libx264", X264_OPTIONS, 0),
        ("a.mpg", "libx264", X264_OPTIONS, 18000),
        ("a.mpg", "libx265", X265_OPTIONS, 0),
        ("a.asf", "libx264", X264_OPTIONS, 0),
    ],
)
def test_frames_without_pts_get_correct_times(rendered_frames, tmp_path, name, codec, options, start_s):
    path = encode_images(tmp_path / name, create_thumbnails(rendered_frames), 25, codec, options, start_s=start_s)
    frames = decode_by_time(path)
    assert list(frames) == [round(index / 25, 2) for index in range(50)]
    assert list(decode_by_time(path, rate_hz=5)) == list(frames)[::5]
    with open_video(path) as container:
        decoder = Decoder(container)
        next(frame for frame in decoder.iter_frames() if frame.number == 24)
    assert list(decode_by_time(path, replace(decoder.checkpoint)).items()) == list(frames.items())[24:]


def test_audio_track_is_ignored(tmp_path):
    assert len(decode_ramp(encode_ramp(tmp_path / "a.mkv", audio=True))) == RAMP_FRAME_COUNT


def test_rotation_tag_is_applied(tmp_path):
    content = bytearray(encode_ramp(tmp_path / "a.mp4").read_bytes())
    offset = content.index(b"tkhd") + 44
    content[offset : offset + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)  # 90 degrees clockwise
    (tmp_path / "a.mp4").write_bytes(content)
    with open_video(tmp_path / "a.mp4") as container:
        image = next(Decoder(container).iter_frames()).get_image()
    assert image.shape == (96, 64, 3)
    assert image[:12, -12:].min() > 230


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_decoding_recovers_after_corrupt_bytes(tmp_path, name):
    content = bytearray(encode_ramp(tmp_path / name).read_bytes())
    offset = len(content) * 2 // 5
    content[offset : offset + 1500] = bytes(1500)
    (tmp_path / name).write_bytes(content)
    _, times_s, ramp_indexes = np.transpose(decode_ramp(tmp_path / name))
    assert RAMP_FRAME_COUNT - 22 <= len(times_s) < RAMP_FRAME_COUNT
    assert times_s[-1] == pytest.approx(3.9, abs=0.01)
    assert np.abs(ramp_indexes - times_s * 10).max() <= 2


@pytest.mark.parametrize("corrupt_file", [truncate_keyframe, drop_transport_packet])
@pytest.mark.parametrize(
    ("codec", "options"), [("libx265", X265_OPTIONS), ("libx264", X264_OPTIONS)], ids=["HEVC", "H.264"]
)
def test_frames_that_depend_on_corrupt_data_are_dropped(rendered_frames, tmp_path, corrupt_file, codec, options):
    intact_path = encode_images(tmp_path / "intact.ts", get_images(rendered_frames)[:30], 5, codec, options)
    expected = decode_by_time(intact_path)
    recovered = decode_by_time(corrupt_file(intact_path, tmp_path / "corrupt.ts"))
    assert recovered.items() <= expected.items()
    assert [time_s for time_s in recovered if time_s >= 2] == list(expected)[20:]


def test_lost_frames_advance_time_when_fps_is_overridden(rendered_frames, tmp_path):
    intact_path = encode_images(tmp_path / "intact.ts", get_images(rendered_frames)[:30], 25)
    recovered = decode_by_time(drop_transport_packet(intact_path, tmp_path / "corrupt.ts"), fps=0.5)
    assert recovered.items() <= decode_by_time(intact_path, fps=0.5).items()
    assert max(recovered) == 58


@pytest.mark.parametrize("name", ["a.mp4", "b.avi", "a.h264", "a.ts"])
def test_decoding_resumes_exactly_after_checkpoint(tmp_path, name):
    path = encode_ramp(tmp_path / name)
    with open_video(path) as container:
        decoder = Decoder(container)
        next(frame for frame in decoder.iter_frames() if frame.number == 24)
    assert decoder.checkpoint.keyframe_packet_index > 0
    assert decode_ramp(path, DecoderCheckpoint(**vars(decoder.checkpoint))) == decode_ramp(path)[24:]


@pytest.mark.parametrize(("rate_hz", "expected_count"), [(0, 40), (5, 20), (3, 12), (25, 40)])
def test_rate_samples_frames_by_time(tmp_path, rate_hz, expected_count):
    with open_video(encode_ramp(tmp_path / "a.mp4")) as container:
        assert len(list(Decoder(container).iter_frames(rate_hz))) == expected_count
