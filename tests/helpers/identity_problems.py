"""Inputs of the identity solver built directly from arrays, and checks on its results."""

import itertools

import numpy as np

from pigbridge.identity.appearance import SHAPE_FEATURE_COUNT, AppearanceFeatures, AppearanceSpace
from pigbridge.identity.assignment import create_unassigned
from pigbridge.identity.beam_search import CLUTTER_ID, MAX_OVERLAP_S, AssignmentProblem
from pigbridge.identity.config import DEFAULT_IDENTITY_CONFIG
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.identity.tracklets import TRACKLET_DTYPE

LENGTH_PX = 100
FLOOR_AREA = 20
HUDDLE_PIG_COUNT = 4
HUDDLE_STEP_COUNT = 12


def create_tracklets(times_s, positions=0.0, confidence=0.9):
    """Create tracklets from (start, end) times. `positions` gives x in body lengths, as a scalar or (N, 1 or 2)."""
    times_s = np.asarray(times_s, float)
    tracklets = np.zeros(len(times_s), TRACKLET_DTYPE)
    tracklets["tracklet_id"], tracklets["length_px"], tracklets["confidence"] = (
        np.arange(len(times_s)),
        LENGTH_PX,
        confidence,
    )
    tracklets["time_s"] = tracklets["clock_s"] = times_s
    tracklets["visible_duration_s"] = times_s[:, 1] - times_s[:, 0]
    tracklets["centre"][..., 0] = LENGTH_PX * np.asarray(positions)
    tracklets["box"] = np.tile(tracklets["centre"], 2) + (0, 0, LENGTH_PX, 30)
    return tracklets


def create_lane_tracklets(lane_positions, step_count, gap_s=0.5):
    """Create one stationary 8 s tracklet per lane and step. Return them and the lane index of each."""
    lanes = np.tile(np.arange(len(lane_positions)), step_count)
    times_s = np.repeat(np.arange(step_count), len(lane_positions))[:, None] * (8 + gap_s) + (0, 8)
    return create_tracklets(times_s, np.asarray(lane_positions, float)[lanes, None]), lanes


def create_random_tracklets(rng, count, duration_s):
    """Create moving tracklets of 1 to 6 s that start within `duration_s`, and may overlap."""
    start_s = np.sort(rng.uniform(0, duration_s, count))
    times_s = np.column_stack([start_s, start_s + rng.uniform(1, 6, count)])
    return create_tracklets(times_s, rng.uniform(0, 3, (count, 2)), rng.uniform(0.3, 0.9, count))


def create_problem(tracklets, identity_count, features=None, *, known_count=0, **fields):
    """Create a problem. `features` have unit noise and a between-identity variance of 9; None is uninformative."""
    if features is None:
        features, within_variance = np.zeros((len(tracklets), 1)), np.full((len(tracklets), 1), 1e12)
        sample_counts = np.zeros(len(tracklets))
    else:
        within_variance, sample_counts = np.ones_like(features), np.ones(len(tracklets))
    defaults = {
        "floor_area": FLOOR_AREA,
        "is_partial_view": False,
        "expected_count": identity_count,
        "surplus_log_odds": -8,
        "known_confidence": np.ones(known_count),
        "perturbed_sample_count": 0,
    }
    return AssignmentProblem(
        tracklets=tracklets,
        known_count=known_count,
        identity_count=identity_count,
        features=features,
        within_variance=within_variance,
        between_variance=np.full(features.shape[1], 9.0),
        whitened_features=features,
        whitened_sample_counts=sample_counts,
        **defaults | fields,
    )


def create_huddle_problem(rng):
    """Return a problem whose pigs share one position and differ only in appearance, and its true identities."""
    tracklets, expected = create_lane_tracklets([0] * HUDDLE_PIG_COUNT, HUDDLE_STEP_COUNT, gap_s=2)
    features = 6 * np.eye(HUDDLE_PIG_COUNT)[expected] + rng.normal(size=(len(expected), HUDDLE_PIG_COUNT))
    return create_problem(tracklets, HUDDLE_PIG_COUNT, features), expected


def create_tracklet_set(tracklets, head_count, config=DEFAULT_IDENTITY_CONFIG, number_scores=None):
    """Create a set of pigs that look alike, from video that shows `head_count` pigs throughout."""
    count, embedding_size, duration_s = len(tracklets), 32, float(tracklets["time_s"].max())
    appearances = AppearanceFeatures(
        np.zeros((count, embedding_size)), *np.zeros((3, count)), np.zeros((count, SHAPE_FEATURE_COUNT))
    )
    between_variance = np.ones(config.appearance.dimension_count + 1)
    space = AppearanceSpace(np.zeros(embedding_size), np.eye(embedding_size), between_variance, config.appearance)
    return TrackletSet(
        tracklets=tracklets,
        appearances=appearances,
        appearance_space=space,
        support_s=tracklets["visible_duration_s"],
        video_duration_s=duration_s,
        end_s=duration_s,
        delay_s=0.0,
        count_histogram_s=np.bincount([head_count], [duration_s]),
        floor_area=FLOOR_AREA,
        is_partial_view=False,
        embedding_model_id="test",
        number_scores=number_scores,
        config=config,
    )


def create_assignment(pig_ids):
    """Create rows of `ASSIGNMENT_DTYPE` with these pig IDs and confidence 1."""
    assignment = create_unassigned(len(pig_ids))
    assignment["pig_id"], assignment["identity_confidence"] = pig_ids, 1
    return assignment


def list_conflicts(tracklets, identities):
    """List the pairs of rows with one identity that overlap by `MAX_OVERLAP_S`, or of which one contains the other."""
    start_s, end_s = tracklets["time_s"].T
    return [
        (earlier, later)
        for earlier, later in itertools.combinations(range(len(tracklets)), 2)
        if identities[earlier] == identities[later] != CLUTTER_ID
        and end_s[earlier] >= min(start_s[later] + MAX_OVERLAP_S, end_s[later])
    ]
