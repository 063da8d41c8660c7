"""Features to sentences."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captioning.consensus import Memory, rank_by_consensus
from captioning.errors import ReelcapError
from captioning.forecast import Forecast
from captioning.model.attended import Video
from captioning.model.network import CaptionModel, pad_clips
from captioning.sampling import sample_captions
from captioning.search import Hypothesis, SearchConfig, beam_search
from captioning.vocabulary import Vocabulary

MAX_BATCH_CLIPS, MAX_BATCH_ROWS = 64, 1024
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
    memory: Memory | None = None
    forecast: Forecast | None = None

    @torch.no_grad()
    def describe(self, clips: Sequence[Tensor], search: SearchConfig | None = None) -> list[list[Caption]]:
        """Each clip's captions, best first: as many as the beam is wide."""
        # In fp32 on any device, so that a caption does not depend on where it is made.
        video = self.model.eval().encode(*pad_clips(clips))
        search = search or self.search
        if search.has_voters:
            beams = self._vote(clips, video, search)
        else:
            beams = beam_search(self.model, video, search, self.max_words)
        return [
            [Caption(self.vocabulary.decode(found.words), found.log_probability) for found in beam]
            for beam in beams
        ]

    def _vote(self, clips: Sequence[Tensor], video: Video, search: SearchConfig) -> list[list[Hypothesis]]:
        learnt = {
            "samples": self.memory,
            "neighbours": self.memory and self.memory.looks,
            "forecast": self.forecast,
        }
        for name, part in learnt.items():
            if getattr(search, name) and part is None:
                raise ReelcapError(f"this model was not trained for search.{name}; turn that off")
        assert self.memory is not None
        beams, forecast_scores = self._search(clips, video, search)
        voters: list[Iterable[list[list[int]]]] = []
        if search.samples:
            # The same numbers for every clip, so that a caption depends on nothing but its clip.
            chances = torch.rand(
                search.samples, self.max_words, 2, generator=torch.Generator().manual_seed(0)
            )
            voters.append(sample_captions(self.model, video, chances.expand(len(clips), -1, -1, -1)))
        if search.neighbours:
            voters.append(self.memory.nearest_captions(clip, search.neighbours) for clip in clips)
        return [
            rank_by_consensus(beam, juries, self.memory.rarity, scores)
            for beam, scores, *juries in zip(beams, forecast_scores, *voters, strict=True)
        ]

    def _search(
        self, clips: Sequence[Tensor], video: Video, search: SearchConfig
    ) -> tuple[list[list[Hypothesis]], Sequence[np.ndarray | None]]:
        """The beams and, if the forecast steered them, its scores for their captions."""
        if not (search.forecast and self.forecast):
            return beam_search(self.model, video, search, self.max_words), [None] * len(clips)
        expected = [self.forecast.expect(clip) for clip in clips]
        bias = torch.stack([self.forecast.word_bias(own, len(self.vocabulary)) for own in expected])
        beams = beam_search(self.model, video, search, self.max_words, bias.to(self.model.device))
        return beams, [
            self.forecast.scores(own, [found.words for found in beam])
            for own, beam in zip(expected, beams, strict=True)
        ]

    def caption_stored(
        self, features: Callable[[str], Tensor], keys: Sequence[str], search: SearchConfig | None = None
    ) -> list[str]:
        most_clips = min(MAX_BATCH_CLIPS, MAX_BATCH_ROWS // (search or self.search).beam_width)
        return [
            captions[0].text
            for clips in _in_batches(features, keys, most_clips)
            for captions in self.describe(clips, search)
        ]


def _in_batches(
    features: Callable[[str], Tensor], keys: Sequence[str], most_clips: int
) -> Iterator[list[Tensor]]:
    clips: list[Tensor] = []
    for key in keys:
        clips.append(features(key))
        if len(clips) == most_clips or sum(clip.numel() for clip in clips) >= MAX_BATCH_VALUES:
            yield clips
            clips = []
    if clips:
        yield clips
