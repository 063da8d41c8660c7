"""A clip's look: one vector for all of it, by which clips are compared."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_CLIPS, MOST_CAPTIONS_A_CLIP = 20_000, 20  # bounds on the time, and on the size of a model folder


def spread_over(clips: int) -> list[int]:
    kept = min(clips, MOST_CLIPS)
    return [index * clips // kept for index in range(kept)]


def looks_of(clips: Iterable[Tensor]) -> Tensor:
    """Whole-frame embeddings say more of a clip than regions do. They are the channels after the regions'."""
    looks, regional = [], 0
    for clip in clips:
        looks.append(_mean(clip))
        differs = (clip != clip[:, :1]).flatten(0, 1).any(0).nonzero()
        regional = max(regional, int(differs[-1]) + 1 if len(differs) else 0)
    return torch.stack(looks)[:, regional % len(looks[0]) :].contiguous()


def _mean(clip: Tensor) -> Tensor:
    return clip.float().mean((0, 1))


def floored_spread(variance: Tensor) -> Tensor:
    """The floor keeps a channel that is all but constant in training from blowing up on a new video."""
    return (variance + 0.01 * variance.mean() + 1e-12).sqrt()


class Scale(NamedTuple):
    """Of the training clips' looks."""

    mean: Tensor
    spread: Tensor

    @classmethod
    def of(cls, looks: Tensor) -> "Scale":
        variance, mean = torch.var_mean(looks.float(), 0, correction=0)
        return cls(mean, floored_spread(variance))

    def directions(self, looks: Tensor) -> Tensor:
        return F.normalize((looks - self.mean) / self.spread, dim=-1)

    def direction_of(self, clip: Tensor) -> Tensor:
        return self.directions(_mean(clip)[-len(self.mean) :])
