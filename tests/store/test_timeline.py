"""Under clock errors, every second of video is used, or is reported as a duplicate or as excluded."""

from datetime import UTC, datetime

import pandas as pd
import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import create_marked_pigs, get_day_indexes, get_mean_weights, get_sizes_by_pig_id
from tests.helpers.store_scenarios import get_video_durations_s
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import format_video_name, to_unix_s

YEAR_S = 365 * 86400


def list_daily_file_dates(pen_harness):
    return sorted(path.stem for path in pen_harness.output_directory.glob("daily/*.csv"))


@pytest.mark.parametrize("resume_time", [{"day": 2}, {"hour": 8.5}], ids=["days", "minutes"])
def test_recorded_file_fills_stream_outage(pen_harness, resume_time):
    with pen_harness.create_bridge() as bridge:
        expected_sizes = pen_harness.feed_bridge(bridge)
        pen_harness.feed_bridge(bridge, **resume_time)
    pen_harness.add_video(**({"day": 1} if "day" in resume_time else {"hour": 8.25}))
    results = pen_harness.run()
    assert get_video_durations_s(pen_harness) == {"used": 100}
    day_count = 3 if "day" in resume_time else 1
    assert [get_sizes_by_pig_id(results, day) for day in range(len(results.pen))] == [expected_sizes] * day_count


def test_recorded_file_overlapping_stream_counts_once(pen_harness):
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge, SyntheticPen(create_marked_pigs()), 40)
    pen_harness.add_video()
    pen_harness.run()
    assert get_video_durations_s(pen_harness) == {"used": 60, "repeat": 40}


@pytest.mark.parametrize("frame_count", [1, 5])
def test_live_frames_dated_one_year_ahead_are_excluded(pen_harness, frame_count):
    delivered_days = []
    with pen_harness.create_bridge(on_day=lambda rows: delivered_days.append(rows["date"][0].day)) as bridge:
        expected_sizes = pen_harness.feed_bridge(bridge, duration_s=18)
        pen_harness.feed_bridge(bridge, duration_s=frame_count, hour=8.005, clock_s=to_unix_s() + YEAR_S)
        assert pen_harness.feed_bridge(bridge, hour=8.01) == expected_sizes
    with pen_harness.create_bridge(on_day=lambda rows: delivered_days.append(rows["date"][0].day)) as bridge:
        for day in (1, 2, 3):
            assert pen_harness.feed_bridge(bridge, day=day) == expected_sizes
    assert delivered_days == [2, 3, 4]
    assert list_daily_file_dates(pen_harness) == ["2027-01-02", "2027-01-03", "2027-01-04", "2027-01-05"]
    assert has_diagnostic(bridge.results, DiagnosticCode.LIVE_CLOCK_IMPLAUSIBLE)


def test_files_dated_far_ahead_do_not_block_correctly_dated_days(pen_harness):
    delivered_dates = []
    for days in ([3300, 3301], [0], [1], [2]):
        pen_harness.add_daily_videos(days)
        results = pen_harness.run(on_day=lambda rows: delivered_dates.append(str(rows["date"][0])), mean_weight_kg=60)
    assert delivered_dates[-2:] == ["2027-01-02", "2027-01-03"]
    assert (get_day_indexes(results), len(list_daily_file_dates(pen_harness))) == ([0, 1, 2], 3)
    assert get_mean_weights(results)[0] == 60
    assert get_video_durations_s(pen_harness) == {"used": 180, "absurd date": 120}


@pytest.mark.parametrize("name", ["20360115_080000.mp4", "20000101_000012.mp4", "20150101_000012.mp4"])
def test_implausibly_dated_file_is_excluded_until_renamed(pen_harness, name):
    pen_harness.add_daily_videos([0, 1])
    before = pen_harness.run(mean_weight_kg=60)
    misdated_path = pen_harness.add_video(day=2, name=name)
    after = pen_harness.run()
    pd.testing.assert_frame_equal(after.daily, before.daily)
    pd.testing.assert_frame_equal(after.pigs, before.pigs)
    assert has_diagnostic(
        after, DiagnosticCode.VIDEO_DATE_IMPLAUSIBLE, name=name, duration_s=pytest.approx(60, abs=0.5), other_count=0
    )
    misdated_path.rename(misdated_path.with_name(format_video_name(to_unix_s(2))))
    renamed = pen_harness.run()
    assert (get_day_indexes(renamed), get_sizes_by_pig_id(renamed)) == ([0, 1, 2], get_sizes_by_pig_id(before))
    assert len(pen_harness.decoded_files) == 3


def test_mean_weight_ignores_file_from_unset_clock(pen_harness):
    pen_harness.add_daily_videos([0, 15])
    pen_harness.add_video(SyntheticPen(create_marked_pigs([1.6] * 5)), day=31, name="20000101_000012.mp4")
    assert get_mean_weights(pen_harness.run(mean_weight_kg=30))[0] == 30


def test_daily_files_start_once_live_clock_is_set(pen_harness):
    delivered_days = []
    with pen_harness.create_bridge(on_day=delivered_days.append, mean_weight_kg=60) as bridge:
        expected_sizes = pen_harness.feed_bridge(bridge, duration_s=18, clock_s=30)
        for day in range(3):
            assert pen_harness.feed_bridge(bridge, day=day, hour=8.005) == expected_sizes
    assert len(delivered_days) == 2
    assert list_daily_file_dates(pen_harness) == ["2027-01-02", "2027-01-03", "2027-01-04"]
    assert get_mean_weights(bridge.results)[0] == pytest.approx(60, rel=0.01)
    assert len(bridge.results.pigs) == 5


def test_live_clock_set_back_loses_no_video(pen_harness):
    with pen_harness.create_bridge() as bridge:
        expected_sizes = pen_harness.feed_bridge(bridge, duration_s=72)
        assert pen_harness.feed_bridge(bridge, duration_s=72, hour=8.02, clock_s=to_unix_s() + 10) == expected_sizes
    assert get_video_durations_s(pen_harness) == {"used": 144}


def test_distinct_videos_with_overlapping_timestamps_are_all_used(pen_harness):
    for true_hour, stated_offset_s in ((8, 0), (8.025, 90), (8.05, 7), (8.075, 97)):
        pen_harness.add_video(duration_s=90, hour=true_hour, name=format_video_name(to_unix_s() + stated_offset_s))
    results = pen_harness.run()
    assert get_video_durations_s(pen_harness) == {"used": 360}
    assert len(results.pigs) == 5
    assert has_diagnostic(results, DiagnosticCode.VIDEO_TIMES_OVERLAP)


@pytest.mark.parametrize(
    ("day", "times"),
    [
        ("20271031", ["015800", "020000", "020200", "020001", "020201", "030001"]),
        ("20270328", ["015800", "020000", "020200", "030000", "030200"]),
    ],
    ids=["autumn", "spring on a recorder without daylight saving time"],
)
def test_daylight_saving_transition_loses_no_video(pen_harness, day, times):
    for index, time in enumerate(times):
        pen_harness.add_video(duration_s=120, hour=8 + index / 30, name=f"{day}_{time}.mp4", fps=0.5)
    pen_harness.run(pen=None, timezone="Europe/Copenhagen")
    assert get_video_durations_s(pen_harness) == {"used": 120 * len(times)}


def test_chapters_with_same_creation_time_are_placed_consecutively(pen_harness):
    for index in range(3):
        pen_harness.add_video(
            duration_s=36, hour=8 + index / 100, name=f"GX0{index + 1}0042.MP4", created="2027-01-02T08:00:00Z"
        )
    pen_harness.run()
    assert get_video_durations_s(pen_harness) == {"used": 108}
    assert pigbridge.status(pen_harness.output_directory).last_video_at == datetime(2027, 1, 2, 8, 1, 48, tzinfo=UTC)


def test_renaming_only_file_corrects_its_date(pen_harness):
    path = pen_harness.add_video(name="20360102_080000.mp4")
    before = pen_harness.run(mean_weight_kg=60)
    path.rename(path.with_name("20270102_080000.mp4"))
    after = pen_harness.run()
    assert list_daily_file_dates(pen_harness) == ["2027-01-02"]
    assert get_mean_weights(after) == {0: 60}
    assert get_sizes_by_pig_id(after) == get_sizes_by_pig_id(before)
