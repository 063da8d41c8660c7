"""The scores that reelcap reports, each with its uncertainty over the choice of clips."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from captioning.errors import ReelcapError
from captioning.metrics.bleu import bleu, bleu_statistics
from captioning.metrics.cider import Cider
from captioning.metrics.meteor import meteor_score, meteor_statistics
from captioning.metrics.rouge import rouge_l
from captioning.text import tokenize

METRIC_NAMES = {"bleu4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"}
RESAMPLES = 2000
SEED = 0


def score_captions(
    predictions: Sequence[str], references: Sequence[Sequence[str]], meteor: bool = True
) -> dict[str, Any]:
    """`predictions[i]` against `references[i]`, times 100. A METEOR that is not computed is None."""
    return score_each([(predictions, references)], meteor)[0]


def score_each(
    sets: Sequence[tuple[Sequence[str], Sequence[Sequence[str]]]], meteor: bool = True
) -> list[dict[str, Any]]:
    """Like `score_captions` for each pair, but Java, which takes ten seconds to start, starts once."""
    tokenized = [_tokenized(predictions, references) for predictions, references in sets]
    counts = None
    if meteor and sets:
        counts = meteor_statistics(*(list(chain(*column)) for column in zip(*tokenized, strict=True)))
    ends = np.cumsum([len(predictions) for predictions, _ in sets])
    return [
        _scores(candidates, captions, None if counts is None else counts[end - len(candidates) : end])
        for (candidates, captions), end in zip(tokenized, ends, strict=True)
    ]


def _scores(
    candidates: list[list[str]], captions: list[list[list[str]]], meteor_counts: np.ndarray | None
) -> dict[str, Any]:
    # Statistics with a row a clip, and the function from their sum to a score.
    metrics: dict[str, tuple[np.ndarray | None, Callable[[np.ndarray], np.ndarray]]] = {
        "bleu4": (bleu_statistics(candidates, captions), bleu),
        "meteor": (meteor_counts, meteor_score),
        "rouge_l": (np.array(list(map(rouge_l, candidates, captions))), lambda total: total / len(captions)),
        "cider": (_ciders(candidates, captions), lambda total: total / len(captions)),
    }
    scores: dict[str, float | None] = dict.fromkeys(metrics)
    intervals: dict[str, list[float] | None] = dict.fromkeys(metrics)
    for name, (statistics, aggregate) in metrics.items():
        if statistics is not None:
            scores[name] = 100 * aggregate(statistics.sum(axis=0, keepdims=True)).item()
            intervals[name] = _interval(100 * aggregate(_resampled_sums(statistics)))
    return scores | {
        "clips": len(candidates),
        "intervals": intervals,
        "distinct": len(set(map(tuple, candidates))) / len(candidates),
        "settings": _signature(captions),
    }


def clip_ciders(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> np.ndarray:
    """Each clip's CIDEr, times 100. Their mean is the `cider` of `score_captions`."""
    return 100 * _ciders(*_tokenized(predictions, references))


def paired_difference(a: np.ndarray, b: np.ndarray) -> dict[str, Any]:
    """The mean of `a - b` over the same clips, with its 95% interval and two-sided p-value."""
    differences = np.asarray(a, dtype=float) - b
    mean = float(differences.mean())
    means = _resampled_sums(differences) / len(differences)
    as_extreme = int((np.abs(means - mean) >= abs(mean)).sum())
    return {"difference": mean, "interval": _interval(means), "p_value": (as_extreme + 1) / (RESAMPLES + 1)}


def format_scores(scores: dict[str, Any]) -> str:
    lines = []
    for metric, name in METRIC_NAMES.items():
        if scores[metric] is None:
            lines.append(f"{name:<9}not computed")
        else:
            low, high = scores["intervals"][metric]
            lines.append(f"{name:<9}{scores[metric]:6.2f}  (95% interval {low:.1f} to {high:.1f})")
    if scores["clips"] == 1:
        lines.append("1 clip. CIDEr weighs words by their rarity among clips, so it is always 0 for one.")
    else:
        lines.append(f"{scores['clips']:,} clips, {scores['distinct']:.0%} distinct captions")
    return "\n".join([*lines, scores["settings"]])


def _tokenized(
    predictions: Sequence[str], references: Sequence[Sequence[str]]
) -> tuple[list[list[str]], list[list[list[str]]]]:
    if len(predictions) != len(references):
        raise ReelcapError(f"There are {len(predictions)} predictions for {len(references)} clips.")
    if not references or not all(references):
        raise ReelcapError("Scoring needs at least one clip, and a reference caption for every clip.")
    return list(map(tokenize, predictions)), [list(map(tokenize, captions)) for captions in references]


def _ciders(candidates: list[list[str]], captions: list[list[list[str]]]) -> np.ndarray:
    return Cider(captions).score(candidates, range(len(candidates)))


def _resampled_sums(statistics: np.ndarray) -> np.ndarray:
    """Sums over clips drawn with replacement. Every call draws the same clips."""
    generator, clips = np.random.default_rng(SEED), len(statistics)
    draws = (np.bincount(generator.integers(clips, size=clips), minlength=clips) for _ in range(RESAMPLES))
    return np.array([times_drawn @ statistics for times_drawn in draws])


def _interval(values: np.ndarray) -> list[float]:
    return np.percentile(values, [2.5, 97.5]).tolist()


def _signature(captions: list[list[list[str]]]) -> str:
    fewest, most = min(map(len, captions)), max(map(len, captions))
    references = str(most) if fewest == most else f"{fewest}-{most}"
    return (
        f"refs:{references}|tok:nltk|case:lower|punct:no|cider:D|meteor:1.5|bootstrap:{RESAMPLES}|seed:{SEED}"
    )
