"""Kalman filter for the positions of many tracklets at once.

A state has shape (2, 2): position and velocity, for x and y. Both axes share one covariance, in the pig's body lengths
and seconds, which depends only on the times at which the tracklet was detected. So tracklets with the same detection
times share one filter step, and at a constant frame rate the same few steps recur and are cached.
"""

import functools

import numpy as np
from filterpy import kalman

from pigbridge.array_utils import Array, Points

_VELOCITY_DECAY_S = 0.6
"""A pig soon stops or turns, so its velocity decays with this time constant."""
_VELOCITY_STD = 0.5
"""In body lengths per second."""
_POSITION_DIFFUSION_STD = 0.06
"""Of the random walk in position, in body lengths after one second."""
_MEASUREMENT_STD = 0.04
"""In body lengths."""
INITIAL_COVARIANCE = np.diag([_MEASUREMENT_STD**2, _VELOCITY_STD**2])
_CACHE_SIZE = 4096
_FlatCovariance = tuple[float, ...]


def predict_states(states: Array, covariances: Array, elapsed_s: float) -> tuple[Array, Array]:
    """Return `states` and `covariances`, each of shape (N, 2, 2), advanced by `elapsed_s` seconds."""
    predicted = [_predict_covariance(covariance, elapsed_s) for covariance in _deduplicate_covariances(covariances)]
    return _build_motion_model(elapsed_s)[0] @ states, np.array(predicted).reshape(-1, 2, 2)


def update_states(states: Array, covariances: Array, positions: Points) -> tuple[Array, Array]:
    """Return `states` and `covariances`, each of shape (N, 2, 2), updated with measured `positions`, shape (N, 2)."""
    updates = [_update_covariance(covariance) for covariance in _deduplicate_covariances(covariances)]
    gains = np.array([gain for gain, _ in updates]).reshape(-1, 2, 1)
    updated = np.array([covariance for _, covariance in updates]).reshape(-1, 2, 2)
    return states + gains * (positions - states[:, 0])[:, None], updated


def _deduplicate_covariances(covariances: Array) -> list[_FlatCovariance]:
    """Replace each covariance with the first that equals it to four decimals, as a hashable tuple."""
    flattened = covariances.reshape(-1, 4)
    representatives: dict[bytes, _FlatCovariance] = {}
    return [
        representatives.setdefault(rounded.tobytes(), tuple(exact))
        for exact, rounded in zip(flattened.tolist(), flattened.round(4), strict=True)
    ]


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _build_motion_model(elapsed_s: float) -> tuple[Array, Array]:
    """Return the state transition and the process noise of an integrated Ornstein-Uhlenbeck velocity."""
    retention = np.exp(-elapsed_s / _VELOCITY_DECAY_S)
    effective_s = _VELOCITY_DECAY_S * (1 - retention)
    velocity_variance = _VELOCITY_STD**2 * (1 - retention**2)
    position_variance = (
        2 * _VELOCITY_STD**2 * _VELOCITY_DECAY_S * (elapsed_s - effective_s) - (_VELOCITY_STD * effective_s) ** 2
    )
    cross_covariance = _VELOCITY_STD**2 * effective_s * (1 - retention)
    return np.array([[1, effective_s], [0, retention]]), np.array(
        [
            [position_variance + _POSITION_DIFFUSION_STD**2 * elapsed_s, cross_covariance],
            [cross_covariance, velocity_variance],
        ]
    )


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _predict_covariance(covariance: _FlatCovariance, elapsed_s: float) -> Array:
    transition, process_noise = _build_motion_model(elapsed_s)
    return kalman.predict(np.zeros((2, 1)), np.reshape(covariance, (2, 2)), transition, process_noise)[1]


@functools.lru_cache(maxsize=_CACHE_SIZE)
def _update_covariance(covariance: _FlatCovariance) -> tuple[Array, Array]:
    """Return the Kalman gain and the posterior covariance."""
    estimator = kalman.KalmanFilter(dim_x=2, dim_z=1)
    estimator.P, estimator.H, estimator.R = (
        np.reshape(covariance, (2, 2)),
        np.array([[1.0, 0.0]]),
        np.array([[_MEASUREMENT_STD**2]]),
    )
    estimator.update(0.0)
    return estimator.K, estimator.P
