"""Parses the paths that video recorders write, for the start time, the camera ID and the order of numbered parts."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone

from natsort import natsort_keygen, ns

MIN_VALID_YEAR = 2005
"""Cameras whose clock was never set start in 1970 or 2000."""
_PATH_TAIL_COMPONENTS = 5
"""The file name and the parent directories that may contain its date. Changing it invalidates stored stat hashes."""
_MISSING_PART_ALLOWANCE = 2
"""A counter may lack half its values, plus this many. Raising it parses times just after midnight as counters."""
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)

_YEAR = r"(?P<year>20\d\d)"
_MONTH_NAME = rf"(?<![a-z])(?P<month>{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)})"
_YEAR_FIRST_DATES = (
    rf"{_YEAR}(?P<delimiter>[-_.]?)(?P<month>\d\d)(?P=delimiter)(?P<day>\d\d)",
    rf"{_YEAR}(?P<delimiter>[-_. ])(?P<month>\d\d?)(?P=delimiter)(?P<day>\d\d?)(?!\d)",
)
_LENIENT_DATE = rf"{_YEAR}[-_./]?(?P<month>\d\d)[-_./]?(?P<day>\d\d)"
"""This also matches the end of 25-12-2027_083005, so it is tried last."""
_MONTH_NAME_DATES = (
    rf"(?P<day>\d\d?)[-_. ]?{_MONTH_NAME}[-_., ]{{0,2}}{_YEAR}",
    rf"{_MONTH_NAME}[-_. ]?(?P<day>\d\d?)[-_., ]{{1,2}}{_YEAR}",
    rf"{_YEAR}[-_. ]?{_MONTH_NAME}[-_. ]?(?P<day>\d\d?)(?!\d)",
)
_YEAR_LAST_DATES = (
    rf"(?P<day>\d\d?)[-_.](?P<month>\d\d?)[-_.](?P<ambiguous_order>){_YEAR}",
    rf"(?P<day>\d\d)(?P<month>\d\d)(?P<ambiguous_order>){_YEAR}(?!\d)",
)
_DATE_TIME_SEPARATOR = r"(?P<separator>[-_., T]{0,3}|[-_ ]at[-_ ])"
_AM_OR_PM = r"[-_ \u00a0\u202f]?(?P<meridiem>[ap])\.?m(?![a-z\d])"
_FRACTION = r"(?:(?P<fraction>[.,]\d{1,9}|[-_]?\d{3}(?=Z)|(?<=-\d\d)-\d{6})|\d{3})"
"""Three extra digits without a delimiter may be a counter, and are ignored."""
_TIME_OF_DAY = (
    r"(?P<time>(?P<hour>\d\d|\d(?=[-_.:h]\d\d[-_.:m]\d\d|[-_.:]\d\d.?[ap]\.?m))[-_.:h]?(?P<minute>\d\d)"
    rf"(?:[-_.:m]?(?P<second>\d\d){_FRACTION}?s?)?)(?!\d)(?:{_AM_OR_PM})?"
)
_BASENAME_PATTERNS = [
    re.compile(rf"(?<!\d){date_pattern}{_DATE_TIME_SEPARATOR}{_TIME_OF_DAY}", re.IGNORECASE)
    for date_pattern in (*_YEAR_FIRST_DATES, *_MONTH_NAME_DATES, *_YEAR_LAST_DATES, _LENIENT_DATE)
]
_UNAMBIGUOUS_TIMESTAMP = re.compile(rf"{_YEAR_FIRST_DATES[0]}[-_ T]{{0,3}}(?!000\d)\d\d[-_.:]?\d\d[-_.:]?\d\d")
"""The most common format, which needs no hints. Skipping these names keeps directories of thousands of files fast."""
_DATE_DIRECTORY = rf"(?<!\d){_LENIENT_DATE}/"
_HOUR_DIRECTORY = r"(?P<hour>\d\d)/(?P<camera>[^/]+)/(?P<minute>\d\d)\.(?P<second>\d\d)\.\w+$"
_FRIGATE = re.compile(rf"(?<![^/]){_YEAR}-(?P<month>\d\d)(?:(?P<utc>-)|/)(?P<day>\d\d)/{_HOUR_DIRECTORY}")
"""2027-01-02/08/pen3/30.05.mp4 is in UTC. Its older layout, 2027-01/02/08/pen3/30.05.mp4, is in local time."""
_WITH_SECONDS = r"(?=\d\d?[-_.:h]\d\d[-_.:m]\d\d)"
_NO_DATE = r"(?!20\d\d[-_.]\d\d[-_.]\d\d)"
_BASENAME_TIME = rf"{_TIME_OF_DAY}(?=[^/]*$)"
_DIRECTORY_PATTERNS = [
    _FRIGATE,
    re.compile(rf"(?<!\d){_LENIENT_DATE}/?{_DATE_TIME_SEPARATOR}{_NO_DATE}{_BASENAME_TIME}", re.IGNORECASE),
    # Dahua's 2027-01-02/001/dav/08/08.00.00-08.15.00[R][0@0][0].dav, and the like.
    re.compile(rf"{_DATE_DIRECTORY}(?:[^/]+/){{0,3}}(?:[^/]*?[-_ ])??{_WITH_SECONDS}{_BASENAME_TIME}", re.IGNORECASE),
    re.compile(rf"{_DATE_DIRECTORY}(?:[^/]+/){{1,3}}(?=\d{{6}}){_BASENAME_TIME}", re.IGNORECASE),
    re.compile(rf"{_DATE_DIRECTORY}(?P<hour>\d\d)/(?P<minute>\d\d)(?:[-_.](?P<second>\d\d))?\.\w+$"),
]
_UNIX_TIMESTAMP = re.compile(r"(?<![0-9A-Za-z])(1[6-9]\d{8})(\d{3})?(?![0-9A-Za-z])")

_UTC_OFFSET = r"(?P<sign>[-+])(?P<hours>1[0-4]|0?\d)(?:[-_.:]?(?P<minutes>00|30|45))?(?!\d)"
_NAMED_TIMEZONE = re.compile(rf"Z(?![a-z])|[-_. (]{{0,2}}(?:UTC|GMT)(?![a-z])(?: ?{_UTC_OFFSET})?", re.IGNORECASE)
_POSITIVE_OFFSET = re.compile(rf"[_ ]?(?=\+\d\d){_UTC_OFFSET}")
_NEGATIVE_OFFSET = re.compile(rf"[_ ]?(?=-(?:(?:0\d|1[0-2]):?00|0[239]:?30)(?!:)){_UTC_OFFSET}")
_NEGATIVE_OFFSET_ISO = re.compile(rf"(?=-\d\d[-_.:]?[03]0(?![-_.:]\d\d)){_UTC_OFFSET}")
"""A hyphen may also precede an end time or a part number, so only plausible negative offsets are matched."""

_UNIFI = re.compile(r"(?P<camera>.*?)[- ]*(?<!\d)\d\d?-\d\d?-20\d\d, \d\d?\.\d\d\.\d\d(?: ?[aApP][mM]| [A-Z]{3})")
"""UniFi Protect's exports put the month first: Pen 3 - 2-9-2020, 11.21.12pm.mp4."""
_CHANNEL = re.compile(r"(?<![a-z])(?:ch|channel|cam|camera)[-_ ]?(\d{1,3})(?!\d)", re.IGNORECASE)
_GOPRO = re.compile(r"(?<![^/])G(?:OPR|[HXP](?P<chapter>\d\d))(?P<recording>\d{4})(?=[^/]*$)", re.IGNORECASE)
_NATURAL_KEY = natsort_keygen(alg=ns.IGNORECASE)


@dataclass(frozen=True)
class FilenameHints:
    """Context from sibling files that disambiguates a file name."""

    has_part_counter: bool = False
    """Whether the digits after the date are a part counter instead of a time of day."""
    day_first: bool | None = None
    """The order in a date such as 03-04-2027, or None if it is unknown."""


class DirectoryContext:
    """Infers `FilenameHints` from the names of all the files in a directory."""

    def __init__(self, names: Iterable[str], known_day: date | None = None) -> None:
        """Analyse the names.

        Args:
            names: POSIX paths of the files.
            known_day: The date of one of the files, if known. It may show whether the day or the month comes first.
        """
        self._parts_by_series: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self._date_orders_by_template: dict[str, set[bool]] = defaultdict(set)
        for name in map(get_path_tail, names):
            if not (match := _find_ambiguous_timestamp(name)):
                continue
            if _may_be_counter(match):
                self._parts_by_series[_build_series_key(match)].append(
                    (name[: match.start("time")], int(match["time"]))
                )
            if "ambiguous_order" in match.groupdict():
                candidates = _parse_timestamp(match)
                confirmed_orders = [
                    order for order, time in candidates.items() if len(candidates) == 1 or time.date() == known_day
                ]
                self._date_orders_by_template[_mask_numbers(name)].update(
                    confirmed_orders if len(confirmed_orders) == 1 else ()
                )
        self._counter_series = {
            series for series, parts in self._parts_by_series.items() if _is_counter_series(series, parts)
        }

    def infer_hints(self, name: str) -> FilenameHints:
        """Infer the hints for one file.

        Args:
            name: POSIX path of a file in the directory.

        Returns:
            The hints. `day_first` is None if the sibling files give no order, or conflicting ones.
        """
        name = get_path_tail(name)
        match, orders = _find_ambiguous_timestamp(name), self._date_orders_by_template.get(_mask_numbers(name), set())
        is_counter = bool(match and _may_be_counter(match) and _build_series_key(match) in self._counter_series)
        return FilenameHints(is_counter, min(orders) if len(orders) == 1 else None)


def parse_filename_times(name: str, hints: FilenameHints | None = None) -> list[datetime]:
    """Parse the first timestamp in a file name, or else one that starts in its parent directories.

    Args:
        name: The file's POSIX path.
        hints: Context from sibling files. If None, the name is parsed on its own.

    Returns:
        No time, one, or two in ascending order if the day and month order is ambiguous. They may be naive.
    """
    name, hints = get_path_tail(name), hints or DirectoryContext([name]).infer_hints(name)
    for match in _iter_timestamp_matches(name):
        if hints.has_part_counter and _may_be_counter(match):
            continue
        candidates = _parse_timestamp(match)
        day_first = False if _UNIFI.match(_get_basename(name)) else hints.day_first
        if day_first is not None and day_first in candidates:
            return [candidates[day_first]]
        if candidates:
            return sorted(set(candidates.values()))
    unix_match = _UNIX_TIMESTAMP.search(_get_basename(name))
    return (
        [datetime.fromtimestamp(int(unix_match[1]), UTC) + timedelta(milliseconds=int(unix_match[2] or 0))]
        if unix_match
        else []
    )


def parse_camera_ids(name: str) -> dict[str, str]:
    """Parse the camera's name or channel number from a path.

    Args:
        name: The file's POSIX path.

    Returns:
        Camera IDs by naming scheme ("Frigate", "UniFi" or "channel"). Only IDs of one scheme are comparable.
    """
    name, camera_ids = get_path_tail(name), {}
    *directories, basename = name.split("/")
    if frigate_match := _FRIGATE.search(name):
        return {"Frigate": frigate_match["camera"]}
    if unifi_match := _UNIFI.match(basename):
        camera_ids["UniFi"] = unifi_match["camera"]
    for channel_match in (*map(_CHANNEL.fullmatch, directories), _CHANNEL.search(basename)):
        if channel_match:
            camera_ids["channel"] = str(int(channel_match[1]))
    return camera_ids


def build_camera_glob(name: str) -> str:
    """Build a glob pattern that matches the other files of the same camera.

    Args:
        name: POSIX path of one of the camera's files.

    Returns:
        The path with wildcards in place of its timestamps.
    """
    if frigate_match := _FRIGATE.search(name):
        date_glob = "*" if frigate_match["utc"] else "*/*"
        return f"{name[: frigate_match.start()]}{date_glob}/*/{frigate_match['camera']}/*.mp4"
    directory, slash, basename = name.rpartition("/")
    for pattern in (*_BASENAME_PATTERNS, _UNIX_TIMESTAMP):
        basename = pattern.sub("*", basename)
    return directory + slash + re.sub(r"\*[-_ *]*\*", "*", basename)


@functools.lru_cache(maxsize=1 << 14)
def compute_sort_key(name: str) -> tuple:
    """Compute a natural sort key for a path.

    Args:
        name: The file's POSIX path.

    Returns:
        A key that sorts 2 before 10, and GoPro chapters within their recording: GX010042, GX020042, GX010043.
    """
    directory, _, basename = _GOPRO.sub(
        lambda match: f"G{match['recording']}-{match['chapter'] or 0}", name
    ).rpartition("/")
    stem, dot, suffix = basename.rpartition(".")
    return _NATURAL_KEY(directory), _NATURAL_KEY(stem if dot else suffix), name


def is_numbered_series(names: Iterable[str]) -> bool:
    """Check whether files are named like the parts of one recording.

    Args:
        names: POSIX paths.

    Returns:
        True if there is at least one, and they differ only in their numbers.
    """
    return len({_mask_numbers(_GOPRO.sub("G0", name)) for name in names}) == 1


def get_path_tail(name: str) -> str:
    """Return the end of a path: the file name, and the parent directories in which some recorders put the date.

    Args:
        name: The file's POSIX path.

    Returns:
        At most its last five components, without a leading slash.
    """
    return "/".join(name.lstrip("/").split("/")[-_PATH_TAIL_COMPONENTS:])


def _get_basename(name: str) -> str:
    return name.rpartition("/")[2]


def _mask_numbers(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _iter_timestamp_matches(name: str) -> Iterator[re.Match[str]]:
    """Yield every match of a date with a time, the most likely first."""
    basename_start = name.rfind("/") + 1
    for pattern in _BASENAME_PATTERNS:
        yield from pattern.finditer(name, basename_start)
    for pattern in _DIRECTORY_PATTERNS:
        yield from pattern.finditer(name)


def _find_ambiguous_timestamp(name: str) -> re.Match[str] | None:
    return None if _UNAMBIGUOUS_TIMESTAMP.search(_get_basename(name)) else next(_iter_timestamp_matches(name), None)


def _parse_timestamp(match: re.Match[str]) -> dict[bool, datetime]:
    """Return the valid interpretations of a match, keyed by whether the day comes before the month."""
    groups = match.groupdict()
    year, day, hour, minute, second = (int(groups[key] or 0) for key in ("year", "day", "hour", "minute", "second"))
    month = int(groups["month"]) if groups["month"].isdigit() else _parse_month_name(groups["month"])
    if groups.get("meridiem") and hour <= 12:
        hour = hour % 12 + 12 * (groups["meridiem"].lower() == "p")
    microsecond = int((groups.get("fraction") or "").lstrip("-_.,").ljust(6, "0")[:6])
    orders = {True: (month, day), False: (day, month)} if "ambiguous_order" in groups else {True: (month, day)}
    candidates = {}
    for day_first, month_and_day in orders.items() if year >= MIN_VALID_YEAR else ():
        with suppress(ValueError):
            candidates[day_first] = datetime(
                year, *month_and_day, hour, minute, second, microsecond, _parse_timezone(match)
            )
    return candidates


def _parse_month_name(text: str) -> int:
    """Return the month number, or 0 if `text` is not the start of a month's name."""
    return next((number for number, month in enumerate(_MONTHS, 1) if month.startswith(text.lower())), 0)


def _parse_timezone(match: re.Match[str]) -> timezone | None:
    groups, remainder = match.groupdict(), match.string[match.end() :]
    if groups.get("utc") or _get_basename(match.string).startswith("PXL_"):  # Pixel phones name their videos in UTC
        return UTC
    offset_match = _NAMED_TIMEZONE.match(remainder) or _POSITIVE_OFFSET.match(remainder)
    if groups.get("separator") == "T":
        offset_match = offset_match or _NEGATIVE_OFFSET_ISO.match(remainder)
    if groups["second"]:
        offset_match = offset_match or _NEGATIVE_OFFSET.match(remainder)
    if offset_match is None:
        return None
    offset = timedelta(hours=int(offset_match["hours"] or 0), minutes=int(offset_match["minutes"] or 0))
    return timezone(-offset if offset_match["sign"] == "-" else offset)


def _may_be_counter(match: re.Match[str]) -> bool:
    """Check whether the time is four or six bare digits, so that only its position suggests a time of day."""
    groups = match.groupdict()
    is_unmarked = not groups.get("meridiem") and groups.get("separator") != "T" and _parse_timezone(match) is None
    return is_unmarked and bool(re.fullmatch(r"\d{4}|\d{6}", groups.get("time") or ""))


def _build_series_key(match: re.Match[str]) -> str:
    """Return the path without its date, and with # for each digit of the possible counter."""
    return match.string[: match.start()] + "#" * len(match["time"]) + match.string[match.end() :]


def _is_counter_series(series_key: str, parts: list[tuple[str, int]]) -> bool:
    """Check whether (date prefix, number) pairs are counters: they start near 1 with few gaps, or pass through 60."""
    numbers = {number for _, number in parts}
    if any(number % 100 >= 60 and number - 1 in numbers for number in numbers):
        return True
    starts_near_one = max(numbers) < 100 and max(numbers) <= 2 * len(numbers) + _MISSING_PART_ALLOWANCE
    has_several_per_day = max(Counter(day for day, _ in parts).values()) > 1
    may_be_midnight = 0 in numbers or "######" in series_key  # a daily file that starts at 0000, or at 000001
    return starts_near_one and (has_several_per_day or not may_be_midnight)
