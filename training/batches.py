"""Which captions make up each step, and reading their features ahead of it."""

import random
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from captioning.datasets.clips import Dataset
from captioning.features.store import StoredFeatures
from captioning.text import TextConfig, tokenize
from captioning.vocabulary import Vocabulary
from training.step import Batch, TrainConfig

BATCHES_AHEAD = 3


class Example(NamedTuple):
    key: str  # in the feature store
    captions: list[list[int]]


@dataclass(frozen=True)
class TrainingData:
    features: StoredFeatures
    vocabulary: Vocabulary
    train: list[Example]
    val_keys: list[str]
    val_references: list[tuple[str, ...]]
    meanings: torch.Tensor | None = None  # of the most frequent words, for the forecast

    @classmethod
    def of(
        cls, dataset: Dataset, keys: Mapping[str, str], features: StoredFeatures, text: TextConfig
    ) -> "TrainingData":
        train, val = dataset.split("train"), dataset.split("val")
        tokens = [[tokenize(caption, text.keep_punctuation) for caption in clip.captions] for clip in train]
        vocabulary = Vocabulary.build(
            (caption for captions in tokens for caption in captions), text.min_count
        )
        examples = [
            Example(keys[clip.id], [vocabulary.encode(caption[: text.max_words]) for caption in captions])
            for clip, captions in zip(train, tokens, strict=True)
        ]
        return cls(
            features, vocabulary, examples, [keys[clip.id] for clip in val], [clip.captions for clip in val]
        )


def plan_epoch(
    examples: Sequence[Example], config: TrainConfig, epoch: int, agreements: Sequence[np.ndarray] = ()
) -> list[list[Example]]:
    """The steps of an epoch. They depend on the seed and the epoch alone, not on the number of workers."""
    shuffler = random.Random(f"{config.seed}/{epoch}")
    size = min(config.captions_per_clip, config.batch_captions)
    steps: list[list[Example]] = []
    while len(steps) < config.min_epoch_steps:
        groups = []
        for clip, (key, captions) in enumerate(examples):
            # Among a few captions, the odd one out is as likely the one that a person corrected.
            if config.draws_per_clip and len(captions) > config.draws_per_clip:
                captions = _draw(
                    captions, agreements[clip] ** config.agreement, config.draws_per_clip, shuffler
                )
            mixed, parts = shuffler.sample(captions, len(captions)), -(-len(captions) // size)
            groups += [Example(key, mixed[part::parts]) for part in range(parts)]
        shuffler.shuffle(groups)
        # Even steps: a last one with a few captions would be a full-sized step in a noisy direction.
        count = min(len(groups), -(-sum(len(group.captions) for group in groups) // config.batch_captions))
        steps += [groups[step::count] for step in range(count)]
    return steps[: config.max_epoch_steps]


def _draw(
    captions: list[list[int]], weights: np.ndarray, count: int, chance: random.Random
) -> list[list[int]]:
    """At even intervals from a random start, so that each comes as near its due as whole numbers allow."""
    marks = (np.arange(count) + chance.random()) * weights.sum() / count
    return [captions[index] for index in weights.cumsum()[:-1].searchsorted(marks)]


@contextmanager
def _readers() -> Iterator[ThreadPoolExecutor]:
    """With OpenMP threads of their own, they would make those of training sleep between operations."""
    threads = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(BATCHES_AHEAD, initializer=partial(torch.set_num_threads, 1)) as readers:
            yield readers
    finally:
        torch.set_num_threads(threads)  # it is also the default of later threads


def load_batches(
    steps: Sequence[list[Example]],
    features: StoredFeatures,
    rank: int,
    workers: int,
    device: torch.device,
) -> Iterator[Batch]:
    def load(step: list[Example]) -> Batch:
        # Gradients are averaged over workers, and the loss is a mean over the captions of the whole step.
        share, weight = step[rank::workers], workers / sum(len(group.captions) for group in step)
        if not share:
            share, weight = step[:1], 0  # every worker has to take part in every step
        keys, captions = zip(*share, strict=True)
        return Batch.of(features.read_many(keys), captions, weight, device, keys)

    with _readers() as readers:
        ahead: deque[Future[Batch]] = deque()
        for step in steps:
            ahead.append(readers.submit(load, step))
            if len(ahead) > BATCHES_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
