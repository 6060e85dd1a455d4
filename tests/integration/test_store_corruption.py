"""Recovery from missing and corrupt files in the store."""

import shutil

import pandas as pd
import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.store import chunk_files
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import get_sizes_by_pig_id
from tests.helpers.store_scenarios import list_chunk_files, run_three_days


def delete_file(path):
    path.unlink()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:500])


def zero_file(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("corrupt_file", [delete_file, truncate_file, zero_file])
@pytest.mark.parametrize("has_video", [True, False])
def test_corrupt_chunk_is_reprocessed_or_reported_as_lost(pen_harness, corrupt_file, has_video, monkeypatch):
    monkeypatch.setattr(chunk_files, "CHUNKS_PER_FILE", 1)
    expected_sizes = get_sizes_by_pig_id(run_three_days(pen_harness))
    corrupt_file(list_chunk_files(pen_harness)[1])
    pen_harness.clear_cache()
    results = pen_harness.run() if has_video else pen_harness.report()
    assert [get_sizes_by_pig_id(results, day) for day in range(3)] == [expected_sizes] * 3
    assert pigbridge.status(pen_harness.output_directory).seconds["used"] == (390 if has_video else 330)
    assert has_diagnostic(results, DiagnosticCode.OBSERVATIONS_LOST) != has_video


@pytest.mark.parametrize(
    ("loses_record", "next_input", "follows_new_batch"),
    [(False, "bridge next day", False), (True, "bridge same day", True), (False, "file next day", True)],
)
def test_pig_ids_survive_loss_of_all_observations_of_day(pen_harness, loses_record, next_input, follows_new_batch):
    if follows_new_batch:
        pen_harness.add_daily_videos([0])
        pen_harness.write_sheet("events", "2027-01-03,new batch,,,")
        pen_harness.run()
    earlier_paths = set(list_chunk_files(pen_harness))
    lost_video_path = pen_harness.add_video(day=1)
    expected_sizes, store = get_sizes_by_pig_id(pen_harness.run()), Store(pen_harness.output_directory)
    for path in {lost_video_path, *list_chunk_files(pen_harness)} - earlier_paths:
        path.unlink()
    for table in (Table.VIDEOS, Table.SOURCES) if loses_record else ():
        store.documents.write(table, max(store.load_sources(), key=lambda source: source.created_ns).id, None)
    if next_input == "file next day":
        pen_harness.add_daily_videos([2])
        assert get_sizes_by_pig_id(pen_harness.run()) == expected_sizes
    else:
        with pen_harness.create_bridge() as bridge:
            day = 1 if next_input == "bridge same day" else 2
            assert pen_harness.feed_bridge(bridge, day=day, hour=12) == expected_sizes
        assert get_sizes_by_pig_id(bridge.results) == expected_sizes


def test_pig_ids_survive_source_record_without_videos(pen_harness):
    pen_harness.add_daily_videos([0])
    expected_sizes, store = get_sizes_by_pig_id(pen_harness.run()), Store(pen_harness.output_directory)
    store.save_source(store.load_sources()[0], [])
    with pen_harness.create_bridge() as bridge:
        assert pen_harness.feed_bridge(bridge, day=1) == expected_sizes


def test_emptying_any_single_metadata_file_changes_no_result(pen_harness):
    """A power cut can leave a file empty."""
    expected = run_three_days(pen_harness)
    intact_directory = shutil.copytree(pen_harness.output_directory, pen_harness.directory / "intact")
    metadata_paths = [path for path in intact_directory.glob("store/*") if path.is_file()]
    assert len(metadata_paths) >= 3
    for path in metadata_paths:
        shutil.copytree(intact_directory, pen_harness.output_directory, dirs_exist_ok=True)
        (pen_harness.output_directory / path.relative_to(intact_directory)).write_bytes(b"")
        pd.testing.assert_frame_equal(pigbridge.report(pen_harness.output_directory).daily, expected.daily)
