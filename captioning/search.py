"""Finding captions: beam search over a batch of clips. Width 1 is greedy search."""

from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from captioning.model.attended import Video
from captioning.model.network import CaptionModel
from captioning.model.output import ANY_RARE_WORD
from captioning.model.rows import Rows, Step
from captioning.settings import Settings
from captioning.vocabulary import END, PAD, START, UNKNOWN

MAX_BEAM_WIDTH = 256
NO_WORDS = [PAD, START, UNKNOWN]
NO_VOTERS = {"samples": 0, "neighbours": 0, "forecast": False}


class SearchConfig(Settings):
    beam_width: int = Field(5, ge=1, le=MAX_BEAM_WIDTH)
    length_penalty: float = Field(1.0, ge=0, description="Captions rank by log-probability / length ** this")
    samples: int = Field(0, ge=0, le=1024, description="How many of the model's own samples vote on the beam")
    neighbours: int = Field(0, ge=0, le=256, description="How many training clips vote, with their captions")
    forecast: bool = Field(
        False, description="A forecast of people's phrases steers the beam and votes on it"
    )

    @property
    def has_voters(self) -> bool:
        return self.beam_width > 1 and any(getattr(self, voter) for voter in NO_VOTERS)

    def without_voters(self) -> "SearchConfig":
        return self.model_copy(update=NO_VOTERS)


@dataclass(frozen=True)
class Hypothesis:
    words: list[int]
    log_probability: float


def mask_words(log_probabilities: Tensor, position: int, max_words: int) -> Tensor:
    """No caption is empty, too long, or holds a token that is no word."""
    allowed = torch.full_like(log_probabilities[0], position < max_words, dtype=torch.bool)
    allowed[NO_WORDS] = False
    allowed[END] = position > 0
    return log_probabilities.masked_fill_(~allowed, -torch.inf)


def first_step(video: Video) -> Step:
    clips = torch.arange(len(video.values), device=video.values.device)
    return Step(Rows([1] * len(clips), clips.device), clips, torch.full_like(clips, START))


@torch.no_grad()
def beam_search(
    model: CaptionModel, video: Video, config: SearchConfig, max_words: int, word_bias: Tensor | None = None
) -> list[list[Hypothesis]]:
    """Each clip's captions, best first. A caption that ends keeps its place, so the beam narrows to nothing.

    `word_bias` [clips, words] is added to the logits at every step.
    """
    clips, width, device = len(video.values), config.beam_width, model.device
    ended: list[list[Hypothesis]] = [[] for _ in range(clips)]
    state, step = model.start(video), first_step(video)
    totals, prefixes = state.hidden.new_zeros(clips), step.words.new_zeros(clips, 0)
    places = torch.full((clips, 1), width, device=device)
    for position in range(max_words + 1):
        state, _ = model.step(video, state, step)
        scores = model.output(state.hidden)
        if word_bias is not None:
            scores[:, ANY_RARE_WORD] = -torch.inf  # or the rare words would count twice
            scores = scores.add_(step.rows.of_clips(word_bias)).log_softmax(1)
        scores, words = mask_words(scores, position, max_words).topk(min(width, scores.shape[1]))
        by_clip = step.rows.spread(totals[:, None] + scores, -torch.inf).flatten(1)
        totals, choices = by_clip.topk(min(width, by_clip.shape[1]))
        chosen = (torch.arange(totals.shape[1], device=device) < places) & totals.isfinite()
        parents = step.rows.spread(torch.arange(len(words), device=device)).gather(
            1, choices // words.shape[1]
        )
        words = words[parents, choices % words.shape[1]]

        ends, goes_on = chosen & (words == END), chosen & (words != END)
        endings = ends.nonzero()[:, 0].tolist(), prefixes[parents[ends]].tolist(), totals[ends].tolist()
        for clip, prefix, total in zip(*endings, strict=True):
            ended[clip].append(Hypothesis(prefix, total))
        places = places - ends.sum(1, keepdim=True)
        counts = goes_on.sum(1).tolist()
        if not any(counts):
            break
        step, totals = Step(Rows(counts, device), parents[goes_on], words[goes_on]), totals[goes_on]
        prefixes = torch.cat([prefixes[step.parents], step.words[:, None]], dim=1)
    return [rank(hypotheses, config.length_penalty) for hypotheses in ended]


def rank(hypotheses: list[Hypothesis], length_penalty: float) -> list[Hypothesis]:
    return sorted(
        hypotheses, key=lambda found: -found.log_probability / (len(found.words) + 1) ** length_penalty
    )
