"""Beam width and length penalty need no training, so they are tried on the finalists' weights."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from captioning.describer import Describer
from captioning.errors import ReelcapError
from captioning.metrics.scores import clip_ciders
from captioning.search import SearchConfig
from training.batches import TrainingData
from training.loop import best_describer
from tuning.config import TuneConfig
from tuning.trials import Trial

CLIPS_TIMED = 9


@dataclass(frozen=True)
class Candidate:
    trial: Trial
    search: SearchConfig
    val_cider: float
    latency_ms: float  # from features to the caption, for one clip alone


def try_searches(trial: Trial, data: TrainingData, config: TuneConfig) -> list[Candidate]:
    describer = best_describer(trial.recipe, data, trial.folder)
    own = trial.recipe.search
    # Voters rank the beam themselves, so the length penalty is tried only without them.
    voted = [own.model_copy(update={"beam_width": width}) for width in config.beam_widths if width > 1]
    searches = [own, own.without_voters(), *(voted if own.has_voters else [])] + [
        own.without_voters().model_copy(update={"beam_width": width, "length_penalty": penalty})
        for width in config.beam_widths
        # Greedy search ends with one caption, so it has nothing to rank.
        for penalty in (config.length_penalties if width > 1 else [own.length_penalty])
    ]
    return [
        Candidate(
            trial,
            search,
            float(
                clip_ciders(
                    describer.caption_stored(data.features, data.val_keys, search), data.val_references
                ).mean()
            ),
            _latency_ms(describer, data, search),
        )
        for search in dict.fromkeys(searches)
    ]


def choose_winner(candidates: Sequence[Candidate], max_latency_ms: float | None) -> Candidate:
    allowed = [
        candidate for candidate in candidates if candidate.latency_ms <= (max_latency_ms or float("inf"))
    ]
    if not allowed:
        fastest = min(candidate.latency_ms for candidate in candidates)
        raise ReelcapError(
            f"tune.max_latency_ms is {max_latency_ms:g}, but the fastest search takes {fastest:.1f} ms"
        )
    return max(allowed, key=lambda candidate: (candidate.val_cider, -candidate.search.beam_width))


def _latency_ms(describer: Describer, data: TrainingData, search: SearchConfig) -> float:
    seconds = []
    for features in data.features.read_many(data.val_keys[:CLIPS_TIMED]):
        started = time.perf_counter()
        describer.describe([features], search)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)
