"""Import of the records of store format 2, which release 0.2.0 wrote."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pigbridge.calibration.camera_poses import CameraPoses
from pigbridge.derive.metrics_cache import archive_day
from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.health.system_alerts import SystemAlerts
from pigbridge.identity.repository import CommittedDay, IdentityMetadata, format_day_name
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.migration.edit_history import import_edit_history
from pigbridge.migration.legacy_files import LegacyReader
from pigbridge.migration.renames import DAY_TABLES, convert_record, rename_columns
from pigbridge.migration.settings import import_settings
from pigbridge.notifications.delivery_log import CALLBACK_RECIPIENT, DeliveryLog
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import _SheetContents
from pigbridge.store.documents import Table
from pigbridge.store.parquet_codec import read_columns, serialize_columns
from pigbridge.store.repository import Store
from pigbridge.store.source import Source, Video

_STATE_DOCUMENTS: dict[str, tuple[str, type[BaseModel]]] = {
    "register/positions.json": ("camera_poses", CameraPoses),
    "register/troubles.json": ("system_alerts", SystemAlerts),
    "register/sheets.json": ("sheets", _SheetContents),
    "register/more_sheets.json": ("more_sheets", _SheetContents),
}
"""The key in `Table.STATE` and the model of each file that needs only renaming."""
_CODES_BY_MESSAGE_LIST = {"questions": DiagnosticCode.STORED_BATCH_QUESTION, "notes": DiagnosticCode.STORED_NOTE}


def import_records(reader: LegacyReader, store: Store) -> None:
    """Write all records of a format 2 store to the empty database of `store`."""
    _import_sources(reader, store)
    settings = reader.read_json("register/settings.json", partial(convert_record, model_type=Settings))
    import_settings(settings or Settings(), store)
    for name, (key, model_type) in _STATE_DOCUMENTS.items():
        if model := reader.read_json(name, partial(convert_record, model_type=model_type)):
            store.documents.write_model(Table.STATE, key, model)
    _import_identities(reader, store)
    for name in reader.list_names("register/figures"):
        if metrics := reader.read_json(name, partial(convert_record, model_type=DayMetrics)):
            archive_day(store, metrics)
    store.documents.write(Table.STATE, "icar", reader.read_json("register/icar.json", _encode_json))
    if log := reader.read_json("register/announced.json", partial(_convert_delivery_log, CALLBACK_RECIPIENT)):
        log.save(store)
    _import_notifications(reader, store)
    if edit_log := reader.read_json("edits/log.json"):
        import_edit_history(store, edit_log)


def import_farm_records(reader: LegacyReader, store: Store) -> None:
    """Write the records of a farm's state directory to the database of `store`."""
    _import_notifications(reader, store)
    if outcomes := reader.read_json("cache/outcomes.json", _encode_json):
        store.documents.write(Table.CACHE, "job_outcomes", outcomes)


def _import_sources(reader: LegacyReader, store: Store) -> None:
    names = (f"{directory}/source.jsonl" for directory in reader.list_names("sources"))
    records = {record[0].id: record for name in names if (record := reader.read_file(name, _read_source))}
    for _, videos in records.values():
        for video in videos:  # Finish each replacement of an older observation that was interrupted near its end.
            old_source, old_videos = records.get(video.replaced_source_id or "", (None, []))
            remaining = [old_video for old_video in old_videos if old_video.video_id != video.video_id]
            if video.is_complete or len(remaining) == len(old_videos):
                video.replaced_source_id = None
                if old_source and len(remaining) < len(old_videos):
                    old_videos[:] = remaining
                    old_source.trim_chunks(remaining)
    for source, videos in records.values():
        store.save_source(source, videos)


def _read_source(path: Path) -> tuple[Source, list[Video]]:
    source, videos = map(json.loads, path.read_bytes().split(b"\n"))
    del source["replacing"]
    return convert_record(source, Source), [convert_record(video, Video) for video in videos]


def _import_identities(reader: LegacyReader, store: Store) -> None:
    metadata = reader.read_json("register/pigs.json", partial(convert_record, model_type=IdentityMetadata))
    metadata = metadata or IdentityMetadata()
    for name in reader.list_names("register/days"):
        if day := reader.read_file(name, _read_day):
            header, tables, next_pig_id = day
            store.documents.write_model(Table.IDENTITY_DAYS, format_day_name(header.day), header)
            store.documents.write(Table.ASSIGNMENTS, format_day_name(header.day), tables)
            metadata.next_pig_id = max(metadata.next_pig_id, next_pig_id)
    store.documents.write_model(Table.STATE, "identity", metadata)


def _read_day(path: Path) -> tuple[CommittedDay, bytes, int]:
    """Return a day's header, its encoded tables, and the lowest pig ID that was unused when it was committed."""
    columns = read_columns(path)
    record = json.loads(columns["head"][0].as_py())
    next_pig_id = record.pop("next_id")
    diagnostics = [
        create_diagnostic(code, text=text) for key, code in _CODES_BY_MESSAGE_LIST.items() for text in record.pop(key)
    ]
    header = convert_record(record, CommittedDay)
    header.diagnostics = diagnostics
    return header, serialize_columns(rename_columns(columns.drop_columns("head"), DAY_TABLES)), next_pig_id


def _import_notifications(reader: LegacyReader, store: Store) -> None:
    logs = reader.read_json(
        "register/sent.json", lambda record: [_convert_delivery_log(*item) for item in record["to"].items()]
    )
    for log in logs or []:
        log.save(store)


def _convert_delivery_log(recipient: str, record: dict[str, Any]) -> DeliveryLog:
    return convert_record(record | {"recipient": recipient}, DeliveryLog)


def _encode_json(value: object) -> bytes:
    return json.dumps(value).encode()
