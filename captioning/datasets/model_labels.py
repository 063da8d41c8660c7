"""Captions that a model wrote may teach, but give way to people's, and are not scored against beside them."""

from collections.abc import Collection, Mapping

from captioning.datasets.clips import Problem, Row, Split, report
from captioning.datasets.names import split_name, tails


def without_overruled(rows: list[Row]) -> list[Row]:
    """Where there are human captions, a video that has one, or is held out, loses its model labels."""
    if not any(row.by_model for row in rows) or all(row.by_model for row in rows if row.caption):
        return rows
    claimed = {
        split_name(row.video)[0]
        for row in rows
        if (row.caption and not row.by_model) or row.split in ("val", "test")
    }
    # Two files may name one video with more or fewer of its folders.
    shortened = {tail for stem in claimed for tail in tails(stem)}

    def is_overruled(row: Row) -> bool:
        stem = split_name(row.video)[0]
        return stem in shortened or not claimed.isdisjoint(tails(stem))

    return [row for row in rows if not (row.by_model and is_overruled(row))]


def keep_out_of_scoring(
    splits: Mapping[str, Split], by_model: Collection[str], has_human_captions: bool
) -> tuple[dict[str, Split], list[Problem]]:
    if has_human_captions:
        moved: dict[str, Split] = dict.fromkeys(by_model, "train")
        return {**splits, **moved}, report(
            "model_labelled", "Model-labelled videos, used only for training", by_model
        )
    note = "All captions are model-labelled, so scores show only agreement with that model"
    return dict(splits), report("model_labelled", note, by_model)
