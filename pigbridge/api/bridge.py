"""`Bridge`: the per-frame interface, for monitoring systems and live streams."""

import copy
import logging
import math
import tempfile
from contextlib import ExitStack
from datetime import date, datetime
from functools import partial
from numbers import Real
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np
import supervision as sv

from pigbridge.api.live.online_estimator import OnlineEstimator
from pigbridge.api.live.refresh_policy import RefreshPolicy
from pigbridge.api.live.report_scheduler import ReportScheduler
from pigbridge.api.settings import save_settings, validate_settings
from pigbridge.array_utils import Array, Image
from pigbridge.derive.pipeline import validate_inputs
from pigbridge.errors import InputError
from pigbridge.identity.beam_search import CLUTTER_ID
from pigbridge.migration.store_access import open_store
from pigbridge.notifications.dispatch import AlertCallback, DayCallback
from pigbridge.observe.live_source import LiveSource, is_unix_time
from pigbridge.observe.pipeline import PathLike, build_pipeline
from pigbridge.pen.settings import Options, PenLike, Settings
from pigbridge.reports.published import load_results
from pigbridge.reports.results import Results
from pigbridge.store.chunk import Chunk
from pigbridge.store.observations import ID_NAMESPACE_SIZE, to_tracklet_ids
from pigbridge.store.source import InferenceConfig
from pigbridge.video.frame import Frame, Size
from pigbridge.video.start_time import CLOCK_RESET_THRESHOLD_S
from pigbridge.vision.image_inference import ModelLike, validate_detections
from pigbridge.vision.masks import Masks

logger = logging.getLogger(__name__)
_MAX_TIMESTAMP_S = 1e10
"""A larger timestamp is in milliseconds by mistake."""
_EXTERNAL_SEGMENTER_NAME = "own masks"
"""Stored as the segmenter of a source whose masks the caller supplies."""
_CLOCK_JUMP_THRESHOLD_S = 3600.0
_MAX_CLOCK_GLITCH_S = 600.0
"""If the clock jumps and returns within this time, the timestamps in between were wrong."""


class _ClockJump(NamedTuple):
    from_s: float
    to_s: float
    previous_estimator: OnlineEstimator


class Bridge:
    """Tracks and measures the pigs of one camera, one frame at a time.

    Use each instance from one thread, and close it when done; it is a context manager. Several instances can share a
    `Model`. Callbacks are called from `update`, `idle` or `close`, and one that raises is called again later.

    Args:
        pen: The path of a pen file, or a `Pen`. None reloads the pen file that `out` was last given, if any.
        out: An output directory. It receives the same store and reports as with `run`, and a new instance resumes from
            it. Reports are written every few minutes, after a change to the pen file or a sheet, and on closing. With
            None, a temporary directory is used, and deleted on closing.
        on_day: Called once per finished day, with that day's rows of `Results.daily`.
        on_alert: Called once per alert episode, with the `Alert` that opened it.
        model: A `Model`, or the path of a model from `pigbridge train` or `adapt`. None means the bundled model.
        detector: Ultralytics YOLO weights to use instead of the bundled detector. Requires the `yolo` extra.
        pig_class: The name or index of the pig class, if `detector` has several classes.
        segmenter: `"sam2"`, or the directory of a SAM 2 model. Requires the `sam` extra. None uses `model`.
        masks: Which masks to store for the COCO export: `"sampled"` or `"all"`.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"mps"` or `"auto"`.
        **options: `pigs`, `mean_weight_kg`, `weighed_on`, `px_per_m`, `pixel_aspect`, `timezone`, `decimal_comma` and
            `painted_numbers`, as for `run`.

    Raises:
        InputError: An argument, the pen file or a sheet is invalid.
        StoreError: `out` cannot be written, or another command is writing to it.

    Examples:
        ```python
        with pigbridge.Bridge(pen="pen.toml", out="reports/pen3") as bridge:
            for frame_bgr, time in camera:
                pigs = bridge.update(frame_bgr, time)
                print(pigs.data["pig_id"], pigs.data["weight_kg"])
        ```
    """

    def __init__(
        self,
        pen: PenLike = None,
        out: PathLike | None = None,
        *,
        on_day: DayCallback | None = None,
        on_alert: AlertCallback | None = None,
        model: ModelLike = None,
        detector: PathLike | None = None,
        pig_class: str | int | None = None,
        segmenter: str | None = None,
        masks: str = "sampled",
        device: str = "auto",
        **options: Unpack[Options],
    ) -> None:
        with ExitStack() as stack:
            directory = (
                out if out is not None else stack.enter_context(tempfile.TemporaryDirectory(prefix="pigbridge-"))
            )
            self._store = store = open_store(Path(directory))
            painted_numbers = validate_settings(store, pen, options, incoming_day=date.today()).painted_numbers
            pipeline = build_pipeline(
                model, device, 0, detector, pig_class, segmenter, masks, painted_numbers=painted_numbers
            )
            stack.enter_context(store.lock_for_recording())
            settings = save_settings(store, pen, options, incoming_day=date.today())
            self._scheduler = ReportScheduler(
                store, settings, on_day, on_alert, self._reload_state, is_temporary=out is None
            )
            stack.callback(self._scheduler.close)
            self._live_source = LiveSource(store, pipeline, self._commit_chunk)
            self._resources: ExitStack | None = stack.pop_all()
        self._base_config = self._last_config = pipeline.inference_config
        self._estimator, self._refresh_policy = OnlineEstimator(store), RefreshPolicy()
        self._results: Results | None = None
        self._clock_jump: _ClockJump | None = None
        self._last_frame_s = self._trusted_time_s = -math.inf
        """`_trusted_time_s` is the latest timestamp that was not an unconfirmed clock jump."""
        self._idle_since_s: float | None = None

    @property
    def results(self) -> Results | None:
        """The most recently written reports, or None if none have been written."""
        if self._resources and not self._results:
            self._results = load_results(self._store)
        return self._results

    def update(
        self, frame_bgr: Image, time: float | datetime, detections: sv.Detections | None = None
    ) -> sv.Detections:
        """Analyse one frame and return its pigs.

        Args:
            frame_bgr: The image, shape (height, width, 3), uint8, in BGR order.
            time: The capture time, as Unix seconds or a timezone-aware datetime. Frames must be in order. A value below
                10**8 counts as seconds from an unknown start, and a step back of 30 s or more as a clock reset.
            detections: Your own boxes, to use instead of the detector. Their order and `data` are preserved, and so are
                their `tracker_id` and `mask` if present. Rows with a `tracker_id` of -1 are dropped.

        Returns:
            One row per pig, with `xyxy`, `mask` and `tracker_id`. `data` has `pig_id` (0 until one is assigned), this
            mask's `area_px`, `posture`, `identity_confidence`, and the pig's metrics so far today: `observed_s`,
            `distance_px`, `distance_m`, `area_m2`, `weight_vs_pen_pct`, `weight_kg`, `weight_low_kg` and
            `weight_high_kg`. Unknown metrics are NaN. They are refreshed about every 15 s of video.

        Raises:
            InputError: An argument is invalid, the frame is out of order, or the instance is closed.
            StoreError: The output directory cannot be written.
        """
        pigs, masks, detection_rows = self._process_frame(
            Frame.from_image(frame_bgr, time_s=_to_timestamp_s(time)), detections
        )
        assert self._live_source.source is not None and pigs.tracker_id is not None
        tracklet_ids = to_tracklet_ids(self._live_source.source, pigs.tracker_id)
        self._refresh_if_due(tracklet_ids)
        areas_px = detection_rows["area_px"] if pigs.mask is None else pigs.area
        if pigs.mask is None:
            pigs.mask = (masks or Masks.create_empty((frame_bgr.shape[1], frame_bgr.shape[0]))).to_compact_mask()
        pigs.data = {**pigs.data, **self._estimator.get_detection_data(tracklet_ids), "area_px": areas_px.astype(float)}
        return pigs

    def record_frame(self, frame: Frame) -> None:
        """Analyse and store a decoded frame without computing per-frame output, as `run` does for a stream.

        Args:
            frame: A frame whose `time_s` is in Unix seconds.

        Raises:
            InputError: The frame is out of order, or the instance is closed.
        """
        self._process_frame(frame, None)

    def idle(self, time: float | datetime) -> None:
        """Signal that the camera is delivering no frames. Call it periodically during an outage, to raise an alert.

        Args:
            time: The current time, as Unix seconds or a timezone-aware datetime.

        Raises:
            InputError: `time` is invalid.
        """
        now_s = _to_timestamp_s(time)
        self._idle_since_s = self._idle_since_s or now_s
        if self._resources and is_unix_time(now_s):
            outage_start_s = self._last_frame_s if is_unix_time(self._last_frame_s) else self._idle_since_s
            self._scheduler.handle_outage(now_s, outage_start_s)

    def close(self) -> None:
        """Store the unfinished minute, write the reports and release the output directory. Further calls do nothing.

        Raises:
            StoreError: The output directory cannot be written.
        """
        resources, self._resources = self._resources, None
        with resources or ExitStack(), self._scheduler.alert_on_full_disk():
            if resources and self._scheduler.has_audience:
                self._live_source.finish_source()
                self._scheduler.write_final_reports(max(self._trusted_time_s, 0))
                self._results = load_results(self._store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _process_frame(
        self, frame: Frame, detections: sv.Detections | None
    ) -> tuple[sv.Detections, Masks | None, Array]:
        now_s, last_s = frame.time_s, self._last_frame_s
        if self._resources is None:
            raise InputError("This Bridge is closed.")
        if 0 < last_s - now_s < CLOCK_RESET_THRESHOLD_S:
            raise InputError(f"The time went back by {last_s - now_s:.3f} s. Give frames in order.")
        config = self._base_config
        if detections is not None:
            _validate_external_detections(detections, frame.size)
            # An empty frame does not show whether the caller supplies IDs and masks.
            config = _adapt_config_to_detections(config, detections) if len(detections) else self._last_config
        is_clock_jump = math.isfinite(last_s) and not (
            0 <= now_s - last_s <= _CLOCK_JUMP_THRESHOLD_S and is_unix_time(now_s) == is_unix_time(last_s)
        )
        confirms_clock = self._trusted_time_s != last_s  # The frame after a jump confirms it.
        is_new_source = is_clock_jump or not self._live_source.is_compatible(frame, config)
        is_new_chunk = is_new_source or self._live_source.is_new_chunk(last_s, now_s)
        if is_new_chunk:
            with self._scheduler.alert_on_full_disk():
                if is_new_source:
                    self._start_source(frame, config, is_clock_jump)
                else:
                    self._live_source.end_chunk(frame)
            self._refresh_policy.start_chunk(now_s)
        frame_output = self._live_source.process_frame(frame, detections)
        self._last_frame_s, self._last_config = now_s, config
        if not is_clock_jump or (confirms_clock and now_s >= last_s):
            self._trusted_time_s = now_s
            self._scheduler.poll_job(now_s)
            if is_new_chunk or confirms_clock:
                self._scheduler.handle_new_chunk(now_s)
        return frame_output

    def _start_source(self, frame: Frame, config: InferenceConfig, is_clock_jump: bool) -> None:
        now_s, last_s, previous_jump = frame.time_s, self._last_frame_s, self._clock_jump
        validate_inputs(self._scheduler.settings, frame.size, strict=False)
        if not Settings.load(self._store).reference_size:
            save_settings(self._store, size=frame.size, reload_pen_file=False)
        if (
            is_clock_jump
            and previous_jump
            and 0 <= last_s - previous_jump.to_s <= _MAX_CLOCK_GLITCH_S
            and 0 <= now_s - previous_jump.from_s <= 2 * _MAX_CLOCK_GLITCH_S
        ):
            logger.debug("The clock returned from a jump of %.1f s", previous_jump.to_s - previous_jump.from_s)
            self._live_source.finish_source(has_clock_error=True)
            previous_jump.previous_estimator.next_pig_id = self._estimator.next_pig_id
            self._estimator, self._clock_jump = previous_jump.previous_estimator, None
        elif is_clock_jump:
            logger.debug("The clock jumped by %.1f s", now_s - last_s)
            self._live_source.finish_source()
            self._clock_jump = _ClockJump(last_s, now_s, copy.copy(self._estimator))
            if now_s < last_s or not is_unix_time(last_s):
                self._estimator.continue_at(now_s)
        elif math.isinf(last_s) and not is_unix_time(now_s) and self._live_source.is_contiguous(now_s):
            self._estimator.continue_at(now_s)
        self._live_source.start_source(frame, config)
        self._refresh_policy.start_source(now_s)

    def _commit_chunk(self, chunk_index: int, chunk: Chunk) -> None:
        span, previous_batch_id = self._live_source.build_span(chunk), self._estimator.batch_id
        # Undated video raises no alert and cannot be archived, so a temporary store omits it and stays small.
        is_saved = not self._scheduler.is_temporary or is_unix_time(span.from_s)
        save_chunk = partial(self._live_source.save_chunk, chunk_index, chunk) if is_saved else lambda _: None
        self._estimator.commit_chunk(span, chunk_index, chunk, save_chunk)
        self._scheduler.is_outdated |= self._estimator.batch_id != previous_batch_id

    def _reload_state(self) -> None:
        self._results = None
        if self._resources and math.isfinite(self._last_frame_s) and self._estimator.reload_state():
            self._refresh_policy.invalidate_metrics()

    def _refresh_if_due(self, tracklet_ids: Array) -> None:
        """Recompute pig IDs, and metrics if needed, from the unfinished chunk."""
        now_s, policy, estimator = self._last_frame_s, self._refresh_policy, self._estimator
        has_values = np.isin(estimator.get_pig_ids(tracklet_ids), list(estimator.pig_values))
        needs_ids = policy.is_id_refresh_due(now_s, tracklet_ids[~has_values].tolist())
        needs_metrics = policy.is_metrics_refresh_due(now_s)
        chunk = self._live_source.build_open_chunk() if estimator.state and (needs_ids or needs_metrics) else None
        if chunk and (state := estimator.solve_chunk(self._live_source.build_span(chunk), chunk)):
            needs_metrics |= not {*estimator.get_pig_ids(tracklet_ids)} <= {CLUTTER_ID, *estimator.pig_values}
            if needs_metrics:
                estimator.pig_values = state.compute_pig_values()
            policy.record_refresh(now_s, includes_metrics=needs_metrics)


def _to_timestamp_s(time: float | datetime) -> float:
    if isinstance(time, datetime):
        if time.tzinfo is None:
            raise InputError("The time has no time zone. Use datetime.now().astimezone(), or time.time().")
        return time.timestamp()
    if not isinstance(time, Real) or not 0 <= time < _MAX_TIMESTAMP_S:
        raise InputError(f"The time must be Unix seconds or an aware datetime, not {time!r}.")
    return float(time)


def _adapt_config_to_detections(config: InferenceConfig, detections: sv.Detections) -> InferenceConfig:
    """Record in the configuration whether the caller supplies track IDs and masks."""
    segmenter = config.segmenter if detections.mask is None else _EXTERNAL_SEGMENTER_NAME
    return config.model_copy(update={"has_external_ids": detections.tracker_id is not None, "segmenter": segmenter})


def _validate_external_detections(detections: sv.Detections, size: Size) -> None:
    validate_detections(detections)
    if not len(detections):
        return
    if detections.confidence is not None and not np.isfinite(detections.confidence).all():
        raise InputError(f"Each confidence must be a finite number, not {detections.confidence.tolist()}.")
    if detections.mask is not None and tuple(detections.mask.shape[1:]) != size[::-1]:
        height, width = detections.mask.shape[1:]
        raise InputError(
            f"The masks are {width}x{height}, but the frame is {size[0]}x{size[1]}. They must have the same size."
        )
    if detections.tracker_id is not None:
        ids = np.asarray(detections.tracker_id)
        are_valid_integers = ids.dtype.kind in "iuf" and bool(((ids == ids.round()) & (ids < ID_NAMESPACE_SIZE)).all())
        if not are_valid_integers or len(np.unique(ids[ids >= 0])) < (ids >= 0).sum():
            raise InputError(f"Each tracker_id in a frame must be a different integer below 2**32, not {ids.tolist()}.")
