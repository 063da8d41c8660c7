"""Attentions from a file of the user's own. Only the user names that file, never a model folder."""

import functools
import os
import runpy

from torch import nn

from captioning import storage
from captioning.errors import ReelcapError
from captioning.model.attention import ATTENTIONS

PLUGIN_VARIABLE = "REELCAP_PLUGIN"


@functools.cache
def plugin_attentions(location: str) -> dict[str, type[nn.Module]]:
    with storage.local_copy(location) as path:
        attentions = runpy.run_path(path).get("ATTENTIONS")
    if not isinstance(attentions, dict):
        raise ReelcapError(f'{location} must name its attentions, as in ATTENTIONS = {{"G": Gate}}')
    return {name.upper(): attention for name, attention in attentions.items()}


def attention_class(name: str) -> type[nn.Module]:
    location = os.environ.get(PLUGIN_VARIABLE)
    known = (plugin_attentions(location) if location else {}) | ATTENTIONS
    if name not in known:
        raise ReelcapError(
            f"attention {name!r} is not one of {', '.join(known)}; for your own, set {PLUGIN_VARIABLE} to its file"
        )
    return known[name]
