"""What earlier releases stored still opens. `released/N` was written by the last commit with format N."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import reelcap
from captioning import storage
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.model_folder import read_manifest
from reelcap.config import load_config
from tests.without_ray import prepare_without_ray, train_without_ray
from training.checkpoint import read_history

FIRST = Path(__file__).with_name("released") / "1"  # it holds the videos and the feature store of all


@pytest.fixture(params=[1, 2])
def old(request):
    folder = FIRST.with_name(str(request.param))
    return SimpleNamespace(format=request.param, folder=folder, **storage.read_json(folder / "expected.json"))


def test_a_model_and_a_feature_store(old):
    captioner = reelcap.Captioner.load(old.folder / "model")
    stored = StoredFeatures(FeatureStore(FIRST / "features"), captioner.manifest.streams, True)
    for video, caption in zip(sorted(FIRST.glob("videos/*")), old.captions, strict=True):
        assert captioner.caption(video) == caption
        then, fresh = stored(storage.file_digest(video)).float(), captioner.features(video).float()
        assert torch.cosine_similarity(then, fresh, dim=2).min() > 0.995


def test_a_model_keeps_its_identity_through_a_live_folder(old, tiny_model, tmp_path):
    assert reelcap.promote(old.folder / "model", to=tmp_path) == old.identity
    assert read_manifest(tmp_path).identity == old.identity
    reelcap.promote(tiny_model, to=tmp_path)
    assert reelcap.rollback(tmp_path) == old.identity


def test_a_run_resumes_with_the_preset_that_it_began_with(old, tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_CACHE", str(shutil.copytree(FIRST, tmp_path / "cache")))
    run = shutil.copytree(old.folder / "run", tmp_path / "run")
    command = FIRST / "videos", FIRST / "captions.csv", run
    for _ in range(2):
        train_without_ray(*command, old.settings)
    losses = [epoch.loss for epoch in read_history(str(run))]
    assert losses[:2] == old.losses[:2]
    assert losses == pytest.approx(old.losses, rel=0.02)
    assert read_manifest(run / "model").search == read_manifest(old.folder / "model").search
    with pytest.raises(reelcap.ReelcapError, match=r"search\.forecast was False and is now True"):
        prepare_without_ray(*command, [*old.settings, "search.forecast=true"])


def test_a_trial_keeps_its_folder(old):
    recipe = load_config(None, None, old.settings, run_format=old.format).recipe
    assert storage.value_digest(recipe.naming())[:8] == old.trial_folder


def test_other_presets_are_as_they_were():
    best = load_config("best", run_format=2)
    assert best.features.backbones == ["siglip2-b16-160", "clip-b32"]
    assert (best.search.neighbours, best.search.samples, best.search.forecast) == (32, 128, False)
    skips = [load_config("att-bil-sl-reduced", run_format=old).model.encoder_skip for old in (1, 2, None)]
    assert skips == [False, True, True]
