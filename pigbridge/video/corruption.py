"""Tracks which frames depend on corrupt data: all from a corrupt packet up to the next intact keyframe."""

import av
from av.codec import Capabilities


class CorruptionTracker:
    """Decodes packets, and records errors instead of raising them."""

    def __init__(self, codec: av.VideoCodecContext) -> None:
        self._codec, self._last_corrupt_packet_index, self._has_loss = codec, -1, False
        self.is_corrupt = False
        """Whether the latest frame may depend on corrupt data."""
        if codec.name == "hevc":  # other decoders flag the frames in which they concealed errors; this one does not
            codec.options = {"err_detect": "explode"}

    def decode_packet(self, packet: av.Packet | None, packet_index: int) -> list[av.VideoFrame]:
        """Return the frames that become available after this packet. None flushes the decoder."""
        if packet is not None and packet.is_corrupt:
            self._mark_corrupt(packet_index + 1)  # a parser lags by one packet, so the flag may refer to the next
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            self._mark_corrupt(packet_index - self._error_delay_packets)
            return []

    def register_frame(self, av_frame: av.VideoFrame, key_packet_index: int | None) -> None:
        """Update `is_corrupt` for a decoded frame.

        Args:
            av_frame: The next frame in presentation order.
            key_packet_index: Index of the frame's packet if the container marks it as a keyframe, else None.
        """
        if av_frame.is_corrupt:
            self.is_corrupt = self._has_loss = True
        elif av_frame.key_frame and (key_packet_index is None or key_packet_index > self._last_corrupt_packet_index):
            self.is_corrupt = False

    def pop_loss_flag(self) -> bool:
        """Return whether frames may have been lost since the previous call."""
        had_loss, self._has_loss = self._has_loss or self.is_corrupt, self.is_corrupt
        return had_loss

    @property
    def _error_delay_packets(self) -> int:
        """With frame threading, a packet's error is raised this many packets later."""
        has_frame_threads = self._codec.codec.capabilities & Capabilities.frame_threads.value
        return max(self._codec.thread_count - 1, 0) if has_frame_threads else 0

    def _mark_corrupt(self, packet_index: int) -> None:
        self.is_corrupt = self._has_loss = True
        self._last_corrupt_packet_index = max(self._last_corrupt_packet_index, packet_index)
