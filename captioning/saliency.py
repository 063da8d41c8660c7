"""Saliency by information loss (section 3.3 of the S-C-T paper).

A probe is one frame, or one region of one frame, given to the model as if it were the whole clip. The less
likely a word is from that probe alone (eq. 25), the less the probe has to do with it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captioning.describer import Describer
from captioning.errors import ReelcapError
from captioning.model.network import CaptionModel, pad_clips
from captioning.model.rows import CaptionTree
from captioning.text import tokenize

PROBES_A_BATCH = 256
MAX_WORDS = 100


@dataclass(frozen=True)
class Saliency:
    """Saliency runs from 0 to 1 for each word (eq. 26). Regions go row by row, and are None when pooled."""

    words: list[str]
    by_frame: np.ndarray  # [words, frames]
    by_region: np.ndarray | None  # [words, frames, regions]
    attention: (
        np.ndarray
    )  # [words, frames, regions or 1]: the decoder's weights, which sum to 1 for each word


@torch.no_grad()
def saliency(describer: Describer, features: Tensor, sentence: str) -> Saliency:
    words = tokenize(sentence, keep_punctuation=True)
    words = [word for word in words if word in describer.vocabulary.words or tokenize(word)]
    if not 0 < len(words) <= MAX_WORDS:
        raise ReelcapError(f"a sentence to explain has 1 to {MAX_WORDS} words, not {len(words)}")
    model, ids = describer.model.eval(), describer.vocabulary.encode(words)
    padded, lengths = pad_clips([features])
    values = model.embed(padded, lengths)
    frames, regions, channels = values.shape[1:]
    by_frame = _probe(model, values.view(frames, 1, regions, channels), ids)
    by_region = None
    if regions > 1:
        local = model.embed(_own_part(padded, model), lengths)
        by_region = _probe(model, local.view(-1, 1, 1, channels), ids).reshape(-1, frames, regions)

    video = model.relate(values, lengths)
    steps = model.follow(video, CaptionTree([[ids]], model.device))
    weights = [attended.place_weights() for _, attended in steps][:-1]
    uniform = torch.ones_like(video.values[..., 0])
    attention = torch.cat([uniform if weight is None else weight for weight in weights])
    return Saliency(
        words, by_frame, by_region, (attention / attention.sum((1, 2), keepdim=True)).cpu().numpy()
    )


def _own_part(features: Tensor, model: CaptionModel) -> Tensor:
    """What sets each region apart from its frame, around the training mean, where the model knows that mean.

    Whole-frame features, and CLIP's background patches too, would give every region the answer.
    """
    if not model.config.standardize:
        return features
    return features.float() - features.float().mean(2, keepdim=True) + model.feature_mean.cpu()


def _probe(model: CaptionModel, probes: Tensor, ids: list[int]) -> np.ndarray:
    """[words, probes]"""
    parts = []
    for batch in probes.split(PROBES_A_BATCH):
        tree = CaptionTree([[ids]] * len(batch), model.device)
        likelihoods = model.read(model.relate(batch, torch.ones(len(batch), dtype=torch.long)), tree)
        parts.append(likelihoods.target.view(-1, len(batch))[:-1])
    gains = torch.cat(parts, dim=1)
    gains = gains - gains.amin(1, keepdim=True)
    return (gains / gains.amax(1, keepdim=True).clamp(min=1e-6)).cpu().numpy()
