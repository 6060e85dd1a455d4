"""Exceptions for expected failures. Each message names the cause and, where known, the fix."""

import errno
from pathlib import Path


class PigbridgeError(Exception):
    """Base class of every expected failure."""


class InputError(PigbridgeError, ValueError):
    """An input file, a setting or an argument is invalid."""


class FieldError(InputError):
    """The value of one field is invalid.

    Args:
        field: The field's name or dotted key, such as `camera.height_m`.
        message: The cause and the fix. A web form shows it beside the field.
    """

    def __init__(self, field: str, message: str) -> None:
        super().__init__(field, message)
        self.field, self.message = field, message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


class VideoError(InputError):
    """A video or stream is missing, is unreadable, or exceeds the supported limits."""


class StoreError(PigbridgeError):
    """The output directory cannot be read or written."""

    @property
    def is_disk_full(self) -> bool:
        """Whether the cause is a lack of space or an exceeded quota."""
        cause = self.__cause__
        if isinstance(cause, StoreError):
            return cause.is_disk_full
        return getattr(cause, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "disk is full" in str(cause)


class CorruptFileError(StoreError):
    """A file in the store does not contain what was written to it.

    Args:
        path: The corrupt file.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is corrupt. Restore it from a backup, or delete it.")
        self.path = path


class CorruptChunkError(CorruptFileError):
    """A file of observations is missing or corrupt. The rest of the store remains usable."""


class MissingExtraError(PigbridgeError, ImportError):
    """A feature requires an optional dependency that is not installed.

    Args:
        feature: The subject of the message, such as `"Training"` or `"--scheduler"`.
        extra: The name of the pip extra that provides the dependency.
    """

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f'{feature} requires optional dependencies. In the source directory, run: pip install ".[{extra}]"'
        )
