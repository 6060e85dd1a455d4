"""`report` and `export`, and the one writer that commits and publishes derived results."""

import logging
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Unpack

from pigbridge.api.settings import save_settings, validate_settings
from pigbridge.derive.pending_changes import save_pending_changes
from pigbridge.derive.pipeline import DerivedResults, derive_results
from pigbridge.derive.resume_state import save_resume_state
from pigbridge.derive.retention import apply_retention
from pigbridge.diagnostics import Diagnostic, format_messages
from pigbridge.errors import StoreError
from pigbridge.file_io import remove_abandoned_files, write_atomic
from pigbridge.health.system_alerts import get_video_end_s
from pigbridge.migration.store_access import open_store, open_store_for_query
from pigbridge.notifications.dispatch import notify_full_disk, send_notifications
from pigbridge.pen.settings import Options, PenLike
from pigbridge.reports import published
from pigbridge.reports.entry_export import encode_entries_csv
from pigbridge.reports.episode_log import save_episode_log
from pigbridge.reports.icar import save_modification_times
from pigbridge.reports.overview import Overview
from pigbridge.reports.pen_summary import PenSummary
from pigbridge.reports.report_files import write_report_files
from pigbridge.reports.results import Results, add_diagnostics, build_results
from pigbridge.reports.sql_views import update_views
from pigbridge.reports.status_builder import build_status
from pigbridge.store.documents import Changeset
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)


def report(out: str | os.PathLike[str], *, pen: PenLike = None, **options: Unpack[Options]) -> Results:
    """Regenerate the reports of an output directory from its stored observations, without opening any video.

    Call it after changing the pen file, a sheet or an option. Pending notifications are sent too.

    Args:
        out: An output directory that `run` or a `Bridge` has written.
        pen: The path of a pen file, or a `Pen`. None reloads the pen file that was last given.
        **options: `pigs`, `mean_weight_kg`, `weighed_on`, `px_per_m`, `pixel_aspect`, `timezone`, `decimal_comma`
            and `painted_numbers`, as for `run`. Omitted options keep their saved values.

    Returns:
        The results that were written.

    Raises:
        InputError: The pen file or an option is invalid.
        StoreError: `out` contains no store, or cannot be read or written.
    """
    store = open_store(Path(out)).require_exists()
    try:
        with store.lock_for_writing():
            settings, results = (
                save_settings(store, pen, options),
                write_reports(store, snapshot_interval_s=math.inf)[1],
            )
    except StoreError as error:
        if error.is_disk_full:
            notify_full_disk(store, validate_settings(store, pen, options), error)
        raise
    send_notifications(store, settings, results)
    store.database.save_snapshot()
    return results


def export(
    out: str | os.PathLike[str],
    format: str,
    path: str | os.PathLike[str],
    *,
    video: str | None = None,
    images: bool = True,
) -> list[str]:
    """Export tracks, masks, weights or entries from an output directory. Nothing but the export is written.

    Args:
        out: An output directory that `run` or a `Bridge` has written.
        format: `"mot"` for tracks in MOTChallenge format, `"csv"` for a per-frame table, `"coco"` for mask contours,
            `"icar"` for weight events, or `"entries"` for a table of what was entered in the browser.
        path: The file to write. For `"mot"` and `"coco"`, a `.zip` suffix produces an archive for CVAT.
        video: The file name of the only video to export. None exports all, with consecutive frame numbers.
        images: Whether `"coco"` also writes the frames, which requires the original video files.

    Returns:
        Notes on anything that could not be exported. Empty if the export is complete.

    Raises:
        InputError: `format` is unknown, or the store has no video with that name.
        StoreError: `out` contains no store, or `path` cannot be written.
    """
    from pigbridge.reports.exports import write_export

    if format == "entries":
        write_atomic(Path(path), encode_entries_csv(open_store_for_query(Path(out))))
        return []
    return format_messages(write_export(load_current_results(out), format, Path(path), video, images=images))


def write_reports(
    store: Store,
    *,
    enforce_retention: bool = False,
    has_new_video: bool | None = None,
    is_live: bool = False,
    on_published: Callable[[], object] | None = None,
    snapshot_interval_s: float = 0.0,
) -> tuple[DerivedResults, Results]:
    """Derive a store's results, publish them in one transaction, and then update the report files.

    This is the one writer of derived data. It waits for the store's writer lock.

    Args:
        store: The store to report on.
        enforce_retention: Whether to delete observations older than the pen file's `keep_days`. The caller must then
            hold the recorder lock.
        has_new_video: Whether the recorder or camera had new video. None if no recorder was polled.
        is_live: Whether the source is a live camera instead of a recorder.
        on_published: Called as soon as the database has new results, before the files are written. If a change
            affects many days, it is also called earlier, with results in which only the first of them is up to date.
        snapshot_interval_s: The database's snapshot is replaced only if it is this old.

    Returns:
        The derived data, and the results that were written.

    Raises:
        StoreError: The store cannot be read or written.
    """
    with store.lock_for_writing():
        for directory in (store.output_directory, store.output_directory / "daily", store.path):
            remove_abandoned_files(directory)
        versions = published.read_input_versions(store)
        derived = derive_results(store, Changeset.commit, defer_later_days=on_published is not None)
        if on_published and derived.has_deferred_days:
            _publish_results(derived, versions)
            on_published()
            derived = derive_results(store, Changeset.commit)
        if enforce_retention and apply_retention(derived):
            derived = derive_results(store, Changeset.commit)
        store.chunk_files.quarantine_corrupt_files()
        _check_system_alerts(derived, has_new_video, is_live)
        results, summary = _publish_results(derived, versions)
        if on_published:
            on_published()
        locked_files = write_report_files(derived, results, summary)
        _finish_report(derived, results, locked_files)
        logger.debug("Wrote the reports of %d days to %s: %s", len(derived.days), results.out, results.headline)
        store.database.save_snapshot(snapshot_interval_s)
    return derived, results


def load_current_results(output_directory: str | os.PathLike[str]) -> DerivedResults:
    """Reload the pen file and derive up-to-date results, without writing anything.

    Args:
        output_directory: A directory that contains a store.

    Returns:
        The derived data of all days.

    Raises:
        InputError: The saved pen file has become invalid.
        StoreError: The directory contains no store, or cannot be read.
    """
    store = open_store_for_query(Path(output_directory))
    validate_settings(store, None, {}).save(store)
    return derive_results(store)


def _check_system_alerts(derived: DerivedResults, has_new_video: bool | None, is_live: bool) -> None:
    alerts, zone, now_s = derived.system_alerts, derived.settings.zone, time.time()
    alerts.check_disk(derived.store, now_s)
    if is_live and not has_new_video:
        alerts.check_camera(get_video_end_s(derived.days), zone, now_s)
    elif has_new_video is not None:
        alerts.check_recorder(derived.days, zone, now_s, has_new_video=has_new_video)


def _publish_results(derived: DerivedResults, versions: published.InputVersions) -> tuple[Results, PenSummary]:
    """Commit the changeset and all that readers see. It is built first, since a transaction blocks other writers."""
    store, (results, summary), status = derived.store, build_results(derived), build_status(derived)
    overview = Overview.from_history(derived, results.daily, results.pen, results.diagnostics)
    with store.database.transaction():
        derived.changeset.commit()
        derived.system_alerts.save(store)
        summary.save(store)
        overview.save(store)
        update_views(store.documents, results)
        published.save_results(store, results)
        if not derived.has_deferred_days:
            published.save_status(derived, status, versions)
            save_episode_log(store, derived)
            save_resume_state(derived)
    return results, summary


def _finish_report(derived: DerivedResults, results: Results, locked_files: list[Diagnostic]) -> None:
    """Record that the files show the changes to pig IDs and weights, and which files could not be replaced."""
    store, repository = derived.store, derived.identity_repository
    repository.record_changes(format_messages(derived.changes))
    repository.save_metadata()
    save_pending_changes(derived.changeset, [])
    save_modification_times(derived)
    with store.database.transaction():
        derived.changeset.commit()
        if locked_files:
            add_diagnostics(results, locked_files)
            published.save_results(store, results)
            Overview.from_history(derived, results.daily, results.pen, results.diagnostics).save(store)
