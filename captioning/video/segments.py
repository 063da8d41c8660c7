"""A long video as short pieces that each lie within one shot, in one pass and bounded memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain

import av
import numpy as np
from av.video.reformatter import Colorspace, VideoReformatter

from captioning.video.frames import Frames, gather
from captioning.video.limits import DEFAULT_LIMITS, Limits
from captioning.video.picture import Painter
from captioning.video.seeking import read_index
from captioning.video.source import Source, open_source
from captioning.video.timeline import Timeline

LONGEST_PIECE_S = 10
# A long shot is split only once this much is known to follow, so that no sliver is left of it.
SHORTEST_REMAINDER_S = 3
SHORTEST_SHOT_S = 0.5
MOST_FRAMES_HELD = 800  # reached only above 60 frames a second
MOST_PIXELS_HELD_RAW = 640 * 360
THUMBNAIL = (128, 72)


Sampling = tuple[int, int, int]  # count, size, window


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    frames: list[Frames]  # one for each sampling, as `sample_frames` gives for this span


def scan(path: str, samplings: Sequence[Sampling], limits: Limits = DEFAULT_LIMITS) -> Iterator[Segment]:
    """Pieces in order, with no gaps."""
    with open_source(path, limits) as source:
        if (source.container.duration or 0) / av.time_base > limits.duration_s:
            read_index(path, limits)  # refuses the file now, unless its header lies
        clock, cuts, shot = source.clock(), _CutDetector(), _Shot(source, samplings)
        for ticks, frame in source.timed_frames(clock):
            shot.add(ticks, frame)
            for cut in cuts.find(ticks, frame):
                if shot.seconds_until(cut) >= SHORTEST_SHOT_S:
                    yield from shot.finish(cut)
            yield from shot.overflow()
        yield from shot.finish(clock.end)


class _CutDetector:
    def __init__(self) -> None:
        from scenedetect import AdaptiveDetector, FrameTimecode  # slow to import

        self._timecode = FrameTimecode
        # The stock ratio of 3 misses a quarter of the cuts at 3 frames a second.
        # The floor is ContentDetector's, and keeps the lower ratio from firing on motion.
        self._detector = AdaptiveDetector(adaptive_threshold=1.7, min_content_val=27, min_scene_len=0)
        self._scaler = VideoReformatter()

    def find(self, ticks: int, frame: av.VideoFrame) -> list[int]:
        """The ticks at which new shots began. A cut is known two frames after it."""
        thumbnail = self._scaler.reformat(
            frame,
            *THUMBNAIL,
            "bgr24",
            src_colorspace=Colorspace.ITU601,
            interpolation="FAST_BILINEAR",
            threads=1,
        )
        # Ticks pass through as frame numbers, since the frame rate may vary.
        cuts = self._detector.process_frame(self._timecode(ticks, fps=1.0), thumbnail.to_ndarray())
        return [cut.frame_num for cut in cuts]


class _Shot:
    """The frames that are not yet part of a piece."""

    def __init__(self, source: Source, samplings: Sequence[Sampling]) -> None:
        self._tick_s = source.tick_s
        self._samplings = samplings
        self._painters = {size: Painter(source, size) for _, size, _ in samplings}
        self._starts: list[int] = []
        self._held: list[av.VideoFrame | dict[int, np.ndarray]] = []

    def add(self, ticks: int, frame: av.VideoFrame) -> None:
        self._starts.append(ticks)
        # Few frames get sampled, so scaling waits unless the frame is too large to keep.
        if frame.width * frame.height <= MOST_PIXELS_HELD_RAW:
            self._held.append(frame)
        else:
            self._held.append({size: paint(frame) for size, paint in self._painters.items()})

    def seconds_until(self, ticks: int) -> float:
        return (ticks - self._starts[0]) * float(self._tick_s)

    def overflow(self) -> Iterator[Segment]:
        while self.seconds_until(self._starts[-1]) >= LONGEST_PIECE_S + SHORTEST_REMAINDER_S:
            yield self._take(self._split_point(LONGEST_PIECE_S))
        if len(self._held) >= MOST_FRAMES_HELD:
            yield self._take(self._starts[MOST_FRAMES_HELD * 3 // 4])

    def finish(self, end: int) -> Iterator[Segment]:
        while (seconds := self.seconds_until(end)) > LONGEST_PIECE_S and bisect_left(self._starts, end) > 1:
            yield self._take(self._split_point(min(seconds / 2, LONGEST_PIECE_S)))
        yield self._take(end)

    def _split_point(self, seconds: float) -> int:
        """The last frame to start within `seconds`, but never the first: a still picture is not split."""
        within = bisect_right(self._starts, self._starts[0] + Fraction(seconds) / self._tick_s)
        return self._starts[max(within - 1, 1)]

    def _take(self, end: int) -> Segment:
        length = bisect_left(self._starts, end)
        timeline = Timeline(self._starts[:length], end, self._tick_s)
        sampled = []
        for count, size, window in self._samplings:
            rows = timeline.choose(count, window)
            pictures = {number: self._picture(number, size) for number in set(chain.from_iterable(rows))}
            sampled.append(gather(timeline, rows, pictures))
        del self._starts[:length], self._held[:length]
        return Segment(timeline.seconds(timeline.starts[0]), timeline.seconds(end), sampled)

    def _picture(self, number: int, size: int) -> np.ndarray:
        held = self._held[number]
        return held[size] if isinstance(held, dict) else self._painters[size](held)
