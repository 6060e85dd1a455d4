"""A farm that is copied or moved uses its own pen file, sheets and videos."""

import shutil

import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.pen.settings import InferenceOptions, Settings
from pigbridge.store.repository import Store
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.pen_harness import PenHarness, get_mean_weights


@pytest.fixture
def farm_directory(tmp_path):
    """A directory with a pen file, a model, a video, and an output directory that has only settings."""
    directory = tmp_path / "farm"
    (directory / "out/store").mkdir(parents=True)
    for name in ("pen.toml", "own.onnx", "video.mp4"):
        (directory / name).touch()
    options = InferenceOptions(model=directory / "own.onnx")
    Settings().with_updates(directory / "pen.toml", inference_options=options).save(Store(directory / "out"))
    return directory


def test_copied_and_moved_farms_read_their_own_files(tmp_path):
    with PenHarness(tmp_path / "farm") as harness:
        harness.write_sheet("weights", "2027-01-02,,30")
        harness.add_video(duration_s=20)
        harness.run()
    copied_directory = shutil.copytree(harness.directory, tmp_path / "copy")
    (copied_directory / "weights.csv").write_text("date,pig,weight_kg\n2027-01-02,,40\n")
    assert get_mean_weights(pigbridge.report(copied_directory / "out")) == {0: 40}
    moved_directory = harness.directory.rename(tmp_path / "moved")
    with (moved_directory / "pen.toml").open("a") as file:
        file.write('[names]\n1 = "Bella"')
    results = pigbridge.report(moved_directory / "out")
    assert (results.pigs["name"][0], get_mean_weights(results)) == ("Bella", {0: 30})

    (moved_directory / "pen.toml").unlink()
    for source in (pigbridge.status(results.out), pigbridge.report(results.out)):
        assert has_diagnostic(source, DiagnosticCode.PEN_FILE_MISSING, path=str(moved_directory / "pen.toml"))
    assert "notifications have stopped" in (results.out / "report.html").read_text()


def test_model_and_video_follow_repeated_moves(farm_directory, tmp_path):
    directory = farm_directory
    for name in ("second", "third"):
        directory = directory.rename(tmp_path / name)
        settings = Settings.load(Store(directory / "out"))
        assert settings.inference_options.model == directory / "own.onnx"
        assert settings.find_video_file(str(farm_directory / "video.mp4")) == directory / "video.mp4"
        settings.save(Store(directory / "out"))


def test_only_moved_output_directory_falls_back_to_original_files(farm_directory, tmp_path):
    copied_directory = shutil.copytree(farm_directory / "out", tmp_path / "copy/out")
    assert Settings.load(Store(copied_directory)).missing_pen_path == tmp_path / "copy/pen.toml"
    moved_directory = (farm_directory / "out").rename(tmp_path / "out")
    assert Settings.load(Store(moved_directory)).pen_path == farm_directory / "pen.toml"


def test_symlink_to_output_directory_finds_same_files(farm_directory, tmp_path):
    (tmp_path / "link").symlink_to(farm_directory / "out")
    assert Settings.load(Store(tmp_path / "link")) == Settings.load(Store(farm_directory / "out"))


def test_saved_pen_file_without_read_permission_counts_as_missing(farm_directory, monkeypatch):
    pen_path = farm_directory / "pen.toml"
    pen_path.write_text("pigs = 5")
    monkeypatch.setattr("os.access", lambda path, _: path != pen_path)
    settings = Settings.load(Store(farm_directory / "out")).with_updates()
    assert (settings.missing_pen_path, settings.pen.pigs) == (pen_path, None)
