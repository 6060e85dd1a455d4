"""Concurrent processing of many pens, in local processes or on a dask cluster, with one summary of them all."""

import logging
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import Field, StringConstraints, ValidationError

from pigbridge.api.executors import open_executor
from pigbridge.api.run import run
from pigbridge.errors import InputError, PigbridgeError
from pigbridge.migration.store_access import migrate_farm_state, open_store
from pigbridge.notifications.notifier import Notifier
from pigbridge.pen.config import Kilograms, StrictModel, format_validation_error, read_toml
from pigbridge.pen.notification_config import NotificationConfig
from pigbridge.pen.settings import Settings
from pigbridge.reports.farm_summary import FARM_STATE_DIRECTORY, JobOutcome, load_pen_summaries, write_farm_summary
from pigbridge.store.repository import Store
from pigbridge.video.start_time import get_timezone
from pigbridge.video.stream import is_stream
from pigbridge.vision.engines import CpuAllocation
from pigbridge.vision.model import resolve_model

logger = logging.getLogger(__name__)
_MODEL_LOAD_LOCK = threading.Lock()
"""Streams start at the same time, and without this lock each would load its own copy of the model."""
_SUMMARY_INTERVAL_S = 60.0
_MIN_RESTART_DELAY_S = 1.0
_MAX_RESTART_DELAY_S = 60.0
DirectoryName = Annotated[str, StringConstraints(pattern=r"^\w[\w -]{0,60}$")]


class FarmPenConfig(StrictModel):
    """One `[pens.NAME]` table of a farm file. Each field is passed to `run`, so None means its saved value.

    Attributes:
        video: A video file, a directory, a glob pattern or a stream URL.
        pen: The pen file.
        mean_weight_kg: The pen's mean weight.
        weighed_on: The date of that weight, if it is not the first day of the batch.
        rate_hz: Frames analysed per second of video.
        fps: The true frame rate, overriding that of the files.
        model: A model file.
    """

    video: str
    pen: Path | None = None
    mean_weight_kg: Kilograms | None = None
    weighed_on: date | None = None
    rate_hz: float | None = None
    fps: float | None = None
    model: Path | None = None


class FarmConfig(StrictModel):
    """The contents of a farm file.

    Attributes:
        out: The directory for the farm summary, and for one output directory per pen.
        decimal_comma: Whether CSV files use semicolons and decimal commas.
        timezone: The time zone for quiet hours, and for pens whose pen files give none.
        notify: Notifications for all pens.
        pens: The pens, by the name of their output directory.
    """

    out: Path = Path("reports")
    decimal_comma: bool | None = None
    timezone: str | None = None
    notify: NotificationConfig | None = None
    pens: Annotated[dict[DirectoryName, FarmPenConfig], Field(min_length=1)]

    @classmethod
    def load(cls, path: Path) -> "FarmConfig":
        """Read and validate a farm file.

        Args:
            path: The TOML file. Paths inside it are relative to its directory.

        Returns:
            The configuration, with absolute paths, since workers do not share this process's working directory.

        Raises:
            InputError: The file is unreadable or invalid.
        """
        base_directory = path.absolute().parent
        try:
            farm = cls.model_validate(read_toml(path))
        except ValidationError as error:
            raise InputError(f"{path}: {format_validation_error(error, show_input=False)}") from None
        get_timezone(farm.timezone)
        farm.out = base_directory / farm.out
        for config in farm.pens.values():
            config.video = config.video if is_stream(config.video) else str(base_directory / config.video)
            config.pen = config.pen and base_directory / config.pen
            config.model = config.model and base_directory / config.model
        return farm

    @property
    def has_streams(self) -> bool:
        """Whether at least one pen has a live stream."""
        return any(is_stream(config.video) for config in self.pens.values())


def run_farm(
    farm: FarmConfig, *, workers: int | None = None, scheduler: str | None = None, stop: threading.Event | None = None
) -> pd.DataFrame:
    """Run every pen of a farm, write the farm summary, and send the farm's notifications.

    Recorded pens run on workers. Streams run in threads of this process, and the summary is then rewritten every
    minute. A pen that fails does not stop the others.

    Args:
        farm: The pens and their shared settings.
        workers: The number of local worker processes. None means one for every two cores.
        scheduler: The address of a dask.distributed scheduler to use instead of local processes.
        stop: Set this event to end the streams.

    Returns:
        The rows of `farm.csv`: for each pen, its day to report and its `error`, if any.

    Raises:
        InputError: The scheduler is unreachable.
        StoreError: The summary cannot be written.
    """
    state_store = Store(farm.out / FARM_STATE_DIRECTORY)
    migrate_farm_state(state_store)
    stop, notifier = stop or threading.Event(), Notifier(state_store)
    outcomes, shared_options = dict.fromkeys(farm.pens, JobOutcome()), (farm.decimal_comma, farm.timezone)

    def update_summary() -> pd.DataFrame:
        outcomes.update({name: _get_outcome(future) for name, future in recorded_futures.items() if future.done()})
        now = datetime.now(get_timezone(farm.timezone))
        summaries = load_pen_summaries(farm.out, outcomes, now.date())
        for diagnostic in (
            notifier.send_pending(farm.notify, summaries, now, live=farm.has_streams) if farm.notify else ()
        ):
            logger.warning("%s", diagnostic.message)
        return write_farm_summary(farm.out, summaries, outcomes, bool(farm.decimal_comma))

    with open_executor(workers, scheduler) as executor, ThreadPoolExecutor(len(farm.pens)) as stream_executor:
        stream_names = [name for name, config in farm.pens.items() if is_stream(config.video)]
        logger.debug("Starting %d pens, of which %d have streams", len(farm.pens), len(stream_names))
        stream_futures = [
            stream_executor.submit(_supervise_stream, farm, name, outcomes, stop) for name in stream_names
        ]
        recorded_futures = {
            name: executor.submit(_run_pen, config, farm.out / name, *shared_options)
            for name, config in farm.pens.items()
            if name not in stream_names
        }
        while wait(stream_futures, _SUMMARY_INTERVAL_S).not_done:
            try:
                update_summary()
            except PigbridgeError as error:
                logger.error("%s", error)
        wait(recorded_futures.values())
    return update_summary()


def _supervise_stream(farm: FarmConfig, name: str, outcomes: dict[str, JobOutcome], stop: threading.Event) -> None:
    """Run a pen's stream until `stop` is set, restarting it with exponential backoff whenever it ends."""
    delay_s = _MIN_RESTART_DELAY_S

    def mark_healthy(_: object) -> None:
        nonlocal delay_s
        outcomes[name], delay_s = JobOutcome(), _MIN_RESTART_DELAY_S

    while not stop.is_set():
        try:
            outcomes[name] = _run_pen(
                farm.pens[name], farm.out / name, farm.decimal_comma, farm.timezone, stop=stop, on_progress=mark_healthy
            )
        except Exception as error:
            outcomes[name] = _build_failure_outcome(error)
            logger.error("%s: %s", name, outcomes[name].error)
        logger.debug("The stream of pen %s ended; restarting in %.0f s unless stopped", name, delay_s)
        stop.wait(delay_s)
        delay_s = min(2 * delay_s, _MAX_RESTART_DELAY_S)


def _run_pen(
    config: FarmPenConfig,
    output_directory: Path,
    decimal_comma: bool | None,
    timezone: str | None,
    **stream_options: Any,
) -> JobOutcome:
    logger.debug("Running pen %s", output_directory.name)
    try:
        model_path = config.model or Settings.load(open_store(output_directory)).inference_options.model
        with _MODEL_LOAD_LOCK:
            model = resolve_model(
                model_path, cpu_allocation=CpuAllocation(1, (os.cpu_count() or 1) if stream_options else 1)
            )
        options = config.model_dump(exclude={"video", "model"})
        results = run(
            config.video,
            output_directory,
            decimal_comma=decimal_comma,
            timezone=timezone,
            model=model,
            **options,
            **stream_options,
        )
    except PigbridgeError as error:
        logger.warning("%s: %s", output_directory.name, error)
        return JobOutcome(str(error), failed=True)
    return JobOutcome(" ".join(results.unreadable) or None)


def _get_outcome(future: "Future[JobOutcome]") -> JobOutcome:
    error = future.exception()
    return _build_failure_outcome(error) if error else future.result()


def _build_failure_outcome(error: BaseException) -> JobOutcome:
    """Describe an unexpected exception by its type only, since its message may contain a stream's password."""
    return JobOutcome(f"It failed unexpectedly ({type(error).__name__}).", failed=True)
