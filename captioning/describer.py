"""Features to sentences."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from captioning.model.network import CaptionModel, pad_clips
from captioning.search import SearchConfig, beam_search
from captioning.vocabulary import Vocabulary

MAX_BATCH_CLIPS = 64
MAX_BATCH_VALUES = 2**25  # ten clips at paper size


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float


@dataclass(frozen=True)
class Describer:
    model: CaptionModel
    vocabulary: Vocabulary
    search: SearchConfig
    max_words: int

    @torch.no_grad()
    def describe(self, clips: Sequence[Tensor], search: SearchConfig | None = None) -> list[list[Caption]]:
        """Each clip's captions, best first: as many as the beam is wide."""
        # In fp32 on any device, so that a caption does not depend on where it is made.
        video = self.model.eval().encode(*pad_clips(clips))
        return [
            [Caption(self.vocabulary.decode(found.words), found.log_probability) for found in hypotheses]
            for hypotheses in beam_search(self.model, video, search or self.search, self.max_words)
        ]

    def caption_stored(
        self, features: Callable[[str], Tensor], keys: Sequence[str], search: SearchConfig | None = None
    ) -> list[str]:
        return [
            captions[0].text
            for clips in in_batches(features, keys)
            for captions in self.describe(clips, search)
        ]


def in_batches(features: Callable[[str], Tensor], keys: Sequence[str]) -> Iterator[list[Tensor]]:
    clips: list[Tensor] = []
    for key in keys:
        clips.append(features(key))
        if len(clips) == MAX_BATCH_CLIPS or sum(clip.numel() for clip in clips) >= MAX_BATCH_VALUES:
            yield clips
            clips = []
    if clips:
        yield clips
