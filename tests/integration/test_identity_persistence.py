"""Committed pig IDs and names survive late video, reprocessing, restarts and changed settings."""

from dataclasses import replace
from itertools import islice

import av
import pandas as pd
import pytest
import supervision as sv

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import list_parameters
from tests.helpers.identity_scenarios import create_lane_pen, format_correction
from tests.helpers.pen_harness import (
    PIG_SIZES,
    assert_same_days,
    create_marked_pigs,
    find_pig_id_by_size,
    format_floor_config,
    get_mean_weights,
    get_sizes_by_pig_id,
)
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s


def test_late_video_of_earlier_day_keeps_names(pen_harness):
    pen_harness.add_daily_videos([1, 2, 3], create_lane_pen([0, 1, 2, 3, 4]))
    pen_harness.write_pen_file("", format_floor_config() + '[names]\n1 = "Bella"')
    pen_harness.write_sheet("weights", "2027-01-04,Bella,49.5")
    before = pen_harness.run()
    pen_harness.add_video(create_lane_pen([4, 3, 2, 1, 0]), day=0)
    after = pen_harness.run()
    assert [get_sizes_by_pig_id(after, day) for day in range(4)] == [dict(enumerate(PIG_SIZES, 1))] * 4
    assert after.pigs.set_index("name")["weight_kg"].idxmin() == "Bella"
    assert get_mean_weights(after)[2] == pytest.approx(get_mean_weights(before)[2], rel=0.01)


def test_late_video_matches_pigs_missing_from_next_day(pen_harness):
    pen_harness.add_video(create_lane_pen([0, 1]), day=1)
    pen_harness.add_video(create_lane_pen([0, 1, 2, 3, 4]), day=2)
    pen_harness.run()
    pen_harness.add_video(create_lane_pen([4, 3, 2, 1, 0]), day=0)
    assert get_sizes_by_pig_id(pen_harness.run(), 0) == dict(enumerate(PIG_SIZES, 1))


def test_late_video_of_same_day_keeps_box_ids(pen_harness):
    pen_harness.add_video(hour=9)
    pen_harness.run()
    before = pen_harness.export_pig_ids_by_box()
    pen_harness.add_video(hour=8)
    assert len(pen_harness.run().pigs) == 5
    assert pen_harness.export_pig_ids_by_box().items() > before.items()


def test_calibration_and_head_count_keep_box_ids(pen_harness):
    pen_harness.add_daily_videos(range(3), SyntheticPen([replace(pig, mark=None) for pig in create_marked_pigs()]))
    pen_harness.run()
    before = pen_harness.export_pig_ids_by_box()
    pen_harness.write_pen_file("pigs = 5", format_floor_config())
    assert pen_harness.report().pigs["distance_m"].notna().all()
    assert pen_harness.export_pig_ids_by_box() == before


def test_real_videos_keep_pig_ids_after_calibration_and_head_count(data_directory, tmp_path):
    pigbridge.run(sorted(data_directory.glob("marked-pigs/train/2023*.mp4"))[:4], tmp_path, timezone="UTC")
    pigbridge.export(tmp_path, "mot", tmp_path / "before.txt")
    corners_px, sides_m = [(0, 0), (640, 0), (640, 480), (0, 480)], [(1, 2, 3.2), (2, 3, 2.4)]
    camera = {"size_px": (640, 480), "height_m": 3}
    pigbridge.report(
        tmp_path, pen=pigbridge.Pen(pigs=5, camera=camera, floor={"points_px": corners_px, "distances_m": sides_m})
    )
    pigbridge.export(tmp_path, "mot", tmp_path / "after.txt")
    before, after = (set((tmp_path / name).read_text().splitlines()) for name in ("before.txt", "after.txt"))
    assert before <= after


def test_reprocessing_at_another_rate_keeps_pig_ids(pen_harness):
    pen_harness.add_daily_videos([1], create_lane_pen([0, 1, 2, 3, 4], marks=[None] * 5))
    pen_harness.run()
    pen_harness.add_daily_videos([0], create_lane_pen([4, 3, 2, 1, 0], marks=[None] * 5))
    before = pen_harness.run()
    after = pen_harness.run(rate_hz=2, reprocess=True)
    assert len(pen_harness.decoded_files) == 4
    assert [get_sizes_by_pig_id(after, day) for day in (0, 1)] == [get_sizes_by_pig_id(before, day) for day in (0, 1)]


def test_reopened_bridge_assigns_same_pig_ids(pen_harness):
    unmarked_pigs = [replace(pig, mark=None) for pig in create_marked_pigs()]
    pen, sizes_by_session = SyntheticPen(unmarked_pigs, miss_probability=0, occluded_miss_probability=0), []
    for session in range(3):
        with pen_harness.create_bridge() as bridge:
            sizes_by_session.append(pen_harness.feed_bridge(bridge, pen, 36, hour=8 + session / 100))
    assert sizes_by_session == [get_sizes_by_pig_id(bridge.results)] * 3
    assert sorted(sizes_by_session[0]) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("start_s", [to_unix_s(), 0], ids=["dated", "undated"])
def test_real_pigs_keep_ids_in_first_frame_after_restart(data_directory, tmp_path, start_s):
    with av.open(data_directory / "clips/overhead_15_pigs.mp4") as container:
        images = [frame.to_ndarray(format="bgr24") for frame in islice(container.decode(video=0), 13)]
    last_detections = []
    for indexes in (range(12), [12]):
        with pigbridge.Bridge(out=tmp_path) as bridge:
            last_detections.append([bridge.update(images[index], start_s + index / 5) for index in indexes][-1])
    before, after = last_detections[0][last_detections[0].data["pig_id"] > 0], last_detections[1]
    matched_rows = sv.box_iou_batch(before.xyxy, after.xyxy).argmax(axis=1)
    assert len(before) >= 14
    assert after.data["pig_id"][matched_rows].tolist() == before.data["pig_id"].tolist()


def test_changed_head_count_applies_only_from_current_day(pen_harness):
    pen_harness.add_daily_videos([0, 1])
    before = pen_harness.run(pigs=5)
    pen_harness.add_daily_videos([2], SyntheticPen(create_marked_pigs()[:3]))
    after = pen_harness.run(pigs=3)
    assert_same_days(after.daily.head(10), before.daily)
    assert after.pen["pigs_expected"].tolist() == [5, 5, 3]
    assert after.daily["pig_id"].tolist()[10:] == sorted(find_pig_id_by_size(before, size) for size in PIG_SIZES[:3])


@pytest.mark.parametrize(("day", "expected_pig_count"), [(0, 5), (1, 6)])
def test_lower_head_count_removes_pig_only_on_first_day_without_reassigning_its_boxes(
    pen_harness, day, expected_pig_count
):
    *other_pigs, repainted_pig = create_marked_pigs()
    repainted_s = to_unix_s(day) + 40
    pen_harness.add_daily_videos(range(day + 1), SyntheticPen([*other_pigs, replace(repainted_pig, to_s=repainted_s)]))
    pen_harness.add_video(SyntheticPen([*other_pigs, replace(repainted_pig, mark=9)]), 8, day=day, hour=9)
    assert len(pen_harness.run(pigs=6).pigs) == 6
    before = pen_harness.export_pig_ids_by_box()
    assert len(pen_harness.report(pigs=5).pigs) == expected_pig_count
    assert pen_harness.export_pig_ids_by_box().items() <= before.items()


def test_pig_returning_from_sick_pen_keeps_name(pen_harness):
    pen_harness.add_daily_videos([0])
    sick_pig_id = find_pig_id_by_size(pen_harness.run(pigs=5), 1.2)
    pen_harness.write_pen_file("", f'[names]\n{sick_pig_id} = "Dot"')
    pen_harness.write_sheet("events", "2027-01-02,left,Dot,,")
    pen_harness.add_daily_videos([1, 2], SyntheticPen(create_marked_pigs()[:4]))
    assert pen_harness.run().pen["pigs_expected"].tolist() == [5, 4, 4]
    assert pigbridge.status(pen_harness.output_directory).pigs_away == {sick_pig_id: "Dot"}
    pen_harness.add_daily_videos([3])
    pen_harness.run()
    pen_harness.write_sheet("events", "2027-01-02,left,Dot,,", "2027-01-05,joined,Dot,,")
    results = pen_harness.run()
    assert find_pig_id_by_size(results, 1.2) == sick_pig_id
    assert results.daily.query("name == 'Dot'")["date"].map(lambda day: day.day).tolist() == [2, 5]


@pytest.mark.parametrize(("mark", "is_known"), [(5, True), (9, False)])
def test_marks_distinguish_returning_pig_from_new_pig(pen_harness, mark, is_known):
    pen_harness.add_daily_videos([0])
    sick_pig_id = find_pig_id_by_size(pen_harness.run(pigs=5), 1.2)
    pen_harness.add_daily_videos([1], SyntheticPen(create_marked_pigs()[:4]))
    pen_harness.run(pigs=4)
    pen_harness.add_daily_videos(
        [2], SyntheticPen([*create_marked_pigs()[:4], replace(create_marked_pigs()[4], mark=mark)])
    )
    assert find_pig_id_by_size(pen_harness.run(pigs=5), 1.2) == (sick_pig_id if is_known else 6)


def test_correction_is_reported_propagates_to_later_days_and_can_be_undone(pen_harness):
    original_pen, swapped_pen = (
        create_lane_pen([0, 1, 2, 3, 4], [None, None, 3, 4, 5]),
        create_lane_pen([1, 0, 2, 3, 4], [None, None, 3, 4, 5]),
    )
    pen_harness.add_daily_videos([0], original_pen)
    pen_harness.add_daily_videos([1, 2], swapped_pen)
    uncorrected = pen_harness.run()
    uncorrected_sizes = get_sizes_by_pig_id(uncorrected, 1)
    swapped_sizes = {1: uncorrected_sizes[2], 2: uncorrected_sizes[1]}
    pen_harness.write_sheet("events", format_correction(swapped_pen, PIG_SIZES.index(swapped_sizes[1]) ^ 1, 1, day=1))
    corrected = pen_harness.report()
    assert [get_sizes_by_pig_id(corrected, day) for day in range(3)] == [
        get_sizes_by_pig_id(uncorrected, 0),
        uncorrected_sizes | swapped_sizes,
        uncorrected_sizes | swapped_sizes,
    ]
    changes = list_parameters(corrected, DiagnosticCode.IDENTITIES_REASSIGNED)
    reassignments_by_day = {change["day"]: change["reassignments"] for change in changes}
    expected = {"duration_s": pytest.approx(60, abs=0.5), "from_pig_id": 2, "to_pig_id": 1}
    assert expected in reassignments_by_day["2027-01-03"]
    pen_harness.write_sheet("events")
    assert [get_sizes_by_pig_id(pen_harness.report(), day) for day in (1, 2)] == [
        get_sizes_by_pig_id(uncorrected, day) for day in (1, 2)
    ]


def test_trimmed_copy_does_not_replace_complete_video(pen_harness):
    complete_video = pen_harness.add_video(duration_s=80)
    before = pen_harness.run()
    complete_video.unlink()
    pen_harness.add_video(duration_s=40)
    pd.testing.assert_frame_equal(pen_harness.run(rate_hz=2, reprocess=True).pigs, before.pigs)


def test_rfid_read_applies_only_to_its_zone(pen_harness):
    pen_harness.add_daily_videos([0], create_lane_pen([0, 1]))
    zone_centers_px = {"feeder": 180, "feeder2": 60}
    polygons = [
        f"{name} = {[[0, y - 30], [1280, y - 30], [1280, y + 30], [0, y + 30]]}" for name, y in zone_centers_px.items()
    ]
    pen_harness.write_pen_file("", "\n".join([format_floor_config(), "[zones_px]", *polygons]))
    pen_harness.write_sheet("rfid", "2027-01-02 08:00:09,A,feeder")
    assert pen_harness.run().pigs["name"].fillna("").tolist() == ["", "A"]
