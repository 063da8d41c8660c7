"""What is particular to MSVD: its clip names and its standard split."""

import re
from collections.abc import Collection

from captioning.datasets.clips import Row, Split

MAPPING_FILE = "youtube_mapping.txt"

# A YouTube id (its last character holds only four bits), then start and end. VATEX pads those with zeros.
_CLIP_NAME = re.compile(r"[\w-]{10}[AEIMQUYcgkosw048](_(0|[1-9]\d*)){2}", re.ASCII)
_NUMBERED_KEY = re.compile(r"vid(\d{1,4})")
# The standard split cuts the 1,970 names, in code-point order, after 1,200 and 1,300.
_FIRST_VAL_CLIP, _FIRST_TEST_CLIP = "bQJQGoJF7_k_162_169", "eyhzdC936uk_15_27"


def are_clip_names(ids: Collection[str]) -> bool:
    # Not all: spreadsheets have damaged the names that start with a dash in some copies of the corpus.
    return sum(bool(_CLIP_NAME.fullmatch(video_id)) for video_id in ids) > 0.9 * len(ids)


def is_sentence_file(name: str, rows: list[Row]) -> bool:
    """Anyone's videos may be called vid1, vid2 and so on, so the file's name has to agree."""
    return name.startswith("sents_") and all(_NUMBERED_KEY.fullmatch(row.video) for row in rows)


def aliases(mapping: list[Row]) -> dict[str, str]:
    """Each line pairs a clip's name with its numbered key. Captions and videos may each use either."""
    pairs = [(row.video, row.caption) for row in mapping if row.caption]
    return dict(pairs) | {key: name for name, key in pairs}


def standard_split(clip_name: str) -> Split:
    if key := _NUMBERED_KEY.fullmatch(clip_name):
        return "train" if int(key[1]) <= 1200 else "val" if int(key[1]) <= 1300 else "test"
    return "train" if clip_name < _FIRST_VAL_CLIP else "val" if clip_name < _FIRST_TEST_CLIP else "test"
