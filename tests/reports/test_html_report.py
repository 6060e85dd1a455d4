"""The HTML report in a real browser, and the correction rows that it offers for the events file."""

import base64
import re

import numpy as np
import pandas as pd
import pytest

import pigbridge
from pigbridge.api.report import load_current_results
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.health import motionless
from pigbridge.measure import pig_accumulator, stationary_regions
from pigbridge.simulation.motion_model import replay_trajectories
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.video.frame import decode_jpeg
from tests.helpers.diagnostics import has_diagnostic, list_codes
from tests.helpers.pen_harness import create_marked_pigs
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import to_unix_s

PHONE_VIEWPORT = {"width": 375, "height": 700}
FIRST_EVENT_LOCATION = "events.csv, row 2"


def test_motionless_pig_is_ringed_on_first_phone_screen(simulated_pen, tmp_path, browser_page, monkeypatch):
    # Rendering hours of video is too slow, so the thresholds are reduced to seconds.
    for module in (pig_accumulator, stationary_regions, motionless):
        monkeypatch.setattr(module, "MIN_MOTIONLESS_S", 6)
    monkeypatch.setattr(stationary_regions, "_SAMPLE_INTERVAL_S", 0.5)
    monkeypatch.setattr(motionless, "_MIN_ACTIVE_QUARTERS", 1)
    positions_m = np.array([[(-1.5, -0.8), (1.2, 0.7), (1.5, -0.2)], [(1.5, -0.9), (1.2, 0.7), (-1.5, 0.5)]])
    pen = SimulatedPen(
        3,
        8,
        60,
        simulated_pen.camera,
        simulated_pen.floor_m,
        scripted_trajectories=replay_trajectories(np.array([0, 8.0]), positions_m),
        seed=2,
    )
    results = pigbridge.run(pen.write_video(tmp_path / "20270102_080000.mp4", 5), tmp_path / "out", timezone="UTC")
    browser_page.set_viewport_size(PHONE_VIEWPORT)
    browser_page.goto((results.out / "report.html").as_uri())
    assert browser_page.locator(".headline b").inner_text() == f"Check pig {results.alerts[0].pig_id}"
    ring = browser_page.locator(".alert .ring")
    assert ring.bounding_box()["y"] + ring.bounding_box()["height"] < PHONE_VIEWPORT["height"]
    x, y, radius = (float(ring.get_attribute(name)) for name in ("cx", "cy", "r"))
    expected_image, truth = pen.render_frame(results.alerts[0].seen_at_s - to_unix_s())
    assert (np.hypot(*(np.argwhere(truth.mask[1]) - (y, x)).T) < radius).all()
    data_url = browser_page.locator(".alert image").get_attribute("href")
    page_image = decode_jpeg(base64.b64decode(data_url.partition(",")[2]))
    is_pig = np.any(truth.mask, axis=0)
    assert np.abs(page_image.astype(int) - expected_image).max(axis=2)[is_pig].mean() < 12
    for label in browser_page.locator(".pig-labels text").all():
        assert not is_pig[int(label.get_attribute("y")), int(label.get_attribute("x"))]


def test_phone_layout_keeps_uncertainty_and_has_no_formatting_artefacts(pen_harness, browser_page):
    pen = SyntheticPen([SyntheticPig(size=size, speed_px_s=25) for size in (1, 1.001, 1.2, 0.85)])
    pen_harness.add_daily_videos((0, 1), pen)
    results = pen_harness.run()
    browser_page.set_viewport_size(PHONE_VIEWPORT)
    browser_page.goto((results.out / "report.html").as_uri())
    text, rows = browser_page.inner_text("body"), browser_page.locator(".pigs tr").all_inner_texts()[1:]
    assert "Nothing could be judged" in text
    assert not re.search("[-+]0%|\N{EN DASH} (px|m)|`|NaN| nan", text)
    assert not has_diagnostic(results, DiagnosticCode.WEIGHT_SAMPLES_MISSING, has_kilograms=True)
    assert all("±" in row for row in rows)
    assert any("identity" in row for row in rows)
    marker_counts = [
        card.locator("[aria-label=Walking] circle").count() for card in browser_page.locator(".pig-charts").all()
    ]
    assert marker_counts == [1 if "identity" in row else 2 for row in rows]


def test_offered_correction_rows_reassign_their_tracklets(pen_harness):
    pen_harness.add_video(SyntheticPen([SyntheticPig(resting_fraction=0) for _ in range(9)], size=(640, 480)), 240)
    page = (pen_harness.run(pigs=9).out / "report.html").read_text()
    correction_rows = re.findall(r"<code>([^<]+,is,[^<]+)</code>", page)
    assert len(correction_rows) >= 6
    associations = load_current_results(pen_harness.output_directory).days[0].uncertain_associations
    for row, association in zip(correction_rows, associations, strict=True):
        new_id = association.pig_id % 9 + 1
        pen_harness.write_sheet("events", row.replace("?", f"Pig {new_id}"))
        results = pen_harness.report()
        assert has_diagnostic(
            results, DiagnosticCode.CORRECTION_APPLIED, location=FIRST_EVENT_LOCATION, pig_id=new_id, new_name=None
        )
        assert results.pigs["name"].isna().all()
        ids_by_position = pd.Series(pen_harness.export_pig_ids_by_box()).loc[f"{row[:19]}.000+00:00"]
        distances_px = [
            np.hypot(*np.subtract(position, association.later_position.position_px))
            for position in ids_by_position.index
        ]
        assert (ids_by_position.iloc[np.argmin(distances_px)], min(distances_px)) == (new_id, pytest.approx(0, abs=3))


@pytest.mark.parametrize(
    ("pig_label", "code", "parameters"),
    [
        ("?", DiagnosticCode.SHEET_ROW_SKIPPED, {"reason": "say which pig, by its number or name."}),
        ("Pig 77", DiagnosticCode.CORRECTION_PIG_UNAVAILABLE, {"pig": "pig 77"}),
    ],
)
def test_correction_without_valid_pig_creates_no_name(pen_harness, pig_label, code, parameters):
    pen = SyntheticPen(create_marked_pigs(), miss_probability=0)
    pen_harness.add_video(pen, 20)
    x, y = pen.get_ground_truth(to_unix_s() + 5).centres_px[0]
    pen_harness.write_sheet("events", f"2027-01-02 08:00:05,is,{pig_label},{x:.0f},{y:.0f}")
    results = pen_harness.run()
    assert has_diagnostic(results, code, location=FIRST_EVENT_LOCATION, **parameters)
    assert DiagnosticCode.CORRECTION_APPLIED not in list_codes(results)
    assert results.pigs["name"].count() == 0
