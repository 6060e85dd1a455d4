"""Endpoints for monitoring systems: a health check and Prometheus metrics."""

import shutil

from flask import Blueprint, g
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, generate_latest

from pigbridge.health.episodes import CHECK, NOT_ENOUGH_DATA, OK
from pigbridge.web.pen_registry import PenView

blueprint = Blueprint("monitoring", __name__)
_DAILY_GAUGES = {
    "pigs_seen": ("pigs_seen", 1, "Pigs seen on the report day"),
    "pigs_expected": ("pigs_expected", 1, "Pigs that the pen should hold"),
    "mean_weight_kilograms": ("mean_weight_kg", 1, "The pen's mean weight on the report day"),
    "video_coverage_ratio": ("video_coverage_pct", 0.01, "The fraction of the report day that has video"),
}
"""For each gauge name: its column of `pen.csv`, a scale factor and the help text."""


@blueprint.get("/healthz")
def get_health() -> ResponseReturnValue:
    """Report whether the output directory exists. This needs no password, so it must expose no pen data."""
    is_healthy = g.registry.output_directory.is_dir()
    return (
        "ok\n" if is_healthy else "no output directory\n",
        200 if is_healthy else 503,
        {"Content-Type": "text/plain"},
    )


@blueprint.get("/metrics")
def get_metrics() -> ResponseReturnValue:
    """Return every pen's gauges in the Prometheus text format, omitting unknown values."""
    collectors, gauges = CollectorRegistry(), dict[str, Gauge]()
    status_gauge = Gauge("pigbridge_pen_status", "1 for the pen's status", ["pen", "status"], registry=collectors)
    for pen in g.registry.iter_pens():
        for status in (OK, CHECK, NOT_ENOUGH_DATA):
            status_gauge.labels(pen.key, status).set(pen.summary.status == status)
        for name, (value, help_text) in _collect_gauge_values(pen).items():
            if value is not None:
                gauges[name] = gauges.get(name) or Gauge(f"pigbridge_{name}", help_text, ["pen"], registry=collectors)
                gauges[name].labels(pen.key).set(value)
    return generate_latest(collectors), {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}


def _collect_gauge_values(pen: PenView) -> dict[str, tuple[float | None, str]]:
    """Return each gauge's value (None if unknown) and help text, by gauge name."""
    directory, pen_row = pen.editor.output_directory, pen.summary.pen_row
    open_alerts = [reason for group in pen.summary.alert_groups for reason in group.reasons if not reason.is_resolved]
    values: dict[str, tuple[float | None, str]] = {
        "open_alerts": (len(open_alerts), "Alerts that are open"),
        "unseen_alerts": (
            sum(not reason.is_acknowledged for reason in open_alerts),
            "Open alerts that nobody has marked as seen",
        ),
        "last_video_timestamp_seconds": (
            (pen.overview and pen.overview.video_until_s) or None,
            "Unix time at which the latest video ends",
        ),
        "disk_free_bytes": (
            shutil.disk_usage(directory).free if directory.is_dir() else None,
            "Free space on the output directory's disk",
        ),
    }
    for name, (column, factor, help_text) in _DAILY_GAUGES.items():
        value = pen_row.get(column)
        values[name] = value * factor if isinstance(value, int | float) else None, help_text
    return values
