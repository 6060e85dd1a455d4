"""Start times of recordings, and time zone utilities.

A file's modification time is never used, because copying changes it.
"""

import functools
import re
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tzlocal import get_localzone_name

from pigbridge.errors import InputError
from pigbridge.video.filename_parser import MIN_VALID_YEAR, FilenameHints, parse_filename_times

_UNSET_CLOCK_PATTERN = re.compile(
    r"(?<!\d)(19[67]\d|1980|1999|200[0-4])[-_.]?[01]\d[-_.]?[0-3]\d[-_ T]{0,3}[0-2]\d[-_.:h]?[0-5]\d"
)
_METADATA_TOLERANCE = timedelta(days=1)
"""Metadata confirms a file name's time within this, in any time zone. Raising it resolves no more dates."""
CLOCK_RESET_THRESHOLD_S = 30.0
"""A live timestamp that goes back by less is an out-of-order frame. A larger step means that the clock was reset."""
ORIGIN_FILENAME = "the file's name"
ORIGIN_METADATA = "the file's metadata"


@dataclass(frozen=True)
class StartTime:
    """The start of a recording, and how it was determined."""

    unix_s: float
    origin: str
    """Where the time came from, as text for the user."""
    alternative_unix_s: float | None = None
    """The later interpretation of a local time in the hour that repeats when daylight saving time ends."""


def get_timezone(name: str | None) -> ZoneInfo:
    """Look up a time zone.

    Args:
        name: IANA name, or None for the computer's time zone.

    Returns:
        The time zone; UTC if `name` is None and the computer has none.

    Raises:
        InputError: If the name is unknown.
    """
    try:
        return ZoneInfo(name or get_localzone_name() or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"Unknown time zone {name!r}. Use a name such as Europe/Copenhagen or America/Chicago."
        ) from error


def parse_start_time(value: str | datetime) -> str:
    """Validate and normalise a start time from the user.

    Args:
        value: A datetime, or ISO 8601 text.

    Returns:
        ISO 8601 text, with a UTC offset only if `value` has one.

    Raises:
        InputError: If the text is not ISO 8601.
    """
    try:
        return (value if isinstance(value, datetime) else datetime.fromisoformat(value.strip())).isoformat()
    except ValueError as error:
        raise InputError(f"Cannot parse the start time {value!r}. Use ISO format: 2027-01-02T08:30:00.") from error


def to_unix_seconds(timestamp: datetime, timezone: ZoneInfo) -> float:
    """Convert a datetime to Unix time.

    Args:
        timestamp: Naive or aware.
        timezone: Applied only if `timestamp` is naive.

    Returns:
        Seconds since the epoch.
    """
    return (timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=timezone)).timestamp()


def infer_stated_start(
    explicit_start: str | None, name: str, creation_time: str | None, *, hints: FilenameHints | None = None
) -> datetime | None:
    """Return a video's start as stated by the user, else by its path, else by its metadata.

    Args:
        explicit_start: ISO 8601 start time from the user, if any.
        name: The file's POSIX path. Parent directories may contain the date.
        creation_time: The container's creation time tag, if any.
        hints: Context from sibling files. If None, the name is parsed on its own.

    Returns:
        The start, which may be naive, or None if nothing states it unambiguously.
    """
    if explicit_start:
        return datetime.fromisoformat(explicit_start)
    metadata_time = _parse_creation_time(creation_time)
    return _disambiguate_times(parse_filename_times(name, hints), metadata_time) or metadata_time


@functools.lru_cache(maxsize=1 << 14)
def resolve_start_time(
    explicit_start: str | None,
    name: str,
    creation_time: str | None,
    timezone: ZoneInfo,
    *,
    hints: FilenameHints | None = None,
) -> StartTime | None:
    """Resolve a video's start to Unix time, with the same precedence as `infer_stated_start`.

    Args:
        explicit_start: ISO 8601 start time from the user, if any.
        name: The file's POSIX path. Parent directories may contain the date.
        creation_time: The container's creation time tag, if any.
        timezone: Applied to a time that has no UTC offset.
        hints: Context from sibling files. If None, the name is parsed on its own.

    Returns:
        The start and its origin, or None if the video is undated.
    """
    if explicit_start:
        return StartTime(to_unix_seconds(datetime.fromisoformat(explicit_start), timezone), "--start")
    metadata_time = _parse_creation_time(creation_time)
    filename_time = _disambiguate_times(parse_filename_times(name, hints), metadata_time)
    start, origin = (filename_time, ORIGIN_FILENAME) if filename_time else (metadata_time, ORIGIN_METADATA)
    if not start:
        return None
    # A local time is ambiguous in the hour that repeats when daylight saving time ends. Aware metadata resolves it.
    first_s, second_s = (to_unix_seconds(start.replace(fold=fold), timezone) for fold in (0, 1))
    if second_s <= first_s:
        return StartTime(first_s, origin)
    for candidate_s in (first_s, second_s):
        if (
            metadata_time
            and metadata_time.tzinfo
            and abs(candidate_s - metadata_time.timestamp()) < (second_s - first_s) / 2
        ):
            return StartTime(candidate_s, origin)
    return StartTime(first_s, origin, second_s)


def has_unset_clock(name: str) -> bool:
    """Check whether a file was named by a camera whose clock was never set.

    Args:
        name: The file's POSIX path. Only the last component is checked.

    Returns:
        True if it contains a timestamp in a factory-default year, such as 1970 or 2000.
    """
    return bool(_UNSET_CLOCK_PATTERN.search(name.rpartition("/")[2]))


def to_local_date(unix_s: float, timezone: ZoneInfo) -> date:
    """Convert Unix time to a calendar date.

    Args:
        unix_s: Seconds since the epoch.
        timezone: The time zone that defines midnight.

    Returns:
        The local date.
    """
    return datetime.fromtimestamp(unix_s, timezone).date()


def compute_day_bounds(day: date, timezone: ZoneInfo) -> tuple[float, float]:
    """Return the interval that a calendar day covers.

    Args:
        day: The local date.
        timezone: The time zone that defines midnight.

    Returns:
        Start and end in Unix seconds. They are 23 or 25 hours apart when daylight saving time starts or ends.
    """
    start_s, end_s = (datetime.combine(day + timedelta(days), time(), timezone).timestamp() for days in (0, 1))
    return start_s, end_s


def _disambiguate_times(candidates: list[datetime], metadata_time: datetime | None) -> datetime | None:
    """Resolve an ambiguous day and month order with the metadata. Return None unless one candidate remains."""
    if len(candidates) > 1 and metadata_time:
        naive_time = metadata_time.replace(tzinfo=None)
        candidates = [
            candidate
            for candidate in candidates
            if abs(candidate.replace(tzinfo=None) - naive_time) < _METADATA_TOLERANCE
        ]
    return candidates[0] if len(candidates) == 1 else None


def _parse_creation_time(creation_time: str | None) -> datetime | None:
    # FFmpeg marks the times that a format defines as UTC. An AVI's is naive, and is the camera's local time.
    try:
        timestamp = datetime.fromisoformat((creation_time or "").strip())
    except ValueError:
        return None
    return timestamp if timestamp.year >= MIN_VALID_YEAR else None
