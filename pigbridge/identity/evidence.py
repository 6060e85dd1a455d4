"""Converts RFID station visits and manual corrections into unary log odds on tracklets."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from pigbridge.array_utils import Array
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.diagnostics import Diagnostic, DiagnosticCode, create_diagnostic
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.config import DEFAULT_IDENTITY_CONFIG, EvidenceConfig
from pigbridge.identity.zone_intervals import ZoneIntervals
from pigbridge.pen.events import IdentityCorrection
from pigbridge.pen.station_logs import Visit
from pigbridge.store.observations import MAX_FRAME_GAP_S, Observations

logger = logging.getLogger(__name__)

CORRECTION_LOG_ODDS = 60.0
"""The unary score of a manual correction. A score of at least this is treated as a hard constraint."""


@dataclass
class IdentityEvidence:
    """Evidence that links tracklets to labels, from a pig being at a known position at a known time."""

    names: list[str]
    """The labels: RFID tags, and the pig names used in corrections."""
    log_odds: Array
    """Shape (tracklets, labels). Zero means no evidence."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """A diagnostic for each correction that matched no tracklet."""
    correction_rows: dict[IdentityCorrection, int] = field(default_factory=dict)
    """The tracklet row that each remaining correction matched."""

    def select_rows(self, rows: Array) -> "IdentityEvidence":
        """Restrict the evidence to some tracklets.

        Args:
            rows: Tracklet indexes, or a boolean mask.

        Returns:
            The labels and the selected log odds, with the other fields empty.
        """
        return IdentityEvidence(self.names, self.log_odds[rows])


def build_identity_evidence(
    corrections: list[IdentityCorrection],
    visits: list[Visit],
    intervals_by_zone: dict[str, ZoneIntervals],
    observations: Observations,
    tracklets: Array,
    get_ground_plane: Callable[[int], GroundPlaneTransform],
    config: EvidenceConfig = DEFAULT_IDENTITY_CONFIG.evidence,
) -> IdentityEvidence:
    """Match corrections and station visits to tracklets.

    Args:
        corrections: Manual corrections, with positions in the pen file's pixels.
        visits: RFID visits, with times already converted to the camera's clock.
        intervals_by_zone: For the zone of every visit, the intervals of `tracklets`.
        observations: The frames and detections that `tracklets` come from.
        tracklets: Rows of `TRACKLET_DTYPE`.
        get_ground_plane: Returns the calibration for a frame index.
        config: The log odds of reads and visits, and the matching tolerances.

    Returns:
        Evidence with one row per tracklet and one column per distinct label.
    """
    labels = dict.fromkeys([*(correction.pig_label for correction in corrections), *(visit.tag for visit in visits)])
    columns = {label: index for index, label in enumerate(labels)}
    read_scores, visit_scores, correction_scores = np.zeros((3, len(tracklets), len(columns)))
    for visit in visits:
        if visit.exit_s == visit.entry_s:
            rows = _match_read(visit.entry_s, intervals_by_zone[visit.zone], config)
            read_scores[rows, columns[visit.tag]] += config.read_log_odds
        else:
            rows, log_odds = _match_visit(visit, intervals_by_zone[visit.zone], config)
            visit_scores[rows, columns[visit.tag]] += log_odds
    diagnostics, correction_rows = [], {}
    for correction in corrections:
        if (row := _match_correction(correction, observations, tracklets, get_ground_plane, config)) is not None:
            correction_scores[row, columns[correction.pig_label]], correction_rows[correction] = (
                CORRECTION_LOG_ODDS,
                row,
            )
        else:
            diagnostics.append(
                create_diagnostic(DiagnosticCode.CORRECTION_WITHOUT_DETECTION, location=correction.location)
            )
    log_odds = np.minimum(read_scores, config.max_read_log_odds) + np.minimum(visit_scores, config.max_visit_log_odds)
    log_odds += correction_scores
    logger.debug(
        "%d visits and %d of %d corrections give evidence on %d tracklets",
        len(visits),
        len(correction_rows),
        len(corrections),
        log_odds.any(axis=1).sum(),
    )
    return IdentityEvidence(list(columns), log_odds, diagnostics, correction_rows)


def _match_read(unix_s: float, intervals: ZoneIntervals, config: EvidenceConfig) -> Array:
    """Return the tracklets with a head in the zone, or else the only one that has just ended there."""
    rows, _ = intervals.compute_time_in_zone(unix_s - config.read_tolerance_s, unix_s + config.read_tolerance_s)
    if len(rows):
        return rows
    end_s = intervals.tracklet_end_s
    ended_rows = np.flatnonzero(intervals.ends_at_zone & (end_s <= unix_s) & (end_s > unix_s - config.stall_delay_s))
    return ended_rows if len(ended_rows) == 1 else rows


def _match_visit(visit: Visit, intervals: ZoneIntervals, config: EvidenceConfig) -> tuple[Array, Array]:
    """Find the tracklets that could be the visiting pig.

    The pig either was visible in the zone throughout, or disappeared there at the entry and reappeared at the exit.

    Args:
        visit: A visit of nonzero duration.
        intervals: Those of its zone.
        config: The log odds and the tolerances.

    Returns:
        The tracklet rows and their log odds. If several animals match, the log odds are divided among them.
    """
    entry_s, exit_s, duration_s = visit.entry_s, visit.exit_s, visit.exit_s - visit.entry_s
    start_s, end_s = intervals.tracklet_start_s, intervals.tracklet_end_s
    rows, in_zone_s = intervals.compute_time_in_zone(entry_s, exit_s)
    visible_s = np.minimum(end_s[rows], exit_s) - np.maximum(start_s[rows], entry_s)
    fractions = np.zeros(len(start_s))
    fractions[rows] = in_zone_s / duration_s * (in_zone_s >= config.min_in_zone_fraction * visible_s)
    tolerance_s = min(config.stall_delay_s, duration_s / 2)
    has_entered = intervals.ends_at_zone & (end_s > entry_s - config.stall_delay_s) & (end_s < entry_s + tolerance_s)
    has_exited = intervals.starts_at_zone & (start_s > exit_s - tolerance_s) & (start_s < exit_s + config.stall_delay_s)
    animal_count = fractions[~has_entered & ~has_exited].sum() + max(has_entered.sum(), has_exited.sum())
    fractions[has_entered | has_exited] = 1
    visit_log_odds = np.interp(
        duration_s, (0, config.full_visit_duration_s), (config.read_log_odds, config.max_visit_log_odds)
    )
    log_odds = visit_log_odds * fractions / max(animal_count, 1)
    rows = np.flatnonzero(log_odds >= config.min_visit_log_odds)
    return rows, log_odds[rows]


def _match_correction(
    correction: IdentityCorrection,
    observations: Observations,
    tracklets: Array,
    get_ground_plane: Callable[[int], GroundPlaneTransform],
    config: EvidenceConfig,
) -> int | None:
    """Return the row of the tracklet nearest to the correction, or None if none is close enough."""
    frame = int(observations.find_nearest_frames(np.array([correction.unix_s]))[0])
    has_video = abs(observations.wall_times_s[frame] - correction.unix_s) <= MAX_FRAME_GAP_S
    (start_s, end_s), time_s = tracklets["time_s"].T, observations.times_s[frame]
    active_rows = np.flatnonzero((start_s <= time_s) & (end_s >= time_s) & has_video)
    detection_rows = observations.find_last_detections(
        tracklets["tracklet_id"][active_rows], np.full(len(active_rows), frame)
    )
    position_px = get_ground_plane(frame).rescale_config_points(np.array(correction.position_px))
    offsets_px = observations.detections["centre"][detection_rows] - position_px
    distances = np.linalg.norm(offsets_px, axis=1) / tracklets["length_px"][active_rows]
    is_in_range = distances.min(initial=np.inf) < config.max_correction_distance_lengths
    return int(active_rows[distances.argmin()]) if is_in_range else None


def compute_lookahead_scores(unary_scores: Array, perturbed_samples: Array, config: EvidenceConfig) -> Array:
    """Score every tracklet by the next evidence along its trajectory, averaged over sampled assignments.

    This lets a search that runs forward in time choose correctly at an ambiguous crossing, long before the read that
    resolves it.

    Args:
        unary_scores: Shape (T, identities), with tracklets in time order.
        perturbed_samples: Identity indexes, shape (samples, T).
        config: Holds the smoothing.

    Returns:
        Log odds, shape (T, identities).
    """
    sample_count = len(perturbed_samples)
    # The appended row is uniform, and is selected by -1 where no evidence follows.
    ratios = softmax(np.vstack([unary_scores, 0 * unary_scores[0]]), axis=1) * unary_scores.shape[1]
    next_evidence_rows = np.full((sample_count, perturbed_samples.max(initial=0) + 2), -1)
    mean_ratios, samples = np.empty_like(unary_scores), np.arange(sample_count)
    for row in reversed(range(len(unary_scores))):
        identities = perturbed_samples[:, row]
        mean_ratios[row] = ratios[next_evidence_rows[samples, identities]].mean(axis=0)
        if unary_scores[row].any():
            next_evidence_rows[samples, identities] = np.where(identities == CLUTTER_ID, -1, row)
    return np.log(mean_ratios + config.lookahead_smoothing)
