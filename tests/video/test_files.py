from fractions import Fraction

import pytest

import pigbridge
from pigbridge.video.files import find_videos, probe_video
from tests.helpers.video_encoding import encode_ramp


def test_pixel_aspect_tag_scales_display_size(tmp_path):
    video = probe_video(encode_ramp(tmp_path / "a.mp4", pixel_aspect=Fraction(3, 2)))
    assert (video.size, video.coded_size) == ((144, 64), (96, 64))


def test_oversized_frame_is_rejected(tmp_path):
    with pytest.raises(pigbridge.VideoError, match="8192"):
        probe_video(encode_ramp(tmp_path / "a.avi", "mjpeg", size=(8400, 32)))


@pytest.mark.parametrize(
    "names",
    [
        [f"{part}.avi" for part in range(1, 13)],
        ["GX010042.MP4", "GX020042.MP4", "GX010043.MP4"],
        ["GOPR0042.MP4", "GP010042.MP4", "GOPR0043.MP4"],
    ],
)
def test_numbered_parts_are_found_in_order_despite_shell_sorting(tmp_path, names):
    paths = [tmp_path / name for name in names]
    for path in paths:
        path.touch()
    assert find_videos([tmp_path]) == find_videos(sorted(paths)) == paths
