"""Runs the web applications for tests, through Flask's test client or on a free loopback port."""

import re
import threading
from contextlib import contextmanager
from html import unescape

from pigbridge.pen.edit_log import load_edits
from pigbridge.web.app_factory import create_barn_app, create_calibration_app
from pigbridge.web.calibration_draft import CalibrationDraft
from pigbridge.web.pen_registry import PenRegistry
from pigbridge.web.server import LOOPBACK_HOST, format_server_url, open_listener, serve_in_background
from tests.helpers.pen_harness import PenHarness

# Options for a Playwright browser context.
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}

SAME_ORIGIN_HEADERS = {"Origin": "http://localhost"}


def extract_text(response):
    return " ".join(unescape(re.sub(r"<style.*?</style>|<[^>]+>", " ", response.text, flags=re.S)).split())


def extract_hidden_value(response, name):
    return unescape(re.search(f'name="{name}" value="([^"]*)"', response.text)[1])


class WebClient:
    """Uses the pages of `serve` without a browser. `host` only configures the application: the socket is loopback."""

    def __init__(self, target, host=LOOPBACK_HOST, password=None):
        self.registry = PenRegistry(target)
        with open_listener(LOOPBACK_HOST, 0) as listener:
            self.client = create_barn_app(self.registry, host, listener, password).test_client()

    def get_page(self, path="", key="pen"):
        return self.client.get(f"/pens/{key}/{path}")

    def open_form(self, path=""):
        """Load a page, and return the hidden fields with which a browser would post its forms."""
        page = self.get_page(path)
        return {
            name: extract_hidden_value(page, name)
            for name in ("page-key", "version", "sheet-version", "position")
            if f'name="{name}"' in page.text
        }

    def submit_form(self, action, path="", key="pen", **fields):
        """Post a form, wait for the reports, and return the resulting page. Underscores in names become hyphens."""
        form = {name.replace("_", "-"): value for name, value in fields.items()} | {"action": action}
        response = self.client.post(f"/pens/{key}/{path}", data=form, headers=SAME_ORIGIN_HEADERS)
        self.registry.editors[key].wait_for_reports()
        return self.client.get(response.location) if response.status_code == 303 else response

    def undo_change(self, nth_last=1):
        return self.submit_form("undo", change=load_edits(self.registry.editors["pen"].store)[-nth_last].id)


def create_reported_pen(directory):
    """Return a harness whose output directory has the reports for 40 s of video, with a mean weight of 60 kg."""
    with PenHarness(directory) as harness:
        harness.add_video(duration_s=40)
        harness.run(mean_weight_kg=60)
        return harness


@contextmanager
def run_barn_server(target, password=None):
    """Serve `target`, and yield the root URL and the pen registry."""
    registry = PenRegistry(target)
    with (
        open_listener(LOOPBACK_HOST, 0) as listener,
        serve_in_background(create_barn_app(registry, LOOPBACK_HOST, listener, password), listener),
    ):
        yield format_server_url(listener), registry
    for editor in registry.editors.values():
        editor.wait_for_reports()


@contextmanager
def run_calibration_server(video_path, pen_path, **extra_keys):
    """Serve the calibration page, and yield its one-time URL."""
    with open_listener(LOOPBACK_HOST, 0) as listener:
        app, url = create_calibration_app(
            CalibrationDraft.from_video(video_path, pen_path, extra_keys, {}), listener, threading.Event()
        )
        with serve_in_background(app, listener):
            yield url
