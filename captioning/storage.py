"""Files by location, which is a local path or an `s3://` URL."""

import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from captioning.errors import ReelcapError

Location = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"


def is_remote(location: Location) -> bool:
    return os.fspath(location).startswith("s3://")


def absolute(location: Location) -> str:
    """The form that means the same file in every process, whatever its current folder."""
    if is_remote(location):
        return os.fspath(location).rstrip("/")
    return os.path.abspath(os.path.expanduser(location))


def filesystem(location: Location) -> Any:
    # Not at the top: models, search and backbones import on a machine without these.
    if is_remote(location):
        from captioning import s3

        return s3.connect()
    import fsspec

    return fsspec.filesystem("file", auto_mkdir=True)


def exists(location: Location) -> bool:
    return filesystem(location).exists(absolute(location))


def names_in(folder: Location) -> list[str]:
    """Names of the finished files directly in a folder; none where the folder is missing."""
    try:
        if is_remote(folder):
            names = [os.path.basename(path) for path in filesystem(folder).ls(absolute(folder))]
        else:
            names = os.listdir(absolute(folder))
    except FileNotFoundError:
        return []
    return [name for name in names if not name.endswith(PARTIAL_SUFFIX)]


def read_bytes(location: Location) -> bytes:
    return filesystem(location).cat_file(absolute(location))


def write_bytes(location: Location, content: bytes) -> None:
    """Readers see the old file or the whole new one, even if the writer is killed or the disk fills."""
    if is_remote(location):
        filesystem(location).pipe_file(absolute(location), content)
        return
    target = Path(absolute(location))
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    with writing_in(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)  # or a power cut could keep the name and lose the content
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing_in(folder: Location) -> Iterator[None]:
    """The system's error for a full disk does not say which disk."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ReelcapError(
            f"the disk that holds {folder} is full; free some space, then run the same command again"
        ) from error


def remove(location: Location) -> None:
    filesystem(location).rm_file(absolute(location))


def read_json(location: Location) -> Any:
    return json.loads(read_bytes(location))


def write_json(location: Location, value: Any) -> None:
    write_bytes(location, json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


@contextmanager
def local_copy(location: Location) -> Iterator[str]:
    """A local path with the file's content, for libraries that cannot read from S3."""
    if not is_remote(location):
        yield absolute(location)
        return
    with tempfile.NamedTemporaryFile(prefix="reelcap-", suffix=Path(location).suffix) as copy:
        with writing_in(tempfile.gettempdir()):
            filesystem(location).get_file(absolute(location), copy.name)
        yield copy.name


def file_digest(path: Location) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def bytes_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def value_digest(value: Any) -> str:
    return bytes_digest(json.dumps(value, sort_keys=True).encode())


def cache_folder() -> Path:
    return Path(os.environ.get("REELCAP_CACHE") or Path.home() / ".cache" / "reelcap")


def cached_copy(location: Location) -> str:
    """Like `local_copy`, but kept for the next process until the file changes. For weights."""
    if not is_remote(location):
        return absolute(location)
    version = filesystem(location).checksum(absolute(location))
    copy = (
        cache_folder() / "downloads" / (value_digest([absolute(location), version]) + Path(location).suffix)
    )
    if not copy.exists():
        write_bytes(copy, read_bytes(location))
    return str(copy)
