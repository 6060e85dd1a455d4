"""The SVG charts."""

import re
from datetime import date, timedelta

import numpy as np

from pigbridge.reports.charts import draw_daily_chart

DAYS = [date(2027, 1, 2) + timedelta(offset) for offset in range(10)]


def test_daily_chart_draws_missing_values_as_gaps():
    values = [1, 2, np.nan, np.nan, 3, np.nan, 5, 6, 7, 8]
    chart = draw_daily_chart("Weight", DAYS, {"pen": range(10), "primary": values})
    paths = re.findall(r'<path d="M([^"]+)"', chart.partition('class="primary"')[2])
    assert [len(path.split()) // 2 for path in paths if "L" in path.strip("L ")] == [2, 4]
    assert chart.count("<circle") == 1


def test_daily_chart_is_omitted_without_primary_values():
    assert draw_daily_chart("Weight", DAYS, {"pen": range(10), "primary": [np.nan] * 10}) is None
