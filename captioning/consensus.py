"""Consensus decoding: of the beam's captions, the one that agrees best with what people would write.

Samples from the model stand in for those people, and so can the captions of the nearest training clips.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from captioning.metrics.cider import agreement
from captioning.search import Hypothesis
from captioning.vocabulary import END, PAD

Words = Sequence[int]

MOST_CLIPS, MOST_CAPTIONS_A_CLIP = 20_000, 20  # bounds on the size of a model folder
NOTICE = "This model holds training captions and features. Whoever gets its folder can read them."


@dataclass(frozen=True)
class Memory:
    """What consensus knows of the training set."""

    rarity: Tensor  # [words]: minus the log of the share of clips whose captions hold the word
    looks: Tensor | None = None  # [clips, channels]: means of the last channels of the features
    captions: Tensor | None = None  # [clips, captions, words], padded

    @classmethod
    def of(
        cls, captions: Sequence[Sequence[Words]], words: int, features: Callable[[int], Tensor] | None
    ) -> "Memory":
        """With `features`, which gives those of the clip at an index, it keeps the clips themselves too."""
        clips = Counter(word for own in captions for word in {END}.union(*own))
        rarity = (len(captions) / torch.tensor([max(clips[word], 1) for word in range(words)])).log()
        if features is None:
            return cls(rarity)
        kept = range(0, len(captions), -(-len(captions) // MOST_CLIPS))
        longest = max(len(caption) for own in captions for caption in own)
        table = np.full((len(kept), MOST_CAPTIONS_A_CLIP, longest), PAD, np.int32)
        for row, clip in zip(table, kept, strict=True):
            for cells, caption in zip(row, captions[clip], strict=False):
                cells[: len(caption)] = caption
        return cls(rarity, _looks(map(features, kept)).half(), torch.from_numpy(table))

    def tensors(self) -> dict[str, Tensor]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: part for name, part in parts.items() if part is not None}

    def nearest_captions(self, clip: Tensor, count: int) -> list[list[int]]:
        assert self.captions is not None
        mean, spread, directions = self._standardized
        nearest = (
            (directions @ ((_look(clip)[-len(mean) :] - mean) / spread))
            .topk(min(count, len(directions)))
            .indices
        )
        captions = self.captions[nearest].flatten(0, 1).tolist()
        return [[word for word in caption if word != PAD] for caption in captions if caption[0] != PAD]

    @cached_property
    def _standardized(self) -> tuple[Tensor, Tensor, Tensor]:
        assert self.looks is not None
        variance, mean = torch.var_mean(self.looks.float(), 0, correction=0)
        spread = (variance + 0.01 * variance.mean() + 1e-12).sqrt()
        return mean, spread, F.normalize((self.looks - mean) / spread)


def _look(clip: Tensor) -> Tensor:
    return clip.float().mean((0, 1))


def _looks(clips: Iterable[Tensor]) -> Tensor:
    """Whole-frame embeddings find better neighbours than regions do. They are the channels after the regions'."""
    looks, regional = [], 0
    for clip in clips:
        looks.append(_look(clip))
        differs = (clip != clip[:, :1]).flatten(0, 1).any(0).nonzero()
        regional = max(regional, int(differs[-1]) + 1 if len(differs) else 0)
    return torch.stack(looks)[:, regional % len(looks[0]) :].contiguous()


def rank_by_consensus(
    beam: list[Hypothesis], juries: Sequence[Sequence[Words]], rarity: Tensor
) -> list[Hypothesis]:
    """Each jury has the same say, whatever its size. Ties keep the beam's order."""
    votes: Counter[tuple[int, ...]] = Counter({tuple(found.words): 0 for found in beam})
    for jury in juries:
        for words in jury:
            votes[tuple(words)] += 1 / len(jury)  # type: ignore[assignment]
    sentences = [[*words, END] for words in votes]
    scores = agreement(sentences, len(beam), np.array(list(votes.values())), rarity.numpy())
    return [beam[index] for index in (-scores).argsort(kind="stable")]
