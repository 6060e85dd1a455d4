import logging
import os
from concurrent.futures.process import BrokenProcessPool

import pytest

from pigbridge.api.executors import open_executor
from pigbridge.api.stderr_logging import log_to_stderr
from tests.helpers.dask_cluster import DaskCluster

logger = logging.getLogger("pigbridge.example")


def test_dead_worker_does_not_affect_other_jobs():
    with open_executor(2, None) as executor:
        crashing_future = executor.submit(os._exit, 1)
        other_futures = [executor.submit(abs, -number) for number in range(3)]
        assert [future.result() for future in other_futures] == [0, 1, 2]
        assert isinstance(crashing_future.exception(), BrokenProcessPool)


@pytest.mark.parametrize("verbose", [True, False])
def test_local_worker_logs_to_stderr_only_if_verbose(capfd, verbose):
    with log_to_stderr(verbose=verbose), open_executor(1, None) as executor:
        worker_id = executor.submit(os.getpid).result()
        executor.submit(logger.debug, "Opening %s", "rtsp://admin:s3cret@192.0.2.10").result()
    stdout, stderr = capfd.readouterr()
    assert stderr.count(f" DEBUG pigbridge.example[{worker_id}]: Opening rtsp://***\n") == verbose
    assert stdout == ""


def test_cluster_worker_log_is_forwarded_only_while_verbose(capsys):
    with DaskCluster() as cluster:
        worker = cluster.start_worker()
        with log_to_stderr(verbose=True), open_executor(None, cluster.address) as executor:
            executor.submit(logger.debug, "Opening %s", "rtsp://admin:s3cret@192.0.2.10").result(60)
        with open_executor(None, cluster.address) as executor:
            assert not executor.submit(logger.isEnabledFor, logging.DEBUG).result(60)
    assert capsys.readouterr().err.count(f" DEBUG pigbridge.example[{worker.pid}]: Opening rtsp://***\n") == 1
