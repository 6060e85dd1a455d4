"""Factories for daily metrics, which let a test run weeks through the alert rules without any video."""

from datetime import date, timedelta

import numpy as np

from pigbridge.calibration.camera_poses import CameraPoseInterval
from pigbridge.derive.pen_history import PenHistory
from pigbridge.health.episodes import assess_days
from pigbridge.measure.day_metrics import BodySize, DayEndState, DayMetrics, PigDayMetrics, Presence, TimedPosition
from pigbridge.measure.silhouette import SHAPE_TERM_COUNT
from pigbridge.measure.size_perspective import TERM_COUNT, SizePerspective
from pigbridge.measure.weights import estimate_weights
from pigbridge.pen.settings import Settings
from tests.helpers.synthetic_detections import DAY_S, FIRST_DAY_S

BASELINE_HOURLY_AMOUNTS = {"distance_px": 1000.0, "feeder_s": 150.0, "drinker_s": 40.0, "standing_s": 600.0}
"""A healthy pig's amounts per hour."""


def make_pig_day(day, pig_id, hours=24, confidence=0.95, size=np.nan, error=0.015, **ratios):
    """Create a pig's metrics for the first `hours` of day index `day`. `ratios` scale the baseline amounts."""
    is_observed = np.arange(24) < hours
    hourly = {
        name: (is_observed * ratios.get(name, 1) * amount).tolist() for name, amount in BASELINE_HOURLY_AMOUNTS.items()
    }
    size_fields = {
        "regression_terms": [0] * TERM_COUNT,
        "standard_error": error,
        "view_count": 100,
        "length_m": 1,
        "width_m": 0.3,
    }
    return PigDayMetrics(
        pig_id=pig_id,
        identity_confidence=confidence,
        observed_s=3600 * hours,
        **dict.fromkeys(("distance_px", "distance_m", "area_px", "area_m2", "active_s"), 1),
        zones_s={},
        size=BodySize(features=[np.log(size), *[0] * SHAPE_TERM_COUNT], **size_fields) if size > 0 else None,
        hourly=hourly | {"observed_s": (is_observed * 3600).tolist()},
        last_seen=TimedPosition(time_s=FIRST_DAY_S + day * DAY_S + 3600 * hours, position_px=(100, 100)),
        thumbnail=None,
    )


def make_day(day, pigs, hours=24, **fields):
    """Create the metrics of day index `day`, with `hours` of video from midnight. `fields` override the defaults."""
    start_s = FIRST_DAY_S + day * DAY_S
    defaults = {
        **dict.fromkeys(("blank_s", "unassigned_s", "is_too_oblique", "is_frame_rate_too_low", "pose_index"), 0),
        **{name: [] for name in ("uncertain_associations", "runts", "heatmap")},
        **dict.fromkeys(("size_spread", "preview_jpeg")),
        "version": "",
        "date": date(2027, 1, 2) + timedelta(day),
        "duration_s": DAY_S,
        "first_video_offset": ("", 0),
        "video_s": 3600 * hours,
        "video_end_offset_s": 3600 * hours,
        "hourly_video_s": (3600 * (np.arange(24) < hours)).tolist(),
        "head_count": len(pigs),
        "max_visible_count": len(pigs),
        "pose_intervals": [CameraPoseInterval(start_s, start_s + 3600 * hours, 0)],
        "model_label": "synthetic",
        "unit": "m",
        "prior_slope": 1,
        "weighing_minutes": 600,
        "end_state": DayEndState(size_perspectives={0: SizePerspective(is_floor_calibrated=True)}),
        "present_pigs": [Presence(pig_id=pig.pig_id, unseen_s=0, last_seen=pig.last_seen) for pig in pigs],
    }
    return DayMetrics(pigs=pigs, **defaults | fields)


def make_history(days):
    """Estimate weights and evaluate the alert rules for `days`."""
    weights = estimate_weights(days, [], ({}, {}, {}), None)
    assessments = assess_days(days, weights.by_day)
    settings = Settings(options={"timezone": "UTC"})
    return PenHistory(settings=settings, image_size=(1280, 720), days=days, weights=weights, assessments=assessments)
