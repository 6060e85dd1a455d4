"""The file layout of observations: compaction, trimming, failed writes, corruption and concurrent readers."""

import random
from contextlib import nullcontext, suppress

import numpy as np
import pytest

from pigbridge.errors import CorruptChunkError, StoreError
from pigbridge.store import chunk_files
from pigbridge.store.chunk import (
    APPEARANCE_DTYPE,
    CHUNK_S,
    CONTOUR_DTYPE,
    DETECTION_DTYPE,
    FRAME_DTYPE,
    Chunk,
    StoredImage,
)
from pigbridge.store.intervals import merge_intervals
from pigbridge.store.repository import Store
from pigbridge.store.source import InferenceConfig, Video
from pigbridge.store.writer import SourceWriter
from tests.helpers.fault_injection import SimulatedKill, fill_disk_at_write, kill_at_write

FRAME_OFFSETS_S = (0, 15, 30, 45)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """An empty store whose hours have four chunks."""
    monkeypatch.setattr(chunk_files, "CHUNKS_PER_FILE", 4)
    return Store(tmp_path / "out")


def create_chunk(index, marker=0):
    """Create a chunk with one detection and one image per frame. Each contains its frame's time and `marker`."""
    frames, detections = np.zeros(4, FRAME_DTYPE), np.zeros(4, DETECTION_DTYPE)
    frames["frame_number"], frames["time_s"] = np.arange(4) + 4 * index + 1, np.add(FRAME_OFFSETS_S, index * CHUNK_S)
    detections["frame"], detections["frame_count"] = np.arange(4), 1
    detections["centre"] = [(time_s, marker) for time_s in frames["time_s"]]
    images = [StoredImage(1, frame, f"{time_s:.0f} {marker}".encode()) for frame, time_s in enumerate(frames["time_s"])]
    optional_tables = {"weighing_samples": np.zeros(1, CONTOUR_DTYPE)} if index % 3 == 1 else {}
    return Chunk(
        frames, detections, np.zeros(0, APPEARANCE_DTYPE), np.zeros(0, CONTOUR_DTYPE), images, {}, optional_tables
    )


def record_chunks(store, indexes, *, seed="first", is_live=False):
    source = store.create_source(
        seed, size=(64, 48), inference_config=InferenceConfig(model="", rate_hz=1), is_live=is_live
    )
    writer = SourceWriter(store, source, [Video(video_id=seed, name=f"{seed}.mp4")])
    writer.save_source()
    for index in indexes:
        writer.add_chunk(index, create_chunk(index))
    return writer


def read_markers(store, source):
    """Return the marker of each stored frame by its time, after checking that its tables agree."""
    markers = {}
    for chunk in store.load_chunks(source, sorted(source.chunk_sizes)):
        centres = chunk.detections["centre"].tolist()
        assert [time_s for time_s, _ in centres] == chunk.frames["time_s"][chunk.detections["frame"]].tolist()
        assert [image.jpeg for image in chunk.images] == [b"%.0f %.0f" % tuple(centre) for centre in centres]
        markers |= dict(centres)
    return markers


def list_file_ranges(store):
    """Return the first and last chunk index of every file, in ascending order."""
    files = [file for files in store.chunk_files.scan_directory().values() for file in files]
    assert len(files) == len(list(store.chunk_files.directory.iterdir()))
    return sorted((file.indexes[0], file.indexes[-1]) for file in files)


def delete_interval(writer, interval):
    writer.videos[0].deleted_intervals = merge_intervals([*writer.videos[0].deleted_intervals, interval])
    writer.source.trim_chunks(writer.videos)
    writer.save_source()


def read_file_contents(store):
    return {path: path.read_bytes() for path in store.path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(5))
def test_random_operations_keep_exactly_the_committed_frames(store, seed):
    rng, next_index, has_failed = random.Random(seed), 1, False
    record_chunks(store, [0])
    expected = dict.fromkeys(FRAME_OFFSETS_S, 0)
    for marker in range(1, 25):
        store = Store(store.output_directory)
        if has_failed:
            store.compact_observations()  # as on taking the recorder lock
        (source,) = store.load_sources()
        writer = SourceWriter(store, source, store.load_videos(source))
        fault = rng.choice([nullcontext, nullcontext, nullcontext, kill_at_write, fill_disk_at_write])(rng.randrange(2))
        operation = rng.choice(["append"] * 5 + ["replace", "delete", "compact", "compact"])
        has_failed = True
        with suppress(SimulatedKill, StoreError), fault:
            if operation == "append":
                next_index += rng.random() < 0.15
                writer.add_chunk(next_index, create_chunk(next_index, marker))
                expected |= {next_index * CHUNK_S + offset_s: marker for offset_s in FRAME_OFFSETS_S}
                next_index += 1
            elif operation == "delete" and expected:
                start_s = rng.choice(list(expected))
                end_s = min(start_s + rng.choice([15, 90]), writer.videos[0].duration_s)
                delete_interval(writer, (start_s, end_s))
                expected = {time_s: value for time_s, value in expected.items() if not start_s <= time_s < end_s}
            elif operation == "compact":
                store.compact_observations()
            has_failed = False
        if operation == "replace" and all(next_index * CHUNK_S - 15 * step in expected for step in (1, 2, 3, 4)):
            writer.add_chunk(next_index - 1, create_chunk(next_index - 1, marker))  # as when a file has grown
            expected |= {(next_index - 1) * CHUNK_S + offset_s: marker for offset_s in FRAME_OFFSETS_S}
        (source,) = store.load_sources()
        assert not source.lost_chunks
        assert expected.items() <= read_markers(store, source).items()

    with store.lock_for_recording():
        assert store.load_sources() == [source]
        assert read_markers(store, source) == expected
    ranges = list_file_ranges(store)
    assert [index for first, last in ranges for index in range(first, last + 1)] == sorted(source.chunk_sizes)
    assert all(first % 4 == 0 or first - 1 not in source.chunk_sizes for first, _ in ranges)
    contents = read_file_contents(store)
    store.compact_observations()
    assert read_file_contents(store) == contents


@pytest.mark.parametrize("write_index", [0, 1])
def test_failed_write_changes_nothing_and_can_be_repeated(store, write_index):
    writer = record_chunks(store, [0], is_live=True)
    source, video, contents = (
        writer.source.model_copy(deep=True),
        writer.videos[0].model_copy(deep=True),
        read_file_contents(store),
    )
    with fill_disk_at_write(write_index), pytest.raises(StoreError):
        writer.add_chunk(2, create_chunk(2))
    assert (writer.source, writer.videos, read_file_contents(store)) == (source, [video], contents)
    writer.add_chunk(2, create_chunk(2))
    assert store.load_videos(source)[0].gaps == [(60, 120)]
    assert len(read_markers(store, writer.source)) == 8


def test_reader_finds_chunks_that_were_compacted_after_its_listing(store):
    writer, reader = record_chunks(store, range(3)), Store(store.output_directory)
    (source,) = reader.load_sources()
    writer.add_chunk(3, create_chunk(3))
    store.compact_observations()
    assert list_file_ranges(store) == [(0, 3)]
    assert len(read_markers(reader, source)) == 12
    reader.chunk_files.quarantine_corrupt_files()
    assert not reader.load_sources()[0].lost_chunks


def test_copy_of_older_database_with_compacted_files_loses_no_listed_chunk(store):
    writer = record_chunks(store, range(2))
    older_database = store.database.path.read_bytes()
    writer.add_chunk(2, create_chunk(2))
    store.compact_observations()
    store.database.path.write_bytes(older_database)
    with Store(store.output_directory).lock_for_recording() as restored:
        assert len(read_markers(restored, restored.load_sources()[0])) == 8
    assert list_file_ranges(store) == [(0, 1)]


def test_live_minutes_remain_until_next_source_is_compacted(store):
    def finish_source(writer):
        writer.videos[0].is_complete = True
        writer.save_source()
        store.compact_observations()

    finish_source(record_chunks(store, [0, 1], is_live=True))
    writer = record_chunks(store, [4, 5], seed="second", is_live=True)
    store.compact_observations()
    assert list_file_ranges(store) == [(0, 0), (0, 1), (1, 1), (4, 4), (5, 5)]
    finish_source(writer)
    assert list_file_ranges(store) == [(0, 1), (4, 4), (4, 5), (5, 5)]
    delete_interval(writer, (240, 255))
    store.compact_observations()
    assert list_file_ranges(store) == [(0, 1), (4, 5)]


def test_recorder_restores_records_that_restored_database_lacks(store):
    writer = record_chunks(store, [0], is_live=True)
    older_database = store.database.path.read_bytes()
    writer.add_chunk(1, create_chunk(1))
    record_chunks(store, [0, 1], seed="second")
    expected = store.load_sources(), store.load_all_videos()
    store.database.path.write_bytes(older_database)
    with Store(store.output_directory).lock_for_recording() as restored:
        assert (restored.load_sources(), restored.load_all_videos()) == expected


def test_unknown_source_is_deleted_if_its_video_has_another_source(store):
    record_chunks(store, [0])
    older_database = store.database.path.read_bytes()
    record_chunks(store, [1])
    store.database.path.write_bytes(older_database)
    with Store(store.output_directory).lock_for_recording():
        assert (len(store.load_sources()), list_file_ranges(store)) == (1, [(0, 0)])


def test_removed_source_is_deleted_and_not_restored(store):
    source = record_chunks(store, range(2), is_live=True).source
    source.trim_chunks([])
    store.save_source(source, [])
    with Store(store.output_directory).lock_for_recording():
        assert (store.load_sources(), list_file_ranges(store)) == ([], [])


def test_whole_files_are_deleted_on_full_disk(store):
    writer = record_chunks(store, range(7))
    store.compact_observations()
    delete_interval(writer, (90, 420))
    with fill_disk_at_write(0):
        store.compact_observations()
    assert list_file_ranges(store) == [(0, 3)]
    store.compact_observations()
    assert max(read_markers(store, writer.source)) == 75


def test_corruption_is_noted_by_reading_and_persisted_only_by_quarantine(store):
    record_chunks(store, range(6))
    store.compact_observations()
    path = min(store.chunk_files.directory.iterdir())
    intact_content = path.read_bytes()
    path.write_bytes(bytes(len(intact_content)))
    contents = read_file_contents(store)
    with pytest.raises(CorruptChunkError, match=path.name):
        read_markers(store, store.load_sources()[0])
    assert store.load_sources()[0].lost_chunks == {0, 1, 2, 3}
    assert read_file_contents(store) == contents
    store.chunk_files.quarantine_corrupt_files()
    with Store(store.output_directory).lock_for_recording() as recorder:
        assert recorder.load_sources()[0].lost_chunks == {0, 1, 2, 3}
    assert path.with_suffix(".damaged").exists()
    path.write_bytes(intact_content)
    assert len(read_markers(store, store.load_sources()[0])) == 24


def test_compaction_skips_corrupt_minute(store):
    record_chunks(store, range(4))
    path = sorted(store.chunk_files.directory.iterdir())[1]
    path.write_bytes(bytes(path.stat().st_size))
    store.compact_observations()
    assert list_file_ranges(store) == [(0, 0), (1, 1), (2, 3)]
    assert store.load_sources()[0].lost_chunks == {1}
