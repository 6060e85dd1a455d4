"""The growth model on synthetic daily sizes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pigbridge.measure.growth_model import CohortMeasurements, fit_growth_model


@given(seed=st.integers(0, 999), measured_fraction=st.floats(0.3, 1), noise_sd=st.floats(0.04, 0.1))
def test_smoothing_reduces_error_with_calibrated_uncertainty(seed, measured_fraction, noise_sd):
    rng, days, shape = np.random.default_rng(seed), np.arange(30), (30, 12)
    true_sizes = 0.02 * days[:, None] + rng.normal(0, 0.12, 12) + rng.normal(0, 0.012, shape).cumsum(axis=0)
    is_measured = rng.random(shape) < measured_fraction
    is_measured[days, days % 12] = True
    measured_sizes = np.where(is_measured, true_sizes + rng.normal(0, noise_sd, shape), np.nan)
    fit = fit_growth_model(
        CohortMeasurements(
            day_numbers=days,
            features=measured_sizes[..., None],
            errors=np.where(is_measured, noise_sd, np.nan),
            perspective_error_factors=np.zeros((*shape, 1)),
            identity_confidence=np.ones(shape),
            in_pen=np.ones(shape, bool),
            shared_error_covariance=np.eye(30) * 1e-5,
            jump_sds=np.zeros(30),
            between_pig_sd=0.12,
        )
    )
    residuals = fit.features[..., 0] - true_sizes
    assert np.abs(residuals[is_measured]).mean() < 0.8 * np.abs(measured_sizes - true_sizes)[is_measured].mean()
    assert 0.5 < (residuals / np.hypot(fit.errors, fit.pen_errors[:, None])).std() < 1.4
