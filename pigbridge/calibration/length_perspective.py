"""Regression of apparent body length on image position, for distances in metres without a measured floor.

A walking pig shows the dependence directly. Pen mates, being of similar size, show it with more noise.
"""

import numpy as np
from pydantic import BaseModel

from pigbridge.array_utils import Array, Points
from pigbridge.video.frame import Size

_WITHIN_PIG_STD = 0.03
"""Standard deviation of log length between views of one pig."""
_BETWEEN_PIG_STD = 0.06
"""Standard deviation of log length between pen mates."""
_MAX_EFFECTIVE_VIEWS = 12
"""Views of one tracklet have correlated errors, so together they weigh no more than this many independent views."""
_PRIOR_STD_WITHOUT_FLOOR = np.array([0.12, 0.2, 0.3, 0.3, 0.1])
_PRIOR_STD_WITH_FLOOR = np.array([0.01, 0.01, 0.025, 0.025, 0.01])
_MAX_INFORMATION_TRACE = 1e7
"""Beyond this, the accumulated information is scaled down, so that new samples keep their influence."""


class LengthPerspective(BaseModel):
    """A quadratic surface for log apparent length, which is 0 at the image centre, in information form.

    Attributes:
        is_floor_calibrated: Whether lengths are already projected onto a measured floor, which narrows the prior.
        information_matrix: The information (inverse covariance) matrix of the five coefficients, without the prior.
        information_vector: The information vector: the right-hand side of the normal equations.
    """

    is_floor_calibrated: bool
    information_matrix: list[list[float]] = [[0.0] * 5] * 5
    information_vector: list[float] = [0.0] * 5

    def with_samples(self, size: Size, points_px: Points, log_lengths: Array, groups: Array) -> "LengthPerspective":
        """Add length samples to the model, by iteratively reweighted least squares.

        Args:
            size: Image width and height in pixels.
            points_px: Image position of each sample, shape (N, 2).
            log_lengths: Natural logarithm of each sample's apparent length, shape (N,).
            groups: A label that the samples of one pig in one posture share, shape (N,).

        Returns:
            The updated model, or this one if there are no samples.
        """
        _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
        if not len(group_indices):
            return self
        table = np.column_stack([_build_design_matrix(points_px, size), log_lengths])
        means = np.column_stack([np.bincount(group_indices, column) for column in table.T]) / counts[:, None]
        within_rows = (
            (table - means[group_indices])
            * np.sqrt(np.minimum(_MAX_EFFECTIVE_VIEWS / counts, 1))[group_indices, None]
            / _WITHIN_PIG_STD
        )
        # The tracklets all come from the same few pigs, whose sizes may correlate with their preferred locations,
        # so together they weigh no more than 30 independent pigs.
        between_rows = (
            (means - means.mean(axis=0))
            * np.sqrt(min(30 / len(means), 1))
            / np.hypot(_BETWEEN_PIG_STD, _WITHIN_PIG_STD)
        )
        rows, weights = np.vstack([within_rows, between_rows]), 1.0
        for _ in range(3):
            products = (rows.T * weights) @ rows
            information, evidence = (
                self.information_matrix + products[:-1, :-1],
                self.information_vector + products[:-1, -1],
            )
            residuals = rows[:, -1] - rows[:, :-1] @ np.linalg.solve(information + self._prior_precision, evidence)
            weights = 1 / (1 + residuals**2 / 6)
        decay = min(_MAX_INFORMATION_TRACE / (np.trace(information) + 1), 1)
        return LengthPerspective(
            is_floor_calibrated=self.is_floor_calibrated,
            information_matrix=(information * decay).tolist(),
            information_vector=(evidence * decay).tolist(),
        )

    def compute_log_scale(self, size: Size, points_px: Points) -> Array:
        """Evaluate the surface.

        Args:
            size: Image width and height in pixels.
            points_px: Image positions, shape (N, 2).

        Returns:
            The log ratio of apparent length at each position to that at the image centre, shape (N,).
        """
        return _build_design_matrix(points_px, size) @ np.linalg.solve(
            self.information_matrix + self._prior_precision, self.information_vector
        )

    def compute_standard_error(self, size: Size, points_px: Points, relative_to: Points | None = None) -> float:
        """Estimate the uncertainty of the mean log scale at some positions.

        Args:
            size: Image width and height in pixels.
            points_px: Image positions, shape (N, 2).
            relative_to: Reference positions, shape (M, 2). None means the image centre.

        Returns:
            The standard error of the difference in mean log scale between the positions and the reference.
        """
        contrast = _build_design_matrix(points_px, size).mean(axis=0) - (
            0 if relative_to is None else _build_design_matrix(relative_to, size).mean(axis=0)
        )
        return float(np.sqrt(contrast @ np.linalg.solve(self.information_matrix + self._prior_precision, contrast)))

    @property
    def _prior_precision(self) -> Array:
        return np.diag((_PRIOR_STD_WITH_FLOOR if self.is_floor_calibrated else _PRIOR_STD_WITHOUT_FLOOR) ** -2)


def _build_design_matrix(points_px: Points, size: Size) -> Array:
    x, y = ((points_px - np.divide(size, 2)) / (np.hypot(*size) / 2)).T
    return np.column_stack([x, y, x * x, y * y, x * y])
