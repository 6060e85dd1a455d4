"""Executors for pens with recorded video. A worker's death affects no other pen, and its pen resumes from the store."""

import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from pigbridge.api.stderr_logging import LOGGER_NAME, is_verbose, log_to_stderr
from pigbridge.errors import InputError, MissingExtraError

logger = logging.getLogger(__name__)
_DEBUG_PLUGIN_NAME = "pigbridge-debug-level"


class _IsolatedProcessExecutor(ThreadPoolExecutor):
    """Gives each thread a single-process pool, since one dead process breaks a whole `ProcessPoolExecutor`."""

    def __init__(self, worker_count: int) -> None:
        super().__init__(worker_count)
        self._pool_by_thread: dict[int, ProcessPoolExecutor] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        job = partial(function, *args, **kwargs)
        return super().submit(self._run_with_retry, partial(_run_verbosely, job) if is_verbose() else job)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        for pool in self._pool_by_thread.values():
            pool.shutdown()

    def _run_with_retry(self, job: Callable[[], Any]) -> Any:
        with suppress(BrokenProcessPool):
            return self._run_in_process(job)
        logger.debug("A worker process died; retrying its job once in a new process")
        return self._run_in_process(job)

    def _run_in_process(self, job: Callable[[], Any]) -> Any:
        thread_id = threading.get_ident()
        if thread_id not in self._pool_by_thread:
            self._pool_by_thread[thread_id] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._pool_by_thread[thread_id].submit(job).result()
        except BrokenProcessPool:
            self._pool_by_thread.pop(thread_id).shutdown()
            raise


def _run_verbosely(job: Callable[[], Any]) -> Any:
    """Run a job in a spawned process, which inherits standard error but not the logging configuration."""
    with log_to_stderr(verbose=True):
        return job()


@contextmanager
def open_executor(worker_count: int | None, scheduler: str | None) -> Iterator[Executor]:
    """Start local worker processes, or connect to a dask cluster.

    Args:
        worker_count: The number of local processes. None means one for every two cores. Ignored with `scheduler`.
        scheduler: The address of a dask.distributed scheduler, or None for local processes.

    Yields:
        The executor, which is shut down on exit.

    Raises:
        MissingExtraError: `scheduler` is given, but dask is not installed.
        InputError: The scheduler is unreachable.
    """
    if scheduler is None:
        executor = _IsolatedProcessExecutor(worker_count or max((os.cpu_count() or 2) // 2, 1))
        try:
            yield executor
        finally:
            executor.shutdown(cancel_futures=True)
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise MissingExtraError("--scheduler", "cluster") from error
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a dask scheduler at {scheduler}.") from error
    with client, _forward_cluster_logs(client) if is_verbose() else nullcontext():
        yield client.get_executor(pure=False)


@contextmanager
def _forward_cluster_logs(client: Any) -> Iterator[None]:
    """Send the DEBUG records of all current and future dask workers to this process's `pigbridge` logger."""
    from distributed import WorkerPlugin

    class DebugLevelPlugin(WorkerPlugin):
        def setup(self, worker: object) -> None:
            self._previous_level = logging.getLogger(LOGGER_NAME).level
            logging.getLogger(LOGGER_NAME).setLevel(logging.DEBUG)

        def teardown(self, worker: object) -> None:
            logging.getLogger(LOGGER_NAME).setLevel(self._previous_level)

    client.register_plugin(DebugLevelPlugin(), _DEBUG_PLUGIN_NAME)
    client.forward_logging(LOGGER_NAME)
    try:
        yield
    finally:
        # The cluster outlives this command. Cleanup must not fail the run if the scheduler has gone, or if another
        # client has already removed the plugins.
        with suppress(OSError, KeyError, ValueError):
            client.unforward_logging(LOGGER_NAME)
            client.unregister_worker_plugin(_DEBUG_PLUGIN_NAME)
