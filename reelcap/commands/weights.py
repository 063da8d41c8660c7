from collections.abc import Sequence

from captioning import storage
from captioning.backbones.weights import stage_weights


def weights(backbones: str | Sequence[str], *, out: storage.Location) -> list[str]:
    """Downloads the backbones' weights into a folder that REELCAP_WEIGHTS can name. Returns the files."""
    names = [backbones] if isinstance(backbones, str) else backbones
    return [stage_weights(name, storage.absolute(out)) for name in names]
