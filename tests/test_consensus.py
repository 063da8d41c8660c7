import math
import random
from collections import Counter

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import reelcap
from captioning.consensus import NOTICE, Memory, rank_by_consensus
from captioning.metrics.cider import RARER_A_WORD, agreement
from captioning.search import Hypothesis
from tests.without_ray import train_without_ray


def literal_cider(candidate, reference, rarity):
    total = 0
    for n in range(1, 5):
        ours, theirs = (
            {
                ngram: times * min(sum(rarity[list(ngram)]) + (n - 1) * RARER_A_WORD, max(rarity))
                for ngram, times in Counter(
                    tuple(words[at : at + n]) for at in range(len(words) - n + 1)
                ).items()
            }
            for words in (candidate, reference)
        )
        shared = sum(min(ours[ngram], theirs[ngram]) * theirs[ngram] for ngram in ours.keys() & theirs.keys())
        total += shared and shared / math.hypot(*ours.values()) / math.hypot(*theirs.values())
    return 2.5 * total * math.exp(-((len(candidate) - len(reference)) ** 2) / 72)


def test_agreement_is_cider_written_literally():
    chance = random.Random(0)
    sentences = [chance.choices(range(5), k=chance.randint(1, 12)) for _ in range(30)]
    votes, rarity = np.array([chance.random() for _ in sentences]), np.array([0.1, 0.5, 1, 2, 3, 9])
    expected = [
        np.average([literal_cider(candidate, voter, rarity) for voter in sentences], weights=votes)
        for candidate in sentences[:8]
    ]
    assert agreement(sentences, 8, votes / votes.sum(), rarity) == pytest.approx(expected)


def test_juries_count_alike_whatever_their_size():
    beam = [Hypothesis([4, 5], -1), Hypothesis([6, 7], -2)]
    many, few = [[4, 5]] * 60 + [[6, 7]] * 40, [[6, 7]]
    assert rank_by_consensus(beam, [many], torch.ones(8)) == beam
    assert rank_by_consensus(beam, [many, few], torch.ones(8)) == beam[::-1]


def test_memory_knows_each_words_rarity_and_the_nearest_clips():
    clips = torch.eye(3)[:, None, None]
    captions = [[[4, 5], [4]], [[4, 6, 6]], [[4]]]
    memory = Memory.of(captions, 7).with_clips(captions, torch.eye(3))
    assert memory.rarity[4:].tolist() == pytest.approx([0, math.log(3), math.log(3)])
    assert memory.nearest_captions(clips[0] + 0.3 * clips[1], 2) == [[4, 5], [4], [4, 6, 6]]


def stored_memory(model):
    names = [name for file in model.glob("weights-*") for name in load_file(file)]
    return sorted(name for name in names if name.startswith("memory/"))


def test_a_default_model_holds_no_training_captions_or_features(tiny_model, shapes):
    assert stored_memory(tiny_model) == ["memory/rarity"]
    captioner = reelcap.Captioner.load(tiny_model)
    assert captioner.manifest.notice is None
    with pytest.raises(reelcap.ReelcapError, match=r"not trained for search\.neighbours"):
        captioner.caption(shapes.videos / "clip000.mp4", reelcap.SearchConfig(neighbours=1))


def test_a_model_with_neighbours_holds_the_training_clips_alone_and_says_so(
    shapes, tiny_settings, tmp_path, capfd
):
    settings = [*tiny_settings, "search={neighbours: 2, samples: 16, forecast: false}"]
    run = train_without_ray(shapes.videos, shapes.captions, tmp_path, settings)
    assert NOTICE in capfd.readouterr().err and NOTICE in (tmp_path / "model/model.json").read_text()
    captioner = reelcap.Captioner.load(tmp_path / "model")
    assert captioner.describer.memory.looks.shape == (24, captioner.manifest.shape.channels // 2)
    for clip in run.prepared.dataset.split("test"):
        assert clip.captions[0].split()[1] in captioner.caption(clip.video.location)
