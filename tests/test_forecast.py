import math
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from captioning.consensus import rank_by_consensus
from captioning.forecast import FEWEST_CLIPS, MATCH_WEIGHT, REPEAT_FACTOR, RIDGE, Forecast
from captioning.looks import Scale
from captioning.metrics.cider import Cider
from captioning.search import Hypothesis


def ngrams_of(caption):
    return Counter(tuple(caption[at : at + n]) for n in range(1, 5) for at in range(len(caption) - n + 1))


def literal_vector(caption, rarity, clips):
    weights = {
        ngram: times * rarity.get(ngram, math.log(clips)) for ngram, times in ngrams_of(caption).items()
    }
    norms = {n: math.hypot(*(w for ngram, w in weights.items() if len(ngram) == n)) or 1 for n in range(1, 5)}
    return np.array([weights.get(ngram, 0) / norms[len(ngram)] for ngram in rarity])


def test_scores_are_those_of_kernel_ridge_regression_written_literally():
    chance, clips = random.Random(0), 30
    captions = [
        [chance.choices(range(4, 9), k=chance.randint(1, 7)) for _ in range(chance.randint(1, 5))]
        for _ in range(clips)
    ]
    looks = torch.randn(clips + 1, 6, generator=torch.Generator().manual_seed(0))
    users = Counter(ngram for own in captions for ngram in set().union(*map(ngrams_of, own)))
    rarity = {ngram: math.log(clips / count) for ngram, count in users.items() if count >= FEWEST_CLIPS}
    targets = np.array([np.mean([literal_vector(c, rarity, clips) for c in own], 0) for own in captions])
    *known, new = Scale.of(looks[:-1]).directions(looks).double().numpy()
    known = known - np.mean(known, 0)
    shares = np.linalg.solve(known @ known.T + RIDGE * np.eye(clips), known @ new)
    expected = (targets.mean(0) + shares @ targets).clip(0)
    candidates = [[4, 5, 6], [8], [7, 7, 5, 7], [9, 4]]
    literal = [
        2.5
        * (
            literal_vector(candidate, rarity, clips)
            / [ngrams_of(candidate)[g] or 1 for g in rarity]
            @ expected
        )
        * np.mean([math.exp(-((len(candidate) - len(c)) ** 2) / 72) for own in captions for c in own])
        for candidate in candidates
    ]
    forecast = Forecast.fit(captions, looks[:-1])
    assert forecast.scores(forecast.expect(looks[-1][None, None]), candidates) == pytest.approx(
        literal, rel=2e-3
    )


def test_where_looks_decide_the_captions_it_gives_their_real_cider():
    kinds = [[4, 5, 6, 7], [4, 8, 6, 7], [4, 9, 10, 7]]
    captions, looks = [[kind] for kind in kinds] * 200, torch.eye(3).repeat(200, 1)
    forecast = Forecast.fit(captions, looks)
    real = Cider([[kind] for kind in kinds] * 200).score(kinds, [0] * 3)
    expected = forecast.expect(looks[0][None, None])
    assert forecast.scores(expected, kinds) == pytest.approx(real, abs=0.05)
    bias = forecast.word_bias(expected, 12)
    assert bias[5] > 0 > bias[8] and bias[4] == bias[11] == 0


def test_no_phrase_of_only_a_few_clips_is_kept():
    captions = [[[4, 5]]] * (FEWEST_CLIPS - 1)
    forecast = Forecast.fit(captions, torch.eye(len(captions)))
    assert forecast.weights.numel() == 0
    assert forecast.scores(forecast.expect(torch.ones(1, 1, len(captions))), [[4, 5]]).tolist() == [0]


@pytest.mark.parametrize(("probability", "winner"), [(0.6, [4, 5]), (0.02, [4, 6])])
def test_a_model_that_is_sure_outvotes_the_forecast(probability, winner):
    beam = [Hypothesis([4, 5], math.log(probability)), Hypothesis([4, 6], math.log(0.005))]
    assert rank_by_consensus(beam, [], torch.ones(7), np.array([1.0, 3.0]))[0].words == winner


def test_a_dangling_word_and_a_repeated_phrase_lose(monkeypatch):
    a, man, sees, dog = 4, 5, 6, 7
    captions = [[[a, man, sees, a, dog]], [[a, dog, sees, a, man]], [[a, dog]]] * 20
    forecast = Forecast.fit(captions, torch.eye(3).repeat(20, 1))
    expected = forecast.expect(torch.eye(3)[:1, None])
    candidates = [[a, man, sees, a, dog], [a, man, sees, a], [a, man, sees, a, man]]
    penalized = forecast.scores(expected, candidates)
    monkeypatch.setattr("captioning.forecast.REPEAT_FACTOR", 1)
    plain = replace(forecast, dangling=torch.tensor([])).scores(expected, candidates)
    assert penalized[[0, 2]] / plain[[0, 2]] == pytest.approx([1, REPEAT_FACTOR])
    assert penalized[1] < 0 < plain[1]


@pytest.mark.parametrize(("sign", "gain"), [(1, MATCH_WEIGHT), (-1, 0)])
def test_meanings_count_only_if_they_agree_with_the_captions(sign, gain):
    looks = torch.randn(400, 12, generator=torch.Generator().manual_seed(0))
    captions = [[[4 + int(look[:8].argmax())]] for look in looks]
    meanings = torch.cat([torch.ones(4, 8), sign * torch.eye(8)])
    plain, matched = Forecast.fit(captions, looks), Forecast.fit(captions, looks, meanings)
    directions = Scale.of(looks).directions(looks)
    added = directions @ plain.basis @ (matched.weights.float() - plain.weights).T
    assert added.std() == pytest.approx(gain, abs=1e-3)
    if gain:
        assert (added.argmax(1) == looks[:, :8].argmax(1)).float().mean() > 0.9


def test_no_training_clip_can_be_solved_for():
    looks = torch.randn(40, 5000, generator=torch.Generator().manual_seed(0))
    forecast = Forecast.fit([[[4 + clip % 7, 11 + clip % 5]] for clip in range(40)], looks)
    known = Scale(forecast.mean, forecast.spread).directions(looks)
    assert forecast.weights.shape[1] == 20
    assert (known @ forecast.basis).norm(dim=1).max() < 0.95
