"""Postures, huddling and feeder visits in the results."""

import pandas as pd

import pigbridge
from pigbridge import Pen
from tests.helpers.behavior_scenarios import create_lying_pig
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_store import FRAME_SIZE, create_pacing_path, record_source
from tests.helpers.video_clips import extract_clip


def create_pen_config(feeder_left_px):
    """Create a pen whose feeder zone extends from `feeder_left_px` to the right edge of the frame."""
    feeder_px = [(feeder_left_px, 0), (1280, 0), (1280, 720), (feeder_left_px, 720)]
    return Pen(timezone="UTC", camera={"size_px": FRAME_SIZE}, zones_px={"feeder": feeder_px})


def test_lying_huddling_and_visits_have_expected_daily_and_hourly_totals(tmp_path):
    adjacent_pigs = [create_lying_pig(300, y_px) for y_px in (500, 528, 556, 584)]
    pigs = [*adjacent_pigs, create_lying_pig(700, 600), SyntheticPig(path=create_pacing_path(1))]
    record_source(tmp_path, SyntheticPen(pigs, miss_probability=0, occluded_miss_probability=0), 320)
    results = pigbridge.report(tmp_path, pen=create_pen_config(1000))
    walking_index = results.daily["distance_px"].idxmax()
    assert results.daily.loc[walking_index, ["standing_s", "lying_s", "feeder_visits"]].tolist() == [320, 0, 0]
    assert results.daily["lying_s"].drop(walking_index).tolist() == [320] * 5
    for table in (results.pen, results.hourly):
        assert table[["lying_pct", "huddling_pct"]].iloc[0].tolist() == [83.3, 33.3]
    assert pigbridge.report(tmp_path, pen=create_pen_config(800)).pigs["feeder_visits"].sum() == 1


def test_time_lapse_has_no_postures(tmp_path):
    record_source(tmp_path, SyntheticPen([create_lying_pig(300, 300)]), 600, rate_hz=0.1)
    results = pigbridge.report(tmp_path, timezone="UTC")
    assert results.daily[["lying_s", "standing_s"]].isna().all(axis=None)
    assert results.pen[["lying_pct", "huddling_pct"]].isna().all(axis=None)


def test_real_video_classifies_feeding_pigs_as_standing_and_sleeping_pigs_as_lying(data_directory, tmp_path):
    clip = extract_clip(data_directory / "marked-pigs/train/20230529_155129.mp4", 0, 15, tmp_path / "clip.mp4")
    pigbridge.export(pigbridge.run(clip, tmp_path / "out").out, "csv", tmp_path / "frames.csv")
    frames = pd.read_csv(tmp_path / "frames.csv")
    assert (frames.query("x_px < 300")["posture"] == "standing").mean() > 0.8
    assert (frames.query("x_px > 450")["posture"] == "lying").mean() > 0.8


def test_detect_segment_and_bridge_return_postures(rendered_frames):
    _, image, ground_truth = rendered_frames[10]
    for detections in (pigbridge.detect(image), pigbridge.segment(image, ground_truth)):
        assert detections.data["posture"].tolist() == ["standing"] * 4
    with pigbridge.Bridge() as bridge:
        for time_s, image, _ in rendered_frames[:30]:
            pigs = bridge.update(image, time_s)
    assert pigs.data["posture"].tolist() == ["standing"] * 4
