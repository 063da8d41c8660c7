"""The additive score `vector . tanh(scale * key + query)` that all the attentions share.

It is computed as `2 sigmoid(2x) - 1`, since a CPU's sigmoid is almost four times as fast as its tanh.
"""

from typing import Any

import torch
from torch import Tensor

# From this many terms a row, keeping them all for the backward pass costs more than making them again.
RECOMPUTE_FROM = 2**16


def additive_scores(
    keys: Tensor, key_of_row: Tensor | None, scale: Tensor | None, query: Tensor, vector: Tensor
) -> Tensor:
    """[rows, places], less a constant that a softmax ignores.

    keys: [n, places or 1, width], of which row i takes `key_of_row[i]`, or i without that
    scale: [rows, places]; query: [rows, width]; vector: [width]
    """
    places = keys.shape[1] if scale is None else scale.shape[1]
    dtype = vector.dtype
    keys, query, scale = keys.to(dtype), 2 * query.to(dtype), None if scale is None else scale.to(dtype)
    with torch.autocast(keys.device.type, enabled=False):
        if keys.device.type == "cpu" and places * len(vector) >= RECOMPUTE_FROM:
            owners = range(len(query)) if key_of_row is None else key_of_row.tolist()
            return _RowByRow.apply(keys, owners, scale, query, 2 * vector)
        keys = keys if key_of_row is None else keys.index_select(0, key_of_row)
        return _activate(keys, scale, query[:, None]) @ (2 * vector)


def _activate(keys: Tensor, scale: Tensor | None, doubled_query: Tensor) -> Tensor:
    if scale is None:
        return torch.add(doubled_query, keys, alpha=2).sigmoid_()
    return torch.addcmul(doubled_query, scale[..., None], keys, value=2).sigmoid_()


class _RowByRow(torch.autograd.Function):
    """Only one row's terms exist at a time, so they stay in the processor's cache."""

    @staticmethod
    def forward(
        ctx: Any, keys: Tensor, owners: Any, scale: Tensor | None, query: Tensor, vector: Tensor
    ) -> Tensor:
        ctx.save_for_backward(keys, scale, query, vector)
        ctx.owners = owners
        scales = [None] * len(query) if scale is None else scale
        return torch.stack(
            [_activate(keys[key], scales[row], query[row]) @ vector for row, key in enumerate(owners)]
        )

    @staticmethod
    def backward(ctx: Any, score_grads: Tensor) -> tuple[Tensor | None, ...]:
        keys, scale, query, vector = ctx.saved_tensors
        key_grads, query_grads, vector_grad = map(torch.zeros_like, (keys, query, vector))
        scale_grads = None if scale is None else torch.empty_like(scale)
        for row, key in enumerate(ctx.owners):
            grad = score_grads[row]
            terms = _activate(keys[key], None if scale is None else scale[row], query[row])
            vector_grad += grad @ terms
            slopes = terms.addcmul_(terms, terms, value=-1)
            query_grads[row] = grad @ slopes
            scaled_grad = grad if scale is None else grad * scale[row]
            if keys.shape[1] == 1:
                key_grads[key, 0] += scaled_grad @ slopes
            else:
                key_grads[key].addcmul_(slopes, scaled_grad[:, None])
            if scale_grads is not None:
                along = (
                    slopes @ (keys[key, 0] * vector)
                    if keys.shape[1] == 1
                    else slopes.mul_(keys[key]) @ vector
                )
                scale_grads[row] = 2 * grad * along
        return key_grads.mul_(2 * vector), None, scale_grads, query_grads.mul_(vector), vector_grad
