"""The `serve` command."""

import os
import signal
import sys
import threading
from pathlib import Path

import click

from .options import PATH


@click.command()
@click.argument("target", type=PATH, metavar="OUT|FARM.toml")
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="The address to listen on. 0.0.0.0 accepts other computers, and requires a password: set PIGBRIDGE_PASSWORD, "
    "or type one at the prompt.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8642,
    show_default=True,
    help="The port to listen on. 0 selects any free port.",
)
def serve(target: Path, host: str, port: int) -> None:
    """Serve the web interface for one pen or a farm.

    Give an output directory, or a farm file for all of its pens. In the browser you can read the reports and alerts,
    name pigs, correct their identities, enter scale weights and calibrate the camera. Runs until Ctrl-C or SIGTERM.
    """
    from pigbridge.web.app_factory import create_barn_app
    from pigbridge.web.auth import PASSWORD_VARIABLE, is_loopback, validate_password_policy
    from pigbridge.web.pen_registry import PenRegistry
    from pigbridge.web.server import format_server_url, open_listener, serve_in_background

    password = os.environ.get(PASSWORD_VARIABLE)
    if not (password or is_loopback(host)) and sys.stdin.isatty():
        password = click.prompt("Choose a password", hide_input=True, confirmation_prompt=True)
    validate_password_policy(host, password)
    registry, stop = PenRegistry(target), threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop.set())
    with (
        open_listener(host, port) as listener,
        serve_in_background(create_barn_app(registry, host, listener, password), listener),
    ):
        click.echo(f"Open {format_server_url(listener)}")
        while not stop.wait(1):  # Windows delivers no signal during a wait without a timeout
            pass
