"""Tracking of a stationary pig through occlusions."""

from pigbridge.tracking.tracker import Tracker
from tests.helpers.behavior_scenarios import create_lying_pig
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import create_pacing_path, to_unix_s


def test_lying_pig_keeps_tracklet_while_another_steps_over_it():
    walking_pig = SyntheticPig(path=lambda unix_s: create_pacing_path(9, 30)(unix_s)[:, ::-1] - (0, 300))
    pen, tracker, tracklet_ids = SyntheticPen([create_lying_pig(610, 350), walking_pig]), Tracker(), set()
    for analyzed in pen.iter_frames(to_unix_s(), 240, 2):
        is_lying = ~analyzed.encoded.poses["walking"]
        tracklet_ids |= set(tracker.update(analyzed.detections, analyzed.frame.time_s)[is_lying].tolist())
    assert len(tracklet_ids - {0}) == 1
