"""`status`. It imports the derive pipeline only if the published status is out of date, since that takes seconds."""

import logging
import os
from pathlib import Path

from pigbridge.errors import PigbridgeError
from pigbridge.reports.published import load_current_status
from pigbridge.reports.status import Status
from pigbridge.store.database import Database
from pigbridge.store.documents import Documents
from pigbridge.store.repository import STORE_FORMAT, Store

logger = logging.getLogger(__name__)


def status(out: str | os.PathLike[str]) -> Status:
    """Summarise an output directory: its days, pigs, saved options, excluded video, problems and alerts.

    It only reads, so it needs no write permission and may be called while another command is using the directory.
    While a `Bridge` records, the summary is that of its latest report, unless that is over an hour old.

    Args:
        out: An output directory that `run` or a `Bridge` has written.

    Returns:
        The summary, with the same fields as `pigbridge status --json`.

    Raises:
        InputError: The saved pen file has become invalid.
        StoreError: `out` contains no store, or cannot be read.
    """
    store = Store(Path(out)).require_exists()
    store = store.with_documents(Documents(Database(store.database.path, is_read_only=True)))
    try:
        if store.format_version == STORE_FORMAT and (published := load_current_status(store)):
            return published
    except (PigbridgeError, ValueError, OSError) as error:
        logger.debug("The published status cannot be used: %s", error)

    from pigbridge.api.report import load_current_results
    from pigbridge.reports.status_builder import build_status

    return build_status(load_current_results(out))
