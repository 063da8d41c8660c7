"""Inception-v3 with 8-bit convolutions in its mixed blocks, and bytes between them.

Each channel has a step of its own, which the weights that write and read it absorb. Steps come from the batch
norms, so nothing is calibrated on data.
"""

from itertools import dropwhile
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import ConvNormAct
from torch import Tensor, fx, nn

LARGEST_WEIGHT = 126  # rounding may add 1
RANGE_IN_DEVIATIONS = 10  # at 6, clipping costs more than rounding; at 16, rounding costs more


def _steps(layer: Any) -> Tensor:
    """What 1 in a byte stands for, in each channel of a layer's output."""
    norm = layer.folded_norm
    deviations = norm.weight.abs() * (norm.running_var / (norm.running_var + norm.eps)).sqrt()
    return (norm.bias + RANGE_IN_DEVIATIONS * deviations).clamp(min=1e-3) / 255


class _Convolution(nn.Module):
    def __init__(self, layer: Any, input_steps: Tensor, averages: bool) -> None:
        super().__init__()
        self.steps = _steps(layer)
        weights = layer.conv.weight * input_steps[:, None, None] / self.steps[:, None, None, None]
        self.scales = weights.abs().amax((1, 2, 3)).clamp(min=1e-12) / LARGEST_WEIGHT
        self.geometry = (layer.conv.stride, layer.conv.padding, (1, 1), 1)
        # Not prepacked: that guesses a layout, and mending a wrong guess at each call outlasts the convolution.
        self.rounded = _round_kernels(weights / self.scales[:, None, None, None]).to_mkldnn()
        self.zeros = torch.zeros(len(weights), dtype=torch.long)
        self.bias, self.averages = layer.conv.bias / self.steps, averages

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.averages:
            return self._convolve(inputs, self.bias, None, "relu")
        # The pool comes after its 1x1 convolution, not before: the same result, from far fewer channels.
        averaged = F.avg_pool2d(self._convolve(inputs, None, torch.float32, "none"), 3, 1, 1)
        return _to_bytes(averaged.add_(self.bias[:, None, None]))

    def _convolve(self, inputs: Tensor, bias: Tensor | None, dtype: torch.dtype | None, then: str) -> Tensor:
        return torch.ops.onednn.qconv_pointwise(
            inputs,
            1.0,
            0,
            self.rounded,
            self.scales,
            self.zeros,
            bias,
            *self.geometry,
            1.0,
            0,
            dtype,
            then,
            [],
            "",
        )


class _Tracer(fx.Tracer):
    traced_func_name = "forward_features"

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, ConvNormAct)


class Int8Inception(nn.Module):
    """Stands in for timm's network, once its batch norms are folded."""

    @torch.no_grad()
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.first = nn.Sequential(network.Conv2d_1a_3x3, network.Conv2d_2a_3x3)
        self.second, self.third = network.Conv2d_2b_3x3.conv, network.Conv2d_3b_1x1
        self.fourth, self.stem_steps = network.Conv2d_4a_3x3.conv, _steps(network.Conv2d_4a_3x3)
        traced = _Tracer().trace(network).nodes
        _, start, *nodes, end = dropwhile(lambda node: node.target != "Conv2d_4a_3x3", traced)
        graph, layers = fx.Graph(), {}
        copies, steps = {start: graph.placeholder("inputs")}, {start: self.stem_steps}
        for node in nodes:
            sources = node.all_input_nodes
            inputs, steps[node] = (
                [copies[source] for source in sources],
                torch.cat([steps[s] for s in sources]),
            )
            if node.op == "call_module":
                layer = network.get_submodule(node.target)
                layers[node.name] = _Convolution(layer, steps[node], sources[0].target is F.avg_pool2d)
                copies[node], steps[node] = graph.call_module(node.name, (*inputs,)), layers[node.name].steps
            elif node.target is F.avg_pool2d:
                (copies[node],) = inputs
            elif node.target is torch.cat:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            else:
                assert node.name.startswith("max_pool2d"), node
                copies[node] = graph.call_function(_max_pool, (*inputs,))
        graph.output(copies[end.args[0]])
        self.body, self.last_steps = fx.GraphModule(layers, graph), steps[end.args[0]]

    def forward_features(self, images: Tensor) -> Tensor:
        # The first two layers are 4% of the work, and would be most of the error in bf16.
        with torch.autocast("cpu", enabled=False):
            hidden = self.first(images)
        # A ReLU after its pool is the same, on a quarter of the values.
        hidden = _max_pool(self.fourth(self.third(_max_pool(self.second(hidden)).relu_())))
        inputs = _to_bytes(hidden / self.stem_steps[:, None, None])
        return self.body(inputs) * self.last_steps[:, None, None]

    def forward_head(self, features: Tensor, pre_logits: bool) -> Tensor:
        return features.mean((2, 3))


def _to_bytes(values: Tensor) -> Tensor:
    return values.add_(0.5).clamp_(0, 255).to(torch.uint8)


def _max_pool(values: Tensor) -> Tensor:
    """3x3 with a stride of 2. PyTorch's own refuses bytes in channels-last order."""
    for axis in (2, 3):
        first, second, third = values.unfold(axis, 3, 2).unbind(4)
        values = first.maximum(second).maximum(third)
    return values


def _round_kernels(weights: Tensor) -> Tensor:
    """Inputs are positive and smooth, so errors that add up to none in each kernel and filter mostly cancel."""
    kernels = weights.flatten(2)
    kernel_sums = _round_to_sums(kernels.sum(2), kernels.sum((1, 2)).round())
    return _round_to_sums(kernels, kernel_sums).to(torch.int8).view(weights.shape).contiguous()


def _round_to_sums(values: Tensor, sums: Tensor) -> Tensor:
    """Along the last axis. The largest remainders are rounded up."""
    floors = values.floor()
    goes_up = torch.arange(values.shape[-1]) < (sums - floors.sum(-1))[..., None]
    return floors.scatter_add(-1, (floors - values).argsort(), goes_up.to(floors.dtype))
