"""Typed records of missing, skipped or uncertain results, and their rendering as text."""

from pigbridge.diagnostics.codes import BATCH_QUESTION_CODES, DiagnosticCode, Severity
from pigbridge.diagnostics.record import Diagnostic, create_diagnostic, format_batch_question, format_messages

__all__ = [
    "BATCH_QUESTION_CODES",
    "Diagnostic",
    "DiagnosticCode",
    "Severity",
    "create_diagnostic",
    "format_batch_question",
    "format_messages",
]
