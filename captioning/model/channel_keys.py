"""Spatial keys of features whose channels each row weighs in its own way: where C comes before S.

The projection takes the channel weights, as it is smaller than a clip. Each row's weighted projection is made
when it is needed, in both passes, and is never stored.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from captioning.model.rounded import RoundedClip, gains_from_rounding


class ExactClip:
    def __init__(self, values: Tensor) -> None:
        self.values = values.detach()  # [places, channels]

    def project(self, weight: Tensor, channel: Tensor, keys: Tensor) -> None:
        torch.mm(self.values, (weight * channel).to(keys.dtype).T, out=keys)

    def add_grads(self, weight: Tensor, channel: Tensor, key_grads: Tensor, weight_grads: Tensor) -> Tensor:
        """Adds to the projection's gradient, and returns that of the channel weights. One product serves both."""
        weighted_grads = (key_grads.T @ self.values).to(weight.dtype)
        weight_grads.addcmul_(weighted_grads, channel)
        return weighted_grads.mul_(weight).sum(0)


Clip = ExactClip | RoundedClip


def ready_clip(values: Tensor) -> Clip:
    return RoundedClip(values) if gains_from_rounding(values) else ExactClip(values)


class ChannelKeys(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, clips: Sequence[Clip], counts: list[int], channel: Tensor, weight: Tensor
    ) -> Tensor:
        """[rows, places, width]

        values: [clips, places, channels]; channel: [rows, channels]; weight: [width, channels]
        """
        ctx.save_for_backward(channel, weight)
        ctx.clips, ctx.shape = clips, values.shape
        ctx.owners = [clip for clip, count in enumerate(counts) for _ in range(count)]
        keys = values.new_empty(len(channel), values.shape[1], len(weight))
        for row, owner in enumerate(ctx.owners):
            clips[owner].project(weight.detach(), channel[row].detach(), keys[row].detach())
        return keys

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        channel, weight = (tensor.detach() for tensor in ctx.saved_tensors)
        value_grads = weight.new_zeros(ctx.shape) if ctx.needs_input_grad[0] else None
        channel_grads, weight_grads = torch.empty_like(channel), torch.zeros_like(weight)
        for row, owner in enumerate(ctx.owners):
            inputs = weight, channel[row].detach(), grad[row].detach(), weight_grads
            channel_grads[row] = ctx.clips[owner].add_grads(*inputs)
            if value_grads is not None:
                value_grads[owner] += grad[row] @ (weight * channel[row]).to(grad.dtype)
        return value_grads, None, None, channel_grads, weight_grads
