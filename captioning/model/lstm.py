import torch
from torch import Tensor


@torch.no_grad()
def start_by_remembering(gate_bias: Tensor) -> None:
    """With its forget gate half shut, a new LSTM loses the order of its inputs before it can learn from it."""
    gate_bias.chunk(4)[1].fill_(1)


def lstm_update(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden and cell state. Gates are in PyTorch's order: input, forget, candidate, output."""
    inlet, forget, candidate, outlet = gates.to(cell.dtype).chunk(4, dim=-1)
    cell = torch.addcmul(forget.sigmoid() * cell, inlet.sigmoid(), candidate.tanh())
    return outlet.sigmoid() * cell.tanh(), cell
