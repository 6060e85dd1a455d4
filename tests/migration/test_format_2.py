import hashlib
import json
import shutil
import socket
from datetime import date

import pandas as pd
import pyarrow as pa
import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.identity.repository import IdentityRepository
from pigbridge.migration.store_access import migrate_farm_state, open_store
from pigbridge.notifications import notifier
from pigbridge.notifications.delivery_log import DeliveryLog
from pigbridge.pen.edit_log import load_edits
from pigbridge.pen.settings import Settings
from pigbridge.reports.farm_summary import FARM_STATE_DIRECTORY, load_job_outcomes
from pigbridge.store.documents import Table
from pigbridge.store.parquet_codec import read_columns, serialize_columns
from pigbridge.store.repository import Store
from tests.helpers.format_archives import extract_archive
from tests.helpers.pen_harness import create_marked_pigs
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.web_server import WebClient

TABLE_NAMES = ("pigs.csv", "pen.csv", "hourly.csv", "alerts.csv", "forecast.csv")


def read_tables(directory, names=TABLE_NAMES):
    return {name: (directory / name).read_text("utf-8-sig") for name in names}


def load_revisions(output_directory):
    days = IdentityRepository(open_store(output_directory).documents).days
    return {day: header.revision for day, header in days.items()}


def test_report_gives_same_tables_without_solving_any_day(tmp_path):
    expected = read_tables(extract_archive("2", tmp_path))
    revisions = load_revisions(tmp_path)
    pigbridge.report(tmp_path)
    assert read_tables(tmp_path) == expected
    assert load_revisions(tmp_path) == revisions


def test_interrupted_run_resumes_and_repeats_no_delivery(pen_harness, monkeypatch):
    directory, titles, alerts, days = extract_archive("2-edited", pen_harness.directory), [], [], []
    pen = SyntheticPen(create_marked_pigs((0.4, 0.95, 1, 1.05, 1.1, 1.2)))
    pen_harness.add_daily_videos(range(3), pen, 120)
    pen_harness.add_video(pen, 150, day=3)
    monkeypatch.setattr(notifier, "_deliver_message", lambda _, message: titles.append(message.title) or True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url, log_path = f"json://127.0.0.1:{server.getsockname()[1]}/", directory / "out/store/register/sent.json"
        [log] = json.loads(log_path.read_text())["to"].values()
        log_path.write_text(json.dumps({"to": {hashlib.sha256(f"{url} 1".encode()).hexdigest()[:6]: log}}))
        pen_harness.pen_file.write_text(f'notify = "{url}"\n{pen_harness.pen_file.read_text()}')
        pigbridge.run(
            pen_harness.video_directory, pen_harness.output_directory, on_alert=alerts.append, on_day=days.append
        )

    assert pen_harness.decoded_files == ["20270105_080000Z.mp4"]
    assert (titles, alerts, len(days)) == (["Pen: summary of 2027-01-05"], [], 1)
    names = ("pigs.csv", "pen.csv")
    assert read_tables(pen_harness.output_directory, names) == read_tables(directory / "resumed", names)


def test_icar_modification_times_are_kept(tmp_path):
    expected = json.loads((extract_archive("2-edited", tmp_path) / "out/store/register/icar.json").read_text())
    assert json.loads(open_store(tmp_path / "out").documents.read(Table.STATE, "icar")) == expected


def test_old_edits_can_be_undone_without_changing_sheets(tmp_path):
    extract_archive("2-edited", tmp_path)
    sheets = read_tables(tmp_path, ("weights.csv", "pen-events.csv"))
    before = pigbridge.report(tmp_path / "out")
    edits = load_edits(Store(tmp_path / "out"))
    assert [edit.title for edit in edits if edit.state == "undone"] == ["Weighing of 3 Jan: 90 kg"]
    web_client = WebClient(tmp_path / "out")
    web_client.undo_change(2)  # the weighing of 4 January
    web_client.undo_change(6)  # the name
    after = pigbridge.report(tmp_path / "out")
    assert (before.pigs["name"].dropna().tolist(), after.pigs["name"].dropna().tolist()) == (["Bella"], [])
    assert before.pen["mean_weight_kg"][2] > 61.5 > after.pen["mean_weight_kg"][2]
    assert read_tables(tmp_path, sheets) == sheets


@pytest.mark.parametrize("change", ["moved", "copied", "unrelated pen file", "output directory copied"])
def test_pen_file_is_that_of_same_farm(tmp_path, change):
    original = extract_archive("2-edited", tmp_path / "farm")
    settings_path = original / "out/store/register/settings.json"
    settings_path.write_text(settings_path.read_text().replace("/tmp/farm", original.as_posix()))
    farm = original
    if change in ("moved", "copied"):
        farm = (shutil.move if change == "moved" else shutil.copytree)(original, tmp_path / "new farm")
    output_directory = farm / "out"
    if change == "unrelated pen file":
        shutil.copy(original / "pen.toml", output_directory)
    if change == "output directory copied":
        output_directory = shutil.copytree(original / "out", tmp_path / "backup")
    settings = Settings.load(open_store(output_directory))
    assert (settings.pen_path, settings.pen.weights) == (farm / "pen.toml", farm / "weights.csv")
    assert settings.inference_options.rate_hz == 2


def test_corrupt_record_is_read_from_its_backup_copy_or_set_aside(tmp_path, caplog):
    expected = pd.read_csv(extract_archive("2", tmp_path) / "pigs.csv")
    for path in tmp_path.glob("store/register/**/*.spare"):
        path.with_suffix("").write_text("{")
    next(tmp_path.glob("store/register/days/*.parquet")).unlink()
    for name in ("announced.json", "announced.json.spare"):
        (tmp_path / "store/register" / name).write_text("[")
    pigs = pigbridge.report(tmp_path).pigs
    assert pigs["weight_kg"].tolist() == expected["weight_kg"].tolist()
    assert "announced.json is corrupt" in caplog.text
    assert (tmp_path / "store/damaged/register/announced.json").read_text() == "["


def test_corrupt_chunks_are_lost_and_others_are_kept(tmp_path):
    sources_directory = extract_archive("2-edited", tmp_path) / "out/store/sources"
    corrupt_path, truncated_path = sorted(sources_directory.glob("*/000001.parquet"))
    corrupt_path.write_bytes(bytes(corrupt_path.stat().st_size))
    truncated_path.write_bytes(truncated_path.read_bytes()[:-1])
    sources = open_store(tmp_path / "out").load_sources()
    assert {source.id: source.lost_chunks for source in sources if source.lost_chunks} == {
        path.parent.name: {1} for path in (corrupt_path, truncated_path)
    }
    for path in (corrupt_path, truncated_path):
        assert (tmp_path / "out/store/damaged/sources" / path.parent.name / path.name).exists()


@pytest.mark.parametrize("is_complete", [True, False])
def test_interrupted_replacement_leaves_one_observation_in_use(tmp_path, is_complete):
    old_directory = extract_archive("2", tmp_path) / "store/sources/0379a6bcbaf9ac22"
    path = shutil.copytree(old_directory, old_directory.with_name("1234567890abcdef")) / "source.jsonl"
    source, [video] = map(json.loads, path.read_text().splitlines())
    source |= {"id": path.parent.name, "replacing": True}
    video |= {"replaces": old_directory.name, "complete": is_complete}
    path.write_text(f"{json.dumps(source)}\n{json.dumps([video])}")
    sources = open_store(tmp_path).load_sources()
    assert [source.id for source in sources if any(clip.video_id == video["footage"] for clip in source.clips)] == [
        path.parent.name if is_complete else old_directory.name
    ]


def test_stored_messages_become_diagnostics(tmp_path):
    path = extract_archive("2", tmp_path) / "store/register/days/2027-01-10.parquet"
    columns = read_columns(path)
    header = json.loads(columns["head"][0].as_py()) | {"questions": ["New pigs?"], "notes": ["Row 3 was not used."]}
    path.write_bytes(
        serialize_columns(columns.drop_columns("head").append_column("head", pa.array([json.dumps(header)])))
    )
    diagnostics = IdentityRepository(open_store(tmp_path).documents).days[date(2027, 1, 10)].diagnostics
    assert [(diagnostic.code, diagnostic.message) for diagnostic in diagnostics] == [
        (DiagnosticCode.STORED_BATCH_QUESTION, "New pigs?"),
        (DiagnosticCode.STORED_NOTE, "Row 3 was not used."),
    ]


def test_farm_state_keeps_deliveries_and_outcomes(tmp_path):
    store = Store(tmp_path / FARM_STATE_DIRECTORY)
    for name, record in {
        "register/sent.json.spare": {"to": {"6f7b5d": {"days": ["2027-01-04"], "episodes": []}}},
        "cache/outcomes.json": {"east": ["No video.", True]},
    }.items():
        (store.path / name).parent.mkdir(parents=True)
        (store.path / name).write_text(json.dumps(record))
    for _ in range(2):
        migrate_farm_state(store)
        assert DeliveryLog.load(store, "6f7b5d").days == [date(2027, 1, 4)]
        assert load_job_outcomes(tmp_path)["east"].error == "No video."
