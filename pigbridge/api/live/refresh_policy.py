"""When a `Bridge` recomputes pig IDs and metrics. A refresh costs several frames' time, more as the chunk fills."""

import math

_MIN_REFRESH_INTERVAL_S = 1.0
_MAX_REFRESH_INTERVAL_S = 15.0
_SOURCE_AGE_FRACTION = 0.25
"""The interval between metrics refreshes is this fraction of the source's age, so that the first metrics come early."""
_MIN_TRACK_AGE_S = 1.0
"""An unassigned track triggers a refresh only at this age. Most false positives have ended by then."""
_CHUNK_AGE_FRACTION = 0.125
"""The interval between ID refreshes is at least this fraction of the open chunk's age."""


class RefreshPolicy:
    """Rate limits for refreshing pig IDs and metrics. All times are frame timestamps in seconds."""

    def __init__(self) -> None:
        self._source_start_s = self._chunk_start_s = self._metrics_refreshed_s = self._ids_refreshed_s = -math.inf
        self._unassigned_since_s: dict[int, float] = {}

    def start_source(self, now_s: float) -> None:
        """Reset the intervals, because the tracker or the clock has restarted."""
        self._source_start_s = self._chunk_start_s = now_s
        self.invalidate_metrics()

    def start_chunk(self, now_s: float) -> None:
        """Record that the frame at `now_s` opens a new chunk."""
        self._chunk_start_s = now_s

    def invalidate_metrics(self) -> None:
        """Make a metrics refresh due at once."""
        self._metrics_refreshed_s = -math.inf

    def is_metrics_refresh_due(self, now_s: float) -> bool:
        """Return whether the metrics should be recomputed for the frame at `now_s`."""
        if now_s == self._chunk_start_s and now_s - self._metrics_refreshed_s < 2 * _MAX_REFRESH_INTERVAL_S:
            return False  # this frame has already paid for storing the previous chunk
        return now_s - self._metrics_refreshed_s >= min(
            max(_SOURCE_AGE_FRACTION * (now_s - self._source_start_s), _MIN_REFRESH_INTERVAL_S), _MAX_REFRESH_INTERVAL_S
        )

    def is_id_refresh_due(self, now_s: float, unassigned_track_ids: list[int]) -> bool:
        """Decide whether to assign pig IDs now. Call it for every frame, since it keeps the tracks' ages.

        A track that remains unassigned is retried each time its age doubles.

        Args:
            now_s: The frame's timestamp.
            unassigned_track_ids: The visible tracks that have no pig ID.

        Returns:
            Whether a refresh is due.
        """
        self._unassigned_since_s = {
            track_id: self._unassigned_since_s.get(track_id, now_s) for track_id in unassigned_track_ids
        }
        elapsed_s = now_s - self._ids_refreshed_s
        ages_s = (now_s - since_s for since_s in self._unassigned_since_s.values())
        if now_s == self._chunk_start_s or elapsed_s < max(
            _MIN_REFRESH_INTERVAL_S, _CHUNK_AGE_FRACTION * (now_s - self._chunk_start_s)
        ):
            return False
        return any(_MIN_TRACK_AGE_S <= age_s <= 2 * elapsed_s for age_s in ages_s)

    def record_refresh(self, now_s: float, *, includes_metrics: bool) -> None:
        """Record that the pig IDs, and with `includes_metrics` also the metrics, were refreshed at `now_s`."""
        self._ids_refreshed_s = now_s
        if includes_metrics:
            self._metrics_refreshed_s = now_s
