"""The Jinja environment of the HTML reports."""

import base64
import functools
import math
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import pigbridge
from pigbridge.array_utils import Image
from pigbridge.diagnostics.messages import format_duration
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE
from pigbridge.reports.pen_summary import format_day, format_pig_title
from pigbridge.video.frame import encode_jpeg

_MISSING_VALUE = "\N{EN DASH}"


def render_template(template_name: str, **context: Any) -> bytes:
    """Render a template of this package.

    Args:
        template_name: A file name in `templates/`.
        **context: The template's variables.

    Returns:
        The page as UTF-8.
    """
    return _get_environment().get_template(template_name).render(context).encode(errors="replace")


def configure_environment(environment: Environment) -> Environment:
    """Add the options, filters and globals that the report templates need.

    Args:
        environment: Modified in place. It then escapes all values and raises on undefined ones.

    Returns:
        The same environment.
    """
    environment.autoescape = True
    environment.undefined = StrictUndefined
    environment.trim_blocks = True
    environment.lstrip_blocks = True
    environment.filters |= {
        "jpeg": _encode_data_url,
        "format_number": _format_number,
        "duration": _format_optional_duration,
        "day": format_day,
        "code": _render_code_spans,
    }
    environment.globals |= {
        "version": pigbridge.__version__,
        "pig_title": format_pig_title,
        "MIN_IDENTITY_CONFIDENCE": MIN_IDENTITY_CONFIDENCE,
    }
    return environment


@functools.cache
def _get_environment() -> Environment:
    return configure_environment(Environment(loader=PackageLoader("pigbridge.reports")))


def _encode_data_url(image: bytes | Image) -> Markup:
    jpeg = image if isinstance(image, bytes) else encode_jpeg(image, 80)
    return Markup("data:image/jpeg;base64," + base64.b64encode(jpeg).decode())


def _format_number(value: float | None, format_spec: str = ".0f", unit: str = "") -> str:
    """Format None and NaN as a dash, and a value that rounds to zero without its sign."""
    if value is None or math.isnan(value):
        return _MISSING_VALUE
    text = format(value, format_spec)
    return (text.lstrip("+-") if not text.strip("+-0.%") else text) + unit


def _format_optional_duration(duration_s: float) -> str:
    return _MISSING_VALUE if math.isnan(duration_s) else format_duration(duration_s)


def _render_code_spans(text: str) -> Markup:
    """Escape `text`, and convert each span between backticks to a code element."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
