"""`RUN/report.html`."""

from dataclasses import dataclass
from typing import Any

import yaml
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from captioning import storage
from captioning.datasets.clips import Clip
from captioning.metrics.scores import METRIC_NAMES
from captioning.pictures import data_url, side_by_side, thumbnails
from captioning.video.isolated import IsolatedDecoder
from captioning.video.limits import VideoError
from reelcap.fitting import Outcome, Run
from reelcap.pages import figure_url, write_page
from training.checkpoint import Epoch, best_epoch
from tuning.config import Range
from tuning.decoding import Candidate
from tuning.space import Space
from tuning.trials import Trial

SAMPLES = 8
CHOSEN, OTHER = "#d9730d", "#8a97ab"


@dataclass(frozen=True)
class Search:
    space: Space
    trials: list[Trial]
    candidates: list[Candidate]
    winner: Candidate


def write_report(run: Run, outcome: Outcome, history: list[Epoch], search: Search | None = None) -> None:
    dataset = run.prepared.dataset
    held_out = dataset.split("test") or dataset.split("val")
    clips = held_out[:: max(1, len(held_out) // SAMPLES)][:SAMPLES]
    (pictures,) = run.cluster.map(_strips, [clips])
    recipe = (
        search.winner.trial.recipe.model_copy(update={"search": search.winner.search})
        if search
        else run.config.recipe
    )
    write_page(
        f"{run.folder}/report.html",
        "report.html",
        metrics=outcome.metrics,
        metric_names=METRIC_NAMES,
        curves=figure_url(_curves(history, search.trials if search else [])),
        search=search,
        effects=search and figure_url(_effects(search)),
        latency=search and figure_url(_latency(search)),
        samples=[
            {"clip": clip, "caption": outcome.captions[clip.id], "picture": picture}
            for clip, picture in zip(clips, pictures, strict=True)
        ],
        problems=dataset.problems,
        settings=yaml.safe_dump(recipe.model_dump(), sort_keys=False, allow_unicode=True),
    )


def _strips(clips: list[Clip]) -> list[str | None]:
    with IsolatedDecoder() as decoder:
        return [_strip(decoder, clip) for clip in clips]


def _strip(decoder: IsolatedDecoder, clip: Clip) -> str | None:
    if clip.video is None:
        return None
    try:
        with storage.local_copy(clip.video.location) as path:
            return data_url(
                side_by_side(thumbnails(decoder.sample_frames(path, 4, None, 1, clip.start, clip.end), 96))
            )
    except (VideoError, FileNotFoundError):
        return None  # moved since its features were made


def _panels(count: int, width: float, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, 3.4), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, **sharing)[0]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _curves(chosen: list[Epoch], trials: list[Trial]) -> Figure:
    figure, panels = _panels(2, 10)
    for panel, field, label in zip(
        panels, ("loss", "val_cider"), ("Training loss a caption", "Validation CIDEr"), strict=True
    ):
        for history, colour in [*((trial.history, OTHER) for trial in trials), (chosen, CHOSEN)]:
            shown = [epoch for epoch in history if field != "loss" or not epoch.self_critical]
            panel.plot(
                [epoch.number for epoch in shown],
                [getattr(epoch, field) for epoch in shown],
                ".-",
                color=colour,
            )
        panel.axvline(best_epoch(chosen).number, color=CHOSEN, linestyle=":")
        panel.set(xlabel="Epoch (dotted: the one kept)", ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _effects(search: Search) -> Figure:
    """At the last epoch that all trials reached, or stopping early would pass for an effect of the setting."""
    epochs = min(len(trial.history) for trial in search.trials)
    scores = [best_epoch(trial.history[:epochs]).val_cider for trial in search.trials]
    colours = [CHOSEN if trial.folder == search.winner.trial.folder else OTHER for trial in search.trials]
    figure, panels = _panels(len(search.space.values), 11.5, sharey=True)
    for panel, (name, values) in zip(panels, search.space.values.items(), strict=True):
        tried = [search.space.point_of(trial.recipe)[name] for trial in search.trials]
        panel.scatter(tried if isinstance(values, Range) else list(map(str, tried)), scores, c=colours)
        if isinstance(values, Range) and values.log:
            panel.set_xscale("log")
        panel.set_xlabel(name)
        panel.tick_params(axis="x", which="both", labelrotation=90)
    panels[0].set_ylabel(f"Validation CIDEr by epoch {epochs}")
    return figure


def _latency(search: Search) -> Figure:
    figure, (panel,) = _panels(1, 8)
    for candidate in search.candidates:
        place = candidate.latency_ms, candidate.val_cider
        panel.scatter(*place, color=CHOSEN if candidate is search.winner else OTHER)
        panel.annotate(
            f"{candidate.search.beam_width}{'c' * candidate.search.has_voters}",
            place,
            xytext=(4, 3),
            textcoords="offset points",
            size=8,
        )
    panel.set(
        xlabel="Milliseconds a caption (labels are beam widths; c is consensus)", ylabel="Validation CIDEr"
    )
    return figure
