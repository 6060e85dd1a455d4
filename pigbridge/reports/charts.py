"""Charts as inline SVG, styled by the page's CSS. A missing value is drawn as a gap."""

import datetime as dt
import functools
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pygal
from markupsafe import Markup
from pygal.style import Style

from pigbridge.reports.pen_summary import format_day

_FONT_SIZE_PX = 13
_MAX_DATE_LABELS = 4
_CHART_CACHE_SIZE = 1000
"""Most charts are unchanged after an edit in `serve`, and drawing them takes much of a report's time."""
_MAX_DAYS_WITH_MARKERS = 8
"""A longer chart has a marker only on a day between two gaps."""


def draw_daily_chart(
    label: str, days: Sequence[dt.date], series: dict[str, Sequence[float]], range_values: Sequence[float] = ()
) -> Markup | None:
    """Draw a line chart with one value per day.

    Args:
        label: The chart's accessible name.
        days: Consecutive dates.
        series: One value per day for each line, by the line's CSS class. It must include "primary".
        range_values: Further values that the y axis must include.

    Returns:
        The SVG, or None if there are fewer than two days or the primary series is all NaN.
    """
    values = np.array(list(series.values()), float)
    return _draw_cached_daily_chart(label, tuple(days), tuple(series), values.tobytes(), tuple(range_values))


@functools.lru_cache(maxsize=_CHART_CACHE_SIZE)
def _draw_cached_daily_chart(
    label: str, days: tuple[dt.date, ...], names: tuple[str, ...], value_bytes: bytes, range_values: tuple[float, ...]
) -> Markup | None:
    series = dict(zip(names, np.frombuffer(value_bytes).reshape(len(names), -1), strict=True))
    primary = series["primary"]
    if len(days) < 2 or np.isnan(primary).all():
        return None
    all_values = np.concatenate([*series.values(), range_values]).astype(float)
    y_min, y_max = np.floor(np.nanmin(all_values)), np.ceil(np.nanmax(all_values))
    label_indices = range(len(days) - 1, -1, -int(np.ceil(len(days) / _MAX_DATE_LABELS)))
    x_labels = [{"label": format_day(days[index]), "value": index} for index in label_indices]
    chart = pygal.XY(
        **_build_chart_config(), x_labels=x_labels, xrange=(0, len(days) - 1), range=(y_min, max(y_max, y_min + 1))
    )
    for name, values in series.items():
        chart.add(name, [(index, None if pd.isna(value) else value) for index, value in enumerate(values.tolist())])
    has_value = np.pad(np.isfinite(primary), 1)
    marker_indices = np.flatnonzero(
        has_value[1:-1] & ((len(days) <= _MAX_DAYS_WITH_MARKERS) | ~(has_value[:-2] | has_value[2:]))
    )
    chart.add("dots", [(index, primary[index]) for index in marker_indices.tolist()], show_dots=True, stroke=False)
    return _render_svg(chart, label, [*series, "primary"])


def draw_hourly_chart(label: str, values: Sequence[float], y_max: float | None = None) -> Markup | None:
    """Draw one bar per hour from midnight, or return None if all `values` are NaN."""
    if pd.isna(values).all():
        return None
    x_labels = [f"{hour}:00" for hour in range(len(values))]
    chart = pygal.Bar(**_build_chart_config(), x_labels=x_labels, x_labels_major_every=6, show_minor_x_labels=False)
    chart.config.range = 0, y_max or max(np.nanmax(values), 1)
    chart.add("primary", [None if pd.isna(value) else value for value in values])
    return _render_svg(chart, label, ["primary"])


def draw_weight_fit_chart(fit_points: Sequence[tuple[float, float, bool]]) -> Markup:
    """Draw `WeightEstimates.fit_points` as a scatter plot of estimated against scale weight."""
    limits = (
        np.floor(min(min(point[:2]) for point in fit_points) - 1),
        np.ceil(max(max(point[:2]) for point in fit_points) + 1),
    )
    chart = pygal.XY(**_build_chart_config() | {"height": 240}, xrange=limits, range=limits)
    chart.add("pen", [(limit, limit) for limit in limits])
    for is_pen_mean in (False, True):
        chart.add("dots", [point[:2] for point in fit_points if point[2] == is_pen_mean], show_dots=True, stroke=False)
    return _render_svg(chart, "Estimated against scale weight", ["pen", "primary", "mean"])


def _build_chart_config() -> dict[str, Any]:
    style = Style(label_font_size=_FONT_SIZE_PX, major_label_font_size=_FONT_SIZE_PX)
    return {
        "width": 330,
        "height": 150,
        "margin": 6,
        "margin_right": 22,
        "style": style,
        "css": [],
        "js": [],
        "show_legend": False,
        "show_dots": False,
        "allow_interruptions": True,
        "truncate_label": -1,
        "min_scale": 2,
        "max_scale": 4,
    }


def _render_svg(chart: pygal.Graph, label: str, series_classes: list[str]) -> Markup:
    """Render only the axes and series, without pygal's scripts, tooltips and generation date."""
    tree = ElementTree.fromstring(chart.render())
    for element in tree.iter():
        element.tag = element.tag.partition("}")[2]
        element[:] = [
            child for child in element if child.tag.partition("}")[2] in ("g", "path", "text", "circle", "rect")
        ]
        classes = element.get("class", "").split()
        if "series" in classes:
            element.set("class", series_classes[int(classes[1].removeprefix("serie-"))])
        element[:] = [child for child in element if not {"background", "tooltip"} & {*child.get("class", "").split()}]
    tree.attrib = {"viewBox": tree.attrib["viewBox"], "class": "chart", "role": "img", "aria-label": label}
    return Markup(ElementTree.tostring(tree, "unicode"))
