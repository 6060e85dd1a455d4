"""Exports daily weights as events of the ICAR animal data exchange standard."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import BaseModel

from pigbridge.derive.pipeline import DerivedResults
from pigbridge.measure.day_metrics import MIN_IDENTITY_CONFIDENCE
from pigbridge.store.documents import Table

_SOURCE = "local.pigbridge"
"""The standard requires reverse domain names. This one is local, since names and IDs are unique only within a farm."""
_RFID_SCHEME = "std.iso.11785"
_RFID_DIGIT_COUNT = 15
_STATE_KEY = "icar"


class _ModificationLog(BaseModel):
    events: dict[str, tuple[str, int]] = {}
    """By event ID: the digest of its content in the latest report, and the Unix time at which that changed."""


def build_weight_events(derived: DerivedResults) -> list[dict[str, Any]]:
    """Build the weight events, without writing anything.

    Args:
        derived: The pen's results.

    Returns:
        The events as JSON objects. `meta.modified` is when a report first had the event's current content, or the
        current time if none has, so a receiver can synchronise incrementally.
    """
    events = list(_iter_events(derived))
    log = _build_log(derived, events)
    for event in events:
        modified = _format_utc_time(log.events[event["id"]][1])
        event["meta"] = {"source": _SOURCE, "sourceId": event["id"], "modified": modified}
    return events


def save_modification_times(derived: DerivedResults) -> None:
    """Record in `derived.changeset` when each weight event last changed."""
    derived.changeset.write_model(Table.STATE, _STATE_KEY, _build_log(derived, _iter_events(derived)))


def _build_log(derived: DerivedResults, events: Iterable[dict[str, Any]]) -> _ModificationLog:
    stored = derived.store.documents.read_model(Table.STATE, _STATE_KEY, _ModificationLog) or _ModificationLog()
    log, now_s = _ModificationLog(), int(time.time())
    for event in events:
        digest = hashlib.sha256(json.dumps(event).encode()).hexdigest()[:12]
        stored_digest, modified_s = stored.events.get(event["id"], ("", 0))
        log.events[event["id"]] = digest, modified_s if digest == stored_digest else max(now_s, modified_s + 1)
    return log


def _iter_events(derived: DerivedResults) -> Iterator[dict[str, Any]]:
    """Yield one event for each dated weight of a confidently identified pig."""
    pen_name = (
        derived.settings.pen.name or derived.store.output_directory.absolute().name.encode(errors="replace").decode()
    )
    for day, weights in zip(derived.days, derived.weights.by_day, strict=True):
        for pig in day.pigs:
            weight = weights.get(pig.pig_id)
            if day.date and weight and np.isfinite(weight.kg) and pig.identity_confidence >= MIN_IDENTITY_CONFIDENCE:
                yield {
                    "resourceType": "icarWeightEventResource",
                    "id": f"{pen_name}/{day.date}/{pig.pig_id}",
                    "eventDateTime": _format_utc_time(pig.last_seen.time_s),
                    "animal": _build_animal_id(derived.assigned_names.get(pig.pig_id), f"{pen_name}/{pig.pig_id}"),
                    "weight": {
                        "measurement": round(weight.kg, 1),
                        "units": "KGM",
                        "method": "Imaged",
                        "resolution": 0.1,
                    },
                }


def _build_animal_id(name: str | None, fallback_id: str) -> dict[str, str]:
    if not name:
        return {"id": fallback_id, "scheme": f"{_SOURCE}.pig"}
    is_rfid = len(name) == _RFID_DIGIT_COUNT and name.isdecimal()
    return {"id": name, "scheme": _RFID_SCHEME if is_rfid else f"{_SOURCE}.tag"}


def _format_utc_time(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s, UTC):%Y-%m-%dT%H:%M:%SZ}"
