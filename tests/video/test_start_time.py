import struct
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from pigbridge.store.source import Video
from pigbridge.video.files import probe_video
from pigbridge.video.start_time import resolve_start_time
from tests.helpers.video_encoding import create_thumbnails, encode_images


@pytest.mark.parametrize(
    "name",
    [
        "20270102_083005.mp4",
        "ch01_20270102083005.mp4",
        "NVR_ch3_main_20270102083005_20270102090000.dav",
        "RecM01_20270102_083005_084500_6732828_1A2B.mp4",
        "192.168.1.64_01_20270102083005123.mp4",
        "pen 3 2027-01-02 08.30.05.mkv",
        "2027-01-02T08-30-05.ts",
        "cam/2027-01-02/001/dav/08/08.30.05-08.45.00[R][0@0][0].dav",
        "backup_20260101_120000/2027-01-02/083005.mp4",
        "1798878605.mp4",
    ],
)
def test_start_time_is_parsed_from_recorder_file_names(name):
    start = resolve_start_time(None, name, None, ZoneInfo("UTC"))
    assert datetime.fromtimestamp(start.unix_s, UTC) == datetime(2027, 1, 2, 8, 30, 5, tzinfo=UTC)


@pytest.mark.parametrize("name", ["pen3.mp4", "GOPR0042.mp4", "20271399_250000.mp4", "copied_20270102_083005/pen.mp4"])
def test_name_without_timestamp_gives_no_start_time(name):
    assert resolve_start_time(None, name, "1970-01-01T00:00:00Z", ZoneInfo("UTC")) is None


def test_metadata_resolves_ambiguous_date_order():
    start = resolve_start_time(None, "03-04-2027 08.30.05.mp4", "2027-04-03T06:45:00Z", ZoneInfo("UTC"))
    assert start.unix_s == datetime(2027, 4, 3, 8, 30, 5, tzinfo=UTC).timestamp()


def test_avi_date_tag_is_local_time(rendered_frames, tmp_path):
    path = encode_images(tmp_path / "a.avi", create_thumbnails(rendered_frames)[:3], codec="mjpeg", options={})
    content = bytearray(path.read_bytes())
    offset, date = content.index(b"JUNK"), b"SAT JAN 02 08:30:05 2027\n\0"
    (junk_size,) = struct.unpack_from("<I", content, offset + 4)
    riff_chunks = b"IDIT" + struct.pack("<I", len(date)) + date + b"JUNK" + struct.pack("<I", junk_size - len(date) - 8)
    content[offset : offset + len(riff_chunks)] = riff_chunks
    path.write_bytes(content)
    start = resolve_start_time(None, "a.avi", probe_video(path).creation_time, ZoneInfo("Europe/Copenhagen"))
    assert start.unix_s == datetime(2027, 1, 2, 7, 30, 5, tzinfo=UTC).timestamp()


def test_stored_video_without_hints_keeps_its_original_start():
    video = Video.model_validate_json('{"video_id": "a", "name": "pen3_20270102_0001.mp4"}')
    assert video.stated_start == datetime(2027, 1, 2, 0, 1)
