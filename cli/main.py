"""The command group. Commands import the library only when they run, which keeps `--help` fast."""

import gc
import io
import os
import sys
from typing import Any

import click
import platformdirs

import pigbridge
from pigbridge.api.stderr_logging import is_verbose, log_to_stderr

from .calibrate import calibrate
from .labels import annotate, augment
from .maintenance import forget, status
from .options import verbose_option
from .run import demo, export, farm, report, run
from .serve import serve
from .train import adapt, evaluate, train

_COMMANDS = (
    *(run, report, serve, status, forget, export, calibrate, demo, farm),
    *(adapt, train, annotate, augment, evaluate),
)
_OPENCV_SYSTEM_LIBRARIES = ("libGL", "libglib", "libgthread", "libxcb")


class _ErrorHandlingGroup(click.Group):
    """Prints an expected failure as a one-line message with exit code 1, instead of a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except pigbridge.PigbridgeError as error:
            raise click.ClickException(str(error)) from error
        except ImportError as error:
            if not any(library in str(error) for library in _OPENCV_SYSTEM_LIBRARIES):
                raise
            fix = "On Debian or Ubuntu, run: sudo apt-get install libgl1 libglib2.0-0"
            raise click.ClickException(f"OpenCV cannot start ({error}). {fix}") from error


@click.group(
    cls=_ErrorHandlingGroup,
    commands=[verbose_option(command) for command in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(pigbridge.__version__, prog_name="pigbridge")
@verbose_option
def main() -> None:
    """Measure each pig's area, weight and distance walked, from a fixed camera over the pen.

    Start with `pigbridge demo` or `pigbridge run VIDEO`. `pigbridge COMMAND --help` describes each command.

    Exit codes: 0 for success, 1 for an invalid input or an unusable output directory, 2 for a usage error, 3 if some
    video files were unreadable, and 4 if `status` found stale video or alerts.
    """
    gc.set_threshold(100_000)  # by default, garbage collection takes a quarter of the time to load a long history
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's default pool retains about 40 MB
    os.environ.setdefault("PIGBRIDGE_CACHE", platformdirs.user_cache_dir("pigbridge", appauthor=False))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # names may contain characters that the terminal's encoding lacks
    if not is_verbose():
        click.get_current_context().with_resource(log_to_stderr(verbose=False))
