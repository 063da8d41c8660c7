"""The stages that `train` and `tune` share: everything before the fit, and everything after it."""

from dataclasses import dataclass
from typing import Any

from captioning import storage
from captioning.datasets.clips import Dataset
from captioning.describer import Describer
from captioning.features.extractor import resolve_streams
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.metrics.scores import score_each
from captioning.model.network import check_model
from captioning.model_folder import write_model
from captioning.progress import say
from cluster.runtime import Cluster
from reelcap import run_folder
from reelcap.config import Config
from reelcap.preparation import Prepared, prepare, store_location
from reelcap.scoring import caption_clips
from training.batches import TrainingData


@dataclass(frozen=True)
class Run:
    cluster: Cluster
    folder: str
    config: Config
    prepared: Prepared
    data: TrainingData
    regions: int


@dataclass(frozen=True)
class Outcome:
    metrics: dict[str, Any]  # SCORES by split, or None for a split with no clips
    captions: dict[str, str]  # of the validation and test clips, by id


def stored_features(config: Config, location: storage.Location) -> StoredFeatures:
    return StoredFeatures(
        FeatureStore(location), resolve_streams(config.features), config.features.whole_frame
    )


def begin(
    command: str,
    cluster: Cluster,
    dataset: Dataset,
    config: Config,
    out: storage.Location,
    features: storage.Location | None,
) -> Run:
    folder, facts = storage.absolute(out), run_folder.settings_facts(command, config)
    run_folder.require_same(folder, facts)
    regions = config.features.grid**2
    check_model(config.model, 2 if config.features.imported else regions)
    stored = stored_features(config, store_location(features, out))
    prepared = prepare(cluster, dataset, stored, config.features, config.text, config.resources)
    data = TrainingData.of(prepared.dataset, prepared.keys, stored, config.text)
    if config.features.imported:
        regions = stored(data.train[0].key).shape[1]
        check_model(config.model, regions)
    run_folder.claim(folder, facts | run_folder.data_facts(prepared))
    return Run(cluster, folder, config, prepared, data, regions)


def finish(run: Run, describer: Describer) -> Outcome:
    """Scores the chosen model, and only now on the test clips. Writes the model folder and `metrics.json`."""
    say("Scoring")
    clips = [clip for clip in run.prepared.dataset.clips if clip.split != "train"]
    captions = dict(
        zip(
            (clip.id for clip in clips),
            caption_clips(run.cluster, describer, run.prepared, clips),
            strict=True,
        )
    )
    splits = {name: clips for name in ("val", "test") if (clips := run.prepared.dataset.split(name))}
    sets = [
        ([captions[clip.id] for clip in clips], [clip.captions for clip in clips])
        for clips in splits.values()
    ]
    metrics = {"val": None, "test": None} | dict(zip(splits, score_each(sets), strict=True))
    streams = list(run.prepared.features.streams)
    write_model(f"{run.folder}/model", describer, streams, run.config.features, run.config.text, metrics)
    storage.write_json(f"{run.folder}/metrics.json", metrics)
    return Outcome(metrics, captions)
