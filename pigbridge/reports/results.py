"""Builds the public `Results` of a pen."""

import json
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from pigbridge.derive.pen_history import PenHistory
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.diagnostics import Diagnostic, format_messages
from pigbridge.health.alert import Alert
from pigbridge.health.episodes import NOT_ENOUGH_DATA
from pigbridge.reports import tables
from pigbridge.reports.diagnostic_checks import collect_diagnostics, describe_start_time
from pigbridge.reports.pen_summary import PenSummary, build_pen_summary
from pigbridge.reports.provenance import build_provenance


@dataclass
class Results:
    """The tables, alerts and diagnostics of one pen.

    A value that could not be measured is NaN, and `diagnostics` gives the reason.

    Attributes:
        out: The output directory.
        pigs: One row per pig, over the whole input, as in `pigs.csv`.
        daily: One row per pig and day, as in the files of `daily/`.
        pen: One row per day, as in `pen.csv`.
        alerts: One `Alert` for each day on which an episode was open.
        start: A sentence that gives the start time of the video and its origin.
        notes: The message of each item of `diagnostics`.
        weight_error_pct: The weight curve's cross-validated error. None with fewer than three weighings.
        unreadable: One error message per input file that could not be read.
        rendered: The annotated videos that were written.
        provenance: The version, models and settings that produced the results, as in `provenance.json`.
        hourly: One row for the pen and one per pig, for each hour with video, as in `hourly.csv`.
        forecast: When each number of pigs, and each pig, reaches the pen file's target weight, as in `forecast.csv`.
        episodes: One row per alert episode, from its opening to its last day, as in `alerts.csv`.
        day: The report day: the last finished day, or else the only day. None without dated video.
        status: "ok", "check" or "not enough data", for the report day and the time since.
        headline: The headline of `report.html`, for the same period.
        current_alerts: The alerts of the same period.
        diagnostics: What is missing or uncertain, and which inputs were skipped, as typed records.
    """

    out: Path
    pigs: pd.DataFrame
    daily: pd.DataFrame
    pen: pd.DataFrame
    alerts: list[Alert]
    start: str
    notes: list[str]
    weight_error_pct: float | None = None
    unreadable: list[str] = field(default_factory=list)
    rendered: list[Path] = field(default_factory=list)
    provenance: dict[str, Any] = field(default_factory=dict)
    hourly: pd.DataFrame = field(default_factory=pd.DataFrame)
    forecast: pd.DataFrame = field(default_factory=pd.DataFrame)
    episodes: pd.DataFrame = field(default_factory=pd.DataFrame)
    day: date | None = None
    status: str = NOT_ENOUGH_DATA
    headline: str = ""
    current_alerts: list[Alert] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def add_diagnostics(results: Results, diagnostics: list[Diagnostic], *, prepend: bool = False) -> None:
    """Add diagnostics to `results.diagnostics`, and their messages to `results.notes`.

    Args:
        results: Modified in place.
        diagnostics: The records to add, whose order is kept.
        prepend: Whether to insert them before the existing ones instead of after.
    """
    index = 0 if prepend else len(results.diagnostics)
    results.diagnostics[index:index] = diagnostics
    results.notes[index:index] = format_messages(diagnostics)


def build_results(derived: DerivedResults) -> tuple[Results, PenSummary]:
    """Build a pen's tables and diagnostics, without writing anything.

    Args:
        derived: The derived data of all days.

    Returns:
        The results, and the summary of their report day.
    """
    rows, curve = tables.build_pig_day_rows(derived), derived.weights.curve
    pig_table, pen_table = tables.build_pig_table(rows), tables.build_pen_table(derived, rows)
    diagnostics, summary = collect_diagnostics(derived, pig_table), _build_summary_with_row(derived, pen_table)
    return Results(
        out=derived.store.output_directory,
        pigs=pig_table,
        daily=tables.build_daily_table(rows),
        pen=pen_table,
        alerts=derived.alerts,
        start=describe_start_time(derived),
        notes=format_messages(diagnostics),
        weight_error_pct=curve.cross_validated_error_pct if curve else None,
        provenance=build_provenance(derived),
        hourly=tables.build_hourly_table(derived),
        forecast=tables.build_forecast_table(derived),
        episodes=tables.build_alert_table(derived),
        day=summary.date,
        status=summary.status,
        headline=summary.headline,
        current_alerts=[episode.alert for episode in derived.current_episodes],
        diagnostics=diagnostics,
    ), summary


def _build_summary_with_row(history: PenHistory, pen_table: pd.DataFrame) -> PenSummary:
    """Build the pen's summary, with the report day's row of `pen_table`."""
    summary = build_pen_summary(history)
    rows = pen_table[pen_table["date"] == summary.date].astype({"date": str})
    if len(rows):
        summary.pen_row = json.loads(rows.to_json(orient="records"))[0]
    elif history.days:
        summary.pen_row = {"pigs_seen": len(history.days[-1].pigs)}
    return summary
