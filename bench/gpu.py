"""GPU throughput for one video and for several in threads, compared with YOLO26n-seg and ByteTrack.

python bench/gpu.py BASELINE.pt

BASELINE.pt comes from bench/yolo_baseline.py. Frames of the real 15-pig clip are decoded beforehand. No inference is
skipped, and both run in float32.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import supervision as sv
import torch
from common import print_table, require_data

import pigbridge
from pigbridge.observe.frame_analyzer import FrameAnalyzer
from pigbridge.observe.frame_processor import FrameProcessor
from pigbridge.video.frame import Frame
from pigbridge.vision.yolo import load_yolo

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def measure_throughput_fps(create_pipeline, video_count, images):
    def process_video(process_frame, pass_index):
        for index, image in enumerate(images):
            process_frame(image, 600 + (pass_index * len(images) + index) / 5)

    pipelines = [create_pipeline() for _ in range(video_count)]
    with ThreadPoolExecutor(video_count) as executor:
        for pass_index in range(2):  # the first pass is a warm-up
            start_s = time.perf_counter()
            list(executor.map(process_video, pipelines, [pass_index] * video_count))
    return video_count * len(images) / (time.perf_counter() - start_s)


def main(baseline_weights):
    cv2.setNumThreads(0)
    clip_path = require_data("clips/overhead_15_pigs.mp4")
    images = [image.copy() for image in sv.get_video_frames_generator(str(clip_path))][:60]
    model = pigbridge.Model(device=DEVICE)
    width = FrameAnalyzer(model).analyze_frame(Frame.from_image(images[0])).encoded.image.shape[1]

    def create_pigbridge_pipeline():
        analyzer, processor = (
            FrameAnalyzer(model, skip_stationary=False),
            FrameProcessor(lambda *_: None, skip_stationary=False),
        )
        return lambda image, time_s: processor.process_frame(analyzer.analyze_frame(Frame.from_image(image, 0, time_s)))

    def create_baseline_pipeline():
        yolo = load_yolo(baseline_weights)
        options = {"tracker": "bytetrack.yaml", "imgsz": width, "max_det": 18, "device": DEVICE}
        return lambda image, _: yolo.tracklet_id(image, persist=True, verbose=False, **options)

    rows = [
        {
            "videos": video_count,
            "pigbridge": measure_throughput_fps(create_pigbridge_pipeline, video_count, images),
            "YOLO": measure_throughput_fps(create_baseline_pipeline, video_count, images),
        }
        for video_count in (1, 8)
    ]
    print_table(f"Frames a second on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}", rows, 0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
