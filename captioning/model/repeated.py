"""A linear layer that every time step calls, with one weight gradient for all the steps.

Step by step, each would write and add a gradient as large as the weights, for a handful of rows.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from captioning.model.products import linear

Layer = Callable[[Tensor], Tensor]


def repeated(layer: nn.Linear) -> Layer:
    """Good for one forward and backward pass."""
    if not torch.is_grad_enabled():
        return lambda inputs: linear(inputs, layer.weight, layer.bias)
    device = layer.weight.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.weight.dtype
    uses: list[tuple[Tensor, Tensor]] = []
    weight, bias = (
        _AllSteps.apply(layer.weight.to(dtype), uses),
        None if layer.bias is None else layer.bias.to(dtype),
    )
    return lambda inputs: _OneStep.apply(inputs.to(dtype), weight, bias, uses)


class _AllSteps(torch.autograd.Function):
    """Every step's weights come from here, so this backward pass runs after all of theirs."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, uses: list) -> Tensor:
        ctx.uses = uses
        ctx.set_materialize_grads(False)
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None]:
        (inputs, grads), *others = ctx.uses
        # With more rows than outputs, joining the steps would copy more than adding their gradients does.
        if len(grads) < grads.shape[1]:
            (inputs, grads), others = map(torch.cat, zip(*ctx.uses, strict=True)), []
        total = grads.T @ inputs
        for inputs, grads in others:
            total.addmm_(grads.T, inputs)
        ctx.uses.clear()
        return total, None


class _OneStep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None, uses: list) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.uses = uses
        return linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        rows, (for_inputs, _, for_bias, _) = grad.flatten(0, -2), ctx.needs_input_grad
        ctx.uses.append((inputs.detach().flatten(0, -2), rows))
        return (
            linear(grad, weight.T, None) if for_inputs else None,
            None,
            rows.sum(0) if for_bias else None,
            None,
        )
