"""A forecast of the words and phrases that people would use for a clip: ridge regression on its look.

CIDEr is all but linear in the references' n-gram vectors, so their forecast gives a caption's expected score.
Solved exactly, it learns more from few clips than the decoder does, but it knows no grammar and sees no motion.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from captioning.consensus import Words
from captioning.looks import MOST_CAPTIONS_A_CLIP, Scale
from captioning.metrics.cider import FULL_SCORE, length_penalty, weigh
from captioning.metrics.ngrams import ORDERS, Counts, NgramIndex, lengths_of, places_among
from captioning.vocabulary import UNKNOWN

FEWEST_CLIPS = 4  # of an n-gram; rarer ones add nothing, and would tell of single clips
MOST_NGRAMS = 2**15
CLIPS_A_DIRECTION, MOST_DIRECTIONS = 2, 1024
RIDGE = 0.5  # against looks of length 1
WHITENING = 3  # in average variances: directions of the looks that vary less than this are not evened out
MATCH_WEIGHT = 0.012  # what a word's forecast gains for each deviation of its match with the clip
FULL_AGREEMENT = 0.5  # in deviations; English captions of open-domain video reach about 1
STEERING = 0.5  # a word's probability is multiplied by its forecast over its average, to this power
FLOOR = 0.005  # added to both, so that the noise in a rare word's forecast steers nothing
REPEAT_FACTOR = 0.8  # for each phrase that a caption says again
RAREST_ENDING = 0.04  # of the clips that use a word
HASH_FACTOR = 0x5851F42D4C957F2D


@dataclass(frozen=True)
class Forecast:
    mean: Tensor  # [channels], of the looks
    spread: Tensor
    basis: Tensor  # [channels, directions]
    ngrams: Tensor  # [n-grams]: sorted hashes
    rarity: Tensor  # [n-grams + 1]: their idf, and that of any other
    average: Tensor  # [n-grams]: the forecast for an average clip
    weights: Tensor  # [n-grams, directions]
    lengths: Tensor  # the share of captions that have each length
    dangling: Tensor  # the words on which captions do not end

    @classmethod
    def fit(
        cls, captions_by_clip: Sequence[Sequence[Words]], looks: Tensor, meanings: Tensor | None = None
    ) -> "Forecast":
        """`meanings` [the first words, the looks' first channels] are from the backbone's text tower."""
        captions_by_clip = [captions[:MOST_CAPTIONS_A_CLIP] for captions in captions_by_clip]
        captions, sizes = list(chain.from_iterable(captions_by_clip)), lengths_of(captions_by_clip)
        found, clip_of = _find_ngrams(captions), np.arange(len(sizes)).repeat(sizes)
        ngrams, rarity = _common_ngrams(found, clip_of)
        caption, ngram, weight, _ = _vectors(found, ngrams, rarity)
        clip = clip_of[caption]
        targets = torch.sparse_coo_tensor(
            torch.from_numpy(np.stack([ngram, clip])),
            weight / sizes[clip],
            (len(ngrams), len(sizes)),
            dtype=torch.float32,
            check_invariants=False,
        ).coalesce()
        scale = Scale.of(looks)
        inputs = scale.directions(looks)
        inputs -= inputs.mean(0)
        basis = _main_directions(inputs)
        inputs = inputs @ basis
        weights, average = _ridge(inputs, targets)
        if meanings is not None and len(words := _places_of_words(torch.tensor(ngrams), len(meanings))) > 1:
            channels = meanings.shape[1]
            aims = (meanings[ngrams[words]] * scale.spread[:channels]) @ basis[:channels]
            weights[words] += _matches(inputs, aims, targets.index_select(0, words), len(basis))
        lengths = np.bincount(lengths_of(captions)) / len(captions)
        return cls(
            *scale,
            basis,
            torch.tensor(ngrams),
            torch.tensor(rarity),
            average,
            weights.half(),
            torch.tensor(lengths),
            _dangling_words(captions_by_clip),
        )

    def expect(self, clip: Tensor) -> Tensor:
        """[n-grams]: the mean vector of the captions that people would write."""
        direction = Scale(self.mean, self.spread).direction_of(clip)
        return (self.average + self.weights @ (direction @ self.basis).half()).clamp_(min=0)

    def word_bias(self, expected: Tensor, words: int) -> Tensor:
        """[words], to add to the decoder's log-probabilities."""
        ratios = (expected + FLOOR) / (self.average + FLOOR)
        places, bias = _places_of_words(self.ngrams, words), torch.zeros(words)
        bias[self.ngrams[places]] = STEERING * ratios[places].log()
        return bias

    def scores(self, expected: Tensor, captions: Sequence[Words]) -> np.ndarray:
        """Expected CIDEr, less penalties: it minds neither a repeated phrase nor a dangling word."""
        found = _find_ngrams(captions)
        repeats = sum(np.bincount(part.sentence, part.times - 1, len(captions)) for part in found[1:])
        dangles = np.isin([caption[-1] for caption in captions], self.dangling.numpy())
        return self._ciders(expected, captions, found) * REPEAT_FACTOR**repeats - FULL_SCORE * dangles

    def _ciders(self, expected: Tensor, captions: Sequence[Words], found: list[Counts]) -> np.ndarray:
        caption, ngram, weight, times = _vectors(found, self.ngrams.numpy(), self.rarity.numpy())
        # As CIDEr-D clips counts, saying a thing twice earns it once.
        cosines = np.bincount(caption, weight / times * expected.numpy()[ngram], len(captions))
        gaps = lengths_of(captions)[:, None] - np.arange(len(self.lengths))
        return FULL_SCORE / ORDERS * cosines * (length_penalty(gaps) @ self.lengths.numpy())


def _find_ngrams(captions: Sequence[Words]) -> list[Counts]:
    """By n. N-grams are named by a hash of their words."""
    words, found = np.fromiter(chain.from_iterable(captions), np.int64), []
    for order, counts in enumerate(NgramIndex([captions]).counts):
        hashes = np.zeros_like(counts.start)
        for offset in range(order + 1):
            hashes = hashes * HASH_FACTOR + words[counts.start + offset]
        found.append(counts._replace(ngram=hashes))
    return found


def _places_of_words(ngrams: Tensor, words: int) -> Tensor:
    """A word's hash is the word itself."""
    return ((ngrams > UNKNOWN) & (ngrams < words)).nonzero()[:, 0]


def _dangling_words(captions_by_clip: Sequence[Sequence[Words]]) -> Tensor:
    users = Counter(word for own in captions_by_clip for word in set().union(*own))
    enders = Counter(word for own in captions_by_clip for word in {caption[-1] for caption in own})
    return torch.tensor(
        sorted(word for word in users if enders[word] + 0.5 < RAREST_ENDING * users[word])
    ).long()


def _common_ngrams(found: list[Counts], clip_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    clips = clip_of[-1] + 1
    hashes, ids = np.unique(np.concatenate([counts.ngram for counts in found]), return_inverse=True)
    owners = np.concatenate([clip_of[counts.sentence] for counts in found])
    users = np.bincount(np.unique(ids * clips + owners) // clips)
    kept = np.sort((-users).argsort(kind="stable")[: min(MOST_NGRAMS, (users >= FEWEST_CLIPS).sum())])
    return hashes[kept], np.log(clips / np.append(users[kept], 1))


def _vectors(found: list[Counts], ngrams: np.ndarray, rarity: np.ndarray) -> list[np.ndarray]:
    """Sparse tf-idf vectors, of length 1 for each n: the caption, n-gram, weight and count of each entry."""
    entries = []
    for counts in found:
        place = places_among(counts.ngram, ngrams)
        weight, norm = weigh(counts, rarity[place])
        entries.append(
            [column[place >= 0] for column in (counts.sentence, place, weight / norm, counts.times)]
        )
    return [np.concatenate(column) for column in zip(*entries, strict=True)]


def _main_directions(inputs: Tensor) -> Tensor:
    """[channels, directions]. Fewer than the clips, so that no clip's look or captions can be solved for."""
    count = min(len(inputs) // CLIPS_A_DIRECTION, inputs.shape[1], MOST_DIRECTIONS)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(inputs, count, niter=4)[2].contiguous()


def _ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights [targets, directions] and the targets' means, from inputs [clips, directions] of mean 0."""
    shares = torch.linalg.solve(inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1]), inputs.T)
    return targets @ shares.T.contiguous(), (targets @ torch.ones(len(inputs), 1))[:, 0] / len(inputs)


def _matches(inputs: Tensor, aims: Tensor, targets: Tensor, channels: int) -> Tensor:
    """Weights [words, directions] that favour the words whose meaning, `aims`, a clip's look is near."""
    variances = inputs.square().mean(0)
    weights = (aims - aims.mean(0)) / (variances + WHITENING / channels)
    weights /= (weights.square() @ variances).mean().sqrt().clamp(min=1e-12)
    # How well the words that people did use match. In a language that the tower does not know, they do not.
    agreement = ((targets @ inputs) * weights).sum() / targets.sum().clamp(min=1e-12)
    return MATCH_WEIGHT * (agreement / FULL_AGREEMENT).clamp(0, 1) * weights
