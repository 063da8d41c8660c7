"""Consensus decoding: of the beam's captions, the one that agrees best with what people would write.

A forecast stands in for those people. So can samples from the model, and the nearest training clips' captions.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from captioning.looks import MOST_CAPTIONS_A_CLIP, Scale
from captioning.metrics.cider import agreement
from captioning.search import Hypothesis
from captioning.vocabulary import END, PAD

Words = Sequence[int]

# A beam that holds this probability has as much say as the forecast. On open-domain video one holds about 0.01.
HALF_SURE = 0.2
CIDER_A_NAT = 0.01  # of a caption's log-probability: the forecast's errors favour unlikely captions
NOTICE = "This model holds training captions and features. Whoever gets its folder can read them."


@dataclass(frozen=True)
class Memory:
    """What consensus knows of the training set."""

    rarity: Tensor  # [words]: minus the log of the share of clips whose captions hold the word
    looks: Tensor | None = None  # [clips, channels]: means of the last channels of the features
    captions: Tensor | None = None  # [clips, captions, words], padded

    @classmethod
    def of(cls, captions: Sequence[Sequence[Words]], words: int) -> "Memory":
        clips = Counter(word for own in captions for word in {END}.union(*own))
        rarity = (len(captions) / torch.tensor([max(clips[word], 1) for word in range(words)])).log()
        return cls(rarity)

    def with_clips(self, captions: Sequence[Sequence[Words]], looks: Tensor) -> "Memory":
        longest = max(len(caption) for own in captions for caption in own)
        table = np.full((len(captions), MOST_CAPTIONS_A_CLIP, longest), PAD, np.int32)
        for row, own in zip(table, captions, strict=True):
            for cells, caption in zip(row, own, strict=False):
                cells[: len(caption)] = caption
        return Memory(self.rarity, looks.half(), torch.from_numpy(table))

    def nearest_captions(self, clip: Tensor, count: int) -> list[list[int]]:
        assert self.captions is not None
        scale, directions = self._directions
        nearest = (directions @ scale.direction_of(clip)).topk(min(count, len(directions))).indices
        captions = self.captions[nearest].flatten(0, 1).tolist()
        return [[word for word in caption if word != PAD] for caption in captions if caption[0] != PAD]

    @cached_property
    def _directions(self) -> tuple[Scale, Tensor]:
        assert self.looks is not None
        scale = Scale.of(self.looks)
        return scale, scale.directions(self.looks)


def rank_by_consensus(
    beam: list[Hypothesis],
    juries: Sequence[Sequence[Words]],
    rarity: Tensor,
    forecast_scores: np.ndarray | None = None,
) -> list[Hypothesis]:
    """Each jury has the same say, whatever its size, and a forecast that of one. Ties keep the beam's order."""
    votes: dict[tuple[int, ...], float] = defaultdict(float, {tuple(found.words): 0 for found in beam})
    scores = np.zeros(len(beam))
    if forecast_scores is not None:
        # Where the model is sure, as of a direction of motion, it takes the forecast's say for its own beam.
        likelihoods = np.array([found.log_probability for found in beam])
        chances = np.exp(likelihoods)
        say_a_chance = chances.sum() ** 3 / (chances.sum() ** 4 + HALF_SURE**4)
        votes.update(zip(list(votes), say_a_chance * chances, strict=True))
        scores += (1 - sum(votes.values())) * (forecast_scores + CIDER_A_NAT * likelihoods)
    for jury in juries:
        for words in jury:
            votes[tuple(words)] += 1 / len(jury)
    sentences = [[*words, END] for words in votes]
    scores += agreement(sentences, len(beam), np.array(list(votes.values())), rarity.numpy())
    return [beam[index] for index in (-scores).argsort(kind="stable")]
