"""The attended tensor `V[n, r, c] * frame[n] * region[n, r] * channel[c]`, which is never built.

Each row carries its three weights, and all rows of a clip share `V` and its projections.
"""

from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from captioning.model.channel_keys import ChannelKeys, Clip, ready_clip
from captioning.model.repeated import repeated
from captioning.model.rows import Rows


class Video:
    """A batch of encoded clips, with what is computed from them once for all steps."""

    def __init__(self, values: Tensor, lengths: Tensor) -> None:
        self.values = values  # [clips, frames, regions, channels]
        self.lengths = lengths
        self.real = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
        self.frame_share = self.real.to(torch.promote_types(values.dtype, torch.float32)) / lengths[:, None]
        self._keys: dict[tuple[nn.Linear, bool], Tensor] = {}
        self.repeated = cache(lambda layer: repeated(layer.weight, layer.bias))

    @cached_property
    def frame_means(self) -> Tensor:
        return self.values.mean(2)

    @cached_property
    def clips(self) -> list[Clip]:
        return [ready_clip(values) for values in self.values.flatten(1, 2)]

    def keys(self, projection: nn.Linear, by_region: bool) -> Tensor:
        """[clips, frames or frames x regions, width]"""
        if (projection, by_region) not in self._keys:
            inputs = self.values.flatten(1, 2) if by_region else self.frame_means
            self._keys[projection, by_region] = projection(inputs)
        return self._keys[projection, by_region]


@dataclass(frozen=True)
class Attended:
    """What an attention takes and returns. Weights have mean 1, so that uniform ones change nothing."""

    video: Video
    rows: Rows
    frame: Tensor | None = None  # [rows, frames]
    region: Tensor | None = None  # [rows, frames, regions]
    channel: Tensor | None = None  # [rows, channels]
    # Pooling the regions is the one pass over all of V, so later attentions inherit its result.
    _pooled_regions: list[Tensor] = field(default_factory=list)

    def weigh_frames(self, weights: Tensor) -> "Attended":
        return replace(self, frame=_times(weights, self.frame))

    def weigh_regions(self, weights: Tensor) -> "Attended":
        return replace(self, region=_times(weights, self.region), _pooled_regions=[])

    def weigh_channels(self, weights: Tensor) -> "Attended":
        return replace(self, channel=_times(weights, self.channel))

    def mean(self) -> Tensor:
        """[rows, channels]: the mean over real frames and regions."""
        shares = _times(self.rows.of_clips(self.video.frame_share), self.frame)
        if self.region is None:
            mean = self.rows.pack(self.rows.spread(shares) @ self.video.frame_means)
        else:
            mean = (shares[:, None] @ self._frame_means())[:, 0]
        return _times(mean, self.channel)

    def place_weights(self) -> Tensor | None:
        """[rows, frames, regions]: the frame and region weights together."""
        if self.frame is None:
            return self.region
        return _times(self.frame[..., None].expand(-1, -1, self.video.values.shape[2]), self.region)

    def frame_keys(self, projection: nn.Linear) -> tuple[Tensor, Tensor | None]:
        """Each frame's mean, projected, without the frame weights; and which of those each row takes."""
        if self.channel is not None:
            return self.video.repeated(projection)(self._frame_means() * self.channel[:, None]), None
        if self.region is not None:
            keys = self.video.keys(projection, by_region=True)
            return self._pool_regions(keys.unflatten(1, self.region.shape[1:])), None
        return self.video.keys(projection, by_region=False), self.rows.clip

    def region_keys(self, projection: nn.Linear) -> tuple[Tensor, Tensor | None]:
        """Each region of each frame, projected, without the place weights; and which each row takes."""
        if self.channel is None:
            return self.video.keys(projection, by_region=True), self.rows.clip
        values = self.video.values.flatten(1, 2)
        if values.shape[1] <= projection.out_features:
            return projection(self.rows.of_clips(values) * self.channel[:, None]), None
        channel = self.channel.to(projection.weight.dtype)
        return ChannelKeys.apply(values, self.video.clips, self.rows.counts, channel, projection.weight), None

    def _frame_means(self) -> Tensor:
        if self.region is None:
            return self.rows.of_clips(self.video.frame_means)
        if not self._pooled_regions:
            self._pooled_regions.append(self._pool_regions(self.video.values))
        return self._pooled_regions[0]

    def _pool_regions(self, values: Tensor) -> Tensor:
        assert self.region is not None
        shares = self.rows.spread(self.region / values.shape[2]).transpose(1, 2)
        return self.rows.pack((shares @ values).transpose(1, 2))


def _times(tensor: Tensor, weights: Tensor | None) -> Tensor:
    return tensor if weights is None else tensor * weights
