"""ROUGE-L (Lin 2004), with the values of pycocoevalcap."""

from collections.abc import Hashable, Sequence

from captioning.metrics.ngrams import Tokens

RECALL_WEIGHT = 1.2**2


def rouge_l(candidate: Tokens, references: Sequence[Tokens]) -> float:
    """The best precision and the best recall may come from different references."""
    precision = recall = 0.0
    for reference in references:
        if common := common_subsequence_length(reference, candidate):
            precision = max(precision, common / len(candidate))
            recall = max(recall, common / len(reference))
    return (1 + RECALL_WEIGHT) * precision * recall / (recall + RECALL_WEIGHT * precision) if recall else 0.0


def common_subsequence_length(a: Tokens, b: Tokens) -> int:
    """Bit-parallel: one integer holds a row of the usual table, with a 0 bit wherever the row steps up."""
    places: dict[Hashable, int] = {}
    for place, word in enumerate(a):
        places[word] = places.get(word, 0) | 1 << place
    row = ones = (1 << len(a)) - 1
    for word in b:
        hits = row & places.get(word, 0)
        row = ((row + hits) | (row - hits)) & ones
    return len(a) - row.bit_count()
