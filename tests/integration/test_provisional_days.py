"""The last day is solved afresh whenever its video changes, and keeps its pig IDs by matching."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.identity.repository import IdentityRepository
from pigbridge.pen import sheet_loader
from pigbridge.pen.entries import Entry
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.identity_scenarios import WEANERS, create_lane_pen, format_correction
from tests.helpers.pen_harness import PIG_SIZES, PenHarness, create_marked_pigs, get_sizes_by_pig_id
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import TIME_LAPSE_HZ, record_source, to_unix_s

CROWDED_PEN = SyntheticPen(
    [SyntheticPig(size=0.8 + index / 20, speed_px_s=70) for index in range(8)], size=(640, 360), size_noise=0.1
)
"""Eight unmarked pigs that often cross, so that later video changes the solution for earlier video."""


def record_crowded_videos(harness, *indexes):
    """Record consecutive videos, each as a source of its own, so that tracklets do not depend on when reports ran."""
    for index in indexes:
        record_source(harness.output_directory, CROWDED_PEN, 36, hour=8 + index / 100)


def export_pig_ids(harness):
    return pd.Series(harness.export_pig_ids_by_box()).sort_index()


@pytest.fixture(scope="module")
def incremental_runs(tmp_path_factory):
    """The output directory after one video, and each box's pig ID both then and after two more runs."""
    directory = tmp_path_factory.mktemp("incremental")
    with PenHarness(directory) as harness:
        record_crowded_videos(harness, 0)
        harness.report()
        first_output_directory = shutil.copytree(harness.output_directory, directory / "first")
        first_ids = export_pig_ids(harness)
        for index in (1, 2):
            record_crowded_videos(harness, index)
            assert not has_diagnostic(harness.report(), DiagnosticCode.IDENTITIES_REASSIGNED)
        return first_output_directory, first_ids, export_pig_ids(harness)


def test_incremental_runs_give_same_partition_as_one_run(pen_harness, incremental_runs):
    _, first_ids, last_ids = incremental_runs
    record_crowded_videos(pen_harness, 0, 1, 2)
    pen_harness.report()
    assert export_pig_ids(pen_harness).factorize()[0].tolist() == last_ids.factorize()[0].tolist()
    assert set(last_ids) == set(first_ids) == set(range(1, 9))
    assert 2 / len(CROWDED_PEN.pigs) < (last_ids.reindex(first_ids.index) == first_ids).mean() < 1


def test_status_during_run_changes_no_pig_id(pen_harness):
    videos = [pen_harness.add_video(CROWDED_PEN, 36, hour=hour) for hour in (8, 9)]
    pen_harness.run(videos)
    expected = export_pig_ids(pen_harness)
    shutil.rmtree(pen_harness.output_directory)
    statuses = {}

    def query_status(_):
        if len(pen_harness.decoded_files) == 4 and not statuses:
            statuses["second video"] = pigbridge.status(pen_harness.output_directory)

    pen_harness.run(videos, on_progress=query_status)
    assert statuses
    assert export_pig_ids(pen_harness).equals(expected)


def test_tag_entered_at_snapshot_stays_with_that_animal(pen_harness, incremental_runs, monkeypatch):
    first_output_directory, first_ids, last_ids = incremental_runs
    box = first_ids.index[last_ids.reindex(first_ids.index).fillna(first_ids) != first_ids][-1]
    shutil.copytree(first_output_directory, pen_harness.output_directory)
    entry = Entry("tag", f"{pd.Timestamp(box[0]):%F %T}", f"pig {first_ids[box]}", *box[1:], tag="Bella")
    monkeypatch.setattr(sheet_loader, "load_entries", lambda _: [entry])
    record_crowded_videos(pen_harness, 1, 2)
    pen_harness.report()
    anchored_ids = export_pig_ids(pen_harness)
    assert anchored_ids[box] == first_ids[box]
    assert anchored_ids.factorize()[0].tolist() == last_ids.factorize()[0].tolist()


def test_day_is_final_once_later_day_is_committed(pen_harness, incremental_runs):
    first_output_directory, first_ids, _ = incremental_runs
    shutil.copytree(first_output_directory, pen_harness.output_directory)
    record_source(pen_harness.output_directory, CROWDED_PEN, 10, day=1)
    pen_harness.report()
    record_crowded_videos(pen_harness, 1, 2)
    pen_harness.report()
    assert export_pig_ids(pen_harness)[first_ids.index].equals(first_ids)


def test_live_tracklets_keep_their_pig_ids_across_midnight(pen_harness):
    """The second pass of the first day changes IDs with which the `Bridge` has already started the next."""
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, CROWDED_PEN, 75, hour=23.98)
    repository = IdentityRepository(Store(pen_harness.output_directory).documents)
    first, second = (repository.load_tables(day).assignment for day in sorted(repository.days))
    _, first_rows, second_rows = np.intersect1d(first.tracklet_ids, second.tracklet_ids, return_indices=True)
    assert len(first_rows) >= 4
    assert first.corrected["pig_id"][first_rows].tolist() == second.corrected["pig_id"][second_rows].tolist()


def test_correction_survives_new_video_and_can_be_undone(pen_harness):
    pen = create_lane_pen([0, 1, 2])
    pen_harness.add_video(pen, 36)
    uncorrected = get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events", format_correction(pen, PIG_SIZES.index(uncorrected[2]), 1, day=0))
    for hour in (8.01, 8.02):
        pen_harness.add_video(pen, 36, hour=hour)
        assert get_sizes_by_pig_id(pen_harness.run()) == uncorrected | {1: uncorrected[2], 2: uncorrected[1]}
    pen_harness.write_sheet("events")
    assert get_sizes_by_pig_id(pen_harness.report()) == uncorrected


def test_pig_missing_from_one_solution_regains_its_id(pen_harness):
    """Its two seconds in view are enough for a pig in a short video, but not in a longer one."""
    pen = create_lane_pen([0, 1])
    hidden_pig = replace(pen.pigs[1], hidden_intervals=[(to_unix_s() + 2, to_unix_s() + 72)])
    pen, pig_ids = replace(pen, pigs=[pen.pigs[0], hidden_pig]), []
    for hour, duration_s in ((8, 8), (8.01, 36), (8.02, 36)):
        pen_harness.add_video(pen, duration_s, hour=hour)
        pig_ids.append(sorted(pen_harness.run().pigs["pig_id"]))
    assert pig_ids == [[1, 2], [1], [1, 2]]


def test_batch_is_detected_after_its_first_pigs_were_reported(pen_harness):
    pen_harness.add_video(duration_s=20, hour=8.9)
    pen_harness.add_video(SyntheticPen([]), 5 * 3600, hour=9, fps=TIME_LAPSE_HZ)
    pen_harness.add_video(WEANERS, 1, hour=14)
    assert pen_harness.run().pen["batch"].tolist() == [1]
    for hour in (14.01, 14.02):
        pen_harness.add_video(WEANERS, 36, hour=hour)
        results = pen_harness.run()
        assert (results.pen["batch"].tolist(), sorted(results.daily["pig_id"])) == ([2], list(range(1, 11)))


def test_batch_declared_and_removed_while_video_arrives_restores_pig_ids(pen_harness):
    pen = SyntheticPen(create_marked_pigs())
    pen_harness.add_daily_videos([0, 1], pen, duration_s=20)
    before = get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events", "2027-01-03,new batch,,,")
    for hour in (9, 10):
        pen_harness.add_video(pen, 20, day=1, hour=hour)
        assert sorted(get_sizes_by_pig_id(pen_harness.run())) == [6, 7, 8, 9, 10]
    pen_harness.write_sheet("events")
    pen_harness.add_video(pen, 20, day=1, hour=11)
    assert get_sizes_by_pig_id(pen_harness.run()) == before
