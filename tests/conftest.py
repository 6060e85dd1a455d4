"""Fixtures and settings shared by all tests."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from pigbridge_cli.main import main

import pigbridge
from pigbridge.simulation.calibration import calibrate_simulated_pen
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.training.labels.labeled_image import LabeledImage, build_instance_map
from pigbridge.training.labels.writers import write_labeled_images
from tests.helpers.pen_harness import PenHarness
from tests.helpers.requirements import skip_or_fail

settings.register_profile(
    "quick", max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(100_000)  # as the commands do, since a collection is slow once torch is loaded


def pytest_configure(config):
    """Give all workers and subprocesses one cache of compiled networks, separate from the user's."""
    if not hasattr(config, "workerinput"):
        cache_directory = tempfile.TemporaryDirectory(prefix="pigbridge-networks-")
        config.add_cleanup(cache_directory.cleanup)
        os.environ["PIGBRIDGE_CACHE"] = cache_directory.name


@pytest.fixture(scope="session")
def data_directory():
    """The directory of the real data sets, which are not in the repository."""
    directory = Path(os.environ.get("PIGBRIDGE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the real data sets: set PIGBRIDGE_DATA")
    return directory


@pytest.fixture(scope="session")
def simulated_pen():
    """Four marked pigs with a mean weight of 60 kg, which never lie down in their 20 seconds."""
    camera = Camera((480, 320), (0, 0.2, 3.2), 300, 4, 0.3)
    return SimulatedPen(4, 20, 60, camera, (4.6, 3.0), resting_probability=0, marked=True, seed=2)


@pytest.fixture(scope="session")
def rendered_frames(simulated_pen):
    """The timestamp, image and ground truth of each frame of `simulated_pen`, at 5 Hz."""
    return list(simulated_pen.iter_frames(5))


@pytest.fixture(scope="session")
def video_path(rendered_frames, tmp_path_factory):
    """An MP4 file of `rendered_frames`, with its start time in its name."""
    from pigbridge.video.writer import write_video

    path = tmp_path_factory.mktemp("video") / "pen_20270102_080000.mp4"
    write_video(path, (frame[:2] for frame in rendered_frames), 5, crf=20)
    return path


@pytest.fixture(scope="session")
def labeled_images(rendered_frames):
    """Every twelfth rendered frame, with its ground-truth boxes and masks."""
    return [
        LabeledImage(image, truth.xyxy, build_instance_map(image.shape, truth.mask))
        for _, image, truth in rendered_frames[::12]
    ]


@pytest.fixture(scope="session")
def coco_labels_path(labeled_images, tmp_path_factory):
    """A COCO file with masks, with its images in the same directory."""
    path = tmp_path_factory.mktemp("labelled") / "labels.json"
    write_labeled_images(labeled_images, path, "simulated")
    return path


@pytest.fixture(scope="session")
def run_results(simulated_pen, video_path, tmp_path_factory):
    """The results of a calibrated run on `video_path`. Tests share its output directory, so copy it to modify it."""
    return pigbridge.run(
        video_path,
        tmp_path_factory.mktemp("out"),
        pen=calibrate_simulated_pen(simulated_pen, timezone="UTC"),
        mean_weight_kg=60,
    )


@pytest.fixture(scope="session")
def run_peer_code():
    """A function that runs Python code with datumaro and movement, and parses its last line of output as JSON."""
    interpreter = Path(sys.prefix, "peers", "bin", "python")
    if not interpreter.exists():
        skip_or_fail("needs datumaro and movement: run scripts/setup dev")

    def run_code(code, *arguments, cwd=None):
        with tempfile.TemporaryDirectory() as home_directory:  # Both libraries write to the home directory.
            process = subprocess.run(
                [interpreter, "-I", "-c", code, *map(str, arguments)],
                cwd=cwd,
                env={"HOME": home_directory},
                capture_output=True,
                text=True,
            )
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout.splitlines()[-1]) if process.stdout.strip() else None

    return run_code


@pytest.fixture
def pen_harness(tmp_path):
    """A `PenHarness` in a temporary directory, with video decoding patched."""
    with PenHarness(tmp_path) as harness:
        yield harness


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """A function that invokes the command line in-process, in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(
        main, [str(argument) for argument in arguments], catch_exceptions=False
    )


@pytest.fixture
def open_page():
    """A function that opens a browser page, given the options of a Playwright context.

    The test fails if any script raises an error or is blocked by the content security policy.
    """
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        skip_or_fail("needs Chromium on the PATH")
    errors = []

    def create_page(**options):
        page = browser.new_context(**options).new_page()
        page.context.on("weberror", lambda error: errors.append(error.error))
        page.context.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield create_page
        browser.close()
    assert not errors


@pytest.fixture
def browser_page(open_page):
    """A browser page with the default options."""
    return open_page()
