"""`run` on files that are corrupt, truncated, frozen, resized or sped up."""

import itertools

import av
import cv2
import numpy as np
import pytest

import pigbridge
from pigbridge.diagnostics import DiagnosticCode
from pigbridge.video.files import probe_video
from pigbridge.video.writer import write_video
from tests.helpers.diagnostics import has_diagnostic
from tests.helpers.video_encoding import (
    X264_OPTIONS,
    X265_OPTIONS,
    concatenate_files,
    encode_images,
    get_images,
    truncate_keyframe,
)

SIZE_CHANGES = {
    "downscaled": lambda image: cv2.resize(image, (360, 240)),
    "anamorphic": lambda image: cv2.resize(image, (352, 288)),
    "cropped": lambda image: image[40:-40].copy(),
}


@pytest.fixture(scope="module")
def images(rendered_frames):
    return get_images(rendered_frames)


def test_black_frozen_and_truncated_video_is_not_observed_time(images, tmp_path):
    sequence = images[:40] + [images[39]] * 100 + images[40:70] + [images[0] * 0] * 50 + images[70:]
    write_video(tmp_path / "complete.mkv", ((index / 5, image) for index, image in enumerate(sequence)), 5)
    content = (tmp_path / "complete.mkv").read_bytes()
    (tmp_path / "truncated.mkv").write_bytes(content[: len(content) * 6 // 10])
    complete, truncated = (
        pigbridge.run(tmp_path / f"{name}.mkv", tmp_path / name) for name in ("complete", "truncated")
    )
    # The tolerance covers the time for which the encoder continues to refine a frozen frame.
    assert complete.pigs["observed_s"].to_numpy() == pytest.approx(20, abs=3)
    assert 5 < truncated.pigs["observed_s"].max() < 16
    assert has_diagnostic(truncated, DiagnosticCode.VIDEO_CORRUPT)


def test_short_corrupt_interval_is_not_observed_time(images, tmp_path):
    intact_path = encode_images(tmp_path / "intact.ts", images[:30], 10, "libx265", X265_OPTIONS)
    results = pigbridge.run(truncate_keyframe(intact_path, tmp_path / "corrupt.ts"), tmp_path / "out")
    assert 1.5 <= results.pigs["observed_s"].max() <= 2.01
    assert has_diagnostic(results, DiagnosticCode.VIDEO_CORRUPT)


@pytest.mark.parametrize(("noise_std", "expected_s"), [(0, 0), (3, 14)], ids=["frozen", "asleep"])
def test_frozen_constant_bit_rate_video_is_distinguished_from_sleep(images, tmp_path, noise_std, expected_s):
    rng = np.random.default_rng(0)
    noise_fields = [rng.normal(0, noise_std, (*images[0].shape[:2], 1)) for _ in range(7)]
    noisy_images = [(images[0] + noise).clip(0, 255).astype(np.uint8) for noise in noise_fields]
    sequence = [
        cv2.putText(noisy_images[index % 7].copy(), f"08:00:{index / 10:04.1f}", (8, 24), 0, 0.6, (255, 255, 255), 1)
        for index in range(140)
    ]
    cbr_options = {"b": "300k", "maxrate": "300k", "bufsize": "300k", "tune": "zerolatency", "threads": "1", "g": "20"}
    path = encode_images(tmp_path / "a.mp4", sequence, 10, options=X264_OPTIONS | cbr_options)
    pigbridge.run(path, tmp_path / "out")
    with av.open(path) as container, pigbridge.Bridge(out=tmp_path / "live") as bridge:
        for frame in itertools.islice(container.decode(video=0), 0, None, 2):
            bridge.update(frame.to_ndarray(format="bgr24"), 1_798_876_800 + frame.time)
    for directory_name in ("out", "live"):
        assert pigbridge.status(tmp_path / directory_name).seconds["used"] == pytest.approx(expected_s, abs=2)


@pytest.mark.parametrize(("size_change", "expected_s"), [("downscaled", 4), ("anamorphic", 4), ("cropped", 2)])
def test_size_change_within_file_preserves_areas_or_drops_frames(
    rendered_frames, images, tmp_path, size_change, expected_s
):
    first = encode_images(tmp_path / "a.h264", images[:10])
    second = encode_images(tmp_path / "b.h264", [SIZE_CHANGES[size_change](image) for image in images[10:20]])
    results = pigbridge.run(concatenate_files(tmp_path / "joined.h264", first, second), tmp_path / "out")
    true_areas = np.median([truth.mask.area for _, _, truth in rendered_frames[:20]], axis=0)
    assert sorted(results.pigs["area_px"]) == pytest.approx(sorted(true_areas), rel=0.1)
    assert results.pigs["observed_s"].max() == pytest.approx(expected_s)
    assert has_diagnostic(results, DiagnosticCode.VIDEO_VIEW_CHANGED) == (size_change == "cropped")


def test_later_file_with_new_aspect_ratio_must_show_same_view(images, tmp_path):
    before = pigbridge.run(encode_images(tmp_path / "20270102_080000.mp4", images[:10]), tmp_path / "out")
    later_path = tmp_path / "20270103_080000.mp4"
    encode_images(later_path, [SIZE_CHANGES["cropped"](image) for image in images[:10]])
    with pytest.raises(pigbridge.InputError, match="480x240 video has a different aspect ratio"):
        pigbridge.run(later_path, tmp_path / "out")
    encode_images(later_path, [SIZE_CHANGES["anamorphic"](image) for image in images[:10]])
    after = pigbridge.run(later_path, tmp_path / "out")
    assert after.daily["area_px"].tail(4).sum() == pytest.approx(before.daily["area_px"].sum(), rel=0.1)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv"])
def test_audio_longer_than_video_is_not_reported_as_corruption(images, tmp_path, name):
    results = pigbridge.run(encode_images(tmp_path / name, images[:5], audio_s=6), tmp_path / "out")
    assert results.pigs["observed_s"].max() == pytest.approx(1)
    assert not has_diagnostic(results, DiagnosticCode.VIDEO_CORRUPT)


def test_fps_option_restores_true_rate_of_time_lapse(run_cli, images, tmp_path):
    real_time_path = encode_images(tmp_path / "real.avi", images[:15], 5, "mjpeg", {"qmax": "2"})
    expected = pigbridge.run(real_time_path, tmp_path / "real")
    time_lapse_path = encode_images(tmp_path / "fast.avi", images[:15], 25, "mjpeg", {"qmax": "2"})
    assert pigbridge.run(time_lapse_path, tmp_path / "out").pigs["observed_s"].max() == pytest.approx(0.6)
    assert run_cli("run", time_lapse_path, "-o", "out", "--fps", "5", "--render").exit_code == 0
    pigs = pigbridge.report(tmp_path / "out").pigs
    assert pigs["observed_s"].tolist() == [3] * 4
    assert pigs["distance_px"].sum() == pytest.approx(expected.pigs["distance_px"].sum(), rel=0.02)
    assert probe_video(tmp_path / "out/fast.rendered.mp4").header_duration_s == pytest.approx(3)


def test_file_without_frame_rate_requires_fps(images, tmp_path):
    path = encode_images(tmp_path / "a.mjpeg", images[:6], codec="mjpeg", options={"qmax": "2"})
    with pytest.raises(pigbridge.VideoError, match=r"no frame rate.*--fps"):
        pigbridge.run(path, tmp_path / "out")
    assert pigbridge.run(path, tmp_path / "out", fps=3).pigs["observed_s"].max() == pytest.approx(2)


@pytest.mark.parametrize("fps", [0, -1, float("nan"), float("inf")])
def test_invalid_fps_is_rejected(pen_harness, fps):
    pen_harness.add_video()
    with pytest.raises(pigbridge.InputError, match="--fps"):
        pen_harness.run(fps=fps)
