"""Listless, not-feeding and motionless alerts over hours of observations."""

from dataclasses import replace

import numpy as np
import pytest

import pigbridge
from pigbridge import Pen
from pigbridge.api.report import write_reports
from pigbridge.notifications.delivery_log import DeliveredAlert
from pigbridge.notifications.dispatch import deliver_episodes
from pigbridge.reports.episode_log import list_episodes
from pigbridge.reports.pen_summary import build_alert_reason
from pigbridge.store.repository import Store
from tests.helpers.behavior_scenarios import create_lying_pig, create_walking_pig, feed_frames
from tests.helpers.station_log import find_flagged_days
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import FRAME_SIZE, MIN_TRACKING_RATE_HZ, create_pacing_path, record_source, to_unix_s

FEEDER_CONFIG = {
    "camera": {"size_px": FRAME_SIZE},
    "zones_px": {"feeder": [(1000, 0), (1280, 0), (1280, 720), (1000, 720)]},
}
UNCERTAIN_IDENTITY_ADVICE = "go by its position"


def test_listless_and_not_feeding_pigs_are_located_among_unmarked_pigs(tmp_path):
    fasting_pig = SyntheticPig(path=lambda unix_s: create_walking_pig(8).path(unix_s) - (200, 0))
    pigs = [
        create_walking_pig(0),
        create_walking_pig(2, 0.1),
        create_walking_pig(4),
        create_walking_pig(6),
        fasting_pig,
        create_walking_pig(10),
    ]
    pen = SyntheticPen(pigs, miss_probability=0)
    record_source(tmp_path, pen, 6.1 * 3600, rate_hz=MIN_TRACKING_RATE_HZ)
    results = pigbridge.report(tmp_path, pen=Pen(timezone="UTC", **FEEDER_CONFIG))
    assert [(alert.rule, alert.pig_id) for alert in results.alerts] == [("listless", 2), ("not feeding", 5)]
    for alert in results.alerts:
        expected_px = pen.get_ground_truth(alert.seen_at_s).centres_px[alert.pig_id - 1]
        assert alert.place_px == pytest.approx(expected_px, abs=3)
        assert alert.seen_at_s > to_unix_s(0, 13.9)
    assert results.pen[["status", "reason"]].iloc[0].tolist() == ["check", "check pig 2; check pig 5"]


def test_pen_activity_before_midnight_counts_towards_motionless_alert(tmp_path):
    pen = SyntheticPen(
        [create_walking_pig(0, until_hour=23.5), create_walking_pig(2, until_hour=23.5), create_lying_pig(600, 600)],
        miss_probability=0,
    )
    record_source(tmp_path, pen, 3.1 * 3600, hour=22, rate_hz=MIN_TRACKING_RATE_HZ)
    alerts = pigbridge.report(tmp_path, timezone="UTC").alerts
    assert [(alert.rule, alert.pig_id) for alert in alerts] == [("motionless", 3)]


def test_resting_pen_opens_no_alert(tmp_path):
    pigs = [create_walking_pig(0, until_hour=8.3), *(create_lying_pig(600, 200 + 100 * row) for row in range(4))]
    record_source(tmp_path, SyntheticPen(pigs, miss_probability=0), 3.3 * 3600, rate_hz=MIN_TRACKING_RATE_HZ)
    assert pigbridge.report(tmp_path, timezone="UTC").alerts == []


def test_live_motionless_alert_fires_within_minutes_and_once_across_restart(pen_harness):
    pigs = [create_walking_pig(0), create_walking_pig(2), create_walking_pig(4, until_hour=8.5)]
    pen, alerts = SyntheticPen(pigs, miss_probability=0), []
    record_source(pen_harness.output_directory, pen, 2.9 * 3600, hour=8.3, rate_hz=MIN_TRACKING_RATE_HZ)
    with pen_harness.create_bridge(on_alert=alerts.append) as bridge:
        alerted_s = next(now_s for now_s in feed_frames(pen_harness, bridge, pen, 11.2, 1) if alerts)
    stopped_s = to_unix_s(0, 8.5) - 420  # the pig rests for the last seven minutes of every ten
    assert 0 <= alerted_s - stopped_s - 3 * 3600 <= 600
    with pen_harness.create_bridge(on_alert=alerts.append) as bridge:
        list(feed_frames(pen_harness, bridge, pen, 11.7, 0.12))
    assert [(alert.rule, alert.pig_id) for alert in alerts] == [("motionless", 3)]
    assert "Check pig 3" in (pen_harness.output_directory / "report.html").read_text()
    assert UNCERTAIN_IDENTITY_ADVICE not in (pen_harness.output_directory / "report.html").read_text()


def test_dead_pig_stays_one_episode_across_id_switches_until_removed(tmp_path):
    dead_pig = replace(create_lying_pig(640, 360), to_s=to_unix_s(1, 0.6))
    pen = SyntheticPen([dead_pig, *[SyntheticPig(speed_px_s=8, resting_fraction=0.2)] * 8])
    alerts, resolved_flags = [], []
    for start_hour, duration_hours in ((20.4, 2.9), (23.3, 0.2), (23.5, 0.5), (24, 0.5), (24.5, 0.4)):
        record_source(tmp_path, pen, round(duration_hours * 3600), hour=start_hour, rate_hz=MIN_TRACKING_RATE_HZ)
        history = write_reports(Store(tmp_path))[0]
        deliver_episodes(Store(tmp_path), list_episodes(history), alerts.append)
        resolved_flags.append(
            [episode.is_resolved for episode in history.current_episodes if episode.rule == "motionless"]
        )
    assert resolved_flags == [[], [False], [False], [False], [True]]
    assert [alert.place_px for alert in alerts if alert.rule == "motionless"] == [pytest.approx((640, 360), abs=3)]
    longest_stationary_s = max(duration_s for duration_s, _ in history.days[0].end_state.stationary_periods.values())
    assert longest_stationary_s < 3 * 3600, "the scenario produced no ID switch"


def test_second_dead_pig_is_notified_despite_sharing_pig_id_with_first(tmp_path):
    pacing_path = create_pacing_path(8, 10)
    second_pig = SyntheticPig(path=lambda unix_s: pacing_path(np.minimum(unix_s, to_unix_s(0, 8.6))))
    pen = SyntheticPen(
        [create_lying_pig(640, 360), second_pig, *[SyntheticPig(speed_px_s=8, resting_fraction=0.2)] * 5]
    )
    alerts = []
    for start_hour, duration_hours in ((8, 3.5), (11.5, 0.6)):
        record_source(tmp_path, pen, round(duration_hours * 3600), hour=start_hour, rate_hz=MIN_TRACKING_RATE_HZ)
        history = write_reports(Store(tmp_path))[0]
        deliver_episodes(Store(tmp_path), list_episodes(history), alerts.append)
    positions_px = [alert.place_px for alert in alerts if alert.rule == "motionless"]
    assert np.allclose(positions_px, pen.get_ground_truth(to_unix_s(0, 12)).centres_px[:2], atol=4)
    first, second = (
        DeliveredAlert.model_validate(build_alert_reason(episode).model_dump())
        for episode in history.current_episodes
        if episode.rule == "motionless"
    )
    assert not first.is_same_episode(second.model_copy(update={"pig_ids": first.pig_ids}))
    assert (tmp_path / "report.html").read_text().count(UNCERTAIN_IDENTITY_ADVICE) == 2


def test_pigs_alternating_at_one_position_are_not_motionless(tmp_path):
    def create_alternating_pig(half_hour_index):
        def compute_positions_px(unix_s):
            is_lying = (unix_s % 3600 // 1800 == half_hour_index) & (unix_s % 1800 > 420)
            return np.where(is_lying[:, None], (640, 600), create_pacing_path(6, 10)(unix_s))

        return SyntheticPig(path=compute_positions_px)

    pen = SyntheticPen(
        [create_walking_pig(0), create_walking_pig(2), create_alternating_pig(0), create_alternating_pig(1)],
        miss_probability=0,
    )
    record_source(tmp_path, pen, 3.5 * 3600, rate_hz=MIN_TRACKING_RATE_HZ)
    assert pigbridge.report(tmp_path, timezone="UTC").alerts == []


def test_motionless_alert_fires_again_after_pig_has_moved(tmp_path):
    def compute_positions_px(unix_s):
        return create_pacing_path(4, 10)(np.clip(unix_s, to_unix_s(0, 11.5), to_unix_s(0, 11.7)))

    pen = SyntheticPen(
        [create_walking_pig(0), create_walking_pig(2), SyntheticPig(path=compute_positions_px)], miss_probability=0
    )
    alerts, alert_counts = [], []
    for start_hour, duration_hours in ((8, 3.4), (11.4, 0.6), (12, 3), (15, 0.1)):
        record_source(tmp_path, pen, round(duration_hours * 3600), hour=start_hour, rate_hz=MIN_TRACKING_RATE_HZ)
        deliver_episodes(Store(tmp_path), list_episodes(write_reports(Store(tmp_path))[0]), alerts.append)
        alert_counts.append(len(alerts))
    assert alert_counts == [1, 1, 2, 2]
    assert [alert.reason for alert in alerts] == ["has not moved for 3 hours"] * 2


def test_real_station_log_flags_pig_that_stopped_eating_until_it_leaves(pen_harness, data_directory):
    flagged = find_flagged_days(pen_harness, data_directory, "2020-07-25", "2020-08-07")
    assert flagged.query("name == '4810'")["date"].map(str).tolist() == [f"2020-08-0{day}" for day in range(2, 8)]
