"""Serving a model, and replacing the one that is served."""

from typing import Annotated

import typer

import reelcap
from reelcap.cli.options import Address, Columns, Features, Model, Videos, app, column_names


@app.command()
def serve(
    model: Model,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a key in REELCAP_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="NUMBER", help="0 takes any free one.")] = 8000,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as max_replicas=4."),
    ] = None,
    address: Address = None,
) -> None:
    """Caption uploads over HTTP, with a page at /."""
    reelcap.serve(model, host=host, port=port, settings=settings or [], address=address)


@app.command()
def promote(
    model: Model,
    to: Annotated[str, typer.Option(metavar="LIVE", help="The live folder. The first promotion makes it.")],
    if_no_worse: Annotated[
        bool,
        typer.Option(
            "--if-no-worse", help="Only if its CIDEr on --captions is no lower than the live one's."
        ),
    ] = False,
    videos: Videos = None,
    captions: Annotated[
        list[str] | None, typer.Option(metavar="[SPLIT=]FILE", help="References for --if-no-worse.")
    ] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, val, test or all.")] = "val",
    columns: Columns = None,
    features: Features = None,
    address: Address = None,
) -> None:
    """Make a model the one that `reelcap serve LIVE` serves, with no restart."""
    data = {"videos": videos, "captions": captions, "split": split, "columns": column_names(columns)}
    identity = reelcap.promote(
        model, to=to, if_no_worse=if_no_worse, **data, features=features, address=address
    )
    print(f"Model {identity} is live in {to}")


@app.command()
def rollback(live: Annotated[str, typer.Argument(metavar="LIVE", help="The live folder.")]) -> None:
    """Undo the last promotion."""
    print(f"Model {reelcap.rollback(live)} is live in {live}")
