"""Commands that write captions."""

import sys
from typing import Annotated

import typer

import reelcap
from reelcap.cli.options import Address, Columns, app, column_names

MOST_FAILURES_SHOWN = 10


@app.command()
def caption(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model folder, or smolvlm2, which needs no training.")
    ],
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


@app.command()
def label(
    videos: Annotated[str, typer.Option(metavar="DIR", help="The folder of videos.")],
    out: Annotated[
        str, typer.Option(metavar="FILE", help="A .csv or .jsonl file. The same command again adds to it.")
    ],
    captions: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Captions that you have. Their videos are passed over."),
    ] = None,
    per_clip: Annotated[int, typer.Option(metavar="N", help="The most captions a clip.")] = 5,
    columns: Columns = None,
    address: Address = None,
) -> None:
    """Have SmolVLM2 write captions to train on. Exits with 1 if any video failed."""
    from captioning.writers import write_rows

    result = reelcap.label(
        videos=videos,
        out=out,
        captions=captions,
        per_clip=per_clip,
        columns=column_names(columns),
        address=address,
    )
    failures = [{"video": video, "error": error} for video, error in result["errors"].items()]
    write_rows(failures[:MOST_FAILURES_SHOWN], "text", sys.stderr)
    print(
        f"{result['labelled']:,} videos labelled in {out}, "
        f"{result['passed_over']:,} had captions, {len(failures):,} failed"
    )
    raise typer.Exit(1 if failures else 0)
