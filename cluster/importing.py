"""Bringing features that were made elsewhere into the store."""

from collections.abc import Sequence

import torch

from captioning import storage
from captioning.features.imported import read_imported
from captioning.features.store import FeatureStore
from captioning.features.streams import STORED_DTYPE, Stream


def import_features(ids: Sequence[str], location: str, store: FeatureStore, stream: Stream) -> dict[str, str]:
    """The key of each clip that has features there."""
    stored, keys = store.keys(stream), {}
    for clip, array in read_imported(location, ids):
        features = torch.tensor(array, dtype=STORED_DTYPE)
        if len(features) > stream.frames:
            features = features[(2 * torch.arange(stream.frames) + 1) * len(features) // (2 * stream.frames)]
        keys[clip] = storage.bytes_digest(str(features.shape).encode() + features.numpy().tobytes())
        if keys[clip] not in stored:
            store.write(stream, keys[clip], {"regions": features.contiguous()})
    return keys
