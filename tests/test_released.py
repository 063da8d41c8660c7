"""What earlier releases stored still opens. `released/N` was written by the last commit with format N."""

import shutil
from pathlib import Path

import pytest
import torch

import reelcap
from captioning import storage
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.model_folder import read_manifest
from reelcap.config import load_config
from tests.without_ray import prepare_without_ray, train_without_ray
from training.checkpoint import read_history

OLD = Path(__file__).with_name("released") / "1"
EXPECTED = storage.read_json(OLD / "expected.json")


def test_a_model_and_a_feature_store():
    captioner = reelcap.Captioner.load(OLD / "model")
    stored = StoredFeatures(FeatureStore(OLD / "features"), captioner.manifest.streams, True)
    for video, caption in zip(sorted(OLD.glob("videos/*")), EXPECTED["captions"], strict=True):
        assert captioner.caption(video) == caption
        old, fresh = stored(storage.file_digest(video)).float(), captioner.features(video).float()
        assert torch.cosine_similarity(old, fresh, dim=2).min() > 0.995


def test_a_model_keeps_its_identity_through_a_live_folder(tiny_model, tmp_path):
    assert reelcap.promote(OLD / "model", to=tmp_path) == EXPECTED["identity"]
    assert read_manifest(tmp_path).identity == EXPECTED["identity"]
    reelcap.promote(tiny_model, to=tmp_path)
    assert reelcap.rollback(tmp_path) == EXPECTED["identity"]


def test_a_run_resumes_with_the_preset_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.setenv("REELCAP_CACHE", str(shutil.copytree(OLD, tmp_path / "old")))
    command = OLD / "videos", OLD / "captions.csv", tmp_path / "old/run"
    for _ in range(2):
        train_without_ray(*command, EXPECTED["settings"])
    losses = [epoch.loss for epoch in read_history(str(tmp_path / "old/run"))]
    assert losses[:2] == EXPECTED["losses"][:2]
    assert losses == pytest.approx(EXPECTED["losses"], rel=0.02)
    with pytest.raises(reelcap.ReelcapError, match=r"train\.draws_per_clip was None and is now 1"):
        prepare_without_ray(*command, [*EXPECTED["settings"], "train.draws_per_clip=1"])


def test_a_trial_keeps_its_folder():
    recipe = load_config(None, None, EXPECTED["settings"], run_format=1).recipe
    assert storage.value_digest(recipe.naming())[:8] == EXPECTED["trial_folder"]
