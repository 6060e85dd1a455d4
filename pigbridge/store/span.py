"""An interval of a source, in absolute time."""

from dataclasses import dataclass, replace

from pigbridge.store.intervals import Interval
from pigbridge.store.source import Clip, Source


@dataclass(frozen=True)
class Span:
    """The part of a clip from `from_s` to `to_s`.

    Times are Unix seconds by the camera's clock. For undated video, their origin is arbitrary.
    """

    source: Source
    clip: Clip
    zero_s: float
    """The absolute time at which the source's clock reads 0."""
    from_s: float
    to_s: float
    delay_s: float = 0.0
    """The offset that moves this span after another one with different content but overlapping timestamps."""

    @property
    def chunk_indexes(self) -> list[int]:
        """The indexes of the source's intact chunks that overlap the span."""
        return self.source.find_chunk_indexes(self.from_s - self.zero_s, self.to_s - self.zero_s)

    @property
    def interval(self) -> Interval:
        """The start and the end, without `delay_s`."""
        return self.from_s, self.to_s

    @property
    def duration_s(self) -> float:
        """The time from the start to the end."""
        return self.to_s - self.from_s

    def clip_to(self, from_s: float, to_s: float) -> "Span":
        """Intersect the span with an interval.

        Args:
            from_s: The interval's start, on the span's clock.
            to_s: The interval's end.

        Returns:
            The intersection. Its duration is negative if the two are disjoint.
        """
        return Span(self.source, self.clip, self.zero_s, max(from_s, self.from_s), min(to_s, self.to_s), self.delay_s)

    def shift_by(self, offset_s: float) -> "Span":
        """Return a span of the same frames, dated `offset_s` later."""
        return replace(self, zero_s=self.zero_s + offset_s, from_s=self.from_s + offset_s, to_s=self.to_s + offset_s)
