"""Access control: Host and Origin checks, security headers, password sign-in and one-time links."""

import hashlib
import hmac
import ipaddress
import secrets
import socket
import threading
import time
from datetime import timedelta
from urllib.parse import quote, urlsplit

from flask import Flask, abort, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from werkzeug.wrappers import Response

from pigbridge.errors import InputError

PASSWORD_VARIABLE = "PIGBRIDGE_PASSWORD"
_MIN_PASSWORD_LENGTH = 8
_SESSION_LIFETIME = timedelta(30)
_LOCKOUT_S = 1.0
"""After a wrong password, further attempts from the same IP address are rejected for this long."""
_PUBLIC_ENDPOINTS = ("static", "monitoring.get_health")
_METRICS_ENDPOINT = "monitoring.get_metrics"
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    """Check whether a host is reachable only from this computer.

    Args:
        host: IP address or host name. Names are not resolved.

    Returns:
        True for a loopback address and for `localhost`.
    """
    address = _parse_ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def validate_password_policy(host: str, password: str | None) -> None:
    """Check that the server may listen on `host` with this password.

    Args:
        host: Address or name on which the server will listen.
        password: The shared password, or None for no sign-in.

    Raises:
        InputError: If `host` is not loopback and there is no password, or the password is too short.
    """
    if not (password or is_loopback(host)):
        raise InputError(f"Other computers could reach {host}, so a password is needed. Set {PASSWORD_VARIABLE}.")
    if password and len(password) < _MIN_PASSWORD_LENGTH:
        raise InputError(f"The password must have at least {_MIN_PASSWORD_LENGTH} characters.")


def install_request_guards(app: Flask, host: str, port: int) -> None:
    """Reject unknown Host headers and cross-origin writes, and add the security headers to every response.

    The Host check prevents DNS rebinding, in which another site resolves its name to this computer to read its pages.

    Args:
        app: The application to protect.
        host: Address or name on which the server listens. On loopback, only loopback Host headers are accepted.
        port: Part of the session cookie's name, since browsers share cookies between the ports of one host.
    """
    hostname = socket.gethostname().lower()
    allowed_names = {host.lower(), hostname, f"{hostname.partition('.')[0]}.local"}
    app.config.update(SESSION_COOKIE_NAME=f"pigbridge-{port}", SESSION_COOKIE_SAMESITE="Lax")

    @app.before_request
    def check_host_and_origin() -> None:
        request_host = urlsplit(f"//{request.host}").hostname or ""
        if not (
            is_loopback(request_host)
            or (not is_loopback(host) and (request_host in allowed_names or _parse_ip_address(request_host)))
        ):
            abort(400, "This is not a name of this server. Use its address, or give that name as --host.")
        if request.method not in ("GET", "HEAD") and (request.origin or "").partition("://")[2] != request.host:
            abort(403, "Changes are accepted only from this server's own pages.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response


def require_password(app: Flask, password: str, salt: str) -> None:
    """Require a password for every endpoint except static files and the health check.

    A browser signs in once and gets a session cookie. Programs use HTTP basic authentication.

    Args:
        app: The application to protect.
        password: The shared password. The cookie's signing key is derived from it, so sessions survive a restart and
            end when the password changes.
        salt: Salt for the key derivation. It must be the same after a restart.
    """
    app.secret_key = hashlib.scrypt(_encode_text(password), salt=_encode_text(salt), n=2**14, r=8, p=1)
    app.permanent_session_lifetime = _SESSION_LIFETIME
    failure_times_s: dict[str | None, float] = {}
    lock = threading.Lock()

    def verify_password(attempt: str) -> bool:
        with lock:
            now_s = time.monotonic()
            for address in [address for address, time_s in failure_times_s.items() if now_s - time_s > _LOCKOUT_S]:
                del failure_times_s[address]
            if request.remote_addr in failure_times_s:
                abort(429, "Wait a moment before trying the password again.")
            if not hmac.compare_digest(_encode_text(attempt), _encode_text(password)):
                failure_times_s[request.remote_addr] = now_s
            return request.remote_addr not in failure_times_s

    @app.before_request
    def authenticate_request() -> ResponseReturnValue | None:
        if request.endpoint in _PUBLIC_ENDPOINTS:
            return None
        if "password" in request.form and (session.get("allowed") or verify_password(request.form["password"])):
            session.permanent, session["allowed"] = True, True
            return redirect(quote("/" + request.path.lstrip("/")), 303)
        if session.get("allowed") or (request.authorization and verify_password(request.authorization.password or "")):
            return None
        challenge = {"WWW-Authenticate": 'Basic realm="pigbridge"'} if request.endpoint == _METRICS_ENDPOINT else {}
        return render_template("sign_in.html", is_wrong_password="password" in request.form), 401, challenge


def require_one_time_token(app: Flask) -> str:
    """Admit only the browser that first presents a random token. Return its query string, with the leading `?`."""
    app.secret_key, unused_tokens = secrets.token_bytes(), [secrets.token_urlsafe(24)]

    @app.before_request
    def check_token() -> ResponseReturnValue | None:
        if unused_tokens and hmac.compare_digest(
            _encode_text(request.args.get("token", "")), _encode_text(unused_tokens[0])
        ):
            unused_tokens.clear()
            session["allowed"] = True
            return redirect("/")
        if not session.get("allowed") and request.endpoint != "static":
            abort(403, "This link works once. Run pigbridge calibrate again for a new one.")
        return None

    return f"?token={unused_tokens[0]}"


def _parse_ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _encode_text(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
