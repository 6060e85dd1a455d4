"""When, and in which process, a `Bridge` has its reports written and delivered."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from datetime import date, datetime

from pigbridge.api.live.report_job import write_live_reports, write_live_reports_in_subprocess
from pigbridge.api.settings import validate_settings
from pigbridge.errors import InputError, StoreError
from pigbridge.health.system_alerts import CAMERA_TIMEOUT_S
from pigbridge.notifications.dispatch import AlertCallback, DayCallback, deliver_callbacks, notify_full_disk
from pigbridge.notifications.notifier import Notifier
from pigbridge.observe.live_source import is_unix_time
from pigbridge.pen.notification_config import NotificationConfig
from pigbridge.pen.settings import Settings
from pigbridge.reports.pen_summary import PenSummary
from pigbridge.reports.published import is_report_current, load_results
from pigbridge.store.repository import Store
from pigbridge.video.start_time import to_local_date

logger = logging.getLogger(__name__)

_REPORT_EXECUTOR = ThreadPoolExecutor(1, "pigbridge-reports")
"""Runs one report at a time: all pens of a farm reach midnight together, and each report needs up to 600 MB."""
_ALERT_INTERVAL_S = 290.0
"""Just under five chunks, since it is checked at the first frame of each."""
_MAX_REPORT_INTERVAL_S = 1800.0
"""Applies if nobody waits for alerts. Raising it delays the second pass of the pig IDs."""
_REPORT_DURATION_FACTOR = 4.0
"""Reports start at least this many times their duration apart, so that a slow computer keeps time for frames."""
_MAX_BLOCKING_CHUNK_COUNT = 60
"""Up to this many one-minute chunks, the first frame, and frames that are not current, wait for the reports."""
_MAX_REAL_TIME_OFFSET_S = 120.0
"""A frame whose timestamp is this close to the system clock is taken to come straight from a camera."""
_MIN_REPLAY_LEAD_S = 10.0
"""Other frames are a replay if their clock gains this much on the system's during one chunk."""


class ReportScheduler:
    """Has the reports written when they are due. Use it from one thread, while holding the store's recorder lock.

    Args:
        store: The pen's store.
        settings: The initial settings.
        on_day: Called once per finished day.
        on_alert: Called once per alert episode.
        reload_state: Called whenever this or another process may have published a report.
        is_temporary: Whether the store is deleted on closing.

    Attributes:
        settings: As last read, with the notification URLs, which the store does not keep.
        has_audience: Whether there is an output directory, a callback or a notification URL.
        is_outdated: Whether the next chunk starts a report in any case.
    """

    def __init__(
        self,
        store: Store,
        settings: Settings,
        on_day: DayCallback | None,
        on_alert: AlertCallback | None,
        reload_state: Callable[[], None],
        *,
        is_temporary: bool,
    ) -> None:
        self.settings, self.is_outdated = settings, store.has_sources
        self.has_audience = bool(not is_temporary or on_day or on_alert or settings.pen.notify)
        self._store, self._on_day, self._on_alert = store, on_day, on_alert
        self._reload_state, self.is_temporary = reload_state, is_temporary
        self._notification_executor = ThreadPoolExecutor(1, "pigbridge-notifications")
        self._job: Future[None] | None = None
        self._has_job_failed = self._is_video_lost = False
        self._today: date | None = None
        """The date of the open chunk. The video of earlier days is all stored."""
        self._reported_day: date | None = None
        """`_today` when the last report started."""
        self._reported_s = self._notified_s = self._clock_lead_s = -math.inf
        self._job_duration_s, self._pen_file_error = 0.0, ""
        self._chunk_count = sum(len(source.chunk_sizes) for source in store.load_sources())

    def handle_new_chunk(self, now_s: float) -> None:
        """Write the reports if they are due, given the timestamp of the frame that has opened a chunk."""
        previous_day, self._today = self._today, self._to_local_date(now_s)
        self.is_outdated |= self._is_video_lost or bool(previous_day and self._today and previous_day != self._today)
        self._is_video_lost = False
        self._reload_pen_file()
        if not self._job and self._store.has_sources:
            self.is_outdated |= not is_report_current(self._store)
        self._report_if_due(now_s, now_s)
        self._chunk_count += 1
        if not self._job:
            self._reload_state()

    def handle_outage(self, now_s: float, last_frame_s: float) -> None:
        """Write the reports if they are due, or if the camera has just timed out. Both times are Unix times."""
        self.poll_job(now_s)
        if now_s - last_frame_s >= CAMERA_TIMEOUT_S:
            self.is_outdated, self._is_video_lost = self.is_outdated or not self._is_video_lost, True
            self._report_if_due(now_s, last_frame_s)

    def poll_job(self, now_s: float) -> None:
        """Adopt and deliver the subprocess's report, if it has finished."""
        if self._job and self._job.done():
            error, self._job = self._job.exception(), None
            self._job_duration_s = now_s - self._reported_s
            if error:
                logger.warning(
                    "The reports could not be written in another process, so frames wait for them: %s", error
                )
                self.is_outdated = self._has_job_failed = True
            else:
                self._deliver_report(now_s)

    def write_final_reports(self, now_s: float) -> None:
        """Write and deliver the reports in this process, given the last trusted timestamp, or 0."""
        self._reload_pen_file()
        self._end_job()
        write_live_reports(self._store, 0, 0, self.is_temporary)
        self._reported_day = self._to_local_date(now_s)
        self._deliver_report(now_s)

    @contextmanager
    def alert_on_full_disk(self) -> Iterator[None]:
        """Deliver the disk alert if the block raises a `StoreError` for a full disk, and re-raise the error."""
        try:
            yield
        except StoreError as error:
            notify_full_disk(self._store, self.settings, error, self._on_alert)
            raise

    def close(self) -> None:
        """Wait for the subprocess and the pending notifications."""
        self._end_job()
        self._notification_executor.shutdown()

    def _report_if_due(self, now_s: float, last_frame_s: float) -> None:
        is_first_call, lead_s = math.isinf(self._clock_lead_s), now_s - time.monotonic()
        is_current = abs(time.time() - now_s) < _MAX_REAL_TIME_OFFSET_S
        is_replay = not is_current and lead_s - self._clock_lead_s > _MIN_REPLAY_LEAD_S
        self._clock_lead_s = lead_s
        if is_first_call:
            self._reported_s = self._notified_s = now_s
        awaits_alerts = self._on_alert or self.settings.pen.notify or not (self.is_temporary or is_replay)
        interval_s = _ALERT_INTERVAL_S if awaits_alerts else _MAX_REPORT_INTERVAL_S
        interval_s = min(max(interval_s, _REPORT_DURATION_FACTOR * self._job_duration_s), _MAX_REPORT_INTERVAL_S)
        # Undated video is one day without end, so solving it periodically would take ever longer.
        is_due = is_unix_time(now_s) and not 0 <= now_s - self._reported_s < interval_s
        if (self.is_outdated or is_due) and not self._job:
            self.is_outdated, self._reported_s, self._reported_day = False, now_s, self._today
            is_quick = self._chunk_count <= _MAX_BLOCKING_CHUNK_COUNT and (is_first_call or not is_current)
            self._start_report(now_s, last_frame_s, is_blocking=is_replay or is_quick or self._has_job_failed)
        elif not 0 <= now_s - self._notified_s < _ALERT_INTERVAL_S:
            self._submit_notifications(now_s)

    def _start_report(self, now_s: float, last_frame_s: float, *, is_blocking: bool) -> None:
        arguments, self._has_job_failed = (self._store, now_s, last_frame_s, self.is_temporary), False
        if not is_blocking:
            self._job = _REPORT_EXECUTOR.submit(write_live_reports_in_subprocess, *arguments)
            return
        try:
            write_live_reports(*arguments)
        except StoreError as error:  # The recording continues for as long as chunks can be stored.
            logger.warning("The reports could not be written: %s", error)
            notify_full_disk(self._store, self.settings, error, self._on_alert)
        else:
            self._deliver_report(now_s)

    def _deliver_report(self, now_s: float) -> None:
        self._reload_state()
        self._submit_notifications(now_s)
        if (self._on_day or self._on_alert) and (results := load_results(self._store)):
            deliver_callbacks(self._store, results, self._on_day, self._on_alert, self._reported_day)

    def _submit_notifications(self, now_s: float) -> None:
        self._notified_s, zone = now_s, self.settings.zone
        if config := self.settings.pen.notify:
            now = datetime.fromtimestamp(now_s, zone) if is_unix_time(now_s) else datetime.now(zone)
            self._notification_executor.submit(_send_notifications, self._store, config, now)

    def _reload_pen_file(self) -> None:
        """Update `settings` from the pen file, without saving them. An error is logged once."""
        try:
            settings, error_text = validate_settings(self._store, None, {}), ""
            if settings.pen_path and settings.pen_path.exists():
                self.settings = settings
        except InputError as error:
            if (error_text := str(error)) != self._pen_file_error:
                logger.warning("The pen file was not read again: %s", error)
        self._pen_file_error = error_text

    def _end_job(self) -> None:
        if self._job and not self._job.cancel():
            wait([self._job])
        self._job = None

    def _to_local_date(self, time_s: float) -> date | None:
        return to_local_date(time_s, self.settings.zone) if is_unix_time(time_s) else None


def _send_notifications(store: Store, config: NotificationConfig, now: datetime) -> None:
    try:
        if summary := PenSummary.load(store):
            for diagnostic in Notifier(store).send_pending(config, {"": summary}, now, live=True):
                logger.warning("%s", diagnostic.message)
    except Exception:  # The recording must continue.
        logger.exception("Sending the notifications of %s failed.", store.output_directory)
