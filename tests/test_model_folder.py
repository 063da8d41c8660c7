import json
import shutil

import pytest
import torch

import reelcap
from captioning.errors import ReelcapError
from captioning.features.streams import FeatureConfig
from captioning.model_folder import read_model, write_model


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_manifest(folder, change):
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest)
    (folder / "model.json").write_text(json.dumps(manifest))


def weights_of(folder):
    return folder / f"weights-{json.loads((folder / 'model.json').read_text())['weights_digest']}.safetensors"


def backbone_of(folder):
    return next(file for file in folder.glob("weights-*") if file != weights_of(folder))


def test_a_fresh_file_gives_the_stored_features(folder, tiny_run):
    captioner = reelcap.Captioner.load(folder)
    for clip in tiny_run.prepared.dataset.split("test"):
        stored = tiny_run.prepared.features(tiny_run.prepared.keys[clip.id])
        torch.testing.assert_close(captioner.features(clip.video.location), stored, atol=1e-4, rtol=1e-3)


def test_a_folder_holds_its_own_backbone_and_names_no_path(folder, tmp_path_factory):
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".safetensors", ".safetensors"]
    assert str(tmp_path_factory.getbasetemp()) not in (folder / "model.json").read_text()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "model.json").unlink(), "has no model.json"),
        (lambda folder: (folder / "model.json").write_text('{"format_v'), "model.json cannot be read"),
        (lambda folder: (folder / "model.json").write_text("[" * 10**5), "model.json cannot be read"),
        (lambda folder: (folder / "model.json").write_bytes(b"\xff\xfe\xfa"), "model.json cannot be read"),
        (lambda folder: weights_of(folder).unlink(), "weights file is missing"),
        (
            lambda folder: weights_of(folder).write_bytes(weights_of(folder).read_bytes()[:-1] + b"x"),
            "cut short or changed",
        ),
        (lambda folder: backbone_of(folder).unlink(), "no weights for test_convnext"),
        (
            lambda folder: shutil.copy(weights_of(folder), backbone_of(folder)),
            "not the test_convnext weights",
        ),
        (
            lambda folder: edit_manifest(folder, lambda it: it.update(format_version=99, news=1)),
            "format 99.*upgrade",
        ),
        (lambda folder: edit_manifest(folder, lambda it: it.pop("vocabulary")), "at vocabulary"),
        (lambda folder: edit_manifest(folder, lambda it: it["vocabulary"].pop()), "do not fit"),
        (lambda folder: edit_manifest(folder, lambda it: it["model"].update(hidden=10**6)), "do not fit"),
        (
            lambda folder: edit_manifest(folder, lambda it: it.update(weights_digest="../x")),
            "at weights_digest",
        ),
        (lambda folder: edit_manifest(folder, lambda it: it["model"].update(order="S-G")), "REELCAP_PLUGIN"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_with_the_cause(folder, damage, cause):
    damage(folder)
    with pytest.raises(ReelcapError, match=cause) as refusal:
        reelcap.Captioner.load(folder)
    assert "\n" not in str(refusal.value)


def test_a_run_given_as_a_model_points_to_the_model(tiny_model):
    with pytest.raises(ReelcapError, match=f"the run's model is {tiny_model}"):
        reelcap.Captioner.load(tiny_model.parent)


def test_an_interrupted_rewrite_leaves_the_old_model(folder, monkeypatch):
    manifest, describer = read_model(folder)
    describer.model.output.bias.data += 1
    arguments = folder, describer, manifest.streams, FeatureConfig(), manifest.text, {}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("captioning.storage.write_json", lambda *arguments: 1 / 0)
        write_model(*arguments)
    assert read_model(folder)[0] == manifest
    write_model(*arguments)
    assert read_model(folder)[0].identity != manifest.identity
    assert len(list(folder.iterdir())) == 2
