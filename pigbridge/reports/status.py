"""The public `Status`: the contents, saved settings and excluded video of an output directory."""

import time
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pigbridge.diagnostics import Diagnostic
from pigbridge.health.alert import Alert

_STALE_AFTER_S = 36 * 3600.0
"""A nightly job leaves the video up to a day old. Raising this delays the detection of a failed recorder."""


@dataclass(frozen=True)
class Status:
    """The state of one output directory. Its fields are the keys of `pigbridge status --json`.

    Attributes:
        out: The output directory.
        first_day: The first date with results. None without dated video.
        last_day: The last date with results. None without dated video.
        days: The number of dates with results.
        days_with_only_figures: The number of archived days, whose observations were deleted and whose metrics remain.
        last_video_at: When the dated video ends, in the pen's time zone. None without dated video.
        stale: Whether `last_video_at` is more than 36 hours ago.
        files: The number of videos in the store.
        seconds: The duration of all input video, by whether it was used and, if not, why.
        observations_mb: The size of the stored observations, in megabytes.
        batch: The number of the current batch, from 1. None without results.
        pigs: The name, or None, of each pig in the pen, by ID.
        pigs_away: The same for pigs of this batch that are out of the pen and may return.
        set_aside: The excluded video, each part with `name`, `why`, `date` and `seconds`. Duplicates are not listed,
            and count only in `seconds`.
        forgotten: The names of videos that were deleted, wholly or in part, other than for their age.
        made_with: The version, models, saved options and dated settings, as in `provenance.json`.
        alerts: The alerts of the report day and the time since.
        problems: The message of each item of `diagnostics`.
        changes: The latest changes to pig IDs that had already been reported, oldest first.
        diagnostics: Corrupt store files, unused farm records, batch questions and camera moves, as typed records.
    """

    out: Path
    first_day: date | None
    last_day: date | None
    days: int
    days_with_only_figures: int
    last_video_at: datetime | None
    stale: bool
    files: int
    seconds: dict[str, float]
    observations_mb: float
    batch: int | None
    pigs: dict[int, str | None]
    pigs_away: dict[int, str | None]
    set_aside: list[dict[str, Any]]
    forgotten: list[str]
    made_with: dict[str, Any]
    alerts: list[Alert]
    problems: list[str]
    changes: list[str]
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def needs_attention(self) -> bool:
        """Whether the video is stale or there are alerts."""
        return self.stale or bool(self.alerts)


def is_video_stale(last_video_at: datetime | None) -> bool:
    """Evaluate `Status.stale` at the current time."""
    return last_video_at is not None and time.time() - last_video_at.timestamp() > _STALE_AFTER_S
