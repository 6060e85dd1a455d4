"""Fitting of the weight curve to synthetic weighings."""

import numpy as np
import pytest

from pigbridge.measure.weight_curve import Z90, Weighing, WeightCurve, fit_weight_curve


def sample_pigs(rng, count, slope=0.9):
    """Return the features and the weights in kilograms of `count` random pigs."""
    features = np.column_stack([rng.normal(0, 0.2, count), rng.normal(0, 0.02, (count, 5))])
    return features, 60 * np.exp(slope * features[:, 0] + rng.normal(0, 0.03, count))


def test_fit_recovers_slope_with_calibrated_intervals():
    rng = np.random.default_rng(1)
    features, weights_kg = sample_pigs(rng, 60, slope=0.7)
    weighings = [Weighing(row[None], weight_kg) for row, weight_kg in zip(features, weights_kg, strict=True)]
    curve = fit_weight_curve(weighings, "m", 1.0)
    features, weights_kg = sample_pigs(rng, 2000, slope=0.7)
    predicted_kg, errors = WeightCurve.model_validate_json(curve.model_dump_json()).predict_weights(features)
    assert curve.coefficients[1] == pytest.approx(0.7, abs=0.05)
    assert 1.8 < curve.cross_validated_error_pct < 3.2
    assert 0.85 < (np.abs(np.log(predicted_kg / weights_kg)) < Z90 * errors).mean() < 0.96


def test_fit_reproduces_pen_mean_and_extrapolation_widens_interval():
    features, _ = sample_pigs(np.random.default_rng(0), 12)
    curve = fit_weight_curve([Weighing(features, 61, is_mean=True)], "m", 1.0)
    predicted_kg, errors = curve.predict_weights(features)
    assert predicted_kg.mean() == pytest.approx(61, rel=1e-3)
    assert curve.predict_weights(features + (0.7, 0, 0, 0, 0, 0))[1].mean() > 1.4 * errors.mean()
    assert fit_weight_curve([], "m", 1.0, curve).predict_weights(features)[0] == pytest.approx(predicted_kg)
