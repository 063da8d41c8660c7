"""A clip's two products of `channel_keys.py` in int8, which is twice as fast as bf16. Only training uses them.

Each channel's mean over the clip is multiplied exactly, so only what sets a place apart is rounded.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from captioning.device import gains_from_vnni
from captioning.model.fusing import can_fuse, fused

ROUND_FROM = 2**20  # values a clip


def gains_from_rounding(clip: Tensor) -> bool:
    is_large = clip.dtype == torch.bfloat16 and clip.numel() >= ROUND_FROM
    return is_large and gains_from_vnni(clip.device) and can_fuse(clip.device)


class Ranges(NamedTuple):
    """A value is `means + steps * (byte - byte_means)`, by channel."""

    means: Tensor
    steps: Tensor
    byte_means: Tensor


class RoundedClip:
    def __init__(self, values: Tensor) -> None:
        exact = values.detach().float()
        low, high, means = exact.amin(0), exact.amax(0), exact.mean(0)
        steps = ((high - low) / 254).clamp_(min=1e-12)
        rounded = exact.sub_(low).div_(steps).sub_(127).round_()
        self.bytes, self.ranges = rounded.to(torch.int8), Ranges(means, steps, rounded.mean(0))

    def project(self, weight: Tensor, channel: Tensor, keys: Tensor) -> None:
        projection, scales, offsets = fused(_round_projection)(weight, channel, *self.ranges)
        fused(_write_keys)(torch._int_mm(self.bytes, projection.T), scales, offsets, keys)

    def add_grads(self, weight: Tensor, channel: Tensor, key_grads: Tensor, weight_grads: Tensor) -> Tensor:
        rounded, *scaling = fused(_round_grads)(key_grads)
        products = torch._int_mm(rounded.T, self.bytes)
        return fused(_add_grads)(products, *scaling, *self.ranges, weight, channel, weight_grads)


def _round(values: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    scales = values.abs().amax(axis).clamp(min=1e-30) / 127
    return (values * scales.reciprocal().unsqueeze(axis)).round(), scales


def _round_projection(weight: Tensor, channel: Tensor, *ranges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    means, steps, byte_means = ranges
    rounded, scales = _round(weight * (channel * steps), 1)
    offsets = (weight * (channel * means)).sum(1) - scales * (rounded * byte_means).sum(1)
    return rounded.to(torch.int8), scales, offsets


def _write_keys(products: Tensor, scales: Tensor, offsets: Tensor, keys: Tensor) -> None:
    keys.copy_(products * scales + offsets)


def _round_grads(key_grads: Tensor) -> tuple[Tensor, ...]:
    rounded, scales = _round(key_grads.float(), 0)
    return rounded.to(torch.int8), *(
        part[:, None] for part in (scales, rounded.sum(0), key_grads.float().sum(0))
    )


def _add_grads(products: Tensor, *parts: Tensor) -> Tensor:
    scales, rounded_sums, sums, means, steps, byte_means, weight, channel, weight_grads = parts
    weighted_grads = (products - rounded_sums * byte_means) * scales * steps + sums * means
    weight_grads += weighted_grads * channel
    return (weighted_grads * weight).sum(0)
