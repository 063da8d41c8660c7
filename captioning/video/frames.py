"""Frames spread evenly over a video's presentation time."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np

from captioning.video.limits import DEFAULT_LIMITS, Limits, VideoError, VideoTooLarge
from captioning.video.picture import Painter
from captioning.video.seeking import read_index, seek_frames
from captioning.video.source import open_source
from captioning.video.timeline import Timeline

__all__ = ["Frames", "Limits", "VideoError", "VideoTooLarge", "gather", "sample_frames"]


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # uint8 RGB [n, window, height, width, 3]
    times: list[float]  # seconds from the video's first frame


def sample_frames(
    path: str,
    count: int,
    size: int | None,
    window: int = 1,
    start: float | None = None,
    end: float | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Frames:
    """The frame on screen at the middle of each of `count` equal parts of the span, none of them twice.

    Pictures are upright, and scaled whole to `size` square or, with None, to their display shape.
    Each comes with its neighbours in the span, `window` frames in all.
    """

    def wanted(timeline: Timeline) -> set[int]:
        return set(chain.from_iterable(timeline.choose(count, window, start, end)))

    index = read_index(path, limits)
    timeline = index.timeline
    with open_source(path, limits) as source:
        paint = Painter(source, size)
        pictures = {number: paint(frame) for number, frame in seek_frames(source, index, wanted(timeline))}
    # One full pass finds the true timeline. A second is needed only if that moves the choice.
    for _ in range(2):
        if not wanted(timeline) <= pictures.keys():
            timeline, pictures = _decode_all(path, limits, size, wanted(timeline))
    if not wanted(timeline) <= pictures.keys():
        raise VideoError("the file changed while it was being read")
    return gather(timeline, timeline.choose(count, window, start, end), pictures)


def gather(timeline: Timeline, rows: list[list[int]], pictures: Mapping[int, np.ndarray]) -> Frames:
    pixels = np.array([[pictures[number] for number in row] for row in rows])
    return Frames(pixels, [timeline.seconds(timeline.starts[row[len(row) // 2]]) for row in rows])


def _decode_all(
    path: str, limits: Limits, size: int | None, numbers: set[int]
) -> tuple[Timeline, dict[int, np.ndarray]]:
    starts, pictures = array("q"), {}
    with open_source(path, limits) as source:
        clock, paint = source.clock(), Painter(source, size)
        for number, (ticks, frame) in enumerate(source.timed_frames(clock)):
            starts.append(ticks)
            if number in numbers:
                pictures[number] = paint(frame)
        return Timeline(starts, clock.end, source.tick_s), pictures
