"""Reads each pig's boxes from the store, by source video and frame, for exports and rendered video."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from pigbridge.array_utils import Array
from pigbridge.derive.pipeline import DerivedResults
from pigbridge.derive.prepared_observations import get_final_assignment
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.identity.repository import Assignment
from pigbridge.store.chunk import CHUNK_S
from pigbridge.store.observations import MAX_FRAME_GAP_S, Observations, load_observations
from pigbridge.store.source import Source, Video
from pigbridge.store.span import Span

BOX_COLUMNS = ["left", "top", "right", "bottom"]
_WINDOW_S = 30 * CHUNK_S
"""The most video whose observations are in memory at once."""


@dataclass(frozen=True)
class UsedVideo:
    """One video, and the parts of it that contribute to the results."""

    source: Source
    video: Video
    parts: list[tuple[date | None, Span, int]]
    """The date, span and camera pose index of each part."""


def list_used_videos(derived: DerivedResults) -> list[UsedVideo]:
    """List the videos that contribute to the results.

    Args:
        derived: The pen's results.

    Returns:
        The videos in chronological order, undated ones first. Those of archived days are absent.
    """
    used_videos: dict[tuple[str, int], UsedVideo] = {}
    load_videos = functools.lru_cache(4)(lambda index: derived.store.load_videos(derived.sources[index]))
    source_indices = {source.id: index for index, source in enumerate(derived.sources)}
    for day in (metrics.date for metrics in derived.days):
        for span, pose_index in derived.posed_spans.get(day, []):
            for video_index, video in enumerate(load_videos(source_indices[span.source.id])):
                part = span.clip_to(span.zero_s + video.start_s, span.zero_s + video.start_s + video.duration_s)
                if part.duration_s > 1e-2 and not video.replaced_source_id:
                    used_video = used_videos.setdefault(
                        (span.source.id, video_index), UsedVideo(span.source, video, [])
                    )
                    used_video.parts.append((day, part, pose_index))
    return list(used_videos.values())


@dataclass(frozen=True)
class TrackWindow:
    """The detections of the pen's pigs in up to half an hour of one video, in the pixels of its source."""

    day: date | None
    camera_pose_index: int
    video_start_s: float
    """Wall-clock time of the video's first frame."""
    observations: Observations
    pig_ids: Array
    """One per tracklet."""

    def build_box_table(self) -> pd.DataFrame:
        """Expand the run-length encoded detections to one row per pig and analysed frame.

        Returns:
            Rows sorted by `pig_id` and `frame`, without dark or frozen frames. `frame` and `time_s` are relative to
            the video, and `index` is the row in `observations.frames`. The other columns are `BOX_COLUMNS`, `x_px`,
            `y_px`, `tracklet_id`, `area_px` and `confidence`.
        """
        detections = self.observations.detections
        rows = np.repeat(np.arange(len(detections)), detections["frame_count"])
        frame_indices = (
            detections["frame"][rows]
            + np.arange(len(rows))
            - (detections["frame_count"].cumsum() - detections["frame_count"])[rows]
        )
        table = pd.DataFrame(
            np.column_stack([detections["box"], detections["centre"]])[rows].astype(float),
            columns=[*BOX_COLUMNS, "x_px", "y_px"],
        )
        table = table.assign(
            index=frame_indices,
            frame=self.observations.frames["frame_number"][frame_indices],
            time_s=self.observations.wall_times_s[frame_indices] - self.video_start_s,
            pig_id=self.observations.repeat_per_detection(self.pig_ids)[rows],
            tracklet_id=detections["tracklet_id"][rows],
            area_px=detections["area_px"][rows].astype(float),
            confidence=detections["confidence"][rows].astype(float),
        )
        table = table[self.observations.frame_durations_s[frame_indices] > 0].drop_duplicates(["pig_id", "frame"])
        return table.sort_values(["pig_id", "frame"], ignore_index=True)


class TrackReader:
    """Loads observations together with their committed pig IDs.

    Args:
        derived: The pen's results. The identity tables of two days are cached, so read videos in chronological order.
    """

    def __init__(self, derived: DerivedResults) -> None:
        self._derived = derived
        self._load_identity_tables = functools.lru_cache(2)(derived.identity_repository.load_tables)

    def iter_windows(self, used_video: UsedVideo) -> Iterator[TrackWindow]:
        """Load one video's observations a window at a time.

        Args:
            used_video: An item of `list_used_videos`.

        Yields:
            The windows in chronological order, without clutter.
        """
        for day, span, pose_index in used_video.parts:
            tables = self._load_identity_tables(day)
            assignment = tables.assignment if tables else Assignment.merge_parts([])
            for from_s in np.arange(span.from_s, span.to_s, _WINDOW_S).tolist():
                observations = load_observations(
                    self._derived.store, [span.clip_to(from_s, from_s + _WINDOW_S)], used_video.source.size
                )
                pig_ids = get_final_assignment(observations.tracklet_ids, assignment)["pig_id"]
                is_in_pen = pig_ids != CLUTTER_ID
                if (
                    used_video.source.inference_config.has_external_ids
                ):  # external IDs may include pigs of a neighbouring pen
                    is_in_pen = np.isin(
                        pig_ids,
                        [pig.pig_id for metrics in self._derived.days if metrics.date == day for pig in metrics.pigs],
                    )
                yield TrackWindow(
                    day,
                    pose_index,
                    span.zero_s + used_video.video.start_s,
                    observations.select_tracklets(observations.tracklet_ids[is_in_pen]),
                    pig_ids[is_in_pen],
                )


def iter_interpolated_boxes(reader: TrackReader, used_video: UsedVideo) -> Iterator[pd.DataFrame]:
    """Yield box tables sorted by frame, including interpolated rows for the frames that were not analysed."""
    last_rows = None
    for window in reader.iter_windows(used_video):
        boxes = pd.concat([last_rows, window.build_box_table().assign(is_emitted=False)]).sort_values(
            ["pig_id", "frame"], ignore_index=True
        )
        last_rows = boxes.groupby("pig_id").tail(1).assign(is_emitted=True)
        yield _interpolate_boxes(boxes, used_video.source, used_video.video)


def _interpolate_boxes(boxes: pd.DataFrame, source: Source, video: Video) -> pd.DataFrame:
    """Interpolate boxes linearly across short gaps, and hold those of the last analysed frame to the video's end."""
    fps = video.last_frame_number / video.duration_s if video.duration_s else 0
    stride = (
        max(int(np.ceil(fps / source.inference_config.rate_hz - 0.01)), 1) if source.inference_config.rate_hz else 1
    )
    frames, next_boxes = boxes["frame"].to_numpy(), boxes.shift(-1)
    max_gap_s = (
        0
        if source.inference_config.has_external_ids and stride == 1
        else max(MAX_FRAME_GAP_S, 1.5 / (source.inference_config.rate_hz or np.inf))
    )
    has_next = (
        (next_boxes["pig_id"] == boxes["pig_id"]) & (next_boxes["time_s"] - boxes["time_s"] <= max_gap_s)
    ).to_numpy()
    is_at_end = frames + stride > video.last_frame_number
    counts = np.where(
        has_next,
        next_boxes["frame"].fillna(0) - frames,
        np.where(is_at_end, np.maximum(video.last_frame_number - frames + 1, 1), 1),
    ).astype(int)
    rows = np.repeat(np.arange(len(boxes)), counts)
    offsets = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    fractions = (offsets / counts[rows] * has_next[rows])[:, None]
    interpolated = boxes.iloc[rows].assign(frame=frames[rows] + offsets)
    columns = [*BOX_COLUMNS, "x_px", "y_px"]
    interpolated[columns] = (
        boxes[columns].to_numpy()[rows] * (1 - fractions) + next_boxes[columns].fillna(0).to_numpy()[rows] * fractions
    )
    is_new = ~interpolated["is_emitted"].to_numpy(bool) | (offsets > 0)
    return interpolated[is_new].sort_values(["frame", "pig_id"], ignore_index=True)
