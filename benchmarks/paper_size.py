"""Models and inputs at the papers' sizes, and the training comparison that three benchmarks share."""

import copy

import torch

from benchmarks.limit import finished, limit, training_dtype
from benchmarks.plain import word_log_probabilities
from benchmarks.timing import measure, rate
from captioning.device import best_device, gains_from_bf16, mixed_precision
from captioning.model.config import FeatureShape, ModelConfig
from captioning.model.network import CaptionModel
from captioning.vocabulary import END, START, UNKNOWN
from training.step import Batch, Learner, TrainConfig

WORDS, CAPTIONS_A_CLIP, STEPS = 4000, 16, 9
AS_PUBLISHED = {
    "standardize": False,
    "channels": None,
    "positions": False,
    "feature_dropout": 0,
    "embedding": 512,
}
TRAIN = TrainConfig(
    learning_rate=1e-3, adam_beta2=0.999, l2=5e-5, label_smoothing=0, max_gradient_norm=None, averaging=0
)


def stc(order="S-C-T"):
    sizes = {"hidden": 1024, "attention_width": 512, "channel_attention_width": 256}
    return _model(ModelConfig(order=order, dropout=0, **sizes, **AS_PUBLISHED), FeatureShape(64, 2048)), 26


def att_bil_sl():
    """Xception's 2,048 channels and I3D's 1,024."""
    config = ModelConfig(
        order="T", encoder="bilstm", hidden=512, attention_width=512, dropout=0.5, **AS_PUBLISHED
    )
    return _model(config, FeatureShape(1, 3072)), 25


def _model(config, shape):
    torch.manual_seed(0)
    return CaptionModel(config, shape, WORDS).to(best_device())


def random_clips(model, frames, clips):
    return torch.randn(clips, frames, *model.shape).relu().half()


def compare_training(model, frames, clips=4, plain_rows=16, repeats=3, plain_mixed=False, with_limit=True):
    """Captions a second, with the optimizer step. Words are random, so captions share only their first step."""
    device, plain = model.device, copy.deepcopy(model)
    features = random_clips(model, frames, clips)
    words = torch.randint(UNKNOWN + 1, WORDS, (clips * CAPTIONS_A_CLIP, STEPS - 1))
    captions = words.view(clips, CAPTIONS_A_CLIP, -1).tolist()
    sentences = _sentences(words[:plain_rows].tolist(), device)
    rows = features[torch.arange(plain_rows) // CAPTIONS_A_CLIP].to(device, torch.float32)
    learner = Learner(model, TRAIN)
    optimizer = torch.optim.Adam(plain.parameters(), TRAIN.learning_rate, weight_decay=2 * TRAIN.l2)

    def our_step():
        learner.step(Batch.of(features, captions, 1 / len(words), device))

    def plain_step():
        optimizer.zero_grad()
        with mixed_precision(device, plain_mixed):
            loss = -word_log_probabilities(plain.train(), rows, sentences).sum() / plain_rows
        loss.backward()
        optimizer.step()

    ours, warm_up_s = measure(finished(our_step), len(words), repeats)
    result = {
        "ours": ours,
        "baseline": rate(finished(plain_step), plain_rows, repeats),
        "compile_s": warm_up_s,
    }
    result |= limit(our_step, len(words), training_dtype()) if with_limit else {}
    # On trained weights, where the attentions are no longer uniform.
    batch, first = Batch.of(features[:1], [captions[0][:2]], 1, device), rows[:1].expand(2, -1, -1, -1)
    with torch.no_grad():
        expected = word_log_probabilities(model.eval(), first, _sentences(captions[0][:2], device))
    for is_mixed, tolerance in ((False, 1e-3), (learner.is_mixed, 3e-2)):
        with mixed_precision(device, is_mixed), torch.set_grad_enabled(is_mixed):  # as in training, if mixed
            found = model(batch.features, batch.lengths, batch.tree).target
        torch.testing.assert_close(found, expected.T.flatten(), atol=tolerance, rtol=tolerance)
    return result | {"unit": "captions/s", "bf16": gains_from_bf16(device)}


def _sentences(captions, device):
    return torch.tensor([[START, *caption, END] for caption in captions], device=device)
