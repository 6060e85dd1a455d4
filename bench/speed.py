"""Speed and memory, compared in one run with Ultralytics YOLO26n-seg and ByteTrack on OpenVINO.

python bench/speed.py BASELINE.pt [--minutes M] [--sam] [--keep DIRECTORY]

BASELINE.pt comes from bench/yolo_baseline.py. Both get the same frames, input size and threads. The baseline is limited
to 18 boxes, as many as pigbridge tracks, so that its false positives cost it no time. With ONEDNN_MAX_CPU_ISA=AVX2 in
the environment, both run as on a CPU without bfloat16 or AVX-512; the baseline's end-to-end run is then omitted.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from common import measure_python_process, print_table
from video_fixtures import load_clip_frames, make_benchmark_video

import pigbridge
from pigbridge.observe.frame_analyzer import FrameAnalyzer
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.video.frame import Frame
from pigbridge.vision.compile_cache import import_openvino
from pigbridge.vision.yolo import import_ultralytics, load_yolo

START_S = 1_799_000_000
FRAMES_PER_ROUND = 20
DECODE_SCRIPT = """
import av, sys
video = av.open(sys.argv[1])
video.streams.video[0].codec_context.thread_type = 'AUTO'
any(0 for _ in video.decode(video=0))
"""
FIRST_FRAME_SCRIPT = """
import os, pigbridge_cli.main as cli
from pigbridge.observe.frame_processor import FrameProcessor
process_frame = FrameProcessor.process_frame
FrameProcessor.process_frame = lambda *arguments: (process_frame(*arguments), os._exit(0))
cli.main()
"""
BASELINE_SCRIPT = """
import sys; sys.modules['openvino_telemetry'] = None
from pigbridge.vision.yolo import import_ultralytics
yolo = import_ultralytics().YOLO(sys.argv[1], task='segment')
any(0 for _ in yolo.track(sys.argv[2], stream=True, vid_stride=5, tracker='bytetrack.yaml', max_det=18, verbose=False))
"""


def limit_precision():
    if "ONEDNN_MAX_CPU_ISA" in os.environ:  # OpenVINO would still choose bfloat16
        core = import_openvino().Core
        compile_model = core.compile_model

        def compile_as_float32(self, model, device_name=None, config=None):
            return compile_model(self, model, "CPU", (config or {}) | {"INFERENCE_PRECISION_HINT": "f32"})

        core.compile_model = compile_as_float32


def export_baseline(weights, directory):
    """Export the baseline to OpenVINO at the input size that pigbridge chooses for the clip."""
    sys.modules["openvino_telemetry"] = None
    import_openvino()
    size = [
        -(-side // 32) * 32
        for side in FrameAnalyzer(pigbridge.Model())
        .analyze_frame(Frame.from_image(load_clip_frames()[0]))
        .encoded.image.shape[:2]
    ]
    print("Input size:", size)
    return load_yolo(Path(shutil.copy(weights, directory / "baseline.pt"))).export(format="openvino", imgsz=size)


@functools.cache
def warm_up_job(job, baseline):
    """Return the job's function of (image, time) after warming it up, and an iterator over the following frames."""
    warm_up_count = 10
    if job == "YOLO26n-seg track":
        sys.modules["openvino_telemetry"] = None
        yolo = import_ultralytics().YOLO(baseline, task="segment")

        def process_frame(image, _):
            return yolo.tracklet_id(image, persist=True, tracker="bytetrack.yaml", max_det=18, verbose=False)[0]
    elif job.startswith("Bridge.update"):
        process_frame = pigbridge.Bridge(device="cpu").update
        warm_up_count = warm_up_count if "first" in job else 1500
    else:
        from pigbridge.vision.sam import SamSegmenter

        analyzer, processor = (
            FrameAnalyzer(pigbridge.Model(device="cpu")),
            FrameProcessor(lambda *_: None, SamSegmenter(device="cpu")),
        )
        warm_up_count = 1

        def process_frame(image, time_s):
            return processor.process_frame(analyzer.analyze_frame(Frame.from_image(image, 0, time_s)))[0]

    frames = zip(itertools.cycle(load_clip_frames()), itertools.count(START_S, 0.2))
    for frame in itertools.islice(frames, warm_up_count):
        process_frame(*frame)
    return process_frame, frames


def measure_frame_time(job, baseline, frame_count):
    process_frame, frames = warm_up_job(job, baseline)
    start_s = time.perf_counter()
    pig_count = sum(len(process_frame(*frame)) for frame in itertools.islice(frames, frame_count))
    return {"job": job, "ms": 1000 * (time.perf_counter() - start_s) / frame_count, "pigs": pig_count / frame_count}


def create_worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), limit_precision)


def benchmark_frame_time(baseline, include_sam):
    """Run each job in its own process, interleaved over one minute of video, since the machine's speed drifts."""
    jobs = ["Bridge.update after five minutes", "YOLO26n-seg track", "Bridge.update in its first minute"]
    with ExitStack() as stack:
        workers = {job: stack.enter_context(create_worker()) for job in jobs}
        rows = [
            workers[job].submit(measure_frame_time, job, baseline, FRAMES_PER_ROUND).result()
            for job in jobs * (300 // FRAMES_PER_ROUND)
        ]
    if include_sam:
        with create_worker() as worker:
            rows.append(
                worker.submit(measure_frame_time, "our detector and tracker with SAM 2.1-tiny", baseline, 2).result()
            )
    print_table(
        f"One 1280x720 frame on {os.cpu_count()} cores", pd.DataFrame(rows).groupby("job").mean().reset_index(), 1
    )


def main(weights, minutes, include_sam, directory):
    with create_worker() as worker:
        baseline = worker.submit(export_baseline, weights, directory).result()
    benchmark_frame_time(baseline, include_sam)
    if not minutes:
        return
    rows = []
    for name in ("moving", "half", "day", "asleep"):
        video = make_benchmark_video(directory, name, (1920, 1080), 60 * minutes)
        with tempfile.TemporaryDirectory() as output_root:
            commands = {
                "pigbridge run": ("-m", "pigbridge_cli", "run", video, "-o", Path(output_root, "complete")),
                "only decoding": ("-c", DECODE_SCRIPT, video),
            }
            if name == "moving":
                if "ONEDNN_MAX_CPU_ISA" not in os.environ:
                    commands["YOLO26n-seg track"] = ("-c", BASELINE_SCRIPT, baseline, video)
                commands["to the first frame"] = (
                    "-c",
                    FIRST_FRAME_SCRIPT,
                    "run",
                    video,
                    "-o",
                    Path(output_root, "first"),
                )
                commands["--help"] = ("-m", "pigbridge_cli", "--help")
            rows += [
                {"video": name, "job": job} | measure_python_process(*command) for job, command in commands.items()
            ]
    print_table(f"End-to-end commands, {minutes} minutes of 1080p25, 5 analysed frames a second", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="Weights from bench/yolo_baseline.py.")
    parser.add_argument("--minutes", type=int, default=10, help="Video length for the end-to-end runs; 0 skips them.")
    parser.add_argument("--sam", action="store_true", help="Also time SAM 2.1 as the segmenter.")
    parser.add_argument("--keep", type=Path, help="A directory in which generated videos are kept and reused.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["PIGBRIDGE_CACHE"] = str(Path(temporary, "cache"))
        main(arguments.baseline, arguments.minutes, arguments.sam, (arguments.keep or Path(temporary)).absolute())
