"""From a decoded frame to upright RGB."""

from fractions import Fraction

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from captioning.video import hdr
from captioning.video.source import Source

TRANSPOSE = ("transpose", "cclock_flip")
UNSPECIFIED_MATRIX = 2
# swscale refuses the others, and in ordinary files they are slips of the encoder.
KNOWN_MATRICES = {0, 1, 4, 5, 6, 7, 9}


class Painter:
    """Gives every frame of one video the same shape: `size` square, or the first one's display shape."""

    def __init__(self, source: Source, size: int | None) -> None:
        self._source = source
        self._shape = (size, size) if size else None
        self._scaler = VideoReformatter()
        self._turns: list[tuple[str, str]] | None = None

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        if self._turns is None:
            self._turns = _turns(frame)
        width, height = self._shape = self._shape or self._display_shape(frame)
        if frame.colorspace not in KNOWN_MATRICES:
            frame.colorspace = UNSPECIFIED_MATRIX
        is_hdr = frame.color_trc in hdr.TO_NITS
        pixels = self._scaler.reformat(
            # Turned before scaling, whose rounding differs by axis, to match an upright copy exactly.
            _filtered(frame, self._turns) if self._turns else frame,
            width,
            height,
            "gbrp16le" if is_hdr else "rgb24",
            interpolation="BICUBIC",
            threads=1,
        ).to_ndarray()
        return hdr.tone_map(pixels, frame.color_trc, frame.color_primaries) if is_hdr else pixels

    def _display_shape(self, frame: av.VideoFrame) -> tuple[int, int]:
        pixel_shape = self._source.stream.sample_aspect_ratio or Fraction(1)
        width, height = max(1, round(frame.width * pixel_shape)), frame.height
        self._source.limits.check_pixels(width, height)
        return (height, width) if TRANSPOSE in (self._turns or []) else (width, height)


def _turns(frame: av.VideoFrame) -> list[tuple[str, str]]:
    """The filters that apply the display matrix, to the nearest quarter turn."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return []
    x_to_x, x_to_y, _, y_to_x, y_to_y, *_ = memoryview(side_data).cast("i")
    sideways = abs(x_to_y) > abs(x_to_x)
    across, down = (y_to_x, x_to_y) if sideways else (x_to_x, y_to_y)
    steps = [(TRANSPOSE, sideways), (("hflip", ""), across < 0), (("vflip", ""), down < 0)]
    return [step for step, needed in steps if needed]


def _filtered(frame: av.VideoFrame, filters: list[tuple[str, str]]) -> av.VideoFrame:
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
    graph.vpush(frame)
    return graph.vpull()
