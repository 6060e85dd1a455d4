"""Storage of each day's metrics: in the cache, or in the archive once the day's observations have been deleted."""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from pydantic import BaseModel

import pigbridge
from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.identity.repository import format_day_name
from pigbridge.measure.day_metrics import DayEndState, DayMetrics
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store

_CACHE_PREFIX = "days/"
_MEASURING_CODE = (
    "derive",
    "health/peer_anomalies.py",
    "measure",
    "identity",
    "calibration",
    "store",
    "vision/ellipses.py",
    "array_utils.py",
)
"""The packages and modules on which a day's metrics depend, relative to the `pigbridge` package."""


@functools.cache
def compute_code_key() -> str:
    """Return a hash of the version and of the source code that computes a day's metrics."""
    package_directory, digest = Path(pigbridge.__file__).parent, hashlib.sha256(pigbridge.__version__.encode())
    for name in _MEASURING_CODE:
        for path in sorted((package_directory / name).glob("*.py")) or [package_directory / name]:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class _CacheHeader(BaseModel):
    """What the next day needs from a cached day, so that earlier days need not be in memory."""

    observation_key: str
    key: str
    end_state: DayEndState


class _ArchiveHeader(BaseModel):
    """The same for an archived day: a subset of the fields of `DayMetrics`."""

    date: date
    end_state: DayEndState
    pose_intervals: list[CameraPoseInterval]


@dataclass(frozen=True)
class LazyDayMetrics:
    """A day's end state, and a function that loads a new copy of its full metrics."""

    key: str
    """The hash of all the inputs from which they were computed, or empty if the day is archived."""
    end_state: DayEndState
    load: Callable[[], DayMetrics]


@functools.lru_cache(maxsize=256)
def parse_metrics(content: bytes) -> DayMetrics:
    """Parse a day's metrics, which must not be modified. Memoised for `serve`, at about 1.5 MB for a day of 30 pigs."""
    metrics = DayMetrics.model_validate_json(content)
    metrics.get_pig_hourly("observed_s")  # This creates the cache of hourly arrays, which all copies then share.
    return metrics


def _load_metrics(store: Store, table: Table, key: str) -> DayMetrics:
    return parse_metrics(store.documents.read(table, key)).model_copy()


def load_cached_metrics(store: Store, day: date | None, observation_key: str) -> LazyDayMetrics | None:
    """Return the day's cached metrics, or None if they are missing or were saved under another `observation_key`."""
    prefix = _format_cache_prefix(day)
    header = store.documents.read_model(Table.CACHE, f"{prefix}header", _CacheHeader)
    if header is None or header.observation_key != observation_key:
        return None
    return LazyDayMetrics(
        header.key, header.end_state, functools.partial(_load_metrics, store, Table.CACHE, f"{prefix}metrics")
    )


def save_cached_metrics(store: Store, metrics: DayMetrics, observation_key: str, key: str) -> LazyDayMetrics | None:
    """Cache a day's metrics with the hashes of their observations and of all inputs, and return a handle to them."""
    prefix = _format_cache_prefix(metrics.date)
    store.documents.write_model(
        Table.CACHE,
        f"{prefix}header",
        _CacheHeader(observation_key=observation_key, key=key, end_state=metrics.end_state),
    )
    store.documents.write_model(Table.CACHE, f"{prefix}metrics", metrics)
    return load_cached_metrics(store, metrics.date, observation_key)


def _format_cache_prefix(day: date | None) -> str:
    return f"{_CACHE_PREFIX}{format_day_name(day)}/"


def prune_cache(store: Store, retained_days: set[date | None]) -> None:
    """Delete the cached metrics of all days except `retained_days`."""
    retained_prefixes = tuple(map(_format_cache_prefix, retained_days))
    for key in store.documents.list_keys(Table.CACHE):
        if key.startswith(_CACHE_PREFIX) and not key.startswith(retained_prefixes):
            store.documents.write(Table.CACHE, key, None)


def load_archived_days(store: Store) -> tuple[dict[date, LazyDayMetrics], list[CameraPoseInterval]]:
    """Return the metrics of all archived days by date, and their camera pose intervals, both in order of date."""
    days, pose_intervals = {}, []
    for name, content in store.documents.read_all(Table.ARCHIVED_DAYS).items():
        header = _ArchiveHeader.model_validate_json(content)
        days[header.date] = LazyDayMetrics(
            "", header.end_state, functools.partial(_load_metrics, store, Table.ARCHIVED_DAYS, name)
        )
        pose_intervals += header.pose_intervals
    return days, pose_intervals


def archive_day(store: Store, metrics: DayMetrics) -> None:
    """Store a day's metrics permanently, so that its observations can be deleted."""
    store.documents.write_model(Table.ARCHIVED_DAYS, format_day_name(metrics.date), metrics)


def delete_archived_day(store: Store, day: date) -> None:
    """Delete an archived day's metrics, which cannot be recomputed."""
    store.documents.write(Table.ARCHIVED_DAYS, format_day_name(day), None)
