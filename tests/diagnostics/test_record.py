"""Creation, comparison and serialisation of diagnostic records."""

import dataclasses
import json
import pickle
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from pigbridge.diagnostics import Diagnostic, DiagnosticCode, Severity, create_diagnostic

ADAPTER = TypeAdapter(Diagnostic)


@pytest.mark.parametrize(
    ("code", "parameters", "expected"),
    [
        (DiagnosticCode.MODEL_CHANGED, {"day": date(2027, 1, 6)}, {"day": "2027-01-06"}),
        (DiagnosticCode.OUTPUT_FILE_LOCKED, {"file_name": Path("pigs.csv")}, {"file_name": "pigs.csv"}),
        (DiagnosticCode.VIDEO_UNDATED, {"file_name": "s\udcf8.mp4"}, {"file_name": "s?.mp4"}),
        (DiagnosticCode.METRES_INCOMPLETE, {"is_oblique": np.True_}, {"is_oblique": True}),
        (DiagnosticCode.PAINTED_NUMBER_MIRRORED, {"numbers": (np.int64(3), 5)}, {"numbers": [3, 5]}),
    ],
)
def test_parameters_become_json_values_and_survive_round_trips(code, parameters, expected):
    diagnostic = create_diagnostic(code, **parameters)
    assert json.loads(json.dumps(diagnostic.parameters)) == diagnostic.parameters == expected
    assert ADAPTER.validate_json(ADAPTER.dump_json(diagnostic)) == diagnostic
    assert pickle.loads(pickle.dumps(diagnostic)) == diagnostic


def test_to_dict_has_code_severity_parameters_and_message():
    diagnostic = create_diagnostic(DiagnosticCode.NOTIFICATION_FAILED, url_number=2)
    assert diagnostic.severity is Severity.ERROR
    assert diagnostic.to_dict() == {
        "code": "notification_failed",
        "severity": "error",
        "parameters": {"url_number": 2},
        "message": str(diagnostic),
    }


def test_records_are_frozen_and_hashable():
    records = [create_diagnostic(DiagnosticCode.PAINTED_NUMBER_MIRRORED, numbers=[number]) for number in (3, 3, 5)]
    assert len(set(records)) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        records[0].code = DiagnosticCode.VIDEO_BLANK


@pytest.mark.parametrize("parameters", [{}, {"day": "2027-01-06", "model": "second"}])
def test_wrong_parameter_names_are_rejected_on_creation_and_loading(parameters):
    with pytest.raises(ValueError, match="model_changed takes the parameters"):
        create_diagnostic(DiagnosticCode.MODEL_CHANGED, **parameters)
    with pytest.raises(ValidationError):
        ADAPTER.validate_python({"code": "model_changed", "severity": "info", "parameters": parameters})


def test_value_without_json_form_is_rejected():
    with pytest.raises(TypeError, match="set has no JSON form"):
        create_diagnostic(DiagnosticCode.PAINTED_NUMBER_MIRRORED, numbers={3})
