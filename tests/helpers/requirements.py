"""Handling of tests whose external programs are not installed."""

import os

import pytest


def skip_or_fail(reason):
    """Skip the current test, or fail it if the `CI` variable is set, since CI must run every test."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
