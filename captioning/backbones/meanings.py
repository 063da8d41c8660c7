"""What a backbone's text tower makes of single words. It is used in training only, so a caption waits for none."""

from collections.abc import Sequence
from itertools import groupby

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save
from tokenizers import Tokenizer
from torch import Tensor

from captioning import storage
from captioning.backbones.clip import ClipText
from captioning.backbones.int8 import gains_from_int8
from captioning.backbones.networks import CLIP, TRANSFORMERS, fitting
from captioning.backbones.siglip import SiglipText
from captioning.backbones.weights import find_tokenizer, find_weights
from captioning.device import best_device, mixed_precision
from captioning.errors import ReelcapError
from captioning.features.streams import FeatureConfig

WORDS_A_CALL, MOST_TOKENS = 16, 32


def backbone_with_text(config: FeatureConfig) -> str | None:
    """The first, if the model sees its embedding. A file of the user's own may hold no text tower to match."""
    first = config.backbones[0]
    is_seen = not config.imported and (config.whole_frame or config.grid == 1)
    return first if is_seen and first in TRANSFORMERS and first not in config.weights else None


def word_meanings(backbone: str, words: Sequence[str]) -> Tensor:
    """[words, channels], of length 1. Kept, as SigLIP takes minutes and each finalist of a search asks again."""
    weights = find_weights(backbone)
    name = storage.value_digest([storage.file_digest(weights), list(words)])
    kept = storage.cache_folder() / "meanings" / f"{name}.safetensors"
    if not kept.exists():
        storage.write_bytes(kept, save({"meanings": _embed(backbone, weights, words)}))
    return load_file(kept)["meanings"]


@torch.no_grad()
def _embed(backbone: str, weights: str, words: Sequence[str]) -> Tensor:
    device, tokens = best_device(), _tokenize(backbone, words)
    with fitting(backbone):
        tower = (ClipText if backbone == CLIP else SiglipText).load(weights).to(device)
    if gains_from_int8(device):
        tower.use_int8()
    order, parts = sorted(range(len(words)), key=lambda index: len(tokens[index])), []
    for _, alike in groupby((tokens[index] for index in order), len):
        for batch in torch.tensor(list(alike), device=device).split(WORDS_A_CALL):
            with mixed_precision(device):
                parts.append(tower(batch).float().cpu())
    return F.normalize(torch.cat(parts))[torch.tensor(order).argsort()]


def _tokenize(backbone: str, words: Sequence[str]) -> list[list[int]]:
    file = find_tokenizer(backbone)
    try:
        tokenizer = Tokenizer.from_file(file)
    except Exception as error:  # it raises nothing narrower
        raise ReelcapError(f"{file} is not a tokenizer") from error
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    return [tokenizer.encode(word).ids for word in words]
