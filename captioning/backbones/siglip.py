"""SigLIP 2 base, from the weights file that Google publishes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captioning.backbones.transformer import (
    DEPTH,
    WIDTH,
    Block,
    Design,
    Transformer,
    Weights,
    as_map,
    replace_in_names,
)

PATCH, DESIGN = 16, Design(F.gelu, 1e-6)
PUBLISHED_TO_OURS = {
    "encoder.layers": "blocks",
    "self_attn.": "",
    "attention.": "",
    "mlp.": "",
    "embeddings.": "",
    "post_layernorm": "norm",
    "final_layer_norm": "norm",
    "layer_norm": "norm",
    "layernorm": "norm2",
    "in_proj_": "qkv.",
    "out_proj": "proj",
}


class Siglip(Transformer):
    def __init__(self, size: int = 224) -> None:
        super().__init__(DESIGN)
        self.size = size
        self.patch_embedding = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.places = nn.Parameter(torch.zeros(1, WIDTH, size // PATCH, size // PATCH))
        self.head = _Pooling()

    def rename(self, published: Weights) -> Weights:
        weights = _tower(published, "vision_model.")
        places = as_map(weights["position_embedding.weight"][None])
        # Picked, not blended: for a smaller picture, blended places drift twice as far from the full-size result.
        return weights | {"places": F.interpolate(places, self.places.shape[2:], mode="nearest-exact")}

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0..1, [n, 1, 3, size, size], to [n, channels] and [n, channels, height, width]."""
        patches = self.patch_embedding(2 * pixels[:, 0] - 1) + self.places
        hidden = self.norm(self.blocks(patches.flatten(2).mT.contiguous()))
        return self.head(hidden), as_map(hidden)


class _Pooling(Block):
    """One learnt query attends to all patches."""

    def __init__(self) -> None:
        super().__init__(DESIGN)
        del self.norm1
        self.probe = nn.Parameter(torch.zeros(1, 1, WIDTH))

    def forward(self, hidden: Tensor) -> Tensor:
        probe = self.probe.expand(len(hidden), -1, -1)
        layers = zip((probe, hidden, hidden), self.qkv.weight.chunk(3), self.qkv.bias.chunk(3), strict=True)
        return self.mix(torch.zeros_like(probe), *(F.linear(*layer) for layer in layers))[:, 0]


class SiglipText(Transformer):
    def __init__(self) -> None:
        super().__init__(DESIGN)
        self.tokens, self.places = (
            nn.Parameter(torch.empty(256_000, WIDTH)),
            nn.Parameter(torch.empty(64, WIDTH)),
        )
        self.head = nn.Linear(WIDTH, WIDTH)

    def rename(self, published: Weights) -> Weights:
        own = {"token_embedding.weight": "tokens", "position_embedding.weight": "places"}
        return replace_in_names(_tower(published, "text_model."), own)

    def forward(self, tokens: Tensor) -> Tensor:
        """[n, tokens] to [n, channels]. It computes in its padding, and gives nonsense with any less."""
        padded = F.pad(tokens, (0, len(self.places) - tokens.shape[1]))
        return self.head(self.norm(self.blocks(self.tokens[padded] + self.places)[:, -1]))


def _tower(published: Weights, prefix: str) -> Weights:
    own = {name.removeprefix(prefix): tensor for name, tensor in published.items() if name.startswith(prefix)}
    weights = replace_in_names(own or published, PUBLISHED_TO_OURS)
    for block in range(DEPTH):
        for kind in ("weight", "bias"):
            parts = [weights[f"blocks.{block}.{part}_proj.{kind}"] for part in "qkv"]
            weights[f"blocks.{block}.qkv.{kind}"] = torch.cat(parts)
    return weights
