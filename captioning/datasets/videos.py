"""Finding the videos in a folder, on disk or on S3."""

import os
from collections.abc import Iterator

from captioning import storage
from captioning.datasets.clips import VideoFile
from captioning.datasets.names import AUDIO_EXTENSIONS, VIDEO_EXTENSIONS, split_name
from captioning.errors import ReelcapError

_STRAY_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def find_videos(location: storage.Location) -> list[VideoFile]:
    """The videos below a folder in the order of their names, or the one file that is named."""
    root = storage.absolute(location)
    stamps = list_files(root)
    chosen = [root] if root in stamps else videos_among(sorted(stamps))
    return [VideoFile(path, storage.value_digest([path, stamps[path]])) for path in chosen]


def videos_among(paths: list[str]) -> list[str]:
    """Sound files count too, to be refused by name later, unless they are a video's sound track."""
    names = [split_name(os.path.basename(path)) for path in paths]
    video_stems = {stem for stem, extension in names if extension in VIDEO_EXTENSIONS}
    return [
        path
        for path, (stem, extension) in zip(paths, names, strict=True)
        if extension in VIDEO_EXTENSIONS or (extension in AUDIO_EXTENSIONS and stem not in video_stems)
    ]


def list_files(root: str) -> dict[str, tuple]:
    """Every file at or below an absolute location, with facts that change whenever it does."""
    try:
        return dict(_list_remote(root) if storage.is_remote(root) else _list_local(root, set()))
    except FileNotFoundError:
        raise ReelcapError(f"{root} does not exist. Check the path.") from None
    except OSError as error:
        raise ReelcapError(f"Cannot list {error.filename or root}: {error.strerror or error}") from None


def _list_remote(root: str) -> Iterator[tuple[str, tuple]]:
    objects = storage.filesystem(root).find(root, detail=True)
    if not objects:
        raise FileNotFoundError(root)
    for key, facts in objects.items():
        location = f"s3://{key}"
        if not any(part.startswith(_STRAY_PREFIXES) for part in location[len(root) :].split("/")):
            yield location, (facts["size"], facts.get("ETag"))


def _list_local(path: str, seen_folders: set[str]) -> Iterator[tuple[str, tuple]]:
    if not os.path.isdir(path):
        facts = os.stat(path)
        yield path, (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    elif (real_path := os.path.realpath(path)) not in seen_folders:  # links can form a loop
        seen_folders.add(real_path)
        with os.scandir(path) as entries:
            in_order = sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name))
        for entry in in_order:
            is_readable_folder = os.path.isdir(entry) and os.access(entry, os.R_OK | os.X_OK)
            if not entry.name.startswith(_STRAY_PREFIXES) and (is_readable_folder or os.path.isfile(entry)):
                yield from _list_local(entry.path, seen_folders)
