"""The `calibrate` command."""

import threading
import webbrowser
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import PATH

if TYPE_CHECKING:
    from pigbridge.web.calibration_draft import CalibrationDraft


def _convert_points_option(context: click.Context, option: click.Parameter, value: Any) -> Any:
    return [_parse_points(text) for text in value] if option.multiple else value and _parse_points(value)


def _parse_points(text: str) -> list[tuple[float, float]]:
    try:
        return [(float(x), float(y)) for x, y in (pair.split(",") for pair in text.split())]
    except ValueError as error:
        raise click.BadParameter('write points as "x,y x,y x,y".') from error


@click.command()
@click.argument("video", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="pen.toml",
    show_default=True,
    metavar="PEN.toml",
    help="The pen file to create or update.",
)
@click.option("--name", help="The pen's name, as shown in the reports.")
@click.option("--pigs", type=int, metavar="N", help="The number of pigs in the pen.")
@click.option("--timezone", metavar="TZ", help="The pen's time zone, such as Europe/Copenhagen.")
@click.option(
    "--height", "height_m", type=float, metavar="M", help="The camera's height in metres, from the floor to the lens."
)
@click.option(
    "--corners",
    "corners_px",
    callback=_convert_points_option,
    metavar="POINTS",
    help="Four or more points on the floor, far apart and in order around it.",
)
@click.option(
    "--length",
    "distances_m",
    type=(int, int, float),
    multiple=True,
    metavar="A B M",
    help="The distance M, in metres, between corners A and B, which are numbered from 1. Give two adjacent sides of a "
    "rectangle, or else every side and the diagonals from one corner. Repeatable.",
)
@click.option(
    "--whole-pen", is_flag=True, help="The corners enclose the whole pen, so pigs outside them are not counted."
)
@click.option(
    "--wall",
    "walls_px",
    callback=_convert_points_option,
    multiple=True,
    metavar="POINTS",
    help="Three or more points along an edge that is straight in the pen, to fit the lens distortion. Repeatable.",
)
@click.option(
    "--outline",
    "outline_px",
    callback=_convert_points_option,
    metavar="POINTS",
    help="A polygon around the area in which this pen's pigs appear. Pigs outside it are not counted.",
)
@click.option(
    "--feeder",
    callback=_convert_points_option,
    multiple=True,
    metavar="POINTS",
    help="A polygon around the area where the pigs' heads are at a feeder. Repeatable.",
)
@click.option(
    "--drinker",
    callback=_convert_points_option,
    multiple=True,
    metavar="POINTS",
    help="A polygon around the area where the pigs' heads are at a drinker. Repeatable.",
)
@click.option(
    "--zone",
    type=(str, str),
    multiple=True,
    metavar="NAME POINTS",
    help="The name and polygon of any other zone in which time is to be measured. Repeatable.",
)
@click.option(
    "--pixel-aspect",
    type=float,
    metavar="X",
    help="A pixel's width divided by its height. Default: fitted, for frame sizes with non-square pixels.",
)
@click.option(
    "--picture",
    "image_path",
    type=PATH,
    metavar="FILE.jpg",
    help="Save the frame, with the one-metre grid if the floor is measured, instead of opening the page.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="The calibration page's port. Default: any free port."
)
@click.option("--no-browser", is_flag=True, help="Print the page's URL without opening a browser.")
@click.option(
    "--sure",
    "ignore_warnings",
    is_flag=True,
    help="Save even if the measurements imply an implausible camera or pig size.",
)
def calibrate(
    video: Path,
    output: Path,
    image_path: Path | None,
    port: int,
    no_browser: bool,
    ignore_warnings: bool,
    **options: Any,
) -> None:
    """Calibrate the camera and write a pen file.

    Opens a page in the browser, on which you mark the floor, walls, feeders and drinkers on a frame of VIDEO. The pen
    file then gives distances in metres and time at the feeder.

    If any option with POINTS is given, the page is skipped. POINTS are pixel coordinates, written as "x,y x,y x,y".
    """
    from pigbridge.web.calibration_draft import CalibrationDraft

    pen_values = {key: value for key in ("name", "pigs", "timezone") if (value := options.pop(key)) is not None}
    zones = {
        f"{kind}{index + 1 if index else ''}": points
        for kind in ("feeder", "drinker")
        for index, points in enumerate(options.pop(kind))
    }
    zones |= {name: _parse_points(points) for name, points in options.pop("zone")}
    survey_values = {key: value for key, value in (options | {"zones_px": zones}).items() if value}
    draft = CalibrationDraft.from_video(video, output, pen_values, survey_values)
    if any(key.endswith("_px") for key in survey_values):
        _save_calibration(draft, image_path, ignore_warnings)
    elif image_path:
        draft.save_grid_image(draft.build_proposal(draft.build_survey()).pen, image_path)
        click.echo(f"Written to {image_path}")
        return
    else:
        _serve_calibration_page(draft, port, no_browser)
    click.echo(f"Written to {output}. Give it to `pigbridge run` or `pigbridge report` with --pen.")


def _save_calibration(draft: "CalibrationDraft", image_path: Path | None, ignore_warnings: bool) -> None:
    proposal = draft.build_proposal(draft.build_survey())
    if image_path:
        draft.save_grid_image(proposal.pen, image_path)
    for line in proposal.plausibility.summary_lines if proposal.plausibility else ():
        click.echo(line)
    if proposal.warnings and not ignore_warnings:
        raise click.ClickException(f"Not saved: {proposal.warnings[0].message} If the values are correct, add --sure.")
    draft.write_changes(proposal.changes)


def _serve_calibration_page(draft: "CalibrationDraft", port: int, no_browser: bool) -> None:
    """Serve the page on the loopback interface until the user saves."""
    from pigbridge.web.app_factory import create_calibration_app
    from pigbridge.web.server import LOOPBACK_HOST, open_listener, serve_in_background

    draft.build_survey()  # reject an invalid option here instead of on the page
    with open_listener(LOOPBACK_HOST, port) as listener:
        app, url = create_calibration_app(draft, listener, saved := threading.Event())
        with serve_in_background(app, listener):
            click.echo(f"Open {url}")
            if not no_browser:
                webbrowser.open(url)
            while not saved.wait(1):  # Windows delivers no Ctrl-C during a wait without a timeout
                pass
