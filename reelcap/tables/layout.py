"""A table of results as Markdown, with what is and is not within noise."""

from collections.abc import Sequence

import numpy as np

from captioning.metrics.scores import METRIC_NAMES, clip_ciders, paired_difference, score_each
from reelcap.tables.published import Row


def format_table(
    rows: list[Row],
    captions: list[list[list[str]]],
    references: Sequence[Sequence[str]],
    source: str,
    caveats: list[str],
) -> str:
    """`captions` is row > seed > test clip, and `source` the data set of the published figures."""
    seeds = len(captions[0])
    scores = score_each([(predictions, references) for row in captions for predictions in row])
    by_clip = np.array([[clip_ciders(predictions, references) for predictions in row] for row in captions])
    header = ["", *METRIC_NAMES.values(), f"CIDEr against {rows[0].name}", f"Published, {source}"]
    lines = [header, ["---"] * len(header)]
    for index, row in enumerate(rows):
        own = scores[index * seeds : (index + 1) * seeds]
        cells = [_mean_and_spread([seed[metric] for seed in own]) for metric in METRIC_NAMES]
        difference = _difference(by_clip[index], by_clip[0]) if index else ""
        lines.append([row.name, *cells, difference, " / ".join(map(str, row.published[source]))])
    notes = (
        f"Mean ± standard deviation over seeds ({seeds}), on {len(references):,} test clips. A difference has its 95% "
        "paired interval over clips; it is within noise if that holds 0, or if the two rows' seeds overlap."
    )
    if caveats:
        notes += f" **Not comparable with the published figures:** {'; '.join(caveats)}."
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\n{notes}"


def _mean_and_spread(values: list[float | None]) -> str:
    if None in values:
        return "not computed"
    array = np.array(values)
    return f"{array.mean():.1f}" + (f" ± {array.std(ddof=1):.1f}" if len(array) > 1 else "")


def _difference(row: np.ndarray, first: np.ndarray) -> str:
    """Both are [seeds, clips]."""
    paired = paired_difference(row.mean(0), first.mean(0))
    low, high = paired["interval"]
    seeds_apart = row.mean(1).min() > first.mean(1).max() or row.mean(1).max() < first.mean(1).min()
    beyond = "beyond noise" if len(row) > 1 else "needs more seeds"
    verdict = beyond if low * high > 0 and seeds_apart else "within noise"
    return f"{paired['difference']:+.1f} ({low:+.1f} to {high:+.1f}), {verdict}"
