"""Finding a backbone's weights: the user's file, a staged folder, or the publisher."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import huggingface_hub
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from captioning import storage
from captioning.backbones.networks import (
    CLIP,
    POOLED_NETWORKS,
    SIGLIP,
    SMALL_SIGLIP,
    pooled_network,
    timm_name,
)
from captioning.errors import ReelcapError

STAGED_FOLDER_VARIABLE = "REELCAP_WEIGHTS"
VLM, VLM_REPOSITORY = "smolvlm2", "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
VLM_FILES = [
    "model.safetensors",
    *(
        f"{name}.json"
        for name in (
            "chat_template",
            "config",
            "generation_config",
            "preprocessor_config",
            "processor_config",
            "tokenizer",
            "tokenizer_config",
        )
    ),
]
TOKENIZER = "tokenizer.json"
HUB_FILES = {
    CLIP: ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
    **dict.fromkeys([SIGLIP, SMALL_SIGLIP], ("google/siglip2-base-patch16-224", "model.safetensors")),
}


def find_weights(backbone: str, given: str | None = None) -> str:
    """The path of a local safetensors file. There is no fallback to random weights."""
    if not (location := given or _staged(backbone, "weights", _file_name(backbone))):
        return _download(backbone)
    if not storage.exists(location):
        raise ReelcapError(f"no weights for {backbone} at {location}")
    path = storage.cached_copy(location)
    try:
        with safe_open(path, "pt"):
            return path
    except (SafetensorError, OSError) as error:
        raise ReelcapError(f"{location} is not a safetensors file; pickled weights are not opened") from error


def find_tokenizer(backbone: str) -> str:
    location = _staged(backbone, "tokenizer", f"{backbone}.{TOKENIZER}")
    return storage.cached_copy(location) if location else _download_tokenizer(backbone)


def _staged(backbone: str, kind: str, name: str) -> str | None:
    if not (folder := os.environ.get(STAGED_FOLDER_VARIABLE)):
        return None
    if not storage.exists(f"{folder}/{name}"):
        raise ReelcapError(
            f"no {kind} for {backbone} at {folder}/{name}; run `reelcap weights {backbone} --out {folder}`"
        )
    return f"{folder}/{name}"


def find_vlm() -> str:
    """A local folder with the vision-language model."""
    if not (staged_folder := os.environ.get(STAGED_FOLDER_VARIABLE)):
        return _download_vlm()
    folder = f"{storage.absolute(staged_folder)}/{VLM}"
    if not set(VLM_FILES) <= set(storage.names_in(folder)):
        raise ReelcapError(
            f"no {VLM} at {folder}; stage it with `reelcap weights {VLM} --out {staged_folder}`"
        )
    if not storage.is_remote(folder):
        return folder
    copy = str(storage.cache_folder() / "weights" / VLM)
    _copy_vlm(folder, copy)
    return copy


def stage_weights(backbone: str, folder: str) -> str:
    if backbone == VLM:
        _copy_vlm(_download_vlm(), target := f"{storage.absolute(folder)}/{VLM}")
        return target
    target = f"{storage.absolute(folder)}/{_file_name(backbone)}"
    storage.write_bytes(target, storage.read_bytes(_download(backbone)))
    if backbone in HUB_FILES:
        tokenizer = storage.read_bytes(_download_tokenizer(backbone))
        storage.write_bytes(f"{storage.absolute(folder)}/{backbone}.{TOKENIZER}", tokenizer)
    return target


def _copy_vlm(source: str, target: str) -> None:
    for name in set(VLM_FILES) - set(storage.names_in(target)):
        storage.write_bytes(f"{target}/{name}", storage.read_bytes(f"{source}/{name}"))


def _download_vlm() -> str:
    with _downloading(VLM):
        return os.path.commonpath([_from_hub(VLM_REPOSITORY, name) for name in VLM_FILES])


def _download_tokenizer(backbone: str) -> str:
    with _downloading(f"the tokenizer of {backbone}"):
        return _from_hub(HUB_FILES[backbone][0], TOKENIZER)


@contextmanager
def _downloading(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0][:120]
        raise ReelcapError(
            f"cannot download {what} ({cause}); give a folder in {STAGED_FOLDER_VARIABLE}"
        ) from error


def _file_name(backbone: str) -> str:
    return f"{backbone}.safetensors"


def _download(backbone: str) -> str:
    try:
        if backbone in POOLED_NETWORKS:
            return _from_url(backbone, pooled_network(backbone).url)
        if backbone in HUB_FILES:
            return _from_hub(*HUB_FILES[backbone])
        import timm

        published = timm.get_pretrained_cfg(timm_name(backbone))
        if published is not None and published.hf_hub_id:
            stem = os.path.splitext(published.hf_hub_filename or "model")[0]
            return _from_hub(published.hf_hub_id, f"{stem.replace('pytorch_', '')}.safetensors")
        if published is not None and published.url:
            return _from_url(backbone, str(published.url))
        cause = "none are published"
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0][:120]
    raise ReelcapError(
        f"cannot download the weights of {backbone} ({cause}); "
        f"give a file with --set features.weights.{backbone}=FILE, or a folder in {STAGED_FOLDER_VARIABLE}"
    )


def _from_hub(repository: str, name: str) -> str:
    # The cached file comes first: it needs no network, and features must not change when the hub does.
    with suppress(FileNotFoundError):
        return huggingface_hub.hf_hub_download(repository, name, local_files_only=True)
    return huggingface_hub.hf_hub_download(repository, name)


def _from_url(backbone: str, url: str) -> str:
    converted = storage.cache_folder() / "weights" / _file_name(backbone)
    if not converted.exists():
        state = torch.hub.load_state_dict_from_url(url, map_location="cpu", weights_only=True)
        storage.write_bytes(
            converted, save({name: tensor.contiguous().clone() for name, tensor in state.items()})
        )
    return str(converted)
