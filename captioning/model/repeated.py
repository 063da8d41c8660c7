"""A product with weights that every time step uses, with one weight gradient for all the steps.

Step by step, each would write and add a gradient as large as the weights, for a handful of rows.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from captioning.device import product_dtype
from captioning.model.products import linear

Layer = Callable[[Tensor], Tensor]


def repeated(weight: Tensor, bias: Tensor | None = None) -> Layer:
    """`linear` with these weights, or a batch of them and no bias. Good for one forward and backward pass."""
    if not torch.is_grad_enabled():
        return lambda inputs: linear(inputs, weight, bias)
    dtype = product_dtype(weight)
    uses: list[tuple[Tensor, Tensor]] = []
    weight, bias = _AllSteps.apply(weight.to(dtype), uses), None if bias is None else bias.to(dtype)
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
        if grads.shape[-2] < grads.shape[-1]:
            (inputs, grads), others = (torch.cat(part, -2) for part in zip(*ctx.uses, strict=True)), []
        total = grads.mT @ inputs
        for inputs, grads in others:
            total += grads.mT @ inputs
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
        rows, (for_inputs, _, for_bias, _) = grad.flatten(weight.ndim - 2, -2), ctx.needs_input_grad
        ctx.uses.append((inputs.detach().flatten(weight.ndim - 2, -2), rows))
        return (
            linear(grad, weight.mT, None) if for_inputs else None,
            None,
            rows.sum(0) if for_bias else None,
            None,
        )
