"""The changes to published pig IDs that have been committed, but that no report has shown yet.

A day can be committed long before the reports are written. Storing its changes with it keeps an interruption from
losing the note that a correction was applied.
"""

from pydantic import RootModel

from pigbridge.diagnostics import Diagnostic
from pigbridge.store.documents import Documents, Table

_STATE_KEY = "pending_changes"
_DiagnosticList = RootModel[list[Diagnostic]]


def load_pending_changes(documents: Documents) -> list[Diagnostic]:
    """Return the unreported changes, oldest first."""
    stored = documents.read_model(Table.STATE, _STATE_KEY, _DiagnosticList)
    return stored.root if stored else []


def save_pending_changes(documents: Documents, changes: list[Diagnostic]) -> None:
    """Replace the unreported changes.

    Args:
        documents: Where they are stored.
        changes: All of them, oldest first.
    """
    documents.write(Table.STATE, _STATE_KEY, _DiagnosticList(changes).model_dump_json().encode() if changes else None)
