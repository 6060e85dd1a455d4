"""Locking of the store."""

import shutil

import pytest

import pigbridge
from pigbridge.store.repository import Store


def test_writing_lock_rejects_second_writer_but_allows_report(video_path, run_results, tmp_path):
    output_directory = shutil.copytree(run_results.out, tmp_path / "out")
    with Store(output_directory).lock_for_recording():
        with pytest.raises(pigbridge.StoreError, match="Another pigbridge"):
            pigbridge.run(video_path, output_directory)
        assert len(pigbridge.report(output_directory).pigs) == 4
