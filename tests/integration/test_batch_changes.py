"""Detecting, declaring and undoing the start of a new batch."""

import pandas as pd
import pytest

from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic, list_codes, list_parameters
from tests.helpers.identity_scenarios import WEANERS
from tests.helpers.pen_harness import PIG_SIZES, create_marked_pigs, get_mean_weights, get_sizes_by_pig_id
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import TIME_LAPSE_HZ


def add_batch_change_videos(pen_harness, new_pen):
    """Add videos in which the pen is emptied at 09:00 on day 1, and `new_pen` arrives at 14:00 on day 2."""
    pen_harness.add_daily_videos([0])
    pen_harness.add_video(day=1, hour=8.9)
    pen_harness.add_video(SyntheticPen([]), 29 * 3600, day=1, hour=9, fps=TIME_LAPSE_HZ)
    pen_harness.add_video(new_pen, day=2, hour=14)
    pen_harness.add_video(new_pen, day=3)


def test_head_count_after_sale_does_not_limit_next_batch(pen_harness):
    pen_harness.add_daily_videos([0])
    pen_harness.run(pigs=5)
    pen_harness.add_daily_videos([1], SyntheticPen(create_marked_pigs()[:3]))
    pen_harness.run(pigs=3)
    pen_harness.write_sheet("events", "2027-01-05,new batch,,,")
    pen_harness.add_daily_videos([3], WEANERS)
    assert sorted(get_sizes_by_pig_id(pen_harness.run(pigs=3))) == [6, 7, 8, 9, 10]


def test_mean_weight_applies_only_to_current_batch(pen_harness):
    pen_harness.add_daily_videos([0, 2])
    assert get_mean_weights(pen_harness.run(mean_weight_kg=30)) == pytest.approx({0: 30, 2: 30}, rel=0.02)
    pen_harness.write_sheet("events", "2027-02-11,new batch,,,")
    pen_harness.add_daily_videos(
        [40], SyntheticPen(create_marked_pigs([0.7 * size for size in PIG_SIZES], first_mark=11))
    )
    repeated = pen_harness.run(mean_weight_kg=30)
    assert (get_mean_weights(repeated)[0], get_mean_weights(repeated)[40]) == pytest.approx((30, 22), rel=0.05)
    assert has_diagnostic(repeated, DiagnosticCode.BATCH_NOT_WEIGHED, batch_start_day="2027-02-11")
    for option_kg, expected_kg in ((24, 24), (20, 20), (30, 20)):
        mean_weights = get_mean_weights(pen_harness.run(mean_weight_kg=option_kg))
        assert (mean_weights[0], mean_weights[40]) == pytest.approx((30, expected_kg), rel=0.01)


def test_smaller_pigs_after_empty_pen_start_batch_that_can_be_undone(pen_harness):
    add_batch_change_videos(pen_harness, WEANERS)
    pen_harness.write_pen_file("pigs = 5", '[names]\n1 = "Bella"')
    results = pen_harness.run(mean_weight_kg=105)
    assert results.pen["batch"].tolist() == [1, 1, 2, 2]
    assert sorted(get_sizes_by_pig_id(results)) == [6, 7, 8, 9, 10]
    assert results.daily.query("name == 'Bella'")["date"].max().day == 3
    assert not (results.daily["gain_kg_day"] < 0).any()
    assert has_diagnostic(results, DiagnosticCode.NEW_BATCH_DETECTED, day="2027-01-04")
    for rows in (["2027-01-04,same batch,,,"], ["2027-01-02,new batch,,,", "2027-01-02,same batch,,,"]):
        pen_harness.write_sheet("events", *rows)
        undone = pen_harness.report()
        assert (undone.pen["batch"].tolist(), sorted(get_sizes_by_pig_id(undone))) == ([1] * 4, [1, 2, 3, 4, 5])
    pen_harness.write_sheet("events")
    assert get_sizes_by_pig_id(pen_harness.report()) == get_sizes_by_pig_id(results)


def test_late_video_of_first_hours_joins_new_batch(pen_harness):
    pen_harness.add_daily_videos([0])
    pen_harness.add_video(SyntheticPen([]), 5 * 3600, day=1, fps=TIME_LAPSE_HZ)
    pen_harness.add_daily_videos([2], WEANERS)
    pen_harness.run()
    pen_harness.add_video(WEANERS, day=1, hour=18)
    results = pen_harness.run()
    assert (results.pen["batch"].tolist(), sorted(get_sizes_by_pig_id(results, 1))) == ([1, 2, 2], [6, 7, 8, 9, 10])


def test_bridge_detects_new_batch(pen_harness):
    with pen_harness.create_bridge() as bridge:
        pen_harness.feed_bridge(bridge)
        for hour in (9, 9.5, 10, 10.5, 11, 11.5):
            pen_harness.feed_bridge(bridge, SyntheticPen([]), 3, hour=hour)
        pen_harness.feed_bridge(bridge, WEANERS, 70, hour=12)
        pen_harness.feed_bridge(bridge, WEANERS, day=1)
    assert bridge.results.pen["batch"].tolist() == [2, 2]
    assert sorted(get_sizes_by_pig_id(bridge.results)) == [6, 7, 8, 9, 10]


def test_empty_pen_without_size_change_only_raises_question(pen_harness):
    add_batch_change_videos(pen_harness, SyntheticPen(create_marked_pigs()))
    results = pen_harness.run()
    assert get_sizes_by_pig_id(results) == get_sizes_by_pig_id(results, 0)
    (question,) = list_parameters(results, DiagnosticCode.POSSIBLE_NEW_BATCH)
    assert question["local_time"].startswith("2027-01-04 14:00")
    assert question["empty_s"] == pytest.approx(29 * 3600, abs=1800)
    pen_harness.write_sheet("events", "2027-01-04,same batch,,,")
    assert not {DiagnosticCode.POSSIBLE_NEW_BATCH, DiagnosticCode.NEW_BATCH_DETECTED} & {
        *list_codes(pen_harness.report())
    }


def test_size_change_without_empty_pen_only_raises_question(pen_harness):
    pen_harness.add_daily_videos([0, 1])
    pen_harness.add_daily_videos([2], WEANERS)
    results = pen_harness.run(mean_weight_kg=100)
    assert results.pen["batch"].tolist() == [1, 1, 1]
    assert has_diagnostic(results, DiagnosticCode.POSSIBLE_NEW_BATCH)
    assert results.pen["gain_kg_day"].isna().all()
    pen_harness.write_sheet("events", "2027-01-04,new batch,,,")
    assert sorted(get_sizes_by_pig_id(pen_harness.report())) == [6, 7, 8, 9, 10]


def test_deleting_new_batch_event_restores_pig_ids(pen_harness):
    pen_harness.add_daily_videos([0, 1], duration_s=20)
    before = get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events", "2027-01-03,new batch,,,")
    pen_harness.add_daily_videos([2], duration_s=20)
    assert sorted(get_sizes_by_pig_id(pen_harness.run())) == [6, 7, 8, 9, 10]
    pen_harness.write_sheet("events")
    results = pen_harness.report()
    assert [get_sizes_by_pig_id(results, day) for day in range(3)] == [before] * 3
    assert get_sizes_by_pig_id(pen_harness.report(pigs=5)) == before


@pytest.mark.parametrize("start", ["2026-12-30", "2027-01-02", "2027-01-02 08:00:10"])
def test_removing_batch_dated_on_or_before_first_video_restores_results(pen_harness, start):
    pen_harness.add_video(SyntheticPen(create_marked_pigs()[:4]), 20)
    pen_harness.add_video(duration_s=20, day=1)
    pen_harness.write_pen_file("", '[names]\n1 = "Bella"')
    pen_harness.write_sheet("events", "2027-01-02,treated,Bella,,")
    before = pen_harness.run().daily
    pen_harness.write_sheet("events", "2027-01-02,treated,Bella,,", f"{start},new batch,,,")
    pen_harness.report()
    pen_harness.write_sheet("events", "2027-01-02,treated,Bella,,")
    pd.testing.assert_frame_equal(pen_harness.report().daily, before)


def test_removing_batch_that_preceded_first_run_keeps_pig_ids(pen_harness):
    pen_harness.add_daily_videos([0, 1], duration_s=20)
    pen_harness.write_sheet("events", "2027-01-01,new batch,,,")
    before = pen_harness.run().daily
    pen_harness.write_sheet("events")
    pd.testing.assert_frame_equal(pen_harness.report().daily, before)


def test_later_of_new_batch_and_same_batch_applies(pen_harness):
    new_batch, same_batch = "2027-01-03 07:00,new batch,,,", "2027-01-03,same batch,,,"
    pen_harness.add_daily_videos([0, 1], duration_s=20)
    old_pigs = get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events", new_batch, "2027-01-04,same batch,,,")
    new_pigs = get_sizes_by_pig_id(pen_harness.report())
    assert sorted(new_pigs) == [6, 7, 8, 9, 10]
    for rows, expected in (([new_batch, same_batch], old_pigs), ([new_batch, same_batch, new_batch], new_pigs)):
        pen_harness.write_sheet("events", *rows)
        assert get_sizes_by_pig_id(pen_harness.report()) == expected


@pytest.mark.parametrize(
    "dates", [("04", None, "02"), ("04", "02"), ("04", None, "03", "02"), ("02", "04", None, "03")]
)
def test_pig_ids_are_restored_after_batch_is_entered_on_several_dates(pen_harness, dates):
    pen_harness.add_daily_videos([0, 1, 3], duration_s=30)
    expected_sizes = get_sizes_by_pig_id(pen_harness.run())
    for day in (*dates, None):
        pen_harness.write_sheet("events", *([f"2027-01-{day},new batch,,,"] if day else []))
        results = pen_harness.report()
        assert results.daily.groupby("date").size().tolist() == [5, 5, 5]
    assert [get_sizes_by_pig_id(results, row) for row in range(3)] == [expected_sizes] * 3


def test_removing_departure_restores_pig_on_days_that_were_reported_after_it(pen_harness):
    pen_harness.add_daily_videos([0], duration_s=30)
    expected_sizes = get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events", "2027-01-02,left,pig 1,,")
    pen_harness.add_daily_videos([1, 2], duration_s=30)
    assert 1 not in get_sizes_by_pig_id(pen_harness.run())
    pen_harness.write_sheet("events")
    for options in ({}, {"pigs": 5}):  # The head count has the last day solved once more.
        results = pen_harness.report(**options)
        assert [get_sizes_by_pig_id(results, row) for row in range(3)] == [expected_sizes] * 3
        assert len(results.pigs) == 5
