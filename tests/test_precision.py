"""Where training leaves fp32, and what that costs."""

import pytest
import torch

from captioning.device import gains_from_vnni
from captioning.model import rounded
from captioning.model.channel_keys import ChannelKeys, ready_clip
from captioning.model.config import FeatureShape
from captioning.model.dropout import Dropout
from captioning.model.fusing import can_fuse
from captioning.model.network import CaptionModel
from reelcap.config import load_config
from training.step import Learner, TrainConfig

CPU = torch.device("cpu")


@pytest.mark.skipif(not gains_from_vnni(CPU), reason="needs AVX-512 VNNI")
def test_int8_keys_and_gradients_are_close_despite_uneven_channels_and_padding(monkeypatch):
    if not can_fuse(CPU):
        pytest.skip("needs a C++ compiler")
    monkeypatch.setattr(rounded, "ROUND_FROM", 1)
    torch.manual_seed(0)
    values = (torch.randn(3, 96, 80).relu() * torch.logspace(-2, 1, 80) + torch.rand(80)).bfloat16()
    values[0, 64:] = values[:, :, 5] = 0
    counts, owners = [2, 0, 1], [0, 0, 2]
    channel, weight = torch.rand(3, 80).mul(2).requires_grad_(), torch.randn(24, 80, requires_grad=True)
    grad = (torch.randn(3, 96, 24) * torch.logspace(-6, 0, 24)).bfloat16()
    clips = [ready_clip(clip) for clip in values]
    assert all(isinstance(clip, rounded.RoundedClip) for clip in clips)

    found = ChannelKeys.apply(values, clips, counts, channel, weight)
    expected = (values[owners].float() * channel[:, None]) @ weight.T
    results = [[keys, *torch.autograd.grad(keys, [channel, weight], grad)] for keys in (found, expected)]
    for ours, exact in zip(*results, strict=True):
        # Row by row, since Adam would scale up the error of a row with small gradients.
        errors = (ours - exact).flatten(1).norm(dim=1) / exact.flatten(1).norm(dim=1)
        assert errors.max() < 0.03


@pytest.mark.parametrize(("preset", "is_mixed"), [("fast", False), ("att-bil-sl", True), ("stc", True)])
def test_on_a_cpu_only_large_models_train_in_bf16(preset, is_mixed):
    config = load_config(preset)
    model = CaptionModel(config.model, FeatureShape(4, 1024), 10)
    assert Learner(model, config.train).is_mixed == is_mixed
    assert not Learner(model, TrainConfig(mixed_precision=False, averaging=0)).is_mixed


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.4), torch.ones(100_000)
    dropped = dropout(ones)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.6])
    assert float((dropped == 0).float().mean()) == pytest.approx(0.4, abs=0.01)
    assert dropout.eval()(ones).equal(ones)
