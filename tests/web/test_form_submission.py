"""Saving forms: repeated and stale posts, editing and deleting entries, and failures while saving."""

import json
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC

import pytest
from playwright.sync_api import expect

from pigbridge import Pen, PigbridgeError
from pigbridge.api.report import load_current_results
from pigbridge.measure.day_metrics import TimedPosition
from pigbridge.pen.config_editor import KeyChange
from pigbridge.pen.edit_log import Edit, load_edits
from pigbridge.pen.entries import format_timestamp, load_entries
from pigbridge.pen.settings import Settings
from pigbridge.web.pen_editor import PenEditor
from tests.helpers.fault_injection import SimulatedKill, fill_disk_at_write, kill_at_write
from tests.helpers.web_server import (
    PHONE,
    SAME_ORIGIN_HEADERS,
    WebClient,
    extract_hidden_value,
    extract_text,
    run_barn_server,
)

DATE = "2027-01-02"
STALE_TEXT = "The pen has changed"
BATCH_FIELDS = {"start_date": "2027-01-03", "kind": "new batch", "count": "5", "initial_mean": "22"}


@pytest.fixture
def site(reported_pen, tmp_path):
    """A client for a copy of the reported pen's directory."""
    return WebClient(shutil.copytree(reported_pen.directory, tmp_path / "copy") / "out")


@pytest.fixture
def no_reports(monkeypatch):
    """Skips the report updates, in tests that only concern what is saved."""
    monkeypatch.setattr(PenEditor, "schedule_report_update", lambda _: None)


def get_editor(site):
    return site.registry.editors["pen"]


def list_values(site, field):
    return [getattr(entry, field) for entry in load_entries(get_editor(site).store)]


def submit(site, action, path="", **fields):
    return extract_text(site.submit_form(action, path, **fields))


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize("has_key", [True, False])
def test_concurrent_duplicate_posts_save_one_record(site, has_key):
    form = {"action": "weigh", "date": DATE, "mean": "33"} | (site.open_form("weighing") if has_key else {})
    barrier = threading.Barrier(4)

    def post_form(_):
        client = site.client.application.test_client()
        barrier.wait()
        return extract_text(client.post("/pens/pen/", data=form, headers=SAME_ORIGIN_HEADERS, follow_redirects=True))

    with ThreadPoolExecutor(barrier.parties) as executor:
        assert all("Saved" in text for text in executor.map(post_form, range(barrier.parties)))
    assert list_values(site, "weight_kg") == [33]
    assert len(load_edits(get_editor(site).store)) == 1


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize(
    ("action", "fields", "entry_count"),
    [
        ("name", {"pig": 1, "tag": "A"}, 1),
        ("correct", {"actual_pig": 2}, 1),
        ("care", {"pig": 1, "kind": "treated", "date": DATE}, 1),
        ("care", {"pig": 1, "kind": "left", "date": DATE}, 1),
        ("batch", BATCH_FIELDS, 2),
    ],
)
def test_resent_form_is_saved_once(site, action, fields, entry_count):
    first_page = site.open_form("pigs/1")
    for page in (first_page, first_page, first_page | {"page-key": "reloaded"}):
        assert "Saved" in submit(site, action, **page, **fields)
    assert len(list_values(site, "id")) == entry_count
    site.undo_change()
    assert "Undone" in extract_text(site.undo_change())
    assert list_values(site, "id") == []
    assert "Saved:" in submit(site, action, **first_page, **fields)
    assert len(list_values(site, "id")) == entry_count


@pytest.mark.usefixtures("no_reports")
def test_resent_form_with_other_values_is_not_lost(site):
    page = site.open_form("pigs/1")
    for tag in "ABA":
        assert f"Saved: Pig 1 is {tag}" in submit(site, "name", **page, pig=1, tag=tag)
    for kind in ("left", "joined", "left"):
        submit(site, "care", **page, pig=1, kind=kind, date=DATE)
    submit(site, "weigh", **page, date=DATE, mean=16, kg_1=50)
    submit(site, "weigh", **page, date=DATE, mean=61, kg_1=50, kg_2=52)
    assert list_values(site, "tag")[0] == "A"
    assert list_values(site, "kind")[:4] == ["tag", "left", "joined", "left"]
    assert list_values(site, "weight_kg")[4:] == [61, 50, 52]


@pytest.mark.usefixtures("no_reports")
def test_second_tap_of_double_tap_does_not_hit_next_page(site, open_page):
    with run_barn_server(get_editor(site).output_directory) as (root_url, _):
        page = open_page(**PHONE)
        page.clock.install(time=0)
        page.clock.pause_at(1000)
        page.goto(f"{root_url}pens/pen/pigs/1")
        page.get_by_role("button", name="Treated").tap()
        page.wait_for_url("**change=1")
        expect(page.get_by_role("button", name="Undo")).to_have_css("pointer-events", "none")
        page.clock.run_for(1000)
        page.get_by_role("button", name="Undo").tap()
        expect(page.get_by_role("status")).to_contain_text("Undone")


def test_stale_page_is_refused_after_correction_and_changes_nothing(site):
    stale_page, position = site.open_form("pigs/2"), site.open_form("pigs/1")["position"]
    assert "from pig 1 to pig 2" in submit(site, "correct", position=position, actual_pig=2)
    answer = {"first_position": position, "second_position": stale_page["position"], "first_pig": 3, "second_pig": 3}
    for action, fields in (
        ("name", {"pig": 2, "tag": "A"}),
        ("correct", {"actual_pig": 3}),
        ("answer", answer),
        ("care", {"pig": 2, "kind": "treated", "date": DATE}),
        ("weigh", {"date": DATE, "mean": 60, "kg_2": 50}),
    ):
        assert STALE_TEXT in submit(site, action, **stale_page, **fields)
    assert STALE_TEXT in submit(site, "name", position=stale_page["position"], pig=2, tag="A")
    assert list_values(site, "kind") == ["is"]
    assert "Saved" in submit(site, "name", **site.open_form("pigs/2"), pig=2, tag="A")


def test_correction_in_events_file_makes_page_stale_before_and_after_next_report(site):
    pen_file = get_editor(site).get_editable_pen_file()
    stale_page = site.open_form("pigs/1")
    position = TimedPosition.model_validate_json(stale_page["position"])
    row = "{},is,pig 2,{:.0f},{:.0f}".format(format_timestamp(position.time_s, UTC), *position.position_px)
    pen_file.with_name("e.csv").write_text(f"time,event,pig,x_px,y_px\n{row}\n")
    pen_file.write_text('timezone = "UTC"\nevents = "e.csv"\n')
    assert STALE_TEXT in submit(site, "care", **stale_page, pig=1, kind="treated", date=DATE)
    assert STALE_TEXT in submit(site, "weigh", **stale_page, date=DATE, kg_1=50)
    assert "Saved" in submit(site, "weigh", **stale_page, date=DATE, mean=60)
    page = site.open_form("pigs/1")
    pen_file.with_name("e.csv").write_text(f"time,event,pig,x_px,y_px\n{DATE},treated,pig 3,,\n{row}\n")
    assert "Saved" in submit(site, "care", **page, pig=1, kind="treated", date=DATE)


@pytest.mark.usefixtures("no_reports")
def test_only_related_edits_make_page_stale(site):
    page = site.open_form("weighing")
    submit(site, "weigh", date=DATE, kg_2=50)
    submit(site, "name", pig=1, tag="A")
    assert STALE_TEXT in submit(site, "name", **page, pig=1, tag="B")
    assert STALE_TEXT in submit(site, "weigh", **page, date=DATE, kg_1=50)
    assert "Saved" in submit(site, "name", **page, pig=2, tag="B")
    submit(site, "batch", **BATCH_FIELDS)
    assert "Saved" in submit(site, "weigh", **page, date=DATE, mean=50)
    assert STALE_TEXT in submit(site, "batch", **page, start_date="2027-01-04")
    assert STALE_TEXT in submit(site, "weigh", date=DATE, mean=50, kg_99=50)
    # Until the batch is published, even a new page shows the old pigs.
    assert STALE_TEXT in submit(site, "name", **site.open_form("pigs/3"), pig=3, tag="C")


@pytest.mark.usefixtures("no_reports")
def test_entries_are_edited_deleted_and_restored(site):
    submit(site, "weigh", date=DATE, kg_1=50, kg_2=15)
    submit(site, "care", pig=1, kind="treated", date=DATE, note="2 ml")
    stale_page = site.open_form("entries/2")
    assert extract_hidden_value(site.get_page("entries/2"), "entry") == "2"
    assert "from 0.5 to 450 kg" in submit(site, "entry", "entries/2", entry=2, date=DATE, weight=5100)
    assert "Pig 2, 2027-01-02: 51 kg" in submit(site, "entry", "entries/2", entry=2, date=DATE, weight=51)
    assert STALE_TEXT in submit(site, "entry", "entries/2", **stale_page, entry=2, delete="yes")
    assert "2027-01-01: Treated, 3 ml" in submit(site, "entry", entry=3, date="2027-01-01", note="3 ml")
    submit(site, "weigh", date="2027-01-01", kg_2=49)
    assert "Entry 2 has 51 kg" in submit(site, "entry", "entries/4", entry=4, date=DATE, weight=49)
    submit(site, "entry", entry=1, delete="yes")
    assert STALE_TEXT in submit(site, "entry", "entries/1", entry=1, date=DATE, weight=40)
    assert list_values(site, "weight_kg") == [51, None, 49]
    site.undo_change()
    assert list_values(site, "weight_kg") == [50, 51, None, 49]


@pytest.mark.usefixtures("no_reports")
def test_undo_never_gives_two_pigs_one_tag(site):
    for pig_id, tag in ((1, "A"), (1, "B"), (2, "a")):
        submit(site, "name", pig=pig_id, tag=tag)
    assert "Two pigs would have the ear tag A" in extract_text(site.undo_change(2))
    assert list_values(site, "tag") == ["B", "a"]


def test_gone_then_treated_shows_gone_with_back_button(site):
    for kind, expected_button in (("left", "Back in the pen"), ("treated", "Back in the pen"), ("joined", "Gone from")):
        assert expected_button in submit(site, "care", "pigs/1", pig=1, kind=kind, date=DATE)
        assert ("<small>gone" in site.get_page().text) == (kind != "joined")


def test_same_pigs_ends_mistaken_batch(pen_harness):
    pen_harness.add_daily_videos(range(3), duration_s=20)
    site = WebClient(pen_harness.run().out)
    submit(site, "name", pig=1, tag="A")
    submit(site, "batch", start_date="2027-01-03", start_time="07:00")
    assert "Pig 1 (A)" not in extract_text(site.get_page())
    default_date = re.findall(r'name="start-date" type="date" value="(.*?)"', site.get_page("batch").text)[-1]
    assert "Pig 1 (A)" in submit(site, "batch", kind="same batch", start_date=default_date)
    assert list_values(site, "kind") == ["tag", "same batch"]


@pytest.mark.usefixtures("no_reports")
def test_same_pigs_ends_batch_within_one_day_or_is_refused(site):
    assert "No batch starts on 3 Jan." in submit(site, "batch", kind="same batch", start_date="2027-01-03")
    submit(site, "batch", **BATCH_FIELDS)
    assert "latest one starts on 3 Jan" in submit(site, "batch", kind="same batch", start_date="2027-01-09")
    for start_date in ("2027-01-04", "2027-01-03"):
        assert "Saved" in submit(site, "batch", kind="same batch", start_date=start_date)
        assert (list_values(site, "kind"), list_values(site, "time")) == (["same batch"], ["2027-01-03"])
    site.undo_change()
    assert list_values(site, "kind") == ["new batch", "weight"]


@pytest.mark.usefixtures("no_reports")
def test_only_weight_that_was_entered_with_batch_is_moved_and_deleted_with_it(site):
    submit(site, "batch", **BATCH_FIELDS)
    assert "22 kg was moved" in submit(site, "entry", entry=1, start_date="2027-01-05")
    assert list_values(site, "time") == ["2027-01-05"] * 2
    submit(site, "entry", entry=1, delete="yes")
    submit(site, "batch", start_date=DATE)
    submit(site, "weigh", date=DATE, mean=61)
    submit(site, "batch", kind="same batch", start_date=DATE)
    assert list_values(site, "weight_kg") == [None, 61]


@pytest.mark.usefixtures("no_reports")
def test_batch_is_saved_whole_or_not_at_all(site):
    with fill_disk_at_write(0):
        assert "Not saved" in submit(site, "batch", **BATCH_FIELDS)
    site.client.application.testing = True  # propagates exceptions
    with kill_at_write(0), pytest.raises(SimulatedKill):
        submit(site, "batch", **BATCH_FIELDS)
    assert (list_values(site, "kind"), load_edits(get_editor(site).store)) == ([], [])
    with kill_at_write(1):
        assert "Undo" in submit(site, "batch", **BATCH_FIELDS)
    assert list_values(site, "kind") == ["new batch", "weight"]


@pytest.mark.parametrize("inject_fault", [kill_at_write, fill_disk_at_write])
def test_pen_file_and_its_undo_record_agree_after_fault_at_any_write(site, inject_fault, monkeypatch):
    editor = get_editor(site)
    pen_file = editor.get_editable_pen_file()
    for write_index in range(3):
        for is_undo in (False, True):
            edit = Edit(title="", state="saving", key_changes=[KeyChange(key=("name",), after="Pen 3")])
            with monkeypatch.context() as patches:
                patches.setattr(PenEditor, "schedule_report_update", lambda _: None)
                if is_undo and not Pen.load(pen_file).name:
                    editor.edit_pen_file(edit)
                with inject_fault(write_index), suppress(SimulatedKill, PigbridgeError):
                    editor.edit_pen_file(load_edits(editor.store, "state = 'saved'")[0] if is_undo else edit)
            monkeypatch.setattr("pigbridge.web.pen_editor.write_reports", lambda _, on_published: on_published())
            restarted_site = WebClient(editor.output_directory)
            restarted_site.get_page()
            get_editor(restarted_site).wait_for_reports()
            has_name = Pen.load(pen_file).name == "Pen 3"
            assert has_name == ((write_index == 2) != is_undo)
            assert site.get_page("changes").text.count(">Undo<") == has_name
        if has_name:
            editor.edit_pen_file(load_edits(editor.store, "state = 'saved'")[0])
        editor.wait_for_reports()


@pytest.mark.usefixtures("no_reports")
@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid() != 0, reason="Changing the owner requires root.")
def test_pen_file_edit_keeps_owner_group_and_mode(site):
    pen_file = get_editor(site).get_editable_pen_file()
    os.chown(pen_file, 65534, 65534)
    pen_file.chmod(0o640)
    get_editor(site).edit_pen_file(Edit(title="", state="saving", key_changes=[KeyChange(key=("pigs",), after=5)]))
    assert (pen_file.stat().st_uid, pen_file.stat().st_gid, pen_file.stat().st_mode & 0o777) == (65534, 65534, 0o640)


def test_read_only_store_is_served_and_post_gives_message(site, monkeypatch):
    monkeypatch.setattr("pigbridge.store.database._format_uri", lambda path, _: f"{path.as_uri()}?mode=ro")
    site = WebClient(get_editor(site).output_directory)
    response = site.submit_form("name", pig=1, tag="A")
    assert response.status_code == 400
    assert re.search("Not saved.*readonly database", extract_text(response))


def save_camera_height(site, height):
    state = json.loads(re.search(r'id="initial-state">(.*?)</script>', site.get_page("calibrate/").text)[1])
    body = {"marks": state["marks"] | {"height": height}, "version": state["version"]}
    assert site.client.post("/pens/pen/calibrate/save", json=body, headers=SAME_ORIGIN_HEADERS).json["saved"]


def test_copy_of_farm_calibrates_its_own_pen_file(site, reported_pen):
    original_text = reported_pen.pen_file.read_text()
    save_camera_height(site, "3")
    get_editor(site).wait_for_reports()
    assert Pen.load(get_editor(site).output_directory.with_name("pen.toml")).camera.height_m == 3
    assert reported_pen.pen_file.read_text() == original_text


def test_calibration_creates_pen_file_that_is_used_before_and_after_next_report(site):
    store = get_editor(site).store
    Settings.load(store).without_option("pen").save(store)
    with store.lock_for_writing():
        for height in "34":
            save_camera_height(site, height)
    get_editor(site).wait_for_reports()
    assert Settings.load(store).pen.camera.height_m == 4
    site.undo_change()
    assert Pen.load(store.output_directory / "pen.toml").camera.height_m == 3


def test_failed_report_is_not_repeated_until_an_input_changes(site):
    editor = get_editor(site)
    editor.get_editable_pen_file().write_text("oops")
    site.get_page()
    editor.wait_for_reports()
    text = extract_text(site.get_page())
    assert "not valid TOML" in text
    assert "being written" not in text


@pytest.mark.parametrize("label", ["bella", "1"])
def test_later_sheet_weight_under_other_label_is_reconciled_with_entry(site, label):
    pen_file, output_directory = get_editor(site).get_editable_pen_file(), get_editor(site).output_directory
    pen_file.write_text('timezone = "UTC"\n[names]\n1 = "Bella"\n')
    submit(site, "weigh", date=DATE, kg_1=50)
    pen_file.write_text('weights = "w.csv"\n' + pen_file.read_text())
    for weight_kg, expected_count in ((50, 1), (52, 0)):
        pen_file.with_name("w.csv").write_text(f"date,pig,kg\n{DATE},{label},{weight_kg}\n")
        weights = load_current_results(output_directory).weights
        assert sum(not is_mean for *_, is_mean in weights.fit_points) == expected_count
    assert [diagnostic.parameters["location"] for diagnostic in weights.diagnostics] == ["w.csv, row 2", "Entry 1"]


def test_weight_that_sheet_has_is_refused(site):
    pen_file = get_editor(site).get_editable_pen_file()
    pen_file.with_name("w.csv").write_text(f"date,pig,kg\n{DATE},Bella,50\n")
    pen_file.write_text('timezone = "UTC"\nweights = "w.csv"\n')
    submit(site, "name", pig=1, tag="Bella")
    assert "row 2 has 50 kg" in submit(site, "weigh", "weighing", date=DATE, kg_1=51)


@pytest.mark.usefixtures("no_reports")
def test_invalid_hidden_fields_give_message(site):
    for time_s, x_px in (("1e99", "1"), ("1", "Infinity"), ("1", "NaN"), ("1", "1e300"), ("null", "1")):
        position = f'{{"time_s": {time_s}, "position_px": [{x_px}, 1]}}'
        assert STALE_TEXT in submit(site, "correct", position=position, actual_pig=1)
    assert "no longer in the list" in submit(site, "undo", change="9" * 30)
    assert "Saved" in submit(site, "weigh", date=DATE, mean=50, version="9" * 30)


def test_pages_write_nothing(reported_pen):
    def read_files():
        return {path: path.read_bytes() for path in reported_pen.directory.rglob("*") if path.is_file()}

    original_files, site = read_files(), WebClient(reported_pen.output_directory)
    for path in ("", "pigs/1", "days", "questions", "weighing", "batch", "entries", "entries.csv", "changes"):
        assert site.get_page(path).status_code == 200
    get_editor(site).wait_for_reports()
    assert read_files() == original_files
