"""The camera rules: frozen and dark video."""

import numpy as np
import pytest

from pigbridge.health import pen_rules
from tests.helpers.behavior_scenarios import create_lying_pig, create_walking_pig, feed_frames
from tests.helpers.synthetic_detections import SyntheticPen
from tests.helpers.synthetic_store import to_unix_s


@pytest.mark.parametrize(
    ("frozen_s", "expected"),
    [([700, 0, 0], True), ([700, 0, 5], True), ([700, 0, 700], False), ([400, 400, 5], False)],
)
def test_recovered_camera_must_reach_fault_threshold_again(frozen_s, expected):
    frozen_s = np.array(frozen_s)
    assert pen_rules._has_recovered(frozen_s, 3600 - frozen_s, 600, was_open=False) == expected


def test_dark_video_at_noon_opens_alert_within_one_hour(pen_harness):
    pen, alerts = SyntheticPen([create_walking_pig(0)], dark_intervals=[(to_unix_s(0, 12.1), np.inf)]), []
    with pen_harness.create_bridge(on_alert=alerts.append) as bridge:
        list(feed_frames(pen_harness, bridge, pen, 12, 0.55))
    assert [alert.rule for alert in alerts] == ["dark"]


def test_frozen_video_opens_alert(pen_harness, monkeypatch):
    monkeypatch.setattr("tests.helpers.synthetic_detections.FRAME_CHANGE", 0)
    pen_harness.add_video(SyntheticPen([create_lying_pig(300, 300)]), 720, fps=0.5)
    assert [alert.reason for alert in pen_harness.run().alerts] == ["the picture was frozen for 12 minutes"]
