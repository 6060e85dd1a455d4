"""Runs on real video files that are killed, run out of disk space, or read a file that is still growing."""

import errno
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import pigbridge
from pigbridge.observe import job_planner
from pigbridge.store.repository import Store
from pigbridge.video.writer import write_video


@pytest.fixture(scope="module")
def long_video_path(rendered_frames, tmp_path_factory):
    """A video of three chunks at 2 Hz, which plays the rendered frames alternately forwards and backwards."""
    path = tmp_path_factory.mktemp("long") / "20270102_080000.ts"
    loop = rendered_frames[::2] + rendered_frames[::-2]
    write_video(path, ((index / 2, loop[index % 100][1]) for index in range(300)), 2)
    return path


@pytest.fixture(scope="module")
def expected_results(long_video_path, tmp_path_factory):
    """The results of an uninterrupted run."""
    return pigbridge.run(long_video_path, tmp_path_factory.mktemp("uninterrupted"))


def test_killed_run_resumes_with_same_results(long_video_path, expected_results, tmp_path):
    process = subprocess.Popen(
        [sys.executable, "-m", "pigbridge_cli", "run", long_video_path, "-o", tmp_path], stdout=subprocess.DEVNULL
    )
    while not any(source.chunk_sizes for source in Store(tmp_path).load_sources()) and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    process.wait()
    progress_s = []
    resumed = pigbridge.run(
        long_video_path,
        tmp_path,
        on_progress=lambda progress: progress_s.append(progress.done_s) if progress.stage == "Observing" else None,
    )
    assert min(progress_s) >= 60
    pd.testing.assert_frame_equal(resumed.pigs, expected_results.pigs)


def test_grown_file_resumes_with_same_results(long_video_path, expected_results, tmp_path):
    growing_path, content = tmp_path / long_video_path.name, long_video_path.read_bytes()
    growing_path.write_bytes(content[: len(content) * 2 // 3])
    assert pigbridge.run(growing_path, tmp_path / "out").pigs["observed_s"].max() < 110
    growing_path.write_bytes(content)
    pd.testing.assert_frame_equal(pigbridge.run(growing_path, tmp_path / "out").pigs, expected_results.pigs)


def test_file_being_written_is_deferred(video_path, long_video_path, tmp_path, monkeypatch):
    growing_path = Path(shutil.copy(long_video_path, tmp_path))
    monkeypatch.setattr(
        job_planner.time, "sleep", lambda _: growing_path.write_bytes(long_video_path.read_bytes() + bytes(188))
    )
    scan = job_planner.scan_files([video_path, growing_path], fps=None)
    assert (len(scan.videos), scan.growing) == (1, [growing_path])


def test_full_disk_raises_store_error_and_loses_no_data(long_video_path, expected_results, tmp_path, monkeypatch):
    original_write_bytes = Path.write_bytes

    def write_until_first_chunk(path, content):
        if list(path.parent.glob("*_000000-*.parquet")):
            original_write_bytes(path, content[:4])
            raise OSError(errno.ENOSPC, "No space left on device")
        original_write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_first_chunk)
        with pytest.raises(pigbridge.StoreError, match="No space left"):
            pigbridge.run(long_video_path, tmp_path)
    assert not list(tmp_path.rglob(".partial*"))
    pd.testing.assert_frame_equal(pigbridge.run(long_video_path, tmp_path).pigs, expected_results.pigs)
