"""CIDEr-D (Vedantam et al. 2015), with the values of pycocoevalcap."""

from collections.abc import Sequence

import numpy as np

from captioning.metrics.ngrams import ORDERS, Counts, NgramIndex, Tokens, lengths_of

LENGTH_SIGMA = 6.0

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

    def agreement(self, sentences: Sequence[Tokens], votes: np.ndarray) -> np.ndarray:
        """Each sentence against all of them as references, which count by their `votes`."""
        lengths, total = lengths_of(sentences), np.zeros(len(sentences))
        for order, (counts, rows, others) in enumerate(self._index.match_each_other(sentences)):
            weights, candidate, voter = (
                self._weigh(order, counts),
                counts.sentence[rows],
                counts.sentence[others],
            )
            terms = _terms(weights, rows, weights, others, lengths[candidate] - lengths[voter])
            total += np.bincount(candidate, terms * votes[voter], len(total))
        return total / votes.sum()

    def _weigh(self, order: int, counts: Counts) -> Weights:
        """Each row's tf-idf weight, and the norm of its sentence (1 where all its weights are 0)."""
        weight = counts.times * self._idf[order].take(counts.ngram, mode="clip")
        norm = np.sqrt(np.bincount(counts.sentence, weight**2))
        return weight, np.where(norm > 0, norm, 1)[counts.sentence]


def _terms(
    candidates: Weights, rows: np.ndarray, references: Weights, reference_rows: np.ndarray, gap: np.ndarray
) -> np.ndarray:
    """What each shared n-gram adds to the score."""
    weight, norm = (column[rows] for column in candidates)
    reference_weight, reference_norm = (column[reference_rows] for column in references)
    cosine = np.minimum(weight, reference_weight) * reference_weight / (norm * reference_norm)
    return 10 / ORDERS * cosine * np.exp(-0.5 * (gap / LENGTH_SIGMA) ** 2)
