"""The tracklets of one interval of video in time order, with their appearance: the input of the identity solver."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pigbridge.array_utils import Array
from pigbridge.identity.appearance import (
    SHAPE_FEATURE_COUNT,
    AppearanceFeatures,
    AppearanceSpace,
    compute_appearance_llr,
    compute_initial_posterior,
    decay_posterior,
    fit_appearance_space,
    get_embedding_model_id,
)
from pigbridge.identity.beam_search import AssignmentProblem
from pigbridge.identity.config import DEFAULT_IDENTITY_CONFIG, IdentityConfig, PopulationConfig
from pigbridge.identity.gallery import Gallery, GalleryEntry, convert_to_tracklets
from pigbridge.identity.number_scores import NumberScores, compute_number_scores
from pigbridge.identity.tracklets import (
    FIRST,
    LAST,
    add_histograms,
    compute_count_histogram_s,
    compute_reliability_threshold,
    estimate_head_count,
)
from pigbridge.store.observations import Observations, is_external_id

_MAX_CONTIGUOUS_GAP_S = 60.0
"""Video that starts within this time of the gallery's last frame inherits its count histogram."""
_LATER_ENTRY_DURATION_S = 60.0
"""The duration of a tracklet that stands for a pig of later video, which keeps it from being taken for clutter."""
_FALLBACK_GAP_S = 3600.0
"""The assumed gap between this video and a gallery entry whose time is on the wrong side of it."""
_MIN_FLOOR_AREA = 4.0
_MIN_FLOOR_AREA_PER_PIG = 0.6
"""Both are in squared body lengths."""
_MAX_HULL_POINTS = 5000


@dataclass(frozen=True)
class TrackletSet:
    """The tracklets to assign, and the properties of the video that they come from."""

    tracklets: Array
    """Rows of `TRACKLET_DTYPE`, in order of start time."""
    appearances: AppearanceFeatures
    appearance_space: AppearanceSpace
    support_s: Array
    """For each tracklet, the duration for which it is evidence of a pig: 0 if its confidence is unreliable."""
    video_duration_s: float
    end_s: float
    """The time of the last frame, on the camera's clock."""
    delay_s: float
    """How far the tracklets' times are ahead of the camera's clock at the last frame."""
    count_histogram_s: Array
    """As from `compute_count_histogram_s`, including what was inherited from the preceding video."""
    floor_area: float
    """The convex hull of the detections, in squared body lengths."""
    is_partial_view: bool
    """Whether pigs can leave the view."""
    embedding_model_id: str
    number_scores: NumberScores | None
    """None if no painted numbers were read."""
    config: IdentityConfig = DEFAULT_IDENTITY_CONFIG
    """The parameters of every stage that solves this set."""
    is_full_day: bool = False
    """Whether offline refinement is applied."""
    is_short_day: bool = False
    """Whether it is a full day with few tracklets, or a subset of one."""

    @classmethod
    def from_observations(
        cls,
        observations: Observations,
        tracklets: Array,
        appearances: AppearanceFeatures,
        gallery: Gallery,
        config: IdentityConfig = DEFAULT_IDENTITY_CONFIG,
    ) -> "TrackletSet":
        """Prepare tracklets for the solver, and fit the appearance space to them.

        Args:
            observations: The frames and detections, with at least one frame.
            tracklets: All tracklets of `observations`, sorted by ID.
            appearances: A row for each of `tracklets`.
            gallery: The pigs before the first frame.
            config: The parameters of this preparation, and of `solve_identities` on the result.

        Returns:
            The set, without short fragments, and without tracklets that have the user's own IDs and need no search.
        """
        order = np.lexsort((-tracklets["visible_duration_s"], tracklets["time_s"][:, FIRST]))
        min_duration_s = config.population.min_fragment_duration_s * tracklets["is_fragment"]
        order = order[
            (~is_external_id(tracklets["tracklet_id"]) & (tracklets["visible_duration_s"] > min_duration_s))[order]
        ]
        selected, video_duration_s = tracklets[order], float(observations.cumulative_video_s[-1])
        model_id = get_embedding_model_id(observations)
        embeddings = [
            entry.embedding
            for entry in gallery.pigs
            if entry.embedding_sample_count > 1 and entry.embedding_model_id == model_id
        ]
        gallery_embeddings = np.reshape(embeddings, (-1, appearances.embeddings.shape[1]))
        histogram_s = compute_count_histogram_s(observations, tracklets)
        if gallery.end_s is not None and abs(observations.wall_times_s[0] - gallery.end_s) <= _MAX_CONTIGUOUS_GAP_S:
            inherited_s = np.array(gallery.count_histogram_s)
            inherited_weight = min(config.population.inherited_histogram_s / (inherited_s.sum() or 1), 1)
            histogram_s = add_histograms(histogram_s, inherited_s * inherited_weight)
        return cls(
            tracklets=selected,
            appearances=appearances[order],
            appearance_space=fit_appearance_space(observations, tracklets, gallery_embeddings, config.appearance),
            support_s=selected["visible_duration_s"]
            * (selected["confidence"] >= compute_reliability_threshold(tracklets)),
            video_duration_s=video_duration_s,
            end_s=float(observations.wall_times_s[-1]),
            delay_s=observations.spans[-1].delay_s,
            count_histogram_s=histogram_s,
            floor_area=_estimate_floor_area(observations, selected),
            is_partial_view=_detect_partial_view(
                selected, video_duration_s, gallery.is_partial_view, config.population
            ),
            embedding_model_id=model_id,
            number_scores=compute_number_scores(observations, selected["tracklet_id"], config.painted_numbers),
            config=config,
        )

    @property
    def counted_duration_s(self) -> float:
        """The duration of video that the head count is based on."""
        return float(self.count_histogram_s.sum())

    @property
    def head_count(self) -> int:
        """The number of pigs that the video shows at once."""
        return estimate_head_count(self.count_histogram_s)

    @property
    def perturbed_sample_count(self) -> int:
        """The number of perturbed searches from which confidence is estimated."""
        config = self.config.beam_search
        return config.short_day_sample_count if self.is_short_day else config.perturbed_sample_count

    def with_offline_settings(self) -> "TrackletSet":
        """Mark the set as a full day.

        Returns:
            A copy that is solved with offline refinement, and with more perturbed samples if it has few tracklets.
        """
        is_short_day = len(self.tracklets) <= self.config.beam_search.max_short_day_tracklets
        return replace(self, is_full_day=True, is_short_day=is_short_day)

    def select_rows(self, rows: Array) -> "TrackletSet":
        """Return a copy with only the tracklets that `rows` selects. The properties of the video are unchanged."""
        return replace(
            self,
            tracklets=self.tracklets[rows],
            appearances=self.appearances[rows],
            support_s=self.support_s[rows],
            number_scores=self.number_scores and self.number_scores.select_rows(rows),
        )

    def select_batch(self, rows: Array, count_histogram_s: Array) -> "TrackletSet":
        """Select one batch's tracklets, as if the other batch had never been in the pen.

        Args:
            rows: The indexes or the boolean mask of the batch's tracklets.
            count_histogram_s: The count histogram of those tracklets alone.

        Returns:
            The subset, with log volumes relative to its own median.
        """
        subset = self.select_rows(rows)
        log_volumes, sample_counts = subset.appearances.log_volumes, subset.appearances.volume_sample_counts
        if sample_counts.any():
            log_volumes = log_volumes - np.quantile(log_volumes, 0.5, weights=sample_counts, method="inverted_cdf")
        appearances = replace(subset.appearances, log_volumes=log_volumes)
        return replace(subset, appearances=appearances, count_histogram_s=count_histogram_s)

    def append_later_entries(self, entries: list[GalleryEntry]) -> "TrackletSet":
        """Return a copy without number scores that ends with a tracklet for each pig's first state in later video."""
        later = convert_to_tracklets(entries)
        gaps_s = later["time_s"] - self.end_s
        later["time_s"] = self.end_s + self.delay_s + np.where(gaps_s > 0, gaps_s.clip(max=86400), _FALLBACK_GAP_S)
        later["tracklet_id"], later["clock_s"], later["visible_duration_s"] = (
            -1,
            self.video_duration_s,
            _LATER_ENTRY_DURATION_S,
        )
        return replace(
            self,
            tracklets=np.concatenate([self.tracklets, later]),
            appearances=AppearanceFeatures.concatenate_rows(self.appearances, self._convert_to_appearances(entries)),
            support_s=np.append(self.support_s, np.zeros(len(entries))),
            number_scores=None,
        )

    def build_problem(self, known: list[GalleryEntry], identity_count: int, expected_count: int) -> AssignmentProblem:
        """Build the solver's arrays. The set must not be empty.

        Args:
            known: The known pigs, whose `unseen_s` counts back from the start of the video.
            identity_count: The maximum number of pigs, including the known ones.
            expected_count: The number of pigs beyond which each is penalised.

        Returns:
            A problem without unary scores.
        """
        config, known_tracklets = self.config.population, convert_to_tracklets(known)
        start_s = self.tracklets["time_s"][0, FIRST]
        is_out_of_order = (known_tracklets["time_s"][:, LAST] > start_s) & (known_tracklets["clock_s"][:, LAST] <= 0)
        known_tracklets["time_s"][is_out_of_order] = start_s - _FALLBACK_GAP_S
        appearances = AppearanceFeatures.concatenate_rows(self._convert_to_appearances(known), self.appearances)
        if self.is_partial_view:
            unseen_count = min(max(len(known) - expected_count, 0), config.max_unseen_pig_count)
            surplus_log_odds = config.partial_view_surplus_log_odds + config.unseen_pig_log_odds * unseen_count
        else:
            surplus_log_odds = config.surplus_log_odds - self.counted_duration_s / config.surplus_penalty_interval_s
        features, within_variance = self.appearance_space.project_features(appearances)
        whitened_features, whitened_sample_counts = self.appearance_space.whiten_features(appearances)
        return AssignmentProblem(
            tracklets=np.concatenate([known_tracklets, self.tracklets]),
            known_count=len(known),
            identity_count=identity_count,
            features=features,
            within_variance=within_variance,
            between_variance=self.appearance_space.between_variance,
            whitened_features=whitened_features,
            whitened_sample_counts=whitened_sample_counts,
            floor_area=max(self.floor_area, _MIN_FLOOR_AREA_PER_PIG * expected_count, _MIN_FLOOR_AREA),
            is_partial_view=self.is_partial_view,
            expected_count=expected_count,
            surplus_log_odds=surplus_log_odds,
            known_confidence=np.array([entry.confidence for entry in known]),
            perturbed_sample_count=self.perturbed_sample_count,
            config=self.config,
        )

    def compute_gallery_llr(self, entries: list[GalleryEntry]) -> Array:
        """Compute log-likelihood ratios from embedding and size alone, shape (tracklets, entries)."""
        space = self.appearance_space
        features, within_variance = space.project_features(self.appearances)
        means, variances = compute_initial_posterior(
            *space.project_features(self._convert_to_appearances(entries)), space.between_variance
        )
        age_s = self.end_s - np.array([entry.last_seen_s for entry in entries])
        means, variances = decay_posterior(means, variances, space.between_variance, age_s, self.config.appearance)
        return np.column_stack(
            [
                compute_appearance_llr(
                    features, within_variance, mean, variance, space.between_variance, self.config.appearance
                )
                for mean, variance in zip(means, variances, strict=True)
            ]
        )

    def update_gallery_entries(
        self, known: list[GalleryEntry], assignment: Array, endpoint: int = LAST
    ) -> list[GalleryEntry]:
        """Update gallery entries with the tracklets assigned to them, and create entries for new pigs.

        Args:
            known: The entries before this video.
            assignment: A row of `ASSIGNMENT_DTYPE` for each tracklet.
            endpoint: `LAST` for each pig's state at the end of its last tracklet, or `FIRST` for that at the start of
                its first.

        Returns:
            All entries, sorted by pig ID. In an updated entry, `unseen_s` counts back from the start of the video,
            and so is not positive.
        """
        entries = {entry.id: entry for entry in known}
        for pig_id in np.unique(assignment["pig_id"][assignment["pig_id"] > 0]).tolist():
            rows, previous_entry = np.flatnonzero(assignment["pig_id"] == pig_id), entries.get(pig_id)
            current, row = self.appearances[rows], rows[-1 if endpoint == LAST else 0]
            previous = self._convert_to_appearances([previous_entry] if previous_entry else [])
            embedding, sample_count = _compute_decayed_mean(
                previous.embeddings,
                previous.sample_counts,
                current.embeddings,
                current.sample_counts,
                self.config.population,
            )
            log_volume, volume_sample_count = _compute_decayed_mean(
                previous.log_volumes,
                previous.volume_sample_counts,
                current.log_volumes,
                current.volume_sample_counts,
                self.config.population,
            )
            tracklet = self.tracklets[row]
            entries[pig_id] = GalleryEntry(
                id=pig_id,
                tracklet_id=int(tracklet["tracklet_id"]),
                confidence=assignment["identity_confidence"][row],
                last_seen_s=tracklet["time_s"][endpoint],
                unseen_s=-tracklet["clock_s"][endpoint],
                centre=tracklet["centre"][endpoint].tolist(),
                box=tracklet["box"][endpoint].tolist(),
                xy_correlation=tracklet["xy_correlation"][endpoint],
                at_edge=bool(tracklet["at_edge"][endpoint]),
                length_px=tracklet["length_px"],
                embedding=embedding.round(4).tolist(),
                embedding_sample_count=sample_count,
                relative_log_volume=float(log_volume),
                volume_sample_count=volume_sample_count,
                embedding_model_id=self.embedding_model_id,
                painted_number=previous_entry.painted_number if previous_entry else None,
            )
        return [entries[pig_id] for pig_id in sorted(entries)]

    def _convert_to_appearances(self, entries: list[GalleryEntry]) -> AppearanceFeatures:
        """Return the entries' appearance. An embedding from another model gets a sample count of 0."""
        return AppearanceFeatures(
            np.reshape([entry.embedding for entry in entries], (-1, self.appearances.embeddings.shape[1])),
            np.array(
                [
                    entry.embedding_sample_count * (entry.embedding_model_id == self.embedding_model_id)
                    for entry in entries
                ],
                float,
            ),
            np.array([entry.relative_log_volume for entry in entries], float),
            np.array([entry.volume_sample_count for entry in entries], float),
            np.full((len(entries), SHAPE_FEATURE_COUNT), np.nan),
        )


def _compute_decayed_mean(
    previous_values: Array, previous_counts: Array, values: Array, counts: Array, config: PopulationConfig
) -> tuple[Array, float]:
    """Return a weighted mean and its total weight. Later tracklets have more weight, since marks change."""
    counts = np.append(
        np.minimum(previous_counts, config.max_gallery_samples), np.minimum(counts, config.max_tracklet_samples)
    )
    weights = counts * np.exp(-(counts.sum() - counts.cumsum()) / config.gallery_decay_samples) + 1e-9
    return np.average(np.concatenate([previous_values, values]), axis=0, weights=weights), float(weights.sum())


def _detect_partial_view(
    tracklets: Array, video_duration_s: float, was_partial_view: bool, config: PopulationConfig
) -> bool:
    """Return whether enough moving tracklets start or end at the image edge in the middle of the video."""
    displacements_px = np.linalg.norm(np.diff(tracklets["centre"], axis=1)[:, 0], axis=1)
    has_moved = displacements_px > config.min_travel_lengths * tracklets["length_px"]
    is_mid_video = (tracklets["clock_s"] > 1) & (tracklets["clock_s"] < video_duration_s - 1.5)
    is_at_edge = tracklets["at_edge"][has_moved[:, None] & is_mid_video]
    edge_count = is_at_edge.sum() + config.partial_view_prior_count * was_partial_view
    return bool(edge_count >= max(config.min_edge_endpoint_count, config.min_edge_endpoint_fraction * len(is_at_edge)))


def _estimate_floor_area(observations: Observations, tracklets: Array) -> float:
    if not len(tracklets):
        return 0.0
    stride = len(observations.detections) // _MAX_HULL_POINTS + 1
    centers_px = np.ascontiguousarray(observations.detections["centre"][::stride])
    return cv2.contourArea(cv2.convexHull(centers_px)) / np.median(tracklets["length_px"]) ** 2
