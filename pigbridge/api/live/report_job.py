"""One report of a live pen, in this process or in a subprocess. Its only output is what it commits to the store."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from pigbridge.api.report import write_reports
from pigbridge.api.settings import save_settings
from pigbridge.api.stderr_logging import is_verbose, log_to_stderr
from pigbridge.derive.retention import apply_retention
from pigbridge.errors import InputError
from pigbridge.health.system_alerts import NO_VIDEO_RULE, SystemAlerts
from pigbridge.pen.settings import Settings
from pigbridge.store.repository import Store

_SNAPSHOT_INTERVAL_S = 3600.0
_TEMPORARY_KEEP_DAYS = 2


def write_live_reports(store: Store, now_s: float, last_frame_s: float, is_temporary: bool) -> None:
    """Compact the finished hours, reload the pen file, update the alert for missing video, and write the reports.

    Args:
        store: A store whose recorder lock the `Bridge` holds.
        now_s: The current time on the camera's clock, or 0 for the final report, which leaves the alert as it is.
        last_frame_s: The time of the last frame. If it equals `now_s`, the alert is resolved.
        is_temporary: Whether the store is deleted on closing, and so keeps only the observations of the last days.
    """
    store.compact_observations()
    with store.lock_for_writing():
        with suppress(InputError):  # A typing error in the pen file must stop neither the recording nor the reports.
            save_settings(store)
        alerts = SystemAlerts.load(store, [])
        if now_s and now_s == last_frame_s:
            alerts.open_alerts.pop(NO_VIDEO_RULE, None)
        alerts.check_camera(last_frame_s, Settings.load(store).zone, now_s)
        alerts.save(store)
        derived, _ = write_reports(store, enforce_retention=True, snapshot_interval_s=now_s and _SNAPSHOT_INTERVAL_S)
        if is_temporary:
            derived.settings.pen = derived.settings.pen.model_copy(update={"keep_days": _TEMPORARY_KEEP_DAYS})
            apply_retention(derived)


def write_live_reports_in_subprocess(store: Store, now_s: float, last_frame_s: float, is_temporary: bool) -> None:
    """Run `write_live_reports` in a new interpreter, and raise `OSError` or `CalledProcessError` if that fails.

    A thread would delay the frames, and `multiprocessing` would re-execute the caller's main script.
    """
    arguments = [str(store.output_directory.absolute()), str(now_s), str(last_frame_s)]
    arguments += ["--temporary"] * is_temporary + ["--verbose"] * is_verbose()
    subprocess.run(
        [sys.executable, "-P", "-m", __name__, *arguments],
        stdin=subprocess.DEVNULL,
        stderr=None if is_verbose() else subprocess.DEVNULL,
        check=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,  # Ctrl-C goes only to the Bridge, which then waits for this process.
    )


if __name__ == "__main__":
    directory, now_text, last_frame_text, *flags = sys.argv[1:]
    with log_to_stderr(verbose="--verbose" in flags):
        write_live_reports(Store(Path(directory)), float(now_text), float(last_frame_text), "--temporary" in flags)
