"""Renders report.html and the daily pages, which are self-contained, have no scripts, and suit a phone or a printer."""

import datetime as dt
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pigbridge.derive.cache_keys import compute_digest
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.health.episodes import CHECK
from pigbridge.measure.day_metrics import DayMetrics, UncertainAssociation
from pigbridge.measure.forecast import ReadyDate
from pigbridge.pen.entries import format_timestamp
from pigbridge.reports import annotators
from pigbridge.reports.pen_summary import PenSummary, build_pen_summary
from pigbridge.reports.published import hash_package
from pigbridge.reports.report_charts import build_day_charts, build_pen_charts, build_pig_charts
from pigbridge.reports.results import Results
from pigbridge.reports.templating import render_template


class HtmlReport:
    """The pages of one pen.

    Only the report day's page has charts and notes. Other days have their alerts and metrics, which stay valid.
    """

    def __init__(self, derived: DerivedResults, results: Results) -> None:
        self._history, self._results = derived, results

    def render_pages(self, summary: PenSummary) -> Iterator[tuple[Path, bytes]]:
        """Render the pages one at a time, skipping each other day's whose file ends with the hash of its inputs.

        Args:
            summary: The summary of the report day.

        Yields:
            Each page's path, relative to the output directory, and its content.
        """
        history, results = self._history, self._results
        context = {"summary": summary, "start_text": results.start, "notes": results.notes, "day": None}
        if history.days:
            index = history.report_day_index
            context |= self._build_day_context(index) | self._build_image_context(index)
            context |= self._build_chart_context(index)
        yield Path("report.html"), render_template("day.html", **context, daily_url_prefix="daily/")
        for index, day in enumerate(history.days):
            path = Path("daily", f"{day.date}.html")
            if day.date and index == history.report_day_index:
                yield path, render_template("day.html", **context, daily_url_prefix="")
            elif day.date and (page := self._render_outdated_page(index, results.out / path)):
                yield path, page

    def _render_outdated_page(self, day_index: int, path: Path) -> bytes | None:
        """Render the page of a day other than the report day, unless the file at `path` is up to date."""
        history, day = self._history, self._history.days[day_index]
        context = self._build_day_context(day_index) | {"summary": build_pen_summary(history, day_index)}
        metrics_key = history.day_states[day.date].metrics_key
        trailer = f"<!-- {compute_digest(hash_package(), metrics_key, day.expected_head_count, context)} -->".encode()
        with suppress(OSError):
            if path.read_bytes().endswith(trailer):
                return None
        context |= self._build_image_context(day_index)
        return render_template("day.html", **context, daily_url_prefix="") + trailer

    @cached_property
    def _pig_rows_by_date(self) -> dict[dt.date | None, list[dict[str, Any]]]:
        rows_by_date: dict[dt.date | None, list[dict[str, Any]]] = {}
        for values in zip(*(column.tolist() for _, column in self._results.daily.items()), strict=True):
            row = dict(zip(self._results.daily.columns, values, strict=True))
            rows_by_date.setdefault(row["date"], []).append(row)
        return rows_by_date | {None: self._results.pigs.assign(status="", reason="").to_dict("records")}

    @cached_property
    def _pen_rows_by_date(self) -> dict[dt.date | None, dict[str, Any]]:
        return {row["date"]: row for row in self._results.pen.to_dict("records")}

    def _build_day_context(self, day_index: int) -> dict[str, Any]:
        """Return the template variables that every day's page has, apart from those that its metrics determine."""
        history, day = self._history, self._history.days[day_index]
        previous_date, next_date = (
            history.days[index].date if 0 <= index < len(history.days) else None
            for index in (day_index - 1, day_index + 1)
        )
        rows = sorted(self._pig_rows_by_date.get(day.date, []), key=lambda row: row["status"] != CHECK)
        names, weights = history.get_names_on(day.date), history.weights.by_day[day_index]
        return {
            "rows": rows,
            "pen_row": self._pen_rows_by_date.get(day.date),
            "margins_pct": {pig_id: round(weight.vs_pen_margin_pct, 0) for pig_id, weight in weights.items()},
            "names": {row["pig_id"]: names[row["pig_id"]] for row in rows if row["pig_id"] in names},
            "image_size": history.image_size,
            "previous_date": previous_date,
            "next_date": next_date,
        }

    def _build_image_context(self, day_index: int) -> dict[str, Any]:
        day = self._history.days[day_index]
        labels = annotators.layout_labels(day.preview_overlay.contours, self._history.image_size)
        return {"day": day, "thumbnails": {pig.pig_id: pig.thumbnail for pig in day.pigs}, "labels": labels}

    def _build_chart_context(self, day_index: int) -> dict[str, Any]:
        """Return the template variables that only the report day's page has."""
        history, day, last_day = self._history, self._history.days[day_index], self._history.days[-1]
        partial_day = last_day is not day and {"day": last_day, "pen_row": self._pen_rows_by_date.get(last_day.date)}
        return {
            "partial_day": partial_day,
            "names": history.get_names_on(day.date),
            "heat_map": annotators.draw_heat_map(day),
            "day_charts": build_day_charts(day),
            "pen_charts": build_pen_charts(history, self._results.pen, day),
            "pig_charts": build_pig_charts(
                self._results.daily, self._results.pen, day.date, [pig.pig_id for pig in day.pigs]
            ),
            "target_kg": history.settings.pen.target_weight_kg,
            "forecast": history.forecast,
            "ready_dates_by_count": self._select_ready_dates(),
            "curve": history.weights.curve,
            "associations": [
                (association, self._format_correction_row(day, association))
                for association in day.uncertain_associations
            ],
        }

    def _select_ready_dates(self) -> dict[int, ReadyDate]:
        """Return the ready dates of the first pig and of each quarter of the pen, by the number of pigs."""
        forecast = self._history.forecast
        if not (forecast and forecast.has_growth_rate and forecast.by_pig_count):
            return {}
        counts = [1, *(math.ceil(len(forecast.by_pig_count) * quarter / 4) for quarter in range(1, 5))]
        return {count: forecast.by_pig_count[count - 1] for count in counts}

    def _format_correction_row(self, day: DayMetrics, association: UncertainAssociation) -> str | None:
        """Return an events-file row that corrects the later tracklet. That file cannot refer to undated video."""
        if day.date is None:
            return None
        history = self._history
        x_px, y_px = (
            np.multiply(association.later_position.position_px, history.get_reference_size(day)) / history.image_size
        )
        return (
            f"{format_timestamp(association.later_position.time_s, history.settings.zone)},is,?,{x_px:.0f},{y_px:.0f}"
        )
