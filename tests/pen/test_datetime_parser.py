"""Parsing dates and times from cells."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.pen.datetime_parser import parse_datetime

PARIS = ZoneInfo("Europe/Paris")
EXPECTED_UNIX_S = datetime(2027, 1, 2, 7, 30, tzinfo=UTC).timestamp()
DATETIMES = st.datetimes(datetime(2005, 1, 1), datetime(2060, 1, 1)).map(lambda value: value.replace(microsecond=0))


@pytest.mark.parametrize(
    "text",
    [
        *(f"2027-01-02 {time}" for time in ("08:30 GMT+1", "02:30 UTC-05:00", "08:30 CET", "09:30 CEST", "8:30 am")),
        *("2027-01-02T07:30:00.000Z", "02.01.2027 08.30.00", "20270102083000", f"{EXPECTED_UNIX_S:.0f}"),
        "Sat Jan 02 2027 13:00:00 GMT+0530 (India Standard Time)",
    ],
)
def test_equivalent_notations_parse_to_same_time(text):
    assert parse_datetime(text, None, PARIS, is_date=True).to_unix_s(PARIS) == EXPECTED_UNIX_S


@given(
    value=DATETIMES,
    offset_quarter_hours=st.integers(-48, 52),
    date_format=st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%d-%b-%Y"]),
    time_format=st.sampled_from([" %H:%M:%S%z", " %I:%M:%S %p %Z", ", %H:%M:%S GMT%z"]),
)
def test_formatted_datetime_round_trips(value, offset_quarter_hours, date_format, time_format):
    value = value.replace(tzinfo=timezone(timedelta(minutes=15 * offset_quarter_hours)))
    assert parse_datetime(value.strftime(date_format + time_format), True, PARIS).to_unix_s(PARIS) == value.timestamp()
