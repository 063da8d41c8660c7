"""The papers' tables: what each row trains, and the figures that were published for it."""

from dataclasses import dataclass
from typing import Any

from captioning.datasets.clips import SPLITS, Dataset
from captioning.errors import ReelcapError

Figures = tuple[float, float, float, float]  # BLEU-4, METEOR, ROUGE-L, CIDEr

SPLIT_SIZES = {"MSVD": (1200, 100, 670), "MSR-VTT": (6513, 497, 2990)}

# Tables 1 and 2 of the S-C-T paper, on MSVD.
BY_ORDER: dict[str, Figures] = {
    "none": (41.2, 31.4, 67.3, 64.8),
    "T-S-C": (44.9, 32.1, 68.9, 76.6),
    "T-C-S": (44.3, 32.2, 68.4, 74.5),
    "S-T-C": (43.5, 32.2, 68.1, 74.9),
    "S-C-T": (44.6, 32.6, 68.9, 78.0),
    "C-T-S": (44.4, 32.4, 68.4, 76.1),
    "C-S-T": (43.5, 32.1, 68.0, 73.1),
    "C-ST": (43.6, 32.1, 67.9, 72.6),
    "ST-C": (44.9, 32.4, 68.6, 75.5),
}
BY_BEAM_WIDTH: dict[int, Figures] = {
    1: (44.6, 32.6, 68.9, 78.0),
    2: (48.3, 33.2, 69.6, 80.2),
    3: (48.4, 32.8, 68.9, 80.3),
    4: (47.8, 33.0, 68.7, 80.0),
    5: (48.4, 33.1, 68.6, 80.4),
    6: (48.8, 33.4, 69.7, 82.0),
    7: (48.8, 33.3, 68.5, 79.8),
    8: (48.3, 33.2, 68.3, 78.8),
    9: (48.3, 33.1, 68.2, 78.3),
    10: (48.5, 33.2, 68.2, 78.2),
}
# Table 1 of the Att-BiL-SL paper. Every row has I3D too.
BY_BACKBONE: dict[str, dict[str, Figures]] = {
    "vgg16": {"MSVD": (48.3, 32.5, 68.8, 85.3), "MSR-VTT": (39.0, 27.8, 57.8, 46.2)},
    "inception-v3": {"MSVD": (49.1, 33.2, 70.3, 86.4), "MSR-VTT": (40.8, 28.3, 59.8, 48.0)},
    "xception": {"MSVD": (51.2, 35.7, 72.1, 86.9), "MSR-VTT": (41.2, 28.7, 60.4, 49.3)},
}


@dataclass(frozen=True)
class Row:
    name: str
    preset: str
    settings: dict[str, Any]
    published: dict[str, Figures]  # by data set
    beam_width: int | None = None  # on the test split, where it is not the one that validation used


def table_rows(table: str, reduced: bool) -> list[Row]:
    """The first row is the one that the others are compared with."""
    stc = "stc-reduced" if reduced else "stc"
    greedy = {"search.beam_width": 1}
    if table == "orders":
        return [
            Row("Base" if order == "none" else order, stc, greedy | {"model.order": order}, {"MSVD": figures})
            for order, figures in BY_ORDER.items()
        ]
    if table == "beams":
        return [
            Row(f"Width {width}", stc, greedy, {"MSVD": figures}, width)
            for width, figures in BY_BEAM_WIDTH.items()
        ]
    if table == "backbones" and reduced:
        return [
            Row(
                "vgg16",
                "att-bil-sl-reduced",
                {"features.backbones": ["vgg16"], "features.grid": 1},
                BY_BACKBONE["vgg16"],
            ),
            Row("inception-v3", "att-bil-sl-reduced", {}, BY_BACKBONE["inception-v3"]),
        ]
    if table == "backbones":
        return [
            Row(f"{name} + i3d", "att-bil-sl", {"features.backbones": [name, "i3d"]}, figures)
            for name, figures in BY_BACKBONE.items()
        ]
    raise ReelcapError(f"unknown table {table!r}; choose orders, beams or backbones")


def published_dataset(dataset: Dataset, rows: list[Row]) -> tuple[str, bool]:
    """Whose figures to show, and whether `dataset` is all of that data set."""
    looks_like_msrvtt = all(clip.id.startswith("video") for clip in dataset.clips)
    name = "MSR-VTT" if looks_like_msrvtt and "MSR-VTT" in rows[0].published else "MSVD"
    return name, tuple(len(dataset.split(split)) for split in SPLITS) == SPLIT_SIZES[name]
