"""The `serve` command."""

import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from pigbridge.web.auth import PASSWORD_VARIABLE
from tests.helpers.web_server import create_reported_pen


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return create_reported_pen(tmp_path_factory.mktemp("served")).output_directory


def test_serve_rejects_invalid_configuration_before_listening(output_directory, run_cli, tmp_path, monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)
    assert "a password is needed" in run_cli("serve", output_directory, "--host", "0.0.0.0").output
    assert "holds no pigbridge store" in run_cli("serve", tmp_path).output
    monkeypatch.setenv(PASSWORD_VARIABLE, "short")
    assert "at least 8" in run_cli("serve", output_directory).output


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM")
def test_serve_listens_on_loopback_until_terminated(output_directory):
    command = [Path(sys.executable).with_name("pigbridge"), "serve", output_directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            root_url = process.stdout.readline().split()[1]
            assert root_url.startswith("http://127.0.0.1:")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert opener.open(f"{root_url}healthz").read() == b"ok\n"
        finally:
            process.terminate()
    assert process.returncode == 0
