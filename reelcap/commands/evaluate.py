from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from captioning.datasets.check import ONLY_FOR_TRAINING
from captioning.datasets.clips import Clip
from captioning.datasets.read import Captions, read_dataset
from captioning.errors import ReelcapError
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.features.streams import FeatureConfig
from captioning.metrics.scores import score_captions
from captioning.model_folder import read_model
from captioning.progress import say
from captioning.storage import Location
from cluster.resources import ResourceConfig
from cluster.runtime import Cluster
from reelcap.preparation import Prepared, prepare, store_location
from reelcap.scoring import caption_clips


def evaluate(
    model: Location,
    *,
    videos: Location | None = None,
    captions: Captions,
    split: str = "test",
    features: Location | None = None,
    imported: Location | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """The model's scores on one split, or on "all" clips. Unless it is "train", only on clips new to it."""
    manifest, describer = read_model(model)
    dataset = read_dataset(captions, videos, columns)
    clips = dataset.clips if split == "all" else dataset.split(split)
    if not clips:
        raise ReelcapError(f"there are no {split} clips; choose train, val, test or all with --split")
    stored = StoredFeatures(
        FeatureStore(store_location(features, model)), manifest.streams, manifest.whole_frame
    )
    source = FeatureConfig(
        weights=manifest.backbone_weights(model), imported=str(imported) if imported else None
    )
    # Clips missing from other splits say nothing about this one, so only their share of the count is kept.
    chosen = replace(
        dataset, clips=clips, missing_clips=dataset.missing_clips * len(clips) // len(dataset.clips)
    )
    with Cluster(address) as cluster:
        prepared = prepare(
            cluster, chosen, stored, source, manifest.text, ResourceConfig(), ONLY_FOR_TRAINING
        )
        clips = prepared.dataset.clips if split == "train" else _unseen(prepared, set(manifest.trained_on))
        predictions = caption_clips(cluster, describer, prepared, clips)
    return score_captions(predictions, [clip.captions for clip in clips])


def _unseen(prepared: Prepared, trained_on: set[str]) -> list[Clip]:
    clips = [clip for clip in prepared.dataset.clips if prepared.keys[clip.id] not in trained_on]
    if not clips:
        raise ReelcapError(
            "the model was trained on all these clips, so a score would mislead; see --split train"
        )
    if seen := len(prepared.dataset.clips) - len(clips):
        say(f"{seen:,} clips are left out, because the model was trained on them")
    return clips
