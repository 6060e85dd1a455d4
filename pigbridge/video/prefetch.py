"""Producer thread with a bounded queue, so that consecutive pipeline stages overlap."""

import queue
import threading
from collections.abc import Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def prefetch_items(items: Iterable[T], queue_size: int = 3) -> Generator[T, None, None]:
    """Iterate over `items` in a background thread.

    An exception in the producer is re-raised in the consumer. Closing the generator stops and joins the thread.

    Args:
        items: The iterable to consume. Only the producer thread advances it.
        queue_size: Maximum number of items that wait for the consumer.

    Yields:
        The items, in order.
    """
    buffer: queue.Queue[tuple[bool, Any]] = queue.Queue(queue_size)
    stop_event = threading.Event()

    def produce_items() -> None:
        producer_error = None
        try:
            for item in items:
                buffer.put((False, item))
                if stop_event.is_set():
                    break
        except BaseException as error:
            producer_error = error
        buffer.put((True, producer_error))

    thread = threading.Thread(target=produce_items, name="pigbridge-prefetch", daemon=True)
    thread.start()
    is_finished = False
    try:
        while not is_finished:
            is_finished, value = buffer.get()
            if not is_finished:
                yield value
            elif value is not None:
                raise value
    finally:
        stop_event.set()
        while not is_finished:
            is_finished, _ = buffer.get()
        thread.join()
