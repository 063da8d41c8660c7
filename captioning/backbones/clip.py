"""CLIP ViT-B/32, with regions in the same space as its whole-frame embedding.

CLIP's last attention mixes all patches, after which they say little about their own place. Their
values before the mixing do, and the last block then has only the class token left to compute.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from captioning.backbones.int8 import round_linears
from captioning.backbones.transformer import WIDTH, Design, Transformer, Weights, as_map, replace_in_names

PATCH, EPSILON, CHANNELS = 32, 1e-5, 512
MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
OPEN_CLIP_TO_TIMM = {
    "visual.": "",
    "conv1": "patch_embed.proj",
    "class_embedding": "cls_token",
    "positional_embedding": "pos_embed",
    "transformer.resblocks": "blocks",
    "ln_pre": "norm_pre",
    "ln_post": "norm",
    "ln_": "norm",
    "in_proj_": "qkv.",
    "out_proj": "proj",
    "c_fc": "fc1",
    "c_proj": "fc2",
}
TIMM_TO_OURS = {"patch_embed.proj": "patches", "attn.": "", "mlp.": ""}


def quick_gelu(values: Tensor) -> Tensor:
    return values.mul(1.702).sigmoid_().mul_(values)


class Clip(Transformer):
    size = 224

    def __init__(self) -> None:
        super().__init__(Design(quick_gelu, EPSILON))
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH, bias=False)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + (self.size // PATCH) ** 2, WIDTH))
        self.norm_pre, self.head = nn.LayerNorm(WIDTH, EPSILON), nn.Linear(WIDTH, CHANNELS)

    def rename(self, published: Weights) -> Weights:
        if published.get("visual.positional_embedding", torch.empty(0)).shape != self.pos_embed.shape[1:]:
            published = _read_as_timm_does(published)
        else:
            visual = {name: tensor for name, tensor in published.items() if name.startswith("visual.")}
            published = replace_in_names(visual, OPEN_CLIP_TO_TIMM)
            published |= {
                "cls_token": published["cls_token"][None, None],
                "pos_embed": published["pos_embed"][None],
                "head.weight": published["proj"].T,
                "head.bias": torch.zeros(CHANNELS),
            }
        return replace_in_names(published, TIMM_TO_OURS)

    def use_int8(self) -> None:
        round_linears(self.blocks[:-1])
        round_linears(self.blocks[-1], only=("qkv", "proj"))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0..1, [n, 1, 3, size, size], to [n, channels] and [n, channels, height, width]."""
        mean, std = (pixels.new_tensor(values).view(3, 1, 1) for values in (MEAN, STD))
        patches = self.patches((pixels[:, 0] - mean) / std).flatten(2).mT
        hidden = torch.cat([self.cls_token.expand(len(patches), -1, -1), patches], dim=1) + self.pos_embed
        hidden = self.blocks[:-1](self.norm_pre(hidden))
        last: Any = self.blocks[-1]
        queries, keys, values = last.qkv(last.norm1(hidden)).chunk(3, dim=2)
        whole = last.mix(hidden[:, :1], queries[:, :1], keys, values)[:, 0]
        return self._project(whole), as_map(self._project(last.proj(values[:, 1:])))

    def _project(self, tokens: Tensor) -> Tensor:
        # CLIP was trained on directions; the length carries no meaning.
        return F.rms_norm(self.head(self.norm(tokens)).float(), (CHANNELS,))


def _read_as_timm_does(weights: Weights) -> Weights:
    """A user's own file may have other names, or be for another picture size."""
    from timm.models import vision_transformer

    model = vision_transformer.vit_base_patch32_clip_quickgelu_224(
        num_classes=CHANNELS, device="meta", weight_init="skip"
    )
    return vision_transformer.checkpoint_filter_fn(weights, model)


class ClipText(Transformer):
    def __init__(self) -> None:
        super().__init__(Design(quick_gelu, EPSILON, CHANNELS, causal=True))
        self.tokens = nn.Parameter(torch.empty(49_408, CHANNELS))
        self.pos_embed = nn.Parameter(torch.empty(77, CHANNELS))
        self.text_projection = nn.Parameter(torch.empty(CHANNELS, CHANNELS))

    def rename(self, published: Weights) -> Weights:
        text = {name: tensor for name, tensor in published.items() if not name.startswith("visual.")}
        own = {"token_embedding.weight": "tokens", "ln_final": "norm"}
        return replace_in_names(text, own | OPEN_CLIP_TO_TIMM | TIMM_TO_OURS)

    def forward(self, tokens: Tensor) -> Tensor:
        """[n, tokens], with no padding, to [n, channels]."""
        hidden = self.blocks(self.tokens[tokens] + self.pos_embed[: tokens.shape[1]])
        return self.norm(hidden[:, -1]) @ self.text_projection
