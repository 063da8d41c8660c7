import torch
from torch import Tensor


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden and cell state. Gates are in PyTorch's order: input, forget, candidate, output."""
    inlet, forget, candidate, outlet = gates.to(cell.dtype).chunk(4, dim=-1)
    cell = torch.addcmul(forget.sigmoid() * cell, inlet.sigmoid(), candidate.tanh())
    return outlet.sigmoid() * cell.tanh(), cell
