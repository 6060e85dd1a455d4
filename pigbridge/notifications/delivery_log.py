"""The one log of what has been delivered to each recipient: the callbacks, or a notification URL."""

import datetime as dt
import logging
import math
from pathlib import Path

from pydantic import BaseModel

from pigbridge.errors import StoreError
from pigbridge.health.episodes import REOPENING_RULES
from pigbridge.health.motionless import SAME_POSITION_LENGTHS
from pigbridge.measure.day_metrics import SnapshotPosition
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)

CALLBACK_RECIPIENT = "callbacks"
_SELECT_ROWS = "SELECT kind, day, episode FROM deliveries WHERE recipient = ? ORDER BY id"
_UNSAVED_LOGS: dict[tuple[Path, str], "DeliveryLog"] = {}
"""The logs that could not be written, as on a full disk, by store and recipient. They prevent repeated messages."""


class DeliveredAlert(BaseModel):
    """A delivered episode. It has no fixed ID, because each report recomputes episodes and may shift their dates."""

    pen: str = ""
    rule: str
    pig_ids: list[int]
    opened_on: dt.date
    date: dt.date
    """The latest day of the episode."""
    opened_at_s: float | None = None
    """The Unix time at which a system alert opened."""
    is_resolved: bool = False
    position: SnapshotPosition | None = None
    """The position of a motionless pig. It is matched by position, since two animals may have had the same pig IDs."""

    def is_same_episode(self, other: "DeliveredAlert") -> bool:
        """Return whether both have the same pen and rule, concern the same pig, and overlap in their dates."""
        is_same_pig = self.pig_ids == other.pig_ids or not set(self.pig_ids).isdisjoint(other.pig_ids)
        if self.position and other.position:
            is_same_pig = (
                math.dist(self.position.position_px, other.position.position_px)
                < SAME_POSITION_LENGTHS * self.position.length_px
            )
        is_same_kind = (self.pen, self.rule, self.opened_at_s) == (other.pen, other.rule, other.opened_at_s)
        return is_same_kind and is_same_pig and self.opened_on <= other.date and other.opened_on <= self.date


class DeliveryLog(BaseModel):
    """The days and episodes delivered to one recipient."""

    recipient: str
    """`CALLBACK_RECIPIENT`, or a digest of a URL without its secrets."""
    days: list[dt.date] = []
    episodes: list[DeliveredAlert] = []
    episodes_until: dt.date = dt.date.min
    """Every episode that opened by this day counts as delivered. Store format 1 recorded only such a date."""

    @classmethod
    def load(cls, store: Store, recipient: str) -> "DeliveryLog":
        """Load a recipient's log, which is empty if nothing has been delivered."""
        if unsaved_log := _UNSAVED_LOGS.get((store.path, recipient)):
            return unsaved_log
        rows = store.database.query(_SELECT_ROWS, [recipient])
        return cls(
            recipient=recipient,
            days=[day for kind, day, _ in rows if kind == "day"],
            episodes=[DeliveredAlert.model_validate_json(episode) for kind, _, episode in rows if kind == "episode"],
            episodes_until=next((day for kind, day, _ in rows if kind == "episodes_until"), dt.date.min),
        )

    def save(self, store: Store) -> None:
        """Replace the recipient's rows, if they differ.

        Args:
            store: The pen's or the farm's store.

        Raises:
            StoreError: The database cannot be written.
        """
        rows: list[tuple[str, str, str | None]] = [("day", str(day), None) for day in self.days]
        rows += [("episode", str(episode.opened_on), episode.model_dump_json()) for episode in self.episodes]
        rows += [("episodes_until", str(self.episodes_until), None)] if self.episodes_until > dt.date.min else []
        if rows != store.database.query(_SELECT_ROWS, [self.recipient]):
            with store.database.transaction():
                store.database.execute("DELETE FROM deliveries WHERE recipient = ?", [[self.recipient]])
                store.database.execute(
                    "INSERT INTO deliveries (recipient, kind, day, episode) VALUES (?, ?, ?, ?)",
                    [(self.recipient, *row) for row in rows],
                )

    def save_or_retain(self, store: Store) -> None:
        """Save the log or, if that fails, keep it in memory for this process's next `load`."""
        try:
            self.save(store)
            _UNSAVED_LOGS.pop((store.path, self.recipient), None)
        except StoreError as error:
            logger.error("A delivery was not recorded: %s", error)
            _UNSAVED_LOGS[store.path, self.recipient] = self

    def find_delivery(self, episode: DeliveredAlert) -> DeliveredAlert | None:
        """Return the latest record of the same episode, or None if it has not been delivered."""
        return next((delivered for delivered in reversed(self.episodes) if delivered.is_same_episode(episode)), None)

    def update_if_delivered(self, episode: DeliveredAlert) -> bool:
        """Update the record of `episode`. Return False if it has none, or has reopened on the day of its resolution."""
        delivered = self.find_delivery(episode)
        if delivered is None or (
            delivered.is_resolved and not episode.is_resolved and delivered.rule in REOPENING_RULES
        ):
            return False
        delivered.date = max(delivered.date, episode.date)
        delivered.pig_ids = sorted({*delivered.pig_ids, *episode.pig_ids})
        delivered.is_resolved, delivered.position = episode.is_resolved, episode.position or delivered.position
        return True
