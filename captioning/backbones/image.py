"""Image networks from timm. Each gives a whole-frame embedding and a feature map."""

import inspect
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.layers import BatchNormAct2d, ConvNormAct
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from captioning.backbones.int8_inception import Int8Inception
from captioning.backbones.transformer import Weights, as_map, load_every_weight


class ImageNetwork(nn.Module):
    window = 1

    def __init__(self, architecture: str, weights_file: str | None) -> None:
        """No weights file means random weights, which only benchmarks ask for."""
        super().__init__()
        self.network: Any = timm.create_model(architecture, num_classes=0).eval()
        if weights_file is not None:
            load_every_weight(self.network, self.rename(load_file(weights_file)))
        settings = timm.data.resolve_model_data_config(self.network)
        self.size: int = settings["input_size"][-1]
        self.mean = nn.Buffer(torch.tensor(settings["mean"]).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor(settings["std"]).view(3, 1, 1))
        _fold_batch_norms(self.network)

    def rename(self, weights: Weights) -> Weights:
        rename = getattr(inspect.getmodule(self.network), "checkpoint_filter_fn", None)
        return rename(weights, self.network) if rename else weights

    def use_int8(self) -> None:
        """For Inception-v3 alone."""
        self.network = Int8Inception(self.network)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """RGB in 0..1, [n, 1, 3, size, size], to [n, channels] and [n, channels, height, width]."""
        images = ((pixels[:, 0] - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        hidden = self.network.forward_features(images)
        whole = self.network.forward_head(hidden, pre_logits=True)
        if hidden.ndim == 3:
            return whole, as_map(hidden[:, getattr(self.network, "num_prefix_tokens", 0) :])
        channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        return whole, hidden.permute(0, 3, 1, 2) if channels_last else hidden


def _fold_batch_norms(network: nn.Module) -> None:
    for layer in list(network.modules()):
        if isinstance(layer, ConvNormAct) and isinstance(getattr(layer, "bn", None), BatchNormAct2d):
            norm = layer.folded_norm = layer.bn
            layer.conv, layer.bn = fuse_conv_bn_eval(layer.conv, norm), norm.act
