"""The stages that `train` and `tune` share: everything before the fit, and everything after it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from captioning import storage
from captioning.backbones.meanings import backbone_with_text, word_meanings
from captioning.backbones.weights import find_tokenizer
from captioning.consensus import NOTICE
from captioning.datasets.clips import Dataset
from captioning.describer import Describer
from captioning.features.extractor import resolve_streams
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.metrics.scores import score_each
from captioning.model.network import check_model
from captioning.model_folder import write_model
from captioning.progress import say
from cluster.resources import ResourceConfig, plan_extractors, plan_training, plan_trials
from cluster.runtime import Cluster
from reelcap import run_folder
from reelcap.config import Config
from reelcap.preparation import Prepared, prepare, store_location
from reelcap.run_lock import hold_run
from reelcap.scoring import caption_clips
from training.batches import TrainingData
from training.loop import best_describer
from training.recipe import Recipe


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


@contextmanager
def open_run(
    command: str,
    address: str | None,
    dataset: Dataset,
    config: Config,
    out: storage.Location,
    features: storage.Location | None,
) -> Iterator[Run]:
    with hold_run(out), Cluster(address) as cluster:
        if config.resources != ResourceConfig():  # what can never be placed is refused before any work
            cluster.start()
            plan_extractors(config.resources)
            (plan_trials if command == "tune" else plan_training)(config.resources)
        cluster.require_shared({}, {"--out": out})
        yield begin(command, cluster, dataset, config, out, features)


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
    if config.search.neighbours:
        say(f"{NOTICE} `--set search.neighbours=0` leaves them out.")
    regions = config.features.grid**2
    check_model(config.model, 2 if config.features.imported else regions)
    stored = stored_features(config, store_location(features, out))
    with_text = config.search.forecast and backbone_with_text(config.features)
    if with_text:
        find_tokenizer(with_text)  # so that a missing one fails before any work
    prepared = prepare(cluster, dataset, stored, config.features, config.text, config.resources)
    data = TrainingData.of(prepared.dataset, prepared.keys, stored, config.text)
    if config.features.imported:
        (regions,) = cluster.map(lambda key: stored(key).shape[1], [data.train[0].key])
        check_model(config.model, regions)
    run_folder.claim(folder, facts | run_folder.data_facts(prepared))
    if with_text:
        data = replace(data, meanings=word_meanings(with_text, data.vocabulary.words))
    return Run(cluster, folder, config, prepared, data, regions)


def load_best(run: Run, recipe: Recipe, folder: str) -> Describer:
    """On a worker, since building a model reads a clip's features for their shape."""
    (describer,) = run.cluster.map(partial(_best_on_cpu, recipe, run.data), [folder])
    return describer


def _best_on_cpu(recipe: Recipe, data: TrainingData, folder: str) -> Describer:
    describer = best_describer(recipe, data, folder)
    describer.model.cpu()  # the driver may have no GPU to unpickle it on
    return describer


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
    streams, trained_on = list(run.prepared.features.streams), (example.key for example in run.data.train)
    write_model(
        f"{run.folder}/model", describer, streams, run.config.features, run.config.text, metrics, trained_on
    )
    storage.write_json(f"{run.folder}/metrics.json", metrics)
    return Outcome(metrics, captions)
