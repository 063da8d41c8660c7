"""Channel attention's scores, from far fewer terms.

In one row, the score of a channel is a smooth function of one number, that channel's mean. So its values at some
20 Chebyshev nodes give it for all 2,048 channels, to the precision of the number type.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def interpolated(score: Callable[[Tensor], Tensor], means: Tensor, slopes: Tensor) -> Tensor:
    """`score(means)`, for a score that is a sum of `tanh(slope * mean + constant)`, with one term a slope."""
    means = means.to(slopes.dtype)
    low, high = (float(end) for end in means.detach().aminmax())
    middle, radius = (high + low) / 2, max((high - low) / 2, 1e-3)
    # The error falls by exp(-decay) a node, which follows from how far tanh's poles are from the range.
    decay = math.asinh(math.pi / 2 / max(radius * float(slopes.detach().abs().max()), 0.1))
    nodes = 2 - math.log(torch.finfo(means.dtype).eps) / decay if decay > 0 else math.inf
    if not nodes < len(slopes) / 2:
        return score(means)
    degrees = torch.arange(math.ceil(nodes), dtype=torch.float64)
    angles = math.pi * (degrees + 0.5) / len(degrees)
    values = score((middle + radius * angles.cos()).to(means).expand(len(means), -1))
    with torch.autocast(means.device.type, enabled=False):
        coefficients = values @ (torch.outer(angles, degrees).cos() * 2 / len(degrees)).to(means)
    return _clenshaw(coefficients, (means - middle) / radius)


def _clenshaw(coefficients: Tensor, places: Tensor) -> Tensor:
    first, *others = coefficients.split(1, dim=1)
    last = before = torch.zeros_like(first)
    doubled = 2 * places
    for coefficient in reversed(others):
        last, before = torch.addcmul(coefficient - before, doubled, last), last
    return torch.addcmul(first / 2 - before, places, last)
