"""Beam search of width 6 at paper size, against the plain version with one clip's beams as a batch."""

import torch

from benchmarks.limit import finished, limit
from benchmarks.paper_size import STEPS, random_clips, stc
from benchmarks.plain import PlainDecoder
from benchmarks.timing import rate
from captioning.describer import Describer
from captioning.search import NO_WORDS, SearchConfig
from captioning.vocabulary import END, SPECIAL_WORDS, START, Vocabulary

WIDTH = 6


@torch.no_grad()
def run(clips=10, plain_clips=2):
    model, frames = stc()
    # Sharp enough that rounding decides no choice, and with no caption that ends before its last step.
    model.output.weight *= 30
    model.output.bias[END] = -100
    vocabulary = Vocabulary(
        SPECIAL_WORDS + [str(word) for word in range(len(SPECIAL_WORDS), len(model.output.bias))]
    )
    describer = Describer(
        model.eval(), vocabulary, SearchConfig(beam_width=WIDTH, length_penalty=0), STEPS - 1
    )
    features, found = random_clips(model, frames, clips), {}

    def ours():
        found["ours"] = [captions[0].text for captions in describer.describe(list(features))]

    def plain():
        found["plain"] = [vocabulary.decode(plain_search(model, clip)) for clip in features[:plain_clips]]

    rates = {"ours": rate(finished(ours), clips), "baseline": rate(finished(plain), plain_clips)}
    assert found["ours"][:plain_clips] == found["plain"], found
    return rates | limit(ours, clips, torch.float32) | {"unit": "clips/s"}


def plain_search(model, clip):
    decoder = PlainDecoder(model, clip[None].to(model.device, torch.float32))
    sentences, totals = torch.tensor([[START]], device=model.device), torch.zeros(1, device=model.device)
    state = decoder.start(1)
    for _ in range(STEPS - 1):
        scores, *state = decoder.step(sentences[:, -1], *state)
        scores[:, NO_WORDS] = -torch.inf
        totals, choices = (totals[:, None] + scores).flatten().topk(WIDTH)
        parents, words = choices // scores.shape[1], choices % scores.shape[1]
        sentences, state = (
            torch.cat([sentences[parents], words[:, None]], 1),
            [part[parents] for part in state],
        )
    ends = decoder.step(sentences[:, -1], *state)[0][:, END]
    return sentences[(totals + ends).argmax()].tolist()
