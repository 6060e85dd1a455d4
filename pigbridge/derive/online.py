"""Provisional pig IDs and metrics: a report's published state, extended by the pipeline's steps one chunk at a time."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cache, partial

import numpy as np

from pigbridge.calibration.calibration_set import CalibrationSet
from pigbridge.calibration.camera_poses import CameraPoses
from pigbridge.derive import effective_dates
from pigbridge.derive.identification import IdentificationResult, identify_pigs
from pigbridge.derive.pipeline import create_accumulator
from pigbridge.derive.population import PenPopulation
from pigbridge.derive.prepared_observations import PreparedObservations
from pigbridge.derive.resume_state import ResumeState, collect_pig_values
from pigbridge.identity.repository import Assignment
from pigbridge.identity.solver import IdentityConstraints
from pigbridge.identity.tracklet_matching import reindex_assignment
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.measure.daily_accumulator import DailyAccumulator
from pigbridge.measure.weights import estimate_weights
from pigbridge.pen.settings import Settings
from pigbridge.store.chunk import Chunk
from pigbridge.store.observations import concatenate_chunks
from pigbridge.store.repository import Store
from pigbridge.store.span import Span
from pigbridge.video.start_time import to_local_date


@dataclass(frozen=True)
class OnlineState:
    """The pen after the chunks that follow a report. Methods return a new state, so a failed write changes nothing."""

    published: ResumeState
    settings: Settings
    camera_poses: CameraPoses
    calibrations: CalibrationSet
    population: PenPopulation
    pose_index: int
    next_pig_id: int
    compute_accumulator: Callable[[], DailyAccumulator]
    """Computes the current day's totals since the report. It is lazy, since refreshing only the IDs needs none."""
    assignment: Assignment = field(default_factory=lambda: Assignment.merge_parts([]))
    """That of the last chunk."""
    postures: dict[int, int] = field(default_factory=dict)
    """The last posture code of each tracklet of the last chunk."""

    @classmethod
    def from_published(cls, store: Store, published: ResumeState) -> "OnlineState":
        """Create the state at the end of a report's video.

        Args:
            store: Provides the camera poses and the settings, whose `reference_size` must be set.
            published: What the report published.

        Returns:
            A state with no chunks added.
        """
        settings, camera_poses = Settings.load(store), CameraPoses.load(store)
        effective_dates.apply_pending_head_count(settings, [], [])  # Both are pending only in a store without video.
        effective_dates.apply_pending_scale(settings, None)
        size = settings.reference_size
        assert size is not None
        return cls(
            published,
            settings,
            camera_poses,
            CalibrationSet(settings, published.pose_intervals, size, camera_poses),
            replace(published.population, head_counts=settings.head_counts),
            published.pose_index,
            published.next_pig_id,
            partial(create_accumulator, published.day, settings, size, published.end_state),
        )

    def align_clock(self, end_s: float) -> "OnlineState":
        """Shift the gallery's timestamps so that its last frame is at `end_s`, and tracking continues from there."""
        population, gallery = copy.copy(self.population), self.population.gallery
        if gallery.end_s is not None and abs(offset_s := end_s - gallery.end_s) > 1:
            pigs = [pig.model_copy(update={"last_seen_s": pig.last_seen_s + offset_s}) for pig in gallery.pigs]
            occupancy = gallery.occupancy.model_copy(update={"last_occupied_s": end_s, "empty_interval_s": None})
            population.gallery = gallery.model_copy(update={"pigs": pigs, "end_s": end_s, "occupancy": occupancy})
        return replace(self, population=population)

    def add_chunk(self, span: Span, chunk: Chunk, shown: Assignment, min_pig_id: int) -> "OnlineState":
        """Identify and measure the pigs in the next chunk, which may be unfinished.

        Args:
            span: The chunk's interval in absolute time.
            chunk: Its observations.
            shown: An earlier solution of this chunk. Its new pigs keep their IDs, if they are still new pigs.
            min_pig_id: The lowest ID that another new pig may get.

        Returns:
            The state after the chunk.
        """
        population, accumulator, zone = copy.copy(self.population), self.compute_accumulator(), self.settings.zone
        day = to_local_date(span.from_s, zone) if span.clip.explicit_start else None
        if day != accumulator.date:
            accumulator = create_accumulator(day, self.settings, accumulator.frame_size, accumulator.previous_state)
        if day and day > (population.day or date.min):
            population.begin_day(day)
        pose_index = self.camera_poses.match_pose(chunk)
        pose_index = self.pose_index if pose_index is None else pose_index
        prepared = PreparedObservations.from_observations(
            concatenate_chunks([(span, [chunk])], accumulator.frame_size), [pose_index], self.calibrations, zone
        )
        features = prepared.compute_appearance_features(accumulator)
        tracklets = TrackletSet.from_observations(
            prepared.observations, prepared.tracklets, features, population.gallery
        )

        def solve_chunk(fixed: Assignment) -> tuple[IdentificationResult, int]:
            new_ids = itertools.count(max(self.next_pig_id, min_pig_id))
            committed = reindex_assignment(fixed, tracklets.tracklets["tracklet_id"])
            constraints, batch_id = IdentityConstraints(tags=population.tags), self.published.next_batch_id
            result = identify_pigs(
                prepared, tracklets, committed, population, constraints, new_ids, next_batch_id=batch_id
            )
            return result, next(new_ids)

        result, next_pig_id = solve_chunk(Assignment.merge_parts([]))
        shown = self._select_new_pigs(shown)
        confirmed_ids = self._select_new_pigs(reindex_assignment(result.assignment, shown.tracklet_ids)).tracklet_ids
        if len(confirmed_ids):
            result, next_pig_id = solve_chunk(shown[np.isin(shown.tracklet_ids, confirmed_ids)])
        population.gallery, postures = result.gallery, dict[int, int]()
        for segment in prepared.segments:
            last_postures = segment.postures[segment.observations.tracklet_offsets[1:] - 1]
            postures.update(zip(segment.observations.tracklet_ids.tolist(), last_postures.tolist(), strict=True))
        return replace(
            self,
            population=population,
            pose_index=pose_index,
            next_pig_id=next_pig_id,
            compute_accumulator=cache(partial(prepared.accumulate_metrics, accumulator, result.assignment)),
            assignment=result.assignment,
            postures=postures,
        )

    def compute_pig_values(self) -> dict[int, list[float]]:
        """Return the day's values of `PIG_VALUE_NAMES` by pig ID. At least one chunk must have been added."""
        published, population = self.published, self.population
        metrics = population.attach_population(
            self.compute_accumulator().to_metrics(set(population.gallery.departed_ids)), []
        )
        scale_weights = [weight._replace(day=weight.day or metrics.date) for weight in published.scale_weights]
        labels = population.names, population.tags, population.gallery.painted_number_labels
        is_curve_valid = published.curve_setup in (None, (metrics.pose_index, metrics.model_label))
        weights = estimate_weights([metrics], scale_weights, labels, published.curve if is_curve_valid else None)
        values = collect_pig_values(metrics, weights.by_day[0])
        for pig_id, earlier in published.pig_values.items() if metrics.date == published.day else ():
            values[pig_id] = _merge_pig_values(earlier, values[pig_id]) if pig_id in values else earlier
        return values

    def _select_new_pigs(self, assignment: Assignment) -> Assignment:
        """Return the first row of each pig that is not in the gallery."""
        pig_ids, rows = np.unique(assignment.corrected["pig_id"], return_index=True)
        return assignment[np.sort(rows[(pig_ids > 0) & ~np.isin(pig_ids, self.population.gallery.batch_pig_ids)])]


def _merge_pig_values(published: list[float], recent: list[float]) -> list[float]:
    """Add the totals, and average the confidence. The published area and weights, if known, are the better ones."""
    totals = np.add(published[:3], recent[:3])
    confidence = (published[0] * published[3] + recent[0] * recent[3]) / (totals[0] or np.nan)
    return [*totals, confidence, *np.where(np.isnan(published[4:]), recent[4:], published[4:])]
