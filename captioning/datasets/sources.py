"""The rows of caption files."""

import csv
import io
from collections.abc import Mapping, Sequence

from captioning import storage
from captioning.datasets.clips import Row
from captioning.datasets.splits import split_called


def read_sources(entries: Sequence[str], columns: Mapping[str, str]) -> tuple[list[Row], dict[str, str]]:
    rows = []
    for entry in entries:
        prefix, _, rest = entry.partition("=")
        split = split_called(prefix) if rest else None
        location = rest if split else entry
        if location.endswith(".json"):
            content = storage.read_json(location)
            splits = {video["video_id"]: video["split"] for video in content["videos"]}
            records = [(s["video_id"], s["caption"], splits[s["video_id"]]) for s in content["sentences"]]
        else:
            table = csv.DictReader(io.StringIO(storage.read_bytes(location).decode("utf-8-sig")))
            records = [(row["video"], row["caption"], row.get("split", "")) for row in table]
        rows += [Row(video, caption, split or split_called(own)) for video, caption, own in records]
    return rows, {}
