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
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Compare with this model, clip by clip.")
    ] = None,
    worst: Annotated[int, typer.Option(metavar="N", min=0, help="How many of the worst clips to list.")] = 5,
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
        reelcap.evaluate(
            model,
            **data,
            split=split,
            against=against,
            worst=worst,
            features=features,
            imported=imported,
            address=address,
        ),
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
    from captioning.writers import one_line

    if as_json:
        print(json.dumps(scores))
        return
    print(format_scores(scores))
    if other := scores.get("against"):
        low, high = other["interval"]
        print(f"\nThe other model:\n{format_scores(other['scores'])}\n")
        print(
            f"CIDEr differs by {other['difference']:+.2f} "
            f"(95% interval {low:+.1f} to {high:+.1f}, p = {other['p_value']:.3f})"
        )
    if scores.get("worst"):
        print("\nThe worst clips, each with its CIDEr, its caption and a reference:")
        for row in scores["worst"]:
            print(
                *map(one_line, [row["clip"], f"{row['cider']:.1f}", row["caption"], row["reference"]]),
                sep="\t",
            )
