"""When each frame is on screen, and which frames stand for a span. In whole ticks, for exact ties."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from captioning.video.limits import VideoError

ASSUMED_FRAME_S = Fraction(1, 25)
LONGEST_JITTER_S = 0.25
# In broadcast formats a longer silence means that the clock was reset. FFmpeg uses the same figure.
LONGEST_BROADCAST_GAP_S = 10


class Clock:
    """Turns timestamps, which may start late, be missing or jump, into rising ticks from zero."""

    def __init__(self, tick_s: Fraction, may_jump_ahead: bool) -> None:
        self._assumed_duration = max(1, round(ASSUMED_FRAME_S / tick_s))
        self._jitter = float(LONGEST_JITTER_S / tick_s)
        self._longest_gap = float(LONGEST_BROADCAST_GAP_S / tick_s) if may_jump_ahead else float("inf")
        self._now: int | None = None
        self._offset: int | None = None
        self._duration = 0
        self._shortest_gap = 0

    def advance(self, stamp: int | None, duration: int | None) -> int:
        now = self.end if stamp is None else self._place(stamp)
        if self._now is not None:
            self._shortest_gap = min(self._shortest_gap or now - self._now, now - self._now)
        self._now, self._duration = now, duration or 0
        return now

    @property
    def end(self) -> int:
        """When the latest frame leaves the screen. Its own duration is often missing or a token value."""
        if self._now is None:
            return 0
        return self._now + (max(self._duration, self._shortest_gap) or self._assumed_duration)

    def _place(self, stamp: int) -> int:
        if self._now is not None and self._offset is not None:
            gap = stamp + self._offset - self._now
            if -self._jitter <= gap <= self._longest_gap:
                return self._now + max(gap, 1)
        self._offset = self.end - stamp
        return self.end


@dataclass(frozen=True)
class Timeline:
    starts: Sequence[int]  # one for each frame, rising
    end: int
    tick_s: Fraction

    def seconds(self, ticks: int) -> float:
        return float(ticks * self.tick_s)

    def choose(
        self, count: int, window: int, start: float | None = None, end: float | None = None
    ) -> list[list[int]]:
        """Frame numbers: a row of `window` neighbours around the frame at the middle of each equal part."""
        low = max(Fraction(self.starts[0]), self._ticks(start or 0))
        high = self.end if end is None or end >= self.seconds(self.end) else self._ticks(end)
        if low >= self.end:
            raise VideoError(
                f"the span starts at {start:g} s, but the video ends at {self.seconds(self.end):g} s"
            )
        if high <= low:
            raise VideoError(f"the span from {start or 0:g} s to {end:g} s is empty")
        first, last = bisect_right(self.starts, low) - 1, bisect_left(self.starts, high) - 1
        chosen: Sequence[int] = range(first, last + 1)
        if len(chosen) > count:
            middles = (low + (high - low) * Fraction(2 * part + 1, 2 * count) for part in range(count))
            chosen = sorted({bisect_right(self.starts, middle) - 1 for middle in middles})
        offsets = range(-(window // 2), window - window // 2)
        return [[min(max(number + offset, first), last) for offset in offsets] for number in chosen]

    def _ticks(self, seconds: float) -> Fraction:
        # Rounded a little, or a frame's own time as a float could fall just before that frame.
        return Fraction(round(min(seconds, self.seconds(self.end)) / self.tick_s * 1000), 1000)
