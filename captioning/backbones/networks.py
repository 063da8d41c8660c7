"""Which network a backbone's name stands for."""

import difflib
from collections.abc import Callable
from functools import partial

import timm
from safetensors.torch import load_file
from torch import nn

from captioning.backbones.detector import Detector
from captioning.backbones.i3d import I3D
from captioning.backbones.image import ClipNetwork, ImageNetwork
from captioning.backbones.siglip import SiglipNetwork
from captioning.errors import ReelcapError

CLIP, SIGLIP, SMALL_SIGLIP = "clip-b32", "siglip2-b16", "siglip2-b16-160"
TIMM_NAMES = {
    CLIP: "vit_base_patch32_clip_quickgelu_224.openai",
    SIGLIP: "vit_base_patch16_siglip_224",
    SMALL_SIGLIP: "vit_base_patch16_siglip_224",
    "inception-v3": "inception_v3.tv_in1k",
    "vgg16": "vgg16.tv_in1k",
    "xception": "legacy_xception.tf_in1k",
}
IMAGE_NETWORKS: dict[str, Callable[[str, str | None], ImageNetwork]] = {
    CLIP: ClipNetwork,
    SIGLIP: SiglipNetwork,
    SMALL_SIGLIP: partial(SiglipNetwork, size=160),
}
POOLED_NETWORKS: dict[str, type[I3D] | type[Detector]] = {"i3d": I3D, "faster-rcnn": Detector}


def timm_name(backbone: str) -> str:
    name = TIMM_NAMES.get(backbone, backbone)
    if not timm.is_model(name):
        nearest = difflib.get_close_matches(
            backbone, [*TIMM_NAMES, *POOLED_NETWORKS, *timm.list_models()], 1, 0
        )
        raise ReelcapError(f"unknown backbone {backbone!r}; the nearest is {nearest[0]!r}")
    return name


def build_network(backbone: str, weights_file: str | None) -> nn.Module:
    """A network with `size` and `window`, which gives an embedding, or an embedding and a feature map."""
    try:
        if backbone not in POOLED_NETWORKS:
            return IMAGE_NETWORKS.get(backbone, ImageNetwork)(timm_name(backbone), weights_file)
        network = POOLED_NETWORKS[backbone]()
        if weights_file is not None:
            network.load_state_dict(load_file(weights_file))
        return network.eval()
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ReelcapError(f"the weights for {backbone} do not fit its architecture: {cause}") from error
