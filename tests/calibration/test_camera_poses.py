"""A camera that moves during a day, and `calibrate` after a move."""

import numpy as np
import pytest

import pigbridge
from pigbridge.video.writer import write_video
from tests.helpers.pen_harness import create_marked_pigs, format_floor_config
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s


def test_brief_camera_shift_keeps_metres_and_kilograms(pen_harness):
    for hour in (8, 9, 11, 12):
        pen_harness.add_video(hour=hour, duration_s=90)
    pen_harness.add_video(
        SyntheticPen(create_marked_pigs(), shift_px=(30, 12), shifted_from_s=to_unix_s(hour=10)), 20, hour=10
    )
    pen_harness.write_pen_file("", format_floor_config())
    pigs = pen_harness.run(mean_weight_kg=60).pigs
    assert (pigs["distance_m"] / pigs["distance_px"]).to_numpy() == pytest.approx(0.01, rel=0.03)
    assert pigs["weight_kg"].mean() == pytest.approx(60, abs=0.2)


def test_calibrating_from_later_video_keeps_earlier_pose(run_cli, rendered_frames, tmp_path):
    corners = "40,30 440,30 440,290 40,290"
    for day, width_m in ((2, 4), (9, 4.4), (9, 4.2)):
        video = tmp_path / f"202701{day:02}_080000.mp4"
        write_video(video, [(0, np.roll(rendered_frames[0][1], 2 * day, 1))], 5)
        lengths = ("--length", 1, 2, width_m, "--length", 2, 3, 0.65 * width_m)
        zone = ("--zone", "straw bed", "40,30 90,30 90,90")
        assert run_cli("calibrate", video, "--height", 3.2, "--corners", corners, *lengths, *zone).exit_code == 0
    poses = pigbridge.Pen.load(tmp_path / "pen.toml").all_positions
    assert [(pose.camera.calibrated_at.day, pose.floor.distances_m[0][2]) for pose in poses] == [(2, 4), (9, 4.2)]
    assert list(poses[-1].zones_px) == ["straw bed"]
