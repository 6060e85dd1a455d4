"""Writes farm.csv and farm.html, which give each pen's report day and alerts."""

import datetime as dt
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import RootModel

from pigbridge.errors import StoreError
from pigbridge.file_io import write_atomic
from pigbridge.health.episodes import CHECK, NOT_ENOUGH_DATA, OK
from pigbridge.health.system_alerts import NO_VIDEO_RULE
from pigbridge.reports.csv_writer import encode_csv
from pigbridge.reports.pen_summary import AlertGroup, AlertReason, PenSummary
from pigbridge.reports.tables import PEN_COLUMNS
from pigbridge.reports.templating import render_template
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store

FARM_STATE_DIRECTORY = ".farm"
JOB_FAILED_RULE = "failed"
_OUTCOMES_KEY = "job_outcomes"
_COLUMN_BEFORE_ERROR = "active_pct"


class JobOutcome(NamedTuple):
    """How the latest job of one pen ended."""

    error: str | None = None
    failed: bool = False
    """Whether the whole job failed. If not, `error` names the input files that were unreadable."""


_OutcomesByPen = RootModel[dict[str, JobOutcome]]


def load_job_outcomes(farm_directory: Path) -> dict[str, JobOutcome]:
    """Load the job outcomes that were saved with the latest farm summary.

    Args:
        farm_directory: The farm's output directory.

    Returns:
        The outcomes by pen name. Empty if no summary has been written.
    """
    saved = Store(farm_directory / FARM_STATE_DIRECTORY).documents.read_model(
        Table.CACHE, _OUTCOMES_KEY, _OutcomesByPen
    )
    return saved.root if saved else {}


def load_pen_summaries(farm_directory: Path, outcomes: dict[str, JobOutcome], today: dt.date) -> dict[str, PenSummary]:
    """Load the summary of every pen.

    Args:
        farm_directory: The farm's output directory, which has a subdirectory for each pen.
        outcomes: The job outcomes by pen name.
        today: The date for the alert on a failed job.

    Returns:
        The summaries by pen name, most urgent first.
    """
    summaries = {name: load_pen_summary(farm_directory / name, outcome, today) for name, outcome in outcomes.items()}
    return sort_by_urgency(summaries)


def sort_by_urgency(summaries: dict[str, PenSummary]) -> dict[str, PenSummary]:
    """Sort pens by status, and then by their unacknowledged alerts.

    Args:
        summaries: The summaries by pen name.

    Returns:
        The same items, most urgent first. Within a status, failed jobs and missing video come first.
    """

    def compute_sort_key(name: str) -> tuple[int, ...]:
        groups = [group for group in summaries[name].alert_groups if not group.seen]
        has_failed = any(
            reason.rule in (JOB_FAILED_RULE, NO_VIDEO_RULE) for group in groups for reason in group.reasons
        )
        urgency = max((group.urgency for group in groups), default=0)
        return (CHECK, NOT_ENOUGH_DATA, OK).index(summaries[name].status), -has_failed, -urgency, -len(groups)

    return {name: summaries[name] for name in sorted(summaries, key=compute_sort_key)}


def write_farm_summary(
    farm_directory: Path, summaries: dict[str, PenSummary], outcomes: dict[str, JobOutcome], decimal_comma: bool
) -> pd.DataFrame:
    """Write farm.csv and farm.html, and cache the job outcomes.

    Args:
        farm_directory: The farm's output directory.
        summaries: The summaries by pen name, in the order for farm.html.
        outcomes: The job outcomes by pen name, in the farm file's order, which farm.csv keeps.
        decimal_comma: Whether farm.csv uses decimal commas and semicolons.

    Returns:
        The table in farm.csv.
    """
    rows = [_build_row(summaries[name]) | {"pen": name, "error": outcome.error} for name, outcome in outcomes.items()]
    error_index = PEN_COLUMNS.index(_COLUMN_BEFORE_ERROR) + 1
    Store(farm_directory / FARM_STATE_DIRECTORY).documents.write_model(
        Table.CACHE, _OUTCOMES_KEY, _OutcomesByPen(outcomes)
    )
    columns = [*PEN_COLUMNS[:error_index], "error", *PEN_COLUMNS[error_index:]]
    table = pd.DataFrame(rows, columns=columns).convert_dtypes()
    write_atomic(farm_directory / "farm.html", render_template("farm.html", summaries=summaries))
    write_atomic(farm_directory / "farm.csv", encode_csv(table, decimal_comma))
    return table


def load_pen_summary(output_directory: Path, outcome: JobOutcome, today: dt.date) -> PenSummary:
    """Load a pen's cached summary, and add an alert if its job failed.

    Args:
        output_directory: The pen's output directory. Its name is the default name of the pen.
        outcome: How the pen's latest job ended.
        today: The date for the alert on a failed job.

    Returns:
        The summary, or a placeholder if the pen has no readable one.
    """
    summary = PenSummary(pen="", headline="Nothing could be judged", detail="There is no report yet.")
    with suppress(StoreError):
        summary = PenSummary.load(Store(output_directory)) or summary
    summary.pen = summary.pen or output_directory.name
    if outcome.failed and not any(
        reason.rule == NO_VIDEO_RULE for group in summary.alert_groups for reason in group.reasons
    ):
        reason = AlertReason(rule=JOB_FAILED_RULE, text=(outcome.error or "").rstrip("."), opened_on=today, date=today)
        summary.alert_groups.insert(0, AlertGroup(pig_id=None, title="The job", reasons=[reason]))
        summary.status, summary.headline = CHECK, "The job failed"
    return summary


def _build_row(summary: PenSummary) -> dict[str, object]:
    """Return the pen's row of `pen.csv`, with a status that includes the alerts since the report day."""
    row = summary.pen_row | {
        "status": summary.status,
        "pigs_to_check": sum(group.pig_id is not None for group in summary.alert_groups),
    }
    return row | ({"reason": " ".join(group.text for group in summary.alert_groups)} if summary.alert_groups else {})
