"""Paths that are stored relative to the output directory, so that a copied or moved farm uses its own files."""

import os
from pathlib import Path


def resolve_directory(path: Path) -> Path:
    """Make a path absolute. A final symlink is kept, since a pen file's sheets are relative to the link."""
    return path.absolute().parent.resolve() / path.name


def to_relative_path(path: Path, output_directory: Path) -> Path:
    """Return `path` relative to a resolved `output_directory`, or absolute if it is on another Windows drive."""
    try:
        return Path(os.path.relpath(resolve_directory(path), output_directory))
    except ValueError:
        return resolve_directory(path)


def to_absolute_path(relative_path: Path, output_directory: Path, previous_directory: Path) -> Path:
    """Reverse `to_relative_path`.

    Args:
        relative_path: The stored path.
        output_directory: The resolved output directory.
        previous_directory: Where that directory was when the path was stored.

    Returns:
        The path from `output_directory`, unless that directory was moved and the file was left behind. A copy never
        falls back to the files of its original.
    """
    path, previous_path = (
        Path(os.path.normpath(directory / relative_path)) for directory in (output_directory, previous_directory)
    )
    is_only_at_previous_path = (
        not os.path.lexists(path)
        and os.path.lexists(previous_path)
        and not os.path.lexists(previous_directory / "store")
    )
    return previous_path if is_only_at_previous_path else path
