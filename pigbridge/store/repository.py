"""The `store/` directory: its format, its locks, and the sources with their observations."""

import copy
import hashlib
import json
import logging
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

import pigbridge
from pigbridge.errors import StoreError
from pigbridge.file_io import PARTIAL_PREFIX, write_atomic
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID, Chunk, decode_chunks, encode_chunk
from pigbridge.store.chunk_files import ChunkFile, ChunkFiles
from pigbridge.store.database import DATABASE_FILE, Database
from pigbridge.store.documents import Documents, Table
from pigbridge.store.parquet_codec import serialize_columns
from pigbridge.store.source import Source, Video, group_into_clips

logger = logging.getLogger(__name__)

STORE_FORMAT = 3
_NAMESPACE_HEX_DIGITS = 7
"""The length of the prefix of a source's ID from which its tracklet ID namespace is computed."""
_VIDEO_LIST_ADAPTER = TypeAdapter(list[Video])


class Store:
    """The `store/` directory of an output directory.

    Attributes:
        output_directory: The directory that contains the store and the reports.
        path: The store's own directory.
        documents: The serialised records in `database`.
        chunk_files: The files that contain the observations.
    """

    def __init__(self, output_directory: Path) -> None:
        """Create a handle without writing anything. `open_store` also migrates an older store.

        Args:
            output_directory: The output directory, which need not exist yet.

        Raises:
            StoreError: The store has a newer format than this version can read.
        """
        self.output_directory, self.path = output_directory, output_directory / "store"
        self._format_marker_path = self.path / "format.json"
        self.documents = Documents(Database(self.path / DATABASE_FILE))
        self._writer_lock = FileLock(self.path / "writer.lock")
        self._used_id_prefixes: set[str] | None = None
        self.chunk_files = ChunkFiles(self.path / "observations")
        if self.format_version > STORE_FORMAT:
            raise StoreError(
                f"{output_directory} was written by a newer pigbridge (store format {self.format_version}; this "
                f"version reads up to {STORE_FORMAT}). Upgrade to open it."
            )

    @property
    def database(self) -> Database:
        """The pen's facts and metrics."""
        return self.documents.database

    def with_documents(self, documents: Documents) -> "Store":
        """Create a view of the same observations.

        Args:
            documents: Replaces `documents`, such as with a `Changeset` or with a copy in memory.

        Returns:
            The view, which shares this object's locks and `chunk_files`.
        """
        view = copy.copy(self)
        view.documents = documents
        return view

    @property
    def exists(self) -> bool:
        """Whether the output directory contains a store."""
        return self._format_marker_path.exists() or any(
            (self.path / name).exists() for name in (DATABASE_FILE, "observations", "sources")
        )

    @property
    def format_version(self) -> int:
        """The store's format. If the marker is missing or corrupt, it is inferred from the store's files."""
        try:
            return int(json.loads(self._format_marker_path.read_bytes())["format"])
        except (OSError, ValueError, KeyError, TypeError):
            if (self.path / DATABASE_FILE).exists():
                return STORE_FORMAT
            if (self.path / "register").exists():
                return 2
            return 1 if any(self.path.glob("sources/*/source.json")) else STORE_FORMAT

    def write_format_marker(self) -> None:
        """Mark the store as having the current format, unless it is already so marked."""
        content = json.dumps({"format": STORE_FORMAT}).encode()
        if not self._format_marker_path.exists() or self._format_marker_path.read_bytes() != content:
            write_atomic(self._format_marker_path, content)

    def require_exists(self) -> "Store":
        """Check that the store exists.

        Returns:
            This store, for chaining.

        Raises:
            StoreError: The output directory contains no store.
        """
        if not self.exists:
            raise StoreError(
                f"{self.output_directory} holds no pigbridge store. Give the output directory of `pigbridge run`."
            )
        return self

    @contextmanager
    def lock_for_recording(self) -> Iterator["Store"]:
        """Take the exclusive lock for modifying observations, without waiting, and create the store if necessary.

        The operating system releases the lock if the process dies. The next holder finishes its work on the files.

        Yields:
            This store.

        Raises:
            StoreError: Another process holds the lock, or the directory is not writable.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / "recorder.lock", thread_local=False)
            lock.acquire(timeout=0)
        except Timeout as error:
            raise StoreError(
                f"Another pigbridge is writing to {self.output_directory}. Wait for it to finish, or use another "
                "output directory."
            ) from error
        except OSError as error:
            raise StoreError(f"Cannot write to {self.output_directory}: {error.strerror}.") from error
        try:
            if not self.exists:
                self.write_format_marker()
            elif self.format_version == STORE_FORMAT:
                for path in self.chunk_files.directory.glob(f"{PARTIAL_PREFIX}*"):
                    path.unlink(missing_ok=True)
                self.compact_observations()
            yield self
        finally:
            lock.release()

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Wait for the re-entrant lock of the one writer, which commits derived results and writes the reports.

        It is independent of the recorder lock, so one process can report while another records observations.

        Raises:
            StoreError: The lock file cannot be created.
        """
        try:
            acquired_lock = self._writer_lock.acquire()
        except OSError as error:
            raise StoreError(f"Cannot write to {self.output_directory}: {error.strerror}.") from error
        with acquired_lock:
            yield

    def create_source(self, seed: str, **fields: Any) -> Source:
        """Create an unsaved source whose tracklet ID namespace is not yet used in this store.

        Args:
            seed: The text from which the ID is hashed. In a new store the same seed gives the same ID, so that results
                are exactly reproducible.
            **fields: Fields of `Source`, including `size` and `inference_config`. They override the defaults.

        Returns:
            A source without chunks.
        """
        if self._used_id_prefixes is None:
            self._used_id_prefixes = {name[:_NAMESPACE_HEX_DIGITS] for name in self.documents.list_keys(Table.SOURCES)}
        source_id = hashlib.sha256(seed.encode()).hexdigest()[:16]
        while source_id[:_NAMESPACE_HEX_DIGITS] in self._used_id_prefixes:
            source_id = hashlib.sha256(source_id.encode()).hexdigest()[:16]
        self._used_id_prefixes.add(source_id[:_NAMESPACE_HEX_DIGITS])
        defaults = {"id_namespace": compute_id_namespace(source_id), "created_ns": time.time_ns()}
        return Source.model_validate({"id": source_id, "version": pigbridge.__version__} | defaults | fields)

    @property
    def has_sources(self) -> bool:
        """Whether any video has been recorded."""
        return bool(self.documents.list_keys(Table.SOURCES))

    def load_sources(self) -> list[Source]:
        """Load all sources, and check that a file of the right size exists for each chunk.

        Returns:
            The sources in order of ID, with `lost_chunks` set.
        """
        for _ in range(2):  # Chunks also appear lost if a recorder replaces files while they are being listed.
            sources = self._read_sources()
            self.chunk_files.refresh_listing()
            for source in sources:
                source.lost_chunks = source.chunk_sizes.keys() - self.chunk_files.locate_chunks(source).keys()
            if not any(source.lost_chunks for source in sources):
                break
        return sources

    def load_videos(self, source: Source) -> list[Video]:
        """Load the video records of a source.

        Args:
            source: A source of this store.

        Returns:
            The records, or an empty list if the source has not been saved.
        """
        return _VIDEO_LIST_ADAPTER.validate_json(self.documents.read(Table.VIDEOS, source.id) or b"[]")

    def load_all_videos(self) -> dict[str, list[Video]]:
        """Return the video records of all sources by source ID, in one query. A source without videos is omitted."""
        contents = self.documents.read_all(Table.VIDEOS)
        return {source_id: _VIDEO_LIST_ADAPTER.validate_json(content) for source_id, content in contents.items()}

    def save_source(self, source: Source, videos: list[Video]) -> None:
        """Write a source's record, in the current transaction or in one of its own.

        Args:
            source: The source. Its `clips` are updated from `videos`.
            videos: All of its videos, in order of time.
        """
        source.clips = group_into_clips(videos)
        content = _VIDEO_LIST_ADAPTER.dump_json(videos, exclude_defaults=True) if videos else None
        with self.database.transaction():
            self.documents.write_model(Table.SOURCES, source.id, source)
            self.documents.write(Table.VIDEOS, source.id, content)

    def load_chunks(
        self, source: Source, indexes: Iterable[int], table_names: Collection[str] | None = None
    ) -> Iterator[Chunk]:
        """Read chunks, without writing anything.

        Args:
            source: The chunks' source.
            indexes: Minutes on the source's clock, in ascending order.
            table_names: The stored tables to read, which may include "images" and "state". The others are left empty.
                None reads all.

        Yields:
            The chunk of each index.

        Raises:
            CorruptChunkError: A chunk is missing or corrupt. It is in `lost_chunks` from then on.
        """
        for rows in self.chunk_files.iter_rows(source, indexes, table_names):
            yield from decode_chunks(rows)

    def load_chunk(self, source: Source, index: int) -> Chunk:
        """Read all tables of one chunk, as `load_chunks` does."""
        return next(self.load_chunks(source, [index]))

    def add_chunk(self, source: Source, index: int, chunk: Chunk, videos: list[Video] | None = None) -> Path:
        """Write or replace one chunk. Readers see a new chunk only after `save_source`.

        Args:
            source: The chunk's source, whose chunk lists are replaced.
            index: The minute on the source's clock.
            chunk: The observations.
            videos: The source's videos, from which its record is restored if the database loses it.

        Returns:
            The new file.
        """
        source.revision, source.lost_chunks = source.revision + 1, source.lost_chunks - {index}
        has_snapshot = any(image.tracklet_id == SNAPSHOT_TRACK_ID for image in chunk.images)
        source.snapshot_indexes = sorted({*source.snapshot_indexes} - {index} | ({index} if has_snapshot else set()))
        row = encode_chunk(chunk)
        source.chunk_sizes = source.chunk_sizes | {index: len(serialize_columns(row))}
        return self.chunk_files.write_file(source, videos or [], index, row).path

    def compact_observations(self, sources: list[Source] | None = None) -> None:
        """Make the files match the committed records: delete what no record lists, and merge the rest by the hour.

        It is idempotent, so a failure is only logged. It frees disk space before it needs any. The caller must hold the
        recorder lock, or act for a live recorder. The minute files of the last finished live source are kept.

        Args:
            sources: Saved sources. None means all, and also restores the records that only the files contain.
        """
        try:
            listing = self.chunk_files.refresh_listing()
            if sources is None:
                with self.database.transaction():
                    sources = self._restore_sources(listing)
            for path in self.chunk_files.list_unused_paths(sources):
                path.unlink(missing_ok=True)
            live_sources = sorted((source for source in sources if source.is_live), key=lambda live: live.created_ns)
            open_source = live_sources.pop() if live_sources and self._is_being_recorded(live_sources[-1]) else None
            source_ids_with_videos = set(self.documents.list_keys(Table.VIDEOS))
            for source in (source for source in sources if source is not open_source):
                files, load_videos = listing.get(source.id, []), partial(self.load_videos, source)
                self.chunk_files.compact_source(
                    source, files, load_videos, keep_minute_files=source in live_sources[-1:]
                )
                if not source.chunk_sizes and source.id not in source_ids_with_videos:
                    self.documents.write(Table.SOURCES, source.id, None)  # Last, or its files would restore it.
        except (StoreError, OSError) as error:
            logger.warning("The observations in %s will be compacted later: %s", self.chunk_files.directory, error)

    def _is_being_recorded(self, source: Source) -> bool:
        return not source.trimmed_revision and any(not video.is_complete for video in self.load_videos(source))

    def _read_sources(self) -> list[Source]:
        return [Source.model_validate_json(content) for content in self.documents.read_all(Table.SOURCES).values()]

    def _restore_sources(self, listing: dict[str, list[ChunkFile]]) -> list[Source]:
        """Return all sources, after saving those that a kill or a restored database has left out or out of date.

        A known source of files is not updated: its run resumes instead, and so also completes its replacements. An
        unknown source is deleted if another has one of its videos.
        """
        sources = {source.id: source for source in self._read_sources()}
        get_video_ids = cache(
            lambda: {video.video_id for videos in self.load_all_videos().values() for video in videos}
        )
        for source_id, files in listing.items():
            if (known := sources.get(source_id)) and not known.is_live:
                continue
            record = self.chunk_files.read_newer_record(files, known.revision if known else -1)
            if record and (known or get_video_ids().isdisjoint(video.video_id for video in record[1])):
                logger.info("Restoring the record of source %s from its observations", source_id)
                self.save_source(*record)
                sources[source_id] = record[0]
            elif not known:
                for file in files:
                    file.path.unlink(missing_ok=True)
        return list(sources.values())


def compute_id_namespace(source_id: str) -> int:
    """Return the tracklet ID namespace of a source's hexadecimal ID. It is never 0, which is that of external IDs."""
    return int(source_id[:_NAMESPACE_HEX_DIGITS], 16) + 1
