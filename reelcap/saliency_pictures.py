"""Saliency drawn over the frames: one strip for each word."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from captioning.pictures import side_by_side
from captioning.saliency import Saliency

LEGEND = (
    "Colour over the frames: saliency of each region, from blue to red. Orange bar: saliency of the frame.\n"
    "Blue bar: the attention that the frame got. Last picture: the attention within the frame that got the most."
)
BAR_PIXELS = 6


def word_strips(frames: list[Image.Image], found: Saliency) -> list[Image.Image]:
    strips = []
    for word in range(len(found.words)):
        attention = found.attention[word].sum(1)
        tiles = [
            _with_bars(
                frame if found.by_region is None else _with_heat(frame, found.by_region[word, index]),
                [(found.by_frame[word, index], "#d9730d"), (attention[index] / attention.max(), "#2563c9")],
            )
            for index, frame in enumerate(frames)
        ]
        frame, weights = frames[attention.argmax()], found.attention[word, attention.argmax()]
        beside = _with_heat(frame, weights / weights.max()) if len(weights) > 1 else frame
        strips.append(side_by_side([side_by_side(tiles), beside], gap=24))
    return strips


def stacked_figure(words: list[str], strips: list[Image.Image]) -> Figure:
    (width, height), dpi, left, top, gap = strips[0].size, 100, 150, 50, 8
    total = max(left + width + gap, 950), top + len(strips) * (height + gap)
    figure = Figure(figsize=(total[0] / dpi, total[1] / dpi), dpi=dpi)
    figure.text(gap / total[0], 1 - gap / total[1], LEGEND, va="top", size=9, color="#5b6575")
    for row, (word, strip) in enumerate(zip(words, strips, strict=True), 1):
        bottom = total[1] - top - row * (height + gap) + gap
        figure.figimage(np.asarray(strip), left, bottom)
        figure.text(
            (left - gap) / total[0],
            (bottom + height / 2) / total[1],
            word,
            ha="right",
            size=13,
            parse_math=False,
        )
    return figure


def _with_heat(frame: Image.Image, regions: np.ndarray) -> Image.Image:
    grid = regions.astype(np.float32).reshape(math.isqrt(len(regions)), -1)
    heat = np.asarray(Image.fromarray(grid).resize(frame.size, Image.Resampling.BILINEAR))
    return Image.blend(frame, Image.fromarray(colormaps["jet"](heat, bytes=True)[..., :3]), 0.4)


def _with_bars(tile: Image.Image, bars: list[tuple[float, str]]) -> Image.Image:
    taller = Image.new("RGB", (tile.width, tile.height + len(bars) * (BAR_PIXELS + 1)), "#eef0f4")
    taller.paste(tile)
    for index, (share, colour) in enumerate(bars):
        top = tile.height + index * (BAR_PIXELS + 1) + 1
        ImageDraw.Draw(taller).rectangle((0, top, share * tile.width, top + BAR_PIXELS - 1), fill=colour)
    return taller
