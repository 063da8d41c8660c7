"""Corpus BLEU-4 (Papineni et al. 2002), with the values of pycocoevalcap."""

from collections.abc import Sequence

import numpy as np

from captioning.metrics.ngrams import ORDERS, NgramIndex, Tokens, lengths_of

# pycocoevalcap's guards against 0/0, which show in the score when an order has no match.
TINY, SMALL = 1e-15, 1e-9


def bleu_statistics(candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]) -> np.ndarray:
    """A row a clip: matched n-grams (4), all n-grams (4), and the closest reference length."""
    index = NgramIndex(references)
    matched = []
    for order, (counts, rows, reference_rows) in enumerate(
        index.match(candidates, np.arange(len(candidates)))
    ):
        allowed = np.zeros_like(counts.times)
        np.maximum.at(allowed, rows, index.counts[order].times[reference_rows])
        matched.append(np.bincount(counts.sentence, np.minimum(counts.times, allowed), len(candidates)))
    proposed = np.maximum(lengths_of(candidates)[:, None] - np.arange(ORDERS), 0)
    closest = [
        min((abs(len(caption) - len(candidate)), len(caption)) for caption in captions)[1]
        for candidate, captions in zip(candidates, references, strict=True)
    ]
    return np.column_stack([*matched, proposed, closest])


def bleu(statistics: np.ndarray) -> np.ndarray:
    """The score of each row, which holds statistics summed over a set of clips."""
    matched, proposed, reference_length = statistics[:, :ORDERS], statistics[:, ORDERS:-1], statistics[:, -1]
    precision = ((matched + TINY) / (proposed + SMALL)).prod(axis=1) ** (1 / ORDERS)
    return precision * np.exp(np.minimum(0, 1 - (reference_length + SMALL) / (proposed[:, 0] + TINY)))
