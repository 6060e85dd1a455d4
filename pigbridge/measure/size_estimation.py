"""Estimation of each pig's size, the pen's size distribution and runts from one day's views."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pigbridge.array_utils import Array, compute_group_means
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.measure.day_metrics import BodySize, Runt, SizeSpread, TimedPosition
from pigbridge.measure.size_perspective import SizePerspective, ViewGroups

logger = logging.getLogger(__name__)

PRIOR_BETWEEN_PIG_SD = 0.12
"""Prior standard deviation of log volume between pen mates."""
_MIN_VIEW_COUNT = 2
_MINUTE_ERROR_RATIO = 0.6
"""Error shared by a pig's views within one minute, as a fraction of the between-pass standard deviation."""
_MAX_MINUTE_ERROR = 0.03
_DAY_ERROR = 0.01
"""Error shared by all of a pig's views within one day."""
_HALF_WEIGHT_Z_SCORE = 2.5
"""A view this many standard errors from its pig's median has half the weight."""
_QUANTILE_COUNT = 60
_MIN_RUNT_VIEWS = 10
_MIN_RUNT_VIEW_RATIO = 0.25
"""Minimum number of views of a runt, as a fraction of the mean number per pig."""
_MIN_PIGS_FOR_RUNTS = 4
_MAX_RUNT_PERSPECTIVE_ERROR = 0.075


@dataclass(frozen=True)
class SizeEstimator:
    """A set of views with the perspective model that corrects them."""

    views: Array
    """Rows of `VIEW_DTYPE`."""
    groups: ViewGroups
    perspective: SizePerspective
    """Fitted to these views and to those of earlier days."""

    @classmethod
    def from_views(cls, views: Array, prior: SizePerspective) -> "SizeEstimator":
        """Group the views, and update the perspective model `prior` with them."""
        groups = ViewGroups.from_views(views)
        return cls(views, groups, prior.update_from_views(views, groups))

    @cached_property
    def log_volumes(self) -> Array:
        """Each view's log volume, corrected for position and pose. Only differences between them are meaningful."""
        return self.views["features"][:, 0] - self.views["terms"] @ self.perspective.effects

    def estimate_body_size(self, pig_id: int, metres_per_unit: float) -> BodySize | None:
        """Average a pig's views, weighting all passes equally and downweighting outliers.

        Args:
            pig_id: The pig to measure.
            metres_per_unit: Scale of the ground plane, or NaN if it is unknown.

        Returns:
            The mean before perspective correction, or None if the pig has fewer than two views.
        """
        indices = np.flatnonzero(self.views["pig_id"] == pig_id)
        if len(indices) < _MIN_VIEW_COUNT:
            return None
        views = self.views[indices]
        log_volumes = self.log_volumes[indices]
        pass_sd = self.perspective.pass_sd
        _, pass_indices, pass_sizes = np.unique(
            self.groups.pass_indices[indices], return_inverse=True, return_counts=True
        )
        z_scores = (log_volumes - np.median(log_volumes)) / math.hypot(
            pass_sd, self.perspective.view_variance.value**0.5
        )
        weights = 1 / pass_sizes[pass_indices] / (1 + (z_scores / _HALF_WEIGHT_Z_SCORE) ** 4)
        weights /= weights.sum()
        minute_error = min(_MINUTE_ERROR_RATIO * pass_sd, _MAX_MINUTE_ERROR) / len(np.unique(views["minute"])) ** 0.5
        return BodySize(
            features=(weights @ views["features"]).round(5).tolist(),
            regression_terms=(weights @ views["terms"]).round(5).tolist(),
            standard_error=math.hypot(pass_sd / len(pass_sizes) ** 0.5, minute_error, _DAY_ERROR),
            view_count=len(indices),
            length_m=weights @ views["length"] * metres_per_unit,
            width_m=weights @ views["width"] * metres_per_unit,
        )

    def estimate_spread(self) -> SizeSpread | None:
        """Estimate the distribution of log volume across the pen, with the measurement noise subtracted.

        It is computed over the animals of `ViewGroups`, so pig IDs that mix several animals do not narrow it.

        Returns:
            The distribution, or None if fewer than two pigs have views.
        """
        is_assigned = self.views["pig_id"] != CLUTTER_ID
        pig_count = len(np.unique(self.views["pig_id"][is_assigned]))
        if pig_count < 2:
            return None
        table = np.column_stack([self.log_volumes, self.views["terms"]])
        table = compute_group_means(compute_group_means(table, self.groups.pass_indices), self.groups.animal_indices)
        pass_counts = np.bincount(self.groups.animal_indices)
        pig_ids = np.empty(len(table), int)
        pig_ids[self.groups.animal_indices[self.groups.pass_indices]] = self.views["pig_id"]
        weights = (
            pass_counts / pd.Series(pass_counts).groupby(pig_ids).transform("sum").to_numpy() * (pig_ids != CLUTTER_ID)
        )
        weights /= weights.sum()
        table -= weights @ table
        noise_variance = weights @ (
            self.perspective.pass_sd**2 / pass_counts
            + (self.perspective.compute_error_factors(table[:, 1:]) ** 2).sum(1)
        )
        probabilities = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT
        quantiles = np.quantile(table[:, 0], probabilities, weights=weights, method="inverted_cdf")
        return SizeSpread(
            variance=weights @ table[:, 0] ** 2 * pig_count / (pig_count - 1) - noise_variance,
            effective_sample_size=(pig_count - 1)
            * (PRIOR_BETWEEN_PIG_SD**2 / (PRIOR_BETWEEN_PIG_SD**2 + noise_variance)) ** 2,
            quantiles=quantiles.round(4).tolist(),
        )

    def find_runts(self) -> list[Runt]:
        """Return at most one runt: an animal far smaller than the others over enough views, where last measured."""
        is_assigned = self.views["pig_id"] != CLUTTER_ID
        views = self.views[is_assigned]
        pig_count = len(np.unique(self.views["pig_id"][is_assigned]))
        if pig_count < _MIN_PIGS_FOR_RUNTS:
            return []
        tracklet_medians = (
            pd.Series(self.log_volumes[is_assigned]).groupby(views["tracklet_id"]).transform("median").to_numpy()
        )
        runt_indices = np.flatnonzero(is_far_lighter(tracklet_medians))
        if len(runt_indices) < max(_MIN_RUNT_VIEWS, _MIN_RUNT_VIEW_RATIO * len(views) / pig_count):
            return []
        error_factors = self.perspective.compute_error_factors(
            views["terms"][runt_indices].mean(axis=0) - views["terms"].mean(axis=0)
        )
        if np.linalg.norm(error_factors) > _MAX_RUNT_PERSPECTIVE_ERROR:
            logger.debug(
                "Runt candidate with %d views rejected: perspective error %.3f exceeds %.3f",
                len(runt_indices),
                np.linalg.norm(error_factors),
                _MAX_RUNT_PERSPECTIVE_ERROR,
            )
            return []
        last_view = views[runt_indices[views["time_s"][runt_indices].argmax()]]
        position = TimedPosition(time_s=last_view["time_s"], position_px=last_view["position_px"].tolist())
        return [
            Runt(
                pig_id=int(last_view["pig_id"]),
                log_ratio=np.median(tracklet_medians[runt_indices]) - np.median(tracklet_medians),
                position=position,
            )
        ]


def is_far_lighter(log_sizes: Array) -> Array:
    """Return whether each size is below 70% of the median and over three robust SDs from it. NaN gives False."""
    deficits = np.nanmedian(log_sizes) - log_sizes
    return deficits > max(-np.log(0.7), 3 * 1.48 * np.nanmedian(np.abs(deficits)))
