"""The two-level softmax, sampling, draws by agreement and self-critical training."""

import itertools
import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_refs, cook_test

from captioning.metrics.cider import Cider
from captioning.model.network import pad_clips
from captioning.sampling import sample_captions
from captioning.search import NO_WORDS, first_step
from captioning.vocabulary import END, PAD
from reelcap.config import load_config
from tests.test_equations import CAPTIONS, CPU, factored, make_clips, make_model
from training.agreement import FLOOR, agreements
from training.batches import Example, plan_epoch
from training.checkpoint import Checkpoint
from training.loop import fit
from training.self_critic import SelfCritic
from training.step import TrainConfig


def next_words(model, clip, words):
    """The whole distribution after `words`, one plain step at a time."""
    video = model.encode(*pad_clips([clip]))
    state, step = model.start(video), first_step(video)
    for word in [*words, END]:
        state, _ = model.step(video, state, step)
        step = replace(step, words=torch.tensor([word], device=CPU))
    return model.output(state.hidden)[0]


@torch.no_grad()
def test_two_softmaxes_are_one_distribution_which_training_reads_too():
    model, clips = make_model("S-C-T", common_words=6), make_clips()
    expected = []
    for clip, captions in zip(clips, CAPTIONS, strict=True):
        for caption in captions:
            for position, word in enumerate([*caption, END]):
                distribution = next_words(model, clip, caption[:position])
                assert distribution[PAD + 1 :].exp().sum() == pytest.approx(1)
                expected.append(distribution[word])
    torch.testing.assert_close(factored(model, clips, CAPTIONS), torch.stack(expected))


@pytest.mark.parametrize("common_words", [None, 6])
@torch.no_grad()
def test_samples_follow_the_models_distribution(common_words):
    model, clips, draws = make_model("S-C-T", common_words=common_words), make_clips(), 20_000
    chances = torch.rand(
        len(clips), draws, 2, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64
    )
    chances[:, 0] = 0
    for clip, samples in zip(
        clips, sample_captions(model, model.encode(*pad_clips(clips)), chances), strict=True
    ):

        def chance_of(word, before, clip=clip):
            weights = next_words(model, clip, before).exp()
            weights[NO_WORDS if before else [*NO_WORDS, END]] = 0
            return float(weights[word] / weights.sum())

        expected = {
            (first,) if second == END else (first, second): chance_of(first, []) * chance_of(second, [first])
            for first in range(4, 10)
            for second in [END, *range(4, 10)]
        }
        counts = Counter(map(tuple, samples))
        assert counts.keys() <= expected.keys()
        for words, chance in expected.items():
            assert abs(counts[words] - draws * chance) <= 4 * math.sqrt(draws * chance) + 2


def test_agreement_is_pycocoevalcaps_cider_against_the_other_captions():
    chance = random.Random(0)
    clips = [
        [chance.choices(range(clip, clip + 6), k=chance.randint(2, 9)) for _ in range(chance.randint(2, 5))]
        for clip in range(12)
    ]
    texts = [[" ".join(map(str, caption)) for caption in captions] for captions in clips]
    scorer = CiderScorer()
    for own in texts:
        scorer += (None, own)
    scorer.compute_doc_freq()
    for index in range(2):  # a caption of each clip at a time, as the scorer counts clips by its rows
        scorer.ctest = [cook_test(own[index]) for own in texts]
        scorer.crefs = [cook_refs(own[:index] + own[index + 1 :]) for own in texts]
        assert [own[index] - FLOOR for own in agreements(clips)] == pytest.approx(
            scorer.compute_cider(), abs=1e-9
        )


def test_captions_are_drawn_in_proportion_to_their_weights():
    examples = [Example("many", [[0], [1], [2], [3]]), Example("few", [[4], [5]])]
    config, weights = (
        TrainConfig(draws_per_clip=3, min_epoch_steps=2000),
        [np.array([3, 2, 1, 0]), np.array([1, 0])],
    )
    steps = plan_epoch(examples, config, 1, weights)
    seen = Counter(caption[0] for step in steps for group in step for caption in group.captions)
    assert [seen[caption] / 2000 for caption in range(6)] == pytest.approx([1.5, 1, 0.5, 0, 1, 1], abs=0.04)


def test_the_reward_counts_the_end_token():
    """Cut short, a caption loses the n-grams of the ending too."""
    references = [[[4, 5, 6, 7, 8, 9]], [[10, 11]]]
    critic = SelfCritic([Example(str(clip), own) for clip, own in enumerate(references)], 20)
    whole, dangling = critic.cider.score([[4, 5, 6, 7, 8, 9, END], [4, 5, 6, 7, 8, END]], [0, 0])
    assert whole == pytest.approx(10)
    assert dangling < Cider(references).score([[4, 5, 6, 7, 8]], [0])[0] - 1


def test_self_critical_epochs_raise_the_reward_and_resume_exactly(tiny_run, tiny_settings, tmp_path):
    stages = "train={epochs: 1, self_critical_epochs: 3, self_critical_rate: 0.01, min_epoch_steps: 20}"
    recipe, data = load_config(None, None, [*tiny_settings, stages]).recipe, tiny_run.data
    *_, history = fit(recipe, data, f"{tmp_path}/unbroken")
    assert [epoch.self_critical for epoch in history] == [False, True, True, True]
    assert -history[3].loss > -1.2 * history[1].loss > 0
    for _ in range(4):
        list(itertools.islice(fit(recipe, data, f"{tmp_path}/broken"), 2))
    unbroken, broken = (Checkpoint.read(f"{tmp_path}/{name}") for name in ("unbroken", "broken"))
    torch.testing.assert_close(broken.tensors, unbroken.tensors, atol=0, rtol=0)
