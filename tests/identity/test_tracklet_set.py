from zoneinfo import ZoneInfo

import numpy as np
import pytest

from pigbridge.identity.appearance import AppearanceFeatures, compute_shape_features, compute_tracklet_embeddings
from pigbridge.identity.config import AppearanceConfig, BeamSearchConfig, IdentityConfig
from pigbridge.identity.gallery import Gallery
from pigbridge.identity.tracklet_set import TrackletSet
from pigbridge.identity.tracklets import TrackletConfig, build_tracklet_table
from pigbridge.store.observations import load_observations
from pigbridge.store.repository import Store
from pigbridge.store.timeline import build_timeline
from tests.helpers.identity_scenarios import create_lane_pen
from tests.helpers.synthetic_store import FRAME_SIZE, record_source


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    """Twenty seconds of three marked pigs."""
    output_directory = tmp_path_factory.mktemp("store")
    record_source(output_directory, create_lane_pen([0, 1, 2]), 20)
    store = Store(output_directory)
    timeline = build_timeline(store, store.load_sources(), ZoneInfo("UTC"))
    return load_observations(store, list(timeline.spans), FRAME_SIZE)


def test_config_reaches_appearance_space_and_problem(observations):
    tracklets = build_tracklet_table(observations)
    appearances = AppearanceFeatures(
        *compute_tracklet_embeddings(observations, tracklets["tracklet_id"]),
        *np.zeros((2, len(tracklets))),
        compute_shape_features(observations, tracklets["tracklet_id"]),
    )
    config = IdentityConfig(
        appearance=AppearanceConfig(dimension_count=4),
        beam_search=BeamSearchConfig(perturbed_sample_count=3, short_day_sample_count=5),
    )
    tracklet_set = TrackletSet.from_observations(observations, tracklets, appearances, Gallery(), config)
    problem = tracklet_set.build_problem([], 3, 3)
    assert problem.config == config
    assert problem.features.shape == (3, 5)  # the last column is the log volume
    assert problem.perturbed_sample_count == 3
    assert tracklet_set.with_offline_settings().build_problem([], 3, 3).perturbed_sample_count == 5


def test_tracklet_config_controls_edge_margin(observations):
    assert not build_tracklet_table(observations)["at_edge"].any()
    assert build_tracklet_table(observations, TrackletConfig(edge_margin_lengths=10))["at_edge"].all()
