"""One pig's trajectory through a segment. Both the daily metrics and the per-frame export are computed from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pigbridge.array_utils import Array, Points
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.calibration.length_perspective import LengthPerspective
from pigbridge.identity.tracklets import compute_edge_distance_px
from pigbridge.measure.distance import compute_steps_from_detections
from pigbridge.measure.segment import Segment
from pigbridge.measure.view_selection import MIN_EDGE_DISTANCE_LENGTHS, MIN_VISIBLE_FRACTION
from pigbridge.store.observations import Observations

HEAD_ZONE_KINDS = ("feeder", "drinker")
"""Zones whose names have these prefixes are tested against the head position, and others against the body centre."""
_MAX_SCALE_ERROR = 0.1
"""If the length perspective has a larger standard error at a pig's positions, the pig has no values in metres."""
_AREA_SAMPLE_COUNT = 5000
_MAX_LENGTH_SAMPLES = 50_000


@dataclass(frozen=True)
class PigTrajectory:
    """The detections of one pig in one segment, in time order, and the quantities derived from them."""

    segment: Segment
    detection_indices: Array
    """Indices into `segment.observations.detections`."""
    detections: Array
    """Those rows of the detection table."""
    length_px: float
    """The median body length."""
    steps: Array
    """The straight steps that the pig walked, as `STEP_DTYPE`."""
    length_perspective: LengthPerspective

    @classmethod
    def from_tracklets(
        cls, segment: Segment, tracklet_indices: Array, length_perspective: LengthPerspective
    ) -> "PigTrajectory":
        """Concatenate a pig's tracklets.

        Args:
            segment: The segment that contains the tracklets.
            tracklet_indices: Indices into `segment.observations.tracklet_ids`.
            length_perspective: Provides the local image scale if the floor is not calibrated.

        Returns:
            The trajectory. Frames in which two of the tracklets overlap count once.
        """
        observations = segment.observations
        offsets = observations.tracklet_offsets
        indices = np.concatenate([np.arange(offsets[index], offsets[index + 1]) for index in tracklet_indices])
        indices = indices[observations.detection_durations_s[indices] > 0]
        indices = indices[np.argsort(observations.detections["frame"][indices], kind="stable")]
        end_frames = np.maximum.accumulate(
            observations.detections["frame"][indices] + observations.detections["frame_count"][indices]
        )
        indices = indices[np.append(True, end_frames[1:] > end_frames[:-1])]
        detections, length_px = (
            observations.detections.take(indices),
            float(np.median(observations.body_lengths_px[indices])),
        )
        steps = compute_steps_from_detections(detections, observations.times_s, segment.max_gap_s, length_px)
        return cls(segment, indices, detections, length_px, steps, length_perspective)

    @cached_property
    def frame_ranges(self) -> tuple[Array, Array]:
        """The start and exclusive end frame index of each detection, without frames that an earlier one covers."""
        end_frames = self.detections["frame"] + self.detections["frame_count"]
        return np.maximum(self.detections["frame"], np.append(0, end_frames[:-1])), end_frames

    @cached_property
    def durations_s(self) -> Array:
        """The video duration of each detection."""
        cumulative_video_s = self.segment.observations.cumulative_video_s
        start_frames, end_frames = self.frame_ranges
        return cumulative_video_s[end_frames] - cumulative_video_s[start_frames]

    @cached_property
    def centres(self) -> Points:
        """The body centre of each detection, in pixels."""
        return self.detections["centre"].astype(float)

    @cached_property
    def postures(self) -> Array:
        """The posture code of each detection."""
        return self.segment.postures[self.detection_indices]

    @cached_property
    def has_metres(self) -> bool:
        """Whether the image scale at this pig's positions is known well enough to give metres."""
        segment = self.segment
        if not segment.has_metres or segment.ground.floor:
            return segment.has_metres
        return (
            self.length_perspective.compute_standard_error(segment.observations.size, self.centres[self._samples[0]])
            <= _MAX_SCALE_ERROR
        )

    def compute_cumulative_walking(self, times_s: Array) -> dict[str, Array]:
        """Return the cumulative distance and active time.

        A slow step is modelled as rest followed by walking.

        Args:
            times_s: Query times on the clock of `Observations.times_s`, shape (N,).

        Returns:
            `distance_px`, `distance_m` and `active_s` up to each time, each of shape (N,). All are NaN if the frame
            rate is too low, and `distance_m` is NaN unless `has_metres`.
        """
        steps = self.steps
        missing = np.full(len(times_s), np.nan)
        if self.segment.is_frame_rate_too_low:
            return dict.fromkeys(("distance_px", "distance_m", "active_s"), missing)
        active_intervals_s = steps["to_s"] - steps["active_s"], steps["to_s"]
        totals = {
            "distance_px": interpolate_cumulative_sum(
                *active_intervals_s, np.linalg.norm(steps["end"] - steps["start"], axis=1), times_s
            ),
            "distance_m": missing,
            "active_s": interpolate_cumulative_sum(*active_intervals_s, steps["active_s"], times_s),
        }
        if self.has_metres:
            project_points = self.segment.ground.project_points
            step_lengths_m = np.linalg.norm(project_points(steps["end"]) - project_points(steps["start"]), axis=1)
            step_lengths_m *= self._compute_metres_per_unit((steps["start"] + steps["end"]) / 2)
            totals["distance_m"] = interpolate_cumulative_sum(*active_intervals_s, step_lengths_m, times_s)
        return totals

    def compute_areas_m2(self, indices: Array) -> Array:
        """Convert mask areas to square metres. The result is valid only if `has_metres`.

        Args:
            indices: Indices into `detections`.

        Returns:
            The area of each of those masks, at the height of the pig's back.
        """
        centres = self.centres[indices]
        areas_px = self.detections["area_px"][indices]
        return self.segment.ground.project_areas(centres, areas_px) * self._compute_metres_per_unit(centres) ** 2

    @property
    def area_m2(self) -> float:
        """The time-weighted median mask area."""
        indices, weights = self._samples
        return compute_weighted_median(self.compute_areas_m2(indices), weights)

    @cached_property
    def zone_masks(self) -> dict[str, Array]:
        """Whether each detection is inside a zone, by zone name."""
        ground = self.segment.ground
        masks = {}
        head_points_px = (
            self.segment.observations.compute_head_points(self.detection_indices) if ground.zone_names else self.centres
        )
        for name in ground.zone_names:
            masks[name] = ground.is_in_named_zone(
                name, head_points_px if name.lower().startswith(HEAD_ZONE_KINDS) else self.centres
            )
        return masks

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        """Indices and weights of a sample of detections, uniform in time since a stationary one spans many frames."""
        if len(self.detection_indices) <= 2 * _AREA_SAMPLE_COUNT:
            return np.arange(len(self.detection_indices)), self.durations_s
        sample_times_s = np.linspace(0, self.durations_s.sum(), _AREA_SAMPLE_COUNT + 2)[1:-1]
        return np.searchsorted(self.durations_s.cumsum(), sample_times_s), np.ones(_AREA_SAMPLE_COUNT)

    def _compute_metres_per_unit(self, positions_px: Points) -> Array:
        """Return the metres per ground-plane unit at the height of this pig."""
        if self.segment.ground.floor:
            return self._height_correction
        return self.segment.ground.metres_per_unit / np.exp(
            self.length_perspective.compute_log_scale(self.segment.observations.size, positions_px)
        )

    @cached_property
    def _height_correction(self) -> Array:
        ground = self.segment.ground
        indices, weights = self._samples
        floor_areas = ground.project_areas(self.centres[indices], self.detections["area_px"][indices])
        top_view_areas = floor_areas / np.sqrt(
            1 + (ground.compute_view_tangents(self.centres[indices]) ** 2).sum(axis=1)
        )
        return ground.compute_height_correction(np.array(compute_weighted_median(top_view_areas, weights)))


def update_length_perspective(
    observations: Observations, ground: GroundPlaneTransform, prior: LengthPerspective
) -> LengthPerspective:
    """Add the observed body lengths to the model that scales distances when the floor is not calibrated.

    Length is used because, unlike width, it hardly changes with posture.

    Returns:
        The updated model, or `prior` if the floor is calibrated.
    """
    if ground.floor:
        return prior
    indices = observations.appearance_detection_indexes[
        observations.appearances["visible_fraction"] >= MIN_VISIBLE_FRACTION
    ]
    indices = indices[:: len(indices) // _MAX_LENGTH_SAMPLES + 1]
    detections = observations.detections[indices]
    lengths_px = observations.body_lengths_px[indices]
    centres = detections["centre"].astype(float)
    is_inside = compute_edge_distance_px(detections["box"], observations.size) > MIN_EDGE_DISTANCE_LENGTHS * lengths_px
    log_lengths = np.log(lengths_px) + np.log(ground.project_areas(centres, np.ones(len(centres)))) / 2
    return prior.with_samples(
        observations.size, centres[is_inside], log_lengths[is_inside], detections["tracklet_id"][is_inside]
    )


def interpolate_cumulative_sum(starts: Array, ends: Array, amounts: Array, query_times: Array) -> Array:
    """Return the running total at `query_times` of amounts that accrue linearly over ordered, disjoint intervals."""
    if not len(amounts):
        return np.zeros(len(query_times))
    totals = np.cumsum(amounts)
    return np.interp(
        query_times, np.column_stack([starts, ends]).ravel(), np.column_stack([totals - amounts, totals]).ravel()
    )


def compute_weighted_median(values: Array, weights: Array) -> float:
    """Return the smallest value at which the cumulative weight reaches half the total."""
    order = np.argsort(values)
    cumulative_weights = weights[order].cumsum()
    return float(values[order[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)]])
