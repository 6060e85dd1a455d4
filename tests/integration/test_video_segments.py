"""Incremental runs on video files that are copied, grow, or arrive as short contiguous segments."""

import shutil

import pandas as pd
import pytest

import pigbridge
from pigbridge.store.repository import Store
from pigbridge.video.writer import write_video


def test_copied_files_are_probed_once_and_not_decoded_again(pen_harness):
    pen_harness.add_daily_videos([0, 1])
    expected = pen_harness.run()
    copied_directory = shutil.copytree(pen_harness.video_directory, pen_harness.directory / "new disk")
    for _ in range(2):
        pd.testing.assert_frame_equal(pen_harness.run(copied_directory).daily, expected.daily)
        assert (len(pen_harness.opened_files), len(pen_harness.decoded_files)) == (4, 2)


@pytest.mark.parametrize("name", ["pen_20270102_080000.ts", "pen.ts"])
def test_short_growing_file_counts_once(rendered_frames, tmp_path, name):
    write_video(tmp_path / "complete.ts", (frame[:2] for frame in rendered_frames[:30]), 5)
    content = (tmp_path / "complete.ts").read_bytes()
    for byte_count in (len(content) // 2, len(content)):
        (tmp_path / name).write_bytes(content[:byte_count])
        results = pigbridge.run(tmp_path / name, tmp_path / "out")
    assert results.pigs["pig_id"].tolist() == [1, 2, 3, 4]
    assert results.pigs["observed_s"].to_numpy() == pytest.approx(6, abs=0.3)


def test_short_segments_form_one_source_and_match_long_file(pen_harness, tmp_path):
    for index in range(18):
        pen_harness.add_video(duration_s=10, hour=8 + index / 360)
    segmented = pen_harness.run()
    assert len(Store(pen_harness.output_directory).load_sources()) == 1
    pen_harness.output_directory = tmp_path / "long"
    long_path = pen_harness.add_video(duration_s=180, name="long_20270102_080000.mp4")
    pd.testing.assert_frame_equal(pen_harness.run(long_path).pigs, segmented.pigs)


def test_new_segment_leaves_earlier_files_and_sources_untouched(pen_harness):
    for index in range(12):
        pen_harness.add_video(duration_s=10, hour=8 + index / 360)
    pen_harness.run()
    mtimes_ns = {path: path.stat().st_mtime_ns for path in pen_harness.output_directory.glob("store/observations/*")}
    pen_harness.add_video(duration_s=10, hour=9)
    pen_harness.run()
    assert len(pen_harness.opened_files) == 13
    assert mtimes_ns
    assert {path: path.stat().st_mtime_ns for path in mtimes_ns} == mtimes_ns
