"""Unsupervised appearance model: learns from a pen's own video which embedding directions separate its pigs.

Samples of one tracklet, taken after the pig has moved, give the within-identity covariance. All samples together give
the total covariance. Only directions in which the total exceeds the within-identity variance carry weight, so
appearance has almost no effect among unmarked pigs that look alike.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from pigbridge.array_utils import Array
from pigbridge.identity.config import AppearanceConfig
from pigbridge.store.observations import Observations

_SHAPE_FEATURE_STD = np.array([0.08, 0.06, 0.25, 0.2, 0.07])
"""Between samples of one pig: log area, log length, and three pose scores that explain part of those two."""
SHAPE_FEATURE_COUNT = len(_SHAPE_FEATURE_STD)
_PERSPECTIVE_RIDGE = 30
"""Ridge penalty of the fit of size on image position: it takes about this many samples to establish a trend."""
_MAX_FIT_SAMPLES = 30_000
"""Samples are thinned to this many for fitting the appearance space."""


@dataclass(frozen=True)
class AppearanceFeatures:
    """Mean appearance of each of N tracklets or gallery entries.

    Attributes:
        embeddings: Mean re-ID embeddings, shape (N, D).
        sample_counts: The effective number of samples in each embedding, shape (N,).
        log_volumes: Log body volume relative to the pen's median, shape (N,).
        volume_sample_counts: The number of samples in each log volume, shape (N,).
        shape_features: From `compute_shape_features`, over the same samples as `embeddings`. NaN for gallery entries.
    """

    embeddings: Array
    sample_counts: Array
    log_volumes: Array
    volume_sample_counts: Array
    shape_features: Array

    @classmethod
    def concatenate_rows(cls, first: "AppearanceFeatures", second: "AppearanceFeatures") -> "AppearanceFeatures":
        """Return the rows of `first` followed by those of `second`."""
        return cls(*(np.concatenate(pair) for pair in zip(vars(first).values(), vars(second).values(), strict=True)))

    def __getitem__(self, rows: Array) -> "AppearanceFeatures":
        return AppearanceFeatures(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class AppearanceSpace:
    """Coordinates in which the noise of one sample has unit variance in every direction."""

    mean: Array
    """The mean embedding."""
    axes: Array
    """One column per direction, from least to most discriminative."""
    between_variance: Array
    """Between-identity variance along the axes that are kept, followed by that of log volume."""
    config: AppearanceConfig
    """The parameters with which it was fitted."""

    def project_features(self, appearances: AppearanceFeatures) -> tuple[Array, Array]:
        """Project appearances onto the most discriminative axes, with log volume as the last coordinate.

        Args:
            appearances: N rows.

        Returns:
            The coordinates and their within-identity variance, each with N rows. The variance is very large for a
            row without samples.
        """
        dimension_count, shared_fraction = self.config.dimension_count, self.config.shared_noise_fraction
        projected = (appearances.embeddings - self.mean) @ self.axes[:, -dimension_count:]
        features = np.column_stack([projected, appearances.log_volumes / np.sqrt(self.config.volume_within_variance)])
        counts = np.column_stack([*[appearances.sample_counts] * dimension_count, appearances.volume_sample_counts])
        return features, shared_fraction + (1 - shared_fraction) / np.maximum(counts, 1e-6)

    def whiten_features(self, appearances: AppearanceFeatures) -> tuple[Array, Array]:
        """Return the whitened full embedding and shape features, and their sample counts (0 where any is NaN)."""
        features = np.column_stack(
            [(appearances.embeddings - self.mean) @ self.axes, appearances.shape_features / _SHAPE_FEATURE_STD]
        )
        return np.nan_to_num(features), appearances.sample_counts * np.isfinite(features).all(axis=1)


def compute_initial_posterior(features: Array, within_variance: Array, between_variance: Array) -> tuple[Array, Array]:
    """Compute the posterior mean and variance of each identity's appearance from one noisy observation of it."""
    gain = between_variance / (between_variance + within_variance)
    return gain * features, (1 - gain) * between_variance


def decay_posterior(
    mean: Array, variance: Array, between_variance: Array, age_s: Array, config: AppearanceConfig
) -> tuple[Array, Array]:
    """Return the appearance posterior after `age_s` seconds of relaxation towards the prior."""
    retention = np.exp(-np.maximum(age_s, 0) / config.decay_time_s)[..., None]
    return mean * retention, variance * retention**2 + between_variance * (1 - retention**2)


def compute_appearance_llr(
    features: Array,
    within_variance: Array,
    mean: Array,
    variance: Array,
    between_variance: Array,
    config: AppearanceConfig,
) -> Array:
    """Compute the log-likelihood ratio that `features` show a given identity rather than a random one.

    All arrays broadcast against each other, with the feature dimension last.

    Args:
        features: Coordinates in the appearance space.
        within_variance: Their noise variance.
        mean: Posterior mean of the identity's appearance.
        variance: Its posterior variance.
        between_variance: Prior variance between identities.
        config: Holds the limits of the result.

    Returns:
        The clipped ratio, summed over the feature dimension.
    """
    same_variance, other_variance = variance + within_variance, between_variance + within_variance
    terms = (
        np.log(other_variance / same_variance) - (features - mean) ** 2 / same_variance + features**2 / other_variance
    )
    return (0.5 * terms.sum(axis=-1)).clip(*config.llr_limits)


def get_embedding_model_id(observations: Observations) -> str:
    """Return the ID of the embedding model that processed the last span."""
    return observations.spans[-1].source.inference_config.embedding_model_id


def compute_sample_weights(observations: Observations) -> Array:
    """Compute a weight from 0 to 1 for each appearance sample.

    Marks are on the back, so a pig that is occluded or on its side has a low weight. Embeddings of an earlier model
    are not comparable, and have weight 0.

    Args:
        observations: Holds the samples.

    Returns:
        One weight per row of `observations.appearances`.
    """
    samples, model_id = observations.appearances, get_embedding_model_id(observations)
    is_comparable = np.array(
        [span.source.inference_config.embedding_model_id == model_id for span in observations.spans]
    )
    weights = np.clip((samples["visible_fraction"] - 0.45) / 0.45, 0, 1) * (
        0.15 + 0.85 * samples["top_view_probability"]
    )
    return weights * is_comparable[observations.span_indexes[samples["frame"]]]


def compute_tracklet_embeddings(observations: Observations, tracklet_ids: Array) -> tuple[Array, Array]:
    """Compute each tracklet's weighted mean embedding.

    Args:
        observations: Holds the appearance samples.
        tracklet_ids: The sorted IDs of all N tracklets in `observations`.

    Returns:
        The embeddings, shape (N, D), and the total sample weight of each, shape (N,).
    """
    return _compute_tracklet_means(observations, tracklet_ids, observations.appearances["embedding"].T)


def compute_shape_features(observations: Observations, tracklet_ids: Array) -> Array:
    """Compute each tracklet's weighted mean body size and pose.

    Args:
        observations: Holds the appearance samples.
        tracklet_ids: The sorted IDs of all N tracklets in `observations`.

    Returns:
        Shape (N, `SHAPE_FEATURE_COUNT`): log area and log length, as residuals of a quadratic fit on image position,
        then the `standing_probability`, `top_view_probability` and `visible_fraction` scores.
    """
    rows, samples = observations.appearance_detection_indexes, observations.appearances
    x, y = (2 * observations.detections["centre"][rows] / np.array(observations.size, np.float32) - 1).T
    design = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    log_sizes = np.log1p(
        np.column_stack([observations.detections["area_px"][rows], observations.body_lengths_px[rows]])
    )
    weighted_design = design.T * compute_sample_weights(observations)
    ridge = np.diag([1e-6, *[_PERSPECTIVE_RIDGE] * 5])
    log_sizes -= design @ np.linalg.solve(weighted_design @ design + ridge, weighted_design @ log_sizes)
    columns = [
        *log_sizes.T,
        *(samples[name] for name in ("standing_probability", "top_view_probability", "visible_fraction")),
    ]
    return _compute_tracklet_means(observations, tracklet_ids, columns)[0]


def _compute_tracklet_means(
    observations: Observations, tracklet_ids: Array, columns: Iterable[Array]
) -> tuple[Array, Array]:
    """Return the weighted mean of each per-sample column for each tracklet, and each tracklet's total weight."""
    rows = np.searchsorted(tracklet_ids, observations.appearances["tracklet_id"])
    weights = compute_sample_weights(observations)
    total_weights = np.bincount(rows, weights, len(tracklet_ids))
    sums = np.column_stack([np.bincount(rows, weights * column, len(tracklet_ids)) for column in columns])
    return sums / (total_weights[:, None] + 1e-9), total_weights


def fit_appearance_space(
    observations: Observations, tracklets: Array, gallery_embeddings: Array, config: AppearanceConfig
) -> AppearanceSpace:
    """Fit the axes that maximise total variance relative to within-identity variance.

    Args:
        observations: Holds the appearance samples.
        tracklets: All tracklets of `observations`, sorted by ID.
        gallery_embeddings: Embeddings of the pigs of earlier days, shape (K, D). Each counts as ten samples.
        config: The priors, and the number of dimensions to keep.

    Returns:
        The fitted space.
    """
    usable_rows = np.flatnonzero(compute_sample_weights(observations) > config.min_sample_weight)
    samples = observations.appearances[usable_rows[:: len(usable_rows) // _MAX_FIT_SAMPLES + 1]]
    embeddings, embedding_size = (
        samples["embedding"].astype(float),
        observations.appearances.dtype["embedding"].shape[0],
    )
    rows = np.searchsorted(tracklets["tracklet_id"], samples["tracklet_id"])
    centers_px = observations.detections["centre"][observations.find_sample_detections(samples)]
    positions = centers_px / tracklets["length_px"][rows, None]
    within_scatter = config.prior_pair_count * config.prior_within_variance * np.eye(embedding_size)
    pair_count = float(config.prior_pair_count)
    for lag in config.sample_lags:
        distances = np.linalg.norm(positions[lag:] - positions[:-lag], axis=1)
        is_pair = (rows[lag:] == rows[:-lag]) & (distances > config.min_pair_distance_lengths)
        differences = (embeddings[lag:] - embeddings[:-lag])[is_pair]
        within_scatter = within_scatter + differences.T @ differences / 2 / len(config.sample_lags)
        pair_count += len(differences) / len(config.sample_lags)
    within_covariance = within_scatter / pair_count + 0.1 * config.prior_within_variance * np.eye(embedding_size)

    pooled = np.vstack([embeddings, np.repeat(gallery_embeddings, 10, axis=0), np.zeros((1, embedding_size))])
    mean = pooled.mean(axis=0)
    variance_ratios, axes = eigh((pooled - mean).T @ (pooled - mean) / len(pooled), within_covariance)
    between_variance = np.maximum(variance_ratios[-config.dimension_count :] - 1, 1e-3)
    volume_variance = config.volume_between_variance / config.volume_within_variance
    return AppearanceSpace(mean, axes, np.append(between_variance, volume_variance), config)
