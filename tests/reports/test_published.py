"""What a report publishes in the database, and the queries that read it."""

import json
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest.mock import patch

import pandas as pd
import pytest

import pigbridge
from pigbridge.api.report import load_current_results, write_reports
from pigbridge.api.settings import save_settings
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.reports.overview import Overview
from pigbridge.reports.published import is_report_current, load_current_status, load_results
from pigbridge.reports.status_builder import build_status
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.fault_injection import SimulatedKill, kill_at_write
from tests.helpers.pen_harness import create_marked_pigs, format_floor_config
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import to_unix_s


def read_tree(directory):
    """Return the modification time and content of everything in a directory, and of the directory itself."""
    paths = [directory, *directory.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


def write_swap_correction(pen_harness, day=0):
    """Write an events file that swaps pigs 1 and 2 on a day, by a correction for each."""
    metrics = load_current_results(pen_harness.output_directory).days[day]
    overlay = metrics.preview_overlay
    timestamp = f"{pd.Timestamp(round(overlay.time_s), unit='s'):%Y-%m-%d %H:%M:%S}"
    rows = [f"{timestamp},is,{3 - pig_id},{','.join(map(str, overlay.positions_px[pig_id]))}" for pig_id in (1, 2)]
    pen_harness.write_sheet("events", *rows)


def assert_same_results(actual, expected):
    for name, value in vars(expected).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(actual, name), value, check_exact=True, obj=name)
        else:
            assert getattr(actual, name) == value, name


@pytest.fixture
def store(pen_harness):
    """The store of two reported days."""
    pen_harness.add_daily_videos(range(2), duration_s=20)
    pen_harness.write_pen_file("target_weight_kg = 61", format_floor_config() + '[names]\n1 = "=Søren"')
    pen_harness.run(mean_weight_kg=60)
    return Store(pen_harness.output_directory)


def test_loaded_results_and_status_equal_derived_ones(pen_harness, store, monkeypatch):
    pen_harness.add_video(SyntheticPen([]), 10, day=2)
    pen_harness.add_video(duration_s=10, day=3, name="20000101_000012.mp4")
    resting_pig = SyntheticPig(9, resting_fraction=1.0)
    pen_harness.add_video(SyntheticPen([*create_marked_pigs(), resting_pig]), 15, day=4)
    pen_harness.run()
    monkeypatch.setattr(time, "time", lambda: to_unix_s(9))
    results = write_reports(store, has_new_video=False)[1]
    assert results.current_alerts and results.pigs["weight_date"].isna().any()
    assert_same_results(load_results(store), results)
    expected = build_status(load_current_results(store.output_directory))
    assert expected.set_aside and expected.alerts
    assert repr(load_current_status(store)) == repr(expected)


def test_loaded_results_equal_those_of_empty_store(tmp_path):
    with Store(tmp_path).lock_for_recording() as store:
        assert (load_results(store), is_report_current(store)) == (None, False)
        results = write_reports(store)[1]
    assert_same_results(load_results(store), results)


def test_report_is_outdated_by_each_input(pen_harness, store):
    pen_harness.write_sheet("weights", "2027-01-02,,30")
    for change_input in (
        lambda: None,
        lambda: (pen_harness.directory / "weights.csv").write_text("date,pig,weight_kg\n2027-01-02,,31\n"),
        lambda: (pen_harness.directory / "weights.csv").unlink(),
        lambda: save_settings(store, None, {"decimal_comma": True}),
        pen_harness.pen_file.unlink,
    ):
        change_input()
        assert (is_report_current(store), load_current_status(store)) == (False, None)
        pigbridge.report(store.output_directory)
        assert is_report_current(store) and load_current_status(store)
    for function_name in ("hash_package", "read_entries_revision"):
        with patch(f"pigbridge.reports.published.{function_name}", return_value="changed"):
            assert not is_report_current(store)


def test_pen_file_edit_between_loading_and_reporting_outdates_report(pen_harness, store):
    pen_harness.write_pen_file("", '[names]\n1 = "Bella"')
    write_reports(store)
    assert not is_report_current(store)
    assert pigbridge.status(store.output_directory).pigs[1] == "Bella"


def test_invalid_pen_file_outdates_report_once_and_fails_status(pen_harness, store):
    pen_harness.pen_file.write_text("pigs = ")
    assert not is_report_current(store)
    write_reports(store)
    assert is_report_current(store)
    with pytest.raises(pigbridge.InputError, match=r"pen\.toml"):
        pigbridge.status(store.output_directory)


def test_status_includes_unreported_and_lost_observations(pen_harness, store):
    pen_harness.add_video(duration_s=20, day=2)
    with patch("pigbridge.api.run.write_reports", side_effect=SimulatedKill), suppress(SimulatedKill):
        pen_harness.run()
    assert is_report_current(store)
    assert pigbridge.status(store.output_directory).days == 3
    pen_harness.report()
    next(store.path.rglob("*.parquet")).unlink()
    assert pigbridge.status(store.output_directory).days == 2


def test_status_ignores_new_live_video_for_one_hour(pen_harness, monkeypatch):
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, duration_s=10)
    store = Store(pen_harness.output_directory)
    (source,) = store.load_sources()
    source.last_tracklet_id += 1
    store.save_source(source, store.load_videos(source))
    assert load_current_status(store)
    later_s = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later_s)
    assert load_current_status(store) is None


def test_published_status_is_current_after_retention(pen_harness, store):
    pen_harness.add_video(duration_s=10, day=2)
    pen_harness.write_pen_file("keep_days = 2")
    pen_harness.run()
    assert load_current_status(store).days_with_only_figures == 1


def test_status_of_current_report_imports_no_heavy_package(store):
    code = """
import sys, pigbridge_cli.main, pigbridge.reports.published as published
published.hash_package = lambda: sys.argv[2]
pigbridge_cli.main.main(["status", sys.argv[1], "--json"], standalone_mode=False)
"""
    with patch("pigbridge.reports.published.hash_package", return_value="same"):
        write_reports(store)
    command = [sys.executable, "-X", "importtime", "-c", code, store.output_directory, "same"]
    process = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert json.loads(process.stdout)["days"] == 2
    assert not imported & {"pandas", "scipy", "cv2", "supervision", "av"}


def test_queries_write_nothing_need_no_lock_and_keep_applied_note(pen_harness, store):
    def run_queries():
        for export_format in ("icar", "csv", "entries"):
            pigbridge.export(store.output_directory, export_format, pen_harness.directory / export_format)
        return pigbridge.status(store.output_directory)

    write_swap_correction(pen_harness)
    with store.lock_for_recording(), store.lock_for_writing(), ThreadPoolExecutor() as executor:
        before = read_tree(store.output_directory)
        status = executor.submit(run_queries).result()
        assert read_tree(store.output_directory) == before
    assert has_diagnostic(pen_harness.report(), DiagnosticCode.CORRECTION_APPLIED)
    assert pigbridge.status(store.output_directory) == status


def test_applied_note_is_reported_once_after_kills(pen_harness, store):
    write_swap_correction(pen_harness)
    save_settings(store)
    with pytest.raises(SimulatedKill), kill_at_write(1):  # after the corrected day's commit
        write_reports(store)
    with pytest.raises(SimulatedKill), patch("pigbridge.api.report.write_report_files", side_effect=SimulatedKill):
        write_reports(store)
    results = pen_harness.report()
    assert has_diagnostic(results, DiagnosticCode.CORRECTION_APPLIED)
    assert not has_diagnostic(pen_harness.report(), DiagnosticCode.CORRECTION_APPLIED)
    changes = pigbridge.status(store.output_directory).changes
    assert changes == results.notes[: len(changes)] != []


def test_results_are_published_before_files_and_first_corrected_day_before_others(pen_harness, store):
    write_swap_correction(pen_harness)
    save_settings(store)
    old_content, calls = (store.output_directory / "pigs.csv").read_bytes(), []

    def record_call():
        has_note = has_diagnostic(Overview.load(store).diagnostics, DiagnosticCode.CORRECTION_APPLIED)
        calls.append((has_note, is_report_current(store), (store.output_directory / "pigs.csv").read_bytes()))

    write_reports(store, on_published=record_call)
    assert calls == [(True, False, old_content), (True, True, old_content)]


def read_view(output_directory, view):
    """Read a view as docs/database.md describes."""
    uri = f"{(output_directory / 'store/pigbridge.sqlite').as_uri()}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        return pd.read_sql(f"SELECT * FROM {view}", connection)


def assert_views_equal_csv_files(output_directory):
    patterns = {"pig_days": "daily/*.csv", "pen_days": "pen.csv", "hours": "hourly.csv", "alerts": "alerts.csv"}
    for view, pattern in patterns.items():
        expected = pd.concat(map(pd.read_csv, sorted(output_directory.glob(pattern)))).replace("'=Søren", "=Søren")
        actual = read_view(output_directory, view).replace("", None)
        assert [name.rstrip("_") for name in actual] == list(expected)
        actual_rows, expected_rows = (json.loads(table.to_json(orient="values")) for table in (actual, expected))
        assert actual_rows == expected_rows, view


def test_views_follow_csv_files_through_names_zones_alerts_and_deletion(pen_harness, store, monkeypatch):
    assert_views_equal_csv_files(store.output_directory)
    # A name must not rewrite the hourly rows. The trigger is dropped with its table when the zones change.
    store.database.execute("CREATE TRIGGER forbid BEFORE INSERT ON hours_rows BEGIN SELECT RAISE(FAIL, 'written'); END")
    pen_harness.write_pen_file("", format_floor_config() + '[names]\n2 = "Bella"')
    pen_harness.report()
    assert_views_equal_csv_files(store.output_directory)
    polygon = "[[0, 0], [500, 0], [500, 400], [0, 400]]"
    zones = "".join(f"'{name}' = {polygon}\n" for name in ("bed", "Bed", 'a "b"); --ø?'))
    pen_harness.write_pen_file("", f"{format_floor_config()}[zones_px]\n{zones}")
    monkeypatch.setattr(time, "time", lambda: to_unix_s(9))
    assert len(pen_harness.run().episodes) == 1
    assert_views_equal_csv_files(store.output_directory)
    pigbridge.forget(store.output_directory, day="2027-01-02")
    assert_views_equal_csv_files(store.output_directory)
    with pytest.raises(pigbridge.StoreError, match="because it is a view"):
        store.database.execute("DELETE FROM pig_days")
