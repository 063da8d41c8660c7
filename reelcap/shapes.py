"""Small real video files of coloured shapes, with captions, for the demo."""

import csv
import itertools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 40, 40), "green": (40, 170, 60), "blue": (40, 80, 230), "yellow": (240, 220, 40)}
SHAPES = ("circle", "square", "triangle")
PHRASINGS = ("a {} is moving", "a {} is moving", "a {} moves across the screen", "there is a {}")
SIDE_PIXELS = 128
FRAMES = 12

Place = tuple[float, float]  # from the top left, as shares of the side


@dataclass(frozen=True)
class Figure:
    colour: str
    shape: str
    start: Place
    end: Place
    radius: float = 0.2


def render(path: Path, figures: Sequence[Figure], grey: int = 30) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "mpeg4", rate=12, width=SIDE_PIXELS, height=SIDE_PIXELS, bit_rate=400_000
        )
        for frame in range(FRAMES):
            picture = Image.new("RGB", (SIDE_PIXELS, SIDE_PIXELS), (grey,) * 3)
            for figure in figures:
                _draw(ImageDraw.Draw(picture), figure, frame / (FRAMES - 1))
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def render_at_random(path: Path, colour: str, shape: str, chance: random.Random) -> None:
    start, end = ((chance.uniform(0.3, 0.7), chance.uniform(0.3, 0.7)) for _ in range(2))
    render(path, [Figure(colour, shape, start, end, chance.uniform(0.18, 0.28))], chance.randint(0, 70))


def make_dataset(folder: Path, train_clips_a_kind: int = 4) -> tuple[Path, Path]:
    """The folder of videos and the caption file. What an earlier call made stays as it is."""
    videos, captions = folder / "videos", folder / "captions.csv"
    if captions.exists():
        return videos, captions
    videos.mkdir(parents=True, exist_ok=True)
    splits = ["train"] * train_clips_a_kind + ["val", "test"]
    rows = [("video", "caption", "split")]
    for number, (split, colour, shape) in enumerate(itertools.product(splits, COLOURS, SHAPES)):
        name = f"clip{number:03}.mp4"
        render_at_random(videos / name, colour, shape, random.Random(number))
        rows += [(name, phrasing.format(f"{colour} {shape}"), split) for phrasing in PHRASINGS]
    with captions.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return videos, captions


def _draw(canvas: ImageDraw.ImageDraw, figure: Figure, progress: float) -> None:
    x, y = (
        SIDE_PIXELS * (start + (end - start) * progress)
        for start, end in zip(figure.start, figure.end, strict=True)
    )
    radius, fill = SIDE_PIXELS * figure.radius, COLOURS[figure.colour]
    if figure.shape == "circle":
        canvas.circle((x, y), radius, fill)
    else:
        canvas.regular_polygon((x, y, 1.2 * radius), 4 if figure.shape == "square" else 3, fill=fill)
