"""What a table will cost, from one clip through each backbone and a few steps of each model."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from captioning.features.extractor import Backbone
from captioning.features.streams import Stream, join
from captioning.model.config import FeatureShape
from captioning.model.network import CaptionModel
from captioning.video.frames import Frames
from training.recipe import Recipe
from training.step import Batch, Learner

TYPICAL_WORDS, TYPICAL_CAPTION = 4000, 9


class Costs(NamedTuple):
    """On one worker."""

    clip_seconds: dict[Stream, float]
    clip_bytes: dict[Stream, int]
    caption_seconds: list[float]  # of training, by recipe
    checkpoint_bytes: list[int]


def measure_costs(recipes: list[tuple[Recipe, list[Stream]]]) -> Costs:
    costs, samples = Costs({}, {}, [], []), {}
    for recipe, streams in recipes:
        for stream in streams:
            if stream not in samples:
                backbone = Backbone.load(stream, recipe.features.weights.get(stream.backbone))
                count = min(stream.frames, 4)
                pixels = np.zeros((count, backbone.window, backbone.size, backbone.size, 3), np.uint8)
                seconds, (samples[stream],) = _timed(backbone.embed, [Frames(pixels, [0.0] * count)])
                costs.clip_seconds[stream] = seconds * stream.frames / count
                costs.clip_bytes[stream] = (
                    sum(part[0].nbytes for part in samples[stream].values()) * stream.frames
                )
        shape = FeatureShape(
            *join([samples[stream] for stream in streams], recipe.features.whole_frame).shape[1:]
        )
        model = CaptionModel(recipe.model, shape, TYPICAL_WORDS).to(backbone.device)
        clips = math.ceil(recipe.train.batch_captions / recipe.train.captions_per_clip)
        captions = torch.randint(4, TYPICAL_WORDS, (clips, recipe.train.captions_per_clip, TYPICAL_CAPTION))
        batch = Batch.of(
            [torch.rand(recipe.features.frames, *shape)] * clips, captions.tolist(), 1, model.device
        )
        seconds, _ = _timed(Learner(model, recipe.train).step, batch)
        costs.caption_seconds.append(seconds / (clips * recipe.train.captions_per_clip))
        # The weights, their average, the best ones, and Adam's two moments.
        costs.checkpoint_bytes.append(5 * sum(weight.nbytes for weight in model.parameters()))
    return costs


def _timed(work: Callable, argument: object) -> tuple[float, list]:
    """The second call, since the first one warms up."""
    for _ in range(2):
        started = time.perf_counter()
        result = work(argument)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
    return time.perf_counter() - started, result
