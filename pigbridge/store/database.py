"""A pen's SQLite database, and the snapshot from which a corrupt or inconsistently copied one is restored.

The journal mode is SQLite's default, since WAL does not work on a network share. A reader therefore delays a commit,
and transactions must be short. A connection is open only during a call, so an idle process holds no file open.
"""

import logging
import re
import shutil
import sqlite3
import tempfile
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pigbridge.errors import CorruptFileError, StoreError
from pigbridge.file_io import open_atomic

logger = logging.getLogger(__name__)

DATABASE_FILE = "pigbridge.sqlite"
SNAPSHOT_FILE = "snapshot.sqlite"
_BUSY_TIMEOUT_S = 120.0
"""How long to wait for another process's transaction or query."""
_SCHEMA_DIRECTORY = Path(__file__).parent / "schema"


class Database:
    """A SQLite database that several threads and processes can use.

    The first transaction creates the file, and must run under one of the store's locks. Every method raises
    `StoreError` if SQLite fails, and its subclass `CorruptFileError` if the file is corrupt.

    Args:
        path: The file, or None for an empty database in memory.
        is_read_only: Whether to leave the file unchanged, even if it needs recovery after a crash.

    Attributes:
        was_restored: Whether this object's content came from the snapshot, because the database was corrupt.
    """

    def __init__(self, path: Path | None, *, is_read_only: bool = False) -> None:
        self.path, self._mode = path, "ro" if is_read_only else "rw"
        self.was_restored, self._lock = False, threading.RLock()
        self._connection = None if path else _create_schema(_open_connection("file::memory:"))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """Run a statement that only reads.

        Args:
            sql: The statement.
            parameters: The values of its placeholders.

        Returns:
            The rows, as tuples. A database that does not exist yet behaves as an empty one.
        """
        with self._connect() as connection:
            return connection.execute(sql, parameters).fetchall()

    def execute(self, sql: str, rows: Iterable[Sequence[object]] = ((),)) -> None:
        """Run a statement that writes, in the current transaction or in one of its own.

        Args:
            sql: The statement.
            rows: The values of its placeholders, once for each execution.
        """
        with self.transaction(), self._connect() as connection:
            connection.executemany(sql, rows)

    @contextmanager
    def transaction(self, *, is_read_only: bool = False) -> Iterator[None]:
        """Make all calls in the block atomic and isolated. A nested block joins the outer transaction.

        Args:
            is_read_only: Whether the block only reads, and so needs no write lock.

        Yields:
            Nothing. If the block raises, the transaction is rolled back.
        """
        if self.path and not is_read_only and not self.path.exists():
            _create_file(self.path)
        with self._connect() as connection:
            if connection.in_transaction:
                yield
                return
            connection.execute("BEGIN" if is_read_only else "BEGIN IMMEDIATE")
            try:
                yield
                if not is_read_only:
                    self._commit(connection)
            finally:
                connection.rollback()

    def copy_to_memory(self) -> "Database":
        """Return a private copy of the last committed state, or of the snapshot if that is corrupt."""
        assert self.path is not None
        for path in filter(Path.exists, (self.path, self.path.with_name(SNAPSHOT_FILE))):
            with suppress(CorruptFileError):
                copy = _load_into_memory(path)
                if copy._is_intact():
                    copy.was_restored = path != self.path
                    return copy
        if self.path.exists():
            raise CorruptFileError(self.path)
        return Database(None)

    def save_snapshot(self, min_interval_s: float = 0.0) -> None:
        """Replace the snapshot with the current state. A failure, such as a full disk, is only logged.

        Args:
            min_interval_s: An existing snapshot is kept until it is this old.
        """
        if not (self.path and self.path.exists()):
            return
        snapshot_path = self.path.with_name(SNAPSHOT_FILE)
        if snapshot_path.exists() and abs(time.time() - snapshot_path.stat().st_mtime) < min_interval_s:
            return
        try:
            with self._connect() as connection:
                _write_copy(connection, snapshot_path)
            shutil.copymode(self.path, snapshot_path)
        except (StoreError, OSError) as error:
            logger.warning("The snapshot of the database was not updated: %s", error)

    def delete_snapshot(self) -> None:
        """Free enough space on a full disk for a transaction's journal. The next `save_snapshot` restores it."""
        if self.path:
            self.path.with_name(SNAPSHOT_FILE).unlink(missing_ok=True)

    def restore_if_corrupt(self) -> None:
        """Verify the database, and replace it with its snapshot if it is corrupt or missing.

        The caller must hold the store's writer lock. The corrupt file is kept, with the suffix `.damaged`.

        Raises:
            CorruptFileError: The database is corrupt, and there is no intact snapshot.
        """
        assert self.path is not None
        snapshot_path = self.path.with_name(SNAPSHOT_FILE)
        if self._is_intact() if self.path.exists() else not snapshot_path.exists():
            return
        if not (snapshot_path.exists() and Database(snapshot_path, is_read_only=True)._is_intact()):
            raise CorruptFileError(self.path)
        logger.warning("%s is corrupt or missing, and is restored from %s.", self.path, SNAPSHOT_FILE)
        with open_atomic(self.path) as temporary_path:
            shutil.copy(snapshot_path, temporary_path)
            if self.path.exists():
                self.path.replace(self.path.with_suffix(".damaged"))
            _get_journal_path(self.path).unlink(missing_ok=True)
        self.was_restored = True

    def _commit(self, connection: sqlite3.Connection) -> None:
        connection.commit()

    def _is_intact(self) -> bool:
        """Check the structure of the file, and the checksums that detect a mixture of old and new pages."""
        with suppress(CorruptFileError), self.transaction(is_read_only=True):
            tables = self.query(
                "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'checksum'"
            )
            return (
                bool(tables)
                and self.query("PRAGMA integrity_check(1)") == [("ok",)]
                and not any(self.query(f"SELECT 1 FROM {name} WHERE checksum != crc32(content)") for (name,) in tables)
            )
        return False

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with self._lock, _convert_errors(self.path):
            if self._connection:
                yield self._connection
                return
            assert self.path is not None
            if self.path.exists():
                self._connection = _open_connection(_format_uri(self.path, self._mode))
            else:
                self._connection = _create_schema(_open_connection("file::memory:"))
            try:
                yield self._connection
            finally:
                self._connection.close()
                self._connection = None


@contextmanager
def _convert_errors(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise CorruptFileError(path or Path(DATABASE_FILE)) from error
        raise StoreError(f"Cannot use {path or 'the database'}: {error}.") from error


def _load_into_memory(path: Path) -> Database:
    """Copy a database file. If a crash has left a journal, it is rolled back in a temporary copy of both files."""
    copy = Database(None)
    assert copy._connection is not None
    try:
        with Database(path, is_read_only=True)._connect() as connection:
            connection.backup(copy._connection)
    except StoreError:
        if not _get_journal_path(path).exists():
            raise
        with tempfile.TemporaryDirectory(prefix="pigbridge-") as directory:
            for original_path in (_get_journal_path(path), path):
                shutil.copyfile(original_path, Path(directory, original_path.name))
            with Database(Path(directory, path.name))._connect() as connection:
                connection.backup(copy._connection)
    return copy


def _create_file(path: Path) -> None:
    """Create the file with its schema in one step, so that an empty file always means corruption."""
    with _convert_errors(path), closing(_create_schema(sqlite3.connect(":memory:"))) as connection:
        _write_copy(connection, path)


def _write_copy(connection: sqlite3.Connection, path: Path) -> None:
    """Write the connection's database to `path` atomically."""
    with open_atomic(path) as temporary_path, closing(sqlite3.connect(temporary_path)) as target:
        target.execute("PRAGMA synchronous = OFF")  # `open_atomic` syncs the file.
        connection.backup(target)


def _open_connection(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True)
    connection.create_function("crc32", 1, lambda content: zlib.crc32(content) if isinstance(content, bytes) else -1)
    return connection


def _create_schema(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.execute("PRAGMA auto_vacuum = FULL")  # so that deleting data frees disk space
    for path in sorted(_SCHEMA_DIRECTORY.glob("*.sql")):
        connection.executescript(path.read_text("utf-8"))
    return connection


def _format_uri(path: Path, mode: str) -> str:
    """Format a URI with an empty authority, since SQLite rejects the host that `as_uri` gives a Windows share."""
    return re.sub("^file://(?=[^/])", "file:////", path.absolute().as_uri()) + f"?mode={mode}"


def _get_journal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")
