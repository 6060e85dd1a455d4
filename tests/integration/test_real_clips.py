"""`pigbridge.run` on short clips from real barns."""

import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from tests.helpers.diagnostics import has_diagnostic, list_codes


def test_overhead_clip_gives_fifteen_pigs(data_directory, tmp_path):
    results = pigbridge.run(data_directory / "clips/overhead_15_pigs.mp4", tmp_path)
    assert 14 <= len(results.pigs) <= 16
    assert not has_diagnostic(results, DiagnosticCode.LOW_DETECTION_CONFIDENCE)


def test_deep_barn_clip_warns_of_missed_pigs(data_directory, tmp_path):
    results = pigbridge.run(data_directory / "clips/deep_barn_night.mp4", tmp_path, rate_hz=1)
    assert has_diagnostic(results, DiagnosticCode.LOW_DETECTION_CONFIDENCE)


@pytest.mark.parametrize("clip", ["oblique_day", "oblique_night"])
def test_oblique_camera_gives_no_weights_and_states_reason(data_directory, tmp_path, clip):
    results = pigbridge.run(data_directory / f"clips/{clip}.mp4", tmp_path, mean_weight_kg=90)
    assert results.pigs["weight_kg"].isna().all()
    assert list_codes(results)[-1] in (DiagnosticCode.WEIGHT_CAMERA_OBLIQUE, DiagnosticCode.WEIGHT_PIXELS_NOT_SQUARE)
    assert pigbridge.report(tmp_path, pixel_aspect=1.45).pigs["weight_kg"].isna().all()


def test_scale_without_pixel_aspect_is_rejected_for_non_square_pixels(data_directory, tmp_path):
    with pytest.raises(pigbridge.InputError, match="--pixel-aspect"):
        pigbridge.run(data_directory / "clips/oblique_day.mp4", tmp_path, px_per_m=100)


def test_clips_from_two_cameras_are_rejected(data_directory, tmp_path):
    with pytest.raises(pigbridge.InputError, match=r"different cameras.*pattern"):
        pigbridge.run(str(data_directory / "clips/oblique_*.mp4"), tmp_path)
