"""Image networks from timm. Each gives a whole-frame embedding and a feature map."""

import timm
import torch
import torch.nn.functional as F
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


class ImageNetwork(nn.Module):
    window = 1

    def __init__(self, architecture: str, weights_file: str | None, **options: int) -> None:
        """No weights file means random weights, which only benchmarks ask for."""
        super().__init__()
        self.network = timm.create_model(
            architecture,
            pretrained=weights_file is not None,
            pretrained_cfg_overlay={"file": weights_file, "custom_load": False},
            **({"num_classes": 0} | options),
        ).eval()
        settings = timm.data.resolve_model_data_config(self.network)
        self.size: int = settings["input_size"][-1]
        self.mean = nn.Buffer(torch.tensor(settings["mean"]).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(settings["std"]).view(3, 1, 1))
        _fold_batch_norms(self.network)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0..1, [n, 1, 3, size, size], to [n, channels] and [n, channels, height, width]."""
        images = ((pixels[:, 0] - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return self.embed(self.network.forward_features(images))

    def embed(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        whole = self.network.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return whole, _as_map(hidden[:, getattr(self.network, "num_prefix_tokens", 0) :])
        channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return whole, hidden.permute(0, 3, 1, 2) if channels_last else hidden


class ClipNetwork(ImageNetwork):
    """CLIP, with regions in the same space as its whole-frame embedding.

    CLIP's last attention mixes all patches, after which they say little about their own place. Their
    values before the mixing do, and the last block then has only the class token left to compute.
    """

    def __init__(self, architecture: str, weights_file: str | None) -> None:
        super().__init__(architecture, weights_file, num_classes=512)
        self.last_block = self.network.blocks.pop(-1)
        self.last_norm, self.network.norm = self.network.norm, nn.Identity()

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
        return self._project(whole), _as_map(self._project(patches))

    def _project(self, tokens: Tensor) -> Tensor:
        # CLIP was trained on directions; the length carries no meaning.
        embedded = self.network.head(self.last_norm(tokens))
        return F.rms_norm(embedded.float(), embedded.shape[-1:])


def _as_map(patches: Tensor) -> Tensor:
    side = round(patches.shape[1] ** 0.5)
    return patches.transpose(1, 2).unflatten(2, (side, side))


def _fold_batch_norms(network: nn.Module) -> None:
    for layer in list(network.modules()):
        if isinstance(layer, ConvNormAct) and isinstance(getattr(layer, "bn", None), BatchNormAct2d):
            layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, layer.bn), layer.bn.act
