"""The data, other than the pen summary, that `serve` shows. Reports cache it, so that a request needs no lock."""

import datetime as dt
import io
from functools import cached_property

import pandas as pd

from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.derive.pen_history import PenHistory
from pigbridge.diagnostics import Diagnostic, format_messages
from pigbridge.health.system_alerts import get_video_end_s
from pigbridge.measure.day_metrics import SerializableModel, SnapshotOverlay, UncertainAssociation
from pigbridge.pen.events import Event
from pigbridge.reports.care_events import group_care_events
from pigbridge.store.documents import Table
from pigbridge.store.repository import Store
from pigbridge.video.frame import Size

_CACHE_KEY = "overview"


class AnnotatedSnapshot(SerializableModel):
    """A snapshot, with the position and contour of each pig on it."""

    jpeg: bytes
    layout: SnapshotOverlay
    is_dated: bool
    """Whether `layout.time_s` is a Unix time."""


class Overview(SerializableModel):
    """A pen's pigs, tables, snapshots and diagnostics as of its latest reports."""

    size: Size
    """Width and height of the image that all positions refer to."""
    reference_size: Size
    """Width and height of the image that pixel coordinates in the events file refer to."""
    video_until_s: float
    """Unix time at which the dated video ends, or 0 if there is none."""
    pose_intervals: list[CameraPoseInterval]
    diagnostics: list[Diagnostic]
    names: dict[int, str]
    batch_ids: list[int] = []
    """IDs of the pigs in the last day's batch, including those that have left."""
    present_ids: list[int] = []
    thumbnails: dict[int, bytes] = {}
    care_events: dict[int, list[Event]] = {}
    snapshots: dict[str, AnnotatedSnapshot] = {}
    """Under the keys "clearest" and "latest". Empty if there is no snapshot."""
    uncertain_associations: list[UncertainAssociation] = []
    """Those of the report day and later days, by descending expected duration of the error."""
    daily_parquet: bytes
    pen_parquet: bytes

    @classmethod
    def from_history(
        cls, history: PenHistory, daily_table: pd.DataFrame, pen_table: pd.DataFrame, diagnostics: list[Diagnostic]
    ) -> "Overview":
        """Build the overview from a pen's history and result tables."""
        overview = cls(
            size=history.image_size,
            reference_size=history.get_reference_size(history.days[-1]) if history.days else history.image_size,
            video_until_s=get_video_end_s(history.days),
            pose_intervals=[interval for day in history.days if day.date for interval in day.pose_intervals],
            diagnostics=diagnostics,
            names=history.names,
            daily_parquet=daily_table.to_parquet(index=False),
            pen_parquet=pen_table.to_parquet(index=False),
        )
        if history.days:
            last_day = history.days[-1]
            batch_days = [day for day in history.days if day.batch_number == last_day.batch_number]
            observed_ids = {pig.pig_id for day in batch_days for pig in day.remaining_pigs}
            overview.present_ids = sorted(pig.pig_id for pig in last_day.present_pigs or last_day.pigs)
            overview.batch_ids = sorted({*observed_ids, *overview.present_ids})
            overview.thumbnails = {pig.pig_id: pig.thumbnail for day in batch_days for pig in day.pigs if pig.thumbnail}
            overview.care_events = group_care_events(history, last_day)
            overview.snapshots = _select_snapshots(history)
            associations = [
                association
                for day in history.days[history.report_day_index :]
                if day.date
                for association in day.uncertain_associations
                if association.earlier_position and association.pig_id in overview.present_ids
            ]
            overview.uncertain_associations = sorted(
                associations, key=lambda association: -association.expected_error_s
            )
        return overview

    @classmethod
    def load(cls, store: Store) -> "Overview | None":
        """Load the overview that was cached with the latest reports.

        Args:
            store: The pen's store. No lock is needed.

        Returns:
            The overview, or None if the cache has no valid one.
        """
        return store.documents.read_model(Table.CACHE, _CACHE_KEY, cls)

    def save(self, store: Store) -> None:
        """Write the overview to the store's cache."""
        store.documents.write_model(Table.CACHE, _CACHE_KEY, self)

    @property
    def notes(self) -> list[str]:
        """The diagnostics as text."""
        return format_messages(self.diagnostics)

    @cached_property
    def daily(self) -> pd.DataFrame:
        """The table `Results.daily`."""
        return pd.read_parquet(io.BytesIO(self.daily_parquet))

    @cached_property
    def pen(self) -> pd.DataFrame:
        """The table `Results.pen`."""
        return pd.read_parquet(io.BytesIO(self.pen_parquet))

    @property
    def last_day(self) -> dt.date | None:
        """The last date with results, or None without dated video."""
        return self.pen["date"].iloc[-1] if len(self.pen) else None


def _select_snapshots(history: PenHistory) -> dict[str, AnnotatedSnapshot]:
    """Select snapshots. The clearest is the report day's, unless a later day of the same batch shows as many pigs."""
    days = [day for day in history.days if day.preview_jpeg and day.latest_overlay]
    if not days:
        return {}
    last_day = days[-1]
    recent_days = [
        day for day in days[history.report_day_index - len(history.days) :] if day.batch_number == last_day.batch_number
    ]
    clearest_day = max(reversed(recent_days), key=lambda day: len(day.preview_overlay.positions_px))
    assert clearest_day.preview_jpeg and last_day.latest_overlay
    return {
        "clearest": AnnotatedSnapshot(
            jpeg=clearest_day.preview_jpeg, layout=clearest_day.preview_overlay, is_dated=bool(clearest_day.date)
        ),
        "latest": AnnotatedSnapshot(
            jpeg=last_day.snapshots[last_day.latest_overlay.time_s],
            layout=last_day.latest_overlay,
            is_dated=bool(last_day.date),
        ),
    }
