"""From DATA to a checked data set whose features are all in the store."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from captioning import storage
from captioning.datasets.check import check_dataset, require_usable
from captioning.datasets.clips import Dataset, report
from captioning.errors import ReelcapError
from captioning.features.store import StoredFeatures, clip_key
from captioning.features.streams import IMPORTED, FeatureConfig
from captioning.progress import say
from captioning.text import TextConfig
from cluster.extraction import extract_missing
from cluster.resources import ResourceConfig
from cluster.runtime import Cluster
from cluster.survey import survey_videos


@dataclass(frozen=True)
class Prepared:
    dataset: Dataset
    keys: dict[str, str]  # in the feature store, by clip id
    features: StoredFeatures


def store_location(
    features: storage.Location | None, run: storage.Location | None = None
) -> storage.Location:
    """A run on S3 keeps its features there by default, since its workers may share no disk."""
    if features:
        return features
    return (
        f"{storage.absolute(run)}/features"
        if run and storage.is_remote(run)
        else storage.cache_folder() / "features"
    )


def prepare(
    cluster: Cluster,
    dataset: Dataset,
    features: StoredFeatures,
    source: FeatureConfig,
    text: TextConfig,
    resources: ResourceConfig,
    ignore: Collection[str] = (),
) -> Prepared:
    """`source` says where weights or imported features lie. `ignore` holds kinds of problem to pass over."""
    require_usable(dataset, ignore)
    inputs = {
        "--videos": next((clip.video.location for clip in dataset.clips if clip.video), None),
        "features.imported": source.imported,
    } | {f"features.weights.{backbone}": file for backbone, file in source.weights.items()}
    cluster.require_shared(inputs, {"--features": features.store.root})
    if features.streams[0].backbone == IMPORTED:
        checked, keys = _import(cluster, dataset, features, source.imported, text)
    else:
        videos = [clip.video for clip in dataset.clips if clip.video]
        if len(videos) < len(dataset.clips):
            raise ReelcapError("give the folder of videos with --videos")
        digests, unreadable = survey_videos(cluster, videos, features.store)
        checked = check_dataset(dataset, text, unreadable, digests)
        require_usable(checked, ignore)
        keys = {
            clip.id: clip_key(digests[clip.video.location], clip.start, clip.end)
            for clip in checked.clips
            if clip.video
        }
        errors = extract_missing(
            cluster, checked.clips, digests, features.store, features.streams, source.weights, resources
        )
        if errors:
            failed = {clip: errors[key] for clip, key in keys.items() if key in errors}
            checked = check_dataset(
                _without(dataset, failed, "Clips that could not be decoded"), text, unreadable, digests
            )
    require_usable(checked, ignore)
    for problem in checked.problems:
        if problem.kind not in ignore:
            say(problem.message)
    return Prepared(checked, keys, features)


def _import(
    cluster: Cluster, dataset: Dataset, features: StoredFeatures, location: str | None, text: TextConfig
) -> tuple[Dataset, dict[str, str]]:
    from cluster.importing import import_features  # h5py is slow to import

    if location is None:
        raise ReelcapError(
            "this model was trained on imported features and cannot read videos; give --imported FILE"
        )
    job = partial(import_features, location=location, store=features.store, stream=features.streams[0])
    (keys,) = cluster.map(job, [[clip.id for clip in dataset.clips]])
    absent = {clip.id: f"not in {location}" for clip in dataset.clips if clip.id not in keys}
    return check_dataset(_without(dataset, absent, "Clips without features"), text), keys


def _without(dataset: Dataset, causes: Mapping[str, str], what: str) -> Dataset:
    return replace(
        dataset,
        clips=[clip for clip in dataset.clips if clip.id not in causes],
        problems=dataset.problems
        + report("no_features", f"{what}, skipped", [f"{clip} ({cause})" for clip, cause in causes.items()]),
        missing_clips=dataset.missing_clips + len(causes),
    )
