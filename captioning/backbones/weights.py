"""Finding a backbone's weights: the user's file, a staged folder, or the publisher."""

import os
from contextlib import suppress

import huggingface_hub
import timm
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from captioning import storage
from captioning.backbones.networks import CLIP, POOLED_NETWORKS, SIGLIP, SMALL_SIGLIP, timm_name
from captioning.errors import ReelcapError

STAGED_FOLDER_VARIABLE = "REELCAP_WEIGHTS"
HUB_FILES = {
    CLIP: ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
    **dict.fromkeys([SIGLIP, SMALL_SIGLIP], ("google/siglip2-base-patch16-224", "model.safetensors")),
}


def find_weights(backbone: str, given: str | None = None) -> str:
    """The path of a local safetensors file. There is no fallback to random weights."""
    staged_folder = os.environ.get(STAGED_FOLDER_VARIABLE)
    if given is None and not staged_folder:
        return _download(backbone)
    location = given or f"{staged_folder}/{_file_name(backbone)}"
    if not storage.exists(location):
        hint = "" if given else f"; stage them with `reelcap weights {backbone} --out {staged_folder}`"
        raise ReelcapError(f"no weights for {backbone} at {location}{hint}")
    path = storage.cached_copy(location)
    try:
        with safe_open(path, "pt"):
            return path
    except (SafetensorError, OSError) as error:
        raise ReelcapError(f"{location} is not a safetensors file; pickled weights are not opened") from error


def stage_weights(backbone: str, folder: str) -> str:
    target = f"{storage.absolute(folder)}/{_file_name(backbone)}"
    storage.write_bytes(target, storage.read_bytes(_download(backbone)))
    return target


def _file_name(backbone: str) -> str:
    return f"{backbone}.safetensors"


def _download(backbone: str) -> str:
    try:
        if backbone in POOLED_NETWORKS:
            return _from_url(backbone, POOLED_NETWORKS[backbone].url)
        if backbone in HUB_FILES:
            return _from_hub(*HUB_FILES[backbone])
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
