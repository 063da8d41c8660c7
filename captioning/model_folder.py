"""The model folder: `model.json`, and the safetensors files that it names by their digests.

`model.json` is written last and atomically, so a reader finds the old model or the new one, on S3 too.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import torch
from pydantic import Field, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from captioning import storage
from captioning.consensus import NOTICE, Memory
from captioning.describer import Describer
from captioning.device import best_device
from captioning.errors import ReelcapError
from captioning.features.streams import Digest, FeatureConfig, Stream
from captioning.forecast import Forecast
from captioning.model.config import FeatureShape, ModelConfig
from captioning.model.network import CaptionModel
from captioning.search import SearchConfig
from captioning.settings import Settings
from captioning.text import TextConfig
from captioning.vocabulary import Vocabulary

FORMAT_VERSION = 3
MANIFEST = "model.json"
WEIGHTS_FILE = re.compile(r"weights-[0-9a-f]{32}\.safetensors")


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    notice: str | None = None
    weights_digest: Digest
    streams: list[Stream] = Field(min_length=1)
    bundled_backbones: list[str]  # those trained with weights from a file, which the folder then holds too
    whole_frame: bool
    shape: FeatureShape
    model: ModelConfig
    text: TextConfig
    search: SearchConfig
    scores: dict[str, Any]
    vocabulary: list[str]
    trained_on: tuple[str, ...] = ()  # the feature store's keys of the training clips, which are digests

    @property
    def identity(self) -> str:
        """Changes whenever the captions could."""
        shaping = {
            name: value for name, value in self.as_read().items() if name not in ("scores", "trained_on")
        }
        return storage.value_digest(shaping)[:12]

    def as_read(self) -> dict[str, Any]:
        """Without the settings that its format did not have, so that a model keeps its identity for good."""
        return self.model_dump(mode="json", exclude_unset=True)

    def backbone_weights(self, folder: storage.Location) -> dict[str, str]:
        bundled = [stream for stream in self.streams if stream.backbone in self.bundled_backbones]
        return {stream.backbone: _weights_file(folder, stream.weights_digest) for stream in bundled}


def write_model(
    folder: storage.Location,
    describer: Describer,
    streams: list[Stream],
    features: FeatureConfig,
    text: TextConfig,
    scores: dict[str, Any],
    trained_on: Iterable[str] = (),
) -> None:
    tensors = {name: tensor.cpu() for name, tensor in describer.model.state_dict().items()}
    if memory := describer.memory:
        tensors |= _named("memory/", memory if describer.search.neighbours else Memory(memory.rarity))
    if describer.forecast and describer.search.forecast:
        tensors |= _named("forecast/", describer.forecast)
    weights = save(tensors)
    manifest = Manifest(
        notice=NOTICE if describer.search.neighbours else None,
        weights_digest=storage.bytes_digest(weights),
        streams=streams,
        bundled_backbones=sorted(features.weights),
        whole_frame=features.whole_frame,
        shape=describer.model.shape,
        model=describer.model.config,
        text=text,
        search=describer.search,
        scores=scores,
        vocabulary=describer.vocabulary.words,
        trained_on=tuple(sorted(set(trained_on))),
    )
    files = [_weights_file(folder, manifest.weights_digest)]
    storage.write_bytes(files[0], weights)
    for backbone, location in manifest.backbone_weights(folder).items():
        storage.write_bytes(location, storage.read_bytes(features.weights[backbone]))
        files.append(location)
    storage.write_json(f"{storage.absolute(folder)}/{MANIFEST}", manifest.model_dump(mode="json"))
    for name in filter(WEIGHTS_FILE.fullmatch, storage.names_in(folder)):
        if (location := f"{storage.absolute(folder)}/{name}") not in files:
            storage.filesystem(location).rm_file(location)


def read_manifest(folder: storage.Location) -> Manifest:
    try:
        content = storage.read_json(f"{storage.absolute(folder)}/{MANIFEST}")
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise ReelcapError(
                f"{folder} has model format {version}, and this reelcap reads {FORMAT_VERSION}; upgrade it"
            )
        return Manifest.model_validate(content)
    except (FileNotFoundError, NotADirectoryError):
        inside_run = storage.exists(f"{storage.absolute(folder)}/model/{MANIFEST}")
        hint = f"; the run's model is {folder}/model" if inside_run else ""
        raise ReelcapError(f"{folder} is not a model folder: it has no {MANIFEST}{hint}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(folder, f"{MANIFEST} at {'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (json.JSONDecodeError, UnicodeError, RecursionError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{MANIFEST} cannot be read") from error


def read_model(folder: storage.Location) -> tuple[Manifest, Describer]:
    manifest = read_manifest(folder)
    try:
        weights = storage.read_bytes(_weights_file(folder, manifest.weights_digest))
    except FileNotFoundError:
        raise _damaged(folder, "its weights file is missing") from None
    if storage.bytes_digest(weights) != manifest.weights_digest:
        raise _damaged(folder, "its weights file is cut short or changed")
    try:
        # Sizes in the manifest get no memory until the weights have confirmed them.
        with torch.device("meta"):
            model = CaptionModel(manifest.model, manifest.shape, len(manifest.vocabulary))
        tensors = load(weights)
        memory, forecast = _take("memory/", tensors, Memory), _take("forecast/", tensors, Forecast)
        model.load_state_dict(tensors, assign=True)
    except (RuntimeError, SafetensorError, TypeError) as error:
        raise _damaged(folder, f"its weights do not fit the settings in {MANIFEST}") from error
    model = model.to(best_device()).eval()
    return manifest, Describer(
        model, Vocabulary(manifest.vocabulary), manifest.search, manifest.text.max_words, memory, forecast
    )


def _named(prefix: str, part: Memory | Forecast) -> dict[str, Tensor]:
    tensors = {prefix + field.name: getattr(part, field.name) for field in fields(part)}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def _take(prefix: str, tensors: dict[str, Tensor], kind: type) -> Any:
    own = {name.removeprefix(prefix): tensors.pop(name) for name in list(tensors) if name.startswith(prefix)}
    return kind(**own) if own else None


def _weights_file(folder: storage.Location, digest: str) -> str:
    return f"{storage.absolute(folder)}/weights-{digest}.safetensors"


def _damaged(folder: storage.Location, cause: str) -> ReelcapError:
    return ReelcapError(f"the model folder {folder} is damaged: {cause}")
