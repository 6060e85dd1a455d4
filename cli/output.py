"""Printing of progress and results, as text or as JSON."""

import dataclasses
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from pigbridge.api.stderr_logging import is_verbose

if TYPE_CHECKING:
    import pandas as pd

    from pigbridge import Alert, Results

_HEADING_BY_COLUMN = {
    "pig_id": "pig",
    "name": "name",
    "observed_s": "seen s",
    "identity_confidence": "identity",
    "distance_px": "walked px",
    "distance_m": "walked m",
    "area_px": "area px",
    "weight_vs_pen_pct": "vs pen %",
    "weight_kg": "kg",
}
_MAX_TABLE_ROWS = 40


@contextmanager
def open_progress_display(as_json: bool = False) -> Iterator[Callable[[tuple[str, float, float | None]], None]]:
    """Show a progress bar on standard error, if that is a terminal and the debug log is not being printed to it.

    Args:
        as_json: Print progress events to standard output instead, once a second and at each new stage.

    Yields:
        A callback that takes a `(stage, done, total)` tuple. `total` is None if it is unknown.
    """
    from rich.console import Console
    from rich.progress import Progress

    console, last_event = Console(stderr=True), ("", 0.0)
    with Progress(console=console, transient=True, disable=as_json or not console.is_terminal or is_verbose()) as bar:
        task = bar.add_task("Starting", total=None)

        def update_progress(progress: tuple[str, float, float | None]) -> None:
            nonlocal last_event
            stage, done, total = progress
            bar.update(task, description=stage, completed=done, total=total)
            if as_json and (stage != last_event[0] or time.monotonic() - last_event[1] >= 1):
                last_event = stage, time.monotonic()
                click.echo(
                    json.dumps(
                        {"event": "progress", "stage": stage.lower(), "done_s": round(done, 1), "total_s": total}
                    )
                )

        yield update_progress


def print_table(table: "pd.DataFrame") -> None:
    """Print the first 40 rows of a table, omitting empty columns."""
    visible_table = table.dropna(axis=1, how="all").head(_MAX_TABLE_ROWS)
    cells = visible_table.map(lambda cell: strip_unprintable(cell) if isinstance(cell, str) else cell)
    click.echo(cells.to_string(index=False, na_rep="-", float_format="{:g}".format))
    if len(table) > _MAX_TABLE_ROWS:
        click.echo(f"... and {len(table) - _MAX_TABLE_ROWS} more.")


def print_results(results: "Results", as_json: bool) -> None:
    """Print the summary of `run` or `report`, as text or as one JSON object."""
    if as_json:
        summary: dict[str, Any] = {"event": "summary", "out": results.out, "start": results.start}
        summary |= {
            name: json.loads(_format_date_columns(getattr(results, name)).to_json(orient="records"))
            for name in ("pigs", "pen")
        }
        summary |= {
            "day": results.day,
            "status": results.status,
            "headline": results.headline,
            "alerts": [dataclasses.asdict(alert) for alert in results.current_alerts],
            "notes": results.notes,
            "diagnostics": [diagnostic.to_dict() for diagnostic in results.diagnostics],
            "unreadable": results.unreadable,
            "provenance": results.provenance,
        }
        click.echo(json.dumps(summary, default=str))
        return
    click.echo(results.start)
    if len(results.pigs):
        click.echo()
        print_table(results.pigs[list(_HEADING_BY_COLUMN)].rename(columns=_HEADING_BY_COLUMN))
    click.echo()
    if results.day:
        click.echo(strip_unprintable(f"{results.day}: {results.headline}."))
    for line in format_alert_lines(results.current_alerts):
        click.echo(line)
    if results.weight_error_pct is not None:
        click.echo(f"The weight curve's cross-validated error is {results.weight_error_pct:.1f}%.")
    output_names = [
        name
        for name in ("pigs.csv", "daily", "hourly.csv", "forecast.csv", "report.html", "preview.jpg")
        if (results.out / name).exists() and (name != "forecast.csv" or len(results.forecast))
    ]
    click.echo(f"Written to {results.out}: {', '.join([*output_names, *(path.name for path in results.rendered)])}")
    for note in results.notes:
        click.echo(strip_unprintable(note))
    for message in results.unreadable:
        click.echo(f"Skipped: {message}", err=True)


def format_alert_lines(alerts: "list[Alert]") -> list[str]:
    """Format alerts as one line per pig, and one for the whole pen."""
    alerts_by_pig: dict[int | None, list[Alert]] = {}
    for alert in alerts:
        alerts_by_pig.setdefault(alert.pig_id, []).append(alert)
    return [
        f"Check {'the pen' if pig_id is None else f'pig {pig_id}'} ({max(alert.date for alert in pig_alerts)}): "
        f"{'; '.join(alert.reason for alert in pig_alerts)}."
        for pig_id, pig_alerts in alerts_by_pig.items()
    ]


def strip_unprintable(text: str) -> str:
    """Remove control characters, so that text from the user's files cannot send escape sequences to the terminal."""
    return "".join(filter(str.isprintable, text))


def _format_date_columns(table: "pd.DataFrame") -> "pd.DataFrame":
    return table.assign(**{name: table[name].map(str, na_action="ignore") for name in table if name.endswith("date")})
