"""Selection and measurement of the views that are usable for weighing. A view is one contour of one pig."""

import logging

import numpy as np

from pigbridge.array_utils import Array, Points, apply_in_slices
from pigbridge.calibration.ground_plane import GroundPlaneTransform
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.tracklets import compute_edge_distance_px
from pigbridge.measure.silhouette import SHAPE_TERM_COUNT, Silhouette, measure_silhouette
from pigbridge.measure.size_perspective import TERM_COUNT, build_view_terms
from pigbridge.store.observations import Observations
from pigbridge.vision import ellipses

logger = logging.getLogger(__name__)

VIEW_DTYPE = np.dtype(
    [
        ("tracklet_id", "i8"),  # tracklet ID
        ("pig_id", "i8"),  # pig ID, or CLUTTER_ID
        ("is_confident", "?"),  # whether the tracklet is assigned to that pig with high confidence
        ("time_s", "f8"),  # Unix time by the camera's clock
        ("minute", "i4"),  # index of the minute of valid video
        ("position_px", "f8", 2),
        ("features", "f8", 1 + SHAPE_TERM_COUNT),  # Silhouette.features
        ("terms", "f8", TERM_COUNT),  # regression terms of SizePerspective
        ("refinement_offset", "f8"),  # log volume added by mask refinement, or NaN if not measured
        ("length", "f8"),
        ("width", "f8"),
    ]
)
"""A measured view. Lengths are in ground-plane units."""
MAX_VIEWS = 5000
"""Maximum number of views per day. Raising it costs time, and gains little once each pig has a hundred."""
MIN_EDGE_DISTANCE_LENGTHS = 0.02
"""Minimum distance from the box to the frame border, in body lengths."""
MIN_VISIBLE_FRACTION = 0.88
_MIN_MASK_QUALITY = 0.8
_MIN_DORSAL_VIEW_PROBABILITY = 0.5
_MAX_BEND = 0.1
_ASPECT_RATIO_RANGE = (2.3, 4.8)
"""Plausible ratios of trunk length to width."""
_MAX_VIEW_TANGENT = np.tan(np.radians(36))
_MIN_WALKING_DISPLACEMENT_LENGTHS = 0.2
_WALKING_OFFSETS_S = (1, 2, 4)
"""A pig is walking if it is displaced at any of these offsets, before or after the view."""
_PAUSE_OFFSETS_S = (7, 11)
"""A pig is pausing on its feet if it is displaced at one of these offsets both before and after the view."""
_OFFSET_TOLERANCE_S = 4.5
"""If there is no detection at an offset, one within this tolerance is used."""
_MIN_UNOCCLUDED_AREA_RATIO = 0.7
_MIN_TOP_VIEW_FRACTION = 0.2
"""The camera is too oblique if a smaller fraction of the contours are top views."""
_MIN_WALKING_CONTOURS = 10
"""With fewer contours of walking pigs, the obliqueness test uses all complete contours."""
_MAX_REFINEMENT_PAIRS = 200
_SUBSAMPLE_BLOCK_SIZE = 4


def select_views(observations: Observations, ground: GroundPlaneTransform) -> tuple[Array, bool]:
    """Select and measure the contours of pigs that are walking, straight, unoccluded and seen in full from above.

    Refined contours are selected first, and unrefined ones fill the remainder of `MAX_VIEWS`.

    Args:
        observations: The observations of one segment.
        ground: Image-to-floor mapping of its camera pose.

    Returns:
        The views as `VIEW_DTYPE`, not yet assigned to pigs, and whether the camera is too oblique. There are no views
        if it is, or if the pixel aspect ratio is unknown.
    """
    is_complete, is_walking, is_top_view = _classify_contours(observations, observations.contours, ground)
    is_too_oblique = _is_camera_too_oblique(is_top_view, is_complete, is_walking)
    if is_too_oblique or not ground.is_pixel_aspect_known:
        logger.debug(
            "No views selected: too oblique: %s, pixel aspect known: %s", is_too_oblique, ground.is_pixel_aspect_known
        )
        return np.zeros(0, VIEW_DTYPE), is_too_oblique
    refined = observations.weighing_samples[
        np.all(_classify_contours(observations, observations.weighing_samples, ground), axis=0)
    ]
    refined = refined[subsample_views(np.flatnonzero(~_is_at_feeder(observations, refined, ground)))]
    refined_keys, unrefined_keys = (
        np.searchsorted(observations.tracklet_ids, contours["tracklet_id"]) * len(observations.frames)
        + contours["frame"]
        for contours in (refined, observations.contours)
    )
    # A refined and an unrefined contour of the same tracklet and frame measure the effect of refinement.
    _, paired_refined, paired_unrefined = np.intersect1d(refined_keys, unrefined_keys, return_indices=True)
    unrefined_indices = np.setdiff1d(np.flatnonzero(is_complete & is_walking & is_top_view), paired_unrefined)
    unrefined_indices = subsample_views(unrefined_indices, MAX_VIEWS - len(refined))
    unrefined_indices = unrefined_indices[
        ~_is_at_feeder(observations, observations.contours[unrefined_indices], ground)
    ]

    stride = len(paired_unrefined) // _MAX_REFINEMENT_PAIRS + 1
    unrefined_log_volumes = np.full(len(refined), np.nan)
    is_weighable, silhouettes = measure_weighable(observations.contours[paired_unrefined[::stride]], ground)
    unrefined_log_volumes[paired_refined[::stride][is_weighable]] = silhouettes.features[:, 0]
    views = [
        _measure_views(observations, refined, ground, unrefined_log_volumes),
        _measure_views(observations, observations.contours[unrefined_indices], ground, None),
    ]
    return np.concatenate(views), is_too_oblique


def subsample_views(rows: Array, max_count: int = MAX_VIEWS) -> Array:
    """Subsample rows in evenly spaced blocks of consecutive rows.

    Blocks are kept because separating noise from a difference in size takes two views of one tracklet.

    Returns:
        At most `max_count` rows, in their original order.
    """
    if len(rows) <= max_count:
        return rows
    block_starts = np.linspace(0, len(rows) - _SUBSAMPLE_BLOCK_SIZE, max_count // _SUBSAMPLE_BLOCK_SIZE).astype(int)
    return rows[(block_starts[:, None] + np.arange(_SUBSAMPLE_BLOCK_SIZE)).ravel()]


def measure_weighable(contours: Array, ground: GroundPlaneTransform) -> tuple[Array, Silhouette]:
    """Return which rows of `CONTOUR_DTYPE` are straight and have a pig's proportions, and the silhouettes of those."""
    points = contours["points"].astype(float)
    rectified = (
        np.reshape(list(map(ground.rectify_contour, points)), points.shape)
        if ground.floor
        else ground.project_points(points)
    )
    silhouettes = measure_silhouette(rectified, find_snout_index(points, contours["heading"]))
    aspect_ratios = silhouettes.trunk_length / silhouettes.width
    is_weighable = (silhouettes.bend <= _MAX_BEND) & (aspect_ratios == aspect_ratios.clip(*_ASPECT_RATIO_RANGE))
    return is_weighable, Silhouette(*(values[is_weighable] for values in silhouettes))


def find_snout_index(points: Points, headings: Array | float) -> Array:
    """Return the index of each contour's point that is furthest in the direction of its heading, in radians."""
    return (points[..., 0].T * np.cos(headings) + points[..., 1].T * np.sin(headings)).argmax(axis=0)


def _classify_contours(
    observations: Observations, contours: Array, ground: GroundPlaneTransform
) -> tuple[Array, Array, Array]:
    """Return three masks: the contour is complete, its pig is walking, and it shows the back from above."""
    detection_indices = observations.find_sample_detections(contours)
    detections = observations.detections[detection_indices]
    extents_px = apply_in_slices(
        lambda points: np.ptp(points.transpose(1, 0, 2).copy(), axis=0).max(axis=1), contours["points"]
    )
    edge_distances_px = compute_edge_distance_px(detections["box"], observations.size)
    is_complete = edge_distances_px > MIN_EDGE_DISTANCE_LENGTHS * np.maximum(extents_px, 1)
    is_complete &= observations.frame_durations_s[contours["frame"]] > 0
    is_complete &= (contours["visible_fraction"] >= MIN_VISIBLE_FRACTION) & (
        contours["mask_quality"] >= _MIN_MASK_QUALITY
    )
    is_elongated = (
        np.pi / 4 * observations.body_lengths_px[detection_indices] ** 2
        > _ASPECT_RATIO_RANGE[0] * detections["area_px"]
    )
    is_near_nadir = np.linalg.norm(ground.compute_view_tangents(detections["centre"]), axis=1) <= _MAX_VIEW_TANGENT
    is_walking = _detect_walking(
        observations,
        contours,
        detections,
        _MIN_WALKING_DISPLACEMENT_LENGTHS * observations.body_lengths_px[detection_indices],
    )
    return (
        is_complete,
        is_walking,
        (contours["top_view_probability"] >= _MIN_DORSAL_VIEW_PROBABILITY) & is_elongated & is_near_nadir,
    )


def _is_at_feeder(observations: Observations, contours: Array, ground: GroundPlaneTransform) -> Array:
    return ground.is_in_zone("feeder", observations.compute_head_points(observations.find_sample_detections(contours)))


def _measure_views(
    observations: Observations, contours: Array, ground: GroundPlaneTransform, unrefined_log_volumes: Array | None
) -> Array:
    """Measure contours, dropping those that are not weighable.

    Args:
        observations: The observations that contain the contours.
        contours: Rows of `CONTOUR_DTYPE`, either all refined or all unrefined.
        ground: Image-to-floor mapping.
        unrefined_log_volumes: For refined contours, the log volume of each before refinement, or NaN. None for
            unrefined contours.

    Returns:
        Rows of `VIEW_DTYPE`.
    """
    is_weighable, silhouettes = measure_weighable(contours, ground)
    contours = contours[is_weighable]
    views = np.zeros(len(contours), VIEW_DTYPE)
    if not len(views):
        return views
    views["tracklet_id"] = contours["tracklet_id"]
    views["pig_id"] = CLUTTER_ID
    views["time_s"] = observations.wall_times_s[contours["frame"]]
    views["minute"] = observations.cumulative_video_s[contours["frame"]] // 60
    views["position_px"] = observations.detections["centre"][observations.find_sample_detections(contours)]
    views["features"], views["length"], views["width"] = silhouettes.features, silhouettes.length, silhouettes.width
    views["terms"] = build_view_terms(
        observations.size,
        views["position_px"],
        contours,
        silhouettes.pose_terms,
        is_refined=unrefined_log_volumes is not None,
    )
    views["refinement_offset"] = (
        np.nan if unrefined_log_volumes is None else views["features"][:, 0] - unrefined_log_volumes[is_weighable]
    )
    return views


def _detect_walking(
    observations: Observations, contours: Array, detections: Array, min_displacements_px: Array
) -> Array:
    """Return whether the pig of each contour is walking, or pausing between two walks."""
    times_s = observations.times_s[contours["frame"]]
    first_indices = observations.tracklet_offsets[np.searchsorted(observations.tracklet_ids, contours["tracklet_id"])]

    def is_displaced(offset_s: float) -> Array:
        """Return whether the entire body is displaced at the offset, and not merely occluded by another pig."""
        frames = (np.searchsorted(observations.times_s, times_s + offset_s) - (offset_s < 0)).clip(
            0, len(observations.frames) - 1
        )
        references = observations.detections.take(
            np.maximum(observations.find_last_detections(contours["tracklet_id"], frames), first_indices)
        )
        reference_times_s = observations.times_s[
            frames.clip(references["frame"], references["frame"] + references["frame_count"] - 1)
        ]
        is_unoccluded = references["area_px"] >= _MIN_UNOCCLUDED_AREA_RATIO * detections["area_px"]
        is_within_tolerance = np.abs(reference_times_s - times_s) <= abs(offset_s) + _OFFSET_TOLERANCE_S
        return (
            is_unoccluded
            & is_within_tolerance
            & (ellipses.compute_displacement(references["box"], detections["box"]) > min_displacements_px)
        )

    is_walking = np.any([is_displaced(sign * offset_s) for offset_s in _WALKING_OFFSETS_S for sign in (-1, 1)], axis=0)
    moved_before, moved_after = (
        np.any([is_displaced(sign * offset_s) for offset_s in _PAUSE_OFFSETS_S], axis=0) for sign in (-1, 1)
    )
    return is_walking | (moved_before & moved_after)


def _is_camera_too_oblique(is_top_view: Array, is_complete: Array, is_walking: Array) -> bool:
    """Test the camera angle, on walking pigs if possible, since a side view resembles a pig lying on its side."""
    mask = is_complete & is_walking if (is_complete & is_walking).sum() >= _MIN_WALKING_CONTOURS else is_complete
    return bool(mask.any() and is_top_view[mask].mean() < _MIN_TOP_VIEW_FRACTION)
