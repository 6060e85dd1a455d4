"""`run`: the complete pipeline, from video files, directories or a stream to the reports."""

import itertools
import logging
import math
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext, suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any, Unpack
from zoneinfo import ZoneInfo

from pigbridge.api.failure_alerts import alert_on_full_disk, alert_on_missing_video
from pigbridge.api.inference_options import build_pipeline_arguments, parse_inference_options
from pigbridge.api.progress import Progress, StageProgress
from pigbridge.api.report import write_reports
from pigbridge.api.settings import save_settings, validate_settings
from pigbridge.derive.pipeline import DerivedResults, derive_results
from pigbridge.diagnostics import DiagnosticCode, create_diagnostic
from pigbridge.errors import InputError, VideoError
from pigbridge.migration.store_access import open_store
from pigbridge.notifications.dispatch import (
    AlertCallback,
    DayCallback,
    deliver_callbacks,
    send_notifications,
)
from pigbridge.observe import job_planner
from pigbridge.observe.camera_validation import validate_single_camera
from pigbridge.observe.file_source import FileObserver, compute_next_start
from pigbridge.observe.job_planner import ObservationJob, ScanResult, StoredVideo
from pigbridge.observe.mot_discovery import find_mot_files
from pigbridge.observe.pipeline import DEFAULT_RATE_HZ, PathLike, PipelineProvider, build_pipeline, validate_rate
from pigbridge.observe.reprocessing import ReprocessingPolicy
from pigbridge.pen.settings import InferenceOptions, Options, PenLike, Settings, validate_options
from pigbridge.reports.results import Results, add_diagnostics
from pigbridge.reports.track_reader import list_used_videos
from pigbridge.store.repository import Store
from pigbridge.store.source import Source, Video
from pigbridge.video.files import VideoFile, count_frames, find_videos
from pigbridge.video.start_time import parse_start_time, to_local_date, to_unix_seconds
from pigbridge.video.stream import is_stream, stream_frames
from pigbridge.vision.image_inference import ModelLike

logger = logging.getLogger(__name__)


def run(
    videos: PathLike | Iterable[PathLike],
    out: PathLike | None = None,
    *,
    pen: PenLike = None,
    start: str | datetime | None = None,
    rate_hz: float | None = None,
    fps: float | None = None,
    tracks: PathLike | None = None,
    detector: PathLike | None = None,
    pig_class: str | int | None = None,
    segmenter: str | None = None,
    masks: str | None = None,
    model: ModelLike = None,
    device: str = "auto",
    reprocess: bool = False,
    render: bool = False,
    same_camera: bool = False,
    on_day: DayCallback | None = None,
    on_alert: AlertCallback | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    stop: threading.Event | None = None,
    **options: Unpack[Options],
) -> Results:
    """Detect, track and measure the pigs in video from one camera, and write the reports.

    Observations are stored in `out`, so a repeated call processes only new video, and an interrupted call resumes. A
    stream runs until `stop` is set or the program is interrupted.

    `rate_hz`, `fps`, `tracks`, `detector`, `pig_class`, `segmenter`, `masks` and `model` are saved in `out`, and None
    means the saved value or else the default. A changed value applies to new video. Except for a model, it also applies
    to a file that `videos` names directly, and changed `tracks` always apply.

    Args:
        videos: One or more video files, directories or glob patterns; or a single RTSP or HTTP stream URL.
        out: The output directory. Use one per camera. Required for a stream; otherwise the default is
            `pigbridge-out/NAME`, after the first input.
        pen: The path of a pen file, or a `Pen`. None reloads the pen file that was last given, if any.
        start: The start time of the first video, as a datetime or as `"2027-01-02T08:30:00"`. None reads it from the
            file's name or metadata.
        rate_hz: Frames analysed per second of video: at least 1, or 0 for every frame. The default is 5.
        fps: The rate at which frames were captured, for time-lapse video or files with a wrong or missing frame rate.
        tracks: Your own boxes and IDs: a MOT file for one video, or a directory with `NAME.txt` for each video.
        detector: Ultralytics YOLO weights to use instead of the bundled detector. Requires the `yolo` extra.
        pig_class: The name or index of the pig class, if `detector` or `tracks` has several classes.
        segmenter: `"sam2"`, or the directory of a SAM 2 model, for finer but far slower masks. Requires the `sam`
            extra. The default is `model`.
        masks: Which masks to store for the COCO export: `"sampled"` (the default), or `"all"`, which takes far more
            disk space.
        model: A `Model`, or the path of a model from `pigbridge train` or `adapt`. The default is the bundled model.
        device: `"cpu"`, `"cuda"`, `"cuda:N"`, `"mps"` or `"auto"`.
        reprocess: Whether to analyse all of `videos` again with the current options, replacing their observations.
        render: Whether to also write each video with masks, IDs, trails and weights drawn on it.
        same_camera: Whether to accept files that appear to come from different cameras.
        on_day: Called once per finished day, with that day's rows of `Results.daily`.
        on_alert: Called once per alert episode, with the `Alert` that opened it.
        on_progress: Called repeatedly with a named tuple `(stage, done_s, total_s)`, in seconds of video.
        stop: Set this event to end a stream. It has no effect on files.
        **options: Settings that are saved in `out` and apply until they are given again. `pigs` is the head count,
            which is otherwise estimated. `mean_weight_kg` is the pen's mean weight on the date `weighed_on`, or by
            default on the batch's first day, and enables weights in kilograms. `px_per_m` is the scale at the image
            centre and at the height of the pigs' backs, and enables distances in metres. `pixel_aspect` is a pixel's
            width divided by its height. `timezone` is an IANA name such as `"Europe/Copenhagen"`. `decimal_comma`
            writes CSV files with semicolons and decimal commas. `painted_numbers` reads the numbers from 1 to 99 that
            are painted on the pigs.

    Returns:
        The results for everything in `out`, including earlier runs. If only some files are unreadable, the others are
        processed and `Results.unreadable` has a message for each.

    Raises:
        InputError: An argument, the pen file or a sheet is invalid, the files come from different cameras, or an
            undated mean weight would replace an older day's.
        VideoError: No video can be read.
        StoreError: `out` cannot be written, or another command is writing to it.
    """
    inputs = [videos] if isinstance(videos, str | os.PathLike) else list(videos)
    if not inputs:
        raise InputError("Give at least one video.")
    report_progress = on_progress or (lambda _: None)
    explicit_names = set(validate_options(options))
    explicit = parse_inference_options(
        model,
        rate_hz=rate_hz,
        fps=fps,
        tracks=tracks,
        detector=detector,
        pig_class=pig_class,
        segmenter=segmenter,
        masks=masks,
    )
    if any(map(is_stream, inputs)):
        if len(inputs) > 1 or tracks or render or reprocess or start or fps is not None or out is None:
            raise InputError(
                "A stream needs an output directory (-o), and takes no other video, --tracks, --start, --fps, "
                "--reprocess or --render."
            )
        current = Settings.load(open_store(Path(out))).with_updates(pen, options, explicit).inference_options
        bridge_options = {**options, **build_pipeline_arguments(current, explicit, model, device)}
        bridge_options |= {"pen": pen, "out": out, "on_day": on_day, "on_alert": on_alert}
        return _run_stream(
            str(inputs[0]), explicit, _get_rate_hz(current), bridge_options, report_progress, stop or threading.Event()
        )

    start_override = None if start is None else parse_start_time(start)
    output_directory = Path(out or get_default_output_directory(Path(inputs[0])))
    # A directory or pattern is taken to be a recorder's output, in which a lack of new video is an alert.
    is_recorder_input = any(Path(entry).is_dir() or not Path(entry).suffix or "*" in str(entry) for entry in inputs)
    alert_on_error = partial(alert_on_missing_video, output_directory, on_alert) if is_recorder_input else nullcontext
    with alert_on_error():
        paths = find_videos(inputs)
    store = open_store(output_directory)
    settings = Settings.load(store).with_updates(pen, options, explicit)
    current = settings.inference_options
    pipeline = build_pipeline(
        rate_hz=_get_rate_hz(current),
        fps=current.fps,
        painted_numbers=settings.painted_numbers,
        **build_pipeline_arguments(current, explicit, model, device),
    )
    pipelines = PipelineProvider(pipeline, find_mot_files(Path(tracks), paths) if tracks else {}, current.pig_class)
    policy = ReprocessingPolicy(
        pipelines, current, explicit_names | explicit.model_fields_set, map(Path, inputs), reprocess
    )
    observed = {} if render or start_override else job_planner.find_observed_videos(paths, store, store.load_sources())
    skipped = {path: stored for path, stored in observed.items() if not policy.should_reprocess(path, stored)}
    with alert_on_error():
        scan = _scan_inputs(paths, skipped, current.fps, start_override)
    fingerprints = {path: stored.video.fingerprint for path, stored in skipped.items()}
    fingerprints |= {file.path: file.fingerprint for file in scan.videos}
    if tracks:
        explicit.tracks_video_fingerprint = fingerprints.get(paths[0])
    policy.match_saved_tracks(fingerprints)
    size = next((video.size for video in scan.videos), None)
    start_override = _resolve_start_override(start_override, scan.videos)
    incoming_day = _find_last_day(scan.videos, start_override, settings.zone)
    validate_settings(store, pen, options, size, incoming_day=incoming_day)
    _validate_tracks(pipelines, scan.videos)
    if not same_camera and not store.exists:
        validate_single_camera(scan.videos, [], store)  # before anything is written

    is_camera_validated = same_camera or not store.exists
    with alert_on_full_disk(store, settings, on_alert), store.lock_for_recording():
        jobs, sources = _plan_jobs(scan.videos, store, policy, validate_camera=not is_camera_validated)
        diagnostics = policy.list_diagnostics(jobs, skipped)
        observer = FileObserver(store, sources, pipelines)
        if any(job.active and job.active.video.is_complete and job.needs_observation() for job in jobs):
            logger.debug("Committing pig IDs before their observations are replaced")
            with store.lock_for_writing():
                derive_results(store).changeset.commit()
        settings = save_settings(store, pen, options, size, inference_options=explicit, incoming_day=incoming_day)
        has_new_video = bool(scan.growing or render or start_override) or any(job.needs_observation() for job in jobs)
        observed_videos = _process_jobs(jobs, observer, start_override, current.fps, report_progress)
        report_progress(Progress("Reporting", 0, None))
        derived, results = write_reports(
            store,
            enforce_retention=not render,
            has_new_video=has_new_video if is_recorder_input else None,
            snapshot_interval_s=math.inf,
        )
        if any(source.lost_chunks for source in derived.sources):  # some corruption shows only when a chunk is read
            intact = job_planner.find_observed_videos(paths, store, derived.sources)
            rescan = job_planner.scan_files([path for path in skipped if path not in intact], current.fps)
            if rescan.videos:
                logger.debug("Observing %d files again, since their stored chunks are corrupt", len(rescan.videos))
                repair_jobs, sources = _plan_jobs(rescan.videos, store, policy, validate_camera=False)
                _process_jobs(repair_jobs, FileObserver(store, sources, pipelines), None, current.fps, report_progress)
                derived, results = write_reports(store)
        try:
            send_notifications(store, settings, results)
            deliver_callbacks(store, results, on_day, on_alert)
        finally:
            store.database.save_snapshot()  # once, with the deliveries
        if render:
            results.rendered = _render_videos(observed_videos, derived, pipelines, report_progress)
    stored_file_count = sum(clip.file_count for source in derived.sources for clip in source.clips)
    diagnostics += [create_diagnostic(DiagnosticCode.VIDEO_BEING_WRITTEN, file_name=path.name) for path in scan.growing]
    if (earlier_count := stored_file_count - len(skipped) - len(jobs)) > 0:
        diagnostics.append(
            create_diagnostic(
                DiagnosticCode.EARLIER_VIDEOS_INCLUDED,
                video_count=earlier_count,
                output_directory=store.output_directory,
            )
        )
    add_diagnostics(results, diagnostics, prepend=True)
    results.unreadable = scan.unreadable + observer.unreadable
    return results


def get_default_output_directory(first_input: Path) -> Path:
    """Name an output directory after the input, so that two cameras never share one by accident."""
    name = re.sub(r"[*?\[\]:]+", "", first_input.absolute().name if first_input.is_dir() else first_input.stem)
    return Path("pigbridge-out", name.strip("_-. ") or "pen")


def _get_rate_hz(options: InferenceOptions) -> float:
    return DEFAULT_RATE_HZ if options.rate_hz is None else options.rate_hz


def _find_last_day(videos: list[VideoFile], start_override: str | None, zone: ZoneInfo) -> date | None:
    starts = [datetime.fromisoformat(start_override)] if start_override else [video.stated_start for video in videos]
    return max((to_local_date(to_unix_seconds(start, zone), zone) for start in starts if start), default=None)


def _validate_tracks(pipelines: PipelineProvider, videos: list[VideoFile]) -> None:
    for video in videos:
        if tracks := pipelines.get_pipeline(video.path).tracks:
            tracks.validate_against_video(video.path, video.coded_size, count_frames(video.path))


def _resolve_start_override(start_override: str | None, videos: list[VideoFile]) -> str | None:
    """Drop a start time that equals one of several files' name times: it only disambiguates their date format."""
    filename_times = [filename_time for video in videos for filename_time in video.filename_times]
    if not start_override or len(videos) < 2 or not filename_times:
        return start_override
    if datetime.fromisoformat(start_override) in filename_times and all(
        len(video.filename_times) == 1 for video in videos
    ):
        logger.debug("The start time %s matches a file name, so every file keeps the time in its name", start_override)
        return None
    raise InputError(
        "--start is for one file, or for files with no time in their names. Leave it out to use the names."
    )


def _scan_inputs(
    paths: list[Path], skipped: dict[Path, StoredVideo], fps: float | None, start_override: str | None
) -> ScanResult:
    """Scan the files that are not `skipped`, and raise `VideoError` if no input is usable."""
    start_date = datetime.fromisoformat(start_override).date() if start_override else None
    scan = job_planner.scan_files([path for path in paths if path not in skipped], fps, start_date)
    if scan.unreadable and not scan.videos and not skipped:
        other_count = len(scan.unreadable) - 1
        raise VideoError(
            scan.unreadable[0] + (f" {other_count} more files cannot be read either." if other_count else "")
        )
    return scan


def _plan_jobs(
    files: list[VideoFile], store: Store, policy: ReprocessingPolicy, *, validate_camera: bool
) -> tuple[list[ObservationJob], list[Source]]:
    sources = store.load_sources()
    jobs = job_planner.plan_jobs(files, store, sources)
    policy.prepare_jobs(jobs)
    if validate_camera:
        validate_single_camera([job.file for job in jobs if not job.active], sources, store)
    return jobs, sources


def _process_jobs(
    jobs: list[ObservationJob],
    observer: FileObserver,
    start_override: str | None,
    fps: float | None,
    on_progress: Callable[[Progress], object],
) -> list[tuple[VideoFile, Video]]:
    """Observe the files in chronological order or, with `start_override`, as consecutive videos from that time."""
    observed_videos = []
    ordered_jobs = jobs if start_override else sorted(jobs, key=_get_start_sort_key)
    progress = StageProgress("Observing", [job.file for job in jobs if job.needs_observation()], fps, on_progress)
    for job in ordered_jobs:
        if video := observer.process_job(job, start_override, progress.start_file(job.file)):
            observed_videos.append((job.file, video))
            start_override = start_override and compute_next_start(video)
    observer.commit_pending()
    return observed_videos


def _get_start_sort_key(job: ObservationJob) -> tuple[bool, float]:
    start = job.file.stated_start
    return (True, start.replace(tzinfo=start.tzinfo or UTC).timestamp()) if start else (False, 0.0)


def _render_videos(
    observed_videos: list[tuple[VideoFile, Video]],
    derived: DerivedResults,
    pipelines: PipelineProvider,
    on_progress: Callable[[Progress], object],
) -> list[Path]:
    from pigbridge.api.render import render_video

    output_paths, stem_counts = [], Counter(file.path.stem for file, _ in observed_videos)
    progress = StageProgress(
        "Rendering", [file for file, _ in observed_videos], pipelines.shared.inference_config.fps, on_progress
    )
    used_video_by_id = {used_video.video.video_id: used_video for used_video in list_used_videos(derived)}
    for file, video in observed_videos:
        if video.video_id in used_video_by_id:
            suffix = f"-{video.video_id[:6]}" if stem_counts[file.path.stem] > 1 else ""
            output_paths.append(derived.store.output_directory / f"{file.path.stem}{suffix}.rendered.mp4")
            logger.debug("Rendering %s to %s", file.path, output_paths[-1])
            render_video(
                file.path,
                used_video_by_id[video.video_id],
                derived,
                pipelines.shared,
                output_paths[-1],
                progress.start_file(file),
            )
    return output_paths


def _run_stream(
    url: str,
    explicit: InferenceOptions,
    rate_hz: float,
    bridge_options: dict[str, Any],
    on_progress: Callable[[Progress], object],
    stop: threading.Event,
) -> Results:
    from pigbridge.api.bridge import Bridge

    validate_rate(rate_hz)
    with closing(stream_frames(url, rate_hz, stop)) as frames:
        # Wait for a frame before creating the Bridge, so that a wrong URL leaves no output directory behind.
        with alert_on_missing_video(Path(bridge_options["out"]), bridge_options["on_alert"], is_live=True):
            first_frame = next(filter(None, frames), None)
        with Bridge(**bridge_options) as bridge, suppress(KeyboardInterrupt):
            save_settings(Store(Path(bridge_options["out"])), inference_options=explicit)
            for frame in itertools.chain([first_frame], frames):
                if frame:
                    bridge.record_frame(frame)
                    on_progress(Progress("Watching", frame.time_s, None))
                else:
                    bridge.idle(time.time())
    assert bridge.results is not None
    return bridge.results
