"""Pseudo-label proposals, scored by consistency: along tracklets in a video, or across flips and scales of an image."""

import itertools
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import supervision as sv

from pigbridge.array_utils import Array, Boxes, Image
from pigbridge.errors import InputError
from pigbridge.tracking.tracker import Tracker, TrackerConfig
from pigbridge.training.adapt.background_model import compute_edge_correlation, group_by_lighting
from pigbridge.training.labels.datasets import IMAGE_SUFFIXES, DatasetItem
from pigbridge.training.labels.formats import read_images
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import VIDEO_SUFFIXES, VideoFile, find_videos, open_video, probe_video
from pigbridge.video.frame import Frame
from pigbridge.vision import ellipses
from pigbridge.vision.image_inference import detect_instances, select_image_scale
from pigbridge.vision.model import Model

logger = logging.getLogger(__name__)

MIN_PROPOSAL_CONFIDENCE = 0.2
_TEST_TIME_AUGMENTATIONS = ((1, 1.0), (0, 0.75), (-1, 1.25), (1, 0.6))
"""Pairs of an OpenCV flip code and a scale factor."""
_MIN_MATCH_SIMILARITY = 0.93
"""Two detections whose ellipse similarity exceeds this are the same object."""
_SUSPECT_EDGE_CORRELATION = 0.8
_STATIC_EDGE_CORRELATION = 0.9
_MIN_PERSISTENT_CONFIDENCE = 0.5
"""A static object whose mean confidence over all samples reaches this is treated as a sleeping pig."""
_MIN_SAMPLES = 4
_MAX_STATIC_FRACTION = 0.4
"""If a larger fraction of the detections is static, the pigs are resting, and no detection is removed."""
_BURST_FRAME_COUNT = 5
_BURST_RATE_HZ = 5.0
_MIN_SEEK_INTERVAL_S = 20.0
"""Samples that are closer together are reached by decoding, not by seeking."""
_DEFAULT_SAMPLE_INTERVAL_S = 10.0
"""For a video of unknown duration."""
_MAX_SIDE_PX = 1600


class Proposals(NamedTuple):
    """One sampled image with its candidate pigs.

    Attributes:
        image: BGR pixels.
        detections: Boxes and masks. Each confidence is the mean over all inference passes, with 0 for a miss.
    """

    image: Image
    detections: sv.Detections


def find_sources(inputs: list[Path]) -> list[Path | DatasetItem]:
    """Expand files and directories to video paths and image items. Images in a directory with videos are skipped."""
    sources: list[Path | DatasetItem] = []
    for path in inputs:
        is_image_directory = path.is_dir() and not any(
            file.suffix.lower() in VIDEO_SUFFIXES for file in path.rglob("*")
        )
        if is_image_directory or path.suffix.lower() in IMAGE_SUFFIXES:
            sources += read_images(path).items
        else:
            sources += find_videos([path])
    return sources


def generate_proposals(sources: list[Path | DatasetItem], sample_count: int, model: Model) -> Iterator[Proposals]:
    """Sample images evenly from the sources, and detect pigs in each.

    Args:
        sources: Videos and images, from `find_sources`.
        sample_count: The maximum number of samples.
        model: The detector.

    Yields:
        The proposals of each sample.

    Raises:
        InputError: If `sources` is empty.
    """
    if not sources:
        raise InputError("No input was found. Pass at least one video or a directory of images.")
    samples_per_source = Counter((np.arange(sample_count) * len(sources) // sample_count).tolist())
    selected_sources = {
        index: source if isinstance(source, DatasetItem) else probe_video(source)
        for index, source in enumerate(sources)
        if index in samples_per_source
    }
    for index, source in selected_sources.items():
        if isinstance(source, DatasetItem):
            yield _propose_from_image(_limit_resolution(Frame.from_image(source.load_image())), model)
        else:
            yield from (_propose_from_burst(burst, model) for burst in _read_bursts(source, samples_per_source[index]))


def suppress_static_false_positives(proposals: list[Proposals]) -> list[Proposals]:
    """Keep static objects that are occasionally detected, such as a feeder, from being learnt as pigs.

    A detection is suspect if its region resembles the median image, yet is rarely detected with high confidence. Its
    confidence is set to 0. If the resemblance is nearly exact while other pigs do move, it is removed, and therefore
    learnt as background.

    Args:
        proposals: Samples from one camera.

    Returns:
        The same samples, in order, with filtered detections.
    """
    filtered = list(proposals)
    for indices in group_by_lighting([sample.image for sample in proposals]):
        group = [proposals[index] for index in indices]
        if len(group) < _MIN_SAMPLES:
            continue
        median_image = np.median([sample.image for sample in group[:: -(-len(group) // 25)]], axis=0).astype(np.uint8)
        correlations = [
            compute_edge_correlation(image, median_image, () if detections.mask is None else detections.mask)
            for image, detections in group
        ]
        static_count = sum((correlation > _STATIC_EDGE_CORRELATION).sum() for correlation in correlations)
        has_motion = static_count < _MAX_STATIC_FRACTION * sum(map(len, correlations))
        logger.debug("%d static detections in %d samples; pigs are moving: %s", static_count, len(group), has_motion)
        for index, (image, detections), correlation in zip(indices, group, correlations, strict=True):
            confidences = [
                _match_confidences(detections, other.xyxy, ellipses.get_xy_correlations(other), other.confidence)
                for _, other in group
            ]
            is_intermittent = np.mean(confidences, axis=0) < _MIN_PERSISTENT_CONFIDENCE
            is_suspect = is_intermittent & (correlation > _SUSPECT_EDGE_CORRELATION)
            is_background = is_intermittent & (correlation > _STATIC_EDGE_CORRELATION) & has_motion
            detections = replace(detections, confidence=np.where(is_suspect, 0, np.asarray(detections.confidence)))
            filtered[index] = Proposals(image, detections.select(~is_background))
    return filtered


def _match_confidences(
    detections: sv.Detections, boxes: Boxes, xy_correlations: Array, confidences: Array | None
) -> Array:
    """Return, for each detection, the highest confidence among the matching `boxes` of another pass, or 0."""
    similarity = ellipses.compute_similarity(
        detections.xyxy[:, None], ellipses.get_xy_correlations(detections)[:, None], boxes, xy_correlations
    )
    return ((similarity > _MIN_MATCH_SIMILARITY) * np.asarray(confidences)).max(axis=1, initial=0)


def _propose_from_image(frame: Frame, model: Model) -> Proposals:
    """Detect pigs, and average their confidences over test-time augmentations."""
    scale = select_image_scale(model, frame)
    detections = detect_instances(model.encode_frame(frame, scale), MIN_PROPOSAL_CONFIDENCE)
    confidences = [np.asarray(detections.confidence)]
    for flip_code, scale_factor in _TEST_TIME_AUGMENTATIONS:
        augmented = detect_instances(
            model.encode_frame(Frame.from_image(cv2.flip(frame.get_image(), flip_code)), scale * scale_factor),
            MIN_PROPOSAL_CONFIDENCE,
        )
        flipped_axes = np.array([flip_code != 0, flip_code != 1])
        corners = augmented.xyxy.reshape(-1, 2, 2)
        boxes = np.sort(np.where(flipped_axes, frame.size - corners, corners), axis=1).reshape(-1, 4)
        xy_correlations = ellipses.get_xy_correlations(augmented) * (1 if flipped_axes.all() else -1)
        confidences.append(_match_confidences(detections, boxes, xy_correlations, augmented.confidence))
    detections.confidence = np.mean(confidences, axis=0)
    return Proposals(frame.get_image(), detections)


def _propose_from_burst(burst: list[Frame], model: Model) -> Proposals:
    """Detect pigs in the middle frame, and average their confidences along their tracklets."""
    tracker = Tracker(TrackerConfig(high_confidence=MIN_PROPOSAL_CONFIDENCE))
    scale = select_image_scale(model, burst[0])
    results: list[tuple[sv.Detections, Array]] = []
    for frame in burst:
        detections = detect_instances(model.encode_frame(frame, scale), MIN_PROPOSAL_CONFIDENCE)
        results.append((detections, tracker.update(detections, frame.time_s)))
    middle_detections, middle_ids = results[len(burst) // 2]
    middle_detections.confidence = np.mean(
        [(middle_ids[:, None] == tracklet_ids) @ np.asarray(other.confidence) for other, tracklet_ids in results],
        axis=0,
    )
    return Proposals(burst[len(burst) // 2].get_image(), middle_detections)


def _read_bursts(video: VideoFile, count: int) -> Iterator[list[Frame]]:
    """Yield up to `count` evenly spaced bursts, each with about one second of frames."""
    interval_s = video.header_duration_s / count if video.header_duration_s else _DEFAULT_SAMPLE_INTERVAL_S
    seek_count = count if interval_s > _MIN_SEEK_INTERVAL_S else 1
    for seek_index in range(seek_count):
        with open_video(video.path) as container:
            try:
                if seek_index:
                    container.seek((container.start_time or 0) + round(seek_index * interval_s * av.time_base))
            except av.FFmpegError:
                return  # the header of a truncated file overstates its duration
            frames = Decoder(container).iter_frames(_BURST_RATE_HZ)
            intervals = itertools.groupby(frames, lambda frame: frame.time_s // max(interval_s, 1))
            for _, interval_frames in itertools.islice(intervals, count // seek_count):
                yield [_limit_resolution(frame) for frame in itertools.islice(interval_frames, _BURST_FRAME_COUNT)]


def _limit_resolution(frame: Frame) -> Frame:
    return Frame.from_image(frame.get_scaled_image(min(1, _MAX_SIDE_PX / max(frame.size))), frame.number, frame.time_s)
