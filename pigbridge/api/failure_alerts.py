"""The alerts that a command delivers although it fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pigbridge.api.report import write_reports
from pigbridge.api.settings import save_settings
from pigbridge.errors import InputError, PigbridgeError, StoreError
from pigbridge.migration.store_access import open_store
from pigbridge.notifications.dispatch import AlertCallback, deliver_callbacks, notify_full_disk, send_notifications
from pigbridge.pen.settings import Settings
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)


@contextmanager
def alert_on_missing_video(
    output_directory: Path, on_alert: AlertCallback | None, *, is_live: bool = False
) -> Iterator[None]:
    """On an `InputError`, let an existing store alert that its recorder or camera is unavailable, then re-raise."""
    try:
        yield
    except InputError:
        with suppress(PigbridgeError):
            if (store := open_store(output_directory)).exists:
                logger.debug("No video is available; updating the alerts of %s", output_directory)
                settings = save_settings(store)
                results = write_reports(store, has_new_video=False, is_live=is_live)[1]
                send_notifications(store, settings, results)
                deliver_callbacks(store, results, None, on_alert)
        raise


@contextmanager
def alert_on_full_disk(store: Store, settings: Settings, on_alert: AlertCallback | None) -> Iterator[None]:
    """On a `StoreError`, deliver the disk alert if the cause is a full disk, then re-raise."""
    try:
        yield
    except StoreError as error:
        notify_full_disk(store, settings, error, on_alert)
        raise
