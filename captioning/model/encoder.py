"""The attentive Bi-LSTM encoder. Equation numbers are those of the Att-BiL-SL paper."""

import torch
from torch import Tensor, nn

from captioning.model.attention import Additive
from captioning.model.config import ModelConfig
from captioning.model.lstm import lstm_update, start_by_remembering
from captioning.model.repeated import repeated
from captioning.model.scores import additive_scores


class AttentiveLstm(Additive):
    """One direction of one layer. Step t reads frame t and the attended sum of all frames (eq. 9 to 11)."""

    def __init__(self, channels: int, config: ModelConfig, backward: bool) -> None:
        super().__init__(channels, config.hidden, config.attention_width)
        self.backward = backward
        self.from_frame = nn.Linear(channels, 4 * config.hidden)
        self.from_sum = nn.Linear(channels, 4 * config.hidden, bias=False)
        self.from_hidden = nn.Linear(config.hidden, 4 * config.hidden, bias=False)
        start_by_remembering(self.from_frame.bias)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        # The sum is linear, so it is taken after the projection, which is then one product for all steps.
        keys, summands, own = self.key(frames), self.from_sum(frames), self.from_frame(frames).unbind(1)
        hidden = cell = self.vector.new_zeros(len(frames), self.from_hidden.in_features)
        outputs, query, from_hidden = {}, repeated(self.query), repeated(self.from_hidden)
        for time in sorted(range(len(own)), reverse=self.backward):
            scores = additive_scores(keys, None, None, query(hidden), self.vector)
            weights = scores.masked_fill(~real, -torch.inf).softmax(1)
            gates = own[time] + (weights[:, None] @ summands)[:, 0] + from_hidden(hidden)
            # Zeroed on padding, so that the backward direction starts afresh at a clip's last real frame.
            hidden, cell = (state * real[:, time, None] for state in lstm_update(gates, cell))
            outputs[time] = hidden
        return torch.stack([outputs[time] for time in range(len(own))], dim=1)


class BiLstmEncoder(nn.Module):
    def __init__(self, channels: int, config: ModelConfig) -> None:
        super().__init__()
        self.onward = nn.ModuleList(AttentiveLstm(size, config, False) for size in (channels, config.hidden))
        self.reverse = nn.ModuleList(AttentiveLstm(size, config, True) for size in (channels, config.hidden))
        self.skip = config.encoder_skip
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        """[clips, frames, channels] to [clips, frames, hidden]. Each layer sums its directions (eq. 7)."""
        for onward, reverse in zip(self.onward, self.reverse, strict=True):
            read = self.dropout(onward(frames, real) + reverse(frames, real))
            frames = frames + read if self.skip and frames.shape == read.shape else read
        return frames
