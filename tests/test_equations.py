"""The factored model against the papers' equations written literally, in float64 with enlarged weights."""

import itertools
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
import torch

from benchmarks.plain import word_log_probabilities
from captioning.model import attention, chebyshev, scores
from captioning.model.config import ORDERS, FeatureShape, ModelConfig
from captioning.model.network import CaptionModel, pad_clips
from captioning.model.rows import CaptionTree
from captioning.vocabulary import END, START
from training.step import Batch, Learner, TrainConfig

CPU = torch.device("cpu")
SUBSETS = ["none", "T", "S", "C", "ST", *("-".join(pair) for pair in itertools.permutations("TSC", 2))]
# Uneven counts and lengths, a repeated caption, shared beginnings, and one that is the start of another.
CAPTIONS = [[[4, 5, 6], [4, 5, 7, 8], [4, 5], [9], [4, 5, 6]], [[8]], [[4, 5, 6, 7, 8, 9], [7, 7]]]
FRAMES = [4, 1, 3]


def make_model(order, encoder="none", **changes):
    torch.manual_seed(0)
    sizes = {"hidden": 6, "embedding": 4, "attention_width": 5, "channel_attention_width": 3}
    literal = {"standardize": False, "channels": None, "positions": False, "dropout": 0, "feature_dropout": 0}
    config = ModelConfig(order=order, encoder=encoder, **(sizes | literal | changes))
    model = CaptionModel(config, FeatureShape(4, 7), 10).double()
    for name, weight in sorted(model.named_parameters()):
        torch.manual_seed(sum(name.encode()))  # so that all orders get the same weights
        torch.nn.init.normal_(weight, std=0.8)
    return model


def make_clips():
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(frames, 4, 7, generator=generator, dtype=torch.float64) + 0.5 for frames in FRAMES]


def factored(model, clips, captions):
    """The log-probability of every word, caption after caption."""
    tree = CaptionTree(captions, CPU)
    words = model(*pad_clips(clips), tree).target
    return words[tree.token_captions.argsort(stable=True)]


def literal(model, clips, captions):
    rows = [(clip, caption) for clip, own in zip(clips, captions, strict=True) for caption in own]
    return torch.cat(
        [
            word_log_probabilities(model, clip[None], torch.tensor([[START, *caption, END]]))[0]
            for clip, caption in rows
        ]
    )


def assert_same_outputs_and_gradients(model):
    results = []
    for compute in (factored, literal):
        clips = [clip.requires_grad_() for clip in make_clips()]
        outputs = compute(model, clips, CAPTIONS)
        mixture = outputs @ torch.linspace(0.5, 2, len(outputs), dtype=torch.float64)
        results.append([outputs, *torch.autograd.grad(mixture, [*model.parameters(), *clips])])
    torch.testing.assert_close(*results, atol=1e-10, rtol=0)


@pytest.fixture(params=["kept", "recomputed"])
def either_kernel(request, monkeypatch):
    monkeypatch.setattr(scores, "RECOMPUTE_FROM", 1 if request.param == "recomputed" else 10**9)
    monkeypatch.setattr(scores, "can_fuse", lambda device: False)


@pytest.mark.parametrize("order", [*ORDERS, *SUBSETS])
def test_each_order_equals_its_equations(order, either_kernel):
    assert_same_outputs_and_gradients(make_model(order))


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("order", ["S", pytest.param("T-C-S", marks=pytest.mark.slow)])
def test_the_fused_kernels_equal_the_equations(order, monkeypatch):
    monkeypatch.setattr(scores, "RECOMPUTE_FROM", 1)
    assert scores.can_fuse(CPU)
    assert_same_outputs_and_gradients(make_model(order))


@pytest.mark.slow
def test_without_a_compiler_nothing_is_fused(tmp_path):
    program = (
        "import torch; from captioning.model.fusing import can_fuse; print(can_fuse(torch.device('cpu')))"
    )
    variables = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables, text=True) == "False\n"


@pytest.mark.parametrize("order", ["C", "S-C-T"])
def test_interpolated_channel_scores_equal_the_equations(order, monkeypatch):
    monkeypatch.setattr(attention, "INTERPOLATE_FROM", 1)
    with mock.patch.object(chebyshev, "_clenshaw", wraps=chebyshev._clenshaw) as clenshaw:
        assert_same_outputs_and_gradients(make_model(order, channel_attention_width=600))
    assert clenshaw.called


@pytest.mark.parametrize("order", ["T-C-S", "C-T-S", "C-S-T", "C-ST"])
def test_spatial_keys_wider_than_the_clip(order):
    assert_same_outputs_and_gradients(make_model(order, attention_width=20))


@pytest.mark.parametrize("order", ["T", "C-T", "none"])
def test_att_bil_sl_equals_its_equations(order, either_kernel):
    assert_same_outputs_and_gradients(make_model(order, "bilstm"))


def test_no_two_orders_give_the_same_output():
    outputs = {order: factored(make_model(order), make_clips(), CAPTIONS) for order in [*ORDERS, *SUBSETS]}
    for first, second in itertools.combinations(outputs, 2):
        assert (outputs[first] - outputs[second]).abs().max() > 1e-3, (first, second)


@pytest.mark.parametrize(("order", "encoder"), [*((order, "none") for order in ORDERS), ("T", "bilstm")])
def test_padding_and_neighbours_change_nothing(order, encoder):
    model, clips = make_model(order, encoder, positions=True, standardize=True, channels=5), make_clips()
    alone = [factored(model, [clip], [captions]) for clip, captions in zip(clips, CAPTIONS, strict=True)]
    torch.testing.assert_close(factored(model, clips, CAPTIONS), torch.cat(alone), atol=1e-10, rtol=0)


def test_no_row_is_spent_on_padding_or_on_a_shared_beginning():
    counts = [step.rows.counts for step in CaptionTree(CAPTIONS, CPU).steps]
    assert counts == [[1, 1, 1], [2, 1, 2], [1, 0, 2], [2, 0, 1], [1, 0, 1], [0, 0, 1], [0, 0, 1]]


def test_a_step_descends_the_papers_loss_with_its_l2_term():
    ours, plain, clips = make_model("S-C-T"), make_model("S-C-T"), make_clips()
    config = TrainConfig(
        l2=0.05, label_smoothing=0, max_gradient_norm=None, averaging=0, mixed_precision=False
    )
    learner, optimizer = (
        Learner(ours, config),
        torch.optim.Adam(plain.parameters(), config.learning_rate, (0.9, config.adam_beta2)),
    )
    for _ in range(3):
        learner.step(Batch.of(clips, CAPTIONS, 1 / 8, CPU))
        optimizer.zero_grad()
        l2 = sum(weight.square().sum() for weight in plain.parameters())
        (-literal(plain, clips, CAPTIONS).sum() / 8 + 0.05 * l2).backward()  # eq. 6 to 8
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-9, rtol=0)


@pytest.mark.parametrize(("order", "encoder"), [*((order, "none") for order in ORDERS), ("T", "bilstm")])
def test_bf16_stays_close_to_fp32(order, encoder, either_kernel):
    model, clips = make_model(order, encoder, channels=7, positions=True).float(), make_clips()
    with torch.no_grad():
        for weight in model.parameters():
            weight *= 0.3
    results = []
    for enabled in (True, False):
        with torch.autocast("cpu", torch.bfloat16, enabled):
            outputs = factored(model, clips, CAPTIONS)
        results.append([outputs, *torch.autograd.grad(outputs.mean(), list(model.parameters()))])
    torch.testing.assert_close(*results, atol=0.03, rtol=0.03)


def test_the_model_and_its_benchmarks_import_on_a_bare_machine():
    absent = ["ray", "av", "fsspec", "pandas", "nltk", "regex", "yaml", "rich", "diskcache"]
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import captioning.search, benchmarks.gpu"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
