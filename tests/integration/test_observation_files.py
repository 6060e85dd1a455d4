"""Compaction and replacement of stored observations during `run`."""

import shutil
from contextlib import suppress
from unittest.mock import patch

import pandas as pd

from pigbridge.derive import prepared_observations
from pigbridge.observe import file_source
from pigbridge.store import chunk_files
from pigbridge.store.repository import Store
from tests.helpers.fault_injection import SimulatedKill, kill_at_write
from tests.helpers.store_scenarios import list_chunk_files


def count_files(pen_harness):
    return len(set(list_chunk_files(pen_harness)))


def test_compaction_changes_no_result_and_invalidates_no_day(pen_harness):
    pen_harness.add_video(duration_s=130)
    with patch.object(Store, "compact_observations"):
        expected = pen_harness.run()
    assert count_files(pen_harness) == 3
    with patch.object(prepared_observations, "load_observations", side_effect=AssertionError("the day is unchanged")):
        pen_harness.run()
    assert count_files(pen_harness) == 1
    pen_harness.clear_cache()
    pd.testing.assert_frame_equal(pen_harness.report().daily, expected.daily, check_exact=True)


def test_long_video_is_compacted_while_it_is_observed(pen_harness, monkeypatch):
    for module in (chunk_files, file_source):
        monkeypatch.setattr(module, "CHUNKS_PER_FILE", 2)
    pen_harness.add_video(duration_s=250, fps=0.2)
    file_counts = {}
    pen_harness.run(on_progress=lambda progress: file_counts.update({progress.done_s: count_files(pen_harness)}))
    assert (file_counts[185], file_counts[245], count_files(pen_harness)) == (2, 2, 3)


def test_kill_at_any_write_of_replacement_leaves_each_video_exactly_once(pen_harness):
    for index in range(2):
        pen_harness.add_video(duration_s=45, hour=8 + index / 80, fps=0.2)
    pen_harness.run()
    original_directory = shutil.copytree(pen_harness.output_directory, pen_harness.directory / "original")
    for kill_index in range(20):
        pen_harness.output_directory = shutil.copytree(original_directory, pen_harness.directory / str(kill_index))
        with (
            suppress(SimulatedKill),
            kill_at_write(kill_index),
            patch("pigbridge.api.run.write_reports", side_effect=SimulatedKill),
        ):
            pen_harness.run(reprocess=True)
        with Store(pen_harness.output_directory).lock_for_recording() as store:
            sources = store.load_sources()
        assert sum(clip.file_count for source in sources for clip in source.clips) == 2
        assert not any(source.lost_chunks for source in sources)
        assert len(list_chunk_files(pen_harness)) == sum(len(source.chunk_sizes) for source in sources)
        if len(sources) == 1 and sources[0].id != Store(original_directory).load_sources()[0].id:
            break
    assert 4 <= kill_index < 19
