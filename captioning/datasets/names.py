"""Which id a video's name or path stands for."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import product

_VIDEO = """3g2 3gp 3gpp amv apng asf av1 avi dav divx dv f4v flv gif h264 h265 hevc ivf m1v m2t m2ts
    m2v m4v mjpeg mjpg mk3d mkv mod mov mp4 mpe mpeg mpg mts mxf nut ogg ogm ogv qt rm rmvb tod ts vob vvc
    webm wmv wtv y4m"""
_AUDIO = "aac flac m4a mp3 opus wav wma"
VIDEO_EXTENSIONS = frozenset(_VIDEO.split())
AUDIO_EXTENSIONS = frozenset(_AUDIO.split())
MEDIA_EXTENSIONS = VIDEO_EXTENSIONS | AUDIO_EXTENSIONS


def split_name(name: str) -> tuple[str, str]:
    """A name's tidy form without its extension, and that extension in lower case. Other dots stay."""
    name = unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")
    stem, _, extension = name.rpartition(".")
    if stem and extension.lower() in MEDIA_EXTENSIONS:
        return stem, extension.lower()
    return name, ""


def tails(path: str) -> list[str]:
    """For a/b/c: a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def match_ids(names: Iterable[str], ids: Iterable[str], aliases: Mapping[str, str] = {}) -> dict[str, str]:
    """Name -> id, without the names that fit no id or several. `aliases` is the data set's.

    An id that ends the name wins, the longest first. Ids that are then left over may differ from
    their name in the folders above, and after that in letter case.
    """
    known = {clip_id: clip_id for clip_id in ids}
    known |= {alias: clip_id for alias, clip_id in aliases.items() if clip_id in known}
    waiting = list(names)
    matches: dict[str, str] = {}
    folds: list[Callable[[str], str]] = [str, str.casefold]
    for fold, any_folder in product(folds, [False, True]):
        index = _index(known, fold, any_folder)
        for name in waiting:
            found = next((index[key] for key in _keys(fold(name)) if key in index), set())
            if len(found) == 1:
                (matches[name],) = found
        taken = set(matches.values())
        known = {alias: clip_id for alias, clip_id in known.items() if clip_id not in taken}
        waiting = [name for name in waiting if name not in matches]
        if not known or not waiting:
            break
    return matches


def _keys(name: str) -> list[tuple[str, str]]:
    stem, extension = split_name(name)
    return [(tail, ending) for tail in tails(stem) for ending in (extension, "")]


def _index(
    known: Mapping[str, str], fold: Callable[[str], str], any_folder: bool
) -> dict[tuple[str, str], set[str]]:
    index = defaultdict(set)
    for alias, clip_id in known.items():
        for key in _keys(fold(alias)) if any_folder else [split_name(fold(alias))]:
            index[key].add(clip_id)
    return index
