"""What a backbone's text tower makes of single words. It is used in training only, so a caption waits for none."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

import torch
import torch.nn.functional as F
from safetensors.torch import load, save
from tokenizers import Tokenizer
from torch import Tensor

from captioning import storage
from captioning.backbones.clip import ClipText
from captioning.backbones.networks import CLIP, TRANSFORMERS, fitting
from captioning.backbones.siglip import SiglipText
from captioning.backbones.weights import find_tokenizer, find_weights
from captioning.device import gains_from_int8, mixed_precision
from captioning.errors import ReelcapError
from captioning.features.streams import FeatureConfig
from captioning.progress import say

MOST_WORDS, WORDS_A_CALL, MOST_TOKENS = 2000, 16, 32


def backbone_with_text(config: FeatureConfig) -> str | None:
    """The first, if the model sees its embedding. A file of the user's own may hold no text tower to match."""
    first = config.backbones[0]
    is_seen = not config.imported and (config.whole_frame or config.grid == 1)
    return first if is_seen and first in TRANSFORMERS and first not in config.weights else None


def word_meanings(backbone: str, words: Sequence[str]) -> Tensor:
    """[the first words, channels], of length 1. Kept where the cache can be written, as SigLIP takes minutes."""
    weights, tokens = find_weights(backbone), _tokenize(backbone, words[:MOST_WORDS])
    name = storage.value_digest([storage.file_digest(weights), tokens])
    kept = storage.cache_folder() / "meanings" / f"{name}.safetensors"
    with suppress(OSError):
        return load(storage.read_bytes(kept))["meanings"]
    say(f"Embedding {len(tokens):,} words")
    meanings = _embed(backbone, weights, tokens)
    with suppress(OSError, ReelcapError):
        storage.write_bytes(kept, save({"meanings": meanings}))
    return meanings


@torch.no_grad()
def _embed(backbone: str, weights: str, tokens: list[list[int]]) -> Tensor:
    device = torch.device("cpu")  # this is the driver, which leaves any GPU to the workers
    with fitting(backbone):
        tower = (ClipText if backbone == CLIP else SiglipText).load(weights)
    if gains_from_int8(device):
        tower.use_int8()
    order, parts = sorted(range(len(tokens)), key=lambda index: len(tokens[index])), []
    for _, alike in groupby((tokens[index] for index in order), len):
        for batch in torch.tensor(list(alike)).split(WORDS_A_CALL):
            with mixed_precision(device, not gains_from_int8(device)):
                parts.append(tower(batch).float())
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
