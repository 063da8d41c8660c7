"""CIDEr-D (Vedantam et al. 2015), with the values of pycocoevalcap."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from captioning.metrics.ngrams import ORDERS, Counts, NgramIndex, Tokens, equal_pairs, lengths_of

FULL_SCORE = 10
LENGTH_SIGMA = 6.0
RARER_A_WORD = 2.0  # even common words are seldom found in one given order

Weights = tuple[np.ndarray, np.ndarray]


class Cider:
    def __init__(self, references: Sequence[Sequence[Tokens]]) -> None:
        """`references` is clip > caption > token. Document frequencies come from these clips."""
        self._index = NgramIndex(references)
        # The last entry stands for every unseen n-gram, which weighs as one seen in a single clip.
        self._idf = [
            np.log(len(references) / np.append(self._index.clip_frequencies(order), 1))
            for order in range(ORDERS)
        ]
        self._references = [self._weigh(order, counts) for order, counts in enumerate(self._index.counts)]

    def score(self, candidates: Sequence[Tokens], clips: Sequence[int]) -> np.ndarray:
        """Each candidate against the references of `clips[i]`, from 0 to 10."""
        clip_of = np.asarray(clips, dtype=np.int64)
        lengths = lengths_of(candidates)
        total = np.zeros(len(candidates))
        for order, (counts, rows, reference_rows) in enumerate(self._index.match(candidates, clip_of)):
            candidate, reference = counts.sentence[rows], self._index.counts[order].sentence[reference_rows]
            gap = lengths[candidate] - self._index.lengths[reference]
            terms = _terms(self._weigh(order, counts), rows, self._references[order], reference_rows, gap)
            total += np.bincount(candidate, terms, len(total))
        return total / self._index.captions_per_clip[clip_of]

    def _weigh(self, order: int, counts: Counts) -> Weights:
        return weigh(counts, self._idf[order].take(counts.ngram, mode="clip"))


def agreement(
    sentences: Sequence[Sequence[int]], candidates: int, votes: np.ndarray, rarity: np.ndarray
) -> np.ndarray:
    """The first `candidates` sentences against all of them as references, summed by their `votes`.

    There is no corpus to count in, so an n-gram's weight is estimated from the `rarity` (idf) of its words.
    """
    index, total = NgramIndex([sentences]), np.zeros(candidates)
    summed = np.append(0, rarity[list(chain.from_iterable(sentences))].cumsum())
    for order, counts in enumerate(index.counts):
        estimate = summed[counts.start + order + 1] - summed[counts.start] + order * RARER_A_WORD
        weights = weigh(counts, np.minimum(estimate, rarity.max()))
        (own,) = (counts.sentence < candidates).nonzero()
        matched, others = equal_pairs(counts.ngram[own], counts.ngram)
        candidate, voter = counts.sentence[own[matched]], counts.sentence[others]
        terms = _terms(
            weights, own[matched], weights, others, index.lengths[candidate] - index.lengths[voter]
        )
        total += np.bincount(candidate, terms * votes[voter], candidates)
    return total


def weigh(counts: Counts, idf: np.ndarray) -> Weights:
    """Each row's tf-idf weight, and the norm of its sentence (1 where all its weights are 0)."""
    weight = counts.times * idf
    norm = np.sqrt(np.bincount(counts.sentence, weight**2))
    return weight, np.where(norm > 0, norm, 1)[counts.sentence]


def _terms(
    candidates: Weights, rows: np.ndarray, references: Weights, reference_rows: np.ndarray, gap: np.ndarray
) -> np.ndarray:
    """What each shared n-gram adds to the score."""
    weight, norm = (column[rows] for column in candidates)
    reference_weight, reference_norm = (column[reference_rows] for column in references)
    cosine = np.minimum(weight, reference_weight) * reference_weight / (norm * reference_norm)
    return FULL_SCORE / ORDERS * cosine * length_penalty(gap)


def length_penalty(gap: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (gap / LENGTH_SIGMA) ** 2)
