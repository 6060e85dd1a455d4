"""The `run` and `demo` commands: their output, exit codes and handling of invalid input."""

import hashlib
import json
import os
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest

from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.video.writer import write_video
from tests.helpers.output_files import REQUIRED_PIG_COLUMNS


def hash_files(directory):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in directory.rglob("*") if path.is_file()}


def test_uncalibrated_run_leaves_metres_and_kilograms_empty(run_cli, video_path, tmp_path):
    shutil.copy(video_path, "clip.mp4")
    result = run_cli("run", "clip.mp4")
    pigs = pd.read_csv(tmp_path / "pigbridge-out/clip/pigs.csv")
    assert result.exit_code == 0
    assert pigs[["distance_m", "area_m2", "weight_kg"]].isna().all(axis=None)
    assert pigs[["distance_px", "area_px", "weight_vs_pen_pct"]].notna().all(axis=None)
    expected_codes = (DiagnosticCode.METRES_NOT_CALIBRATED, DiagnosticCode.SCALE_WEIGHT_MISSING)
    assert result.output.splitlines()[-2:] == [create_diagnostic(code).message for code in expected_codes]
    assert "--start" in result.output
    assert not (tmp_path / "pigbridge-out/clip/daily").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("missing.mp4", None, "does not exist"),
        ("empty.mp4", b"", "is empty"),
        ("notes.txt", b"pig 1, 61 kg\n" * 200, "not a video"),
        ("noise.mp4", bytes(range(256)) * 50, "not a video"),
        ("photo.jpg", cv2.imencode(".jpg", np.zeros((64, 64, 3), np.uint8))[1].tobytes(), "not a video"),
    ],
    ids=range(5),
)
def test_invalid_file_prints_one_line_and_changes_no_output(run_cli, run_results, tmp_path, name, content, cause):
    output_directory = shutil.copytree(run_results.out, tmp_path / "out")
    expected_hashes = hash_files(output_directory)
    if content is not None:
        (tmp_path / name).write_bytes(content)
    result = run_cli("run", name, "-o", output_directory)
    assert result.exit_code == 1
    assert len(result.output.splitlines()) == 1
    assert name in result.output
    assert cause in result.output
    assert hash_files(output_directory) == expected_hashes


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pigs", 5000], "300"),
        (["--mean-weight", "nan"], "mean_weight_kg"),
        (["--rate", -1], "rate"),
        (["--timezone", "Mars/Olympus"], "time zone"),
        (["--start", "03/04/2027"], "start time"),
        (["--segmenter", "sam9"], "segmenter"),
        (["--model", "missing.onnx"], "does not exist"),
        (["--detector", "missing.pt"], "does not exist"),
    ],
)
def test_invalid_option_is_rejected_before_writing(run_cli, video_path, tmp_path, options, cause):
    result = run_cli("run", video_path, "-o", "out", *options)
    assert (result.exit_code, cause in result.output) == (1, True)
    assert not (tmp_path / "out").exists()


def test_video_without_pigs_gives_empty_tables_and_note(run_cli, simulated_pen, tmp_path):
    floor_image = simulated_pen.background_image.astype(np.uint8)
    write_video(tmp_path / "20270102_080000.mp4", ((index / 5, floor_image) for index in range(10)), 5)
    result = run_cli("run", "20270102_080000.mp4", "-o", "out", "--mean-weight", 60, "--render")
    assert result.exit_code == 0
    assert create_diagnostic(DiagnosticCode.NO_PIGS_DETECTED).message in result.output
    for name in ("pigs.csv", "daily/2027-01-02.csv"):
        table = pd.read_csv(tmp_path / "out" / name)
        assert table.empty
        assert set(REQUIRED_PIG_COLUMNS) <= set(table)
    for export_format in ("mot", "csv", "coco", "icar"):
        assert run_cli("export", "out", "--format", export_format, "-o", export_format).exit_code == 0


def test_non_utf8_paths_are_supported(run_cli, rendered_frames, tmp_path):
    directory = tmp_path / os.fsdecode(b"sti \xf8 [1]")
    write_video(tmp_path / "short.mp4", (frame[:2] for frame in rendered_frames[:5]), 5)
    directory.mkdir()
    (tmp_path / "short.mp4").rename(directory / os.fsdecode(b"s\xf8er 20270102_080000.mp4"))
    assert run_cli("run", directory, "-o", directory / "out").exit_code == 0
    assert run_cli("status", directory / "out").exit_code in (0, 4)
    assert len(pd.read_csv(directory / "out/daily/2027-01-02.csv")) == 4


def test_unreadable_file_is_skipped_with_exit_code_3(run_cli, video_path, tmp_path):
    (tmp_path / "cam").mkdir()
    shutil.copy(video_path, tmp_path / "cam")
    (tmp_path / "cam/pen_20270102_090000.mp4").write_bytes(b"broken")
    result = run_cli("run", "cam", "-o", "out", "--json")
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 3
    assert events[0]["event"] == "progress"
    assert len(events[-1]["pigs"]) == 4
    assert "pen_20270102_090000.mp4" in events[-1]["unreadable"][0]


def test_demo_prints_estimates_close_to_ground_truth(run_cli, tmp_path):
    result = run_cli("demo")
    rows = np.array([line.split() for line in result.output.splitlines()[3:10]], float)
    assert result.output.startswith("Simulated")
    assert np.abs(rows[:, 1] / rows[:, 2] - 1).mean() < 0.05
    assert rows[:, 3].sum() == pytest.approx(rows[:, 4].sum(), rel=0.06)
    assert list((tmp_path / "pigbridge-demo").glob("*.rendered.mp4"))
