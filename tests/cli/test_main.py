"""What all commands share: help texts and `--verbose`."""

import http.server
import json
import logging
import re
import threading

import click
import pytest
from pigbridge_cli.main import main

LOG_LINE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3} (DEBUG|INFO) pigbridge(\.\w+)+\[\d+\]: .+")
SECRET = "s3cretPw"


@pytest.fixture
def rejecting_server():
    """A loopback HTTP server that answers every request with 401, and lists their methods in `methods`."""

    class RejectingHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.methods.append(self.command)
            self.send_error(401)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), RejectingHandler) as server:
        server.methods = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("command", [main, *main.commands.values()], ids=lambda command: command.name)
def test_command_and_all_its_options_have_help(command):
    assert command.help
    assert [option.name for option in command.params if isinstance(option, click.Option) and not option.help] == []


@pytest.mark.parametrize("name", main.commands)
def test_command_accepts_verbose(run_cli, name):
    result = run_cli("--verbose", name, "-v", "--help")
    assert result.exit_code == 0
    assert result.stdout.count("-v, --verbose") == 1


@pytest.mark.parametrize(
    "command", [["--verbose", "run"], ["run", "--verbose"], ["-v", "run", "-v"]], ids=["before", "after", "both"]
)
def test_verbose_logs_to_stderr_and_keeps_json_valid(run_cli, pen_harness, command):
    pen_harness.add_video(duration_s=10)
    result = run_cli(*command, pen_harness.video_directory, "-o", "out", "--json")
    events = [json.loads(line)["event"] for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert (set(events[:-1]), events[-1]) == ({"progress"}, "summary")
    assert [line for line in result.stderr.splitlines() if not LOG_LINE_PATTERN.fullmatch(line)] == []
    assert result.stderr.count(" DEBUG pigbridge.api.report[") == 1


def test_verbose_changes_neither_stdout_nor_later_commands(run_cli, pen_harness):
    pen_harness.add_video(duration_s=10)
    pen_harness.run()
    verbose_result = run_cli("report", "out", "--verbose")
    assert run_cli("report", "--verbose").exit_code == 2
    quiet_result = run_cli("report", "out")
    assert verbose_result.stderr
    assert (quiet_result.stdout, quiet_result.stderr) == (verbose_result.stdout, "")
    assert logging.getLogger("pigbridge").level == logging.NOTSET


def test_verbose_log_omits_notification_secrets(run_cli, pen_harness, rejecting_server):
    address = f"127.0.0.1:{rejecting_server.server_port}"
    pen_harness.write_pen_file(
        sections=f"""
[notify]
urls = ["json://user:{SECRET}@{address}/{SECRET}"]
heartbeat = "http://{address}/{SECRET}"
"""
    )
    pen_harness.add_daily_videos(range(2), duration_s=10)
    result = run_cli("-v", "run", pen_harness.video_directory, "-o", "out", "--pen", pen_harness.pen_file)
    assert set(rejecting_server.methods) == {"GET", "POST"}
    assert " DEBUG pigbridge.notifications." in result.stderr
    assert SECRET not in result.output


def test_verbose_log_omits_stream_password(run_cli, pen_harness, rejecting_server):
    pen_harness.add_video(duration_s=10)
    pen_harness.run()
    url = f"http://admin:{SECRET}@127.0.0.1:{rejecting_server.server_port}/video?pwd={SECRET}"
    result = run_cli("-v", "run", url, "-o", "out")
    assert result.exit_code == 1
    assert " DEBUG pigbridge." in result.stderr
    assert "401" in result.stderr
    assert SECRET not in result.output
