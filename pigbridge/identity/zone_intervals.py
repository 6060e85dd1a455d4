"""Intervals in which a pig's head was in a station's zone, and tracklets that start or end there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array, Points, apply_in_slices
from pigbridge.identity.config import DEFAULT_IDENTITY_CONFIG, EvidenceConfig
from pigbridge.store.observations import Observations

_UNIT_DISC_POINTS = np.array(
    [
        (0, 0),
        *(
            (radius * np.cos(angle), radius * np.sin(angle))
            for radius in (0.5, 1)
            for angle in np.arange(8) * np.pi / 4
        ),
    ]
)
"""Offsets at which the neighbourhood of a tracklet's endpoint is tested against the zone."""


ZonePredicate = Callable[[Array, Points], Array]
"""Given frame indexes and one image point for each, returns whether each point lies in the zone."""


@dataclass(frozen=True)
class ZoneIntervals:
    """What the camera observed at one zone. Times are Unix seconds on the camera's clock.

    Attributes:
        tracklet_rows: For each interval with a head in the zone, the row of its tracklet.
        start_s: The start of each interval.
        end_s: The end of each interval.
        tracklet_start_s: The time of each tracklet's first frame.
        tracklet_end_s: The time of each tracklet's last frame.
        starts_at_zone: Whether each tracklet starts in or near the zone.
        ends_at_zone: Whether each tracklet ends in or near the zone.
    """

    tracklet_rows: Array
    start_s: Array
    end_s: Array
    tracklet_start_s: Array
    tracklet_end_s: Array
    starts_at_zone: Array
    ends_at_zone: Array

    @classmethod
    def from_observations(
        cls,
        observations: Observations,
        tracklets: Array,
        is_in_zone: ZonePredicate,
        config: EvidenceConfig = DEFAULT_IDENTITY_CONFIG.evidence,
    ) -> "ZoneIntervals":
        """Find the intervals of one zone.

        Args:
            observations: The frames and detections that `tracklets` come from.
            tracklets: Rows of `TRACKLET_DTYPE`, in any order. Detections of other tracklets are ignored.
            is_in_zone: Defines the zone.
            config: Holds the tolerances in time and distance.

        Returns:
            Intervals whose tracklet rows index `tracklets`.
        """
        detections = observations.detections
        has_head_in_zone = apply_in_slices(
            lambda rows: is_in_zone(detections["frame"][rows], observations.compute_head_points(rows)),
            np.arange(len(detections)),
        )
        in_zone = detections[has_head_in_zone]
        in_zone = in_zone[np.isin(in_zone["tracklet_id"], tracklets["tracklet_id"])]
        last_frames = in_zone["frame"] + in_zone["frame_count"] - 1
        start_s = observations.wall_times_s[in_zone["frame"]]
        end_s = observations.wall_times_s[last_frames] + observations.frame_durations_s[last_frames]
        starts_interval = np.ones(len(in_zone), bool)
        starts_interval[1:] = (np.diff(in_zone["tracklet_id"]) != 0) | (
            start_s[1:] - end_s[:-1] > config.max_zone_absence_s
        )
        id_order = np.argsort(tracklets["tracklet_id"])
        tracklet_rows = id_order[
            np.searchsorted(tracklets["tracklet_id"], in_zone["tracklet_id"][starts_interval], sorter=id_order)
        ]

        end_frames = np.searchsorted(observations.times_s, tracklets["time_s"]).clip(max=len(observations.frames) - 1)
        offsets_px = config.zone_margin_lengths * tracklets["length_px"][:, None, None, None] * _UNIT_DISC_POINTS
        points = tracklets["centre"][:, :, None] + offsets_px
        is_near = is_in_zone(end_frames.repeat(len(_UNIT_DISC_POINTS)), points.reshape(-1, 2))
        starts_at_zone, ends_at_zone = np.count_nonzero(is_near.reshape(points.shape[:-1]), axis=2).T > 0
        tracklet_start_s, tracklet_end_s = observations.wall_times_s[end_frames].T
        return cls(
            tracklet_rows,
            start_s[starts_interval],
            end_s[np.roll(starts_interval, -1)],
            tracklet_start_s,
            tracklet_end_s,
            starts_at_zone,
            ends_at_zone,
        )

    @property
    def arrivals_s(self) -> Array:
        """The times at which a head entered the zone or a pig disappeared there, unsorted."""
        return np.concatenate([self.start_s, self.tracklet_end_s[self.ends_at_zone]])

    @property
    def departures_s(self) -> Array:
        """The times at which a head left the zone or a pig appeared there, unsorted."""
        return np.concatenate([self.end_s, self.tracklet_start_s[self.starts_at_zone]])

    def compute_time_in_zone(self, start_s: float, end_s: float) -> tuple[Array, Array]:
        """Return the tracklet rows with a head in the zone between `start_s` and `end_s`, and the seconds of each."""
        overlapping = np.flatnonzero((self.start_s < end_s) & (self.end_s > start_s))
        rows, row_indexes = np.unique(self.tracklet_rows[overlapping], return_inverse=True)
        durations_s = np.minimum(self.end_s[overlapping], end_s) - np.maximum(self.start_s[overlapping], start_s)
        return rows, np.bincount(row_indexes, durations_s, len(rows))
