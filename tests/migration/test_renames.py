"""`format-2-records.json` has a record of each model of release 0.2.0, with a distinct value in every field."""

import json

import pytest

from pigbridge.calibration.camera_poses import CameraPoses
from pigbridge.health.system_alerts import SystemAlerts
from pigbridge.identity.repository import CommittedDay, IdentityMetadata
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.migration.renames import convert_record
from pigbridge.notifications.delivery_log import DeliveryLog
from pigbridge.pen.settings import Settings
from pigbridge.pen.sheet_loader import _SheetContents
from pigbridge.store.source import Source, Video
from tests.helpers.format_archives import FORMATS_DIRECTORY

RECORDS = json.loads((FORMATS_DIRECTORY / "format-2-records.json").read_text())
SEPARATELY_CONVERTED_KEYS = {CommittedDay: ("notes", "questions", "next_id"), Source: ("replacing",)}


def list_values(value):
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in list_values(item)]
    return [value]


@pytest.mark.parametrize(
    "model_type",
    [
        DayMetrics,
        IdentityMetadata,
        CommittedDay,
        CameraPoses,
        SystemAlerts,
        DeliveryLog,
        Settings,
        Source,
        Video,
        _SheetContents,
    ],
)
def test_every_field_keeps_its_value(model_type):
    record = {"recipient": "a"} if model_type is DeliveryLog else {}
    record |= RECORDS[model_type.__name__]
    for key in SEPARATELY_CONVERTED_KEYS.get(model_type, ()):
        del record[key]
    converted = convert_record(record, model_type).model_dump(mode="json", exclude_unset=True)
    if model_type is _SheetContents:
        assert converted["events"][0].pop() == 0  # `statement_index`, which is set on loading
    renamed_values = {"unfitting": "rejected", "twice": "duplicated"}
    assert list_values(converted) == [renamed_values.get(value, value) for value in list_values(record)]


def test_unknown_nested_key_is_rejected():
    with pytest.raises(ValueError, match="Batch has no field 'tails'"):
        convert_record({"batches": [{"id": 1, "day": "2027-01-02", "tails": 3}]}, IdentityMetadata)


def test_keys_that_user_chose_are_not_renamed():
    record = {"day": None, "fed_s": {"count": 1.0, "roster": 2.0}}
    assert convert_record(record, CommittedDay).station_feeding_s == record["fed_s"]
