"""The one model: features > encoder > attentions in a given order > decoder."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from captioning.device import product_dtype
from captioning.errors import ReelcapError
from captioning.model.attended import Attended, Video
from captioning.model.config import FeatureShape, ModelConfig
from captioning.model.dropout import Dropout
from captioning.model.encoder import BiLstmEncoder
from captioning.model.lstm import lstm_update
from captioning.model.output import Likelihoods, Output
from captioning.model.plugin import attention_class
from captioning.model.rows import CaptionTree, Step


class State(NamedTuple):
    hidden: Tensor  # [rows, hidden]
    cell: Tensor


def pad_clips(clips: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Zero-padded features [clips, frames, regions, channels], and each clip's number of real frames."""
    return nn.utils.rnn.pad_sequence(list(clips), batch_first=True), torch.tensor(
        [len(clip) for clip in clips]
    )


def check_model(config: ModelConfig, regions: int) -> None:
    for name in config.attentions:
        attention_class(name)
    if {"S", "ST"} & set(config.attentions) and (regions == 1 or config.encoder != "none"):
        cause = "the features are pooled" if regions == 1 else "the Bi-LSTM encoder pools them"
        raise ReelcapError(
            f"model.order={config.order} attends to regions, but {cause}; use an order without S, such as C-T"
        )


class CaptionModel(nn.Module):
    def __init__(self, config: ModelConfig, shape: FeatureShape, vocabulary_size: int) -> None:
        super().__init__()
        check_model(config, shape.regions)
        self.config, self.shape = config, shape
        channels = config.channels or shape.channels
        if config.standardize:
            self.feature_mean = nn.Buffer(torch.zeros(shape.channels))
            self.feature_std = nn.Buffer(torch.ones(shape.channels))
        self.projection = nn.Sequential()
        if config.channels:
            # Without the norm, Adam soon grows the output of so wide a layer until the LSTMs saturate.
            self.projection.extend([nn.Linear(shape.channels, channels), nn.RMSNorm(channels, 1e-6, False)])
        if config.positions:
            self.time_embedding = nn.Parameter(torch.zeros(channels))
            self.region_embedding = nn.Parameter(torch.zeros(shape.regions, channels))
        self.encoder = BiLstmEncoder(channels, config) if config.encoder == "bilstm" else None
        if self.encoder is not None:
            channels = config.hidden
        self.attentions = nn.ModuleDict(
            {name: attention_class(name)(channels, config) for name in config.attentions}
        )
        words = torch.empty(vocabulary_size, config.embedding)
        # On the meta device, where a model is built to be loaded, drawing them would import PyTorch's compiler.
        self.words = nn.Embedding.from_pretrained(words if words.is_meta else words.normal_(), freeze=False)
        self.gates = nn.Linear(channels + config.embedding + config.hidden, 4 * config.hidden)
        self.dropout = Dropout(config.dropout)
        self.output = Output(config.hidden, vocabulary_size, config.common_words)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def embed(self, features: Tensor, lengths: Tensor) -> Tensor:
        """The part of encoding that treats each region of each frame by itself."""
        values = features.to(self.device, non_blocking=True).to(self.output.weight.dtype)
        if self.config.standardize:
            values = (values - self.feature_mean) / self.feature_std
        if self.training and self.config.feature_dropout:
            # One mask for the whole clip: masks that differ by frame and region would average out.
            values = values * nn.functional.dropout(
                torch.ones_like(values[:, :1, :1]), self.config.feature_dropout
            )
        values = self.projection(values)
        if self.config.positions:
            # Time is a share of the clip, so it means the same for any number of frames.
            frames = torch.arange(values.shape[1], device=self.device, dtype=self.time_embedding.dtype)
            times = (2 * frames + 1) / lengths.to(self.device)[:, None] - 1
            values = values + times[..., None, None] * self.time_embedding + self.region_embedding
        return values

    def relate(self, values: Tensor, lengths: Tensor) -> Video:
        """The rest of encoding, where frames see each other."""
        # Cast once here, or every step's product would cast all of V again.
        video = Video(values.to(product_dtype(values)), lengths.to(self.device))
        if self.encoder is None:
            return video
        return Video(self.encoder(video.frame_means, video.real)[:, :, None], video.lengths)

    def encode(self, features: Tensor, lengths: Tensor) -> Video:
        return self.relate(self.embed(features, lengths), lengths)

    def start(self, video: Video) -> State:
        zeros = self.output.weight.new_zeros(len(video.values), self.config.hidden)
        return State(zeros, zeros)

    def step(
        self, video: Video, state: State, step: Step, words: Tensor | None = None
    ) -> tuple[State, Attended]:
        """`words` are the embeddings of the step's words, if they are at hand."""
        words = self.words(step.words) if words is None else words
        hidden, cell = (part.index_select(0, step.parents) for part in state)
        attended = Attended(video, step.rows)
        for attention in self.attentions.values():
            attended = attention(attended, hidden)
        inputs = self.dropout(torch.cat([attended.mean(), words], dim=1))
        gates = video.repeated(self.gates)(torch.cat([inputs, hidden], dim=1))
        return State(*lstm_update(gates, cell)), attended

    def follow(self, video: Video, tree: CaptionTree) -> Iterator[tuple[State, Attended]]:
        state = self.start(video)
        # All at once, or each step would write a gradient for the whole vocabulary.
        words = [step.words for step in tree.steps]
        for step, own in zip(
            tree.steps, self.words(torch.cat(words)).split(list(map(len, words))), strict=True
        ):
            state, attended = self.step(video, state, step, own)
            yield state, attended

    def read(self, video: Video, tree: CaptionTree) -> Likelihoods:
        hidden = torch.cat([state.hidden for state, _ in self.follow(video, tree)])
        return self.output.likelihoods(self.dropout(hidden), tree)

    def forward(self, features: Tensor, lengths: Tensor, tree: CaptionTree) -> Likelihoods:
        return self.read(self.encode(features, lengths), tree)
