"""Commands that come from the papers."""

from typing import Annotated

import typer

import reelcap
from reelcap.cli.options import (
    Address,
    Captions,
    Columns,
    Features,
    Model,
    Out,
    Set,
    Videos,
    app,
    column_names,
)


@app.command()
def explain(
    model: Model,
    video: Annotated[str, typer.Argument(metavar="VIDEO")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png or .html file.")],
    sentence: Annotated[
        str | None, typer.Option(metavar="TEXT", help="[default: the model's own caption]")
    ] = None,
) -> None:
    """Draw, word by word, which frames and regions a caption comes from."""
    print(" ".join(reelcap.explain(model, video, out=out, sentence=sentence).words))


@app.command()
def reproduce(
    table: Annotated[str, typer.Argument(metavar="TABLE", help="orders, beams or backbones.")],
    captions: Captions,
    out: Out,
    videos: Videos = None,
    columns: Columns = None,
    features: Features = None,
    reduced: Annotated[
        bool, typer.Option("--reduced", help="A size for a laptop, not the published one.")
    ] = False,
    seeds: Annotated[int, typer.Option(min=1, help="Runs for each row.")] = 3,
    settings: Set = None,
    address: Address = None,
) -> None:
    """Build one of the papers' tables, beside the published figures."""
    data = {"videos": videos, "captions": captions, "columns": column_names(columns), "features": features}
    print(
        reelcap.reproduce(
            table, **data, out=out, reduced=reduced, seeds=seeds, settings=settings or [], address=address
        )
    )
