"""Where `caption --out` puts its rows, and the journal beside them from which a rerun resumes.

Most formats cannot be read back exactly and S3 cannot append, so results go to the journal in small parts,
and the output is written from it whole.
"""

import io
import json
import os
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import astuple, dataclass

from captioning import storage
from captioning.errors import ReelcapError
from captioning.writers import Row, write_rows

SUBTITLE_FORMATS = ("vtt", "srt")
SUBTITLE_SUFFIXES = (".vtt", ".srt")
SAVE_EVERY_S = 2
# The output is written anew each time it has grown by this factor, which keeps the total work linear.
GROWTH = 1.25


@dataclass(frozen=True)
class Result:
    location: str
    fingerprint: str  # changes with the file
    rows: list[Row]

    @property
    def failed(self) -> bool:
        return "error" in self.rows[0]


class CaptionFiles:
    """One table for all videos or, with `subtitles`, the file of that name for each video's location."""

    def __init__(self, out: str, format: str, job: str, subtitles: Mapping[str, str] | None) -> None:
        """`job` is a digest of everything but the video that decides a row."""
        self._out, self._format, self._subtitles = out, format, subtitles
        is_folder = subtitles is not None and out not in subtitles.values()
        parent, name = (out, "captions") if is_folder else os.path.split(out)
        self._journal = f"{parent}/.{name}.journal/{job}"
        parts = sorted(storage.names_in(self._journal))
        self._earlier = [result for part in parts for result in self._read_part(part)]
        self.results = {result.location: result for result in self._earlier}
        self._parts, self._saved_at, self._published = len(parts), time.monotonic(), 0
        self._unsaved: list[Result] = []
        self._stale = self._check_targets()

    def has(self, location: str, fingerprint: str) -> bool:
        result = self.results.get(location)
        return result is not None and result.fingerprint == fingerprint

    def forget_failures(self) -> None:
        """So that they are tried again, and leave no row once the file is gone."""
        self.results = {location: result for location, result in self.results.items() if not result.failed}

    def add(self, result: Result) -> None:
        self.results[result.location] = result
        self._unsaved.append(result)
        self._stale.add(result.location)
        if time.monotonic() - self._saved_at >= SAVE_EVERY_S:
            self.save(last=False)

    def save(self, last: bool = True) -> None:
        if self._unsaved:
            part = f"{self._journal}/{self._parts:09}-{uuid.uuid4().hex[:8]}.json"
            storage.write_bytes(part, json.dumps(list(map(astuple, self._unsaved))).encode())
            self._parts, self._unsaved, self._saved_at = self._parts + 1, [], time.monotonic()
        if self._subtitles is not None:
            for location in self._stale & self._subtitles.keys() & self.results.keys():
                if not self.results[location].failed:
                    storage.write_bytes(self._subtitles[location], self._render([self.results[location]]))
        elif self.results and (last or len(self.results) >= GROWTH * self._published):
            storage.write_bytes(self._out, self._render(map(self.results.__getitem__, sorted(self.results))))
            self._published = len(self.results)
        self._stale.clear()

    def _check_targets(self) -> set[str]:
        """Refuses a file with a line that the journal cannot write again. Gives the videos to write anew."""
        if self._subtitles is None:
            self._read_own(self._out, [self._render(self._earlier)])
            return set()
        versions = defaultdict(list)
        for result in self._earlier:
            if not result.failed:
                versions[result.location].append(self._render([result]))
        return {
            location
            for location, target in self._subtitles.items()
            if [self._read_own(target, versions[location])] != versions[location][-1:]
        }

    def _read_own(self, target: str, versions: list[bytes]) -> bytes:
        if storage.filesystem(target).isdir(target):
            raise ReelcapError(f"{target} is a folder; give --out the name of a file")
        if not storage.exists(target):
            return b""
        content, known = storage.read_bytes(target), set(b"".join(versions).split(b"\n"))
        *lines, unfinished = content.split(b"\n")
        if not known.issuperset(lines) or not any(line.startswith(unfinished) for line in known):
            raise ReelcapError(
                f"{target} holds something else than this model's captions with these options; "
                "give another --out, or delete it"
            )
        return content

    def _render(self, results: Iterable[Result]) -> bytes:
        return render_rows((row for result in results for row in result.rows), self._format).encode()

    def _read_part(self, name: str) -> list[Result]:
        with suppress(ValueError, TypeError):  # the videos of a damaged part are captioned again
            return [Result(*fields) for fields in storage.read_json(f"{self._journal}/{name}")]
        return []


def render_rows(rows: Iterable[Row], format: str) -> str:
    text = io.StringIO()
    write_rows(rows, format, text)
    return text.getvalue()


def subtitle_files(out: str, format: str, locations: Iterable[str], roots: Iterable[str]) -> dict[str, str]:
    """`out` is one video's file, or a folder that repeats the videos' own tree below the `roots`."""
    paths = {location: location.removeprefix("s3:/") for location in locations}
    if out.lower().endswith(SUBTITLE_SUFFIXES):
        if len(paths) > 1:
            raise ReelcapError(f"a subtitle file holds one video: give --format {format} --out FOLDER")
        return dict.fromkeys(paths, out)
    top = os.path.commonpath(
        [(os.path.dirname(root) if root in paths else root).removeprefix("s3:/") for root in roots]
    )
    names = {location: os.path.relpath(path, top) for location, path in paths.items()}
    stems = {location: os.path.splitext(name)[0] for location, name in names.items()}
    uses = Counter(stem.casefold() for stem in stems.values())
    return {
        location: f"{out}/{stem if uses[stem.casefold()] == 1 else names[location]}.{format}"
        for location, stem in stems.items()
    }
