"""Skips decoding of non-reference frames that will not be analysed."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import av

_MAX_REORDER_PACKETS = 16


class SkippedFrame(NamedTuple):
    """A frame that was not decoded. It still advances the frame number and the time."""

    pts: int
    packet_index: int


class FrameSkipper:
    """Tells the codec to skip all but the first frame of each time bin, unless other frames reference them.

    It is active only for progressive H.264, where a packet is exactly one frame and its reference flag is reliable.
    """

    def __init__(self, codec: av.CodecContext, compute_time_bin: Callable[[int], float]) -> None:
        """Initialise the skipper.

        Args:
            codec: The decoder whose `skip_frame` option is set for each packet.
            compute_time_bin: Maps a PTS to its sampling interval.
        """
        self._codec, self._compute_time_bin, self._is_supported = codec, compute_time_bin, False
        self._recent_packets: deque[tuple[float, int]] = deque(maxlen=_MAX_REORDER_PACKETS)
        self._candidates: list[SkippedFrame] = []
        """Frames that the codec was allowed to skip. It still decodes those that are references."""
        self._ticks_per_second = 0.0

    def prepare_packet(self, packet: av.Packet | None, packet_index: int) -> None:
        """Set the codec's skip mode. Call this before decoding each packet."""
        may_skip = False
        if (
            self._is_supported
            and packet is not None
            and packet.pts is not None
            and packet.time_base
            and not packet.is_discard
        ):
            time_bin, self._ticks_per_second = self._compute_time_bin(packet.pts), 1 / float(packet.time_base)
            may_skip = any(recent_bin == time_bin and pts < packet.pts for recent_bin, pts in self._recent_packets)
            self._recent_packets.append((time_bin, packet.pts))
            self._candidates += [SkippedFrame(packet.pts, packet_index)] * may_skip
        self._codec.skip_frame = "NONREF" if may_skip else "DEFAULT"

    def pop_skipped_before(self, av_frame: av.VideoFrame, key_packet_index: int | None) -> list[SkippedFrame]:
        """Remove and return the skipped frames that precede a decoded frame.

        Args:
            av_frame: The frame that the codec has just returned.
            key_packet_index: Index of its packet if it is a keyframe, else None.

        Returns:
            The skipped frames, in presentation order.
        """
        self._is_supported = self._codec.name == "h264" and not av_frame.interlaced_frame
        pts, pending = av_frame.pts or 0, [skipped for skipped in self._candidates if skipped.pts != av_frame.pts]
        # Timestamps may jump at a keyframe, so packet order decides there.
        preceding = [
            skipped
            for skipped in pending
            if 0 < pts - skipped.pts <= self._ticks_per_second or skipped.packet_index < (key_packet_index or 0)
        ]
        self._candidates = [skipped for skipped in pending if skipped not in preceding]
        return sorted(preceding)

    def get_remaining_skipped(self) -> list[SkippedFrame]:
        """Return the skipped frames after the last decoded one, in presentation order."""
        return sorted(self._candidates)
