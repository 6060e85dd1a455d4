"""Polling and loopback-port utilities for tests that start servers or subprocesses."""

import socket
import time

import pytest

POLL_INTERVAL_S = 0.1
MAX_POLL_COUNT = 600


def wait_until(condition):
    """Poll `condition` until it returns a true value, and fail the test after about 60 s."""
    for _ in range(MAX_POLL_COUNT):
        if condition():
            return
        time.sleep(POLL_INTERVAL_S)
    pytest.fail(f"The condition was still false after {MAX_POLL_COUNT * POLL_INTERVAL_S:.0f} s.")


def find_free_port():
    """Return a TCP port that is currently unused on the loopback interface."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    """Return whether a server accepts TCP connections on this loopback port."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
