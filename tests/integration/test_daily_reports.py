"""Daily tables, alerts, pages and exports over several days of observations."""

import csv
import json
import re
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from jsonschema import Draft7Validator
from referencing import Registry, Resource
from referencing.jsonschema import DRAFT7

import pigbridge
from pigbridge import Pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.reports.farm_summary import JobOutcome, load_pen_summaries, write_farm_summary
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.video.writer import write_video
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import (
    FRAME_SIZE,
    MIN_TRACKING_RATE_HZ,
    TIME_LAPSE_HZ,
    create_pacing_path,
    record_source,
)

VIDEO_HOURS_PER_DAY = 2.1
"""A pig is evaluated once it has been observed for two hours."""
PIG_NAMES = {1: "=1+1", 2: "<img src=x onerror=alert(1)>", 3: "Sören"}
CALIBRATED_PEN_CONFIG = {
    "timezone": "UTC",
    "camera": {"size_px": FRAME_SIZE, "height_m": 20},
    "floor": {"points_px": [(0, 0), (1280, 0), (1280, 720), (0, 720)], "distances_m": [(1, 2, 12.8), (2, 3, 7.2)]},
}


def create_slow_path(row, speed_px_s=10):
    """Create a path that mostly rests. Long videos use a low frame rate, at which a faster pig cannot be tracked."""
    return create_pacing_path(row, speed_px_s, walking_fraction=0.1)


def create_pigs(day, speeds_px_s=(10,) * 5, sizes=(1,) * 5):
    """Create marked pigs that have grown by 1.5% a day since day 0."""
    return [
        SyntheticPig(index + 1, size * 1.015**day, path=create_slow_path(2 * index, speed_px_s))
        for index, (speed_px_s, size) in enumerate(zip(speeds_px_s, sizes, strict=True))
    ]


def record_day(output_directory, day, pigs, miss_probability=SyntheticPen.miss_probability):
    """Record one day. Day 0 has no missed detections, so that pig IDs follow the order of `pigs`."""
    record_source(
        output_directory,
        SyntheticPen(pigs, miss_probability=miss_probability if day else 0),
        VIDEO_HOURS_PER_DAY * 3600,
        day=day,
        rate_hz=MIN_TRACKING_RATE_HZ,
    )


def list_alerts(results):
    """Return the day of the month, the rule and the pig ID of each alert."""
    return [(alert.date.day, alert.rule, alert.pig_id) for alert in results.alerts]


@pytest.fixture(scope="module")
def baseline_directory(tmp_path_factory):
    """An output directory with three normal days. It is shared, so a test must copy it."""
    output_directory = tmp_path_factory.mktemp("baseline")
    for day in range(3):
        record_day(output_directory, day, create_pigs(day))
    return output_directory


@pytest.fixture(scope="module")
def two_week_results(baseline_directory, tmp_path_factory):
    """Two weeks in whose last days pig 2 walks 40% less and pig 4 stops growing."""
    output_directory = shutil.copytree(baseline_directory, tmp_path_factory.mktemp("two_weeks") / "out")
    for day in range(3, 14):
        speeds_px_s = (10, 6 if day >= 12 else 10, 10, 10, 10)
        sizes = (1, 1, 1, 1.015 ** min(8 - day, 0), 1)
        record_day(output_directory, day, create_pigs(day, speeds_px_s, sizes))
    pen = Pen(name="<b>Pen 3</b>", names=PIG_NAMES, target_weight_kg=70, **CALIBRATED_PEN_CONFIG)
    return pigbridge.report(output_directory, pen=pen, mean_weight_kg=60)


def test_only_pigs_with_changed_behavior_are_flagged(two_week_results):
    assert {alert[1:] for alert in list_alerts(two_week_results)} == {("walking", 2), ("growth", 4)}
    assert two_week_results.daily["status"].tail(5).tolist() == ["ok", "check", "ok", "check", "ok"]
    assert re.match("walked (39|40|41)% less", two_week_results.daily["reason"].iloc[-4])
    assert set(two_week_results.daily["status"].head(10)) == {"not enough data"}


def test_weights_gains_and_pen_table_match_ground_truth(two_week_results):
    pig_rows = two_week_results.daily.query("pig_id == 3")
    assert pig_rows["weight_kg"].to_numpy() == pytest.approx(60 * 1.015 ** np.arange(14), rel=0.025)
    assert pig_rows["gain_kg_day"].iloc[-1] == pytest.approx(1.04, abs=0.15)
    assert pig_rows["coverage_pct"].iloc[-1] == pytest.approx(
        100 * VIDEO_HOURS_PER_DAY / 24 * (1 - SyntheticPen.miss_probability), abs=0.15
    )
    over_target_count = (two_week_results.daily["weight_kg"].tail(5) >= 70).sum()
    assert 0 < over_target_count < 5
    pen_row = two_week_results.pen.iloc[-1]
    assert pen_row[["pigs_seen", "pigs_to_check", "pigs_over_target"]].tolist() == [5, 2, over_target_count]
    assert two_week_results.pigs["weight_kg"].tolist() == two_week_results.daily["weight_kg"].tail(5).tolist()


def test_csv_escapes_formula_in_pig_name(two_week_results):
    with (two_week_results.out / "daily/2027-01-15.csv").open(encoding="utf-8-sig") as file:
        assert [row["name"] for row in csv.DictReader(file)][:3] == ["'=1+1", PIG_NAMES[2], "Sören"]


def test_report_page_fits_phone_loads_no_resources_and_escapes_names(two_week_results, browser_page):
    request_urls = []
    browser_page.on("request", lambda request: request_urls.append(request.url))
    browser_page.set_viewport_size({"width": 375, "height": 700})
    browser_page.goto((two_week_results.out / "report.html").as_uri())
    assert browser_page.locator("h1").inner_text() == "<b>Pen 3</b>, 2027-01-15"
    assert PIG_NAMES[2] in browser_page.locator(".alert").first.inner_text()
    assert browser_page.locator("[aria-label='Weight']").count() == 5
    assert browser_page.evaluate("document.documentElement.scrollWidth") <= 375
    assert len(request_urls) == 1


def test_report_page_shows_alerts_without_scrolling_and_links_adjacent_days(two_week_results, browser_page):
    browser_page.set_viewport_size({"width": 375, "height": 700})
    browser_page.goto((two_week_results.out / "report.html").as_uri())
    reasons = browser_page.locator(".alert p").all()
    assert [reason.bounding_box()["y"] < 650 for reason in reasons] == [True, True]
    assert "66\N{EN DASH}80" in browser_page.locator(".pigs tr").nth(1).inner_text()
    assert "the target of 70 kg" in browser_page.inner_text("body")
    browser_page.click("a[rel=prev]")
    assert browser_page.locator(".headline b").inner_text() == "Check pig 4"
    browser_page.click("a[rel=next]")
    assert browser_page.url.endswith("daily/2027-01-15.html")
    assert browser_page.pdf().startswith(b"%PDF")


def test_video_after_midnight_keeps_previous_alerts_in_all_outputs(two_week_results, run_cli, tmp_path):
    output_directory = shutil.copytree(two_week_results.out, tmp_path / "reports/pen")
    record_source(output_directory, SyntheticPen(create_pigs(14)), 600, day=14, hour=1.8, rate_hz=MIN_TRACKING_RATE_HZ)
    summary = json.loads(run_cli("report", output_directory, "--json").output)
    assert (summary["day"], [alert["pig_id"] for alert in summary["alerts"]]) == ("2027-01-15", [2, 4])
    assert "Check pig 2 (2027-01-15): walked" in run_cli("report", output_directory).output
    page = (output_directory / "report.html").read_text()
    assert ("and pig 4" in page, "16 Jan so far, to 01:58" in page) == (True, True)
    outcomes = {"pen": JobOutcome()}
    pen_summaries = load_pen_summaries(output_directory.parent, outcomes, date.today())
    row = write_farm_summary(output_directory.parent, pen_summaries, outcomes, False).iloc[0]
    assert row[["date", "status", "pigs_to_check"]].tolist() == ["2027-01-15", "check", 2]


def test_icar_events_match_schema(two_week_results, data_directory, tmp_path):
    pigbridge.export(two_week_results.out, "icar", tmp_path / "icar.json")
    events = json.loads((tmp_path / "icar.json").read_text())
    schemas = [
        (path.as_uri(), Resource(json.loads(path.read_bytes()), DRAFT7))
        for path in (data_directory / "icar").absolute().rglob("*.json")
    ]
    uri = next(uri for uri, _ in schemas if uri.endswith("/icarWeightEventResource.json"))
    validator = Draft7Validator({"$ref": uri}, registry=Registry().with_resources(schemas))
    assert [list(validator.iter_errors(event)) for event in events] == [[]] * 70
    assert events[2]["animal"] == {"id": "Sören", "scheme": "local.pigbridge.tag"}
    assert events[2]["weight"] == {
        "measurement": pytest.approx(60, abs=1),
        "units": "KGM",
        "method": "Imaged",
        "resolution": 0.1,
    }
    assert events[2]["eventDateTime"].startswith("2027-01-02T10:05")


def test_pen_wide_decrease_in_walking_opens_one_alert(baseline_directory, tmp_path):
    output_directory = shutil.copytree(baseline_directory, tmp_path / "out")
    record_day(output_directory, 3, create_pigs(3, speeds_px_s=(5,) * 5))
    assert list_alerts(pigbridge.report(output_directory, timezone="UTC")) == [(5, "pen walking", None)]


def test_reduced_feeder_time_opens_alert(baseline_directory, tmp_path):
    output_directory = shutil.copytree(baseline_directory, tmp_path / "out")
    fasting_pig = SyntheticPig(1, 1.015**3, path=lambda unix_s: create_slow_path(0)(unix_s) * (0.5, 1))
    record_day(output_directory, 3, [fasting_pig, *create_pigs(3)[1:]])
    pen = Pen(
        timezone="UTC",
        camera={"size_px": FRAME_SIZE},
        zones_px={"feeder": [(900, 0), (1280, 0), (1280, 720), (900, 720)]},
    )
    assert (5, "feeder", 1) in list_alerts(pigbridge.report(output_directory, pen=pen))


def test_identity_free_alerts_fire_on_first_day(tmp_path):
    pigs = [SyntheticPig(size=0.55 if index == 2 else 1, path=create_slow_path(2 * index)) for index in range(4)]
    record_source(
        tmp_path,
        SyntheticPen([*pigs, SyntheticPig(path=create_slow_path(9, speed_px_s=0))], miss_probability=0),
        3.2 * 3600,
        rate_hz=MIN_TRACKING_RATE_HZ,
    )
    results = pigbridge.report(tmp_path, timezone="UTC", pigs=6)
    assert list_alerts(results) == [(2, "motionless", 5), (2, "far lighter", 3), (2, "count", None)]
    assert results.alerts[0].place_px == pytest.approx((1040, 600), abs=2)


def test_uncertain_identity_is_never_ok_or_compared_with_baseline(tmp_path):
    for day in range(4):
        speeds_px_s = (4 if day == 3 else 10, 10, 10, 10, 10)
        pigs = [
            SyntheticPig(path=create_slow_path(2 * index, speed_px_s)) for index, speed_px_s in enumerate(speeds_px_s)
        ]
        record_day(tmp_path, day, pigs, miss_probability=0)  # only the gaps between days make identities uncertain
    results = pigbridge.report(tmp_path, timezone="UTC", mean_weight_kg=60)
    assert [alert[:2] for alert in list_alerts(results)] == [(5, "listless")]
    assert results.daily["status"].value_counts().to_dict() == {"not enough data": 19, "check": 1}
    assert results.daily["gain_kg_day"].isna().all()
    assert results.pen["mean_weight_kg"].to_numpy() == pytest.approx(60, abs=0.5)


def test_model_change_is_reported_and_not_counted_as_growth(tmp_path):
    for day in range(6):
        record_source(
            tmp_path,
            SyntheticPen(create_pigs(day, sizes=(1.12 if day >= 4 else 1,) * 5)),
            120,
            day=day,
            model="second" if day >= 4 else "first",
        )
    results = pigbridge.report(tmp_path, timezone="UTC", mean_weight_kg=60)
    assert results.pen["mean_weight_kg"].diff()[4] < 1  # without the offset correction, the step would be 7 kg
    assert results.pen["mean_weight_kg"].iloc[-1] == pytest.approx(60 * 1.015 ** (0.87 * 5), abs=1)
    assert has_diagnostic(results, DiagnosticCode.MODEL_CHANGED, day="2027-01-06")


def test_mean_weight_keeps_its_date_when_days_are_added(tmp_path):
    for day in (3, 6, 0):
        record_source(tmp_path, SyntheticPen(create_pigs(day)), 120, day=day)
        pen = pigbridge.report(tmp_path, timezone="UTC", mean_weight_kg=60).pen.set_index("date")
        assert pen.loc[date(2027, 1, 5), "mean_weight_kg"] == 60


def test_curve_fitted_to_weigh_sheet_applies_to_another_pen(tmp_path):
    sizes = np.array([0.8, 0.9, 1, 1.1, 1.2])
    record_source(tmp_path / "a", SyntheticPen(create_pigs(0, sizes=sizes), miss_probability=0), 120)
    record_source(tmp_path / "b", SyntheticPen(create_pigs(0)), 120)
    sheet = "date,pig,weight_kg\n" + "".join(f"2027-01-02,{i + 1},{70 * size}\n" for i, size in enumerate(sizes))
    (tmp_path / "weights.csv").write_text(sheet)
    fitted = pigbridge.report(tmp_path / "a", pen=Pen(weights=tmp_path / "weights.csv", **CALIBRATED_PEN_CONFIG))
    assert fitted.pigs["weight_kg"].to_numpy() == pytest.approx(70 * sizes, rel=0.04)
    assert fitted.weight_error_pct < 4
    other_pen = pigbridge.report(tmp_path / "b", pen=Pen(curve=fitted.out / "curve.json", **CALIBRATED_PEN_CONFIG))
    assert other_pen.pigs["weight_kg"].to_numpy() == pytest.approx(70, rel=0.03)
    (tmp_path / "weights.csv").write_text(sheet + "2027-01-02,Babe,70")
    results = pigbridge.report(tmp_path / "a")
    assert has_diagnostic(results, DiagnosticCode.SCALE_WEIGHT_PIG_UNKNOWN, location="weights.csv, row 7", pig="Babe")


@pytest.mark.parametrize(("day", "expected_hours"), [(85, 23), (302, 25)])
def test_days_split_at_local_midnight_across_dst_change(tmp_path, day, expected_hours):
    pen = SyntheticPen(create_pigs(0)[:1], miss_probability=0)
    record_source(tmp_path, pen, 30 * 3600, day=day - 1, hour=20, rate_hz=TIME_LAPSE_HZ)
    daily = pigbridge.report(tmp_path, timezone="Europe/Copenhagen").daily
    assert daily["observed_s"].sum() == 30 * 3600
    assert (daily["observed_s"][1], daily["coverage_pct"][1]) == (expected_hours * 3600, 100)


def test_overlapping_videos_count_once_and_timezone_change_removes_stale_day(tmp_path):
    record_source(tmp_path, SyntheticPen(create_pigs(0)), 600, hour=23)
    record_source(tmp_path, SyntheticPen(create_pigs(0)), 600, hour=23.1)
    assert pigbridge.report(tmp_path, timezone="UTC").pen["video_coverage_pct"].tolist() == [round(96000 / 86400, 1)]
    pigbridge.report(tmp_path, timezone="Asia/Tokyo")
    assert sorted(path.name for path in (tmp_path / "daily").iterdir()) == ["2027-01-03.csv", "2027-01-03.html"]


def test_decimal_comma_files_are_written_while_another_file_is_locked(tmp_path, monkeypatch):
    record_source(tmp_path, SyntheticPen(create_pigs(0)), 60)
    expected, original_replace = pigbridge.report(tmp_path, timezone="UTC"), Path.replace

    def replace_unless_locked(self, target):
        if target.name == "pigs.csv":
            raise PermissionError(13, "in use")
        return original_replace(self, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    diagnostics = pigbridge.report(tmp_path, decimal_comma=True).diagnostics
    assert has_diagnostic(diagnostics[-1:], DiagnosticCode.OUTPUT_FILE_LOCKED, file_name="pigs.csv")
    daily = pd.read_csv(tmp_path / "daily/2027-01-02.csv", sep=";", decimal=",")
    assert daily["identity_confidence"].tolist() == expected.daily["identity_confidence"].tolist()


def test_moved_camera_invalidates_metres_and_kilograms(simulated_pen, rendered_frames, video_path, tmp_path):
    shifted_video = tmp_path / "pen_20270103_080000.mp4"
    write_video(
        shifted_video, ((time_s, np.roll(image, (9, 16), (0, 1))) for time_s, image, _ in rendered_frames[:40]), 5
    )
    results = pigbridge.run(
        [video_path, shifted_video],
        tmp_path / "out",
        pen=calibrate_simulated_pen(simulated_pen, timezone="UTC"),
        mean_weight_kg=60,
    )
    has_values = results.daily[["distance_m", "weight_kg"]].notna().to_numpy().tolist()
    assert has_values == [[True, True]] * 4 + [[False, False]] * 4
    assert has_diagnostic(
        results, DiagnosticCode.CAMERA_MOVED_NEEDS_CALIBRATION, local_time="2027-01-03 08:00:00", is_return=False
    )
