from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from captioning import storage
from captioning.datasets.check import require_usable
from captioning.datasets.clips import Clip, Dataset
from captioning.datasets.read import Captions, read_dataset
from captioning.errors import ReelcapError
from captioning.features.store import StoredFeatures
from captioning.progress import progress_bar
from captioning.storage import Location
from cluster.resources import plan_trials
from cluster.runtime import Cluster
from reelcap import run_folder
from reelcap.config import Config, Overrides, as_pairs, load_config
from reelcap.fitting import stored_features
from reelcap.preparation import Prepared, prepare, store_location
from reelcap.run_lock import hold_run
from reelcap.tables.layout import format_table
from reelcap.tables.preflight import preflight
from reelcap.tables.published import Row, published_dataset, table_rows
from training.batches import TrainingData
from training.loop import best_describer, fit
from training.recipe import Recipe
from training.side_by_side import run_side_by_side


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    data: TrainingData
    folder: str
    test_keys: list[str]
    beam_widths: list[int]


def reproduce(
    table: str,
    *,
    videos: Location | None = None,
    captions: Captions,
    out: Location,
    reduced: bool = False,
    seeds: int = 3,
    settings: Overrides = (),
    features: Location | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> str:
    """Returns the table as Markdown, and writes it to `out/TABLE.md`. Tables with one `out` share their runs."""
    rows, dataset, run = (
        table_rows(table, reduced),
        read_dataset(captions, videos, columns),
        storage.absolute(out),
    )
    require_usable(dataset)
    if not dataset.split("test"):
        raise ReelcapError("a table needs test clips; give some with --captions test=FILE")
    configs = [_config(row, settings) for row in rows]
    distinct = [config for index, config in enumerate(configs) if config not in configs[:index]]
    stored = [stored_features(config, store_location(features, out)) for config in distinct]
    widths = [row.beam_width or config.search.beam_width for row, config in zip(rows, configs, strict=True)]
    with hold_run(run), Cluster(address) as cluster:
        cluster.start()
        cluster.require_shared({}, {"--out": run})
        preflight(distinct, stored, seeds, dataset, run)
        prepared = _prepare_each(cluster, dataset, distinct, stored)
        everywhere = set.intersection(*({clip.id for clip in ready.dataset.clips} for ready in prepared))
        test = [clip for clip in prepared[0].dataset.split("test") if clip.id in everywhere]
        jobs = [
            job
            for config, ready in zip(distinct, prepared, strict=True)
            for job in _jobs(config.recipe, ready, seeds, test, sorted(set(widths)), run)
        ]
        results = {}
        with progress_bar("Training", len(jobs)) as update:
            for index, result in run_side_by_side(
                _train_and_caption, jobs, plan_trials(configs[0].resources)[0]
            ):
                results[index] = result
                update(advance=1)
    predictions = [
        [results[distinct.index(config) * seeds + seed][width] for seed in range(seeds)]
        for config, width in zip(configs, widths, strict=True)
    ]
    text = format_table(
        rows,
        predictions,
        [clip.captions for clip in test],
        *_comparison(prepared[0].dataset, rows, reduced, configs),
    )
    storage.write_bytes(f"{run}/{table}.md", f"{text}\n".encode())
    return text


def _config(row: Row, settings: Overrides) -> Config:
    """The user's weights files cover the whole table, so each row takes those of its own backbones."""
    config = load_config(row.preset, None, [*as_pairs(settings), *row.settings.items()])
    weights = {
        name: file for name, file in config.features.weights.items() if name in config.features.backbones
    }
    return config.model_copy(update={"features": config.features.model_copy(update={"weights": weights})})


def _prepare_each(
    cluster: Cluster, dataset: Dataset, configs: list[Config], stored: list[StoredFeatures]
) -> list[Prepared]:
    """Rows with the same features share one check and one extraction."""
    by_streams = {}
    for config, source in zip(configs, stored, strict=True):
        if (streams := tuple(source.streams)) not in by_streams:
            by_streams[streams] = prepare(
                cluster, dataset, source, config.features, config.text, config.resources
            )
    return [by_streams[tuple(source.streams)] for source in stored]


def _jobs(
    recipe: Recipe, prepared: Prepared, seeds: int, test: list[Clip], widths: list[int], run: str
) -> Iterator[Job]:
    data = TrainingData.of(prepared.dataset, prepared.keys, prepared.features, recipe.text)
    for seed in range(recipe.train.seed, recipe.train.seed + seeds):
        seeded = recipe.model_copy(update={"train": recipe.train.model_copy(update={"seed": seed})})
        # Named by all that shapes it, so that other data or settings can never resume it.
        name = storage.value_digest([seeded.naming(), run_folder.data_facts(prepared)])[:12]
        yield Job(seeded, data, f"{run}/runs/{name}", [prepared.keys[clip.id] for clip in test], widths)


def _train_and_caption(job: Job) -> dict[int, list[str]]:
    for _ in fit(job.recipe, job.data, job.folder):
        pass
    describer = best_describer(job.recipe, job.data, job.folder)
    searches = {
        width: job.recipe.search.model_copy(update={"beam_width": width}) for width in job.beam_widths
    }
    return {
        width: describer.caption_stored(job.data.features, job.test_keys, search)
        for width, search in searches.items()
    }


def _comparison(
    dataset: Dataset, rows: list[Row], reduced: bool, configs: list[Config]
) -> tuple[str, list[str]]:
    source, whole = published_dataset(dataset, rows)
    own, published = (
        config.recipe.model_dump(exclude={"features": {"weights"}})
        for config in (configs[0], _config(rows[0], ()))
    )
    caveats = {
        f"the data is not all of {source}": not whole,
        f"the size is reduced (preset {rows[0].preset})": reduced,
        "settings were changed": own != published,
    }
    return source, [caveat for caveat, holds in caveats.items() if holds]
