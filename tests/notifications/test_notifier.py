"""Notifications, sent to real servers on the loopback interface."""

import base64
import email
import email.policy
import errno
import http.server
import json
import logging
import queue
import shutil
import subprocess
import threading
from datetime import datetime

import pytest
from aiosmtpd.controller import Controller
from paho.mqtt import client as mqtt

import pigbridge
from pigbridge.api.farm import FarmConfig, run_farm
from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.measure.day_metrics import AnomalyInterval, SnapshotPosition
from pigbridge.notifications.notifier import Notifier
from pigbridge.pen.notification_config import NotificationConfig
from pigbridge.reports.pen_summary import build_pen_summary
from pigbridge.store.database import SNAPSHOT_FILE
from pigbridge.store.repository import Store
from pigbridge.video.frame import decode_jpeg, encode_jpeg
from tests.helpers.behavior_scenarios import create_walking_pig, feed_frames
from tests.helpers.day_factory import make_day, make_history, make_pig_day
from tests.helpers.diagnostics import list_codes
from tests.helpers.fault_injection import intercept_writes
from tests.helpers.network import find_free_port, is_listening, wait_until
from tests.helpers.requirements import skip_or_fail
from tests.helpers.store_scenarios import list_chunk_files
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_scene import render_floor_image
from tests.helpers.synthetic_store import to_unix_s

SECRET = "s3cretT0ken"
MORNING = datetime(2027, 1, 7, 7)
NIGHT = datetime(2027, 1, 7, 2)
FIRST_URL_FAILED = create_diagnostic(DiagnosticCode.NOTIFICATION_FAILED, url_number=1)


@pytest.fixture
def webhook():
    """An HTTP server that answers each POST with its `status`, records accepted `messages`, and counts heartbeats."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.messages.append(message)
            self.send_response(server.status)
            self.end_headers()

        def do_GET(self):
            server.heartbeat_count += 1
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.messages, server.status, server.heartbeat_count = [], 200, 0
        server.url = f"json://me:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}"
        server.list_titles = lambda: [message["title"] for message in server.messages]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def build_summaries(day_count, has_motionless_pig=False):
    """Summarise a pen whose pig 2 barely feeds from the fourth day on. Pig 4 may be motionless on the last day."""
    days = [
        make_day(
            day, [make_pig_day(day, pig_id, feeder_s=0.1 if pig_id == 2 and day > 2 else 1) for pig_id in range(1, 6)]
        )
        for day in range(day_count)
    ]
    if has_motionless_pig:
        position = SnapshotPosition(time_s=to_unix_s(day_count - 1, 23), position_px=(100, 600), length_px=100)
        days[-1].anomaly_intervals = [
            AnomalyInterval(rule="motionless", pig_id=4, duration_s=4 * 3600, is_resolved=False, position=position)
        ]
        days[-1].snapshots = {position.time_s: encode_jpeg(render_floor_image((1280, 720), (0, 0), (800, 450)))}
    return {"": build_pen_summary(make_history(days))}


def send_notifications(output_directory, summaries, now=MORNING, **config):
    return Notifier(Store(output_directory)).send_pending(NotificationConfig(**config), summaries, now, live=False)


def test_each_url_receives_each_message_once_and_failures_are_retried(webhook, tmp_path):
    emails, port = [], find_free_port()

    class SmtpHandler:
        async def handle_DATA(self, server, session, envelope):
            emails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    def send_to_both_urls():
        return send_notifications(tmp_path, build_summaries(5, has_motionless_pig=True), urls=urls)

    urls = [
        f"mailto://127.0.0.1:{port}?from=barn@example.org&to=farmer@example.org&mode=insecure&format=text",
        webhook.url,
    ]
    assert send_to_both_urls() == [FIRST_URL_FAILED]
    smtp_server = Controller(SmtpHandler(), hostname="127.0.0.1", port=port, server_hostname="localhost")
    smtp_server.start()
    try:
        assert [send_to_both_urls() for _ in range(2)] == [[], []]
    finally:
        smtp_server.stop()
    expected_titles = ["Pen: check pig 4", "Pen: check pig 2", "Pen: summary of 2027-01-06"]
    assert [message["Subject"] for message in emails] == webhook.list_titles() == expected_titles
    assert "has not moved for 4 hours. At 23:00 on 6 Jan it was in the bottom left" in webhook.messages[0]["message"]
    attachment = next(emails[0].iter_attachments()).get_content()
    assert attachment == base64.b64decode(webhook.messages[0]["attachments"][0]["base64"])
    blue, _, red = decode_jpeg(attachment)[375, 62 + 42].tolist()  # a pixel on the ring
    assert red > blue + 100
    send_notifications(tmp_path, build_summaries(6), urls=webhook.url)
    assert webhook.list_titles()[3:] == ["Pen: summary of 2027-01-07"]


def test_mqtt_broker_receives_alert(tmp_path):
    if not shutil.which("mosquitto"):
        skip_or_fail("needs the MQTT broker mosquitto on the PATH")
    port, received = find_free_port(), queue.Queue()
    (tmp_path / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\n")
    broker = subprocess.Popen(["mosquitto", "-c", tmp_path / "broker.conf"], stderr=subprocess.DEVNULL)
    subscriber = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    subscriber.on_subscribe = lambda *_: received.put("subscribed")
    subscriber.on_message = lambda _, __, message: received.put(message.payload.decode())
    try:
        wait_until(lambda: is_listening(port))
        subscriber.connect("127.0.0.1", port)
        subscriber.subscribe("barn/#")
        subscriber.loop_start()
        assert received.get(timeout=30) == "subscribed"
        assert send_notifications(tmp_path, build_summaries(4), urls=f"mqtt://127.0.0.1:{port}/barn/pen3?qos=1") == []
        assert "Pig 2: fed 90% less than usual" in received.get(timeout=30)
    finally:
        subscriber.loop_stop()
        broker.kill()
        broker.wait()


def test_quiet_hours_defer_all_but_motionless_alerts(webhook, tmp_path):
    config = {"urls": webhook.url, "quiet_hours": ["22:00", "6:00"]}
    summaries = build_summaries(5, has_motionless_pig=True)
    diagnostics = send_notifications(tmp_path, summaries, NIGHT, **config)
    assert list_codes(diagnostics) == [DiagnosticCode.NOTIFICATION_DEFERRED]
    assert webhook.list_titles() == ["Pen: check pig 4"]
    send_notifications(tmp_path, summaries, MORNING, **config)
    assert webhook.list_titles()[1:] == ["Pen: check pig 2", "Pen: summary of 2027-01-06"]


def test_secrets_stay_out_of_files_terminal_and_log(webhook, pen_harness, run_cli, caplog):
    caplog.set_level(logging.DEBUG)
    heartbeat_url = f"http://127.0.0.1:{webhook.server_port}/{SECRET}"
    pen_harness.write_pen_file(sections=f'[notify]\nurls = ["{webhook.url}"]\nheartbeat = "{heartbeat_url}"')
    pen_harness.add_daily_videos((-31, -30), duration_s=10)
    output_directory = pen_harness.output_directory
    webhook.status = 500
    outputs = [
        run_cli("run", pen_harness.video_directory, "-o", output_directory, "--pen", pen_harness.pen_file).output
    ]
    webhook.status = 200
    outputs += [run_cli(command, "--json", output_directory).output for command in ("report", "status")]
    assert FIRST_URL_FAILED.message in outputs[0]
    assert (webhook.list_titles(), webhook.heartbeat_count) == (["Pen: summary of 2026-12-03"], 2)
    for invalid_config in (
        f'notify = "jsno://{SECRET}"',
        f'notify = {{url = "{SECRET}"}}',
        f'notify = {{quiet_hours = "{SECRET}"}}',
    ):
        pen_harness.write_pen_file(invalid_config)
        result = run_cli("report", output_directory)
        assert (result.exit_code, "notify" in result.output) == (1, True)
        outputs.append(result.output)
    file_contents = b"".join(path.read_bytes() for path in output_directory.rglob("*") if path.is_file())
    assert SECRET not in "".join([*outputs, caplog.text, file_contents.decode("latin-1")])


def test_live_run_sends_alert_immediately_and_summary_next_morning(webhook, pen_harness):
    pen = SyntheticPen([create_walking_pig(0)], miss_probability=0)
    pen_config = pigbridge.Pen(name="East", timezone="UTC", notify=webhook.url)
    with pigbridge.Bridge(pen_config, pen_harness.output_directory) as bridge:
        list(feed_frames(pen_harness, bridge, pen, 23.9, 0.2))
        bridge.idle(to_unix_s(1, 0.2))
        wait_until(lambda: webhook.messages)
        assert webhook.list_titles() == ["East: check the pen"]
        list(feed_frames(pen_harness, bridge, pen, 6, 0.05, day=1))
        wait_until(lambda: len(webhook.messages) > 1)
    assert webhook.list_titles()[1:] == ["East: summary of 2027-01-02"]


def test_farm_notifies_of_failed_job(webhook, tmp_path):
    (tmp_path / "farm.toml").write_text(f'notify = "{webhook.url}"\n[pens.west]\nvideo = "missing.mp4"')
    run_farm(FarmConfig.load(tmp_path / "farm.toml"))
    assert webhook.list_titles() == ["west: check the job"]
    assert "missing.mp4 does not exist" in webhook.messages[0]["message"]


def test_full_disk_sends_one_alert_and_forget_frees_space(webhook, pen_harness):
    """The simulated disk is full until the snapshot or an observation file is deleted."""
    heartbeat_url = f"http://127.0.0.1:{webhook.server_port}/"
    pen_harness.write_pen_file(sections=f'[notify]\nurls = ["{webhook.url}"]\nheartbeat = "{heartbeat_url}"')
    pen_harness.add_daily_videos(range(3), duration_s=20)
    store_directory, alerts = pen_harness.run().out / "store", []
    webhook.messages.clear()
    pen_harness.add_daily_videos([3], duration_s=20)

    def fail_unless_space_is_freed(_):
        if (store_directory / SNAPSHOT_FILE).exists() and len(list_chunk_files(pen_harness)) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with intercept_writes(fail_unless_space_is_freed):
        for _ in range(2):
            with pytest.raises(pigbridge.StoreError):
                pen_harness.run(on_alert=alerts.append)
        assert (webhook.list_titles(), webhook.heartbeat_count) == (["Pen: check the pen"], 1)
        assert "the disk is full" in webhook.messages[0]["message"]
        assert [alert.rule for alert in alerts] == ["disk"]
        results = pigbridge.forget(pen_harness.output_directory, before="2027-01-04")
    assert (len(results.pen), len(list_chunk_files(pen_harness))) == (3, 1)
