"""The weight curve: a regression from silhouette features to kilograms, fitted to the farm's scale weights."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from pigbridge.array_utils import Array
from pigbridge.errors import InputError
from pigbridge.measure.silhouette import SHAPE_TERM_COUNT

logger = logging.getLogger(__name__)

Z90 = 1.645
"""Half-width of a 90% interval, in standard errors."""
_SLOPE_PRIOR_SD = 0.1
_SHAPE_PRIOR_SD = 0.25
_PRIOR_RESIDUAL_SD = 0.05
"""Prior relative standard deviation of weight between pigs with the same silhouette."""
_PRIOR_RESIDUAL_SAMPLE_COUNT = 6
"""That prior has the weight of this many weighings."""
_PEN_MEAN_ERROR = 0.012
_FOLD_COUNT = 10


@dataclass(frozen=True)
class Weighing:
    """The scale weight of one pig, or the mean of several, with the features measured from video."""

    features: Array
    """One row of `Silhouette.features` for each pig that was observed."""
    weight_kg: float
    is_mean: bool = False
    error: float = 0.0
    """Additional relative error, such as from pigs that were weighed but not observed."""


class WeightCurve(BaseModel):
    """The model log(kg) = coefficients . (1, features - origin).

    It is saved as `curve.json` for reuse with other batches and pens, so its field names are public.
    """

    format: Literal[1] = 1
    unit: Literal["m", "px"]
    """Unit in which the features were measured. Only a curve in metres applies to another camera."""
    origin: list[float]
    coefficients: list[float]
    covariance: list[list[float]]
    """Posterior covariance of the coefficients."""
    spread: float
    """Relative standard deviation of one pig's weight about the curve."""
    weighings: int
    """Number of weighings fitted, including those of the prior curve."""
    cross_validated_error_pct: float | None = None
    """Mean absolute error. None with fewer than three weighings."""

    def predict_weights(self, features: Array, size_error: Array | float = 0.0) -> tuple[Array, Array]:
        """Predict weights from silhouette features.

        Args:
            features: One row of `Silhouette.features` per pig, in the curve's `unit`.
            size_error: Standard error of the log volume, for all rows or for each.

        Returns:
            The weight in kilograms and its relative standard error, for each row.
        """
        variances = self.compute_fit_error(features) ** 2 + self.spread**2 + (self.coefficients[1] * size_error) ** 2
        return np.exp(_build_design_matrix(features, self.origin) @ self.coefficients), np.sqrt(variances)

    def compute_fit_error(self, features: Array) -> Array:
        """Return the relative error due to the coefficients, which more weighings would remove, for each row."""
        design = _build_design_matrix(features, self.origin)
        return np.sqrt(((design @ self.covariance) * design).sum(axis=1))

    def inflate_intercept_variance(self, added_sd: float) -> "WeightCurve":
        """Return a copy with the additional relative uncertainty `added_sd` on the level of all its weights."""
        covariance = np.array(self.covariance)
        covariance[0, 0] += added_sd**2
        return self.model_copy(update={"covariance": covariance.tolist()})

    @property
    def unit_mismatch_message(self) -> str:
        """The explanation for the user when the curve's unit does not match the pen's."""
        if self.unit == "m":
            return "it was fitted with a measured floor. Run `pigbridge calibrate` for this pen first."
        return "it was fitted without a measured floor, so it suits no other set-up."

    @classmethod
    def load(cls, path: Path) -> "WeightCurve":
        """Load a saved curve.

        Args:
            path: A `curve.json` written by a report.

        Returns:
            The validated curve.

        Raises:
            InputError: If the file cannot be read or is not a weight curve.
        """
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the weight curve {path}: {error.strerror}.") from error
        except ValidationError as error:
            raise InputError(f"{path} is not a weight curve. Use the curve.json that a report wrote.") from error


def fit_weight_curve(
    weighings: list[Weighing], unit: Literal["m", "px"], prior_slope: float, prior_curve: WeightCurve | None = None
) -> WeightCurve:
    """Fit a weight curve by Bayesian linear regression.

    Args:
        weighings: Scale weights with their features. May be empty if `prior_curve` is given.
        unit: Unit in which the features were measured.
        prior_slope: Prior mean of the slope of log weight against log volume. Ignored if `prior_curve` is given.
        prior_curve: An earlier curve to use as the prior.

    Returns:
        The posterior curve. With three or more weighings, its residual spread and error come from cross-validation.
    """
    curve = _fit_posterior(
        weighings, unit, prior_slope, prior_curve, prior_curve.spread if prior_curve else _PRIOR_RESIDUAL_SD
    )
    if len(weighings) < 3:
        return curve
    residuals, single_pig_residuals = [], []
    for fold in range(min(len(weighings), _FOLD_COUNT)):
        training_set = [weighing for index, weighing in enumerate(weighings) if index % _FOLD_COUNT != fold]
        fold_curve = _fit_posterior(training_set, unit, prior_slope, prior_curve, curve.spread)
        for weighing in weighings[fold::_FOLD_COUNT]:
            residuals.append(fold_curve.predict_weights(weighing.features)[0].mean() / weighing.weight_kg - 1)
            single_pig_residuals += [] if weighing.is_mean else residuals[-1:]
    sum_of_squares = _PRIOR_RESIDUAL_SAMPLE_COUNT * curve.spread**2 + np.sum(np.square(single_pig_residuals))
    residual_sd = np.sqrt(sum_of_squares / (_PRIOR_RESIDUAL_SAMPLE_COUNT + len(single_pig_residuals)))
    curve = _fit_posterior(weighings, unit, prior_slope, prior_curve, residual_sd)
    curve.cross_validated_error_pct = float(100 * np.abs(residuals).mean())
    logger.debug(
        "Weight curve fitted to %d weighings: slope %.3f, cross-validated error %.1f%%",
        len(weighings),
        curve.coefficients[1],
        curve.cross_validated_error_pct,
    )
    return curve


def _fit_posterior(
    weighings: list[Weighing],
    unit: Literal["m", "px"],
    prior_slope: float,
    prior_curve: WeightCurve | None,
    residual_sd: float,
) -> WeightCurve:
    if prior_curve:
        origin = np.array(prior_curve.origin)
        prior_mean = np.array(prior_curve.coefficients)
        prior_precision = np.linalg.inv(
            np.add(prior_curve.covariance, np.diag([0.02**2] + [0] * (SHAPE_TERM_COUNT + 1)))
        )
    else:
        origin = np.mean([weighing.features.mean(axis=0) for weighing in weighings], axis=0)
        prior_mean = np.array(
            [np.log([weighing.weight_kg for weighing in weighings]).mean(), prior_slope] + [0] * SHAPE_TERM_COUNT
        )
        prior_precision = np.diag(np.array([10, _SLOPE_PRIOR_SD] + [_SHAPE_PRIOR_SD] * SHAPE_TERM_COUNT) ** -2.0)
    pig_designs = [_build_design_matrix(weighing.features, origin) for weighing in weighings]
    design = np.reshape([rows.mean(axis=0) for rows in pig_designs], (-1, len(prior_mean)))
    precisions = np.array(
        [np.hypot(_PEN_MEAN_ERROR if weighing.is_mean else residual_sd, weighing.error) ** -2 for weighing in weighings]
    )
    covariance = np.linalg.inv(prior_precision + (design.T * precisions) @ design)
    coefficients = prior_mean
    for _ in range(3):
        # A pen's mean weight is an arithmetic mean, which exceeds the geometric mean that the model predicts.
        jensen_gaps = [np.log(np.exp((rows - rows.mean(axis=0)) @ coefficients).mean()) for rows in pig_designs]
        targets = np.log([weighing.weight_kg for weighing in weighings]) - jensen_gaps
        coefficients = covariance @ (prior_precision @ prior_mean + design.T @ (precisions * targets))
    return WeightCurve(
        unit=unit,
        origin=origin.tolist(),
        coefficients=coefficients.tolist(),
        covariance=covariance.tolist(),
        spread=residual_sd,
        weighings=len(weighings) + (prior_curve.weighings if prior_curve else 0),
    )


def _build_design_matrix(features: Array, origin: Array | list[float]) -> Array:
    return np.column_stack([np.ones(len(features)), features - origin])
