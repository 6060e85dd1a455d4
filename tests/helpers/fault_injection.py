"""Fault injection between two writes of a command: renames of files, and commits of the database."""

import errno
import sqlite3
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

from pigbridge.store.database import Database


class SimulatedKill(BaseException):
    """Simulates the death of the process. `except Exception` does not catch it."""


@contextmanager
def intercept_writes(callback):
    """Call `callback` with the index of each write, just before the rename or the commit that makes it durable."""
    original_replace, original_commit, write_indexes = Path.replace, Database._commit, count()

    def replace_after_callback(path, target):
        callback(next(write_indexes))
        return original_replace(path, target)

    def commit_after_callback(database, connection):
        if database.path and connection.total_changes:
            try:
                callback(next(write_indexes))
            except OSError as error:
                raise sqlite3.OperationalError("database or disk is full") from error
        return original_commit(database, connection)

    with (
        patch.object(Path, "replace", replace_after_callback),
        patch.object(Database, "_commit", commit_after_callback),
    ):
        yield


def kill_at_write(kill_index):
    """Return a context manager in which every write from index `kill_index` on raises `SimulatedKill`."""

    def kill_if_due(write_index):
        if write_index >= kill_index:
            raise SimulatedKill

    return intercept_writes(kill_if_due)


def fill_disk_at_write(first_failing_index):
    """Return a context manager in which every write from that index on fails as on a full disk."""

    def fail_if_due(write_index):
        if write_index >= first_failing_index:
            raise OSError(errno.ENOSPC, "No space left on device")

    return intercept_writes(fail_if_due)
