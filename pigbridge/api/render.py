"""Rendering of a video with masks, pig IDs, trails and weights drawn on its frames."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np

from pigbridge.array_utils import Image
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.observe.pipeline import Pipeline
from pigbridge.reports.annotators import draw_pigs
from pigbridge.reports.track_reader import BOX_COLUMNS, TrackReader, UsedVideo
from pigbridge.video.decoder import Decoder
from pigbridge.video.files import open_video
from pigbridge.video.prefetch import prefetch_items
from pigbridge.video.writer import write_video
from pigbridge.vision.model import compute_median_length_px, select_working_scale

_TRAIL_DURATION_S = 4.0
_MAX_OUTPUT_SIDE_PX = 1920


def render_video(
    video_path: Path,
    used_video: UsedVideo,
    derived: DerivedResults,
    pipeline: Pipeline,
    output_path: Path,
    on_progress: Callable[[float], object],
) -> None:
    """Write the analysed frames of a video with annotations.

    This is a second pass over the video, since pig IDs and weights are known only after all of it has been observed.

    Args:
        video_path: The original video file.
        used_video: Its record in the store.
        derived: Provides the boxes, pig IDs and weights.
        pipeline: Provides the model and segmenter that recompute the masks.
        output_path: The video file to write.
        on_progress: Called with the timestamp, in seconds, of each rendered frame.
    """
    source, source_hz = used_video.source, used_video.video.last_frame_number / used_video.video.duration_s
    with closing(
        prefetch_items(_iter_annotated_frames(video_path, used_video, derived, pipeline, on_progress))
    ) as frames:
        write_video(output_path, frames, min(source.inference_config.rate_hz or source_hz, source_hz))


def _iter_annotated_frames(
    video_path: Path,
    used_video: UsedVideo,
    derived: DerivedResults,
    pipeline: Pipeline,
    on_progress: Callable[[float], object],
) -> Iterator[tuple[float, Image]]:
    weights_by_date = {day.date: by_pig for day, by_pig in zip(derived.days, derived.weights.by_day, strict=True)}
    frame_groups = (
        group
        for window in TrackReader(derived).iter_windows(used_video)
        for group in (
            (frame_number, rows, window.day) for frame_number, rows in window.build_box_table().groupby("frame")
        )
    )
    next_group, working_scale, source = next(frame_groups, None), None, used_video.source
    trails: dict[int, deque[tuple[float, float, float]]] = {}
    output_scale = min(_MAX_OUTPUT_SIDE_PX / max(source.size), 1)
    with open_video(video_path) as container:
        for frame in Decoder(container, fps=source.inference_config.fps).iter_frames(source.inference_config.rate_hz):
            contours, labels = {}, {}
            while next_group and next_group[0] < frame.number:
                next_group = next(frame_groups, None)
            if next_group and next_group[0] == frame.number:
                _, pigs, date = next_group
                boxes = pigs[BOX_COLUMNS].to_numpy()
                working_scale = working_scale or select_working_scale(
                    frame, compute_median_length_px(boxes, np.zeros(len(boxes)))
                )
                masks = pipeline.segmenter(pipeline.model.encode_frame(frame, working_scale), boxes)
                for row_index, pig in enumerate(pigs.itertuples()):
                    trail = trails.setdefault(pig.pig_id, deque())
                    trail.append((frame.time_s, pig.x_px, pig.y_px))
                    while frame.time_s - trail[0][0] > _TRAIL_DURATION_S:
                        trail.popleft()
                    if (contour := masks.extract_contour(row_index)) is not None:
                        weight = weights_by_date[date].get(pig.pig_id)
                        contours[pig.pig_id] = contour * output_scale
                        labels[pig.pig_id] = (
                            f"{pig.pig_id}: {weight.kg:.0f} kg" if weight and weight.kg > 0 else str(pig.pig_id)
                        )
            trail_points = {pig_id: np.array(trails[pig_id])[:, 1:] * output_scale for pig_id in contours}
            yield frame.time_s, draw_pigs(frame.get_scaled_image(output_scale), contours, labels, trail_points)
            on_progress(frame.time_s)
