import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

# A shell starts background jobs with SIGINT ignored, which the programs that tests interrupt would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REELCAP_TEST_DATA")
    if not folder:
        pytest.skip("REELCAP_TEST_DATA does not name a folder of real clips and captions")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["REELCAP_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """48 clips of coloured shapes: 24 to train on, 12 to validate and 12 to test."""
    from reelcap.shapes import make_dataset

    videos, captions = make_dataset(tmp_path_factory.mktemp("shapes"), train_clips_a_kind=2)
    return SimpleNamespace(videos=videos, captions=captions)


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory):
    """KEY=VALUE pairs for a model that learns colours in seconds, on a tiny backbone with random weights."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("backbone") / "tiny.safetensors"
    save_file(timm.create_model("test_convnext").state_dict(), weights)
    return [
        "features.backbones=test_convnext",
        f"features.weights.test_convnext={weights}",
        "features.frames=3",
        "model={channels: 24, hidden: 32, embedding: 16, attention_width: 8, dropout: 0.1}",
        "train={epochs: 4, batch_captions: 32, learning_rate: 0.01, self_critical_epochs: 0}",
    ]


@pytest.fixture(scope="session")
def tiny_run(shapes, tiny_settings, tmp_path_factory):
    from tests.without_ray import train_without_ray

    return train_without_ray(shapes.videos, shapes.captions, tmp_path_factory.mktemp("run"), tiny_settings)


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    """The folder of a model that names the colours of `shapes`."""
    return Path(tiny_run.folder) / "model"
