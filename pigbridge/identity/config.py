"""The tunable parameters of the identity solver, grouped by stage.

Pass an `IdentityConfig` to `TrackletSet.from_observations`, from which `solve_identities` takes it, or set it on an
`AssignmentProblem` to run one stage directly on arrays:

    config = IdentityConfig(beam_search=BeamSearchConfig(beam_width=96))
    tracklet_set = TrackletSet.from_observations(observations, tracklets, appearances, gallery, config)

The evidence is built before the solver runs, so `ZoneIntervals.from_observations` and `build_identity_evidence` take
`config.evidence` themselves.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class AssociationConfig:
    """The motion model that scores one tracklet continuing another. Variances are in squared body lengths."""

    # When a pig reappears.
    reappearance_rate: float = 0.5
    """A pig that has been out of view for t seconds reappears at this rate divided by (t + `reappearance_offset_s`).
    Raising it assigns more uncertain tracklets to pigs, and fewer to clutter."""
    reappearance_offset_s: float = 0.7
    """Raising it reduces the advantage of a pig that disappeared a moment ago."""
    overlap_log_odds: float = -2.5
    """For a tracklet that starts before the earlier one ends. Raising it merges pigs that were visible side by side."""
    overlap_extra_gap_s: float = 0.5
    """Added to the time gap of overlapping tracklets. Raising it allows a greater distance between them."""

    # How far it moves while out of view.
    jitter_variance: float = 0.012
    """Variance of a box centre at zero gap. Raising it confuses neighbours across the shortest gaps."""
    walking_variance_per_s2: float = 0.12
    """The square of a typical speed. Raising it lets more distant pigs match a tracklet."""
    heading_persistence_s: float = 1.5
    """A pig keeps its direction for about this long. Raising it makes position count for less after a few seconds."""
    running_fraction: float = 0.12
    """The fraction of moving pigs that run. Raising it allows more jumps across the pen."""
    running_variance_factor: float = 20
    """Displacement variance of running relative to walking. Raising it allows more jumps across the pen."""
    max_variance_fraction: float = 1 / 8
    """Caps the displacement variance at this fraction of the floor area, since walls limit it. Raising it puts
    probability on positions outside the pen."""
    stationary_fraction: float = 0.5
    """The fraction of long-occluded pigs that lie still, as in a huddle. Raising it loses those that walked off
    unseen."""
    stationary_onset_s: float = 2.0
    """The time constant with which that fraction is reached. Raising it expects briefly occluded pigs to walk on."""
    stationary_variance: float = 0.04
    """Displacement variance of a pig that lay still. Raising it confuses the pigs of one huddle."""
    degrees_of_freedom: float = 3
    """Of the Student's t distribution of displacements. Raising it makes a rare long jump break an identity."""

    # When it could be anywhere.
    uniform_fraction: float = 0.004
    """Weight of the uniform component with no gap in the video. Raising it makes position count for less everywhere."""
    exit_fraction: float = 0.5
    """The fraction of pigs last seen at the image edge that leave the view. Raising it loses pigs that only lay partly
    out of view."""
    exit_time_s: float = 4.0
    """The time constant of leaving the view. Raising it expects pigs to come back where they left."""
    position_memory_s: float = 200.0
    """The time constant with which a position becomes uninformative while video is missing. Raising it trusts positions
    across gaps in the recording."""
    edge_entry_density: float = 1.5
    """The density at the image edge for a pig that had left the view."""
    interior_entry_density: float = 0.15
    """The same elsewhere. Raising it lets such a pig match tracklets that start in the middle of the image."""

    # Its pose, and ID switches with its neighbours.
    pose_weight: float = 5
    """Weight of the log shape similarity. Raising it breaks the identity of a pig that turned round, or whose box was
    truncated."""
    same_pose_log_odds: float = 0.4
    """For identical size and orientation. Raising it favours short gaps over long ones."""
    min_pose_log_odds: float = -2.5
    """Raising it lets a pig of very different size or orientation match a tracklet."""
    pose_memory_s: float = 3.0
    """The time constant of the pose term. Raising it holds a pig to a pose that it has had time to change."""
    switch_probability: float = 0.5
    """That ambiguous tracklets switched IDs. Raising it discards more of the position evidence about them."""
    switch_variance: float = 0.15
    """Variance of the distance between such pigs. Raising it allows switches with more distant pigs."""


@dataclass(frozen=True)
class AppearanceConfig:
    """The appearance space, and the comparison of appearances in it."""

    dimension_count: int = 12
    """The number of most discriminative embedding directions that are kept."""
    prior_within_variance: float = 0.012
    """The prior within-identity variance of each embedding component."""
    prior_pair_count: float = 40
    """The weight of that prior, in sample pairs."""
    sample_lags: tuple[int, ...] = (2, 5, 12, 30)
    """The offsets, in samples, of the pairs from which the within-identity covariance is estimated."""
    min_pair_distance_lengths: float = 0.6
    """The pig must have moved this many body lengths between the samples of a pair."""
    min_sample_weight: float = 0.4
    """Only samples with a greater weight are used for fitting the appearance space."""
    shared_noise_fraction: float = 0.45
    """The fraction of a sample's noise variance that is common to all samples of its tracklet."""
    volume_between_variance: float = 0.2**2
    """Variance of log volume between pen mates."""
    volume_within_variance: float = 0.09**2
    """Variance of log volume between views of one pig."""
    decay_time_s: float = 6 * 86400.0
    """Paint wears off with about this time constant. Raising it trusts old marks for longer."""
    llr_limits: tuple[float, float] = (-12.0, 8.0)
    """The range to which the appearance log-likelihood ratio is clipped."""


@dataclass(frozen=True)
class BeamSearchConfig:
    """The beam search, its clutter model, and the perturbed searches that measure confidence."""

    # The search.
    beam_width: int = 48
    """The number of hypotheses in the unperturbed search. Raising it costs time."""
    perturbed_beam_width: int = 8
    """The number of hypotheses in each perturbed search. Raising it costs time."""
    pruning_margin: float = 16.0
    """A hypothesis this far below the best score is dropped. Raising it costs time."""
    gumbel_scale: float = 0.9
    """The scale of the noise in the perturbed searches. Raising it lowers every confidence."""

    # Clutter.
    clutter_log_odds: float = -4.0
    """For a tracklet of zero duration being clutter. Raising this or either of the next two labels more of the pigs'
    time as clutter; lowering them assigns shadows to pigs."""
    clutter_log_odds_per_s: float = -0.3
    """Added for each second of the tracklet."""
    clutter_log_odds_per_confident_s: float = -8.0
    """Added for each second, times the detector confidence in excess of `clutter_confidence`."""
    clutter_confidence: float = 0.3
    """Detector confidence up to this is no evidence against clutter."""
    min_ongoing_duration_s: float = 1.0
    """A tracklet still in view at the end counts as at least this long. Raising it gives IDs sooner, in a live pen, to
    tracklets that have just started, and to shadows."""

    # Appearance updates.
    min_posterior_variance: float = 0.08
    """Lower bound of an identity's appearance variance. Raising it follows changing marks sooner, and trusts them
    less."""
    half_gain_llr: float = -4.0
    """A tracklet with this appearance log-likelihood ratio updates its identity's appearance with half the gain.
    Raising it learns marks more slowly."""

    # Confidence.
    perturbed_sample_count: int = 16
    """The number of perturbed searches from which confidence is estimated. Raising it reduces noise, and costs time."""
    short_day_sample_count: int = 64
    """The same for a full day with few tracklets, where a pig's confidence depends on few decisions."""
    max_short_day_tracklets: int = 500
    """`short_day_sample_count` applies up to this many tracklets."""


@dataclass(frozen=True)
class RefinementConfig:
    """The offline refinement of a full day."""

    # The outer loop.
    max_rounds: int = 5
    """The maximum number of rounds of appearance fitting, belief propagation and swap search."""
    converged_fraction: float = 0.005
    """Refinement stops once a round reassigns no more than this fraction of the tracklets' duration."""
    coarse_llr_weight: float = 0.5
    """Weight of the appearance-space score. It overlaps with the discriminant's, so the two sum to little over 1."""
    discriminant_llr_weight: float = 0.75
    """Weight of the discriminant score."""
    confidence_coarse_llr_weight: float = 0.5
    """As `coarse_llr_weight`, for computing confidence. Fitted to how often the result is correct."""
    confidence_discriminant_llr_weight: float = 0.15
    """The same for the discriminant score. It is low because the discriminant was learnt from the result being
    judged."""
    inertia_log_odds: float = 0.3
    """For each tracklet's current identity. Without it, pigs that look alike would change identity for no reason."""
    max_near_exact_tracklets: int = 200
    """Up to this many tracklets the beam search is almost exact, so only a higher total score replaces its result."""
    min_clutter_log_odds: float = -15.0
    """A tracklet with a lower clutter score takes any identity that is free."""
    overnight_gap_s: float = 6 * 3600.0
    """The gap from which `overnight_variance` applies in full. It is scaled linearly for shorter gaps."""

    # Belief propagation.
    propagation_iterations: int = 12
    """Iterations of belief propagation, and so the number of associations that evidence crosses. Raising it costs
    time."""
    candidate_predecessor_count: int = 32
    """The number of most recently ended tracklets that a tracklet may continue."""
    max_edges_per_tracklet: int = 6
    """Of those, each tracklet keeps this many best associations in each direction."""
    max_dense_graph_tracklets: int = 500
    """Up to this many tracklets, `max_edges_per_tracklet` does not apply, since there is time for all likely edges."""
    edge_pruning_margin: float = 7.0
    """An association this far below a tracklet's best score is dropped."""
    unassociated_log_odds: float = -13.0
    """For an identity that reaches a tracklet by no edge. Raising it lets appearance overrule position and time."""

    # Appearance learnt from the day's assignment.
    daily_drift_variance: float = 0.03
    """Variance of a pig's appearance within a day. Raising it trusts appearance less."""
    overnight_variance: float = 1.0
    """Variance that light and dirt add from one day to the next. Lowering it trusts yesterday's appearance more."""
    min_verified_log_odds: float = 9.0
    """A tracklet with this unary score for its identity counts as verified."""
    verified_weight: float = 4.0
    """The weight of a verified tracklet in its identity's mean appearance."""
    discriminant_shared_noise_fraction: float = 0.1
    """As `AppearanceConfig.shared_noise_fraction` but smaller, since the discriminant learns the noise that a
    tracklet's samples share from the identity's other tracklets."""
    discriminant_prior_tracklets: float = 20
    """The weight, in tracklets, of the prior that an identity varies as the samples of one tracklet do."""
    discriminant_degrees_of_freedom: float = 20
    """Of the Student's t distribution of features. Raising it gives an outlying or misassigned tracklet more weight."""
    discriminant_shrinkage_tracklets: float = 100
    """Discriminant scores learnt from this many tracklets are halved, since they are then half chance."""
    max_discriminant_llr: float = 15.0
    """Discriminant scores are clipped to this magnitude."""

    # Swap search.
    swap_tracklet_budget: int = 60_000
    """The number of tracklets, summed over the identity pairs that are tried. Raising it costs time on a full day."""
    min_swap_gain: float = 0.5
    """A swap must improve the score by more than this."""


@dataclass(frozen=True)
class PopulationConfig:
    """Which pigs exist: when one is added, deactivated or reactivated, and how its gallery entry is updated."""

    # New pigs.
    min_support_s: float = 4.0
    """How long a new pig must be visible to get an ID. Raising this or the next two drops pigs that are seldom in view;
    lowering them gives IDs to shadows."""
    short_video_support_fraction: float = 0.15
    """This fraction of the video is enough, if that is shorter."""
    long_video_support_fraction: float = 0.002
    """This fraction of the video is required, if that is longer."""
    min_fragment_duration_s: float = 10.0
    """A shorter fragment is not assigned. A longer one may be all that is visible of a pig asleep in a huddle."""
    inherited_histogram_s: float = 3600.0
    """The maximum weight of the count histogram of the preceding video. Raising it delays the ID of a pig that
    joins."""
    surplus_log_odds: float = -8.0
    """For each pig beyond the head count, when the entire pen is in view."""
    surplus_penalty_interval_s: float = 6.0
    """Those log odds fall by 1 for each such interval of video, as it becomes surer that all pigs were seen at once."""
    partial_view_surplus_log_odds: float = -4.0
    """For each pig beyond the head count, when pigs can leave the view. Lowering it gives a pig that enters the ID of
    one that left."""
    unseen_pig_log_odds: float = -2.5
    """Added to those for each known pig beyond the head count, since an apparent newcomer is more likely one of these
    with changed marks."""
    max_unseen_pig_count: int = 3
    """The maximum number of times that `unseen_pig_log_odds` is added."""

    # Detecting a partial view.
    min_travel_lengths: float = 0.7
    """Only tracklets that travel this many body lengths are used to detect a partial view."""
    min_edge_endpoint_fraction: float = 0.3
    """The view is partial if this fraction of their endpoints lie at the image edge."""
    min_edge_endpoint_count: int = 3
    """It also takes at least this many such endpoints."""
    partial_view_prior_count: int = 4
    """A view that was partial in the preceding video counts as this many such endpoints."""

    # The gallery.
    max_gallery_samples: float = 30.0
    """The maximum weight of a gallery entry when it is updated. Raising it follows fading paint more slowly."""
    max_tracklet_samples: float = 10
    """The maximum weight of one tracklet in that update."""
    gallery_decay_samples: float = 300
    """A tracklet's weight in that update falls by a factor of e for each this many later samples."""
    deactivation_timeout_s: float = 7 * 86400.0
    """An untagged pig that is not seen in this much video is deactivated. Raising it keeps a dead pig's report row, and
    its slot in the head count."""
    min_reactivation_llr: float = 3.0
    """The appearance score that reactivates a pig. Lowering it gives a newcomer the name of a pig that was sold."""


@dataclass(frozen=True)
class EvidenceConfig:
    """The matching and weighting of RFID visits and manual corrections."""

    # Zone intervals.
    max_zone_absence_s: float = 3.0
    """A head that returns to the zone within this time has not left it. Raising it merges separate visits."""
    zone_margin_lengths: float = 0.6
    """A tracklet that ends with its centre within this many body lengths of the zone may have entered a stall. Raising
    it includes pigs that were lost beside the stall."""

    # Matching evidence to tracklets.
    read_log_odds: float = 9.0
    """For a single RFID read. Raising it trusts a read that caught the wrong pig's head."""
    max_read_log_odds: float = 18.0
    """The cap for all single reads of one tag on one tracklet. Raising it has the same cost."""
    max_visit_log_odds: float = 27.0
    """For a visit of `full_visit_duration_s`, and the cap for any number of visits. Together with `max_read_log_odds`
    it must stay below `CORRECTION_LOG_ODDS`, so that RFID never outweighs a correction."""
    full_visit_duration_s: float = 20.0
    """A visit's log odds rise linearly from `read_log_odds` to the maximum over this duration."""
    min_visit_log_odds: float = 2.0
    """A visit is ignored for a tracklet that would get less. Lowering it disputes the pigs that only passed by."""
    min_in_zone_fraction: float = 0.6
    """The fraction of its visible time in a visit that a tracklet must be in the zone. Lowering it admits
    bystanders."""
    stall_delay_s: float = 8.0
    """The maximum time from a pig's disappearance to its entry, or from its exit to its reappearance. Raising it admits
    the next pig."""
    read_tolerance_s: float = 0.5
    """A single read applies for this long before and after its timestamp."""
    max_correction_distance_lengths: float = 0.6
    """A correction applies to a pig within this many body lengths of its position."""

    # Solving with evidence.
    lookahead_smoothing: float = 0.3
    """Added to the look-ahead likelihood ratios, to allow for errors in the sampled trajectories."""
    first_tracklet_log_odds: float = 6.0
    """For a new pig keeping its first tracklet. It is less than any read, and than the penalty for a surplus pig."""
    max_refutation_tracklets: int = 2000
    """The number of a day's tracklets that are tested against a correction of the previous day."""
    min_refutation_agreement: float = 0.8
    """A correction stops propagating at a day whose committed pig IDs agree this well with the corrected gallery."""


@dataclass(frozen=True)
class PaintedNumberConfig:
    """The use of painted numbers, from OCR reads to each pig's number."""

    # The orientation of the numbers.
    min_walk_lengths: float = 0.25
    """A pig that moves this many body lengths around a read moves head first, unless it is backing."""
    walk_window_s: float = 1.0
    """That movement is measured from this long before the read to this long after it."""
    rotation_prior: tuple[float, float, float, float] = (0.15, 0.6, 0.15, 0.1)
    """The prior probability that the top of a number points to the pig's left, head, right or tail."""
    min_rotation_probability: float = 0.003
    """The probability floor of each rotation, and of a reversed heading in a pig that walks forward."""
    heading_error_probability: float = 0.12
    """That the heading of a pig that is not walking is reversed."""
    backing_prior: float = 0.05
    """The prior probability that a pig which seems to walk tail first really does, as out of a feeder."""
    backing_prior_reads: float = 2.0
    """The weight of that prior, in reads."""
    mirrored_prior: float = 0.02
    """The prior probability that a number was painted mirrored."""
    mirrored_prior_reads: float = 1.0
    """The weight of that prior, in reads."""
    em_iterations: int = 6
    """Iterations of expectation-maximisation for the rotation, mirroring and frequency of the numbers."""

    # Scores per tracklet.
    max_read_log_odds: float = 9.0
    """The cap for the best number of one read."""
    max_tracklet_log_odds: float = 15.0
    """The cap for the best number of one tracklet."""
    legible_probability: float = 0.3
    """That a painted number is legible in a read. Raising it assigns unread tracklets to pigs without a number."""
    min_legible_log_odds: float = 3.0
    """A read with higher log odds counts as legible."""
    independent_read_lengths: float = 0.7
    """A read is independent of the previous one once the pig has moved this many body lengths."""
    min_read_weight: float = 0.05
    """The weight of a read of a pig that has not moved."""

    # Detecting new numbers.
    new_number_cost: float = 4.0
    """The gain in log odds that a new number must exceed. It increases with the distance from the accepted numbers."""
    sequential_number_cost: float = 2.0
    """The same for a number within or adjacent to the range of the accepted numbers."""
    misread_factor: float = 2.0
    """A number outside that range must fit a tracklet this many times as well as the accepted ones, or it is a
    misread."""
    min_gain_fraction: float = 0.15
    """A new number must also gain this fraction of the median gain of the accepted numbers."""
    min_gain_per_read: float = 0.3
    """It must also gain this much for each read of an average pig."""
    min_assumed_pig_count: int = 10
    """That average assumes at least this many pigs."""
    min_clear_number_count: int = 2
    """No number is accepted in a pen until this many are clear. Lowering this or the next two reads dirt as numbers."""
    min_clear_gain: float = 7.0
    """The gain of a clear number."""
    clear_gain_factor: float = 2.5
    """A clear number must also reach this multiple of the gain that `min_gain_per_read` requires."""

    # Assigning numbers to pigs, and judging the paint.
    min_support_fraction: float = 0.15
    """The fraction of a known pig's reads that must show a new number for it to be that pig's and not a new pig's. Also
    the fraction of a new number's evidence that must lie on its pig's tracklets."""
    override_ratio: float = 10
    """In a full pen, a pig's number is replaced by one that is read on it this many times as often."""
    min_numbers_for_inference: int = 3
    """This many numbers must be known before a missing one is inferred by elimination."""
    min_dominant_fraction: float = 0.5
    """The fraction of a pig's reads that must show a number for it to count as painted there, even if another has
    it."""
    faded_legibility_ratio: float = 0.3
    """A number has faded if it is legible less often than this, relative to the pen's median."""
    min_read_count: float = 8.0
    """The number of reads required to judge a pig's paint."""

    # Solving with numbers.
    score_weight: float = 2.0
    """The weight of the number scores. A number outweighs appearance, which changes with the light. Lowering this or
    `appearance_variance_factor` lets appearance overrule a clear read."""
    appearance_variance_factor: float = 10.0
    """Multiplies the within-identity variance of appearance when there are number scores."""
    min_dispute_log_odds: float = 1.5
    """The weighted score at which another pig's number disputes a tracklet's assignment."""
    confidence_intercept: float = -0.2
    """In a partial view, a tracklet's confidence is at most a logistic function of the margin of its own number's score
    over the others. This is the intercept, fitted to reads of real pigs."""
    confidence_slope: float = 0.2
    """The slope of that function, fitted likewise."""


@dataclass(frozen=True)
class IdentityConfig:
    """The parameters of all stages of the identity solver."""

    association: AssociationConfig = field(default_factory=AssociationConfig)
    appearance: AppearanceConfig = field(default_factory=AppearanceConfig)
    beam_search: BeamSearchConfig = field(default_factory=BeamSearchConfig)
    refinement: RefinementConfig = field(default_factory=RefinementConfig)
    population: PopulationConfig = field(default_factory=PopulationConfig)
    evidence: EvidenceConfig = field(default_factory=EvidenceConfig)
    painted_numbers: PaintedNumberConfig = field(default_factory=PaintedNumberConfig)


DEFAULT_IDENTITY_CONFIG = IdentityConfig()
