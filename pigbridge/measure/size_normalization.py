"""Normalisation of sizes across days: one perspective model per camera pose, and no offset between detector models.

A *series* is a sequence of days whose normalised features are comparable.
"""

import logging
from dataclasses import dataclass, replace
from datetime import date
from statistics import linear_regression

import numpy as np

from pigbridge.array_utils import Array
from pigbridge.measure.day_metrics import DayMetrics, PigDayMetrics
from pigbridge.measure.growth_model import PRIOR_DAILY_GROWTH
from pigbridge.measure.size_estimation import PRIOR_BETWEEN_PIG_SD
from pigbridge.measure.size_perspective import POSE_TERMS, POSITION_TERMS, SizePerspective

logger = logging.getLogger(__name__)

_MAX_MODEL_CHANGE_GAP_DAYS = 3
"""Across a longer gap, the offset between two models is not estimated, and a new series starts."""
_MODEL_CHANGE_ERROR = 0.02
_GROWTH_WINDOW_DAYS = 7
_MIN_GROWTH_WINDOW_DAYS = 3
_POSE_BASELINE_SIGMA_DAYS = 5.0
"""A pen-wide change in shape that lasts much longer than this is body conformation, and a shorter one is pose."""


@dataclass(frozen=True)
class NormalizedDay:
    """The perspective-corrected sizes of one day's measured pigs, each from that day's views only."""

    day_index: int
    """Index into the list of all days."""
    day: DayMetrics
    perspective: SizePerspective
    pigs: list[PigDayMetrics]
    """The pigs that have a size. Each array has one row per pig, in this order."""
    features: Array
    errors: Array
    """Standard error of each log volume."""
    terms: Array
    growth_segment: int = 0
    """Changes with the model or camera pose, and at a possible new batch. Gains are computed within one segment."""
    model_change_error: float = 0.0
    """Accumulated standard error from model changes since the series began."""

    @property
    def day_number(self) -> int:
        """The ordinal of the date, or 0 for undated video."""
        return self.day.date.toordinal() if self.day.date else 0

    @property
    def perspective_error_factors(self) -> Array:
        """The error factors of each pig's perspective correction, relative to its pen mates."""
        return self.perspective.compute_error_factors(self.terms - self.terms.mean(axis=0))

    @property
    def magnifications(self) -> Array:
        """The ratio of each pig's apparent length to the length that it would have at the image centre."""
        return np.exp(self.terms[:, POSITION_TERMS] @ self.perspective.effects[POSITION_TERMS] / 3)


def build_size_series(days: list[DayMetrics]) -> list[list[NormalizedDay]]:
    """Group the days that have sizes into series: those in metres, and those in the pixels of each camera pose.

    Across a change of model, the pen is assumed to have grown at its recent rate, and the remaining offset is removed.

    Returns:
        The series, ordered by their last day.
    """
    all_series: list[list[NormalizedDay]] = []
    latest_by_reference: dict[int | None, tuple[list[NormalizedDay], Array]] = {}
    segment_count = 0
    for normalized in _correct_perspective(days):
        day = normalized.day
        reference = None if normalized.day.unit == "m" else normalized.day.pose_index
        series, offset = latest_by_reference.get(reference, ([], np.zeros(1)))
        previous = series[-1] if series else None
        gap_days = count_days_between(day.date, previous.day.date) if previous else np.inf
        model_change_error = previous.model_change_error if previous else 0.0
        if (
            previous
            and previous.day.model_label != day.model_label
            and gap_days <= _MAX_MODEL_CHANGE_GAP_DAYS
            and previous.day.batch_number == day.batch_number
        ):
            offset = previous.features.mean(axis=0) - normalized.features.mean(axis=0)
            offset[0] += gap_days * _estimate_recent_growth(series)
            model_change_error = float(np.hypot(model_change_error, _MODEL_CHANGE_ERROR))
            logger.debug("Day %s: model changed to %s, log volume offset %.3f", day.date, day.model_label, offset[0])
        elif not previous or previous.day.model_label != day.model_label:
            series, offset, model_change_error = [], np.zeros(1), 0.0
            all_series.append(series)
            logger.debug("Day %s: new size series for model %s, unit %s", day.date, day.model_label, day.unit)
        if (
            previous
            and (previous.day.model_label, previous.day.pose_index) == (day.model_label, day.pose_index)
            and not day.is_batch_uncertain
        ):
            growth_segment = previous.growth_segment
        else:
            growth_segment = segment_count = segment_count + 1
        series.append(
            replace(
                normalized,
                features=normalized.features + offset,
                growth_segment=growth_segment,
                model_change_error=model_change_error,
            )
        )
        latest_by_reference[reference] = series, offset
    return sorted(all_series, key=lambda series: series[-1].day_index)


def count_days_between(later: date | None, earlier: date | None) -> float:
    """Return `later - earlier` in days: 0 if both are None, and infinity if only one is."""
    return (later - earlier).days if later and earlier else 0 if later == earlier else np.inf


def _correct_perspective(days: list[DayMetrics]) -> list[NormalizedDay]:
    """Correct each size to the image centre, and to the pen's mean body pose around that day."""
    perspectives = _select_perspectives(days)
    by_camera_pose: dict[tuple[int, bool], list[NormalizedDay]] = {}
    for day_index, day in enumerate(days):
        if sizes := [pig.size for pig in day.pigs if pig.size]:
            features, errors, terms = (
                np.array([getattr(size, name) for size in sizes])
                for name in ("features", "standard_error", "regression_terms")
            )
            key = day.pose_index, day.unit == "m"
            pigs = [pig for pig in day.pigs if pig.size]
            by_camera_pose.setdefault(key, []).append(
                NormalizedDay(day_index, day, perspectives[key], pigs, features, errors, terms)
            )
    by_setup: dict[tuple[int, int, str], list[NormalizedDay]] = {}
    for (pose_index, has_calibrated_floor), group in by_camera_pose.items():
        perspective = perspectives[pose_index, True] if has_calibrated_floor else _add_pen_mate_evidence(group)
        for normalized in group:
            setup = normalized.day.batch_number, normalized.day.pose_index, normalized.day.model_label
            by_setup.setdefault(setup, []).append(replace(normalized, perspective=perspective))
    for group in by_setup.values():
        day_numbers = np.array([normalized.day_number for normalized in group])
        kernel = np.exp(-0.5 * ((day_numbers[:, None] - day_numbers) / _POSE_BASELINE_SIGMA_DAYS) ** 2) * [
            len(normalized.pigs) for normalized in group
        ]
        baseline_poses = (
            kernel
            @ [normalized.terms[:, POSE_TERMS].mean(axis=0) for normalized in group]
            / kernel.sum(axis=1)[:, None]
        )
        for normalized, baseline_pose in zip(group, baseline_poses, strict=True):
            normalized.terms[:, POSE_TERMS] -= baseline_pose
            normalized.features[:, 0] -= normalized.terms @ normalized.perspective.effects
    return sorted(
        (normalized for group in by_setup.values() for normalized in group), key=lambda normalized: normalized.day_index
    )


def _add_pen_mate_evidence(group: list[NormalizedDay]) -> SizePerspective:
    """Update the perspective from pen mates. The same pigs recur daily, so all days together have the weight of one."""
    terms = np.vstack([normalized.terms - normalized.terms.mean(axis=0) for normalized in group])
    log_volumes = np.concatenate([normalized.features[:, 0] - normalized.features[:, 0].mean() for normalized in group])
    variances = PRIOR_BETWEEN_PIG_SD**2 + np.concatenate([normalized.errors for normalized in group]) ** 2
    return group[0].perspective.update_from_pen_mates(terms, log_volumes, 1 / variances / len(group))


def _select_perspectives(days: list[DayMetrics]) -> dict[tuple[int, bool], SizePerspective]:
    """Select the perspective models with the most data. Each day's model includes the data of the days before it.

    Returns:
        The models by camera pose index and by whether the floor is calibrated.
    """
    candidates = [(pose_index, model) for day in days for pose_index, model in day.end_state.size_perspectives.items()]
    candidates.sort(key=lambda pair: pair[1].view_variance.count + pair[1].pass_variance.count)
    return {(pose_index, model.is_floor_calibrated): model for pose_index, model in candidates}


def _estimate_recent_growth(series: list[NormalizedDay]) -> float:
    """Return the recent daily growth of the pen's mean log volume, or the prior if there are too few days."""
    points = [
        (normalized.day_number, normalized.features[:, 0].mean())
        for normalized in series[-_GROWTH_WINDOW_DAYS:]
        if normalized.day.date and normalized.day.batch_number == series[-1].day.batch_number
    ]
    return (
        linear_regression(*zip(*points, strict=True)).slope
        if len(points) >= _MIN_GROWTH_WINDOW_DAYS
        else PRIOR_DAILY_GROWTH
    )
