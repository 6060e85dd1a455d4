"""The public alert record. It has its own module so that `status` need not import the alert rules."""

import datetime as dt
from dataclasses import dataclass


@dataclass(frozen=True)
class Alert:
    """A reason to inspect a pig or the pen on one day.

    Args:
        date: The day, in the pen's time zone.
        rule: Name of the rule that fired, such as "motionless".
        pig_id: The pig, or None for the whole pen.
        reason: The explanation, as in `alerts.csv`.
        seen_at_s: Unix time at which the pig was at `place_px`, or None if its position is unknown.
        place_px: Image coordinates of the pig's centre, or None if unknown.
    """

    date: dt.date
    rule: str
    pig_id: int | None
    reason: str
    seen_at_s: float | None = None
    place_px: tuple[float, float] | None = None
