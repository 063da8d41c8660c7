"""Commands that take a data set and settings."""

import json
from typing import Any

import typer

import reelcap
from reelcap.cli.options import (
    Address,
    Captions,
    Columns,
    ConfigFile,
    Features,
    Json,
    Out,
    Preset,
    Set,
    Videos,
    app,
    column_names,
)


@app.command()
def demo(out: Out = "reelcap-demo") -> None:
    """Run the whole job on small generated videos."""
    reelcap.demo(out)


@app.command()
def check(
    captions: Captions,
    videos: Videos = None,
    columns: Columns = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Set = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Say what was read, and what is wrong with it. Exits with 1 if training would refuse it."""
    found = reelcap.check(**_common(videos, captions, columns, preset, config, settings, address))
    if as_json:
        print(json.dumps(found))
    else:
        for split, counts in found["splits"].items():
            print(f"{split:<6}{counts['clips']:>9,} clips{counts['captions']:>11,} captions")
        for problem in found["problems"]:
            print(f"{'Error' if problem['fatal'] else 'Note'}: {problem['message']}")
    raise typer.Exit(any(problem["fatal"] for problem in found["problems"]))


@app.command()
def extract(
    captions: Captions,
    videos: Videos = None,
    columns: Columns = None,
    features: Features = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Set = None,
    address: Address = None,
) -> None:
    """Fill the feature store."""
    clips = reelcap.extract(
        **_common(videos, captions, columns, preset, config, settings, address), features=features
    )
    print(f"The store has the features of {clips:,} clips of this data set.")


@app.command("train", help="Extract what is missing, train and score.")
@app.command("tune", help="Like train, with a search over attention order, regularization and beam width.")
def fit(
    context: typer.Context,
    captions: Captions,
    out: Out,
    videos: Videos = None,
    columns: Columns = None,
    features: Features = None,
    preset: Preset = None,
    config: ConfigFile = None,
    settings: Set = None,
    address: Address = None,
) -> None:
    from captioning.metrics.scores import format_scores

    command = reelcap.tune if context.info_name == "tune" else reelcap.train
    metrics = command(
        **_common(videos, captions, columns, preset, config, settings, address), out=out, features=features
    )
    for split, scores in metrics.items():
        if scores:
            print(f"{split}\n{format_scores(scores)}\n")
    print(f"Model: {out}/model\nReport: {out}/report.html")


def _common(
    videos: Videos,
    captions: Captions,
    columns: Columns,
    preset: Preset,
    config: ConfigFile,
    settings: Set,
    address: Address,
) -> dict[str, Any]:
    data = {"videos": videos, "captions": captions, "columns": column_names(columns)}
    return data | {"preset": preset, "config": config, "settings": settings or [], "address": address}
