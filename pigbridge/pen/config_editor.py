"""Edits individual keys of a pen file, preserving its comments and layout."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel
from tomlkit.items import Table

from pigbridge.errors import InputError
from pigbridge.file_io import read_text, rewrite_user_file
from pigbridge.pen.config import FILE_KEYS, Pen, PoseConfig, read_toml

_COMMENT_PATTERN = re.compile(r"""^(?:[^#"'\n]|"(?:\\.|[^"\\\n])*"|'[^'\n]*')*(#.*)$""", re.MULTILINE)


class KeyChange(BaseModel):
    """The old and new JSON values of one key. None means that the key is absent. The field names are stored."""

    key: tuple[str, ...]
    """The key's path, such as `("camera", "height_m")`."""
    before: Any = None
    after: Any = None

    @property
    def inverse(self) -> "KeyChange":
        """The change that reverts this one."""
        return KeyChange(key=self.key, before=self.after, after=self.before)


def load_unresolved_pen(path: Path) -> Pen:
    """Read a pen file without resolving the paths in it.

    Args:
        path: The pen file.

    Returns:
        The configuration, or the default one if the file does not exist.

    Raises:
        InputError: If the file is unreadable or invalid.
    """
    return Pen.from_dict(read_toml(path), str(path)) if path.exists() else Pen()


def diff_pens(before: Pen, after: Pen) -> list[KeyChange]:
    """Compare two configurations.

    Args:
        before: The current configuration.
        after: The new configuration.

    Returns:
        The changes that turn `before` into `after`. Tables in both are compared by key, and lists as a unit.
    """
    return _diff_dicts(_to_dict(before), _to_dict(after), ())


def write_pen(pen: Pen, path: Path) -> None:
    """Create or update a pen file, leaving its names, stations, columns and file paths unchanged.

    Args:
        pen: The configuration to write.
        path: The pen file.

    Raises:
        InputError: If the existing file or the result is invalid.
    """
    changes = diff_pens(load_unresolved_pen(path), pen)
    apply_key_changes(
        path, [change for change in changes if change.key[0] not in ("names", "stations", "columns", *FILE_KEYS)]
    )


def apply_key_changes(path: Path, changes: Iterable[KeyChange]) -> None:
    """Apply all the changes to a pen file, or none of them.

    Args:
        path: The pen file, which is created if it does not exist.
        changes: The changes. The comments of deleted keys move to the end of the file.

    Raises:
        InputError: If a key no longer has its `before` value, or the result is not a valid pen file.
    """
    text = read_text(path) if path.exists() else "format = 1\n"
    current_values = _to_dict(load_unresolved_pen(path))
    lf_text = text.replace("\r\n", "\n")
    document = tomlkit.parse(lf_text.removesuffix("\n") + "\n")
    for change in changes:
        if _get_nested_value(current_values, change.key) != change.before:
            raise InputError(f"{'.'.join(change.key)} has been changed in {path.name} in the meantime. Edit it there.")
        value = _merge_position_tables(document, change) if change.key == ("positions",) else change.after
        _set_nested_value(document, change.key, value)
    new_text = tomlkit.dumps(document).rstrip("\n") + "\n"
    new_text += "".join(f"{comment}\n" for comment in _COMMENT_PATTERN.findall(lf_text) if comment not in new_text)
    Pen.from_dict(tomllib.loads(new_text), path.name)
    rewrite_user_file(path, (new_text.replace("\n", "\r\n") if "\r\n" in text else new_text).encode())


def are_changes_applied(path: Path, changes: Iterable[KeyChange]) -> bool:
    """Check whether every changed key of a pen file has its `after` value."""
    values = _to_dict(load_unresolved_pen(path))
    return all(_get_nested_value(values, change.key) == change.after for change in changes)


def _to_dict(pen: Pen) -> dict[str, Any]:
    return pen.model_dump(mode="json", exclude_none=True)


def _diff_dicts(before: dict[str, Any], after: dict[str, Any], prefix: tuple[str, ...]) -> list[KeyChange]:
    changes = []
    for name in after | before:
        old_value, new_value = before.get(name), after.get(name)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            changes += _diff_dicts(old_value, new_value, (*prefix, name))
        elif old_value != new_value:
            changes.append(KeyChange(key=(*prefix, name), before=old_value, after=new_value))
    return changes


def _get_nested_value(values: Any, key: tuple[str, ...]) -> Any:
    for name in key:
        values = (values or {}).get(name)
    return values


def _set_nested_value(table: Any, key: tuple[str, ...], value: Any) -> None:
    """Set a key, or delete it if `value` is None. A table left with no keys and no comments is deleted too."""
    name = key[0]
    if len(key) > 1:
        if name not in table:
            table[name] = tomlkit.table()
        _set_nested_value(table[name], key[1:], value)
        if not table[name] and "#" not in tomlkit.dumps({name: table[name]}):
            del table[name]
    elif value is None:
        table.pop(name, None)
    elif name in table or not isinstance(table, Table):
        table[name] = value
    else:
        _insert_before_trailing_comments(table, name, value)


def _insert_before_trailing_comments(table: Table, name: str, value: Any) -> None:
    """Add a key above the comments that end a table.

    They are often a commented-out section, which would capture a key below it when it is uncommented.
    """
    body, trailing_items = table.value.body, []
    while body and body[-1][0] is None and body[-1][1].as_string():
        trailing_items.append(body.pop())
    table[name] = value
    body.extend(reversed(trailing_items))


def _merge_position_tables(document: tomlkit.TOMLDocument, change: KeyChange) -> list[Any] | None:
    """Pop `positions` from the document and return its new value, reusing unchanged tables to keep their layout."""
    existing_tables = document.pop("positions", [])
    existing_values = [
        PoseConfig.model_validate(table.unwrap()).model_dump(mode="json", exclude_none=True)
        for table in existing_tables
    ]
    return [
        existing_tables[existing_values.index(value)] if value in existing_values else value for value in change.after
    ] or None
