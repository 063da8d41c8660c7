"""Commands that print SCORES."""

import json
from typing import Annotated, Any

import typer

import reelcap
from reelcap.cli.options import Address, Captions, Columns, Features, Json, Model, Videos, app, column_names


@app.command()
def evaluate(
    model: Model,
    captions: Captions,
    videos: Videos = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val, test or all.")] = "test",
    columns: Columns = None,
    features: Features = None,
    imported: Annotated[
        str | None, typer.Option(metavar="FILE", help="Features made elsewhere, for a model trained on such.")
    ] = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Score a model on a split."""
    data = {"videos": videos, "captions": captions, "columns": column_names(columns)}
    _print(
        reelcap.evaluate(model, **data, split=split, features=features, imported=imported, address=address),
        as_json,
    )


@app.command()
def score(
    predictions: Annotated[
        str, typer.Argument(metavar="PREDICTIONS", help="Such as the JSON Lines of `caption`.")
    ],
    captions: Captions,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Score any system's captions."""
    _print(reelcap.score(predictions, captions=captions, columns=column_names(columns)), as_json)


def _print(scores: dict[str, Any], as_json: bool) -> None:
    from captioning.metrics.scores import format_scores

    print(json.dumps(scores) if as_json else format_scores(scores))
