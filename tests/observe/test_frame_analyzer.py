"""Skipping inference where nothing moves must give the same detections as full-frame inference, at lower cost."""

import cv2
import numpy as np
import pytest
import supervision as sv

import pigbridge
from pigbridge.observe.frame_analyzer import FrameAnalyzer
from pigbridge.video.frame import Frame
from pigbridge.vision.engines import OpenVinoEngine
from pigbridge.vision.model import resolve_model
from tests.helpers import degradations
from tests.helpers.rendered_scenes import create_pen_with_walking_pig, render_empty_floor


@pytest.fixture
def encoded_areas_px(monkeypatch):
    """The area of each image that the network has run on."""
    areas_px, encode_image = [], OpenVinoEngine.encode_image

    def record_and_encode(engine, image):
        areas_px.append(image.size / 3)
        return encode_image(engine, image)

    monkeypatch.setattr(OpenVinoEngine, "encode_image", record_and_encode)
    return areas_px


@pytest.mark.parametrize("gain", [1, 0.25])
@pytest.mark.parametrize(("start_x_m", "end_x_m"), [(-2, 2), (-5, -1), (0, 0.3)], ids=["walking", "entering", "slow"])
def test_roi_inference_follows_single_moving_pig(start_x_m, end_x_m, gain, encoded_areas_px):
    model = pigbridge.Model(device="cpu")
    analyzers = {"roi": FrameAnalyzer(model), "full": FrameAnalyzer(model, skip_stationary=False)}
    costs_px = dict.fromkeys(analyzers, 0)
    for time_s, image, truth in create_pen_with_walking_pig(start_x_m, end_x_m, 4).iter_frames(5):
        frame, ious = Frame.from_image(cv2.convertScaleAbs(image, alpha=gain), time_s=time_s), {}
        for mode, analyzer in analyzers.items():
            encoded_areas_px.clear()
            detections = analyzer.analyze_frame(frame).detections
            costs_px[mode] += sum(encoded_areas_px) * (time_s > 0)
            ious[mode] = sv.box_iou_batch(truth.xyxy, detections.xyxy[detections.confidence > 0.4])
        assert ious["roi"].shape[1] <= ious["full"].shape[1]
        assert (ious["roi"].max(axis=1) > ious["full"].max(axis=1) - 0.08).all()
    assert costs_px["roi"] < 0.35 * costs_px["full"]


def test_noise_and_clock_overlay_trigger_little_inference(encoded_areas_px):
    rng, analyzer = np.random.default_rng(0), FrameAnalyzer(pigbridge.Model(device="cpu"))
    static_image = create_pen_with_walking_pig(0, 0, 1).render_frame(0)[0]
    for step in range(14):
        image = cv2.add(static_image, rng.normal(0, 8, static_image.shape), dtype=cv2.CV_8U)
        cv2.putText(image, f"08:00:0{step // 5}", (8, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255, 255, 255))
        assert (analyzer.analyze_frame(Frame.from_image(image, time_s=step / 5)).detections.confidence > 0.4).sum() == 4
        if not step:
            full_frame_px = encoded_areas_px[-1]
            encoded_areas_px.clear()
    assert sum(encoded_areas_px) < full_frame_px / 2


@pytest.mark.parametrize(
    ("left", "expected_widths_px"), [(0, [640, 640, 640]), (300, [1536, 1536, 448])], ids=["truncated", "occluded"]
)
def test_partly_visible_first_box_does_not_inflate_scale_for_chunk(left, expected_widths_px):
    """The first external box covers only a snout, and the next ones cover the entire pig."""
    analyzer, rng, widths_px = FrameAnalyzer(pigbridge.Model(device="cpu")), np.random.default_rng(0), []
    for step, length_px in enumerate((30, 180, 180)):
        frame = Frame.from_image(rng.integers(255, size=(120, 1000, 3), dtype=np.uint8), time_s=3 * step)
        detections = sv.Detections(np.array([[left, 40, left + length_px, 70]], float))
        widths_px.append(analyzer.analyze_frame(frame, detections).encoded.image.shape[1])
    assert widths_px == expected_widths_px


def test_dark_frames_are_skipped_but_dusk_and_empty_pen_are_analyzed(simulated_pen):
    def analyze_image(image):
        return FrameAnalyzer(resolve_model(None)).analyze_frame(Frame.from_image(degradations.apply_compression(image)))

    day_image = simulated_pen.render_frame(0)[0]
    assert analyze_image(degradations.simulate_lights_off(day_image)).encoded is None
    assert analyze_image(degradations.simulate_no_signal(day_image)).encoded is None
    assert analyze_image(degradations.simulate_infrared(render_empty_floor(simulated_pen))).encoded is not None
    assert len(analyze_image(degradations.dim_image(day_image, 0.1)).detections) >= simulated_pen.pig_count
