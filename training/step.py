"""One optimizer step. It imports no Ray, so that it can be timed on a bare machine."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor, nn

from captioning.device import mixed_precision
from captioning.model.network import CaptionModel, pad_clips
from captioning.model.rows import CaptionTree
from captioning.settings import Settings

# Of the decoder's LSTM weights. A CPU builds a bf16 kernel for each new shape, which makes `fast` 1.8 times as slow.
CPU_BF16_FROM = 2**21


class TrainConfig(Settings):
    epochs: int = Field(10, ge=1, description="The most; early stopping usually ends a run sooner")
    patience: int = Field(3, ge=1, description="Epochs without a better validation CIDEr before stopping")
    batch_captions: int = Field(128, ge=1, description="Over all workers together")
    captions_per_clip: int = Field(5, ge=1, description="How many of a clip's captions share it in a batch")
    draws_per_clip: int | None = Field(
        None, ge=1, description="Captions of a clip in an epoch, drawn by agreement; null takes each once"
    )
    agreement: float = Field(
        1, ge=0, description="A draw's chance is its CIDEr with the other captions ** this"
    )
    self_critical_epochs: int = Field(0, ge=0, description="They follow the others, from the best of those")
    self_critical_rate: float = Field(3e-4, gt=0, description="Their learning rate")
    min_epoch_steps: int = Field(
        30, ge=1, description="A small data set is passed over again to fill an epoch"
    )
    max_epoch_steps: int | None = Field(None, ge=1, description="Cut each epoch short, for a trial run")
    learning_rate: float = Field(3e-3, gt=0)
    adam_beta2: float = Field(
        0.95, gt=0, lt=1, description="Lower leaves the plateau of early training sooner"
    )
    l2: float = Field(1e-5, ge=0, description="The weight of the squared norm of all parameters in the loss")
    label_smoothing: float = Field(0.1, ge=0, lt=1)
    max_gradient_norm: float | None = Field(5.0, gt=0)
    averaging: float = Field(
        0.99, ge=0, lt=1, description="Decay of the weight average that is kept; 0 is none"
    )
    mixed_precision: bool = Field(True, description="bf16, where that is faster")
    seed: int = Field(0, ge=0)


@dataclass(frozen=True)
class Batch:
    """One worker's share of a step."""

    features: Tensor  # [clips, frames, regions, channels]
    lengths: Tensor
    tree: CaptionTree
    weights: Tensor  # of each caption in the loss
    keys: Sequence[str]  # of the clips

    @classmethod
    def of(
        cls,
        clips: Sequence[Tensor],
        captions_by_clip: Sequence[Sequence[Sequence[int]]],
        caption_weight: float,
        device: torch.device,
        keys: Sequence[str] = (),
    ) -> "Batch":
        features, lengths = pad_clips(clips)
        if device.type == "cuda":
            features = features.pin_memory()
        weights = torch.full((sum(map(len, captions_by_clip)),), float(caption_weight))
        return cls(features, lengths, CaptionTree(captions_by_clip, device), weights, keys)


class Learner:
    """A model with its optimizer, and `kept`: the weights that are validated and saved."""

    def __init__(self, model: CaptionModel, config: TrainConfig, distributed: bool = False) -> None:
        self.model, self.config, self.steps = model, config, 0
        is_large = model.device.type != "cpu" or model.gates.weight.numel() >= CPU_BF16_FROM
        self.is_mixed = config.mixed_precision and is_large
        self.kept = copy.deepcopy(model).requires_grad_(False) if config.averaging else model
        # Adam's weight decay is the gradient of the L2 term, without the cost of computing that term.
        self.optimizer = torch.optim.Adam(
            model.parameters(),
            config.learning_rate,
            (0.9, config.adam_beta2),
            weight_decay=2 * config.l2,
            fused=True,
        )
        self.forward = nn.parallel.DistributedDataParallel(model) if distributed else model

    def turn_self_critical(self, weights: dict[str, Tensor] | None) -> None:
        """With `weights`, starts anew from them. Without, goes on as restored."""
        for group in self.optimizer.param_groups:
            # The reward's gradient is so small that the L2 term would outweigh it.
            group.update(lr=self.config.self_critical_rate, weight_decay=0)
        if weights is not None:
            self.model.load_state_dict(weights)
            self.kept.load_state_dict(weights)
            self.optimizer.state.clear()

    def step(self, batch: Batch) -> Tensor:
        self.model.train()
        return self.descend(batch, self.config.label_smoothing)

    def descend(self, batch: Batch, label_smoothing: float) -> Tensor:
        with mixed_precision(self.model.device, self.is_mixed):
            target, any_word = self.forward(batch.features, batch.lengths, batch.tree)
        loss = -target.lerp(any_word, label_smoothing) @ batch.weights.to(target)[batch.tree.token_captions]
        self.optimizer.zero_grad()
        loss.backward()
        if self.config.max_gradient_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.config.max_gradient_norm)
        self.optimizer.step()
        self.steps += 1
        if self.config.averaging:
            # The average starts short, or it would long remember the random weights.
            decay = min(self.config.averaging, self.steps / (self.steps + 4))
            update = torch.optim.swa_utils.get_ema_multi_avg_fn(decay)
            update(list(self.kept.parameters()), list(self.model.parameters()), None)
        return loss.detach()
