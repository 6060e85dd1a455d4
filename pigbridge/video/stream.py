"""Live RTSP and HTTP streams. They reconnect automatically, and drop frames instead of lagging."""

import logging
import queue
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from urllib.parse import urlsplit

import av

from pigbridge.errors import InputError, VideoError
from pigbridge.video.decoder import Decoder
from pigbridge.video.frame import Frame
from pigbridge.video.start_time import CLOCK_RESET_THRESHOLD_S

logger = logging.getLogger(__name__)

_SCHEMES = ("rtsp://", "rtsps://", "http://", "https://")
_READ_TIMEOUT_S = 10.0
_MIN_RETRY_DELAY_S = 0.5
_MAX_RETRY_DELAY_S = 5.0
_MAX_CLOCK_DRIFT_S = 2.0
_POLL_INTERVAL_S = 1.0


def is_stream(source: object) -> bool:
    """Check whether an input is a URL.

    Any scheme counts, so that a mistyped URL is not printed, with its password, as a missing file.

    Args:
        source: An input from the user, of any type.

    Returns:
        True for a string that contains "://".
    """
    return isinstance(source, str) and "://" in source


def redact_url(url: str) -> str:
    """Return only the scheme, host and port: cameras also accept passwords in the path and the query."""
    scheme, _, remainder = url.partition("://")
    try:
        parts = urlsplit(f"//{remainder}")
        # An @ after the host means that the password contains / or ?, or that the query contains @.
        if "@" in parts.path + parts.query + parts.fragment:
            return f"{scheme}://(camera)"
        return f"{scheme}://{parts.hostname}" + (f":{parts.port}" if parts.port else "")
    except ValueError:
        return f"{scheme}://(camera)"


def stream_frames(url: str, rate_hz: float, stop: threading.Event) -> Generator[Frame | None, None, None]:
    """Read a live stream until `stop` is set, and reconnect whenever the connection is lost.

    Args:
        url: RTSP or HTTP URL, which may contain credentials.
        rate_hz: Sampling rate, as for `Decoder.iter_frames`.
        stop: Ends the iteration within about a second.

    Yields:
        The latest frame, timed in Unix seconds, or None for each second without a frame.

    Raises:
        VideoError: If the scheme is unsupported, or the first connection gives no frame.
    """
    if not url.lower().startswith(_SCHEMES):
        raise VideoError(f"A stream URL must start with one of: {', '.join(_SCHEMES)}")
    frame_queue: queue.Queue[Frame | Exception] = queue.Queue(2)
    shutdown = threading.Event()
    thread = threading.Thread(
        target=_receive_frames, args=(url, rate_hz, frame_queue, shutdown), name="pigbridge-stream", daemon=True
    )
    thread.start()
    try:
        while not stop.is_set():
            try:
                item = frame_queue.get(timeout=_POLL_INTERVAL_S)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        shutdown.set()
        thread.join(1.0)


def _receive_frames(
    url: str, rate_hz: float, frame_queue: "queue.Queue[Frame | Exception]", shutdown: threading.Event
) -> None:
    def put_dropping_oldest(item: Frame | Exception) -> None:
        if frame_queue.full():
            with suppress(queue.Empty):
                frame_queue.get_nowait()
        frame_queue.put(item)

    redacted_url, last_frame_s, retry_delay_s = redact_url(url), 0.0, _MIN_RETRY_DELAY_S
    while not shutdown.is_set():
        reason = "it ended"
        try:
            with av.open(url, "r", options={"rtsp_transport": "tcp"}, timeout=_READ_TIMEOUT_S) as container:
                if container.duration:
                    raise InputError("it is a recording, not a live stream. Download it first")
                logger.debug("Connected to the stream at %s", redacted_url)
                clock_offset_s = 0.0
                for frame in Decoder(container, live=True).iter_frames(rate_hz):
                    # The camera's timestamps give the frame spacing; the system clock bounds their drift.
                    if abs(clock_offset_s + frame.time_s - time.time()) > _MAX_CLOCK_DRIFT_S:
                        clock_offset_s = time.time() - frame.time_s
                    frame.time_s += clock_offset_s
                    if shutdown.is_set():
                        return
                    if not 0 <= last_frame_s - frame.time_s < CLOCK_RESET_THRESHOLD_S:
                        last_frame_s, retry_delay_s = frame.time_s, _MIN_RETRY_DELAY_S
                        put_dropping_oldest(frame)
        except av.FFmpegError as error:
            reason = error.strerror or "unknown error"  # str(error) would include the URL with its password
        except IndexError:
            reason = "it contains no video"
        except InputError as error:
            reason = str(error)
        except Exception as error:  # otherwise this thread would exit silently
            reason = type(error).__name__
        if not last_frame_s:
            put_dropping_oldest(VideoError(f"Cannot read the stream at {redacted_url}: {reason}."))
            return
        if retry_delay_s == _MIN_RETRY_DELAY_S:
            logger.warning("Lost the stream at %s (%s). Reconnecting.", redacted_url, reason)
        shutdown.wait(retry_delay_s)
        retry_delay_s = min(retry_delay_s * 1.5, _MAX_RETRY_DELAY_S)
