"""Which split each video is in."""

import hashlib
from collections.abc import Mapping

from captioning.datasets import msvd
from captioning.datasets.clips import SPLITS, Problem, Split, report
from captioning.datasets.names import split_name

_SPELLINGS: dict[Split, list[str]] = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validate", "validation", "dev"],
    "test": ["test", "testing"],
}
_SPLIT_BY_SPELLING = {spelling: split for split in SPLITS for spelling in _SPELLINGS[split]}


def split_called(name: str) -> Split | None:
    return _SPLIT_BY_SPELLING.get(name.strip().lower())


def hashed_split(video_id: str) -> Split:
    """80/10/10 by the id alone, so that adding videos moves none."""
    digest = hashlib.sha256(split_name(video_id)[0].encode(errors="replace")).digest()
    tenth = int.from_bytes(digest[:8]) % 10
    return "train" if tenth < 8 else "val" if tenth == 8 else "test"


def assign_splits(stated: Mapping[str, set[Split]], is_msvd: bool) -> tuple[dict[str, Split], list[Problem]]:
    """From the splits that the caption files state for each video id, which may be none."""
    given = set().union(*stated.values())
    if not given and (is_msvd or msvd.are_clip_names(stated)):
        note = Problem(
            "msvd_split", "The clips are named as MSVD's are, so its standard split applies", False
        )
        return {video_id: msvd.standard_split(video_id) for video_id in stated}, [note]

    splits: dict[str, Split] = {}
    taken_for_val = []
    for video_id, own in stated.items():
        if not own:
            # A split that the user chose gets no strangers.
            hashed = hashed_split(video_id)
            splits[video_id] = "train" if hashed in given else hashed
        elif own == {"train"} and "val" not in given and hashed_split(video_id) == "val":
            splits[video_id] = "val"
            taken_for_val.append(video_id)
        else:
            splits[video_id] = min(own, key=SPLITS.index)

    if "train" not in splits.values():  # the hash took them all, and training matters more
        splits |= dict.fromkeys(taken_for_val, "train")
        taken_for_val = []

    leaks = [
        f"{video_id} ({' and '.join(sorted(own, key=SPLITS.index))})"
        for video_id, own in stated.items()
        if len(own) > 1
    ]
    unstated = [video_id for video_id, own in stated.items() if given and not own]
    return splits, [
        *report("leak", "Videos listed in two splits; keep each in one", leaks, fatal=True),
        *report("no_split", "Videos without a split, put in train or in a split that is not given", unstated),
        *report("val_from_train", "No val split is given, so training videos form one", taken_for_val),
    ]
