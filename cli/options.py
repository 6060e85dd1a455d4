"""Options that several commands share."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pigbridge.api.stderr_logging import log_to_stderr
from pigbridge.errors import MissingExtraError

PATH = click.Path(path_type=Path)
Command = Callable[..., Any]


def _combine_options(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply_options(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def _enable_verbose_logging(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    # The root context is closed even if parsing the command's other options fails.
    if verbose:
        context.find_root().with_resource(log_to_stderr(verbose=True))


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_enable_verbose_logging,
    help="Print the debug log to standard error: what was chosen, skipped or reused, and why.",
)
pen_options = _combine_options(
    click.option(
        "--pen",
        type=PATH,
        metavar="PEN.toml",
        help="The pen file: the calibration, zones, sheets and notifications. `pigbridge calibrate` creates one.",
    ),
    click.option(
        "--pigs",
        type=int,
        metavar="N",
        help="The number of pigs in the pen from now on. Default: estimated from the video.",
    ),
    click.option(
        "--mean-weight",
        "mean_weight_kg",
        type=float,
        metavar="KG",
        help="The pen's mean weight. Enables weights in kilograms.",
    ),
    click.option(
        "--weighed-on",
        metavar="DATE",
        help="The date of --mean-weight, such as 2027-02-11. Default: the batch's first day.",
    ),
    click.option(
        "--px-per-m",
        type=float,
        metavar="X",
        help="Pixels per metre at the image centre, at the height of the pigs' backs. Enables distances in metres.",
    ),
    click.option(
        "--pixel-aspect",
        type=float,
        metavar="X",
        help="A pixel's width divided by its height, for frame sizes with non-square pixels, such as 704x576.",
    ),
    click.option(
        "--timezone",
        metavar="TZ",
        help="The pen's time zone, such as Europe/Copenhagen, if the pen file gives none. Default: this computer's.",
    ),
    click.option(
        "--decimal-comma/--decimal-point",
        default=None,
        help="Write CSV files with semicolons and decimal commas, or with commas and decimal points (the default).",
    ),
)
device_option = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="DEVICE",
    help="Where the network runs: auto, cpu, cuda, cuda:N or mps. A GPU requires the torch extra.",
)
model_options = _combine_options(
    click.option(
        "--model",
        type=PATH,
        metavar="FILE",
        help="A model from `pigbridge train` or `pigbridge adapt`. Default: the bundled model.",
    ),
    device_option,
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print progress and the summary as JSON, one object per line."
)
images_option = click.option(
    "--images",
    type=PATH,
    help="The image directory, if it is not near the labels; or the video whose frames are labelled.",
)
exif_option = click.option(
    "--exif",
    type=click.Choice(["applied", "ignored"]),
    help="Whether the labelling tool rotated images by their EXIF tag. Needed only if the labels do not show it.",
)
backgrounds_option = click.option(
    "--backgrounds",
    type=PATH,
    metavar="DIRECTORY",
    help="Images that contain none of the labelled objects, such as empty pens, to paste the objects onto.",
)


def require_extra(feature: str, extra: str = "torch") -> None:
    """Check that an optional dependency is installed, without importing it.

    Args:
        feature: The subject of the error message, such as `"Training"`.
        extra: `"torch"` or `"sam"`.

    Raises:
        MissingExtraError: A package of that extra is missing.
    """
    modules = ["torch", "timm", "onnx", "pycocotools"]
    if extra == "sam":
        modules.append("transformers")
    if not all(map(importlib.util.find_spec, modules)):
        raise MissingExtraError(feature, extra)
