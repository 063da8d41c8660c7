"""Temporal, spatial and channel attention. Equation numbers are those of the S-C-T paper."""

from functools import partial

import torch
from torch import Tensor, nn

from captioning.model.attended import Attended
from captioning.model.chebyshev import interpolated
from captioning.model.config import ModelConfig
from captioning.model.scores import additive_scores

INTERPOLATE_FROM = 2**16  # terms a row


class Additive(nn.Module):
    """`vector . tanh(W h + U x + b)`. The bias sits with the query, where no weight scales it."""

    def __init__(self, key_size: int, hidden: int, width: int) -> None:
        super().__init__()
        self.key = nn.Linear(key_size, width, bias=False)
        self.query = nn.Linear(hidden, width)
        self.vector = nn.Parameter(torch.empty(width).uniform_(-(width**-0.5), width**-0.5))

    def ask(self, attended: Attended, hidden: Tensor) -> Tensor:
        return attended.video.repeated(self.query)(hidden)


class Temporal(Additive):
    """Eq. 17 to 20."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__(channels, config.hidden, config.attention_width)

    def forward(self, attended: Attended, hidden: Tensor) -> Attended:
        scores = additive_scores(
            *attended.frame_keys(self.key), attended.frame, self.ask(attended, hidden), self.vector
        )
        return attended.weigh_frames(_softmax_over_real_frames(scores[..., None], attended)[..., 0])


class Spatial(Additive):
    """Eq. 9 to 12: a softmax over the regions of each frame."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__(channels, config.hidden, config.attention_width)

    def forward(self, attended: Attended, hidden: Tensor) -> Attended:
        weights = attended.place_weights()
        scale = None if weights is None else weights.flatten(1)
        scores = additive_scores(
            *attended.region_keys(self.key), scale, self.ask(attended, hidden), self.vector
        )
        return attended.weigh_regions(
            self.normalize(scores.unflatten(1, attended.video.values.shape[1:3]), attended)
        )

    def normalize(self, scores: Tensor, attended: Attended) -> Tensor:
        return scores.softmax(2) * scores.shape[2]


class SpatioTemporal(Spatial):
    """One softmax over all frames and regions together."""

    def normalize(self, scores: Tensor, attended: Attended) -> Tensor:
        return _softmax_over_real_frames(scores, attended)


class Channel(Additive):
    """Eq. 13 to 16: each channel's key is its mean times one learnt vector."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__(1, config.hidden, config.channel_attention_width)
        self.channel_bias = nn.Parameter(torch.zeros(channels))

    def forward(self, attended: Attended, hidden: Tensor) -> Attended:
        the_one_key = torch.zeros_like(attended.rows.clip)
        score = partial(
            additive_scores,
            self.key.weight.T[None],
            the_one_key,
            query=self.ask(attended, hidden),
            vector=self.vector,
        )
        means = attended.mean()
        # On a GPU, the many small steps of interpolation would cost more than they save.
        is_large = means.is_cpu and means.shape[1] * len(self.vector) >= INTERPOLATE_FROM
        scores = interpolated(score, means, self.key.weight) if is_large else score(means)
        return attended.weigh_channels((scores + self.channel_bias).softmax(1) * scores.shape[1])


def _softmax_over_real_frames(scores: Tensor, attended: Attended) -> Tensor:
    real = attended.rows.of_clips(attended.video.real)[..., None]
    weights = scores.masked_fill(~real, -torch.inf).flatten(1).softmax(1).view_as(scores)
    return weights * (real.sum(1, keepdim=True) * scores.shape[2])


ATTENTIONS: dict[str, type[nn.Module]] = {"T": Temporal, "S": Spatial, "C": Channel, "ST": SpatioTemporal}
