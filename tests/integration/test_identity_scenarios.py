"""Identity from observations to reports, under occlusion, missing video, events, corrections and RFID reads."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest

import pigbridge
from pigbridge import Pen
from pigbridge.api.report import load_current_results
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.identity_scenarios import create_lane_change_path
from tests.helpers.pen_harness import assert_same_days
from tests.helpers.synthetic_detections import SyntheticPen, SyntheticPig
from tests.helpers.synthetic_scene import BODY_AREA_PX
from tests.helpers.synthetic_store import FRAME_SIZE, MIN_TRACKING_RATE_HZ, create_pacing_path, record_source, to_unix_s
from tests.helpers.video_clips import extract_clip

START_S = to_unix_s()
VIDEO_GAPS = [pytest.param({"hour": 9.1}, id="one hour"), pytest.param({"day": 1}, id="overnight")]


def run_report(output_directory, **options):
    return pigbridge.report(output_directory, **{"timezone": "UTC"} | options)


def get_sizes_by_id(results, day=-1):
    """Return each pig's relative volume, which identifies the simulated animal."""
    rows = results.daily[results.daily["date"] == results.pen["date"].iloc[day]].dropna(subset="area_px")
    return dict(zip(rows["pig_id"], ((rows["area_px"] / BODY_AREA_PX) ** 1.5).round(2), strict=True))


def create_pen(marks=(None,) * 4, lanes=(0, 1, 2, 3), **pen_fields):
    """Create pigs that differ by 1% in volume. With `miss_probability=0`, their IDs and visible times are exact."""
    pigs = [
        SyntheticPig(mark, 1 + index / 100, path=create_pacing_path(lane * 2, phase_s=7 * index))
        for index, (mark, lane) in enumerate(zip(marks, lanes, strict=True))
    ]
    return SyntheticPen(pigs, **pen_fields)


def create_occluded_crossing_pen(marks):
    """Create three pigs, two of which exchange lanes during a ten-second occlusion."""
    occlusion_s = START_S + 20, START_S + 30
    pigs = [
        SyntheticPig(marks[0], 1.0, path=create_lane_change_path(occlusion_s, 3, 3.5), hidden_intervals=[occlusion_s]),
        SyntheticPig(marks[1], 1.01, path=create_lane_change_path(occlusion_s, 3.5, 3), hidden_intervals=[occlusion_s]),
        SyntheticPig(marks[2], 1.02, path=create_pacing_path(8)),
    ]
    return SyntheticPen(pigs, miss_probability=0)


def report_shuffled_pen(output_directory, marks, resume_time):
    """Report on pigs that are in other lanes when the video resumes."""
    record_source(output_directory, create_pen(marks, miss_probability=0), 120)
    record_source(output_directory, create_pen(marks, lanes=(2, 3, 1, 0)), 120, **resume_time)
    return run_report(output_directory)


def write_events(directory, rows_text, **pen_fields):
    """Write an events file, and return a `Pen` that uses it."""
    (directory / "events.csv").write_text("time,event,pig,x_px,y_px\n" + rows_text)
    return Pen(events=directory / "events.csv", camera={"size_px": FRAME_SIZE}, **pen_fields)


def test_tracklets_are_associated_across_detection_gaps(tmp_path):
    """The gaps are just longer than the tracker's timeout."""
    gaps_s = [(START_S + offset_s, START_S + offset_s + 3) for offset_s in (17, 37)]
    pigs = [SyntheticPig(path=create_pacing_path(2 * lane), hidden_intervals=gaps_s) for lane in range(4)]
    record_source(tmp_path, SyntheticPen(pigs, miss_probability=0), 60, rate_hz=5)
    results = run_report(tmp_path)
    assert results.pigs["observed_s"].tolist() == [54] * 4
    assert results.pigs["identity_confidence"].min() > 0.85


def test_occluded_crossing_is_resolved_with_marks_and_uncertain_without(tmp_path):
    record_source(tmp_path / "marked", create_occluded_crossing_pen((1, 2, 3)), 60)
    record_source(tmp_path / "unmarked", create_occluded_crossing_pen((None,) * 3), 60)
    marked, unmarked = run_report(tmp_path / "marked"), run_report(tmp_path / "unmarked")
    pigbridge.export(marked.out, "mot", tmp_path / "mot.txt")
    rows = np.loadtxt(tmp_path / "mot.txt", delimiter=",")
    tops_px = rows[rows[:, 1] == 2][:, 3]
    assert abs(tops_px[-1] - tops_px[0]) == pytest.approx(30, abs=2)
    assert marked.pigs["identity_confidence"].min() > 0.85
    assert unmarked.pigs["identity_confidence"].tolist()[0] > 0.9
    assert unmarked.pigs["identity_confidence"].tolist()[1] < 0.9
    assert "Uncertain matches" in (unmarked.out / "report.html").read_text()


@pytest.mark.parametrize("resume_time", VIDEO_GAPS)
def test_pigs_are_reidentified_after_video_gap_with_marks_and_uncertain_without(tmp_path, resume_time):
    marked = report_shuffled_pen(tmp_path / "marked", (1, 2, 3, 4), resume_time)
    unmarked = report_shuffled_pen(tmp_path / "unmarked", (None,) * 4, resume_time)
    assert get_sizes_by_id(marked) == {1: 1.0, 2: 1.01, 3: 1.02, 4: 1.03}
    assert marked.daily["identity_confidence"].min() > 0.85
    assert unmarked.daily["identity_confidence"].tail(4).mean() < 0.7
    assert has_diagnostic(unmarked, DiagnosticCode.LOW_IDENTITY_CONFIDENCE, has_painted_numbers=False)


@pytest.mark.parametrize("resume_time", VIDEO_GAPS)
def test_every_unmarked_pig_has_low_confidence_after_video_gap(tmp_path, resume_time):
    assert report_shuffled_pen(tmp_path, (None,) * 4, resume_time).daily["identity_confidence"].tail(4).max() < 0.7


def test_adding_day_leaves_earlier_rows_unchanged(tmp_path):
    record_source(tmp_path, create_pen(), 120)
    expected = run_report(tmp_path, mean_weight_kg=60).daily
    record_source(tmp_path, create_pen(lanes=(3, 2, 1, 0)), 120, day=1)
    assert_same_days(run_report(tmp_path, mean_weight_kg=60).daily.head(4), expected)


def test_stationary_pig_keeps_identity_through_hour_of_occlusion(tmp_path):
    def create_stationary_path(x_px):
        return lambda unix_s: np.full((len(unix_s), 2), (x_px, 600))

    occlusions_s = [(START_S + 100, START_S + 3700)]
    sleeping_pigs = [
        SyntheticPig(size=size, path=create_stationary_path(x_px), hidden_intervals=occlusions_s)
        for x_px, size in ((300, 1.0), (700, 1.01))
    ]
    walking_pig = SyntheticPig(size=1.02, path=create_pacing_path(1, speed_px_s=10))
    pen = SyntheticPen([*sleeping_pigs, walking_pig], miss_probability=0)
    record_source(tmp_path, pen, 3800, rate_hz=MIN_TRACKING_RATE_HZ)
    pigs = run_report(tmp_path).pigs
    assert sorted(pigs["observed_s"]) == [200, 200, 3800]
    assert pigs["identity_confidence"].min() > 0.85


@pytest.mark.parametrize(
    ("head_count", "row_count", "code", "parameters"),
    [
        (6, 4, DiagnosticCode.PIGS_MISSING, {"pig_count": 4}),
        (3, 3, DiagnosticCode.HEAD_COUNT_EXCEEDED, {"visible_count": 4}),
    ],
)
def test_wrong_head_count_is_reported(tmp_path, head_count, row_count, code, parameters):
    record_source(tmp_path, create_pen(miss_probability=0), 60)
    results = run_report(tmp_path, pigs=head_count)
    assert results.pigs["observed_s"].tolist() == [60] * row_count
    assert has_diagnostic(results, code, expected_count=head_count, **parameters)


def test_briefly_detected_person_gets_no_row(tmp_path):
    person = SyntheticPig(path=create_pacing_path(9, 60), from_s=START_S + 100, to_s=START_S + 130, confidence=0.45)
    record_source(tmp_path, SyntheticPen([*create_pen().pigs, person], miss_probability=0), 300)
    assert run_report(tmp_path).pigs["observed_s"].tolist() == [300] * 4


def test_pigs_outside_pen_outline_are_excluded(tmp_path):
    record_source(tmp_path, create_pen(), 60)
    pen = Pen(camera={"size_px": (640, 360)}, outline_px=[(0, 0), (640, 0), (640, 180), (0, 180)])
    assert len(run_report(tmp_path, pen=pen).pigs) == 3


def test_departed_pig_has_no_later_rows_and_new_pig_gets_new_id(tmp_path):
    *remaining_pigs, departing_pig = create_pen((1, 2, 3, 4)).pigs
    new_pig = SyntheticPig(9, path=create_pacing_path(8), from_s=to_unix_s(day=2, hour=0))
    pigs = [*remaining_pigs, replace(departing_pig, to_s=to_unix_s(hour=24)), new_pig]
    for day in range(3):
        record_source(tmp_path, SyntheticPen(pigs, miss_probability=0), 120, day=day)
    pen = write_events(tmp_path, "2027-01-02,left,Dot,,\n2027-01-04,joined,,,", pigs=4, names={4: "Dot"})
    assert run_report(tmp_path, pen=pen).daily["pig_id"].tolist() == [1, 2, 3, 4, 1, 2, 3, 1, 2, 3, 5]


def test_corrections_identify_pigs_by_time_and_position(tmp_path):
    record_source(tmp_path, create_pen(miss_probability=0), 120)
    record_source(tmp_path, create_pen(lanes=(1, 0, 2, 3)), 120, day=1)
    positions_px = create_pen(lanes=(1, 0, 2, 3)).get_ground_truth(to_unix_s(day=1) + 10).centres_px
    lines = [f"2027-01-03 08:00:10,is,{pig_id},{x},{y}" for pig_id, (x, y) in enumerate(positions_px, start=1)]
    results = run_report(tmp_path, pen=write_events(tmp_path, "\n".join([*lines, "2027-01-03 08:00:10,is,1,1200,700"])))
    assert get_sizes_by_id(results) == get_sizes_by_id(results, 0)
    assert results.daily["identity_confidence"].min() > 0.9
    assert has_diagnostic(results, DiagnosticCode.CORRECTION_WITHOUT_DETECTION, location="events.csv, row 6")


def test_rfid_reads_name_unmarked_pigs_and_resolve_earlier_crossing(tmp_path):
    record_source(tmp_path, create_occluded_crossing_pen((None,) * 3), 60)
    (tmp_path / "rfid.csv").write_text("time,tag,zone\n2027-01-02 08:00:05,A,feeder\n2027-01-02 08:00:55,A,drinker\n")
    zones_px = {
        name: [(0, y - 12), (1280, y - 12), (1280, y + 12), (0, y + 12)]
        for name, y in (("feeder", 240), ("drinker", 270))
    }
    results = run_report(
        tmp_path, pen=Pen(rfid=tmp_path / "rfid.csv", zones_px=zones_px, camera={"size_px": FRAME_SIZE})
    )
    tagged_pig = results.pigs.set_index("name").loc["A"]
    assert (tagged_pig["feeder_s"], tagged_pig["drinker_s"]) == (20, 30)
    assert tagged_pig["identity_confidence"] > 0.9


def test_embeddings_of_different_models_are_not_compared(tmp_path):
    """The new model gives each pig the embedding that the old one gave its neighbour."""
    pigs = [SyntheticPig(index, path=create_pacing_path(2 * index)) for index in range(4)]
    record_source(tmp_path, SyntheticPen(pigs), 40, embedding_model_id="old")
    record_source(
        tmp_path,
        SyntheticPen([replace(pig, mark=(pig.mark + 1) % 4) for pig in pigs]),
        40,
        day=1,
        embedding_model_id="new",
    )
    assert run_report(tmp_path).daily["identity_confidence"].tail(4).max() < 0.7


def test_real_unmarked_clip_is_fully_assigned_without_position_jumps(data_directory, tmp_path):
    results = pigbridge.run(data_directory / "clips/overhead_15_pigs.mp4", tmp_path)
    pigbridge.export(tmp_path, "csv", tmp_path / "frames.csv")
    frames = pd.read_csv(tmp_path / "frames.csv")
    assert frames.groupby("pig_id")[["x_px", "y_px"]].diff().abs().max(axis=None) < 200
    assert not has_diagnostic(results, DiagnosticCode.TRACKS_UNASSIGNED)


def test_fragments_behind_beam_are_not_counted_as_pigs(data_directory, tmp_path):
    def draw_beam(image):
        return cv2.rectangle(image, (185, 0), (215, 480), (88, 88, 80), -1)

    clip = extract_clip(data_directory / "marked-pigs/test/undated_b.mp4", 12, 20, tmp_path / "beam.mp4", draw_beam)
    results = pigbridge.run(clip, tmp_path / "out")
    assert load_current_results(results.out).days[0].head_count == 7
    assert results.pigs["area_px"].min() > 3500


def test_wall_is_rejected_and_stationary_pigs_are_kept_with_low_confidence(data_directory, tmp_path):
    names = "20230526_144810.mp4", "20230531_181621.mp4"
    clips = [extract_clip(data_directory / "marked-pigs/train" / name, 0, 12, tmp_path / name) for name in names]
    results = pigbridge.run(clips, tmp_path / "out", timezone="UTC")
    pigbridge.export(results.out, "csv", tmp_path / "frames.csv", video=names[1])
    positions_px = pd.read_csv(tmp_path / "frames.csv").groupby("pig_id")[["x_px", "y_px"]].median()
    assert positions_px["x_px"].max() < 570
    assert len(positions_px) >= 4
    assert results.daily.dropna(subset="area_px")["identity_confidence"].tail(len(positions_px)).max() < 0.7
