"""What is particular to MSVD: its clip names and its standard split."""

import re
from collections.abc import Collection

from captioning.datasets.clips import Split

# A YouTube id (its last character holds only four bits), then start and end. VATEX pads those with zeros.
_CLIP_NAME = re.compile(r"[\w-]{10}[AEIMQUYcgkosw048](_(0|[1-9]\d*)){2}", re.ASCII)
# The standard split cuts the 1,970 names, in code-point order, after 1,200 and 1,300.
_FIRST_VAL_CLIP, _FIRST_TEST_CLIP = "bQJQGoJF7_k_162_169", "eyhzdC936uk_15_27"


def are_clip_names(ids: Collection[str]) -> bool:
    # Not all: spreadsheets have damaged the names that start with a dash in some copies of the corpus.
    return sum(bool(_CLIP_NAME.fullmatch(video_id)) for video_id in ids) > 0.9 * len(ids)


def standard_split(clip_name: str) -> Split:
    return "train" if clip_name < _FIRST_VAL_CLIP else "val" if clip_name < _FIRST_TEST_CLIP else "test"
