"""Edits a pen's pen file, and keeps its reports up to date from a background thread."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from pigbridge.api.report import write_reports
from pigbridge.api.settings import save_settings
from pigbridge.errors import InputError, PigbridgeError, StoreError
from pigbridge.pen.config import Pen
from pigbridge.pen.config_editor import apply_key_changes
from pigbridge.pen.edit_log import (
    IS_UNPUBLISHED,
    Edit,
    load_edits,
    resolve_pen_file_edits,
    save_edit,
    save_effects,
    undo_edit,
)
from pigbridge.pen.settings import Settings
from pigbridge.reports.overview import Overview
from pigbridge.reports.published import is_report_current, read_input_versions
from pigbridge.store.repository import Store
from pigbridge.web.result_diff import describe_effects

logger = logging.getLogger(__name__)

_NEW_PEN_FILE = "pen.toml"


class PenEditor:
    """The server's state for one pen. Reports are written in a thread, because a job may hold the writer lock.

    Args:
        output_directory: The pen's output directory.
        pen_file: The pen file that the farm file names. It takes precedence over the one in the saved settings.
    """

    def __init__(self, output_directory: Path, pen_file: Path | None = None) -> None:
        self.output_directory, self._explicit_pen_file = output_directory, pen_file
        self.peers: list[PenEditor] = []
        """The editors of the farm's other pens. A pen file that one of them also uses is never edited."""
        self.report_error = ""
        """Why the last report update failed. Empty if it succeeded."""
        self.is_busy = False
        """Whether a requested report has yet to be published. Its files are written after that."""
        self._condition, self._pen_file_lock = threading.Condition(), threading.Lock()
        self._is_update_requested = self._is_worker_running = False
        self._attempted_inputs: object = None

    @property
    def store(self) -> Store:
        """A new handle of the pen's store."""
        return Store(self.output_directory)

    def find_pen_file(self) -> Path | None:
        """Return the pen file that is in use, which may be missing, or None if the pen has none."""
        if path := self._explicit_pen_file or Settings.load(self.store).pen_path:
            return path
        # A pen file that an edit has created is not in the settings until the next report.
        path = self.output_directory / _NEW_PEN_FILE
        is_new = any(edit.key_changes and edit.state != "failed" for edit in load_edits(self.store, IS_UNPUBLISHED))
        return path if is_new and path.exists() else None

    def get_editable_pen_file(self) -> Path:
        """Return the pen file, or the path at which the first edit creates one. Raise InputError if neither is safe."""
        if path := self.find_pen_file():
            if not path.exists():
                raise InputError(f"The pen file {path} is missing. Restore it, or give another with --pen.")
            for peer in self.peers:
                if (peer_path := peer.find_pen_file()) and peer_path.resolve() == path.resolve():
                    peer_name = peer.output_directory.name
                    raise InputError(f"{peer_name} has the same pen file, {path.name}. Give each pen its own copy.")
            return path
        if Settings.load(self.store).pen != Pen():
            raise InputError("This pen's settings come from a program. To change them here, have it give a pen file.")
        if (path := self.output_directory / _NEW_PEN_FILE).exists():
            raise InputError(f"{path} is not in use. Remove it, or give it to `pigbridge report` with --pen.")
        return path

    def edit_pen_file(self, edit: Edit) -> None:
        """Write a new edit's `key_changes`, or undo those of a logged one, and schedule a report update.

        The edit is logged first, so after a failure or a kill the log still agrees with the file.

        Args:
            edit: A new edit in the state "saving", or a logged one in the state "saved".
        """
        with self._pen_file_lock:
            store, path = self.store, self.get_editable_pen_file()
            resolve_pen_file_edits(store, path)
            if edit.id and not load_edits(store, "id = ? AND state = 'saved'", edit.id):
                return  # A concurrent request has undone it.
            edit = undo_edit(store, edit) if edit.id else save_edit(store, edit)
            try:
                apply_key_changes(path, edit.pending_key_changes)
            finally:
                with suppress(StoreError):  # The next report update repeats this.
                    resolve_pen_file_edits(store, path)
        self.schedule_report_update()

    def refresh_stale_reports(self) -> None:
        """Schedule a report update if an input has changed. A failed update is not repeated with the same inputs."""
        store = self.store
        if self._is_worker_running or not store.exists:
            return
        is_current = is_report_current(store)
        if is_current and not self.report_error and not load_edits(store, IS_UNPUBLISHED):
            self._attempted_inputs = None
        elif (inputs := (read_input_versions(store).records, is_current)) != self._attempted_inputs:
            self._attempted_inputs = inputs
            self.schedule_report_update()

    def schedule_report_update(self) -> None:
        """Request a report update, which starts after the running one if there is one."""
        with self._condition:
            self.is_busy = self._is_update_requested = True
            if not self._is_worker_running:
                self._is_worker_running = True
                threading.Thread(target=self._run_worker, name="pigbridge-report", daemon=True).start()

    def wait_for_reports(self, timeout_s: float | None = None, *, include_files: bool = True) -> None:
        """Block until the reports are published and, with `include_files`, written, or until `timeout_s` has passed."""
        with self._condition:
            self._condition.wait_for(
                lambda: not (self._is_worker_running if include_files else self.is_busy), timeout_s
            )

    def _run_worker(self) -> None:
        """Update the reports until no further update has been requested."""
        while True:
            with self._condition:
                self.is_busy = self._is_worker_running = self._is_update_requested
                self._is_update_requested = False
                if not self._is_worker_running:
                    self._condition.notify_all()
                    return
            try:
                self._update_reports()
            except PigbridgeError as error:
                self.report_error = str(error)
            except Exception:  # the server must keep running
                logger.exception("Updating the reports in %s failed.", self.output_directory)
                self.report_error = "The reports failed unexpectedly. The server's log has the cause."

    def _update_reports(self) -> None:
        """Write the reports without notifying, since a heartbeat would hide the failure of the pen's own job."""
        store, previous_overview = self.store, Overview.load(self.store)
        with store.lock_for_writing():
            with self._pen_file_lock:
                path = self.find_pen_file()
                resolve_pen_file_edits(store, path or self.output_directory / _NEW_PEN_FILE)
                edits = load_edits(store, IS_UNPUBLISHED)
            save_settings(store, path if path and path.exists() else None)
            write_reports(store, on_published=partial(self._record_effects, edits, previous_overview))

    def _record_effects(self, edits: list[Edit], previous_overview: Overview | None) -> None:
        if edits:
            save_effects(self.store, edits, describe_effects(previous_overview, Overview.load(self.store)))
        with self._condition:
            self.report_error, self.is_busy = "", self._is_update_requested
            self._condition.notify_all()
