"""Decodes a file or stream into timestamped frames, and recovers from corrupt data."""

import logging
import threading
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from time import monotonic

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from pigbridge.array_utils import Image
from pigbridge.video.aspect_ratio import has_same_aspect_ratio, is_same_view
from pigbridge.video.corruption import CorruptionTracker
from pigbridge.video.frame import Frame, Size
from pigbridge.video.frame_skipper import FrameSkipper, SkippedFrame
from pigbridge.video.timestamps import MISSING_PTS_BASE, DecoderCheckpoint, FrameClock

logger = logging.getLogger(__name__)

_DECODE_ORDER_FORMATS = ("avi", "asf")
"""These and raw streams have timestamps in decoding order, which differs from presentation order with B-frames."""
_SPARSE_PTS_FORMAT = "mpeg"
"""An MPEG program stream has a timestamp only for the first frame that starts in each pack."""


class Decoder:
    """Decodes the first video stream of a container.

    Frames are numbered from 1 and timed from the first frame. Frames that depend on corrupt data are dropped.
    """

    def __init__(
        self,
        container: av.container.InputContainer,
        checkpoint: DecoderCheckpoint | None = None,
        *,
        fps: float | None = None,
        live: bool = False,
    ) -> None:
        """Initialise the decoder.

        Args:
            container: An open container, positioned at its start.
            checkpoint: Resume after this frame. It is updated in place as decoding proceeds.
            fps: Frame rate that overrides the timestamps.
            live: Whether this is a live stream. One without timestamps is timed by packet arrival.
        """
        self._container, self._stream = container, container.streams.video[0]
        self._fps, self._is_live = fps, live
        self._stream.codec_context.thread_type = "AUTO"
        self._corruption = CorruptionTracker(self._stream.codec_context)
        self._reformatter, self._reformatter_lock = VideoReformatter(), threading.Lock()
        native_step_s = float(1 / (self._stream.guessed_rate or 25))
        self.checkpoint = checkpoint or DecoderCheckpoint(step_s=1 / fps if fps else native_step_s)
        self._clock = FrameClock(
            self.checkpoint, float(self._stream.time_base or 0), native_step_s, fixed_rate=bool(fps)
        )
        self._last_accepted_frame: av.VideoFrame | None = None
        self._rejected_sizes: set[Size] = set()
        self.size: Size | None = None
        """Output size. Unless the caller sets it, it is the display size of the first frame."""
        self.pixel_scale = (1.0, 1.0)
        """Horizontal and vertical factors applied to the coded frames to make their pixels square."""
        self.demuxed_duration_s = 0.0
        """End of the video or audio demuxed so far, by the container's timestamps."""

    def iter_frames(self, rate_hz: float | None = None) -> Iterator[Frame]:
        """Decode frames in presentation order.

        Args:
            rate_hz: Keep the first frame in each interval of 1 / `rate_hz` seconds. 0 keeps one frame for each
                distinct timestamp, and None keeps every frame.

        Yields:
            Upright frames with square pixels. `checkpoint` refers to the frame just yielded.
        """
        checkpoint, resume_pts = self.checkpoint, self.checkpoint.pts
        last_bin = _compute_time_bin(checkpoint.time_s, rate_hz or 0) if checkpoint.frame_number else None
        for av_frame, key_packet_index, is_corrupt in self._iter_decoded(checkpoint.keyframe_packet_index, rate_hz):
            after_loss = self._corruption.pop_loss_flag() and checkpoint.frame_number > 0
            if resume_pts is not None:
                resume_pts = None if av_frame.pts == resume_pts else resume_pts
                self._last_accepted_frame = (
                    self._last_accepted_frame if isinstance(av_frame, SkippedFrame) else av_frame
                )
                continue
            self._clock.advance_frame(av_frame.pts, after_loss=after_loss)
            checkpoint.keyframe_packet_index = key_packet_index
            checkpoint.corrupt_frame_count += is_corrupt or after_loss
            time_bin = _compute_time_bin(checkpoint.time_s, rate_hz or 0)
            if is_corrupt or isinstance(av_frame, SkippedFrame) or (time_bin == last_bin and rate_hz is not None):
                continue
            last_bin, quarter_turns = time_bin, round(av_frame.rotation / 90) % 4
            if not self._accept_frame_size(av_frame):
                checkpoint.mismatched_frame_count += 1
                continue
            self.size = self.size or self._resolve_display_size(av_frame, quarter_turns)
            yield Frame(
                self.size,
                partial(self._convert_frame, av_frame, quarter_turns),
                checkpoint.frame_number,
                checkpoint.time_s,
            )

    def _iter_decoded(
        self, first_packet_index: int, rate_hz: float | None
    ) -> Iterator[tuple[av.VideoFrame | SkippedFrame, int, bool]]:
        """Yield each frame, the index of the keyframe packet to resume from, and whether the frame is corrupt."""
        key_packets_by_pts: dict[int | None, int] = {}
        key_packet_index, container_format, corruption = first_packet_index, self._container.format, self._corruption
        pts_queue: deque[int] | None = (
            deque() if container_format.name in _DECODE_ORDER_FORMATS or is_raw_stream(container_format) else None
        )
        can_skip = bool(rate_hz) and pts_queue is None and not self._fps and container_format.name != _SPARSE_PTS_FORMAT
        skipper = FrameSkipper(self._stream.codec_context, partial(self._compute_pts_bin, rate_hz=rate_hz or 0))
        for packet_index, packet in enumerate(self._iter_packets()):
            if packet_index < first_packet_index:
                continue
            if can_skip:
                skipper.prepare_packet(packet, packet_index)
            if packet is not None and packet.size:
                packet.pts = self._resolve_pts(packet, packet_index, in_decode_order=pts_queue is not None)
                if packet.is_keyframe:
                    key_packets_by_pts[packet.pts] = packet_index
                if pts_queue is not None:
                    pts_queue.append(packet.pts)
            for av_frame in corruption.decode_packet(packet, packet_index):
                new_key_index = key_packets_by_pts.pop(av_frame.pts, None)
                yield from (
                    (skipped, key_packet_index, corruption.is_corrupt)
                    for skipped in skipper.pop_skipped_before(av_frame, new_key_index)
                )
                key_packet_index = key_packet_index if new_key_index is None else new_key_index
                corruption.register_frame(av_frame, new_key_index)
                while pts_queue and av_frame.key_frame and pts_queue[0] < (av_frame.pts or 0):
                    pts_queue.popleft()  # the timestamp of a lost frame
                if pts_queue:
                    av_frame.pts = pts_queue.popleft()
                yield av_frame, key_packet_index, corruption.is_corrupt
        yield from ((skipped, key_packet_index, corruption.is_corrupt) for skipped in skipper.get_remaining_skipped())

    def _resolve_pts(self, packet: av.Packet, packet_index: int, *, in_decode_order: bool) -> int:
        """Return the packet's PTS or a substitute. `in_decode_order` means that timestamps follow packet order."""
        time_base_s = self._stream.time_base or Fraction(1)
        if self._is_live and is_raw_stream(self._container.format):
            return round(monotonic() / time_base_s)
        if packet.pts is not None:
            return packet.pts
        if not in_decode_order:
            return MISSING_PTS_BASE - packet_index
        if packet.dts is not None:
            return packet.dts
        return round(packet_index / ((self._stream.codec_context.framerate or 25) * time_base_s))

    def _compute_pts_bin(self, pts: int, rate_hz: float) -> float:
        return _compute_time_bin(self._clock.to_seconds(pts), rate_hz)

    def _iter_packets(self) -> Iterator[av.Packet | None]:
        """Yield the video packets. Audio is demuxed too, because the duration in a file's header includes it."""
        start_s = (self._container.start_time or 0) / av.time_base
        try:
            for packet in self._container.demux([self._stream, *self._container.streams.audio]):
                if packet.pts is not None and packet.time_base:
                    end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base) - start_s
                    self.demuxed_duration_s = max(self.demuxed_duration_s, end_s)
                if packet.stream == self._stream:
                    yield packet
        except (av.FFmpegError, IndexError):
            logger.debug("Demuxing stopped at an error after %.1f s", self.demuxed_duration_s)
            self.checkpoint.corrupt_frame_count += 1
            yield None  # flushes the decoder

    def _accept_frame_size(self, av_frame: av.VideoFrame) -> bool:
        """Return whether to keep the frame. A new aspect ratio is rescaled only if it shows the same view."""
        previous, coded_size = self._last_accepted_frame, (av_frame.width, av_frame.height)
        if previous is not None and not has_same_aspect_ratio((previous.width, previous.height), coded_size):
            if coded_size in self._rejected_sizes:
                return False
            if not is_same_view(
                *(self._convert_frame(frame, 0, (frame.width, frame.height)) for frame in (previous, av_frame))
            ):
                logger.debug("Frame size changed to %s with a different view (live: %s)", coded_size, self._is_live)
                if not self._is_live:
                    self._rejected_sizes.add(coded_size)
                    return False
                self.size = None  # a live stream continues at its new size
        self._last_accepted_frame = av_frame
        return True

    def _resolve_display_size(self, av_frame: av.VideoFrame, quarter_turns: int) -> Size:
        """Set `pixel_scale`, and return the upright size with square pixels."""
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        size = (round(av_frame.width * pixel_aspect), av_frame.height)
        self.pixel_scale = (1.0, pixel_aspect) if quarter_turns % 2 else (pixel_aspect, 1.0)
        return size[::-1] if quarter_turns % 2 else size

    def _convert_frame(self, av_frame: av.VideoFrame, quarter_turns: int, size: Size) -> Image:
        width, height = size[::-1] if quarter_turns % 2 else size
        with self._reformatter_lock:  # the reformatter crashes if two threads use it at once
            scaled = self._reformatter.reformat(av_frame, width, height, "bgr24", interpolation="BILINEAR", threads=1)
        image = scaled.to_ndarray()
        return np.ascontiguousarray(np.rot90(image, quarter_turns))


def is_raw_stream(container_format: av.format.ContainerFormat) -> bool:
    """Check whether a format is an elementary stream, which has no timestamps."""
    flags = av.format.Flags(container_format.flags)
    return av.format.Flags.no_timestamps in flags or container_format.name.endswith("_pipe")


def _compute_time_bin(time_s: float, rate_hz: float) -> float:
    return int(time_s * rate_hz + 0.01) if rate_hz else round(time_s, 3)
