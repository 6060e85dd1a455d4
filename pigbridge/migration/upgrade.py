"""The order of a migration's steps, by which an interruption loses nothing.

1. The database is written beside the old files. Until the format marker changes, the old version can still use them.
2. The marker changes, and the old records are deleted.
3. The chunks are rewritten one source at a time, so that a nearly full disk suffices.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from filelock import FileLock, Timeout

from pigbridge.errors import StoreError
from pigbridge.file_io import open_atomic, write_atomic
from pigbridge.migration import format_1, format_2
from pigbridge.migration.legacy_files import LegacyChunkFiles, LegacyReader
from pigbridge.store.database import DATABASE_FILE, Database
from pigbridge.store.documents import Documents
from pigbridge.store.repository import STORE_FORMAT, Store

logger = logging.getLogger(__name__)

_RECORD_IMPORTERS = {1: format_1.import_records, 2: format_2.import_records}
_OBSOLETE_NAMES = (
    "register",
    "cache",
    "edits",
    "days",
    "settings.json",
    "announced.json",
    "editing.lock",
    "sending.lock",
)
_DAMAGED_DIRECTORY = "damaged"
"""Receives the old files that could not be read, for manual recovery."""
_SOURCES_PER_LOG_MESSAGE = 100


def migrate_on_disk(store: Store) -> None:
    """Migrate a store to the current format, or finish an interrupted migration."""
    with _lock_all_versions(store):
        if store.format_version < STORE_FORMAT:
            logger.warning(
                "Migrating %s to store format %d. An interrupted migration resumes.", store.path, STORE_FORMAT
            )
            shutil.rmtree(store.path / "cache", ignore_errors=True)  # This frees space for the database.
            (store.path / "sources").mkdir(exist_ok=True)
            _write_database(store)
            store.write_format_marker()
        if (store.path / "sources").exists():
            store.database.save_snapshot()
            _delete_obsolete_files(store)
            _convert_chunks(store)
    with suppress(OSError):  # On Windows, another process that waits for the lock has the file open.
        (store.path / "reports.lock").unlink()


def migrate_in_memory(store: Store) -> Store:
    """Return a view of an old or partly migrated store in the current format, without writing to it."""
    view = store.with_documents(Documents(Database(None)))
    if importer := _RECORD_IMPORTERS.get(store.format_version):
        importer(LegacyReader(store.path), view)
    if store.format_version == STORE_FORMAT:  # Another process may have deleted the old records while they were read.
        view.documents = Documents(store.database.copy_to_memory())
    view.chunk_files = LegacyChunkFiles(store.path, view.load_sources())
    return view


def migrate_farm_files(store: Store) -> None:
    """Move the files of a farm's state directory into its database."""
    with store.lock_for_writing():
        with store.database.transaction():
            format_2.import_farm_records(LegacyReader(store.path), store)
        _delete_obsolete_files(store)


@contextmanager
def _lock_all_versions(store: Store) -> Iterator[None]:
    """Wait for another migration, and take the locks of both the old versions and this one."""
    try:
        with FileLock(store.path / "reports.lock"):
            if store.format_version == STORE_FORMAT and not (store.path / "sources").exists():
                yield  # The other migration has finished, and its process may now hold the other locks.
                return
            if store.format_version < STORE_FORMAT:  # An old version holds this lock for the whole of its run.
                FileLock(store.path / "writer.lock").acquire(timeout=0).lock.release()
            with store.lock_for_writing():
                if store.format_version == STORE_FORMAT:  # Taking the recorder lock reads the database.
                    store.database.restore_if_corrupt()
                with store.lock_for_recording():
                    yield
    except Timeout as error:
        raise StoreError(
            f"An older pigbridge is still writing to {store.output_directory}. Stop it, and try again."
        ) from error
    except OSError as error:
        raise StoreError(f"Cannot migrate {store.path}: {error.strerror or error}.") from error


def _write_database(store: Store) -> None:
    """Replace any database of an interrupted migration, since the old version may have run since."""
    reader = LegacyReader(store.path)
    with open_atomic(store.path / DATABASE_FILE) as temporary_path:
        target = store.with_documents(Documents(Database(temporary_path)))
        with target.database.transaction():
            _RECORD_IMPORTERS[store.format_version](reader, target)
    for name in reader.corrupt_names:
        write_atomic(store.path / _DAMAGED_DIRECTORY / name, (store.path / name).read_bytes())


def _delete_obsolete_files(store: Store) -> None:
    for path in (store.path / name for name in _OBSOLETE_NAMES):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)


def _convert_chunks(store: Store) -> None:
    sources = {source.id: source for source in store.load_sources()}
    chunk_files = LegacyChunkFiles(store.path, list(sources.values()))
    listing = chunk_files.refresh_listing()
    directories = sorted(path for path in (store.path / "sources").iterdir() if path.is_dir())
    for index, directory in enumerate(directories):
        if index % _SOURCES_PER_LOG_MESSAGE == 0:
            logger.info("Converting the observations of source %d of %d", index + 1, len(directories))
        if source := sources.get(directory.name):
            files, load_videos = listing.get(source.id, []), partial(store.load_videos, source)
            chunk_files.compact_source(source, files, load_videos, keep_minute_files=False)
        unconverted_paths = directory.glob("[0-9]*.parquet")
        if any(not source or int(path.stem) in source.chunk_sizes for path in unconverted_paths):
            shutil.copytree(directory, store.path / _DAMAGED_DIRECTORY / "sources" / directory.name, dirs_exist_ok=True)
        shutil.rmtree(directory)
    shutil.rmtree(store.path / "sources")
