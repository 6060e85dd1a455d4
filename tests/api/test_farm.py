import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from pigbridge import InputError
from pigbridge.api.farm import FarmConfig, run_farm
from tests.helpers.dask_cluster import DaskCluster
from tests.helpers.network import wait_until

REPOSITORY_ROOT = Path(__file__).parents[2]


def write_farm_file(directory, video_path):
    """Create a farm with two pens that use a copy of the video, and one whose video is missing."""
    directory.mkdir()
    shutil.copy(video_path, directory)
    pen_tables = "".join(
        f"[pens.{name}]\nvideo = '{video}'\nmean_weight_kg = 60\n"
        for name, video in (("bad", "missing.mp4"), ("a", video_path.name), ("b", "*.mp4"))
    )
    (directory / "farm.toml").write_text(pen_tables)
    return directory / "farm.toml"


def test_example_farm_file_loads():
    assert FarmConfig.load(REPOSITORY_ROOT / "calib/farm.toml").has_streams


def test_pen_name_cannot_escape_output_directory(tmp_path):
    (tmp_path / "farm.toml").write_text("[pens.'../up']\nvideo = 'a.mp4'")
    with pytest.raises(InputError, match="pens"):
        FarmConfig.load(tmp_path / "farm.toml")


def test_failing_stream_restarts_and_is_listed_first(tmp_path, monkeypatch, browser_page):
    stop, failed_urls = threading.Event(), []

    def run_fake_stream(url, output_directory, **_):
        if output_directory.name == "healthy":
            stop.wait()
            return SimpleNamespace(unreadable=[])
        failed_urls.append(url)
        if len(failed_urls) == 2:
            stop.set()
        raise RuntimeError(url)

    monkeypatch.setattr("pigbridge.api.farm.run", run_fake_stream)
    pen_tables = "".join(
        f"[pens.{name}]\nvideo = 'rtsp://me:s3cret@127.0.0.1/{name}'\n" for name in ("healthy", "broken")
    )
    (tmp_path / "farm.toml").write_text(pen_tables)
    assert run_farm(FarmConfig.load(tmp_path / "farm.toml"), stop=stop)["error"].notna().tolist() == [False, True]
    assert len(failed_urls) == 2
    browser_page.goto((tmp_path / "reports/farm.html").as_uri())
    assert browser_page.locator("tr b").all_inner_texts() == ["broken", "healthy"]
    assert "s3cret" not in browser_page.content()


def test_cluster_that_loses_worker_matches_local_results(run_cli, video_path, tmp_path):
    result = run_cli("farm", write_farm_file(tmp_path / "local", video_path))
    local_summary = pd.read_csv(tmp_path / "local/reports/farm.csv").set_index("pen")
    assert result.exit_code == 3
    assert "missing.mp4 does not exist" in local_summary["error"]["bad"]
    assert local_summary["pigs_seen"].tolist()[1:] == [4, 4]

    farm = FarmConfig.load(write_farm_file(tmp_path / "cluster", video_path))
    with DaskCluster() as cluster:
        first_worker = cluster.start_worker()
        farm_thread = threading.Thread(target=run_farm, args=(farm,), kwargs={"scheduler": cluster.address})
        farm_thread.start()
        wait_until(lambda: list(farm.out.glob("*/store/pigbridge.sqlite")))
        first_worker.kill()
        cluster.start_worker()
        farm_thread.join()
    for name in ("a/pigs.csv", "b/daily/2027-01-02.csv"):
        assert (farm.out / name).read_bytes() == (tmp_path / "local/reports" / name).read_bytes()
