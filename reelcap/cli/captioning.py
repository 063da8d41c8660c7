"""Captioning files with a trained model."""

import sys
from typing import Annotated

import typer

import reelcap
from reelcap.cli.options import Address, Model, app

MOST_FAILURES_SHOWN = 10


@app.command()
def caption(
    model: Model,
    videos: Annotated[list[str], typer.Argument(metavar="VIDEO_OR_DIR...", help="Files or folders.")],
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="text, jsonl, csv, vtt or srt. [default: by --out, else text]"),
    ] = None,
    segments: Annotated[bool, typer.Option("--segments", help="Caption each shot, with its times.")] = False,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="A file, or a folder for subtitles. The same command again resumes."
        ),
    ] = None,
    address: Address = None,
) -> None:
    """Caption videos. Exits with 1 if any of them failed."""
    from captioning.progress import say
    from captioning.writers import write_rows

    rows = reelcap.caption(
        model, *videos, format=format, segments=segments, out=out or sys.stdout, address=address
    )
    if failures := [row for row in rows if "error" in row]:
        if out or format or not sys.stdout.isatty():  # else they are on the screen already
            write_rows(failures[:MOST_FAILURES_SHOWN], "text", sys.stderr)
        say(f"reelcap: {len(failures):,} of {len({row['video'] for row in rows}):,} files failed")
        raise typer.Exit(1)
