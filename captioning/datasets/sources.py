"""What each --captions entry names, and which reader it goes to."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePath

from captioning import storage
from captioning.datasets import json_layouts, lines, msvd, tables
from captioning.datasets.clips import Problem, Row, Split, report
from captioning.datasets.columns import Chosen, check_roles
from captioning.datasets.files import as_text, numbered, read_content
from captioning.datasets.names import split_name
from captioning.datasets.records import caption_text
from captioning.datasets.splits import split_called
from captioning.datasets.videos import list_files, videos_among
from captioning.errors import ReelcapError

_HUGGING_FACE_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_OLD_EXCEL_SIGNATURE = b"\xd0\xcf\x11\xe0"


@dataclass
class Sources:
    rows: list[Row] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    has_msvd_sentences: bool = False


def read_sources(entries: Sequence[str], chosen: Chosen) -> Sources:
    check_roles(chosen)
    sources = Sources()
    for split, location in _locations(entries):
        name = os.path.basename(location)
        if name == msvd.MAPPING_FILE:
            sources.aliases |= msvd.aliases(_read_file(location, {}))
            continue
        rows = _read_location(location, chosen, sources.problems)
        if not rows:
            raise ReelcapError(f"{location} holds no captions.")
        if not split and len(entries) > 1 and not any(row.split for row in rows):
            split = split_called(PurePath(name).stem)  # train.csv beside test.csv
        if not split and all(row.caption is None for row in rows):
            split = _split_of_list(location)
        if msvd.is_sentence_file(name, rows):
            sources.has_msvd_sentences = True
            mapping = f"{os.path.dirname(location)}/{msvd.MAPPING_FILE}"
            sources.aliases |= msvd.aliases(_read_file(mapping, {})) if storage.exists(mapping) else {}
        if split:
            moved = dict.fromkeys(row.video for row in rows if row.split not in (None, split))
            what = f"Videos that {name} puts in another split, taken as {split}"
            sources.problems += report("split_overridden", what, moved)
            rows = [row._replace(split=split) for row in rows]
        sources.rows += rows
    if all(row.caption is None for row in sources.rows):
        raise ReelcapError("No captions are given, only names of videos. Add a caption file with --captions.")
    return sources


def _locations(entries: Sequence[str]) -> list[tuple[Split | None, str]]:
    locations = []
    for entry in map(os.fspath, entries):
        prefix, equals, rest = entry.partition("=")
        split = split_called(prefix) if equals else None
        if equals and not split and not storage.exists(entry) and rest and storage.exists(rest):
            raise ReelcapError(f"The split {prefix!r} in {entry} is not train, val or test.")
        if not (rest if split else entry):
            raise ReelcapError(f"--captions {entry!r} names no file.")
        locations.append((split, storage.absolute(rest if split else entry)))
    return list(dict.fromkeys(locations))


def _split_of_list(location: str) -> Split:
    splits = {
        split for word in re.findall("[A-Za-z]+", PurePath(location).stem) if (split := split_called(word))
    }
    if len(splits) != 1:
        raise ReelcapError(f"{location} has names but no captions. If it lists a split, write SPLIT=FILE.")
    return splits.pop()


def _read_location(location: str, chosen: Chosen, problems: list[Problem]) -> list[Row]:
    files = sorted(list_files(location))
    if files == [location]:
        rows = _read_file(location, chosen)
        folder, name = PurePath(location).parts[-2:]
        return _in_folder(rows, folder) if name in _HUGGING_FACE_FILES and split_called(folder) else rows

    below = {path: path.removeprefix(f"{location}/") for path in files}
    metadata = [path for path in files if os.path.basename(path) in _HUGGING_FACE_FILES]
    if metadata:
        return [
            row
            for path in metadata
            for row in _in_folder(_read_file(path, chosen), os.path.dirname(below[path]))
        ]

    stems = {split_name(path)[0] for path in videos_among(files)}
    texts = [path for path in files if path.lower().endswith(".txt")]
    # In a folder of videos, a text without one is as likely a README. Elsewhere every text counts.
    strays = {path: below[path] for path in texts if stems and split_name(path[:-4])[0] not in stems}
    problems += report("stray_text", "Text files with no video beside them, passed over", strays.values())
    return [row for path in texts if path not in strays for row in _read_beside_video(path, below[path])]


def _in_folder(rows: list[Row], folder: str) -> list[Row]:
    """Names count from their caption file's folder. A folder called train, val or test is a split."""
    if not folder:
        return rows
    split = next(filter(None, map(split_called, folder.split("/"))), None)
    return [
        row._replace(video=row.video and f"{folder}/{row.video.removeprefix('./')}", split=row.split or split)
        for row in rows
    ]


def _read_beside_video(location: str, below_root: str) -> list[Row]:
    folder, name = os.path.split(below_root)
    with _naming(location):
        text = io.StringIO(as_text(read_content(location)), newline=None)
        captions = [caption for _, line in numbered(text) if (caption := caption_text(line))]
    return _in_folder([Row(name[:-4], caption) for caption in captions or [""]], folder)


def _read_file(location: str, chosen: Chosen) -> list[Row]:
    suffix = PurePath(location).suffix.lower()
    with _naming(location):
        content = read_content(location)
        if content.startswith(_OLD_EXCEL_SIGNATURE):
            raise ReelcapError("is an old or password-protected Excel workbook. Save it as .xlsx or CSV.")
        if content.startswith(b"PK\x03\x04"):
            return tables.read_excel(content, chosen)
        if content.startswith(b"PAR1"):
            return tables.read_parquet(content, chosen)
        text = as_text(content)
        if not text.strip():
            return []
        if suffix in (".json", ".jsonl", ".ndjson") or _STARTS_AS_JSON.match(text):
            return json_layouts.read_json(text, chosen)
        if suffix != ".csv" and not tables.has_header(text, chosen) and lines.starts_with_video_name(text):
            return lines.read_lines(text)
        return tables.read_delimited(text, chosen)


@contextmanager
def _naming(location: str) -> Iterator[None]:
    try:
        yield
    except ReelcapError as error:
        raise ReelcapError(f"{location}: {error}") from None
