"""Naming, correcting, weighing and calibrating through `serve`, alongside jobs that write the same output directory."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import pigbridge
from pigbridge.api.report import load_current_results
from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.store.repository import Store
from tests.helpers.pen_harness import (
    create_marked_pigs,
    find_pig_id_by_size,
    format_floor_config,
    get_mean_weights,
    get_sizes_by_pig_id,
)
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import to_unix_s
from tests.helpers.web_server import (
    DESKTOP,
    PHONE,
    SAME_ORIGIN_HEADERS,
    WebClient,
    extract_hidden_value,
    extract_text,
    run_barn_server,
)

MARKUP_TEXT = "<img src=x onerror=alert(1)> {{7*7}}"
"""Input that the pages must show literally, without interpreting it as HTML or as a template."""


def find_pig_id_at(pig_ids_by_box, position):
    """Return the committed pig ID of the box at the time and position that a form holds."""
    time_text = pd.Timestamp(position["time_s"], unit="s", tz="UTC").isoformat(" ", "milliseconds")
    frame_pig_ids = pd.Series(pig_ids_by_box).loc[time_text]
    distances_px = [np.hypot(*np.subtract(centre_px, position["position_px"])) for centre_px in frame_pig_ids.index]
    assert min(distances_px) < 3
    return frame_pig_ids.iloc[np.argmin(distances_px)]


def get_names_by_pig_id(pigs_table):
    return pigs_table.set_index("pig_id")["name"].dropna().to_dict()


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_tapped_pig_is_named_and_pen_file_is_unchanged(pen_harness, open_page, device):
    pen = SyntheticPen(create_marked_pigs(), miss_probability=0)
    pen_harness.add_video(pen, 20)
    pen_harness.write_pen_file("# by the door", "[names]  # ear tags\n")
    pig_id, original_text = find_pig_id_by_size(pen_harness.run(), 0.8), pen_harness.pen_file.read_text()
    with run_barn_server(pen_harness.output_directory) as (root_url, registry):
        page = open_page(**device)
        page.goto(root_url)
        expect(page.locator("a.card img")).to_have_js_property("naturalWidth", 800)
        page.click("a.card")
        snapshot = page.locator(".snapshot > svg")
        snapshot.scroll_into_view_if_needed()
        snapshot_time_s = load_current_results(pen_harness.output_directory).days[0].preview_overlay.time_s
        box = snapshot.locator("image").bounding_box()
        x, y = pen.get_ground_truth(snapshot_time_s).centres_px[0] * box["width"] / 1280 + (box["x"], box["y"])
        (page.touchscreen.tap if device is PHONE else page.mouse.click)(x, y)
        expect(page.locator("h1")).to_have_text(f"Pig {pig_id}")
        page.get_by_label("Ear tag").fill(MARKUP_TEXT)
        page.get_by_text("Save the tag").dblclick(delay=20)
        expect(page.get_by_role("status")).to_contain_text(f"Pig {pig_id} is now {MARKUP_TEXT} in all reports.")
        registry.editors["pen"].wait_for_reports()
        assert get_names_by_pig_id(pd.read_csv(pen_harness.output_directory / "pigs.csv")) == {pig_id: MARKUP_TEXT}
        for link_text in ("The whole report", "Weighing", "Days", "Batch", "Calibrate", "Entries", "Changes"):
            page.get_by_role("link", name=link_text).click()
            assert page.locator("img[src=x]").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_role("status")).to_contain_text(f"Pig {pig_id} has no name now.")
    assert pen_harness.pen_file.read_text() == original_text


@pytest.mark.parametrize(("device", "first_index"), [(DESKTOP, 0), (PHONE, 1)], ids=["desktop", "phone"])
def test_each_answer_assigns_both_tracklets_and_can_be_undone(pen_harness, open_page, device, first_index):
    pen_harness.add_video(SyntheticPen([SyntheticPig(resting_fraction=0) for _ in range(9)], size=(640, 480)), 150)
    pen_harness.write_pen_file("pigs = 9", "[camera]\nsize_px = [1920, 1440]")
    pen_harness.run()
    original_pig_ids = pen_harness.export_pig_ids_by_box()
    associations = load_current_results(pen_harness.output_directory).days[0].uncertain_associations
    priorities = [association.expected_error_s for association in associations]
    assert len(associations) >= 6
    assert priorities == sorted(priorities, reverse=True)
    with run_barn_server(pen_harness.output_directory) as (root_url, _):
        page = open_page(**device)
        page.goto(f"{root_url}pens/pen/questions")
        assert page.locator(".pair .pig").first.bounding_box()["width"] > 320
        for index in range(first_index, len(associations), 2):
            expect(page.locator(".question")).to_have_count(len(associations))
            question = page.locator(".question").nth(index)
            positions = [
                json.loads(question.locator(f"[name={name}]").input_value())
                for name in ("first-position", "second-position")
            ]
            first_id = int(question.locator("[name=first-pig]").input_value())
            question.locator("[name=second-pig]").select_option(str(second_id := first_id % 9 + 1))
            question.get_by_role("button").click()
            applied = create_diagnostic(DiagnosticCode.CORRECTION_APPLIED, location="", pig_id=second_id, new_name=None)
            expect(page.get_by_role("status")).to_contain_text(applied.message)
            pig_ids_by_box = pen_harness.export_pig_ids_by_box()
            assert [find_pig_id_at(pig_ids_by_box, position) for position in positions] == [first_id, second_id]
            page.get_by_role("button", name="Undo").click()
            expect(page.get_by_role("status")).to_contain_text(re.compile("Undone: .*from pig", re.S))
    assert pen_harness.export_pig_ids_by_box() == original_pig_ids


def test_confirming_answer_closes_its_question_and_leaves_others_valid(pen_harness, monkeypatch):
    monkeypatch.setattr("pigbridge.web.pen_editor.PenEditor.schedule_report_update", lambda _: None)
    pen_harness.add_video(SyntheticPen([SyntheticPig(resting_fraction=0) for _ in range(9)], size=(640, 480)), 60)
    web_client = WebClient(pen_harness.run().out)
    page, associations = (
        web_client.open_form("questions"),
        web_client.registry.get_pen("pen").overview.uncertain_associations,
    )

    def answer_question(association, page, id_offset=0):
        pig_id = (association.pig_id - 1 + id_offset) % 9 + 1
        positions = {
            "first_position": association.earlier_position.model_dump_json(),
            "second_position": association.later_position.model_dump_json(),
        }
        return web_client.submit_form("answer", "questions", **page, **positions, first_pig=pig_id, second_pig=pig_id)

    assert answer_question(associations[0], page).text.count("card question") == len(associations) - 1
    assert "The pen has changed" in extract_text(answer_question(associations[0], page | {"page-key": "other"}, 1))
    assert "Saved" in extract_text(answer_question(associations[1], web_client.open_form("questions")))


def test_identity_correction_can_be_undone_after_restart_and_later_run(pen_harness):
    def create_pen():
        return SyntheticPen([SyntheticPig(speed_px_s=25), SyntheticPig(speed_px_s=25)], miss_probability=0)

    pen_harness.add_video(create_pen(), 20, fps=2.5)
    pen_harness.write_sheet("events", "# kept")
    pen_harness.run()
    web_client = WebClient(pen_harness.output_directory)
    web_client.submit_form("name", pig=1, tag="DK 1")
    assert "Pig 1 has that tag" in extract_text(web_client.submit_form("name", "pigs/2", pig=2, tag="dk 1"))
    position = extract_hidden_value(web_client.get_page("pigs/2"), "position")
    assert "from pig 2 to pig 1" in extract_text(web_client.submit_form("correct", position=position, actual_pig=1))
    assert "already been entered" in extract_text(web_client.submit_form("correct", position=position, actual_pig=1))
    assert find_pig_id_at(pen_harness.export_pig_ids_by_box(), json.loads(position)) == 1
    pen_harness.add_video(create_pen(), 20, day=1)
    pen_harness.run()
    Store(pen_harness.output_directory).database.execute("DELETE FROM cache")
    WebClient(pen_harness.output_directory).undo_change()
    assert find_pig_id_at(pen_harness.export_pig_ids_by_box(), json.loads(position)) == 2
    assert (pen_harness.directory / "events.csv").read_text() == "time,event,pig,x_px,y_px\n# kept\n"


def test_weights_and_new_batch_are_entered_without_pen_file(pen_harness):
    pen_harness.add_daily_videos((0, 1), duration_s=40)
    first_results = pen_harness.run(pen=None, timezone="UTC")
    web_client = WebClient(pen_harness.output_directory)
    for text, message in (("abc", "not a number of kg"), ("6000", "from 0.5 to 450 kg"), ("", "Type the pen's mean")):
        response = web_client.submit_form("weigh", "weighing", date="2027-01-02", mean=text)
        assert response.status_code == 400
        assert message in extract_text(response)
        assert f'value="{text}"' in response.text
    assert "mean weight 16." in extract_text(web_client.submit_form("weigh", date="2027-01-02", mean="16"))
    response = web_client.submit_form("weigh", "weighing", date="2027-01-02", mean="61")
    assert "Entry 1 has 16 kg for that day" in extract_text(response)
    web_client.undo_change()
    weighed_id = find_pig_id_by_size(first_results, 1.0)
    web_client.submit_form("weigh", date="2027-01-02", mean="61,0 kg", **{f"kg-{weighed_id}": "134.5 lb"})
    assert get_mean_weights(pen_harness.run(pen=None))[0] == pytest.approx(61, abs=0.5)
    assert web_client.get_page("entries.csv").text.splitlines()[2] == f"3,2027-01-02,weight,pig {weighed_id},,,,61.01,,"
    assert not (pen_harness.output_directory / "pen.toml").exists()

    web_client.submit_form("name", pig=1, tag="12")
    response = web_client.submit_form("batch", start_date="2027-01-03", count="5", initial_mean="30")
    assert "batch 2 (was 1)" in extract_text(response)
    second_results = pen_harness.report(pen=None)
    assert get_mean_weights(second_results)[1] == pytest.approx(30, abs=0.5)
    assert set(get_sizes_by_pig_id(second_results)).isdisjoint(get_sizes_by_pig_id(first_results))
    new_id = find_pig_id_by_size(second_results, 0.8)
    position = extract_hidden_value(web_client.get_page(f"pigs/{new_id}"), "position")
    web_client.submit_form("name", pig=new_id, tag="12", position=position)
    assert get_names_by_pig_id(pen_harness.report(pen=None).pigs) == {1: "12", new_id: "12"}
    assert "earlier batch" in extract_text(web_client.get_page("pigs/1"))
    web_client.undo_change()
    web_client.undo_change(3)
    web_client.undo_change(2)
    assert get_sizes_by_pig_id(pen_harness.report(pen=None)) == get_sizes_by_pig_id(first_results)


def test_alert_acknowledgement_treatment_and_departure_reach_reports(pen_harness):
    pen = SyntheticPen(create_marked_pigs((0.4, 0.95, 1, 1, 1.05, 1.1)))
    pen_harness.add_daily_videos((0, 1), pen, 120)
    (alert,) = pen_harness.run().current_alerts
    web_client, pig_id = WebClient(pen_harness.output_directory), alert.pig_id

    def count_unseen_alerts():
        return int(re.search(r"unseen_alerts\S+ (\d)", web_client.client.get("/metrics").text)[1])

    assert count_unseen_alerts() == 1
    assert extract_hidden_value(web_client.get_page(), "rules") == alert.rule
    assert "Marked as seen" in extract_text(web_client.submit_form("seen", group=f"Pig {pig_id}", rules=alert.rule))
    web_client.submit_form("care", pig=pig_id, kind="treated", date="2027-01-03", note=MARKUP_TEXT)
    pen_harness.add_daily_videos([2], pen, 120)
    assert pen_harness.run().status == "check"
    assert count_unseen_alerts() == 0
    assert f"Seen. Treated on 3 Jan: {MARKUP_TEXT}" in extract_text(web_client.client.get("/"))
    assert "Treated on 3 Jan: &lt;img" in (pen_harness.output_directory / "report.html").read_text()
    assert "Treated" not in (pen_harness.output_directory / "daily" / "2027-01-02.html").read_text()
    response = web_client.submit_form("care", f"pigs/{pig_id}", pig=pig_id, kind="left", date="2027-01-04")
    assert "Back in the pen" in extract_text(response)
    pen_harness.add_daily_videos([3], SyntheticPen(pen.pigs[1:]))
    assert pig_id not in pen_harness.run().daily.query("date == date.max()")["pig_id"].tolist()


def test_pages_respond_while_reports_are_locked_and_pick_up_manual_edits(pen_harness, monkeypatch):
    monkeypatch.setattr("pigbridge.web.routes._REPORT_TIMEOUT_S", 0)
    pen_harness.add_video(duration_s=20)
    pen_harness.run()
    web_client = WebClient(pen_harness.output_directory)
    editor = web_client.registry.editors["pen"]
    with Store(pen_harness.output_directory).lock_for_writing():
        form = {"action": "name", "pig": 1, "tag": "A"}
        response = web_client.client.post("/pens/pen/", data=form, headers=SAME_ORIGIN_HEADERS)
        assert "is being worked out" in extract_text(web_client.client.get(response.location))
        pen_harness.pen_file.write_text(pen_harness.pen_file.read_text() + '[names]\n2 = "By hand"\n')
    editor.wait_for_reports()
    assert {"Pig 1 (A)", "Pig 2 (By hand)"} <= set(re.findall(r"Pig \d \(.*?\)", extract_text(web_client.get_page())))

    valid_toml = pen_harness.pen_file.read_text()
    for content, expected_text in (
        (valid_toml + "oops", "not valid TOML"),
        (valid_toml.replace("By hand", "Fixed"), "Pig 2 (Fixed)"),
    ):
        pen_harness.pen_file.write_text(content)
        web_client.get_page()
        editor.wait_for_reports()
        assert expected_text in extract_text(web_client.get_page())
    web_client.submit_form("name", pig=1, tag="B")
    assert "Entry 1 has been changed since" in extract_text(web_client.undo_change(2))


def test_live_job_applies_edits_and_page_shows_its_video(pen_harness):
    pen = SyntheticPen(create_marked_pigs(), miss_probability=0)
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, pen, 70)
        web_client = WebClient(pen_harness.output_directory)
        web_client.get_page()
        web_client.registry.editors["pen"].wait_for_reports()
        web_client.submit_form("name", pig=1, tag="Bella")
        web_client.submit_form("weigh", date="2027-01-02", mean="50")
        pen_harness.feed_bridge(bridge, pen, 130, hour=8 + 70 / 3600)
        assert bridge.results.pigs["name"].dropna().tolist() == ["Bella"]
    assert bridge.results.pen["mean_weight_kg"].tolist() == pytest.approx([50], abs=0.5)
    assert bridge.results.pigs["observed_s"].tolist() == pytest.approx([200] * 5, abs=4)
    assert "to 08:03" in extract_text(web_client.get_page())


def test_recalibrating_moved_camera_keeps_earlier_days_calibrated(pen_harness):
    pen_harness.add_video(duration_s=30)
    shifted_pen = SyntheticPen(create_marked_pigs(), shift_px=(30, 12), shifted_from_s=to_unix_s(1, 0))
    pen_harness.add_video(shifted_pen, 30, day=1)
    pen_harness.write_pen_file("", format_floor_config(calibrated_at_s=to_unix_s()))
    assert pen_harness.run().pen["mean_distance_m"].notna().tolist() == [True, False]
    web_client, original_text = WebClient(pen_harness.output_directory), pen_harness.pen_file.read_text()
    response = web_client.get_page("calibrate/")
    state = json.loads(re.search(r'id="initial-state">(.*?)</script>', response.text)[1])

    def save_marks(**marks):
        body = {"marks": state["marks"] | marks, "version": state["version"], "confirmed": "corners" in marks}
        return web_client.client.post("/pens/pen/calibrate/save", json=body, headers=SAME_ORIGIN_HEADERS).json

    def read_calibrated_flags():
        return pd.read_csv(pen_harness.output_directory / "pen.csv")["mean_distance_m"].notna().tolist()

    assert "The camera has moved since" in extract_text(response)
    assert "corners are where they were" in save_marks(whole_pen=True)["warnings"]["floor.points_px"]
    for _ in range(2):  # as after a double tap
        assert save_marks(corners=np.add(state["marks"]["corners"], (30, 12)).tolist())["saved"]
    web_client.registry.editors["pen"].wait_for_reports()
    assert read_calibrated_flags() == [True, True]
    assert "The camera has moved since" not in extract_text(web_client.get_page("calibrate/"))
    web_client.undo_change()
    assert read_calibrated_flags() == [True, False]
    assert "positions" not in original_text + pen_harness.pen_file.read_text()


def test_pen_object_and_shared_pen_file_accept_entries_but_no_calibration(pen_harness):
    pen_harness.add_video(duration_s=20)
    pen_harness.run(pen=pigbridge.Pen(name="Pen 3"))
    web_client = WebClient(pen_harness.output_directory)
    assert "Pig 1 is now A" in extract_text(web_client.submit_form("name", pig=1, tag="A"))
    assert "come from a program" in extract_text(web_client.get_page("calibrate/"))
    pen_sections = "".join(f'[pens.{key}]\nvideo = "videos"\npen = "pen.toml"\n' for key in ("out", "later"))
    (pen_harness.directory / "farm.toml").write_text(f'out = "."\n{pen_sections}')
    web_client = WebClient(pen_harness.directory / "farm.toml")
    assert "later has the same pen file" in extract_text(web_client.get_page("calibrate/", key="out"))
    web_client.registry.editors["out"].wait_for_reports()
    assert "There is no report yet" in extract_text(web_client.get_page(key="later"))
    assert web_client.client.get("/").text.count('<a class="card"') == 2
