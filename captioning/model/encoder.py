"""The attentive Bi-LSTM encoder. Equation numbers are those of the Att-BiL-SL paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from captioning.device import product_dtype
from captioning.model.attention import Additive
from captioning.model.config import ModelConfig
from captioning.model.dropout import Dropout
from captioning.model.lstm import lstm_update, start_by_remembering
from captioning.model.repeated import repeated


class AttentiveLstm(Additive):
    """One direction of one layer. Step t reads frame t and the attended sum of all frames (eq. 9 to 11)."""

    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__(channels, config.hidden, config.attention_width)
        self.from_frame = nn.Linear(channels, 4 * config.hidden)
        self.from_sum = nn.Linear(channels, 4 * config.hidden, bias=False)
        self.from_hidden = nn.Linear(config.hidden, 4 * config.hidden, bias=False)
        start_by_remembering(self.from_frame.bias)


def read_both_ways(onward: AttentiveLstm, reverse: AttentiveLstm, frames: Tensor, real: Tensor) -> Tensor:
    """The sum of the two directions (eq. 7). They step as one batch, since small steps cost mostly overhead."""
    both, dtype = (onward, reverse), onward.vector.dtype
    frames = frames.to(product_dtype(frames))
    # The direction is the first axis. Scores are in the form that `scores.py` explains.
    keys = 2 * torch.stack([way.key(frames) + way.query.bias for way in both])
    vectors = 2 * torch.stack([way.vector for way in both])[..., None]
    padding = torch.where(real, 0, -torch.inf).view(-1, 1).to(dtype)
    own = _in_reading_order(onward.from_frame(frames), reverse.from_frame(frames), dtype)
    # The sum is linear, so it is taken after the projection, which is then one product for all steps.
    summands = torch.cat([way.from_sum(frames) for way in both]).to(dtype)
    recurrent = [layer.weight.to(frames.dtype) for way in both for layer in (way.query, way.from_hidden)]
    from_hidden = repeated(torch.cat(recurrent).unflatten(0, (2, -1)))

    hidden = cell = keys.new_zeros(2, len(frames), onward.from_hidden.in_features)
    outputs = []
    # At a step's sizes, casts cost more than they save.
    with torch.autocast(frames.device.type, enabled=False):
        attended_sum = repeated(summands.mT)
        for from_frame, is_real in zip(own, _in_reading_order(real, real, dtype), strict=True):
            query, gates = from_hidden(hidden).to(dtype).split([keys.shape[3], from_frame.shape[2]], 2)
            terms = torch.add(keys, query[:, :, None], alpha=2).sigmoid_()
            scores = torch.baddbmm(padding, terms.flatten(1, 2), vectors)
            weights = scores.view(-1, 1, real.shape[1]).softmax(2)
            hidden, cell = lstm_update(gates + from_frame + attended_sum(weights).view_as(gates), cell)
            # Zeroed on padding, so that the reverse direction starts afresh at a clip's last real frame.
            hidden, cell = (state * is_real[..., None] for state in (hidden, cell))
            outputs.append(hidden)
    first, second = torch.stack(outputs, dim=2)
    return first + second.flip(1)


def _in_reading_order(onward: Tensor, reverse: Tensor, dtype: torch.dtype) -> Sequence[Tensor]:
    """Two of [clips, frames, ...] to [direction, clips, ...] for each step."""
    return torch.stack([onward, reverse.flip(1)]).to(dtype).unbind(2)


class BiLstmEncoder(nn.Module):
    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.onward = nn.ModuleList(AttentiveLstm(size, config) for size in (channels, config.hidden))
        self.reverse = nn.ModuleList(AttentiveLstm(size, config) for size in (channels, config.hidden))
        self.skip = config.encoder_skip
        self.dropout = Dropout(config.dropout)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        """[clips, frames, channels] to [clips, frames, hidden]."""
        for onward, reverse in zip(self.onward, self.reverse, strict=True):
            read = self.dropout(read_both_ways(onward, reverse, frames, real))  # type: ignore[arg-type]
            frames = frames + read if self.skip and frames.shape == read.shape else read
        return frames
