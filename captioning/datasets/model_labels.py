"""Captions that a model wrote may teach, but are not scored against where people have written any."""

from collections.abc import Mapping

from captioning.datasets.clips import Problem, Row, Split, report


def keep_out_of_scoring(
    rows: list[Row], ids: Mapping[str, str], splits: Mapping[str, Split]
) -> tuple[list[Row], dict[str, Split], list[Problem]]:
    """The rows and splits to use. `ids` gives the video id of each name that has captions."""
    by_model = {ids[row.video] for row in rows if row.caption and row.by_model}
    by_people = {ids[row.video] for row in rows if row.caption and not row.by_model}
    if not by_people:
        note = "Videos with model-labelled captions alone, so that scores show only agreement with that model"
        return rows, dict(splits), report("model_labelled", note, sorted(by_model))
    kept = [
        row
        for row in rows
        if not (
            row.caption and row.by_model and ids[row.video] in by_people and splits[ids[row.video]] != "train"
        )
    ]
    only_model = sorted(by_model - by_people)
    note = "Videos with model-labelled captions alone, used only for training"
    return kept, {**splits, **dict.fromkeys(only_model, "train")}, report("model_labelled", note, only_model)
