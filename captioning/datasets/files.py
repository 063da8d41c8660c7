"""Caption files as bytes and text, within limits."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from charset_normalizer import from_bytes

from captioning import storage
from captioning.errors import ReelcapError

MAX_FILE_BYTES = 250_000_000
MAX_ROWS = 5_000_000
MAX_CAPTION_CHARACTERS = 10_000
MAX_NAME_CHARACTERS = 1_000
MAX_RECORD_KEYS = 1_000

# With more code pages to choose from, short Western files come out with the wrong accents.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]

Item = TypeVar("Item")


def read_content(location: str) -> bytes:
    try:
        check_size(storage.filesystem(location).size(location))
        return storage.read_bytes(location)
    except OSError as error:
        raise ReelcapError(f"cannot be read: {error.strerror or error}") from None


def as_text(content: bytes) -> str:
    match = from_bytes(content, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise ReelcapError("is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ReelcapError(f"holds over {MAX_FILE_BYTES // 10**6} MB. Split it, and repeat --captions.")


def numbered(rows: Iterable[Item]) -> Iterator[tuple[int, Item]]:
    for number, row in enumerate(rows, start=1):
        if number > MAX_ROWS:
            raise ReelcapError(f"has over {MAX_ROWS:,} rows. Split it, and repeat --captions.")
        yield number, row
