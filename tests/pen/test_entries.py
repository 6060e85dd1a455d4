"""Merging entries with the sheets and the pen file, the edit log, and the import of format 2's log."""

from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from pigbridge import InputError, Pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.migration.edit_history import import_edit_history
from pigbridge.pen.edit_log import Edit, EntryChange, load_edits, save_edit, undo_edit
from pigbridge.pen.entries import Entry, format_timestamp, load_entries, read_entries_revision
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import load_sheets
from pigbridge.reports.entry_export import encode_entries_csv
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic

ZONE = ZoneInfo("Europe/Copenhagen")
WEIGHT = Entry("weight", "2027-01-02", "pig 4", weight_kg=58.2)
TAG = Entry("tag", "2027-01-02 08:00:00.200", "pig 4", 820, 610, tag="Bella", pen_file_tag="Old")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "out").lock_for_recording() as new_store:
        return new_store


def add_entries(store, *entries):
    return save_edit(store, Edit(title="", entry_changes=[EntryChange(None, entry) for entry in entries]))


def write_sheet(store, name, text):
    (store.output_directory / name).write_text(text, "utf-8")
    return store.output_directory / name


def test_entry_outlasts_rewritten_sheet_and_conflict_names_both(store):
    add_entries(store, WEIGHT)
    for row, expected_weights in (
        ("2027-01-01,Pig 4,57", [57, 58.2]),
        ("2027-01-02,Pig 4,58.2", [58.2]),
        ("2027-01-02,Pig 4,70", []),
    ):
        sheets = load_sheets(Pen(weights=write_sheet(store, "w.csv", f"date,pig,kg\n{row}")), ZONE, store)
        assert [weight.weight_kg for weight in sheets.weights] == expected_weights
    assert has_diagnostic(
        sheets.row_errors, DiagnosticCode.SCALE_WEIGHT_CONFLICT, location="w.csv, row 2", other_location="Entry 1"
    )


def test_events_are_ordered_by_time_and_then_by_entry(store):
    path = write_sheet(store, "e.csv", "time,event,pig\n2027-01-03,treated,4\n2027-01-02 14:00,left,4")
    add_entries(store, *(Entry(kind, "2027-01-02", "pig 4") for kind in ("joined", "left")))
    add_entries(store, Entry("new batch", "2027-01-02 09:00:00"))
    events = load_sheets(Pen(events=path), ZONE, store).events
    assert [(event.kind, event.statement_index) for event in events] == [
        ("new batch", 4),
        ("left", 1),
        ("joined", 2),
        ("left", 3),
        ("treated", 0),
    ]


def test_tag_applies_until_pen_file_name_changes(store):
    add_entries(store, TAG, Entry("tag", "", "pig 5", pen_file_tag="Removed"))
    sheets = load_sheets(Pen(names={4: "Old", 5: "Removed", 6: "Kept"}), ZONE, store)
    assert sheets.names == {4: "Bella", 6: "Kept"}
    assert [anchor[1:3] for anchor in sheets.name_anchors] == [("pig 4", (820, 610))]
    assert not sheets.corrections
    sheets = load_sheets(Pen(names={4: "New"}), ZONE, store)
    assert (sheets.names, sheets.name_anchors) == ({4: "New"}, [])
    add_entries(store, Entry("is", TAG.time, "pig 6", TAG.x_px, TAG.y_px))
    assert not load_sheets(Pen(names={4: "Old"}), ZONE, store).name_anchors


def test_correction_in_repeated_dst_hour_keeps_its_time(store):
    times_s = [1824942600.0, 1824946200.0]
    add_entries(store, *(Entry("is", format_timestamp(time_s, ZONE), "pig 1", 0, 5) for time_s in times_s))
    (corrections,) = load_sheets(Pen(), ZONE, store).corrections.values()
    assert [correction.unix_s for correction in corrections] == times_s


def test_undo_is_all_or_nothing_and_entries_outlast_the_log(store, monkeypatch):
    weighing = add_entries(store, replace(WEIGHT, pig_label=""), WEIGHT)
    saved_weight = weighing.entries[1]
    change = save_edit(store, Edit(title="", entry_changes=[(saved_weight, replace(WEIGHT, weight_kg=60))]))
    with pytest.raises(InputError, match="Entry 2 has been changed since"):
        undo_edit(store, weighing)
    assert [entry.weight_kg for entry in load_entries(store)] == [58.2, 60]
    undo_edit(store, change)
    undo_edit(store, weighing)
    assert (load_entries(store), read_entries_revision(store)) == ([], 4)
    monkeypatch.setattr("pigbridge.pen.edit_log._MAX_EDIT_COUNT", 1)
    add_entries(store, WEIGHT)
    last_edit = add_entries(store, TAG)
    assert load_edits(store) == [last_edit]
    assert [entry.id for entry in load_entries(store)] == [3, 4]
    assert read_entries_revision(store) == 6


def test_export_escapes_formulas(store):
    assert encode_entries_csv(store) == b"entry_id,time,event,pig,x_px,y_px,count,weight_kg,tag,note\r\n"
    add_entries(store, TAG, WEIGHT, Entry("treated", "2027-01-02", "pig 4", note='=2 ml; "Søren", again'))
    assert encode_entries_csv(store).decode("utf-8-sig").splitlines()[1:] == [
        "1,2027-01-02 08:00:00.200,tag,pig 4,820,610,,,Bella,",
        "2,2027-01-02,weight,pig 4,,,,58.2,,",
        '3,2027-01-02,treated,pig 4,,,,,,"\'=2 ml; ""Søren"", again"',
    ]


def test_imported_edits_count_once_and_are_undone_without_rewriting_sheets(store):
    lines_by_name = {
        "w.csv": ["2027-01-02;Pig 4;58,2", "2027-01-02;;55,5"],
        "e.csv": [
            "2027-01-02 08:00:00.200,is,Pig 4,820,610,,",
            '2027-01-02,treated,Pig 4,,,,"\'=2 ml, again"',
            "2027-01-03 09:30:00,new batch,,,,5,",
        ],
    }
    weights = write_sheet(store, "w.csv", "\n".join(["date;pig;kg", "2027-01-01;;50", *lines_by_name["w.csv"]]))
    events = write_sheet(store, "e.csv", "\n".join(["time,event,pig,x_px,y_px,count,note", *lines_by_name["e.csv"]]))
    pen = Pen(weights=weights, events=events, timezone=ZONE.key)
    Settings(pen=pen).save(store)
    lines_by_name["w.csv"].append("2027-01-02;Pig 5;60")  # deleted from the sheet since
    rows = [{"path": rf"C:\farm\{name}", "lines": lines} for name, lines in lines_by_name.items()]

    def load_values():
        sheets = load_sheets(pen, ZONE, store)
        merged = [*sheets.weights, *sheets.corrections.get(date(2027, 1, 2), []), *sheets.events]
        return [row._replace(location="") for row in merged]

    original_values = load_values()
    change = {"at_s": 1.0, "title": "Old", "keys": [], "rows": rows, "undone": False, "effects": ["An effect."]}
    import_edit_history(store, {"changes": [change | {"undone": True}, change]})
    assert load_values() == original_values
    assert len(load_entries(store)) == 5
    undone_edit, edit = load_edits(store)
    assert (undone_edit.state, edit.effects) == ("undone", ["An effect."])
    undo_edit(store, edit)
    assert load_values() == original_values[:1]
