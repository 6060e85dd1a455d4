"""When a `Bridge` has its reports written, and how it keeps accepting frames while a subprocess writes them."""

import math
import os
import re
import sys
import threading
from concurrent.futures import wait
from dataclasses import replace

import pytest

import pigbridge
from pigbridge.api.live import report_job, report_scheduler
from pigbridge.api.stderr_logging import log_to_stderr
from pigbridge.store.repository import Store
from tests.helpers.identity_scenarios import create_lane_pen
from tests.helpers.pen_harness import BLANK_FRAME, PIG_SIZES, create_marked_pigs, get_sizes_by_pig_id
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s

MIDNIGHT_H = 24.0


class PausedReportWriter:
    """Replaces the subprocess. It writes the reports at once, but returns only when the test releases it."""

    def __init__(self):
        self._has_written, self._is_released = threading.Event(), threading.Event()

    def __call__(self, store, *arguments):
        report_job.write_live_reports(Store(store.output_directory), *arguments)
        self._has_written.set()
        assert self._is_released.wait(120)

    def wait_until_written(self):
        assert self._has_written.wait(120)

    def release_job(self, bridge):
        self._is_released.set()
        wait_for_job(bridge)


def wait_for_job(bridge):
    wait([bridge._scheduler._job])


@pytest.fixture
def background_reports(monkeypatch):
    """Makes every frame count as current, and the store as large."""
    monkeypatch.setattr(report_scheduler, "_MAX_REAL_TIME_OFFSET_S", math.inf)
    monkeypatch.setattr(report_scheduler, "_MAX_BLOCKING_CHUNK_COUNT", 0)


@pytest.fixture
def paused_writer(background_reports, monkeypatch):
    monkeypatch.setattr(report_scheduler, "write_live_reports_in_subprocess", writer := PausedReportWriter())
    return writer


def feed_frames(harness, bridge, from_s, to_s, pen=None):
    """Pass `bridge` the frames between two times, in seconds from midnight, and return each pig ID's true size."""
    return harness.feed_bridge(bridge, pen, to_s - from_s, hour=MIDNIGHT_H + from_s / 3600)


def get_observed_s(bridge, time_s):
    """Repeat the last frame at `time_s` after midnight, and return the longest `observed_s` of its pigs."""
    bridge._refresh_policy.invalidate_metrics()
    return bridge.update(BLANK_FRAME, to_unix_s(1, 0) + time_s).data["observed_s"].max()


def test_subprocess_writes_day_and_callback_runs_in_caller_thread(pen_harness, background_reports, capfd):
    deliveries = []

    def record_delivery(rows):
        deliveries.append((len(rows), threading.current_thread()))

    with log_to_stderr(verbose=True), pen_harness.create_bridge(on_day=record_delivery) as bridge:
        expected_sizes = feed_frames(pen_harness, bridge, -60, 2)
        wait_for_job(bridge)
        assert (pen_harness.output_directory / "daily/2027-01-02.csv").exists()
        assert feed_frames(pen_harness, bridge, 2, 10) == expected_sizes
        assert deliveries == [(5, threading.current_thread())]
        assert get_sizes_by_pig_id(bridge.results) == expected_sizes
    assert len(deliveries) == 1
    stdout, stderr = capfd.readouterr()
    process_ids = set(re.findall(r" DEBUG pigbridge\.api\.report\[(\d+)\]: ", stderr))
    assert (len(process_ids - {str(os.getpid())}), stdout) == (1, "")


def test_chunks_stored_during_job_count_once_and_new_pig_keeps_its_id(pen_harness, paused_writer):
    *other_pigs, late_pig = create_marked_pigs()
    pen = SyntheticPen([*other_pigs, replace(late_pig, from_s=to_unix_s(1, 0) + 80)], miss_probability=0)
    with pen_harness.create_bridge() as bridge:
        feed_frames(pen_harness, bridge, 0, 62, pen)
        paused_writer.wait_until_written()
        expected_sizes = feed_frames(pen_harness, bridge, 62, 130, pen)
        paused_writer.release_job(bridge)
        assert feed_frames(pen_harness, bridge, 130, 140, pen) == expected_sizes
        assert get_observed_s(bridge, 140) == pytest.approx(140, abs=2)
    assert sorted(expected_sizes.values()) == list(PIG_SIZES)
    assert get_sizes_by_pig_id(bridge.results) == expected_sizes


def test_sheet_saved_during_job_triggers_another_report(pen_harness, paused_writer):
    pen_harness.write_sheet("weights", "2027-01-02,,40")
    with pen_harness.create_bridge() as bridge:
        feed_frames(pen_harness, bridge, -60, 2)
        paused_writer.wait_until_written()
        pen_harness.write_sheet("weights", "2027-01-02,,50")
        paused_writer.release_job(bridge)
        feed_frames(pen_harness, bridge, 55, 61)
        wait_for_job(bridge)
        feed_frames(pen_harness, bridge, 61, 63)
        assert bridge.results.pen["mean_weight_kg"][0] == pytest.approx(50, rel=0.02)


def test_day_ending_during_job_is_delivered_only_when_complete(pen_harness, paused_writer):
    days = []
    with pen_harness.create_bridge(on_day=days.append) as bridge:
        feed_frames(pen_harness, bridge, -60, 2)
        paused_writer.wait_until_written()
        pen_harness.feed_bridge(bridge, duration_s=30, day=1)
        pen_harness.feed_bridge(bridge, duration_s=3, day=2)
        paused_writer.release_job(bridge)
        pen_harness.feed_bridge(bridge, duration_s=3, day=2, hour=8.001)
        assert len(days) == 1
    assert [rows["observed_s"].max() for rows in days] == pytest.approx([60, 32], abs=2)


def test_failed_subprocess_falls_back_to_blocking_report(pen_harness, background_reports, monkeypatch, caplog):
    monkeypatch.setattr(sys, "executable", str(pen_harness.directory / "no-python"))
    days = []
    with pen_harness.create_bridge(on_day=days.append) as bridge:
        feed_frames(pen_harness, bridge, -60, 1)
        wait_for_job(bridge)
        feed_frames(pen_harness, bridge, 58, 62)
        assert len(days) == 1
    assert "another process" in caplog.text


def test_restart_with_real_time_frames_neither_blocks_nor_assigns_wrong_ids(pen_harness, paused_writer):
    pen = create_lane_pen([0, 1, 2, 3, 4])
    with pen_harness.create_bridge() as bridge:
        expected_sizes = feed_frames(pen_harness, bridge, 0, 30, pen)
    with pen_harness.create_bridge() as bridge:
        assert feed_frames(pen_harness, bridge, 30, 35, pen) == {}
        paused_writer.wait_until_written()
        assert feed_frames(pen_harness, bridge, 35, 100, pen) == {}
        paused_writer.release_job(bridge)
        assert feed_frames(pen_harness, bridge, 100, 110, pen) == expected_sizes
        assert get_observed_s(bridge, 110) == pytest.approx(110, abs=3)
    assert get_sizes_by_pig_id(bridge.results) == expected_sizes
    assert bridge.results.daily["observed_s"].max() == pytest.approx(110, abs=3)


@pytest.mark.parametrize(
    ("is_real_time", "options", "expected_minutes"),
    [(True, {}, list(range(0, 31, 5))), (False, {"on_alert": print}, list(range(0, 31, 5))), (False, {}, [0, 30])],
    ids=["camera", "replay with on_alert", "replay"],
)
def test_report_interval_depends_on_who_waits_for_alerts(
    pen_harness, monkeypatch, is_real_time, options, expected_minutes
):
    pen_harness.add_video(duration_s=10)
    pen_harness.run()
    report_times_s = []
    monkeypatch.setattr(
        report_scheduler.ReportScheduler, "_start_report", lambda _, now_s, *__, **___: report_times_s.append(now_s)
    )
    monkeypatch.setattr(report_scheduler, "_MAX_REAL_TIME_OFFSET_S", math.inf if is_real_time else 0)
    with pen_harness.create_bridge(**options) as bridge:
        for minute in range(31):
            bridge._scheduler.handle_new_chunk(to_unix_s() + 60 * minute)
        assert [(time_s - to_unix_s()) / 60 for time_s in report_times_s] == expected_minutes


def test_broken_pen_file_is_logged_once_and_stops_neither_recording_nor_reports(pen_harness, caplog):
    with pen_harness.create_bridge() as bridge:
        expected_sizes = feed_frames(pen_harness, bridge, 0, 20)
        pen_harness.write_pen_file("pigs = ")
        feed_frames(pen_harness, bridge, 55, 65)
        assert feed_frames(pen_harness, bridge, 115, 125) == expected_sizes
    assert caplog.text.count("The pen file was not read again") == 1
    assert get_sizes_by_pig_id(bridge.results) == expected_sizes


def test_temporary_store_keeps_two_days_and_is_deleted_on_close(pen_harness):
    with pigbridge.Bridge(pen_harness.pen_file, mean_weight_kg=60) as bridge:
        sizes_by_day = [pen_harness.feed_bridge(bridge, duration_s=15, day=day) for day in range(4)]
        weights_kg = bridge.update(BLANK_FRAME, to_unix_s(3) + 15).data["weight_kg"]
        store = bridge._store
        assert sum(len(source.chunk_sizes) for source in store.load_sources()) == 2
    assert sizes_by_day == [sizes_by_day[0]] * 4
    assert weights_kg.mean() == pytest.approx(60, rel=0.03)
    assert not store.output_directory.exists()


def test_temporary_store_omits_undated_video(pen_harness):
    with pigbridge.Bridge(on_alert=print) as bridge:
        assert sorted(pen_harness.feed_bridge(bridge, duration_s=65, clock_s=0).values()) == list(PIG_SIZES)
        assert not bridge._store.has_sources
    assert not bridge._store.output_directory.exists()
