"""Stores of many complete days, made by repeating the observations of a few minutes."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from pigbridge.store.chunk import CHUNK_S, SNAPSHOT_TRACK_ID
from pigbridge.store.source import Video

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
_TRACKLET_ID_STRIDE = 10_000


def shift_chunk(chunk, cycle_index, cycle_s, rate_hz, variant):
    """Move a chunk to repetition `cycle_index` within its hour, with new tracklet IDs.

    Its contours and snapshot differ slightly for each `variant`. Otherwise, caches would make a day cheaper to measure
    than real video is.
    """
    id_offset = cycle_index * _TRACKLET_ID_STRIDE

    def shift_rows(rows):
        rows = rows.copy()
        rows["tracklet_id"] += id_offset
        if "points" in rows.dtype.names:
            rows["points"] += np.array(divmod(variant, 12)) / 4
        return rows

    frames = chunk.frames.copy()
    frames["time_s"] += cycle_index * cycle_s
    frames["frame_number"] += round(cycle_index * cycle_s * rate_hz)
    return replace(
        chunk,
        frames=frames,
        **{name: shift_rows(getattr(chunk, name)) for name in ("detections", "appearances", "contours")},
        optional_tables={name: shift_rows(rows) for name, rows in chunk.optional_tables.items()},
        images=[
            image._replace(jpeg=image.jpeg + bytes(variant))  # Decoders ignore trailing bytes.
            if image.tracklet_id == SNAPSHOT_TRACK_ID
            else image._replace(tracklet_id=image.tracklet_id + id_offset)
            for image in chunk.images
        ],
    )


def save_hour(store, source, start):
    video = Video(video_id=source.id, name=f"{start:%Y%m%d_%H%M%S}.mp4", duration_s=3600, is_complete=True)
    store.save_source(source, [video])


def write_template_day(store, chunks, size, inference_config):
    """Write 24 sources of one hour, each of which repeats `chunks`."""
    cycle_count = 60 // len(chunks)
    with store.lock_for_recording():
        for hour in range(24):
            source = store.create_source(f"template {hour}", size=size, inference_config=inference_config)
            for index in range(60):
                cycle_index, chunk_index = divmod(index, len(chunks))
                variant = hour * cycle_count + cycle_index
                chunk = shift_chunk(
                    chunks[chunk_index], cycle_index, len(chunks) * CHUNK_S, inference_config.rate_hz, variant
                )
                store.add_chunk(source, index, chunk)
            save_hour(store, source, FIRST_DAY + timedelta(hours=hour))
        store.compact_observations()


def link_days(template_store, store, day_indexes, hour_count=24):
    """Add the first `hour_count` hours of the template day on each of `day_indexes`, as hard links to its files."""
    templates = sorted(template_store.load_sources(), key=lambda source: source.clips[0].name)[:hour_count]
    template_files = template_store.chunk_files.scan_directory()
    copied_fields = {"size", "inference_config", "chunk_sizes", "snapshot_indexes", "revision"}
    with store.lock_for_recording(), store.database.transaction():
        store.chunk_files.directory.mkdir(exist_ok=True)
        for day_index in day_indexes:
            for hour, template in enumerate(templates):
                start = FIRST_DAY + timedelta(day_index, hours=hour)
                source = store.create_source(str(start), **template.model_dump(include=copied_fields))
                save_hour(store, source, start)
                for file in template_files[template.id]:
                    name = file.path.name.replace(template.id, source.id)
                    (store.chunk_files.directory / name).hardlink_to(file.path)
