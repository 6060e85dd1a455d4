"""The text of every diagnostic code."""

import inspect
import itertools
import re

import pytest

from pigbridge.diagnostics import DiagnosticCode, create_diagnostic, format_batch_question
from pigbridge.diagnostics.templates import MESSAGE_TEMPLATES

EXAMPLE_VALUES = {
    "batch_start_day": ["2027-02-11"],
    "confidence": [0.61],
    "curve_unit": ["m", "px"],
    "day": ["2027-01-04"],
    "duration_s": [45.0],
    "empty_s": [29 * 3600.0, None],
    "error": ["weights.csv is empty."],
    "expected_count": [12],
    "expected_kg": [63.0],
    "file_name": ["pen.mp4"],
    "fps": [0.5],
    "has_head_count": [True, False],
    "has_kilograms": [True, False],
    "has_painted_numbers": [True, False],
    "is_oblique": [True, False],
    "is_return": [True, False],
    "known_zones": [["feeder", "drinker"], []],
    "last_day": ["2027-01-09"],
    "local_time": ["2027-01-04 14:00:00"],
    "location": ["weights.csv, row 7"],
    "max_days_apart": [3],
    "max_offset_s": [7200],
    "max_visible_count": [9],
    "mean_weight_kg": [61.5],
    "min_confidence": [0.72],
    "min_day_count": [8],
    "missing_count": [2],
    "name": ["clip.mp4"],
    "new_name": ["Bella", None],
    "numbers": [[3], [3, 17]],
    "offset_s": [3725.0, -40.0, 0.0],
    "option": ["--px-per-m"],
    "options": [["--fps"], ["--rate", "--model"]],
    "other_count": [0, 1, 6],
    "other_location": ["row 9"],
    "output_directory": ["out/east"],
    "path": ["out/store/pigbridge.sqlite"],
    "pig": ["Babe"],
    "pig_count": [11],
    "pig_id": [4],
    "possible_starts": [["2027-01-11T08:00:00", "2027-11-01T08:00:00"]],
    "reason": ['"abc" is not a number.'],
    "reassignments": [
        [{"duration_s": 60.0, "from_pig_id": 2, "to_pig_id": 1}],
        [{"duration_s": 60.0, "from_pig_id": 2, "to_pig_id": None}],
    ],
    "row_count": [1, 7],
    "text": ["Stored as text."],
    "uncertain_count": [5],
    "unread_count": [3],
    "url_number": [2],
    "uses_painted_numbers": [True, False],
    "value": [120.0],
    "video_count": [1, 4],
    "visible_count": [14],
    "visit_count": [37],
    "weight_change": [-0.4, 0.3],
    "weight_count": [1, 4],
    "weight_day": ["2027-01-02"],
    "weight_kg": [310.0],
    "zone": ["trough"],
}
"""Values to try for each parameter name. Each of them must change the message."""
NULLABLE_PARAMETERS = [
    *((code, "local_time") for code in DiagnosticCode if code.startswith("camera_moved")),
    (DiagnosticCode.IDENTITIES_REASSIGNED, "day"),
    (DiagnosticCode.POSSIBLE_NEW_BATCH, "weight_change"),
    (DiagnosticCode.SCALE_WEIGHT_CONFLICT, "pig"),
    (DiagnosticCode.SCALE_WEIGHT_WITHOUT_VIEW, "pig"),
]


def iter_example_parameters(code):
    """Yield every combination of example values for the parameters of `code`."""
    names = list(inspect.signature(MESSAGE_TEMPLATES[code].render).parameters)
    choices = [EXAMPLE_VALUES[name] + ([None] if (code, name) in NULLABLE_PARAMETERS else []) for name in names]
    for values in itertools.product(*choices):
        yield dict(zip(names, values, strict=True))


@pytest.mark.parametrize("code", DiagnosticCode)
def test_every_code_renders_distinct_complete_sentences(code):
    messages = [create_diagnostic(code, **parameters).message for parameters in iter_example_parameters(code)]
    assert len(set(messages)) == len(messages)
    for message in messages:
        assert message.endswith(".")
        assert not re.search(r"None|True|False|[{}\[\]]|  |\.\.", message)
        assert message.count("`") % 2 == 0


@pytest.mark.parametrize("code", DiagnosticCode)
def test_message_names_its_files_and_locations(code):
    parameters = next(iter_example_parameters(code))
    message = create_diagnostic(code, **parameters).message
    for name in parameters.keys() & {"file_name", "name", "location", "other_location", "path", "zone"}:
        assert parameters[name] in message


@pytest.mark.parametrize(
    ("duration_s", "expected"),
    [(5.0, "5 s"), (119.0, "119 s"), (120.0, "2 min"), (7199.0, "120 min"), (7200.0, "2.0 h"), (90_000.0, "25.0 h")],
)
def test_duration_unit_follows_magnitude(duration_s, expected):
    diagnostic = create_diagnostic(DiagnosticCode.VIDEO_DUPLICATED, duration_s=duration_s, name="a.mp4", other_count=0)
    assert diagnostic.message.startswith(f"{expected} ")


@pytest.mark.parametrize(
    ("offset_s", "expected"), [(47.2, "47 s ahead of"), (-3690.0, "1 h 1 min 30 s behind"), (0.3, "the same as")]
)
def test_clock_offset_has_units_and_direction(offset_s, expected):
    assert expected in create_diagnostic(DiagnosticCode.STATION_CLOCK_ASSUMED, zone="feeder", offset_s=offset_s).message


def test_batch_question_omits_fix_for_typed_and_stored_forms():
    typed = create_diagnostic(
        DiagnosticCode.POSSIBLE_NEW_BATCH, local_time="2027-01-04 14:00:00", empty_s=29 * 3600, weight_change=None
    )
    stored = create_diagnostic(DiagnosticCode.STORED_BATCH_QUESTION, text=typed.message)
    question = format_batch_question(typed)
    assert question == format_batch_question(stored)
    assert "2027-01-04,new batch" in typed.message.removeprefix(question)
    # Version 0.2.0 recognises a stored question by these two phrases.
    assert typed.message.startswith("Is this a new batch?")
    assert typed.message.partition(" If they are new")[0] == question
