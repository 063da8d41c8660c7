"""Text files with a video's name on each line: MSVD's captions, its name map, and split lists."""

import io
import re
from collections.abc import Iterator

from captioning.datasets.clips import Row
from captioning.datasets.columns import Columns
from captioning.datasets.files import numbered
from captioning.datasets.names import split_name
from captioning.datasets.records import rows_from
from captioning.errors import ReelcapError


def starts_with_video_name(text: str) -> bool:
    """Tells these files from prose, and from a table whose header is not understood."""
    name = next((fields[0] for _, fields in _fields(text)), "")
    return not re.search("[,;|]", name) and bool(re.search(r"\d", name) or split_name(name)[1])


def read_lines(text: str) -> list[Row]:
    """Names with a caption each, or only names."""
    records = ((number, dict(enumerate(fields))) for number, fields in _fields(text))
    rows = rows_from(records, Columns(video=0, captions=[1]), unit="line")
    return rows if any(row.caption for row in rows) else [Row(row.video, None) for row in rows]


def _fields(text: str) -> Iterator[tuple[int, list[str]]]:
    # Not splitlines(), which also breaks at characters that a caption may hold.
    for number, line in numbered(map(str.strip, io.StringIO(text, newline=None))):
        if line and not line.startswith("#"):
            fields = re.split(r"\t+", line) if "\t" in line else line.split(maxsplit=1)
            if len(fields) > 2:
                raise ReelcapError(
                    f"line {number} has more than a name and a caption. Add a header with the columns video "
                    "and caption, or name them with --column video=NAME --column caption=NAME."
                )
            yield number, fields
