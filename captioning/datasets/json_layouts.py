"""JSON and JSON Lines: MSR-VTT, COCO, VATEX, ActivityNet Captions and plain lists or maps."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from captioning.datasets.clips import Row
from captioning.datasets.columns import Chosen, find_columns, is_header
from captioning.datasets.files import MAX_RECORD_KEYS, numbered
from captioning.datasets.records import cell_text, rows_from, split_in
from captioning.datasets.splits import split_called
from captioning.errors import ReelcapError

_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def read_json(text: str, chosen: Chosen) -> list[Row]:
    values = [value for _, value in numbered(_parse(text))]
    content = values[0] if len(values) == 1 else values
    if not isinstance(content, dict):
        return _read_records(content, chosen)
    if _are_records(content.get("videos")) and isinstance(content.get("sentences"), list):
        return _read_msr_vtt(content["videos"], content["sentences"], chosen)
    if _are_records(content.get("images")) and "annotations" in content:
        return _read_coco(content["images"], content["annotations"], chosen)
    if is_header({key: key for key in content}, chosen):
        return _read_records([content], chosen)

    lists = {key: value for key, value in content.items() if _are_records(value)}
    if lists and all(map(split_called, lists)):
        return [
            row._replace(split=row.split or split_called(key))
            for key, records in lists.items()
            for row in _read_records(records, chosen)
        ]
    if len(lists) == 1 and is_header(_header(*lists.values()), chosen):  # as in {"data": [...]}
        return _read_records(next(iter(lists.values())), chosen)
    return _read_records(list(_keyed_records(content)), {**chosen, "video": "video"})


def _parse(text: str) -> Iterator[Any]:
    # Numbers stay text, so that an id such as 1.10 keeps its form. Line breaks in a string are let through.
    decoder = json.JSONDecoder(
        object_pairs_hook=_object, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False
    )
    position = 0
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            yield value
    except json.JSONDecodeError as error:
        raise ReelcapError(f"is not valid JSON: {error}") from None
    except RecursionError:
        raise ReelcapError("is nested too deeply to be a caption file.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ReelcapError(f"has the key {repeated[:60]!r} twice in one object. Put its values in one list.")
    return content


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _header(records: list[dict]) -> dict[str, str]:
    return {key: key for record in records for key in record}


def _read_records(records: Any, chosen: Chosen) -> list[Row]:
    if records == []:
        return []
    if not _are_records(records):
        raise ReelcapError('is not a list of objects such as {"video": "a.mp4", "caption": "a dog runs"}.')
    if len(_header(records)) > MAX_RECORD_KEYS:
        raise ReelcapError(f"has records with over {MAX_RECORD_KEYS:,} different keys.")
    parts = [(number, part) for number, record in numbered(records) for part in _segments(number, record)]
    columns = find_columns(_header([part for _, part in parts]), chosen)
    return rows_from(parts, columns, unit="record")


def _segments(number: int, record: dict) -> list[dict]:
    """ActivityNet Captions lists a video's sentences beside their times."""
    if "timestamps" not in record or "sentences" not in record:
        return [record]
    rest = {key: value for key, value in record.items() if key not in ("timestamps", "sentences")}
    try:
        pairs = zip(record["timestamps"], record["sentences"], strict=True)
        parts = [{**rest, "start": start, "end": end, "caption": text} for (start, end), text in pairs]
    except (TypeError, ValueError):
        raise ReelcapError(
            f"record {number}: 'timestamps' needs one [start, end] for each sentence."
        ) from None
    return parts or [{**rest, "caption": ""}]


def _keyed_records(content: dict) -> Iterator[dict]:
    for video, value in content.items():
        for item in value if _are_records(value) else [value]:
            yield {**(item if isinstance(item, dict) else {"caption": item}), "video": video}


def _read_msr_vtt(videos: list[dict], sentences: list, chosen: Chosen) -> list[Row]:
    rows = _read_records(sentences, chosen)
    captioned = {row.video for row in rows}
    for video in videos:
        name = cell_text(video.get("video_id"))
        split = None if chosen.get("split") == "" else split_in(video.get("split"))
        if name:
            rows.append(Row(name, None if name in captioned else "", split))
    return rows


def _read_coco(images: list[dict], annotations: Any, chosen: Chosen) -> list[Row]:
    file_names = {cell_text(image.get("id")): cell_text(image.get("file_name")) for image in images}
    rows = _read_records(annotations, chosen)
    return [row._replace(video=file_names.get(row.video) or row.video) for row in rows]
