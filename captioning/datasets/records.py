"""The cells of a table or the values of a record, as people write them, to rows."""

import ast
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from captioning.datasets.clips import Row, Split
from captioning.datasets.columns import Columns
from captioning.datasets.files import MAX_CAPTION_CHARACTERS, MAX_NAME_CHARACTERS, check_size, numbered
from captioning.datasets.splits import split_called
from captioning.errors import ReelcapError

Record = Mapping[Any, Any]

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_PRINTED_LIST = re.compile(rf"\[(?:(?:{_QUOTED}),?\s*)+\]")
_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?(\d{1,9}(?:\.\d*)?(?:[eE][-+]?\d\d?)?|\.\d+)\s*s?")
# A separator of thousands is beyond doubt where it is a space, or where a decimal mark follows.
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:\s(?=\d{3})|,(?=\d{3}\.)|\.(?=\d{3},))")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_BY_PEOPLE = ("", "0", "n", "no", "false", "human")


def rows_from(records: Iterable[tuple[int, Record]], columns: Columns, unit: str = "row") -> list[Row]:
    """`records` are numbered, and `unit` says what the numbers count."""
    return [row for _, row in numbered(_rows(records, columns, unit))]


def _rows(records: Iterable[tuple[int, Record]], columns: Columns, unit: str) -> Iterator[Row]:
    times = _Times()
    characters = 0
    for number, record in records:
        try:
            rows = _record_rows(record, columns, times)
        except ReelcapError as error:
            raise ReelcapError(f"{unit} {number}: {error}") from None
        for row in rows:
            characters += len(row.video) + len(row.caption or " ")
            yield row
        check_size(characters)  # compressed formats store a repeated text once
    times.require_clear()


def cell_text(value: Any) -> str:
    if isinstance(value, str):
        # JSON can hold half a character, which could not be written out again.
        return value.strip() if value.isascii() else value.encode(errors="replace").decode().strip()
    if isinstance(value, list | dict):
        raise ReelcapError("a list or object stands where one value belongs.")
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float):
        return "" if value != value else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def caption_text(value: Any) -> str:
    text = cell_text(value)
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise ReelcapError(f"a caption has over {MAX_CAPTION_CHARACTERS:,} characters. Shorten it.")
    return unicodedata.normalize("NFC", " ".join(text.split()))


def split_in(value: Any) -> Split | None:
    name = cell_text(value)
    split = split_called(name)
    if name and not split:
        raise ReelcapError(
            f"the split {name[:30]!r} is not train, val or test. Change it, or pass --column split= to "
            "leave that column out."
        )
    return split


def _record_rows(record: Record, columns: Columns, times: "_Times") -> list[Row]:
    video = cell_text(record.get(columns.video))
    start, end = cell_text(record.get(columns.start)), cell_text(record.get(columns.end))
    if columns.msvd_language is not None:
        if cell_text(record.get(columns.msvd_language)).lower() != "english":
            return []
        video, start, end = f"{video}_{start}_{end}", "", ""
    captions = [text for key in columns.captions for text in _captions_in(record.get(key))]
    if not video and not captions:
        return []
    if len(video) > MAX_NAME_CHARACTERS:
        raise ReelcapError(
            f"a video's name has over {MAX_NAME_CHARACTERS:,} characters. Is it the right column?"
        )
    if bool(start) != bool(end):
        raise ReelcapError("only one of start and end is given. Give both, or neither for the whole video.")
    split = split_in(record.get(columns.split))
    span = times.seconds(start), times.seconds(end)
    by_model = cell_text(record.get(columns.model_labelled)).lower() not in _BY_PEOPLE
    return [Row(video, caption, split, *span, by_model) for caption in captions or [""]]


def _captions_in(value: Any) -> list[str]:
    if isinstance(value, str) and value.startswith("[") and _PRINTED_LIST.fullmatch(value):
        # This is how pandas saves a list in a cell.
        try:
            value = [ast.literal_eval(quoted) for quoted in re.findall(_QUOTED, value)]
        except (SyntaxError, ValueError):
            raise ReelcapError("the list of captions is not quoted properly.") from None
    if isinstance(value, list):
        return [caption_text(item) for _, item in numbered(value)]
    return [text] if (text := caption_text(value)) else []


class _Times:
    """Reads one file's times. 1,250 may be a fraction or a thousand, unless the other times tell."""

    def __init__(self) -> None:
        self._unclear: str | None = None
        self._has_decimal_comma = False

    def seconds(self, text: str) -> float | None:
        if not text:
            return None
        match = _TIME.fullmatch(_THOUSANDS_MARK.sub("", text).replace(",", "."))
        if not match:
            raise ReelcapError(f"{text[:30]!r} is not a time. Write seconds (62.5) or H:MM:SS (0:01:02.5).")
        if _MAYBE_THOUSANDS.fullmatch(text):
            self._unclear = text
        elif text.rfind(",") > text.rfind("."):
            self._has_decimal_comma = True
        hours, minutes, seconds = (float(part) for part in match.groups("0"))
        return round(hours * 3600 + minutes * 60 + seconds, 6)

    def require_clear(self) -> None:
        if self._unclear and not self._has_decimal_comma:
            raise ReelcapError(
                f"the comma in the time {self._unclear!r} may mark decimals or thousands. "
                "Write times with a decimal point and no other separator."
            )
