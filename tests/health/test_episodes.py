"""Opening, continuing and closing of alert episodes, on synthetic daily metrics."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.measure.day_metrics import Runt, TimedPosition
from pigbridge.notifications.dispatch import deliver_episodes
from pigbridge.reports import episode_log
from pigbridge.reports.pen_summary import build_pen_summary
from pigbridge.reports.tables import build_alert_table
from pigbridge.store.repository import Store
from tests.helpers.day_factory import make_day, make_history, make_pig_day

PIG_IDS = range(1, 7)


def make_days(day_count, get_pig_overrides=lambda day, pig_id: {}, get_day_overrides=lambda day: {}):
    """Create full days of six pigs. The callbacks return keyword arguments for `make_pig_day` and `make_day`."""
    return [
        make_day(
            day,
            [make_pig_day(day, pig_id, **get_pig_overrides(day, pig_id)) for pig_id in PIG_IDS],
            **get_day_overrides(day),
        )
        for day in range(day_count)
    ]


def append_partial_day(days, hours=2):
    return [*days, make_day(len(days), [make_pig_day(len(days), pig_id, hours) for pig_id in PIG_IDS], hours)]


def list_episodes(days):
    """Return each episode's rule, pig ID, first and last day index, and whether it is open."""
    table, first_date = build_alert_table(make_history(days)), date(2027, 1, 2)
    return [
        (
            row.rule,
            row.pig_id or None,
            (row.opened_date - first_date).days,
            (row.last_date - first_date).days,
            bool(row.open),
        )
        for row in table.fillna({"pig_id": 0}).itertuples()
    ]


@given(first_day=st.integers(3, 8), illness_days=st.integers(1, 25), feeding_ratio=st.floats(0, 0.28))
def test_illness_does_not_enter_baseline_and_closes_on_recovery(first_day, illness_days, feeding_ratio):
    days = make_days(
        first_day + illness_days + 2,
        lambda day, pig_id: {"feeder_s": feeding_ratio} if pig_id == 2 and 0 <= day - first_day < illness_days else {},
    )
    assert list_episodes(days) == [("feeder", 2, first_day, first_day + illness_days - 1, False)]


def test_partial_day_keeps_previous_alerts_and_opens_none():
    days = append_partial_day(
        make_days(5, lambda day, pig_id: {"feeder_s": 0.1, "distance_px": 0.2} if (day, pig_id) == (4, 3) else {})
    )
    days[-1].pigs[0] = make_pig_day(5, 1, 2, distance_px=0, feeder_s=0)
    summary = build_pen_summary(make_history(days))
    assert (summary.date, summary.video_end_time, summary.status, summary.headline) == (
        date(2027, 1, 6),
        "02:00",
        "check",
        "Check pig 3",
    )
    assert [reason.text[:15] for reason in summary.alert_groups[0].reasons] == ["walked 80% less", "fed 90% less th"]


def test_day_with_only_night_video_opens_no_episode():
    days = make_days(6)
    days[4] = make_day(
        4, [make_pig_day(4, pig_id, 3, distance_px=pig_id / 6, feeder_s=pig_id % 2) for pig_id in PIG_IDS], 3
    )
    assert list_episodes(days) == []


@pytest.mark.parametrize(
    ("days", "day_of_month", "is_finished", "headline"),
    [
        (append_partial_day([], 1), 2, False, "Nothing could be judged"),
        (make_days(1), 2, True, "Nothing could be judged"),
        (append_partial_day([make_day(0, [make_pig_day(0, 1)], 24, video_s=3600)]), 2, True, "Nothing could be judged"),
        (make_days(4), 5, True, "Nothing to report"),
        (append_partial_day(make_days(4), 14), 5, True, "Nothing to report"),
    ],
)
def test_summary_reports_last_finished_day(days, day_of_month, is_finished, headline):
    summary = build_pen_summary(make_history(days))
    assert (summary.date.day, summary.finished, summary.headline) == (day_of_month, is_finished, headline)


def test_unevaluated_day_keeps_episode_open_and_on_alert_fires_once(tmp_path):
    def get_pig_overrides(day, pig_id):
        is_ill = pig_id == 2 and day in (4, 5, 6, 9)
        return {"distance_px": 0.3, "confidence": 0.4 if day == 5 else 0.9} if is_ill else {}

    days, alerts = make_days(10, get_pig_overrides), []
    for day_count in range(1, len(days) + 1):
        deliver_episodes(
            Store(tmp_path),
            episode_log.list_episodes(make_history(append_partial_day(days[:day_count]))),
            alerts.append,
        )
    assert list_episodes(days) == [("walking", 2, 4, 6, False), ("walking", 2, 9, 9, True)]
    assert [(alert.date.day, alert.pig_id) for alert in alerts] == [(6, 2), (11, 2)]


@pytest.mark.parametrize(
    ("ratios", "rule", "expected_text"),
    [
        ({"distance_px": 0.41}, "pen walking", "walked 59% less"),
        ({"feeder_s": 0.5}, "pen feeder", "fed 50% less"),
        ({"drinker_s": 0.4}, "pen drinking", "60% less time at the drinker"),
        ({"drinker_s": 2}, "pen drinking", "100% more time at the drinker"),
        ({"standing_s": 0.5}, "pen lying", "lay more"),
    ],
)
def test_pen_wide_change_opens_one_episode_without_identities(ratios, rule, expected_text):
    days = make_days(16, lambda day, pig_id: {"confidence": 0.2} | (ratios if 4 <= day < 15 else {}))
    assert list_episodes(days) == [(rule, None, 4, 14, False)]
    summary = build_pen_summary(make_history(days[:15]))
    assert (summary.headline, expected_text in summary.alert_groups[0].text) == ("Check the pen", True)


def test_huddling_is_compared_with_same_hours_of_baseline():
    def get_day_overrides(day):
        fractions = np.where(np.arange(24) < 6, 0.8, 0.1 + 0.6 * (day == 4))
        return {"pen_hourly": {"huddling_known_s": [21600] * 24, "huddling_s": (21600 * fractions).tolist()}}

    assert list_episodes(make_days(6, get_day_overrides=get_day_overrides)) == [("huddling", None, 4, 4, False)]


@pytest.mark.parametrize(("column", "rule"), [("dark_s", "dark"), ("unclear", "dirty lens")])
def test_camera_unusable_every_night_alerts_only_when_unusable_by_day(column, rule):
    def get_day_overrides(day):
        is_unusable = (np.arange(24) < 6) | (np.arange(24) >= 19 - day // 2) | (4 <= day < 10)
        hourly = {
            column: (is_unusable * (3600 if column == "dark_s" else 2)).tolist(),
            "clear": (2 * ~is_unusable).tolist(),
        }
        return {"pen_hourly": hourly} | (
            {"hourly_video_s": (3600 * ~is_unusable).tolist()} if column == "dark_s" else {}
        )

    episodes = list_episodes(make_days(10, get_day_overrides=get_day_overrides))
    assert [episode for episode in episodes if episode[3] >= 4] == [(rule, None, 4, 9, True)]
    assert list_episodes(make_days(2, get_day_overrides=get_day_overrides)) == []


def test_low_head_count_appears_in_summary():
    days = make_days(3)
    days[-1].max_visible_count = 5
    summary = build_pen_summary(make_history(days))
    assert summary.alert_groups[0].text == "The pen: at most 5 of 6 pigs were seen at once."


def test_empty_pen_appears_in_headline():
    history = make_history([make_day(0, [], 3)])
    assert (history.assessments[0].pen_status, build_pen_summary(history).headline) == ("check", "Check the pen")


def test_runt_stays_one_episode_across_id_switches():
    def get_day_overrides(day):
        return {
            "runts": [Runt(pig_id=day % 3 + 1, log_ratio=-0.5, position=TimedPosition(time_s=0, position_px=(1, 1)))]
        }

    days = make_days(5, lambda *_: {"confidence": 0.3}, get_day_overrides)
    assert list_episodes(days) == [("far lighter", 2, 0, 4, True)]


def test_growth_stall_lasts_until_recovery_and_ignores_single_day_loss():
    noise = np.random.default_rng(0).normal(0, 0.006, (45, 7))

    def get_pig_overrides(day, pig_id):
        stalled_days = np.clip(day - 15, 0, 12) * (pig_id == 2)
        single_day_loss = 0.12 * ((day, pig_id) == (20, 4))
        return {"size": np.exp(0.015 * (day - stalled_days) - single_day_loss + noise[day, pig_id])}

    ((rule, pig_id, first_day, last_day, is_open),) = list_episodes(make_days(45, get_pig_overrides))
    assert (rule, pig_id, is_open) == ("growth", 2, False)
    assert 17 <= first_day <= 21
    assert 27 <= last_day <= 32


def test_new_batch_closes_pig_episodes():
    days = make_days(
        7,
        lambda day, pig_id: {"feeder_s": 0} if pig_id == 1 and day > 3 else {},
        lambda day: {"batch_number": 1 + day // 6},
    )
    assert list_episodes(days) == [("feeder", 1, 4, 5, False)]


@pytest.mark.parametrize(("confidence", "expected_position_px"), [(0.95, (100, 100)), (0.4, None)])
def test_station_alert_has_position_only_with_confident_identity(confidence, expected_position_px):
    def get_day_overrides(day):
        return {"station_feeding_s": {pig_id: 100 if (day, pig_id) == (4, 2) else 3000 for pig_id in PIG_IDS}}

    history = make_history(make_days(5, lambda day, pig_id: {"confidence": confidence}, get_day_overrides))
    assert [(alert.rule, alert.pig_id, alert.place_px) for alert in history.alerts] == [
        ("feeder", 2, expected_position_px)
    ]
    assert [group.advice for group in build_pen_summary(history).alert_groups] == [""]
