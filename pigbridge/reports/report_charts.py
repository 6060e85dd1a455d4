"""Selects the data and titles of the charts in the HTML report."""

import datetime as dt

import numpy as np
import pandas as pd
from markupsafe import Markup

from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.baselines import suppress_nan_warnings
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE, DayMetrics
from pigbridge.reports import charts

ChartsByTitle = dict[str, Markup]
_DEFAULT_PIG_CHART_DAYS = 28
_MIN_COVERAGE = 0.5
"""Fraction of an hour, or of a pig's median observed time per day. A total over less time would look like a decline."""


def build_day_charts(day: DayMetrics) -> ChartsByTitle:
    """Draw a dated day's walking, lying and video coverage by hour."""
    if not (day.date and day.pigs):
        return {}
    unit = "m" if np.isfinite(day.get_pig_hourly("distance_m")).all() else "px"
    with suppress_nan_warnings():
        distance, observed_s, lying_s, standing_s = (
            day.get_pig_hourly(name).sum(axis=0) for name in (f"distance_{unit}", "observed_s", "lying_s", "standing_s")
        )
        is_covered = np.array(day.hourly_video_s) >= _MIN_COVERAGE * 3600
        values_and_maxima = {
            f"Walking by hour, {unit} a pig": (np.where(is_covered, 3600 * distance / observed_s, np.nan), None),
            "Lying by hour, %": (100 * lying_s / (lying_s + standing_s), 100),
            "Video by hour, minutes": (np.array(day.hourly_video_s) / 60, 60),
        }
    return _drop_empty_charts(
        {title: charts.draw_hourly_chart(title, *arguments) for title, arguments in values_and_maxima.items()}
    )


def build_pen_charts(history: PenHistory, pen_table: pd.DataFrame, day: DayMetrics) -> ChartsByTitle:
    """Draw the pen's daily metrics from the start of the batch to `day`, and the fit of the weight curve."""
    fit_points, target_kg = history.weights.fit_points, history.settings.pen.target_weight_kg
    fit_charts = (
        {"The weight curve against the scale, kg": charts.draw_weight_fit_chart(fit_points)}
        if len(fit_points) > 1
        else {}
    )
    if day.date is None:
        return fit_charts
    days = _list_dates(pen_table[pen_table["batch"] == day.batch_number]["date"].min(), day.date)
    rows = pen_table.set_index("date").reindex(days)
    series = {"low": rows["mean_weight_low_kg"], "high": rows["mean_weight_high_kg"], "primary": rows["mean_weight_kg"]}
    title = f"Mean weight against the target of {target_kg:g} kg" if target_kg else "Mean weight, kg"
    daily_charts = {
        title: charts.draw_daily_chart(title, days, series | ({"target": [target_kg] * len(days)} if target_kg else {}))
    }
    for title, column in (
        ("Lying, %", "lying_pct"),
        ("Huddling, %", "huddling_pct"),
        ("Video, %", "video_coverage_pct"),
    ):
        daily_charts[title] = charts.draw_daily_chart(title, days, {"primary": rows[column]}, (0, 100))
    return _drop_empty_charts(daily_charts) | fit_charts


def build_pig_charts(
    daily_table: pd.DataFrame,
    pen_table: pd.DataFrame,
    last_date: dt.date | None,
    pig_ids: list[int],
    max_days: int = _DEFAULT_PIG_CHART_DAYS,
) -> dict[int, ChartsByTitle]:
    """Draw each pig's weight, walking and feeding against the pen's.

    A pig's line has a gap on each day with an identity confidence below `MIN_IDENTITY_CONFIDENCE`.

    Args:
        daily_table: As `Results.daily`.
        pen_table: As `Results.pen`.
        last_date: The last day to draw, which must have a row in `pen_table`. None gives no charts.
        pig_ids: The pigs to draw.
        max_days: The most days to draw. A chart never begins before the batch of `last_date`.

    Returns:
        The charts by pig ID, without the pigs that have none.
    """
    if last_date is None:
        return {}
    batch_rows = pen_table[pen_table["batch"] == pen_table.set_index("date")["batch"][last_date]]
    days = _list_dates(max(batch_rows["date"].min(), last_date - dt.timedelta(max_days - 1)), last_date)
    rows = daily_table[daily_table["date"].isin(days) & (daily_table["observed_s"] > 0)]
    if len(days) < 2 or rows.empty:
        return {}
    is_covered = rows["observed_s"] >= _MIN_COVERAGE * rows.groupby("pig_id")["observed_s"].transform("median")
    unit = "m" if rows["distance_m"].notna().any() else "px"
    rows = rows.assign(
        distance=rows[f"distance_{unit}"].where(is_covered), feeder_min=rows["feeder_s"].where(is_covered) / 60
    )
    pen_medians = rows.groupby("date")[["distance", "feeder_min"]].median().reindex(days)
    pen_mean_kg = pen_table.set_index("date")["mean_weight_kg"].reindex(days)
    charts_by_pig = {}
    for pig_id, pig_rows in rows[rows["identity_confidence"] >= MIN_IDENTITY_CONFIDENCE].groupby("pig_id"):
        if pig_id in pig_ids:
            by_date = pig_rows.set_index("date").reindex(days)
            weight_series = {
                "pen": pen_mean_kg,
                "low": by_date["weight_low_kg"],
                "high": by_date["weight_high_kg"],
                "primary": by_date["weight_kg"],
            }
            pig_charts = {"Weight, kg": charts.draw_daily_chart("Weight", days, weight_series)}
            for title, column in ((f"Walking, {unit} a day", "distance"), ("Feeding, minutes a day", "feeder_min")):
                series = {"pen": pen_medians[column], "primary": by_date[column]}
                pig_charts[title] = charts.draw_daily_chart(title.partition(",")[0], days, series, (0,))
            charts_by_pig[pig_id] = _drop_empty_charts(pig_charts)
    return {pig_id: pig_charts for pig_id, pig_charts in charts_by_pig.items() if pig_charts}


def _list_dates(first_date: dt.date, last_date: dt.date) -> list[dt.date]:
    return [first_date + dt.timedelta(offset) for offset in range((last_date - first_date).days + 1)]


def _drop_empty_charts(charts_by_title: dict[str, Markup | None]) -> ChartsByTitle:
    return {title: chart for title, chart in charts_by_title.items() if chart}
