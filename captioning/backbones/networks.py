"""Which network a backbone's name stands for. timm and torchvision take seconds to import, so they come late."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from safetensors.torch import load_file
from torch import nn

from captioning.backbones.clip import Clip
from captioning.backbones.siglip import Siglip
from captioning.errors import ReelcapError

CLIP, SIGLIP, SMALL_SIGLIP = "clip-b32", "siglip2-b16", "siglip2-b16-160"
TRANSFORMERS: dict[str, Callable[[str | None], nn.Module]] = {
    CLIP: Clip.load,
    SIGLIP: Siglip.load,
    SMALL_SIGLIP: partial(Siglip.load, size=160),
}
POOLED_NETWORKS = ("i3d", "faster-rcnn")
TIMM_NAMES = {
    "inception-v3": "inception_v3.tv_in1k",
    "vgg16": "vgg16.tv_in1k",
    "xception": "legacy_xception.tf_in1k",
}


def pooled_network(backbone: str) -> Any:
    from captioning.backbones.detector import Detector
    from captioning.backbones.i3d import I3D

    return I3D if backbone == "i3d" else Detector


def timm_name(backbone: str) -> str:
    import timm

    name = TIMM_NAMES.get(backbone, backbone)
    if not timm.is_model(name):
        known = [*TRANSFORMERS, *TIMM_NAMES, *POOLED_NETWORKS, *timm.list_models()]
        (nearest,) = difflib.get_close_matches(backbone, known, 1, 0)
        raise ReelcapError(f"unknown backbone {backbone!r}; the nearest is {nearest!r}")
    return name


def build_network(backbone: str, weights_file: str | None) -> nn.Module:
    """A network with `size` and `window`, which gives an embedding, or an embedding and a feature map."""
    with fitting(backbone):
        if backbone in TRANSFORMERS:
            return TRANSFORMERS[backbone](weights_file)
        if backbone not in POOLED_NETWORKS:
            from captioning.backbones.image import ImageNetwork

            return ImageNetwork(timm_name(backbone), weights_file)
        network = pooled_network(backbone)()
        if weights_file is not None:
            network.load_state_dict(load_file(weights_file))
        return network.eval()


@contextmanager
def fitting(backbone: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError) as error:
        cause = " ".join(str(error).split())[:200]
        raise ReelcapError(f"the weights for {backbone} do not fit its architecture: {cause}") from error
