"""The commands that measure pigs and write results: `run`, `report`, `export`, `demo` and `farm`."""

import signal
import threading
from pathlib import Path
from typing import Any

import click

import pigbridge

from .options import PATH, json_option, model_options, pen_options
from .output import open_progress_display, print_results, print_table

EXIT_UNREADABLE_FILES = 3


@click.command()
@click.argument("videos", nargs=-1, required=True, metavar="VIDEO...")
@click.option(
    "-o",
    "--out",
    type=PATH,
    metavar="DIRECTORY",
    help="The output directory. Use one per camera. Required for a stream. Default: pigbridge-out/NAME.",
)
@pen_options
@click.option(
    "--start",
    metavar="TIME",
    help="When the first video starts, such as 2027-01-02T08:30:00. Default: from its file name or metadata.",
)
@click.option(
    "--rate",
    "rate_hz",
    type=float,
    metavar="HZ",
    help="Frames analysed per second of video: at least 1, or 0 for every frame. Default: 5.",
)
@click.option(
    "--fps",
    type=float,
    metavar="X",
    help="The rate at which frames were captured, for time-lapse video or a file with a wrong or missing frame rate.",
)
@click.option(
    "--tracks",
    type=PATH,
    metavar="MOT.txt|DIRECTORY",
    help="Use your own boxes and IDs: a MOT file for one video, or a directory with NAME.txt for each video.",
)
@click.option(
    "--detector",
    type=PATH,
    metavar="YOLO.pt",
    help="Detect pigs with your own Ultralytics YOLO weights. Requires the yolo extra.",
)
@click.option("--pig-class", metavar="NAME", help="The pig class, if --detector or --tracks has several classes.")
@click.option(
    "--segmenter",
    metavar="sam2|DIRECTORY",
    help="Compute masks with SAM 2.1, or with the SAM 2 model in a directory. Finer, but far slower. Requires the sam "
    "extra.",
)
@click.option(
    "--masks",
    type=click.Choice(["sampled", "all"]),
    help="Which masks to store for the COCO export. Storing all takes far more disk space. Default: sampled.",
)
@click.option(
    "--painted-numbers/--no-painted-numbers",
    default=None,
    help="Read the numbers from 1 to 99 that are painted on the pigs' backs, and name the pigs by them. Default: off.",
)
@model_options
@click.option("--reprocess", is_flag=True, help="Analyse all of VIDEO again with the current model and options.")
@click.option("--render", is_flag=True, help="Also write each video with masks, IDs, trails and weights drawn on it.")
@click.option("--same-camera", is_flag=True, help="Accept files that appear to come from different cameras.")
@json_option
def run(videos: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Measure each pig in VIDEO and write the reports.

    VIDEO is one or more files, directories or quoted glob patterns from one camera, or a single RTSP or HTTP stream.
    Running the command again processes only new video. A stream runs until Ctrl-C or SIGTERM.

    The output directory saves --pen and the options from --pigs to --model, except --start, so they need to be given
    only once. A new model applies only to new video. The exit code is 3 if some of the files were unreadable.
    """  # noqa: DOC501
    from pigbridge.video.stream import is_stream

    stop = _create_stop_event(is_stream(videos[0]))
    with open_progress_display(as_json) as update_progress:
        results = pigbridge.run(videos, on_progress=update_progress, stop=stop, **options)
    print_results(results, as_json)
    if results.unreadable:
        raise SystemExit(EXIT_UNREADABLE_FILES)


@click.command()
@click.argument("out", type=PATH)
@pen_options
@json_option
def report(out: Path, as_json: bool, **options: Any) -> None:
    """Regenerate the reports in OUT, without the video.

    OUT is the output directory of an earlier run. Use this command after changing the pen file, a sheet or an option.
    Omitted options keep their saved values.
    """
    print_results(pigbridge.report(out, **options), as_json)


@click.command()
@click.argument("out", type=PATH)
@click.option(
    "--format",
    "export_format",
    type=click.Choice(["mot", "csv", "coco", "icar", "entries"]),
    required=True,
    help="mot: tracks in MOTChallenge format. csv: a per-frame table. coco: mask contours. icar: weight events. "
    "entries: what was entered in the browser, as CSV.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    required=True,
    metavar="FILE",
    help="The file to write. For mot and coco, a .zip suffix produces an archive for CVAT.",
)
@click.option(
    "--video",
    metavar="NAME",
    help="Export only the video with this file name. Default: all videos, with consecutive frame numbers.",
)
@click.option("--no-images", is_flag=True, help="With --format coco, write the contours without their frames.")
def export(out: Path, export_format: str, output: Path, video: str | None, no_images: bool) -> None:
    """Export tracks, masks or weights from OUT.

    OUT is the output directory of an earlier run. Only the frames of a COCO export need the original video files.
    """
    for note in pigbridge.export(out, export_format, output, video=video, images=not no_images):
        click.echo(note)
    click.echo(f"Written to {output}")


@click.command()
@click.option(
    "-o",
    "--out",
    type=PATH,
    default="pigbridge-demo",
    show_default=True,
    metavar="DIRECTORY",
    help="The directory for the simulated video and its reports.",
)
def demo(out: Path) -> None:
    """Try pigbridge on a simulated pen.

    Renders 30 seconds of video, measures it, and prints the estimated weights and distances beside the true values. It
    needs no input files.
    """
    from pigbridge.api.demo import run_demo

    with open_progress_display() as update_progress:
        results, comparison = run_demo(out, update_progress)
    click.echo("Simulated pen. The estimates come from its video, its floor measurements and its mean weight.\n")
    print_table(comparison)
    click.echo(f"\nWritten to {out}: pigs.csv, report.html, {results.rendered[0].name}")


@click.command()
@click.argument("farm_file", type=PATH, metavar="FARM.toml")
@click.option(
    "--workers",
    type=click.IntRange(1),
    help="The number of local processes for pens with recorded video. Default: one for every two cores.",
)
@click.option(
    "--scheduler",
    metavar="ADDRESS",
    help="Run the recorded pens on this dask.distributed scheduler instead. Requires the cluster extra.",
)
def farm(farm_file: Path, workers: int | None, scheduler: str | None) -> None:
    """Run many pens and write one summary of them.

    FARM.toml lists each pen's video and pen file. Every pen gets its own output directory, and the summary goes to
    farm.csv and farm.html. Pens with streams run until Ctrl-C or SIGTERM. A pen that fails does not stop the others,
    and makes the exit code 3.
    """  # noqa: DOC501
    from pigbridge.api.farm import FarmConfig, run_farm

    config = FarmConfig.load(farm_file)
    summary = run_farm(config, workers=workers, scheduler=scheduler, stop=_create_stop_event(config.has_streams))
    print_table(summary[["pen", "date", "status", "pigs_seen", "pigs_to_check", "mean_weight_kg"]])
    click.echo(f"\nWritten to {config.out}: farm.csv, farm.html")
    for row in summary.dropna(subset="error").itertuples():
        click.echo(f"{row.pen}: {row.error}", err=True)
    if summary["error"].notna().any():
        raise SystemExit(EXIT_UNREADABLE_FILES)


def _create_stop_event(has_streams: bool) -> threading.Event:
    """Create an event that SIGINT and SIGTERM set if there are streams, so that stopping still writes the reports."""
    stop = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM) if has_streams else ():
        signal.signal(signal_number, lambda *_: stop.set())
    return stop
