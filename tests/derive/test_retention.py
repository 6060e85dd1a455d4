"""Archiving of old days, which deletes their observations and keeps their metrics."""

import shutil
import sqlite3
from contextlib import suppress
from itertools import count
from unittest.mock import Mock

import pandas as pd
import pytest

import pigbridge
from pigbridge.derive import retention
from pigbridge.store.database import Database
from pigbridge.store.documents import Changeset
from tests.helpers.fault_injection import SimulatedKill, kill_at_write
from tests.helpers.pen_harness import get_mean_weights, get_sizes_by_pig_id
from tests.helpers.store_scenarios import list_chunk_files, run_three_days


def test_archived_days_keep_metrics_without_observations(pen_harness):
    expected = run_three_days(pen_harness)
    pigbridge.forget(pen_harness.output_directory, before="2027-01-04")
    pen_harness.clear_cache()
    pd.testing.assert_frame_equal(pen_harness.run().daily, expected.daily)
    assert len(list_chunk_files(pen_harness)) == 3
    assert get_mean_weights(pen_harness.report(mean_weight_kg=30, weighed_on="2027-01-02"))[0] == 30
    export_notes = pigbridge.export(pen_harness.output_directory, "mot", pen_harness.directory / "mot.txt")
    assert "omits the days up to 2027-01-03" in export_notes[0]


def test_keep_days_limits_stored_observations(pen_harness):
    pen_harness.write_pen_file("keep_days = 2")
    for day in range(5):
        pen_harness.add_daily_videos([day])
        results = pen_harness.run(mean_weight_kg=60)
    assert (len(list_chunk_files(pen_harness)), len(pen_harness.decoded_files)) == (2, 5)
    assert [get_sizes_by_pig_id(results, day) for day in range(5)] == [get_sizes_by_pig_id(results)] * 5
    assert get_mean_weights(results)[0] == 60


@pytest.mark.parametrize("next_command", ["forget", "report"])
def test_daily_files_are_deleted_after_kill_at_any_write_of_forget(pen_harness, next_command):
    pen_harness.add_daily_videos(range(3), duration_s=20)
    output_directory = pen_harness.run().out
    original_directory = shutil.copytree(output_directory, pen_harness.directory / "original")
    for kill_index in count(0, 2):
        shutil.rmtree(output_directory)
        shutil.copytree(original_directory, output_directory)
        with suppress(SimulatedKill), kill_at_write(kill_index):
            pigbridge.forget(output_directory, day="2027-01-03")
            break
        is_deleted = pigbridge.status(output_directory).days == 2
        if next_command == "report":
            pen_harness.report()
        elif is_deleted:
            with pytest.raises(pigbridge.InputError, match="holds no observations"):
                pigbridge.forget(output_directory, day="2027-01-03")
        assert len(list(output_directory.glob("daily/2027-01-03.*"))) == (0 if is_deleted else 2)
    assert kill_index > 2


@pytest.mark.parametrize("are_files_large_enough", [True, False])
def test_forget_deletes_files_first_only_if_that_frees_enough_space(pen_harness, monkeypatch, are_files_large_enough):
    pen_harness.add_daily_videos(range(3), duration_s=20)
    expected, paths, original_commit = pen_harness.run(), list_chunk_files(pen_harness), Database._commit

    def commit_once_file_is_deleted(database, connection):
        if connection.total_changes and all(path.exists() for path in paths):
            raise sqlite3.OperationalError("database or disk is full")
        original_commit(database, connection)

    with monkeypatch.context() as patches, suppress(pigbridge.StoreError):
        patches.setattr(Database, "_commit", commit_once_file_is_deleted)
        patches.setattr(Changeset, "estimate_commit_bytes", lambda _: 1 if are_files_large_enough else 10**9)
        patches.setattr(retention, "shutil", Mock(**{"disk_usage.return_value.free": 0}))
        pigbridge.forget(pen_harness.output_directory, before="2027-01-04")
    assert len(list_chunk_files(pen_harness)) == (1 if are_files_large_enough else 3)
    pd.testing.assert_frame_equal(pen_harness.report().daily, expected.daily)
