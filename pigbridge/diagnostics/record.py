"""The diagnostic record."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import PurePath
from typing import Any

import numpy as np

from pigbridge.diagnostics.codes import DiagnosticCode, Severity
from pigbridge.diagnostics.messages import BATCH_QUESTION_FIX_PREFIX
from pigbridge.diagnostics.templates import MESSAGE_TEMPLATES


@dataclass(frozen=True)
class Diagnostic:
    """A report that a result is missing or uncertain, or that an input was skipped or changed something.

    Match on `code` and `parameters`, which are stable. The wording of `message` may change between versions.

    Attributes:
        code: The condition. It is a string enum, so it equals its value, such as `"video_corrupt"`.
        severity: `"info"`, `"warning"` or `"error"`, also as a string enum.
        parameters: The values behind the message, as JSON types. Dates are ISO 8601 strings.

    Raises:
        ValueError: If the names in `parameters` are not those of the code's message template.
    """

    code: DiagnosticCode
    severity: Severity
    parameters: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        expected = inspect.signature(MESSAGE_TEMPLATES[self.code].render).parameters
        if expected.keys() != self.parameters.keys():
            raise ValueError(f"{self.code} takes the parameters {sorted(expected)}, not {sorted(self.parameters)}.")

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        """The text for a person: the condition, its values and, where there is one, the fix."""
        return MESSAGE_TEMPLATES[self.code].render(**self.parameters)

    def to_dict(self) -> dict[str, Any]:
        """Convert the record to the form that `--json` prints.

        Returns:
            JSON values under the keys `code`, `severity`, `parameters` and `message`.
        """
        return {
            "code": str(self.code),
            "severity": str(self.severity),
            "parameters": dict(self.parameters),
            "message": self.message,
        }


def create_diagnostic(code: DiagnosticCode, **parameters: object) -> Diagnostic:
    """Create a diagnostic with the severity of its code.

    Args:
        code: The condition to report.
        **parameters: The arguments of the code's message template. Dates, paths, tuples and NumPy scalars are
            converted to JSON types, so a record equals its stored copy.

    Returns:
        The record.

    Raises:
        ValueError: If a parameter is missing or unknown.
        TypeError: If a value has no JSON form.
    """
    json_parameters = {name: _to_json_value(value) for name, value in parameters.items()}
    return Diagnostic(code, MESSAGE_TEMPLATES[code].severity, json_parameters)


def format_messages(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """Render diagnostics as text.

    Args:
        diagnostics: The records to render.

    Returns:
        One message per record, in the same order.
    """
    return [diagnostic.message for diagnostic in diagnostics]


def format_batch_question(diagnostic: Diagnostic) -> str:
    """Render a batch question for a page that has its own form for the answer.

    Args:
        diagnostic: A record whose code is in `BATCH_QUESTION_CODES`.

    Returns:
        The message without its instructions for editing the events file.
    """
    return diagnostic.message.partition(BATCH_QUESTION_FIX_PREFIX)[0]


def _to_json_value(value: object) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str | PurePath):
        return str(value).encode(errors="replace").decode()  # a file name may hold bytes that are not UTF-8
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    raise TypeError(f"A diagnostic parameter of type {type(value).__name__} has no JSON form.")
