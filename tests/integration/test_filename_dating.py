"""How `run` dates and orders videos by their file names."""

from datetime import UTC, datetime

import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic


@pytest.mark.parametrize("template", ["{}.avi", "pen3_20270102_{:04}.mp4"])
def test_numbered_parts_are_contiguous_from_explicit_start(pen_harness, template):
    names = [
        pen_harness.add_video(duration_s=3, hour=8 + part / 1200, name=template.format(part + 1)).name
        for part in range(12)
    ]
    assert pen_harness.run().pen.empty
    assert pen_harness.decoded_files == names
    pen_harness.run(start="2027-01-02T08:00:00")
    assert pigbridge.status(pen_harness.output_directory).last_video_at == datetime(2027, 1, 2, 8, 0, 36, tzinfo=UTC)


def test_parts_with_same_filename_time_are_contiguous(pen_harness):
    for part in range(3):
        pen_harness.add_video(duration_s=18, hour=8 + part / 200, name=f"20270102_080000_{part + 9}.mp4")
    pen_harness.run()
    assert pigbridge.status(pen_harness.output_directory).last_video_at == datetime(2027, 1, 2, 8, 0, 54, tzinfo=UTC)


@pytest.mark.parametrize("resolved_by", ["later file", "--start"])
def test_ambiguous_date_stays_undated_until_resolved(pen_harness, resolved_by):
    pen_harness.add_video(duration_s=10, day=9, name="11-01-2027 08.00.00.mp4")
    pen_harness.add_video(duration_s=10, day=10, name="12-01-2027 08.00.00.mp4")
    results = pen_harness.run()
    assert results.pen.empty
    possible_starts = ["2027-01-11T08:00:00", "2027-11-01T08:00:00"]
    assert has_diagnostic(results, DiagnosticCode.VIDEO_DATE_AMBIGUOUS, possible_starts=possible_starts)
    if resolved_by == "--start":
        results = pen_harness.run(start="2027-01-11T08:00:00")
    else:
        pen_harness.add_video(duration_s=10, day=11, name="13-01-2027 08.00.00.mp4")
        results = pen_harness.run()
    assert [str(day) for day in results.pen["date"][:2]] == ["2027-01-11", "2027-01-12"]
    assert len(pen_harness.decoded_files) == len(set(pen_harness.decoded_files))


def test_frigate_segments_form_one_recording_in_utc(pen_harness):
    (pen_harness.video_directory / "2027-01-02/23/pen3").mkdir(parents=True)
    for second in (0, 10, 20):
        pen_harness.add_video(duration_s=10, hour=23.5 + second / 3600, name=f"2027-01-02/23/pen3/30.{second:02}.mp4")
    results = pen_harness.run(pen=None, timezone="Europe/Copenhagen")
    assert ([str(day) for day in results.pen["date"]], len(results.pigs)) == (["2027-01-03"], 5)
    assert pigbridge.status(pen_harness.output_directory).last_video_at == datetime(2027, 1, 2, 23, 30, 30, tzinfo=UTC)
