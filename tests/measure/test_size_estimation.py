"""Size estimation from synthetic views."""

import numpy as np
import pytest

from pigbridge.measure.silhouette import measure_silhouette
from pigbridge.measure.size_estimation import SizeEstimator
from pigbridge.measure.size_perspective import SizePerspective, build_view_terms
from pigbridge.measure.view_selection import VIEW_DTYPE, find_snout_index
from pigbridge.store.chunk import CONTOUR_DTYPE
from tests.helpers.synthetic_scene import BODY_CONTOUR
from tests.helpers.synthetic_store import FRAME_SIZE


def test_corrected_size_is_independent_of_head_pose():
    """Pig 1 always has its head down and pig 2 never does. The other pigs vary, which lets the effect be fitted."""
    rng, views = np.random.default_rng(0), np.zeros(200, VIEW_DTYPE)
    views["tracklet_id"] = views["pig_id"] = np.arange(200) % 5 + 1
    views["time_s"], views["refinement_offset"] = 10 * np.arange(200), np.nan
    head_extensions = np.select([views["pig_id"] == 1, views["pig_id"] == 2], [0.3, 1], rng.uniform(0.3, 1, 200))
    pose_terms = []
    for index, head_extension in enumerate(head_extensions):
        contour = BODY_CONTOUR + rng.normal(0, 0.2, BODY_CONTOUR.shape)
        contour[:, 0] -= (1 - head_extension) * np.maximum(contour[:, 0] - 10, 0)
        silhouette = measure_silhouette(contour, find_snout_index(contour, 0))
        views["features"][index] = silhouette.features
        pose_terms.append(silhouette.pose_terms)
    views["terms"] = build_view_terms(
        FRAME_SIZE, np.full((200, 2), 400), np.zeros(200, CONTOUR_DTYPE), pose_terms, is_refined=False
    )
    estimator = SizeEstimator.from_views(views, SizePerspective(is_floor_calibrated=False))
    head_down, head_up = (views["pig_id"] == pig_id for pig_id in (1, 2))
    assert views["features"][head_up, 0].mean() - views["features"][head_down, 0].mean() > 0.12
    assert estimator.log_volumes[head_up].mean() == pytest.approx(estimator.log_volumes[head_down].mean(), abs=0.02)
