"""A new attention: a sigmoid gate on each channel, set by the decoder's state and the clip.

export REELCAP_PLUGIN=examples/gate.py
reelcap train DATA --out RUN --set model.order=S-G-T
"""

import torch
from torch import nn


class Gate(nn.Module):
    def __init__(self, channels, config):
        super().__init__()
        self.gate = nn.Linear(channels + config.hidden, channels)

    def forward(self, attended, hidden):
        # Doubled, so that an undecided gate changes nothing.
        return attended.weigh_channels(2 * self.gate(torch.cat([attended.mean(), hidden], dim=1)).sigmoid())


ATTENTIONS = {"G": Gate}
