"""Times every command and library call on small and large inputs, to find what scales worst. All data is simulated.

python bench/input_scaling.py [video] [long] [calls] [labels] [farm] [--keep DIRECTORY]

The exception is `farm`, which uses the real 15-pig clip.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import cv2
import supervision as sv
from common import measure_python_process, print_table
from speed import DECODE_SCRIPT
from video_fixtures import make_benchmark_video, write_looped_video

import pigbridge
from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.training.labels.labeled_image import LabeledImage, build_instance_map
from pigbridge.training.labels.writers import write_labeled_images
from pigbridge.video.writer import write_video

FRAME_SIZES = {"480p": (854, 480), "4K": (3840, 2160)}


def measure_command(*arguments):
    return measure_python_process("-m", "pigbridge_cli", *arguments)


def create_pen(pig_count, resting_probability=0.7):
    width_m = 4.5 if pig_count < 10 else 13.0
    camera = Camera((1280, 720), (0, 0, 0.75 * width_m), 900, 0)
    return SimulatedPen(
        pig_count, 10, 60, camera, (width_m, width_m * 0.55), resting_probability=resting_probability, seed=11
    )


def render_video_if_missing(directory, pig_count, size_name):
    path = directory / f"pen-{pig_count}-{size_name}_20270102_080000.mp4"
    if not path.exists():
        frames = create_pen(pig_count).iter_frames(5)
        write_video(path, ((time_s, cv2.resize(image, FRAME_SIZES[size_name])) for time_s, image, _ in frames), 5)
    return path


def benchmark_short_videos(directory, scratch):
    rows = []
    for pig_count in (5, 60):
        for size_name in FRAME_SIZES:
            path = render_video_if_missing(directory, pig_count, size_name)
            output_directory = scratch / f"{pig_count}-{size_name}"
            row = {
                "pigs": pig_count,
                "size": size_name,
                "decoding": measure_python_process("-c", DECODE_SCRIPT, path)["seconds"],
            }
            row |= measure_command("run", path, "-o", output_directory) | {
                "detected": len(pigbridge.report(output_directory).pigs)
            }
            rows.append(row | {"--render": measure_command("run", path, "-o", output_directory, "--render")["seconds"]})
    print_table("run on 10 seconds", rows, 1)


def benchmark_long_video(directory, scratch):
    loop_path = directory / "sleeping.mp4"
    write_video(loop_path, (frame[:2] for frame in create_pen(5, resting_probability=1).iter_frames(1)), 1)
    path = write_looped_video(loop_path, directory / "night_20270102_000000.mp4", 10 * 3600)
    output_directory = scratch / "night"
    rows = [
        {"job": "only decoding"} | measure_python_process("-c", DECODE_SCRIPT, path),
        {"job": "run"} | measure_command("run", path, "-o", output_directory),
        {"job": "run again"} | measure_command("run", path, "-o", output_directory),
        {"job": "report"} | measure_command("report", output_directory),
    ]
    for export_format in ("mot", "csv", "coco"):
        rows.append(
            {"job": f"export {export_format}"}
            | measure_command("export", output_directory, "--format", export_format, "-o", scratch / export_format)
        )
    print_table("10 hours of 5 sleeping pigs, 720p at 1 frame a second", rows, 1)


def benchmark_library_calls(*_):
    rows = []
    for pig_count in (5, 60):
        rendered_frames = list(create_pen(pig_count).iter_frames(2))
        for size_name, size in FRAME_SIZES.items():
            frames = [
                (time_s, cv2.resize(image, size), sv.Detections(truth.xyxy * size[1] / 720))
                for time_s, image, truth in rendered_frames
            ]
            bridge, row = pigbridge.Bridge(), {"pigs": pig_count, "size": size_name}
            for call_name, function in {
                "detect": lambda _, image, __: pigbridge.detect(image),
                "segment": lambda _, image, boxes: pigbridge.segment(image, boxes),
                "Bridge.update": lambda time_s, image, _, bridge=bridge: bridge.update(image, time_s),
            }.items():
                for batch in (frames[:4], frames[4:]):  # the first batch is a warm-up
                    start_s = time.perf_counter()
                    for frame in batch:
                        function(*frame)
                row[call_name] = 1000 * (time.perf_counter() - start_s) / len(batch)
            rows.append(row)
    print_table("Milliseconds for each library call", rows, 0)


def benchmark_label_commands(_, scratch):
    labeled_images = [
        LabeledImage(image, truth.xyxy, build_instance_map(image.shape, truth.mask))
        for _, image, truth in create_pen(5).iter_frames(2)
    ]
    write_labeled_images(labeled_images, scratch / "labels.json", "simulated")
    coco, rows = json.loads((scratch / "labels.json").read_bytes()), []
    for image_count in (100, 10_000):
        images, annotations = [], []
        for image_id in range(image_count):
            image = coco["images"][image_id % len(labeled_images)]
            images.append(image | {"id": image_id, "file_name": f"{image_count}-{image_id}.jpg"})
            (scratch / images[-1]["file_name"]).hardlink_to(scratch / image["file_name"])
            annotations += [
                annotation | {"image_id": image_id}
                for annotation in coco["annotations"]
                if annotation["image_id"] == image["id"]
            ]
        masks_path, boxes_path = scratch / f"{image_count}.json", scratch / f"{image_count}-boxes.json"
        for path, file_annotations in (
            (masks_path, annotations),
            (boxes_path, [annotation | {"segmentation": None} for annotation in annotations]),
        ):
            path.write_text(json.dumps(coco | {"images": images, "annotations": file_annotations}))
        jobs = {
            "augment, 100 images": ("augment", masks_path, "-o", scratch / f"{image_count}-pasted", "--count", 100),
        }
        if image_count == 100:  # these two are linear in the number of images
            jobs["annotate"] = ("annotate", scratch, "--boxes", boxes_path, "-o", scratch / "masks.json")
            jobs["evaluate"] = ("evaluate", masks_path)
        rows += [{"images": image_count, "job": job} | measure_command(*arguments) for job, arguments in jobs.items()]
    print_table("Labelled sets of 720p images", rows, 1)


def benchmark_farm(directory, scratch):
    path, rows = make_benchmark_video(directory, "moving", (1280, 720), 60), []
    for worker_count in (1, 2):
        pen_tables = "".join(f"[pens.pen{index}]\nvideo = '{path}'\n" for index in range(4))
        (scratch / "farm.toml").write_text(f"out = 'farm{worker_count}'\n{pen_tables}")
        duration_s = measure_command("farm", scratch / "farm.toml", "--workers", worker_count)["seconds"]
        rows.append({"workers": worker_count, "seconds": duration_s, "times real time": 4 * 60 / duration_s})
    print_table("farm: 4 pens of one minute, real 720p25 with pigs always moving", rows, 1)


if __name__ == "__main__":
    benchmarks = {
        "video": benchmark_short_videos,
        "long": benchmark_long_video,
        "calls": benchmark_library_calls,
        "labels": benchmark_label_commands,
        "farm": benchmark_farm,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks), help="The benchmarks to run. Default: all.")
    parser.add_argument("--keep", type=Path, help="A directory in which generated videos are kept and reused.")
    arguments = parser.parse_args()
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as temporary:
            benchmarks[name]((arguments.keep or Path(temporary)).absolute(), Path(temporary))
