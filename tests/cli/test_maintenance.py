"""The `status` and `forget` commands."""

import json
import time

import pytest
from click.testing import CliRunner
from pigbridge_cli.main import main

import pigbridge
from tests.helpers.pen_harness import get_day_indexes, get_sizes_by_pig_id
from tests.helpers.store_scenarios import list_chunk_files, run_three_days
from tests.helpers.synthetic_store import format_video_name, to_unix_s


def test_status_lists_days_names_options_and_excluded_video(pen_harness, run_cli, monkeypatch):
    run_three_days(pen_harness)
    pen_harness.add_video(day=3, name="20000101_000012.mp4")
    pen_harness.run()
    monkeypatch.setattr(time, "time", lambda: to_unix_s(3))
    result = run_cli("status", pen_harness.output_directory)
    assert result.exit_code == 0
    for expected in ("from 2027-01-02 to 2027-01-04", "1 (Bella)", "--mean-weight 60", "20000101_000012.mp4: 60 s"):
        assert expected in result.output
    monkeypatch.setattr(time, "time", lambda: to_unix_s(5))
    result = run_cli("status", pen_harness.output_directory, "--json")
    assert (result.exit_code, json.loads(result.output)["stale"]) == (4, True)


@pytest.mark.parametrize("selection", [("--video", format_video_name(to_unix_s(1))), ("--day", "2027-01-03")])
def test_deleted_video_is_skipped_until_deletion_marks_are_cleared(pen_harness, run_cli, selection):
    expected_sizes = get_sizes_by_pig_id(run_three_days(pen_harness))
    declined = CliRunner().invoke(main, ["forget", str(pen_harness.output_directory), *selection], input="n\n")
    assert (declined.exit_code, len(list_chunk_files(pen_harness))) == (1, 9)
    assert f"2 min of observations, from {format_video_name(to_unix_s(1))}" in declined.output
    assert run_cli("forget", pen_harness.output_directory, *selection, "--yes").exit_code == 0
    results = pen_harness.run(rate_hz=2)
    assert get_day_indexes(results) == [0, 2]
    assert get_sizes_by_pig_id(results) == expected_sizes
    assert len(list_chunk_files(pen_harness)) == 6
    assert not (pen_harness.output_directory / "daily/2027-01-03.csv").exists()
    pigbridge.forget(pen_harness.output_directory, option="forgotten")
    assert get_sizes_by_pig_id(pen_harness.run(rate_hz=2), 1) == expected_sizes


def test_forget_removes_saved_option(pen_harness, run_cli):
    run_three_days(pen_harness)
    result = run_cli("forget", pen_harness.output_directory, "--option", "mean-weight", "--yes")
    assert "--mean-weight 60" in result.output
    assert pen_harness.run().pigs["weight_kg"].isna().all()
    result = run_cli("forget", pen_harness.output_directory, "--option", "px-per-m", "--yes")
    assert result.exit_code == 1
    assert "Saved options: pen, pigs" in result.output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--video", "other.mp4"], "no observations of other.mp4"),
        (["--day", "3/1/2027"], "Write it as 2027-01-02"),
        (["--before", "2027-01-01"], "no observations from before"),
        (["--option", "colour"], "not an option"),
        ([], "Give one of"),
    ],
)
def test_invalid_forget_reports_cause_and_deletes_nothing(pen_harness, run_cli, arguments, expected_message):
    pen_harness.add_daily_videos([0])
    pen_harness.run()
    result = run_cli("forget", pen_harness.output_directory, *arguments, "--yes")
    assert result.exit_code > 0
    assert expected_message in result.output
    assert len(list_chunk_files(pen_harness)) == 1
