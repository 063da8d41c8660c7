"""8-bit products for frozen backbones. On an x86 CPU they are at least twice as fast as fp32, and faster than bf16.

Inputs are scaled as they come, so nothing is calibrated on data. Weights keep to 7 bits, because AVX2 adds
pairs of products in 16 bits.
"""

import functools
from collections.abc import Container

import torch
from torch import Tensor, nn

LARGEST_WEIGHT = 63
MIXED_CHANNELS = 32


@functools.cache
def _hadamard() -> Tensor:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    return functools.reduce(torch.kron, [pair] * (MIXED_CHANNELS.bit_length() - 1)) / MIXED_CHANNELS**0.5


def _mix(rows: Tensor) -> Tensor:
    """A rotation, so it changes no product. It spreads a transformer's few huge channels over many."""
    return (rows.reshape(-1, MIXED_CHANNELS) @ _hadamard()).view(-1, rows.shape[-1])


def _largest(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-12)


def _round_weights(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = _largest(rows) / LARGEST_WEIGHT
    return (rows / scales).round_().to(torch.int8), scales[:, 0]


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so its result does not depend on its neighbours."""

    @torch.no_grad()
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        rounded, self.scales = _round_weights(_mix(layer.weight))
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.zeros = torch.zeros(layer.out_features, dtype=torch.long)
        self.bias = torch.zeros(()) if layer.bias is None else layer.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _mix(inputs)
        scales = _largest(rows) / 127
        rounded = torch.addcmul(torch.tensor(128.5), rows, 1 / scales, out=rows).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            rounded,
            1.0,
            128,
            self.packed,
            self.scales,
            self.zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        return torch.addcmul(self.bias, products, scales, out=products).view(*inputs.shape[:-1], -1)


def round_linears(network: nn.Module, only: Container[str] | None = None) -> None:
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and (only is None or name in only):
                setattr(parent, name, Int8Linear(layer))
