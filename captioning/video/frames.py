from bisect import bisect_right
from dataclasses import dataclass

import av
import numpy as np

from captioning.video.limits import DEFAULT_LIMITS, Limits, VideoError, VideoTooLarge

__all__ = ["Frames", "Limits", "VideoError", "VideoTooLarge", "sample_frames"]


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
    try:
        with open(path, "rb") as file, av.open(file, options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise VideoError("the file has no video stream")
            frames = list(container.decode(video=0))
            tick = container.streams.video[0].time_base
    except (av.FFmpegError, OSError) as error:
        raise VideoError(f"not a readable video ({error.strerror})") from None
    if not frames:
        raise VideoError("no frame could be decoded")
    ticks = sorted(frame.pts for frame in frames)
    ticks = [value - ticks[0] for value in ticks]
    stop = ticks[-1] + max(frames[-1].duration, min(np.diff(ticks).tolist(), default=1))
    low = 0 if start is None else start / tick
    high = stop if end is None else min(stop, end / tick)
    chosen = list(range(bisect_right(ticks, low) - 1, sum(value < high for value in ticks)))
    if len(chosen) > count:
        middles = (low + (high - low) * (2 * part + 1) / (2 * count) for part in range(count))
        chosen = sorted({bisect_right(ticks, middle) - 1 for middle in middles})
    around = np.clip(np.array(chosen)[:, None] + np.arange(window) - window // 2, 0, len(frames) - 1)
    pixels = [
        [
            frames[i].to_ndarray(width=size, height=size, format="rgb24", interpolation="BICUBIC", threads=1)
            for i in row
        ]
        for row in around
    ]
    return Frames(np.array(pixels), [float(ticks[i] * tick) for i in chosen])
