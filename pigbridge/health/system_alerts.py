"""Alerts for missing video and low disk space.

They depend on the computer's clock and disk, so they cannot be recomputed from observations, and are stored instead.
"""

import shutil
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from pigbridge.health.episodes import Episode
from pigbridge.measure.day_metrics import DayMetrics
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.video.start_time import compute_day_bounds, to_local_date

NO_VIDEO_RULE = "no video"
DISK_RULE = "disk"
CAMERA_TIMEOUT_S = 120.0
"""The time without a frame after which a camera raises an alert. Lowering it raises one for every camera restart."""
_STATE_KEY = "system_alerts"
_DISK_ALERT_FREE_BYTES = 1e9
"""The disk alert opens below this, which is room for ten days of observations."""
_DISK_RECOVERY_FREE_BYTES = 1.5e9
_RECORDER_TIMEOUT_S = 24 * 3600.0
"""The age of the latest video beyond which a run with no new file raises an alert. Many recorders deliver daily."""
_MIN_MISSING_HOURS = 3
"""A past day's video has stopped early if it lacks this many later hours that recent days had."""
_MAX_RECENT_VIDEO_AGE_S = 48 * 3600.0
"""Older video is assumed to come from an archive, so it raises no alert by stopping early."""


class SystemAlert(BaseModel):
    """An open alert."""

    opened_at_s: float
    """The Unix time at which it opened."""
    reason: str
    video_end_s: float | None = None
    """For missing video, the end of the last video. Later video resolves the alert."""


class SystemAlerts(BaseModel):
    """The open system alerts. The `check_` methods update them in memory, and `save` stores them."""

    open_alerts: dict[str, SystemAlert] = {}
    """Keyed by rule name."""

    @classmethod
    def load(cls, store: Store, days: list[DayMetrics]) -> "SystemAlerts":
        """Load the open alerts.

        Args:
            store: The pen's store.
            days: The metrics of all days, in order.

        Returns:
            The stored alerts, without one for missing video if `days` has later video.
        """
        alerts = store.documents.read_model(Table.STATE, _STATE_KEY, cls) or cls()
        if (
            NO_VIDEO_RULE in alerts.open_alerts
            and get_video_end_s(days) > (alerts.open_alerts[NO_VIDEO_RULE].video_end_s or 0) + 1
        ):
            del alerts.open_alerts[NO_VIDEO_RULE]
        return alerts

    @classmethod
    def for_full_disk(cls, timezone: ZoneInfo, now_s: float) -> "SystemAlerts":
        """Create the alert of a disk that is too full to store it.

        Args:
            timezone: The pen's time zone.
            now_s: The current Unix time.

        Returns:
            An alert that opens at the start of today, so that it is one episode however often it is created.
        """
        opened_at_s = compute_day_bounds(to_local_date(now_s, timezone), timezone)[0]
        reason = "the disk is full, so nothing is recorded: make room, or run pigbridge forget --before"
        return cls(open_alerts={DISK_RULE: SystemAlert(opened_at_s=opened_at_s, reason=reason)})

    def save(self, store: Store) -> None:
        """Write the open alerts to the store."""
        store.documents.write_model(Table.STATE, _STATE_KEY, self)

    def to_episodes(self, timezone: ZoneInfo) -> list[Episode]:
        """Convert the open alerts to pen-level episodes.

        Args:
            timezone: The zone in which each episode is dated, by the day on which it opened.

        Returns:
            One episode for each open alert.
        """
        dates = {rule: to_local_date(alert.opened_at_s, timezone) for rule, alert in self.open_alerts.items()}
        return [
            Episode(rule, None, dates[rule], dates[rule], alert.reason, since_s=alert.opened_at_s)
            for rule, alert in self.open_alerts.items()
        ]

    def check_disk(self, store: Store, now_s: float) -> None:
        """Open or resolve the disk alert, by the free space on the store's disk.

        Args:
            store: The store whose disk is checked.
            now_s: The Unix time that a newly opened alert starts at.
        """
        free_bytes = shutil.disk_usage(store.path).free
        if free_bytes < _DISK_ALERT_FREE_BYTES:
            reason = "the disk has under 1 GB free: make room, or set keep_days in the pen file"
            self.open_alerts.setdefault(DISK_RULE, SystemAlert(opened_at_s=now_s, reason=reason))
        elif free_bytes > _DISK_RECOVERY_FREE_BYTES:
            self.open_alerts.pop(DISK_RULE, None)

    def check_recorder(self, days: list[DayMetrics], timezone: ZoneInfo, now_s: float, *, has_new_video: bool) -> None:
        """Open or resolve the alert for missing video, after a run on a recorder's directory.

        It opens if the latest day's video stopped earlier than on recent days, or if no new video has arrived in time.

        Args:
            days: The metrics of all days, in order. Nothing changes if none is dated.
            timezone: The pen's time zone.
            now_s: The current Unix time.
            has_new_video: Whether the run processed any video.
        """
        end_s = get_video_end_s(days)
        if not end_s:
            return
        end_time = datetime.fromtimestamp(end_s, timezone)
        recent_hourly_s = [day.hourly_video_s for day in days[-4:-1] if day.date]
        missing_hours = (
            np.any(recent_hourly_s, axis=0)[end_time.hour + 1 :].sum()
            if recent_hourly_s and end_time.date() == days[-1].date
            else 0
        )
        has_stopped_early = (
            missing_hours >= _MIN_MISSING_HOURS
            and end_time.date() < to_local_date(now_s, timezone)
            and now_s - end_s < _MAX_RECENT_VIDEO_AGE_S
        )
        if has_stopped_early or not (has_new_video or 0 <= now_s - end_s < _RECORDER_TIMEOUT_S):
            self._open_no_video_alert("there has been no new video", end_s, timezone, now_s)
        else:
            self.open_alerts.pop(NO_VIDEO_RULE, None)

    def check_camera(self, last_frame_s: float, timezone: ZoneInfo, now_s: float) -> None:
        """Open the alert for missing video if a live camera has timed out.

        Args:
            last_frame_s: The Unix time of the camera's last frame, or 0 if there has been none, which raises no alert.
            timezone: The pen's time zone.
            now_s: The current Unix time.
        """
        if last_frame_s and now_s - last_frame_s >= CAMERA_TIMEOUT_S:
            self._open_no_video_alert("the camera has sent no picture", last_frame_s, timezone, now_s)

    def _open_no_video_alert(self, description: str, end_s: float, timezone: ZoneInfo, now_s: float) -> None:
        reason = f"{description} since {datetime.fromtimestamp(end_s, timezone):%Y-%m-%d %H:%M}"
        self.open_alerts.setdefault(NO_VIDEO_RULE, SystemAlert(opened_at_s=now_s, reason=reason, video_end_s=end_s))


def get_video_end_s(days: list[DayMetrics]) -> float:
    """Find when the last day's video ends.

    Args:
        days: The pen's days, in order of date.

    Returns:
        A Unix time, or 0 if no day is dated.
    """
    return max((interval.end_s for day in days[-1:] if day.date for interval in day.pose_intervals), default=0.0)
