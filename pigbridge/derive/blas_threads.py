"""A limit of one BLAS thread. On a derivation's small matrices, NumPy's and SciPy's thread pools only contend."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_LOCK, _LIMIT = threading.Lock(), ExitStack()
_holder_count = 0


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Apply the limit, which is global to the process, until the last of any concurrent blocks has ended."""
    global _holder_count
    with _LOCK:
        if not _holder_count:
            _LIMIT.enter_context(threadpool_limits(1, "blas"))
        _holder_count += 1
    try:
        yield
    finally:
        with _LOCK:
            _holder_count -= 1
            if not _holder_count:
                _LIMIT.close()
