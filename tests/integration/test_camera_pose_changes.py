"""Calibration across days on which the camera moves, or only appears to."""

import os

import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.video.writer import write_video
from tests.helpers import degradations
from tests.helpers.diagnostics import has_diagnostic, list_codes
from tests.helpers.pen_harness import (
    OLD_FILE_TIMES,
    assert_same_days,
    create_marked_pigs,
    format_floor_config,
    get_mean_weights,
)
from tests.helpers.store_scenarios import get_video_durations_s
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import MIN_TRACKING_RATE_HZ, to_unix_s


def create_shifted_pen(shift_day):
    """Create a pen whose camera is shifted from the start of `shift_day` on."""
    return SyntheticPen(create_marked_pigs(), shift_px=(30, 12), shifted_from_s=to_unix_s(shift_day, 0))


def test_recalibration_after_camera_move_preserves_earlier_days(pen_harness):
    pen_harness.add_daily_videos(range(4), create_shifted_pen(2))
    pen_harness.write_pen_file("", format_floor_config(12.8, to_unix_s(0)))
    before = pen_harness.run(mean_weight_kg=60)
    assert before.pen["mean_distance_m"].notna().tolist() == [True, True, False, False]
    assert has_diagnostic(
        before, DiagnosticCode.CAMERA_MOVED_NEEDS_CALIBRATION, local_time="2027-01-04 08:00:00", is_return=False
    )
    pen_harness.write_pen_file("", format_floor_config(6.4, to_unix_s(3)))
    after = pen_harness.report()
    assert_same_days(after.daily.head(10), before.daily.head(10))
    assert (after.pen["mean_distance_m"] / after.pen["mean_distance_px"]).tolist() == pytest.approx(
        [0.01, 0.01, 0.005, 0.005], rel=0.03
    )
    pen_harness.write_pen_file(
        "",
        format_floor_config(6.4, to_unix_s(3))
        + "[[positions]]"
        + format_floor_config(12.8, to_unix_s(0), "positions."),
    )
    pen_harness.output_directory = pen_harness.directory / "another"
    assert pen_harness.run().pen["mean_distance_m"].tolist() == after.pen["mean_distance_m"].tolist()


def test_temporary_camera_move_affects_only_its_own_day(pen_harness):
    pen_harness.add_daily_videos([0, 2])
    pen_harness.add_daily_videos([1], create_shifted_pen(1))
    pen_harness.write_pen_file("", format_floor_config())
    results = pen_harness.run(mean_weight_kg=60)
    assert results.pen["mean_distance_m"].notna().tolist() == [True, False, True]
    assert get_mean_weights(results)[2] == pytest.approx(60, rel=0.02)
    assert has_diagnostic(results, DiagnosticCode.CAMERA_MOVED, local_time="2027-01-04 08:00:00", is_return=True)


def test_camera_move_is_detected_when_first_video_is_dark(pen_harness):
    pen = SyntheticPen(
        create_marked_pigs(),
        shift_px=(30, 12),
        shifted_from_s=to_unix_s(2, 0),
        dark_intervals=[(to_unix_s(0, 0), to_unix_s(0, 6))],
    )
    pen_harness.add_video(pen, 900, hour=0, fps=MIN_TRACKING_RATE_HZ)
    pen_harness.add_daily_videos(range(3), pen)
    pen_harness.write_pen_file("", format_floor_config())
    assert pen_harness.run().pen["mean_distance_m"].notna().tolist() == [True, True, False]
    assert get_video_durations_s(pen_harness) == {"used": 180, "dark or frozen": 900}


@pytest.mark.parametrize(
    "degrade_image",
    [
        degradations.simulate_lights_off,
        lambda image: degradations.add_cobweb(degradations.simulate_infrared(image)),
        degradations.simulate_no_signal,
    ],
    ids=["lights off", "cobweb", "no signal"],
)
def test_degraded_image_is_not_camera_move_or_other_camera(simulated_pen, rendered_frames, tmp_path, degrade_image):
    # The clips of three frames are at night, and are the degraded ones.
    frames_by_start = {
        "02_000000": rendered_frames[:3],
        "02_080000": rendered_frames[:25],
        "03_010000": rendered_frames[30:33],
        "04_080000": rendered_frames[60:85],
    }
    for start, frames in frames_by_start.items():
        images = [image if len(frames) > 3 else degrade_image(image) for _, image, _ in frames]
        path = tmp_path / f"202701{start}.mp4"
        write_video(path, ((index / 5, image) for index, image in enumerate(images)), 5)
        os.utime(path, OLD_FILE_TIMES)
        results = pigbridge.run(
            tmp_path, tmp_path / "out", pen=calibrate_simulated_pen(simulated_pen, timezone="UTC"), mean_weight_kg=60
        )
    assert not [code for code in list_codes(results) if "camera" in code]
    assert get_mean_weights(results)[2] == pytest.approx(60, rel=0.05)
