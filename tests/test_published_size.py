"""The papers' presets at their published sizes, on real clips, for a few steps."""

import csv
import subprocess
import sys

import pytest
import timm
import torch
from safetensors.torch import save_file

import reelcap
from captioning.backbones.i3d import I3D
from captioning.backbones.networks import TIMM_NAMES
from captioning.datasets.read import read_dataset
from tests.without_ray import train_without_ray

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

# Trains on one clip's features under many keys, each a file of its own.
TRAIN_ON_COPIES = """
import sys, torch
from captioning.features.store import FeatureStore, StoredFeatures
from captioning.features.streams import Stream
from captioning.vocabulary import Vocabulary
from reelcap.config import load_config
from training.batches import Example, TrainingData
from training.loop import fit
folder, clips = sys.argv[1], int(sys.argv[2])
store, stream = FeatureStore(folder), Stream(backbone="x", weights_digest="0" * 32, frames=26, grid=8)
features = {"regions": torch.rand(26, 64, 2048).half()}
for clip in range(clips):
    store.write(stream, str(clip), features)
examples = [Example(str(clip), [[4]]) for clip in range(clips)]
data = TrainingData(StoredFeatures(store, [stream], False), Vocabulary.build([["a"]], 1), examples, [], [])
list(fit(load_config("stc", None, ["train={epochs: 1, batch_captions: 2}"]).recipe, data, f"{folder}/{clips}"))
"""
# A process starts with the peak of its parent, so a small one stands between the test and the training.
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-c", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.parametrize(
    ("preset", "shape"),
    [("stc", (26, 64, 2048)), ("att-bil-sl-lite", (25, 1, 2048)), ("att-bil-sl", (25, 1, 3072))],
)
def test_a_preset_trains_captions_and_explains(preset, shape, real_data, tmp_path):
    clips = read_dataset(real_data / "msrvtt/mini.json", real_data / "msrvtt/videos").clips
    clips = sorted(clips, key=lambda clip: clip.id)[:3]
    with (tmp_path / "captions.csv").open("w", newline="") as file:
        splits = zip(clips, ["train", "train", "val"], strict=True)
        rows = [(clip.id, caption, split) for clip, split in splits for caption in clip.captions]
        csv.writer(file).writerows([("video", "caption", "split"), *rows])
    settings = ["train.epochs=3"]
    if preset == "att-bil-sl":
        torch.manual_seed(0)
        for name, network in {"xception": timm.create_model(TIMM_NAMES["xception"]), "i3d": I3D()}.items():
            save_file(network.state_dict(), tmp_path / f"{name}.safetensors")
            settings.append(f"features.weights.{name}={tmp_path}/{name}.safetensors")
    run = train_without_ray(
        real_data / "msrvtt/videos", tmp_path / "captions.csv", tmp_path / "run", settings, preset
    )
    assert run.prepared.features(run.data.train[0].key).shape == shape
    video = real_data / "msvd/clips/_9iG5Ge01PM_3_11.avi"
    found = reelcap.explain(tmp_path / "run/model", video, out=tmp_path / "own.png")
    assert found.by_frame.shape == (len(found.words), shape[0])
    assert (found.by_region is None) == (shape[1] == 1)


def test_memory_does_not_grow_with_the_number_of_clips(tmp_path):
    few, many = (
        int(
            subprocess.check_output([sys.executable, "-c", PRINT_PEAK, TRAIN_ON_COPIES, tmp_path, str(clips)])
        )
        for clips in (10, 100)
    )
    print(f"Peak memory: {few} for 10 clips, {many} for 100")
    assert many < 1.1 * few  # the 90 more clips are 600 MB
