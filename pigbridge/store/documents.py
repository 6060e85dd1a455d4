"""The database's tables of serialised records, and the changeset in which a derivation collects its writes."""

import zlib
from enum import StrEnum
from typing import TYPE_CHECKING, TypeVar

from pigbridge.store.database import Database

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")


class Table(StrEnum):
    """A table that maps keys to documents."""

    STATE = "state"
    """The facts of which a pen has one, such as its settings and its camera poses."""
    SOURCES = "sources"
    VIDEOS = "videos"
    """The list of each source's videos, by source ID."""
    IDENTITY_DAYS = "identity_days"
    ASSIGNMENTS = "assignments"
    ARCHIVED_DAYS = "archived_days"
    CACHE = "cache"
    """Whatever can be recomputed, such as daily metrics. Emptying it changes no result."""


class Documents:
    """Reads and writes documents directly in a database, whose errors every method raises.

    A document is identified by its `table` and `key`. Each write is a transaction, unless the caller opens one.
    """

    def __init__(self, database: Database) -> None:
        self.database = database

    def read(self, table: Table, key: str) -> bytes | None:
        """Return a document's content, or None if there is none."""
        rows = self.database.query(f"SELECT content FROM {table} WHERE key = ?", [key])
        return rows[0][0] if rows else None

    def read_all(self, table: Table) -> dict[str, bytes]:
        """Return the content of every document in a table, in order of key."""
        return dict(self.database.query(f"SELECT key, content FROM {table} ORDER BY key"))

    def list_keys(self, table: Table) -> list[str]:
        """Return a table's keys in ascending order."""
        return [key for (key,) in self.database.query(f"SELECT key FROM {table} ORDER BY key")]

    def write(self, table: Table, key: str, content: bytes | None) -> None:
        """Store a document, or delete it if `content` is None. An unchanged document causes no write."""
        if content == self.read(table, key):
            return
        if content is None:
            self.database.execute(f"DELETE FROM {table} WHERE key = ?", [[key]])
        else:
            self.database.execute(f"REPLACE INTO {table} VALUES (?, ?, ?)", [[key, zlib.crc32(content), content]])

    def read_model(self, table: Table, key: str, model_type: type[M]) -> M | None:
        """Parse a JSON document.

        Args:
            table: The document's table.
            key: Its key.
            model_type: Its model.

        Returns:
            The model, or None if there is no document, or if another version has left an invalid one in the cache.

        Raises:
            ValueError: A document outside `Table.CACHE` is invalid.
        """
        content = self.read(table, key)
        try:
            return None if content is None else model_type.model_validate_json(content)
        except ValueError:
            if table != Table.CACHE:
                raise
            return None

    def write_model(self, table: Table, key: str, model: "BaseModel") -> None:
        """Store a model as a JSON document."""
        self.write(table, key, model.model_dump_json().encode())


class Changeset(Documents):
    """Documents whose writes stay in memory until `commit`. Reads include them."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._pending: dict[Table, dict[str, bytes | None]] = {table: {} for table in Table}

    def read(self, table: Table, key: str) -> bytes | None:
        """Return a document's pending content, or else its committed content."""
        return self._pending[table][key] if key in self._pending[table] else super().read(table, key)

    def read_all(self, table: Table) -> dict[str, bytes]:
        """Return the content of every committed or pending document in a table, in order of key."""
        merged = super().read_all(table) | self._pending[table]
        return {key: content for key, content in sorted(merged.items()) if content is not None}

    def list_keys(self, table: Table) -> list[str]:
        """Return the committed and pending keys of a table in ascending order."""
        pending = self._pending[table]
        return sorted(key for key in {*super().list_keys(table), *pending} if pending.get(key, b"") is not None)

    def write(self, table: Table, key: str, content: bytes | None) -> None:
        """Record a document's new content, or its deletion if `content` is None."""
        self._pending[table][key] = content

    def estimate_commit_bytes(self) -> int:
        """Return an upper bound on the disk space that `commit` needs, for new pages and for the journal."""
        [(page_count,)], [(page_bytes,)] = map(self.database.query, ("PRAGMA page_count", "PRAGMA page_size"))
        sizes = [len(content or b"") for documents in self._pending.values() for content in documents.values()]
        return round(1.02 * (page_count * page_bytes + sum(sizes))) + len(sizes) * page_bytes

    def commit(self) -> None:
        """Apply the pending writes in one transaction. The caller must hold the store's writer lock."""
        committed = Documents(self.database)
        with self.database.transaction():
            for table, documents in self._pending.items():
                for key, content in documents.items():
                    committed.write(table, key, content)
        self._pending = {table: {} for table in Table}
