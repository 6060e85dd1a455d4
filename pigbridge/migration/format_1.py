"""Import of the records of store format 1, which release 0.1.0 wrote. Its field names are those of format 2."""

from contextlib import suppress
from datetime import date, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pigbridge.errors import CorruptFileError
from pigbridge.identity.assignment import create_unassigned
from pigbridge.identity.batches import Batch
from pigbridge.identity.gallery import Gallery, GalleryEntry
from pigbridge.identity.repository import Assignment, CommittedDay, DayTables, IdentityRepository
from pigbridge.measure.daily_accumulator import TRACKLET_PURITY
from pigbridge.migration.legacy_files import LegacyReader, read_legacy_chunk
from pigbridge.migration.renames import convert_record
from pigbridge.migration.settings import import_settings
from pigbridge.notifications.delivery_log import CALLBACK_RECIPIENT, DeliveryLog
from pigbridge.pen.settings import HeadCount, MeanWeight, Options, Scale, Settings
from pigbridge.pen.sheet_loader import load_sheets
from pigbridge.store.chunk import CHUNK_S, decode_chunks
from pigbridge.store.observations import is_external_id
from pigbridge.store.repository import Store, compute_id_namespace
from pigbridge.store.source import Source, Video
from pigbridge.video.files import compute_stat_hash
from pigbridge.video.start_time import to_local_date

_VERSION = "0.1.0"
_CHUNKS_PER_SNAPSHOT = 10
_SOURCE_KEYS = ("id", "size", "stretch", "method", "live", "last_track")
_GALLERY_ENTRY_KEYS = {"views": "samples", "size_views": "size_samples"}
JsonObject = dict[str, Any]


def import_records(reader: LegacyReader, store: Store) -> None:
    """Write the records of a format 1 store to the empty database of `store`, with its pig IDs and names."""
    _import_sources(reader, store)
    settings = reader.read_json("settings.json", _convert_settings) or _convert_settings({})
    import_settings(settings, store)
    days = [day for name in reader.list_names("days") if (day := reader.read_json(name))]
    days.sort(key=lambda day: day["date"] or "")
    _import_days(store, days, settings)
    if last_delivered := (reader.read_json("announced.json") or {}).get("until"):
        dates = [day["date"] for day in days if day["date"] and day["date"] <= last_delivered]
        DeliveryLog(recipient=CALLBACK_RECIPIENT, days=dates, episodes_until=last_delivered).save(store)


def _import_sources(reader: LegacyReader, store: Store) -> None:
    records = [record for name in reader.list_names("sources") if (record := reader.read_json(f"{name}/source.json"))]
    # If a video was processed more than once, a complete record is the one in use.
    active_records = {record["footage"]: record for record in sorted(records, key=lambda record: record["complete"])}
    successors = {record["follows"]: record for record in active_records.values() if record["follows"]}
    for record in [record for record in active_records.values() if record["given_start"]]:
        while successor := successors.pop(record["footage"], None):
            start = datetime.fromisoformat(record["given_start"]) + timedelta(seconds=record["duration_s"])
            successor["given_start"], record = start.isoformat(), successor

    videos = [(_convert_video(record), record) for record in records]
    # Of two overlapping videos, format 1 used the one that started first, so that one must arrive first.
    videos.sort(key=lambda pair: (str(pair[0].stated_start), -pair[0].duration_s, pair[1]["id"]))
    for arrival_index, (video, record) in enumerate(videos):
        if active_records[record["footage"]] is not record:
            video.replaced_source_id = active_records[record["footage"]]["id"]
        fields = {"track_space": compute_id_namespace(record["id"]), "arrived_ns": arrival_index, "version": _VERSION}
        source = convert_record(fields | {key: record[key] for key in _SOURCE_KEYS}, Source)
        _index_chunks(reader.path / "sources" / source.id, source, video)
        store.save_source(source, [video])


def _convert_video(record: JsonObject) -> Video:
    stat_hash = compute_stat_hash(record["name"], record["byte_count"], record["modified_ns"])
    fields = {key: record[key] for key in record if key not in (*_SOURCE_KEYS, "follows", "modified_ns")}
    return convert_record(fields | {"fingerprint": record["footage"], "stamps": [stat_hash]}, Video)


def _index_chunks(directory: Path, source: Source, video: Video) -> None:
    """List the chunk files in `source`. A missing one is lost or, in a live source, a gap that other video may fill."""
    paths = directory.glob("[0-9]*.parquet")
    source.chunk_sizes = dict(sorted((int(path.stem), path.stat().st_size) for path in paths))
    indexes = list(source.chunk_sizes)
    source.snapshot_indexes = [index for index in indexes if index % _CHUNKS_PER_SNAPSHOT == 0]

    def read_interval_s(index: int) -> tuple[float, float]:
        with suppress(CorruptFileError):
            [chunk] = decode_chunks(read_legacy_chunk(directory / f"{index:06}.parquet"))
            return float(chunk.frames["time_s"][0]), float(chunk.frames["time_s"][-1]) + chunk.median_step_s
        return index * CHUNK_S, (index + 1) * CHUNK_S

    if indexes and not video.is_complete:
        video.duration_s = max(video.duration_s, read_interval_s(indexes[-1])[1])
    if source.is_live:
        video.gaps = [
            (read_interval_s(index)[1], read_interval_s(next_index)[0])
            for index, next_index in pairwise(indexes)
            if next_index > index + 1
        ]
    else:  # No file has a size of -1, so missing chunks are reported as lost.
        source.chunk_sizes = dict.fromkeys(range(int((video.duration_s - 1) // CHUNK_S) + 1), -1) | source.chunk_sizes


def _convert_settings(record: JsonObject) -> Settings:
    options: Any = {name: record[name] for name in Options.__annotations__ if record.get(name)}
    settings = convert_record(
        {key: record[key] for key in ("pen", "pen_path", "size") if key in record} | {"options": options}, Settings
    )
    settings.head_counts = [HeadCount(pig_count=options.get("pigs") or settings.pen.pigs, effective_from=None)]
    if px_per_m := options.get("px_per_m"):
        settings.scales = [Scale(px_per_m=px_per_m, time_s=None)]
    if weight_kg := options.get("mean_weight_kg"):
        time_s = record.get("mean_weight_at_s")
        settings.mean_weights = [
            MeanWeight(weight_kg=weight_kg, day=None if time_s is None else to_local_date(time_s, settings.zone))
        ]
    return settings


def _import_days(store: Store, days: list[JsonObject], settings: Settings) -> None:
    repository, sheets = IdentityRepository(store.documents), load_sheets(settings.pen, settings.zone)
    gallery, tags, previous_day = Gallery(), dict[int, str](), date.min
    for record in days:
        day = record["date"] and date.fromisoformat(record["date"])
        gallery_record, batch_id = record["carry"]["ledger"], record["batch"] - 1
        if day and batch_id != gallery.batch_id:
            event_days = [
                event.day for event in sheets.events if event.kind == "new batch" and previous_day < event.day <= day
            ]
            batch = (
                Batch(id=batch_id, day=event_days[-1], is_declared=True)
                if event_days
                else Batch(id=batch_id, day=day, detected_on=day)
            )
            repository.metadata.batches.append(batch)
            repository.metadata.next_batch_id, gallery = batch_id + 1, gallery.start_new_batch(batch_id)
        entry = CommittedDay(
            day=day,
            head_count=record["expected_pigs"],
            previous_tracklet_ids={pig.id: pig.tracklet_id for pig in gallery.pigs},
        )
        pigs = [
            convert_record({_GALLERY_ENTRY_KEYS.get(key, key): pig[key] for key in pig if key != "tag"}, GalleryEntry)
            for pig in gallery_record["pigs"]
        ]
        entry.gallery = gallery = gallery.model_copy(update={"pigs": pigs})
        entry.tags = {pig["pig_id"]: pig["tag"] for pig in record["pigs"] if pig["tag"] and pig["pig_id"] not in tags}
        entry.batch_id_by_pig = dict.fromkeys(record["track_pigs"], batch_id)
        tags, previous_day = tags | entry.tags, day or previous_day
        repository.metadata.next_pig_id = max(repository.metadata.next_pig_id, gallery_record["next_id"])
        repository.commit_day(entry, DayTables(_convert_assignment(record)))


def _convert_assignment(record: JsonObject) -> Assignment:
    tracklet_ids, rows = np.array(record["track_keys"], np.int64), create_unassigned(len(record["track_keys"]))
    confidences = {pig["pig_id"]: pig["identity_confidence"] for pig in record["pigs"]}
    rows["pig_id"] = record["track_pigs"]
    rows["identity_confidence"] = [confidences.get(pig_id, 0) / TRACKLET_PURITY for pig_id in record["track_pigs"]]
    return Assignment.from_single_layer(tracklet_ids, rows)[~is_external_id(tracklet_ids)]
