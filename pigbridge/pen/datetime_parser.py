"""Parses the dates and times in spreadsheet cells. Ambiguous text raises ValueError."""

import functools
import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dateutil import parser as dateutil_parser

# A year outside this range is a typing error, or comes from a clock that was never set.
_MIN_YEAR = 1990
_MAX_YEAR = 2099
_NUMERIC_DATE_PATTERN = re.compile(r"(?<![\d./-])(\d{1,2}) ?([./-]) ?(\d{1,2}) ?\2 ?(\d{4}|\d{2})(?!\d)")
"""A date that ends with the year. Groups 1 and 3 are the day and month in either order, and 2 is the separator."""
_TIME_PATTERN = re.compile(
    r"""(?:^|(?<=[ T_,]))(?P<hour>\d{1,2})
    (?::|\.(?=\d\d(?:\.\d\d)?(?:$|\s?[ap+-]|\s[a-z])))(?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?P<fraction>[.,]\d+)?)?
    (?!\d)(?:\s?(?P<meridiem>[ap])\.?\s?m\b\.?)?
    (?:\s?\(?(?:(?:UTC|GMT)\s?)?(?P<sign>[-+\u2212])(?P<hours>\d{1,2}):?(?P<minutes>\d\d)?\)?(?:\s[a-z(].*)?
    |\s?\(?(?P<zone>(?-i:[A-Z]{1,5})|utc|gmt|z)\b\)?)?""",
    re.IGNORECASE | re.VERBOSE,
)
"""A time of day, followed optionally by a UTC offset (`sign`, `hours`, `minutes`) or an abbreviation (`zone`)."""
_COMPACT_DATETIME_PATTERN = re.compile(r"(\d{8})[T_ ]?(\d\d)(\d\d)(\d\d)(?!\d)")
_UNIX_TIME_PATTERN = re.compile(r"1\d{9}(\.\d+)?|(?P<milliseconds>1\d{12})")
_SERIAL_DATE_PATTERN = re.compile(r"[3-7]\d{4}([.,]\d+)?")
_DATE_CACHE_SIZE = 4096


class PartialDateTime(NamedTuple):
    """The date and the time of day in one cell. A part that the cell lacks is None."""

    day: date | None = None
    time_of_day: time | None = None
    """Aware if the cell gives a time zone or an offset."""
    has_seconds: bool = False

    def with_date_from(self, other: "PartialDateTime") -> "PartialDateTime":
        """Fill in a missing date from another cell. If this cell is empty, return the other."""
        return self if self.day else other if not self.time_of_day else self._replace(day=other.day)

    def to_unix_s(self, zone: tzinfo) -> float:
        """Convert to Unix time, by default at midnight and in `zone`. Raise ValueError if there is no date."""
        if not self.day:
            raise ValueError(f'"{self.time_of_day or ""}" is not a complete date. Write it as 2027-01-02.')
        time_of_day = self.time_of_day or time.min
        return datetime.combine(self.day, time_of_day, time_of_day.tzinfo or zone).timestamp()

    def to_exact_unix_s(self, zone: tzinfo) -> float:
        """As `to_unix_s`, but raise ValueError without seconds, which are needed to match a moving pig."""
        unix_s = self.to_unix_s(zone)
        if not self.time_of_day:
            raise ValueError("it has a date but no time of day.")
        if not self.has_seconds:
            raise ValueError(
                f'"{self.time_of_day:%H:%M}" has no seconds. A spreadsheet may have dropped them on saving.'
            )
        return unix_s


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Infer whether the day comes first from dates whose day is over 12. None if they are absent or contradictory."""
    orders = set()
    for text in texts:
        if match := _NUMERIC_DATE_PATTERN.match(text):
            first, second = int(match[1]), int(match[3])
            if 1 <= min(first, second) <= 12 < max(first, second) <= 31:
                orders.add(first > second)
    return orders.pop() if len(orders) == 1 else None


def parse_datetime(text: str, day_first: bool | None, zone: ZoneInfo, *, is_date: bool = False) -> PartialDateTime:
    """Parse a cell that holds a date, a time of day, both, or a Unix time.

    Args:
        text: The cell's text, which may be empty.
        day_first: Whether 03/04/2027 is 3 April. None if that is not known.
        zone: The pen's time zone, against which abbreviations such as CET are resolved.
        is_date: Whether text such as 02.01.27 is a date rather than a time of day.

    Returns:
        The parts that the cell contains.

    Raises:
        ValueError: If the text is invalid or ambiguous.
    """
    if unix_match := _UNIX_TIME_PATTERN.fullmatch(text):
        utc_datetime = datetime.fromtimestamp(float(text) / (1000 if unix_match["milliseconds"] else 1), UTC)
        return PartialDateTime(utc_datetime.date(), utc_datetime.timetz(), True)
    expanded = _COMPACT_DATETIME_PATTERN.sub(r"\1 \2:\3:\4", text)
    time_matches = [
        match for match in _TIME_PATTERN.finditer(expanded) if ":" in match[0] or match.start() or not is_date
    ]
    if not time_matches:
        return PartialDateTime(_parse_date(text, day_first) if text else None)
    match = time_matches[-1]
    date_text = f"{expanded[: match.start()].rstrip('T')} {expanded[match.end() :]}".strip(" _,")
    day = _parse_date(date_text, day_first) if date_text else None
    return PartialDateTime(day, _parse_time(match, zone), bool(match["second"]))


def _parse_time(match: re.Match[str], zone: ZoneInfo) -> time:
    hour = int(match["hour"])
    explicit_zone = _resolve_zone_abbreviation(match["zone"].upper(), zone) if match["zone"] else None
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + (12 if match["meridiem"] in "pP" else 0)
    microseconds = int((match["fraction"] or "")[1:7].ljust(6, "0"))
    try:
        if match["sign"]:  # GMT+1 is an hour ahead of UTC here, although POSIX and dateutil read it as behind
            offset = timedelta(hours=int(match["hours"]), minutes=int(match["minutes"] or 0))
            explicit_zone = timezone(offset if match["sign"] == "+" else -offset)
        return time(hour, int(match["minute"]), int(match["second"] or 0), microseconds, explicit_zone)
    except ValueError as error:
        raise ValueError(f'"{match[0]}" is not a time of day.') from error


@functools.lru_cache
def _resolve_zone_abbreviation(abbreviation: str, zone: ZoneInfo) -> tzinfo:
    """Resolve UTC or one of the abbreviations of `zone`. Others are rejected, since CST and the like are ambiguous."""
    if abbreviation in ("UTC", "GMT", "Z"):
        return UTC
    for sample in (datetime(_MAX_YEAR, month, 1, tzinfo=zone) for month in (1, 7)):
        if sample.tzname() == abbreviation:
            return timezone(sample.utcoffset() or timedelta())
    raise ValueError(f'"{abbreviation}" is not a time zone of {zone.key}. Write its offset, as in +01:00.')


@functools.lru_cache(_DATE_CACHE_SIZE)
def _parse_date(text: str, day_first: bool | None) -> date:
    """Parse a complete date. One with dots as separators has the day first, unless `day_first` is False."""
    match = _NUMERIC_DATE_PATTERN.search(text)
    if match and day_first is None and match[2] != "." and len({int(match[1]), int(match[3])} & set(range(1, 13))) == 2:
        as_day_first, as_month_first = (dateutil_parser.parse(match[0], dayfirst=order) for order in (True, False))
        raise ValueError(
            f'"{text}" could be {as_day_first.day} {as_day_first:%B} or {as_month_first.day} {as_month_first:%B}. '
            f"Write it as {as_day_first:%Y-%m-%d}, or put day_first = true or false in the pen file."
        )
    if _SERIAL_DATE_PATTERN.fullmatch(text):
        raise ValueError(f'"{text}" is a spreadsheet\'s number for a date. Format that column as dates.')
    is_day_first = bool(match) and day_first is not False
    try:
        # dateutil fills missing fields from `default`, so two different defaults reveal an incomplete date.
        parsed, reparsed = (
            dateutil_parser.parse(text, dayfirst=is_day_first, ignoretz=True, default=datetime(2000 + n, n, n))
            for n in (1, 2)
        )
    except (ValueError, ArithmeticError):
        parsed, reparsed = datetime.min, datetime.max
    if parsed != reparsed or parsed.time() != time.min or (text.isdecimal() and len(text) != len("20270102")):
        raise ValueError(f'"{text}" is not a complete date. Write it as 2027-01-02.')
    if not _MIN_YEAR <= parsed.year <= _MAX_YEAR:
        raise ValueError(f'the year of "{text}" cannot be right.')
    return parsed.date()
