"""Accumulation of a day's metrics. Reports add one segment per camera pose, and `Bridge` adds one per minute."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

import numpy as np

import pigbridge
from pigbridge.array_utils import Array, map_in_threads, split_into_slices
from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.calibration.ground_plane import compute_log_volume_slope
from pigbridge.calibration.length_perspective import LengthPerspective
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.tracklets import (
    add_histograms,
    compute_count_histogram_s,
    compute_median_confidence,
    compute_reliability_threshold,
    estimate_head_count,
)
from pigbridge.measure.activity import is_pen_active
from pigbridge.measure.day_metrics import (
    HOURS_PER_DAY,
    MIN_IDENTITY_CONFIDENCE,
    QUARTER_S,
    AnomalyInterval,
    DayEndState,
    DayMetrics,
    PixelPosition,
    Runt,
    SnapshotOverlay,
    SnapshotPosition,
    StationaryRegion,
    UncertainAssociation,
)
from pigbridge.measure.huddling import compute_huddling
from pigbridge.measure.image_quality import compute_hourly_image_quality
from pigbridge.measure.pig_accumulator import PigAccumulator, accumulate_trajectory, sum_by_key
from pigbridge.measure.segment import Segment
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import SizePerspective
from pigbridge.measure.snapshots import AnnotatedSnapshot, annotate_snapshots, build_overlay, find_latest_position
from pigbridge.measure.stationary_regions import track_stationary_regions
from pigbridge.measure.trajectory import PigTrajectory, update_length_perspective
from pigbridge.measure.uncertain_associations import MAX_UNCERTAIN_ASSOCIATIONS, find_uncertain_associations
from pigbridge.measure.view_selection import MAX_VIEWS, subsample_views
from pigbridge.store.chunk import SNAPSHOT_TRACK_ID
from pigbridge.store.observations import Observations, is_external_id
from pigbridge.video.frame import Size

logger = logging.getLogger(__name__)

DayAnomalies = tuple[Sequence[AnomalyInterval], Sequence[str]]
"""A day's anomaly intervals, and the names of the anomaly rules for which it had enough data."""
TRACKLET_PURITY = 0.97
"""Upper bound on the fraction of a tracklet's duration that shows the pig to which it is assigned."""
_MIN_TRACKLET_CONFIDENCE = 0.8
"""From this identity confidence, a tracklet is pooled with its pig's other tracklets to fit the size perspective."""
_HEATMAP_COLUMNS = 48
_MIN_UNASSIGNED_TRACKLET_S = 3.0
_MAX_BUFFERED_SNAPSHOTS = 12
"""Snapshots of earlier segments that are kept in memory. Raising it costs memory."""
_MAX_STORED_SNAPSHOTS = 5
"""Snapshots that a day stores for pigs without an anomaly. Raising it costs disk space."""
_PEAK_COUNT_MIN_FRACTION = 0.001
"""Fraction of the video for which a number of pigs must be visible to count as the peak."""
_DAYTIME_S = (8 * 3600, 17 * 3600)
_NIGHT_SCORE_FACTOR = 0.8
"""A daytime snapshot is preferred to a night-time one if it shows at least this fraction of the latter's pigs."""


@dataclass(frozen=True)
class _ViewSet:
    """The views from one camera pose and one model, whose sizes are comparable."""

    rows: Array
    unit: Literal["m", "px"]
    metres_per_unit: float
    is_too_oblique: bool


@dataclass(frozen=True)
class _Preview:
    """The snapshot that represents the day."""

    score: float
    jpeg: bytes
    overlay: SnapshotOverlay


@dataclass(frozen=True)
class DailyAccumulator:
    """Immutable running totals of one day. The fields not listed here hold the totals, and start at their defaults.

    Args:
        date: The calendar day, or None for undated video.
        start_s: Unix time at which the day begins.
        length_s: Duration of the calendar day, or None for undated video.
        frame_size: Frame width and height in pixels.
        previous_state: The end state of the previous day.
    """

    date: date | None
    start_s: float
    length_s: float | None
    frame_size: Size
    previous_state: DayEndState
    first_video: tuple[str, float] | None = None
    """As `DayMetrics.first_video_offset`. None until a segment has been added."""
    blank_s: float = 0.0
    unassigned_s: float = 0.0
    detector_uncertainty_s: float = 0.0
    """Video duration weighted by one minus the detector's median confidence."""
    is_frame_rate_too_low: bool = False
    hourly_video_s: Array = field(default_factory=lambda: np.zeros(HOURS_PER_DAY))
    seconds_by_count: Array = field(default_factory=lambda: np.zeros(1))
    """Video duration indexed by the number of visible pigs."""
    heatmap: Array = field(default_factory=lambda: np.zeros((1, 1)))
    pigs: dict[int, PigAccumulator] = field(default_factory=dict)
    views: dict[tuple[int, str], _ViewSet] = field(default_factory=dict)
    """By camera pose index and model label, with the most recently updated last."""
    length_perspectives: dict[int, LengthPerspective] = field(default_factory=dict)
    """By camera pose index."""
    pose_intervals: tuple[CameraPoseInterval, ...] = ()
    uncertain_associations: tuple[UncertainAssociation, ...] = ()
    preview: _Preview | None = None
    latest_overlay: SnapshotOverlay | None = None
    snapshots: tuple[AnnotatedSnapshot, ...] = ()
    pen_hourly: dict[str, Array] = field(default_factory=dict)
    stationary_regions: Sequence[StationaryRegion] = ()
    ended_stationary_regions: Sequence[StationaryRegion] = ()

    @property
    def video_s(self) -> float:
        """The duration of valid video so far."""
        return float(self.hourly_video_s.sum())

    def add_segment(self, segment: Segment, tracklets: Array, assignment: Array) -> "DailyAccumulator":
        """Add the next segment of the day.

        Args:
            segment: The segment, which follows those already added.
            tracklets: Its tracklet table, sorted by tracklet ID.
            assignment: The identity assignment of each tracklet.

        Returns:
            A new accumulator. This one is unchanged.
        """
        observations = segment.observations
        first_span = observations.spans[observations.span_indexes[0]]
        # The largest JPEG of a tracklet has the most detail, and overwrites the others.
        images = sorted(observations.images, key=lambda image: len(image.jpeg))
        thumbnails = {image.tracklet_id: image.jpeg for image in images if image.tracklet_id != SNAPSHOT_TRACK_ID}
        known_perspectives = self.previous_state.length_perspectives | self.length_perspectives
        length_perspective = update_length_perspective(
            observations, segment.ground, _get_length_prior(known_perspectives, segment)
        )
        clutter = tracklets[assignment["pig_id"] == CLUTTER_ID]
        unassigned = clutter[
            (clutter["visible_duration_s"] >= _MIN_UNASSIGNED_TRACKLET_S)
            & (clutter["confidence"] >= compute_reliability_threshold(tracklets))
        ]
        pose_interval = CameraPoseInterval(
            float(observations.wall_times_s[0]),
            float(observations.wall_times_s[-1] + observations.frame_durations_s[-1]),
            segment.camera_pose_index,
        )
        if self.pose_intervals and self.pose_intervals[-1].pose_index == pose_interval.pose_index:
            pose_intervals = (*self.pose_intervals[:-1], self.pose_intervals[-1]._replace(end_s=pose_interval.end_s))
        else:
            pose_intervals = (*self.pose_intervals, pose_interval)
        associations = sorted(
            [
                *self.uncertain_associations,
                *find_uncertain_associations(observations, tracklets, assignment, thumbnails),
            ],
            key=lambda association: -association.expected_error_s,
        )
        snapshots = annotate_snapshots(observations, assignment["pig_id"])
        is_assigned = observations.repeat_per_detection(assignment["pig_id"] != CLUTTER_ID)
        previews = [
            preview
            for preview in (self._select_preview(observations, assignment["pig_id"], snapshots), self.preview)
            if preview
        ]
        regions, ended_regions = track_stationary_regions(
            self.stationary_regions if self.first_video else self.previous_state.stationary_regions,
            observations,
            assignment["pig_id"],
        )
        return replace(
            self,
            first_video=self.first_video
            or (first_span.clip.video_id, first_span.from_s - first_span.zero_s - first_span.clip.start_s),
            blank_s=self.blank_s + _compute_blank_s(observations),
            unassigned_s=self.unassigned_s + float(unassigned["visible_duration_s"].sum()),
            detector_uncertainty_s=self.detector_uncertainty_s
            + _compute_detector_uncertainty(observations, tracklets) * float(observations.cumulative_video_s[-1]),
            is_frame_rate_too_low=self.is_frame_rate_too_low or segment.is_frame_rate_too_low,
            hourly_video_s=self.hourly_video_s
            + segment.sum_by_hour(np.diff(observations.cumulative_video_s[segment.quarters[0]])),
            seconds_by_count=add_histograms(self.seconds_by_count, compute_count_histogram_s(observations, tracklets)),
            heatmap=self.heatmap + _compute_heatmap(observations, is_assigned),
            # Before `pigs`, so that the postures' temporary arrays do not enlarge a worker thread's heap.
            pen_hourly=sum_by_key(self.pen_hourly, _compute_pen_hourly(segment, is_assigned, snapshots)),
            pigs=self._accumulate_pigs(segment, tracklets, assignment, length_perspective, thumbnails),
            views=self._accumulate_views(segment, tracklets, assignment),
            length_perspectives=self.length_perspectives | {segment.camera_pose_index: length_perspective},
            pose_intervals=pose_intervals,
            uncertain_associations=tuple(associations[:MAX_UNCERTAIN_ASSOCIATIONS]),
            preview=max(previews, key=lambda preview: preview.score, default=None),
            latest_overlay=build_overlay(observations, assignment["pig_id"], snapshots[-1])
            if snapshots
            else self.latest_overlay,
            snapshots=(*self.snapshots[-_MAX_BUFFERED_SNAPSHOTS:], *snapshots),
            stationary_regions=regions,
            ended_stationary_regions=(*self.ended_stationary_regions, *ended_regions),
        )

    def has_confident_identity(self, pig_id: int) -> bool:
        """Test a pig's identity confidence so far.

        Args:
            pig_id: A key of `pigs`.

        Returns:
            Whether its time-weighted mean confidence is at least `MIN_IDENTITY_CONFIDENCE`.
        """
        pig = self.pigs[pig_id]
        return bool(pig.sums["confidence_s"] >= MIN_IDENTITY_CONFIDENCE * pig.hourly["observed_s"].sum())

    def estimate_segment_sizes(self, segment: Segment) -> SizeEstimator:
        """Estimate sizes from the views of one segment.

        Args:
            segment: A segment of this day. It need not have been added.

        Returns:
            An estimator over `segment.views`, with the previous day's perspective model as its prior.
        """
        return SizeEstimator.from_views(
            segment.views, self._get_size_prior(segment.camera_pose_index, segment.ground.floor is not None)
        )

    def estimate_day_sizes(self, departed_ids: set[int]) -> SizeEstimator:
        """Estimate sizes from the day's views.

        Args:
            departed_ids: Pigs whose batch ended on this day. They get no size, so that a day's weights are all of
                one batch.

        Returns:
            An estimator over the views of one camera pose and the day's last model.
        """
        (pose_index, _), view_set = self._weighing_views
        rows = view_set.rows[~np.isin(view_set.rows["pig_id"], list(departed_ids))]
        return SizeEstimator.from_views(rows, self._get_size_prior(pose_index, view_set.unit == "m"))

    def to_metrics(self, departed_ids: set[int], anomalies: DayAnomalies = ((), ())) -> DayMetrics:
        """Convert the totals to daily metrics. At least one segment must have been added.

        Args:
            departed_ids: Pigs whose batch ended on this day, and which get no size.
            anomalies: The day's anomaly intervals, and the names of the rules that were evaluated.

        Returns:
            The metrics, with the batch and population fields at their defaults.
        """
        assert self.first_video is not None
        (pose_index, model_label), view_set = self._weighing_views
        estimator = self.estimate_day_sizes(departed_ids)
        logger.debug(
            "Day %s: sizes from %d views of camera pose %d, model %s, unit %s (too oblique: %s, low frame rate: %s)",
            self.date,
            len(estimator.views),
            pose_index,
            model_label,
            view_set.unit,
            view_set.is_too_oblique,
            self.is_frame_rate_too_low,
        )
        positions = self._locate_pigs()
        runts = [self._locate_runt(runt) for runt in estimator.find_runts()]
        pigs = [
            self.pigs[pig_id].to_metrics(
                pig_id, estimator.estimate_body_size(pig_id, view_set.metres_per_unit), positions.get(pig_id)
            )
            for pig_id in sorted(self.pigs)
        ]
        referenced_times_s = {
            position.time_s
            for position in [
                *positions.values(),
                *(interval.position for interval in anomalies[0]),
                *(runt.position for runt in runts),
            ]
        }
        referenced_times_s |= {snapshot.time_s for snapshot in self.snapshots[-1:]}
        areas_px = [pig.area_px for pig in pigs if pig.size]
        return DayMetrics(
            version=pigbridge.__version__,
            date=self.date,
            duration_s=self.length_s or self.video_s,
            first_video_offset=self.first_video,
            video_s=self.video_s,
            blank_s=self.blank_s,
            hourly_video_s=self.hourly_video_s.round(1).tolist(),
            pigs=pigs,
            head_count=estimate_head_count(self.seconds_by_count),
            max_visible_count=estimate_head_count(self.seconds_by_count, _PEAK_COUNT_MIN_FRACTION),
            unassigned_s=self.unassigned_s,
            confidence=1 - self.detector_uncertainty_s / (self.video_s or 1),
            is_too_oblique=view_set.is_too_oblique,
            is_frame_rate_too_low=self.is_frame_rate_too_low,
            pose_intervals=list(self.pose_intervals),
            pose_index=pose_index,
            model_label=model_label,
            unit=view_set.unit,
            prior_slope=compute_log_volume_slope(np.median(areas_px), self.frame_size)
            if areas_px and view_set.unit == "px"
            else 1.0,
            uncertain_associations=list(self.uncertain_associations),
            runts=runts,
            size_spread=estimator.estimate_spread(),
            weighing_minutes=len(np.unique(estimator.views["minute"])),
            heatmap=self.heatmap.round(1).tolist(),
            preview_jpeg=self.preview.jpeg if self.preview else None,
            preview_overlay=self.preview.overlay if self.preview else SnapshotOverlay(),
            latest_overlay=self.latest_overlay,
            end_state=DayEndState(
                size_perspectives=self.previous_state.size_perspectives | {pose_index: estimator.perspective},
                length_perspectives=self.previous_state.length_perspectives | self.length_perspectives,
                stationary_periods={pig_id: self._get_stationary_state(pig_id) for pig_id in sorted(self.pigs)},
                stationary_regions=list(self.stationary_regions),
                active_period_starts_s=self._find_active_quarter_starts_s(),
            ),
            snapshots={
                snapshot.time_s: snapshot.jpeg for snapshot in self.snapshots if snapshot.time_s in referenced_times_s
            },
            anomaly_intervals=list(anomalies[0]),
            evaluated_rules=list(anomalies[1]),
            pen_hourly={name: values.round(1).tolist() for name, values in self.pen_hourly.items()},
            video_end_offset_s=max(pose_interval.end_s for pose_interval in self.pose_intervals) - self.start_s,
        )

    def _select_preview(
        self, observations: Observations, pig_ids: Array, snapshots: list[AnnotatedSnapshot]
    ) -> _Preview | None:
        """Select the latest of the snapshots that show the most pigs, preferring daytime."""

        def score_snapshot(snapshot: AnnotatedSnapshot) -> float:
            return len(snapshot.pigs) * (
                1 if _DAYTIME_S[0] <= snapshot.time_s - self.start_s < _DAYTIME_S[1] else _NIGHT_SCORE_FACTOR
            )

        best = max(reversed(snapshots), key=score_snapshot, default=None)
        return _Preview(score_snapshot(best), best.jpeg, build_overlay(observations, pig_ids, best)) if best else None

    def _find_active_quarter_starts_s(self) -> list[float]:
        if not self.pigs:
            return []
        tables = (
            np.array([pig.quarterly[name] for pig in self.pigs.values()]) for name in ("observed_s", "distance_lengths")
        )
        return [self.start_s + QUARTER_S * quarter for quarter in np.flatnonzero(is_pen_active(*tables)).tolist()]

    def _locate_pigs(self) -> dict[int, SnapshotPosition]:
        """Return each pig's latest snapshot position, using at most `_MAX_STORED_SNAPSHOTS` snapshots."""
        positions = {
            pig_id: position for pig_id in self.pigs if (position := find_latest_position(self.snapshots, pig_id))
        }
        stored_times_s = sorted({position.time_s for position in positions.values()})[-_MAX_STORED_SNAPSHOTS:]
        return {pig_id: position for pig_id, position in positions.items() if position.time_s in stored_times_s}

    def _locate_runt(self, runt: Runt) -> Runt:
        """Position the runt in the last snapshot in which its pig ID is also among the shortest pigs, if any."""
        for snapshot in (snapshot for snapshot in reversed(self.snapshots) if runt.pig_id in snapshot.pigs):
            lengths_px = [length_px for _, length_px in snapshot.pigs.values()]
            if snapshot.pigs[runt.pig_id][1] <= np.quantile(lengths_px, 0.2):
                return runt.model_copy(update={"position": snapshot.locate_pig(runt.pig_id)})
        return runt

    def _get_stationary_state(self, pig_id: int) -> tuple[float, PixelPosition]:
        """Return the duration and position of the pig's ongoing stationary period, rounded as they are stored."""
        duration_s, position = self.pigs[pig_id].stationary_period
        return round(duration_s, 1), (round(position.position_px[0], 1), round(position.position_px[1], 1))

    def _get_size_prior(self, pose_index: int, has_calibrated_floor: bool) -> SizePerspective:
        """Return the previous day's size perspective, or a new one if the floor has gained or lost its calibration."""
        previous = self.previous_state.size_perspectives.get(pose_index)
        is_compatible = previous and previous.is_floor_calibrated == has_calibrated_floor
        return previous if previous and is_compatible else SizePerspective(is_floor_calibrated=has_calibrated_floor)

    @property
    def _weighing_views(self) -> tuple[tuple[int, str], _ViewSet]:
        """The key and view set to weigh from: of the day's last model, and of a calibrated camera pose if possible."""
        last_model_label = next(reversed(self.views))[1]
        return max(
            ((key, view_set) for key, view_set in self.views.items() if key[1] == last_model_label),
            key=lambda item: (len(item[1].rows) > 0, np.isfinite(item[1].metres_per_unit), len(item[1].rows)),
        )

    def _accumulate_pigs(
        self,
        segment: Segment,
        tracklets: Array,
        assignment: Array,
        length_perspective: LengthPerspective,
        thumbnails: dict[int, bytes],
    ) -> dict[int, PigAccumulator]:
        confidences = compute_identity_confidence(tracklets["tracklet_id"], assignment)
        is_observed_pig = (assignment["pig_id"] != CLUTTER_ID) & (tracklets["visible_duration_s"] > 0)
        pig_ids = np.unique(assignment["pig_id"][is_observed_pig]).tolist()

        def accumulate_pig(pig_id: int) -> PigAccumulator:
            indices = np.flatnonzero(assignment["pig_id"] == pig_id)
            ids_longest_first = tracklets["tracklet_id"][
                indices[np.argsort(-tracklets["visible_duration_s"][indices], kind="stable")]
            ].tolist()
            thumbnail = next(
                (thumbnails[tracklet_id] for tracklet_id in ids_longest_first if tracklet_id in thumbnails), None
            )
            mean_confidence = float(np.average(confidences[indices], weights=tracklets["visible_duration_s"][indices]))
            previous_totals = self.pigs.get(pig_id)
            previous_period = (
                self._get_stationary_state(pig_id)
                if previous_totals
                else self.previous_state.stationary_periods.get(pig_id)
            )
            trajectory = PigTrajectory.from_tracklets(segment, indices, length_perspective)
            segment_totals = accumulate_trajectory(
                trajectory,
                mean_confidence,
                thumbnail,
                self.start_s,
                previous_period,
                previous_totals.last_visits if previous_totals else {},
            )
            return previous_totals.merge_with(segment_totals) if previous_totals else segment_totals

        return self.pigs | dict(zip(pig_ids, map_in_threads(accumulate_pig, pig_ids), strict=True))

    def _accumulate_views(
        self, segment: Segment, tracklets: Array, assignment: Array
    ) -> dict[tuple[int, str], _ViewSet]:
        """Return `views` with the segment's views added, and with their view set moved to the end."""
        rows = segment.views.copy()
        view_sets = dict(self.views)
        view_assignment = assignment[np.searchsorted(tracklets["tracklet_id"], rows["tracklet_id"])]
        rows["pig_id"] = view_assignment["pig_id"]
        rows["is_confident"] = (view_assignment["pig_id"] != CLUTTER_ID) & (
            compute_identity_confidence(rows["tracklet_id"], view_assignment) >= _MIN_TRACKLET_CONFIDENCE
        )
        rows["minute"] += int(np.ceil(self.video_s / 60))
        if previous_set := view_sets.pop((segment.camera_pose_index, segment.model_label), None):
            rows = np.concatenate([previous_set.rows, rows])
        rows = subsample_views(rows) if len(rows) > 2 * MAX_VIEWS else rows
        unit: Literal["m", "px"] = "m" if segment.ground.floor else "px"
        is_too_oblique = segment.is_too_oblique and not len(rows)
        return view_sets | {
            (segment.camera_pose_index, segment.model_label): _ViewSet(
                rows, unit, segment.ground.metres_per_unit, is_too_oblique
            )
        }


def compute_identity_confidence(tracklet_ids: Array, assignment: Array) -> Array:
    """Return the probability that each tracklet shows the pig to which it is assigned.

    Args:
        tracklet_ids: Tracklet IDs, shape (N,).
        assignment: The identity assignment of each, shape (N,).

    Returns:
        The solver's confidence times `TRACKLET_PURITY`. IDs supplied by the user get 1, since their accuracy cannot
        be estimated.
    """
    return np.where(is_external_id(tracklet_ids), 1, TRACKLET_PURITY * assignment["identity_confidence"].astype(float))


def _get_length_prior(perspectives: dict[int, LengthPerspective], segment: Segment) -> LengthPerspective:
    """Return the camera pose's length perspective, or a new one if the floor has gained or lost its calibration."""
    has_calibrated_floor = segment.ground.floor is not None
    previous = perspectives.get(segment.camera_pose_index)
    return (
        previous
        if previous and previous.is_floor_calibrated == has_calibrated_floor
        else LengthPerspective(is_floor_calibrated=has_calibrated_floor)
    )


def _compute_detector_uncertainty(observations: Observations, tracklets: Array) -> float:
    """Return one minus the bundled detector's median confidence, or 0 for detections from another source."""
    config = observations.spans[observations.span_indexes[0]].source.inference_config
    is_bundled_detector = not (config.detector or config.mot_fingerprint or config.has_external_ids)
    return (
        1 - compute_median_confidence(tracklets)
        if is_bundled_detector and tracklets["visible_duration_s"].any()
        else 0.0
    )


def _compute_blank_s(observations: Observations) -> float:
    """Return the duration of dark or frozen video."""
    return max(
        sum(observations.spans[index].duration_s for index in np.unique(observations.span_indexes))
        - float(observations.cumulative_video_s[-1]),
        0.0,
    )


def _compute_heatmap(observations: Observations, is_assigned: Array) -> Array:
    """Return the pig-seconds in each cell of a grid over the image, shape (rows, columns)."""
    width, height = observations.size
    grid_size = np.array([_HEATMAP_COLUMNS, max(round(_HEATMAP_COLUMNS * height / width), 1)])
    heatmap = np.zeros(grid_size.prod())
    for batch in split_into_slices(is_assigned):
        centres = observations.detections["centre"][batch]
        x, y = (centres * (grid_size / observations.size)).astype(int).clip(0, grid_size - 1).T
        heatmap += np.bincount(
            y * grid_size[0] + x, observations.detection_durations_s[batch] * is_assigned[batch], len(heatmap)
        )
    return heatmap.reshape(grid_size[::-1])


def _compute_pen_hourly(segment: Segment, is_assigned: Array, snapshots: list[AnnotatedSnapshot]) -> dict[str, Array]:
    """Return the segment's contribution to `DayMetrics.pen_hourly`."""
    sample_frames, *sample_totals_s = compute_huddling(segment.observations, segment.postures, is_assigned)
    quarter_edges = segment.quarters[0]
    quarter_indices = np.searchsorted(quarter_edges, sample_frames, "right") - 1
    huddling_s, known_s = (
        segment.sum_by_hour(np.bincount(quarter_indices, totals_s, len(quarter_edges) - 1))
        for totals_s in sample_totals_s
    )
    return {"huddling_s": huddling_s, "huddling_known_s": known_s} | compute_hourly_image_quality(segment, snapshots)
