"""Timestamps and part numbers in the paths that recorders write."""

from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pigbridge.video.filename_parser import DirectoryContext, compute_sort_key, parse_filename_times

TIMESTAMPS = st.datetimes(datetime(2005, 1, 1), datetime(2099, 12, 31)).map(lambda time: time.replace(microsecond=0))
PREFIXES = st.sampled_from(
    ["", "pen3_", "ch01_", "Pen 12 ", "/srv/2021/192.168.1.64_01_", "/backup_20260101_120000/a-"]
)
SUFFIXES = st.sampled_from([".mp4", "_main.dav", "_001.mkv", " (1).avi", "_amber.mp4", "_zone2.ts"])
TIME_FORMATS = [
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M%S",
    "%Y-%m-%d %H.%M.%S",
    "%Y-%m-%dT%H-%M-%S",
    "%Y_%m_%d-%Hh%Mm%Ss",
    "%Y-%m-%d at %I.%M.%S %p",
    "%Y%m%d_%I%M%S%p",
    "%d-%b-%Y %H.%M.%S",
    "%B %d, %Y at %I.%M.%S %p",
]
OFFSET_FORMATS = st.sampled_from(["%z", " GMT%z", "_UTC%z"])
OFFSETS_MIN = st.sampled_from([0, 60, 120, 330, 345, 480, 780, -180, -210, -300, -600])
NAME_TOKENS = [*"0123456789_-/.: +TZ", "2027", "01", "pm", "UTC", "Jan", "\u017fep"]


def parse_unique_time(name):
    candidates = parse_filename_times(name)
    return candidates[0] if len(candidates) == 1 else None


def assert_parses_plausibly(text):
    """Check that `text` gives only plausible times, and that a valid name in a directory called `text` is parsed."""
    assert all(2005 <= time.year <= 2099 for time in parse_filename_times(text))
    assert parse_filename_times(f"{text}/20270102_083005.mp4") == [datetime(2027, 1, 2, 8, 30, 5)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pen 2027-01-02 08.30.05 PM.mp4", "2027-01-02T20:30:05"),
        ("2027-01-02 at 12.30.05\u202fAM.mov", "2027-01-02T00:30:05"),
        ("2027-1-2 8.30 p.m..mp4", "2027-01-02T20:30:00"),
        ("pen3@20270102083005+0000.mp4", "2027-01-02T08:30:05+00:00"),
        ("Pen 3 (a1b2) - 2027-01-02 - 08.30.05-0500.mp4", "2027-01-02T08:30:05-05:00"),
        ("2027-01-02T08:30:05+05:30.mp4", "2027-01-02T08:30:05+05:30"),
        ("2027-01-02T08-30-05-05-00.mp4", "2027-01-02T08:30:05-05:00"),
        ("2027-01-02T08_30_05+01_00.mp4", "2027-01-02T08:30:05+01:00"),
        ("PEN_2027-01-02_08-30-05_UTC.mp4", "2027-01-02T08:30:05+00:00"),
        ("20270102_083005 UTC+2.mp4", "2027-01-02T08:30:05+02:00"),
        ("2027-01-02T08-30-05.123Z.mp4", "2027-01-02T08:30:05.123+00:00"),
        ("2027-01-02T08-30-05-123Z.mp4", "2027-01-02T08:30:05.123+00:00"),
        ("2027-01-02_08-30-05-250000.mp4", "2027-01-02T08:30:05.250"),
        ("PXL_20270102_083005123.mp4", "2027-01-02T08:30:05+00:00"),
        ("1798878605250.mp4", "2027-01-02T08:30:05.250+00:00"),
        ("Front Door - 2-9-2020, 11.21.12pm.mp4", "2020-02-09T23:21:12"),
        ("Pen 3 1-2-2027, 08.30.05 GMT+1 - 1-2-2027, 09.00.00 GMT+1.mp4", "2027-01-02T08:30:05+01:00"),
        ("25.12.2027 08.30.05.mp4", "2027-12-25T08:30:05"),
        ("12-25-2027_083005.mp4", "2027-12-25T08:30:05"),
        ("25-12-2027_083005_0001.mp4", "2027-12-25T08:30:05"),
        ("25.12.2027 08.30.05-09.00.00.mp4", "2027-12-25T08:30:05"),
        ("pen3-1-2027-01-02_08-30-05.mp4", "2027-01-02T08:30:05"),
        ("25122027_083005.mp4", "2027-12-25T08:30:05"),
        ("03-03-2027 08.30.05.mp4", "2027-03-03T08:30:05"),
        ("/media/frigate/recordings/2027-01-02/08/pen3/30.05.mp4", "2027-01-02T08:30:05+00:00"),
        ("recordings/2027-01-02/08/12/30.05.mp4", "2027-01-02T08:30:05+00:00"),
        ("recordings/2027-01/02/08/pen3/30.05.mp4", "2027-01-02T08:30:05"),
        ("record/20270102/08/30.mp4", "2027-01-02T08:30:00"),
        ("2027/01/02/pen3/083005.mp4", "2027-01-02T08:30:05"),
        ("2027/01/02_083005.mp4", "2027-01-02T08:30:05"),
        ("2027-01-02/pen3_08-30-05.mp4", "2027-01-02T08:30:05"),
        ("20270102_0830.mp4", "2027-01-02T08:30:00"),
        ("20270102_0000.mp4", "2027-01-02T00:00:00"),
        ("20270102_000001.mp4", "2027-01-02T00:00:01"),
        ("20270102_0800-0900.mp4", "2027-01-02T08:00:00"),
        ("20270102_083005-090000.mp4", "2027-01-02T08:30:05"),
        ("20270102_083005-0001.mp4", "2027-01-02T08:30:05"),
        ("2027-01-02T08.30.05-09.00.00.mp4", "2027-01-02T08:30:05"),
    ],
)
def test_name_gives_time_and_utc_offset(name, expected):
    assert parse_unique_time(name).isoformat() == datetime.fromisoformat(expected).isoformat()


@pytest.mark.parametrize(
    "name",
    [
        "pen3_20270102_0001.mp4",
        "2027-01-02/0002.mp4",
        "2027-01-02/GX010042.MP4",
        "03-04-2027 08.30.05.mp4",
        "30.05.mp4",
    ],
)
def test_counters_and_ambiguous_dates_give_no_unique_time(name):
    assert parse_unique_time(name) is None


@settings(max_examples=300)
@given(TIMESTAMPS, st.sampled_from(TIME_FORMATS), PREFIXES, SUFFIXES)
def test_local_time_round_trips(timestamp, time_format, prefix, suffix):
    assert parse_unique_time(f"{prefix}{timestamp:{time_format}}{suffix}") == timestamp


@settings(max_examples=300)
@given(TIMESTAMPS, st.sampled_from(TIME_FORMATS), OFFSET_FORMATS, OFFSETS_MIN, PREFIXES, SUFFIXES)
def test_time_with_utc_offset_round_trips(timestamp, time_format, offset_format, offset_min, prefix, suffix):
    timestamp = timestamp.replace(tzinfo=timezone(timedelta(minutes=offset_min)))
    assert parse_unique_time(f"{prefix}{timestamp:{time_format}{offset_format}}{suffix}") == timestamp


@settings(max_examples=200)
@given(TIMESTAMPS, st.sampled_from(["%d-%m-%Y %H.%M.%S", "%m-%d-%Y_%H%M%S", "%d.%m.%Y %I.%M.%S %p"]))
def test_day_and_month_order_is_never_guessed(timestamp, time_format):
    name = f"pen_{timestamp:{time_format}}.mp4"
    assert timestamp in parse_filename_times(name)
    assert parse_unique_time(name) == (timestamp if timestamp.day > 12 or timestamp.day == timestamp.month else None)


@given(st.text(max_size=40) | st.text("0123456789_-/.", max_size=40))
@example("20000101_083005.mp4")
def test_arbitrary_text_gives_plausible_time_or_none(text):
    assert_parses_plausibly(text)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(NAME_TOKENS), max_size=20))
@example(["01", "\u017fep", "2027", " ", "01", "01"])
def test_timestamp_like_text_gives_plausible_time_or_none(tokens):
    assert_parses_plausibly("".join(tokens))


@pytest.mark.parametrize(
    ("numbers", "is_counter"),
    [
        ([f"{part:04}" for part in range(1, 13)], True),
        ([f"{part:04}" for part in range(3)], True),
        ([f"{part:04}" for part in range(50, 130)], True),
        (["000001", "000002"], True),
        (["0000", "0015", "0030"], False),
        (["0830", "0831"], False),
        ([f"{hour:02}{minute:02}" for hour in range(2) for minute in range(60)], False),
    ],
)
def test_sibling_files_distinguish_counter_from_time(numbers, is_counter):
    names = [f"pen3_20270102_{number}.mp4" for number in numbers]
    context = DirectoryContext(names)
    assert {not parse_filename_times(name, context.infer_hints(name)) for name in names} == {is_counter}


@given(st.lists(st.integers(0, 5000), unique=True), st.sampled_from(["{}.avi", "day {}/a.mp4", "pen_3_part{}.mp4"]))
def test_parts_sort_numerically(numbers, template):
    expected = [template.format(number) for number in sorted(numbers)]
    assert sorted(map(template.format, numbers), key=compute_sort_key) == expected
