"""Weights over several days: perspective correction, the growth model, pen statistics and the forecast."""

import zipfile
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pigbridge
from pigbridge import Pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.observe.weighing_sampler import WeighingSampler
from pigbridge.simulation.calibration import calibrate_simulated_pen
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import SyntheticPredictor
from tests.helpers.synthetic_store import FRAME_SIZE, create_pacing_path, record_source
from tests.helpers.video_clips import extract_clip

SIZES = np.array([0.8, 0.87, 0.94, 1.0, 1.06, 1.13, 1.2])
FIRST_DAY = date(2027, 1, 2)
CALIBRATED_PEN_CONFIG = {
    "timezone": "UTC",
    "camera": {"size_px": FRAME_SIZE, "height_m": 20},
    "floor": {"points_px": [(0, 0), (1280, 0), (1280, 720), (0, 720)], "distances_m": [(1, 2, 12.8), (2, 3, 7.2)]},
}
"""The camera is very high, so that the weights of the flat synthetic pigs are proportional to their sizes."""


def create_pacing_pigs(sizes=SIZES, resting_indices=(), *, is_marked=True, first_row=0):
    """Create one pig per size, each pacing along its own row."""
    return [
        SyntheticPig(
            index if is_marked else None,
            size,
            path=create_pacing_path(first_row + 1.5 * index, 0 if index in resting_indices else 25, 7 * index),
        )
        for index, size in enumerate(sizes)
    ]


def create_roaming_pigs(sizes):
    return [SyntheticPig(index, size, speed_px_s=25, resting_fraction=0) for index, size in enumerate(sizes)]


def record_day(output_directory, day, pigs, duration_s=40, **pen_options):
    record_source(output_directory, SyntheticPen(pigs, miss_probability=0, **pen_options), duration_s, day=day)


def report_calibrated(output_directory, mean_weight_kg=60, **pen_fields):
    return pigbridge.report(
        output_directory, pen=Pen(**CALIBRATED_PEN_CONFIG | pen_fields), mean_weight_kg=mean_weight_kg
    )


def pivot_daily(results, column):
    """Return a column of the daily table with the shape (days, pigs)."""
    return results.daily.pivot(index="date", columns="pig_id", values=column).to_numpy()


def find_pig_at(results, x_px, y_px):
    """Return the result row of the pig that is most often near the given image position."""
    pigbridge.export(results.out, "csv", results.out / "frames.csv")
    frames = pd.read_csv(results.out / "frames.csv")
    pig_id = frames["pig_id"][np.hypot(frames["x_px"] - x_px, frames["y_px"] - y_px) < 30].mode()[0]
    return results.pigs.set_index("pig_id").loc[pig_id]


def test_later_days_correct_perspective_of_first_day(tmp_path):
    """On the first day each pig stays in its row, with the largest nearest, so size and perspective are confounded."""
    record_day(tmp_path, 0, create_pacing_pigs(), perspective_gradient=0.2)
    first_day = pigbridge.report(tmp_path, timezone="UTC", mean_weight_kg=60).daily
    assert (first_day["weight_high_kg"] / first_day["weight_kg"]).max() > 1.12
    record_day(tmp_path, 1, create_roaming_pigs(SIZES), 150, perspective_gradient=0.2)
    assert pivot_daily(pigbridge.report(tmp_path), "weight_kg")[0] == pytest.approx(60 * SIZES, rel=0.04)


def test_day_spent_near_camera_is_not_growth(tmp_path):
    sizes = SIZES[2:5]
    record_day(tmp_path, 0, create_roaming_pigs(sizes), 150, perspective_gradient=0.2)
    for day, first_row in ((1, 7), (2, 0)):
        record_day(tmp_path, day, create_pacing_pigs(sizes, first_row=first_row), perspective_gradient=0.2)
    results = pigbridge.report(tmp_path, timezone="UTC", mean_weight_kg=60)
    assert results.daily.groupby("date")["weight_measured_kg"].mean().to_numpy() == pytest.approx(60, rel=0.03)


def test_unrefined_and_refined_contours_give_same_weight(tmp_path, monkeypatch):
    def enlarge_masks(_, masks):
        poses = masks.poses.copy()
        poses["scale"] *= 1.03
        return replace(masks, poses=poses)

    with monkeypatch.context() as patch:
        patch.setattr(WeighingSampler, "select_samples", lambda _, detections, *__: np.zeros(len(detections), bool))
        record_day(tmp_path, 0, create_pacing_pigs())
    monkeypatch.setattr(SyntheticPredictor, "refine_masks", enlarge_masks)
    record_day(tmp_path, 1, create_pacing_pigs())
    unrefined_kg, refined_kg = pivot_daily(report_calibrated(tmp_path), "weight_measured_kg")
    assert refined_kg.mean() == pytest.approx(unrefined_kg.mean(), rel=0.01)


def test_format_1_curve_gives_accurate_weights(simulated_pen, video_path, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "formats/format-1.zip") as archive:
        curve = archive.extract("curve.json", tmp_path)
    pigs = pigbridge.run(video_path, tmp_path / "out", pen=calibrate_simulated_pen(simulated_pen, curve=curve)).pigs
    errors = np.sort(pigs["weight_kg"]) / np.sort(simulated_pen.weights_kg) - 1
    assert abs(errors.mean()) < 0.025
    assert np.abs(errors).max() < 0.06


def test_resting_pigs_have_no_weight_and_do_not_shift_pen_mean(tmp_path):
    for day, resting_indices in enumerate([(), (0, 1, 2, 3), (3, 4, 5, 6)]):
        record_day(tmp_path, day, create_pacing_pigs(SIZES * 1.015**day, resting_indices))
    results = report_calibrated(tmp_path)
    assert np.isnan(pivot_daily(results, "weight_kg")).sum(axis=1).tolist() == [0, 4, 4]
    pen = results.pen
    assert pen["mean_weight_kg"].to_numpy() == pytest.approx(60 * 1.015 ** np.arange(3), rel=0.01)
    assert pen["weight_sd_kg"].to_numpy() == pytest.approx(60 * SIZES.std(ddof=1), rel=0.1)
    assert ((pen["mean_weight_low_kg"] < pen["mean_weight_kg"]) & (pen["mean_weight_high_kg"] < 66)).all()


def test_weight_from_few_views_shrinks_towards_pen_mean(tmp_path):
    pigs = create_pacing_pigs([1, 1.02, 0.98, 1, 1.01, 0.99, 1.3])
    start_s = record_source(tmp_path / "many_views", SyntheticPen(pigs, miss_probability=0, size_noise=0.1), 60)
    pigs[-1] = replace(pigs[-1], hidden_intervals=[(start_s + 6, start_s + 60)])
    record_day(tmp_path / "few_views", 0, pigs, 60, size_noise=0.1)
    many_views, few_views = (report_calibrated(tmp_path / name).pigs.iloc[-1] for name in ("many_views", "few_views"))
    assert 60 < few_views["weight_kg"] < 0.95 * few_views["weight_measured_kg"]
    assert many_views["weight_kg"] == pytest.approx(many_views["weight_measured_kg"], rel=0.05)
    interval_columns = ["weight_low_kg", "weight_high_kg"]
    assert np.ptp(few_views[interval_columns]) > np.ptp(many_views[interval_columns])


def test_scale_residual_of_pig_persists_on_later_days(tmp_path):
    for day in range(3):
        record_day(tmp_path, day, create_pacing_pigs(SIZES * 1.015**day))
    true_kg = 60 * SIZES * [1, 1, 1, 1.08, 1, 1, 1]
    rows = "".join(f"{FIRST_DAY},{pig_id},{weight_kg}\n" for pig_id, weight_kg in enumerate(true_kg, 1))
    (tmp_path / "weights.csv").write_text(f"date,pig,weight_kg\n{rows}")
    results = report_calibrated(tmp_path, None, weights=tmp_path / "weights.csv")
    assert pivot_daily(results, "weight_kg")[-1] == pytest.approx(true_kg * 1.015**2, rel=0.02)


def test_weight_sd_and_count_over_target_need_no_identity(tmp_path):
    """Unmarked pigs change positions between 20-second clips, so each pig ID is a mixture of animals."""
    rng = np.random.default_rng(0)
    for clip_index in range(12):
        pigs = create_pacing_pigs(rng.permutation(SIZES), is_marked=False)
        record_source(tmp_path, SyntheticPen(pigs, miss_probability=0, size_noise=0.1), 20, hour=8 + clip_index / 6)
    results = report_calibrated(tmp_path, pigs=7, target_weight_kg=65.7)
    assert results.pen["weight_sd_kg"].item() == pytest.approx(60 * SIZES.std(ddof=1), rel=0.15)
    assert results.pen["pigs_over_target"].item() == 2


def test_sale_shifts_pen_mean_without_reducing_daily_gain(tmp_path):
    for day in range(8):
        record_day(tmp_path, day, create_pacing_pigs((SIZES * 1.015**day)[: 7 if day < 5 else 4]))
    rows = "".join(f"{FIRST_DAY + timedelta(4)},left,{pig_id}\n" for pig_id in (5, 6, 7))
    (tmp_path / "events.csv").write_text(f"time,event,pig\n{rows}")
    pen = report_calibrated(tmp_path, pigs=7, events=tmp_path / "events.csv").pen
    true_kg = 60 * 1.015 ** np.arange(8) * np.repeat([1, SIZES[:4].mean()], [5, 3])
    assert pen["mean_weight_kg"].to_numpy() == pytest.approx(true_kg, rel=0.01)
    assert pen["gain_kg_day"].iloc[-1] == pytest.approx(0.015 * true_kg[-1], rel=0.2)


@pytest.mark.parametrize("outlier_days", [[3], [4, 5]])
def test_pen_wide_outlier_days_do_not_affect_other_days(tmp_path, outlier_days):
    for day in range(6):
        record_day(tmp_path, day, create_pacing_pigs(SIZES * 1.015**day * (1.4 if day in outlier_days else 1)), 20)
    means_kg = report_calibrated(tmp_path).pen["mean_weight_kg"].drop(outlier_days if len(outlier_days) > 1 else [])
    assert means_kg.to_numpy() == pytest.approx(60 * 1.015 ** means_kg.index.to_numpy(), rel=0.015)


@pytest.fixture(scope="module")
def two_week_results(tmp_path_factory):
    """Noisy measurements of pigs that gain 1 kg a day from a mean of 80 kg. The lightest stalls for the last 5 days."""
    output_directory = tmp_path_factory.mktemp("two_weeks")
    for day in range(14):
        weights_kg = 80 * SIZES + [min(day, 8), *[day] * 6]
        record_day(output_directory, day, create_pacing_pigs(weights_kg / 80), 90, size_noise=0.03)
    return report_calibrated(output_directory, 80, target_weight_kg=105, names={7: "=Big"})


def test_growth_stall_is_detected_within_five_days(two_week_results):
    assert {(alert.rule, alert.pig_id) for alert in two_week_results.alerts} == {("growth", 1)}
    gains = pivot_daily(two_week_results, "gain_kg_day")[-1]
    assert gains[0] < 0.5 < 0.8 < gains[1:].mean() < 1.2


def test_forecast_covers_each_pig_and_each_pig_count(two_week_results):
    table, true_days = two_week_results.forecast, np.maximum(105 - 80 * SIZES - 13, 0)
    today = FIRST_DAY + timedelta(13)
    days_ahead = table.filter(like="ready").map(lambda ready_date: (ready_date - today).days)
    by_pig_count = days_ahead[table["pigs"].notna()].to_numpy()[::-1]
    by_pig_id = days_ahead[table["pig_id"].notna()].to_numpy()
    for predicted, earliest, latest in (by_pig_count[1:].T, by_pig_id[1:].T):
        assert predicted == pytest.approx(true_days[1:], abs=3)
        assert ((earliest <= true_days[1:]) & (true_days[1:] <= latest)).all()
    assert table["share_pct"].dropna().tolist() == [14, 29, 43, 57, 71, 86, 100]
    assert pd.read_csv(two_week_results.out / "forecast.csv")["name"].iloc[-1] == "'=Big"
    assert "Ready at 105 kg" in (two_week_results.out / "report.html").read_text()


def test_forecast_has_no_future_dates_without_growth(tmp_path):
    for day in range(8):
        record_day(tmp_path, day, create_pacing_pigs(), 20)
    results = report_calibrated(tmp_path, target_weight_kg=70)
    assert results.forecast["ready_date"].dropna().tolist() == [FIRST_DAY + timedelta(7)] * 2
    assert has_diagnostic(results, DiagnosticCode.FORECAST_UNAVAILABLE)
    assert report_calibrated(tmp_path).forecast.empty


@pytest.mark.parametrize("rate_hz", [5, 15])
def test_real_lying_pig_has_no_distance_when_others_step_over_it(data_directory, tmp_path, rate_hz):
    clip = extract_clip(data_directory / "marked-pigs/test/undated_b.mp4", 0, 5.4, tmp_path / "clip.mp4")
    lying_pig = find_pig_at(pigbridge.run(clip, tmp_path / "out", rate_hz=rate_hz), 128, 165)
    assert lying_pig[["distance_px", "active_s", "weight_samples"]].tolist() == [0, 0, 0]


def test_real_pig_lying_at_frame_border_has_no_weight(data_directory, tmp_path):
    clip = extract_clip(data_directory / "marked-pigs/test/20230528_135231.mp4", 0, 30, tmp_path / "clip.mp4")
    results = pigbridge.run(clip, tmp_path / "out", mean_weight_kg=10)
    assert results.pigs["weight_kg"].notna().any()
    assert find_pig_at(results, 287, 441)[["weight_kg", "weight_vs_pen_pct"]].isna().all()
