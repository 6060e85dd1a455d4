"""Reports on an existing store: saved options, sheets, the cache and provenance."""

import shutil

import pandas as pd
import pytest

import pigbridge
from pigbridge.derive import metrics_cache, prepared_observations
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.measure import distance
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import BLANK_FRAME, format_floor_config, get_day_indexes, get_mean_weights
from tests.helpers.synthetic_store import to_unix_s


@pytest.fixture
def loaded_days(monkeypatch):
    """The spans of each day whose observations have been loaded."""
    loaded_spans, load_observations = [], prepared_observations.load_observations

    def load_and_record(store, spans, size):
        loaded_spans.append(spans)
        return load_observations(store, spans, size)

    monkeypatch.setattr(prepared_observations, "load_observations", load_and_record)
    return loaded_spans


def test_bridge_uses_weigh_sheet(pen_harness):
    pen_harness.write_sheet("weights", "2027-01-02,,40")
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, duration_s=40)
        detections = bridge.update(BLANK_FRAME, to_unix_s() + 40)
    assert detections.data["weight_kg"].mean() == pytest.approx(40, rel=0.02)


def test_weigh_sheet_overrides_saved_mean_weight(pen_harness):
    pen_harness.add_daily_videos([0])
    pen_harness.run(mean_weight_kg=45)
    pen_harness.write_sheet("weights", "2027-01-02,,12")
    assert get_mean_weights(pen_harness.report()) == {0: 12}


def test_pen_file_overrides_saved_scale(pen_harness):
    pen_harness.add_daily_videos([0])
    option_distances_m = pen_harness.run(px_per_m=100).pigs["distance_m"]
    pen_harness.write_pen_file("", "[camera]\npx_per_m = 200")
    assert pen_harness.report().pigs["distance_m"].to_numpy() == pytest.approx(option_distances_m / 2, abs=0.01)


def test_mean_weight_survives_date_correction(pen_harness):
    video = pen_harness.add_video(name="pen.mp4")
    pen_harness.run(start="2027-01-20T08:00", mean_weight_kg=60)
    assert get_mean_weights(pen_harness.run(video, start="2027-01-02T08:00")) == {0: 60}
    assert [path.name for path in (pen_harness.output_directory / "daily").glob("*.csv")] == ["2027-01-02.csv"]
    assert [path.name for path in (pen_harness.output_directory / "daily").glob("*.html")] == ["2027-01-02.html"]


def test_option_saved_during_run_is_kept(pen_harness):
    pen_harness.add_daily_videos([0])
    pen_harness.run(mean_weight_kg=56)
    pen_harness.add_daily_videos([1])
    reports = []
    results = pen_harness.run(on_progress=lambda _: reports or reports.append(pen_harness.report(mean_weight_kg=65)))
    assert get_mean_weights(results)[0] == 65


def test_changed_measurement_code_invalidates_cache(pen_harness, monkeypatch, tmp_path):
    code_directory = shutil.copytree(
        pigbridge.__path__[0], tmp_path / "code_directory", ignore=shutil.ignore_patterns("*.onnx")
    )
    monkeypatch.setattr(pigbridge, "__file__", str(code_directory / "__init__.py"))
    monkeypatch.setattr(metrics_cache, "compute_code_key", metrics_cache.compute_code_key.__wrapped__)
    pen_harness.add_daily_videos([0])
    before = pen_harness.run().pigs
    with (code_directory / "measure/distance.py").open("a") as file:
        file.write("_MIN_STRIDE_LENGTHS = 1000\n")
    monkeypatch.setattr(distance, "_MIN_STRIDE_LENGTHS", 1000)
    after = pen_harness.report().pigs
    assert (before["distance_px"].sum() > 0, after["distance_px"].sum()) == (True, 0)


def test_name_or_weight_loads_no_day_and_new_day_loads_only_itself(pen_harness, loaded_days):
    pen_harness.add_daily_videos(range(3))
    pen_harness.run()
    loaded_days.clear()
    pen_harness.write_pen_file("", '[names]\n1 = "Bella"')
    pen_harness.write_sheet("weights", "2027-01-03,Bella,50")
    assert pen_harness.report().pigs.set_index("name").loc["Bella", "weight_kg"] == pytest.approx(50, rel=0.03)
    assert loaded_days == []
    pen_harness.add_daily_videos([3])
    pen_harness.run()
    assert len(loaded_days) == 1


def test_deleting_cache_changes_no_result(pen_harness):
    for day in (1, 2, 0):
        pen_harness.add_daily_videos([day])
        before = pen_harness.run(mean_weight_kg=60)
    pen_harness.clear_cache()
    pd.testing.assert_frame_equal(pen_harness.report().daily, before.daily)


def test_invalid_row_or_sheet_does_not_affect_other_inputs(pen_harness):
    pen_harness.add_daily_videos([0])
    pen_harness.write_pen_file("", format_floor_config() + "[zones_px]\nfeeder = [[0, 0], [90, 0], [90, 90]]")
    pen_harness.write_sheet("weights", "2027-01-02,,60", "2027-01-02,DK 1207,58", "soon,,61")
    pen_harness.write_sheet("rfid", "2027-01-02 08:00:09,,")
    pen_harness.write_sheet("events", "2026-12-30,left,2,,")
    results = pen_harness.run()
    assert get_mean_weights(results) == {0: 60}
    assert has_diagnostic(results, DiagnosticCode.SCALE_WEIGHT_PIG_UNKNOWN, pig="DK 1207")
    assert has_diagnostic(results, DiagnosticCode.SHEET_ROW_SKIPPED, location="weights.csv, row 4")
    assert has_diagnostic(results, DiagnosticCode.SHEET_ROW_SKIPPED, location="rfid.csv, row 2")
    assert has_diagnostic(results, DiagnosticCode.EVENT_PIG_ABSENT, location="events.csv, row 2")
    (pen_harness.directory / "weights.csv").write_text("nonsense")
    pen_harness.add_daily_videos([1])
    results = pen_harness.run()
    assert (get_day_indexes(results), get_mean_weights(results)[0]) == ([0, 1], 60)
    assert has_diagnostic(results, DiagnosticCode.INPUT_FILE_UNREADABLE)


def test_provenance_records_version_options_and_model(pen_harness):
    pen_harness.add_daily_videos([0])
    results = pen_harness.run(pigs=5, mean_weight_kg=60)
    provenance = pd.read_json(pen_harness.output_directory / "provenance.json", typ="series")
    assert (provenance["version"], provenance["options"]["--mean-weight"]) == (pigbridge.__version__, 60)
    assert provenance["observed_with"][0]["model"] == results.pen["model"][0] == pigbridge.Model().fingerprint
