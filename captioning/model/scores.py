"""The additive score `vector . tanh(scale * key + query)` that all the attentions share.

It is computed as `2 sigmoid(2x) - 1`, since a CPU's sigmoid is almost four times as fast as its tanh.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from captioning.model.fusing import can_fuse, fused

# From this many terms a row, keeping them all for the backward pass costs more than making them again.
RECOMPUTE_FROM = 2**16

Ready = Callable[[int], Tensor]
_KEPT_DECAYS = WeakIdKeyDictionary()  # for as long as the keys live


def additive_scores(
    keys: Tensor, key_of_row: Tensor | None, scale: Tensor | None, query: Tensor, vector: Tensor
) -> Tensor:
    """[rows, places], less a constant that a softmax ignores.

    keys: [n, places or 1, width], of which row i takes `key_of_row[i]`, or i without that
    scale: [rows, places]; query: [rows, width]; vector: [width]
    """
    places = keys.shape[1] if scale is None else scale.shape[1]
    dtype, is_large = vector.dtype, places * len(vector) >= RECOMPUTE_FROM
    query, scale = 2 * query.to(dtype), None if scale is None else scale.to(dtype)
    # Compiling takes seconds, which only training wins back.
    fuse = is_large and torch.is_grad_enabled() and can_fuse(keys.device)
    with torch.autocast(keys.device.type, enabled=False):
        if is_large and keys.is_cpu:
            if key_of_row is not None:
                ready, owners = _shared_keys(keys, dtype, decays=scale is None), key_of_row.tolist()
                return _Recomputed.apply(keys, ready, owners, scale, query, 2 * vector, fuse)
            # Keys that serve one row are not worth their decays, nor a copy in fp32.
            scale = query.new_ones(keys.shape[:2]) if scale is None else scale
            ready = keys.detach().__getitem__
            return _Recomputed.apply(keys, ready, range(len(keys)), scale, query, 2 * vector, fuse)
        return (fused(_all_at_once) if fuse else _all_at_once)(keys, key_of_row, scale, query, 2 * vector)


def _all_at_once(
    keys: Tensor, key_of_row: Tensor | None, scale: Tensor | None, query: Tensor, vector: Tensor
) -> Tensor:
    keys = (keys if key_of_row is None else keys.index_select(0, key_of_row)).to(query.dtype)
    if scale is None:
        return torch.add(query[:, None], keys, alpha=2).sigmoid_() @ vector
    return _terms(keys, scale, query) @ vector


def _terms(keys: Tensor, scale: Tensor | None, query: Tensor) -> Tensor:
    """[rows, places, width]. Without a scale, keys and query come as `_decay`s, and no exponential is left."""
    if scale is None:
        return torch.addcmul(keys.new_ones(()), keys, query[:, None]).reciprocal_()
    return torch.addcmul(query[:, None], scale[..., None], keys, value=2).sigmoid_()


def _decay(values: Tensor, rate: int = 1) -> Tensor:
    """Bounded, or a product of two could be 0 times infinity. In fp32, keys and queries are exact to 40."""
    bound = math.log(torch.finfo(values.dtype).max) - 8
    return (values * -rate).clamp_(-bound, bound).exp_()


def _shared_keys(keys: Tensor, dtype: torch.dtype, decays: bool) -> Ready:
    """Each owner's keys as `_terms` takes them. They come again at every step, so their decays are kept."""
    values = keys.detach()

    def ready(owner: int) -> Tensor:
        return _decay(values[owner].to(dtype), 2) if decays else values[owner].to(dtype)

    return _KEPT_DECAYS.setdefault(keys, cache(ready)) if decays else ready


# Each makes the terms anew. Fused, they are then never stored, which is faster than sharing them.
def _sums(keys: Tensor, scale: Tensor | None, query: Tensor, vector: Tensor) -> Tensor:
    # A matrix product would not be fused, and unfused, it would move the terms between the cores' caches.
    return _terms(keys, scale, query).mul_(vector).sum(2)


def _key_grads(keys: Tensor, scale: Tensor | None, query: Tensor, grad: Tensor, vector: Tensor) -> Tensor:
    grad = grad if scale is None else grad * scale
    return _slopes(keys, scale, query).mul_(grad[..., None]).sum(0).mul_(vector).to(keys.dtype)


def _query_and_vector_grads(
    keys: Tensor, scale: Tensor | None, query: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    terms = _terms(keys, scale, query)
    weighted = terms * grad[..., None]
    return torch.addcmul(weighted, weighted, terms, value=-1).sum(1), weighted.sum(1)


def _scale_grads(keys: Tensor, scale: Tensor, query: Tensor, vector: Tensor) -> Tensor:
    return _slopes(keys, scale, query).mul_(keys).mul_(vector).sum(2)


def _slopes(keys: Tensor, scale: Tensor | None, query: Tensor) -> Tensor:
    terms = _terms(keys, scale, query)
    return terms.addcmul_(terms, terms, value=-1)


def _pieces(
    ready: Ready, owners: Any, scale: Tensor | None, query: Tensor, fuse: bool
) -> Iterator[tuple[int, slice, Callable[..., Any]]]:
    """Rows that share their keys, and a way to run a kernel on them. Unfused, one row fills the cache."""
    start = 0
    for owner, group in groupby(owners):
        end, own = start + len(list(group)), ready(owner)
        for rows in [slice(start, end)] if fuse else [slice(row, row + 1) for row in range(start, end)]:
            inputs = (
                (own, None, _decay(query[rows]))
                if scale is None
                else (own, scale[rows].detach(), query[rows].detach())
            )
            yield (
                owner,
                rows,
                lambda kernel, *more, inputs=inputs: (fused(kernel) if fuse else kernel)(
                    *inputs, *(tensor.detach() for tensor in more)
                ),
            )
        start = end


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        keys: Tensor,
        ready: Ready,
        owners: Any,
        scale: Tensor | None,
        query: Tensor,
        vector: Tensor,
        fuse: bool,
    ) -> Tensor:
        ctx.save_for_backward(keys, scale, query, vector)
        ctx.ready, ctx.owners, ctx.fuse = ready, owners, fuse
        return torch.cat([run(_sums, vector) for _, _, run in _pieces(ready, owners, scale, query, fuse)])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        keys, scale, query, vector = ctx.saved_tensors
        grad, are_shared = grad.contiguous(), not isinstance(ctx.owners, range)
        key_grads = torch.zeros_like(keys, dtype=query.dtype) if are_shared else torch.empty_like(keys)
        query_grads, vector_grads = torch.empty_like(query), torch.empty_like(query)
        scale_grads = torch.empty_like(scale) if ctx.needs_input_grad[3] else None
        for owner, rows, run in _pieces(ctx.ready, ctx.owners, scale, query, ctx.fuse):
            own = run(_key_grads, grad[rows], 2 * vector).sum_to_size(keys.shape[1:])
            if are_shared:
                key_grads[owner].add_(own)
            else:
                key_grads[owner] = own
            query_grads[rows], vector_grads[rows] = run(_query_and_vector_grads, grad[rows])
            if scale_grads is not None:
                scale_grads[rows] = 2 * grad[rows] * run(_scale_grads, vector)
        return key_grads, None, None, scale_grads, query_grads.mul_(vector), vector_grads.sum(0), None
