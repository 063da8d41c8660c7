import itertools

import pytest
import torch

from benchmarks.plain import PlainDecoder
from captioning.model.network import pad_clips
from captioning.search import SearchConfig, beam_search
from captioning.vocabulary import END, PAD, START, UNKNOWN
from tests.test_equations import literal, make_clips, make_model

WORDS = range(UNKNOWN + 1, 10)
MODELS = [("S-C-T", "none"), ("C-ST", "none"), ("T", "bilstm")]


def search(model, clips, max_words, **settings):
    return beam_search(model, model.encode(*pad_clips(clips)), SearchConfig(**settings), max_words)


def greedy(model, clip, max_words):
    decoder = PlainDecoder(model, clip[None])
    words, state = [START], decoder.start(1)
    while len(words) <= max_words:
        log_probabilities, *state = decoder.step(torch.tensor(words[-1:]), *state)
        word = max([*WORDS, END] if len(words) > 1 else WORDS, key=lambda word: log_probabilities[0, word])
        if word == END:
            break
        words.append(word)
    return words[1:]


@pytest.mark.parametrize("end_bias", [0, 2, 4])
@pytest.mark.parametrize(("order", "encoder"), MODELS)
def test_width_one_is_greedy(order, encoder, end_bias):
    model, clips = make_model(order, encoder), make_clips()
    model.output.bias.data[END] += end_bias
    found = search(model, clips, 6, beam_width=1)
    assert [[one.words for one in beam] for beam in found] == [[greedy(model, clip, 6)] for clip in clips]


@pytest.mark.parametrize(("order", "encoder"), MODELS)
@torch.no_grad()
def test_a_wide_beam_is_brute_force(order, encoder):
    model, clips = make_model(order, encoder), make_clips()
    model.output.bias[WORDS[3:]] = -torch.inf
    sentences = [list(words) for length in (1, 2, 3) for words in itertools.product(WORDS[:3], repeat=length)]
    totals = [
        {tuple(words): literal(model, [clip], [[words]]).sum().item() for words in sentences}
        for clip in clips
    ]
    for penalty in (0, 0.7):
        for beam, total in zip(
            search(model, clips, 3, beam_width=64, length_penalty=penalty), totals, strict=True
        ):
            expected = sorted(total, key=lambda words: -total[words] / (len(words) + 1) ** penalty)
            assert [tuple(found.words) for found in beam] == expected
            assert [found.log_probability for found in beam] == pytest.approx(
                [total[words] for words in expected]
            )


@pytest.mark.parametrize("width", [2, 5])
def test_a_clips_beam_does_not_depend_on_its_neighbours(width):
    model, clips = make_model("S-C-T"), make_clips()
    model.output.bias.data[END] += 2
    together = [[found.words for found in beam] for beam in search(model, clips, 7, beam_width=width)]
    assert together == [
        [found.words for found in search(model, [clip], 7, beam_width=width)[0]] for clip in clips
    ]
    assert all(len(beam) == width for beam in together)


def test_no_caption_is_empty_or_holds_a_special_token():
    model = make_model("S-C-T")
    model.output.bias.data[: UNKNOWN + 1] += 50
    for beam in search(model, make_clips(), 5, beam_width=4):
        assert all(found.words and min(found.words) > UNKNOWN for found in beam)


@torch.no_grad()
def test_a_word_bias_is_that_clips_own_output_bias():
    clips = make_clips()
    biases = torch.randn(len(clips), 10, dtype=torch.float64)
    model = make_model("S-C-T")
    steered = beam_search(model, model.encode(*pad_clips(clips)), SearchConfig(), 5, biases)
    for clip, bias, beam in zip(clips, biases, steered, strict=True):
        model = make_model("S-C-T")
        model.output.bias += bias
        model.output.bias[PAD] = -torch.inf
        (expected,) = search(model, [clip], 5)
        assert [found.words for found in beam] == [found.words for found in expected]
        assert beam[0].log_probability == pytest.approx(expected[0].log_probability)
