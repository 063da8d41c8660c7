"""The application, and the options that several commands take."""

from typing import Annotated

import typer

from captioning.errors import ReelcapError

app = typer.Typer(
    help="Turn videos and their captions into a tuned video captioner. Start with `reelcap demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, such as RUN/model.")]
Videos = Annotated[str | None, typer.Option(metavar="DIR", help="The folder of videos.")]
Captions = Annotated[list[str], typer.Option(metavar="[SPLIT=]FILE", help="A caption file. Can be repeated.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="ROLE=NAME", help="The column that holds video, caption, split, start or end."
    ),
]
Out = Annotated[
    str, typer.Option(metavar="RUN", help="The folder for results. The same command again resumes.")
]
Preset = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="fast (the default), best, stc, att-bil-sl or att-bil-sl-lite."),
]
ConfigFile = Annotated[
    str | None, typer.Option(metavar="FILE.yaml", help="Settings, over those of the preset.")
]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting, such as train.epochs=3.")
]
Features = Annotated[
    str | None, typer.Option(metavar="DIR", help="The feature store. [default: ~/.cache/reelcap/features]")
]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="A Ray cluster to join. [default: embedded Ray]")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def column_names(columns: list[str] | None) -> dict[str, str]:
    pairs = [column.partition("=") for column in columns or []]
    if not all(equals for _, equals, _ in pairs):
        raise ReelcapError("--column takes ROLE=NAME, as in caption=Beschreibung")
    return {role: name for role, _, name in pairs}
