"""Filtering of a day's observations, or of a `Bridge`'s current chunk, for identification and measurement."""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from zoneinfo import ZoneInfo

import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.calibration.calibration_set import CalibrationSet
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.derive.day_spans import PosedSpans
from pigbridge.identity.appearance import AppearanceFeatures, compute_shape_features, compute_tracklet_embeddings
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.evidence import IdentityEvidence, build_identity_evidence
from pigbridge.identity.repository import Assignment
from pigbridge.identity.static_false_positives import find_static_false_positives
from pigbridge.identity.tracklet_matching import reindex_assignment
from pigbridge.identity.tracklets import build_tracklet_table
from pigbridge.identity.zone_intervals import ZoneIntervals
from pigbridge.measure.daily_accumulator import DailyAccumulator
from pigbridge.measure.segment import Segment
from pigbridge.pen.events import IdentityCorrection
from pigbridge.pen.station_logs import Visit
from pigbridge.store.observations import Observations, is_external_id, load_observations
from pigbridge.store.repository import Store

logger = logging.getLogger(__name__)

_MAX_BOUNDARY_SAMPLES = 100_000
"""About the most detections that are tested against the pen's outline, besides the first of each tracklet."""


@dataclass(frozen=True)
class PreparedObservations:
    """Filtered observations, with their tracklet table and the camera geometry."""

    observations: Observations
    """Without pigs in neighbouring pens and without static false positives."""
    tracklets: Array
    """One row of `TRACKLET_DTYPE` for each of `observations.tracklet_ids`."""
    pose_indexes: list[int]
    """The camera pose index of each span."""
    calibrations: CalibrationSet
    timezone: ZoneInfo

    @classmethod
    def load(
        cls, store: Store, posed_spans: PosedSpans, calibrations: CalibrationSet, timezone: ZoneInfo
    ) -> "PreparedObservations":
        """Read a day's observations, and filter them with `from_observations`."""
        observations = load_observations(store, [span for span, _ in posed_spans], calibrations.size)
        return cls.from_observations(
            observations, [pose_index for _, pose_index in posed_spans], calibrations, timezone
        )

    @classmethod
    def from_observations(
        cls, observations: Observations, pose_indexes: list[int], calibrations: CalibrationSet, timezone: ZoneInfo
    ) -> "PreparedObservations":
        """Remove the tracklets that are outside the pen or are static false positives.

        Args:
            observations: The unfiltered observations. They are filtered in place, so must not be used afterwards.
            pose_indexes: The camera pose index of each of their spans.
            calibrations: The calibrations of those poses.
            timezone: The pen's time zone.

        Returns:
            The filtered observations.
        """
        observations = _select_tracklets_in_pen(observations, pose_indexes, calibrations)
        tracklets = build_tracklet_table(observations)
        is_static = np.zeros(len(tracklets), bool)
        first_frames = observations.detections["frame"][observations.tracklet_offsets[:-1]]
        tracklet_poses = np.array(pose_indexes)[observations.span_indexes[first_frames]]
        for pose_index in calibrations.first_snapshots.keys() & set(pose_indexes):
            is_in_pose = tracklet_poses == pose_index
            is_static[is_in_pose] = find_static_false_positives(
                observations, tracklets[is_in_pose], *calibrations.first_snapshots[pose_index]
            )
        if is_static.any():
            logger.debug("Dropping %d of %d tracklets as static false positives", is_static.sum(), len(tracklets))
            observations = observations.select_tracklets_in_place(observations.tracklet_ids[~is_static])
        return cls(observations, tracklets[~is_static], pose_indexes, calibrations, timezone)

    @cached_property
    def segments(self) -> list[Segment]:
        """The non-empty runs of consecutive spans that share a camera pose and a mask model."""
        observations, segments, end_span = self.observations, [], 0
        span_keys = [
            (pose_index, span.source.inference_config.mask_model_id)
            for span, pose_index in zip(observations.spans, self.pose_indexes, strict=True)
        ]
        for (pose_index, mask_model_id), group in groupby(span_keys):
            start_span, end_span = end_span, end_span + len(list(group))
            start_frame, end_frame = np.searchsorted(observations.span_indexes, [start_span, end_span]).tolist()
            if end_frame > start_frame:
                segments.append(
                    Segment(
                        observations.slice_frames(start_frame, end_frame),
                        self.calibrations[pose_index].ground_plane,
                        pose_index,
                        mask_model_id,
                        self.timezone,
                    )
                )
        return segments

    def compute_appearance_features(self, accumulator: DailyAccumulator) -> AppearanceFeatures:
        """Compute each tracklet's embedding, shape, and log volume relative to the median of its segment."""
        tracklet_ids = self.tracklets["tracklet_id"]
        log_volume_sums, view_counts = np.zeros((2, len(tracklet_ids)))
        for segment in (segment for segment in self.segments if len(segment.views)):
            log_volumes = accumulator.estimate_segment_sizes(segment).log_volumes
            tracklet_rows = np.searchsorted(tracklet_ids, segment.views["tracklet_id"])
            log_volume_sums += np.bincount(tracklet_rows, log_volumes - np.median(log_volumes), len(tracklet_ids))
            view_counts += np.bincount(tracklet_rows, minlength=len(tracklet_ids))
        mean_log_volumes = log_volume_sums / np.maximum(view_counts, 1)
        return AppearanceFeatures(
            *compute_tracklet_embeddings(self.observations, tracklet_ids),
            mean_log_volumes,
            view_counts,
            compute_shape_features(self.observations, tracklet_ids),
        )

    def compute_zone_intervals(self, zone: str, tracklets: Array) -> ZoneIntervals:
        """Find the intervals in which each of `tracklets` has its head in the zone with this name."""

        def is_in_zone(frame_indexes: Array, points_px: Points) -> Array:
            point_poses = np.array(self.pose_indexes)[self.observations.span_indexes[frame_indexes]]
            is_inside = np.zeros(len(frame_indexes), bool)
            for pose_index in set(self.pose_indexes):
                is_in_pose = point_poses == pose_index
                is_inside[is_in_pose] = self.calibrations[pose_index].ground_plane.is_in_named_zone(
                    zone, points_px[is_in_pose]
                )
            return is_inside

        return ZoneIntervals.from_observations(self.observations, tracklets, is_in_zone)

    def build_evidence(
        self,
        corrections: list[IdentityCorrection],
        visits: list[Visit],
        zone_intervals: dict[str, ZoneIntervals],
        tracklets: Array,
    ) -> IdentityEvidence | None:
        """Convert corrections and station visits to unary scores for `tracklets`. Return None if there are neither."""

        def get_ground_plane(frame_index: int) -> GroundPlaneTransform:
            return self.calibrations[self.pose_indexes[self.observations.span_indexes[frame_index]]].ground_plane

        return (
            build_identity_evidence(corrections, visits, zone_intervals, self.observations, tracklets, get_ground_plane)
            if corrections or visits
            else None
        )

    def accumulate_metrics(self, accumulator: DailyAccumulator, assignment: Assignment) -> DailyAccumulator:
        """Add all segments to a day's metrics.

        Args:
            accumulator: The day so far. It is not modified.
            assignment: The pig of each tracklet.

        Returns:
            The updated accumulator.
        """
        for segment in self.segments:
            tracklets = (
                self.tracklets
                if segment.observations is self.observations
                else build_tracklet_table(segment.observations)
            )
            accumulator = accumulator.add_segment(
                segment, tracklets, get_final_assignment(tracklets["tracklet_id"], assignment)
            )
        return accumulator


def get_final_assignment(tracklet_ids: Array, assignment: Assignment) -> Array:
    """Look up the corrected assignment of some tracklets.

    Args:
        tracklet_ids: The tracklets, which need not all be in `assignment`.
        assignment: The assignment to look them up in.

    Returns:
        One row of `ASSIGNMENT_DTYPE` per tracklet. An external ID is its own pig ID, and an unassigned tracklet has
        `CLUTTER_ID`.
    """
    rows = reindex_assignment(assignment, tracklet_ids).corrected
    rows["pig_id"] = np.where(is_external_id(tracklet_ids), tracklet_ids, np.maximum(rows["pig_id"], CLUTTER_ID))
    return rows


def _select_tracklets_in_pen(
    observations: Observations, pose_indexes: list[int], calibrations: CalibrationSet
) -> Observations:
    """Keep the tracklets that are mostly inside the pen's outline. Pigs do not change pens, so none is split."""
    if not any(calibrations[pose_index].boundary_plane.has_boundary for pose_index in set(pose_indexes)):
        return observations
    detection_count = len(observations.detections)
    rows = np.union1d(
        np.arange(0, detection_count, detection_count // _MAX_BOUNDARY_SAMPLES + 1), observations.tracklet_offsets[:-1]
    )
    samples, is_inside = observations.detections[rows], np.zeros(len(rows), bool)
    sample_poses = np.array(pose_indexes)[observations.span_indexes[samples["frame"]]]
    for pose_index in np.unique(sample_poses).tolist():
        pose_samples = samples[sample_poses == pose_index]
        is_inside[sample_poses == pose_index] = calibrations[pose_index].boundary_plane.is_in_pen(
            pose_samples["centre"].astype(float), pose_samples["area_px"]
        )
    tracklet_rows = np.searchsorted(observations.tracklet_ids, samples["tracklet_id"])
    is_in_pen = (
        np.bincount(tracklet_rows, (2 * is_inside - 1) * samples["frame_count"], len(observations.tracklet_ids)) > 0
    )
    return (
        observations
        if is_in_pen.all()
        else observations.select_tracklets_in_place(observations.tracklet_ids[is_in_pen])
    )
