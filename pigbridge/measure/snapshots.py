"""Full-frame snapshots annotated with each pig's position. An alert marks its pig in one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.measure.day_metrics import PixelPosition, SnapshotOverlay, SnapshotPosition
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID, StoredImage
from pigbridge.store.observations import Observations


@dataclass(frozen=True)
class AnnotatedSnapshot:
    """A snapshot and the pigs that were detected in it."""

    time_s: float
    jpeg: bytes
    pigs: dict[int, tuple[PixelPosition, float]]
    """Body centre and body length in pixels, by pig ID."""

    def locate_pig(self, pig_id: int) -> SnapshotPosition:
        """Return the position of a pig, which must be in `pigs`."""
        position_px, length_px = self.pigs[pig_id]
        return SnapshotPosition(time_s=self.time_s, position_px=position_px, length_px=length_px)


def annotate_snapshots(observations: Observations, pig_ids: Array) -> list[AnnotatedSnapshot]:
    """Return the snapshots of valid frames in time order, given the pig ID of each tracklet."""
    images = [
        image
        for image in observations.images
        if image.tracklet_id == SNAPSHOT_TRACK_ID and observations.frame_durations_s[image.frame]
    ]
    return [
        AnnotatedSnapshot(
            float(observations.wall_times_s[image.frame]), image.jpeg, _locate_pigs(observations, pig_ids, image)
        )
        for image in images
    ]


def find_latest_position(
    snapshots: Sequence[AnnotatedSnapshot], pig_id: int, start_s: float = -np.inf, end_s: float = np.inf
) -> SnapshotPosition | None:
    """Find a pig in the latest snapshot that contains it.

    Args:
        snapshots: Snapshots in time order.
        pig_id: The pig to find.
        start_s: Earliest Unix time to consider, inclusive.
        end_s: Latest Unix time to consider, inclusive.

    Returns:
        Its position, or None if no snapshot in that time range contains it.
    """
    candidates = (
        snapshot for snapshot in reversed(snapshots) if pig_id in snapshot.pigs and start_s <= snapshot.time_s <= end_s
    )
    return next((snapshot.locate_pig(pig_id) for snapshot in candidates), None)


def build_overlay(observations: Observations, pig_ids: Array, snapshot: AnnotatedSnapshot) -> SnapshotOverlay:
    """Return the position and the latest sampled contour of each pig in a snapshot, given each tracklet's pig ID."""
    frame_index = int(observations.find_nearest_frames(np.array([snapshot.time_s]))[0])
    tracklet_indices = _find_visible_tracklets(observations, pig_ids, frame_index)[0]
    pig_id_by_tracklet = dict(
        zip(observations.tracklet_ids[tracklet_indices].tolist(), pig_ids[tracklet_indices].tolist(), strict=True)
    )
    contours = observations.contours
    contour_indices = np.flatnonzero(
        np.isin(contours["tracklet_id"], list(pig_id_by_tracklet)) & (contours["frame"] <= frame_index)
    )
    latest_by_tracklet = dict(zip(contours["tracklet_id"][contour_indices].tolist(), contour_indices, strict=True))
    return SnapshotOverlay(
        time_s=snapshot.time_s,
        positions_px={pig_id: position_px for pig_id, (position_px, _) in snapshot.pigs.items()},
        contours={
            pig_id_by_tracklet[tracklet_id]: contours["points"][contour_index].astype(float).round(1).tolist()
            for tracklet_id, contour_index in latest_by_tracklet.items()
        },
    )


def _locate_pigs(
    observations: Observations, pig_ids: Array, image: StoredImage
) -> dict[int, tuple[PixelPosition, float]]:
    tracklet_indices, detection_indices = _find_visible_tracklets(observations, pig_ids, image.frame)
    centres = observations.detections["centre"][detection_indices].astype(float).round(1)
    lengths_px = observations.body_lengths_px[detection_indices].astype(float).round()
    return dict(
        zip(
            pig_ids[tracklet_indices].tolist(),
            zip(map(tuple, centres.tolist()), lengths_px.tolist(), strict=True),
            strict=True,
        )
    )


def _find_visible_tracklets(observations: Observations, pig_ids: Array, frame_index: int) -> tuple[Array, Array]:
    """Return the indices of the assigned tracklets that have a detection in the frame, and of those detections."""
    start_frames, end_frames = observations.tracklet_frame_bounds
    tracklet_indices = np.flatnonzero(
        (pig_ids != CLUTTER_ID) & (start_frames <= frame_index) & (end_frames > frame_index)
    )
    detection_indices = observations.find_last_detections(
        observations.tracklet_ids[tracklet_indices], np.full(len(tracklet_indices), frame_index)
    )
    is_visible = (
        observations.detections["frame"][detection_indices] + observations.detections["frame_count"][detection_indices]
        > frame_index
    )
    return tracklet_indices[is_visible], detection_indices[is_visible]
