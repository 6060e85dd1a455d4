import json
import shutil
from contextlib import suppress

import pytest
from filelock import FileLock

import pigbridge
from pigbridge.migration.store_access import open_store, open_store_for_query
from pigbridge.store.documents import Table
from pigbridge.store.repository import STORE_FORMAT
from tests.helpers.fault_injection import SimulatedKill, fill_disk_at_write, intercept_writes, kill_at_write
from tests.helpers.format_archives import extract_archive


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def read_contents(store):
    """Return the facts and observations of a store, except the settings, which record its location."""
    documents = {table: store.documents.read_all(table) for table in Table}
    del documents[Table.STATE]["settings"]
    chunks = [chunk for source in store.load_sources() for chunk in store.load_chunks(source, source.chunk_sizes)]
    observations = [
        (chunk.detections.tobytes(), chunk.contours.tobytes(), chunk.images, chunk.state) for chunk in chunks
    ]
    return documents, observations, store.database.query("SELECT * FROM deliveries")


@pytest.mark.parametrize(("name", "subdirectory"), [("1-days", ""), ("2-edited", "out")])
def test_queries_change_no_byte_of_old_store(tmp_path, name, subdirectory):
    output_directory = extract_archive(name, tmp_path / "farm") / subdirectory
    files = read_files(tmp_path / "farm")
    status = pigbridge.status(output_directory)
    pigbridge.export(output_directory, "mot", tmp_path / "before.txt")
    assert read_files(tmp_path / "farm") == files
    open_store(output_directory)
    assert pigbridge.status(output_directory).seconds == status.seconds
    pigbridge.export(output_directory, "mot", tmp_path / "after.txt")
    assert (tmp_path / "before.txt").read_text() == (tmp_path / "after.txt").read_text() != ""


@pytest.mark.parametrize(
    ("name", "subdirectory", "inject_fault"),
    [("1-days", "", kill_at_write), ("2-edited", "out", kill_at_write), ("2", "", fill_disk_at_write)],
)
def test_interrupted_migration_loses_no_data(tmp_path, name, subdirectory, inject_fault):
    write_indexes = []
    with intercept_writes(write_indexes.append):
        expected = read_contents(open_store(extract_archive(name, tmp_path / "uninterrupted") / subdirectory))
    assert len(write_indexes) > 6
    for write_index in write_indexes:
        output_directory = extract_archive(name, tmp_path / str(write_index)) / subdirectory
        with suppress(SimulatedKill, pigbridge.StoreError), inject_fault(write_index):
            open_store(output_directory)
        assert read_contents(open_store_for_query(output_directory)) == expected
        assert read_contents(open_store(output_directory)) == expected
        assert {path.name for path in output_directory.glob("store/*")} <= {
            *("format.json", "observations", "pigbridge.sqlite", "snapshot.sqlite", "recorder.lock", "writer.lock")
        }


def test_migration_resumes_after_kill_while_deleting_chunks(tmp_path):
    output_directory = extract_archive("2-edited", tmp_path / "farm") / "out"
    expected = read_contents(open_store(output_directory))
    shutil.copytree(extract_archive("2-edited", tmp_path) / "out/store/sources", output_directory / "store/sources")
    next(output_directory.glob("store/sources/*/000001.parquet")).with_stem("000000").unlink()
    assert read_contents(open_store(output_directory)) == expected
    assert len(list(output_directory.glob("store/observations/*"))) == 3


def test_database_lost_during_interrupted_migration_is_restored(tmp_path):
    expected = read_contents(open_store(extract_archive("2", tmp_path / "uninterrupted")))
    with suppress(SimulatedKill), kill_at_write(6):
        open_store(extract_archive("2", tmp_path))
    assert (len(list(tmp_path.glob("store/observations/*"))), (tmp_path / "store/sources").exists()) == (1, True)
    (tmp_path / "store/pigbridge.sqlite").unlink()
    assert read_contents(open_store(tmp_path)) == expected


@pytest.mark.parametrize("name", ["1-days", "2"])
def test_format_is_inferred_without_marker(tmp_path, name):
    expected = read_contents(open_store(extract_archive(name, tmp_path / "marked")))
    (extract_archive(name, tmp_path / "unmarked") / "store/format.json").unlink()
    assert read_contents(open_store(tmp_path / "unmarked")) == expected
    assert json.loads((tmp_path / "unmarked/store/format.json").read_text()) == {"format": STORE_FORMAT}


def test_store_in_use_by_older_version_is_not_migrated(tmp_path):
    with FileLock(extract_archive("2", tmp_path) / "store/writer.lock"):
        with pytest.raises(pigbridge.StoreError, match="older pigbridge is still writing"):
            pigbridge.report(tmp_path)
        assert pigbridge.status(tmp_path).batch == 2
    assert json.loads((tmp_path / "store/format.json").read_text()) == {"format": 2}


def test_newer_store_format_is_rejected(tmp_path):
    (extract_archive("2", tmp_path) / "store/format.json").write_text('{"format": 99}')
    with pytest.raises(pigbridge.StoreError, match="newer"):
        pigbridge.report(tmp_path)
