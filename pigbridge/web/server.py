"""The listening socket and the waitress WSGI server."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import waitress
from flask import Flask
from waitress import wasyncore

from pigbridge.errors import InputError

LOOPBACK_HOST = "127.0.0.1"
_MAX_REQUEST_BYTES = 1_000_000
_THREAD_COUNT = 8


def open_listener(host: str, port: int) -> socket.socket:
    """Bind a listening TCP socket.

    Args:
        host: IPv4 address, IPv6 address or host name.
        port: Port number. With 0, the operating system chooses a free port.

    Returns:
        The socket, which the caller must close.

    Raises:
        InputError: If the address is invalid or cannot be bound.
    """
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Give another --port or --host.") from error


def format_server_url(listener: socket.socket) -> str:
    """Build the URL at which a browser reaches the server.

    Args:
        listener: The bound socket.

    Returns:
        The root URL, with a trailing slash. A wildcard address is replaced with this computer's host name.
    """
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}/"


@contextmanager
def serve_in_background(app: Flask, listener: socket.socket) -> Iterator[None]:
    """Serve an application from background threads for the duration of the `with` block.

    Args:
        app: The application to serve.
        listener: The bound socket on which to accept connections.

    Yields:
        None, once the server thread has started. On exit, requests in progress are completed.
    """
    channels: dict[int, Any] = {}
    server = waitress.create_server(
        app, channels, sockets=[listener], threads=_THREAD_COUNT, max_request_body_size=_MAX_REQUEST_BYTES
    )
    server_thread = threading.Thread(target=server.run, daemon=True)
    server_thread.start()
    try:
        yield
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        server_thread.join()
