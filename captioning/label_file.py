"""The file that `label` adds to. People correct it, so it is the only record of what is done."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import PurePath

from captioning import storage
from captioning.caption_files import render_rows
from captioning.datasets.names import split_name
from captioning.datasets.sources import read_sources
from captioning.errors import ReelcapError
from captioning.writers import FORMULA_START, Row, one_line, spreadsheet_cell

COLUMNS = ["video", "caption", "model_labelled"]
# Spreadsheets take the file for UTF-8 only with this mark.
CSV_HEADER = f"\ufeff{','.join(COLUMNS)}\n".encode()


class LabelFile:
    def __init__(self, location: storage.Location) -> None:
        self.location = storage.absolute(location)
        suffix = PurePath(self.location).suffix.lower()
        if suffix not in (".csv", ".jsonl") or storage.filesystem(location).isdir(self.location):
            raise ReelcapError(f"give --out the name of a .csv or .jsonl file, not {location}")
        self.is_csv = suffix == ".csv"

    def lacks(self, names: Iterable[str]) -> list[str]:
        """A row counts even with its caption blanked, which is how people reject one."""
        has_rows = len(self._content().strip().splitlines()) > self.is_csv
        rows = read_sources([self.location], {}).rows if has_rows else []
        named = {split_name(row.video) for row in rows}
        return [name for name in names if split_name(name) not in named]

    def can_hold(self, name: str) -> bool:
        written = spreadsheet_cell(_no_formula(name)) if self.is_csv else one_line(name)
        return written.removeprefix("./") == name == name.strip()

    def add(self, rows: list[Row]) -> None:
        """Read anew each time, so that corrections made during a run are kept."""
        if rows:
            storage.write_bytes(self.location, self._content() + self._render(rows).encode())

    def _content(self) -> bytes:
        content = storage.read_bytes(self.location) if storage.exists(self.location) else b""
        if not content.strip():
            return CSV_HEADER if self.is_csv else b""
        if not self._can_grow(content):
            raise ReelcapError(
                f"{self.location} is not UTF-8 with the columns {','.join(COLUMNS)}, so nothing can be added to it; "
                "give it with --captions, and give another --out"
            )
        return content if content.endswith(b"\n") else content + b"\n"

    def _can_grow(self, content: bytes) -> bool:
        try:
            first_line = content.decode("utf-8-sig").splitlines()[0]
        except (UnicodeError, IndexError):
            return False
        if self.is_csv:
            return first_line.replace('"', "").split(",") == COLUMNS
        return bool(re.fullmatch(r'\{\s*"video"\s*:.*"caption"\s*:.*\}\s*', first_line))

    def _render(self, rows: list[Row]) -> str:
        if not self.is_csv:
            return render_rows(rows, "jsonl")
        text = io.StringIO()
        for row in rows:
            row = row | {"video": _no_formula(row["video"])}
            csv.writer(text, lineterminator="\n").writerow(spreadsheet_cell(row[name]) for name in COLUMNS)
        return text.getvalue()


def _no_formula(name: str) -> str:
    """./-a.mp4 is no formula, and still names the file."""
    return f"./{name}" if FORMULA_START.match(name) else name
