"""The layout of `store/observations/`: immutable Parquet files with one row for each chunk.

A file holds consecutive chunks of one source, and is named `SOURCE_FIRST-LAST_REVISION_BYTES.parquet`. Recording writes
a file for each chunk, and compaction merges them by the hour. Where files overlap, the highest revision counts. Readers
find files by listing the directory, so compaction needs no transaction and can be interrupted at any point.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pydantic import TypeAdapter

from pigbridge.errors import CorruptChunkError, CorruptFileError
from pigbridge.file_io import write_atomic
from pigbridge.store.chunk import CHUNK_S, decode_chunks, encode_chunk
from pigbridge.store.intervals import Interval, subtract_intervals
from pigbridge.store.parquet_codec import read_columns, serialize_columns
from pigbridge.store.source import Source, Video, merge_retained_intervals

logger = logging.getLogger(__name__)

CHUNKS_PER_FILE = 60
"""Raising it makes a day load slightly faster, and a corrupt file lose more video."""
_FILE_NAME_PATTERN = re.compile(r"([\w-]+)_(\d+)-(\d+)_(\d+)_(\d+)\.(parquet|damaged)")
_RECORD_ADAPTER = TypeAdapter(tuple[Source, list[Video]])


class ChunkFile(NamedTuple):
    """A file of consecutive chunks."""

    path: Path
    indexes: range
    revision: int
    """`Source.revision` when the file was written."""
    is_intact: bool = True
    """False if it has the wrong size, or has been quarantined."""


class ChunkFiles:
    """The chunk files of a store. A subclass can add those of another layout, by extending the first two methods.

    Attributes:
        directory: The directory that contains the files.
        corrupt_paths: The files that this object has failed to read.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.corrupt_paths: set[Path] = set()
        self._listing: dict[str, list[ChunkFile]] = {}
        self._cached_read: tuple[object, pa.Table] | None = None

    def scan_directory(self) -> dict[str, list[ChunkFile]]:
        """Return the files on disk, by source ID."""
        files = defaultdict(list)
        for entry in os.scandir(self.directory) if self.directory.exists() else ():
            if match := _FILE_NAME_PATTERN.fullmatch(entry.name):
                first_index, last_index, revision, byte_count = map(int, match.group(2, 3, 4, 5))
                with suppress(FileNotFoundError):  # Another process is compacting.
                    is_intact = match[6] == "parquet" and entry.stat().st_size == byte_count
                    indexes = range(first_index, last_index + 1)
                    files[match[1]].append(ChunkFile(self.directory / entry.name, indexes, revision, is_intact))
        return files

    def read_file(self, file: ChunkFile, table_names: Collection[str] | None = None) -> pa.Table:
        """Return the columns of a file, as `parquet_codec.read_columns` does."""
        return read_columns(file.path, table_names)

    def refresh_listing(self) -> dict[str, list[ChunkFile]]:
        """Scan the directory, and use the result, which is returned, for the following reads."""
        self._listing = listing = dict(self.scan_directory())
        return listing

    def locate_chunks(self, source: Source) -> dict[int, ChunkFile]:
        """Return the file from which to read each available chunk of `source`, by chunk index."""
        located: dict[int, ChunkFile] = {}
        for file in sorted(self._listing.get(source.id, []), key=lambda file: (file.revision, len(file.indexes))):
            if file.is_intact and not (self.corrupt_paths and file.path in self.corrupt_paths):
                located |= dict.fromkeys(file.indexes, file)
        return located

    def list_unused_paths(self, sources: Iterable[Source]) -> list[Path]:
        """Return the listed files of `sources` that contain none of their chunks."""
        return sorted(
            {
                file.path
                for source in sources
                for file in self._listing.get(source.id, [])
                if source.chunk_sizes.keys().isdisjoint(file.indexes)
            }
        )

    def iter_rows(
        self, source: Source, indexes: Iterable[int], table_names: Collection[str] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows of chunks, in one batch for each file. The arguments and errors are `Store.load_chunks`'s."""
        for run in _split_into_runs(indexes):
            while run:
                if run[0] not in self.locate_chunks(source):
                    self.refresh_listing()
                located = self.locate_chunks(source)
                if not (file := located.get(run[0])):
                    source.lost_chunks.add(run[0])
                    paths = [other.path for other in self._listing.get(source.id, []) if run[0] in other.indexes]
                    raise CorruptChunkError(paths[0] if paths else self.directory / f"{source.id}_{run[0]:06}")
                count = next((offset for offset, index in enumerate(run) if located.get(index) != file), len(run))
                try:
                    yield self._read_rows(file, run[:count], table_names)
                    run = run[count:]
                except (CorruptFileError, FileNotFoundError) as error:
                    logger.debug("Looking for another file with chunk %d of source %s: %s", run[0], source.id, error)
                    self.corrupt_paths.add(file.path)

    def write_file(self, source: Source, videos: list[Video], first_index: int, rows: pa.Table) -> ChunkFile:
        """Write consecutive chunks, with a copy of their source's record for `read_newer_record`."""
        records = pa.array([_RECORD_ADAPTER.dump_json((source, videos)), *[None] * (len(rows) - 1)], pa.string())
        content = serialize_columns(rows.append_column("record", records))
        indexes = range(first_index, first_index + len(rows))
        path = self.directory / f"{source.id}_{indexes[0]:06}-{indexes[-1]:06}_{source.revision}_{len(content)}.parquet"
        write_atomic(path, content)
        self.corrupt_paths.discard(path)
        file = ChunkFile(path, indexes, source.revision)
        self._listing = self._listing | {source.id: [*self._listing.get(source.id, []), file]}
        return file

    def read_newer_record(self, files: list[ChunkFile], revision: int) -> tuple[Source, list[Video]] | None:
        """Return the source and videos that the newest readable of `files` records, if it is newer than `revision`."""
        for file in sorted(files, key=lambda file: (file.revision, len(file.indexes)), reverse=True):
            if file.revision > revision:
                with suppress(CorruptFileError, FileNotFoundError, KeyError):
                    return _RECORD_ADAPTER.validate_json(self.read_file(file, ["record"])["record"][0].as_py())
        return None

    def quarantine_corrupt_files(self) -> None:
        """Give `corrupt_paths` the suffix `.damaged`, so that a run observes their video again without reading them."""
        for path in [path for path in self.corrupt_paths if path.parent == self.directory]:
            with suppress(OSError):
                try:
                    read_columns(path)  # The error may have been transient.
                except CorruptFileError:
                    path.replace(path.with_suffix(".damaged"))
            self.corrupt_paths.discard(path)

    def compact_source(
        self, source: Source, files: list[ChunkFile], load_videos: Callable[[], list[Video]], *, keep_minute_files: bool
    ) -> None:
        """Leave one file for each hour of consecutive chunks, without the frames that `Source.trim_chunks` excluded.

        Args:
            source: The source's committed record.
            files: Its files, listed before that record was loaded. No others are deleted.
            load_videos: Returns its videos.
            keep_minute_files: Whether to keep the merged files of one chunk, for a backup that has just listed them.

        Raises:
            StoreError: A file cannot be written. No chunk is lost.
        """
        located = self.locate_chunks(source)
        runs = _split_into_runs(sorted(source.chunk_sizes.keys() & located.keys()))
        lost_indexes, current_files = source.chunk_sizes.keys() - located.keys(), []
        for run in runs:
            file = located[run[0]]
            is_current = file.indexes == run and all(located[index] is file for index in run)
            if not (is_current and source.trimmed_revision <= file.revision <= source.revision):
                videos = load_videos()
                try:
                    rows = pa.concat_tables(self.iter_rows(source, run), promote_options="permissive")
                except CorruptChunkError:
                    return self.compact_source(source, files, load_videos, keep_minute_files=keep_minute_files)
                rows = rows.drop_columns({"record"} & set(rows.column_names))
                if any(located[index].revision < source.trimmed_revision for index in run):
                    rows = _trim_rows(rows, run, merge_retained_intervals(videos))
                file = self.write_file(source, videos, run[0], rows)
            current_files.append(file.path)
        for file in files:
            is_retained = keep_minute_files and len(file.indexes) == 1 and file.revision >= source.trimmed_revision
            if file.path not in current_files and not is_retained and lost_indexes.isdisjoint(file.indexes):
                file.path.unlink(missing_ok=True)
        return None

    def _read_rows(self, file: ChunkFile, indexes: range, table_names: Collection[str] | None) -> pa.Table:
        """A partly used file is cached, since exports and comparisons read an hour in many short spans."""
        key, cached_read = (file.path, table_names), self._cached_read
        rows = cached_read[1] if cached_read and cached_read[0] == key else self.read_file(file, table_names)
        if indexes != file.indexes:
            self._cached_read = key, rows
        return rows.slice(indexes.start - file.indexes.start, len(indexes))


def _split_into_runs(indexes: Iterable[int]) -> list[range]:
    """Split chunk indexes into ranges of consecutive indexes within one hour."""
    groups = groupby(enumerate(indexes), lambda pair: (pair[1] - pair[0], pair[1] // CHUNKS_PER_FILE))
    return [range(pairs[0][1], pairs[-1][1] + 1) for pairs in (list(group) for _, group in groups)]


def _trim_rows(rows: pa.Table, indexes: range, retained: list[Interval]) -> pa.Table:
    """Remove the frames outside `retained`. Only the chunks that have such time are decoded."""
    parts = [rows.slice(offset, 1) for offset in range(len(rows))]
    for offset, index in enumerate(indexes):
        if subtract_intervals([(index * CHUNK_S, (index + 1) * CHUNK_S)], retained):
            parts[offset] = encode_chunk(decode_chunks(parts[offset])[0].select_intervals(retained))
    return pa.concat_tables(parts, promote_options="permissive")
