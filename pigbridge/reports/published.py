"""The results and status that the latest report stored, and the check that its inputs have not changed since.

`status` imports this module, so loading it must not import pandas or the derive pipeline.
"""

import dataclasses
import functools
import hashlib
import io
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, TypeAdapter

import pigbridge
from pigbridge.derive.cache_keys import compute_digest
from pigbridge.errors import InputError
from pigbridge.pen.entries import read_entries_revision
from pigbridge.pen.settings import Settings
from pigbridge.reports.status import Status, is_video_stale
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.store.source import Source

if TYPE_CHECKING:
    from pigbridge.derive.pipeline import DerivedResults
    from pigbridge.reports.results import Results

_INPUTS_KEY, _STATUS_KEY, _RESULTS_KEY = "report_inputs", "status", "results"
_TABLE_FIELDS = ("pigs", "daily", "pen", "hourly", "forecast", "episodes")
_MAX_LIVE_STATUS_AGE_S = 3600.0
"""How long a status stays valid while a live pen's video and station logs grow. Lowering it makes `status` slow."""


class InputVersions(NamedTuple):
    """Hashes of the inputs that can change while the writer lock is held."""

    records: str
    """The code, the browser entries, and the user's files other than station logs."""
    station_logs: str


class _ReportInputs(BaseModel):
    """Hashes of everything from which the latest report was derived."""

    published_at_s: float
    configuration: str
    """`InputVersions.records` and the settings."""
    recordings: str
    streams: str
    """See `_hash_observations`."""


def read_input_versions(store: Store) -> InputVersions:
    """Hash the inputs. Call it before deriving, so that a change during the derivation makes the report outdated.

    Args:
        store: The pen's store.

    Returns:
        The hashes, for `save_status`.
    """
    settings = Settings.load(store)
    log_paths = [settings.pen.rfid, *(station.file for station in settings.pen.stations)]
    other_paths = [path for path in (settings.pen_path, *settings.pen.files) if path not in log_paths]
    records = compute_digest(hash_package(), read_entries_revision(store), _hash_files(other_paths))
    return InputVersions(records, _hash_files(log_paths))


def is_report_current(store: Store) -> bool:
    """Check cheaply whether the pen file, sheets, settings, entries and code are as the latest report saw them.

    Observations and station logs are not compared, since they may change every minute.

    Args:
        store: The pen's store. No lock is needed.

    Returns:
        False also if there is no report. An invalid pen file counts as changed only until a report has run without it.
    """
    inputs, settings = store.documents.read_model(Table.CACHE, _INPUTS_KEY, _ReportInputs), Settings.load(store)
    with suppress(InputError):
        settings = settings.with_updates()
    return inputs is not None and inputs.configuration == _hash_configuration(read_input_versions(store), settings)


def save_status(derived: "DerivedResults", status: Status, versions: InputVersions) -> None:
    """Publish the status, with the hashes of its inputs.

    Args:
        derived: The derived data. The caller must hold the writer lock, and have committed its changeset.
        status: The status of `derived`.
        versions: As read before the derivation.
    """
    recordings, streams = _hash_observations(derived.store, derived.sources, versions)
    configuration = _hash_configuration(versions, Settings.load(derived.store))
    inputs = _ReportInputs(
        published_at_s=time.time(), configuration=configuration, recordings=recordings, streams=streams
    )
    derived.store.documents.write_model(Table.CACHE, _INPUTS_KEY, inputs)
    derived.store.documents.write(Table.CACHE, _STATUS_KEY, _encode_json(vars(status) | {"out": ""}))


def load_current_status(store: Store) -> Status | None:
    """Load the published status, if deriving it again would give the same.

    Args:
        store: The pen's store. No lock is needed.

    Returns:
        The status, with `stale` evaluated now, or None if there is none or any of its inputs has changed.

    Raises:
        InputError: The saved pen file has become invalid.
    """
    with store.database.transaction(is_read_only=True):
        inputs = store.documents.read_model(Table.CACHE, _INPUTS_KEY, _ReportInputs)
        content = store.documents.read(Table.CACHE, _STATUS_KEY)
    versions, settings = read_input_versions(store), Settings.load(store).with_updates()
    if not (inputs and content and inputs.configuration == _hash_configuration(versions, settings)):
        return None
    recordings, streams = _hash_observations(store, store.load_sources(), versions)
    is_recent = abs(time.time() - inputs.published_at_s) < _MAX_LIVE_STATUS_AGE_S
    if recordings != inputs.recordings or not (streams == inputs.streams or is_recent):
        return None
    status = TypeAdapter(Status).validate_python(json.loads(content))
    return dataclasses.replace(
        status,
        out=store.output_directory,
        last_video_at=status.last_video_at and status.last_video_at.astimezone(ZoneInfo(status.made_with["timezone"])),
        stale=is_video_stale(status.last_video_at),
        set_aside=[part | {"date": part["date"] and date.fromisoformat(part["date"])} for part in status.set_aside],
    )


def save_results(store: Store, results: "Results") -> None:
    """Publish the results: each table as Parquet, and the other fields as JSON.

    Args:
        store: The pen's store. The caller must hold its writer lock, and have begun a transaction.
        results: What `load_results` will return.
    """
    values = {name: value for name, value in vars(results).items() if name != "out"}
    for name in _TABLE_FIELDS:
        store.documents.write(Table.CACHE, f"{_RESULTS_KEY}/{name}", values.pop(name).to_parquet(index=False))
    store.documents.write(Table.CACHE, _RESULTS_KEY, _encode_json(values))


def load_results(store: Store) -> "Results | None":
    """Load the results of the latest report.

    Args:
        store: The pen's store. No lock is needed.

    Returns:
        What `write_reports` returned, or None if there has been no report or another version's is unreadable.
    """
    import pandas as pd

    from pigbridge.reports.results import Results

    with store.database.transaction(is_read_only=True):
        content = store.documents.read(Table.CACHE, _RESULTS_KEY)
        parquet_by_name = {name: store.documents.read(Table.CACHE, f"{_RESULTS_KEY}/{name}") for name in _TABLE_FIELDS}
    with suppress(ValueError, KeyError):
        values = {
            name: TypeAdapter(Results.__annotations__[name]).validate_python(value)
            for name, value in json.loads(content or b"").items()
        }
        values |= {name: pd.read_parquet(io.BytesIO(parquet or b"")) for name, parquet in parquet_by_name.items()}
        results = Results(**values, out=store.output_directory)
        results.pigs.loc[results.pigs["weight_date"].isna(), "weight_date"] = float("nan")  # Parquet gives None.
        return results
    return None


@functools.cache
def hash_package() -> str:
    """Hash the version, code and templates."""
    digest, directory = hashlib.sha256(pigbridge.__version__.encode()), Path(pigbridge.__file__).parent
    for path in sorted(chain(*map(directory.glob, ("*.py", "*/*.py", "reports/templates/*")))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _encode_json(values: object) -> bytes:
    return json.dumps(values, default=lambda item: vars(item) if dataclasses.is_dataclass(item) else str(item)).encode()


def _hash_configuration(versions: InputVersions, settings: Settings) -> str:
    return compute_digest(versions.records, settings.model_dump(), settings.zone.key)


def _hash_observations(store: Store, sources: list[Source], versions: InputVersions) -> tuple[str, str]:
    """Hash the recordings and the streams: live sources, and the station logs of a pen that has any."""
    rows = store.database.query("SELECT key, sources.checksum, videos.checksum FROM sources JOIN videos USING (key)")
    checksums = {row[0]: row for row in rows}
    recordings: list[object] = [store.documents.list_keys(Table.ARCHIVED_DAYS)]
    streams: list[object] = []
    for source in sources:
        byte_count = sum(source.chunk_sizes.values())  # A recorder may have added chunks since `sources` was loaded.
        (streams if source.is_live else recordings).append((checksums.get(source.id), byte_count))
        recordings += sorted(source.lost_chunks)
    (streams or recordings).append(versions.station_logs)
    return compute_digest(recordings), compute_digest(streams)


def _hash_files(paths: Iterable[Path | None]) -> str:
    """Hash the size and times of each file that exists, without reading it."""
    versions = []
    for path in filter(None, paths):
        with suppress(OSError):
            stat = path.stat()
            versions.append((path.name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return compute_digest(versions)
