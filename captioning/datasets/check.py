"""What would spoil a run, found before hours are spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

from captioning.datasets.clips import SPLITS, Clip, Dataset, Problem, report
from captioning.errors import ReelcapError
from captioning.text import TextConfig, tokenize

MAX_LOST_SHARE = 0.25
ALWAYS_FEW_CLIPS = 2
# The replacement character, and what UTF-8 looks like after it was read as Windows-1252.
_GARBLED = re.compile("\ufffd|Ã[\xa1-\xbf]|â€")

# Kinds of problem that do not concern extraction or evaluation.
ONLY_FOR_TRAINING = frozenset(
    ["no_training_clips", "no_validation_clips", "no_test_clips", "no_words", "rare_word", "long_caption"]
)


def check_dataset(
    dataset: Dataset, text: TextConfig, unreadable: Mapping[str, str] = {}, digests: Mapping[str, str] = {}
) -> Dataset:
    """The usable clips and every problem. The mappings give a video's decoding error and its digest."""
    readable, errors, backwards = [], {}, []
    for clip in dataset.clips:
        if clip.video and clip.video.location in unreadable:
            errors[clip.id] = unreadable[clip.video.location]
        elif clip.end is not None and clip.end <= (clip.start or 0):
            backwards.append(clip.id)
        else:
            readable.append(clip)
    clips, caption_problems = _check_captions(readable, text)
    problems = [
        *dataset.problems,
        *report("unreadable_video", "Unreadable videos, skipped", [f"{k} ({v})" for k, v in errors.items()]),
        *report("empty_segment", "Segments that do not end after their start, skipped", backwards),
        *caption_problems,
        *_lost_share(dataset, len(errors) + len(backwards)),
        *_shared_content(clips, digests),
        *_empty_splits(clips),
    ]
    return replace(dataset, clips=clips, problems=problems)


def summary(dataset: Dataset) -> dict[str, Any]:
    splits = {name: dataset.split(name) for name in SPLITS}
    return {
        "splits": {
            name: {"clips": len(clips), "captions": sum(len(clip.captions) for clip in clips)}
            for name, clips in splits.items()
        },
        "problems": [asdict(problem) for problem in dataset.problems],
    }


def require_usable(dataset: Dataset, ignore: Collection[str] = ()) -> None:
    for problem in dataset.problems:
        if problem.fatal and problem.kind not in ignore:
            raise ReelcapError(problem.message)


def _check_captions(clips: list[Clip], text: TextConfig) -> tuple[list[Clip], list[Problem]]:
    kept, empty, cut_off, garbled = [], [], [], []
    training_words: Counter[str] = Counter()
    for clip in clips:
        captions = []
        for caption in clip.captions:
            tokens = tokenize(caption, text.keep_punctuation)
            if not tokens:
                empty.append(clip.id)
                continue
            captions.append(caption)
            if not caption.isascii() and _GARBLED.search(caption):
                garbled.append(clip.id)
            if clip.split == "train":
                training_words.update(tokens)
                if len(tokens) > text.max_words:
                    cut_off.append(clip.id)
        if len(captions) == len(clip.captions):
            kept.append(clip)
        elif captions:
            kept.append(replace(clip, captions=tuple(captions)))

    return kept, [
        *report("empty_caption", "Empty captions, skipped", empty),
        *report("garbled_caption", "Captions with characters spoilt by a wrong encoding", garbled),
        *report("long_caption", f"Training captions cut off at text.max_words={text.max_words}", cut_off),
        *_rare_words(training_words, text.min_count),
    ]


def _rare_words(counts: Counter[str], min_count: int) -> list[Problem]:
    rare = [word for word, count in counts.most_common() if count < min_count]
    if rare and len(rare) == len(counts):
        message = f"No training word occurs {min_count} times. Add captions, or pass --set text.min_count=1."
        return [Problem("no_words", message, fatal=True)]
    return report("rare_word", f"Words too rare for the vocabulary at text.min_count={min_count}", rare)


def _lost_share(dataset: Dataset, unusable: int) -> list[Problem]:
    lost = dataset.missing_clips + unusable
    total = dataset.missing_clips + len(dataset.clips)
    if lost <= MAX_LOST_SHARE * total or (lost <= ALWAYS_FEW_CLIPS and lost < total):
        return []
    message = (
        f"{lost:,} of {total:,} captioned clips cannot be used: {dataset.missing_clips:,} have a missing "
        f"video and {unusable:,} are unreadable. Check --videos and the names in the caption file, "
        "or take those clips out of it."
    )
    return [Problem("too_many_lost", message, fatal=True)]


def _shared_content(clips: list[Clip], digests: Mapping[str, str]) -> list[Problem]:
    locations: dict[str, dict[str, str]] = defaultdict(dict)
    for clip in clips:
        if clip.video:
            location = clip.video.location
            locations[digests.get(location, location)].setdefault(clip.split, location)
    leaks = [
        " = ".join(f"{location} ({split})" for split, location in by_split.items())
        for by_split in locations.values()
        if len(by_split) > 1
    ]
    return report("leak", "Identical videos in two splits; keep one copy of each", leaks, fatal=True)


def _empty_splits(clips: list[Clip]) -> list[Problem]:
    filled = {clip.split for clip in clips}
    advice = "Add clips, or assign some with a split column or --captions"
    return [
        Problem(kind, f"The {name} split is empty. {advice} {split}=FILE.", fatal=split == "train")
        for split, name, kind in [
            ("train", "training", "no_training_clips"),
            ("val", "validation", "no_validation_clips"),
            ("test", "test", "no_test_clips"),
        ]
        if split not in filled
    ]
