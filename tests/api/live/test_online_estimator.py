"""The provisional pig IDs and metrics that a `Bridge` returns between reports."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pigbridge
from tests.helpers.fault_injection import fill_disk_at_write
from tests.helpers.pen_harness import (
    BLANK_FRAME,
    PenHarness,
    create_marked_pigs,
    format_floor_config,
    get_sizes_by_pig_id,
)
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s


def iter_frame_times_s(harness, duration_s, pen=None):
    """Make each frame of the pen current in turn, and yield its offset from the start."""
    pen = pen or SyntheticPen(create_marked_pigs(), miss_probability=0)
    for harness.current_frame in pen.iter_frames(to_unix_s(), duration_s, 1):
        yield harness.current_frame.frame.time_s


@pytest.mark.parametrize("first_failing_write", [0, 1], ids=["chunk file", "database"])
def test_chunk_stored_after_full_disk_counts_once_and_disk_alert_is_delivered(pen_harness, first_failing_write):
    alerts, error_count = [], 0
    with pen_harness.create_bridge(on_alert=alerts.append) as bridge:
        for time_s in iter_frame_times_s(pen_harness, 100):
            try:
                with fill_disk_at_write(first_failing_write) if 60 <= time_s < 65 else nullcontext():
                    pigs = bridge.update(BLANK_FRAME, to_unix_s() + time_s)
            except pigbridge.StoreError:
                error_count += 1
    assert (error_count, [alert.rule for alert in alerts]) == (5, ["disk"])
    assert 80 <= pigs.data["observed_s"].max() <= bridge.results.pigs["observed_s"].max() <= 100
    assert sorted(pigs.data["pig_id"]) == bridge.results.pigs["pig_id"].tolist() == [1, 2, 3, 4, 5]


def test_metrics_continue_across_report_and_agree_with_it(pen_harness):
    pen_harness.write_pen_file("", format_floor_config())
    with pen_harness.create_bridge(mean_weight_kg=60) as bridge:
        outputs = [bridge.update(BLANK_FRAME, to_unix_s() + time_s) for time_s in iter_frame_times_s(pen_harness, 91)]
        assert bridge.results.pigs["observed_s"].max() == pytest.approx(60, abs=1)
    rows = pd.concat([pd.DataFrame(pigs.data) for pigs in outputs[30:]], ignore_index=True).drop(columns="posture")
    assert np.isfinite(rows).all(axis=None)
    assert (rows.groupby("pig_id")[["observed_s", "distance_m"]].diff().dropna() >= 0).all(axis=None)
    actual, expected = rows.groupby("pig_id").last(), bridge.results.daily.set_index("pig_id")
    for column in ("observed_s", "distance_m", "area_m2", "weight_kg", "identity_confidence"):
        assert actual[column].tolist() == pytest.approx(expected[column].tolist(), rel=0.05), column


def test_report_by_another_command_changes_weights_within_one_minute(pen_harness):
    with pen_harness.create_bridge(mean_weight_kg=60) as bridge:
        for time_s in iter_frame_times_s(pen_harness, 122):
            pigs = bridge.update(BLANK_FRAME, to_unix_s() + time_s)
            if time_s == 70:
                pen_harness.report(mean_weight_kg=50)
    assert pigs.data["weight_kg"].mean() == pytest.approx(50, rel=0.02)


def test_report_by_another_command_in_first_minute_after_restart_is_adopted(pen_harness):
    with pen_harness.create_bridge(mean_weight_kg=60) as bridge:
        pen_harness.feed_bridge(bridge, hour=7.9)
    with pen_harness.create_bridge() as bridge:
        for time_s in iter_frame_times_s(pen_harness, 63):
            pigs = bridge.update(BLANK_FRAME, to_unix_s() + time_s)
            if time_s == 10:
                pen_harness.report(mean_weight_kg=50)
    assert pigs.data["weight_kg"].mean() == pytest.approx(50, rel=0.02)


def test_live_day_of_unmarked_pigs_gets_same_partition_as_file(pen_harness, tmp_path):
    pen = SyntheticPen([replace(pig, mark=None) for pig in create_marked_pigs()])
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, pen, 150)
    with PenHarness(tmp_path / "file") as file_harness:
        file_harness.add_video(pen, 150)
        assert len(get_sizes_by_pig_id(file_harness.run())) == len(get_sizes_by_pig_id(bridge.results))
    live_ids, file_ids = pen_harness.export_pig_ids_by_box(), file_harness.export_pig_ids_by_box()
    id_pairs = {(live_ids[box], pig_id) for box, pig_id in file_ids.items()}
    assert len(id_pairs) == len(set(live_ids.values())) == len(set(file_ids.values()))
