"""Which column of a table, or key of a record, holds what."""

import difflib
import re
import unicodedata
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from captioning.errors import ReelcapError

Chosen = Mapping[str, str]  # role -> the user's name for its column; an empty name turns the role off
Header = Mapping[Any, str]  # the key of a cell in a record -> the name of its column

# The first name that a table has wins. `id` is last, because beside another it counts the rows.
_USUAL_NAMES = {
    "video": """file_name video_path video_file video_filename video_name video_id video clip_path clip_name
        clip_id clip file_path path file vid image_id id name""",
    "caption": "caption captions sentence sentences description descriptions text en_cap",
    "split": "split subset set partition",
    "start": "start start_time start_s start_sec start_seconds start_timestamp begin",
    "end": "end end_time end_s end_sec end_seconds end_timestamp stop stop_time stop_timestamp",
    "model_labelled": "model_labelled model_labeled",
}
_MSVD_CORPUS = {"videoid", "start", "end", "language", "description"}
# MSR-VTT's times say where in the YouTube video the clip was cut, so they are no segments.
_MSR_VTT = {"videoid", "url", "category", "starttime", "endtime"}


@dataclass(frozen=True)
class Columns:
    video: Hashable
    captions: list[Hashable]
    split: Hashable | None = None
    start: Hashable | None = None
    end: Hashable | None = None
    msvd_language: Hashable | None = None
    model_labelled: Hashable | None = None


def check_roles(chosen: Chosen) -> None:
    for role in chosen:
        if role not in _USUAL_NAMES:
            nearest = difflib.get_close_matches(role, list(_USUAL_NAMES), n=1, cutoff=0)[0]
            raise ReelcapError(
                f"--column has no role {role!r}. Did you mean {nearest!r}? Roles: {', '.join(_USUAL_NAMES)}."
            )


def is_header(header: Header, chosen: Chosen) -> bool:
    names = {key: _plain(name) for key, name in header.items()}
    return bool(_keys_for("video", names, chosen) and _keys_for("caption", names, chosen))


def find_columns(header: Header, chosen: Chosen) -> Columns:
    names = {key: _plain(name) for key, name in header.items()}
    if set(names.values()) >= _MSR_VTT:
        chosen = {"start": "", "end": "", **chosen}
    keys = {role: _keys_for(role, names, chosen) for role in _USUAL_NAMES}
    for role, found in keys.items():
        if not found and (role in ("video", "caption") or chosen.get(role)):
            wanted = f"column {chosen[role]!r}" if chosen.get(role) else f"{role} column"
            raise ReelcapError(f"has no {wanted} among {_shown(header)}. Name it with --column {role}=NAME.")
        if len(found) > 1 and role != "caption":
            raise ReelcapError(f"has two columns called {header[found[0]]!r}. Rename one.")
    first = {role: next(iter(found), None) for role, found in keys.items()}

    # Passing over times would quietly give each video the captions of all its segments.
    looks_timed = all(any(name.startswith(role) for name in names.values()) for role in ("start", "end"))
    if (keys["start"] or keys["end"] or looks_timed) and not (keys["start"] and keys["end"]):
        if "" not in (chosen.get("start"), chosen.get("end")):
            raise ReelcapError(
                f"has no clear pair of start and end times among {_shown(header)}. Name them, in seconds, "
                "with --column start=NAME --column end=NAME, or use whole videos with --column start=."
            )
        first |= {"start": None, "end": None}

    is_corpus = set(names.values()) >= _MSVD_CORPUS and first["start"] is not None
    language = next((key for key, name in names.items() if is_corpus and name == "language"), None)
    return Columns(
        first["video"],
        keys["caption"],
        first["split"],
        first["start"],
        first["end"],
        language,
        first["model_labelled"],
    )


def _keys_for(role: str, names: Header, chosen: Chosen) -> list[Hashable]:
    taken = {_plain(name) for other, name in chosen.items() if other != role}
    for wanted in map(_plain, [chosen[role]] if role in chosen else _USUAL_NAMES[role].split()):
        # Several captions may stand side by side, as caption_1, caption_2 and so on.
        numbers = "0123456789" if role == "caption" else ""
        keys = [key for key, name in names.items() if name and wanted in (name, name.rstrip(numbers))]
        if wanted and keys and wanted not in taken:
            return keys
    return []


def _plain(name: str) -> str:
    return re.sub(r"[\s_.()\[\]:*\"\u200b\ufeff-]", "", unicodedata.normalize("NFC", name).casefold())


def _shown(header: Header) -> str:
    return ", ".join([repr(name[:30]) for name in header.values() if name][:12]) or "its columns"
