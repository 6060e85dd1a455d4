"""The options that shape observations: they are saved, apply to new video, and `reprocess` applies them to all."""

import copy
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pigbridge
from pigbridge.api import inference_options, run
from pigbridge.api.farm import FarmPenConfig, _run_pen
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.store.repository import Store
from pigbridge.vision.model import resolve_model
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.fault_injection import SimulatedKill
from tests.helpers.pen_harness import get_sizes_by_pig_id


@pytest.fixture
def model_fingerprints(monkeypatch):
    """Fake fingerprints by file name, where None is the bundled model. Every model runs the bundled network."""
    fingerprints = {None: "bundled", "own.onnx": "own"}

    def resolve_fake_model(model, *arguments, **keywords):
        if isinstance(model, pigbridge.Model):
            return model
        fake_model = copy.copy(resolve_model(None, *arguments, **keywords))
        fake_model.path, fake_model.fingerprint = Path(model or fake_model.path), fingerprints[model and model.name]
        return fake_model

    monkeypatch.setattr(inference_options, "resolve_model", resolve_fake_model)
    monkeypatch.setattr("pigbridge.api.farm.resolve_model", resolve_fake_model)
    return fingerprints


def list_config_values(harness, field):
    """List one field of each source's inference configuration, in the order of its video's name."""
    sources = sorted(Store(harness.output_directory).load_sources(), key=lambda source: source.clips[0].name)
    return [getattr(source.inference_config, field) for source in sources]


def write_tracks(path, pig_id):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"1,{pig_id},10,10,50,50\n")
    return path


@pytest.mark.parametrize(
    ("options", "flag", "field", "saved_value", "default_value"),
    [
        ({"fps": 0.5}, "--fps", "fps", 0.5, None),
        ({"rate_hz": 0}, "--rate", "rate_hz", 0, 5),
        ({"masks": "all"}, "--masks", "has_all_masks", True, False),
    ],
)
def test_option_is_saved_until_forgotten(pen_harness, options, flag, field, saved_value, default_value):
    pen_harness.add_video(duration_s=5)
    pen_harness.run(**options)
    pen_harness.add_video(duration_s=5, day=1)
    results = pen_harness.run()
    assert has_diagnostic(results, DiagnosticCode.SAVED_FPS_APPLIED, other_count=0) == (field == "fps")
    assert pigbridge.status(results.out).made_with["options"][flag] == next(iter(options.values()))
    pigbridge.forget(results.out, option=flag)
    pen_harness.add_video(duration_s=5, day=2)
    pen_harness.run()
    assert list_config_values(pen_harness, field) == [saved_value, saved_value, default_value]
    assert len(pen_harness.decoded_files) == 3


def test_changed_option_replaces_observations_only_of_named_file(pen_harness):
    first_video, _ = (pen_harness.add_video(duration_s=5, day=day) for day in (0, 1))
    pen_harness.run()
    results = pen_harness.run(fps=2)
    assert has_diagnostic(results, DiagnosticCode.VIDEO_NOT_REPROCESSED, options=["--fps"], other_count=1)
    pen_harness.run(first_video)
    assert list_config_values(pen_harness, "fps") == [None, None]
    pen_harness.run(first_video, fps=2)
    assert list_config_values(pen_harness, "fps") == [2, None]


def test_grown_file_keeps_its_own_fps(pen_harness):
    pen_harness.run(pen_harness.add_video(duration_s=5), fps=0.5)
    pen_harness.run(pen_harness.add_video(duration_s=5, day=1), fps=2)
    pen_harness.add_video(duration_s=10)
    pen_harness.run()
    assert (list_config_values(pen_harness, "fps"), len(pen_harness.decoded_files)) == ([0.5, 2], 3)


def test_new_model_applies_to_new_video_until_reprocess(pen_harness, model_fingerprints):
    first_video = pen_harness.add_video(duration_s=20)
    expected_sizes = get_sizes_by_pig_id(pen_harness.run())
    model_fingerprints[None] = "upgraded"
    pen_harness.add_video(duration_s=5, day=1)
    pen_harness.run()
    model_path = pen_harness.directory / "own.onnx"
    model_path.touch()
    results = pen_harness.run(first_video, model=model_path)
    assert has_diagnostic(results, DiagnosticCode.VIDEO_NOT_REPROCESSED, options=["--model"])
    assert list_config_values(pen_harness, "model") == ["bundled", "upgraded"]
    assert get_sizes_by_pig_id(pen_harness.run(reprocess=True), 0) == expected_sizes
    assert list_config_values(pen_harness, "model") == ["own", "own"]
    model_path.unlink()
    with pytest.raises(pigbridge.InputError, match=r"saved --model .*own\.onnx does not exist.*forget"):
        pen_harness.run()


def test_farm_pen_keeps_saved_options(pen_harness, model_fingerprints):
    model_path = pen_harness.directory / "own.onnx"
    model_path.touch()
    for day, keys in enumerate(({"model": model_path, "rate_hz": 3}, {})):
        pen_harness.add_video(duration_s=5, day=day)
        config = FarmPenConfig(video=str(pen_harness.video_directory), **keys)
        assert not _run_pen(config, pen_harness.output_directory, None, "UTC").failed
    assert (list_config_values(pen_harness, "model"), list_config_values(pen_harness, "rate_hz")) == (
        ["own"] * 2,
        [3] * 2,
    )


def test_reprocess_starts_from_first_frame_and_plain_run_finishes_it(pen_harness):
    pen_harness.add_video(duration_s=130)
    expected, progress_s = pen_harness.run().pigs, []

    def kill_in_second_chunk(progress):
        progress_s.append(progress.done_s)
        if progress.done_s > 70:
            raise SimulatedKill

    with pytest.raises(SimulatedKill):
        pen_harness.run(reprocess=True, on_progress=kill_in_second_chunk)
    assert progress_s[0] == 0
    pd.testing.assert_frame_equal(pen_harness.run().pigs, expected)
    assert len(Store(pen_harness.output_directory).load_sources()) == 1


def test_saved_tracks_file_applies_only_to_its_video(pen_harness, monkeypatch):
    monkeypatch.setattr(run, "count_frames", lambda _: 5)
    first_video = pen_harness.add_video(duration_s=5)
    tracks_path = write_tracks(pen_harness.directory / "tracks.txt", 7)
    pen_harness.run(tracks=tracks_path)
    (fingerprint,) = list_config_values(pen_harness, "mot_fingerprint")
    write_tracks(tracks_path, 8)
    second_video = pen_harness.add_video(duration_s=5, day=1)
    results = pen_harness.run()
    assert list_config_values(pen_harness, "mot_fingerprint") == [fingerprint, None]
    assert has_diagnostic(results, DiagnosticCode.SAVED_TRACKS_NOT_APPLIED, file_name=second_video.name)
    assert has_diagnostic(results, DiagnosticCode.VIDEO_NOT_REPROCESSED, file_name=first_video.name)
    pen_harness.run(first_video, reprocess=True)
    assert list_config_values(pen_harness, "mot_fingerprint")[0] not in (fingerprint, None)


def test_saved_tracks_directory_must_have_each_new_video(pen_harness, monkeypatch):
    monkeypatch.setattr(run, "count_frames", lambda _: 5)
    tracks_directory = pen_harness.directory / "tracks"
    first_tracks = write_tracks(tracks_directory / f"{pen_harness.add_video(duration_s=5).stem}.txt", 7)
    pen_harness.run(tracks=tracks_directory)
    second_video = pen_harness.add_video(duration_s=5, day=1)
    with pytest.raises(pigbridge.InputError, match=f"saved --tracks .* has no tracks for .*{second_video.name}"):
        pen_harness.run()
    shutil.copy(first_tracks, tracks_directory / f"{second_video.stem}.txt")
    pen_harness.run()
    write_tracks(first_tracks, 8)
    pen_harness.run(tracks=tracks_directory)
    assert list_config_values(pen_harness, "has_external_ids") == [True, True]
    assert pen_harness.decoded_files == [f"{first_tracks.stem}.mp4", second_video.name, f"{first_tracks.stem}.mp4"]


def test_file_keeps_its_own_fps_when_another_option_changes(pen_harness):
    first_video = pen_harness.add_video(duration_s=5)
    pen_harness.run(first_video, fps=0.5)
    pen_harness.run(pen_harness.add_video(duration_s=5, day=1), fps=2)
    pen_harness.run(first_video, masks="all")
    assert list_config_values(pen_harness, "has_all_masks") == [True, False]
    assert list_config_values(pen_harness, "fps") == [0.5, 2]
