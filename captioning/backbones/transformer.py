"""The base-size transformer of CLIP and SigLIP. Importing timm for it would add two seconds to every caption."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from captioning.backbones.int8 import round_linears

WIDTH, HEAD_WIDTH, DEPTH = 768, 64, 12

Weights = dict[str, Tensor]


class Design(NamedTuple):
    activation: Callable[[Tensor], Tensor]
    epsilon: float
    width: int = WIDTH
    causal: bool = False


class Block(nn.Module):
    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, width = design, design.width
        self.norm1, self.norm2 = nn.LayerNorm(width, design.epsilon), nn.LayerNorm(width, design.epsilon)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        """[n, tokens, width]"""
        return self.mix(hidden, *self.qkv(self.norm1(hidden)).chunk(3, dim=2))

    def mix(self, hidden: Tensor, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        queries, keys, values = (
            part.unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for part in (queries, keys, values)
        )
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=self.design.causal)
        hidden = hidden + self.proj(mixed.transpose(1, 2).flatten(2))
        return hidden + self.fc2(self.design.activation(self.fc1(self.norm2(hidden))))


class Transformer(nn.Module):
    window = 1

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Block(design) for _ in range(DEPTH)))
        self.norm = nn.LayerNorm(design.width, design.epsilon)

    @classmethod
    def load(cls, weights_file: str | None, **options: int) -> Self:
        """No weights file means random weights, which only benchmarks ask for."""
        with torch.device("meta" if weights_file else "cpu"):
            network = cls(**options)  # type: ignore[arg-type]
        if weights_file:
            load_every_weight(network, network.rename(load_file(weights_file)))
        return network.eval()

    def rename(self, published: Weights) -> Weights:
        raise NotImplementedError

    def use_int8(self) -> None:
        round_linears(self.blocks)


def load_every_weight(network: nn.Module, weights: Weights) -> None:
    """A file may hold more, such as a classifier, but no weight is left random."""
    if missing := network.load_state_dict(weights, strict=False, assign=True).missing_keys:
        raise KeyError(f"{len(missing)} are missing, such as {missing[0]}")
    network.float()


def replace_in_names(weights: Weights, replacements: dict[str, str]) -> Weights:
    for old, new in replacements.items():
        weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
    return weights


def as_map(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    return patches.transpose(1, 2).unflatten(2, (side, side))
