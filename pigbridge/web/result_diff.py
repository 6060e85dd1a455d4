"""Describes the effects of an edit by comparing the results before and after it."""

import math
from collections.abc import Iterable, Iterator
from datetime import date

import pandas as pd

from pigbridge.reports.overview import Overview
from pigbridge.reports.pen_summary import format_day, format_pig_title

_MAX_METRIC_LINES = 6
"""Further changed pigs are only counted."""
_PEN_COLUMN_FORMATS = {
    "batch": "batch {:.0f}",
    "pigs_expected": "{:.0f} pigs expected",
    "pigs_seen": "{:.0f} pigs seen",
    "pigs_to_check": "{:.0f} to check",
    "mean_weight_kg": "mean weight {:.1f} kg",
}
_PIG_COLUMN_FORMATS = {
    "identity_confidence": "identity {:.0%}",
    "weight_kg": "{:.1f} kg",
    "distance_m": "walked {:.1f} m",
}


def describe_effects(before: Overview | None, after: Overview | None) -> list[str]:
    """Return one sentence for each changed name, changed row of metrics and new note."""
    if not (before and after):
        return []
    new_notes = [note for note in after.notes if note not in before.notes]
    return [*_describe_name_changes(before, after), *_describe_metric_changes(before, after), *new_notes]


def _describe_name_changes(before: Overview, after: Overview) -> Iterator[str]:
    for pig_id in sorted(before.names | after.names):
        if (name := after.names.get(pig_id)) != before.names.get(pig_id):
            yield f"Pig {pig_id} is now {name} in all reports." if name else f"Pig {pig_id} has no name now."


def _describe_metric_changes(before: Overview, after: Overview) -> list[str]:
    """Describe the last day whose metrics differ, skipping days that differ because their video coverage changed."""
    old_coverage, new_coverage = (_index_rows(overview.pen, ["video_coverage_pct"]) for overview in (before, after))
    lines_by_day: dict[date, list[str]] = {}
    for old_table, new_table, formats in (
        (before.pen, after.pen, _PEN_COLUMN_FORMATS),
        (before.daily, after.daily, _PIG_COLUMN_FORMATS),
    ):
        old_rows = _index_rows(old_table, list(formats))
        for (day, pig_id), new_row in _index_rows(new_table, list(formats)).items():
            is_comparable = (day, pig_id) in old_rows and old_coverage.get((day, 0)) == new_coverage.get((day, 0))
            if is_comparable and (diff := _format_row_diff(old_rows[day, pig_id], new_row, formats.values())):
                subject = format_pig_title(pig_id, after.names) if pig_id else "The pen"
                lines_by_day.setdefault(day, []).append(f"{subject} on {format_day(day)}: {diff}.")
    lines = lines_by_day[max(lines_by_day)] if lines_by_day else []
    unlisted_count = len(lines) - _MAX_METRIC_LINES
    return [*lines[:_MAX_METRIC_LINES], f"{unlisted_count} more pigs changed."] if unlisted_count > 0 else lines


def _index_rows(table: pd.DataFrame, columns: list[str]) -> dict[tuple[date, int], list[float]]:
    """Return the values of `columns`, with NaN for empty cells, by date and pig ID. The pen's rows have the ID 0."""
    keys = zip(table["date"], table.get("pig_id", [0] * len(table)), strict=True)
    return dict(zip(keys, table[columns].astype(float).to_numpy().tolist(), strict=True))


def _format_row_diff(old_row: list[float], new_row: list[float], templates: Iterable[str]) -> str:
    """List the columns whose formatted values differ, as in "61.0 kg (was 16.0)"."""
    parts = []
    for template, old_value, new_value in zip(templates, old_row, new_row, strict=True):
        if template.format(old_value) != template.format(new_value):
            placeholder = template[template.index("{") : template.index("}") + 1]
            old_text = "empty" if math.isnan(old_value) else placeholder.format(old_value)
            parts.append(f"{template.format(new_value).replace('nan', 'unknown')} (was {old_text})")
    return ", ".join(parts)
