import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import PurePath
from typing import TextIO

from captioning import storage
from captioning.backbones.weights import VLM
from captioning.caption_files import SUBTITLE_FORMATS, CaptionFiles, Result, subtitle_files
from captioning.datasets.videos import find_videos
from captioning.errors import ReelcapError
from captioning.model_folder import MANIFEST, read_manifest
from captioning.progress import progress_bar, say
from captioning.storage import Location
from captioning.vlm import require_vlm
from captioning.writers import WRITERS, Row, write_rows
from cluster.library import caption_files


@dataclass(frozen=True)
class _Video:
    name: str  # below the path that was given, as it was given
    fingerprint: str


def caption(
    model: Location,
    *videos: Location,
    format: str | None = None,
    segments: bool = False,
    out: Location | TextIO | None = None,
    address: str | None = None,
) -> list[Row]:
    """A row with a caption or an error for each video, or for each segment. `videos` are files or folders.

    `model` is a model folder, or "smolvlm2", which needs no training.
    With a location for `out`, what an earlier call wrote there is not captioned again.
    """
    target = storage.absolute(out) if isinstance(out, str | os.PathLike) else None
    format = _choose_format(format, target)
    subtitles = format in SUBTITLE_FORMATS
    segments = segments or subtitles
    if os.fspath(model) == VLM and not storage.exists(f"{VLM}/{MANIFEST}"):
        require_vlm()
        source = identity = VLM
    else:
        source, identity = storage.absolute(model), read_manifest(model).identity
    found, absent = _find(videos)

    def results(locations: Sequence[str]) -> Iterator[Result]:
        yield from absent
        with closing(caption_files(source, identity, locations, segments, address)) as made:
            for location, rows in made:
                video = found[location]
                yield Result(location, video.fingerprint, [row | {"video": video.name} for row in rows])

    if target is None:
        if subtitles and out and len(found) > 1:
            raise ReelcapError("a subtitle file holds one video: give --out FOLDER to get one for each")
        return _stream(results(list(found)), len(found) + len(absent), format, out)  # type: ignore[arg-type]
    names = subtitle_files(target, format, found, map(storage.absolute, videos)) if subtitles else None
    files = CaptionFiles(target, format, storage.value_digest([identity, segments])[:12], names)
    files.forget_failures()
    left = [location for location, video in found.items() if not files.has(location, video.fingerprint)]
    if len(left) < len(found):
        say(f"{len(found) - len(left):,} of {len(found):,} videos were captioned before")
    try:
        with progress_bar("Captioning", len(left) + len(absent)) as update:
            for result in results(left):
                files.add(result)
                update(advance=1)
    finally:
        files.save()
    asked = [*found, *(result.location for result in absent)]
    return [row for location in asked for row in files.results[location].rows]


def _choose_format(format: str | None, target: str | None) -> str:
    suffix = PurePath(target or "").suffix.lower().removeprefix(".")
    format = (format or {"json": "jsonl"}.get(suffix) or (suffix if suffix in WRITERS else "text")).lower()
    if format not in WRITERS:
        raise ReelcapError(f"unknown format {format!r}: choose from {', '.join(WRITERS)}")
    return format


def _find(videos: Sequence[Location]) -> tuple[dict[str, _Video], list[Result]]:
    """The videos by location, and a failure for each path that gives none."""
    if not videos:
        raise ReelcapError("give at least one video or folder")
    found: dict[str, _Video] = {}
    absent: dict[str, Result] = {}
    for given in [os.fspath(video) for video in videos]:
        root = storage.absolute(given)
        try:
            if not (files := find_videos(root)):
                raise ReelcapError("this folder holds no videos")
        except ReelcapError as error:
            absent[root] = Result(root, "", [{"video": given, "error": str(error)}])
            continue
        for file in files:
            below = file.location.removeprefix(root).lstrip("/")
            found.setdefault(
                file.location, _Video(os.path.join(given, below) if below else given, file.stamp)
            )
    return found, list(absent.values())


def _stream(results: Iterator[Result], count: int, format: str, file: TextIO | None) -> list[Row]:
    rows: list[Row] = []

    def collect(update: Callable[..., None]) -> Iterator[Row]:
        for result in results:
            rows.extend(result.rows)
            yield from result.rows
            update(advance=1)

    if file is None:
        return [row for result in results for row in result.rows]
    # On a terminal the rows themselves show the progress, and a bar would be drawn over them.
    quiet = file.isatty() or count == 1
    with nullcontext(lambda **_: None) if quiet else progress_bar("Captioning", count) as update:
        write_rows(collect(update), format, file)
    return rows
