"""Which files of an output directory a report rewrites, deletes and leaves alone."""

import os
import shutil
from contextlib import suppress
from unittest.mock import patch

import pytest

import pigbridge
from pigbridge.file_io import open_atomic
from tests.helpers.fault_injection import SimulatedKill
from tests.helpers.pen_harness import OLD_FILE_TIMES


@pytest.fixture
def daily_directory(pen_harness):
    """The directory with the files of three reported days."""
    pen_harness.add_daily_videos(range(3), duration_s=15)
    return pen_harness.run(mean_weight_kg=60).out / "daily"


def test_files_of_forgotten_day_are_removed_after_kill(pen_harness, daily_directory):
    with patch("pigbridge.api.report.build_results", side_effect=SimulatedKill), suppress(SimulatedKill):
        pigbridge.forget(pen_harness.output_directory, day="2027-01-03")
    assert len(list(daily_directory.glob("2027-01-03.*"))) == 2
    assert pigbridge.status(pen_harness.output_directory).days == 2
    pen_harness.report()
    assert {path.stem for path in daily_directory.iterdir()} == {"2027-01-02", "2027-01-04"}


def test_files_of_lost_and_unknown_days_and_users_files_are_kept(pen_harness, daily_directory):
    (daily_directory / "2027-01-03.csv").write_text("my,own\ntable,1\n")
    shutil.copy(daily_directory / "2027-01-02.csv", daily_directory / "2026-12-24.csv")
    expected = set(daily_directory.iterdir()) - {daily_directory / "2027-01-03.html"}
    pigbridge.forget(pen_harness.output_directory, day="2027-01-03")
    for path in pen_harness.output_directory.glob("store/**/*.parquet"):
        path.unlink()
    assert pen_harness.report().pen.empty
    assert set(daily_directory.iterdir()) == expected


def test_only_changed_missing_or_damaged_files_are_rewritten(pen_harness, daily_directory):
    contents = {path: path.read_bytes() for path in daily_directory.iterdir()}
    (daily_directory / "2027-01-02.html").write_bytes(contents[daily_directory / "2027-01-02.html"][:-100])
    (daily_directory / "2027-01-03.csv").unlink()
    for path in daily_directory.iterdir():
        os.utime(path, OLD_FILE_TIMES)
    pen_harness.report()
    assert {path: path.read_bytes() for path in daily_directory.iterdir()} == contents
    rewritten = {path.name for path in contents if path.stat().st_mtime != OLD_FILE_TIMES[1]}
    assert rewritten == {"2027-01-02.html", "2027-01-03.csv"}
    pen_harness.write_pen_file("", '[names]\n1 = "Bella"')
    pen_harness.report()
    assert all(b"Bella" in path.read_bytes() for path in contents)


def test_clean_up_removes_abandoned_temporary_file_but_none_in_use(pen_harness, daily_directory):
    out, abandoned_path = pen_harness.output_directory, daily_directory / ".partial-0.csv"
    abandoned_path.touch()
    os.utime(abandoned_path, OLD_FILE_TIMES)
    with open_atomic(out / "pen.rendered.mp4") as temporary_path:
        temporary_path.write_bytes(b"frames")
        pigbridge.status(out)
        pigbridge.export(out, "icar", out / "weights.json")
        pen_harness.report()
    assert (out / "pen.rendered.mp4").exists() and (out / "weights.json").exists()
    assert not abandoned_path.exists()
