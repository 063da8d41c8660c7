"""Image networks from timm. Each gives a whole-frame embedding and a feature map."""

import inspect
from typing import Any

import timm
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from captioning.backbones.int8 import round_linears

Weights = dict[str, Tensor]


class ImageNetwork(nn.Module):
    window = 1

    def __init__(self, architecture: str, weights_file: str | None, **options: Any) -> None:
        """No weights file means random weights, which only benchmarks ask for."""
        super().__init__()
        options.setdefault("num_classes", 0)
        self.network: Any = timm.create_model(architecture, **options).eval()
        if weights_file is not None:
            _load_every_weight(self.network, self.rename(load_file(weights_file)))
        settings = timm.data.resolve_model_data_config(self.network)
        self.size: int = settings["input_size"][-1]
        self.mean = nn.Buffer(torch.tensor(settings["mean"]).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(settings["std"]).view(3, 1, 1))
        _fold_batch_norms(self.network)

    def rename(self, weights: Weights) -> Weights:
        rename = getattr(inspect.getmodule(self.network), "checkpoint_filter_fn", None)
        return rename(weights, self.network) if rename else weights

    def use_int8(self) -> None:
        """Only networks on which its error has been measured take it up."""

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0..1, [n, 1, 3, size, size], to [n, channels] and [n, channels, height, width]."""
        images = ((pixels[:, 0] - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.embed(self.network.forward_features(images))

    def embed(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        whole = self.network.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return whole, as_map(hidden[:, getattr(self.network, "num_prefix_tokens", 0) :])
        channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return whole, hidden.permute(0, 3, 1, 2) if channels_last else hidden


class ClipNetwork(ImageNetwork):
    """CLIP, with regions in the same space as its whole-frame embedding.

    CLIP's last attention mixes all patches, after which they say little about their own place. Their
    values before the mixing do, and the last block then has only the class token left to compute.
    """

    def __init__(self, architecture: str, weights_file: str | None) -> None:
        super().__init__(architecture, weights_file, num_classes=512, **unfilled(weights_file))
        self.last_block = self.network.blocks.pop(-1)
        self.last_norm, self.network.norm = self.network.norm, nn.Identity()

    def use_int8(self) -> None:
        round_linears(nn.ModuleList([self.network.blocks, self.last_block.attn]))

    def embed(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        block, attention = self.last_block, self.last_block.attn
        queries, keys, values = (
            attention.qkv(block.norm1(hidden))
            .unflatten(-1, (3, attention.num_heads, -1))
            .permute(2, 0, 3, 1, 4)
        )
        mixed = F.scaled_dot_product_attention(queries[:, :, :1], keys, values)
        whole = hidden[:, 0] + attention.proj(mixed.flatten(1))
        whole = whole + block.mlp(block.norm2(whole))
        patches = attention.proj(values[:, :, 1:].transpose(1, 2).flatten(2))
        return self._project(whole), as_map(self._project(patches))

    def _project(self, tokens: Tensor) -> Tensor:
        # CLIP was trained on directions; the length carries no meaning.
        embedded = self.network.head(self.last_norm(tokens))
        return F.rms_norm(embedded.float(), embedded.shape[-1:])


def unfilled(weights_file: str | None) -> dict[str, str]:
    """Options for a ViT that skip seconds of drawing random weights, which the file would then replace."""
    return {"device": "meta", "weight_init": "skip"} if weights_file else {}


def _load_every_weight(network: nn.Module, weights: Weights) -> None:
    """timm's own loader leaves a weight random, with a warning, when the file lacks it."""
    if missing := network.load_state_dict(weights, strict=False, assign=True).missing_keys:
        raise KeyError(f"{len(missing)} are missing, such as {missing[0]}")
    network.float()


def as_map(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    return patches.transpose(1, 2).unflatten(2, (side, side))


def _fold_batch_norms(network: nn.Module) -> None:
    for layer in list(network.modules()):
        if isinstance(layer, ConvNormAct) and isinstance(getattr(layer, "bn", None), BatchNormAct2d):
            layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, layer.bn), layer.bn.act
