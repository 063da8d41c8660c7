"""What a data set is, whichever files it came from."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
NAMES_SHOWN = 5


@dataclass(frozen=True, slots=True)
class VideoFile:
    location: str  # an absolute path or an s3:// URL
    stamp: str  # known from the listing alone, and changes whenever the file does


@dataclass(frozen=True, slots=True)
class Clip:
    id: str
    captions: tuple[str, ...]
    split: Split
    video: VideoFile | None
    start: float | None = None  # seconds into the video
    end: float | None = None
    by_model: bool = False  # its captions are model-labelled


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    message: str
    fatal: bool


@dataclass(frozen=True, slots=True)
class Dataset:
    clips: list[Clip]
    problems: list[Problem]
    missing_clips: int = 0  # captioned, but left out for want of a video
    aliases: dict[str, str] = field(default_factory=dict)  # another name for a video -> its id

    def split(self, name: str) -> list[Clip]:
        return [clip for clip in self.clips if clip.split == name]

    def to_score_against(self) -> list[Clip]:
        return [clip for clip in self.clips if not clip.by_model and any(clip.captions)] or self.clips


class Row(NamedTuple):
    """One caption, as a caption file states it."""

    video: str
    caption: str | None  # none where the row only gives the video's split
    split: Split | None = None
    start: float | None = None
    end: float | None = None
    by_model: bool = False


def report(kind: str, what: str, names: Collection[str], fatal: bool = False) -> list[Problem]:
    """One problem for all the names, or none where there are no names."""
    if not names:
        return []
    distinct = dict.fromkeys(names)
    shown = ", ".join(islice(distinct, NAMES_SHOWN)) + (", ..." if len(distinct) > NAMES_SHOWN else "")
    return [Problem(kind, " ".join(f"{what} ({len(names):,}): {shown}".split()), fatal)]
