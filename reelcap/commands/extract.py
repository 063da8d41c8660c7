from collections.abc import Mapping

from captioning.datasets.check import ONLY_FOR_TRAINING
from captioning.datasets.read import Captions, read_dataset
from captioning.storage import Location
from cluster.runtime import Cluster
from reelcap.config import Overrides, load_config
from reelcap.fitting import stored_features
from reelcap.preparation import prepare, store_location


def extract(
    *,
    videos: Location | None = None,
    captions: Captions,
    features: Location | None = None,
    preset: str | None = None,
    config: Location | None = None,
    settings: Overrides = (),
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> int:
    """Fills the feature store. Returns how many of the clips now have features there."""
    chosen, dataset = load_config(preset, config, settings), read_dataset(captions, videos, columns)
    stored = stored_features(chosen, store_location(features))
    with Cluster(address) as cluster:
        prepared = prepare(
            cluster, dataset, stored, chosen.features, chosen.text, chosen.resources, ONLY_FOR_TRAINING
        )
    return len(prepared.dataset.clips)
