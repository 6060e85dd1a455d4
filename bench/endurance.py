"""Memory, kill and resume, short files, a long history and midnight, on a simulated pen of 30 mostly resting pigs.

python bench/endurance.py [kills] [memory] [segments] [history] [midnight] [--keep DIRECTORY] [--days 12 120]
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

import av
import numpy as np
import pandas as pd
from common import measure_python_process, print_table
from simulated_days import FIRST_DAY, link_days, write_template_day

import pigbridge
from pigbridge.reports.overview import Overview
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.store.parquet_codec import read_columns
from pigbridge.store.repository import Store
from pigbridge.video.writer import write_video

RATE_HZ = 5
BEFORE_MIDNIGHT_S = 330


def render_video_if_missing(directory, minutes):
    pen = SimulatedPen(30, 60 * minutes, 40, Camera((768, 512), (0, 0, 5), 450, 0, 0.2), (8, 5.2), 0.65, marked=True)
    path = directory / f"{minutes}min_20270102_080000.mp4"
    return path if path.exists() else pen.write_video(path, RATE_HZ)


def build_run_arguments(video, output_directory):
    return ["-m", "pigbridge_cli", "run", video, "-o", output_directory, "--timezone", "UTC", "--mean-weight", "40"]


def benchmark_memory(directory):
    rows = []
    for minutes in (1, 10):
        video, output_directory = render_video_if_missing(directory, minutes), directory / f"out{minutes}"
        shutil.rmtree(output_directory, ignore_errors=True)
        rows.append({"minutes": minutes} | measure_python_process(*build_run_arguments(video, output_directory)))
    print_table("Memory against the length of the video", rows)


def benchmark_kills(directory):
    """Kill each run at a random time until one finishes, and compare its reports with an uninterrupted run's."""
    rng, video = np.random.default_rng(0), render_video_if_missing(directory, 10)
    output_directory, kill_count = directory / "killed", 0
    pigbridge.run(video, directory / "out10", timezone="UTC", mean_weight_kg=40)
    shutil.rmtree(output_directory, ignore_errors=True)
    while True:
        try:
            timeout_s = rng.uniform(1.5, 7) if kill_count < 20 else None
            subprocess.run(
                [sys.executable, *build_run_arguments(video, output_directory)],
                timeout=timeout_s,
                check=True,
                capture_output=True,
            )
            break
        except subprocess.TimeoutExpired:
            kill_count += 1
            for chunk_path in output_directory.glob("store/observations/*_*.parquet"):
                read_columns(chunk_path)
    are_identical = [
        (output_directory / name).read_bytes() == (directory / "out10" / name).read_bytes()
        for name in ("pigs.csv", "daily/2027-01-02.csv")
    ]
    print_table("Killed and resumed", [{"kills": kill_count, "reports_identical": all(are_identical)}])


def measure_size_mb(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()) / 1e6


def iter_images(video):
    with av.open(video) as container:
        yield from (frame.to_ndarray(format="bgr24") for frame in container.decode(video=0))


def write_next_segment(images, path, duration_s):
    write_video(path, zip(np.arange(duration_s * RATE_HZ) / RATE_HZ, images, strict=False), RATE_HZ)


def benchmark_segments(directory):
    """Process the same ten minutes as one file and as sixty."""
    rows = []
    for duration_s in (600, 10):
        video_directory, output_directory = directory / f"files{duration_s}", directory / f"files{duration_s}-out"
        if not video_directory.exists():
            images = iter_images(render_video_if_missing(directory, 10))
            for start in (FIRST_DAY + timedelta(seconds=start_s) for start_s in range(0, 600, duration_s)):
                write_next_segment(images, video_directory / f"{start:%Y%m%d_%H%M%S}.mp4", duration_s)
        shutil.rmtree(output_directory, ignore_errors=True)
        rows.append(
            {"file_s": duration_s}
            | measure_python_process(*build_run_arguments(video_directory, output_directory))
            | {"store_mb": measure_size_mb(output_directory / "store")}
        )
    print_table("Short files against long ones", rows)


def open_template_day(directory):
    """Return a store with one day that repeats ten observed minutes, and create it if it is missing.

    The minutes are contiguous with earlier video, as on a farm, since a recording's first minutes are sampled densely.
    """
    template_store = Store(directory / "template_day")
    if not template_store.exists:
        video, lead_in = render_video_if_missing(directory, 10), directory / "before_20270102_075600.mp4"
        write_next_segment(islice(iter_images(video), 360 * RATE_HZ, None), lead_in, 240)
        store = Store(pigbridge.run([lead_in, video], directory / "template_minutes", timezone="UTC").out)
        source = max(store.load_sources(), key=lambda source: source.created_ns)
        assert source.preceding_video_s > 0
        chunks = list(store.load_chunks(source, range(10)))
        write_template_day(template_store, chunks, source.size, source.inference_config)
    return template_store


def benchmark_midnight(directory):
    """Start a `Bridge` late on a day with 23 stored hours, and run it through midnight as fast as possible."""
    store, latencies_s, days = Store(directory / "midnight"), {}, []
    shutil.rmtree(store.output_directory, ignore_errors=True)
    link_days(open_template_day(directory), store, [0], hour_count=23)
    midnight_s = (FIRST_DAY + timedelta(1)).timestamp()
    with (
        # Reports then run in the background, as they do for a camera, and not in process, as they do for a replay.
        patch("pigbridge.api.live.report_scheduler._MAX_REAL_TIME_OFFSET_S", math.inf),
        pigbridge.Bridge(
            out=store.output_directory, timezone="UTC", on_day=days.append, on_alert=lambda _: None
        ) as bridge,
    ):
        for index, image in enumerate(iter_images(render_video_if_missing(directory, 10))):
            start_s, offset_s = time.perf_counter(), index / RATE_HZ - BEFORE_MIDNIGHT_S
            bridge.update(image, midnight_s + offset_s)
            latencies_s[offset_s] = time.perf_counter() - start_s
        assert len(days) == 1
    first_s, *others_s = latencies_s.values()
    print_table(
        "Seconds for an update", [{"first": first_s, "median": np.median(others_s), "slowest other": max(others_s)}], 3
    )
    print_table(
        "The slowest, by seconds from midnight", pd.Series(latencies_s, name="seconds").nlargest(12).reset_index(), 3
    )


def fetch_page(url, fields=None):
    headers = {"Origin": f"http://{urlsplit(url).netloc}"}  # as a browser sends with a form
    with urlopen(Request(url, urlencode(fields).encode() if fields else None, headers)) as response:
        return response.read().decode()


def measure_entry(store, pen_url, page_path, fields, is_shown):
    """Post a form, and return the seconds until a page shows the change, and until all days and files are updated."""
    start_s = time.perf_counter()
    fetch_page(pen_url + page_path, fields)
    while json.loads(fetch_page(f"{pen_url}busy"))["busy"]:
        time.sleep(0.05)
    page = fetch_page(pen_url + page_path)
    seconds = time.perf_counter() - start_s
    assert is_shown(page), fields
    with store.lock_for_writing():
        return {"seconds": seconds, "until_files_s": time.perf_counter() - start_s}


def measure_entries(store, day_count):
    """Time ear tags, a weight and corrections in a new `serve` process, whose first entry also loads the history."""
    last_day = f"{FIRST_DAY + timedelta(day_count - 1):%Y-%m-%d}"
    layout = Overview.load(store).snapshots["latest"].layout
    command = [sys.executable, "-m", "pigbridge_cli", "serve", store.output_directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            pen_url, rows = f"{server.stdout.readline().split()[1]}pens/pen/", []
            post_form, pig_ids = partial(measure_entry, store, pen_url), list(layout.positions_px)
            fetch_page(pen_url)
            for step, pig_id in (("the first name", pig_ids[0]), ("a name", pig_ids[1])):
                fields = {"action": "name", "pig": pig_id, "tag": (tag := f"DK {day_count}-{pig_id}")}
                rows.append({"step": step} | post_form(f"pigs/{pig_id}", fields, lambda page, tag=tag: tag in page))
            fields, previous_rows = {"action": "weigh", "date": last_day, "mean": 42}, Overview.load(store).daily
            rows.append({"step": "a weight"} | post_form("weighing", fields, bool))
            assert not Overview.load(store).daily["weight_kg"].equals(previous_rows["weight_kg"])
            for step, days_ago in (("a correction of the last day", 0), ("a correction of the day before", 1)):
                position = {"time_s": layout.time_s - days_ago * 86400, "position_px": layout.positions_px[pig_ids[2]]}
                fields = {"action": "correct", "actual-pig": pig_ids[3 + days_ago], "position": json.dumps(position)}
                previous_rows = Overview.load(store).daily
                rows.append({"step": step} | post_form(f"pigs/{pig_ids[2]}", fields, bool))
                assert not Overview.load(store).daily["distance_px"].equals(previous_rows["distance_px"])
            return rows
        finally:
            server.terminate()


def benchmark_history(directory, day_counts):
    """Time commands and browser entries on a store that grows to each of `day_counts`. 120 days take half an hour."""
    template_store, store = open_template_day(directory), Store(directory / "history")
    shutil.rmtree(store.output_directory, ignore_errors=True)
    pen_path = directory / "pen.toml"
    pen_path.write_text('timezone = "UTC"\npigs = 30\nweights = "weights.csv"\ntarget_weight_kg = 110\n')
    (directory / "weights.csv").write_text(f"date,pig,weight_kg\n{FIRST_DAY:%Y-%m-%d},,40\n")

    def measure_command(step, command, *options):
        arguments = "-m", "pigbridge_cli", command, store.output_directory, *options
        return {"step": step} | measure_python_process(*arguments, exit_codes=(0, 4))  # 4: the video is stale

    for previous_count, day_count in pairwise((0, *day_counts)):
        link_days(template_store, store, range(previous_count, day_count - 1))
        rows = [measure_command(f"report {day_count - 1 - previous_count} new days", "report", "--pen", pen_path)]
        previous_mb = measure_size_mb(store.path)
        link_days(template_store, store, [day_count - 1])
        rows.append(measure_command("report a new day", "report"))
        rows[-1]["store_mb_a_day"] = measure_size_mb(store.path) - previous_mb
        rows += [measure_command("report with nothing new", "report"), measure_command("status", "status")]
        rows += measure_entries(store, day_count)
        active_pct = pd.read_csv(store.output_directory / "pen.csv")["active_pct"].iloc[-1]
        print_table(f"{day_count} complete days, with the pigs active for {active_pct}% of the time", rows)


if __name__ == "__main__":
    benchmarks = {
        "memory": benchmark_memory,
        "kills": benchmark_kills,
        "segments": benchmark_segments,
        "history": lambda directory: benchmark_history(directory, arguments.days),
        "midnight": benchmark_midnight,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks), help="The benchmarks to run. Default: all.")
    parser.add_argument("--keep", type=Path, help="A directory in which generated videos are kept and reused.")
    parser.add_argument("--days", type=int, nargs="+", default=[12, 120], help="The lengths of the history.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.names:
            benchmarks[name]((arguments.keep or Path(temporary)).absolute())
