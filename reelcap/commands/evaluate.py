from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from captioning.datasets.check import ONLY_FOR_TRAINING
from captioning.datasets.clips import Clip, Dataset
from captioning.datasets.read import Captions, read_dataset
from captioning.errors import ReelcapError
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.features.streams import FeatureConfig
from captioning.metrics.scores import clip_ciders, paired_difference, score_each
from captioning.model_folder import Manifest, read_model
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
    against: Location | None = None,
    worst: int = 0,
    features: Location | None = None,
    imported: Location | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """The model's scores on one split, or on "all" clips. Unless it is "train", only on clips new to it.

    With `against`, both models are scored and compared, on the clips that are new to both.
    `worst` is how many of the clips with the lowest CIDEr to list.
    """
    folders = [model] if against is None else [model, against]
    manifests, describers = zip(*map(read_model, folders), strict=True)
    dataset = _only(split, read_dataset(captions, videos, columns))
    store = FeatureStore(store_location(features, model))
    with Cluster(address) as cluster:
        prepared = []
        for folder, manifest in zip(folders, manifests, strict=True):
            source = FeatureConfig(
                weights=manifest.backbone_weights(folder), imported=str(imported) if imported else None
            )
            stored = StoredFeatures(store, manifest.streams, manifest.whole_frame)
            prepared.append(
                prepare(cluster, dataset, stored, source, manifest.text, ResourceConfig(), ONLY_FOR_TRAINING)
            )
        readable = {clip.id for clip in prepared[-1].dataset.clips}
        clips = [clip for clip in prepared[0].dataset.clips if clip.id in readable]
        if split != "train" or against is not None:
            clips = _unseen(clips, prepared, manifests)
        written = [caption_clips(cluster, *pair, clips) for pair in zip(describers, prepared, strict=True)]

    references = [clip.captions for clip in clips]
    scores, *others = score_each([(own, references) for own in written])
    ciders = [clip_ciders(own, references) for own in written]
    worst_clips = [
        {
            "clip": clips[index].id,
            "cider": float(ciders[0][index]),
            "caption": written[0][index],
            "reference": references[index][0],
        }
        for index in ciders[0].argsort(kind="stable")[: max(worst, 0)]
    ]
    if worst_clips:
        scores["worst"] = worst_clips
    if others:
        scores["against"] = {"scores": others[0], **paired_difference(*ciders)}
    return scores


def _only(split: str, dataset: Dataset) -> Dataset:
    clips = dataset.to_score_against() if split == "all" else dataset.split(split)
    if not clips:
        raise ReelcapError(f"there are no {split} clips; choose train, val, test or all with --split")
    # Clips missing from other splits say nothing about this one, so only their share of the count is kept.
    return replace(
        dataset, clips=clips, missing_clips=dataset.missing_clips * len(clips) // len(dataset.clips)
    )


def _unseen(clips: list[Clip], prepared: list[Prepared], manifests: tuple[Manifest, ...]) -> list[Clip]:
    trained_on = {key for manifest in manifests for key in manifest.trained_on}
    unseen = [clip for clip in clips if all(own.keys[clip.id] not in trained_on for own in prepared)]
    who = "the model" if len(manifests) == 1 else "one of the models"
    if not unseen:
        hint = "; see --split train" if len(manifests) == 1 else ""
        raise ReelcapError(f"{who} was trained on all these clips, so a score would mislead{hint}")
    if seen := len(clips) - len(unseen):
        say(f"{seen:,} clips are left out, because {who} was trained on them")
    return unseen
