"""Assigns a number and a time to each frame, whether its timestamp is valid, wrong or missing."""

from dataclasses import dataclass

MISSING_PTS_BASE = -(1 << 60)
"""A packet without a PTS gets this minus its index, so that its frame can be identified after decoding."""
_MAX_GAP_S = 6 * 3600.0
"""A timestamp that jumps further than this, or goes back, is a counter discontinuity and not elapsed time."""
_MAX_REORDER_S = 0.5


@dataclass
class DecoderCheckpoint:
    """Decoder state after a frame, from which decoding can resume without decoding from the start.

    The field names are stored in each chunk's state.
    """

    frame_number: int = 0
    """Frame number, from 1. It is 0 before the first frame."""
    time_s: float = 0.0
    pts: int | None = None
    keyframe_packet_index: int = 0
    """Index of the keyframe packet at which decoding resumes."""
    step_s: float = 0.0
    """Nominal frame interval."""
    origin_s: float | None = None
    """The container time that corresponds to time 0. It is adjusted at each discontinuity."""
    extrapolated_s: float = 0.0
    """The part of `time_s` that was extrapolated since the last valid timestamp."""
    corrupt_frame_count: int = 0
    """Count of corrupt frames and decoding errors."""
    mismatched_frame_count: int = 0
    """Count of frames dropped because both the aspect ratio and the view had changed."""


class FrameClock:
    """Advances a checkpoint's frame number and time."""

    def __init__(
        self, checkpoint: DecoderCheckpoint, time_base_s: float, native_step_s: float, *, fixed_rate: bool
    ) -> None:
        """Initialise the clock.

        Args:
            checkpoint: Updated in place.
            time_base_s: Duration of one PTS tick.
            native_step_s: The file's nominal frame interval.
            fixed_rate: Space frames by `checkpoint.step_s`, regardless of their timestamps.
        """
        self._checkpoint, self._time_base_s = checkpoint, time_base_s
        self._native_step_s, self._is_fixed_rate = native_step_s, fixed_rate

    def to_seconds(self, pts: int) -> float:
        """Convert a PTS to seconds since the first frame."""
        return pts * self._time_base_s - (self._checkpoint.origin_s or 0)

    def advance_frame(self, pts: int | None, *, after_loss: bool) -> None:
        """Advance to the next frame. `after_loss` means that frames may be missing directly before it."""
        checkpoint = self._checkpoint
        step_s = checkpoint.step_s if checkpoint.frame_number else 0.0
        if self._is_fixed_rate:
            checkpoint.time_s += step_s * (self._count_elapsed_frames(pts) if after_loss else 1)
        elif pts is None or pts <= MISSING_PTS_BASE:
            checkpoint.time_s, checkpoint.extrapolated_s = (
                checkpoint.time_s + step_s,
                checkpoint.extrapolated_s + step_s,
            )
        else:
            since_last_pts_s = self.to_seconds(pts) - (checkpoint.time_s - checkpoint.extrapolated_s)
            if checkpoint.origin_s is None or not -_MAX_REORDER_S < since_last_pts_s < _MAX_GAP_S:
                checkpoint.origin_s = pts * self._time_base_s - (checkpoint.time_s + step_s)
            checkpoint.time_s, checkpoint.extrapolated_s = max(self.to_seconds(pts), checkpoint.time_s), 0.0
        checkpoint.frame_number, checkpoint.pts = checkpoint.frame_number + 1, pts

    def _count_elapsed_frames(self, pts: int | None) -> int:
        """Return the number of frame intervals since the last frame, or 1 if the timestamps are unusable."""
        last_pts = self._checkpoint.pts
        if pts is None or last_pts is None or min(pts, last_pts) <= MISSING_PTS_BASE:
            return 1
        elapsed_s = (pts - last_pts) * self._time_base_s
        return max(round(elapsed_s / self._native_step_s), 1) if elapsed_s < _MAX_GAP_S else 1
