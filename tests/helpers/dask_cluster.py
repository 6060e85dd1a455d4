"""A dask scheduler and its workers, as subprocesses on the loopback interface."""

import subprocess
import sys

from tests.helpers.network import find_free_port, is_listening, wait_until


class DaskCluster:
    """As a context manager, starts the scheduler, and kills it and all its workers on exit."""

    def __init__(self):
        self._port, self._processes = find_free_port(), []
        self.address = f"127.0.0.1:{self._port}"

    def __enter__(self):
        self._start_process("scheduler", "--port", str(self._port))
        try:
            wait_until(lambda: is_listening(self._port))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def start_worker(self):
        """Start a single-threaded worker, and return its process."""
        return self._start_process("worker", self.address, "--nthreads", "1", "--no-nanny")

    def _start_process(self, *arguments):
        loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *loopback_options], stderr=subprocess.DEVNULL
        )
        self._processes.append(process)
        return process
