"""The n-grams of reference captions, indexed once so that a few array steps match many candidates."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

Tokens = Sequence[Hashable]

ORDERS = 4


class Counts(NamedTuple):
    """A row for each distinct n-gram of each sentence, for one n."""

    sentence: np.ndarray
    ngram: np.ndarray
    times: np.ndarray
    start: np.ndarray  # where it first occurs, among the words of all the sentences


class Matches(NamedTuple):
    """The candidates' n-grams, and each pair of a candidate's row and a reference's row that agree."""

    candidates: Counts
    candidate_rows: np.ndarray
    reference_rows: np.ndarray


def lengths_of(sequences: Sequence[Sequence]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def _pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high << 32 | low


def _unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys & 0xFFFFFFFF


def equal_pairs(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first = sorted_keys.searchsorted(keys)
    found = sorted_keys.searchsorted(keys, side="right") - first
    rows = np.repeat(np.arange(len(keys)), found)
    return rows, np.arange(len(rows)) + (first + found - found.cumsum())[rows]


def places_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """-1 for the keys that are not there."""
    place = sorted_keys.searchsorted(keys)
    return np.where(sorted_keys.searchsorted(keys, side="right") > place, place, -1)


class NgramIndex:
    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        captions = list(chain.from_iterable(references))
        self.captions_per_clip = lengths_of(references)
        self.lengths = lengths_of(captions)
        self.counts: list[Counts] = []  # by n; rows sorted by clip, then n-gram
        self._row_keys: list[np.ndarray] = []
        self._known_keys: list[np.ndarray] = []
        self._word_ids = {word: i for i, word in enumerate(dict.fromkeys(chain.from_iterable(captions)))}
        clip_of = np.repeat(np.arange(len(references)), self.captions_per_clip)
        for counts in self._count(captions):
            keys = _pack(clip_of[counts.sentence], counts.ngram)
            rows = keys.argsort(kind="stable")
            self._row_keys.append(keys[rows])
            self.counts.append(Counts(*(column[rows] for column in counts)))

    def clip_frequencies(self, order: int) -> np.ndarray:
        """For each n-gram id, the number of clips whose references hold it."""
        keys = self._row_keys[order]
        return np.bincount(_unpack(keys[np.diff(keys, prepend=-1) > 0])[1])

    def match(self, candidates: Sequence[Tokens], clips: np.ndarray) -> Iterator[Matches]:
        """For each n, the n-grams that candidate i shares with each reference of `clips[i]`."""
        for counts, row_keys in zip(self._count(candidates), self._row_keys, strict=True):
            yield Matches(counts, *equal_pairs(_pack(clips[counts.sentence], counts.ngram), row_keys))

    def _count(self, sentences: Sequence[Tokens]) -> Iterator[Counts]:
        """An n-gram's key is the id of its first n-1 words and of its last word, so keys are exact."""
        unknown: dict[Hashable, int] = {}
        known = self._word_ids
        words = np.array(
            [
                known[word] if word in known else unknown.setdefault(word, len(known) + len(unknown))
                for word in chain.from_iterable(sentences)
            ],
            dtype=np.int64,
        )
        lengths = lengths_of(sentences)
        sentence = np.repeat(np.arange(len(sentences)), lengths)
        sentence_end = lengths.cumsum()[sentence]
        starts, ids = np.arange(len(words)), np.zeros_like(words)
        for order in range(ORDERS):
            fits = starts + order < sentence_end[starts]
            starts = starts[fits]
            ids = self._ids(order, _pack(ids[fits], words[starts + order]))
            rows, first, count = np.unique(
                _pack(sentence[starts], ids), return_index=True, return_counts=True
            )
            yield Counts(*_unpack(rows), count, starts[first])

    def _ids(self, order: int, keys: np.ndarray) -> np.ndarray:
        """N-grams that no reference holds get ids of their own, above the known ones."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        if order == len(self._known_keys):  # the references come first
            self._known_keys.append(distinct)
        known = self._known_keys[order]
        place = places_among(distinct, known)
        return np.where(place >= 0, place, len(known) + np.arange(len(distinct)))[inverse]
