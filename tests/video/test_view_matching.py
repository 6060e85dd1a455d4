"""Camera moves must be detected, and changes of light or dirt on the lens must not be reported as moves."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from pigbridge.simulation.camera import Camera
from pigbridge.simulation.rendered_pen import SimulatedPen
from pigbridge.video.dark_detection import is_dark
from pigbridge.video.files import probe_video
from pigbridge.video.frame import decode_jpeg
from pigbridge.video.image_quality import is_clear
from pigbridge.video.view_matching import ViewChange, compare_view_descriptors, compare_views, compute_view_descriptor
from tests.helpers.degradations import (
    add_caption,
    add_cobweb,
    add_condensation,
    add_lens_occlusion,
    add_puddles,
    apply_compression,
    dim_image,
    move_camera,
    simulate_infrared,
    simulate_lights_off,
    simulate_no_signal,
)
from tests.helpers.rendered_scenes import render_empty_floor

DARK_DEGRADATIONS = {
    "lights off": simulate_lights_off,
    "coarse noise": lambda image: simulate_lights_off(image, noise=15, grain_px=5),
    "noise and a clock": lambda image: add_caption(simulate_lights_off(image)),
    "black and a clock": simulate_no_signal,
    "no signal": lambda image: add_caption(np.full_like(image, 128), "NO SIGNAL", (0.4, 0.5)),
}
OBSCURING_DEGRADATIONS = {
    "cobweb": lambda image: add_cobweb(simulate_infrared(image)),
    "thick cobweb": lambda image: add_cobweb(simulate_infrared(image), thread_count=100),
    "condensation": add_condensation,
    "condensation at night": lambda image: add_condensation(simulate_infrared(image)),
}
MILD_DEGRADATIONS = {
    "infrared": simulate_infrared,
    "dusk": lambda image: dim_image(image, 0.25),
    "fly": add_lens_occlusion,
    "wet floor": add_puddles,
    "thin cobweb": lambda image: add_cobweb(simulate_infrared(image), thread_count=5),
    "jitter": lambda image: move_camera(image, 0.003),
}
# Each move is (shift_fraction, zoom, rotation_deg).
SMALL_MOVES = [(0.01, 1, 0), (0.02, 1.04, 0), (0, 1.03, 0), (0, 0.97, 0), (0, 1, 2)]
LARGE_MOVES = [(0.05, 1, 0), (-0.15, 1, 0), (0.3, 1, 0), (0, 1.1, 0), (0, 1, 10)]


@pytest.fixture(scope="module")
def reference_image(simulated_pen):
    return simulated_pen.render_frame(0)[0]


@pytest.fixture(scope="module")
def later_image(simulated_pen):
    return simulated_pen.render_frame(19)[0]


@pytest.fixture(scope="module")
def week_snapshots(data_directory):
    return [read_first_frame(path) for path in sorted(data_directory.glob("marked-pigs/train/2023*.mp4"))]


@pytest.fixture(scope="module")
def other_camera_snapshots(data_directory):
    return [read_first_frame(path) for path in sorted(data_directory.glob("clips/*.mp4"))]


def read_first_frame(path):
    return decode_jpeg(probe_video(path).first_frame_jpeg)


def test_camera_move_is_distinguished_from_lighting_change(reference_image, later_image):
    night_image = cv2.cvtColor(cv2.cvtColor(later_image, cv2.COLOR_BGR2GRAY) // 2, cv2.COLOR_GRAY2BGR)
    other_pen = SimulatedPen(3, 1, camera=Camera((480, 320), (1, 1.5, 2.4), 260, 35), seed=9).render_frame(0)[0]
    assert compare_views(reference_image, night_image) is ViewChange.SAME
    assert compare_views(reference_image, np.roll(later_image, (7, 14), (0, 1))) is ViewChange.MOVED
    assert compare_views(reference_image, cv2.rotate(other_pen, cv2.ROTATE_90_CLOCKWISE)) is ViewChange.UNRELATED
    assert compare_views(reference_image, reference_image * 0) is ViewChange.UNKNOWN


@pytest.mark.parametrize("degrade", DARK_DEGRADATIONS.values(), ids=DARK_DEGRADATIONS)
def test_dark_image_gives_unknown(reference_image, later_image, degrade):
    dark = apply_compression(degrade(later_image))
    assert is_dark(dark)
    assert not is_clear(dark)
    changes = {compare_views(reference_image, dark), compare_views(dark, reference_image), compare_views(dark, dark)}
    assert changes == {ViewChange.UNKNOWN}


@pytest.mark.parametrize("degrade", OBSCURING_DEGRADATIONS.values(), ids=OBSCURING_DEGRADATIONS)
def test_obscured_lens_is_neither_moved_nor_clear(reference_image, later_image, degrade):
    obscured = apply_compression(degrade(later_image))
    assert not is_dark(obscured)
    assert not is_clear(obscured)
    changes = {compare_views(reference_image, obscured), compare_views(obscured, reference_image)}
    assert changes <= {ViewChange.SAME, ViewChange.UNKNOWN}


@pytest.mark.parametrize("degrade", MILD_DEGRADATIONS.values(), ids=MILD_DEGRADATIONS)
def test_mild_degradation_gives_same(reference_image, later_image, degrade):
    snapshot = apply_compression(degrade(later_image))
    assert is_clear(snapshot)
    assert compare_views(reference_image, snapshot) is ViewChange.SAME


@pytest.mark.parametrize("thread_count", [7, 15, 40])
def test_swaying_cobweb_is_not_camera_move(reference_image, later_image, thread_count):
    cobweb = add_cobweb(np.zeros_like(reference_image), thread_count)
    before = cv2.add(simulate_infrared(reference_image), cobweb)
    after = cv2.add(simulate_infrared(later_image), move_camera(cobweb, 0.02))
    assert compare_views(before, after) in (ViewChange.SAME, ViewChange.UNKNOWN)


def test_empty_pen_matches_full_pen(simulated_pen):
    full = replace(simulated_pen, pig_count=14, duration_s=1, mean_weight_kg=90, seed=5).render_frame(0)[0]
    empty = apply_compression(render_empty_floor(simulated_pen))
    assert is_clear(empty)
    assert compare_views(full, empty) is ViewChange.SAME


@pytest.mark.parametrize("apply_lighting", [np.copy, simulate_infrared], ids=["day", "infrared"])
@pytest.mark.parametrize("move", SMALL_MOVES + LARGE_MOVES, ids=str)
def test_move_is_detected_despite_fixed_clock_overlay(reference_image, later_image, move, apply_lighting):
    after = apply_compression(add_caption(apply_lighting(move_camera(later_image, *move))))
    assert compare_views(add_caption(reference_image), after) is ViewChange.MOVED


def test_move_is_detected_despite_fisheye_border(reference_image, later_image):
    lens_mask = cv2.circle(np.zeros_like(reference_image), (240, 160), 225, (1, 1, 1), -1)
    assert compare_views(reference_image * lens_mask, later_image * lens_mask) is ViewChange.SAME
    assert compare_views(reference_image * lens_mask, move_camera(later_image, 0.01) * lens_mask) is ViewChange.MOVED


def test_real_camera_matches_itself_all_week(week_snapshots):
    descriptors = [compute_view_descriptor(snapshot) for snapshot in week_snapshots]
    assert all(descriptor.is_clear for descriptor in descriptors)
    changes = {compare_view_descriptors(before, after) for before in descriptors for after in descriptors}
    assert changes == {ViewChange.SAME}


def test_real_camera_with_dirty_lens_is_not_moved(week_snapshots):
    for degrade in (DARK_DEGRADATIONS | OBSCURING_DEGRADATIONS | MILD_DEGRADATIONS).values():
        degraded = apply_compression(degrade(week_snapshots[-1]))
        assert compare_views(week_snapshots[0], degraded) in (ViewChange.SAME, ViewChange.UNKNOWN)


@pytest.mark.parametrize("move", SMALL_MOVES, ids=str)
def test_real_camera_move_is_detected_days_later(week_snapshots, move):
    moved = simulate_infrared(move_camera(week_snapshots[-1], *move))
    assert compare_views(week_snapshots[0], moved) is ViewChange.MOVED


def test_different_real_cameras_are_unrelated(week_snapshots, other_camera_snapshots):
    for snapshot in other_camera_snapshots:
        assert is_clear(snapshot)
        assert not is_dark(dim_image(snapshot, 0.1))
        assert compare_views(week_snapshots[0], snapshot) is ViewChange.UNRELATED
