"""Factories for the Flask applications of `serve` and `calibrate`."""

import socket
import threading

from flask import Flask, g, render_template
from flask.typing import ResponseReturnValue
from jinja2 import ChoiceLoader, PackageLoader
from werkzeug.exceptions import HTTPException

from pigbridge.errors import PigbridgeError
from pigbridge.reports.templating import configure_environment
from pigbridge.web import auth, calibration, metrics, routes
from pigbridge.web.calibration_draft import CalibrationDraft
from pigbridge.web.pen_registry import PenRegistry
from pigbridge.web.server import LOOPBACK_HOST, format_server_url


def create_barn_app(registry: PenRegistry, host: str, listener: socket.socket, password: str | None = None) -> Flask:
    """Create the application of `pigbridge serve`.

    Args:
        registry: The pens to serve. Request handlers read it from `g.registry`.
        host: The `--host` value, which determines the accepted Host headers.
        listener: The bound socket from which the application will be served.
        password: The shared password, or None for no sign-in.

    Returns:
        The application, with the barn, pen and monitoring routes.

    Raises:
        InputError: If `host` is not loopback and there is no password, or the password is too short.
    """
    auth.validate_password_policy(host, password)
    app = _create_base_app(host, listener)
    if password:
        auth.require_password(app, password, f"{socket.gethostname()} {registry.output_directory}")

    @app.before_request
    def attach_registry() -> None:
        g.registry = registry

    for blueprint in (routes.barn_blueprint, routes.pen_blueprint, metrics.blueprint):
        app.register_blueprint(blueprint)
    return app


def create_calibration_app(
    draft: CalibrationDraft, listener: socket.socket, saved_event: threading.Event
) -> tuple[Flask, str]:
    """Create the application of `pigbridge calibrate`.

    Args:
        draft: The image and the pen file to calibrate.
        listener: The bound loopback socket from which the application will be served.
        saved_event: Set once the calibration has been written to the pen file.

    Returns:
        The application, and the one-time URL that opens it.
    """
    app = _create_base_app(LOOPBACK_HOST, listener)
    url = format_server_url(listener) + auth.require_one_time_token(app)
    app.register_blueprint(calibration.create_blueprint(lambda: draft, draft.write_changes, saved_event.set))
    return app, url


def _create_base_app(host: str, listener: socket.socket) -> Flask:
    """Create an application with the templates, request guards and error pages, but no routes."""
    app = Flask("pigbridge.web")
    app.json.sort_keys = False  # type: ignore[attr-defined]
    configure_environment(app.jinja_env).loader = ChoiceLoader(
        [PackageLoader("pigbridge.web"), PackageLoader("pigbridge.reports")]
    )
    auth.install_request_guards(app, host, listener.getsockname()[1])

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> ResponseReturnValue:
        return render_template("error.html", message=error.description), error.code or 500

    @app.errorhandler(PigbridgeError)
    def handle_pigbridge_error(error: PigbridgeError) -> ResponseReturnValue:
        return render_template("error.html", message=str(error)), 409

    return app
