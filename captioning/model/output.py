"""From the decoder's state to the probabilities of words."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioning.model.products import linear
from captioning.model.rows import CaptionTree
from captioning.vocabulary import PAD

# Padding is never written, so among the common words its place stands for all the rare ones.
ANY_RARE_WORD = PAD


class Likelihoods(NamedTuple):
    """Log-probabilities, one for each of a tree's targets."""

    target: Tensor
    any_word: Tensor  # the mean over the common words, for label smoothing


class Output(nn.Linear):
    """A softmax over the common words, and a second over the rest, which nine words in ten never need.

    The vocabulary is sorted by frequency. With `common` None, this is one plain softmax.
    """

    def __init__(self, hidden: int, words: int, common: int | None) -> None:
        super().__init__(hidden, words)
        self.common = min(common or words, words)
        self.has_rare = self.common < words

    def forward(self, hidden: Tensor) -> Tensor:
        """[rows, vocabulary]"""
        common = self._softmax(hidden, slice(self.common))
        if not self.has_rare:
            return common
        return torch.cat([common, self._rare(hidden) + common[:, ANY_RARE_WORD, None]], dim=1)

    def likelihoods(self, hidden: Tensor, tree: CaptionTree) -> Likelihoods:
        common, rows = self._softmax(hidden, slice(self.common)), tree.token_rows
        is_rare = tree.targets >= self.common
        target = common[rows, tree.targets.masked_fill(is_rare, ANY_RARE_WORD)]
        if self.has_rare:
            (tokens,) = is_rare.nonzero(as_tuple=True)
            rare = self._rare(hidden[rows[tokens]]).gather(1, tree.targets[tokens, None] - self.common)
            target = target.index_add(0, tokens, rare[:, 0])
        return Likelihoods(target, common.mean(1)[rows])

    def draw(self, hidden: Tensor, chances: Tensor, banned: list[int]) -> Tensor:
        """A word for each row, given two uniform random numbers a row."""
        common = self._softmax(hidden, slice(self.common))
        common[:, [word for word in banned if not (self.has_rare and word == ANY_RARE_WORD)]] = -torch.inf
        words = _pick(common, chances[:, 0])
        if self.has_rare:
            rare = words == ANY_RARE_WORD
            words[rare] = self.common + _pick(self._rare(hidden[rare]), chances[rare, 1])
        return words

    def _rare(self, hidden: Tensor) -> Tensor:
        return self._softmax(hidden, slice(self.common, None))

    def _softmax(self, hidden: Tensor, words: slice) -> Tensor:
        return linear(hidden, self.weight[words], self.bias[words]).log_softmax(1, dtype=self.weight.dtype)


def _pick(log_probabilities: Tensor, chances: Tensor) -> Tensor:
    ends = log_probabilities.softmax(1).cumsum(1)
    # With `1 - chances`, which is above 0 and at most 1, a word of no probability is never picked.
    return torch.searchsorted(ends, (1 - chances[:, None]) * ends[:, -1:])[:, 0].clamp(max=ends.shape[1] - 1)
