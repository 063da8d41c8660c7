"""CIDEr-D (Vedantam et al. 2015), with the values of pycocoevalcap."""

from collections.abc import Sequence

import numpy as np

from captioning.metrics.ngrams import ORDERS, Counts, NgramIndex, Tokens, lengths_of

LENGTH_SIGMA = 6.0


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
            weight, norm = (column[rows] for column in self._weigh(order, counts))
            reference_weight, reference_norm = (column[reference_rows] for column in self._references[order])
            candidate = counts.sentence[rows]
            gap = lengths[candidate] - self._index.lengths[self._index.counts[order].sentence[reference_rows]]
            cosine = np.minimum(weight, reference_weight) * reference_weight / (norm * reference_norm)
            total += np.bincount(candidate, cosine * np.exp(-0.5 * (gap / LENGTH_SIGMA) ** 2), len(total))
        return 10 * total / (ORDERS * self._index.captions_per_clip[clip_of])

    def _weigh(self, order: int, counts: Counts) -> tuple[np.ndarray, np.ndarray]:
        """Each row's tf-idf weight, and the norm of its sentence (1 where all its weights are 0)."""
        weight = counts.times * self._idf[order].take(counts.ngram, mode="clip")
        norm = np.sqrt(np.bincount(counts.sentence, weight**2))
        return weight, np.where(norm > 0, norm, 1)[counts.sentence]
