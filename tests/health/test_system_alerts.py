"""Alerts for missing video and low disk space."""

import shutil
import socket
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

import pigbridge
from pigbridge.health import system_alerts
from tests.helpers.behavior_scenarios import create_walking_pig, feed_frames
from tests.helpers.day_factory import make_day
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s


def test_each_stream_outage_opens_alert_that_closes_on_reconnect(pen_harness):
    pen, alerts = SyntheticPen([create_walking_pig(0), create_walking_pig(2)], miss_probability=0), []
    with pen_harness.create_bridge(on_alert=alerts.append) as bridge:
        for hour in (8, 8.5):
            *_, last_frame_s = feed_frames(pen_harness, bridge, pen, hour, 0.05)
            assert pigbridge.status(pen_harness.output_directory).alerts == []
            for idle_s in range(0, 600, 20):
                bridge.idle(last_frame_s + idle_s)
            assert [alert.rule for alert in pigbridge.status(pen_harness.output_directory).alerts] == ["no video"]
    assert [alert.reason[-5:] for alert in alerts] == ["08:02", "08:32"]


def test_unreachable_camera_after_restart_alerts_once(pen_harness, monkeypatch):
    alerts = []
    pen_harness.add_video(duration_s=20, hour=8)
    pen_harness.run()
    monkeypatch.setattr("pigbridge.api.report.time", SimpleNamespace(time=lambda: to_unix_s(0, 8.2)))
    with socket.create_server(("127.0.0.1", 0)) as server:  # closed on exit, so the port refuses connections
        url = f"rtsp://127.0.0.1:{server.getsockname()[1]}/pen"
    for _ in range(2):
        with pytest.raises(pigbridge.InputError, match="Cannot read the stream"):
            pigbridge.run(url, pen_harness.output_directory, on_alert=alerts.append)
    assert [alert.reason for alert in alerts] == ["the camera has sent no picture since 2027-01-02 08:00"]


def test_recorder_without_new_video_alerts_until_video_arrives(pen_harness, run_cli):
    alerts = []
    pen_harness.add_video(duration_s=20, day=-30)
    assert pen_harness.run(on_alert=alerts.append).alerts == []
    assert pen_harness.run(next(pen_harness.video_directory.iterdir())).alerts == []
    for _ in range(2):
        results = pen_harness.run(on_alert=alerts.append)
    assert (results.headline, [alert.rule for alert in alerts]) == ("Check the pen", ["no video"])
    output = run_cli("run", pen_harness.video_directory, "-o", pen_harness.output_directory).output
    assert "there has been no new video since 2026-12-03 08:00" in output
    pen_harness.add_video(duration_s=20, day=-29)
    assert pen_harness.run().alerts == []
    shutil.rmtree(pen_harness.video_directory)
    pen_harness.video_directory.mkdir()
    with pytest.raises(pigbridge.InputError):
        pen_harness.run(on_alert=alerts.append)
    assert len(alerts) == 2


@pytest.mark.parametrize(
    ("video_hours", "has_new_video", "expect_alert"), [(24, False, False), (24, True, False), (10, True, True)]
)
def test_recorder_alerts_if_stopped_early_but_not_for_daily_uploads(video_hours, has_new_video, expect_alert):
    alerts = system_alerts.SystemAlerts()
    alerts.check_recorder(
        [make_day(0, []), make_day(1, [], video_hours)], ZoneInfo("UTC"), to_unix_s(2, 6), has_new_video=has_new_video
    )
    assert bool(alerts.open_alerts) == expect_alert


def test_low_disk_space_opens_alert(pen_harness, monkeypatch):
    usage = shutil.disk_usage(pen_harness.directory)
    pen_harness.add_video(duration_s=20)
    with monkeypatch.context() as patch:
        patch.setattr(system_alerts.shutil, "disk_usage", lambda _: usage._replace(free=5e8))
        assert [alert.rule for alert in pen_harness.run().current_alerts] == ["disk"]
    monkeypatch.setattr(system_alerts.shutil, "disk_usage", lambda _: usage._replace(free=5e9))
    assert pen_harness.report().current_alerts == []
