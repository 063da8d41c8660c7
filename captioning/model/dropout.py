import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """PyTorch's own takes almost four times as long to draw its mask on a CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p and inputs.is_cpu):
            return super().forward(inputs)
        return inputs * torch.rand(inputs.shape).ge_(self.p).div_(1 - self.p).to(inputs.dtype)
