"""Bayesian linear regression of a pig's apparent log volume on its image position, heading and pose.

The model is fitted to differences within one animal, so large pigs that prefer one corner do not bias it. Because it is
linear, a day needs to store only each pig's mean terms, and can be corrected with the data of later days.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import BaseModel, ConfigDict

from pigbridge.array_utils import Array, Points, compute_group_means
from pigbridge.measure.silhouette import PRIOR_POSE_EFFECTS
from pigbridge.video.frame import Size

# Prior standard deviation of each term's effect on log volume. Lowering one makes that effect slower to learn.
_POSITION_PRIOR_SDS = [0.36, 0.6, 0.9, 0.9, 0.3, 0.3, 0.3, 0.3]
_HEADING_PRIOR_SDS = [0.05, 0.05, 0.1, 0.1, 0.1, 0.1, 0.3, 0.05]
_POSE_PRIOR_SDS = [0.3] * len(PRIOR_POSE_EFFECTS) + [0.4, 0.8, 0.1]
_CALIBRATED_PRIOR_SD_FACTOR = 0.1
"""Scales the position priors if the floor is calibrated, which already removes most of the perspective."""
POSITION_TERMS = slice(0, len(_POSITION_PRIOR_SDS))
POSE_TERMS = slice(POSITION_TERMS.stop + len(_HEADING_PRIOR_SDS), -1)
TERM_COUNT = len(_POSITION_PRIOR_SDS + _HEADING_PRIOR_SDS + _POSE_PRIOR_SDS) + 1
"""The last term is 1 for a refined contour. Its effect is measured from paired contours, not by the regression."""
_MAX_PASS_GAP_S = 2.0
_MAX_PASS_DURATION_S = 6.0
_MAX_EFFECTIVE_VIEWS_PER_PASS = 6
"""Consecutive views have correlated errors, so the views of one pass count as at most this many."""
_MIN_VIEW_VARIANCE_RATIO = 0.5
"""Lower bound on the within-pass variance as a fraction of the between-pass variance, as small changes are jitter."""
_REWEIGHTING_ITERATIONS = 2
_MAX_RESIDUAL_SDS = 3.0
"""Residuals are clipped to this many standard errors when the noise variance is estimated."""
_HALF_WEIGHT_SQUARED_RESIDUAL = 6.0
"""Squared standardised residual at which a row's weight is halved."""


class RunningMean(BaseModel):
    """A mean stored as a sum and a possibly fractional count."""

    total: float
    count: float

    @classmethod
    def from_prior(cls, value: float, count: float) -> "RunningMean":
        """Create a mean of `value` that has the weight of `count` samples."""
        return cls(total=value * count, count=count)

    @property
    def value(self) -> float:
        """The mean."""
        return self.total / self.count

    def add_samples(self, total: float, count: float) -> "RunningMean":
        """Return a new mean that includes `count` more samples with the sum `total`."""
        return RunningMean(total=self.total + total, count=self.count + count)


@dataclass(frozen=True)
class ViewGroups:
    """The grouping of views into passes, and of passes into animals.

    A *pass* is a few seconds of one tracklet. An *animal* is either all confidently assigned tracklets of one pig, or
    a single tracklet whose assignment is uncertain.
    """

    pass_indices: Array
    """The pass of each view."""
    animal_indices: Array
    """The animal of each pass."""

    @classmethod
    def from_views(cls, views: Array) -> "ViewGroups":
        """Group rows of `VIEW_DTYPE`."""
        order = np.lexsort((views["time_s"], views["tracklet_id"]))
        tracklet_ids, times_s = views["tracklet_id"][order], views["time_s"][order]
        is_start = (np.diff(tracklet_ids, prepend=-1) != 0) | (np.diff(times_s, prepend=0) > _MAX_PASS_GAP_S)
        window_indices = (times_s - times_s[is_start][is_start.cumsum() - 1]) // _MAX_PASS_DURATION_S
        is_start |= np.diff(window_indices, prepend=0) != 0
        pass_indices = np.empty(len(views), int)
        first_views = views[order[is_start]]
        pass_indices[order] = is_start.cumsum() - 1
        animal_keys = np.where(first_views["is_confident"], -first_views["pig_id"], first_views["tracklet_id"])
        return cls(pass_indices, np.unique(animal_keys, return_inverse=True)[1])


class SizePerspective(BaseModel):
    """The regression for one camera pose, stored as sufficient statistics so that each day can add its data."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    is_floor_calibrated: bool
    cross_product_bytes: bytes = np.zeros((TERM_COUNT - 1, TERM_COUNT), "<f8").tobytes()
    """Weighted cross-products of the fitted terms with each other and, in the last column, with log volume."""
    view_variance: RunningMean = RunningMean.from_prior(0.045**2, 10)
    """Residual variance of log volume between the views of one pass."""
    pass_variance: RunningMean = RunningMean.from_prior(0.05**2, 6)
    """Residual variance of log volume between the passes of one animal."""
    refinement_offset: RunningMean = RunningMean.from_prior(0, 2)
    """Log volume added by mask refinement."""

    def update_from_views(self, views: Array, groups: ViewGroups) -> "SizePerspective":
        """Return the model updated with rows of `VIEW_DTYPE`, by iteratively reweighted least squares."""
        offsets = views["refinement_offset"][np.isfinite(views["refinement_offset"])]
        refinement_offset = self.refinement_offset.add_samples(offsets.sum(), len(offsets))
        log_volumes = views["features"][:, 0] - refinement_offset.value * views["terms"][:, -1]
        table = np.column_stack([views["terms"][:, :-1], log_volumes])
        pass_means = compute_group_means(table, groups.pass_indices)
        view_contrasts = _Contrasts.from_groups(table, groups.pass_indices, _MAX_EFFECTIVE_VIEWS_PER_PASS)
        pass_contrasts = _Contrasts.from_groups(pass_means, groups.animal_indices, np.inf)

        def fit_model(effects: Array | None, view_variance: RunningMean, pass_variance: RunningMean) -> SizePerspective:
            products = self._cross_products + pass_contrasts.compute_cross_products(effects, pass_variance.value)
            products += view_contrasts.compute_cross_products(
                effects, max(view_variance.value, _MIN_VIEW_VARIANCE_RATIO * pass_variance.value)
            )
            return SizePerspective(
                is_floor_calibrated=self.is_floor_calibrated,
                cross_product_bytes=products.astype("<f8").tobytes(),
                view_variance=view_variance,
                pass_variance=pass_variance,
                refinement_offset=refinement_offset,
            )

        model = fit_model(None, self.view_variance, self.pass_variance)
        for _ in range(_REWEIGHTING_ITERATIONS):
            view_variance = view_contrasts.update_variance(model.effects, self.view_variance)
            model = fit_model(
                model.effects, view_variance, pass_contrasts.update_variance(model.effects, self.pass_variance)
            )
        return model

    def update_from_pen_mates(self, terms: Array, log_volumes: Array, weights: Array) -> "SizePerspective":
        """Add the evidence that pen mates have similar sizes, which constrains effects that no walking pig has shown.

        Body shape correlates with size, so this evidence is not used for the pose effects.

        Args:
            terms: Each pig's mean terms less the day's mean, shape (N, TERM_COUNT).
            log_volumes: Each pig's log volume less the day's mean, shape (N,).
            weights: Inverse variance of each row, shape (N,).

        Returns:
            The updated model.
        """
        table = np.column_stack(
            [terms[:, :-1], log_volumes - terms[:, POSE_TERMS.start :] @ self.effects[POSE_TERMS.start :]]
        )
        table[:, POSE_TERMS] = 0
        products = self._cross_products + (table[:, :-1].T * weights) @ table
        return SizePerspective(**self.model_dump() | {"cross_product_bytes": products.astype("<f8").tobytes()})

    @cached_property
    def effects(self) -> Array:
        """The posterior mean effect of each term on log volume, shape (TERM_COUNT,)."""
        prior_mean = np.zeros(TERM_COUNT - 1)
        prior_mean[POSE_TERMS.start : POSE_TERMS.start + len(PRIOR_POSE_EFFECTS)] = PRIOR_POSE_EFFECTS
        information_vector = self._cross_products[:, -1] + self._prior_precision * prior_mean
        return np.append(np.linalg.solve(self._precision, information_vector), self.refinement_offset.value)

    def compute_error_factors(self, terms: Array) -> Array:
        """Return one vector per row of `terms`, such that the dot product of two is their corrections' covariance."""
        return terms[..., :-1] @ self._covariance_cholesky

    @property
    def pass_sd(self) -> float:
        """The residual standard deviation of log volume between the passes of one animal."""
        return self.pass_variance.value**0.5

    @cached_property
    def _covariance_cholesky(self) -> Array:
        return np.linalg.cholesky(np.linalg.inv(self._precision))

    @property
    def _cross_products(self) -> Array:
        return np.frombuffer(self.cross_product_bytes, "<f8").reshape(TERM_COUNT - 1, TERM_COUNT)

    @property
    def _precision(self) -> Array:
        return self._cross_products[:, :-1] + np.diag(self._prior_precision)

    @property
    def _prior_precision(self) -> Array:
        prior_sds = np.array(_POSITION_PRIOR_SDS + _HEADING_PRIOR_SDS + _POSE_PRIOR_SDS)
        prior_sds[POSITION_TERMS] *= _CALIBRATED_PRIOR_SD_FACTOR if self.is_floor_calibrated else 1
        return prior_sds**-2


@dataclass(frozen=True)
class _Contrasts:
    """Rows of terms and log volume, centred on their group's mean. Groups of one row are dropped."""

    rows: Array
    weights: Array
    degrees_of_freedom: Array
    """Each row's contribution to the degrees of freedom."""

    @classmethod
    def from_groups(cls, table: Array, group_indices: Array, max_effective_count: float) -> "_Contrasts":
        group_sizes = np.bincount(group_indices)[group_indices]
        rows = (table - compute_group_means(table, group_indices)[group_indices])[group_sizes > 1]
        group_sizes = group_sizes[group_sizes > 1]
        return cls(rows, np.minimum(max_effective_count / group_sizes, 1), 1 - 1 / group_sizes)

    def update_variance(self, effects: Array, prior: RunningMean) -> RunningMean:
        """Return `prior` updated with the clipped squared residuals under `effects`."""
        squared_residuals = self._compute_squared_residuals(effects)
        count = float(self.weights @ self.degrees_of_freedom)
        unclipped = prior.add_samples(float(self.weights @ squared_residuals), count)
        return prior.add_samples(
            float(self.weights @ np.minimum(squared_residuals, _MAX_RESIDUAL_SDS**2 * unclipped.value)), count
        )

    def compute_cross_products(self, effects: Array | None, variance: float) -> Array:
        """Return the weighted cross-products, downweighting rows with large residuals if `effects` is given."""
        squared_z_scores = 0 if effects is None else self._compute_squared_residuals(effects) / variance
        return (
            self.rows[:, :-1].T * (self.weights / variance / (1 + squared_z_scores / _HALF_WEIGHT_SQUARED_RESIDUAL))
        ) @ self.rows

    def _compute_squared_residuals(self, effects: Array) -> Array:
        return (self.rows[:, -1] - self.rows[:, :-1] @ effects[:-1]) ** 2


def build_view_terms(
    frame_size: Size, positions_px: Points, contours: Array, pose_terms: Array, *, is_refined: bool
) -> Array:
    """Build the regression terms of N views.

    The heading terms model that a pig standing across the line of sight shows its flank, while one standing along it
    is foreshortened.

    Args:
        frame_size: Frame width and height in pixels.
        positions_px: Body centres, shape (N, 2).
        contours: Rows of `CONTOUR_DTYPE`, shape (N,).
        pose_terms: `Silhouette.pose_terms` of each view.
        is_refined: Whether the contours come from refined masks.

    Returns:
        Shape (N, TERM_COUNT). The position and heading terms are 0 at the image centre, averaged over all headings.
    """
    x, y = ((positions_px - np.divide(frame_size, 2)) / (np.hypot(*frame_size) / 2)).T
    heading = contours["heading"].astype(float)
    radius_squared = x * x + y * y
    axial_offset = x * np.cos(heading) + y * np.sin(heading)
    cos, sin = np.cos(2 * heading), np.sin(2 * heading)
    position_terms = [x, y, x * x, y * y, x * y, radius_squared * x, radius_squared * y, radius_squared**2]
    heading_terms = [cos, sin, cos * x, cos * y, sin * x, sin * y, 2 * axial_offset**2 - radius_squared, axial_offset]
    mask_terms = [contours[name] for name in ("visible_fraction", "mask_quality", "top_view_probability")]
    return np.column_stack([*position_terms, *heading_terms, pose_terms, *mask_terms, np.full(len(x), is_refined)])
