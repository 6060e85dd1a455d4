"""Decoding of the user's text files, and atomic writes, so that a crash never leaves a partial file."""

import math
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import charset_normalizer

from pigbridge.errors import InputError, StoreError

PARTIAL_PREFIX = ".partial-"
"""Name prefix of the temporary file of an atomic write."""
_ABANDONED_AFTER_S = 24 * 3600.0
"""A temporary file is taken to be in use until it has been unmodified for this long. Its writer may hold no lock."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
"""In order of priority. Language-based detection fails on digits and a few names: it decodes Søren as Sřren."""


def read_text(path: Path) -> str:
    """Read a text file in UTF-8, UTF-16 or Windows-1252, detecting the encoding.

    Args:
        path: The file to read.

    Returns:
        The decoded text, without a byte order mark.

    Raises:
        InputError: The file is unreadable or is in none of those encodings.
    """
    try:
        matches = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=math.inf)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not matches:
        raise InputError(f"{path} is not text in a known encoding. Save it again as UTF-8.")
    return str(min(matches, key=lambda match: _ENCODINGS.index(match.encoding)))


def check_new_output_path(path: Path, description: str) -> None:
    """Check that a new file or directory can be created, before starting a long job that writes it.

    Args:
        path: The job's output path.
        description: The kind of output, as the subject of the error message, such as `"A model"`.

    Raises:
        InputError: `path` already exists.
        StoreError: The nearest existing parent of `path` is not a writable directory.
    """
    if path.exists():
        raise InputError(f"{path} exists. {description} is never replaced: choose another name.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise StoreError(f"Cannot write {path}: {directory} is not a writable directory.")


@contextmanager
def open_atomic(path: Path) -> Iterator[Path]:
    """Provide a temporary path, and rename it to `path` if the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        A path in the same directory and with the same suffix, which the block must write.

    Raises:
        StoreError: The block or the rename raised an `OSError`.
    """
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomic(path: Path, content: bytes) -> None:
    """Create or replace a file atomically.

    Args:
        path: The destination. Missing parent directories are created.
        content: The file's complete content.

    Raises:
        StoreError: The file cannot be written.
    """
    with open_atomic(path) as temporary_path:
        temporary_path.write_bytes(content)


def rewrite_user_file(path: Path, content: bytes) -> None:
    """Create or replace a pen file atomically, keeping its mode and, where permitted, its owner and group.

    Args:
        path: The destination. If it is a symbolic link, the link's target is replaced.
        content: The file's complete content.

    Raises:
        StoreError: The file cannot be written.
    """
    path = path.resolve()
    with open_atomic(path) as temporary_path, temporary_path.open("xb") as file:
        if path.exists():  # The mode is set before writing, since the content may include passwords.
            shutil.copymode(path, temporary_path)
            stat = path.stat()
            for owner_and_group in ((-1, stat.st_gid), (stat.st_uid, -1)) if hasattr(os, "fchown") else ():
                with suppress(OSError):  # A member of the group may set it, but only root may set the owner.
                    os.fchown(file.fileno(), *owner_and_group)
        file.write(content)


def remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in a directory.

    Args:
        directory: It need not exist. Its subdirectories are not searched.
    """
    for path in directory.glob(f"{PARTIAL_PREFIX}*"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
                path.unlink()
