"""The `calibrate` command."""

import subprocess
import sys
from pathlib import Path

import pytest

from pigbridge import Pen
from tests.helpers.calibration_page import CalibrationPage, measure_true_metre, project_corners_and_walls


def build_survey_options(simulated_pen, lengths_m=(4.6, 3), height_m=3.2):
    corners_px, walls_px = project_corners_and_walls(simulated_pen)
    corners, *walls = (" ".join(f"{x:.1f},{y:.1f}" for x, y in shape) for shape in (corners_px, *walls_px))
    measurements = f"--length 1 2 {lengths_m[0]} --length 2 3 {lengths_m[1]} --height {height_m}"
    return ["--corners", corners, "--wall", walls[0], "--wall", walls[1], *measurements.split()]


def test_calibrate_from_options_preserves_comments(run_cli, simulated_pen, video_path, tmp_path):
    (tmp_path / "pen.toml").write_text("# by the door\nweights = 'scale.csv'\n")
    other_options = ["--feeder", "0,0 50,0 50,50", "--pigs", 4, "--picture", "grid.jpg"]
    result = run_cli("calibrate", video_path, *build_survey_options(simulated_pen), *other_options)
    assert result.exit_code == 0
    assert float(result.output.partition("A pig here is ")[2][:4]) == pytest.approx(1.15, abs=0.15)
    assert measure_true_metre(simulated_pen, tmp_path / "pen.toml") == pytest.approx(1, rel=0.02)
    assert (tmp_path / "pen.toml").read_text().startswith("# by the door\nweights = 'scale.csv'")
    assert (tmp_path / "grid.jpg").exists()


@pytest.mark.parametrize(
    ("lengths_m", "height_m", "expected_message"),
    [
        ((3, 4.6), 3.2, "do not fit"),
        ((15.1, 9.8), 10.5, "make a pig 3."),
        ((15.1, 9.8), 3.2, "Are they in metres?"),
        ((4.6, 3), 1, "unusual height"),
        ((4.6, 3), 10, "unusual height"),
    ],
)
def test_calibrate_rejects_implausible_measurements(
    run_cli, simulated_pen, video_path, tmp_path, lengths_m, height_m, expected_message
):
    result = run_cli("calibrate", video_path, *build_survey_options(simulated_pen, lengths_m, height_m))
    assert result.exit_code == 1
    assert expected_message in result.output
    assert not (tmp_path / "pen.toml").exists()


def test_sure_option_saves_implausible_camera_height(run_cli, simulated_pen, video_path, tmp_path):
    assert run_cli("calibrate", video_path, *build_survey_options(simulated_pen, height_m=7), "--sure").exit_code == 0
    assert Pen.load(tmp_path / "pen.toml").camera.height_m == 7


def test_calibrate_prints_url_and_exits_after_save(browser_page, video_path, tmp_path):
    command = [Path(sys.executable).with_name("pigbridge"), "calibrate", video_path, "--no-browser", "--name", "Pen 3"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            CalibrationPage(browser_page, process.stdout.readline().split()[1]).click_save()
            assert process.wait(30) == 0
            assert Pen.load(tmp_path / "pen.toml").name == "Pen 3"
        finally:
            process.kill()
