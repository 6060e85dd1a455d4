"""The limit on BLAS threads during a derivation."""

import numpy as np  # noqa: F401  # It loads a BLAS library.
from threadpoolctl import threadpool_info, threadpool_limits

from pigbridge.derive.blas_threads import limit_blas_threads


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_limit_is_restored_after_last_of_overlapping_blocks():
    with threadpool_limits(2, "blas"):
        original_counts, first, second = get_thread_counts(), limit_blas_threads(), limit_blas_threads()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == original_counts != {1}
