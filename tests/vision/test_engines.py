import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np

from pigbridge.vision.engines import InferenceRunner


def test_first_inferences_of_concurrent_threads_are_serialized():
    """Two at once can deadlock OpenVINO, which would stop all of a farm's streams."""
    active_calls, concurrency_counts = [], []

    def infer(*_, **__):
        active_calls.append(None)
        time.sleep(0.02)
        concurrency_counts.append(len(active_calls))
        active_calls.pop()
        return Mock(to_tuple=lambda: [np.zeros(1)])

    model = Mock(create_infer_request=lambda: Mock(infer=infer))
    with ThreadPoolExecutor(6) as executor:
        list(executor.map(lambda _: InferenceRunner(lambda: model, 1).run_inference(np.zeros(1)), range(6)))
    assert concurrency_counts == [1] * 6
