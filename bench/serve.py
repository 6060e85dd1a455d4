"""Measures page load times of `serve` in Chromium, for 12 simulated pens with 30 pigs and 120 days each.

python bench/serve.py [--keep DIRECTORY]

Each day has only 40 seconds of video, since a page's size depends on the numbers of days and pigs alone.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from common import print_table
from playwright.sync_api import sync_playwright

import pigbridge
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.store.repository import Store
from pigbridge.store.source import InferenceConfig, Video

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.helpers.synthetic_detections import DAY_S, FIRST_DAY_S, SyntheticPen, SyntheticPig

DAY_COUNT = 120
PIG_COUNT = 30
PEN_COUNT = 12
VIDEO_DURATION_S = 40
REPEAT_COUNT = 5
PEN_PAGES = ("", "pigs/1", "days", "report.html", "daily/2027-02-01.html", "questions", "weighing", "calibrate/")


def create_pen_store(output_directory):
    sizes = np.random.default_rng(0).normal(0.3, 0.03, PIG_COUNT)
    pen = SyntheticPen(
        [SyntheticPig(mark, size, daily_growth=1.01, speed_px_s=25) for mark, size in enumerate(sizes)],
        size=(1920, 1080),
    )
    with Store(output_directory).lock_for_recording() as store:
        for start_s in FIRST_DAY_S + 8 * 3600 + DAY_S * np.arange(DAY_COUNT):
            source = store.create_source(
                str(start_s), size=pen.size, inference_config=InferenceConfig(model="simulated", rate_hz=1)
            )
            processor = FrameProcessor(
                lambda index, chunk, source=source: store.add_chunk(source, index, chunk),
                inference_config=source.inference_config,
            )
            for analyzed_frame in pen.iter_frames(start_s, VIDEO_DURATION_S, 1):
                processor.process_frame(analyzed_frame)
            processor.flush_chunk()
            name = f"{datetime.fromtimestamp(start_s, UTC):%Y%m%d_%H%M%SZ}.mp4"
            video = Video(
                video_id=source.id,
                name=name,
                duration_s=VIDEO_DURATION_S,
                last_frame_number=VIDEO_DURATION_S,
                is_complete=True,
            )
            store.save_source(source, [video])


def create_farm(directory):
    """Write one pen's store and reports, and copy them for the other pens. Existing pens are reused."""
    if not (directory / "pen1").exists():
        create_pen_store(directory / "pen1")
    pigbridge.report(directory / "pen1", timezone="UTC", pigs=PIG_COUNT, mean_weight_kg=30)
    for pen_number in range(2, PEN_COUNT + 1):
        if not (directory / f"pen{pen_number}").exists():
            shutil.copytree(directory / "pen1", directory / f"pen{pen_number}")


def measure_load_time(page, url):
    """Return the median and the maximum of `REPEAT_COUNT` loads, including the first."""
    durations_s = []
    for _ in range(REPEAT_COUNT):
        start_s = time.perf_counter()
        assert page.goto(url).ok
        durations_s.append(time.perf_counter() - start_s)
    return {"median_s": np.median(durations_s), "slowest_s": max(durations_s)}


def run_benchmark(directory):
    create_farm(directory)
    command = [sys.executable, "-m", "pigbridge_cli", "serve", directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            root_url = server.stdout.readline().split()[1]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"{root_url}healthz")
            paths = ["", "metrics", *(f"pens/pen1/{path}" for path in PEN_PAGES)]
            rows = [{"page": f"/{path}"} | measure_load_time(page, root_url + path) for path in paths]
            print_table("Page load time", rows, 2)

            page.goto(f"{root_url}pens/pen1/pigs/1")
            # The time is also the ear tag, which must differ from that of an earlier run with --keep.
            page.get_by_label("Ear tag").fill(str(start_s := time.perf_counter()))
            page.get_by_text("Save the tag").click()
            concurrent_load = measure_load_time(page.context.browser.new_page(), f"{root_url}pens/pen1/days")
            page.get_by_text("in all reports").wait_for()
            print_table("From saving an ear tag to updated reports", [{"seconds": time.perf_counter() - start_s}], 1)
            print_table("Page load time during the report update", [concurrent_load], 2)
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="Keep the simulated farm here, and reuse it.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(parser.parse_args().keep or Path(temporary_directory))
