"""The log of edits made in the browser. An edit is all that one form changed, with what is needed to undo it."""

import json
import time
from dataclasses import astuple, replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from pigbridge.errors import InputError
from pigbridge.pen.config_editor import KeyChange, are_changes_applied
from pigbridge.pen.entries import Entry, load_entries, read_entries_revision
from pigbridge.store.repository import Store

IS_UNPUBLISHED = "effects = 'null'"
"""The condition of `load_edits` for edits that no report has published yet."""
_MAX_EDIT_COUNT = 500
"""Older edits are deleted from the log. Their entries stay."""
_JSON_COLUMNS = ("entry_changes", "key_changes", "effects")


class EntryChange(NamedTuple):
    """An entry before and after an edit. None means that it does not exist."""

    before: Entry | None
    after: Entry | None


class Edit(BaseModel):
    """A row of the table `edits`. It changes either entries or keys of the pen file."""

    id: int | None = None
    revision: int = 0
    """The value of `read_entries_revision` just after the latest change of `state`."""
    state: Literal["saved", "undone", "saving", "undoing", "failed"] = "saved"
    """No transaction covers the pen file, so "saving" or "undoing" is committed before the file is written."""
    saved_at_s: float = Field(default_factory=time.time)
    title: str
    idempotency_key: str = ""
    """The random key of the page that had the form, followed by a hash of the form's values."""
    form_version: int | None = None
    """The revision that the form's page showed."""
    reassigns_pigs: bool = False
    """Whether the edit, or undoing it, can give an animal another pig ID."""
    entry_changes: list[EntryChange] = []
    key_changes: list[KeyChange] = []
    effects: list[str] | None = None
    """How the results changed, one sentence each. None until a report has been published."""

    @property
    def entries(self) -> list[Entry]:
        """The entries that the edit changes, both as they were and as they became."""
        return [entry for change in self.entry_changes for entry in change if entry]

    @property
    def depends_on_pig_ids(self) -> bool:
        """Whether the edit's meaning changes if the animals have other pig IDs."""
        return self.reassigns_pigs or any(entry.pig_label for entry in self.entries)

    @property
    def pending_key_changes(self) -> list[KeyChange]:
        """The changes that are being written to the pen file."""
        return [change.inverse for change in self.key_changes] if self.state == "undoing" else self.key_changes


def load_edits(store: Store, condition: str = "TRUE", *parameters: object) -> list[Edit]:
    """Load edits from the log.

    Args:
        store: The pen's store.
        condition: An SQL condition on the table `edits`.
        *parameters: The values of its placeholders.

    Returns:
        The edits that meet it, oldest first.
    """
    rows = store.database.query(f"SELECT * FROM edits WHERE {condition} ORDER BY id", parameters)
    records = (dict(zip(Edit.model_fields, row, strict=True)) for row in rows)
    return [Edit(**record | {name: json.loads(record[name]) for name in _JSON_COLUMNS}) for record in records]


def save_edit(store: Store, edit: Edit) -> Edit:
    """Apply a new edit's `entry_changes` and log it, in one transaction.

    Args:
        store: The pen's store.
        edit: An edit without an ID.

    Returns:
        The edit with its ID and its entries' IDs.

    Raises:
        StoreError: The database cannot be written.
    """
    with store.database.transaction():
        changes = [EntryChange(before, _replace_entry(store, before, after)) for before, after in edit.entry_changes]
        edit = _write_edit(store, edit.model_copy(update={"entry_changes": changes}), edit.state)
        store.database.execute("DELETE FROM edits WHERE id <= ? - ?", [[edit.id, _MAX_EDIT_COUNT]])
    return edit


def undo_edit(store: Store, edit: Edit) -> Edit:
    """Revert a saved edit's `entry_changes`, in one transaction.

    Args:
        store: The pen's store.
        edit: The edit, whose state is "saved".

    Returns:
        The edit in the state "undone", or "undoing" if the caller has yet to write its `pending_key_changes`.

    Raises:
        InputError: A later edit has changed one of the entries.
    """
    with store.database.transaction():
        entries_by_id = {entry.id: entry for entry in load_entries(store)}
        for before, after in edit.entry_changes:
            if (entry := before or after) and entries_by_id.get(entry.id) != after:
                raise InputError(f"{entry.location} has been changed since. Undo that first, or edit it under Entries.")
            _replace_entry(store, after, before)
        return _write_edit(store, edit, "undoing" if edit.key_changes else "undone")


def resolve_pen_file_edits(store: Store, pen_file: Path) -> None:
    """Give each edit that is "saving" or "undoing" its final state.

    Args:
        store: The pen's store.
        pen_file: An edit has succeeded if this file has its `pending_key_changes`.

    Raises:
        InputError: `pen_file` is invalid.
    """
    for edit in load_edits(store, "state IN ('saving', 'undoing')"):
        applied_state, unapplied_state = ("saved", "failed") if edit.state == "saving" else ("undone", "saved")
        is_applied = are_changes_applied(pen_file, edit.pending_key_changes)
        _write_edit(store, edit, applied_state if is_applied else unapplied_state)


def save_effects(store: Store, edits: list[Edit], effects: list[str]) -> None:
    """Record how edits have changed the results.

    Args:
        store: The pen's store.
        edits: One is skipped if it already has effects, or its state has changed since it was loaded.
        effects: The value for `Edit.effects`.
    """
    rows = [(json.dumps(effects), edit.revision) for edit in edits]
    store.database.execute(f"UPDATE edits SET effects = ? WHERE revision = ? AND {IS_UNPUBLISHED}", rows)


def _replace_entry(store: Store, before: Entry | None, after: Entry | None) -> Entry | None:
    """Delete `before` and insert `after`, which keeps the ID that either has. Return `after` with its ID."""
    if before:
        store.database.execute("DELETE FROM entries WHERE id = ?", [[before.id]])
    if after is None:
        return None
    return replace(after, id=_write_row(store, "entries", astuple(replace(after, id=(before or after).id))))


def _write_edit(store: Store, edit: Edit, state: str) -> Edit:
    with store.database.transaction():
        edit = edit.model_copy(update={"state": state, "revision": read_entries_revision(store) + 1, "effects": None})
        record = edit.model_dump(mode="json")
        values = tuple(json.dumps(value) if name in _JSON_COLUMNS else value for name, value in record.items())
        return edit.model_copy(update={"id": _write_row(store, "edits", values)})


def _write_row(store: Store, table: str, values: tuple[object, ...]) -> int:
    """Insert or replace a row, and return its ID. The caller must have begun a transaction."""
    store.database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(values))})", [values])
    return store.database.query("SELECT last_insert_rowid()")[0][0]
