"""Logging to standard error, for the command line and the worker processes that it starts.

The library never installs a handler by itself. This module imports only the standard library, so `--help` stays fast.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER_NAME = "pigbridge"
_VERBOSE_FORMAT = "%(asctime)s %(levelname)s %(name)s[%(process)d]: %(message)s"
_URL_PATTERN = re.compile(r"\b([a-z][a-z0-9+.-]*)://\S+", re.IGNORECASE)
_HOST_ONLY_URL_PATTERN = re.compile(r"(rtsps?|https?)://([\w.:-]+|\(camera\))[.,:;)'\"]*", re.IGNORECASE)
"""Limited to these schemes, since the URL of a notification service can have a token in place of the host."""


class _RedactingFormatter(logging.Formatter):
    """Masks every URL that could contain a secret, including those in exception messages and tracebacks."""

    def format(self, record: logging.LogRecord) -> str:
        return _URL_PATTERN.sub(_redact_match, super().format(record))


def _redact_match(match: re.Match[str]) -> str:
    return match[0] if _HOST_ONLY_URL_PATTERN.fullmatch(match[0]) else f"{match[1]}://***"


@contextmanager
def log_to_stderr(*, verbose: bool) -> Iterator[None]:
    """Replace the handlers of the `pigbridge` logger with one on standard error, for the duration of the block.

    The loggers of other libraries are left as they are, since their DEBUG records can contain credentials.

    Args:
        verbose: If true, print records from DEBUG up, with the time, level, logger name and process ID. Otherwise
            print only the messages of warnings and errors.

    Yields:
        None. The logger's handlers and level are restored on exit.
    """
    logger, handler = logging.getLogger(LOGGER_NAME), logging.StreamHandler()
    previous_handlers, previous_level = logger.handlers, logger.level
    if verbose:
        handler.setFormatter(_RedactingFormatter(_VERBOSE_FORMAT))
        logger.setLevel(logging.DEBUG)
    else:
        handler.setLevel(logging.WARNING)
    logger.handlers = [handler]
    try:
        yield
    finally:
        logger.handlers = previous_handlers
        logger.setLevel(previous_level)


def is_verbose() -> bool:
    """Check whether worker processes should log verbosely too.

    Returns:
        True inside `log_to_stderr(verbose=True)`. An application's own logging configuration does not count.
    """
    return any(
        isinstance(handler.formatter, _RedactingFormatter) for handler in logging.getLogger(LOGGER_NAME).handlers
    )
