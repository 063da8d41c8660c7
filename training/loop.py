"""The one training loop, for Ray Train workers and Tune trials alike."""

import math
import time
from collections.abc import Callable, Iterator

import torch
import torch.distributed as dist

from captioning.describer import Describer
from captioning.device import best_device
from captioning.errors import ReelcapError
from captioning.looks import floored_spread
from captioning.metrics.scores import clip_ciders
from captioning.model.config import FeatureShape
from captioning.model.network import CaptionModel
from captioning.search import SearchConfig
from training.agreement import agreements
from training.batches import TrainingData, load_batches, plan_epoch
from training.checkpoint import Checkpoint, Epoch, best_epoch
from training.curves import write_curves
from training.recipe import Recipe
from training.self_critic import SelfCritic
from training.step import Learner, TrainConfig
from training.voters import learn_voters

VALIDATION_WIDTH = 16
CLIPS_FOR_STATISTICS = 256


class Diverged(ReelcapError):
    """It ends a training run, but only one trial of a search."""


def _has_learnt_captions(history: list[Epoch], config: TrainConfig) -> bool:
    taught = [epoch for epoch in history if not epoch.self_critical]
    return bool(taught) and (
        len(taught) >= config.epochs or len(taught) - best_epoch(taught).number >= config.patience
    )


def is_finished(history: list[Epoch], config: TrainConfig) -> bool:
    self_critical = sum(epoch.self_critical for epoch in history)
    return _has_learnt_captions(history, config) and self_critical >= config.self_critical_epochs


def fit(
    recipe: Recipe,
    data: TrainingData,
    folder: str,
    on_step: Callable[[int, int, int], None] = lambda epoch, step, steps: None,
) -> Iterator[list[Epoch]]:
    """Trains, or goes on from the checkpoint in `folder`. Yields the history at the start and after each epoch.

    It is data-parallel where a torch process group has been set up.
    """
    rank, workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    config, device = recipe.train, best_device()
    checkpoint = Checkpoint.read(folder)
    history, best = (checkpoint.history, checkpoint.part("best")) if checkpoint else ([], {})
    yield history
    if is_finished(history, config):
        return
    torch.manual_seed(config.seed)
    model = _new_model(recipe, data)
    if recipe.model.standardize and not checkpoint:
        _measure_features(model, data)
    learner = Learner(model.to(device), config, distributed=workers > 1)
    if checkpoint:
        checkpoint.restore(learner)
    del checkpoint
    captions = [example.captions for example in data.train]
    weights = agreements(captions) if max(map(len, captions)) > (config.draws_per_clip or math.inf) else []
    critic = None

    while not is_finished(history, config):
        number, started = len(history) + 1, time.perf_counter()
        # Seeded anew each epoch, so that a resumed run draws the dropout of an unbroken one.
        torch.manual_seed(hash((config.seed, number, rank)))
        if _has_learnt_captions(history, config):
            critic = critic or SelfCritic(data.train, recipe.text.max_words)
            learner.turn_self_critical(None if history[-1].self_critical else best)
        steps = (
            critic.plan_epoch(config, number) if critic else plan_epoch(data.train, config, number, weights)
        )
        total = torch.zeros((), device=device)
        for step, batch in enumerate(load_batches(steps, data.features, rank, workers, device), 1):
            total += critic.step(learner, batch) if critic else learner.step(batch)
            on_step(number, step, len(steps))
        loss = sum(_from_all_workers(total.item())) / workers / len(steps)
        if not math.isfinite(loss):
            raise Diverged(f"the loss became {loss} in epoch {number}; lower train.learning_rate")
        cider = _validate(
            Describer(
                learner.kept, data.vocabulary, _validation_search(recipe.search), recipe.text.max_words
            ),
            data,
            rank,
            workers,
        )
        history = [
            *history,
            Epoch(number, learner.steps, loss, cider, time.perf_counter() - started, bool(critic)),
        ]
        if best_epoch(history).number == number:
            best = {name: tensor.to("cpu", copy=True) for name, tensor in learner.kept.state_dict().items()}
        if rank == 0:
            write_curves(folder, history[-1])
            Checkpoint.of(learner, best, history).write(folder)
        yield history


def best_describer(recipe: Recipe, data: TrainingData, folder: str) -> Describer:
    """The best epoch of the run in `folder`."""
    checkpoint = Checkpoint.read(folder)
    assert checkpoint is not None
    model = _new_model(recipe, data)
    model.load_state_dict(checkpoint.part("best"))
    voters = learn_voters(recipe.search, data)
    return Describer(model.to(best_device()), data.vocabulary, recipe.search, recipe.text.max_words, *voters)


def _new_model(recipe: Recipe, data: TrainingData) -> CaptionModel:
    return CaptionModel(
        recipe.model, FeatureShape(*data.features(data.train[0].key).shape[1:]), len(data.vocabulary)
    )


def _measure_features(model: CaptionModel, data: TrainingData) -> None:
    sample = data.train[:: math.ceil(len(data.train) / CLIPS_FOR_STATISTICS)]
    clips = (data.features(example.key).flatten(0, 1).double() for example in sample)
    mean, square = torch.stack([torch.stack([clip.mean(0), clip.square().mean(0)]) for clip in clips]).mean(0)
    variance = (square - mean.square()).clamp(min=0)
    model.feature_mean.copy_(mean)
    model.feature_std.copy_(floored_spread(variance))


def _validation_search(search: SearchConfig) -> SearchConfig:
    """A forecast gains from a beam far wider than plain search needs."""
    width = min(search.beam_width, VALIDATION_WIDTH) if search.forecast else search.beam_width
    return search.without_voters().model_copy(update={"beam_width": width})


def _validate(describer: Describer, data: TrainingData, rank: int, workers: int) -> float | None:
    if not data.val_keys:
        return None
    shares = _from_all_workers(describer.caption_stored(data.features, data.val_keys[rank::workers]))
    captions = [shares[index % workers][index // workers] for index in range(len(data.val_keys))]
    return float(clip_ciders(captions, data.val_references).mean())


def _from_all_workers(value: object) -> list:
    if not dist.is_initialized():
        return [value]
    values: list = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
