"""Readers for the files of store formats 1 and 2, which have the same chunk files."""

import json
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from pigbridge.errors import CorruptFileError, StoreError
from pigbridge.migration.renames import rename_columns, rename_state
from pigbridge.store.chunk_files import ChunkFile, ChunkFiles
from pigbridge.store.parquet_codec import read_columns
from pigbridge.store.source import Source

logger = logging.getLogger(__name__)

T = TypeVar("T")
_BACKUP_SUFFIX = ".spare"


class LegacyReader:
    """Reads the records of an old store.

    Attributes:
        path: The store's directory, to which all names are relative.
        corrupt_names: The files that were invalid and had no valid backup copy.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.corrupt_names: list[str] = []

    def list_names(self, directory: str) -> list[str]:
        """List a directory without its temporary files. A backup copy is listed under its original's name."""
        names = {path.name.removesuffix(_BACKUP_SUFFIX) for path in (self.path / directory).glob("[!.]*")}
        return [f"{directory}/{name}" for name in sorted(names)]

    def read_file(self, name: str, parse: Callable[[Path], T]) -> T | None:
        """Parse a file or else its backup copy. The result is None if both are missing or invalid."""
        errors: dict[str, Exception] = {}
        for candidate in (name, name + _BACKUP_SUFFIX):
            try:
                return parse(self.path / candidate)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (ValueError, KeyError, CorruptFileError) as error:
                errors[candidate] = error
            except OSError as error:
                raise StoreError(f"Cannot read {self.path / candidate}: {error.strerror}.") from error
        for candidate, cause in errors.items():
            logger.warning("%s is corrupt, and is not migrated: %s", self.path / candidate, cause)
            self.corrupt_names.append(candidate)
        return None

    def read_json(self, name: str, convert: Callable[[Any], Any] = lambda value: value) -> Any:
        """Parse a JSON file and pass its value to `convert`, as `read_file` does."""
        return self.read_file(name, lambda path: convert(json.loads(path.read_bytes())))


class LegacyChunkFiles(ChunkFiles):
    """Adds the files `sources/SOURCE/INDEX.parquet` that have the size which one of `sources` records.

    Their revision is above their source's, so that compaction rewrites all of them, with every frame.
    """

    def __init__(self, store_path: Path, sources: list[Source]) -> None:
        super().__init__(store_path / "observations")
        self._legacy_directory, self._sources = store_path / "sources", sources

    def scan_directory(self) -> dict[str, list[ChunkFile]]:
        """Return the files of both layouts. The old one is listed first, since a migration moves chunks out of it."""
        legacy_files: dict[str, list[ChunkFile]] = {source.id: [] for source in self._sources}
        for source in self._sources:
            for index, byte_count in source.chunk_sizes.items():
                path = self._legacy_directory / source.id / f"{index:06}.parquet"
                with suppress(FileNotFoundError):
                    is_intact = path.stat().st_size == byte_count
                    legacy_files[source.id].append(
                        ChunkFile(path, range(index, index + 1), source.revision + 1, is_intact)
                    )
        files = super().scan_directory()
        return files | {key: [*files.get(key, []), *legacy_files[key]] for key in legacy_files}

    def read_file(self, file: ChunkFile, table_names: Collection[str] | None = None) -> pa.Table:
        """Return the columns of a file of either layout, with their current names."""
        if file.path.parent == self.directory:
            return super().read_file(file, table_names)
        return read_legacy_chunk(file.path)


def read_legacy_chunk(path: Path) -> pa.Table:
    """Read an old chunk file as a row for `decode_chunks`, with the errors of `read_columns`."""
    columns = rename_columns(read_columns(path))
    state = json.dumps(rename_state(json.loads(columns["state"][0].as_py())))
    return columns.drop_columns("state").append_column("state", pa.array([state]))
