"""CIDEr-D as the reward of self-critical training: 32 clips x 5 samples a batch, 20 references a clip.

Both sides count document frequencies and the references' n-grams once, before the clock starts.
"""

import numpy as np
from pycocoevalcap.cider.cider_scorer import CiderScorer, cook_test

from benchmarks.timing import rate
from captioning.metrics.cider import Cider

CLIPS, REFERENCES, WORDS = 1000, 20, 4000
BATCHES, BATCH_CLIPS, SAMPLES = 5, 32, 5


class BatchScorer(CiderScorer):
    """pycocoevalcap's scorer, kept from taking the size of a batch for the size of the corpus."""

    ref_len = property(lambda self: np.log(CLIPS), lambda self, value: None)


def generated_captions(generator: np.random.Generator) -> list[list[str]]:
    """Captions of one clip: about 9 words of Zipf frequency, half of them from one shared sentence."""
    frequency = 1 / np.arange(1, WORDS + 1)
    words = generator.choice(WORDS, (1 + REFERENCES + SAMPLES, 14), p=frequency / frequency.sum())
    captions = np.where(generator.random(words[1:].shape) < 0.5, words[0], words[1:])
    return [[f"w{word}" for word in caption[: generator.integers(4, 15)]] for caption in captions]


def run() -> dict:
    generator = np.random.default_rng(0)
    captions = [generated_captions(generator) for _ in range(CLIPS)]
    references = [clip[:REFERENCES] for clip in captions]
    batches = [
        ([sample for clip in clips for sample in captions[clip][REFERENCES:]], clips.repeat(SAMPLES).tolist())
        for clips in generator.choice(CLIPS, (BATCHES, BATCH_CLIPS), replace=False)
    ]

    cider = Cider(references)
    scorer = BatchScorer()
    for clip in references:
        scorer += (None, [" ".join(caption) for caption in clip])
    scorer.compute_doc_freq()
    counted_references = scorer.crefs

    def ours() -> list:
        return [cider.score(samples, clips) for samples, clips in batches]

    def baseline() -> list:
        rewards = []
        for samples, clips in batches:
            scorer.ctest = [cook_test(" ".join(sample)) for sample in samples]
            scorer.crefs = [counted_references[clip] for clip in clips]
            rewards.append(scorer.compute_cider())
        return rewards

    np.testing.assert_allclose(ours(), baseline(), rtol=0, atol=1e-6)
    scored = BATCHES * BATCH_CLIPS * SAMPLES
    return {"ours": rate(ours, scored), "baseline": rate(baseline, scored), "unit": "captions/s"}
