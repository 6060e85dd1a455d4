"""Identifying pigs from a feeder station's visits, with an unknown offset between its clock and the camera's."""

import shutil
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from pigbridge.derive import pipeline, prepared_observations
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic, list_parameters
from tests.helpers.pen_harness import PenHarness
from tests.helpers.synthetic_detections import DAY_S, SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import BODY_AREA_PX
from tests.helpers.synthetic_store import to_unix_s

SIZES_BY_TAG = {"A": 1.0, "B": 1.01, "C": 1.02, "D": 1.03}
"""The pigs differ slightly in size, which gives the tests their true identities."""
VIDEO_DURATION_S = 720
WALK_DURATION_S = 14
ZONES_TOML = """
[camera]
size_px = [1280, 720]
[zones_px]
trough = [[590, 20], [690, 20], [690, 110], [590, 110]]
drinker = [[0, 0], [40, 0], [40, 40]]
"""


def simulate_feeding(day, *, has_stall=False, seed=0):
    """Simulate unmarked pigs that visit a trough in turn, and rest in different positions on each day.

    With `has_stall`, a pig is hidden while it feeds. Return the pen, and 16 visits as (entry_s, exit_s, tag).
    """
    rng, start_s = np.random.default_rng([seed, day]), to_unix_s(day)
    rest_positions_px = dict(
        zip(SIZES_BY_TAG, np.roll([(250, 400), (500, 520), (780, 520), (1030, 400)], day, axis=0), strict=True)
    )
    visits, entry_s = [], start_s + 20
    for tag in [*np.roll(list(SIZES_BY_TAG), day).tolist()] * 4:
        visits.append((entry_s, entry_s + int(rng.integers(10, 35)), tag))
        entry_s = visits[-1][1] + int(rng.integers(8, 25))

    def create_pig(tag):
        intervals_s, waypoints = [visit[:2] for visit in visits if visit[2] == tag], []
        rest_px = rest_positions_px[tag]
        for entry_s, exit_s in intervals_s:
            waypoints += [(entry_s - WALK_DURATION_S, *rest_px), (entry_s - 3, 640, 200), (entry_s, 640, 115)]
            waypoints += [(exit_s, 640, 100), (exit_s + WALK_DURATION_S, *rest_px)]
        times_s, *coordinates = np.transpose(waypoints)
        return SyntheticPig(
            size=SIZES_BY_TAG[tag],
            path=lambda unix_s: np.column_stack([np.interp(unix_s, times_s, axis) for axis in coordinates]),
            hidden_intervals=[(entry_s - 1, exit_s + 1) for entry_s, exit_s in intervals_s] if has_stall else (),
        )

    return SyntheticPen([create_pig(tag) for tag in SIZES_BY_TAG]), visits


def write_station_log(harness, visits, offset_s=0, extra_toml=""):
    """Write the visits by a clock that is `offset_s` ahead, and a pen file that names the log."""

    def format_time(unix_s):
        return f"{datetime.fromtimestamp(unix_s + offset_s, UTC):%Y-%m-%d %H:%M:%S}"

    rows = [f"{format_time(entry_s)},{format_time(exit_s)},{tag}\n" for entry_s, exit_s, tag in visits]
    (harness.directory / "visits.csv").write_text("".join(["entry,exit,tag\n", *rows]))
    harness.write_pen_file("", f'{ZONES_TOML}[[stations]]\nfile = "visits.csv"\nzone = "trough"\n{extra_toml}')


def get_daily_sizes_by_name(results):
    """Return, for each day, the size of the pig that has each name."""
    rows = results.daily.dropna(subset="name")
    rows = rows.assign(size=((rows["area_px"] / BODY_AREA_PX) ** 1.5).round(2))
    return [dict(zip(day_rows["name"], day_rows["size"], strict=True)) for _, day_rows in rows.groupby("date")]


def get_estimated_offset_s(harness, day=-1):
    """Return the clock offset of one day, or None if it was not estimated from that day's visits."""
    days = pipeline.derive_results(Store(harness.output_directory)).identity_repository.days
    clock_offset = list(days.values())[day].clock_offsets["trough"]
    return clock_offset.offset_s if clock_offset.status == "estimated" else None


def run_without_station(directory, *, has_stall=False):
    """Process two days with no station log. Return the harness, the true visits and the daily table."""
    with PenHarness(directory) as harness:
        harness.write_pen_file("", ZONES_TOML)
        visits = []
        for day in (0, 1):
            pen, day_visits = simulate_feeding(day, has_stall=has_stall)
            harness.add_video(pen, VIDEO_DURATION_S, day=day)
            visits += day_visits
        return harness, visits, harness.run(pigs=4).daily


@pytest.fixture(scope="module")
def shared_baseline(tmp_path_factory):
    return run_without_station(tmp_path_factory.mktemp("feeding"))


@pytest.fixture
def baseline(shared_baseline, tmp_path):
    """The result of `run_without_station`, with a copy of the output directory that the test may change."""
    harness = PenHarness(tmp_path)
    shutil.copytree(shared_baseline[0].output_directory, harness.output_directory)
    return harness, *shared_baseline[1:]


@pytest.mark.parametrize(("has_stall", "offset_s"), [(False, 47), (True, -3690)])
def test_visits_with_clock_offset_identify_unmarked_pigs(baseline, tmp_path, has_stall, offset_s):
    harness, visits, baseline_daily = run_without_station(tmp_path / "stall", has_stall=True) if has_stall else baseline
    assert baseline_daily["identity_confidence"].tail(4).max() < 0.7
    write_station_log(harness, visits, offset_s)
    results = harness.report()
    assert get_daily_sizes_by_name(results) == [SIZES_BY_TAG, SIZES_BY_TAG]
    assert results.daily["identity_confidence"].min() > 0.9
    assert get_estimated_offset_s(harness) == pytest.approx(offset_s, abs=2)
    (estimate,) = list_parameters(results, DiagnosticCode.STATION_CLOCK_ESTIMATED)
    assert estimate["offset_s"] == pytest.approx(offset_s, abs=2)


def test_offset_beyond_search_range_needs_clock_ahead_setting(baseline):
    harness, visits, baseline_daily = baseline
    write_station_log(harness, visits, 5 * 3600 + 20)
    results = harness.report()
    pd.testing.assert_frame_equal(results.daily, baseline_daily)
    assert has_diagnostic(results, DiagnosticCode.STATION_VISITS_OUTSIDE_VIDEO)
    write_station_log(harness, visits, 5 * 3600 + 20, "clock_ahead_s = 18000")
    assert get_daily_sizes_by_name(harness.report()) == [SIZES_BY_TAG, SIZES_BY_TAG]


def test_visits_from_another_pen_are_ignored_and_give_no_offset(baseline):
    harness, _, baseline_daily = baseline
    unrelated_visits = [
        (entry_s + 9, exit_s + 9, tag) for day in (0, 1) for entry_s, exit_s, tag in simulate_feeding(day, seed=7)[1]
    ]
    write_station_log(harness, unrelated_visits)
    results = harness.report()
    pd.testing.assert_frame_equal(results.daily, baseline_daily)
    assert has_diagnostic(results, DiagnosticCode.STATION_CLOCK_INCONSISTENT)
    assert not has_diagnostic(results, DiagnosticCode.STATION_CLOCK_ESTIMATED)


def test_day_with_few_visits_reuses_previous_offset(baseline):
    harness, visits, _ = baseline
    write_station_log(harness, visits[:19], 300)
    assert get_daily_sizes_by_name(harness.report())[1] == SIZES_BY_TAG
    assert get_estimated_offset_s(harness) is None


def test_visits_survive_log_rotation_until_station_is_removed(baseline):
    harness, visits, baseline_daily = baseline
    write_station_log(harness, visits, 47)
    identified_daily = harness.report().daily
    with patch.object(prepared_observations, "load_observations", side_effect=AssertionError("no day should be read")):
        write_station_log(harness, [*visits[16:], (to_unix_s(2), to_unix_s(2) + 9, "A")], 47, '[names]\n1 = "Bella"')
        assert harness.report().daily["area_px"].tolist() == identified_daily["area_px"].tolist()
    harness.clear_cache()
    write_station_log(harness, [(entry_s + 2 * DAY_S, exit_s + 2 * DAY_S, tag) for entry_s, exit_s, tag in visits], 47)
    pd.testing.assert_frame_equal(harness.report().daily, identified_daily)
    harness.write_pen_file("", ZONES_TOML)
    pd.testing.assert_frame_equal(harness.report().daily, baseline_daily)


def test_deleting_visits_of_one_day_reverts_that_day(baseline):
    harness, visits, _ = baseline
    write_station_log(harness, visits)
    assert has_diagnostic(harness.report(), DiagnosticCode.STATION_CLOCK_ESTIMATED)
    write_station_log(harness, visits[:16])
    assert harness.report().daily["identity_confidence"].tail(4).max() < 0.7


def test_few_single_reads_identify_pigs_without_offset_estimate(baseline):
    harness, visits, _ = baseline
    write_station_log(harness, [(entry_s + 5, entry_s + 5, tag) for entry_s, _, tag in visits[:4] + visits[16:20]])
    results = harness.report()
    assert get_daily_sizes_by_name(results) == [SIZES_BY_TAG, SIZES_BY_TAG]
    assert has_diagnostic(results, DiagnosticCode.STATION_CLOCK_ASSUMED)
