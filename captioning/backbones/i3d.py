"""Motion features: the RGB stream of Inception I3D (Carreira and Zisserman 2017), trained on Kinetics.

Layers are named as in `rgb_imagenet.pt`, the PyTorch conversion of DeepMind's checkpoint.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import FrozenBatchNorm2d

Sides = tuple[int, int, int]  # time, height, width

# Widths of the 1x1 branch, of two 3x3 branches (reduced, then convolved), and of the pooling branch.
MIXED_WIDTHS = {
    "3b": (64, (96, 128), (16, 32), 32),
    "3c": (128, (128, 192), (32, 96), 64),
    "4b": (192, (96, 208), (16, 48), 64),
    "4c": (160, (112, 224), (24, 64), 64),
    "4d": (128, (128, 256), (24, 64), 64),
    "4e": (112, (144, 288), (32, 64), 64),
    "4f": (256, (160, 320), (32, 128), 128),
    "5b": (256, (160, 320), (32, 128), 128),
    "5c": (384, (192, 384), (48, 128), 128),
}
# Kernel and stride of the max pool that comes before a block.
POOL_BEFORE = {"3b": ((1, 3, 3), (1, 2, 2)), "4b": ((3, 3, 3), (2, 2, 2)), "5b": ((2, 2, 2), (2, 2, 2))}


def pad_same(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    """TensorFlow's SAME padding: ceil(side / stride) cells come out, and an odd cell goes at the end."""
    padding: list[int] = []
    for side, width, step in zip(x.shape[2:], kernel, stride, strict=True):
        missing = width - (side % step or step)
        padding = [missing // 2, missing - missing // 2, *padding]
    return F.pad(x, padding)


def max_pool(x: Tensor, kernel: Sides, stride: Sides) -> Tensor:
    # Inputs come from a ReLU, so padding with zeros never changes a maximum.
    return F.max_pool3d(pad_same(x, kernel, stride), kernel, stride)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv3d = nn.Conv3d(inputs, outputs, kernel, stride, bias=False)
        # Holds just the checkpoint's four tensors: BatchNorm3d adds a counter that the checkpoint lacks.
        self.bn = FrozenBatchNorm2d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        x, bn = self.conv3d(pad_same(x, self.conv3d.kernel_size, self.conv3d.stride)), self.bn
        return F.batch_norm(x, bn.running_mean, bn.running_var, bn.weight, bn.bias, eps=bn.eps).relu_()


class Mixed(nn.Module):
    def __init__(self, inputs: int, b0: int, b1: tuple[int, int], b2: tuple[int, int], b3: int) -> None:
        super().__init__()
        self.b0 = Unit(inputs, b0)
        self.b1a, self.b1b = Unit(inputs, b1[0]), Unit(*b1, kernel=3)
        self.b2a, self.b2b = Unit(inputs, b2[0]), Unit(*b2, kernel=3)
        self.b3b = Unit(inputs, b3)
        self.outputs = b0 + b1[1] + b2[1] + b3

    def forward(self, x: Tensor) -> Tensor:
        pooled = max_pool(x, (3, 3, 3), (1, 1, 1))
        return torch.cat([self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(pooled)], dim=1)


class I3D(nn.Module):
    url = "https://github.com/piergiaj/pytorch-i3d/raw/master/models/rgb_imagenet.pt"
    size = 224
    window = 8
    channels = 1024

    def __init__(self) -> None:
        super().__init__()
        self.Conv3d_1a_7x7 = Unit(3, 64, kernel=7, stride=2)
        self.Conv3d_2b_1x1 = Unit(64, 64)
        self.Conv3d_2c_3x3 = Unit(64, 192, kernel=3)
        width = 192
        for name, widths in MIXED_WIDTHS.items():
            block = Mixed(width, *widths)
            self.add_module(f"Mixed_{name}", block)
            width = block.outputs
        # The Kinetics classifier is never run. It is here so that the checkpoint loads strictly.
        self.logits = nn.ModuleDict({"conv3d": nn.Conv3d(width, 400, 1)})

    def forward(self, pixels: Tensor) -> Tensor:
        """RGB in 0..1 [n, window, 3, size, size] to the mean of Mixed_5c [n, channels]."""
        x = self.Conv3d_1a_7x7(2 * pixels.transpose(1, 2) - 1)
        x = self.Conv3d_2c_3x3(self.Conv3d_2b_1x1(max_pool(x, (1, 3, 3), (1, 2, 2))))
        for name in MIXED_WIDTHS:
            if name in POOL_BEFORE:
                x = max_pool(x, *POOL_BEFORE[name])
            x = self.get_submodule(f"Mixed_{name}")(x)
        return x.mean(dim=(2, 3, 4))
