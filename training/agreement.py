"""How well each caption agrees with the others of its clip. Those that agree best are the ones to learn."""

from collections.abc import Sequence

import numpy as np

from captioning.metrics.cider import FULL_SCORE, Cider
from captioning.metrics.ngrams import ORDERS

# Enough to tell rare n-grams from common ones, and a bound on the memory that this takes.
CLIPS_AT_ONCE = 4096
FLOOR = 0.01  # of a CIDEr from 0 to 10; where no captions agree, all weigh the same


def agreements(captions_by_clip: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
    """Each caption's CIDEr against the other captions of its clip, plus a floor."""
    parts = -(-len(captions_by_clip) // CLIPS_AT_ONCE)
    scored = [_agreements(captions_by_clip[part::parts]) for part in range(parts)]
    return [scored[index % parts][index // parts] for index in range(len(captions_by_clip))]


def _agreements(captions_by_clip: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
    counts = np.array([len(captions) for captions in captions_by_clip])
    captions, clips = (
        [caption for own in captions_by_clip for caption in own],
        np.arange(len(counts)).repeat(counts),
    )
    with_itself = Cider(captions_by_clip).score(captions, clips.tolist()) * counts[clips]
    itself = FULL_SCORE * np.minimum([len(caption) for caption in captions], ORDERS) / ORDERS
    others = (with_itself - itself).clip(0) / np.maximum(counts[clips] - 1, 1)
    return np.split(others + FLOOR, counts.cumsum()[:-1])
