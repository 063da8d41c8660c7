"""The papers' equations written literally: one caption a row, with the attended tensor built in full.

Benchmarks time against this, and tests compare with it. It reads a `CaptionModel`'s weights and calls none
of its code. Projections that do not change from step to step are done once, before the loop.
"""

import torch
import torch.nn.functional as F


def lstm(gates, cell):
    i, f, g, o = gates.chunk(4, dim=-1)
    cell = torch.sigmoid(f) * cell + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(cell), cell


def attentive_lstm(layer, frames, times):
    """Att-BiL-SL eq. 1 to 6 and 9 to 11, on [rows, frames, channels]."""
    keys, own = (
        F.linear(frames, layer.key.weight),
        F.linear(frames, layer.from_frame.weight, layer.from_frame.bias),
    )
    own = own.unbind(1)
    hidden = cell = frames.new_zeros(len(frames), layer.from_hidden.in_features)
    outputs = [None] * len(times)
    for time in times:
        query = F.linear(hidden, layer.query.weight, layer.query.bias)
        alpha = (torch.tanh(keys + query[:, None]) @ layer.vector).softmax(1)
        weighted = (alpha[..., None] * frames).sum(1)
        gates = (
            own[time] + F.linear(weighted, layer.from_sum.weight) + F.linear(hidden, layer.from_hidden.weight)
        )
        hidden, cell = lstm(gates, cell)
        outputs[time] = hidden
    return torch.stack(outputs, dim=1)


def encode(model, features):
    """[rows, frames, regions, channels], with no padding."""
    if model.config.encoder == "none":
        return features
    frames, times = features.mean(2), range(features.shape[1])
    for onward, reverse in zip(model.encoder.onward, model.encoder.reverse, strict=True):
        frames = attentive_lstm(onward, frames, times) + attentive_lstm(reverse, frames, times[::-1])  # eq. 7
        frames = F.dropout(frames, model.config.dropout, model.training)
    return frames[:, :, None]


def keys_of(name, attention, x):
    if name == "C":
        return x.mean((1, 2))[..., None] * attention.key.weight[:, 0]  # eq. 13's outer product
    return F.linear(x.mean(2) if name == "T" else x, attention.key.weight)


def attend(name, attention, x, keys, hidden):
    """S-C-T eq. 9 to 20. Each softmax is scaled by the length of its axis."""
    rows, frames, regions, channels = x.shape
    query = F.linear(hidden, attention.query.weight, attention.query.bias)
    if name == "C":
        beta = (torch.tanh(keys + query[:, None]) @ attention.vector + attention.channel_bias).softmax(1)
        return x * (beta * channels)[:, None, None, :]
    if name == "T":
        gamma = (torch.tanh(keys + query[:, None]) @ attention.vector).softmax(1)
        return x * (gamma * frames)[:, :, None, None]
    scores = torch.tanh(keys + query[:, None, None]) @ attention.vector
    if name == "S":
        return x * (scores.softmax(2) * regions)[..., None]
    return x * (scores.flatten(1).softmax(1) * frames * regions).view(rows, frames, regions, 1)


class PlainDecoder:
    def __init__(self, model, features):
        self.model, self.video = model, encode(model, features)
        self.attentions = list(model.attentions.items())
        self.first_keys = keys_of(*self.attentions[0], self.video) if self.attentions else None

    def start(self, rows):
        return (self.video.new_zeros(rows, self.model.config.hidden),) * 2

    def step(self, words, hidden, cell):
        """Eq. 2 to 5 and 21. A single clip is broadcast over the rows, as for the beams of a search."""
        model, x = self.model, self.video.expand(len(words), -1, -1, -1)
        for index, (name, attention) in enumerate(self.attentions):
            x = attend(name, attention, x, keys_of(name, attention, x) if index else self.first_keys, hidden)
        inputs = torch.cat([x.mean((1, 2)), F.embedding(words, model.words.weight)], dim=1)
        inputs = torch.cat([F.dropout(inputs, model.config.dropout, model.training), hidden], dim=1)
        hidden, cell = lstm(F.linear(inputs, model.gates.weight, model.gates.bias), cell)
        dropped = F.dropout(hidden, model.config.dropout, model.training)
        return F.linear(dropped, model.output.weight, model.output.bias).log_softmax(1), hidden, cell


def word_log_probabilities(model, features, sentences):
    """[rows, steps] for `sentences` [rows, steps + 1], which begin with the start token."""
    decoder = PlainDecoder(model, features)
    hidden, cell = decoder.start(len(sentences))
    columns = []
    for position in range(sentences.shape[1] - 1):
        log_probabilities, hidden, cell = decoder.step(sentences[:, position], hidden, cell)
        columns.append(log_probabilities.gather(1, sentences[:, position + 1, None]))
    return torch.cat(columns, dim=1)
