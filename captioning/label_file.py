"""The file that `label` adds to. People correct it, so it is the only record of what is done."""

import csv
import io
import re
from pathlib import PurePath

from captioning import storage
from captioning.caption_files import render_rows
from captioning.errors import ReelcapError
from captioning.writers import Row, spreadsheet_cell

COLUMNS = ["video", "caption", "model_labelled"]
# Spreadsheets take the file for UTF-8 only with this mark.
CSV_HEADER = f"\ufeff{','.join(COLUMNS)}\n".encode()
_STARTS_AS_FORMULA = re.compile(r"^(?=[\s\"]*[=+\-@])")


class LabelFile:
    def __init__(self, location: storage.Location) -> None:
        self.location = storage.absolute(location)
        suffix = PurePath(self.location).suffix.lower()
        if suffix not in (".csv", ".jsonl", ".json") or storage.filesystem(location).isdir(self.location):
            raise ReelcapError(f"give --out the name of a .csv or .jsonl file, not {location}")
        self.is_csv = suffix == ".csv"
        self.has_rows = self._content().strip().count(b"\n") >= self.is_csv and bool(self._content())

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
            # ./-a.mp4 is no formula, and still names the file.
            row = row | {"video": _STARTS_AS_FORMULA.sub("./", row["video"])}
            csv.writer(text, lineterminator="\n").writerow(spreadsheet_cell(row[name]) for name in COLUMNS)
        return text.getvalue()
