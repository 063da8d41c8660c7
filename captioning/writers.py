"""Captions as text, tables or subtitles, written row by row.

A row is {"video", "caption"} or {"video", "error"}, and a segment's also has "start" and "end" in seconds.
"""

import csv
import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from captioning.errors import ReelcapError

Row = dict[str, Any]

CSV_COLUMNS = ["video", "start", "end", "caption", "error"]
# Line breaks, terminal escapes and other control characters.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
# Where a cell can start: some locales' spreadsheets split at semicolons, whatever the quoting.
FORMULA_START = re.compile(r"(^|;)(?=[\s\"]*[=+\-@])")
# Players take these for style codes, and neither format can escape them, so they become look-alikes.
VTT_LOOK_ALIKES = str.maketrans("{}\\", "｛｝＼")
SRT_LOOK_ALIKES = VTT_LOOK_ALIKES | str.maketrans("<>", "‹›")


def write_rows(rows: Iterable[Row], format: str, file: TextIO) -> None:
    """Subtitles are of one video's segments and have no place for errors, which the caller reports."""
    if format not in WRITERS:
        raise ReelcapError(f"unknown format {format!r}: choose from {', '.join(WRITERS)}")
    WRITERS[format](_flushing(rows, file), file)


def merge_neighbours(rows: Iterable[Row]) -> Iterator[Row]:
    held: Row | None = None
    for row in rows:
        if held and _continues(held, row):
            held = held | {"end": row["end"]}
            continue
        if held:
            yield held
        held = row if "end" in row and "caption" in row else None
        if not held:
            yield row
    if held:
        yield held


def _continues(held: Row, row: Row) -> bool:
    same = held["video"] == row["video"] and held["caption"] == row.get("caption")
    return same and "start" in row and abs(row["start"] - held["end"]) < 0.001


def _flushing(rows: Iterable[Row], file: TextIO) -> Iterator[Row]:
    for row in rows:
        yield row
        file.flush()


def _write_text(rows: Iterable[Row], file: TextIO) -> None:
    for row in rows:
        span = [f"{_clock(row['start'])}-{_clock(row['end'])}"] if "start" in row else []
        message = f"error: {row['error']}" if "error" in row else row["caption"]
        file.write("\t".join([one_line(row["video"]), *span, one_line(message)]) + "\n")


def _write_jsonl(rows: Iterable[Row], file: TextIO) -> None:
    for row in rows:
        line = json.dumps(row, ensure_ascii=False)
        # JSON allows these raw, but many readers take them for line ends.
        line = CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], line)
        file.write(_encodable(line) + "\n")


def _write_csv(rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for row in rows:
        writer.writerow(spreadsheet_cell(row.get(column, "")) for column in CSV_COLUMNS)


def _write_vtt(rows: Iterable[Row], file: TextIO) -> None:
    file.write("WEBVTT\n\n")
    for start, end, caption in _cues(rows):
        text = html.escape(caption.translate(VTT_LOOK_ALIKES), quote=False)
        file.write(f"{_clock(start)} --> {_clock(end)}\n{text}\n\n")


def _write_srt(rows: Iterable[Row], file: TextIO) -> None:
    for number, (start, end, caption) in enumerate(_cues(rows), 1):
        span = f"{_clock(start)} --> {_clock(end)}".replace(".", ",")
        file.write(f"{number}\n{span}\n{caption.translate(SRT_LOOK_ALIKES)}\n\n")


WRITERS = {
    "text": _write_text,
    "jsonl": _write_jsonl,
    "csv": _write_csv,
    "vtt": _write_vtt,
    "srt": _write_srt,
}


def _cues(rows: Iterable[Row]) -> Iterator[tuple[float, float, str]]:
    video = None
    for row in rows:
        if "error" in row:
            continue
        if "start" not in row:
            raise ReelcapError("subtitles need the times of segments: add --segments")
        if video not in (None, row["video"]):
            raise ReelcapError(
                "a subtitle file holds one video: give one video, or use --format jsonl or csv"
            )
        video = row["video"]
        if caption := one_line(row["caption"]).strip():
            yield row["start"], row["end"], caption


def spreadsheet_cell(value: str | float) -> str:
    if isinstance(value, str):
        return FORMULA_START.sub(r"\1'", one_line(value))
    return f"{value:.3f}"


def one_line(text: str) -> str:
    return CONTROLS.sub(" ", _encodable(text))


def _encodable(text: str) -> str:
    """A file name that is not UTF-8 holds lone surrogates, which no file can. JSON reads them back."""
    return text.encode(errors="backslashreplace").decode()


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
